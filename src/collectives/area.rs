//! The layout of a member's area: its scratch memory for one team, in the control segment.
//!
//! In each round of a collective a member writes a post, which is a header and data, in its own
//! area, and the others read it. Rounds alternate between two posts: nobody starts round `n + 2`
//! before all have started `n + 1`, and so have read `n`.
//!
//! The area is divided into frames, each with room for one post. A frame starts with a stamp: the
//! number of the round that its content belongs to, which is written last.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{self, Acquire, Relaxed, Release};

use oxshmem_core::copy;

use super::levels::inboxes;
use super::summary::Summary;
use crate::bootstrap::Placement;

/// The most data that one round carries.
pub(super) const CHUNK: usize = 64 << 10;
/// Up to this many bytes a member, copying twice costs less than a second round.
pub(super) const EAGER: usize = 512;
/// A header and a chunk. The odd size spreads headers over the cache's sets.
const FRAME: usize = CHUNK + 384;

/// Counts the members that have left the team, among those that read or write this area.
pub(super) const DEPARTED: usize = 0;
/// Once a member has left: one more than its PE in the high half, and its last round in the low.
pub(super) const LAST_DEPARTURE: usize = 8;
/// Counts the times that a member has met the others of its node, outside rounds.
pub(super) const MEETINGS: usize = 64;
/// A private copy of the data of a small post, which its writer reads without taking the post's
/// cache lines back from the other members.
pub(super) const MIRROR: usize = 128;
/// A member's own working space.
pub(super) const SPARE: usize = frame(2);
/// What a leader has merged so far, and at the end of a round the outcome for its node.
pub(super) const TOTAL: usize = frame(3);
/// In a scan, the reduction over the lower nodes.
pub(super) const PREFIX: usize = frame(4);

const fn frame(index: usize) -> usize {
    MIRROR + EAGER + index * FRAME
}

/// Where a member's post for `round` lies.
#[inline]
pub(super) const fn post(round: u32) -> usize {
    frame(round as usize % 2)
}

/// Where another leader's message lands. Inboxes alternate as posts do.
pub(super) const fn inbox(index: usize, round: u32) -> usize {
    frame(5 + 2 * index + round as usize % 2)
}

/// The size of a slot's area in a job so placed. It is touched only as far as it is used.
pub(crate) fn area_bytes(placement: &Placement) -> usize {
    // In a scan, each run of consecutive members that share memory counts as a node. A split can
    // order the PEs so that each is a run.
    let pes = placement.pes();
    frame(if placement.node.len() == pes { 3 } else { 5 + 2 * inboxes(pes) }).next_multiple_of(4096)
}

/// The offsets of the words that must be zero when a team starts in an area of `bytes`.
pub(super) fn stamps(bytes: usize) -> impl Iterator<Item = usize> {
    [DEPARTED, LAST_DEPARTURE, MEETINGS]
        .into_iter()
        .chain((0..(bytes - frame(0)) / FRAME).map(frame))
}

/// Starts fetching the cache lines of a post with `len` bytes of data, all at once. Fetching them to
/// `WRITE` takes them back from those who have read them, so that the next stores need not wait.
#[inline(always)]
pub(super) fn prefetch<const WRITE: bool>(post: usize, len: usize) {
    (post..post + size_of::<PostHeader>() + len.min(EAGER))
        .step_by(64)
        .for_each(copy::prefetch::<WRITE>);
}

/// What a header needs of an atomic, so that a model checker can supply its own.
pub(super) trait AtomicWord {
    fn get(&self, order: Ordering) -> u64;
    fn set(&self, value: u64, order: Ordering);
}

impl AtomicWord for AtomicU64 {
    #[inline(always)]
    fn get(&self, order: Ordering) -> u64 {
        self.load(order)
    }

    #[inline(always)]
    fn set(&self, value: u64, order: Ordering) {
        self.store(value, order);
    }
}

/// The start of a post. Its data follows at once, so the first 32 bytes share the flag's cache line.
#[derive(Default)]
#[repr(C)]
pub(super) struct PostHeader<W = AtomicU64> {
    /// The round in the high half, and the tag's first word in the low. Releases all the rest.
    stamp: W,
    arguments: [W; 2],
    value: W,
}

impl<W: AtomicWord> PostHeader<W> {
    #[inline(always)]
    pub fn publish(&self, round: u32, tag: [u64; 3], value: u64) {
        self.arguments[0].set(tag[1], Relaxed);
        self.arguments[1].set(tag[2], Relaxed);
        self.value.set(value, Relaxed);
        self.stamp.set(u64::from(round) << 32 | tag[0], Release);
    }

    #[inline(always)]
    pub fn shows(&self, round: u32) -> bool {
        self.stamp.get(Acquire) >> 32 == u64::from(round)
    }

    #[inline(always)]
    pub fn tag(&self) -> [u64; 3] {
        [
            u64::from(self.stamp.get(Relaxed) as u32),
            self.arguments[0].get(Relaxed),
            self.arguments[1].get(Relaxed),
        ]
    }

    #[inline(always)]
    pub fn value(&self) -> u64 {
        self.value.get(Relaxed)
    }
}

/// # Safety
/// The address is that of a word in the control segment, which outlives `'a`.
#[inline(always)]
pub(super) unsafe fn word<'a>(address: usize) -> &'a AtomicU64 {
    // SAFETY: the caller's promise.
    unsafe { AtomicU64::from_ptr(std::ptr::with_exposed_provenance_mut(address)) }
}

/// In a leader's frame the stamp comes first, then the summary, and at once the data.
pub(super) const DATA: usize = 128;
pub(super) const SUMMARY: usize = DATA - size_of::<Summary>();

#[cfg(test)]
mod tests {
    use loom::sync::Arc;

    use super::*;

    impl AtomicWord for loom::sync::atomic::AtomicU64 {
        fn get(&self, order: Ordering) -> u64 {
            self.load(order)
        }

        fn set(&self, value: u64, order: Ordering) {
            self.store(value, order);
        }
    }

    type Post = (PostHeader<loom::sync::atomic::AtomicU64>, loom::cell::UnsafeCell<u64>);

    /// Loom fails the test if a post's data is read before it is released, or rewritten too soon.
    #[test]
    fn a_barrier_delivers_each_rounds_post_and_no_other() {
        let mut model = loom::model::Builder::new();
        model.preemption_bound = Some(2);
        model.check(|| {
            let areas = Arc::new(<[[Post; 2]; 2]>::default());
            let member = move |me: usize| {
                for round in 1..=3 {
                    let of = |rank: usize| &areas[rank][(post(round) - post(0)) / FRAME];
                    let said = |rank: usize| u64::from(round) * 10 + rank as u64;
                    // SAFETY: loom checks this access.
                    of(me).1.with_mut(|data| unsafe { *data = said(me) });
                    of(me).0.publish(round, [round.into(), 7, said(me)], said(me));
                    let (header, data) = of(1 - me);
                    while !header.shows(round) {
                        loom::thread::yield_now();
                    }
                    assert_eq!(
                        (header.tag(), header.value()),
                        ([round.into(), 7, said(1 - me)], said(1 - me))
                    );
                    // SAFETY: loom checks this access.
                    assert_eq!(data.with(|data| unsafe { *data }), said(1 - me));
                }
            };
            let other = member.clone();
            let other = loom::thread::spawn(move || other(1));
            member(0);
            other.join().unwrap();
        });
    }
}
