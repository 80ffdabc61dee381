//! A PE's endpoint: what it needs in order to reach the other PEs and to wait for them.
//!
//! That is the table of segments, the proxy and its contexts, the node's control segment, the
//! monitor, and the GPU once it is open. Remote memory access, collectives and heaps are built on it.

mod context_ids;
mod control;
#[cfg(feature = "gpu")]
pub(crate) mod gpu;
mod jobs;
mod timeout;
mod wait;

use std::fmt::Display;
use std::sync::Arc;
#[cfg(feature = "gpu")]
use std::sync::OnceLock;
use std::sync::atomic::{self, AtomicBool, AtomicU32, AtomicU64, AtomicUsize, Ordering};

use oxshmem_core::segment::{Addr, MemoryKind, Segment, Segments};
use oxshmem_core::settings::Settings;
use oxshmem_core::{Error, ErrorKind, Result, error};
use oxshmem_proxy::{Config, Network, NetworkDoorbell, Proxy};
use parking_lot::Mutex;

use context_ids::ContextIds;
pub(crate) use context_ids::ContextTracker;
pub use control::{CONTROL_SEGMENT, ControlSegment, MAX_TEAMS};
#[cfg(feature = "gpu")]
use gpu::{
    RawGpu,
    relay::Region,
    team_handle::{ScratchLayout, TeamHandle},
};
pub(crate) use wait::Origin;
pub use wait::{Caller, interruptible};

use crate::bootstrap::{Joined, Node, Placement, interface_address};
use crate::monitor::{Leaving, LeavingGuard, Monitor, MonitorThread};

/// Polls, of some 30 ns each, before a wait first gives up its core.
const SPINS: u32 = 400;

/// One PE's connection to its job. Fields drop in order: first the threads, then the memory that
/// they use.
pub struct Endpoint {
    /// `None` once the job has ended or failed.
    pub(crate) monitor_thread: Mutex<Option<MonitorThread>>,
    /// The route to memory that the CPU cannot load.
    pub proxy: Proxy,
    /// The outcome of the first attempt to open the GPU.
    #[cfg(feature = "gpu")]
    pub(crate) gpu: OnceLock<Result<RawGpu>>,
    pub(crate) control: ControlSegment,
    pub(crate) monitor: Arc<Monitor>,
    /// Operations are counted or traced, so none takes the inline path.
    pub(crate) observed: bool,
    /// Every segment of the job.
    pub segments: Arc<Segments>,
    /// Where the PEs are.
    pub placement: Placement,
    /// The connections within the node, for collective calls alone.
    pub node: Node,
    /// The environment variables, as read at the start.
    pub settings: Settings,
    pub(crate) context_ids: ContextIds,
    /// The context of the library's own operations.
    pub(crate) tracker: ContextTracker,
    /// Whether reports show the Rust source line at which a wait was called.
    pub(crate) shows_source_lines: bool,
    /// How often a wait polls before it yields: once if PEs share cores.
    spins: AtomicU32,
    ended: AtomicBool,
    /// The thread that is in an exclusive phase, or 0.
    exclusive_thread: AtomicUsize,
    /// Stands for the lock and the ticket that this PE took last.
    pub(crate) last_lock: AtomicU64,
}

/// The message that is printed, once for the whole job, when `pe` ends it.
fn failure_message(pe: usize, why: impl Display) -> String {
    format!("PE {pe} ends the job: {why}")
}

fn this_thread() -> usize {
    // SAFETY: it only reads the thread's own descriptor.
    unsafe { libc::pthread_self() as usize }
}

impl Endpoint {
    /// Collective: maps the control segment, with `area_bytes` for each team, and starts the monitor
    /// and the proxy.
    pub(crate) fn open(
        (placement, node, network): Joined,
        settings: Settings,
        area_bytes: usize,
    ) -> Result<Self> {
        let segments = jobs::new_segments();
        let control = ControlSegment::open(&placement, &node, &segments, area_bytes)?;
        let monitor = Arc::new(Monitor::open(&placement, &node, network.as_deref(), &settings)?);
        let thread = MonitorThread::start(&monitor, &node, placement.is_launched())?;
        let (me, pes, shared) = (placement.me, placement.pes(), Arc::clone(&monitor));
        let fatal = Box::new(move |error: Error| shared.end(1, Some(&failure_message(me, error))));
        let failed = |error: &Error| monitor.fail(Some(&failure_message(me, error)));
        let mut to_monitors =
            network.as_deref().map(Network::open_control).transpose().inspect_err(failed)?;
        let doorbell = network.as_deref().map(|network| {
            let only = settings.interface.as_deref().map(interface_address).transpose()?;
            NetworkDoorbell::open(network, only)
        });
        let doorbell = doorbell.transpose().inspect_err(failed)?;
        // A network that notices deaths does so while the transport starts, too.
        monitor.connect(to_monitors.take_if(|control| !control.watchers().is_empty()));
        let network = network.map(oxshmem_proxy::connect).transpose().inspect_err(failed)?;
        let (mailboxes, members) = (control.mailboxes(), placement.node.clone());
        let config = Config {
            me,
            pes,
            segments: Arc::clone(&segments),
            node: members,
            mailboxes,
            network,
            doorbell,
            fatal,
        };
        // SAFETY: the proxy is dropped before the control segment, and a runtime drops its endpoint
        // before its heaps.
        let proxy = unsafe { Proxy::start(config) }.inspect_err(failed)?;
        // MPI's has had to wait until the proxy showed that MPI allows threads.
        if to_monitors.is_some() {
            monitor.connect(to_monitors);
        }
        Ok(Self {
            monitor_thread: Mutex::new(Some(thread)),
            #[cfg(feature = "gpu")]
            gpu: OnceLock::new(),
            proxy,
            observed: monitor.traffic.is_some(),
            monitor,
            context_ids: ContextIds::new(),
            tracker: ContextTracker::of_runtime(),
            shows_source_lines: true,
            spins: AtomicU32::new(1),
            ended: AtomicBool::new(false),
            exclusive_thread: AtomicUsize::new(0),
            last_lock: AtomicU64::new(u64::MAX),
            control,
            segments,
            placement,
            node,
            settings,
        })
    }

