//! The engine behind its lock, as the proxy thread and the program's threads share it.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU32, AtomicU64};
use std::time::{Duration, Instant};

use oxshmem_core::{Error, Result};

use super::calls::{NewCalls, StartedCalls};
use super::lock::{EngineGuard, EngineLock};
use super::progress::{Activity, Progress};
use super::request_source::{RequestSource, Submitter};
use super::state::Engine;

/// How long a stall report waits for the lock.
const REPORT_TIMEOUT: Duration = Duration::from_millis(200);
/// How long after catching up the program is taken to be streaming, and so to be back soon.
const STREAM_LAPSE: Duration = Duration::from_micros(500);

/// What the lock guards.
pub struct Locked {
    pub engine: Engine,
    pub sources: Vec<Box<dyn RequestSource>>,
    calls: StartedCalls,
}

impl Locked {
    /// Starts `new` calls, polls the request sources, and then the engine, which sends all of that.
    fn poll(&mut self, new: &NewCalls, hold_batches: bool) -> Result<Progress> {
        let Self { engine, sources, calls } = self;
        let has_started = calls.start(new, engine);
        if engine.ended {
            return Ok(Progress::default());
        }
        let mut kernels = None;
        for source in sources {
            kernels = kernels.max(Some(source.poll(&mut Submitter(engine))?));
            engine.just_opened = None;
        }
        let progress = engine.poll(hold_batches && !has_started)?;
        calls.finish(engine);
        let served = progress.served || kernels == Some(Activity::Worked);
        Ok(Progress { served, kernels, ..progress })
    }

    fn poll_for_program(&mut self, new: &NewCalls, now: Instant) -> Result<Progress> {
        self.engine.ring_awaited(now);
        let progress = self.poll(new, false)?;
        if progress.served {
            self.engine.isolation.thread_has_served = false;
            self.set_found_by_program(|found| found.saturating_add(1));
        }
        Ok(progress)
    }

    /// A program that streams waits for no reply yet, so it rings nobody, and needs no ring itself.
    fn poll_for_stream(&mut self, new: &NewCalls, now: Instant) -> Result<Progress> {
        self.set_found_by_program(|_| u8::MAX);
        self.engine.isolation.streams_until = now + STREAM_LAPSE;
        self.poll_ringing_nobody(new, false, now)
    }

    fn poll_ringing_nobody(
        &mut self,
        new: &NewCalls,
        hold_batches: bool,
        now: Instant,
    ) -> Result<Progress> {
        if let Some(ringer) = &mut self.engine.io.transports.ringer {
            ringer.begin_poll(now);
        }
        self.poll(new, hold_batches)
    }

    fn poll_for_thread(
        &mut self,
        new: &NewCalls,
        hold_batches: bool,
        now: Instant,
    ) -> Result<Progress> {
        let held_batches = self.engine.has_open_batch();
        // If it told the others that the program does not poll, they would ring for each message, and
        // each ring would make it poll and tell them again.
        if now < self.engine.isolation.streams_until {
            return Ok(Progress {
                held_batches,
                ..self.poll_ringing_nobody(new, hold_batches, now)?
            });
        }
        // A request that this poll finds shows that the program does not poll, and its reply says so.
        let found = self.set_found_by_program(|_| 0);
        self.engine.ring_awaited(now);
        let progress = self.poll(new, hold_batches)?;
        self.engine.isolation.thread_has_served |= progress.served;
        self.set_found_by_program(|_| if progress.served { 0 } else { found });
        Ok(Progress { held_batches, ..progress })
    }

    /// Gives the old count.
    fn set_found_by_program(&mut self, new: impl FnOnce(u8) -> u8) -> u8 {
        let Some(ringer) = &mut self.engine.io.transports.ringer else { return 0 };
        let old = ringer.found_by_program;
        ringer.found_by_program = new(old);
        old
    }

    /// One line for each thing that somebody may be waiting for.
    pub fn outstanding(&self) -> String {
        let mut lines = self.engine.outstanding();
        let sources = self.sources.iter().map(|source| source.outstanding());
        lines.extend(sources.filter(|text| !text.is_empty()));
        lines.join("\n")
    }
}

