//! The library's kernels, which carry out puts, waits and collectives on a stream.

use oxshmem_core::Result;
use oxshmem_device::{Function, Gpu, Module, kernels};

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
    pub gather_varying: Function,
    pub gather_strided: Function,
    pub reduce: Function,
    pub eager: Variants,
    /// For at most 2, 4 and 8 members.
    pub eager_short: [Function; 3],
    pub direct_gather: Function,
    pub direct_gather_plain: Function,
    pub direct_fold: Variants,
    pub across: Function,
    pub across_check: Function,
}

/// A kernel for any call, and faster ones for plain calls on two members and on more.
pub(crate) struct Variants([Function; 3]);

impl Variants {
    fn load(module: &Module, name: &str) -> Result<Self> {
        let [any, two, many] =
            ["", "_two", "_many"].map(|suffix| module.function(&format!("{name}{suffix}")));
        Ok(Self([any?, two?, many?]))
    }

    pub fn pick(&self, members: usize, is_plain: bool) -> &Function {
        let [any, two, many] = &self.0;
        match (is_plain, members) {
            (false, _) => any,
            (true, 2) => two,
            (true, _) => many,
        }
    }
}

impl Kernels {
    pub fn load(gpu: &Gpu) -> Result<Self> {
        let module = gpu.load(&kernels::STREAM)?;
        let (eager, direct) = (gpu.load(&kernels::EAGER)?, gpu.load(&kernels::DIRECT)?);
        let across = gpu.load(&kernels::ACROSS)?;
        let short = gpu.load(&kernels::EAGER_SHORT)?;
        let [two, four, eight] =
            [2, 4, 8].map(|most| short.function(&format!("oxshmem_eager_short_{most}")));
        Ok(Self {
            transfer: module.function("oxshmem_transfer")?,
            store: module.function("oxshmem_store")?,
            strided: module.function("oxshmem_strided")?,
            wait: module.function("oxshmem_wait")?,
            wait_all: module.function("oxshmem_wait_all")?,
            quiet: module.function("oxshmem_quiet")?,
            sync: module.function("oxshmem_sync")?,
            gather: module.function("oxshmem_gather")?,
            gather_varying: module.function("oxshmem_gather_varying")?,
            gather_strided: module.function("oxshmem_gather_strided")?,
            reduce: module.function("oxshmem_reduce")?,
            eager: Variants::load(&eager, "oxshmem_eager")?,
            direct_gather: direct.function("oxshmem_direct_gather")?,
            eager_short: [two?, four?, eight?],
            direct_gather_plain: direct.function("oxshmem_direct_gather_plain")?,
            direct_fold: Variants::load(&direct, "oxshmem_direct_fold")?,
            across: across.function("oxshmem_across")?,
            across_check: across.function("oxshmem_across_check")?,
        })
    }
}
