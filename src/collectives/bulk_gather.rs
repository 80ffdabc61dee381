//! Long broadcasts, fcollects and collects across nodes. Each byte enters each other node once.

use std::ops::Range;

use oxshmem_core::Result;
use oxshmem_core::segment::Addr;

use super::buffer::{Operand, common, slice, windows};
use super::bulk::{Bulk, STAGE, Stage};

/// What a lane of a broadcast passes on at a time.
const LINK: usize = 512 << 10;

impl Bulk<'_, '_> {
    /// Each lane passes its slice of a window down a tree of nodes, and each node then shares its
    /// slices. With enough windows to fill it the tree is a chain, in which no node sends a byte twice.
    ///
    /// # Safety
    /// `dest` has `bytes`, and so has the `root`'s `source`, which is its `dest` or apart from it.
    #[track_caller]
    pub(super) unsafe fn broadcast(
        mut self,
        dest: Operand,
        source: Operand,
        bytes: usize,
        root: usize,
    ) -> Result<()> {
        let (levels, lanes) = (self.levels, self.lanes(bytes));
        let (nodes, lane, top) = (levels.nodes(), levels.lane(), levels.node_of(root));
        let step = match self.dest {
            Some(_) if self.call.size() == 2 => bytes,
            Some(_) => lanes * LINK,
            None => STAGE,
        };
        let fan = if self.dest.is_some() && bytes / step >= 2 * nodes { 1 } else { 2 };
        let depth = (levels.index + nodes - top) % nodes;
        let relative = |depth: usize| levels.member((top + depth) % nodes, lane);
        let children =
            (fan * depth + 1..=fan * depth + fan).filter(|child| *child < nodes && lane < lanes);
        let is_alone = levels.node.len() == 1 && !source.gpu;
        for window in windows(bytes, step) {
            if self.dest.is_none() && window.start > 0 {
                self.recycle()?;
            }
            let place = self.dest.map_or(Stage::Dest(0).addr(), |addr| addr.after(window.start));
            let (to, len) = (dest.after(window.start), window.len());
            let mine = slice(len, 64, lanes, lane);
            // SAFETY: the window lies in both buffers, and `place` has room for it on every member.
            unsafe {
                let from = match (depth, self.source) {
                    (0, Some(addr)) => self.at(addr.after(window.start), root),
                    (0, None) if is_alone => source.after(window.start).ptr,
                    (0, None) => {
                        if self.call.rank() == root {
                            self.load(place, source.after(window.start), len)?;
                        }
                        self.call.meet()?;
                        self.at(place, root)
                    }
                    _ => {
                        if lane < lanes {
                            self.receive(1, (Some(relative((depth - 1) / fan)), 0));
                        }
                        self.own(place)
                    }
                };
                for child in children.clone() {
                    let from = Operand::private(from.add(mine.start));
                    self.send(place.after(mine.start), from, mine.len(), (relative(child), 0))?;
                }
                if depth > 0 {
                    self.call.meet()?;
                    self.share_slices(to, place, len, (64, lanes))?;
                } else if is_alone && to.gpu && self.source.is_none() {
                    self.load(place, Operand::private(from), len)?;
                    self.store(to, self.own(place), len)?;
                } else if self.call.rank() != root || dest.ptr != source.ptr {
                    self.store(to, from, len)?;
                }
            }
        }
        self.end()
    }

    /// Each member sends its piece to one member of every other node, from which the rest copy it.
    ///
    /// # Safety
    /// Each rank's `piece`, of at most `most` bytes, lies in `dest`. `source` has this member's, and is
    /// that part of `dest` or apart from it.
    #[track_caller]
    pub(super) unsafe fn gather(
        mut self,
        dest: Operand,
        source: Operand,
        most: usize,
        piece: &dyn Fn(usize) -> Range<usize>,
    ) -> Result<()> {
        let (levels, me, direct) = (self.levels, self.call.rank(), self.dest);
        let step = if direct.is_some() { most } else { STAGE / self.call.size() };
        for window in windows(most, step) {
            if window.start > 0 {
                self.recycle()?;
            }
            // A rank's part of the window: where it is gathered, where it ends up, and its size.
            let part = |rank: usize| {
                let piece = piece(rank);
                let place = direct.map_or(Stage::Dest(0).addr().after(rank * step), |addr| {
                    addr.after(piece.start)
                });
                (
                    place,
                    dest.after(piece.start + window.start),
                    common(&(0..piece.len()), &window).len(),
                )
            };
            let ((place, _, len), mut from) = (part(me), source.after(window.start));
            // SAFETY: each part lies in `dest`, and its place has room for it on every member.
            unsafe {
                if from.gpu {
                    self.load(place, from, len)?;
                    self.call.complete()?;
                    from = Operand::private(self.own(place));
                }
                for node in levels.others().filter(|_| len > 0) {
                    self.send(place, from, len, (levels.member(node, levels.seat), 0))?;
                }
                self.load(place, from, len)?;
                let seats = levels.others().flat_map(|node| levels.seats(node));
                let mine = seats.filter(|seat| seat % levels.node.len() == levels.lane());
                self.receive(
                    mine.filter(|seat| part(levels.rank_in(*seat)).2 > 0).count(),
                    (None, 0),
                );
                self.settle();
                self.call.meet()?;
                for seat in (levels.seat..self.call.size()).chain(0..levels.seat) {
                    let (rank, is_near) = (levels.rank_in(seat), levels.node.contains(&seat));
                    let (place, to, len) = part(rank);
                    let from =
                        if is_near { self.at(place, rank) } else { self.in_lane(place, seat) };
                    self.store(to, from, len)?;
                }
            }
        }
        self.end()
    }

    /// Starts joining the `len` bytes of `to` from the slices that this node's lanes have at `place`.
    ///
    /// # Safety
    /// Both have `len` bytes.
    pub(super) unsafe fn share_slices(
        &mut self,
        to: Operand,
        place: Addr,
        len: usize,
        (unit, lanes): (usize, usize),
    ) -> Result<()> {
        let first = self.levels.lane();
        for lane in (0..lanes).map(|step| (first + step) % lanes) {
            let theirs = slice(len, unit, lanes, lane);
            let from = self.in_lane(place.after(theirs.start), lane);
            // SAFETY: the caller's promise.
            unsafe { self.store(to.after(theirs.start), from, theirs.len()) }?;
        }
        Ok(())
    }
}
