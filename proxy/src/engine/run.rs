//! Tells which operations of a relaxed context may overtake those before them.

use oxshmem_core::atomic::AtomicOp;

use crate::protocol::RemoteOp;

/// Names consecutive puts, gets, or adds that fetch nothing, with no fence between them. A relaxed
/// context may reorder them among themselves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Run(pub u64);

impl Run {
    /// What an operation that keeps its order belongs to.
    pub const NONE: Self = Self(0);

    /// The run of `op` on a context that has had so many `fences`, which is `None` unless it is relaxed.
    #[inline(always)]
    pub fn of(op: &RemoteOp, fences: Option<u64>) -> Self {
        match op {
            RemoteOp::Put { .. } => Self::of_puts(fences),
            RemoteOp::Get { .. } => Self::new(2, fences),
            RemoteOp::Atomic { amo, result: None, .. } if amo.op == AtomicOp::Add => {
                Self::new(3, fences)
            }
            _ => Self::NONE,
        }
    }

    #[inline(always)]
    pub fn of_puts(fences: Option<u64>) -> Self {
        Self::new(1, fences)
    }

    #[inline(always)]
    fn new(kind: u64, fences: Option<u64>) -> Self {
        fences.map_or(Self::NONE, |fences| Self(fences << 2 | kind))
    }

    /// Whether an operation of this run is unordered after one of the run `last`.
    #[inline(always)]
    pub fn continues(self, last: Self) -> bool {
        self != Self::NONE && self == last
    }
}
