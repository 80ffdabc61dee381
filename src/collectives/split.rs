//! Splits a group into new ones, whose members agree on a [team slot](super::slots) that is free on
//! all of them.

use oxshmem_core::{Result, error};

use super::group::StateRef;
use super::round::Collective;
use super::slots::FIRST_FOR_SPLITS;
use super::teams::GroupState;
use super::{CallKind, Group, Members, Op, Reducer, Tag};

impl<'r> Group<'r> {
    /// Collective: the group of the `size` ranks `start`, `start + stride` and so on, for those in it.
    #[track_caller]
    pub fn split_strided(&self, start: usize, stride: isize, size: usize) -> Result<Option<Self>> {
        let ranks = self.check(strided(start, stride, size, self.size()))?;
        // A valid split's numbers are all small.
        let stride = if size == 1 { 1 } else { stride };
        let tag =
            Tag::new(CallKind::SplitStrided, (start as u64) << 32 | size as u64, stride as u64);
        let joins = ranks.clone().any(|rank| rank == self.rank());
        self.split(&mut self.begin(tag)?, joins.then_some(ranks))
    }

    /// Collective: the group of the members that give this `colour`, in the order of their `key`,
    /// and then of their ranks here. A member that gives no colour gets no group.
    #[track_caller]
    pub fn split_by(&self, colour: Option<u64>, key: i64) -> Result<Option<Self>> {
        let mut collective = self.begin(Tag::new(CallKind::Split, 0, 0))?;
        let mine = [colour.is_some().into(), colour.unwrap_or(0), key.cast_unsigned()];
        let table = collective.fcollect_value::<[u64; 3]>(mine)?;
        let mut ranks: Vec<_> = (0..self.size()).filter(|r| table[*r][..2] == mine[..2]).collect();
        ranks.sort_by_key(|rank| table[*rank][2].cast_signed());
        self.split(&mut collective, colour.map(|_| ranks.into_iter()))
    }

    /// Collective: lays the ranks out in rows of `xrange`, and gives this member's row and column.
    #[track_caller]
    pub fn split_2d(&self, xrange: usize) -> Result<(Self, Self)> {
        if xrange == 0 {
            return Err(self.refuse(error!(
                InvalidArgument,
                "the rows of a 2-D split must have 1 PE or more"
            )));
        }
        let (width, size) = (xrange.min(self.size()), self.size());
        let (tag, x) = (Tag::new(CallKind::Split2d, width as u64, 0), self.rank() % width);
        let (mut collective, first) = (self.begin(tag)?, self.rank() - x);
        let row = self.split(&mut collective, Some(first..size.min(first + width)))?;
        let column = self.split(&mut collective, Some((x..size).step_by(width)))?;
        Ok(row.zip(column).expect("every member has a row and a column"))
    }

    /// Agrees on a slot that is free on all who join a new group. Those groups do not overlap.
    #[track_caller]
    fn split(
        &self,
        collective: &mut Collective<'_>,
        joins: Option<impl Iterator<Item = usize>>,
    ) -> Result<Option<Self>> {
        let (ep, teams, and) = (self.ep, self.teams, Reducer::of::<u64>(Op::And)?);
        let (wanted, seed) = ((FIRST_FOR_SPLITS, joins.is_some()), self.slot() as u64);
        let slot =
            teams.slots.agree(ep, wanted, seed, |words| collective.reduce_small(words, and))?;
        let members = joins.map(|ranks| Members::new(ranks.map(|rank| collective.pe(rank))));
        Ok(members.map(|members| {
            Self::new(ep, teams, StateRef::Owned(Box::new(GroupState::new(ep, slot, members))))
        }))
    }
}

/// The ranks of a strided split of `parent` PEs.
pub(super) fn strided(
    start: usize,
    stride: isize,
    size: usize,
    parent: usize,
) -> Result<impl Iterator<Item = usize> + Clone> {
    let split = || format!("a split with start {start}, stride {stride} and size {size}");
    if size == 0 || (stride == 0 && size > 1) {
        return Err(error!(InvalidArgument, "{} does not name 1 or more different PEs", split()));
    }
    let last = start as i128 + (size as i128 - 1) * stride as i128;
    if let Some(outside) =
        [start as i128, last].into_iter().find(|rank| !(0..parent as i128).contains(rank))
    {
        return Err(error!(
            InvalidPe,
            "{} reaches PE {outside}, but its parent has {parent} PEs",
            split()
        ));
    }
    Ok((0..size).map(move |index| start.wrapping_add_signed(index as isize * stride)))
}
