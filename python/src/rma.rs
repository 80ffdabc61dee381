//! Puts, gets, atomics, signals and waits.

use std::sync::Arc;

use oxshmem::sys::{
    Addr, Amo, AtomicOp, Completion, Condition, Data, OwnedContext, Place, Signal, SignalUpdate,
    WaitWords, Width, Words,
};
use oxshmem::{Cmp, MemoryKind};
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyFloat, PyInt};

use crate::dlpack::Device;
use crate::dtype::Class;
use crate::error::{choose, exception};
use crate::memory::negative_pe;
use crate::operand::{Operand, Span};
use crate::state::{Call, State, duration};
use crate::stream::{Plan, StreamArgument};

/// A mapped copy of up to this size keeps the interpreter's lock, which would cost more to retake.
const SHORT_BYTES: usize = 64 << 10;

const COMPARISONS: [(&str, Cmp); 6] = [
    ("==", Cmp::Eq),
    ("!=", Cmp::Ne),
    (">", Cmp::Gt),
    (">=", Cmp::Ge),
    ("<", Cmp::Lt),
    ("<=", Cmp::Le),
];

/// An atomic on unsigned integers, on signed ones and, if there is one, on floats.
type ByClass = (AtomicOp, AtomicOp, Option<AtomicOp>);

const ATOMICS: [(&str, ByClass); 9] = {
    use AtomicOp::*;
    [
        ("add", (Add, Add, Some(FloatAdd))),
        ("set", (Swap, Swap, Some(Swap))),
        ("min", (Min, SignedMin, Some(FloatMin))),
        ("max", (Max, SignedMax, Some(FloatMax))),
        ("and", (And, And, None)),
        ("or", (Or, Or, None)),
        ("xor", (Xor, Xor, None)),
        ("fetch", (Fetch, Fetch, Some(Fetch))),
        ("compare_swap", (CompareSwap, CompareSwap, None)),
    ]
};

type Object<'py> = Bound<'py, PyAny>;

/// The job's one context, which threads share.
#[pyclass(frozen, module = "oxshmem._native")]
pub struct Context {
    pub context: OwnedContext,
    pub state: Arc<State>,
}

/// A signal's update, for the host and for kernels.
#[derive(Clone, Copy)]
struct Update {
    addr: Addr,
    amo: Amo,
    kernel: SignalUpdate,
    device: Device,
}

impl Context {
    fn target(&self, pe: isize) -> PyResult<usize> {
        self.state.check_running()?;
        let pe = usize::try_from(pe).map_err(|_| negative_pe(pe))?;
        self.state.rt.check_pe(pe).map(|()| pe).map_err(exception)
    }

    /// Runs `body`, with the interpreter's lock if it is sure to be quick.
    fn run<T>(
        &self,
        py: Python<'_>,
        (name, is_quick): (&'static str, bool),
        body: impl FnOnce() -> oxshmem::Result<T>,
    ) -> PyResult<T> {
        if is_quick {
            return body().map_err(exception);
        }
        self.state.waiting(py, Call::local(name), body)
    }

    /// The argument `name`, which is one symmetric element.
    fn word<'py>(
        &self,
        name: &'static str,
        word: &Object<'py>,
        stream: &StreamArgument<'_, 'py>,
    ) -> PyResult<(Span, Addr)> {
        let word = Operand::source(name, word, stream)?;
        if word.span.len() != 1 {
            let shape = word.shape();
            let text = format!("{name} has shape {shape}: give one element, as in x[i]");
            return Err(PyValueError::new_err(text));
        }
        Ok((word.span, word.symmetric(&self.state.rt)?))
    }

