//! The runtime's errors as Python's exceptions.

use oxshmem::ErrorKind;
use pyo3::exceptions::{PyIndexError, PyMemoryError, PyRuntimeError, PyTimeoutError, PyValueError};
use pyo3::prelude::*;

pyo3::create_exception!(oxshmem, Error, PyRuntimeError, "A failure of the job or of the machine.");

/// The exception that stands for `error`.
pub fn exception(error: oxshmem::Error) -> PyErr {
    let text = error.to_string();
    match error.kind() {
        ErrorKind::InvalidPe | ErrorKind::InvalidArgument => PyValueError::new_err(text),
        ErrorKind::OutOfBounds => PyIndexError::new_err(text),
        ErrorKind::OutOfMemory => PyMemoryError::new_err(text),
        ErrorKind::TimedOut => PyTimeoutError::new_err(text),
        _ => Error::new_err(text),
    }
}

pub fn no_gpu() -> PyErr {
    Error::new_err("the job has opened no GPU: first make an array with device=\"gpu\"")
}

/// The value that `name` stands for in `table`. `what` names the argument.
pub fn choose<T: Copy>(what: &str, name: &str, table: &[(&str, T)]) -> PyResult<T> {
    let found = table.iter().find(|(known, _)| *known == name);
    found.map(|(_, value)| *value).ok_or_else(|| {
        let known = Vec::from_iter(table.iter().map(|(known, _)| *known)).join(", ");
        PyValueError::new_err(format!("{what} is {name:?}, which is none of: {known}"))
    })
}
