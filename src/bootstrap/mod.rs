//! Makes a process into a PE.
//!
//! [`join`] finds the process's rank ([`identity`]) and a way to the other ranks ([`launched`]), which
//! between hosts is MPI or [`tcp`]. It works out which PEs share the node ([`placement`]), and connects
//! to those ([`rendezvous`]). The resulting [`Node`] passes descriptors among them.

mod hash;
mod identity;
mod launched;
mod method;
mod node;
mod placement;
mod pmi;
mod pmix;
mod rendezvous;
mod socket;
mod store;
mod tcp;

use oxshmem_core::Result;
use oxshmem_core::settings::Settings;
use oxshmem_proxy::{Network, mpi};
use oxshmem_testing::own_test;

pub(crate) use hash::hash;
pub use identity::Identity;
pub use method::JoinMethod;
pub use node::Node;
pub use placement::Placement;
use placement::check_place;
use tcp::Meeting;
pub use tcp::{UniqueId, interface_address};

/// What a process has once it is a PE. There is a network if the job has several nodes.
pub(crate) type Joined = (Placement, Node, Option<Box<dyn Network>>);

/// Finds the other PEs.
pub(crate) fn join(method: JoinMethod, settings: &Settings) -> Result<Joined> {
    let (placement, network) = match method {
        JoinMethod::Network(network) => {
            launched::by_communicator("a communicator", network, settings)
        }
        JoinMethod::Token { rank, size, token } => {
            launched::on_machine("a token", check_place(rank, size)?, &token, settings)
        }
        JoinMethod::Id { rank, size, id } => launched::by_tcp(
            "a unique id",
            check_place(rank, size)?,
            &Meeting::Id(id, None),
            settings,
        ),
        JoinMethod::Environment => match Identity::detect()? {
            Some(mut identity) => {
                // Tests that one launcher starts run in parallel, and must not join each other's jobs.
                identity.token.iter_mut().for_each(|token| token.extend(own_test()));
                launched::place(&identity, settings)
            }
            // A launcher that we do not know may have started the program's own MPI.
            None if mpi::is_initialized() => {
                launched::by_communicator("MPI", mpi::start()?, settings)
            }
            None => launched::on_machine("no launcher", (0, 1), "", settings),
        },
    }?;
    let node = Node::connect(&placement, settings.join_timeout())?;
    Ok((placement, node, network))
}