    fn update<'py>(
        &self,
        (word, value, op): (&Object<'py>, &Object<'py>, &str),
        stream: &StreamArgument<'_, 'py>,
    ) -> PyResult<Update> {
        let (Span { address, dtype, device, .. }, addr) = self.word("signal", word, stream)?;
        if !dtype.is_integer() || dtype.size != 8 {
            let text = format!("signal has dtype {dtype}: use uint64 or int64");
            return Err(PyTypeError::new_err(text));
        }
        let ops = [("set", (AtomicOp::Set, Signal::Set)), ("add", (AtomicOp::Add, Signal::Add))];
        let ((op, how), value) = (choose("op", op, &ops)?, dtype.encode(value)?);
        let kernel = SignalUpdate { word: address, value, how };
        Ok(Update { addr, amo: Amo::new(op, Width::Eight, value), kernel, device })
    }

    /// A put, with any signal after it, or a get.
    fn transfer<'py>(
        &self,
        (remote, local): (&Operand<'_, 'py>, Span),
        (puts, update): (bool, Option<Update>),
        pe: isize,
        (py, stream): (Python<'py>, &StreamArgument<'_, 'py>),
    ) -> PyResult<()> {
        let (rt, pe, Span { address, bytes, device, .. }) =
            (&*self.state.rt, self.target(pe)?, remote.span);
        let place = Place::at(rt, remote.symmetric(rt)?);
        let devices = [device, local.device, update.map_or(device, |update| update.device)];
        let plan = stream.plan_access(&self.state, &devices, None)?;
        let is_quick = plan == Plan::Host && bytes <= SHORT_BYTES && place.mapped(pe).is_some();
        let (context, near, when) = (self.context.get(), local.local(), Completion::Blocking);
        // SAFETY: both sides have `bytes`, and are held until the call returns. The word is aligned.
        let on_host = || unsafe {
            match update {
                Some(Update { addr, amo, .. }) => {
                    context.put_signal(place, near, bytes, (Place::at(rt, addr), amo), pe, when)
                }
                None if bytes == 0 => Ok(()),
                None if puts => context.put(place, near, bytes, pe, when),
                None => context.get(near, place, bytes, pe, when),
            }
        };
        let data = Data { remote: address, local: local.address, bytes, puts };
        let signal = update.map(|update| update.kernel).unwrap_or_default();
        self.run(py, (if puts { "put" } else { "get" }, is_quick), || {
            // SAFETY: all is memory of this GPU, which the program keeps until its stream has run.
            plan.run(rt, on_host, |queue| unsafe { queue.transfer(data, signal, pe) })
        })
    }
}

