//! The part of a round that goes between nodes.
//!
//! A node's leader, its lowest rank, merges the node's posts, exchanges the result with the other
//! leaders by recursive doubling, and publishes the outcome to its node. The messages follow one
//! pattern whatever the call, so that members in different calls get an error and not a hang.

use std::sync::atomic::Ordering::Release;

use oxshmem_core::Result;
use oxshmem_core::copy::{copy, read, write};

use super::area::{CHUNK, DATA, PREFIX, SUMMARY, TOTAL, inbox};
use super::fold::fold_into;
use super::levels::{LeaderStep, Plan};
use super::round::{Collective, Merge};
use super::summary::Summary;

impl Collective<'_> {
    /// Takes the `summary` of this node's posts, and leaves the group's, with its data, at `TOTAL`.
    #[track_caller]
    pub(super) fn lead(&mut self, plan: &Plan, mut summary: Summary, merge: Merge) -> Result<()> {
        let (total, prefix) = (self.own(TOTAL + DATA), self.own(PREFIX + DATA));
        if summary.agrees() {
            summary.len = self.merge_posts(total, merge) as u64;
        }
        let scan = if let Merge::Scan(reducer) = merge { Some(reducer) } else { None };
        match plan {
            Plan::Delegate(step) => {
                self.send(*step, TOTAL, summary)?;
                let data;
                (summary, data) = self.receive(*step)?;
                // SAFETY: a message's data fits in a frame.
                unsafe {
                    copy(if scan.is_some() { prefix } else { total }, data, summary.len as usize)
                };
            }
            Plan::Doubling { delegator, steps } => {
                let mut delegated = None;
                if let Some(step) = delegator {
                    let (theirs, data) = self.receive(*step)?;
                    summary = self.absorb(summary, (theirs, data), true, merge);
                    delegated = Some(data);
                }
                let mut below = false;
                for step in steps {
                    self.send(*step, TOTAL, summary)?;
                    let (theirs, lower) = (self.receive(*step)?, step.partner < self.levels.index);
                    summary = self.absorb(summary, theirs, lower, merge);
                    if let Some(reducer) = scan.filter(|_| lower) {
                        // SAFETY: both frames have room for the summary's data.
                        unsafe {
                            match std::mem::replace(&mut below, true) {
                                true => {
                                    reducer.apply(prefix, theirs.1, prefix, summary.len as usize)
                                }
                                false => copy(prefix, theirs.1, summary.len as usize),
                            }
                        }
                    }
                }
                if let Some(step) = delegator {
                    self.send(*step, if scan.is_some() { PREFIX } else { TOTAL }, summary)?;
                }
                // The delegating node's prefix excluded its own data, but this node's prefix
                // includes it.
                if let Some((reducer, data)) = scan.zip(delegated) {
                    // SAFETY: as above.
                    unsafe {
                        match below {
                            true => reducer.apply(prefix, prefix, data, summary.len as usize),
                            false => copy(prefix, data, summary.len as usize),
                        }
                    }
                }
            }
        }
        // SAFETY: the frame is this leader's to write, since its whole node has left the last round.
        unsafe { write(self.own(TOTAL + SUMMARY).cast(), summary) };
        self.word(self.levels.seat, TOTAL).store(self.round.into(), Release);
        Ok(())
    }

    /// Merges the data of this node's posts into `total`, and gives its length.
    fn merge_posts(&self, total: *mut u8, merge: Merge) -> usize {
        let node = self.levels.node.clone();
        // SAFETY: no post has more than a chunk, and nor does what is written.
        unsafe {
            match merge {
                Merge::Nothing => 0,
                Merge::Join => node.fold(0, |at, seat| {
                    let (data, len) = self.data_of(seat);
                    let len = len.min(CHUNK - at);
                    copy(total.add(at), data, len);
                    at + len
                }),
                Merge::Reduce(reducer) | Merge::Scan(reducer) => {
                    let len = self.data_of(node.start).1;
                    fold_into(total, len, reducer, node.len(), |index| {
                        self.data_of(node.start + index).0
                    });
                    len
                }
            }
        }
    }

    /// Merges a message from `lower` or higher ranks into the total.
    fn absorb(
        &self,
        mine: Summary,
        (theirs, data): (Summary, *const u8),
        lower: bool,
        merge: Merge,
    ) -> Summary {
        let merged = if lower { theirs.then(mine) } else { mine.then(theirs) };
        let (total, had) = (self.own(TOTAL + DATA), mine.len as usize);
        let added = (theirs.len as usize).min(CHUNK - had);
        // SAFETY: no access goes beyond a chunk of either frame.
        let len = unsafe {
            match merge {
                _ if !merged.agrees() => 0,
                Merge::Nothing => 0,
                Merge::Join if lower => {
                    copy(total.add(added), total, had);
                    copy(total, data, added);
                    had + added
                }
                Merge::Join => {
                    copy(total.add(had), data, added);
                    had + added
                }
                Merge::Reduce(reducer) | Merge::Scan(reducer) => {
                    let (a, b) =
                        if lower { (data, total.cast_const()) } else { (total.cast_const(), data) };
                    reducer.apply(total, a, b, had);
                    had
                }
            }
        };
        Summary { len: len as u64, ..merged }
    }

    /// Sends `summary` and the data of one of this leader's frames, as one message.
    #[track_caller]
    fn send(&self, step: LeaderStep, frame: usize, summary: Summary) -> Result<()> {
        let (to, from) =
            (self.state.area.after(inbox(step.inbox, self.round)), self.own(frame + SUMMARY));
        // SAFETY: the frame is this leader's to write, and it holds the summary's data.
        unsafe {
            write(from.cast(), summary);
            self.put_signal(
                to.after(SUMMARY),
                from,
                size_of::<Summary>() + summary.len as usize,
                to,
                self.levels.member(step.partner, 0),
            )
        }
    }

    #[track_caller]
    fn receive(&mut self, step: LeaderStep) -> Result<(Summary, *const u8)> {
        let frame = inbox(step.inbox, self.round);
        self.await_stamp((self.levels.seat, frame), self.levels.member(step.partner, 0))?;
        // SAFETY: the frame is in this member's area.
        let summary: Summary = unsafe { read(self.own(frame + SUMMARY).cast()) };
        Ok((Summary { len: summary.len.min(CHUNK as u64), ..summary }, self.own(frame + DATA)))
    }
}
