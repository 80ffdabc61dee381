//! What the parts of one GPU's service share: the pinned memory, the segment table, and the job's
//! failure.

use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, Release};

use oxshmem_core::{Error, Result};
use oxshmem_device::PinnedBuffer;

use super::layout::{Pinned, RING_SLOTS};
use super::ring::Slots;
use super::table::DeviceTable;
use super::waits::KernelWait;
use crate::protocol::{ContextId, MAX_CONTEXTS};

/// The engine's context for the commands of a ring.
pub fn context(ring: usize) -> ContextId {
    ContextId((MAX_CONTEXTS + ring) as u16)
}

/// Held by the `Service`, the ring reader, the inbox and our own kernels.
pub struct GpuShared {
    pub table: DeviceTable,
    pinned: PinnedBuffer,
    failure: OnceLock<Error>,
}

impl GpuShared {
    /// `pinned` is zeroed, and has the size of a [`Pinned`].
    pub fn new(table: DeviceTable, pinned: PinnedBuffer) -> Self {
        Self { table, pinned, failure: OnceLock::new() }
    }

    #[inline(always)]
    pub fn pinned(&self) -> &Pinned {
        // SAFETY: the buffer has this size, is aligned to a page and was zeroed, and whatever others
        // write in it is an atomic or a cell.
        unsafe { self.pinned.host().cast().as_ref() }
    }

    #[inline(always)]
    pub fn ring(&self, index: usize) -> Slots<'_, AtomicU64, RING_SLOTS> {
        let (ring, consumed) = (&self.pinned().rings[index], &self.pinned().consumed[index].0);
        Slots { heads: &ring.heads, tails: &ring.tails, consumed }
    }

    /// Whether the GPU has yet to execute some entry of its inbox. Only polling shows when it has.
    pub fn inbox_busy(&self) -> bool {
        self.pinned().status.posted.load(Relaxed) != self.pinned().drained.0.load(Relaxed) >> 1
    }

    pub fn waits(&self) -> Vec<KernelWait> {
        self.pinned().waits.iter().filter_map(KernelWait::read).collect()
    }

    /// The error with which kernels were told to end, if they were.
    pub fn check(&self) -> Result<()> {
        self.failure.get().cloned().map_or(Ok(()), Err)
    }

    /// Tells waiting kernels to end, and keeps the first such error.
    pub fn fail(&self, error: &Error) {
        self.failure.get_or_init(|| error.clone());
        self.pinned().status.failed.store(1, Release);
    }
}
