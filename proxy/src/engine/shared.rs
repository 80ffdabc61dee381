//! The engine behind its lock, as the proxy thread and the program's threads share it.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU32};
use std::time::Duration;

use oxshmem_core::{Error, Result};

use super::lock::{EngineGuard, EngineLock};
use super::request_source::{Activity, RequestSource, Submitter};
use super::state::{Engine, Progress};
use crate::protocol::ContextId;

/// How long a stall report waits for the lock.
const REPORT_TIMEOUT: Duration = Duration::from_millis(200);

/// What the lock guards.
pub struct Locked {
    pub engine: Engine,
    pub sources: Vec<Box<dyn RequestSource>>,
    /// Once the job is ending, the one context on which the program's threads may still submit.
    pub last_context: Option<ContextId>,
}

impl Locked {
    /// Polls the request sources, and then the engine, which sends what they have submitted.
    fn poll(&mut self, hold_batches: bool) -> Result<Progress> {
        let Self { engine, sources, .. } = self;
        if sources.is_empty() || engine.ended {
            return engine.poll(hold_batches);
        }
        let activity = sources.iter_mut().try_fold(Activity::Idle, |most, source| {
            source.poll(&mut Submitter(engine)).map(|activity| activity.max(most))
        });
        engine.just_opened = None;
        let activity = activity?;
        let mut progress = engine.poll(hold_batches)?;
        progress.served |= activity == Activity::Worked;
        progress.expecting = activity != Activity::Idle;
        Ok(progress)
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
    fatal: Box<dyn Fn(Error) + Send + Sync>,
    /// The proxy thread is to end.
    pub stop: AtomicBool,
    /// The proxy thread is to poll as if it had just served a request.
    pub woken: AtomicBool,
    /// A thread of the program has had to wait for the lock.
    pub lock_wanted: AtomicBool,
    /// Roughly how often the program's threads have polled. Concurrent polls may count as one.
    pub program_polls: AtomicU32,
    /// The system's number for the proxy thread, or 0.
    pub thread_id: AtomicI32,
}

impl SharedEngine {
    pub fn new(engine: Engine, fatal: Box<dyn Fn(Error) + Send + Sync>) -> Self {
        Self {
            locked: EngineLock::new(Locked { engine, sources: Vec::new(), last_context: None }),
            fatal,
            stop: AtomicBool::new(false),
            woken: AtomicBool::new(false),
            lock_wanted: AtomicBool::new(false),
            program_polls: AtomicU32::new(0),
            thread_id: AtomicI32::new(0),
        }
    }

    #[inline(always)]
    pub fn lock(&self) -> EngineGuard<'_, Locked> {
        self.locked.try_lock().unwrap_or_else(|| self.wait_for_lock())
    }

    #[cold]
    fn wait_for_lock(&self) -> EngineGuard<'_, Locked> {
        self.lock_wanted.store(true, Relaxed);
        self.locked.lock()
    }

    /// Takes the lock unless its holder seems stuck, which must not stop a stall report too.
    pub fn lock_for_report(&self) -> Option<EngineGuard<'_, Locked>> {
        self.locked.try_lock_for(REPORT_TIMEOUT)
    }

    /// Polls once, unless another thread has the lock. An error ends the job.
    pub fn poll(&self, hold_batches: bool) -> Option<Progress> {
        let progress = self.locked.try_lock()?.poll(hold_batches);
        progress.map_err(|error| self.fail(error)).ok()
    }

    /// Ends the job. The caller does not hold the lock.
    #[cold]
    pub fn fail(&self, error: Error) {
        // First, or other threads would get errors and take back buffers that are still in use.
        (self.fatal)(error);
        self.lock().engine.ended = true;
    }
}
