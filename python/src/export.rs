//! Lends a [`Memory`] to other libraries, by the buffer protocol and by DLPack. Each loan keeps the
//! allocation.

use std::ffi::{c_int, c_void};
use std::ptr::{null, null_mut};

use pyo3::exceptions::PyBufferError;
use pyo3::ffi;
use pyo3::prelude::*;

use crate::buffer::{FORMAT, FORTRAN, GET_BUFFER_SLOT, RawBuffer, SHAPE, STRIDES};
use crate::dlpack::{LEGACY, Legacy, Tensor, VERSIONED, Versioned};
use crate::memory::Memory;

/// A base class that gives a subclass of [`Memory`] the buffer protocol.
pub fn exporter(py: Python<'_>) -> PyResult<Bound<'_, PyAny>> {
    let mut slots = [
        ffi::PyType_Slot { slot: GET_BUFFER_SLOT, pfunc: get_buffer as *mut c_void },
        ffi::PyType_Slot { slot: 0, pfunc: null_mut() },
    ];
    let mut spec = ffi::PyType_Spec {
        name: c"oxshmem._native.Exporter".as_ptr(),
        basicsize: 0,
        itemsize: 0,
        flags: (ffi::Py_TPFLAGS_DEFAULT | ffi::Py_TPFLAGS_BASETYPE) as _,
        slots: slots.as_mut_ptr(),
    };
    // SAFETY: the call copies the slots, and the name is static.
    unsafe { Bound::from_owned_ptr_or_err(py, ffi::PyType_FromSpec(&mut spec)) }
}

unsafe extern "C" fn get_buffer(
    object: *mut ffi::PyObject,
    view: *mut RawBuffer,
    flags: c_int,
) -> c_int {
    // SAFETY: Python calls this with a live object and room for a view.
    Python::attach(|py| unsafe {
        (*view).obj = null_mut();
        match describe(Bound::from_borrowed_ptr(py, object), flags) {
            Ok(described) => {
                view.write(described);
                0
            }
            Err(error) => {
                error.restore(py);
                -1
            }
        }
    })
}

fn describe(object: Bound<'_, PyAny>, flags: c_int) -> PyResult<RawBuffer> {
    let memory = object.cast::<Memory>()?.get();
    let asks = |flag| flags & flag == flag;
    let refuse = |why: &str| Err(PyBufferError::new_err(why.to_owned()));
    if !memory.device.is_host() {
        return refuse("the array is on a GPU: share it by DLPack");
    }
    let format = memory.dtype.format();
    if asks(FORMAT) && format.is_none() {
        return refuse("the buffer protocol has no bfloat16: share the array by DLPack");
    }
    if asks(FORTRAN) && memory.shape.iter().filter(|extent| **extent > 1).count() > 1 {
        return refuse("the array is in C order");
    }
    Ok(RawBuffer {
        buf: memory.address as *mut c_void,
        len: memory.bytes as isize,
        itemsize: memory.dtype.size as isize,
        readonly: 0,
        ndim: if asks(SHAPE) { memory.shape.len() as c_int } else { 1 },
        format: format.filter(|_| asks(FORMAT)).map_or(null(), |format| format.as_ptr()),
        shape: if asks(SHAPE) { memory.shape.as_ptr() } else { null() },
        strides: if asks(STRIDES) { memory.strides.as_ptr() } else { null() },
        suboffsets: null(),
        internal: null_mut(),
        obj: object.into_ptr(),
    })
}

/// A DLPack structure, and what its pointers lead to. It holds no Python object, so any thread may
/// delete it.
#[repr(C)]
struct Loan<Header> {
    header: Header,
    memory: Memory,
    strides: Vec<i64>,
}

unsafe extern "C" fn delete<Header>(header: *mut c_void) {
    // SAFETY: the header starts a boxed loan, which its one owner deletes once.
    drop(unsafe { Box::from_raw(header.cast::<Loan<Header>>()) });
}

/// A consumer renames the capsule, and then deletes the loan itself.
unsafe extern "C" fn delete_unless_taken(capsule: *mut ffi::PyObject) {
    // SAFETY: the name tells the type of the loan.
    unsafe {
        if ffi::PyCapsule_IsValid(capsule, VERSIONED.as_ptr()) != 0 {
            delete::<Versioned>(ffi::PyCapsule_GetPointer(capsule, VERSIONED.as_ptr()));
        } else if ffi::PyCapsule_IsValid(capsule, LEGACY.as_ptr()) != 0 {
            delete::<Legacy>(ffi::PyCapsule_GetPointer(capsule, LEGACY.as_ptr()));
        }
    }
}

/// A DLPack capsule for `memory`.
#[pyfunction]
pub fn to_dlpack<'py>(memory: &Bound<'py, Memory>, versioned: bool) -> PyResult<Bound<'py, PyAny>> {
    let (py, memory) = (memory.py(), memory.get().clone());
    let size = memory.dtype.size;
    let strides = Vec::from_iter(memory.strides.iter().map(|bytes| *bytes as i64 / size as i64));
    let tensor = Tensor {
        data: memory.address as *mut c_void,
        device: memory.device,
        ndim: strides.len() as i32,
        code: memory.dtype.class as u8,
        bits: (8 * size) as u8,
        lanes: 1,
        shape: memory.shape.as_ptr().cast(),
        strides: strides.as_ptr(),
        byte_offset: 0,
    };
    let context = null_mut();
    let (loan, name): (*mut c_void, _) = if versioned {
        let header =
            Versioned { version: [1, 0], context, deleter: delete::<Versioned>, flags: 0, tensor };
        (Box::into_raw(Box::new(Loan { header, memory, strides })).cast(), VERSIONED)
    } else {
        let header = Legacy { tensor, context, deleter: delete::<Legacy> };
        (Box::into_raw(Box::new(Loan { header, memory, strides })).cast(), LEGACY)
    };
    // SAFETY: the name is static, and goes with the loan's type.
    unsafe {
        let capsule = ffi::PyCapsule_New(loan, name.as_ptr(), Some(delete_unless_taken));
        Bound::from_owned_ptr_or_err(py, capsule)
    }
}
