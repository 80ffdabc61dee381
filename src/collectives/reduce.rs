//! Reductions, reduce-scatter and scans.
//!
//! Elements are combined from the left within a node, then as a tree over nodes. The order depends on
//! nothing but where the members are, so all get the same bits. If the ranks mix the nodes, each run
//! of consecutive ranks counts as a node, except where the reducer [goes by node](Reducer::goes_by_node).

use std::ops::Range;

use oxshmem_core::copy::{read, write};
use oxshmem_core::segment::Addr;
use oxshmem_core::{Result, error};

use super::area::{CHUNK, EAGER};
use super::buffer::{Operand, common, overlap, slice, windows};
use super::bulk::{LEAST_PIECE, STAGE};
use super::fold::{TILE, finish, fold_into, fold_partial, fold_tree, unit, whole};
use super::group::total;
use super::round::{Collective, Merge};
use super::shuttle;
use super::snapshot::Snapshot;
use super::{CallKind, Group, Reducer, Tag};

/// Once each member would read this many bytes beyond two sources, each reduces only a slice
/// instead.
const SHARE_FROM: usize = 4 << 10;
/// From this size each of two members reduces a half, which is worth a round to find out whether it can.
const HALVE_FROM: usize = 32 << 10;

/// A reduction, reduce-scatter or scan, as one member sees it.
struct Reduction {
    reducer: Reducer,
    /// The size of each source.
    bytes: usize,
    /// The part of the result that it keeps.
    keep: Range<usize>,
    /// For a scan, how many ranks count.
    ranks: Option<usize>,
    /// Whether all members want the same, and so can share the work.
    common: bool,
}

impl Group<'_> {
    /// Collective: combines the members' `count` elements, one by one, into every member's `dest`.
    ///
    /// # Safety
    /// Both buffers have `count` elements, in host memory or a symmetric heap.
    #[track_caller]
    pub unsafe fn reduce(
        &self,
        dest: *mut u8,
        source: *const u8,
        count: usize,
        reducer: Reducer,
    ) -> Result<()> {
        let bytes = self.check(size(count, &reducer))?;
        let fold = Reduction { reducer, bytes, keep: 0..bytes, ranks: None, common: true };
        // SAFETY: the caller's promise.
        unsafe { self.begin(tag(CallKind::Reduce, count, &reducer))?.fold(dest, source, &fold) }
    }

    /// Collective: reduces `count` elements for each member, and gives each its own.
    ///
    /// # Safety
    /// `dest` has `count` elements and `source` as many for each member, as for `reduce`.
    #[track_caller]
    pub unsafe fn reduce_scatter(
        &self,
        dest: *mut u8,
        source: *const u8,
        count: usize,
        reducer: Reducer,
    ) -> Result<()> {
        let each = self.check(size(count, &reducer))?;
        let bytes = self.check(total(each, self.size()))?;
        let keep = self.rank() * each..(self.rank() + 1) * each;
        let fold = Reduction { reducer, bytes, keep, ranks: None, common: false };
        // SAFETY: the caller's promise.
        unsafe {
            self.begin(tag(CallKind::ReduceScatter, count, &reducer))?.fold(dest, source, &fold)
        }
    }

    /// Collective: reduces over the lower ranks, and if `inclusive` the member's own.
    ///
    /// # Safety
    /// As for [`reduce`](Self::reduce).
    #[track_caller]
    pub unsafe fn scan(
        &self,
        dest: *mut u8,
        source: *const u8,
        count: usize,
        reducer: Reducer,
        inclusive: bool,
    ) -> Result<()> {
        let bytes = self.check(size(count, &reducer))?;
        let ranks = Some(self.rank() + usize::from(inclusive));
        let fold = Reduction { reducer, bytes, keep: 0..bytes, ranks, common: false };
        let call = if inclusive { CallKind::InclusiveScan } else { CallKind::ExclusiveScan };
        // SAFETY: the caller's promise.
        unsafe { self.begin(tag(call, count, &reducer))?.fold(dest, source, &fold) }
    }
}

