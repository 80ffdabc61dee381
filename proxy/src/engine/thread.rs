//! The proxy thread, which serves requests while the program does something else.
//!
//! It sleeps on its [`Doorbell`], and polls as its [`Schedule`] says.

use std::cell::Cell;
use std::num::NonZero;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::time::{Duration, Instant};

use oxshmem_core::error;

use super::progress::Progress;
use super::schedule::{LONGEST_UNRUNG_SLEEP, Pause, Plan, Schedule};
use super::shared::SharedEngine;
use crate::transport::{Doorbell, Ring, ThreadState};

/// The program counts as polling for this long after a poll.
const PROGRAM_POLL_INTERVAL: Duration = Duration::from_micros(20);
/// The program counts as submitting without pause once it has been in the way this often, with no
/// request served in between.
const COLLISIONS: u32 = 3;
/// How long the program may hold the lock for one operation that it sends at once.
const ONE_SEND: Duration = Duration::from_micros(20);
/// How long the thread leaves the lock to the program, when a kernel may need the engine too.
const LOCK_HANDOVER: Duration = Duration::from_micros(10);
/// Linux would add 50 µs to each sleep, which is longer than the shortest.
const TIMER_SLACK_NANOS: u64 = 2000;
/// The shortest time slice that Linux grants.
const TIME_SLICE_NANOS: u64 = 100_000;

thread_local!(static IS_PROXY_THREAD: Cell<bool> = const { Cell::new(false) });

/// Whether the caller runs on a proxy thread, and not on one of the program's.
#[cfg(feature = "gpu")]
pub fn is_proxy_thread() -> bool {
    IS_PROXY_THREAD.get()
}

/// The body of the thread. It returns once `shared.stop` is set.
pub fn run(shared: &SharedEngine, doorbell: &Doorbell) {
    IS_PROXY_THREAD.set(true);
    // SAFETY: it has no conditions.
    shared.thread_id.store(unsafe { libc::syscall(libc::SYS_gettid) } as i32, Relaxed);
    oxshmem_core::signals::block_in_this_thread();
    let _ = rustix::thread::set_current_timer_slack(NonZero::new(TIMER_SLACK_NANOS));
    ask_for_short_time_slices();
    let mut thread = Thread::new(shared, doorbell);
    let serve = || {
        while !shared.stop.load(Acquire) {
            thread.step();
        }
    };
    if catch_unwind(AssertUnwindSafe(serve)).is_err() {
        shared.fail(error!(Transport, "the proxy thread panicked"));
    }
}

/// Since Linux 6.12, a thread with a shorter slice than the one that runs takes the core as it wakes.
/// Older kernels ignore the length.
fn ask_for_short_time_slices() {
    const SIZE: usize = size_of::<libc::sched_attr>();
    // SAFETY: the structure is all integers, and both calls get its size or find it there.
    unsafe {
        let mut attributes: libc::sched_attr = std::mem::zeroed();
        if libc::syscall(libc::SYS_sched_getattr, 0, &raw mut attributes, SIZE, 0) == 0 {
            attributes.sched_runtime = TIME_SLICE_NANOS;
            libc::syscall(libc::SYS_sched_setattr, 0, &raw const attributes, 0);
        }
    }
}

pub(super) struct Thread<'a> {
    shared: &'a SharedEngine,
    doorbell: &'a Doorbell,
    schedule: Schedule,
    /// The ring that has woken it, until it has polled.
    ring: Option<Ring>,
    /// Since when it has found the lock taken, if it last did.
    locked_out: Option<Instant>,
    collisions: u32,
    /// Whether the program has rung since the thread last left the work to it.
    program_rang: bool,
}

impl<'a> Thread<'a> {
    pub fn new(shared: &'a SharedEngine, doorbell: &'a Doorbell) -> Self {
        Self {
            shared,
            doorbell,
            schedule: Schedule::new(Instant::now()),
            ring: None,
            locked_out: None,
            collisions: 0,
            program_rang: false,
        }
    }

    /// Polls at most once, and pauses.
    fn step(&mut self) {
        let (shared, now) = (self.shared, Instant::now());
        let program_polled = shared.program_polled();
        let program_polls = now < program_polled + PROGRAM_POLL_INTERVAL
            || shared.program_transfers.load(Relaxed)
            || shared.attendants.load(Relaxed) > 0 && !self.schedule.expects_kernel()
            || shared.stream_left(now).is_some() && !self.schedule.expects_kernel();
        self.schedule.program_polled(program_polled.min(now));
        if shared.kernel_launched.swap(false, Relaxed) {
            self.schedule.kernel_launched(now);
        } else if program_polls && self.ring.is_none() && !self.schedule.may_have_more() {
            return self.leave_to_program(now);
        }
        let plan = self.schedule.plan(now);
        shared.needs_ring.store(!plan.returns_soon, Relaxed);
        self.doorbell.set_thread_state(match plan.spins_after_work {
            true => ThreadState::Spins,
            false => ThreadState::SleepsBriefly,
        });
        match shared.poll_for_thread(plan.hold_batches, now) {
            Some(progress) => self.pause(plan, progress),
            None if program_polls => self.leave_to_program(now),
            None => self.wait_for_lock(plan, now),
        }
    }

