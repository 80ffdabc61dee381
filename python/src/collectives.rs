//! Teams and their collectives.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use oxshmem::gpu::TeamHandle;
use oxshmem::sys::{Buffers, Group, KernelCall, Pattern, Room, TeamNumber};
use oxshmem::{MemoryKind, Op};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::error::choose;
use crate::operand::{Operand, Span};
use crate::state::{Call, State, duration};
use crate::stream::{Plan, StreamArgument};
use crate::watchdog::{self, Limit};

const CALLS: [(&str, (&str, KernelCall)); 7] = [
    ("all_reduce", ("all_reduce", KernelCall::Reduce)),
    ("broadcast", ("broadcast", KernelCall::Broadcast)),
    ("all_gather", ("all_gather", KernelCall::Collect)),
    ("reduce_scatter", ("reduce_scatter", KernelCall::ReduceScatter)),
    ("all_to_all", ("all_to_all", KernelCall::Alltoall)),
    ("scan", ("scan", KernelCall::Scan)),
    ("exclusive_scan", ("scan", KernelCall::ExclusiveScan)),
];

const OPS: [(&str, Op); 8] = [
    ("sum", Op::Sum),
    ("wide_sum", Op::WideSum),
    ("prod", Op::Prod),
    ("min", Op::Min),
    ("max", Op::Max),
    ("and", Op::And),
    ("or", Op::Or),
    ("xor", Op::Xor),
];

type Object<'py> = Bound<'py, PyAny>;

/// A team, as one member sees it. Dropping it waits for nobody.
#[pyclass(frozen, module = "oxshmem._native")]
pub struct Team {
    /// It borrows from the runtime, so it is dropped before `state`.
    group: Group<'static>,
    is_world: bool,
    /// How kernels find it, from its first collective on a stream.
    number: OnceLock<TeamNumber>,
    timeout: Limit,
    /// Whether a thread applies that to its collectives on streams.
    is_watched: AtomicBool,
    state: Arc<State>,
}

impl Team {
    pub fn world(state: Arc<State>) -> Self {
        // SAFETY: the team keeps the runtime, which never moves, for longer than the group.
        let group = unsafe { &*Arc::as_ptr(&state.rt) }.world();
        Self::new(group, true, state)
    }

    fn new(group: Group<'static>, is_world: bool, state: Arc<State>) -> Self {
        let (number, timeout, is_watched) = Default::default();
        Self { group, is_world, number, timeout, is_watched, state }
    }

    fn waiting<T>(
        &self,
        py: Python<'_>,
        name: &'static str,
        body: impl FnOnce() -> oxshmem::Result<T>,
    ) -> PyResult<T> {
        let timeout = *self.timeout.lock();
        self.state.waiting(py, Call { timeout, ..Call::collective(name) }, body)
    }

    /// Collective the first time.
    fn handle(&self) -> oxshmem::Result<TeamHandle> {
        let rt = &self.state.rt;
        let number = match self.number.get() {
            _ if self.is_world => return Ok(oxshmem::sys::world_team(rt)),
            Some(number) => number,
            None => {
                let taken = TeamNumber::take(rt, &self.group, None)?;
                self.number.get_or_init(|| taken)
            }
        };
        Ok(TeamNumber::handle_of(rt, number.get())
            .expect("a job with a GPU and teams numbers them"))
    }

    /// Starts the watchdog, if the team has a time-out and none yet.
    fn watch(&self) -> std::io::Result<()> {
        if self.timeout.lock().is_none() || self.is_watched.swap(true, Relaxed) {
            return Ok(());
        }
        watchdog::start(Arc::downgrade(&self.state.rt), Arc::clone(&self.timeout))
    }

    /// The world's first collective on a GPU's arrays opens that.
    fn plan(
        &self,
        (py, stream): (Python<'_>, &StreamArgument<'_, '_>),
        spans: [Span; 2],
        obstacle: Option<&str>,
    ) -> PyResult<Plan> {
        let uses_gpu = spans.iter().any(|span| span.kind() == MemoryKind::Gpu);
        if uses_gpu && self.is_world && self.state.gpu().is_none() {
            self.waiting(py, "the opening of the GPU", || self.state.open_gpu())?;
        }
        stream.plan(&self.state, &spans.map(|span| span.device), obstacle)
    }
}

impl Drop for Team {
    /// Queued kernels may still use its number, and Python's streams cannot be asked.
    fn drop(&mut self) {
        self.state.dropped_teams.lock().extend(self.number.take());
    }
}

#[pymethods]
impl Team {
    #[getter]
    fn pe(&self) -> usize {
        self.group.rank()
    }

    /// Each member's number in the job.
    #[getter]
    fn members(&self) -> Vec<usize> {
        self.group.members().iter().collect()
    }

    fn set_timeout(&self, seconds: Option<f64>) -> PyResult<()> {
        duration(seconds).map(|timeout| *self.timeout.lock() = timeout)
    }

    fn split(&self, py: Python<'_>, colour: Option<u64>, key: i64) -> PyResult<Option<Self>> {
        let state = &self.state;
        let group = self.waiting(py, "split", || {
            if self.is_world {
                state.reclaim_gpu()?;
            }
            // Every other team descends from a split of the world, in which all PEs take part.
            if !state.has_teams.swap(true, Relaxed) && state.gpu().is_some() {
                state.open_gpu()?;
            }
            self.group.split_by(colour, key)
        })?;
        Ok(group.map(|group| Self::new(group, false, Arc::clone(state))))
    }

