//! The engine's state for its GPU: the free slots of pinned memory through which bulk data is
//! staged, and the queue of small operations that the GPU is to execute.

use std::collections::VecDeque;

use oxshmem_core::atomic::Width;
use oxshmem_core::{Result, error};

use super::gpu_memory::{GpuAction, GpuMemory, GpuOp, STAGING_BYTES};
use crate::protocol::Local;
use crate::protocol::wire::FRAGMENT_BYTES;

/// What a staging slot is reserved for. A send holds its slot until the peer receives, and the peer
/// needs a slot to receive. With one pool, two PEs could fill theirs with sends and wait for ever.
#[derive(Clone, Copy, Debug)]
pub enum Purpose {
    /// A copy within this process, or a fragment that has already arrived: neither waits for a
    /// peer.
    Local,
    /// The source of a put.
    Put,
    /// The data that another PE's get asked for.
    GetReply,
}

/// [`FRAGMENT_BYTES`] of pinned memory.
#[derive(Debug)]
pub struct StagingSlot {
    pub ptr: *mut u8,
    purpose: Purpose,
}

/// A [`GpuMemory`], with the engine's count of the work that it has been given.
pub struct AttachedGpu {
    memory: Box<dyn GpuMemory>,
    /// The free staging slots, by [`Purpose`].
    free: [Vec<*mut u8>; 3],
    /// Operations that `memory` has not taken yet.
    waiting: VecDeque<GpuOp>,
    /// Where the values of unfinished fetches go.
    results: VecDeque<(*mut u8, Width)>,
    /// A buffer for [`GpuMemory::executed`], empty between calls.
    fetched: Vec<u64>,
    /// How many operations have ever been queued.
    queued: u64,
    /// How many operations are complete, with their results delivered.
    pub executed: u64,
    /// How many copies have been started and are not known to be done.
    pub copies: usize,
}

impl AttachedGpu {
    pub fn new(mut memory: Box<dyn GpuMemory>) -> Self {
        let base = memory.staging();
        let slots = |purpose| {
            let indices = (purpose..STAGING_BYTES / FRAGMENT_BYTES).step_by(3);
            indices.map(|index| base.wrapping_add(index * FRAGMENT_BYTES)).collect()
        };
        Self {
            memory,
            free: std::array::from_fn(slots),
            waiting: VecDeque::new(),
            results: VecDeque::new(),
            fetched: Vec::new(),
            queued: 0,
            executed: 0,
            copies: 0,
        }
    }

    /// # Safety
    /// As for [`GpuMemory::copy`].
    pub unsafe fn copy(&mut self, to: Local, from: Local, len: usize) -> Result<u64> {
        // SAFETY: the caller's promise.
        unsafe { self.memory.copy(to, from, len) }.inspect(|_| self.copies += 1)
    }

    pub fn copy_done(&mut self, token: u64) -> Result<bool> {
        self.memory.copy_done(token).inspect(|done| self.copies -= usize::from(*done))
    }

    pub fn take_slot(&mut self, purpose: Purpose) -> Option<StagingSlot> {
        self.free[purpose as usize].pop().map(|ptr| StagingSlot { ptr, purpose })
    }

    pub fn free_slot(&mut self, slot: StagingSlot) {
        self.free[slot.purpose as usize].push(slot.ptr);
    }

    /// Queues `op`, and gives what `executed` will be once it is complete.
    #[inline(always)]
    pub fn queue(&mut self, op: GpuOp, result: *mut u8) -> u64 {
        if let GpuAction::Atomic { amo, fetch: true } = op.action {
            self.results.push_back((result, amo.width));
        }
        self.waiting.push_back(op);
        self.queued += 1;
        self.queued
    }

    /// Like [`Self::queue`], for unordered stores of words, each an address and a value.
    #[inline]
    pub fn queue_words(&mut self, words: impl ExactSizeIterator<Item = (usize, u64)>) -> u64 {
        self.queued += words.len() as u64;
        self.waiting.extend(words.map(|(address, value)| GpuOp {
            address,
            action: GpuAction::Store { len: 8, value },
            ordered: false,
        }));
        self.queued
    }

    /// How many operations are queued and not complete.
    pub fn unfinished(&self) -> u64 {
        self.queued - self.executed
    }

    /// Gives the GPU the waiting operations, and delivers its results. Gives whether any completed.
    pub fn advance(&mut self) -> Result<bool> {
        if self.unfinished() == 0 {
            return Ok(false);
        }
        if !self.waiting.is_empty() {
            // SAFETY: every address was checked against its segment before it was queued.
            let taken = unsafe { self.memory.execute(self.waiting.as_slices().0) }?;
            self.waiting.drain(..taken);
        }
        let executed = self.memory.executed(&mut self.fetched)?;
        for value in self.fetched.drain(..) {
            let unexpected = || error!(Gpu, "the GPU gave a value that no atomic fetched");
            let (to, width) = self.results.pop_front().ok_or_else(unexpected)?;
            // SAFETY: a result's place is valid until its operation is counted, just below.
            unsafe { write_result(to, width, value) };
        }
        Ok(std::mem::replace(&mut self.executed, executed) != executed)
    }
}

/// Stores the value that an atomic fetched.
///
/// # Safety
/// `to` is writable for `width`.
#[inline(always)]
pub unsafe fn write_result(to: *mut u8, width: Width, value: u64) {
    // SAFETY: the caller vouches for `to`; the low bytes of a value come first.
    unsafe { oxshmem_core::copy::copy(to, (&raw const value).cast(), width.bytes()) }
}

const _: () = assert!(cfg!(target_endian = "little"), "values are narrowed by their first bytes");
