//! Collectives on a team whose members all map each other's GPU heaps: one launch of `eager.hip`,
//! or of `direct.hip` if the call is long and its buffers are symmetric.
//!
//! The blocks of both wait for other PEs. If the waiting blocks of several teams filled two GPUs in
//! different orders, neither could go on. So a launch takes only a part of the GPU, and on symmetric
//! buffers only the world's waits with more than a few blocks.

use oxshmem_core::Result;
use oxshmem_device::Grid;

use super::call::{Buffers, GatherArgs, KernelCall, ReductionArgs};
use super::eager::Eager;
use super::launch::Queue;
use super::number::Combining;
use crate::collectives::Element;
use crate::endpoint::gpu::team_handle::TeamHandle;

/// Enough to fill the links of a card.
const MOST_BLOCKS: usize = 64;
/// The most bytes that a member receives for each block before the direct kernels are faster.
const EAGER_BYTES_A_BLOCK: usize = 32 << 10;
const FEW_BLOCKS: usize = 8;
/// The direct kernels take no shorter part.
const LEAST_DIRECT_BYTES: usize = 64;

impl Queue<'_> {
    /// `symmetric` says whether the members can reach each other's buffers.
    ///
    /// # Safety
    /// As for [`gather`](Self::gather), and the team is mapped.
    pub(super) unsafe fn on_mapped_team(
        self,
        (team, call): (&TeamHandle, KernelCall),
        (buffers, symmetric): (Buffers, bool),
        (op, root): (Combining, usize),
    ) -> Result<()> {
        let waits_widely = !symmetric || team.is(&self.gpu.world_team);
        let waiting_blocks = if waits_widely { MOST_BLOCKS } else { FEW_BLOCKS };
        let blocks = self.most_blocks().min(self.gpu.own_multiprocessors).min(MOST_BLOCKS);
        let eager = Eager::new(team, call, buffers);
        let is_long = eager.passes > 1 || eager.received() > waiting_blocks * EAGER_BYTES_A_BLOCK;
        // SAFETY: these are the kernels' arguments, and the caller vouches for the ranges.
        unsafe {
            if !(symmetric && is_long && buffers.bytes >= LEAST_DIRECT_BYTES) {
                let moving = blocks.min(waiting_blocks).min(self.most_blocks() - 1).max(1);
                return eager.queue(self, (op, root), moving);
            }
            let synced = !waits_widely;
            if synced {
                self.sync(team, call.in_kernels())?;
            }
            let (kernels, pes) = (self.kernels(), team.pes());
            let grid = |bytes: usize| {
                let threads = (bytes / 32 / blocks).next_multiple_of(64).clamp(256, 1024);
                Grid::new(bytes.div_ceil(32 * threads).min(blocks) as u32, threads as u32)
            };
            match ReductionArgs::new(buffers, call) {
                Some(fold) => {
                    let kernel = kernels.direct_fold.pick(pes, buffers.are_plain(call, op));
                    let grid = grid(buffers.bytes * call.parts(pes)[1]);
                    self.launch(kernel, grid, &[team, &fold, &op, &synced])
                }
                None => {
                    let gather = GatherArgs(buffers, root as u32, call, Element::DATA);
                    let grid = grid(buffers.bytes * call.parts(pes)[0]);
                    self.launch(&kernels.direct_gather, grid, &[team, &gather, &synced])
                }
            }
        }
    }
}
