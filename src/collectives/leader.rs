//! The part of a round that goes between nodes.
//!
//! A node's leader, its lowest rank, merges the node's posts, exchanges the result with the other
//! leaders by recursive doubling, and publishes the outcome to its node. Among a few wide nodes the
//! lanes instead send it to all the others at once, and the leader merges what arrives in the same
//! order. The messages follow one pattern whatever the call, so that members in different calls get an error and not a hang.

use std::ptr::with_exposed_provenance_mut;
use std::sync::atomic::Ordering::Release;

use oxshmem_core::Result;
use oxshmem_core::copy::{copy, read, write};

use super::area::{CHUNK, DATA, PREFIX, SUMMARY, TOTAL, inbox};
use super::fold::fold_into;
use super::levels::{LeaderStep, MOST_DIRECT, Plan, pairs};
use super::round::{Collective, Merge};
use super::summary::Summary;

/// What some nodes have merged, and the data of a frame that holds it.
type Message = (Summary, *mut u8);

impl Collective<'_> {
    /// Takes the `summary` of this node's posts, and does this member's steps. The leader leaves the
    /// group's summary, with its data, at `TOTAL`.
    #[track_caller]
    pub(super) fn lead(&mut self, plan: &Plan, mut summary: Summary, merge: Merge) -> Result<()> {
        if summary.agrees() {
            summary.len = self.merge_posts(self.own(TOTAL + DATA), merge) as u64;
        }
        if self.levels.is_direct {
            self.levels.own_steps().try_for_each(|step| self.send(step, TOTAL, summary))?;
        }
        summary = match (self.levels.lane(), self.levels.is_direct) {
            (0, true) => self.merge_nodes(summary, merge)?,
            (0, false) => self.double(plan, summary, merge)?,
            _ => return Ok(()),
        };
        // SAFETY: the frame is this leader's to write, since its whole node has left the last round.
        unsafe { write(self.own(TOTAL + SUMMARY).cast(), summary) };
        self.word(self.levels.seat, TOTAL).store(self.round.into(), Release);
        Ok(())
    }

    /// Waits for every other node's message, and merges them as [`double`](Self::double) would.
    #[track_caller]
    fn merge_nodes(&mut self, summary: Summary, merge: Merge) -> Result<Summary> {
        let (levels, total) = (self.levels, self.own(TOTAL + DATA));
        let mut all = [(summary, total); MOST_DIRECT];
        for node in levels.others() {
            let (lane, step) = levels.direct_step(node);
            all[node] = self.receive(lane, step)?;
        }
        let (me, pairs, mut below) = (levels.index, pairs(levels.nodes()), false);
        let (places, is_paired) = (levels.nodes() - pairs, me < 2 * pairs);
        let delegated = (is_paired && me % 2 == 1).then(|| all[me - 1]);
        for place in 0..places {
            let kept = if place < pairs { all[2 * place + 1] } else { all[place + pairs] };
            let merged = (place < pairs).then(|| absorb(kept, all[2 * place], true, merge));
            all[place] = (merged.unwrap_or(kept.0), kept.1);
        }
        let place = if is_paired { me / 2 } else { me - pairs };
        for half in (0..places.ilog2()).map(|level| 1 << level) {
            if place & half != 0 {
                self.extend_prefix(&mut below, all[place / half * half - half], true, merge);
            }
            for first in (0..places).step_by(2 * half) {
                all[first].0 = absorb(all[first], all[first + half], false, merge);
            }
        }
        delegated.inspect(|message| self.extend_prefix(&mut below, *message, false, merge));
        let (summary, data) = all[0];
        if data != total {
            // SAFETY: a message's data fits in a frame.
            unsafe { copy(total, data, summary.len as usize) };
        }
        Ok(summary)
    }

    /// In a scan, adds the message of `lower` or higher nodes to the prefix, which is empty unless `started`.
    fn extend_prefix(
        &self,
        started: &mut bool,
        (summary, data): Message,
        lower: bool,
        merge: Merge,
    ) {
        let Merge::Scan(reducer) = merge else { return };
        let (prefix, len) = (self.own(PREFIX + DATA), summary.len as usize);
        // SAFETY: both frames have room for the summary's data.
        unsafe {
            match (std::mem::replace(started, true), lower) {
                (false, _) => copy(prefix, data, len),
                (true, true) => reducer.apply(prefix, data, prefix, len),
                (true, false) => reducer.apply(prefix, prefix, data, len),
            }
        }
    }

    /// Exchanges with other leaders by the `plan`, and gives the group's summary.
    #[track_caller]
    fn double(&mut self, plan: &Plan, mut summary: Summary, merge: Merge) -> Result<Summary> {
        let total = self.own(TOTAL + DATA);
        let outcome = if matches!(merge, Merge::Scan(_)) { PREFIX } else { TOTAL };
        let (delegator, steps) = match plan {
            Plan::Doubling { delegator, steps } => (*delegator, steps),
            Plan::Delegate(step) => {
                self.send(*step, TOTAL, summary)?;
                let (summary, data) = self.receive(0, *step)?;
                // SAFETY: a message's data fits in a frame.
                unsafe { copy(self.own(outcome + DATA), data, summary.len as usize) };
                return Ok(summary);
            }
        };
        let (mut delegated, mut below) = (None, false);
        if let Some(step) = delegator {
            let theirs = *delegated.insert(self.receive(0, step)?);
            summary = absorb((summary, total), theirs, true, merge);
        }
        for step in steps {
            self.send(*step, TOTAL, summary)?;
            let (theirs, lower) = (self.receive(0, *step)?, step.partner < self.levels.index);
            summary = absorb((summary, total), theirs, lower, merge);
            if lower {
                self.extend_prefix(&mut below, theirs, true, merge);
            }
        }
        if let Some(step) = delegator {
            self.send(step, outcome, summary)?;
        }
        // The delegating node's prefix excluded its own data, but this node's prefix includes it.
        delegated.inspect(|message| self.extend_prefix(&mut below, *message, false, merge));
        Ok(summary)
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

    /// Sends `summary` and the data of one of this member's frames, as one message.
    #[track_caller]
    fn send(&self, step: LeaderStep, frame: usize, summary: Summary) -> Result<()> {
        let (to, from) =
            (self.state.area.after(inbox(step.inbox, self.round)), self.own(frame + SUMMARY));
        // SAFETY: the frame is this member's to write, and it holds the summary's data.
        unsafe {
            write(from.cast(), summary);
            self.put_signal(
                to.after(SUMMARY),
                from,
                size_of::<Summary>() + summary.len as usize,
                to,
                self.levels.member(step.partner, self.levels.lane()),
            )
        }
    }

    /// Waits for the message of a step of this node's `lane`. It is the leader's to change.
    #[track_caller]
    fn receive(&mut self, lane: usize, step: LeaderStep) -> Result<Message> {
        let (frame, seat) = (inbox(step.inbox, self.round), self.levels.node.start + lane);
        self.await_stamp((seat, frame), self.levels.member(step.partner, lane))?;
        let frame = with_exposed_provenance_mut::<u8>(self.levels.areas[lane] + frame);
        // SAFETY: the frame is in an area of this node.
        let (summary, data): (Summary, _) =
            unsafe { (read(frame.add(SUMMARY).cast()), frame.add(DATA)) };
        Ok((Summary { len: summary.len.min(CHUNK as u64), ..summary }, data))
    }
}

/// Merges a message from `lower` or higher ranks into `total`.
fn absorb((mine, total): Message, (theirs, data): Message, lower: bool, merge: Merge) -> Summary {
    let merged = if lower { theirs.then(mine) } else { mine.then(theirs) };
    let had = mine.len as usize;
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
                let (a, b) = if lower { (data, total) } else { (total, data) };
                reducer.apply(total, a, b, had);
                had
            }
        }
    };
    Summary { len: len as u64, ..merged }
}
