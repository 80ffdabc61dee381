//! The ways to join a job, and how the program's own all-gather becomes one.

use oxshmem_core::system::random_bytes;
use oxshmem_core::{Result, error};
use oxshmem_proxy::Network;

use super::placement::{check_place, this_host};
use super::tcp::UniqueId;

/// How a process learns its place in a job.
#[non_exhaustive]
pub enum JoinMethod {
    /// From its launcher, or alone if it has none.
    Environment,
    /// From a communicator.
    Network(Box<dyn Network>),
    /// From the program, on one machine.
    Token {
        /// This PE.
        rank: usize,
        /// How many PEs there are.
        size: usize,
        /// Text that they share.
        token: String,
    },
    /// From the program, on any hosts.
    Id {
        /// This PE.
        rank: usize,
        /// How many PEs there are.
        size: usize,
        /// The id that they share.
        id: UniqueId,
    },
}

impl JoinMethod {
    /// Collective: a token if all ranks are on one node, so that they need no network, and otherwise a
    /// unique id. `allgather` gives every rank's bytes in rank order, and is called at most twice.
    pub fn from_allgather(
        rank: usize,
        size: usize,
        mut allgather: impl FnMut(&[u8]) -> Result<Vec<u8>>,
    ) -> Result<Self> {
        check_place(rank, size)?;
        let mut gather = |mine: &[u8]| match allgather(mine)? {
            all if all.len() == size * mine.len() => Ok(all),
            all => Err(error!(
                InvalidArgument,
                "the all-gather gave {} bytes, and not {} from each of {size} ranks",
                all.len(),
                mine.len()
            )),
        };
        let [high, low]: [u64; 2] = bytemuck::cast(random_bytes::<16>()?);
        let mine = [rank as u64, this_host().1, high, low];
        let all = gather(bytemuck::bytes_of(&mine))?;
        let all: Vec<[u64; 4]> =
            all.chunks(size_of_val(&mine)).map(bytemuck::pod_read_unaligned).collect();
        if let Some((at, [given, ..])) = (0..).zip(&all).find(|(at, [given, ..])| at != given) {
            return Err(error!(
                InvalidArgument,
                "the all-gather puts rank {given} at position {at}: give each process its position as its rank"
            ));
        }
        let [_, first_host, high, low] = all[0];
        if all.iter().all(|[_, host, ..]| *host == first_host) {
            return Ok(Self::Token { rank, size, token: format!("{high:x} {low:x}") });
        }
        Ok(Self::Id { rank, size, id: UniqueId::shared(rank, UniqueId::new, gather)? })
    }
}
