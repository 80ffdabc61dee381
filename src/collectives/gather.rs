//! Broadcast, fcollect and collect: every member ends with all the members' pieces, joined by rank.

use std::ops::Range;

use bytemuck::Pod;
use oxshmem_core::copy::{read, write};
use oxshmem_core::segment::Addr;
use oxshmem_core::{Result, error};

use super::area::{CHUNK, EAGER};
use super::buffer::{Operand, common, overlap, windows};
use super::bulk::{LEAST_PIECE, UNUSED};
use super::group::total;
use super::round::{Collective, Merge};
use super::snapshot::Snapshot;
use super::{CallKind, Group, Tag};

/// From this size a broadcast's root copies too, which is worth a round to find out whether it can.
const ROOT_HELPS: usize = 32 << 10;

impl Group<'_> {
    /// Collective: copies the `bytes` at `root`'s `source` to every member's `dest`.
    ///
    /// # Safety
    /// `dest`, and at the root `source`, have `bytes` of host memory or of a symmetric heap.
    #[track_caller]
    pub unsafe fn broadcast(
        &self,
        dest: *mut u8,
        source: *const u8,
        bytes: usize,
        root: usize,
    ) -> Result<()> {
        if root >= self.size() {
            return Err(self.refuse(error!(
                InvalidPe,
                "the root of a broadcast is {root}, but the team has {} PEs",
                self.size()
            )));
        }
        let mut collective =
            self.begin(Tag::new(CallKind::Broadcast, bytes as u64, root as u64))?;
        let piece = |rank: usize| if rank == root { 0..bytes } else { 0..0 };
        let (dest, source) = collective.buffers(dest, source)?;
        // SAFETY: the caller's promise.
        unsafe {
            if bytes <= size_of::<u64>() {
                return collective.broadcast_word(dest, source, bytes, root);
            }
            let large = bytes >= ROOT_HELPS && collective.is_one_node();
            if large && collective.broadcast_together(dest, source, bytes, root)? {
                return Ok(());
            }
            if bytes > CHUNK && !collective.is_one_node() {
                let is_clear = collective.rank() != root
                    || dest.ptr == source.ptr
                    || !overlap(dest, bytes, source, bytes);
                let is_alone = collective.levels.node.len() == 1 && !source.gpu && !dest.gpu;
                let offers = match source.on_host() {
                    _ if collective.rank() != root => [dest.on_host(), UNUSED],
                    // The root's node then reads the source from the root's destination.
                    None if !is_alone => [dest.on_host(), None],
                    source => [UNUSED, source],
                };
                if let Some(bulk) = collective.open(offers, is_clear)? {
                    return bulk.broadcast(dest, source, bytes, root);
                }
            }
            collective.gather(dest, source, bytes, bytes, piece)
        }
    }

    /// Collective: joins the `bytes` at each member's `source` in every member's `dest`.
    ///
    /// # Safety
    /// `source` has `bytes`, and `dest` as many for each member, of host memory or a symmetric heap.
    #[track_caller]
    pub unsafe fn fcollect(&self, dest: *mut u8, source: *const u8, bytes: usize) -> Result<()> {
        let all = self.check(total(bytes, self.size()))?;
        let mut collective = self.begin(Tag::new(CallKind::Fcollect, bytes as u64, 0))?;
        let (dest, source) = collective.buffers(dest, source)?;
        // SAFETY: the caller's promise.
        unsafe {
            collective.gather(dest, source, all, bytes, |rank| rank * bytes..(rank + 1) * bytes)
        }
    }

    /// Collective: as [`fcollect`](Self::fcollect), with each member's own `bytes`. Gives their sum.
    ///
    /// # Safety
    /// `source` has `bytes`, and `dest` has `room` or the sum, of host memory or a symmetric heap.
    #[track_caller]
    pub unsafe fn collect(
        &self,
        dest: *mut u8,
        room: usize,
        source: *const u8,
        bytes: usize,
    ) -> Result<usize> {
        let mut collective = self.begin(Tag::new(CallKind::Collect, 0, 0))?;
        let (dest, source) = collective.buffers(dest, source)?;
        let mut table = collective.fcollect_value([bytes, room])?;

        let all = table.iter().fold(0usize, |sum, [bytes, _]| sum.saturating_add(*bytes));
        if let Some(rank) =
            table.iter().position(|[_, room]| all > (*room).min(isize::MAX as usize))
        {
            let (pe, room) = (collective.pe(rank), table[rank][1]);
            return Err(error!(
                OutOfBounds,
                "collect brings {all} bytes, but the destination of PE {pe} has room for {room}"
            ));
        }
        let (mut start, mut most) = (0, 0);
        for entry in &mut table {
            most = most.max(entry[0]);
            *entry = [start, start + entry[0]];
            start = entry[1];
        }
        // SAFETY: the caller's promise, and the sum fits.
        unsafe { collective.gather(dest, source, all, most, |rank| table[rank][0]..table[rank][1]) }
            .map(|()| all)
    }
}

