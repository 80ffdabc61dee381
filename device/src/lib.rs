//! GPU runtimes, kernels and the device header of oxshmem.
//!
//! One interface, [`Gpu`], serves AMD (HSA and HIP) and NVIDIA (the CUDA driver). The runtimes are
//! loaded at run time, so a program that uses this crate starts on a machine that has neither.
//!
//! Every type works from any thread, and leaves that thread's current context or device as it was,
//! except where a call says otherwise.
//! Addresses that a GPU uses are plain `usize` values.
//!
//! # Beside a kernel that spins
//! A call that waits for the whole device deadlocks against a kernel that waits for the caller.
//! Those calls are [`Gpu::synchronize`], [`Gpu::load`], and dropping a buffer, a registration, a
//! [`DeviceProxy`] or a module. Streams, events, copies and launches never wait for other streams,
//! unless the runtime has put those in the same hardware queue. A [`Copier`] avoids that too.

mod amd;
mod backend;
#[cfg(test)]
mod bindings;
mod calls;
mod copier;
mod cuda;
mod device_proxy;
mod discovery;
mod gpu;
mod image;
mod info;
mod library;
mod memory;
mod module;
mod ranges;
mod stream;

pub use backend::Gpu;
pub use copier::{Copier, Direction};
pub use cuda::set_cuda_defaults;
pub use device_proxy::{DeviceProxy, Placement};
pub use discovery::{Compiled, Report, RuntimeReport, report};
pub use gpu::Selection;
pub use image::Image;
pub use info::{DmaBuf, GpuInfo, PointerInfo, PointerKind, Stall, Vendor};
pub use memory::{DeviceBuffer, PinnedBuffer, Registration};
pub use module::{Argument, Function, Global, Grid, Module};
pub use stream::{Event, Graph, Priority, Stream};

/// The library's own kernels: one [`Image`] for each `kernels/NAME.hip`, named in upper case.
pub mod kernels {
    include!(concat!(env!("OUT_DIR"), "/kernels.rs"));
}
