//! The engine's interface to the rest of the library: its start, its operations and its shutdown.
//!
//! Any thread may call it. Most calls take the engine's lock for a short time; those for small
//! operations, fences and quiets do not wait for it.

use std::mem::ManuallyDrop;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::sync::{Arc, OnceLock};
use std::thread::JoinHandle;
use std::time::Instant;

use oxshmem_core::segment::{Addr, MemoryKind, Segments};
use oxshmem_core::{Error, ErrorKind, Result, error};
use parking_lot::Mutex;

use super::calls::{Call, Work};
use super::outbound::is_inline;
use super::progress::Progress;
use super::queue::Directory;
use super::request_source::RequestSource;
use super::shared::SharedEngine;
use super::state::Engine;
use super::submit::small_target;
use super::ticket::Ticket;
use crate::protocol::{ContextId, Each, RemoteOp};
use crate::transfer::{AttachedGpu, GpuMemory};
use crate::transport::{
    Connection, DescribeGpu, Domain, Doorbell, NetworkDoorbell, Ringer, ShmTransport, ThreadState,
    Transports, doorbell_name,
};

/// What a [`Proxy`] needs to know of its job.
pub struct Config {
    /// This PE.
    pub me: usize,
    /// The number of PEs.
    pub pes: usize,
    /// Symmetric memory. Segment 0 is the library's own.
    pub segments: Arc<Segments>,
    /// The PEs of this node, ascending, `me` included.
    pub node: Vec<usize>,
    /// For each of `node`, the address here of its mailbox: [`MAILBOX_BYTES`](crate::MAILBOX_BYTES)
    /// of zeroed shared memory, aligned to 128 bytes.
    pub mailboxes: Vec<usize>,
    /// Present exactly when there are PEs on other nodes.
    pub network: Option<Connection>,
    /// Lets PEs of other nodes wake the proxy thread, which otherwise finds their requests by its
    /// timer.
    pub doorbell: Option<NetworkDoorbell>,
    /// Ends the job. It is called without the engine's lock.
    pub fatal: Box<dyn Fn(Error) + Send + Sync>,
}

/// Carries out the operations that are not a plain load or store, and serves those of other PEs.
///
/// Operations of one context on one PE take effect in order, unless the context is
/// [relaxed](Proxy::relax). That is their order at the target: gets that are under way together fill
/// local memory in any order.
pub struct Proxy {
    pub(super) shared: Arc<SharedEngine>,
    segments: Arc<Segments>,
    pub(super) queues: Directory,
    me: usize,
    /// The node's PEs, each with the address of its mailbox.
    mailboxes: Vec<(usize, usize)>,
    /// Set when the thread starts.
    pub(super) doorbell: OnceLock<Arc<Doorbell>>,
    domain: Option<Box<dyn Domain>>,
    /// Set if the GPU heap can be registered.
    describe_gpu: OnceLock<Box<DescribeGpu>>,
    thread: Mutex<Option<JoinHandle<()>>>,
}

impl Proxy {
    /// Starts the engine. Its thread starts now if there is a network, or else once a GPU is
    /// attached.
    ///
    /// # Safety
    /// The segments and the mailboxes stay mapped until the proxy has been shut down or dropped.
    pub unsafe fn start(config: Config) -> Result<Self> {
        let Config { me, pes, segments, node, mailboxes, network, doorbell, fatal } = config;
        if !node.is_sorted() || !node.contains(&me) || node.len() != mailboxes.len() {
            return Err(error!(
                InvalidArgument,
                "PE {me} needs its node's PEs, each with a mailbox"
            ));
        }
        let (domain, network) = network
            .map(|Connection { domain, transport }| (domain, ManuallyDrop::into_inner(transport)))
            .unzip();
        // SAFETY: the caller's promise.
        let shm = Box::new(unsafe { ShmTransport::new(me, &node, &mailboxes) });
        let mailboxes = node.iter().copied().zip(mailboxes).collect();
        let queues = Directory::new(node.len() < pes);
        let transports = Transports::new(node, shm, network);
        let shared =
            Arc::new(SharedEngine::new(Engine::new(me, pes, segments.clone(), transports), fatal));
        let thread = Mutex::new(None);
        let proxy = Self {
            shared,
            segments,
            queues,
            me,
            mailboxes,
            doorbell: OnceLock::new(),
            domain,
            describe_gpu: OnceLock::new(),
            thread,
        };
        if let Some(domain) = &proxy.domain {
            let shared = Arc::downgrade(&proxy.shared);
            domain.on_finalize(Box::new(move |cause| {
                if let Some(shared) = shared.upgrade().filter(|shared| !shared.lock().engine.ended)
                {
                    shared.fail(cause);
                }
            }))?;
            proxy.activate(doorbell)?;
        }
        Ok(proxy)
    }