impl Collective<'_> {
    /// Gives every member's `value`, by rank.
    #[track_caller]
    pub(super) fn fcollect_value<T: Pod>(&mut self, mut value: T) -> Result<Vec<T>> {
        let (mut table, each) = (vec![value; self.size()], size_of::<T>());
        let [all, mine] =
            [table.as_mut_ptr(), &raw mut value].map(|at| Operand::private(at.cast()));
        let piece = |rank: usize| rank * each..(rank + 1) * each;
        // SAFETY: the table has an entry for each member.
        unsafe { self.gather(all, mine, self.size() * each, each, piece) }.map(|()| table)
    }

    /// A word goes as the round's value, so it costs no more than a barrier.
    ///
    /// # Safety
    /// `dest`, and at the root `source`, have `bytes`, which is eight at most.
    #[inline(always)]
    #[track_caller]
    unsafe fn broadcast_word(
        &mut self,
        dest: Operand,
        source: Operand,
        bytes: usize,
        root: usize,
    ) -> Result<()> {
        let (is_root, word) = (self.rank() == root, self.spare().cast::<u64>());
        // SAFETY: the caller's promise, and the spare buffer is this member's own.
        unsafe {
            write(word, 0);
            if is_root {
                self.load(word.cast(), source, bytes)?;
                self.complete()?;
            }
            write(word, self.min_max(read(word))?.most);
            if !is_root || dest.ptr != source.ptr {
                self.store(dest, word.cast(), bytes)?;
            }
        }
        self.complete()
    }

    /// A root whose source is its destination would stand idle, so it writes the end of each other
    /// destination while their owners read the rest. Gives whether all buffers allowed that.
    ///
    /// # Safety
    /// `dest` has `bytes`, and the group is on one node.
    #[track_caller]
    unsafe fn broadcast_together(
        &mut self,
        dest: Operand,
        source: Operand,
        bytes: usize,
        root: usize,
    ) -> Result<bool> {
        let is_root = self.rank() == root;
        let offer = dest.addr.filter(|_| !dest.gpu && (!is_root || dest.ptr == source.ptr));
        if self.min_max(offer.map_or(0, |addr| addr.0))?.least == 0 {
            return Ok(false);
        }
        let split = (bytes - bytes / self.size()) / 64 * 64;
        // SAFETY: every member has offered its `bytes`, and waits in the closing round.
        unsafe {
            if is_root {
                for rank in self.rotation().skip(1) {
                    self.push(
                        Addr(self.value_of(rank)).after(split),
                        dest.after(split),
                        bytes - split,
                        rank,
                    )?;
                }
            } else {
                self.pull(dest, Addr(self.value_of(root)), split, root)?;
            }
        }
        self.close().map(|()| true)
    }

    /// Fills the `all` bytes of `dest`. Each rank gives one `piece` of it, of at most `most` bytes,
    /// and those that are not empty ascend by rank.
    ///
    /// # Safety
    /// `dest` has `all` bytes, and `source` this member's piece.
    #[inline]
    #[track_caller]
    pub(super) unsafe fn gather(
        &mut self,
        dest: Operand,
        mut source: Operand,
        all: usize,
        most: usize,
        piece: impl Fn(usize) -> Range<usize>,
    ) -> Result<()> {
        let mine = piece(self.rank());
        let in_place = source.ptr == dest.ptr.wrapping_add(mine.start);
        let whole = mine.len() == all && in_place;
        if self.is_one_node() && most > EAGER {
            // A member with an empty piece sends a value that rules nothing out. 0 means that a
            // source cannot be read directly.
            let clear = in_place || !overlap(dest, all, source, mine.len());
            let offer =
                (!mine.is_empty()).then(|| source.addr.filter(|_| clear).map_or(0, |addr| addr.0));
            self.min_max(offer.unwrap_or(u64::MAX))?;
            if (0..self.size()).all(|rank| self.value_of(rank) != 0) {
                for rank in self.alternating_rotation() {
                    let (theirs, from) = (piece(rank), Addr(self.value_of(rank)));
                    if !(theirs.is_empty() || in_place && rank == self.rank()) {
                        // SAFETY: the piece lies in `dest`, and its owner offered it.
                        unsafe { self.pull(dest.after(theirs.start), from, theirs.len(), rank) }?;
                    }
                }
                return self.close();
            }
        }
        if !self.is_one_node() && all > CHUNK && all / self.size() >= LEAST_PIECE {
            let is_clear = in_place || !overlap(dest, all, source, mine.len());
            if let Some(bulk) = self.open([dest.on_host(), None], is_clear)? {
                // SAFETY: the caller's promise.
                return unsafe { bulk.gather(dest, source, most, &piece) };
            }
        }
        // A source at or after its own place is read before the windows reach it.
        let mut snapshot = Snapshot::default();
        if all > CHUNK
            && source.ptr < dest.after(mine.start).ptr
            && overlap(dest, all, source, mine.len())
        {
            // SAFETY: the caller's promise.
            source = unsafe { snapshot.take(self, source, mine.len()) }?;
        }
        for window in windows(all, CHUNK) {
            let given = common(&mine, &window);
            let from = source.after(given.start.wrapping_sub(mine.start));
            // SAFETY: a window fits in a post, and the parts add up to the window.
            unsafe {
                self.load(self.post(), from, given.len())?;
                self.round(given.len() as u64, Merge::Join)?;
                if whole {
                    continue;
                }
                if self.levels.is_by_rank() {
                    self.join(dest.after(window.start), window.len())?;
                    continue;
                }
                let mut from = self.part(0).0;
                for seat in 0..self.size() {
                    let theirs = common(&piece(self.levels.rank_in(seat)), &window);
                    self.store(dest.after(theirs.start), from, theirs.len())?;
                    from = from.add(theirs.len());
                }
            }
        }
        self.complete()
    }

    /// Copies the parts of the last round, joined, to at most `room` bytes of `dest`.
    ///
    /// # Safety
    /// `dest` has `room` bytes.
    #[inline]
    pub(super) unsafe fn join(&mut self, dest: Operand, room: usize) -> Result<()> {
        let mut at = 0;
        for index in 0..self.parts() {
            let (part, len) = self.part(index);
            let len = len.min(room - at);
            // SAFETY: the part has `len` bytes, and they fit.
            unsafe { self.store(dest.after(at), part, len) }?;
            at += len;
        }
        Ok(())
    }
}
