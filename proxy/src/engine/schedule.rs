//! Decides when the proxy thread polls, and for how long it sleeps. It reads no clock and touches
//! nothing else, so tests can play any course of events.
//!
//! The thread often shares a core with the program. So it spins after a request only while that has
//! been paying off, and stays out of the way while the program polls.

use std::time::{Duration, Instant};

use super::progress::{Activity, Progress};
use crate::transport::Ring;

/// How long it spins after serving a request, in case another follows.
const SPIN_AFTER_WORK: Duration = Duration::from_micros(100);
/// A spin has paid off if it served so many requests: more than data and a flag.
const WORTHWHILE: u32 = 4;
/// After spins that did not, it leaves out twice as many each time, up to this.
const MOST_SKIPPED: u32 = 63;
/// How long it looks for a message whose ring has overtaken it.
const SPIN_AFTER_RING: Duration = Duration::from_micros(20);
/// How long it polls for the origin of a transfer by RMA, which rings again sooner than that.
const POLL_FOR_RMA: Duration = Duration::from_millis(1);
/// How long it polls without sleeping while a transfer is under way, since transports show little
/// of their progress.
const POLL_DURING_TRANSFER: Duration = Duration::from_millis(5);
const SHORTEST_SLEEP: Duration = Duration::from_micros(50);
/// The first sleep after work grows to this while no request comes without a ring. A timer that
/// fires in vain interrupts the program, often just as that answers.
const LONGEST_FIRST_SLEEP: Duration = Duration::from_micros(400);
/// The longest sleep while something may need the thread that cannot ring.
pub const LONGEST_UNRUNG_SLEEP: Duration = Duration::from_micros(1500);
/// The longest sleep otherwise, which bounds the cost of a ring that is lost.
const LONGEST_SLEEP: Duration = Duration::from_millis(20);
/// A batch that the program leaves open is sent after this. While more follow, the time doubles, so
/// that batches fill up.
const SHORTEST_HOLD: Duration = Duration::from_micros(15);
const LONGEST_HOLD: Duration = Duration::from_micros(250);

/// How to make the next poll.
#[derive(Clone, Copy, Debug)]
pub struct Plan {
    /// The program's open batches stay open.
    pub hold_batches: bool,
    /// Another poll follows without a sleep.
    pub spins: bool,
    /// That will be so if this poll serves a request.
    pub spins_after_work: bool,
    /// The thread is back soon in any case, so the program need not ring for what it leaves.
    pub returns_soon: bool,
}

/// What to do before the next poll.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pause {
    None,
    Yield,
    Sleep(Duration),
}

pub struct Schedule {
    last_work: Instant,
    /// What the latest poll found.
    progress: Progress,
    spin_until: Instant,
    yield_until: Instant,
    /// How many requests it has served since it last slept.
    served: u32,
    /// How many more spins it leaves out, and how many that was at first.
    skips_left: u32,
    skips: u32,
    /// When it next sends the program's batches, if they have been open lately.
    flush_at: Option<Instant>,
    hold: Duration,
    /// How long it sleeps while the program polls.
    nap: Duration,
    first_sleep: Duration,
}

impl Schedule {
    pub fn new(now: Instant) -> Self {
        Self {
            last_work: now,
            progress: Progress::default(),
            spin_until: now,
            yield_until: now,
            served: 0,
            skips_left: 0,
            skips: 0,
            flush_at: None,
            hold: SHORTEST_HOLD,
            nap: SHORTEST_SLEEP,
            first_sleep: SHORTEST_SLEEP,
        }
    }

    pub fn plan(&self, now: Instant) -> Plan {
        let spins = now < self.spin_until || self.yields(now);
        Plan {
            hold_batches: self.flush_at.is_none_or(|at| now < at),
            spins,
            spins_after_work: spins || self.skips_left == 0,
            returns_soon: spins || self.flush_at.is_some(),
        }
    }

    fn yields(&self, now: Instant) -> bool {
        now < self.yield_until
            || self.expects_kernel()
            || self.progress.busy && now - self.last_work < POLL_DURING_TRANSFER
    }

    /// Whether a kernel may make a request at any moment.
    pub fn expects_kernel(&self) -> bool {
        self.progress.kernels >= Some(Activity::Expecting)
    }

    /// A kernel that may need the thread has been launched.
    pub fn kernel_launched(&mut self, now: Instant) {
        (self.last_work, self.spin_until) = (now, now + SPIN_AFTER_WORK);
    }

