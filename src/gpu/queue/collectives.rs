//! Collectives whose parts have one length.
//!
//! A short one is a kernel of one block. A long one is three kernels: a team sync, a grid that
//! moves the data, and another sync.

use std::ops::Range;

use oxshmem_core::segment::MemoryKind;
use oxshmem_core::{Result, error};
use oxshmem_device::{Argument, Function, Grid};
use oxshmem_proxy::gpu::IN_PLACE_RULE;

use super::launch::{ONE_WAVE, Queue};
use super::number::Combining;
use crate::collectives::Element;
use crate::endpoint::gpu::team_handle::{MAX_CELLS, TeamHandle};

/// A collective. The first are numbered as `Call` in `layout.hpp`.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
#[allow(missing_docs, reason = "the names say it")]
pub enum KernelCall {
    Sync = 13,
    Barrier,
    Broadcast,
    Collect,
    Alltoall,
    Reduce,
    ReduceScatter,
    Scan,
    CollectInPlace = 22,
    /// Kernels know it as a `Scan`.
    ExclusiveScan,
}

impl KernelCall {
    /// How many parts it writes and reads, in a team of `pes`.
    pub fn parts(self, pes: usize) -> [usize; 2] {
        [Self::Collect, Self::ReduceScatter]
            .map(|many| if self == many || self == Self::Alltoall { pes } else { 1 })
    }
}

/// As in `reduce.hpp`.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
enum Fold {
    Reduce,
    Scatter,
    Inclusive,
    Exclusive,
}

/// What `Gather` and `Reduction` both start with.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Buffers {
    /// This PE's address of the destination.
    pub dest: usize,
    /// And of the source.
    pub source: usize,
    /// The size of one part.
    pub bytes: usize,
}

impl Buffers {
    /// Gives whether they are in place, and refuses any other overlap.
    fn are_in_place(self, team: &TeamHandle, call: KernelCall) -> Result<bool> {
        let (Self { dest, source, bytes }, [written, read]) = (self, call.parts(team.pes()));
        let own = bytes * team.rank as usize;
        let in_place = match (written, read) {
            (1, 1) => dest == source,
            (_, 1) => source == dest + own,
            (1, _) => dest == source + own,
            _ => false,
        };
        let overlaps = overlap(&(dest..dest + written * bytes), &(source..source + read * bytes));
        if overlaps && !in_place {
            return Err(error!(InvalidArgument, "dest and source overlap; {IN_PLACE_RULE}"));
        }
        Ok(overlaps)
    }
}

/// As in `gather.hpp`: the root, the call and the type follow the buffers.
#[derive(Clone, Copy)]
#[repr(C)]
struct GatherArgs(Buffers, u32, KernelCall, Element);

/// As in `reduce.hpp`.
#[derive(Clone, Copy)]
#[repr(C)]
struct ReductionArgs(Buffers, Fold);

/// Above this many bytes from all members together, three kernels are faster than one block.
const ONE_BLOCK_BYTES: usize = 256 << 10;
/// The longest part that one block may send in the team's cells, a word in each, and so with a
/// single sync.
const MAX_CELL_BYTES: usize = MAX_CELLS * size_of::<u64>();

/// A block with a thread for each word of `bytes`, if it can have so many.
pub(crate) fn one_block(bytes: usize) -> Grid {
    Grid::new(1, bytes.div_ceil(8).clamp(1, 1024).next_multiple_of(32) as u32)
}

pub(crate) fn overlap(a: &Range<usize>, b: &Range<usize>) -> bool {
    a.start.max(b.start) < a.end.min(b.end)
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

    /// Queues a broadcast, an fcollect or an alltoall. `kind` is `Gpu` if both buffers are.
    ///
    /// # Safety
    /// As for [`sync`](Self::sync), and the buffers are symmetric and have their [parts](KernelCall::parts).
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
        if buffers.are_in_place(team, call)? && call == KernelCall::Collect {
            (call, buffers.source) = (KernelCall::CollectInPlace, buffers.dest);
        }
        let (kernels, args) = (self.kernels(), GatherArgs(buffers, root as u32, call, element));
        let long = (&kernels.gather_copies, self.spread(buffers.bytes, 64));
        // SAFETY: these are both kernels' arguments, and the caller vouches for the ranges.
        unsafe {
            self.collective((team, call), (buffers, kind), &kernels.gather, long, &[team, &args])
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
        let (call, fold) = match call {
            KernelCall::ReduceScatter => (call, Fold::Scatter),
            KernelCall::Scan => (call, Fold::Inclusive),
            KernelCall::ExclusiveScan => (KernelCall::Scan, Fold::Exclusive),
            _ => (call, Fold::Reduce),
        };
        let (kernels, args, pes) = (self.kernels(), ReductionArgs(buffers, fold), team.pes());
        let long =
            (&kernels.reduce_slice, self.spread(buffers.bytes * call.parts(pes)[1] / pes, 32));
        // SAFETY: these are both kernels' arguments, and the caller vouches for the ranges.
        unsafe {
            self.collective(
                (team, call),
                (buffers, kind),
                &kernels.reduce,
                long,
                &[team, &args, &op],
            )
        }
    }

    /// # Safety
    /// As for [`launch`](Self::launch), with either kernel.
    unsafe fn collective(
        self,
        (team, call): (&TeamHandle, KernelCall),
        (buffers, kind): (Buffers, MemoryKind),
        short: &Function,
        (long, grid): (&Function, Grid),
        arguments: &[&dyn Argument],
    ) -> Result<()> {
        let bytes = buffers.bytes * team.pes();
        // For a part too long for the cells both ways sync twice, so members need not choose alike.
        let is_long = bytes > ONE_BLOCK_BYTES && buffers.bytes > MAX_CELL_BYTES;
        // SAFETY: passed on to the caller.
        unsafe {
            if !(is_long && kind == MemoryKind::Gpu && self.gpu.service.maps_every_pe()) {
                return self.launch(short, one_block(bytes), arguments);
            }
            self.sync(team, call)?;
            self.launch(long, grid, arguments)?;
            self.sync(team, call)
        }
    }
}
