//! A team as kernels see it, and the layout of its scratch memory in the GPU heap.
//!
//! The scratch holds, in order: the count of rounds, a copy of the handle, two sets of cells, the
//! eager buffer of a mapped team, a staging area for longer messages, the list of members, the
//! plan from [`levels`], and two of [`topology`]. A cell is 16 bytes that carry one word from one member to another, along
//! with the flag that shows its arrival. Rounds alternate between the two sets.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};
use oxshmem_core::Result;
use oxshmem_proxy::gpu::Service;

use super::levels;
use super::topology::{self, VECTOR_BYTES};
use crate::bootstrap::Placement;

/// What a kernel takes as an `oxshmem::Team`, as plain data for arrays and structs. All zeros is no team.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct TeamHandle {
    rounds: usize,
    cells: usize,
    staging: usize,
    members: usize,
    levels: usize,
    start: i32,
    stride: i32,
    pub(crate) size: u32,
    pub(crate) rank: u32,
    pub(crate) cells_each: u32,
    piece: u32,
}

/// The scratch opens with the count of rounds; then comes a copy of the handle.
const HANDLE_AT: usize = 128;
const CELLS_AT: usize = 256;
const CELL_BYTES: usize = 16;
/// The cells in each set, and the least and the most that one member gets of them.
const CELLS: usize = 2048;
const MIN_CELLS: usize = 2;
const MAX_CELLS: usize = 512;
/// The most cells for one member if the team spans nodes. The proxy delivers each cell separately,
/// so beyond this a copy is faster.
const MAX_PROXIED_CELLS: usize = 64;
const STAGING_BYTES: usize = 512 << 10;
const MAPPED_STAGING_BYTES: usize = 64 << 10;
/// As `most_members` in `node.hpp`.
const MAX_MAPPED_MEMBERS: usize = 128;
const EAGER_AT: usize = CELLS_AT + 2 * CELL_BYTES * CELLS;
/// What a long eager buffer adds to the scratch.
const LONG_EAGER_BYTES: usize = 8 << 20;

/// Where the parts of a team's scratch memory start, and its whole size.
#[derive(Clone, Copy)]
pub(crate) struct ScratchLayout {
    members: usize,
    plan: usize,
    pub bytes: usize,
    /// Whether every PE of the job maps the GPU heaps of its whole node.
    pub nodes_are_mapped: bool,
}

impl ScratchLayout {
    /// For a job of `pes`. Only data that goes through the proxy is staged, so a team that is
    /// `mapped` gets a short staging area: it serves buffers in the host heap alone.
    pub fn new(pes: usize, mapped: bool) -> Self {
        let staging = CELLS_AT + 2 * CELL_BYTES * CELLS.max(MIN_CELLS * pes);
        let staging_bytes = if mapped { MAPPED_STAGING_BYTES } else { STAGING_BYTES };
        let members = staging + staging_bytes.max(VECTOR_BYTES * pes);
        let plan = members + size_of::<i32>() * pes;
        let topologies = (plan + size_of::<u32>() * levels::most_words(pes)).next_multiple_of(8);
        let bytes = topologies + if mapped { 0 } else { 2 * topology::scratch_bytes(pes) };
        Self { members, plan, bytes, nodes_are_mapped: mapped }
    }

    /// Where the first or the second [`topology`] starts, in a job of `pes` that is not `mapped`.
    pub(super) fn topology(&self, index: usize, pes: usize) -> usize {
        self.bytes - (2 - index) * topology::scratch_bytes(pes)
    }

    /// The same with a long eager buffer, if a team can use one.
    pub fn lengthened(self) -> Self {
        let more = if self.nodes_are_mapped { LONG_EAGER_BYTES } else { 0 };
        let [members, plan, bytes] = [self.members, self.plan, self.bytes].map(|at| at + more);
        Self { members, plan, bytes, ..self }
    }

    /// How far apart the scratch of two teams lies in a pool.
    pub fn pitch(&self) -> usize {
        self.bytes.next_multiple_of(CELLS_AT)
    }
}

impl TeamHandle {
    /// How many PEs the team has.
    pub fn pes(&self) -> usize {
        self.size as usize
    }

