//! Lets a thread issue puts and atomics of one word without the engine's lock.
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
use std::sync::atomic::{AtomicPtr, AtomicUsize, compiler_fence};

use oxshmem_core::Result;

use crate::protocol::wire::UNIT;
use crate::protocol::{ContextId, MAX_CONTEXTS};

/// The most commands in a queue.
const CAPACITY: usize = 1024;

type Command = [u8; UNIT];

/// A number that no other live thread has, and that is not 0.
#[inline(always)]
fn this_thread() -> usize {
    thread_local!(static MARK: u8 = const { 0 });
    MARK.with(|mark| std::ptr::from_ref(mark).addr())
}

/// One flow's commands that are not yet in its batch. Only `len` is written without the lock.
#[derive(Default)]
pub struct Queue {
    /// The thread that has been lent it, or 0.
    owner: AtomicUsize,
    /// The buffer of that [`Loan`].
    commands: AtomicPtr<Command>,
    /// How many the owner has written. Its release publishes them.
    len: AtomicUsize,
    /// How many it may write. The batch has room for as many. 0 once it is closed.
    limit: AtomicUsize,
}

impl Queue {
    /// Adds `command` if the queue is this thread's, is open and has room. Gives whether it did.
    ///
    /// # Safety
    /// No other thread ends the loan meanwhile.
    #[inline(always)]
    pub unsafe fn push(&self, command: Command) -> bool {
        if self.owner.load(Relaxed) != this_thread() {
            return false;
        }
        let len = self.len.load(Relaxed);
        let fits = len < self.limit.load(Relaxed);
        if fits {
            // SAFETY: the loan's buffer has room up to the limit, and is read only below `len`.
            unsafe { self.commands.load(Relaxed).add(len).write(command) };
            self.len.store(len + 1, Release);
        }
        fits
    }

    /// Whether the last push may have been late. It can miss one by the time that a store takes to
    /// become visible, and the next poll finds that.
    #[inline(always)]
    pub fn was_late(&self) -> bool {
        compiler_fence(SeqCst);
        self.limit.load(Relaxed) == 0
    }

    /// Pushes as if the queue had been closed just after `push` looked.
    #[cfg(test)]
    pub fn push_late(&self, command: Command) {
        assert_eq!(self.limit.swap(CAPACITY, Relaxed), 0);
        // SAFETY: the tests end no loan meanwhile.
        assert!(unsafe { self.push(command) });
        self.limit.store(0, Relaxed);
    }
}

/// The engine's end of a queue that a thread has been lent.
pub struct Loan {
    /// Its context's queues, and its place among them.
    queues: Arc<[Queue]>,
    pe: usize,
    /// Empty: the commands lie in its capacity.
    buffer: Vec<u8>,
    collected: usize,
}

impl Loan {
    /// Lends this thread the queue for `pe`, which nobody has, for up to `room` commands.
    pub fn new(queues: Arc<[Queue]>, pe: usize, mut buffer: Vec<u8>, room: usize) -> Self {
        buffer.reserve(CAPACITY * UNIT);
        let queue = &queues[pe];
        queue.commands.store(buffer.as_mut_ptr().cast(), Relaxed);
        queue.len.store(0, Relaxed);
        queue.limit.store(room.min(CAPACITY), Relaxed);
        queue.owner.store(this_thread(), Relaxed);
        Self { queues, pe, buffer, collected: 0 }
    }

    /// Closes the queue, and gives `take` the commands that it has not had yet, if there are any.
    pub fn collect(&mut self, take: impl FnOnce(&[u8]) -> Result<()>) -> Result<()> {
        let queue = &self.queues[self.pe];
        if queue.limit.load(Relaxed) != 0 {
            queue.limit.store(0, SeqCst);
        }
        let len = queue.len.load(SeqCst);
        let first = std::mem::replace(&mut self.collected, len);
        if first == len {
            return Ok(());
        }
        // SAFETY: the owner has published these, and never writes them again during this loan.
        let commands = unsafe {
            std::slice::from_raw_parts(queue.commands.load(Relaxed).add(first), len - first)
        };
        take(commands.as_flattened())
    }

    /// Whether the caller is the thread that has the queue.
    pub fn is_mine(&self) -> bool {
        self.queues[self.pe].owner.load(Relaxed) == this_thread()
    }

    /// Ends the loan, whose owner is not pushing, and gives its buffer back.
    pub fn end(self) -> Vec<u8> {
        self.queues[self.pe].owner.store(0, Relaxed);
        self.buffer
    }
}

/// Finds a flow's queue without the lock.
pub struct Directory {
    /// By context, its first queue or null. The engine keeps them for as long as it lives.
    first: Box<[AtomicPtr<Queue>]>,
    pes: usize,
}

impl Directory {
    /// Makes one for a job of `pes`. With no network nothing is ever lent, and it takes no memory.
    pub fn new(pes: usize, has_network: bool) -> Self {
        let contexts = if has_network { MAX_CONTEXTS } else { 0 };
        Self { first: (0..contexts).map(|_| AtomicPtr::new(null_mut())).collect(), pes }
    }

    /// Whether `ctx` can have queues.
    pub fn covers(&self, ctx: ContextId) -> bool {
        usize::from(ctx.0) < self.first.len()
    }

    /// Enters the queues of a context that it covers.
    ///
    /// # Safety
    /// They outlive its last use.
    pub unsafe fn publish(&self, ctx: ContextId, queues: &[Queue]) {
        assert_eq!(queues.len(), self.pes);
        let entry = &self.first[usize::from(ctx.0)];
        // Other threads' contexts share the cache line.
        if entry.load(Relaxed).is_null() {
            entry.store(queues.as_ptr().cast_mut(), Release);
        }
    }

    #[inline(always)]
    pub fn get(&self, ctx: ContextId, pe: usize) -> Option<&Queue> {
        let first = self.first.get(usize::from(ctx.0))?.load(Acquire);
        // SAFETY: `publish` was given a queue for each PE, and promised that they last.
        (!first.is_null() && pe < self.pes).then(|| unsafe { &*first.add(pe) })
    }
}
