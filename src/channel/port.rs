//! One PE's end of a channel, and the course of an exchange there.

use std::sync::Arc;

use oxshmem_core::segment::Addr;
use oxshmem_core::{Result, error};

use super::inbox::{Inbox, Run};
use super::memory::Memory;
use super::outbox::Outbox;
use super::plan::Plan;
use super::ring::Content;
use super::waves::{Step, Waves};
use crate::runtime::OwnedContext;

/// A PE's end of a channel. No method waits for another PE to call anything.
pub struct Port {
    pub outbox: Outbox,
    inbox: Inbox,
    waves: Waves,
    memory: Arc<Memory>,
    name: String,
    /// What this PE's call sends, from the start of an exchange to its end.
    call: Option<Content>,
    /// Set while a handler runs, so that it stays set after an error or a panic.
    has_failed: bool,
}

impl Port {
    /// # Safety
    /// While it lives, `plan.bytes` of host memory are allocated at `addr`, aligned to 16. They start as
    /// zero, and on every PE nothing but a port of this channel ever touches them.
    pub unsafe fn new(name: &str, ctx: OwnedContext, addr: Addr, plan: &Plan) -> Self {
        // SAFETY: the caller's promise.
        let memory = Arc::new(unsafe { Memory::new(ctx, addr, plan.bytes) });
        Self {
            outbox: Outbox::new(Arc::clone(&memory), plan),
            inbox: Inbox::new(Arc::clone(&memory), plan),
            waves: Waves::new(plan),
            memory,
            name: name.into(),
            call: None,
            has_failed: false,
        }
    }

    /// Starts an exchange, in which this PE sends `content`.
    pub fn begin(&mut self, content: Content) -> Result<()> {
        self.memory.ep().check_running()?;
        self.has_failed |= self.call.replace(content).is_some();
        self.memory.ep().proxy.catch_up();
        self.check()
    }

    fn check(&self) -> Result<()> {
        if !self.has_failed {
            return Ok(());
        }
        Err(error!(
            InvalidArgument,
            "the channel {:?} cannot be used: an error, a panic or a dropped iterator has cut an \
             exchange on it short",
            self.name
        ))
    }

    /// Sends what has found room, and gives `handle` each run that has arrived. Gives whether anything
    /// moved.
    pub fn serve(
        &mut self,
        handle: &mut dyn FnMut(Run<'_>, &mut Outbox) -> Result<()>,
    ) -> Result<bool> {
        self.check()?;
        self.has_failed = true;
        let (call, name) = (self.call.expect("an exchange has begun"), &self.name);
        let me = self.memory.ep().me();
        let sent = self.outbox.advance()?;
        let received = self.inbox.receive(&mut self.outbox, &mut |run, outbox| {
            if run.content.replies() == call.replies() {
                return handle(run, outbox);
            }
            Err(error!(
                Mismatch,
                "on the channel {name:?}, PE {me} has called {call}, but PE {} has called {}",
                run.from,
                run.content
            ))
        })?;
        (self.has_failed, self.outbox.since_receiving) = (false, 0);
        Ok(sent | received)
    }

    /// Works towards the end of the exchange. This PE has posted all its items, and those of its
    /// handler so far.
    pub fn finish(&mut self) -> Result<Step> {
        let flushed = self.outbox.flush()?;
        let wave = self.waves.advance(&self.memory, self.outbox.sent, self.inbox.handled)?;
        if wave == Step::Ended {
            self.call = None;
            self.outbox.end_exchange()?;
        }
        if wave != Step::Waiting {
            // What the wave has added to the words of other nodes leaves now.
            self.memory.ep().progress();
        }
        Ok(if flushed && wave == Step::Waiting { Step::Moved } else { wave })
    }
}
