//! Executes a queue of stores, atomics and transfers in order, with several under way where it may.
//!
//! Each is a *step*, numbered from 1. An ordered step starts only when all before it are done, and
//! the steps behind it start no earlier. An `unordered` one need not wait. A small step on host
//! memory that finds the pipeline idle is executed at once, and gets no number.
//!
//! Waiting is not enough where the processor reorders accesses, so an ordered step starts with a
//! fence.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::AcqRel;

use oxshmem_core::Result;
use oxshmem_core::atomic::{Amo, AtomicOp, Width};

use super::fragment::{Fragment, Io, Transfer};
use super::gpu_memory::{GpuAction, GpuOp};
use super::staging::write_result;
use crate::host_memory::{self, copy};
use crate::protocol::Local;
use crate::protocol::wire::{Bulk, FRAGMENT_BYTES, LONG_FRAGMENT_BYTES};

/// Puts to GPU memory up to this size are made of stores, which beats starting a copy.
const STORE_BYTES: usize = 256;

enum Step {
    Transfer(Box<QueuedTransfer>),
    /// A small operation on GPU memory, and the place for what it fetches.
    Gpu(GpuOp, *mut u8),
    /// An atomic on a word of host memory, and the place for what it fetches.
    Atomic(*mut u8, Amo, Option<*mut u8>),
}

struct QueuedTransfer {
    transfer: Transfer,
    len: usize,
    fragment_bytes: usize,
    /// How many bytes have been started as fragments.
    started: usize,
    /// Owns the source of a store that had to be queued. It is read as the fragment starts.
    _data: Vec<u8>,
}

/// Work under way, and the first step that it belongs to.
struct InFlight {
    step: u64,
    work: Work,
}

enum Work {
    Fragment(Fragment),
    /// A batch of small operations, done when the GPU has executed this many in all.
    Gpu(u64),
}

/// An ordered queue of steps, and the count of those that are done.
#[derive(Default)]
pub struct Pipeline {
    /// Steps that have not started, or only in part, each with whether it is unordered.
    queue: VecDeque<(Step, bool)>,
    in_flight: VecDeque<InFlight>,
    /// How many of `in_flight` are fragments.
    fragments: usize,
    /// Steps that have left the queue.
    started: u64,
    /// Nothing starts before this many steps are done.
    wait_for: u64,
    /// Whether the newest batch for the GPU still accepts small operations. Each `advance` closes
    /// it, so that a steady supply of them cannot keep earlier ones from counting as done.
    batch_open: bool,
}

impl Pipeline {
    #[inline(always)]
    pub fn is_idle(&self) -> bool {
        self.queue.is_empty() && self.in_flight.is_empty()
    }

    /// What [`Pipeline::done`] will be when all that is queued now is complete.
    #[inline]
    pub fn end(&self) -> u64 {
        self.started + self.queue.len() as u64
    }

    /// How many steps are done, counting from the first up to one that is not.
    #[inline]
    pub fn done(&self) -> u64 {
        self.in_flight.front().map_or(self.started, |entry| entry.step - 1)
    }

    /// Frees the queues of a pipeline that is idle.
    pub fn shrink(&mut self) {
        self.queue.shrink_to_fit();
        self.in_flight.shrink_to_fit();
    }

    /// Stores a copy of `len` bytes of host memory, taken now.
    ///
    /// # Safety
    /// `from` is readable now, and `to` is writable until the step is done.
    #[inline(always)]
    pub unsafe fn store(
        &mut self,
        io: &mut Io,
        to: Local,
        from: *const u8,
        len: usize,
        unordered: bool,
    ) -> Result<()> {
        if to.is_host() && self.is_idle() {
            fence_unless(unordered);
            // SAFETY: the caller's promise.
            unsafe { copy(to.ptr, from, len) };
        } else if !to.is_host() && len <= STORE_BYTES {
            let mut offset = 0;
            while offset < len {
                let address = to.ptr.addr() + offset;
                let piece = (1 << (address | 8).trailing_zeros()).min(1 << (len - offset).ilog2());
                let mut value = 0u64;
                // SAFETY: the piece lies in the source, and is eight bytes at most.
                unsafe { copy((&raw mut value).cast(), from.add(offset), piece) };
                let action = GpuAction::Store { len: piece as u8, value };
                self.gpu_op(io, address, action, std::ptr::null_mut(), unordered || offset > 0)?;
                offset += piece;
            }
        } else {
            let mut data = vec![0; len];
            // SAFETY: the caller vouches for the source, and the vector is as long.
            unsafe { copy(data.as_mut_ptr(), from, len) };
            let transfer = Transfer::Copy { to, from: Local::host(data.as_mut_ptr()) };
            let fragment_bytes = transfer.fragment_bytes();
            let step = QueuedTransfer { transfer, len, fragment_bytes, started: 0, _data: data };
            self.queue.push_back((Step::Transfer(Box::new(step)), unordered));
        }
        Ok(())
    }