    /// Takes in a poll that was made by `plan`, after `ring` if one has just woken the thread.
    /// `is_reachable` says whether other PEs' rings get here.
    pub fn polled(
        &mut self,
        (plan, ring): (Plan, Option<Ring>),
        progress: Progress,
        is_reachable: bool,
        now: Instant,
    ) -> Pause {
        let was_busy = std::mem::replace(&mut self.progress, progress).busy;
        if progress.served || progress.busy && !was_busy || ring.is_some() {
            self.last_work = now;
        }
        self.note_batches(plan, progress.held_batches, now);
        if progress.served {
            if self.served == 0 && !plan.spins {
                self.first_sleep = match ring {
                    Some(_) => (self.first_sleep + self.first_sleep / 4).min(LONGEST_FIRST_SLEEP),
                    None => SHORTEST_SLEEP,
                };
            }
            self.served += 1;
            self.spin_until = if self.skips_left == 0 { now + SPIN_AFTER_WORK } else { now };
        } else if ring == Some(Ring::Message) && !progress.exchanged {
            self.spin_until = now + SPIN_AFTER_RING;
        }
        if ring == Some(Ring::Rma) {
            self.yield_until = now + POLL_FOR_RMA;
        }
        let next = self.plan(now);
        // Others have been told that it stays awake, until a poll tells them otherwise.
        let has_promised = plan.spins || plan.returns_soon && !next.returns_soon;
        if self.may_have_more() || now < self.spin_until {
            // A yield would hand a computing program the core for its whole time slice.
            Pause::None
        } else if next.spins {
            Pause::Yield
        } else if has_promised {
            Pause::None
        } else {
            self.nap = (self.nap / 2).max(SHORTEST_SLEEP);
            self.judge_spin();
            Pause::Sleep(self.until_flush(now).unwrap_or_else(|| self.timer(is_reachable, now)))
        }
    }

    fn note_batches(&mut self, plan: Plan, held_batches: bool, now: Instant) {
        match self.flush_at {
            None if held_batches => {
                (self.flush_at, self.hold) = (Some(now + SHORTEST_HOLD), SHORTEST_HOLD);
            }
            Some(_) if held_batches && !plan.hold_batches => {
                self.hold = (self.hold * 2).min(LONGEST_HOLD);
                self.flush_at = Some(now + self.hold);
            }
            // A program that sends without pause has opened its next batch by now.
            Some(at) if !held_batches && now + self.hold >= at + SHORTEST_HOLD => {
                self.flush_at = None;
            }
            _ => {}
        }
    }

    fn until_flush(&self, now: Instant) -> Option<Duration> {
        self.flush_at.map(|at| at.saturating_duration_since(now))
    }

    /// Before a sleep: decides whether the next requests get a spin.
    fn judge_spin(&mut self) {
        match std::mem::take(&mut self.served) {
            0 => {}
            _ if self.skips_left > 0 => self.skips_left -= 1,
            WORTHWHILE.. => self.skips = 0,
            _ => {
                self.skips = (2 * self.skips + 1).min(MOST_SKIPPED);
                self.skips_left = self.skips;
            }
        }
    }

    /// The sleep grows with the time since the last work, so what it misses waits only in proportion.
    fn timer(&self, is_reachable: bool, now: Instant) -> Duration {
        let idle_for = now - self.last_work;
        let (sleep, longest) = match self.progress.kernels {
            // A kernel has no way to ring.
            Some(Activity::Likely) => {
                ((idle_for / 1000).max(2 * SHORTEST_SLEEP), LONGEST_UNRUNG_SLEEP)
            }
            None if is_reachable && !self.progress.busy => {
                (idle_for.max(self.first_sleep), LONGEST_SLEEP)
            }
            _ => (idle_for / 4, LONGEST_UNRUNG_SLEEP),
        };
        sleep.clamp(SHORTEST_SLEEP, longest)
    }

    /// The program last polled at this time. Other PEs may go on believing that it does.
    pub fn program_polled(&mut self, at: Instant) {
        self.last_work = self.last_work.max(at);
    }

    /// Whether the latest poll found a message, behind which there may be another.
    pub fn may_have_more(&self) -> bool {
        self.progress.served || self.progress.exchanged
    }

    /// The program polls. Gives how long to leave the work to it.
    pub fn program_polls(&mut self, now: Instant) -> Duration {
        (self.spin_until, self.flush_at, self.served) = (now, None, 0);
        (self.progress.served, self.progress.exchanged) = (false, false);
        let nap = self.nap;
        self.nap = (nap * 2).min(LONGEST_UNRUNG_SLEEP);
        nap
    }