    fn barrier<'py>(&self, py: Python<'py>, stream: Option<&Object<'py>>) -> PyResult<()> {
        let plan = StreamArgument::new(py, stream).plan_completion(&self.state)?;
        self.waiting(py, "barrier", || {
            // SAFETY: the team is this job's, and its scratch outlasts its kernels.
            plan.run(
                &self.state.rt,
                || self.group.barrier(),
                |queue| unsafe { queue.sync(&self.handle()?, KernelCall::Barrier) },
            )
        })
    }

    /// A collective whose parts have one length. It is in place if `source` is `dest`.
    fn collective<'py>(
        &self,
        call: &str,
        dest: Object<'py>,
        source: Object<'py>,
        op: Option<&str>,
        root: isize,
        stream: Option<&Object<'py>>,
    ) -> PyResult<()> {
        let (py, rt, pes) = (dest.py(), &*self.state.rt, self.group.size());
        let (stream, (name, call)) =
            (StreamArgument::new(py, stream), choose("call", call, &CALLS)?);
        let written =
            Operand::dest(if dest.is(&source) { "array" } else { "out" }, &dest, &stream)?;
        let read = (!dest.is(&source)).then(|| Operand::source("source", &source, &stream));
        let read = read.transpose()?;
        let read = read.as_ref().unwrap_or(&written);
        match call {
            KernelCall::Collect => written.check_holds(pes, read)?,
            KernelCall::ReduceScatter => read.check_holds(pes, &written)?,
            _ => written.check_holds(1, read)?,
        }
        if call == KernelCall::Alltoall && !read.span.len().is_multiple_of(pes) {
            let text = format!("source has shape {}, which {pes} PEs cannot share", read.shape());
            return Err(PyValueError::new_err(text));
        }
        let root = usize::try_from(root).ok().filter(|root| *root < pes).ok_or_else(|| {
            PyValueError::new_err(format!("root is {root}, but the team has PEs 0 to {}", pes - 1))
        })?;
        let (dest, source, dtype) = (written.span, read.span, read.span.dtype);
        let reduction = op.map(|op| dtype.reduction(choose("op", op, &OPS)?)).transpose()?;
        let bytes = source.bytes / call.parts(pes)[1];
        let plan = self.plan((py, &stream), [dest, source], None)?;

        let group = self.group.on(dest.kind(), source.kind()).of(dtype.element());
        let (to, from) = (dest.pointer(), source.pointer());
        // SAFETY: both buffers have their parts, and are held until the call returns.
        let on_host = || unsafe {
            match (call, reduction.map(|by| (bytes / by.size, by.host))) {
                (KernelCall::Broadcast, _) => group.broadcast(to, from, bytes, root),
                (KernelCall::Collect, _) => group.fcollect(to, from, bytes),
                (_, None) => group.alltoall(to, from, bytes),
                (KernelCall::Reduce, Some((len, by))) => group.reduce(to, from, len, by),
                (KernelCall::ReduceScatter, Some((len, by))) => {
                    group.reduce_scatter(to, from, len, by)
                }
                (_, Some((len, by))) => group.scan(to, from, len, by, call == KernelCall::Scan),
            }
        };
        let buffers = Buffers { dest: dest.address, source: source.address, bytes };
        self.waiting(py, name, || {
            plan.run(rt, on_host, |queue| {
                // Between nodes an empty one would be a sync, whose proxy CUDA can hold up.
                if bytes == 0 {
                    return Ok(());
                }
                let team = self.handle()?;
                let is_symmetric = || [dest, source].iter().all(|span| span.find(rt).is_some());
                if !queue.takes_any_memory(&team)? && !is_symmetric() {
                    rt.wait_for_stream(queue.stream())?;
                    return on_host();
                }
                self.watch()?;
                let buffers = (buffers, MemoryKind::Gpu);
                // SAFETY: both have their parts, and the program keeps them until its stream has run.
                unsafe {
                    match reduction {
                        Some(by) => queue.fold((&team, call), buffers, by.kernel),
                        None => queue.gather((&team, call), buffers, root, dtype.element()),
                    }
                }
            })
        })
    }

    /// Sends each member so many elements, and gives how many came from each. It runs on the host.
    fn all_to_all_v<'py>(
        &self,
        out: &Object<'py>,
        source: &Object<'py>,
        counts: Vec<usize>,
    ) -> PyResult<Vec<usize>> {
        let py = out.py();
        let stream = StreamArgument::new(py, None);
        let written = Operand::dest("out", out, &stream)?;
        let read = Operand::source("source", source, &stream)?;
        written.check_dtype(&read)?;
        let (dest, source, size) = (written.span, read.span, read.span.dtype.size);
        let total = counts.iter().fold(0usize, |sum, count| sum.saturating_add(*count));
        if total != source.len() {
            let text = format!("counts add up to {total}, but source has shape {}", read.shape());
            return Err(PyValueError::new_err(text));
        }
        let sends = Vec::from_iter(counts.iter().map(|count| count * size));
        let plan = self.plan((py, &stream), [dest, source], Some("its counts differ"))?;
        let group = self.group.on(dest.kind(), source.kind()).of(source.dtype.element());
        let room = Room::Given(dest.pointer(), dest.bytes);
        let received = self.waiting(py, "all_to_all_v", || {
            // SAFETY: the source has the sum of `sends`, and both are held until the call returns.
            plan.on_host(&self.state.rt, || unsafe {
                group.exchange_uneven(Pattern::Alltoall, room, source.pointer(), &sends)
            })
        })?;
        Ok(received.into_iter().map(|bytes| bytes / size).collect())
    }
}
