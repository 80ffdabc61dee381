//! What names a collective and its buffers to the kernels.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;

use oxshmem_core::{Result, error};
use oxshmem_proxy::gpu::IN_PLACE_RULE;

use super::number::Combining;
use crate::collectives::Element;
use crate::endpoint::gpu::team_handle::TeamHandle;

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
        match self {
            Self::Collect => [pes, 1],
            Self::ReduceScatter => [1, pes],
            Self::Alltoall | Self::CollectInPlace => [pes, pes],
            _ => [1, 1],
        }
    }

    pub(super) fn in_kernels(self) -> Self {
        if self == Self::ExclusiveScan { Self::Scan } else { self }
    }

    pub(super) fn is_scan(self) -> bool {
        self.in_kernels() == Self::Scan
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
    pub(super) fn are_in_place(self, team: &TeamHandle, call: KernelCall) -> Result<bool> {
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

    /// A hash of the arguments that all members give alike, which the kernels compare.
    pub(super) fn signature(self, call: KernelCall, how: (Combining, usize), eager: bool) -> u64 {
        let (mut hasher, (op, root)) = (DefaultHasher::new(), how);
        (call as u8, self.bytes, op.operation(), root, eager).hash(&mut hasher);
        hasher.finish()
    }

    /// Whether the call suits a `Batch` of several vectors, in `node.hpp`.
    pub(super) fn are_plain(self, call: KernelCall, op: Combining) -> bool {
        (self.dest | self.source | self.bytes).is_multiple_of(16)
            && op.is_common()
            && !call.is_scan()
    }
}

/// As in `gather.hpp`: the root, the call and the type follow the buffers.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct GatherArgs(pub Buffers, pub u32, pub KernelCall, pub Element);

/// As in `reduce.hpp`.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct ReductionArgs(Buffers, Fold);

impl ReductionArgs {
    /// `None` if `call` only moves data.
    pub fn new(buffers: Buffers, call: KernelCall) -> Option<Self> {
        let fold = match call {
            KernelCall::Reduce => Fold::Reduce,
            KernelCall::ReduceScatter => Fold::Scatter,
            KernelCall::Scan => Fold::Inclusive,
            KernelCall::ExclusiveScan => Fold::Exclusive,
            _ => return None,
        };
        Some(Self(buffers, fold))
    }
}

pub(crate) fn overlap(a: &Range<usize>, b: &Range<usize>) -> bool {
    a.start.max(b.start) < a.end.min(b.end)
}
