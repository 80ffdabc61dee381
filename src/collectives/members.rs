//! Who is in a group.

use std::sync::Arc;

/// The PEs of a group, by rank.
#[derive(Clone, Debug)]
pub struct Members {
    pes: Arc<[u32]>,
    /// The ranks in the order of their PEs. Empty if the PEs ascend, as they do in most groups.
    by_pe: Box<[u32]>,
}

impl Members {
    pub(super) fn new(pes: impl IntoIterator<Item = usize>) -> Self {
        let pes: Arc<[u32]> = pes.into_iter().map(|pe| pe as u32).collect();
        let mut by_pe: Box<[u32]> =
            (0..if pes.is_sorted() { 0 } else { pes.len() as u32 }).collect();
        by_pe.sort_unstable_by_key(|rank| pes[*rank as usize]);
        Self { pes, by_pe }
    }

    /// The list of PEs, for what may outlive the group.
    pub(crate) fn share(&self) -> Arc<[u32]> {
        Arc::clone(&self.pes)
    }

    /// Each member's number in the job, by rank.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = usize> + Clone {
        self.pes.iter().map(|pe| *pe as usize)
    }

    /// The first PE and the step, if the members are evenly spaced.
    pub fn strided(&self) -> Option<(usize, isize)> {
        let step = |pair: &[u32]| pair[1] as isize - pair[0] as isize;
        let stride = self.pes.windows(2).next().map_or(1, step);
        self.pes
            .windows(2)
            .all(|pair| step(pair) == stride)
            .then_some((self.pes[0] as usize, stride))
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.pes.len()
    }

    #[inline]
    pub(super) fn get(&self, rank: usize) -> Option<usize> {
        self.pes.get(rank).map(|pe| *pe as usize)
    }

    pub(super) fn rank_of(&self, pe: usize) -> Option<usize> {
        let pe = u32::try_from(pe).ok()?;
        if self.by_pe.is_empty() {
            return self.pes.binary_search(&pe).ok();
        }
        let found = self.by_pe.binary_search_by_key(&pe, |rank| self.pes[*rank as usize]);
        found.ok().map(|index| self.by_pe[index] as usize)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranks_are_found_in_any_order() {
        let members = Members::new([9, 6, 3]);
        assert_eq!([3, 4, 9].map(|pe| members.rank_of(pe)), [Some(2), None, Some(0)]);
        assert_eq!(members.strided(), Some((9, -3)));
        assert_eq!(Members::new([0, 1, 3]).strided(), None);
        let members = Members::new([5, 0, 7, 2]);
        assert_eq!([0, 2, 3, 5].map(|pe| members.rank_of(pe)), [Some(1), Some(3), None, Some(0)]);
    }
}
