//! The host's side of kernels, which share pinned memory with the proxy (`layout.rs`).
//!
//! A kernel that cannot reach a PE writes a command into a ring, and `ring_reader.rs` submits it to
//! the engine. In the other direction, `inbox.rs` has this GPU execute the stores and atomics that
//! others aim at its memory. `table.rs` tells kernels where the heaps are, and [`Service`] sets it
//! all up.

mod command;
mod helpers;
mod inbox;
mod layout;
mod names;
mod rdma;
mod refusal;
pub mod ring;
mod ring_reader;
mod service;
mod service_kernel;
mod shared;
mod table;
mod waits;

pub use layout::{Context, TEAM_NUMBERS, TeamEntry};
pub use names::name_wrappers;
pub use rdma::offer_heap;
pub use refusal::IN_PLACE_RULE;
pub use ring_reader::Exit;
pub use service::Service;
pub use table::Checker;
pub use waits::KernelWait;
