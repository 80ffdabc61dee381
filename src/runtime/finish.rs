//! The end of a job.

use std::panic::AssertUnwindSafe;
use std::sync::{Arc, OnceLock};

use oxshmem_core::{Result, error};

use super::Runtime;
use crate::collectives::{CallKind, Tag};
use crate::endpoint::{ContextTracker, Origin};
use crate::monitor::{Leaving, MonitorThread};

impl Runtime {
    /// Collective: completes all traffic, waits for every PE, and ends the job. A failure here fails
    /// the job.
    #[track_caller]
    pub fn finish(self: &Arc<Self>) -> Result<()> {
        self.check_running()?;
        let synced = self.last_barrier_unless_deadlocked();
        self.mark_ended();
        // The monitor stays, and ends this process if it does not report its error and exit.
        let synced = synced.ok_or_else(|| error!(Ended, "other PEs still wait for this one"))?;
        synced.inspect_err(|error| self.fail(error))?;
        self.monitor_thread.lock().iter().for_each(MonitorThread::finish);
        self.proxy.shutdown();
        let closed = self.gpu_heap.get().map_or(Ok(()), |heap| heap.close(self));
        self.monitor_thread.lock().take();
        closed
    }

    /// Another thread does the waiting, and stays behind in a deadlock. To unwind instead, as
    /// `clean_up` does, would abort a Rust program that is built with `panic = "abort"`.
    #[track_caller]
    fn last_barrier_unless_deadlocked(self: &Arc<Self>) -> Option<Result<()>> {
        let _leaving = self.monitor.leave(Leaving::ByCall);
        let (rt, origin, outcome) = (Arc::clone(self), Origin::here(), Arc::new(OnceLock::new()));
        let (by_monitor, by_waiter) = (Arc::clone(&outcome), Arc::clone(&outcome));
        self.monitor.on_deadlock(Box::new(move || _ = by_monitor.set(None)));
        let waiter = std::thread::Builder::new().name("oxshmem-finish".into()).spawn(move || {
            oxshmem_core::signals::block_in_this_thread();
            origin.adopt();
            let synced = std::panic::catch_unwind(AssertUnwindSafe(|| rt.last_barrier()));
            _ = by_waiter.set(Some(synced.unwrap_or_else(|_| Err(error!(Other, "it panicked")))));
        });
        let Ok(waiter) = waiter else { return Some(self.last_barrier()) };
        let synced = outcome.wait().clone()?;
        _ = waiter.join();
        Some(synced)
    }

    #[track_caller]
    fn last_barrier(&self) -> Result<()> {
        self.drain_gpu()?;
        // Other threads may still be issuing operations. The barrier completes those that have
        // started, and later ones get an error.
        self.proxy.admit_only(ContextTracker::of_team(self.world().slot()).id);
        self.world().barrier_as(Tag::new(CallKind::Finish, 0, 0))
    }
}
