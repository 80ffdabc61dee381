//! The GPU heap, kernels and streams.
//!
//! [`World::gpu`] opens this PE's GPU. Its heap gives the same arrays and atomics as the host's, which
//! a [`Ctx`](crate::Ctx) reaches from the host, and the device header `oxshmem.hpp` from kernels.
//!
//! ```no_run
//! use oxshmem::gpu::{Grid, Image};
//!
//! // `kernels` is `include_kernels!("ring")`, compiled by the program's build script.
//! fn pass_right(world: &oxshmem::World, kernels: &Image) -> oxshmem::Result<Vec<f32>> {
//!     let gpu = world.gpu()?;
//!     let (inbox, arrived) = (gpu.alloc::<f32>(1024)?, gpu.atomic(0u64)?);
//!     let outbox = gpu.buffer_from(&[1.0f32; 1024])?;
//!     let (ring, stream) = (gpu.load(kernels)?.kernel("ring")?, gpu.stream()?);
//!     let arguments = (gpu.context(), &inbox, &outbox, outbox.len(), &arrived);
//!     // SAFETY: these are the kernel's arguments, and they outlive it.
//!     unsafe { ring.launch(&stream, Grid::new(1, 256), arguments) }?;
//!     stream.synchronize()?;
//!     inbox.to_vec()
//! }
//! ```

mod arguments;
mod buffer;
mod kernel;
mod ordered;
pub(crate) mod queue;
mod stream;
pub(crate) mod team;

use std::marker::PhantomData;
use std::ops::Deref;

pub use arguments::{Argument, Arguments};
pub use buffer::{Buffer, Pinned};
use bytemuck::Pod;
pub use kernel::{Kernel, Module};
pub use ordered::{Graph, OnGpu, Operand};
use oxshmem_core::Result;
use oxshmem_core::segment::MemoryKind;
pub use oxshmem_device::{
    DmaBuf, GpuInfo, Grid, Image, PointerInfo, PointerKind, Registration, Vendor, include_kernels,
};
pub use oxshmem_proxy::gpu::Context;
pub use stream::Stream;
pub use team::Team;

pub use crate::endpoint::gpu::team_handle::TeamHandle;

use crate::endpoint::gpu::RawGpu;
use crate::{Device, Heap, View, World};

/// This PE's GPU. It dereferences to the symmetric [`Heap`] in its memory, so `gpu.alloc::<f32>(n)` and
/// `gpu.atomic(0u64)` allocate there.
#[derive(Clone, Copy)]
pub struct Gpu<'w, 'job> {
    heap: Heap<'w, 'job, Device>,
    raw: &'w RawGpu,
}

impl<'job> World<'job> {
    /// **Collective** the first time. Opens this PE's GPU and the symmetric heap on it.
    ///
    /// That is the GPU which the program has made current on this thread, else the one in
    /// `OXSHMEM_GPU`, else one chosen by the PE's rank on its machine. A failure is the same on every PE,
    /// and leaves the host heap usable.
    #[track_caller]
    pub fn gpu(&self) -> Result<Gpu<'_, 'job>> {
        let rt = self.runtime();
        let raw = rt.open_gpu()?;
        let heap = rt.heap(MemoryKind::Gpu).expect("it opens with the GPU");
        Ok(Gpu { heap: Heap { world: self, raw: heap, marker: PhantomData }, raw })
    }
}

impl<'w, 'job> Deref for Gpu<'w, 'job> {
    type Target = Heap<'w, 'job, Device>;

    fn deref(&self) -> &Self::Target {
        &self.heap
    }
}

impl Gpu<'_, '_> {
    /// What this GPU is.
    pub fn info(&self) -> &GpuInfo {
        self.raw.device.info()
    }

    /// What a kernel takes as its `oxshmem::Context`. It stays valid while the heap grows, but is
    /// fastest on what was allocated before it was made.
    pub fn context(&self) -> Context {
        self.raw.service.context()
    }

    /// Waits for all of this process's work on the GPU, and completes what its kernels left under way.
    #[track_caller]
    pub fn synchronize(&self) -> Result<()> {
        self.heap.world.runtime().drain_gpu()
    }

    /// Pins the program's own host memory, so that kernels can use it at the registration's address.
    ///
    /// # Safety
    /// The memory stays allocated until the registration is dropped, which may wait for every kernel.
    pub unsafe fn register<T: Pod>(&self, memory: *mut [T]) -> Result<Registration> {
        // SAFETY: passed on to the caller.
        unsafe { self.raw.device.register(memory.cast(), memory.len() * size_of::<T>()) }
    }

    /// What the GPU's runtime knows of the allocation that holds `pointer`; `None` for pageable memory.
    /// [`World::locate`] describes symmetric allocations.
    pub fn pointer_info<T>(&self, pointer: *const T) -> Result<Option<PointerInfo>> {
        self.raw.device.pointer_info(pointer.addr())
    }

    /// Exports this PE's copy of heap memory as a dma-buf, for another driver such as a network card's.
    /// The error is of kind `Unavailable` if the GPU's driver cannot.
    pub fn export_dmabuf<'a, T: Pod>(
        &self,
        view: impl Into<View<'a, T, Device>>,
    ) -> Result<DmaBuf> {
        let view = view.into();
        self.heap.world.runtime().check_same_job(view.place.ep)?;
        self.raw.device.export_dmabuf(view.as_ptr().addr(), view.len() * size_of::<T>())
    }
}

impl std::fmt::Debug for Gpu<'_, '_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.raw.device.fmt(f)
    }
}
