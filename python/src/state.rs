//! What all handles of a job share, and the one way in which a call waits.

use std::cell::{Cell, RefCell};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use oxshmem::MemoryKind;
use oxshmem::sys::{self, Addr, Caller, Runtime, TeamNumber};
use oxshmem_device::Vendor;
use parking_lot::Mutex;
use pyo3::exceptions::{PyTimeoutError, PyValueError};
use pyo3::prelude::*;

use crate::dlpack::Device;
use crate::error::{Error, exception};

/// How long an interrupted call may still wait for operations that use its memory.
const GRACE: Duration = Duration::from_secs(2);

/// A PE's part in one job.
pub struct State {
    pub rt: Arc<Runtime>,
    /// A collective was left half done.
    pub is_broken: AtomicBool,
    /// GPU allocations that Python has dropped, and that its streams may still use.
    pub dropped_on_gpu: Mutex<Vec<Addr>>,
    /// And the numbers of teams.
    pub dropped_teams: Mutex<Vec<TeamNumber>>,
    /// The world has been split, so kernels need numbers for teams.
    pub has_teams: AtomicBool,
}

/// A call that may wait.
#[derive(Clone, Copy)]
pub struct Call {
    /// For stall reports and errors.
    pub name: &'static str,
    /// Other PEs cannot go on if it is interrupted.
    pub is_collective: bool,
    pub timeout: Option<Duration>,
}

impl Call {
    pub fn local(name: &'static str) -> Self {
        Self { name, is_collective: false, timeout: None }
    }

    pub fn collective(name: &'static str) -> Self {
        Self { name, is_collective: true, timeout: None }
    }
}

/// A time-out in seconds. One too long to count is none.
pub fn duration(seconds: Option<f64>) -> PyResult<Option<Duration>> {
    match seconds {
        Some(seconds) if seconds.is_nan() || seconds < 0.0 => {
            Err(PyValueError::new_err(format!("timeout is {seconds}: give 0 seconds or more")))
        }
        _ => Ok(seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok())),
    }
}

/// Lets a closure with raw pointers, and its result, through [`Python::detach`].
struct SameThread<T>(T);

// SAFETY: `detach` runs its closure on the calling thread. It asks for `Send` only to keep Python's
// objects out, and the closures here touch none.
unsafe impl<T> Send for SameThread<T> {}

impl State {
    pub fn check_running(&self) -> PyResult<()> {
        if self.rt.has_ended() {
            return Err(Error::new_err("the job has ended"));
        }
        Ok(())
    }

    /// Runs `body`, which touches no Python object, without the interpreter's lock. A signal whose
    /// handler raises, or the call's time-out, ends its wait with that exception.
    pub fn waiting<T>(
        &self,
        py: Python<'_>,
        call: Call,
        body: impl FnOnce() -> oxshmem::Result<T>,
    ) -> PyResult<T> {
        self.check_running()?;
        if call.is_collective && self.is_broken.load(Relaxed) {
            return Err(Error::new_err(
                "an earlier collective was interrupted or timed out, so the job can make no other",
            ));
        }
        let run = SameThread(|| self.interruptible(call, body));
        py.detach(move || SameThread({ run }.0())).0
    }

    fn interruptible<T>(
        &self,
        call: Call,
        body: impl FnOnce() -> oxshmem::Result<T>,
    ) -> PyResult<T> {
        let _named = Caller::enter(call.name);
        let (raised, started, stopped) = (RefCell::new(None), Cell::new(None), Cell::new(None));
        let since = |first: &Cell<Option<Instant>>| {
            let at = first.get().unwrap_or_else(Instant::now);
            first.set(Some(at));
            at.elapsed()
        };
        let why = || {
            raised.take().unwrap_or_else(|| {
                let (name, timeout) = (call.name, call.timeout.unwrap_or_default());
                PyTimeoutError::new_err(format!("{name} timed out after {timeout:?}"))
            })
        };
        let stop = || {
            if raised.borrow().is_none() {
                raised.replace(Python::try_attach(|py| py.check_signals().err()).flatten());
            }
            let is_late = call.timeout.is_some_and(|timeout| since(&started) >= timeout);
            let stops = is_late || raised.borrow().is_some();
            if stops && since(&stopped) > GRACE {
                self.rt.abort(format_args!("{}, with operations still in flight", why()));
            }
            stops
        };
        match sys::interruptible(&stop, body) {
            Some(outcome) => raised.take().map_or_else(|| outcome.map_err(exception), Err),
            None => {
                self.is_broken.fetch_or(call.is_collective, Relaxed);
                Err(why())
            }
        }
    }

    /// Collective: opens the GPU, and gives kernels the means to find any teams.
    pub fn open_gpu(&self) -> oxshmem::Result<()> {
        self.rt.open_gpu()?;
        if self.has_teams.load(Relaxed) { sys::enable_team_numbers(&self.rt) } else { Ok(()) }
    }

    /// Gives back what Python has dropped on the GPU, after waiting for all work there.
    pub fn reclaim_gpu(&self) -> oxshmem::Result<()> {
        let (arrays, teams) = (self.dropped_on_gpu.lock().len(), self.dropped_teams.lock().len());
        if arrays + teams > 0 {
            self.rt.drain_gpu()?;
            self.dropped_teams.lock().drain(..teams);
            for addr in self.dropped_on_gpu.lock().drain(..arrays) {
                // SAFETY: every array and loan of it had gone before the GPU was drained.
                unsafe { self.release(MemoryKind::Gpu, addr) };
            }
        }
        Ok(())
    }

    /// The job's GPU, if it is open.
    pub fn gpu(&self) -> Option<Device> {
        let info = self.rt.gpu()?.device.info();
        let kind = if info.vendor == Vendor::Amd { Device::ROCM } else { Device::CUDA };
        Some(Device(kind, info.ordinal as i32))
    }

    /// Lets the heap reuse an allocation once every PE has done the same.
    ///
    /// # Safety
    /// It is live, and this PE has no other use for it.
    pub unsafe fn release(&self, kind: MemoryKind, addr: Addr) {
        let heap = self.rt.heap(kind).expect("the allocation came from it");
        // SAFETY: the caller's promise.
        unsafe { sys::release(heap, addr) }
    }
}
