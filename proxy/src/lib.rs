//! Reverse offload for oxshmem: carries out the operations that are not a plain load or store.
//!
//! The operations of one [context](ContextId) on one target PE are a *flow*. The origin's [`Proxy`] batches a
//! flow's [`RemoteOp`]s into messages, a transport carries them, and the target's proxy executes them in
//! order, on host memory or through a GPU. Each folder uses only those after it:
//!
//! | folder | its job |
//! |---|---|
//! | `gpu` | reads kernels' requests, and reaches a real GPU's memory |
//! | `engine` | batches, orders and completes operations, and serves those of other PEs |
//! | `transfer` | moves data in order, in fragments, with staging for GPU memory |
//! | `transport` | carries bytes between PEs: the traits, shared memory, MPI and libfabric |
//! | `protocol` | operations, and their format in messages |
//! | `host_memory` | loads, stores and fences that tests can redirect to a model checker |
//!
//! Programs use the `oxshmem` crate; this one makes no promise of stability.

mod engine;
#[cfg(feature = "gpu")]
pub mod gpu;
mod host_memory;
mod protocol;
mod transfer;
mod transport;

pub use engine::{Activity, Attending, Call, Config, Proxy, RequestSource, Submitter, Ticket};
pub use protocol::{
    ALL_CONTEXTS, ContextId, EACH_BYTES, Each, EachOp, FRAGMENT_BYTES, INDEX_BYTES, INLINE_BYTES,
    Local, MAX_CONTEXTS, RemoteOp,
};
pub use transfer::{GpuAction, GpuMemory, GpuOp, STAGING_BYTES};
pub use transport::{
    Bootstrap, Connection, Control, MAILBOX_BYTES, Network, NetworkDoorbell, connect,
    connect_fabric, mpi,
};
