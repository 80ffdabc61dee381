//! Alltoall, plain and strided: each member has a block for each.

use oxshmem_core::segment::Addr;
use oxshmem_core::{Result, error};

use super::area::{CHUNK, EAGER};
use super::buffer::{Blocks, Operand, common, overlap, windows};
use super::group::total;
use super::round::{Collective, Merge};
use super::snapshot::Snapshot;
use super::{CallKind, Group, Tag};

/// From this size a block is worth a message of its own.
const SEND_FROM: usize = 8 << 10;

impl Group<'_> {
    /// Collective: sends block `j` of member `i`'s `source` to block `i` of member `j`'s `dest`.
    ///
    /// # Safety
    /// Both buffers have `bytes` for each member, of host memory or a symmetric heap.
    #[track_caller]
    pub unsafe fn alltoall(&self, dest: *mut u8, source: *const u8, bytes: usize) -> Result<()> {
        self.check(total(bytes, self.size()))?;
        let mut collective = self.begin(Tag::new(CallKind::Alltoall, bytes as u64, 0))?;
        let (dest, source) = collective.buffers(dest, source)?;
        // SAFETY: the caller's promise.
        unsafe { collective.alltoall(dest, source, bytes) }
    }

    /// Collective: as [`alltoall`](Self::alltoall), with blocks of `count` elements of `element`
    /// bytes, which lie a stride of elements apart. The gaps stay as they are.
    ///
    /// # Safety
    /// Both buffers have all their elements, in host memory or a symmetric heap.
    #[track_caller]
    pub unsafe fn alltoall_strided(
        &self,
        dest: *mut u8,
        source: *const u8,
        dest_stride: usize,
        source_stride: usize,
        count: usize,
        element: usize,
    ) -> Result<()> {
        if dest_stride == 0 || source_stride == 0 || element == 0 {
            let given = format!("{dest_stride}, {source_stride} and {element}");
            return Err(self.refuse(error!(
                InvalidArgument,
                "the strides and the element size of an alltoall must be 1 or more, not {given}"
            )));
        }
        let bytes = self.check(total(count, element))?;
        self.check(
            total(bytes.max(element), self.size())
                .and_then(|all| total(all, dest_stride.max(source_stride))),
        )?;
        let mut collective =
            self.begin(Tag::new(CallKind::AlltoallStrided, count as u64, element as u64))?;
        let side = |buffer: Operand, stride: usize| Blocks {
            buffer,
            block: move |rank: usize| (rank * bytes * stride, bytes),
            gaps: (stride > 1).then_some((element, element * stride)),
        };
        let (dest, source) = collective.buffers(dest, source)?;
        let (all, mut snapshot) = (bytes * self.size(), Snapshot::default());
        let span = |stride: usize| (all - element) * stride + element;
        let in_place = dest.ptr == source.ptr && dest_stride == source_stride;
        let source = if all > CHUNK
            && !in_place
            && overlap(dest, span(dest_stride), source, span(source_stride))
        {
            let (count, stride) = (all / element, element * source_stride);
            // SAFETY: the caller's promise.
            side(
                unsafe { snapshot.take_strided(&mut collective, source, count, element, stride) }?,
                1,
            )
        } else {
            side(source, source_stride)
        };
        let dest = side(dest, dest_stride);
        // SAFETY: the caller's promise.
        unsafe {
            if !collective.is_one_node()
                && !collective.fits_one_round(bytes)
                && let Some(bulk) = collective.open([None; 2], true)?
                && let Some(piece) = bulk.aggregated_piece(element)
            {
                return bulk.aggregate(dest, source, bytes, piece);
            }
            collective.exchange(dest, source, bytes, element)
        }
    }
}

