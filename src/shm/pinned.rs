//! A GPU heap in pinned host memory, for programs that load and store it from the CPU too.

use oxshmem_core::backing::{Backing, Chunk, Handle, Reach, Reservation};
use oxshmem_core::segment::MemoryKind;
use oxshmem_core::{Result, error};
use oxshmem_device::{Gpu, Registration};

use super::Memfd;

/// Shared host memory that each PE registers with its own GPU.
pub(crate) struct PinnedHeap {
    pub host: Memfd,
    pub gpu: Gpu,
}

/// Fields drop in order: the memory stays mapped while it is registered.
struct PinnedChunk {
    _registration: Registration,
    host: Box<dyn Chunk>,
}

impl Chunk for PinnedChunk {
    fn address(&self) -> usize {
        self.host.address()
    }

    fn export(&self) -> Result<Handle> {
        self.host.export()
    }
}

impl PinnedHeap {
    fn pin(&self, host: Box<dyn Chunk>, bytes: usize) -> Result<Box<dyn Chunk>> {
        let start = std::ptr::with_exposed_provenance_mut(host.address());
        // SAFETY: the chunk outlives its registration.
        let registration = unsafe { self.gpu.register(start, bytes) }?;
        if registration.address() != host.address() {
            return Err(error!(
                Unavailable,
                "{:?} sees host memory at other addresses than the CPU does: unset OXSHMEM_GPU_HEAP",
                self.gpu
            ));
        }
        Ok(Box::new(PinnedChunk { _registration: registration, host }))
    }
}

// SAFETY: chunks are those of `Memfd`, and the GPU has each at the same address.
unsafe impl Backing for PinnedHeap {
    fn kind(&self) -> MemoryKind {
        MemoryKind::Gpu
    }

    fn granule(&self) -> usize {
        self.host.granule()
    }

    fn capacity(&self) -> usize {
        self.host.capacity()
    }

    fn identity(&self) -> Result<Handle> {
        let info = self.gpu.info();
        Ok(Handle { bytes: format!("{} {}", info.pci, info.uuid).into(), fd: None })
    }

    /// The atomics of two GPUs on host memory need not be atomic against each other.
    fn reaches(&self, identity: &Handle) -> Result<Reach> {
        Ok(if identity.bytes == self.identity()?.bytes { Reach::Full } else { Reach::NoAtomics })
    }

    /// Each chunk is a segment of its own. A GPU's runtime refuses a copy that spans two
    /// registrations, so no allocation may.
    fn reserve(&self, _: usize) -> Result<Option<Box<dyn Reservation>>> {
        Ok(None)
    }

    fn admit(&self, bytes: usize, held: usize) -> Result<()> {
        self.host.admit(bytes, held)
    }

    unsafe fn create(&self, bytes: usize, at: Option<usize>) -> Result<Box<dyn Chunk>> {
        // SAFETY: passed on to the caller.
        self.pin(unsafe { self.host.create(bytes, at) }?, bytes)
    }

    unsafe fn import(
        &self,
        handle: Handle,
        bytes: usize,
        at: Option<usize>,
    ) -> Result<Box<dyn Chunk>> {
        // SAFETY: passed on to the caller.
        self.pin(unsafe { self.host.import(handle, bytes, at) }?, bytes)
    }

    unsafe fn zero(&self, address: usize, bytes: usize) -> Result<()> {
        // SAFETY: passed on to the caller.
        unsafe { self.host.zero(address, bytes) }
    }

    unsafe fn copy(&self, to: usize, from: usize, bytes: usize) -> Result<()> {
        // SAFETY: passed on to the caller.
        unsafe { self.host.copy(to, from, bytes) }
    }
}
