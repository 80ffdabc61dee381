//! Connects a job across hosts without MPI.
//!
//! Each PE claims its rank at a [`directory`], which it finds by a [`UniqueId`] or by the name of PE 0's
//! host, and learns where its parent listens. The PEs then form a [`tree`] of TCP connections, at most 33
//! each. That carries the job's all-gathers and control messages, and shows when a PE or a host has died.
//! Every connection proves the job's secret, and is encrypted ([`link`]). The proxy's data never goes here.

mod call;
mod directory;
mod gate;
mod id;
mod joining;
mod link;
mod liveness;
mod meeting;
mod network;
mod secret;
mod shape;
mod socket;
#[cfg(test)]
mod tests;
mod tree;

pub use id::UniqueId;
pub use joining::join;
pub use meeting::{FirstHost, Meeting, loopback};
pub use socket::interface_address;
