//! Gives a group to one thread at a time, and keeps its count of rounds between collectives.
//!
//! Threads can share a team, but the members' calls pair up only by their order. So a thread that
//! finds another in a collective is refused, before it has told any member anything.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};

use oxshmem_core::{Error, Result, error};

/// The number of the last round in the low half. In the high half, zero or the thread that
/// [holds](Turn::hold) the group. It is [`BUSY`] during a collective.
#[derive(Default)]
pub(super) struct Turn(AtomicU64);

const BUSY: u64 = u64::MAX;

/// What a collective takes from the [`Turn`], and gives back.
#[derive(Clone, Copy)]
pub(super) struct Taken {
    pub round: u32,
    holder: u32,
}

impl Turn {
    /// Starts a collective, unless another is under way or another thread holds the group.
    #[inline(always)]
    pub fn take(&self) -> Result<Taken> {
        let seen = self.0.load(Relaxed);
        let taken = Taken { round: seen as u32, holder: (seen >> 32) as u32 };
        let is_mine = taken.holder == 0 || taken.holder == this_thread();
        if is_mine && self.0.compare_exchange(seen, BUSY, Acquire, Relaxed).is_ok() {
            return Ok(taken);
        }
        Err(contended())
    }

    /// Ends a collective.
    #[inline(always)]
    pub fn give(&self, Taken { round, holder }: Taken) {
        self.0.store(u64::from(holder) << 32 | u64::from(round), Release);
    }

    /// Keeps the group for this thread through several collectives.
    pub fn hold(&self) -> Result<Hold<'_>> {
        let taken = self.take()?;
        self.give(Taken { holder: this_thread(), ..taken });
        Ok(Hold { turn: self, outer: taken.holder })
    }

    /// The number of the last round, while no collective is under way.
    pub fn round(&self) -> u32 {
        self.0.load(Relaxed) as u32
    }
}

/// While it lives, only one thread can make a group's collectives.
#[must_use]
pub struct Hold<'a> {
    turn: &'a Turn,
    /// The holder before this one: none, or the same thread.
    outer: u32,
}

impl Drop for Hold<'_> {
    fn drop(&mut self) {
        self.turn.give(Taken { round: self.turn.round(), holder: self.outer });
    }
}

/// A number that is neither zero nor the high half of [`BUSY`].
#[cold]
fn this_thread() -> u32 {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    thread_local!(static NUMBER: u32 = NEXT.fetch_add(1, Relaxed) % (u32::MAX - 1) + 1);
    NUMBER.with(|number| *number)
}

#[cold]
fn contended() -> Error {
    error!(
        InvalidArgument,
        "two threads are in collectives on one team or pSync, or one is called inside another: give each thread one of its own"
    )
}
