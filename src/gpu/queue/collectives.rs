//! Collectives whose parts have one length.
//!
//! A team whose members map each other has [kernels of its own](super::mapped), and so has one
//! [that spans nodes](super::across). Anything else is one block that makes the device header's call.

use oxshmem_core::segment::MemoryKind;
use oxshmem_core::{Result, error};
use oxshmem_device::Grid;

use super::call::{Buffers, GatherArgs, KernelCall, ReductionArgs};
use super::launch::{ONE_WAVE, Queue};
use super::number::Combining;
use crate::collectives::{Element, Op};
use crate::endpoint::gpu::team_handle::TeamHandle;

/// A block with a thread for each word of `bytes`, if it can have so many.
pub(crate) fn one_block(bytes: usize) -> Grid {
    Grid::new(1, bytes.div_ceil(8).clamp(1, 1024).next_multiple_of(32) as u32)
}

impl Queue<'_> {
    /// Queues a team's sync or barrier, or the sync within another `call`.
    ///
    /// # Safety
    /// The team is of this job, and its scratch is as [`Queue`] says.
    pub unsafe fn sync(self, team: &TeamHandle, call: KernelCall) -> Result<()> {
        // SAFETY: these are the kernel's arguments.
        unsafe { self.launch(&self.kernels().sync, ONE_WAVE, &[team, &call, &true]) }
    }

    /// Whether the team's collectives take GPU memory that is not symmetric. All members get one answer.
    pub fn takes_any_memory(self, team: &TeamHandle) -> Result<bool> {
        let view = self.gpu.relay.as_ref().map(|relay| relay.view(team, false));
        Ok(view.transpose()?.flatten().is_some() || team.is_mapped())
    }

    /// Queues a broadcast, an fcollect or an alltoall. `kind` is `Host` if a buffer is in that heap.
    ///
    /// # Safety
    /// As for [`sync`](Self::sync), and the buffers have their [parts](KernelCall::parts).
    pub unsafe fn gather(
        self,
        (team, mut call): (&TeamHandle, KernelCall),
        (mut buffers, kind): (Buffers, MemoryKind),
        root: usize,
        element: Element,
    ) -> Result<()> {
        if root >= team.pes() {
            return Err(error!(
                InvalidPe,
                "the root is {root}, but the team has {} PEs", team.size
            ));
        }
        let bitwise = (Combining::of::<u8>(Op::Or)?, root);
        let in_place = buffers.are_in_place(team, call)?;
        // SAFETY: passed on to the caller.
        if unsafe { self.across((team, call), (buffers, kind), bitwise, element) }? {
            return Ok(());
        }
        if in_place && call == KernelCall::Collect {
            (call, buffers.source) = (KernelCall::CollectInPlace, buffers.dest);
        }
        // SAFETY: these are the kernel's arguments, and the caller vouches for the ranges.
        unsafe {
            self.collective((team, call), (buffers, kind), bitwise, |grid| {
                let args = GatherArgs(buffers, root as u32, call, element);
                self.launch(&self.kernels().gather, grid, &[team, &args])
            })
        }
    }

    /// Queues a reduction, a reduce-scatter or a scan.
    ///
    /// # Safety
    /// As for [`gather`](Self::gather).
    pub unsafe fn fold(
        self,
        (team, call): (&TeamHandle, KernelCall),
        (buffers, kind): (Buffers, MemoryKind),
        op: Combining,
    ) -> Result<()> {
        buffers.are_in_place(team, call)?;
        // SAFETY: passed on to the caller.
        if unsafe { self.across((team, call), (buffers, kind), (op, 0), Element::DATA) }? {
            return Ok(());
        }
        let args = ReductionArgs::new(buffers, call).expect("the call combines");
        // SAFETY: these are the kernel's arguments, and the caller vouches for the ranges.
        unsafe {
            self.collective((team, call), (buffers, kind), (op, 0), |grid| {
                self.launch(&self.kernels().reduce, grid, &[team, &args, &op])
            })
        }
    }

    /// Picks the kernels. `in_one_block` launches the device header's call.
    ///
    /// # Safety
    /// As for [`gather`](Self::gather).
    unsafe fn collective(
        self,
        (team, call): (&TeamHandle, KernelCall),
        (buffers, kind): (Buffers, MemoryKind),
        op_and_root: (Combining, usize),
        in_one_block: impl FnOnce(Grid) -> Result<()>,
    ) -> Result<()> {
        let [dest, source] = [buffers.dest, buffers.source].map(|address| {
            buffers.bytes == 0 || self.rt.segments.find(address, self.rt.me()).is_some()
        });
        // Only the header's calls check their arguments, and take every route.
        let is_checked = self.rt.settings.check == Some(true) && dest && source;
        if team.is_mapped() && kind == MemoryKind::Gpu && !is_checked {
            let buffers = (buffers, dest && source);
            // SAFETY: passed on to the caller.
            return unsafe { self.on_mapped_team((team, call), buffers, op_and_root) };
        }
        if !(dest && source) {
            let why = match kind {
                MemoryKind::Host => "the other buffer is in the host heap",
                _ => "the team's PEs do not all map each other's GPUs",
            };
            let name = if dest { "source" } else { "dest" };
            return Err(error!(InvalidArgument, "{name} must be symmetric, since {why}"));
        }
        in_one_block(one_block(buffers.bytes * team.pes()))
    }
}
