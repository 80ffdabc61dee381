//! Gathers every PE's status into one report, after a stall, for `oxshmem report`, or in the
//! search for a [deadlock](super::deadlock).
//!
//! Any PE may gather it, since any other may be stopped. Within a node, a flag in the shared state
//! lets one PE gather at a time. If several nodes gather at once, only the lowest PE prints:
//! messages keep their order, so its question reaches the others before its answer does, and they
//! stand down.

use std::collections::HashMap;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};
use std::time::{Duration, Instant};

use super::deadlock::Detector;
use super::message::Message;
use super::output::{name_process, print_message};
use super::report::{PeStatus, compose};
use super::shared_state::STATUS_BYTES;
use super::{Monitor, TICK, exit_status};

/// How long a PE has to answer.
const TIMEOUT: Duration = Duration::from_secs(2);

/// A longer gap between two steps shows that the process was suspended.
const SUSPENDED: Duration = Duration::from_secs(2);

/// Set in the number of a round of questions that a stall caused.
const STALLED: u64 = 1;

/// A report that this PE is gathering.
struct Gathering {
    round: u64,
    /// Whether this PE prints it, as a stall report.
    prints: bool,
    /// Whether the search for a deadlock has asked for it.
    searches: bool,
    /// The count of `oxshmem report` requests that this report will have answered.
    serves: u64,
    started: Instant,
    remote: HashMap<usize, PeStatus>,
}

/// A monitor's part in reports.
#[derive(Default)]
pub(super) struct Reporter {
    /// When a stall report last included this PE. Waits that began earlier cause no other.
    reported: Option<Instant>,
    /// When this process last woke from a suspension, and the time of the last step.
    awake: Option<(Instant, Instant)>,
    gathering: Option<Gathering>,
    detector: Detector,
}

impl Reporter {
    pub fn is_gathering(&self) -> bool {
        self.gathering.is_some()
    }

    /// Answers the question of PE `by`, which is on another node.
    pub fn asked(&mut self, monitor: &Monitor, by: usize, round: u64) {
        if let Some(mine) = self.gathering.as_mut().filter(|_| by < monitor.me) {
            mine.prints &= round & STALLED == 0;
        }
        monitor.send(by, &Message::Answer { round, pe_status: self.pe_status(monitor, round) });
    }

    /// Takes the answer of a PE on another node.
    pub fn answered(&mut self, pe: usize, round: u64, pe_status: PeStatus) {
        if let Some(mine) = self.gathering.as_mut().filter(|mine| mine.round == round) {
            mine.remote.insert(pe, pe_status);
        }
    }

    /// Called at each tick: answers this node's latest question, and starts or finishes a report.
    pub fn step(&mut self, monitor: &Monitor) {
        let now = Instant::now();
        let woke =
            self.awake.filter(|(_, last)| now - *last < SUSPENDED).map_or(now, |(woke, _)| woke);
        self.awake = Some((woke, now));
        let (node_state, state) = (
            monitor.shared_state.node_state(),
            &monitor.shared_state.pe_states()[monitor.node_rank],
        );
        let round = node_state.round.load(Acquire);
        if state.answered.load(Acquire) != round {
            state.pe_status.set(&self.pe_status(monitor, round).into_json(STATUS_BYTES));
            state.answered.store(round, Release);
        }
        match self.gathering.take_if(|mine| mine.is_complete(monitor)) {
            Some(mine) => mine.finish(monitor, &mut self.detector),
            None if self.gathering.is_none() => self.gathering = self.start(monitor, now - woke),
            None => {}
        }
    }

    fn pe_status(&mut self, monitor: &Monitor, round: u64) -> PeStatus {
        if round & STALLED != 0 {
            self.reported = Some(Instant::now());
        }
        let outstanding =
            monitor.monitored().map(|monitored| monitored.outstanding()).unwrap_or_default();
        let outstanding = outstanding.lines().map(String::from).collect();
        let waits = monitor.long_waits.describe();
        PeStatus {
            process: name_process(monitor.pid),
            waits,
            outstanding,
            blocked: monitor.blocked(),
        }
    }