    /// Lets waits spin if every PE has a core. That is known once all have opened the control segment.
    pub(crate) fn allow_spinning(&self) {
        // SAFETY: `sysconf` only reads.
        let online = unsafe { libc::sysconf(libc::_SC_NPROCESSORS_ONLN) } as usize;
        let has_cores = self.placement.node.len() <= self.control.cores();
        // Statistics and traces time only the part of a wait that follows the spinning.
        if has_cores && self.placement.machine_pes <= online && !self.observed {
            self.spins.store(SPINS, Ordering::Relaxed);
        }
    }

    pub(crate) fn mark_ended(&self) {
        self.ended.store(true, Ordering::Relaxed);
    }

    /// Ends the job for every other PE, and leaves this process to report and exit by itself.
    pub fn fail(&self, why: impl Display) {
        self.monitor.fail((self.pes() > 1).then(|| failure_message(self.me(), why)).as_deref());
        self.monitor_thread.lock().take();
    }

    /// Ends the job, and this process with it.
    pub fn abort(&self, why: impl Display) -> ! {
        self.monitor.end(1, Some(&failure_message(self.me(), why)))
    }

    /// Ends every PE with `status`. Each flushes its output, and none runs exit handlers.
    pub fn exit(&self, status: u8) -> ! {
        self.monitor.end(status, None)
    }

    /// Like [`exit`](Self::exit), but returns, so that this process can run its exit handlers. It has a
    /// second for that, and then calls `exit`.
    pub fn announce_exit(&self, status: u8) {
        self.mark_ended();
        self.monitor.announce_exit(status);
    }