    fn pause(&mut self, plan: Plan, progress: Progress) {
        self.locked_out = None;
        if progress.served {
            self.collisions = 0;
        }
        if progress.held_batches || progress.busy {
            self.shared.needs_ring.store(false, Relaxed);
        }
        let (ring, is_reachable) = (self.ring.take(), self.doorbell.is_reachable());
        match self.schedule.polled((plan, ring), progress, is_reachable, Instant::now()) {
            Pause::None => std::hint::spin_loop(),
            Pause::Yield => std::thread::yield_now(),
            Pause::Sleep(timeout) => self.sleep(timeout),
        }
    }

    /// The program is submitting an operation. One is worth waiting for, but a stream is not.
    fn wait_for_lock(&mut self, plan: Plan, now: Instant) {
        self.collisions += u32::from(self.locked_out.is_none());
        let is_brief =
            now - *self.locked_out.get_or_insert(now) < ONE_SEND && self.collisions < COLLISIONS;
        if self.schedule.expects_kernel() {
            while now.elapsed() < LOCK_HANDOVER {
                std::thread::yield_now();
            }
        } else if is_brief && (plan.spins || self.ring == Some(Ring::Message)) {
            std::hint::spin_loop();
        } else {
            self.shared.needs_ring.store(false, Relaxed);
            let timeout = self.schedule.program_submits(now);
            self.sleep(timeout);
        }
    }

    pub fn leave_to_program(&mut self, now: Instant) {
        // A program that polls between its puts would otherwise ring for each of them. One that streams
        // need not ring at all, since the thread is back when the stream lapses.
        let (has_rung, stream_left) =
            (std::mem::take(&mut self.program_rang), self.shared.stream_left(now));
        self.shared.needs_ring.store(!has_rung && stream_left.is_none(), Relaxed);
        let timeout = self.schedule.program_polls(now);
        self.sleep(stream_left.map_or(timeout, |left| left.min(timeout)));
    }

    fn sleep(&mut self, timeout: Duration) {
        let is_long = timeout > LONGEST_UNRUNG_SLEEP;
        let state = if is_long { ThreadState::SleepsLong } else { ThreadState::SleepsBriefly };
        self.doorbell.set_thread_state(state);
        self.ring = self.doorbell.sleep(timeout);
        self.program_rang |= self.ring == Some(Ring::Own);
        (self.locked_out, self.collisions) = (None, 0);
    }
}

#[cfg(all(test, feature = "gpu"))]
mod tests {
    use std::alloc::{Layout, alloc_zeroed};
    use std::sync::mpsc;

    use super::*;
    use crate::{Activity, Config, MAILBOX_BYTES, Proxy, RequestSource, Submitter};

    /// Reports whether the thread that polls it is known as the proxy's.
    struct Probe(mpsc::Sender<bool>);

    impl RequestSource for Probe {
        fn poll(&mut self, _: &mut Submitter<'_>) -> oxshmem_core::Result<Activity> {
            self.0.send(is_proxy_thread()).unwrap();
            Ok(Activity::Idle)
        }
    }

    #[test]
    fn only_the_proxys_own_thread_is_known_as_such() {
        // SAFETY: a mailbox is not empty.
        let mailbox = unsafe { alloc_zeroed(Layout::from_size_align(MAILBOX_BYTES, 128).unwrap()) };
        let config = Config {
            me: 0,
            pes: 1,
            segments: Default::default(),
            node: vec![0],
            mailboxes: vec![mailbox.expose_provenance()],
            network: None,
            doorbell: None,
            fatal: Box::new(|error| panic!("{error}")),
        };
        let (sender, reports) = mpsc::channel();
        // SAFETY: the mailbox is never freed.
        let proxy = unsafe { Proxy::start(config) }.unwrap();
        proxy.attach_source(Box::new(Probe(sender))).unwrap();
        assert_eq!(reports.recv_timeout(Duration::from_secs(60)), Ok(true));
        let namesake = std::thread::Builder::new().name("oxshmem-proxy".into());
        assert!(!namesake.spawn(is_proxy_thread).unwrap().join().unwrap());
    }
}
