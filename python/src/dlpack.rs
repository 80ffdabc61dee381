//! DLPack's structures, as in `dlpack.h` 1.0, and the reading of a capsule.

use std::ffi::{CStr, c_void};

use pyo3::exceptions::PyTypeError;
use pyo3::ffi::{PyCapsule_GetPointer, PyCapsule_IsValid};
use pyo3::prelude::*;

/// The names of capsules that no consumer has taken.
pub const LEGACY: &CStr = c"dltensor";
pub const VERSIONED: &CStr = c"dltensor_versioned";

/// `DLDevice`: a type and a number.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(C)]
pub struct Device(pub i32, pub i32);

impl Device {
    pub const CPU: Self = Self(1, 0);
    pub const CUDA: i32 = 2;
    pub const ROCM: i32 = 10;

    /// Whether it is plain or pinned memory of the host.
    pub fn is_host(self) -> bool {
        matches!(self.0, 1 | 3 | 11)
    }
}

/// `DLTensor`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Tensor {
    pub data: *mut c_void,
    pub device: Device,
    pub ndim: i32,
    pub code: u8,
    pub bits: u8,
    pub lanes: u16,
    pub shape: *const i64,
    pub strides: *const i64,
    pub byte_offset: u64,
}

/// `DLManagedTensor`.
#[repr(C)]
pub struct Legacy {
    pub tensor: Tensor,
    pub context: *mut c_void,
    pub deleter: unsafe extern "C" fn(*mut c_void),
}

/// `DLManagedTensorVersioned`.
#[repr(C)]
pub struct Versioned {
    pub version: [u32; 2],
    pub context: *mut c_void,
    pub deleter: unsafe extern "C" fn(*mut c_void),
    pub flags: u64,
    pub tensor: Tensor,
}

/// The tensor in a capsule, and whether it is read-only. The capsule keeps it, and its memory.
pub fn read(capsule: &Bound<'_, PyAny>) -> PyResult<(Tensor, bool)> {
    // SAFETY: a capsule of either name points to that structure. Only its plain fields are read.
    unsafe {
        let content = |name: &CStr| {
            (PyCapsule_IsValid(capsule.as_ptr(), name.as_ptr()) != 0)
                .then(|| PyCapsule_GetPointer(capsule.as_ptr(), name.as_ptr()))
        };
        match (content(VERSIONED).map(<*mut c_void>::cast::<Versioned>), content(LEGACY)) {
            (Some(new), _) if (*new).version[0] == 1 => Ok(((*new).tensor, (*new).flags & 1 != 0)),
            (_, Some(old)) => Ok((*old.cast::<Tensor>(), false)),
            _ => Err(PyTypeError::new_err("__dlpack__ gave no capsule of DLPack 1")),
        }
    }
}

impl Tensor {
    /// The number of elements, if they lie in C order with no gaps.
    ///
    /// # Safety
    /// The tensor's capsule is alive.
    pub unsafe fn contiguous_len(&self) -> Option<usize> {
        let (mut len, mut is_packed) = (1, true);
        for axis in (0..self.ndim as usize).rev() {
            // SAFETY: the shape, and the strides if there are any, have an entry for each axis.
            unsafe {
                let extent = *self.shape.add(axis);
                is_packed &=
                    extent == 1 || self.strides.is_null() || *self.strides.add(axis) == len;
                len *= extent;
            }
        }
        (is_packed || len == 0).then_some(len as usize)
    }
}
