//! The monitor thread: its start, what it does at each tick, and its end.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Arc, Barrier};
use std::thread;
use std::time::{Duration, Instant};

use oxshmem_core::{Result, error};
use rustix::process::getppid;
use rustix::thread::futex;

use super::bare_thread::BareThread;
use super::ending::DEADLOCKED;
use super::exit_status::ProcessHandle;
use super::message::Message;
use super::reporter::Reporter;
use super::{Monitor, TICK};
use crate::bootstrap::Node;

const RUNNING: u32 = 0;
/// The job's last barrier has passed, and the thread that finishes the job handles the messages.
const FINISHING: u32 = 1;
const STOPPED: u32 = 2;

/// The thread. Dropping this stops it, and tells the node that this PE's end is no death.
pub(crate) struct MonitorThread {
    monitor: Arc<Monitor>,
    phase: Arc<AtomicU32>,
    /// Locked while the thread handles messages.
    reporter: Arc<parking_lot::Mutex<Reporter>>,
    thread: Option<BareThread>,
}

impl MonitorThread {
    /// Collective over the node. With `ends_with_parent`, the job ends when this process's parent does.
    pub fn start(monitor: &Arc<Monitor>, node: &Node, ends_with_parent: bool) -> Result<Self> {
        let mut this = Self {
            monitor: monitor.clone(),
            phase: Arc::default(),
            reporter: Arc::default(),
            thread: None,
        };
        let (shared, phase, reporter_lock) =
            (monitor.clone(), this.phase.clone(), this.reporter.clone());
        let (parent, started) = (getppid().filter(|_| ends_with_parent), Arc::new(Barrier::new(2)));
        let has_started = Arc::clone(&started);
        let body = move || {
            let monitor = &*shared;
            oxshmem_core::signals::block_in_this_thread();
            let _alive = monitor.shared_state.pe_states()[monitor.node_rank].mark_alive();
            started.wait();
            let mut failed_at = None;
            while let now @ (RUNNING | FINISHING) = phase.load(Acquire) {
                let pause = if reporter_lock.lock().is_gathering() { TICK / 10 } else { TICK };
                let _ =
                    futex::wait(&phase, futex::Flags::PRIVATE, now, pause.try_into().ok().as_ref());
                if let Some(status) = monitor.job_status() {
                    monitor.tell_watchers();
                    monitor.release_after_deadlock();
                    if failed_at.get_or_insert_with(Instant::now).elapsed() >= monitor.grace() {
                        monitor.follow(status);
                    }
                    continue;
                }
                monitor.check_neighbours();
                monitor.check_other_nodes();
                if parent.is_some() && getppid() != parent {
                    monitor.end(1, Some("the job's launcher has gone"));
                }
                let mut reporter = reporter_lock.lock();
                if phase.load(Acquire) == RUNNING {
                    monitor.read_messages(Some(&mut reporter));
                    reporter.step(monitor);
                    monitor.send_events();
                    monitor.has_delivered();
                }
                monitor.job_status().inspect(|_| monitor.tell_watchers());
            }
        };
        this.thread = Some(BareThread::spawn(c"oxshmem-monitor", body).map_err(|why| {
            error!(Limit, "cannot start the monitor thread: {why}; raise `ulimit -u` or `-v`")
        })?);
        has_started.wait();
        // Wait until every PE of the node is marked alive. Until then, a death shows as a closed
        // socket.
        node.exchange(&Default::default(), |_, _| Ok(()))?;
        let before = (monitor.node_rank + monitor.node.len() - 1) % monitor.node.len();
        if let Some(previous_pe) =
            ProcessHandle::of(monitor.shared_state.pe_states()[before].pid.load(Acquire))
        {
            monitor.previous_pe.get_or_init(|| previous_pe);
        }
        Ok(this)
    }

    /// Collective, after the last barrier: delivers every message, the statistics and the trace.
    pub fn finish(&self) {
        let monitor = &*self.monitor;
        self.phase.store(FINISHING, Release);
        drop(self.reporter.lock());
        monitor.traffic.iter().for_each(|traffic| monitor.send_results(traffic));
        // A failure here is the transport's, and the proxy's shutdown reports it.
        while monitor.control.lock().as_mut().is_some_and(|control| control.close() == Ok(false)) {
            monitor.read_messages(None);
            thread::sleep(Duration::from_micros(20));
        }
        monitor
            .traffic
            .iter()
            .filter(|_| monitor.me == 0)
            .for_each(|traffic| monitor.publish(traffic));
    }
}

impl Drop for MonitorThread {
    fn drop(&mut self) {
        let has_finished = self.phase.swap(STOPPED, Release) == FINISHING;
        if let Some(thread) = self.thread.take().filter(|_| !self.monitor.is_forked()) {
            let _ = futex::wake(&self.phase, futex::Flags::PRIVATE, 1);
            thread.join();
            // Only now, so that a death during the proxy's shutdown is still noticed.
            if has_finished {
                self.monitor.connect(None);
            }
        }
    }
}

impl Monitor {
    /// Handles the messages that have arrived. Those about reports are dropped if there is no
    /// `reporter`.
    pub(super) fn read_messages(&self, mut reporter: Option<&mut Reporter>) {
        while let Some((pe, message)) = self.receive() {
            match (message, &mut reporter, &self.traffic) {
                (Message::End(status), ..) => self.copy_job_status(status.into()),
                (Message::Deadlock, ..) => self.copy_job_status(DEADLOCKED),
                (Message::Leaving, ..) => {
                    self.shared_state.node_state().pe_is_leaving.store(true, Release);
                }
                (Message::Ask { round }, Some(reporter), _) => reporter.asked(self, pe, round),
                (Message::Answer { round, pe_status }, Some(reporter), _) => {
                    reporter.answered(pe, round, pe_status);
                }
                (Message::Events(events), _, Some(traffic)) => traffic.append(&events),
                (Message::Totals(totals), _, Some(traffic)) => traffic.keep_totals(pe, totals),
                _ => {}
            }
        }
    }
}
