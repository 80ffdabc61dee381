//! Groups that are made by their members alone, who share nothing but an id.
//!
//! Each member shows the id and its rank in a word of its control segment, and reads those of the other
//! PEs until it has found all members. They then agree on a slot, as an [active set](super::active) does.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, Release};

use bytemuck::Zeroable;
use oxshmem_core::atomic::{Amo, AtomicOp, Width};
use oxshmem_core::segment::{Addr, MAX_PES};
use oxshmem_core::{Result, error};

use super::area::word;
use super::group::StateRef;
use super::set_cache::ActiveSet;
use super::set_inbox::Message;
use super::slots::FIRST_FOR_SPLITS;
use super::teams::GroupState;
use super::{Group, Members};
use crate::endpoint::ControlSegment;
use crate::rma::{Context, Place};

/// The low bits of a shown word hold the rank, and those of an id the PE that made it.
const PE_BITS: u32 = MAX_PES.ilog2();
/// How many ids a PE makes before they repeat.
const SERIALS: u64 = (1 << (64 - 2 * PE_BITS)) - 1;

/// The word follows the entries of the active sets' inbox.
fn shown() -> Addr {
    ControlSegment::SET_INBOX.after(ControlSegment::SET_INBOX_BYTES - size_of::<u64>())
}

impl<'r> Group<'r> {
    /// An id for one [`join`](Self::join), which no other PE of the job makes.
    pub fn unique_id(&self) -> u64 {
        static MADE: AtomicU64 = AtomicU64::new(0);
        (MADE.fetch_add(1, Relaxed) % SERIALS + 1) << PE_BITS | self.ep.me() as u64
    }

    /// Collective over the `size` PEs of the job that give this `id`: their group, in which this PE has
    /// `rank`. A PE joins one group at a time.
    #[track_caller]
    pub fn join(&self, id: u64, size: usize, rank: usize) -> Result<Self> {
        let (ep, pes) = (self.ep, self.ep.pes());
        ep.check_running()?;
        if !(1..=SERIALS).contains(&(id >> PE_BITS)) || id as usize % MAX_PES >= pes {
            return Err(error!(InvalidArgument, "{id:#x} is no team's id: get one from this job"));
        }
        if size > pes || rank >= size {
            return Err(error!(
                InvalidPe,
                "there is no PE {rank} in a team of {size}, of a job of {pes}"
            ));
        }
        // SAFETY: the word is aligned, and in this PE's control segment.
        let own = unsafe { word(ep.local_address(shown())) };
        let show = || own.compare_exchange(0, id << PE_BITS | rank as u64, Release, Relaxed).ok();
        ep.wait_for(show, || "another of its threads to join a team".into());
        let state = self.find_members(id, size).and_then(|members| {
            // No active set has a stride of 0. No member ends this before all have found all.
            let set = ActiveSet { start: id as usize, stride: 0, size, psync: 0 };
            let mut message = Message { set, from: ep.me(), ..Message::zeroed() };
            let slot = self.teams.slots.agree(ep, (FIRST_FOR_SPLITS, true), id, |words| {
                self.and_words(&members, rank, &mut message, words)
            })?;
            Ok(GroupState::new(ep, slot, members))
        });
        own.store(0, Release);
        Ok(Self::new(ep, self.teams, StateRef::Owned(Box::new(state?))))
    }

    #[track_caller]
    fn find_members(&self, id: u64, size: usize) -> Result<Members> {
        let (ep, read) = (self.ep, Amo::new(AtomicOp::Fetch, Width::Eight, 0));
        let ctx = Context { ep, tracker: &self.teams.world.tracker };
        let (mut members, mut others) = (vec![None; size], Vec::from_iter(0..ep.pes()));
        let found = std::cell::Cell::new(0);
        let mut look = || {
            for index in (0..others.len()).rev() {
                // SAFETY: the word is aligned, and in the control segment.
                let word =
                    unsafe { ctx.fetch_atomic(Place::at(ep, shown()), read, others[index]) }?;
                if word >> PE_BITS != id {
                    continue;
                }
                let (pe, rank) = (others.swap_remove(index), word as usize % MAX_PES);
                match members.get_mut(rank) {
                    Some(member @ None) => *member = Some(pe),
                    Some(Some(other)) => {
                        return Err(error!(
                            Mismatch,
                            "PEs {pe} and {other} both join a team as its PE {rank}"
                        ));
                    }
                    None => {
                        return Err(error!(
                            Mismatch,
                            "PE {pe} joins a team of {size} as its PE {rank}"
                        ));
                    }
                }
                found.set(found.get() + 1);
            }
            Ok((found.get() == size).then_some(()))
        };
        let what =
            || format!("the {size} PEs of the team with id {id:#x}; {} have come", found.get());
        ep.wait_for(|| look().transpose(), what)?;
        Ok(Members::new(members.into_iter().flatten()))
    }
}