    /// Whether the last step joined a batch for the GPU that is still open, as
    /// [`Self::store_words`] needs.
    #[inline(always)]
    pub fn is_batch_open(&self) -> bool {
        self.batch_open
            && self.queue.is_empty()
            && matches!(self.in_flight.back(), Some(InFlight { work: Work::Gpu(_), .. }))
    }

    /// Adds unordered stores of words, each an address and a value, while [`Self::is_batch_open`].
    ///
    /// # Safety
    /// Each is aligned GPU memory, writable until its step is done.
    #[inline]
    pub unsafe fn store_words(
        &mut self,
        io: &mut Io,
        words: impl ExactSizeIterator<Item = (usize, u64)>,
    ) -> Result<()> {
        self.started += words.len() as u64;
        let count = io.gpu()?.queue_words(words);
        if let Some(entry) = self.in_flight.back_mut() {
            entry.work = Work::Gpu(count);
        }
        Ok(())
    }

    /// Copies between two ranges of this process, which may overlap.
    ///
    /// # Safety
    /// Both are valid until the step is done.
    #[inline]
    pub unsafe fn copy(
        &mut self,
        io: &mut Io,
        to: Local,
        from: Local,
        len: usize,
        unordered: bool,
    ) -> Result<()> {
        let word = [Width::Four, Width::Eight].into_iter().find(|width| width.bytes() == len);
        // SAFETY: the caller's promise covers each way of doing it.
        unsafe {
            match (word, to.is_host(), from.is_host(), self.is_idle()) {
                (_, true, true, true) => {
                    fence_unless(unordered);
                    copy(to.ptr, from.ptr, len);
                }
                // In an idle pipeline a word is read by a copy, which a busy GPU cannot delay.
                // Behind other steps it is read by an atomic fetch, since those go in batches.
                (Some(width), true, false, false) if from.ptr.addr().is_multiple_of(len) => {
                    self.atomic(
                        io,
                        from,
                        Amo::new(AtomicOp::Fetch, width, 0),
                        Some(to.ptr),
                        unordered,
                    )?;
                }
                _ if to.overlaps(from, len) => self.shift(to, from, len, unordered),
                _ => self.transfer(Transfer::Copy { to, from }, len, unordered),
            }
        }
        Ok(())
    }

    /// Copies between ranges that overlap. Each fragment is an ordered step, and they start from the
    /// end at which none overwrites the source of a later one.
    ///
    /// # Safety
    /// As for [`Self::copy`].
    #[cold]
    unsafe fn shift(&mut self, to: Local, from: Local, len: usize, unordered: bool) {
        let count = len.div_ceil(FRAGMENT_BYTES);
        for turn in 0..count {
            let at = FRAGMENT_BYTES * if to.ptr < from.ptr { turn } else { count - 1 - turn };
            let copy = Transfer::Copy { to: to.after(at), from: from.after(at) };
            // SAFETY: the fragment lies in both ranges.
            unsafe { self.transfer(copy, FRAGMENT_BYTES.min(len - at), unordered && turn == 0) };
        }
    }

    /// Executes `amo` on the word `at`, by the processor that owns it.
    ///
    /// # Safety
    /// The word is aligned, and it and `result` are valid until the step is done.
    #[inline(always)]
    pub unsafe fn atomic(
        &mut self,
        io: &mut Io,
        at: Local,
        amo: Amo,
        result: Option<*mut u8>,
        unordered: bool,
    ) -> Result<()> {
        if !at.is_host() {
            let action = GpuAction::Atomic { amo, fetch: result.is_some() };
            return self.gpu_op(io, at.ptr.addr(), action, result.unwrap_or_default(), unordered);
        }
        if self.is_idle() {
            fence_unless(unordered);
            // SAFETY: the caller's promise.
            unsafe { apply(at.ptr, amo, result) };
        } else {
            self.queue.push_back((Step::Atomic(at.ptr, amo, result), unordered));
        }
        Ok(())
    }

    /// Queues a transfer of `len` bytes.
    ///
    /// # Safety
    /// `len` is above 0, and the transfer's memory is valid for it until the step is done.
    pub unsafe fn transfer(&mut self, transfer: Transfer, len: usize, unordered: bool) {
        // SAFETY: the caller's promise.
        unsafe { self.bulk(transfer, Bulk { len, has_long_fragments: false }, unordered) }
    }

    /// Like [`Self::transfer`], with a choice of fragments.
    ///
    /// # Safety
    /// As there. With long fragments, the transfer's memory is the host's.
    pub unsafe fn bulk(&mut self, transfer: Transfer, bulk: Bulk, unordered: bool) {
        let Bulk { len, has_long_fragments } = bulk;
        let fragment_bytes =
            if has_long_fragments { LONG_FRAGMENT_BYTES } else { transfer.fragment_bytes() };
        let step = QueuedTransfer { transfer, len, fragment_bytes, started: 0, _data: Vec::new() };
        self.queue.push_back((Step::Transfer(Box::new(step)), unordered));
    }

