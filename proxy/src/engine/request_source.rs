//! How requests reach the engine without a call from a host thread: it polls for them. Kernels'
//! rings are such a source.

use oxshmem_core::Result;
use oxshmem_core::segment::Addr;

use super::progress::Activity;
use super::state::Engine;
use super::ticket::Ticket;
use crate::protocol::{ContextId, RemoteOp};

/// Something that the engine polls for requests. It is called under the engine's lock, from
/// whichever thread polls, so it must not wait for the GPU, allocate on it, or call the
/// [`Proxy`](crate::Proxy).
pub trait RequestSource: Send {
    /// Submits a bounded amount of what has arrived, and publishes what has completed. The batches
    /// that it leaves open on kernels' contexts are sent straight afterwards. An error ends the
    /// job.
    fn poll(&mut self, requests: &mut Submitter<'_>) -> Result<Activity>;

    /// Lines for a stall report, or nothing.
    fn outstanding(&self) -> String {
        String::new()
    }
}

/// The engine, with its lock held. The methods are those of [`Proxy`](crate::Proxy).
pub struct Submitter<'a>(pub(crate) &'a mut Engine);

impl Submitter<'_> {
    /// See [`Proxy::submit`](crate::Proxy::submit). After `None`, try again at a later poll.
    ///
    /// # Safety
    /// The operation's local memory is valid until its ticket is done.
    #[inline(always)]
    pub unsafe fn submit(
        &mut self,
        ctx: ContextId,
        pe: usize,
        op: &RemoteOp,
    ) -> Result<Option<Ticket>> {
        // SAFETY: the caller's promise is the engine's condition.
        unsafe {
            match self.0.append(ctx, pe, op) {
                None => self.0.submit(ctx, pe, op),
                appended => Ok(appended),
            }
        }
    }

    /// After a put on a relaxed context, adds more puts of one word each, and gives how many it
    /// took. It stops at one outside `segment`, or when the batch is full: [`submit`](Self::submit)
    /// the rest.
    #[inline]
    pub fn put_words(
        &mut self,
        ctx: ContextId,
        pe: usize,
        segment: u8,
        words: impl Iterator<Item = (Addr, u64)>,
    ) -> usize {
        self.0.append_words(ctx, pe, segment, words)
    }

    /// See [`Proxy::quiet`](crate::Proxy::quiet).
    pub fn quiet(&mut self, ctx: Option<ContextId>, pes: Option<&[usize]>) -> Result<Ticket> {
        self.0.quiet(ctx, pes)
    }

    /// See [`Proxy::is_done`](crate::Proxy::is_done).
    #[inline]
    pub fn is_done(&self, ticket: &Ticket) -> bool {
        self.0.is_done(ticket)
    }

    /// See [`Proxy::relax`](crate::Proxy::relax).
    pub fn relax(&mut self, ctx: ContextId) {
        self.0.relax(ctx);
    }

    /// See [`Proxy::fence`](crate::Proxy::fence).
    #[inline]
    pub fn fence(&mut self, ctx: ContextId) {
        self.0.fence(ctx);
    }

    /// See [`Proxy::release`](crate::Proxy::release).
    pub fn release(&mut self, ctx: ContextId) {
        self.0.release(ctx);
    }
}
