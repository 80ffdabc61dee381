//! The kernels of `stream.hip`, which carry out puts, waits and collectives on a stream.

use oxshmem_core::Result;
use oxshmem_device::{Function, Gpu, kernels};

/// Our kernels. They are loaded with the GPU, since loading later could wait for one that waits.
pub(crate) struct Kernels {
    pub transfer: Function,
    pub store: Function,
    pub strided: Function,
    pub wait: Function,
    pub wait_all: Function,
    pub quiet: Function,
    pub sync: Function,
    pub gather: Function,
    pub gather_copies: Function,
    pub gather_varying: Function,
    pub gather_strided: Function,
    pub reduce: Function,
    pub reduce_slice: Function,
}

impl Kernels {
    pub fn load(gpu: &Gpu) -> Result<Self> {
        let module = gpu.load(&kernels::STREAM)?;
        Ok(Self {
            transfer: module.function("oxshmem_transfer")?,
            store: module.function("oxshmem_store")?,
            strided: module.function("oxshmem_strided")?,
            wait: module.function("oxshmem_wait")?,
            wait_all: module.function("oxshmem_wait_all")?,
            quiet: module.function("oxshmem_quiet")?,
            sync: module.function("oxshmem_sync")?,
            gather: module.function("oxshmem_gather")?,
            gather_copies: module.function("oxshmem_gather_copies")?,
            gather_varying: module.function("oxshmem_gather_varying")?,
            gather_strided: module.function("oxshmem_gather_strided")?,
            reduce: module.function("oxshmem_reduce")?,
            reduce_slice: module.function("oxshmem_reduce_slice")?,
        })
    }
}
