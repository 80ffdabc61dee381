//! Lets a thread issue small operations without the engine's lock, if it does not wait for them.
//!
//! A thread that adds such an operation to an open batch is lent the flow's [`Queue`], and writes the
//! next ones there with plain stores. Whoever holds the lock *collects* the queue, which closes it and
//! moves its commands to the batch, before doing anything else with the flow. So the flow keeps its order.
//!
//! Nothing stops a push that has already found the queue open. Such a command is *late*, and leaves
//! when the queue is next collected. So a loan lasts, and every poll looks at it, until its own thread
//! collects it, which then cannot be pushing.

use std::ptr::null_mut;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize, compiler_fence};

use oxshmem_core::Result;
use oxshmem_core::copy::copy;

use super::run::Run;
use crate::protocol::wire::{Fetch, Sink, UNIT, Writer};
use crate::protocol::{ContextId, MAX_CONTEXTS, RemoteOp};

/// The most units in a queue.
const CAPACITY: usize = 1024;
/// The longest put or get that a queue takes. Beyond that, the lock costs little beside the copy.
pub const SMALL_BYTES: usize = 256;

type Unit = [u8; UNIT];

/// A number that no other live thread has, and that is not 0.
#[inline(always)]
fn this_thread() -> usize {
    thread_local!(static MARK: u8 = const { 0 });
    MARK.with(|mark| std::ptr::from_ref(mark).addr())
}

/// The most units that a small operation takes in a request and its reply together.
#[inline(always)]
fn most_units(op: &RemoteOp) -> usize {
    match *op {
        RemoteOp::Put { len, .. } | RemoteOp::Get { len, .. } => 1 + len.div_ceil(UNIT),
        _ => 3,
    }
}

/// How much a queue holds: units in the low half, and fetches in the high half.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct Len(u64);

impl Len {
    const ONE_FETCH: u64 = 1 << 32;

    #[inline(always)]
    fn units(self) -> usize {
        self.0 as u32 as usize
    }

    #[inline(always)]
    fn fetches(self) -> usize {
        (self.0 / Self::ONE_FETCH) as usize
    }
}

/// The free part of a queue's buffer, which has room for what is written to it.
struct Tail {
    units: *mut Unit,
    len: Len,
}

impl Sink for Tail {
    #[inline(always)]
    fn unit(&mut self, unit: Unit) {
        // SAFETY: the type's condition.
        unsafe { self.units.add(self.len.units()).write(unit) };
        self.len.0 += 1;
    }

    #[inline(always)]
    unsafe fn padded(&mut self, from: *const u8, len: usize) {
        let to = self.units.wrapping_add(self.len.units());
        self.len.0 += ((len - 1) / UNIT) as u64;
        self.unit([0; UNIT]);
        // SAFETY: the caller's promise, and the type's condition.
        unsafe { copy(to.cast(), from, len) };
    }
}

/// One flow's commands that are not yet in its batch. Others read them only as far as `len`.
#[derive(Default)]
struct Queue {
    /// The thread that has been lent it, or 0.
    owner: AtomicUsize,
    /// The buffers of that [`Loan`].
    units: AtomicPtr<Unit>,
    fetches: AtomicPtr<Fetch>,
    /// The [`Len`] that the owner has written. Its release publishes that much.
    len: AtomicU64,
    /// The units of reply that they fetch, at most.
    reply_units: AtomicUsize,
    /// The [`Run`] of the last.
    run: AtomicU64,
    /// How many units of request and of reply it may hold together. The batch has room for as many of
    /// either. 0 once it is closed.
    limit: AtomicUsize,
}

/// A context's queues. Its cache lines are its own, since each context may have a thread.
#[repr(align(128))]
pub struct Queues {
    by_pe: Box<[Queue]>,
    is_relaxed: AtomicBool,
    fences: AtomicU64,
}

impl Queues {
    /// Takes over the context's count of `fences`, so that a fence needs no lock either.
    pub fn new(pes: usize, fences: Option<u64>) -> Self {
        Self {
            by_pe: (0..pes).map(|_| Queue::default()).collect(),
            is_relaxed: AtomicBool::new(fences.is_some()),
            fences: AtomicU64::new(fences.unwrap_or(0)),
        }
    }

    #[inline]
    pub fn fence(&self) {
        self.fences.fetch_add(1, Relaxed);
    }

    /// The context's count of fences, if it is relaxed.
    #[inline(always)]
    pub fn fences(&self) -> Option<u64> {
        self.is_relaxed.load(Relaxed).then(|| self.fences.load(Relaxed))
    }

    pub fn set_relaxed(&self, is_relaxed: bool) {
        self.is_relaxed.store(is_relaxed, Relaxed);
    }

    /// Adds `op` if the queue for `pe` is this thread's, is open and has room. Then gives whether
    /// it may have been late. That can miss by the time that a store takes to become visible, and the
    /// next poll finds such a command.
    ///
    /// # Safety
    /// `op` is [small](super::submit::small_target), and its local memory is valid until it is
    /// complete. No other thread ends the loan meanwhile.
    #[inline(always)]
    pub unsafe fn push(&self, pe: usize, op: &RemoteOp) -> Option<bool> {
        let queue =
            self.by_pe.get(pe).filter(|queue| queue.owner.load(Relaxed) == this_thread())?;
        let (len, reply_units) = (Len(queue.len.load(Relaxed)), queue.reply_units.load(Relaxed));
        if len.units() + reply_units + most_units(op) > queue.limit.load(Relaxed) {
            return None;
        }
        let (run, last) = (Run::of(op, self.fences()), Run(queue.run.load(Relaxed)));
        queue.run.store(run.0, Relaxed);
        let mut tail = Tail { units: queue.units.load(Relaxed), len };
        // SAFETY: the caller's promise. The loan's buffers have room up to the limit, in which a fetch
        // counts for two units at least, and they are read only below `len`.
        unsafe {
            if let Some(fetch) = Writer(&mut tail).inline(op, run.continues(last)) {
                queue.fetches.load(Relaxed).add(len.fetches()).write(fetch);
                queue.reply_units.store(reply_units + fetch.len.div_ceil(UNIT), Relaxed);
                tail.len.0 += Len::ONE_FETCH;
            }
        }
        queue.len.store(tail.len.0, Release);
        compiler_fence(SeqCst);
        Some(queue.limit.load(Relaxed) == 0)
    }

