//! Ends a whole job from one PE, with one message and one exit status.
//!
//! The first PE of a node to set the job's status in the shared state prints the reason, and tells
//! the other nodes. Every other PE's monitor then sees the status, flushes its output and exits
//! with it.

use std::ffi::{c_int, c_void};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};
use std::thread::sleep;
use std::time::{Duration, Instant};

use oxshmem_proxy::mpi;

use super::message::Message;
use super::output::{name_process, print_message};
use super::{Monitor, TICK, buffered_output, exit_status};

/// Set in `NodeState::job_status` once the job is ending. The low byte is then the exit status.
const ENDED: u64 = 1 << 8;
/// Set there once the reason has been printed and sent. Until then no PE exits, since a launcher
/// that sees one exit may kill the rest.
const ANNOUNCED: u64 = 1 << 9;
/// The status of a job that ends in a [deadlock](super::deadlock): exit status 1, and a flag.
pub(super) const DEADLOCKED: u64 = 1 | 1 << 10;

/// How long a PE lives on after another has ended the job, so that one with an error of its own, as
/// after a failed allocation, can return it.
const GRACE: Duration = Duration::from_millis(200);
/// The same for a PE that is on its way to its own exit, with messages to print and handlers to run.
const GRACE_TO_EXIT: Duration = Duration::from_secs(1);
/// The longest that a process waits for other PEs at each step of its end.
const TIMEOUT: Duration = Duration::from_millis(500);
/// The longest that the end of a process takes in all, whatever holds it up.
const DEADLINE: Duration = Duration::from_millis(1400);

impl Monitor {
    /// The status with which the job ends, if it does.
    pub fn job_status(&self) -> Option<u8> {
        Some(self.shared_state.node_state().job_status.load(Acquire))
            .filter(|word| *word != 0)
            .map(|word| word as u8)
    }

    /// Whether this is a forked child, which is no PE and must not end the job.
    pub(super) fn is_forked(&self) -> bool {
        std::process::id() != self.pid
    }

    /// Ends the job and this process with `status`. Prints `message` unless another PE was first.
    pub fn end(&self, status: u8, message: Option<&str>) -> ! {
        if self.is_forked() {
            message.into_iter().for_each(print_message);
            exit_now(status);
        }
        if message.is_some() {
            // The error at hand may only be the consequence of a death.
            self.check_neighbours();
        } else {
            exit_status::silence_supervisor();
        }
        self.end_process(status, || self.set_job_status(status.into(), message))
    }

    /// Ends the job with `status`, and leaves this process a moment to run its exit handlers. The last
    /// of them calls [`end`](Self::end).
    pub fn announce_exit(&self, status: u8) {
        self.exits_by_itself.store(true, Release);
        exit_status::silence_supervisor();
        self.set_job_status(status.into(), None);
    }

    /// How long this process may live on once the job has ended.
    pub(super) fn grace(&self) -> Duration {
        if self.exits_by_itself.load(Acquire) { GRACE_TO_EXIT } else { GRACE }
    }

    /// Ends a job that is deadlocked, and prints `message`.
    pub(super) fn end_deadlock(&self, message: &str) {
        self.set_job_status(DEADLOCKED, Some(message));
    }

    /// Has the monitor call `release` if the job ends in a deadlock.
    pub fn on_deadlock(&self, release: Box<dyn FnOnce() + Send>) {
        *self.release.lock() = Some(release);
    }

    /// Lets a PE that was leaving a deadlocked job go on, to report its own error.
    pub(super) fn release_after_deadlock(&self) {
        if let Some(release) = self.release.lock().take_if(|_| self.is_deadlocked()) {
            self.fail_soon(None);
            release();
        }
    }

    /// Whether the job has ended in a deadlock.
    pub fn is_deadlocked(&self) -> bool {
        self.shared_state.node_state().job_status.load(Acquire) & DEADLOCKED == DEADLOCKED
    }

    /// Fails the job, and leaves this process a moment to report an error of its own and exit.
    pub fn fail_soon(&self, message: Option<&str>) {
        self.exits_by_itself.store(true, Release);
        fail_at_exit();
        self.set_job_status(1, message);
    }

    /// Ends the job for every other PE, and leaves this process to end by itself.
    pub fn fail(&self, message: Option<&str>) {
        if !self.is_forked() {
            self.check_neighbours();
            self.set_job_status(1, message);
            self.shared_state.pe_states()[self.node_rank].flushed.store(true, Release);
        }
    }

    /// Ends this process, after another PE has set the job's status.
    pub fn follow(&self, status: u8) -> ! {
        self.end_process(status, || ())
    }

    /// Sets the job's status to the one that another node has sent, unless it is set already.
    pub(super) fn copy_job_status(&self, status: u64) {
        let job_status = ENDED | ANNOUNCED | status;
        let _ = self
            .shared_state
            .node_state()
            .job_status
            .compare_exchange(0, job_status, AcqRel, Acquire);
    }