    /// The program keeps needing the lock. Gives how long to leave it alone.
    pub fn program_submits(&mut self, now: Instant) -> Duration {
        (self.progress.served, self.progress.exchanged) = (false, false);
        self.until_flush(now).unwrap_or_default().max(SHORTEST_SLEEP)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MICRO: Duration = Duration::from_micros(1);

    /// A proxy thread whose polls take a microsecond each.
    struct Thread {
        schedule: Schedule,
        now: Instant,
        idle: Progress,
        is_reachable: bool,
    }

    impl Thread {
        fn new() -> Self {
            let now = Instant::now();
            Self {
                schedule: Schedule::new(now),
                now,
                idle: Progress::default(),
                is_reachable: true,
            }
        }

        fn poll(&mut self, ring: Option<Ring>, progress: Progress) -> (Plan, Pause) {
            let plan = self.schedule.plan(self.now);
            self.now += MICRO;
            let pause = self.schedule.polled((plan, ring), progress, self.is_reachable, self.now);
            assert!(!plan.spins || !matches!(pause, Pause::Sleep(_)), "it has promised to spin");
            (plan, pause)
        }

        fn serve(&mut self) {
            self.poll(Some(Ring::Message), Progress { served: true, ..self.idle });
        }

        /// Polls in vain until it sleeps, and gives for how long it did each.
        fn sleep(&mut self) -> (Duration, Duration) {
            let start = self.now;
            loop {
                if let (_, Pause::Sleep(sleep)) = self.poll(None, self.idle) {
                    let polled = self.now - start;
                    self.now += sleep;
                    return (polled, sleep);
                }
            }
        }

        fn sleep_after(&mut self, idle_for: Duration) -> Duration {
            let end = self.now + idle_for;
            while self.now < end {
                self.sleep();
            }
            self.sleep().1
        }
    }

    #[test]
    fn it_sleeps_long_only_if_all_that_may_need_it_can_ring() {
        let second = Duration::from_secs(1);
        assert_eq!(Thread::new().sleep_after(second), LONGEST_SLEEP);
        let firewalled = &mut Thread { is_reachable: false, ..Thread::new() };
        assert_eq!(firewalled.sleep_after(second), LONGEST_UNRUNG_SLEEP);
        let with = |idle| Thread { idle, ..Thread::new() };
        let (busy, kernels) =
            (Progress { busy: true, ..Progress::default() }, Some(Activity::Likely));
        assert_eq!(with(busy).sleep_after(second), LONGEST_UNRUNG_SLEEP);
        let mut gpu = with(Progress { kernels, ..Progress::default() });
        assert_eq!(gpu.sleep_after(second / 20), 100 * MICRO);
        assert_eq!(gpu.sleep_after(2 * second), LONGEST_UNRUNG_SLEEP);
    }

    #[test]
    fn it_gives_up_spins_that_find_nothing_and_takes_them_up_when_they_pay() {
        let mut thread = Thread::new();
        let mut spins = |requests| {
            (0..requests).for_each(|_| thread.serve());
            thread.sleep().0 >= SPIN_AFTER_WORK
        };
        assert_eq!(Vec::from_iter((0..200).filter(|_| spins(2))), [0, 2, 6, 14, 30, 62, 126, 190]);
        assert_eq!((0..200).filter(|_| spins(WORTHWHILE)).count(), 200 - 54);
    }

    #[test]
    fn its_timer_is_short_only_while_requests_come_without_a_ring() {
        let mut thread = Thread::new();
        let mut sleep_after_request = |ring| {
            thread.poll(ring, Progress { served: true, ..thread.idle });
            thread.sleep().1
        };
        let sleeps = [Some(Ring::Message); 20].map(&mut sleep_after_request);
        assert_eq!((sleeps[19], sleep_after_request(None)), (LONGEST_FIRST_SLEEP, SHORTEST_SLEEP));
    }

    #[test]
    fn it_looks_for_a_message_that_its_ring_has_overtaken() {
        let mut thread = Thread::new();
        for (ring, polls_for) in [(Ring::Message, SPIN_AFTER_RING), (Ring::Rma, POLL_FOR_RMA)] {
            thread.poll(Some(ring), thread.idle);
            assert_eq!(thread.sleep().0, polls_for + MICRO);
        }
    }

    #[test]
    fn a_lone_batch_leaves_soon_and_a_stream_of_them_gets_time_to_fill() {
        let mut thread = Thread::new();
        let held = Progress { held_batches: true, ..thread.idle };
        for _ in 0..2 {
            let mut holds = Vec::new();
            for _ in 0..7 {
                let (plan, Pause::Sleep(hold)) = thread.poll(None, held) else { panic!() };
                assert_eq!(plan.hold_batches, holds.is_empty());
                holds.push(hold.as_micros());
                thread.now += hold;
            }
            assert_eq!(holds, [15, 30, 60, 120, 240, 250, 250]);
            thread.sleep();
            assert!(!thread.schedule.plan(thread.now).returns_soon);
        }
    }
}
