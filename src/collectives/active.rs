//! OpenSHMEM's active sets: groups that are created by their members alone, at their first
//! collective.
//!
//! A set has a group for each `pSync` that it is used with, so that threads with a `pSync` each do
//! not meet. The array itself is never touched. A PE keeps its first few hundred groups until the
//! job ends, and forms later ones anew in each call.

use bytemuck::Zeroable;
use oxshmem_core::segment::Addr;
use oxshmem_core::{Result, error};

use super::group::StateRef;
use super::set_cache::ActiveSet;
use super::set_inbox::Message;
use super::slots::FIRST_FOR_SETS;
use super::split::strided;
use super::teams::GroupState;
use super::{Group, Members};
use crate::bootstrap::hash;
use crate::rma::Context;

impl<'r> Group<'r> {
    /// The group of the `size` PEs `start`, `start + stride` and so on, of the job. Its members call
    /// this before each collective on it, all with the same `psync`.
    #[inline]
    #[track_caller]
    pub fn active_set(
        &self,
        start: usize,
        stride: isize,
        size: usize,
        psync: Addr,
    ) -> Result<Self> {
        let stride = if size == 1 { 1 } else { stride };
        let set = ActiveSet { start, stride, size, psync: psync.0 };
        match self.teams.sets.get(&set) {
            Some(state) => Ok(Self::new(self.ep, self.teams, StateRef::Borrowed(state))),
            None => self.form(set),
        }
    }

    #[inline(never)]
    #[track_caller]
    fn form(&self, set: ActiveSet) -> Result<Self> {
        let (ep, teams) = (self.ep, self.teams);
        ep.check_running()?;
        let pes = strided(set.start, set.stride, set.size, ep.pes());
        let members = Members::new(pes.map_err(|error| error.context(set))?);
        let rank = members.rank_of(ep.me());
        let rank = rank.ok_or_else(|| error!(InvalidPe, "PE {} is not in {set}", ep.me()))?;

        let keep = teams.sets.begin(set)?.into();
        let mut message = Message { set, from: ep.me(), keep, ..Message::zeroed() };
        let slot = teams.slots.agree(ep, (FIRST_FOR_SETS, true), hash(set), |words| {
            self.and_words(&members, rank, &mut message, words)
        });
        let state = slot.map(|slot| match GroupState::new(ep, slot, members) {
            state if message.keep == 1 => StateRef::Borrowed(teams.sets.keep(set, state)),
            state => StateRef::Owned(Box::new(state)),
        });
        teams.sets.end(&set);
        Ok(Self::new(ep, teams, state.map_err(|error| error.context(set))?))
    }

    /// Leaves every member the bitwise AND of their `words`, which travel in `message`.
    #[track_caller]
    pub(super) fn and_words(
        &self,
        members: &Members,
        rank: usize,
        message: &mut Message,
        words: &mut [u64],
    ) -> Result<()> {
        message.words[..words.len()].copy_from_slice(words);
        self.and_over_tree(members, rank, message)?;
        words.copy_from_slice(&message.words[..words.len()]);
        Ok(())
    }

    /// Leaves every member the bitwise AND of their messages, which go up a binary tree and down again.
    #[track_caller]
    fn and_over_tree(&self, members: &Members, rank: usize, mine: &mut Message) -> Result<()> {
        let (inbox, set) = (&self.teams.set_inbox, mine.set);
        let ctx = Context { ep: self.ep, tracker: &self.teams.world.tracker };
        let absorb = |mine: &mut Message, pe| {
            let theirs = inbox.receive(self.ep, set, pe);
            mine.keep &= theirs.keep;
            mine.words.iter_mut().zip(theirs.words).for_each(|(mine, theirs)| *mine &= theirs);
        };
        let mut children = (1..=2).filter_map(|child| members.get(2 * rank + child));
        children.clone().for_each(|child| absorb(mine, child));
        if let Some(parent) = rank.checked_sub(1).and_then(|above| members.get(above / 2)) {
            inbox.send(ctx, *mine, parent)?;
            absorb(mine, parent);
        }
        children.try_for_each(|child| inbox.send(ctx, *mine, child))
    }
}
