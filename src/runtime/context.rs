//! Contexts that the program creates, each with an id of its own.

use std::sync::Arc;

use oxshmem_core::Result;

use super::Runtime;
use crate::endpoint::{Caller, ContextTracker};
use crate::rma::Context;

/// A context with an id of its own, which it completes and gives back on drop.
pub struct OwnedContext {
    rt: Arc<Runtime>,
    /// Boxed, so that nothing here is shared with the slow path and a loop can keep it in registers.
    tracker: Box<ContextTracker>,
}

impl OwnedContext {
    /// Takes a free id. This is not collective.
    pub fn new(rt: Arc<Runtime>) -> Result<Self> {
        let tracker = Box::new(rt.context_ids.take()?);
        rt.proxy.relax(tracker.id);
        Ok(Self { rt, tracker })
    }

    /// The context, for issuing operations.
    #[inline(always)]
    pub fn get(&self) -> Context<'_> {
        Context { ep: &self.rt, tracker: &self.tracker }
    }
}

impl Drop for OwnedContext {
    fn drop(&mut self) {
        let _named = Caller::enter("the drop of a context");
        // After a failure the targets may never answer, and the id is not needed again.
        if !std::thread::panicking() && self.get().quiet().is_ok() {
            self.rt.proxy.release(self.tracker.id);
            self.rt.context_ids.give(&self.tracker);
        }
    }
}
