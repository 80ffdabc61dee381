//! Ends a job in which one PE is leaving while all the others wait, so that it can never end.
//!
//! That is what an error on one PE looks like: `?` drops the job, or the program frees and finalizes,
//! and the error would be printed only afterwards. Leaving early is no fault by itself, so the job
//! ends only if no PE can do anything more.
//!
//! A PE that waits on its way out tells PE 0. If PE 0 waits too, it asks every PE for its status, as
//! for a stall report. Two rounds in a row must find all of them blocked: the first shows that
//! nothing is in flight, and the second that what arrived last has woken nobody.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use oxshmem_proxy::mpi;

use super::message::Message;
use super::other_threads::Activity::{self, Busy, Timed};
use super::report::{Blocked, Leaving, PeStatus, compose, name_pes};
use super::{Monitor, other_threads};

/// How long each wait must have lasted, or this share of `OXSHMEM_STALL_SECONDS` if that is longer.
const IF_CERTAIN: (Duration, u32) = (Duration::from_millis(400), 150);
/// The same where a thread's time-out may yet expire, or a GPU may run work that the library cannot see.
const IF_LIKELY: (Duration, u32) = (Duration::from_secs(3), 20);
/// A wait that has not been seen to poll for this long may be over already.
const POLLED: Duration = Duration::from_millis(100);
/// The least time between two rounds. It exceeds [`POLLED`].
const PAUSE: Duration = Duration::from_millis(120);

/// While it lives, this PE counts as leaving the job.
#[must_use]
pub struct LeavingGuard<'a> {
    monitor: &'a Monitor,
    before: u8,
}

impl Drop for LeavingGuard<'_> {
    fn drop(&mut self) {
        self.monitor.leaving.store(self.before, Relaxed);
    }
}

impl Monitor {
    /// Marks this PE as leaving the job.
    pub fn leave(&self, how: Leaving) -> LeavingGuard<'_> {
        LeavingGuard { monitor: self, before: self.leaving.fetch_max(how as u8, Relaxed) }
    }

    fn leaving(&self) -> Option<Leaving> {
        let how = self.leaving.load(Relaxed);
        [Leaving::ByCall, Leaving::ByDrop].into_iter().find(|known| *known as u8 == how)
    }

    fn patience(&self, (least, share): (Duration, u32)) -> Duration {
        least.max(self.stall / share)
    }

    /// `Some` if only another PE can end this one's waits.
    pub(super) fn blocked(&self) -> Option<Blocked> {
        let monitored = self.monitored()?;
        let waiting = |patience| self.long_waits.threads_if_all_last(patience, POLLED);
        let mut known = waiting(self.patience(IF_CERTAIN))?;
        known.extend(monitored.proxy_thread());
        let (has_gpu, kernel_waits) = (monitored.has_gpu(), monitored.kernel_waits());
        let patience = self.patience(IF_LIKELY);
        let activity = if !kernel_waits.is_empty() {
            if kernel_waits.iter().all(|age| *age >= patience) { Timed } else { Busy }
        } else if monitored.streams_are_busy() {
            Busy
        } else {
            other_threads::activity(&known, has_gpu || mpi::is_initialized())
        };
        let is_certain = activity == Activity::Blocked && !has_gpu;
        let is_likely = activity != Busy && waiting(patience).is_some();
        ((is_certain || is_likely) && monitored.has_nothing_in_flight())
            .then(|| Blocked { is_certain, leaving: self.leaving() })
    }
}

/// A monitor's part in the search.
#[derive(Default)]
pub(super) struct Detector {
    /// When this PE last told PE 0, or, in PE 0, when the last round ended.
    last: Option<Instant>,
    /// Whether that round found every PE blocked.
    suspected: bool,
}

impl Detector {
    /// Called at each tick. Gives whether this PE is to start a round.
    pub fn wants_round(&mut self, monitor: &Monitor) -> bool {
        // A large job has more messages in a round, and so fewer rounds.
        let pause = PAUSE + Duration::from_millis(monitor.pes as u64);
        let patience = monitor.patience(IF_CERTAIN);
        if self.last.is_some_and(|last| last.elapsed() < pause)
            || monitor.long_waits.threads_if_all_last(patience, POLLED).is_none()
        {
            return false;
        }
        let told = &monitor.shared_state.node_state().pe_is_leaving;
        if monitor.me == 0 {
            return (told.swap(false, Relaxed) || monitor.leaving().is_some() || self.suspected)
                && self.keep_suspicion_if(monitor.blocked().is_some());
        }
        if monitor.leaving().is_some() {
            self.last = Some(Instant::now());
            if monitor.node[0] == 0 {
                told.store(true, Relaxed);
            } else {
                monitor.send(0, &Message::Leaving);
            }
        }
        false
    }

    fn keep_suspicion_if(&mut self, holds: bool) -> bool {
        self.suspected &= holds;
        holds
    }

    /// Takes the answers of a round that [`wants_round`](Self::wants_round) asked for.
    pub fn conclude(&mut self, monitor: &Monitor, answers: &[Result<PeStatus, String>]) {
        self.last = Some(Instant::now());
        let leavers = leavers_if_deadlocked(answers);
        if std::mem::replace(&mut self.suspected, !leavers.is_empty()) && self.suspected {
            let verb = if leavers.len() == 1 { "is" } else { "are" };
            monitor.end_deadlock(&format!(
                "{} {verb} leaving the job, perhaps after an error, while every other PE waits:\n{}  \
                 The job ends. If these waits can end by themselves, put a barrier after them.",
                name_pes(&leavers),
                compose(answers),
            ));
        }
    }
}

/// The PEs that are leaving, if the answers show a deadlock.
fn leavers_if_deadlocked(answers: &[Result<PeStatus, String>]) -> Vec<usize> {
    let blocked = answers.iter().map(|answer| answer.as_ref().ok()?.blocked);
    let all = blocked.collect::<Option<Vec<_>>>().unwrap_or_default();
    // Otherwise only a drop, which may hide an error, is worth the risk.
    let is_certain = all.iter().all(|pe| pe.is_certain);
    let counts = |how| is_certain || how == Leaving::ByDrop;
    (0..all.len()).filter(|pe| all[*pe].leaving.is_some_and(counts)).collect()
}