    #[inline(always)]
    fn gpu_op(
        &mut self,
        io: &mut Io,
        address: usize,
        action: GpuAction,
        result: *mut u8,
        unordered: bool,
    ) -> Result<()> {
        let op = GpuOp { address, action, ordered: !unordered };
        if self.queue.is_empty() && self.may_start(true, unordered) {
            return self.start_gpu_op(io, op, result);
        }
        self.queue.push_back((Step::Gpu(op, result), unordered));
        Ok(())
    }

    /// Whether the next step may start; if so, this has made the fence that it needs. The GPU keeps
    /// its own small operations in order, so one of those has only fragments to wait for.
    #[inline(always)]
    fn may_start(&mut self, is_gpu_op: bool, unordered: bool) -> bool {
        if !unordered {
            self.wait_for = self.started;
        }
        let allowed = is_gpu_op && self.fragments == 0 || self.done() >= self.wait_for;
        if allowed {
            fence_unless(unordered);
        }
        allowed
    }

    #[inline(always)]
    fn start_gpu_op(&mut self, io: &mut Io, op: GpuOp, result: *mut u8) -> Result<()> {
        let count = io.gpu()?.queue(op, result);
        self.started += 1;
        match self.in_flight.back_mut() {
            Some(InFlight { work: Work::Gpu(until), .. }) if self.batch_open => *until = count,
            _ => self.in_flight.push_back(InFlight { step: self.started, work: Work::Gpu(count) }),
        }
        self.batch_open = true;
        Ok(())
    }

    /// Retires what is done and starts what may start. Gives whether anything changed.
    pub fn advance(&mut self, io: &mut Io) -> Result<bool> {
        self.batch_open = false;
        let mut moved = self.retire(io)?;
        while let Some((mut step, unordered)) = self.queue.pop_front() {
            let whole = self.may_start(matches!(step, Step::Gpu(..)), unordered)
                && self.start(io, &mut step, &mut moved)?;
            if !whole {
                self.queue.push_front((step, unordered));
                break;
            }
            moved = true;
        }
        Ok(moved)
    }

    fn retire(&mut self, io: &mut Io) -> Result<bool> {
        let mut moved = false;
        if self.fragments > 0 {
            for entry in &mut self.in_flight {
                if let Work::Fragment(fragment) = &mut entry.work {
                    moved |= fragment.advance(io)?;
                    // Second hops start in order, since a transport matches fragments by their
                    // order alone.
                    if fragment.is_staging() {
                        break;
                    }
                }
            }
        }
        while let Some(entry) = self.in_flight.front() {
            match &entry.work {
                Work::Fragment(fragment) if fragment.is_done() => self.fragments -= 1,
                Work::Gpu(until) if io.gpu()?.executed >= *until => {}
                _ => break,
            }
            self.in_flight.pop_front();
            moved = true;
        }
        Ok(moved)
    }

    /// Starts as much of `step` as it can, and gives whether that was all of it.
    fn start(&mut self, io: &mut Io, step: &mut Step, moved: &mut bool) -> Result<bool> {
        match step {
            Step::Gpu(op, result) => return self.start_gpu_op(io, *op, *result).map(|()| true),
            // SAFETY: `atomic` was promised this.
            Step::Atomic(word, amo, result) => unsafe { apply(*word, *amo, *result) },
            Step::Transfer(step) => {
                while step.started < step.len {
                    let len = step.fragment_bytes.min(step.len - step.started);
                    if self.fragments >= step.transfer.depth(len)
                        || step.transfer.sends_at_once() && self.is_staging()
                    {
                        return Ok(false);
                    }
                    let last = step.started + len == step.len;
                    // SAFETY: whoever queued the step vouched for its memory.
                    let fragment = unsafe { step.transfer.start(io, step.started, len, last) }?;
                    let Some(fragment) = fragment else { return Ok(false) };
                    let work = Work::Fragment(fragment);
                    self.in_flight.push_back(InFlight { step: self.started + 1, work });
                    self.fragments += 1;
                    step.started += len;
                    *moved = true;
                }
            }
        }
        self.started += 1;
        Ok(true)
    }

    fn is_staging(&self) -> bool {
        let staging = |entry: &InFlight| matches!(&entry.work, Work::Fragment(f) if f.is_staging());
        self.in_flight.iter().any(staging)
    }
}

/// Puts the loads and stores of earlier steps before those of an ordered step, and of all after it.
#[inline(always)]
fn fence_unless(unordered: bool) {
    if !unordered {
        host_memory::fence(AcqRel);
    }
}

/// # Safety
/// `word` is aligned host memory of the atomic's width, and `result` is writable for as much.
#[inline(always)]
unsafe fn apply(word: *mut u8, amo: Amo, result: Option<*mut u8>) {
    // SAFETY: the caller's promise.
    unsafe {
        let old = host_memory::apply(amo, word);
        if let Some(result) = result {
            write_result(result, amo.width, old);
        }
    }
}