    pub(super) fn activate(&self, network: Option<NetworkDoorbell>) -> Result<()> {
        let mut thread = self.thread.lock();
        if self.is_active() {
            return Ok(());
        }
        // SAFETY: `start` was promised that the mailboxes outlive the thread and the engine's work.
        let names = self.mailboxes.iter().map(|&(pe, at)| (pe, unsafe { doorbell_name(at) }));
        let doorbell = Arc::new(Doorbell::open(self.me, names.collect(), network)?);
        {
            let engine = &mut self.shared.lock().engine;
            engine.io.transports.ringer = Some(Ringer::new(doorbell.clone(), engine.pes));
        }
        let (shared, bell) = (self.shared.clone(), doorbell.clone());
        let builder = std::thread::Builder::new().name("oxshmem-proxy".into());
        let started = builder.spawn(move || super::thread::run(&shared, &bell));
        *thread = Some(started.map_err(|why| error!(System, "starting the proxy thread: {why}"))?);
        self.doorbell.get_or_init(|| doorbell);
        Ok(())
    }

    fn ring_thread(&self) {
        self.doorbell.get().inspect(|doorbell| doorbell.ring_own());
    }

    /// Rings once for each time that the proxy thread has asked to be. The caller does not hold the lock.
    fn ring_for_unsent(&self) {
        if self.shared.needs_ring.swap(false, Relaxed) {
            self.ring_thread();
        }
    }

    /// Gives the engine this PE's GPU, before any PE can address it. It is dropped at shutdown.
    pub fn attach_gpu(&self, memory: Box<dyn GpuMemory>) -> Result<()> {
        match &mut self.shared.lock().engine.io.gpu {
            Some(_) => return Err(error!(Limit, "a PE can use only one GPU")),
            none => *none = Some(AttachedGpu::new(memory)),
        }
        self.activate(None)
    }

    /// Adds a source of requests, which every poll then reads. It is dropped at shutdown.
    pub fn attach_source(&self, source: Box<dyn RequestSource>) -> Result<()> {
        self.shared.lock().sources.push(source);
        self.activate(None)
    }

    /// Wakes the proxy thread, as when a kernel that may need it is launched.
    pub fn wake(&self) {
        self.shared.kernel_launched.store(true, Relaxed);
        if self.doorbell.get().is_some_and(|doorbell| !doorbell.thread_is(ThreadState::Spins)) {
            self.ring_thread();
        }
    }

    /// Starts `op` on `pe`, which may be any PE. `None` means that there is no room: drive
    /// [`progress`](Self::progress) and try again. The ticket is done when the source may be reused, or
    /// the fetched data is there.
    ///
    /// # Safety
    /// The operation's local memory is valid until its ticket is done, or the proxy is gone.
    pub unsafe fn submit(
        &self,
        ctx: ContextId,
        pe: usize,
        op: &RemoteOp,
    ) -> Result<Option<Ticket>> {
        // SAFETY: the caller's promise.
        let submit = |engine: &mut Engine| unsafe { engine.submit(ctx, pe, op) };
        self.start_with(ctx, |engine| self.shared.transferring(!is_inline(op), || submit(engine)))
    }

    /// Like [`submit`](Self::submit), for an operation on each of many elements of the array at `array`.
    /// `pe` is on another node. The ticket is done when what it fetches is in `results`, in order.
    ///
    /// # Safety
    /// `results` is host memory, valid for that until the ticket is done or the proxy is gone.
    pub unsafe fn submit_each(
        &self,
        (ctx, pe): (ContextId, usize),
        array: Addr,
        each: Each<'_>,
        results: *mut u8,
    ) -> Result<Option<Ticket>> {
        // SAFETY: the caller's promise.
        self.start_with(ctx, |engine| unsafe {
            engine.submit_each((ctx, pe), array, each, results)
        })
    }

    #[inline(always)]
    fn start_with(
        &self,
        ctx: ContextId,
        submit: impl FnOnce(&mut Engine) -> Result<Option<Ticket>>,
    ) -> Result<Option<Ticket>> {
        let mut locked = self.shared.lock();
        let mut rings = false;
        let submitted = locked.engine.submit_for_program(ctx, submit).and_then(|ticket| {
            rings = self.shared.wants_ring() && locked.engine.has_unsent()?;
            Ok(ticket)
        });
        drop(locked);
        if rings {
            self.ring_for_unsent();
        }
        submitted.inspect_err(|error| self.fail_if_broken(error))
    }