#[pymethods]
impl Context {
    fn put<'py>(
        &self,
        dest: &Object<'py>,
        source: &Object<'py>,
        pe: isize,
        signal: Option<(Object<'py>, Object<'py>, String)>,
        stream: Option<&Object<'py>>,
    ) -> PyResult<()> {
        let py = dest.py();
        let stream = StreamArgument::new(py, stream);
        let dest = Operand::dest("dest", dest, &stream)?;
        let update = signal.map(|(word, value, op)| self.update((&word, &value, &op), &stream));
        let how = (true, update.transpose()?);
        if source.is_instance_of::<PyInt>() || source.is_instance_of::<PyFloat>() {
            if dest.span.len() != 1 {
                let text = format!("source is a number, but dest has shape {}", dest.shape());
                return Err(PyValueError::new_err(text));
            }
            let bits = dest.span.dtype.encode(source)?;
            let address = &raw const bits as usize;
            let local = Span { address, device: Device::CPU, ..dest.span };
            return self.transfer((&dest, local), how, pe, (py, &stream));
        }
        let source = Operand::source("source", source, &stream)?;
        source.check_holds(1, &dest)?;
        self.transfer((&dest, source.span), how, pe, (py, &stream))
    }

    fn get<'py>(
        &self,
        dest: &Object<'py>,
        source: &Object<'py>,
        pe: isize,
        stream: Option<&Object<'py>>,
    ) -> PyResult<()> {
        let py = dest.py();
        let stream = StreamArgument::new(py, stream);
        let dest = Operand::dest("dest", dest, &stream)?;
        let source = Operand::source("source", source, &stream)?;
        dest.check_holds(1, &source)?;
        self.transfer((&source, dest.span), (false, None), pe, (py, &stream))
    }

    fn signal<'py>(
        &self,
        word: Object<'py>,
        value: Object<'py>,
        op: &str,
        pe: isize,
        stream: Option<&Object<'py>>,
    ) -> PyResult<()> {
        let (py, rt, pe) = (word.py(), &*self.state.rt, self.target(pe)?);
        let stream = StreamArgument::new(py, stream);
        let Update { addr, amo, kernel, device } = self.update((&word, &value, op), &stream)?;
        let (plan, place) = (stream.plan(&self.state, &[device], None)?, Place::at(rt, addr));
        // SAFETY: the word is symmetric and aligned.
        self.run(py, ("signal", place.mapped(pe).is_some()), || unsafe {
            let on_host = || self.context.get().atomic(place, amo, pe);
            plan.run(rt, on_host, |queue| queue.transfer(Data::default(), kernel, pe))
        })
    }

    /// Gives the old value if it `fetches`.
    fn atomic<'py>(
        &self,
        word: &Object<'py>,
        op: &str,
        value: Object<'py>,
        expected: Object<'py>,
        pe: isize,
        fetches: bool,
    ) -> PyResult<Option<Py<PyAny>>> {
        let (py, rt, pe) = (word.py(), &*self.state.rt, self.target(pe)?);
        let stream = StreamArgument::new(py, None);
        let (Span { dtype, device, .. }, addr) = self.word("word", word, &stream)?;
        let (unsigned, signed, float) = choose("op", op, &ATOMICS)?;
        let chosen = match dtype.class {
            Class::Unsigned => Some(unsigned),
            Class::Signed => Some(signed),
            Class::Float => float,
            _ => None,
        };
        let op = chosen.filter(|_| dtype.size >= 4).ok_or_else(|| {
            PyTypeError::new_err(format!("word has dtype {dtype}, which has no atomic {op}"))
        })?;
        let width = if dtype.size == 4 { Width::Four } else { Width::Eight };
        let amo =
            Amo { op, width, operand: dtype.encode(&value)?, comparand: dtype.encode(&expected)? };
        let plan = stream.plan(&self.state, &[device], Some("it is an atomic"))?;
        let (context, place) = (self.context.get(), Place::at(rt, addr));
        let old = self.run(py, ("atomic", place.mapped(pe).is_some()), || {
            // SAFETY: the word is symmetric and aligned.
            plan.on_host(rt, || unsafe {
                match fetches {
                    true => context.fetch_atomic(place, amo, pe).map(Some),
                    false => context.atomic(place, amo, pe).map(|()| None),
                }
            })
        })?;
        old.map(|bits| dtype.decode(py, bits)).transpose()
    }

    /// `how` is "all", "any" or "test". Gives the word's index for "any", and 0 or 1 for "test".
    fn wait<'py>(
        &self,
        words: &Object<'py>,
        cmp: &str,
        value: Object<'py>,
        how: &str,
        timeout: Option<f64>,
        stream: Option<&Object<'py>>,
    ) -> PyResult<Option<usize>> {
        let (py, rt, timeout) = (words.py(), &*self.state.rt, duration(timeout)?);
        let stream = StreamArgument::new(py, stream);
        let operand = Operand::source("words", words, &stream)?;
        let (span, at) = (operand.span, operand.symmetric(rt)?);
        let (dtype, len) = (span.dtype, span.len());
        if !dtype.is_integer() {
            return Err(PyTypeError::new_err(format!("words has dtype {dtype}: use integers")));
        }
        let (cmp, value) = (choose("cmp", cmp, &COMPARISONS)?, dtype.encode(&value)?);
        let obstacle = (how != "all" || timeout.is_some()).then_some("it has a time-out");
        // The words are other PEs' to write, so the host need not wait for this PE's stream.
        let plan = match stream.plan_access(&self.state, &[span.device], obstacle)? {
            Plan::HostAfter(_) => Plan::Host,
            plan => plan,
        };
        let signed = dtype.class == Class::Signed;
        let words = Words { ep: rt, at, len, width: dtype.size, signed };
        let condition = Condition { cmp, value: &|_| value, skip: &|_| false, timeout };
        let on_host = || match how {
            "all" => words.wait_all(&condition).map(|()| None),
            "any" => words.wait_any(&condition),
            _ => words.test_all(&condition).map(|holds| Some(holds.into())),
        };
        let (address, number) = (span.address, dtype.number());
        let queued =
            WaitWords { words: address, values: 0, skip: 0, count: len, value, number, cmp };
        self.run(py, ("wait", how == "test" && span.kind() == MemoryKind::Host), || {
            // SAFETY: the words are in the GPU heap, which stays mapped.
            plan.run(rt, on_host, |queue| unsafe { queue.wait_all(queued) }.map(|()| None))
        })
    }

    fn fence(&self, py: Python<'_>) -> PyResult<()> {
        self.run(py, ("fence", !self.state.rt.proxy.is_active()), || self.context.get().fence())
    }

    fn quiet<'py>(&self, py: Python<'py>, stream: Option<&Object<'py>>) -> PyResult<()> {
        let rt = &*self.state.rt;
        let plan = StreamArgument::new(py, stream).plan_completion(&self.state)?;
        let on_host = || {
            self.context.get().quiet()?;
            if rt.gpu().is_some() { rt.quiet_all() } else { Ok(()) }
        };
        let is_quick = plan == Plan::Host && !rt.proxy.is_active();
        self.run(py, ("quiet", is_quick), || plan.run(rt, on_host, |queue| queue.quiet()))
    }
}
