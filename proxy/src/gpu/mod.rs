//! The host's side of kernels: their rings, the GPU's inbox, and the tables that they read.

mod command;
mod errand;
mod helpers;
mod inbox;
mod layout;
mod refusal;
pub mod ring;
mod service;
mod source;
mod table;
mod waits;

pub use layout::Context;
pub use service::{Checker, Service};
pub use waits::KernelWait;
