//! Decides whether a call runs on the host or on a stream, and on which.

use std::cell::Cell;

use oxshmem::sys::{Queue, Runtime};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{PyInt, PyString};

use crate::dlpack::Device;
use crate::error::no_gpu;
use crate::state::State;

/// A call's `stream` argument.
pub struct StreamArgument<'a, 'py> {
    py: Python<'py>,
    /// None for the caller's current stream.
    given: Option<&'a Bound<'py, PyAny>>,
    is_host: bool,
    handle: Cell<Option<usize>>,
}

/// Where a call runs. The numbers are streams.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Plan {
    Host,
    HostAfter(usize),
    Queued(usize),
    /// Queued, and then waited for unless the stream is being captured.
    Awaited(usize),
}

impl<'a, 'py> StreamArgument<'a, 'py> {
    pub fn new(py: Python<'py>, given: Option<&'a Bound<'py, PyAny>>) -> Self {
        let is_host = given.is_some_and(|it| it.cast::<PyString>().is_ok_and(|it| it == "host"));
        Self { py, given: given.filter(|_| !is_host), is_host, handle: Cell::new(None) }
    }

    pub fn is_given(&self) -> bool {
        self.given.is_some()
    }

    /// The `cudaStream_t` or `hipStream_t`, on `gpu`.
    pub fn handle(&self, gpu: Device) -> PyResult<usize> {
        let handle = match (self.handle.get(), self.given) {
            (Some(known), _) => known,
            (_, Some(number)) if number.is_exact_instance_of::<PyInt>() => number.extract()?,
            _ => {
                let streams = self.py.import("oxshmem._streams")?;
                streams.call_method1("handle", (self.given, gpu.1))?.extract()?
            }
        };
        self.handle.set(Some(handle));
        Ok(handle)
    }

    /// Places a call whose arrays are on `devices`. `obstacle` says why it cannot be queued even if
    /// those are all the GPU.
    pub fn plan(
        &self,
        state: &State,
        devices: &[Device],
        obstacle: Option<&str>,
    ) -> PyResult<Plan> {
        let on_host = devices.iter().filter(|device| device.is_host()).count();
        let obstacle = if on_host > 0 { Some("it has an array on the host") } else { obstacle };
        if let Some(why) = obstacle.filter(|_| self.is_given()) {
            return Err(PyValueError::new_err(format!("this call cannot go on a stream: {why}")));
        }
        if on_host == devices.len() && !self.is_given() {
            return Ok(Plan::Host);
        }
        let gpu = state.gpu().ok_or_else(no_gpu)?;
        if let Some(other) = devices.iter().find(|device| !device.is_host() && **device != gpu) {
            return Err(PyValueError::new_err(format!(
                "an array is on device {} of DLPack type {}, but this PE's GPU is {} of type {}",
                other.1, other.0, gpu.1, gpu.0
            )));
        }
        let handle = self.handle(gpu)?;
        Ok(if self.is_host || obstacle.is_some() {
            Plan::HostAfter(handle)
        } else {
            Plan::Queued(handle)
        })
    }

    /// Like [`plan`](Self::plan), for a put, a get or a wait.
    ///
    /// Between nodes its kernel waits for the proxy's copies, which CUDA can hold up behind a library's
    /// next kernel or copy. So only a caller who names a stream may go on before the kernel has ended.
    pub fn plan_access(
        &self,
        state: &State,
        devices: &[Device],
        obstacle: Option<&str>,
    ) -> PyResult<Plan> {
        let needs_proxy = || state.rt.gpu().is_some_and(|gpu| !gpu.service.is_direct());
        Ok(match self.plan(state, devices, obstacle)? {
            Plan::Queued(handle) if !self.is_given() && needs_proxy() => Plan::Awaited(handle),
            plan => plan,
        })
    }

    /// Places a barrier or a quiet. It is queued only if asked to be, and else covers the current
    /// stream.
    pub fn plan_completion(&self, state: &State) -> PyResult<Plan> {
        match state.gpu() {
            _ if self.is_given() => self.plan(state, &[], None),
            Some(gpu) if !self.is_host => self.handle(gpu).map(Plan::HostAfter),
            _ => Ok(Plan::Host),
        }
    }
}

impl Plan {
    /// Carries a call out by `on_host` or by `queued`.
    pub fn run<T>(
        self,
        rt: &Runtime,
        on_host: impl FnOnce() -> oxshmem::Result<T>,
        queued: impl FnOnce(Queue<'_>) -> oxshmem::Result<T>,
    ) -> oxshmem::Result<T> {
        let (Self::HostAfter(handle) | Self::Queued(handle) | Self::Awaited(handle)) = self else {
            return on_host();
        };
        let gpu = rt.gpu().expect("a plan with a stream is made for an open GPU");
        // SAFETY: the program gives a live stream of this GPU, as it does to any GPU library.
        let stream = unsafe { gpu.device.borrow_stream(handle as *mut _) };
        if self == Self::HostAfter(handle) {
            rt.wait_for_stream(&stream)?;
            return on_host();
        }
        let result = queued(Queue::new(rt, &stream, 0)?)?;
        if self == Self::Awaited(handle) && !stream.is_capturing()? {
            rt.wait_for_stream(&stream)?;
        }
        Ok(result)
    }

    /// Carries out a call that was planned with an obstacle.
    pub fn on_host<T>(
        self,
        rt: &Runtime,
        call: impl FnOnce() -> oxshmem::Result<T>,
    ) -> oxshmem::Result<T> {
        self.run(rt, call, |_| unreachable!("its plan names an obstacle"))
    }
}