impl Collective<'_> {
    /// # Safety
    /// Both buffers have `bytes` for each member.
    #[inline]
    #[track_caller]
    pub(super) unsafe fn alltoall(
        &mut self,
        dest: Operand,
        mut source: Operand,
        bytes: usize,
    ) -> Result<()> {
        let all = bytes * self.size();
        let large =
            if self.is_one_node() { bytes > EAGER / 2 } else { !self.fits_one_round(bytes) };
        // SAFETY: the caller's promise.
        if large && !self.is_one_node() && unsafe { self.alltoall_across(dest, source, bytes) }? {
            return Ok(());
        }
        if large {
            let offer =
                source.addr.filter(|_| !overlap(dest, all, source, all)).map_or(0, |addr| addr.0);
            let offers = self.min_max(offer)?;
            if offers.least != 0 && offers.least == offers.most {
                let from = Addr(offer).after(self.rank() * bytes);
                for rank in self.alternating_rotation() {
                    // SAFETY: the block lies in `dest`, and its owner offered it.
                    unsafe { self.pull(dest.after(rank * bytes), from, bytes, rank) }?;
                }
                return self.close();
            }
        }
        // In place, a round writes just the pieces that it has read.
        let mut snapshot = Snapshot::default();
        if all > CHUNK && dest.ptr != source.ptr && overlap(dest, all, source, all) {
            // SAFETY: the caller's promise.
            source = unsafe { snapshot.take(self, source, all) }?;
        }
        let side = |buffer| Blocks::packed(buffer, |rank| (rank * bytes, bytes));
        // SAFETY: the caller's promise.
        unsafe { self.exchange(side(dest), side(source), bytes, 1) }
    }

    /// Sends the blocks to their nodes, unless they are best fetched or must go by rounds. Gives whether
    /// it did.
    ///
    /// # Safety
    /// Both buffers have `bytes` for each member.
    #[inline(never)]
    #[track_caller]
    unsafe fn alltoall_across(
        &mut self,
        dest: Operand,
        source: Operand,
        bytes: usize,
    ) -> Result<bool> {
        let all = bytes * self.size();
        if self.size() == 2 && all <= CHUNK {
            let (own, other) = (self.rank() * bytes, (1 - self.rank()) * bytes);
            // SAFETY: one round carries the two blocks that change places, and the third fits aside.
            unsafe {
                self.load(self.post(), source.after(other), bytes)?;
                self.load(self.spare(), source.after(own), bytes)?;
                self.round(bytes as u64, Merge::Join)?;
                self.store(dest.after(own), self.spare(), bytes)?;
                self.store(dest.after(other), self.part(0).0.add(other), bytes)?;
            }
            return self.complete().map(|()| true);
        }
        let apart = !overlap(dest, all, source, all);
        let offers = [dest, source].map(|buffer| buffer.addr.filter(|_| apart));
        let Some(bulk) = self.open(offers, apart || dest.ptr == source.ptr)? else {
            return Ok(false);
        };
        let side = |buffer| Blocks::packed(buffer, |rank| (rank * bytes, bytes));
        let singly = bytes >= SEND_FROM || bulk.levels.widest == 1;
        // SAFETY: the caller's promise.
        unsafe {
            match (bulk.dest, bulk.source, bulk.aggregated_piece(1)) {
                (Some(to), ..) if singly => bulk.alltoall(to, source, bytes)?,
                (None, Some(_), _) if bytes > CHUNK => return Ok(false),
                (.., Some(piece)) => bulk.aggregate(side(dest), side(source), bytes, piece)?,
                (.., None) => return Ok(false),
            }
        }
        Ok(true)
    }

    /// Whether all blocks of all members fit in one round, which takes fewer messages than pulling.
    #[inline]
    fn fits_one_round(&self, bytes: usize) -> bool {
        bytes.saturating_mul(self.size() * self.size()) <= CHUNK / 4
    }

    /// Passes blocks of at most `most` bytes through the posts, a piece of each in every round.
    ///
    /// # Safety
    /// Every block lies in its buffer, and has whole `element`s.
    #[inline]
    #[track_caller]
    pub(super) unsafe fn exchange(
        &mut self,
        dest: Blocks<impl Fn(usize) -> (usize, usize)>,
        source: Blocks<impl Fn(usize) -> (usize, usize)>,
        most: usize,
        element: usize,
    ) -> Result<()> {
        let size = self.size();
        let piece = if most.saturating_mul(size) <= CHUNK {
            most
        } else {
            CHUNK / size / element * element
        };
        if piece == 0 && most > 0 {
            let limit = format!("at most {CHUNK} bytes in one element for each of its {size} PEs");
            return Err(self
                .refuse(error!(Limit, "an alltoall on strided or private buffers takes {limit}")));
        }
        let (far, mine) = (!self.is_one_node(), self.rank() * piece);
        let fits_one_round = far && self.fits_one_round(most);
        for window in windows(most, piece) {
            // SAFETY: a piece for each member fits in a post, and in the spare buffer.
            unsafe {
                let post = self.post();
                for rank in 0..size {
                    source.runs(rank, &window, |run, at, len| {
                        self.load(post.add(rank * piece + at), run, len)
                    })?;
                }
                self.round(
                    (size * piece) as u64,
                    if far && !fits_one_round { Merge::Nothing } else { Merge::Join },
                )?;
                if far && !fits_one_round {
                    for rank in self.rotation() {
                        let len = common(&(0..(dest.block)(rank).1), &window).len();
                        self.pull(
                            Operand::private(self.spare().add(rank * piece)),
                            self.posted().after(mine),
                            len,
                            rank,
                        )?;
                    }
                    self.complete()?;
                }
                for seat in 0..size {
                    let rank = self.levels.rank_in(seat);
                    let from = match (far, fits_one_round) {
                        (false, _) => self.part(rank).0.add(mine),
                        (true, true) => self.part(0).0.add(seat * size * piece + mine),
                        (true, false) => self.spare().add(rank * piece),
                    };
                    dest.runs(rank, &window, |run, at, len| self.store(run, from.add(at), len))?;
                }
            }
        }
        // A team's slot is freed without asking every member, so wait until all have read the
        // posts.
        if far && !fits_one_round { self.close() } else { self.complete() }
    }
}