    /// Marks this PE as leaving the job, which then ends if all PEs wait for each other.
    pub fn leave(&self, how: Leaving) -> LeavingGuard<'_> {
        self.monitor.leave(how)
    }

    /// Ends this PE's part in a job that it cannot finish. See [`fail`](Self::fail).
    pub fn abandon(&self, why: impl Display) {
        self.mark_ended();
        self.fail(why);
    }

    /// Like [`abandon`](Self::abandon), but this process has only a second to exit, and fails if it does.
    pub fn abandon_and_fail_soon(&self, why: impl Display) {
        self.mark_ended();
        self.monitor.fail_soon(Some(&failure_message(self.me(), why)));
    }

    /// Whether some PE has ended the job for all.
    pub fn has_failed(&self) -> bool {
        self.monitor.job_status().is_some()
    }

    /// Whether the job has been finished or abandoned.
    #[inline]
    pub fn has_ended(&self) -> bool {
        self.ended.load(Ordering::Relaxed)
    }

    #[inline]
    pub(crate) fn check_running(&self) -> Result<()> {
        if self.has_ended() {
            Err(Error::new(ErrorKind::Ended, "the job has ended"))
        } else {
            Ok(())
        }
    }

    /// Runs `body` as this thread's exclusive phase.
    pub(crate) fn in_exclusive_phase<R>(&self, body: impl FnOnce() -> R) -> R {
        self.exclusive_thread.store(this_thread(), Ordering::Relaxed);
        let value = body();
        self.exclusive_thread.store(0, Ordering::Relaxed);
        value
    }

    /// Refuses a collective call from inside an exclusive phase. Other threads may make them meanwhile.
    #[inline(always)]
    pub(crate) fn check_not_exclusive(&self) -> Result<()> {
        #[cold]
        fn check(thread: usize) -> Result<()> {
            if thread != this_thread() {
                return Ok(());
            }
            Err(error!(
                InvalidArgument,
                "a collective call is made inside `exclusive`: make it before or after"
            ))
        }
        match self.exclusive_thread.load(Ordering::Relaxed) {
            0 => Ok(()),
            thread => check(thread),
        }
    }

    /// This PE.
    #[inline(always)]
    pub fn me(&self) -> usize {
        self.placement.me
    }

    /// How many PEs the job has.
    #[inline(always)]
    pub fn pes(&self) -> usize {
        self.placement.leaders.len()
    }

    /// Waits until the earlier operations of every context of this PE are complete.
    #[inline]
    #[track_caller]
    pub fn quiet_all(&self) -> Result<()> {
        if self.proxy.is_active() {
            atomic::fence(Ordering::SeqCst);
            self.quiet_kernels()?;
            self.complete(&self.proxy.quiet(None, None)?, || "a quiet of all its contexts".into());
        }
        Ok(())
    }

    /// The segment, which exists, of an address.
    #[inline]
    pub fn segment(&self, addr: Addr) -> &Segment {
        self.segments.get(addr.segment()).expect("the address came from this job")
    }

    /// Where this PE's copy of an address lies, in whichever kind of memory.
    #[inline]
    pub fn local_address(&self, addr: Addr) -> usize {
        self.segment(addr).bases()[self.me()] + addr.offset()
    }

    /// Refuses a PE that the job does not have.
    #[inline]
    pub fn check_pe(&self, pe: usize) -> Result<()> {
        #[cold]
        fn unknown(pe: usize, pes: usize) -> Error {
            error!(InvalidPe, "there is no PE {pe}: this job has PEs 0 to {}", pes - 1)
        }
        if pe < self.pes() { Ok(()) } else { Err(unknown(pe, self.pes())) }
    }

    /// Refuses a handle of another job.
    #[inline]
    pub(crate) fn check_same_job(&self, owner: &Self) -> Result<()> {
        if std::ptr::eq(self, owner) {
            return Ok(());
        }
        Err(Self::foreign_handle())
    }

    #[cold]
    pub(crate) fn foreign_handle() -> Error {
        error!(
            InvalidArgument,
            "an argument belongs to another job: give a call only handles that one job has made"
        )
    }

    /// Refuses a local buffer that this job cannot copy: another job's GPU memory, if this has no GPU.
    #[inline]
    pub(crate) fn check_reaches(&self, kind: MemoryKind) -> Result<()> {
        #[cfg(feature = "gpu")]
        if kind == MemoryKind::Gpu && self.gpu().is_some() {
            return Ok(());
        }
        if kind == MemoryKind::Host {
            return Ok(());
        }
        Err(error!(
            Unavailable,
            "a buffer is GPU memory of another job, and this job has opened no GPU"
        ))
    }

    /// This PE's GPU, if it is open.
    #[inline]
    #[cfg(feature = "gpu")]
    pub fn gpu(&self) -> Option<&RawGpu> {
        self.gpu.get()?.as_ref().ok()
    }

    /// The GPU of a job from which a handle to it was made.
    #[cfg(feature = "gpu")]
    pub(crate) fn opened_gpu(&self) -> &RawGpu {
        self.gpu().expect("a handle comes from an open GPU")
    }

    /// Copies the segment table to the GPU, after a heap has grown.
    pub(crate) fn publish_segments(&self) -> Result<()> {
        #[cfg(feature = "gpu")]
        if let Some(gpu) = self.gpu() {
            return gpu.service.publish();
        }
        Ok(())
    }

    /// Completes the operations that kernels have issued, even kernels that have ended.
    #[track_caller]
    pub(crate) fn quiet_kernels(&self) -> Result<()> {
        #[cfg(feature = "gpu")]
        if let Some(gpu) = self.gpu() {
            let (what, at) = (
                || "the operations of its kernels to complete".into(),
                std::panic::Location::caller(),
            );
            return gpu
                .service
                .quiet(&self.proxy, |done| self.wait_at(at, || done().then_some(()), what));
        }
        Ok(())
    }

    /// Lets streams' collectives on a new team cross the network through `region`, if the job has several nodes.
    #[cfg(feature = "gpu")]
    #[track_caller]
    pub(crate) fn relay_team(
        &self,
        region: Region,
        team: (&TeamHandle, ScratchLayout),
        members: &[i32],
    ) -> Result<()> {
        let Some(relay) = &self.opened_gpu().relay else { return Ok(()) };
        if relay.has_been_used(region) {
            self.quiet_kernels()?;
        }
        relay.add(region, team, members)
    }

    /// Whether a stream that the library made has work queued.
    pub(crate) fn streams_are_busy(&self) -> bool {
        #[cfg(feature = "gpu")]
        if let Some(gpu) = self.gpu() {
            return gpu.streams.any_is_busy();
        }
        false
    }

    /// Makes the kernel threads that wait in a call of the device header exit, since the job has
    /// failed.
    pub fn stop_kernels(&self) {
        #[cfg(feature = "gpu")]
        if let Some(gpu) = self.gpu() {
            gpu.service.fail(&error!(Ended, "the job has failed"));
        }
    }
}