    fn start(&mut self, monitor: &Monitor, awake: Duration) -> Option<Gathering> {
        // Low PEs go first, so that a large job's nodes do not all ask at once.
        let enough = monitor.stall + (monitor.me + 1).ilog2() * TICK;
        let fresh = self.reported.map_or(Duration::MAX, |reported| reported.elapsed());
        let mut ages = monitor.long_waits.ages();
        ages.extend(monitor.monitored().iter().flat_map(|monitored| monitored.kernel_waits()));
        // The time that a job spends suspended, by its user or its scheduler, is no stall.
        let prints = awake >= enough && ages.iter().any(|age| (enough..fresh).contains(age));
        let node_state = monitor.shared_state.node_state();
        let serves = node_state.requested.load(Acquire);
        let searches = self.detector.wants_round(monitor);
        if !prints && !searches && serves == node_state.served.load(Acquire)
            || node_state.gathering.swap(true, AcqRel)
        {
            return None;
        }
        let round = (node_state.round.load(Acquire) | STALLED) + 1 + u64::from(prints);
        node_state.round.store(round, Release);
        for pe in (0..monitor.pes).filter(|pe| monitor.node.binary_search(pe).is_err()) {
            monitor.send(pe, &Message::Ask { round });
        }
        Some(Gathering {
            round,
            prints,
            searches,
            serves,
            started: Instant::now(),
            remote: HashMap::new(),
        })
    }
}

impl Gathering {
    fn is_complete(&self, monitor: &Monitor) -> bool {
        let near = monitor
            .shared_state
            .pe_states()
            .iter()
            .filter(|s| s.answered.load(Acquire) == self.round);
        near.count() + self.remote.len() == monitor.pes || self.started.elapsed() > TIMEOUT
    }

    fn finish(mut self, monitor: &Monitor, detector: &mut Detector) {
        let pe_status = |pe: usize| match monitor.node.binary_search(&pe) {
            Ok(index) => match &monitor.shared_state.pe_states()[index] {
                state if state.answered.load(Acquire) == self.round => {
                    serde_json_wasm::from_str(&state.pe_status.get())
                        .map_err(|why| format!("its answer is damaged: {why}"))
                }
                state => Err(explain_silence(state.pid.load(Acquire))),
            },
            Err(_) => self.remote.remove(&pe).ok_or_else(|| {
                "it is on another node, and is stopped, dead or out of the network's reach".into()
            }),
        };
        let mut answers: Vec<_> = (0..monitor.pes).map(pe_status).collect();
        for pe in (0..monitor.pes).filter(|pe| monitor.node.binary_search(pe).is_err()) {
            let relays = if answers[pe].is_err() { monitor.relays(pe) } else { Vec::new() };
            if let Some(relay) = relays.into_iter().find(|relay| answers[*relay].is_err()) {
                answers[pe] = Err(format!("it can be asked only through PE {relay}"));
            }
        }
        let lines = compose(&answers);
        let node_state = monitor.shared_state.node_state();
        if self.serves != node_state.served.load(Acquire) {
            node_state.report.set(&format!("{} PEs:\n{lines}", monitor.pes));
            node_state.served.store(self.serves, Release);
        }
        if self.prints {
            let (me, stall) = (monitor.me, monitor.stall.as_secs_f64());
            let title = format!(
                "stall report: a wait of PE {me} has passed OXSHMEM_STALL_SECONDS ({stall})"
            );
            if monitor.stall_is_fatal {
                monitor
                    .end(1, Some(&format!("{title}\n{lines}  OXSHMEM_STALL_FATAL ends the job.")));
            }
            print_message(&format!(
                "{title}\n{lines}  The job goes on; OXSHMEM_STALL_FATAL=1 would end it."
            ));
        }
        if self.searches {
            detector.conclude(monitor, &answers);
        }
        node_state.gathering.store(false, Release);
    }
}

fn explain_silence(pid: u32) -> String {
    let state = exit_status::stat(pid).and_then(|fields| fields.into_iter().next());
    let why = match state.as_deref() {
        Some("T") => "is stopped by a signal",
        Some("t") => "is stopped in a debugger",
        None | Some("Z") => "has ended",
        Some(_) => "gets no processor time, or is leaving the job",
    };
    format!("{} {why}", name_process(pid))
}
