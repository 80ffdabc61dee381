//! Waits that give up after a time.

use std::time::{Duration, Instant};

use oxshmem_core::{Result, error};

use super::Endpoint;

impl Endpoint {
    /// Like [`wait_for`](Self::wait_for), with an error once the `timeout` has passed, if there is one.
    /// It polls at least once.
    #[inline(always)]
    #[track_caller]
    pub(crate) fn wait_within<T>(
        &self,
        timeout: Option<Duration>,
        mut poll: impl FnMut() -> Option<Result<T>>,
        what: impl Fn() -> String,
    ) -> Result<T> {
        let Some(timeout) = timeout else { return self.wait_for(poll, what) };
        let (started, _timed) = (Instant::now(), self.monitor.long_waits.enter_timed());
        // A loop of waits with no time at all must still let the proxy work.
        self.progress();
        let expired =
            || Err(error!(TimedOut, "timed out after {timeout:?} in a wait for {}", what()));
        let poll = || {
            let is_late = started.elapsed() >= timeout;
            poll().or_else(|| is_late.then(expired))
        };
        self.wait_for(poll, &what)
    }
}
