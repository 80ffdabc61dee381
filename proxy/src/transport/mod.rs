//! Carries bytes between PEs: by shared memory within a node, and by a network between nodes.
//!
//! The layers above see only the traits in `traits.rs`.

mod by_node;
mod choice;
mod doorbell;
mod fabric;
pub mod mpi;
mod shm;
mod traits;

pub use by_node::Transports;
pub use choice::connect;
pub use doorbell::{Doorbell, NetworkDoorbell, Request, Ring, Ringer, ThreadState};
pub use fabric::connect as connect_fabric;
pub use shm::{MAILBOX_BYTES, ShmTransport, doorbell_name};
#[cfg(feature = "gpu")]
pub use traits::GpuRange;
pub use traits::{
    Bootstrap, Connection, Control, DescribeGpu, Domain, Envelope, Network, Pending, Registration,
    RmaAddress,
};
#[cfg(test)]
pub use traits::{Buffers, Transport};
