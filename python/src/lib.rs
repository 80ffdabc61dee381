//! `oxshmem._native`: the runtime's calls, with their arguments taken from Python objects and checked.
//!
//! The typed Python in `python/oxshmem` is the public interface, and `_native.pyi` there describes
//! this module. Nothing here uses the safe Rust API, so the contract of [`oxshmem::sys`] holds.

// A test program would have no interpreter to link.
#![cfg(not(test))]

mod buffer;
mod collectives;
mod dlpack;
mod dtype;
mod error;
mod export;
mod job;
mod memory;
mod operand;
mod rma;
mod state;
mod stream;
mod symmetric;
mod watchdog;

use pyo3::prelude::*;

#[pymodule(name = "_native")]
fn native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    let py = module.py();
    module.add_class::<job::Job>()?;
    module.add_class::<collectives::Team>()?;
    module.add_class::<rma::Context>()?;
    module.add_class::<memory::Memory>()?;
    module.add_function(wrap_pyfunction!(export::to_dlpack, module)?)?;
    module.add("Exporter", export::exporter(py)?)?;
    module.add("Error", py.get_type::<error::Error>())?;
    module.add("DTYPES", Vec::from_iter(dtype::DType::names()))?;
    module.add("SYMMETRIC_CALLS", &raw const symmetric::CALLS as usize)?;
    module.add("__version__", env!("CARGO_PKG_VERSION"))
}
