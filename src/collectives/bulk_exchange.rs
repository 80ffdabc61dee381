//! Alltoall across nodes: long blocks are pushed one by one, and short ones go together by node.

use oxshmem_core::Result;
use oxshmem_core::copy::copy;
use oxshmem_core::segment::Addr;

use super::buffer::{Blocks, Operand, windows};
use super::bulk::{Bulk, STAGE, Stage};

impl Bulk<'_, '_> {
    /// Sends each block to its place in the destinations, which lie at `to`.
    ///
    /// # Safety
    /// `source` and every destination have `bytes` for each member, and lie apart.
    #[track_caller]
    pub(super) unsafe fn alltoall(mut self, to: Addr, source: Operand, bytes: usize) -> Result<()> {
        let (levels, to) = (self.levels, to.after(self.call.rank() * bytes));
        // This node comes last, so that its copies run while the other blocks travel.
        for node in levels.others().chain([levels.index]) {
            for step in 0..levels.seats(node).len() {
                let rank = levels.member(node, levels.lane() + step);
                let from = source.after(rank * bytes);
                // SAFETY: the caller's promise.
                unsafe { self.send(to, from, bytes, (rank, 0)) }?;
            }
        }
        self.receive(self.call.size(), (None, 0));
        self.settle();
        Ok(())
    }

    /// How much of each block [`aggregate`](Self::aggregate) can take at a time, in whole `element`s.
    pub(super) fn aggregated_piece(&self, element: usize) -> Option<usize> {
        let (nodes, widest) = (self.levels.nodes(), self.levels.widest);
        Some(STAGE / ((nodes + widest - 1) * widest) / element * element).filter(|piece| *piece > 0)
    }

    /// Sends all that one node has for another as one message. A node's lanes take the other nodes in
    /// turn, both to send and to receive.
    ///
    /// # Safety
    /// Every block has `bytes` and lies in its buffer. The buffers are the same or apart, or `bytes` is at
    /// most `piece`, which is the [aggregated](Self::aggregated_piece) one.
    #[track_caller]
    pub(super) unsafe fn aggregate(
        mut self,
        dest: Blocks<impl Fn(usize) -> (usize, usize)>,
        source: Blocks<impl Fn(usize) -> (usize, usize)>,
        bytes: usize,
        piece: usize,
    ) -> Result<()> {
        let (levels, staged, inbox) = (self.levels, Stage::Source(0).addr(), Stage::Inbox.addr());
        let (width, lane) = (levels.node.len(), levels.lane());
        let partners = levels.others().filter(|node| node % width == lane);
        for window in windows(bytes, piece) {
            if window.start > 0 {
                self.recycle()?;
            }
            let piece = window.len();
            // Where a lane of a node of `width` keeps a message for or from `node`. That has a row for
            // each sender, with a piece for each receiver.
            let slot = |node: usize, width: usize| node / width * width * levels.widest * piece;
            // SAFETY: a stage has room for a piece for each member, and for all slots of a lane.
            unsafe {
                for seat in 0..self.call.size() {
                    source.runs(levels.rank_in(seat), &window, |run, at, len| {
                        self.load(staged.after(seat * piece + at), run, len)
                    })?;
                }
                self.call.meet()?;
                for node in partners.clone() {
                    let theirs = levels.seats(node);
                    let (first, row) = (staged.after(theirs.start * piece), theirs.len() * piece);
                    let mut from = self.own(first);
                    if width > 1 {
                        from = self.own(Stage::Partial.addr().after(slot(node, width)));
                        (0..width).for_each(|lane| {
                            copy(from.add(lane * row), self.in_lane(first, lane), row)
                        });
                    }
                    let (to, rank) = (
                        inbox.after(slot(levels.index, theirs.len())),
                        levels.member(node, levels.index),
                    );
                    self.send(to, Operand::private(from), width * row, (rank, 0))?;
                }
                self.receive(partners.clone().count(), (None, 0));
                self.settle();
                self.call.meet()?;
                for node in 0..levels.nodes() {
                    for (row, seat) in levels.seats(node).enumerate() {
                        let from = match node == levels.index {
                            true => self.in_lane(staged.after(levels.seat * piece), row),
                            false => self.in_lane(
                                inbox.after(slot(node, width) + (row * width + lane) * piece),
                                node,
                            ),
                        };
                        dest.runs(levels.rank_in(seat), &window, |run, at, len| {
                            self.store(run, from.add(at), len)
                        })?;
                    }
                }
            }
        }
        self.end()
    }
}