    /// Like [`submit`](Self::submit), for a thread that then does nothing but wait for the
    /// [`outcome`](Self::outcome) and drive [`progress`](Self::progress). It takes no lock.
    ///
    /// # Safety
    /// The operation's local memory is valid until there is an outcome, or the proxy is gone.
    pub unsafe fn call(&self, ctx: ContextId, pe: usize, op: RemoteOp) -> Call {
        // SAFETY: the caller's promise.
        unsafe { self.shared.calls.add(ctx, Work::Operation { pe, op }) }
    }

    /// The same for a [`quiet`](Self::quiet) of one context.
    pub fn call_quiet(&self, ctx: ContextId) -> Call {
        // SAFETY: it has no memory.
        unsafe { self.shared.calls.add(ctx, Work::Quiet) }
    }

    /// How a call has ended, if it has.
    #[inline]
    pub fn outcome(&self, call: &Call) -> Option<Result<()>> {
        if !self.is_active() {
            self.progress();
        }
        Some(call.outcome()?.inspect_err(|error| self.fail_if_broken(error)))
    }

    /// A short cut for [`submit`](Self::submit): adds an atomic, or a put or get of up to 256 bytes, to a
    /// batch that is open. A put's source is free at once, and what is fetched is there after a quiet. If
    /// it gives `false` it has done nothing. A stream of them takes the lock once in each 16 KiB.
    ///
    /// # Safety
    /// Its local memory is valid for so long, and no thread [releases](Self::release) the context meanwhile.
    #[inline(always)]
    pub unsafe fn append(&self, ctx: ContextId, pe: usize, op: &RemoteOp) -> bool {
        let Some(at) = small_target(&self.segments, op) else { return false };
        // What is queued counts as the program's data, which a barrier waits for.
        let is_queued = at.segment() != 0;
        // SAFETY: the caller's promises, and `op` is small.
        unsafe {
            match self.queues.get(ctx).filter(|_| is_queued).and_then(|all| all.push(pe, op)) {
                Some(was_late) => {
                    if was_late {
                        self.flush(ctx);
                    }
                    true
                }
                None => self.append_locked(ctx, pe, &{ *op }, is_queued),
            }
        }
    }

    /// [`append`](Self::append) under the lock. With `lends`, this thread then gets the flow's queue.
    #[inline(never)]
    unsafe fn append_locked(&self, ctx: ContextId, pe: usize, op: &RemoteOp, lends: bool) -> bool {
        let mut locked = self.shared.lock();
        let is_open = locked.engine.last_context.is_none() && !locked.engine.ended;
        let engine = &mut locked.engine;
        let Some(index) = engine.find(ctx, pe).filter(|_| is_open) else { return false };
        if let Err(error) = engine.collect(index) {
            drop(locked);
            self.shared.fail(error);
            return false;
        }
        // SAFETY: the caller's promise, and the queue has just been collected.
        let added = unsafe { engine.append(ctx, pe, op) }.is_some();
        if added && lends && self.queues.covers(ctx) {
            // SAFETY: the engine keeps the queues, and `self` keeps the engine.
            unsafe { self.queues.publish(ctx, engine.lend(index)) };
        }
        // A program that fills a batch is streaming.
        if !added && engine.outbound[index as usize].is_open() {
            drop(locked);
            self.catch_up();
        }
        added
    }

    /// Ends the job unless `error` is a bad argument, which changes nothing. A failure of the
    /// transport or the GPU may leave a transfer half begun, on memory that the caller is about to
    /// take back.
    #[cold]
    fn fail_if_broken(&self, error: &Error) {
        if matches!(
            error.kind(),
            ErrorKind::Transport | ErrorKind::Gpu | ErrorKind::Unavailable | ErrorKind::OutOfMemory
        ) {
            self.shared.fail(error.clone());
        }
    }

    /// Lets consecutive puts, gets, or adds that fetch nothing take effect in any order among their
    /// own kind, up to each [`fence`](Self::fence). Transfers can then overlap, and a GPU can
    /// execute small operations in parallel.
    pub fn relax(&self, ctx: ContextId) {
        self.shared.lock().engine.relax(ctx);
    }

