//! How a team's members fall into nodes, as the kernel of `across.hip` sees it, and the layout of the
//! memory that goes with that.
//!
//! A member's *seat* is its index when all are listed node by node, and its *lane* is its index in its
//! node. `channel.hpp` explains the channels, their links and their meetings.

use std::collections::HashMap;

use bytemuck::{Pod, Zeroable};
use oxshmem_core::Result;
use oxshmem_core::segment::Addr;
use oxshmem_device::Gpu;
use oxshmem_proxy::FRAGMENT_BYTES;

/// How many windows of a collective can be under way at once.
pub(crate) const CHANNELS: usize = 4;
/// What a thread of the library's kernels loads or stores at once. Messages are cut at multiples of it.
pub(crate) const VECTOR_BYTES: usize = 16;
/// The most members in a node, and the most nodes.
const MOST_LANES: usize = 64;
const MOST_NODES: usize = 4096;
const PAGE: usize = 4096;

/// As in `channel.hpp`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Topology {
    /// In the team's scratch: the rank in each seat, and each node's first seat.
    ranks: usize,
    starts: usize,
    /// For each lane, how far that member's scratch lies after this one's.
    distances: usize,
    counts: usize,
    /// The flags of the node's meetings.
    flags: usize,
    staging: usize,
    /// Where kernels find the links' flags, after which come their slots.
    pub pinned: usize,
    /// The same as a symmetric address.
    address: u64,
    set_bytes: u32,
    pub slot_bytes: u32,
    slots_at: u32,
    pub nodes: u32,
    node: u32,
    lane: u32,
    /// The fewest members that a node has, and the most.
    pub narrowest: u32,
    pub widest: u32,
}

/// The ranks of each node of a team.
#[derive(PartialEq)]
pub(crate) struct Nodes(Vec<Vec<u32>>);

/// The share of a team's memory that one topology has. Each pair is a start and a size.
pub(super) struct Share {
    /// Zeroed, with [`scratch_bytes`].
    pub scratch: usize,
    pub staging: (usize, usize),
    pub links: (Addr, usize),
}

/// The scratch that one topology needs in a job of `pes`.
pub(super) fn scratch_bytes(pes: usize) -> usize {
    let words = (1 + 2 * CHANNELS) * pes.min(MOST_LANES);
    size_of::<u64>() * words + (size_of::<u32>() * (2 + CHANNELS) * (pes + 1)).next_multiple_of(8)
}

impl Nodes {
    /// `machines` names each rank's. The nodes are in the order of their lowest ranks.
    pub fn by_machine(machines: &[u32]) -> Self {
        let (mut numbers, mut nodes) = (HashMap::new(), Vec::<Vec<u32>>::new());
        for (rank, machine) in (0..).zip(machines) {
            let node = *numbers.entry(machine).or_insert(nodes.len());
            nodes.resize(numbers.len(), Vec::new());
            nodes[node].push(rank);
        }
        Self(nodes)
    }

    /// Each run of consecutive ranks on a machine counts as a node, so seats are ranks.
    pub fn by_run(machines: &[u32]) -> Self {
        let mut ranks = 0..;
        let runs = machines.chunk_by(|a, b| a == b);
        Self(runs.map(|run| ranks.by_ref().take(run.len()).collect()).collect())
    }

    /// The node and the lane of a member.
    pub fn find(&self, rank: u32) -> (u32, u32) {
        let in_node = |(node, ranks): (u32, &Vec<u32>)| {
            ranks.binary_search(&rank).ok().map(|lane| (node, lane as u32))
        };
        (0..).zip(&self.0).find_map(in_node).expect("it is a member")
    }

    /// Fills in the scratch for the member `rank`. `distance` gives that of a rank in its node. There is
    /// no topology for a team that is too large for its share.
    pub(super) fn write(
        &self,
        gpu: &Gpu,
        share: Share,
        rank: u32,
        distance: impl Fn(u32) -> isize,
    ) -> Result<Option<Topology>> {
        let (nodes, (node, lane)) = (self.0.len(), self.find(rank));
        let widths = self.0.iter().map(Vec::len);
        let (narrowest, widest) =
            (widths.clone().min().unwrap_or(1), widths.clone().max().unwrap_or(1));
        let slots_at = (2 * CHANNELS * nodes * size_of::<u64>()).next_multiple_of(PAGE);
        let slot_bytes = (share.links.1 - slots_at.min(share.links.1)) / (4 * CHANNELS * nodes);
        // A slot travels as one of the proxy's fragments.
        let slot_bytes = slot_bytes.min(FRAGMENT_BYTES) / 128 * 128;
        // A slot takes a vector of each member's partial result.
        if nodes > MOST_NODES || widest > MOST_LANES || slot_bytes < 2 * VECTOR_BYTES * widest {
            return Ok(None);
        }
        let starts =
            widths.scan(0, |end, width| Some(*end + width as u32).inspect(|new| *end = *new));
        let seats = Vec::from_iter(self.0.concat().into_iter().chain([0]).chain(starts));
        let far = Vec::from_iter(self.0[node as usize].iter().map(|rank| distance(*rank)));
        let distances = share.scratch + 2 * CHANNELS * widest * size_of::<u64>();
        let ranks = distances + size_of_val(&far[..]);
        let counts = ranks + size_of_val(&seats[..]);
        let table = [bytemuck::cast_slice::<_, u8>(&far), bytemuck::cast_slice(&seats)].concat();
        // SAFETY: the scratch has room for the flags, this table and the counts.
        unsafe { gpu.copy(distances, table.as_ptr().expose_provenance(), table.len()) }?;
        Ok(Some(Topology {
            ranks,
            starts: counts - (nodes + 1) * size_of::<u32>(),
            distances,
            counts,
            flags: share.scratch,
            staging: share.staging.0,
            pinned: 0,
            address: share.links.0.0,
            set_bytes: (share.staging.1 / (2 * CHANNELS) / VECTOR_BYTES * VECTOR_BYTES) as u32,
            slot_bytes: slot_bytes as u32,
            slots_at: slots_at as u32,
            nodes: nodes as u32,
            node,
            lane,
            narrowest: narrowest as u32,
            widest: widest as u32,
        }))
    }
}

impl Topology {
    /// Where its links' flags start, and their size.
    pub(super) fn link_flags(&self) -> (Addr, usize) {
        (Addr(self.address), self.slots_at as usize)
    }
}