    /// Pushes as if the queue had been closed just after `push` looked.
    #[cfg(test)]
    pub unsafe fn push_late(&self, pe: usize, op: &RemoteOp) {
        assert_eq!(self.by_pe[pe].limit.swap(CAPACITY, Relaxed), 0);
        // SAFETY: as for `push`.
        assert!(unsafe { self.push(pe, op) }.is_some());
        self.by_pe[pe].limit.store(0, Relaxed);
    }
}

/// What one collection takes from a queue.
pub struct Queued<'a> {
    pub commands: &'a [u8],
    pub fetches: &'a [Fetch],
    /// The run that the flow's next operation may continue.
    pub run: Run,
}

/// The buffers of a loan. They are empty: what is queued lies in their capacity.
pub struct Buffers {
    units: Vec<Unit>,
    fetches: Vec<Fetch>,
}

impl Default for Buffers {
    fn default() -> Self {
        Self { units: Vec::with_capacity(CAPACITY), fetches: Vec::with_capacity(CAPACITY / 2) }
    }
}

/// The engine's end of a queue that a thread has been lent.
pub struct Loan {
    /// Its context's queues, and its place among them.
    queues: Arc<Queues>,
    pe: usize,
    buffers: Buffers,
    /// `None` while it is open.
    collected: Option<Len>,
}

impl Loan {
    /// Lends this thread the queue for `pe`, which nobody has, for up to `room` units. `run` is that of
    /// the flow's last operation.
    pub fn new(
        queues: Arc<Queues>,
        pe: usize,
        mut buffers: Buffers,
        room: usize,
        run: Run,
    ) -> Self {
        let queue = &queues.by_pe[pe];
        queue.units.store(buffers.units.as_mut_ptr(), Relaxed);
        queue.fetches.store(buffers.fetches.as_mut_ptr(), Relaxed);
        queue.len.store(0, Relaxed);
        queue.reply_units.store(0, Relaxed);
        queue.run.store(run.0, Relaxed);
        queue.limit.store(room.min(CAPACITY), Relaxed);
        queue.owner.store(this_thread(), Relaxed);
        Self { queues, pe, buffers, collected: None }
    }

    /// Closes the queue, and gives `take` the commands that it has not had yet, if there are any.
    pub fn collect(&mut self, take: impl FnOnce(Queued<'_>) -> Result<()>) -> Result<()> {
        let (queue, was_open) = (&self.queues.by_pe[self.pe], self.collected.is_none());
        if was_open {
            queue.limit.store(0, SeqCst);
        }
        let len = Len(queue.len.load(SeqCst));
        let first = self.collected.replace(len).unwrap_or_default();
        if first == len {
            return Ok(());
        }
        // Another thread's operation may precede a late one, and a push under way sets the run first.
        let run = if was_open && self.is_mine() { Run(queue.run.load(Relaxed)) } else { Run::NONE };
        // SAFETY: the owner has published these, and never writes them again during this loan.
        let (units, fetches) = unsafe {
            (
                std::slice::from_raw_parts(queue.units.load(Relaxed), len.units()),
                std::slice::from_raw_parts(queue.fetches.load(Relaxed), len.fetches()),
            )
        };
        let commands = units[first.units()..].as_flattened();
        take(Queued { commands, fetches: &fetches[first.fetches()..], run })
    }

    /// Whether the caller is the thread that has the queue.
    pub fn is_mine(&self) -> bool {
        self.queues.by_pe[self.pe].owner.load(Relaxed) == this_thread()
    }

    /// Ends the loan, whose owner is not pushing.
    pub fn end(self) -> Buffers {
        self.queues.by_pe[self.pe].owner.store(0, Relaxed);
        self.buffers
    }
}

/// Finds a context's queues without the lock. The engine keeps them for as long as it lives.
pub struct Directory(Box<[AtomicPtr<Queues>]>);

impl Directory {
    /// With no network nothing is ever lent, and it takes no memory.
    pub fn new(has_network: bool) -> Self {
        let contexts = if has_network { MAX_CONTEXTS } else { 0 };
        Self((0..contexts).map(|_| AtomicPtr::new(null_mut())).collect())
    }

    /// Whether `ctx` can have queues.
    pub fn covers(&self, ctx: ContextId) -> bool {
        usize::from(ctx.0) < self.0.len()
    }

    /// Enters the queues of a context that it covers.
    ///
    /// # Safety
    /// They outlive its last use.
    pub unsafe fn publish(&self, ctx: ContextId, queues: &Queues) {
        let entry = &self.0[usize::from(ctx.0)];
        // Other threads' contexts share the cache line.
        if entry.load(Relaxed).is_null() {
            entry.store(std::ptr::from_ref(queues).cast_mut(), Release);
        }
    }

    #[inline(always)]
    pub fn get(&self, ctx: ContextId) -> Option<&Queues> {
        // SAFETY: `publish` was promised that they last.
        unsafe { self.0.get(usize::from(ctx.0))?.load(Acquire).as_ref() }
    }
}
