//! An array argument of any library, checked and held for the time of a call.

use oxshmem::MemoryKind;
use oxshmem::sys::{Addr, Local, Runtime};
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::buffer::Buffer;
use crate::dlpack::{self, Device};
use crate::dtype::DType;
use crate::memory::Memory;
use crate::stream::StreamArgument;

/// Elements in C order, with no gaps.
#[derive(Clone, Copy)]
pub struct Span {
    pub address: usize,
    pub bytes: usize,
    pub dtype: DType,
    pub device: Device,
}

impl Span {
    pub fn len(self) -> usize {
        self.bytes / self.dtype.size
    }

    pub fn pointer(self) -> *mut u8 {
        self.address as *mut u8
    }

    pub fn kind(self) -> MemoryKind {
        if self.device.is_host() { MemoryKind::Host } else { MemoryKind::Gpu }
    }

    pub fn local(self) -> Local {
        Local { ptr: self.pointer(), kind: self.kind() }
    }

    /// Its symmetric address, if it lies in this PE's part of a heap.
    pub fn find(self, rt: &Runtime) -> Option<Addr> {
        let (segment, offset) = rt.segments.find(self.address, rt.me())?;
        (offset + self.bytes <= segment.backed()).then(|| Addr::new(segment.id(), offset))
    }
}

/// An argument, whose memory stays valid while this lives.
pub struct Operand<'a, 'py> {
    pub span: Span,
    name: &'static str,
    object: &'a Bound<'py, PyAny>,
    is_read_only: bool,
    _buffer: Option<Buffer<'py>>,
    _capsule: Option<Bound<'py, PyAny>>,
}

impl<'a, 'py> Operand<'a, 'py> {
    /// The argument `name`, which the call reads.
    pub fn source(
        name: &'static str,
        object: &'a Bound<'py, PyAny>,
        stream: &StreamArgument<'_, 'py>,
    ) -> PyResult<Self> {
        let held = |span, is_read_only, _buffer, _capsule| {
            Ok(Self { span, name, object, is_read_only, _buffer, _capsule })
        };
        if let Ok(memory) = object.cast::<Memory>() {
            let &Memory { address, bytes, dtype, device, .. } = memory.get();
            return held(Span { address, bytes, dtype, device }, false, None, None);
        }
        let refusal = match Buffer::of(object) {
            Some(Ok(buffer)) => {
                let span = of_buffer(name, object, &buffer)?;
                return held(span, buffer.raw.readonly != 0, Some(buffer), None);
            }
            Some(Err(refusal)) => Some(refusal),
            None => None,
        };
        if !object.hasattr("__dlpack__")? {
            let kind = object.get_type().name()?;
            let text =
                format!("{name} is a {kind}: give an array with a buffer or with __dlpack__");
            return Err(refusal.unwrap_or_else(|| PyTypeError::new_err(text)));
        }
        let capsule = ask_for_capsule(object, stream)?;
        let (span, is_read_only) = of_capsule(name, object, &capsule)?;
        held(span, is_read_only, None, Some(capsule))
    }

    /// The argument `name`, which the call writes.
    pub fn dest(
        name: &'static str,
        object: &'a Bound<'py, PyAny>,
        stream: &StreamArgument<'_, 'py>,
    ) -> PyResult<Self> {
        let operand = Self::source(name, object, stream)?;
        if operand.is_read_only {
            return Err(PyValueError::new_err(format!("{name} is read-only")));
        }
        Ok(operand)
    }

    /// Its symmetric address. An empty array, whose pointer may be anything, gets that of any place.
    pub fn symmetric(&self, rt: &Runtime) -> PyResult<Addr> {
        let empty = (self.span.bytes == 0).then_some(Addr::new(oxshmem::sys::CONTROL_SEGMENT, 0));
        empty.or_else(|| self.span.find(rt)).ok_or_else(|| {
            PyValueError::new_err(format!(
                "{} is not symmetric: give an array from this world's zeros or empty, or a view of \
                 this PE's copy of one",
                self.name
            ))
        })
    }

    /// Refuses another dtype than `other`'s.
    pub fn check_dtype(&self, other: &Self) -> PyResult<()> {
        if self.span.dtype == other.span.dtype {
            return Ok(());
        }
        Err(PyTypeError::new_err(format!(
            "{} has dtype {}, but {} has {}",
            self.name, self.span.dtype, other.name, other.span.dtype
        )))
    }

