//! A PE's table of team slots, and how the members of a new group agree on one.
//!
//! A slot is an area of scratch memory in the control segment. A group has the same slot on all its
//! members. A PE reuses a slot only once every member that reads or writes its area has left the
//! group, so nothing that is meant for a destroyed group reaches a new one.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::{Acquire, Relaxed};

use oxshmem_core::{Result, error};
use parking_lot::Mutex;

use super::area::{DEPARTED, stamps, word};
use crate::bootstrap::hash;
use crate::endpoint::{ContextTracker, Endpoint, MAX_TEAMS};

/// How many slots there are for groups, the library's own included.
pub const TEAM_SLOTS: usize = MAX_TEAMS;
/// The first slot after those of the world and of the shared team.
pub(super) const FIRST_FOR_SETS: usize = 2;
/// Splits leave the slots below this to active sets, whose calls cannot return an error.
pub(super) const FIRST_FOR_SPLITS: usize = 32;

/// How many draining slots a new group looks at, unless it finds none free.
const RECLAIMED_AT_ONCE: usize = 8;
/// Groups that have met on a slot each choose anew among this many free ones.
const SPREAD: usize = 32;

/// A bit for each slot.
pub(super) type SlotBits = [u64; TEAM_SLOTS / 64];

pub(super) struct Slots(Mutex<Table>);

struct Table {
    free: SlotBits,
    /// The slots that this PE has left, each with the count of departures that frees it.
    draining: VecDeque<(usize, u64)>,
}

impl Slots {
    pub fn new(ep: &Endpoint) -> Self {
        let mut free = [0; TEAM_SLOTS / 64];
        (FIRST_FOR_SETS..ep.control.slots()).for_each(|slot| free[slot / 64] |= bit(slot));
        Self(Mutex::new(Table { free, draining: VecDeque::new() }))
    }

    /// Collective: takes a slot, from `first` on, that is free on every PE that `joins`.
    ///
    /// `and` is a collective that leaves each PE the bitwise AND of the words that all gave. `seed`
    /// is the same on all PEs, and differs from that of any other agreement under way.
    #[track_caller]
    pub fn agree(
        &self,
        ep: &Endpoint,
        (first, joins): (usize, bool),
        seed: u64,
        mut and: impl FnMut(&mut [u64]) -> Result<()>,
    ) -> Result<usize> {
        let (mut reclaimed_all, mut collisions) = (false, 0);
        loop {
            let mut free = [u64::MAX; TEAM_SLOTS / 64];
            if joins {
                free = self.reclaim(ep, if reclaimed_all { TEAM_SLOTS } else { RECLAIMED_AT_ONCE });
            }
            free[0] &= u64::MAX << first;
            and(&mut free)?;
            let skip = if collisions == 0 { 0 } else { hash((seed, collisions)) as usize % SPREAD };
            let Some(slot) = members(&free).take(skip + 1).last() else {
                if std::mem::replace(&mut reclaimed_all, true) {
                    return Err(none_free(ep));
                }
                // After this, every departure that these PEs made before the call has arrived.
                complete_departures(ep)?;
                and(&mut [0])?;
                continue;
            };
            let claimed = joins && self.claim(ep, slot);
            let mut by_all = [u64::from(claimed || !joins)];
            and(&mut by_all)?;
            if by_all == [1] {
                return Ok(slot);
            }
            // On some PE, another thread has taken the slot for another group.
            if claimed {
                self.0.lock().free[slot / 64] |= bit(slot);
            }
            collisions += 1;
        }
    }

    /// Frees `slot` once its area has counted this many `departures`.
    pub fn drain(&self, slot: usize, departures: usize) {
        self.0.lock().draining.push_back((slot, departures as u64));
    }

    /// Frees the slots that have drained, among the next `most`, and gives all that are free.
    fn reclaim(&self, ep: &Endpoint, most: usize) -> SlotBits {
        let Table { free, draining } = &mut *self.0.lock();
        for _ in 0..most.min(draining.len()) {
            let Some((slot, departures)) = draining.pop_front() else { break };
            // SAFETY: these are words of this PE's own area, which a claim has opened.
            let own = |offset| unsafe { word(ep.local_address(ep.control.area(slot)) + offset) };
            if own(DEPARTED).load(Acquire) == departures {
                stamps(ep.control.area_bytes()).for_each(|offset| own(offset).store(0, Relaxed));
                free[slot / 64] |= bit(slot);
            } else {
                draining.push_back((slot, departures));
            }
        }
        *free
    }

    /// Takes a slot, unless another thread was quicker.
    fn claim(&self, ep: &Endpoint, slot: usize) -> bool {
        let free = &mut self.0.lock().free[slot / 64];
        // The other members wait for this PE's answer, and a failure is too rare to agree on.
        ep.control.open_slot(&ep.segments, slot).unwrap_or_else(|error| ep.abort(error));
        std::mem::replace(free, *free & !bit(slot)) & bit(slot) != 0
    }
}

/// A slot's bit in its word.
fn bit(slot: usize) -> u64 {
    1 << (slot % 64)
}

/// The slots whose bits are set, in order.
fn members(bits: &SlotBits) -> impl Iterator<Item = usize> {
    let words = bits.iter().enumerate().filter(|(_, word)| **word != 0);
    words.flat_map(|(index, word)| {
        (64 * index..64 * (index + 1)).filter(move |slot| word & bit(*slot) != 0)
    })
}

#[track_caller]
fn complete_departures(ep: &Endpoint) -> Result<()> {
    for id in ContextTracker::of_teams().filter(|_| ep.proxy.is_active()) {
        let ticket = ep.proxy.quiet(Some(id), None)?;
        ep.complete(&ticket, || "other nodes to learn of the teams that it has destroyed".into());
    }
    Ok(())
}

fn none_free(ep: &Endpoint) -> oxshmem_core::Error {
    let most = ep.control.slots() - FIRST_FOR_SPLITS;
    let or =
        if ep.control.slots() < TEAM_SLOTS { ", or raise `ulimit -v` and `ulimit -f`" } else { "" };
    error!(
        Limit,
        "a PE has {most} slots for teams, and none is free on all PEs of the new one: destroy a team on all its members first{or}"
    )
}
