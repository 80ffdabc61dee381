//! The one way in which a host thread waits.
//!
//! A wait spins, then yields, then sleeps, and drives the proxy throughout. Once it has lasted a
//! while, it records what it waits for, so that the monitor can show that in a stall report.

use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe, Location};
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use oxshmem_proxy::Ticket;

use super::Endpoint;
use crate::monitor::Leaving;

/// How long a wait yields, with no work from the proxy, before it starts to sleep.
const YIELDING: Duration = Duration::from_millis(20);
const LONGEST_SLEEP: Duration = Duration::from_micros(500);
/// How often a long wait renews its description for stall reports.
const RENEWAL: Duration = Duration::from_millis(40);
/// How long a wait goes on once it is known to be in vain. The PE that it waits for may be unwinding
/// from an error of its own, which is the one to report.
const GRACE: Duration = Duration::from_millis(250);

thread_local!(static CALLER: Cell<&'static str> = const { Cell::new("") });

/// While it lives, reports give this thread's waits the name of a call that has no source line to
/// show: a C function, or a drop.
pub struct Caller {
    /// The name of the call that this one is inside, if any.
    outer: &'static str,
}

impl Caller {
    /// Enters the call `name`. If calls nest, the outermost is the one named.
    #[inline]
    #[must_use]
    pub fn enter(name: &'static str) -> Self {
        let outer = CALLER.get();
        if outer.is_empty() {
            CALLER.set(name);
        }
        Self { outer }
    }
}

impl Drop for Caller {
    #[inline]
    fn drop(&mut self) {
        CALLER.set(self.outer);
    }
}

thread_local!(static ORIGIN: Cell<Option<&'static Location<'static>>> = const { Cell::new(None) });

/// The program's call for which another thread is to wait, as reports name it.
pub(crate) struct Origin(&'static str, &'static Location<'static>);

impl Origin {
    #[track_caller]
    pub fn here() -> Self {
        Self(CALLER.get(), Location::caller())
    }

    /// Gives all waits of the calling thread this origin.
    pub fn adopt(self) {
        CALLER.set(self.0);
        ORIGIN.set(Some(self.1));
    }
}

thread_local!(static MAY_UNWIND: Cell<bool> = const { Cell::new(false) });

/// What a wait unwinds with, inside [`Endpoint::clean_up`].
struct Deadlocked;

thread_local!(static STOP: Cell<Option<*const dyn Fn() -> bool>> = const { Cell::new(None) });

/// What a wait unwinds with, inside [`interruptible`].
struct Interrupted;

/// Runs `call`, whose long waits ask `stop` some 25 times a second. Gives `None` if one was ended
/// by that, which it is only while the proxy has nothing in flight. A collective that was ended
/// leaves its group unusable. This needs a build in which panics unwind.
pub fn interruptible<T>(stop: &dyn Fn() -> bool, call: impl FnOnce() -> T) -> Option<T> {
    // SAFETY: only the lifetime changes, and the pointer is taken back before this returns.
    let stop = unsafe { std::mem::transmute::<&dyn Fn() -> bool, *const dyn Fn() -> bool>(stop) };
    let outer = STOP.replace(Some(stop));
    let outcome = panic::catch_unwind(AssertUnwindSafe(call));
    STOP.set(outer);
    match outcome {
        Err(cause) if !cause.is::<Interrupted>() => panic::resume_unwind(cause),
        outcome => outcome.ok(),
    }
}

impl Endpoint {
    /// Runs a call with which a program may be cleaning up after an error, such as a free. Gives `None`
    /// if the job ends in a deadlock meanwhile. That needs a build in which panics unwind.
    pub fn clean_up<T>(&self, call: impl FnOnce() -> T) -> Option<T> {
        let _leaving = self.leave(Leaving::ByCall);
        MAY_UNWIND.set(true);
        let outcome = panic::catch_unwind(AssertUnwindSafe(call));
        MAY_UNWIND.set(false);
        match outcome {
            Err(cause) if !cause.is::<Deadlocked>() => panic::resume_unwind(cause),
            outcome => outcome.ok(),
        }
    }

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
    pub fn wait_for<T>(&self, poll: impl FnMut() -> Option<T>, what: impl Fn() -> String) -> T {
        self.wait_at(Location::caller(), poll, what)
    }

    /// Like [`wait_for`](Self::wait_for), with the program's source line given as `at`. That is for
    /// closures, through which `#[track_caller]` does not pass.
    #[inline(always)]
    pub(crate) fn wait_at<T>(
        &self,
        at: &Location<'_>,
        mut poll: impl FnMut() -> Option<T>,
        what: impl Fn() -> String,
    ) -> T {
        if let Some(value) = self.spin(&mut poll) {
            return value;
        }
        let mut value = None;
        let mut done = || {
            value = poll();
            value.is_some()
        };
        self.wait_long(&mut done, &what, at);
        value.expect("the wait ends with a value")
    }

    /// Like [`wait`](Self::wait), unless `in_vain` gives a reason why the wait cannot end. It is not
    /// asked while the wait spins.
    #[inline(always)]
    #[track_caller]
    pub(crate) fn wait_unless<T>(
        &self,
        mut done: impl FnMut() -> bool,
        in_vain: impl Fn() -> Option<T>,
        what: impl Fn() -> String,
    ) -> Option<T> {
        if self.spin(&mut || done().then_some(())).is_some() {
            return None;
        }
        let (mut since, mut reason) = (None, None);
        let mut over = || {
            done() || {
                reason =
                    in_vain().filter(|_| since.get_or_insert_with(Instant::now).elapsed() > GRACE);
                reason.is_some()
            }
        };
        self.wait_long(&mut over, &what, Location::caller());
        reason
    }

    /// The first part of every wait.
    #[inline(always)]
    fn spin<T>(&self, poll: &mut impl FnMut() -> Option<T>) -> Option<T> {
        for _ in 0..self.spins.load(Ordering::Relaxed) {
            if let Some(value) = poll() {
                return Some(value);
            }
            if self.proxy.is_active() {
                self.proxy.progress();
            } else {
                std::hint::spin_loop();
            }
        }
        None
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
        match &self.monitor.traffic {
            Some(traffic) => {
                traffic.wait(what, &self.source_line(at), || self.yield_then_sleep(done, what, at))
            }
            None => self.yield_then_sleep(done, what, at),
        }
    }

    fn yield_then_sleep(
        &self,
        done: &mut dyn FnMut() -> bool,
        what: &dyn Fn() -> String,
        at: &Location<'_>,
    ) {
        let started = Instant::now();
        let (mut worked, mut described, mut entry) = (started, started, None);
        while !done() {
            let has_worked = self.progress();
            let now = Instant::now();
            if has_worked {
                worked = now;
            } else if now - worked < YIELDING {
                std::thread::yield_now();
            } else {
                std::thread::sleep(((now - worked) / 256).min(LONGEST_SLEEP));
            }
            // In a deadlock nothing is in flight, so the proxy uses no memory of this call.
            if MAY_UNWIND.get() && self.monitor.is_deadlocked() && MAY_UNWIND.take() {
                panic::resume_unwind(Box::new(Deadlocked));
            }
            if now - described > RENEWAL {
                described = now;
                // SAFETY: `interruptible` borrows the closure for as long as it is set.
                let stops = STOP.get().is_some_and(|stop| unsafe { (*stop)() });
                if stops && !std::thread::panicking() && self.proxy.has_nothing_in_flight() {
                    panic::resume_unwind(Box::new(Interrupted));
                }
                let text = match self.source_line(at) {
                    _ if !CALLER.get().is_empty() => format!("{} (in {})", what(), CALLER.get()),
                    line if line.is_empty() => what(),
                    line => format!("{} (at {line})", what()),
                };
                self.end_if_unmonitored(&text);
                entry.get_or_insert_with(|| self.monitor.long_waits.enter(started)).describe(text);
            }
        }
    }

    /// Once the monitor has gone, a thread that still waits has to end the process itself.
    fn end_if_unmonitored(&self, what: &str) {
        if self.monitor_thread.try_lock().is_some_and(|thread| thread.is_none()) {
            match self.monitor.job_status() {
                Some(status) => self.monitor.follow(status),
                None => self.abort(format_args!("after the job's end, it waits for {what}")),
            }
        }
    }

    /// Waits for a ticket of the proxy.
    #[inline]
    #[track_caller]
    pub fn complete(&self, ticket: &Ticket, what: impl Fn() -> String) {
        if !ticket.was_immediate() {
            self.wait(|| self.proxy.is_done(ticket), what);
        }
    }

    fn source_line(&self, at: &Location<'_>) -> String {
        if self.shows_source_lines && CALLER.get().is_empty() {
            ORIGIN.get().unwrap_or(at).to_string()
        } else {
            String::new()
        }
    }
}