pub struct SharedEngine {
    locked: EngineLock<Locked>,
    pub calls: NewCalls,
    fatal: Box<dyn Fn(Error) + Send + Sync>,
    /// The proxy thread is to end.
    pub stop: AtomicBool,
    /// A kernel has been launched that may need the proxy thread.
    pub kernel_launched: AtomicBool,
    /// The proxy thread may not poll soon, so whoever leaves it something to send must ring. The
    /// thread sets this before it takes the lock, and others read it under the lock.
    pub needs_ring: AtomicBool,
    /// When a thread of the program last polled, in nanoseconds since `started`.
    program_polled: AtomicU64,
    /// When one last did so as part of a stream, likewise, plus [`STREAM_LAPSE`].
    streams_until: AtomicU64,
    started: Instant,
    /// A thread of the program holds the lock for a poll or for bulk data. Either can take as long as
    /// a fragment's copy.
    pub program_transfers: AtomicBool,
    /// How many of the program's threads are [attending](crate::Proxy::attend).
    pub attendants: AtomicU32,
    /// The system's number for the proxy thread, or 0.
    pub thread_id: AtomicI32,
}

impl SharedEngine {
    pub fn new(engine: Engine, fatal: Box<dyn Fn(Error) + Send + Sync>) -> Self {
        Self {
            locked: EngineLock::new(Locked {
                engine,
                sources: Vec::new(),
                calls: StartedCalls::default(),
            }),
            calls: NewCalls::default(),
            fatal,
            stop: AtomicBool::new(false),
            kernel_launched: AtomicBool::new(false),
            needs_ring: AtomicBool::new(false),
            program_polled: AtomicU64::new(0),
            streams_until: AtomicU64::new(0),
            started: Instant::now(),
            program_transfers: AtomicBool::new(false),
            attendants: AtomicU32::new(0),
            thread_id: AtomicI32::new(0),
        }
    }

    #[inline(always)]
    pub fn lock(&self) -> EngineGuard<'_, Locked> {
        self.locked.lock()
    }

    /// Whether a thread that leaves something unsent must ring the proxy thread. Ask under the lock.
    #[inline(always)]
    pub fn wants_ring(&self) -> bool {
        self.needs_ring.load(Relaxed) && self.attendants.load(Relaxed) == 0
    }

    /// Takes the lock unless its holder seems stuck, which must not stop a stall report too.
    pub fn lock_for_report(&self) -> Option<EngineGuard<'_, Locked>> {
        self.locked.try_lock_for(REPORT_TIMEOUT)
    }

    /// Polls once on a thread of the program, unless another has the lock. An error ends the job.
    pub fn poll_for_program(&self) -> Option<Progress> {
        self.poll_as_program(Instant::now(), Locked::poll_for_program)
    }

    /// The same for a thread that sends without pause, and polls each time that it has sent a message.
    pub fn poll_for_stream(&self, now: Instant) -> Option<Progress> {
        self.streams_until.store((now - self.started + STREAM_LAPSE).as_nanos() as u64, Relaxed);
        self.poll_as_program(now, Locked::poll_for_stream)
    }

    fn poll_as_program(
        &self,
        now: Instant,
        poll: impl FnOnce(&mut Locked, &NewCalls, Instant) -> Result<Progress>,
    ) -> Option<Progress> {
        self.program_polled.store((now - self.started).as_nanos() as u64, Relaxed);
        let mut locked = self.locked.try_lock()?;
        let progress = self.transferring(true, || poll(&mut locked, &self.calls, now));
        drop(locked);
        progress.map_err(|error| self.fail(error)).ok()
    }

    /// For how much longer the program is taken to be streaming, if it is.
    pub fn stream_left(&self, now: Instant) -> Option<Duration> {
        Duration::from_nanos(self.streams_until.load(Relaxed)).checked_sub(now - self.started)
    }

    /// Runs `work` under the caller's lock, and sets `program_transfers` meanwhile if it `may_be_long`.
    #[inline(always)]
    pub fn transferring<T>(&self, may_be_long: bool, work: impl FnOnce() -> T) -> T {
        self.program_transfers.store(may_be_long, Relaxed);
        let result = work();
        self.program_transfers.store(false, Relaxed);
        result
    }

    /// [`Self::poll_for_program`], on the proxy thread.
    pub fn poll_for_thread(&self, hold_batches: bool, now: Instant) -> Option<Progress> {
        let progress = self.locked.try_lock()?.poll_for_thread(&self.calls, hold_batches, now);
        progress.map_err(|error| self.fail(error)).ok()
    }

    /// When a thread of the program last polled.
    pub fn program_polled(&self) -> Instant {
        self.started + Duration::from_nanos(self.program_polled.load(Relaxed))
    }

    /// Ends the job. The caller does not hold the lock.
    #[cold]
    pub fn fail(&self, error: Error) {
        // First, or other threads would get errors and take back buffers that are still in use.
        (self.fatal)(error);
        self.lock().engine.ended = true;
    }
}