    /// Orders a relaxed context's later operations after its earlier ones. It sends nothing.
    pub fn fence(&self, ctx: ContextId) {
        match self.queues.get(ctx) {
            Some(queues) => queues.fence(),
            None => self.shared.lock().engine.fence(ctx),
        }
    }

    /// Sends the context's open batches.
    pub fn flush(&self, ctx: ContextId) {
        let flushed = self.shared.lock().engine.flush(|context| context == ctx);
        if let Err(error) = flushed {
            self.shared.fail(error);
        }
    }

    /// A ticket that is done when all earlier operations are complete at both ends. `None` means every
    /// PE, or every context; the latter leaves out messages that touch only segment 0, or each barrier
    /// would wait a round trip for the flags of the one before.
    pub fn quiet(&self, ctx: Option<ContextId>, pes: Option<&[usize]>) -> Result<Ticket> {
        let ticket = self.shared.lock().engine.quiet(ctx, pes);
        ticket.inspect_err(|error| self.fail_if_broken(error))
    }

    /// Whether a ticket of this proxy is done.
    #[inline]
    pub fn is_done(&self, ticket: &Ticket) -> bool {
        ticket.was_immediate() || self.shared.lock().engine.is_done(ticket)
    }

    /// Whether there is a network or a GPU, and so anything for [`progress`](Self::progress) to do.
    #[inline]
    pub fn is_active(&self) -> bool {
        self.doorbell.get().is_some()
    }

    /// Polls the engine once, unless another thread has it. Gives whether that did any work.
    pub fn progress(&self) -> bool {
        self.shared.poll_for_program().is_some_and(|progress| progress.served || progress.exchanged)
    }

    /// Polls while that finds work, up to a limit. It is for a caller that streams: it sends much, seldom
    /// waits, and calls this again within half a millisecond. For so long the proxy thread, which may
    /// share its core, leaves the work to it.
    pub fn catch_up(&self) {
        const MOST_POLLS: usize = 32;
        let found_work = |it: Progress| it.served || it.exchanged;
        let poll = || self.shared.poll_for_stream(Instant::now()).is_some_and(found_work);
        (0..MOST_POLLS).take_while(|_| self.is_active() && poll()).for_each(drop);
    }