    /// Refuses all but `times` as many elements as `other` has, of its dtype.
    pub fn check_holds(&self, times: usize, other: &Self) -> PyResult<()> {
        self.check_dtype(other)?;
        if Some(self.span.bytes) == other.span.bytes.checked_mul(times) {
            return Ok(());
        }
        Err(PyValueError::new_err(format!(
            "{} has shape {}, but needs {} elements to go with {} of shape {}",
            self.name,
            self.shape(),
            other.span.len().saturating_mul(times),
            other.name,
            other.shape()
        )))
    }

    pub fn shape(&self) -> String {
        let shape = self.object.getattr("shape").map(|shape| shape.to_string());
        shape.unwrap_or_else(|_| format!("({},)", self.span.len()))
    }
}

fn of_buffer(name: &str, object: &Bound<'_, PyAny>, buffer: &Buffer<'_>) -> PyResult<Span> {
    let dtype = DType::of_format(buffer.format(), buffer.raw.itemsize as usize);
    let len =
        buffer.is_contiguous().then(|| (buffer.raw.len / buffer.raw.itemsize.max(1)) as usize);
    checked(name, object, (buffer.raw.buf as usize, len), dtype, Device::CPU)
}

fn of_capsule(
    name: &str,
    object: &Bound<'_, PyAny>,
    capsule: &Bound<'_, PyAny>,
) -> PyResult<(Span, bool)> {
    let (tensor, is_read_only) = dlpack::read(capsule)?;
    let dtype = DType::of_dlpack(tensor.code, usize::from(tensor.bits / 8));
    let address = tensor.data as usize + tensor.byte_offset as usize;
    // SAFETY: the capsule is borrowed.
    let place = (address, unsafe { tensor.contiguous_len() });
    let span = checked(name, object, place, dtype.filter(|_| tensor.lanes == 1), tensor.device)?;
    Ok((span, is_read_only))
}

/// `len` is there if the array is contiguous, and `dtype` if it is one of ours.
fn checked(
    name: &str,
    object: &Bound<'_, PyAny>,
    (address, len): (usize, Option<usize>),
    dtype: Option<DType>,
    device: Device,
) -> PyResult<Span> {
    let Some(dtype) = dtype else {
        let theirs = object.getattr("dtype").or_else(|_| object.getattr("format"));
        let theirs = theirs.map_or("of its own".into(), |dtype| dtype.to_string());
        let ours = Vec::from_iter(DType::names()).join(", ");
        return Err(PyTypeError::new_err(format!("{name} has dtype {theirs}: use one of {ours}")));
    };
    let Some(len) = len else {
        let strides = object.getattr("strides").or_else(|_| object.call_method0("stride"));
        let strides = strides.map_or("with gaps".into(), |strides| strides.to_string());
        return Err(PyValueError::new_err(format!(
            "{name} has strides {strides}, and must be contiguous in C order"
        )));
    };
    if len > 0 && address & (dtype.number().size() - 1) != 0 {
        return Err(PyValueError::new_err(format!("{name} is not aligned for {dtype}")));
    }
    Ok(Span { address, bytes: len * dtype.size, dtype, device })
}

/// The producer orders its work on the array before what follows on the call's stream.
fn ask_for_capsule<'py>(
    object: &Bound<'py, PyAny>,
    stream: &StreamArgument<'_, 'py>,
) -> PyResult<Bound<'py, PyAny>> {
    let py = object.py();
    let (kind, number) = object.call_method0("__dlpack_device__")?.extract()?;
    let (device, options) = (Device(kind, number), PyDict::new(py));
    if !device.is_host() {
        // DLPack calls CUDA's default stream 1.
        options.set_item("stream", stream.handle(device)?.max((kind == Device::CUDA).into()))?;
    }
    options.set_item("max_version", (1, 0))?;
    match object.call_method("__dlpack__", (), Some(&options)) {
        // This is how DLPack has a consumer find a producer from before version 1.
        Err(error) if error.is_instance_of::<PyTypeError>(py) => {
            options.del_item("max_version")?;
            object.call_method("__dlpack__", (), Some(&options))
        }
        capsule => capsule,
    }
}
