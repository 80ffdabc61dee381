//! Lets a thread wait for a get, a fetching atomic or a quiet without waiting for the engine's lock.
//!
//! The thread leaves a [`Call`] in a lock-free queue, and then polls as in any wait, which takes the
//! lock only if it is free. Whoever polls starts every thread's calls, and tells each when it is done.

use std::sync::{Arc, OnceLock};

use crossbeam_queue::SegQueue;
use oxshmem_core::Result;

use super::state::Engine;
use super::ticket::Ticket;
use crate::protocol::{ContextId, RemoteOp};

pub enum Work {
    Operation { pe: usize, op: RemoteOp },
    Quiet,
}

// SAFETY: its pointers are to memory that the caller keeps valid until the outcome, on any thread.
unsafe impl Send for Work {}

/// Stands for work that a thread has left to whoever polls. Dropping it cancels nothing.
#[derive(Clone, Default)]
#[must_use]
pub struct Call(Arc<OnceLock<Result<()>>>);

impl Call {
    pub(super) fn outcome(&self) -> Option<Result<()>> {
        self.0.get().cloned()
    }

    fn end(&self, outcome: Result<()>) {
        self.0.get_or_init(|| outcome);
    }
}

/// The calls that have not started.
#[derive(Default)]
pub struct NewCalls(SegQueue<(ContextId, Work, Call)>);

impl NewCalls {
    /// # Safety
    /// An operation's local memory is valid until the call has an outcome.
    pub unsafe fn add(&self, ctx: ContextId, work: Work) -> Call {
        let call = Call::default();
        self.0.push((ctx, work, call.clone()));
        call
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

/// The calls that the engine has started.
#[derive(Default)]
pub struct StartedCalls(Vec<(Ticket, Call)>);

impl StartedCalls {
    /// Starts those of `new` for which there is room. Gives whether there were any.
    #[inline]
    pub fn start(&mut self, new: &NewCalls, engine: &mut Engine) -> bool {
        if new.is_empty() {
            return false;
        }
        for (ctx, work, call) in std::iter::from_fn(|| new.0.pop()).take(new.0.len()) {
            let started = match &work {
                Work::Operation { pe, op } => {
                    // SAFETY: `add` was promised the memory.
                    engine.submit_for_program(ctx, |engine| unsafe { engine.submit(ctx, *pe, op) })
                }
                Work::Quiet => engine.quiet(Some(ctx), None).map(Some),
            };
            match started {
                Ok(Some(ticket)) => self.0.push((ticket, call)),
                Ok(None) => new.0.push((ctx, work, call)),
                Err(error) => call.end(Err(error)),
            }
        }
        true
    }

    /// Ends those whose tickets are done.
    #[inline]
    pub fn finish(&mut self, engine: &Engine) {
        let done = self.0.extract_if(.., |(ticket, _)| engine.is_done(ticket));
        done.for_each(|(_, call)| call.end(Ok(())));
    }
}
