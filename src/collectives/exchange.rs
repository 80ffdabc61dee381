//! Alltoall, plain and strided: each member has a block for each.

use oxshmem_core::segment::Addr;
use oxshmem_core::{Result, error};

use super::area::{CHUNK, EAGER};
use super::buffer::{Operand, overlap};
use super::gather::{common, windows};
use super::group::total;
use super::round::{Collective, Merge};
use super::snapshot::Snapshot;
use super::{CallKind, Group, Tag};

/// One side of an exchange.
#[derive(Clone, Copy)]
pub(super) struct Blocks<F> {
    buffer: Operand,
    /// Where a rank's block starts in the buffer, and its size without gaps.
    block: F,
    /// The size of an element and the distance to the next, in bytes, if there are gaps.
    gaps: Option<(usize, usize)>,
}

impl<F: Fn(usize) -> (usize, usize)> Blocks<F> {
    /// Blocks with no gaps in them.
    #[inline]
    pub fn packed(buffer: Operand, block: F) -> Self {
        Self { buffer, block, gaps: None }
    }

    /// Calls `each` with every run of `rank`'s block that lies in `window`, and the run's offset there.
    #[inline]
    fn runs(
        &self,
        rank: usize,
        window: &std::ops::Range<usize>,
        mut each: impl FnMut(Operand, usize, usize) -> Result<()>,
    ) -> Result<()> {
        let (start, len) = (self.block)(rank);
        let len = common(&(0..len), window).len();
        let Some((element, stride)) = self.gaps else {
            return each(self.buffer.after(start + window.start), 0, len);
        };
        let first = self.buffer.after(start + window.start / element * stride);
        (0..len / element).try_for_each(|i| each(first.after(i * stride), i * element, element))
    }
}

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
        unsafe { collective.exchange(dest, source, bytes, element) }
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
                for rank in 0..size {
                    let from = match (far, fits_one_round) {
                        (false, _) => self.part(rank).0.add(mine),
                        (true, true) => self.part(0).0.add(rank * size * piece + mine),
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
