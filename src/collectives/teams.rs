//! A PE's state in each of its groups, and how it leaves one.
//!
//! A member that drops a group tells its node, and the members of other nodes that it
//! exchanges with. They count departures to learn when their [slot](super::slots) is free. A member
//! that goes on using the group learns from the same notice that it waits in vain.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Relaxed, Release};

use oxshmem_core::atomic::{Amo, AtomicOp, Width};
use oxshmem_core::segment::Addr;
use oxshmem_proxy::Local;

use super::area::{DEPARTED, LAST_DEPARTURE, word};
use super::levels::Levels;
use super::members::Members;
use super::set_cache::SetCache;
use super::set_inbox::SetInbox;
use super::slots::Slots;
use super::turn::Turn;
use crate::endpoint::{CONTROL_SEGMENT, ContextTracker, Endpoint};
use crate::rma::{Completion, Context, Place};

/// The active sets that a PE keeps take at most one slot in this many.
const SLOTS_FOR_EACH_SET: usize = 8;

/// One member's state in a group.
pub(super) struct GroupState {
    pub(super) slot: usize,
    /// Where the slot's area lies on every member.
    pub(super) area: Addr,
    pub(super) members: Members,
    pub(super) rank: usize,
    pub(super) levels: Levels,
    /// If the ranks mix the nodes, the levels for what must be combined in the order of ranks.
    pub(super) runs: Option<Box<Levels>>,
    pub(super) turn: Turn,
    /// Which way the next `Collective::alternating_rotation` goes.
    pub(super) backwards: AtomicBool,
    pub(super) tracker: ContextTracker,
}

impl GroupState {
    /// The slot is this group's, and its stamps are zero on every member.
    pub(super) fn new(ep: &Endpoint, slot: usize, members: Members) -> Self {
        let (Endpoint { placement, segments, .. }, area) = (ep, ep.control.area(slot));
        let rank = members.rank_of(placement.me).expect("a group holds its own PE");
        let bases =
            segments.get(CONTROL_SEGMENT).expect("a job starts with its control segment").bases();
        let nodes = Vec::from_iter(members.iter().map(|pe| placement.leaders[pe]));
        let area_of = |rank| bases[members.get(rank).expect("it is a member")] + area.offset();
        let levels = Levels::new(&nodes, rank, area_of);
        let runs = (!levels.is_by_rank()).then(|| Box::new(Levels::of_runs(&nodes, rank, area_of)));
        Self {
            slot,
            area,
            members,
            rank,
            levels,
            runs,
            turn: Turn::default(),
            backwards: false.into(),
            tracker: ContextTracker::of_team(slot),
        }
    }

    /// A PE that left the group just before `round`, which therefore never ends.
    pub(super) fn left_before(&self, round: u32) -> Option<usize> {
        // SAFETY: the control segment lives as long as any group does.
        let notice = unsafe { word(self.levels.areas[self.levels.lane()] + LAST_DEPARTURE) };
        let notice = notice.load(Relaxed);
        let pe = (notice >> 32).checked_sub(1)?;
        (notice as u32 == round.wrapping_sub(1)).then_some(pe as usize)
    }

    /// The PEs of other nodes that write to this member's area, and it to theirs.
    fn partners(&self) -> impl Iterator<Item = usize> {
        let rank = |node: usize| self.levels.member(node, self.levels.lane());
        self.levels.own_steps().filter_map(move |step| self.members.get(rank(step.partner)))
    }

    /// Tells this member's node and its partners that `pe` left after the round `last`, and adds
    /// `departures` to their counts.
    pub(super) fn announce(&self, ep: &Endpoint, pe: usize, last: u32, departures: u64) {
        let mut notice = (pe as u64 + 1) << 32 | u64::from(last);
        for area in &self.levels.areas {
            // SAFETY: the control segment lives as long as any group does.
            unsafe {
                word(area + LAST_DEPARTURE).store(notice, Relaxed);
                word(area + DEPARTED).fetch_add(departures, Release);
            }
        }
        // The context keeps the notice behind the group's messages.
        let ctx = Context { ep, tracker: &self.tracker };
        let at = |offset| Place::at(ep, self.area.after(offset));
        let count = (at(DEPARTED), Amo::new(AtomicOp::Add, Width::Eight, departures));
        for partner in self.partners().filter(|_| !ep.has_ended()) {
            let (to, from) = (at(LAST_DEPARTURE), Local::host((&raw mut notice).cast()));
            // SAFETY: both are words of the partner's area, and a blocking put is done with its
            // source. It fails only if the job has, and then no slot is needed again.
            let _ = unsafe { ctx.put_signal(to, from, 8, count, partner, Completion::Blocking) };
        }
    }
}

/// A PE's groups that last as long as the job, and what it needs to make more.
pub(crate) struct Teams {
    pub(super) world: GroupState,
    pub(super) shared: GroupState,
    pub(super) sets: SetCache<GroupState>,
    pub(super) set_inbox: SetInbox,
    pub(super) slots: Slots,
}

impl Teams {
    pub fn new(ep: &Endpoint) -> Self {
        Self {
            world: GroupState::new(ep, 0, Members::new(0..ep.pes())),
            shared: GroupState::new(ep, 1, Members::new(ep.placement.node.iter().copied())),
            sets: SetCache::new(ep.control.slots() / SLOTS_FOR_EACH_SET),
            set_inbox: SetInbox::default(),
            slots: Slots::new(ep),
        }
    }

    /// Leaves a group, and waits for no other member.
    pub(super) fn depart(&self, ep: &Endpoint, state: &GroupState) {
        state.announce(ep, ep.me(), state.turn.round(), 1);
        self.slots.drain(state.slot, state.levels.areas.len() + state.partners().count());
    }
}
