//! Makes a process into a PE.
//!
//! [`join`] finds the process's rank ([`identity`]), works out which PEs share its node
//! ([`placement`]), and connects it to those ([`rendezvous`]). The resulting [`Node`] passes
//! descriptors among them.

mod identity;
mod node;
mod placement;
mod rendezvous;
mod socket;
mod token;

use std::time::Duration;

use oxshmem_core::settings::Settings;
use oxshmem_core::{Result, error};
use oxshmem_proxy::{Network, mpi};

pub use identity::Identity;
pub use node::Node;
pub use placement::Placement;
pub(crate) use token::{hash, random_token};

/// How a process learns its place in a job.
#[non_exhaustive]
pub enum JoinMethod {
    /// From its launcher, or alone if it has none.
    Environment,
    /// From a communicator.
    Network(Box<dyn Network>),
    /// From the program.
    Token {
        /// This PE.
        rank: usize,
        /// How many PEs there are.
        size: usize,
        /// Text that they share.
        token: String,
    },
}

/// Where the PEs are, this PE's node, and the network if there are other nodes.
pub(crate) type Joined = (Placement, Node, Option<Box<dyn Network>>);

/// Finds the other PEs.
pub(crate) fn join(method: JoinMethod, settings: &Settings) -> Result<Joined> {
    let per_node = settings.pes_per_node;
    let (placement, network) = match method {
        JoinMethod::Network(network) => Placement::networked(network, "a communicator", per_node),
        JoinMethod::Token { rank, size, .. } if rank >= size => {
            Err(error!(InvalidPe, "rank {rank} is not below the job's size, {size}"))
        }
        JoinMethod::Token { rank, size, token } => {
            Placement::launched(Identity::given("a token", (rank, size), token), per_node)
        }
        JoinMethod::Environment => match Identity::detect()? {
            Some(identity) => Placement::launched(identity, per_node),
            // A launcher that we do not know may have started the program's own MPI.
            None if mpi::is_initialized() => Placement::networked(mpi::start()?, "MPI", per_node),
            None => {
                Placement::launched(Identity::given("no launcher", (0, 1), String::new()), per_node)
            }
        },
    }?;
    let node = Node::connect(&placement, settings.join_seconds.unwrap_or(Duration::from_secs(60)))?;
    Ok((placement, node, network))
}
