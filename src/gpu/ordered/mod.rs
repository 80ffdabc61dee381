//! Stream-ordered operations: puts, gets, waits and collectives that the host queues on a stream.
//! These methods check their handles, and pass addresses on to a [`Queue`](super::queue::Queue).

mod collectives;
mod graph;
mod transfers;
mod uneven;
mod waits;

pub use collectives::Operand;
pub use graph::Graph;
pub use transfers::OnGpu;
