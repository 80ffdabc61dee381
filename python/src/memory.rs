//! A typed range of memory in C order, which keeps its allocation.

use std::sync::Arc;

use oxshmem::MemoryKind;
use oxshmem::sys::Addr;
use pyo3::exceptions::{PyIndexError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use crate::dlpack::Device;
use crate::dtype::DType;
use crate::error::exception;
use crate::state::State;

/// This PE's hold on an allocation. Dropping it waits for nobody.
pub struct Allocation {
    pub state: Arc<State>,
    pub addr: Addr,
    pub kind: MemoryKind,
}

impl Drop for Allocation {
    fn drop(&mut self) {
        match self.kind {
            // SAFETY: every array and loan of it has gone.
            MemoryKind::Host => unsafe { self.state.release(self.kind, self.addr) },
            _ => self.state.dropped_on_gpu.lock().push(self.addr),
        }
    }
}

/// The base class of `oxshmem.Array`.
#[pyclass(frozen, subclass, module = "oxshmem._native")]
#[derive(Clone)]
pub struct Memory {
    /// With it, the symmetric address of the first element. None for borrowed memory.
    owner: Option<(Arc<Allocation>, Addr)>,
    #[pyo3(get)]
    pub address: usize,
    #[pyo3(get, name = "nbytes")]
    pub bytes: usize,
    pub dtype: DType,
    pub device: Device,
    pub shape: Box<[isize]>,
    /// In bytes.
    pub strides: Box<[isize]>,
}

/// The size of an array, if its shape can be one's.
pub fn bytes_of(shape: &[isize], dtype: DType) -> PyResult<usize> {
    let grow = |bytes: isize, extent: &isize| bytes.checked_mul((*extent).max(1));
    if shape.iter().any(|extent| *extent < 0) {
        return Err(PyValueError::new_err(format!("the shape {shape:?} has a negative length")));
    }
    match shape.iter().try_fold(dtype.size as isize, grow) {
        Some(bytes) => Ok(if shape.contains(&0) { 0 } else { bytes as usize }),
        None => Err(PyValueError::new_err(format!("the shape {shape:?} is too large"))),
    }
}

impl Memory {
    fn unowned(address: usize, shape: Vec<isize>, dtype: DType, device: Device) -> PyResult<Self> {
        let bytes = bytes_of(&shape, dtype)?;
        let stride = |axis| shape[axis + 1..].iter().product::<isize>() * dtype.size as isize;
        let strides = (0..shape.len()).map(stride).collect();
        Ok(Self { owner: None, address, bytes, dtype, device, shape: shape.into(), strides })
    }

    /// The whole of an allocation, which has room for the shape.
    pub fn whole(allocation: Allocation, shape: Vec<isize>, dtype: DType) -> PyResult<Self> {
        let Allocation { ref state, addr, kind } = allocation;
        let device = state.gpu().filter(|_| kind == MemoryKind::Gpu).unwrap_or(Device::CPU);
        let memory = Self::unowned(state.rt.local_address(addr), shape, dtype, device)?;
        Ok(Self { owner: Some((Arc::new(allocation), addr)), ..memory })
    }
}

#[pymethods]
impl Memory {
    /// The part of `base` that starts `offset` bytes into it.
    #[new]
    fn new(base: &Self, offset: usize, shape: Vec<isize>, dtype: &str) -> PyResult<Self> {
        let (dtype, address) = (DType::named(dtype)?, base.address.wrapping_add(offset));
        let part = Self::unowned(address, shape, dtype, base.device)?;
        if offset.saturating_add(part.bytes) > base.bytes {
            return Err(PyIndexError::new_err("the view runs past the end of its array"));
        }
        if !address.is_multiple_of(dtype.size) {
            return Err(PyValueError::new_err(format!("the view is not aligned for {dtype}")));
        }
        let owner = base.owner.clone().map(|(allocation, addr)| (allocation, addr.after(offset)));
        Ok(Self { owner, ..part })
    }

    /// Memory that the caller keeps valid while this is in use.
    #[staticmethod]
    fn _borrowed(address: usize, len: isize, dtype: &str, device: (i32, i32)) -> PyResult<Self> {
        Self::unowned(address, vec![len], DType::named(dtype)?, Device(device.0, device.1))
    }

    /// The same part of `pe`'s copy, if this process maps that.
    fn _on(&self, pe: isize) -> PyResult<Option<Self>> {
        let Some((allocation, addr)) = &self.owner else { return Ok(None) };
        let state = &allocation.state;
        state.check_running()?;
        let pe = usize::try_from(pe).map_err(|_| negative_pe(pe))?;
        state.rt.check_pe(pe).map_err(exception)?;
        let mapped = state.rt.segment(*addr).mapped(addr.offset(), pe);
        Ok(mapped.map(|pointer| Self { address: pointer as usize, ..self.clone() }))
    }

    #[getter]
    fn shape<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, &self.shape)
    }

    #[getter]
    fn dtype(&self) -> &'static str {
        self.dtype.name()
    }

    #[getter]
    fn itemsize(&self) -> usize {
        self.dtype.size
    }

    fn __dlpack_device__(&self) -> (i32, i32) {
        (self.device.0, self.device.1)
    }
}

#[cold]
pub fn negative_pe(pe: isize) -> PyErr {
    PyValueError::new_err(format!("there is no PE {pe}: PEs are numbered from 0"))
}
