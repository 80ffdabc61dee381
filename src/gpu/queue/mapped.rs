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

/// The most bytes that a GPU receives eagerly, if the direct kernels can take the call. Beyond this,
/// passing through the buffer costs more than their syncs.
const EAGER_BYTES: usize = 15 << 18;
/// The same for a member, and the most blocks, where many must not wait.
const FEW_EAGER_BYTES: usize = 256 << 10;
const FEW_BLOCKS: usize = 8;
/// The direct kernels take no shorter part.
const LEAST_DIRECT_BYTES: usize = 64;

/// As in `direct.hip`.
#[derive(Clone, Copy)]
#[repr(C)]
struct Start {
    signature: u64,
    synced: bool,
}

impl Queue<'_> {
    /// A few large blocks with a thread for each vector of `bytes`, if they are enough. A short
    /// reduction, in which each block ends with a fence, is faster so.
    fn few_blocks(self, bytes: usize) -> Option<Grid> {
        let vectors = bytes.div_ceil(16).max(1);
        let threads = vectors.div_ceil(FEW_BLOCKS).next_multiple_of(64).clamp(128, 1024);
        let most = self.most_blocks().min(self.gpu.own_multiprocessors).min(2 * FEW_BLOCKS);
        let blocks = vectors.div_ceil(threads);
        (blocks <= most).then(|| Grid::new(blocks as u32, threads as u32))
    }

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
        let (eager_bytes, eager_blocks) = if waits_widely {
            (EAGER_BYTES / self.gpu.most_users, usize::MAX)
        } else {
            (FEW_EAGER_BYTES, FEW_BLOCKS)
        };
        let eager = Eager::new(team, call, buffers);
        let is_long = eager.passes > 1 || eager.received() > eager_bytes;
        // SAFETY: these are the kernels' arguments, and the caller vouches for the ranges.
        unsafe {
            if !(symmetric && is_long && buffers.bytes >= LEAST_DIRECT_BYTES) {
                return eager.queue(self, (op, root), eager_blocks);
            }
            let synced = !waits_widely;
            if synced {
                self.sync(team, call.in_kernels())?;
            }
            let start = Start { signature: buffers.signature(call, (op, root), false), synced };
            let (kernels, pes) = (self.kernels(), team.pes());
            // Each block has a cell in which it says that it has finished.
            let grid =
                |bytes: usize| self.waiting_grid(bytes.div_ceil(32), team.cells_each as usize);
            match ReductionArgs::new(buffers, call) {
                Some(fold) => {
                    let kernel = kernels.direct_fold.pick(pes, buffers.are_plain(call, op));
                    let slice = buffers.bytes * call.parts(pes)[1] / pes;
                    let few = self.few_blocks(slice).filter(|_| call == KernelCall::Reduce);
                    let grid = few.unwrap_or_else(|| grid(2 * slice));
                    self.launch(kernel, grid, &[team, &fold, &op, &start])
                }
                None => {
                    let gather = GatherArgs(buffers, root as u32, call, Element::DATA);
                    let grid = grid(buffers.bytes * call.parts(pes)[0]);
                    let kernel = match buffers.are_plain(call, op) {
                        true => &kernels.direct_gather_plain,
                        false => &kernels.direct_gather,
                    };
                    self.launch(kernel, grid, &[team, &gather, &start])
                }
            }
        }
    }
}
