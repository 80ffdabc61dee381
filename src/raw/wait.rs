//! The one way in which the host waits: it spins, then yields, then naps, and drives the proxy.

use std::panic::Location;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use super::Runtime;
use super::monitor::leave;

/// Polls, of some 30 ns each, before a wait first gives up its core.
pub(super) const SPINS: u32 = 400;
/// How long a wait yields with no work from the proxy before it starts to nap.
const YIELDING: Duration = Duration::from_millis(20);
const LONGEST_NAP: Duration = Duration::from_micros(500);

impl Runtime {
    /// Waits until `done`. `what` is called only in a long wait, and ends the sentence "PE 1 waits
    /// for".
    #[inline(always)]
    #[track_caller]
    pub fn wait(&self, mut done: impl FnMut() -> bool, what: impl Fn() -> String) {
        self.wait_for(|| done().then_some(()), what);
    }

    /// Like [`wait`](Self::wait), until `poll` gives a value.
    #[inline(always)]
    #[track_caller]
    pub fn wait_for<T>(&self, mut poll: impl FnMut() -> Option<T>, what: impl Fn() -> String) -> T {
        for _ in 0..self.spins.load(Ordering::Relaxed) {
            if let Some(value) = poll() {
                return value;
            }
            if self.proxy.is_active() {
                self.proxy.progress();
            } else {
                std::hint::spin_loop();
            }
        }
        let mut value = None;
        let mut done = || {
            value = poll();
            value.is_some()
        };
        self.wait_long(&mut done, &what, Location::caller());
        value.expect("the wait ends with a value")
    }

    /// Lets the proxy work, for callers that poll by themselves.
    #[inline]
    pub fn progress(&self) -> bool {
        self.proxy.is_active() && self.proxy.progress()
    }

    #[inline(never)]
    fn wait_long(
        &self,
        done: &mut dyn FnMut() -> bool,
        what: &dyn Fn() -> String,
        at: &Location<'_>,
    ) {
        let started = Instant::now();
        let mut worked = started;
        let mut stall = Some(self.settings.stall_seconds.unwrap_or(Duration::from_secs(60)));
        while !done() {
            if self.progress() {
                worked = Instant::now();
                continue;
            }
            let idle = worked.elapsed();
            if idle < YIELDING {
                std::thread::yield_now();
                continue;
            }
            std::thread::sleep((idle / 256).min(LONGEST_NAP));
            if self.monitor.lock().is_none() {
                if self.control.header().verdict.load(Ordering::Acquire) != 0 {
                    leave(&self.control);
                } else if self.has_ended() {
                    self.abort(format_args!(
                        "it waits for {} at {at}, after the job's end",
                        what()
                    ));
                }
            }
            if let Some(limit) = stall.take_if(|limit| started.elapsed() > *limit) {
                eprintln!("oxshmem: PE {} has waited {limit:?} at {at} for {}", self.me(), what());
            }
        }
    }
}
