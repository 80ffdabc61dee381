//! Carries bytes between PEs: by shared memory within a node, and by a network between nodes.
//!
//! The layers above see only the traits in `traits.rs`. A build without MPI has the same `mpi`
//! functions, so that callers need no `cfg`.

mod by_node;
mod choice;
mod fabric;
#[cfg_attr(not(feature = "mpi"), path = "no_mpi.rs")]
pub mod mpi;
mod shm;
mod traits;

pub use by_node::Transports;
pub use choice::connect;
pub use fabric::connect as connect_fabric;
pub use shm::{MAILBOX_BYTES, ShmTransport};
#[cfg(test)]
pub use traits::Transport;
pub use traits::{
    Bootstrap, Buffers, Connection, Control, Domain, Envelope, Network, Pending, Registration,
    RmaAddress,
};
