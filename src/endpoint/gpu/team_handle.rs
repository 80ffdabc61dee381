//! A team as kernels see it, and the layout of its scratch memory in the GPU heap.
//!
//! The scratch holds, in order: the count of rounds, a copy of the handle, two sets of cells, a
//! staging area for longer messages, the list of members, and the plan from [`levels`]. A cell is
//! 16 bytes that carry one word from one member to another, along with the flag that shows its
//! arrival. Rounds alternate between the two sets.

use bytemuck::{Pod, Zeroable};
use oxshmem_core::Result;
use oxshmem_proxy::gpu::Service;

use super::levels;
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
    cells_each: u32,
    piece: u32,
}

/// The scratch opens with the count of rounds; then comes a copy of the handle.
const HANDLE_AT: usize = 128;
const CELLS_AT: usize = 256;
const CELL_BYTES: usize = 16;
/// The cells in each set, and the least and the most that one member gets of them.
const CELLS: usize = 2048;
const MIN_CELLS: usize = 2;
pub(crate) const MAX_CELLS: usize = 512;
/// The most cells for one member if the team spans nodes. The proxy delivers each cell separately,
/// so beyond this a copy is faster.
const MAX_PROXIED_CELLS: usize = 64;
const STAGING_BYTES: usize = 512 << 10;
const MAPPED_STAGING_BYTES: usize = 64 << 10;
/// A member's piece of the staging area is a multiple of this.
const PIECE_UNIT: usize = 16;

/// Where the parts of a team's scratch memory start, and its whole size.
#[derive(Clone, Copy)]
pub(crate) struct ScratchLayout {
    staging: usize,
    members: usize,
    plan: usize,
    pub bytes: usize,
}

impl ScratchLayout {
    /// For a job of `pes`. Only data that goes through the proxy is staged, so a team that is
    /// `mapped` gets a short staging area: it serves buffers in the host heap alone.
    pub fn new(pes: usize, mapped: bool) -> Self {
        let staging = CELLS_AT + 2 * CELL_BYTES * CELLS.max(MIN_CELLS * pes);
        let staging_bytes = if mapped { MAPPED_STAGING_BYTES } else { STAGING_BYTES };
        let members = staging + staging_bytes.max(PIECE_UNIT * pes);
        let plan = members + size_of::<i32>() * pes;
        Self { staging, members, plan, bytes: plan + size_of::<u32>() * levels::most_words(pes) }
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

    /// Fills in the zeroed scratch at `base`, for this PE as one of `members`.
    pub(crate) fn initialize(
        placement: &Placement,
        gpu: &oxshmem_device::Gpu,
        (base, layout): (usize, ScratchLayout),
        members: &[i32],
    ) -> Result<Self> {
        let (ScratchLayout { staging, members: list, plan, .. }, size) = (layout, members.len());
        let stride = members.get(1).map_or(0, |second| second - members[0]);
        let even = members.windows(2).all(|pair| pair[1] - pair[0] == stride);
        let rank = members.iter().position(|pe| *pe as usize == placement.me);
        let rank = rank.expect("a PE is in each team that it holds");
        let nodes = Vec::from_iter(members.iter().map(|pe| placement.leaders[*pe as usize]));
        let steps = levels::plan(&nodes, rank);
        let most_cells =
            if nodes.iter().all(|node| *node == nodes[0]) { MAX_CELLS } else { MAX_PROXIED_CELLS };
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
            piece: ((list - staging) / size / PIECE_UNIT * PIECE_UNIT) as u32,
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
