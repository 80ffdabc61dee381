//! The buffer protocol's C interface.
//!
//! It entered the stable ABI in Python 3.11, as 3.10 has it, so PyO3 declares it for no wheel that
//! also serves 3.10.

use std::ffi::{c_char, c_int, c_void};

use pyo3::ffi::PyObject;
use pyo3::prelude::*;

/// `Py_bf_getbuffer`.
pub const GET_BUFFER_SLOT: c_int = 1;
/// The `PyBUF_` flags of a request.
pub const FORMAT: c_int = 0x4;
pub const SHAPE: c_int = 0x8;
pub const STRIDES: c_int = 0x18;
pub const FORTRAN: c_int = 0x58;

/// `Py_buffer`.
#[repr(C)]
pub struct RawBuffer {
    pub buf: *mut c_void,
    pub obj: *mut PyObject,
    pub len: isize,
    pub itemsize: isize,
    pub readonly: c_int,
    pub ndim: c_int,
    pub format: *const c_char,
    pub shape: *const isize,
    pub strides: *const isize,
    pub suboffsets: *const isize,
    pub internal: *mut c_void,
}

unsafe extern "C" {
    fn PyObject_CheckBuffer(object: *mut PyObject) -> c_int;
    fn PyObject_GetBuffer(object: *mut PyObject, view: *mut RawBuffer, flags: c_int) -> c_int;
    fn PyBuffer_IsContiguous(view: *const RawBuffer, order: c_char) -> c_int;
    fn PyBuffer_Release(view: *mut RawBuffer);
}

/// An object's buffer, which stays in place while this lives. It is boxed, since it may point into
/// itself.
pub struct Buffer<'py> {
    pub raw: Box<RawBuffer>,
    _attached: Python<'py>,
}

impl<'py> Buffer<'py> {
    /// `None` if the object's type has no buffers.
    pub fn of(object: &Bound<'py, PyAny>) -> Option<PyResult<Self>> {
        // SAFETY: the thread is attached, and all zeros is a `RawBuffer`, which the call fills in.
        unsafe {
            (PyObject_CheckBuffer(object.as_ptr()) != 0).then(|| {
                let mut raw = Box::new(std::mem::zeroed());
                match PyObject_GetBuffer(object.as_ptr(), &mut *raw, STRIDES | FORMAT) {
                    0 => Ok(Self { raw, _attached: object.py() }),
                    _ => Err(PyErr::fetch(object.py())),
                }
            })
        }
    }

    pub fn is_contiguous(&self) -> bool {
        // SAFETY: the buffer is held.
        unsafe { PyBuffer_IsContiguous(&*self.raw, b'C' as c_char) != 0 }
    }

    pub fn format(&self) -> &[u8] {
        match self.raw.format {
            format if format.is_null() => b"B",
            // SAFETY: the text lives as long as the buffer is held.
            format => unsafe { std::ffi::CStr::from_ptr(format) }.to_bytes(),
        }
    }
}

impl Drop for Buffer<'_> {
    fn drop(&mut self) {
        // SAFETY: the buffer is held, and the thread is attached.
        unsafe { PyBuffer_Release(&mut *self.raw) }
    }
}
