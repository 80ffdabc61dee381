//! Collectives on a team whose members all map each other's GPU heaps: one launch of `eager.hip`,
//! or of `direct.hip` if the call is long and its buffers are symmetric.
//!
//! The blocks of both wait for other PEs. If the waiting blocks of several teams filled two GPUs in
//! different orders, neither could go on. So a launch takes only a part of the GPU, and on symmetric
//! buffers only the world's waits with more than a few blocks.

use oxshmem_core::Result;

use super::call::{Buffers, GatherArgs, KernelCall, ReductionArgs};
use super::eager::Eager;
use super::launch::Queue;
use super::number::Combining;
use crate::collectives::Element;
use crate::endpoint::gpu::team_handle::TeamHandle;

/// The most bytes that a member receives eagerly, if the direct kernels can take the call.
const EAGER_BYTES: usize = 3 << 19;
/// The same, and the most blocks, where many must not wait.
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
        let (eager_bytes, eager_blocks) =
            if waits_widely { (EAGER_BYTES, usize::MAX) } else { (FEW_EAGER_BYTES, FEW_BLOCKS) };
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
                    let grid = grid(buffers.bytes * call.parts(pes)[1] / pes * 2);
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