    /// Ends the job, and does not return, if a PE of this node has died while the job was running.
    pub(super) fn check_neighbours(&self) {
        let pe_states = self.shared_state.pe_states();
        let dead = pe_states.iter().position(|state| state.is_dead());
        let Some(dead) = dead.filter(|_| self.job_status().is_none()) else { return };
        let previous_pe =
            self.previous_pe.get().filter(|_| (dead + 1) % pe_states.len() == self.node_rank);
        let (pid, mut status) = (pe_states[dead].pid.load(Acquire), None);
        // Wait a little: all PEs may be exiting, or the launcher about to act. The PE that can
        // learn the dead one's exit status waits least, so that its message is the one printed.
        until(if previous_pe.is_some() { GRACE } else { GRACE + 3 * TICK }, || {
            status = status
                .or_else(|| previous_pe?.status())
                .or_else(|| exit_status::zombie_status(pid));
            self.job_status().is_some()
        });
        let how = exit_status::describe(status);
        let message = format!("PE {} ({}) {how}", self.node[dead], name_process(pid));
        let supervisor_reports =
            status.is_some_and(|status| !status.success()) && exit_status::supervisor().is_some();
        self.end_process(1, || self.set_job_status(1, (!supervisor_reports).then_some(&message)))
    }

    /// Ends the job if the network has lost a PE or a host, which no launcher may be there to notice.
    pub(super) fn check_other_nodes(&self) {
        let Some(why) = self.control.lock().as_mut().and_then(|control| control.lost()) else {
            return;
        };
        // That PE may have ended the job itself, and its neighbours can tell how it died.
        until(GRACE + 5 * TICK, || {
            self.read_messages(None);
            self.check_neighbours();
            self.job_status().is_some()
        });
        if self.job_status().is_none() {
            self.end(1, Some(&why.to_string()));
        }
    }

    /// Passes the job's status on, once, to the PEs that would otherwise report this one's exit.
    pub(super) fn tell_watchers(&self) {
        if !self.has_told_watchers.swap(true, AcqRel) {
            let watchers = self.control.lock().as_ref().map(|control| control.watchers());
            self.send_end(&watchers.unwrap_or_default());
        }
    }

    fn send_end(&self, pes: &[usize]) {
        let status = self.job_status().unwrap_or(1);
        let end = if self.is_deadlocked() { Message::Deadlock } else { Message::End(status) };
        pes.iter().for_each(|pe| self.send(*pe, &end));
    }

    /// Sets the job's status. If this PE is the first to, prints `message` and tells the other nodes.
    fn set_job_status(&self, status: u64, message: Option<&str>) {
        let job_status = &self.shared_state.node_state().job_status;
        let first = job_status.compare_exchange(0, ENDED | status, AcqRel, Acquire).is_ok();
        mpi::abandon();
        if let Some(message) = message.filter(|_| first) {
            print_message(message);
            exit_status::silence_supervisor();
        }
        self.monitored().iter().for_each(|monitored| monitored.stop_kernels());
        self.send_events();
        self.tell_watchers();
        if first {
            self.has_ended_job.store(true, Release);
            self.send_end(&self.other_leaders);
            until(TIMEOUT, || {
                // Another node may be sending its own `End`, which must be received to complete.
                self.read_messages(None);
                self.has_delivered()
            });
            job_status.fetch_or(ANNOUNCED, Release);
        }
    }

    fn end_process(&self, status: u8, set_job_status: impl FnOnce()) -> ! {
        static ENDING: AtomicBool = AtomicBool::new(false);
        while ENDING.swap(true, AcqRel) {
            std::thread::park();
        }
        // A full pipe, a lock on a stream or a call to MPI may hold up what follows.
        let status = self.job_status().unwrap_or(status);
        let _ = std::thread::Builder::new().spawn(move || {
            sleep(DEADLINE);
            exit_now(status)
        });
        set_job_status();
        let first = self.has_ended_job.load(Acquire);
        let (status, monitored) = (self.job_status().unwrap_or(status), self.monitored());
        monitored.iter().for_each(|monitored| monitored.stop_kernels());
        self.send_events();
        buffered_output::flush_all();

        // A launcher kills every PE when it sees one fail, so none goes before all have flushed.
        let pe_states = self.shared_state.pe_states();
        pe_states[self.node_rank].flushed.store(true, Release);
        until(TIMEOUT, || {
            self.shared_state.node_state().job_status.load(Acquire) & ANNOUNCED != 0
                && pe_states.iter().all(|state| state.flushed.load(Acquire) || state.is_dead())
                && monitored.iter().all(|monitored| monitored.kernel_waits().is_empty())
        });
        if !self.other_leaders.is_empty() {
            until(if first { GRACE + 4 * TICK } else { 3 * TICK }, || {
                self.read_messages(None);
                false
            });
        }
        // MPI's launchers fail a job whose ranks end without finalizing, unless it is aborted with 0.
        if status == 0 && mpi::is_initialized() {
            if first {
                mpi::abort(0);
            }
            sleep(DEADLINE);
        }
        exit_now(status)
    }
}

/// Turns an exit status of 0 into 1, in a process that runs on after its job has failed.
pub fn fail_at_exit() {
    unsafe extern "C" {
        fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
    }
    extern "C" fn handler(status: c_int, _: *mut c_void) {
        if status == 0 {
            // SAFETY: glibc goes on with the remaining handlers, and then uses the new status.
            unsafe { libc::exit(1) }
        }
    }
    // SAFETY: the library is never unloaded.
    unsafe { on_exit(handler, std::ptr::null_mut()) };
}

/// Polls `done` for at most `most`.
fn until(most: Duration, mut done: impl FnMut() -> bool) {
    let start = Instant::now();
    while !done() && start.elapsed() < most {
        sleep(Duration::from_millis(2));
    }
}

/// Exit handlers are skipped: other threads still run, and a handler may wait for other PEs.
fn exit_now(status: u8) -> ! {
    // SAFETY: it has no conditions.
    unsafe { libc::_exit(status.into()) }
}
