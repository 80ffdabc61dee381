//! Joining a job, allocating in it, and leaving it.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use oxshmem::sys::{self, JoinMethod, Options, OwnedContext, Runtime};
use oxshmem::{ErrorKind, MemoryKind};
use pyo3::prelude::*;
use pyo3::types::PyBytes;

use crate::collectives::Team;
use crate::dtype::DType;
use crate::error::{Error, exception, no_gpu};
use crate::memory::{Allocation, Memory, bytes_of};
use crate::rma::Context;
use crate::state::{Call, State};
use crate::symmetric::Block;

/// JAX copies an array that is less aligned.
const ALIGNMENT: usize = 256;

/// Membership of a job.
#[pyclass(frozen, module = "oxshmem._native")]
pub struct Job(Arc<State>);

impl Job {
    fn start(
        py: Python<'_>,
        method: impl FnOnce() -> oxshmem::Result<JoinMethod> + Send,
    ) -> oxshmem::Result<Self> {
        let options = || Options { foreign_caller: true, ..Options::default() };
        // SAFETY: no PE of a Python job uses the safe API.
        let rt = py.detach(|| unsafe { Runtime::start(method()?, options()) })?;
        let (is_broken, dropped_on_gpu, dropped_teams, has_teams) = Default::default();
        Ok(Self(Arc::new(State { rt, is_broken, dropped_on_gpu, dropped_teams, has_teams })))
    }
}

#[pymethods]
impl Job {
    #[staticmethod]
    fn from_launcher(py: Python<'_>) -> PyResult<Self> {
        Self::start(py, || Ok(JoinMethod::Environment)).map_err(exception)
    }

    /// `address` is that of a live `MPI_Comm`. None if this install has no plug-in for its MPI.
    #[staticmethod]
    fn from_communicator(py: Python<'_>, address: usize) -> PyResult<Option<Self>> {
        // SAFETY: the caller's promise.
        match py.detach(|| unsafe { sys::mpi::from_raw(address as *const _) }) {
            Err(error) if error.kind() == ErrorKind::Unavailable => Ok(None),
            network => {
                let joined = Self::start(py, || network.map(JoinMethod::Network));
                joined.map(Some).map_err(exception)
            }
        }
    }

    #[staticmethod]
    fn from_allgather(rank: usize, size: usize, allgather: &Bound<'_, PyAny>) -> PyResult<Self> {
        let (py, mut raised) = (allgather.py(), None);
        let method = JoinMethod::from_allgather(rank, size, |mine| {
            let all = allgather.call1((PyBytes::new(py, mine),)).and_then(|all| all.extract());
            all.map_err(|error| {
                raised = Some(error);
                oxshmem::Error::new(ErrorKind::Launch, "the all-gather failed")
            })
        });
        Self::start(py, || method).map_err(|error| raised.unwrap_or_else(|| exception(error)))
    }

    fn team(&self) -> Team {
        Team::world(Arc::clone(&self.0))
    }

    fn context(&self) -> PyResult<Context> {
        let context = OwnedContext::new(Arc::clone(&self.0.rt)).map_err(exception)?;
        Ok(Context { context, state: Arc::clone(&self.0) })
    }

    fn allocate(
        &self,
        py: Python<'_>,
        shape: Vec<isize>,
        dtype: &str,
        on_gpu: bool,
        zeroed: bool,
    ) -> PyResult<Memory> {
        let (state, dtype) = (&self.0, DType::named(dtype)?);
        let bytes = bytes_of(&shape, dtype)?;
        let kind = if on_gpu { MemoryKind::Gpu } else { MemoryKind::Host };
        let allocation = state.waiting(py, Call::collective("zeros or empty"), || {
            if on_gpu {
                state.open_gpu()?;
                state.reclaim_gpu()?;
            }
            let heap = state.rt.heap(kind).expect("both heaps are open");
            let addr = heap.alloc(&state.rt.world(), bytes, ALIGNMENT, zeroed)?;
            Ok(Allocation { state: Arc::clone(state), addr, kind })
        })?;
        Memory::whole(allocation, shape, dtype)
    }

    /// Collective: [`Block::share`]. `block` is the address of a live one.
    fn share(
        &self,
        py: Python<'_>,
        block: usize,
        offset: usize,
        pad_bytes: usize,
    ) -> PyResult<usize> {
        // SAFETY: the caller's promise.
        let block = unsafe { &*(block as *const Block) };
        let share = || block.share(&self.0.rt, offset, pad_bytes);
        self.0.waiting(py, Call::collective("rendezvous"), share)
    }

    /// The bytes of an `oxshmem::Context`, for the program's own kernels.
    fn kernel_context<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyBytes>> {
        self.0.check_running()?;
        let service = &self.0.rt.gpu().ok_or_else(no_gpu)?.service;
        service.expect_requests(&self.0.rt.proxy);
        Ok(PyBytes::new(py, bytemuck::bytes_of(&service.context())))
    }

    /// Collective: leaves the job, or ends it for all if a collective was left half done.
    fn finish(&self, py: Python<'_>) -> PyResult<()> {
        let rt = &self.0.rt;
        if self.0.is_broken.load(Relaxed) {
            let why = "a collective was interrupted or timed out";
            self.abandon(py, why);
            return Err(Error::new_err(format!("the job has failed, since {why}")));
        }
        if rt.has_ended() { Ok(()) } else { py.detach(|| rt.finish()).map_err(exception) }
    }

    /// Ends the job for every other PE.
    fn abandon(&self, py: Python<'_>, why: &str) {
        if !self.0.rt.has_ended() {
            py.detach(|| self.0.rt.abandon(why));
        }
    }

    /// Turns an exit status of 0 into 1.
    #[staticmethod]
    fn fail_at_exit() {
        sys::fail_at_exit();
    }
}