    /// Whether its members are on one node and all map each other's GPU heaps. Its collectives on a
    /// stream then take any memory that kernels can reach. All members get the same answer.
    #[doc(hidden)]
    pub fn is_mapped(&self) -> bool {
        self.pes() <= MAX_MAPPED_MEMBERS && !self.eager_buffer().is_empty()
    }

    pub(crate) fn eager_buffer(&self) -> Range<usize> {
        self.rounds + EAGER_AT..self.staging
    }

    /// Where its scratch starts.
    pub(crate) fn scratch(&self) -> usize {
        self.rounds
    }

    pub(super) fn staging(&self) -> Range<usize> {
        self.staging..self.staging + self.piece as usize * self.pes()
    }

    /// The longest part that travels in cells.
    pub(crate) fn cell_bytes(&self) -> usize {
        self.cells_each as usize * size_of::<u64>()
    }

    /// A member's number in the job, if the members are evenly spaced.
    pub(crate) fn spaced_pe(&self, member: usize) -> Option<usize> {
        (self.members == 0).then(|| (self.start + member as i32 * self.stride) as usize)
    }

    pub(crate) fn is(&self, other: &Self) -> bool {
        self.rounds == other.rounds
    }

    /// Fills in the zeroed scratch at `base`, for this PE as one of `members`.
    pub(crate) fn initialize(
        placement: &Placement,
        gpu: &oxshmem_device::Gpu,
        (base, layout): (usize, ScratchLayout),
        members: &[i32],
    ) -> Result<Self> {
        let (ScratchLayout { members: list, plan, .. }, size) = (layout, members.len());
        let stride = members.get(1).map_or(0, |second| second - members[0]);
        let even = members.windows(2).all(|pair| pair[1] - pair[0] == stride);
        let rank = members.iter().position(|pe| *pe as usize == placement.me);
        let rank = rank.expect("a PE is in each team that it holds");
        let nodes = Vec::from_iter(members.iter().map(|pe| placement.leaders[*pe as usize]));
        let steps = levels::plan(&nodes, rank);
        let on_one_node = nodes.iter().all(|node| *node == nodes[0]);
        let most_cells = if on_one_node { MAX_CELLS } else { MAX_PROXIED_CELLS };
        let staging = if on_one_node && layout.nodes_are_mapped && size <= MAX_MAPPED_MEMBERS {
            list - ((list - EAGER_AT) / 2).min(STAGING_BYTES)
        } else {
            CELLS_AT + 2 * CELL_BYTES * CELLS.max(MIN_CELLS * size)
        };
        let handle = Self {
            rounds: base,
            cells: base + CELLS_AT,
            staging: base + staging,
            members: if even { 0 } else { base + list },
            levels: if steps.is_empty() { 0 } else { base + plan },
            start: members[0],
            stride,
            size: size as u32,
            rank: rank as u32,
            cells_each: (CELLS / size).clamp(MIN_CELLS, most_cells) as u32,
            piece: ((list - staging) / size / VECTOR_BYTES * VECTOR_BYTES) as u32,
        };
        for (at, bytes) in [
            (HANDLE_AT, bytemuck::bytes_of(&handle)),
            (list, bytemuck::cast_slice(members)),
            (plan, bytemuck::cast_slice(&steps)),
        ] {
            // SAFETY: the layout has room for each.
            unsafe { gpu.copy(base + at, bytes.as_ptr().expose_provenance(), bytes.len()) }?;
        }
        Ok(handle)
    }

    /// Fills in the scratch of the world team at `base`, and makes its handle visible to kernels.
    pub(crate) fn publish_world(
        placement: &Placement,
        gpu: &oxshmem_device::Gpu,
        service: &Service,
        (base, layout): (usize, ScratchLayout),
    ) -> Result<Self> {
        let members = Vec::from_iter(0..placement.pes() as i32);
        let handle = Self::initialize(placement, gpu, (base, layout), &members)?;
        service.set_team(0, bytemuck::cast(handle))?;
        service.set_teams(base + HANDLE_AT).map(|()| handle)
    }
}
