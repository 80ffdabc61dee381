//! Watches a job, so that it never outlives a dead PE and never hangs in silence.
//!
//! Each PE has a monitor thread, which wakes twenty times a second to check for dead PEs and long
//! waits. Operations and short waits do no work for it. The monitors of a node communicate through
//! [shared memory](shared_state), and those of different nodes by [messages](message). They also
//! carry statistics and traces to PE 0.

mod bare_thread;
pub mod buffered_output;
mod deadlock;
mod ending;
mod exit_status;
mod long_waits;
mod message;
mod other_threads;
mod output;
mod report;
mod reporter;
mod results;
mod running_job;
mod shared_state;
mod stats;
mod thread;
mod trace;
mod traffic;

use std::sync::atomic::Ordering::Release;
use std::sync::atomic::{AtomicBool, AtomicU8};
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use oxshmem_core::backing::Handle;
use oxshmem_core::settings::Settings;
use oxshmem_core::{Result, error};
use oxshmem_proxy::{Control, Network};
use parking_lot::Mutex;

pub use deadlock::LeavingGuard;
pub use ending::fail_at_exit;
use exit_status::ProcessHandle;
use long_waits::LongWaits;
use message::Message;
pub use output::print_message;
pub use report::{Leaving, name_pes};
pub use running_job::RunningJob;
use shared_state::SharedState;
pub(crate) use thread::MonitorThread;
pub(crate) use traffic::Traffic;

use crate::bootstrap::{Node, Placement};

/// How often the monitor thread wakes.
const TICK: Duration = Duration::from_millis(50);

/// What a monitor needs of the rest of its PE.
pub(crate) trait Monitored: Send + Sync {
    /// What the proxy and the kernels have not finished, a line for each thing.
    fn outstanding(&self) -> String;
    /// The age of each long wait inside a kernel.
    fn kernel_waits(&self) -> Vec<Duration>;
    /// Whether its GPU is open.
    fn has_gpu(&self) -> bool;
    /// Whether a stream that the library made has work queued.
    fn streams_are_busy(&self) -> bool;
    /// Whether all that it has sent has taken effect.
    fn has_nothing_in_flight(&self) -> bool;
    /// The system's number for the proxy thread, if there is one.
    fn proxy_thread(&self) -> Option<i32>;
    /// Makes every kernel exit that waits in a call of the device header, now or later.
    fn stop_kernels(&self);
}

/// What a PE's threads share with its monitor.
pub(crate) struct Monitor {
    me: usize,
    pes: usize,
    pid: u32,
    /// The PEs of this node, and this one's index among them.
    node: Vec<usize>,
    node_rank: usize,
    /// The first PE of every other node.
    other_leaders: Vec<usize>,
    shared_state: SharedState,
    /// The connection to other nodes' monitors, while there is one.
    control: Mutex<Option<Box<dyn Control>>>,
    /// The process of the node's previous PE, in a ring. If that dies, this PE can learn its exit
    /// status.
    previous_pe: OnceLock<ProcessHandle>,
    monitored: OnceLock<Weak<dyn Monitored>>,
    stall: Duration,
    stall_is_fatal: bool,
    /// 0, or how this PE is [`Leaving`] the job.
    leaving: AtomicU8,
    /// Lets the thread that is in the job's end return, after a [deadlock].
    release: Mutex<Option<Box<dyn FnOnce() + Send>>>,
    /// Whether this PE was the one to set the job's status.
    has_ended_job: AtomicBool,
    /// Whether the PEs that watch this one from other nodes have been told that status.
    has_told_watchers: AtomicBool,
    /// Whether this process is on its way to its own exit, and gets more time for that.
    exits_by_itself: AtomicBool,
    pub long_waits: LongWaits,
    /// Present if operations are counted or traced.
    pub traffic: Option<Traffic>,
}

impl Monitor {
    /// Collective: sets up the node's shared state, and the statistics and the trace if they are
    /// wanted.
    pub fn open(
        placement: &Placement,
        node: &Node,
        network: Option<&dyn Network>,
        settings: &Settings,
    ) -> Result<Self> {
        let (config, traffic) = Traffic::open(placement, node, network, settings)?;
        let create = || SharedState::create(placement.node.len());
        let file = node.broadcast(|| Ok(Handle { bytes: Vec::new(), fd: Some(create()?) }))?.fd;
        let shared_state =
            SharedState::open(file.ok_or_else(|| error!(Launch, "no shared memory came"))?)?;
        shared_state.node_state().job.store(config.start, Release);
        let leads = |pe: &usize| placement.leaders[*pe] as usize == *pe && !placement.is_near(*pe);
        Ok(Self {
            me: placement.me,
            pes: placement.pes(),
            pid: std::process::id(),
            node: placement.node.clone(),
            node_rank: placement.node_rank(),
            other_leaders: (0..placement.pes()).filter(leads).collect(),
            shared_state,
            control: Mutex::default(),
            previous_pe: OnceLock::new(),
            monitored: OnceLock::new(),
            stall: settings.stall_seconds.unwrap_or(Duration::from_secs(60)),
            stall_is_fatal: settings.stall_fatal.unwrap_or(false),
            leaving: AtomicU8::new(0),
            release: Mutex::default(),
            has_ended_job: AtomicBool::new(false),
            has_told_watchers: AtomicBool::new(false),
            exits_by_itself: AtomicBool::new(false),
            long_waits: LongWaits::default(),
            traffic,
        })
    }

    /// Connects the other nodes. The monitor's thread uses `control` from now on.
    pub fn connect(&self, control: Option<Box<dyn Control>>) {
        *self.control.lock() = control;
    }

    /// Lets reports look into the rest of the PE.
    pub fn attach(&self, monitored: Weak<dyn Monitored>) {
        self.monitored.get_or_init(|| monitored);
    }

    fn monitored(&self) -> Option<Arc<dyn Monitored>> {
        self.monitored.get()?.upgrade()
    }

    /// Ignores a failure to send: the proxy has the same fault, and reports it.
    fn send(&self, pe: usize, message: &Message) {
        if let Some(control) = &mut *self.control.lock() {
            let _ = control.send(pe, output::json(message).into_bytes());
        }
    }

    fn receive(&self) -> Option<(usize, Message)> {
        let (pe, bytes) = self.control.lock().as_mut()?.receive().ok()??;
        let warn = |why: &String| {
            output::print_message(&format!(
                "warning: PE {} cannot read a control message of PE {pe}: {why}; check that every \
                 PE runs the same build of oxshmem",
                self.me
            ))
        };
        Some((pe, Message::decode(&bytes).inspect_err(warn).ok()?))
    }

    /// The PEs through which a message to `pe` passes.
    fn relays(&self, pe: usize) -> Vec<usize> {
        self.control.lock().as_ref().map(|control| control.relays(pe)).unwrap_or_default()
    }

    /// Frees the messages that have been delivered, and gives whether none is left.
    fn has_delivered(&self) -> bool {
        self.control.lock().as_mut().is_none_or(|control| !matches!(control.undelivered(), Ok(1..)))
    }
}
