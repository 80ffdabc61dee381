//! What a round finds out about the members: whether they agree, and the range of their values.

use bytemuck::{Pod, Zeroable};

use super::{Element, Tag};

/// Stands for no rank.
pub(super) const NOBODY: u64 = u64::MAX;

/// A member and its tag.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct MemberTag {
    pub rank: u64,
    pub tag: [u64; 3],
}

/// Covers a run of seats. It travels between leaders, ahead of their data.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Summary {
    /// The lowest rank, or the lowest that adds the elements' type to that one's tag.
    pub first: MemberTag,
    /// The lowest rank whose tag does not go with the first's, or `NOBODY`.
    pub differing: MemberTag,
    /// The lowest rank that refused the call, or `NOBODY`.
    pub refuser: u64,
    pub least: u64,
    pub most: u64,
    /// The bytes of data that come with it.
    pub len: u64,
}

impl Summary {
    pub fn of(rank: usize, tag: [u64; 3], refused: bool, value: u64) -> Self {
        let (first, differing) =
            (MemberTag { rank: rank as u64, tag }, MemberTag { rank: NOBODY, tag });
        Self {
            first,
            differing,
            refuser: if refused { first.rank } else { NOBODY },
            least: value,
            most: value,
            len: 0,
        }
    }

    /// Adds the run that follows this one.
    pub fn then(self, higher: Self) -> Self {
        let (mine, theirs) = (Tag(self.first.tag), Tag(higher.first.tag));
        let adds_type = mine != theirs && mine.element() == Element::DATA;
        let (first, differing) = match self.differing.rank {
            NOBODY if !mine.goes_with(theirs) => (self.first, higher.first),
            NOBODY if adds_type => (higher.first, higher.differing),
            NOBODY => (self.first, higher.differing),
            _ => (self.first, self.differing),
        };
        let (least, most) = (self.least.min(higher.least), self.most.max(higher.most));
        Self { first, differing, refuser: self.refuser.min(higher.refuser), least, most, ..self }
    }

    /// Whether all are in one call, so that their data can be merged.
    pub fn agrees(&self) -> bool {
        self.differing.rank == NOBODY
    }
}