#[inline]
fn size(count: usize, reducer: &Reducer) -> Result<usize> {
    if !(1..=TILE).contains(&reducer.element) {
        return Err(error!(
            InvalidArgument,
            "a reduction's elements have 1 to {TILE} bytes, not {}", reducer.element
        ));
    }
    total(count, reducer.element)
}

#[inline]
fn tag(call: CallKind, count: usize, reducer: &Reducer) -> Tag {
    Tag::new(call, count as u64, reducer.signature().0)
}

impl Collective<'_> {
    /// Reduces a few words of the library's own, in place.
    #[track_caller]
    pub(super) fn reduce_small(&mut self, words: &mut [u64], reducer: Reducer) -> Result<()> {
        let (at, bytes) = (words.as_mut_ptr().cast(), size_of_val(words));
        let fold = Reduction { reducer, bytes, keep: 0..bytes, ranks: None, common: true };
        // SAFETY: the words have the fold's bytes.
        unsafe { self.fold(at, at, &fold) }
    }

    /// # Safety
    /// `source` has the fold's bytes, and `dest` those that it keeps.
    #[inline]
    #[track_caller]
    unsafe fn fold(&mut self, dest: *mut u8, source: *const u8, fold: &Reduction) -> Result<()> {
        let Reduction { reducer, bytes, keep, .. } = fold;
        let (dest, mut source) = self.buffers(dest, source)?;
        if self.is_one_node()
            && *bytes <= size_of::<u64>()
            && fold.common
            && reducer.wide().is_none()
        {
            // SAFETY: the caller's promise.
            return unsafe { self.fold_word(dest, source, *bytes, reducer) };
        }
        if self.is_one_node()
            && *bytes > EAGER
            // SAFETY: the caller's promise.
            && unsafe { self.fold_directly(dest, source, fold)? || self.fold_private(dest, source, fold)? }
        {
            return Ok(());
        }
        // SAFETY: the caller's promise.
        if !self.is_one_node() && unsafe { self.fold_across(dest, source, fold) }? {
            return Ok(());
        }
        let widens = !self.is_one_node() && reducer.wide().is_some();
        // A destination at or before the part that it keeps overwrites only what has been read.
        let (step, mut snapshot) =
            (whole(CHUNK >> u32::from(widens), reducer), Snapshot::default());
        if *bytes > step
            && dest.ptr > source.after(keep.start).ptr
            && overlap(dest, keep.len(), source, *bytes)
        {
            // SAFETY: the caller's promise.
            source = unsafe { snapshot.take(self, source, *bytes) }?;
        }
        for window in windows(*bytes, step) {
            let kept = common(keep, &window);
            let (to, from) =
                (dest.after(kept.start.wrapping_sub(keep.start)), source.after(window.start));
            let kept = kept.start - window.start..kept.end - window.start;
            // SAFETY: the window lies in the source, and its partial results fit in a post.
            unsafe {
                match widens {
                    true => self.fold_widened((to, kept), (from, window.len()), fold),
                    false => self.fold_round((to, kept), (from, window.len()), reducer, fold),
                }
            }?;
        }
        self.complete()
    }

    /// A word goes as the round's value, so it costs little more than a barrier.
    ///
    /// # Safety
    /// Both buffers have `bytes`, which is eight at most, and the group is on one node.
    #[inline(always)]
    #[track_caller]
    unsafe fn fold_word(
        &mut self,
        dest: Operand,
        source: Operand,
        bytes: usize,
        reducer: &Reducer,
    ) -> Result<()> {
        let word = self.spare().cast::<u64>();
        // SAFETY: the caller's promise, and the spare buffer is this member's own.
        unsafe {
            write(word, 0);
            self.load(word.cast(), source, bytes)?;
            self.complete()?;
            self.min_max(read(word))?;
            write(word, self.value_of(0));
            for rank in 1..self.size() {
                let next = self.value_of(rank);
                reducer.apply(word.cast(), word.cast(), (&raw const next).cast(), bytes);
            }
            self.store(dest, word.cast(), bytes)?;
        }
        self.complete()
    }

    /// Reduces `len` bytes in one round, and writes those that are `kept`.
    ///
    /// # Safety
    /// `from` has `len` bytes, which fit in a post, and `to` has those that are kept.
    #[inline(always)]
    #[track_caller]
    unsafe fn fold_round(
        &mut self,
        (to, kept): (Operand, Range<usize>),
        (from, len): (Operand, usize),
        reducer: &Reducer,
        fold: &Reduction,
    ) -> Result<()> {
        let merge =
            if fold.ranks.is_some() { Merge::Scan(reducer) } else { Merge::Reduce(reducer) };
        // SAFETY: the caller's promise, and every part has `len` bytes.
        unsafe {
            self.load(self.post(), from, len)?;
            self.round(len as u64, merge)?;
            match fold.ranks {
                Some(ranks) => self.combine(
                    to,
                    kept.len(),
                    reducer,
                    self.parts_below(ranks),
                    |collective, index| collective.part_below(index),
                ),
                None if fold.common && self.shares(len) => {
                    self.share(to, len, reducer, |collective, rank| collective.part(rank).0)
                }
                None => self.combine(to, kept.len(), reducer, self.parts(), |collective, index| {
                    collective.part(index).0.add(kept.start)
                }),
            }
        }
    }

    /// As [`fold_round`](Self::fold_round), on the values as `f32`, so that nodes send unrounded sums.
    ///
    /// # Safety
    /// As for that, with room in a post for twice `len`, and the reducer is wide.
    #[inline(never)]
    #[track_caller]
    unsafe fn fold_widened(
        &mut self,
        (to, kept): (Operand, Range<usize>),
        (from, len): (Operand, usize),
        fold: &Reduction,
    ) -> Result<()> {
        let (reducer, spare, mut sums) = (&fold.reducer, self.spare(), vec![0f32; len / 2]);
        let (wide, widened) =
            (Operand::private(sums.as_mut_ptr().cast()), 2 * kept.start..2 * kept.end);
        // SAFETY: the caller's promise, and `sums` has a value for each element.
        unsafe {
            self.load(spare, from, len)?;
            self.complete()?;
            fold_partial(wide.ptr, len, reducer, 1, |_| spare);
            self.fold_round((wide, widened), (wide, 2 * len), &reducer.of_partials()?, fold)?;
            self.store(to, finish(spare, wide.ptr, kept.len(), reducer), kept.len())?;
        }
        self.complete()
    }

    /// Makes a reduction across nodes that is long, or short and in an order that mixes the nodes.
    /// Gives whether it did, and otherwise prepares the levels for its rounds.
    ///
    /// # Safety
    /// As for [`fold`](Self::fold).
    #[inline(never)]
    #[track_caller]
    unsafe fn fold_across(
        &mut self,
        dest: Operand,
        source: Operand,
        fold: &Reduction,
    ) -> Result<bool> {
        let Reduction { reducer, bytes, keep, ranks, common } = fold;
        let runs =
            self.state.runs.as_deref().filter(|_| ranks.is_some() || !reducer.goes_by_node());
        let partials = reducer.of_partials()?.element;
        let is_long = *bytes / reducer.element > CHUNK / partials
            && (*common || keep.len() >= LEAST_PIECE && partials * self.size() <= STAGE);
        if is_long && ranks.is_none() {
            let is_clear = dest.ptr == source.after(keep.start).ptr
                || !overlap(dest, keep.len(), source, *bytes);
            if let Some(mut bulk) = self.open([dest.on_host(), source.on_host()], is_clear)? {
                bulk.levels = runs.unwrap_or(bulk.levels);
                // SAFETY: the caller's promise.
                return unsafe {
                    match common {
                        true => bulk.reduce(dest, source, *bytes, reducer),
                        false => bulk.reduce_scatter(dest, source, keep.len(), reducer),
                    }
                }
                .map(|()| true);
            }
        }
        let Some(runs) = runs else { return Ok(false) };
        if ranks.is_some() || bytes.saturating_mul(self.size()) > CHUNK / 2 {
            return self.follow_runs().map(|()| false);
        }
        // Every member gets all values, in one round by node, and combines them by itself.
        let mut offsets = vec![0; self.size()];
        (0..self.size())
            .for_each(|seat| offsets[self.levels.rank_in(seat)] = seat * bytes + keep.start);
        // SAFETY: all sources fit in a post together, and in the spare buffer.
        unsafe {
            self.load(self.post(), source, *bytes)?;
            self.round(*bytes as u64, Merge::Join)?;
            let (all, len) = (self.part(0).0, keep.len());
            let result = fold_tree(self.spare(), len, reducer, runs.nodes(), &|run, room| {
                let run = &offsets[runs.seats(run)];
                fold_into(room, len, reducer, run.len(), |index| all.add(run[index]));
                room
            });
            self.store(dest, result, len)?;
        }
        self.complete().map(|()| true)
    }

    #[inline]
    fn shares(&self, bytes: usize) -> bool {
        self.is_one_node() && bytes.saturating_mul(self.size().saturating_sub(2)) >= SHARE_FROM
    }

    /// Reads the sources where they lie, if all are in symmetric host memory. Gives whether they are.
    ///
    /// # Safety
    /// As for [`fold`](Self::fold), and the group is on one node.
    #[track_caller]
    unsafe fn fold_directly(
        &mut self,
        dest: Operand,
        source: Operand,
        fold: &Reduction,
    ) -> Result<bool> {
        let Reduction { reducer, bytes, keep, ranks, common } = fold;
        let in_place = *common && dest.ptr == source.ptr;
        let clear = in_place || !overlap(dest, keep.len(), source, *bytes);
        let offer = source
            .addr
            .filter(|_| clear && !source.gpu)
            .map_or(0, |addr| addr.0 << 1 | u64::from(in_place));
        let offers = self.min_max(offer)?;
        if offers.least == 0 || offers.least != offers.most {
            return Ok(false);
        }
        let addr = Addr(offer >> 1);
        let bases = self.ep.segments.check(addr, *bytes)?.bases();
        let at = |offset: usize| {
            move |collective: &Self, rank: usize| {
                std::ptr::with_exposed_provenance(
                    bases[collective.pe(rank)] + addr.offset() + offset,
                )
            }
        };
        // SAFETY: every source lies at `addr`, in host memory of this node, which is all mapped.
        unsafe {
            let halves = *common && self.size() == 2 && *bytes >= HALVE_FROM;
            if halves && self.halve(dest, *bytes, reducer, at(0))? {
                self.close()?;
            } else if in_place || *common && self.shares(*bytes) {
                for window in windows(*bytes, whole(CHUNK, reducer) * self.size()) {
                    self.share(dest.after(window.start), window.len(), reducer, at(window.start))?;
                }
                self.complete()?;
            } else {
                self.combine(
                    dest,
                    keep.len(),
                    reducer,
                    ranks.unwrap_or(self.size()),
                    at(keep.start),
                )?;
                self.close()?;
            }
        }
        Ok(true)
    }

    /// Makes a long reduction by [`shuttle`], if every member's buffers allow it. Gives whether they do.
    ///
    /// # Safety
    /// As for [`fold_directly`](Self::fold_directly).
    #[inline(never)]
    #[track_caller]
    unsafe fn fold_private(
        &mut self,
        dest: Operand,
        source: Operand,
        fold: &Reduction,
    ) -> Result<bool> {
        let Reduction { reducer, bytes, common, .. } = fold;
        let slice = shuttle::slice_bytes(*bytes, self.size(), reducer).filter(|_| *common);
        let Some(slice) = slice else { return Ok(false) };
        let is_clear = dest.ptr == source.ptr || !overlap(dest, *bytes, source, *bytes);
        let Some(bulk) = self.open([None; 2], is_clear && !dest.gpu && !source.gpu)? else {
            return Ok(false);
        };
        // SAFETY: the caller's promise, and what every member has just checked.
        unsafe { bulk.shuttle((dest.ptr, source.ptr), (*bytes, slice), reducer) }.map(|()| true)
    }

    /// Each of two members reduces its slice into both destinations, and so moves as many bytes as one
    /// copy would. Gives whether both destinations allowed that.
    ///
    /// # Safety
    /// `dest` and each rank's `source` have `bytes`, and `dest` is its owner's source or apart from it.
    #[track_caller]
    unsafe fn halve(
        &mut self,
        dest: Operand,
        bytes: usize,
        reducer: &Reducer,
        source: impl Fn(&Self, usize) -> *const u8,
    ) -> Result<bool> {
        if self.min_max(dest.addr.filter(|_| !dest.gpu).map_or(0, |addr| addr.0))?.least == 0 {
            return Ok(false);
        }
        let (mine, other) = (self.slice(bytes, reducer), 1 - self.rank());
        let (theirs, a, b) = (Addr(self.value_of(other)), source(self, 0), source(self, 1));
        for tile in windows(mine.len(), whole(TILE, reducer)) {
            let at = mine.start + tile.start;
            // SAFETY: the tile lies in every buffer, and only this member touches it in any of them.
            unsafe {
                fold_into(dest.after(at).ptr, tile.len(), reducer, 2, |rank| [a, b][rank].add(at));
                self.push(theirs.after(at), dest.after(at), tile.len(), other)?;
            }
        }
        Ok(true)
    }

    /// This member's share of `bytes`, in whole elements and where possible whole cache lines.
    fn slice(&self, bytes: usize, reducer: &Reducer) -> Range<usize> {
        slice(bytes, unit(reducer), self.size(), self.rank())
    }

    /// Each member reduces a slice of `bytes` into its post, and after a round all join the slices.
    /// By then every source has been read, so `dest` may be one.
    ///
    /// # Safety
    /// `dest` and each rank's `source` have `bytes`, and a slice fits in a post.
    #[track_caller]
    unsafe fn share(
        &mut self,
        dest: Operand,
        bytes: usize,
        reducer: &Reducer,
        source: impl Fn(&Self, usize) -> *const u8,
    ) -> Result<()> {
        let mine = self.slice(bytes, reducer);
        // SAFETY: the caller's promise.
        unsafe {
            let post = Operand::private(self.post());
            self.combine(post, mine.len(), reducer, self.size(), |collective, rank| {
                source(collective, rank).add(mine.start)
            })?;
            self.round(mine.len() as u64, Merge::Join)?;
            self.join(dest, bytes)
        }
    }

    /// Folds `count` sources from the left into `dest`.
    ///
    /// # Safety
    /// `dest` and each `source`, which is host memory apart from `dest`, have `bytes`.
    #[inline]
    unsafe fn combine(
        &mut self,
        dest: Operand,
        bytes: usize,
        reducer: &Reducer,
        count: usize,
        source: impl Fn(&Self, usize) -> *const u8,
    ) -> Result<()> {
        for tile in windows(bytes, whole(if dest.gpu { CHUNK } else { TILE }, reducer)) {
            let out = if dest.gpu { self.spare() } else { dest.after(tile.start).ptr };
            // SAFETY: the tile lies in every buffer, and fits in the spare one.
            unsafe {
                fold_into(out, tile.len(), reducer, count, |index| {
                    source(self, index).add(tile.start)
                });
                if dest.gpu {
                    self.store(dest.after(tile.start), out, tile.len())?;
                    self.complete()?;
                }
            }
        }
        Ok(())
    }
}
