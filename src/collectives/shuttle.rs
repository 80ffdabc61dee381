//! Long reductions of private host buffers within a node.
//!
//! A member has a *box* in its workspace for each other member. It puts that member's slice of a window
//! there, the other replaces the values with the result, and the owner copies that out and refills the
//! box. So a cache line carries data on each trip between cores, and a window is still in the cache
//! when its result is written.

use std::ops::Range;

use oxshmem_core::Result;
use oxshmem_core::copy::{copy, prefetch, prefetch_far};

use super::buffer::{common, windows};
use super::bulk::Bulk;
use super::fold::{fold_into, unit};
use super::reducer::Reducer;
use crate::endpoint::ControlSegment;

/// Shorter reductions take too few rounds to gain.
const LEAST_BYTES: usize = 256 << 10;
/// The most and the least that a box holds.
const MOST_SLICE: usize = 64 << 10;
const LEAST_SLICE: usize = 1 << 10;
/// Spreads the boxes over the cache's sets.
const GAP: usize = 192;
/// All boxes and buffers advance by this much in turn, which keeps memory and the other cores busy at once.
const STRIDE: usize = 512;

/// The size of a member's slice of a window, if this is the way to reduce `bytes` among `members`.
pub(super) fn slice_bytes(bytes: usize, members: usize, reducer: &Reducer) -> Option<usize> {
    if bytes < LEAST_BYTES || members == 1 {
        return None;
    }
    let room = (ControlSegment::BOXES_BYTES / (2 * members) / 64 * 64).saturating_sub(GAP);
    let slice = room.min(MOST_SLICE).min(bytes / members) / unit(reducer) * unit(reducer);
    (slice >= LEAST_SLICE).then_some(slice)
}

impl Bulk<'_, '_> {
    /// In each step a member sends one window, reduces its slice of the one before, and takes the results
    /// of the one before that.
    ///
    /// # Safety
    /// The group is on one node. Both buffers have `bytes` of host memory, and are the same or apart.
    /// `slice` is from [`slice_bytes`].
    #[track_caller]
    pub(super) unsafe fn shuttle(
        self,
        (dest, source): (*mut u8, *const u8),
        (bytes, slice): (usize, usize),
        reducer: &Reducer,
    ) -> Result<()> {
        let (me, members, sums) = (self.call.rank(), self.call.size(), self.call.spare());
        let (window, stride) = (slice * members, STRIDE.next_multiple_of(unit(reducer)));
        let (steps, pitch) = (bytes.div_ceil(window), slice.next_multiple_of(64) + GAP);
        let boxes = Vec::from_iter((0..members).map(|rank| self.at(ControlSegment::BOXES, rank)));
        let others = || (me + 1..members).chain(0..me);
        let lines = |at: *const u8| (at.addr()..at.addr() + stride).step_by(64);
        for step in 0..steps + 2 {
            for tile in windows(slice, stride) {
                // Where the tile of a rank's slice lies in the buffers, so many steps ago.
                let place = |ago: usize, rank: usize| -> Range<usize> {
                    let Some(index) = step.checked_sub(ago) else { return 0..0 };
                    let start = index * window + rank * slice;
                    common(&(start + tile.start..start + tile.end), &(0..bytes))
                };
                let in_box = |owner: usize, ago: usize, rank: usize| {
                    let set = (step + ago) % 2;
                    boxes[owner].wrapping_add((set * members + rank) * pitch + tile.start)
                };
                let fetch_next = |ago: usize, rank: usize| {
                    lines(source.wrapping_add(place(ago, rank).start + window))
                        .for_each(prefetch_far);
                };
                // SAFETY: each place lies in both buffers. A set of boxes is its owner's in one step, and
                // in the next each box is its reducer's.
                unsafe {
                    for rank in others() {
                        let (shared, done, fresh) =
                            (in_box(me, 0, rank), place(2, rank), place(0, rank));
                        lines(shared.wrapping_add(stride)).for_each(prefetch::<true>);
                        fetch_next(0, rank);
                        copy(dest.add(done.start), shared, done.len());
                        copy(shared, source.add(fresh.start), fresh.len());
                    }
                    let mine = place(1, me);
                    if mine.is_empty() {
                        continue;
                    }
                    fetch_next(1, me);
                    for rank in others() {
                        lines(in_box(rank, 1, me).wrapping_add(stride)).for_each(prefetch::<true>);
                    }
                    fold_into(sums, mine.len(), reducer, members, |rank| match rank == me {
                        true => source.add(mine.start),
                        false => in_box(rank, 1, me),
                    });
                    copy(dest.add(mine.start), sums, mine.len());
                    others().for_each(|rank| copy(in_box(rank, 1, me), sums, mine.len()));
                }
            }
            if step <= steps {
                self.call.meet()?;
            }
        }
        Ok(())
    }
}