    /// Until the guard is dropped, the caller polls whenever it is not copying or computing, so the proxy
    /// thread, which may share its core, is not woken for what it starts and does not take over.
    pub fn attend(&self) -> Attending<'_> {
        self.shared.attendants.fetch_add(1, Relaxed);
        Attending(self)
    }

    /// Frees what a quiet context holds, and makes it strictly ordered again. It may be reused.
    pub fn release(&self, ctx: ContextId) {
        self.shared.lock().engine.release(ctx);
    }

    /// Whether host segments must keep their pages, since a network card has registered them.
    pub fn pins_pages(&self) -> bool {
        self.domain.as_ref().is_some_and(|domain| domain.pins_pages())
    }

    #[cfg(feature = "gpu")]
    pub(crate) fn describe_gpu_by(&self, describe: Box<DescribeGpu>) {
        self.describe_gpu.get_or_init(|| describe);
    }

    /// Registers what a segment has gained for RMA, if the transport uses that. Collective over the job,
    /// between two barriers after each growth.
    pub fn segment_grew(&self, segment: u8) -> Result<()> {
        let index = usize::from(segment);
        let domain = self.domain.as_ref().filter(|domain| domain.uses_rma());
        let (Some(domain), Some(grown), 1..) = (domain, self.segments.get(segment), segment) else {
            return Ok(());
        };
        let is_host = grown.kind() == MemoryKind::Host;
        // SAFETY: `start` was promised that segments outlive the proxy.
        let new = unsafe {
            match self.describe_gpu.get() {
                _ if is_host => domain.register(grown),
                Some(describe) => domain.register_gpu(grown, describe),
                None => Ok(None),
            }
        }?;
        let registrations = &mut self.shared.lock().engine.registrations;
        registrations.resize(registrations.len().max(index + 1), None);
        registrations[index] = new;
        Ok(())
    }

    fn drive_until(&self, mut done: impl FnMut() -> Result<bool>) -> Result<()> {
        while !done()? {
            self.shared.lock().engine.check_running()?;
            if !self.progress() {
                std::thread::yield_now();
            }
        }
        Ok(())
    }

    /// What is unfinished, a line for each thing, for stall reports. Empty if nothing is.
    pub fn outstanding(&self) -> String {
        match self.shared.lock_for_report() {
            Some(locked) => locked.outstanding(),
            None => "the proxy is held up in a call to MPI or to the GPU's driver".to_owned(),
        }
    }

    /// Whether all that this PE has sent is known to have taken effect. If not, it asks the targets.
    pub fn has_nothing_in_flight(&self) -> bool {
        let locked = self.shared.lock_for_report().filter(|_| self.shared.calls.is_empty());
        let ticket = locked.map(|mut locked| locked.engine.quiet_everything());
        ticket.is_some_and(|ticket| ticket.is_ok_and(|ticket| self.is_done(&ticket)))
    }

    /// The system's number for the proxy thread, once that runs.
    pub fn thread_id(&self) -> Option<i32> {
        Some(self.shared.thread_id.load(Relaxed)).filter(|id| *id != 0)
    }

    /// How many of its copies the GPU has not finished, or `None` if the engine is stuck in a call.
    pub fn unfinished_copies(&self) -> Option<usize> {
        let locked = self.shared.lock_for_report()?;
        Some(locked.engine.io.gpu.as_ref().map_or(0, |gpu| gpu.copies))
    }

    /// How other nodes are reached, in a few words.
    pub fn transport(&self) -> &'static str {
        self.domain.as_ref().map_or("shared memory", |domain| domain.name())
    }

    /// From now on [`submit`](Self::submit) gives [`ErrorKind::Ended`] on every context but `last`,
    /// which carries the job's last barrier. So that barrier leaves nothing under way.
    pub fn admit_only(&self, last: ContextId) {
        self.shared.lock().engine.last_context = Some(last);
    }

    /// Ends the engine, after every PE has quieted and passed a last barrier. Collective if there is a
    /// network. Later operations give [`ErrorKind::Ended`].
    pub fn shutdown(&self) {
        if self.shared.lock().engine.ended {
            return;
        }
        let disconnected = self.domain.as_deref().map_or(Ok(()), |domain| self.disconnect(domain));
        self.stop();
        if let Err(error) = disconnected {
            self.shared.fail(error.context("shutting down"));
        }
    }

    /// Serves requests until no message is in flight anywhere, and closes the network.
    fn disconnect(&self, domain: &dyn Domain) -> Result<()> {
        let ticket = self.shared.lock().engine.quiet_network()?;
        self.drive_until(|| Ok(self.is_done(&ticket)))?;
        let mut barrier = domain.start_barrier()?;
        self.drive_until(|| barrier.is_done())?;
        self.drive_until(|| {
            Ok(self.shared.poll_for_program().is_some_and(|progress| !progress.busy))
        })?;
        self.stop_thread();
        let engine = &mut self.shared.lock().engine;
        engine.registrations.clear();
        engine.io.transports.network.take().map_or(Ok(()), |mut network| network.close())?;
        domain.close();
        Ok(())
    }

    fn stop_thread(&self) {
        self.shared.stop.store(true, Release);
        let thread = self.thread.lock().take();
        if let Some(thread) = thread.filter(|t| t.thread().id() != std::thread::current().id()) {
            self.ring_thread();
            // A panic on it has been reported, and has nothing to add here.
            let _ = thread.join();
        }
    }

    fn stop(&self) {
        self.stop_thread();
        let mut locked = self.shared.lock();
        locked.engine.ended = true;
        let attached = (std::mem::take(&mut locked.sources), locked.engine.io.gpu.take());
        drop(locked);
        if self.network_may_use_memory() {
            std::mem::forget(attached);
        }
    }

    /// Whether the network may still access the segments and the engine's buffers, which must then
    /// be leaked. That is so until a shutdown has succeeded.
    pub fn network_may_use_memory(&self) -> bool {
        self.shared.lock().engine.io.transports.network.is_some()
    }
}

/// See [`Proxy::attend`].
#[must_use]
pub struct Attending<'a>(&'a Proxy);

impl Drop for Attending<'_> {
    fn drop(&mut self) {
        let Self(proxy) = self;
        proxy.shared.attendants.fetch_sub(1, Relaxed);
        // Any thread may have left something unsent meanwhile. The proxy thread meets an error again.
        let mut locked = proxy.shared.lock();
        let rings = proxy.shared.wants_ring() && locked.engine.has_unsent().unwrap_or(true);
        drop(locked);
        if rings {
            proxy.ring_for_unsent();
        }
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.stop();
        if self.network_may_use_memory() {
            std::mem::forget(self.shared.clone());
        }
    }
}
