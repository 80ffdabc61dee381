//! OpenSHMEM's collectives and their close relatives, and the checks of lengths that all share.

use bytemuck::Pod;
use oxshmem_core::{Result, error};

use super::Extent;
use crate::api::ctx::extent;
use crate::collectives::{Element, Group, Reducer};
use crate::{Number, Op, Sink, Source, Team};

impl Team<'_> {
    /// **Collective.** Combines every member's `value`, and gives the same bits to all.
    #[inline]
    #[track_caller]
    pub fn reduce<T: Number>(&self, op: Op, value: T) -> Result<T> {
        let mut values = [value];
        self.reduce_in_place(op, &mut values).map(|()| values[0])
    }

    /// **Collective.** Gives every member's `value`, by PE.
    #[track_caller]
    pub fn fcollect_value<T: Pod>(&self, value: T) -> Result<Vec<T>> {
        let mut values = vec![value; self.pes()];
        self.fcollect(&mut values, &[value]).map(|()| values)
    }

    /// **Collective.** Gives every member the `value` of `root`.
    #[inline]
    #[track_caller]
    pub fn broadcast_value<T: Pod>(&self, value: T, root: usize) -> Result<T> {
        let mut values = [value];
        self.broadcast_in_place(&mut values, root).map(|()| values[0])
    }

    /// **Collective.** Copies `root`'s `source` to every member's `dest`, its own too. The other
    /// members' `source` gives only the length.
    #[inline]
    #[track_caller]
    pub fn broadcast<T: Pod>(
        &self,
        mut dest: impl Sink<T>,
        source: impl Source<T>,
        root: usize,
    ) -> Result<()> {
        self.broadcast_between::<T>(dest.sink(), source.source(), root)
    }

    /// **Collective.** Overwrites every member's `buffer` with `root`'s.
    #[inline]
    #[track_caller]
    pub fn broadcast_in_place<T: Pod>(&self, mut buffer: impl Sink<T>, root: usize) -> Result<()> {
        let buffer = buffer.sink();
        self.broadcast_between::<T>(buffer, buffer, root)
    }

    /// **Collective.** Joins the members' `source`, all of one length, by PE in every `dest`.
    #[inline]
    #[track_caller]
    pub fn fcollect<T: Pod>(&self, mut dest: impl Sink<T>, source: impl Source<T>) -> Result<()> {
        let (dest, source) = (dest.sink(), source.source());
        let group = self
            .fitting("an fcollect", dest, source, source.1.saturating_mul(self.pes()))?
            .of(Element::of::<T>());
        // SAFETY: the destination has room.
        unsafe { group.fcollect(dest.0.ptr, source.0.ptr, source.1 * size_of::<T>()) }
    }

    /// **Collective.** Joins the members' `source`, of any lengths, by PE in every `dest`. Gives how
    /// many elements that makes.
    #[track_caller]
    pub fn collect<T: Pod>(&self, mut dest: impl Sink<T>, source: impl Source<T>) -> Result<usize> {
        let ((to, room), (from, len), size) = (dest.sink(), source.source(), size_of::<T>());
        let group = self.group().on(to.kind, from.kind).of(Element::of::<T>());
        // SAFETY: these are the buffers' sizes.
        let bytes = unsafe { group.collect(to.ptr, room * size, from.ptr, len * size) }?;
        Ok(bytes / size.max(1))
    }

    /// **Collective.** Cuts `source` into a block for each member, and sends block `j` of PE `i` to
    /// block `i` of PE `j`'s `dest`.
    #[inline]
    #[track_caller]
    pub fn alltoall<T: Pod>(&self, mut dest: impl Sink<T>, source: impl Source<T>) -> Result<()> {
        let (dest, source) = (dest.sink(), source.source());
        let count = self.block("an alltoall", source)?;
        let group = self.fitting("an alltoall", dest, source, source.1)?.of(Element::of::<T>());
        // SAFETY: both buffers have a block for each member.
        unsafe { group.alltoall(dest.0.ptr, source.0.ptr, count * size_of::<T>()) }
    }

    /// **Collective.** As [`alltoall`](Self::alltoall), with blocks of `count` elements, and with each
    /// buffer's elements its stride apart. The gaps stay as they are.
    #[track_caller]
    pub fn alltoall_strided<T: Pod>(
        &self,
        mut dest: impl Sink<T>,
        source: impl Source<T>,
        dest_stride: usize,
        source_stride: usize,
        count: usize,
    ) -> Result<()> {
        let (dest, source, all) = (dest.sink(), source.source(), count.saturating_mul(self.pes()));
        self.holds("the source of a strided alltoall", source, extent(all, 1, source_stride))?;
        let group = self
            .fitting("a strided alltoall", dest, source, extent(all, 1, dest_stride))?
            .of(Element::of::<T>());
        // SAFETY: both buffers hold their last element.
        unsafe {
            group.alltoall_strided(
                dest.0.ptr,
                source.0.ptr,
                dest_stride,
                source_stride,
                count,
                size_of::<T>(),
            )
        }
    }

    /// **Collective.** Combines the members' `source`, element by element, into every `dest`. All
    /// get the same bits, in every run of a job of the same shape.
    #[inline]
    #[track_caller]
    pub fn reduce_into<T: Number>(
        &self,
        op: Op,
        mut dest: impl Sink<T>,
        source: impl Source<T>,
    ) -> Result<()> {
        self.reduce_between::<T>(op, dest.sink(), source.source())
    }

    /// **Collective.** As [`reduce_into`](Self::reduce_into), with one buffer as both.
    #[inline]
    #[track_caller]
    pub fn reduce_in_place<T: Number>(&self, op: Op, mut buffer: impl Sink<T>) -> Result<()> {
        let buffer = buffer.sink();
        self.reduce_between::<T>(op, buffer, buffer)
    }

    /// **Collective.** Reduces `source`, which has a block for each member, and gives each its block.
    #[track_caller]
    pub fn reduce_scatter<T: Number>(
        &self,
        op: Op,
        mut dest: impl Sink<T>,
        source: impl Source<T>,
    ) -> Result<()> {
        let (dest, source, reducer) = (dest.sink(), source.source(), self.reducer::<T>(op)?);
        let count = self.block("a reduce-scatter", source)?;
        let group = self.fitting("a reduce-scatter", dest, source, count)?;
        // SAFETY: the destination has one block, and the source one for each member.
        unsafe { group.reduce_scatter(dest.0.ptr, source.0.ptr, count, reducer) }
    }

    /// **Collective.** Gives each member the reduction over itself and the PEs below it.
    #[track_caller]
    pub fn inclusive_scan<T: Number>(
        &self,
        op: Op,
        mut dest: impl Sink<T>,
        source: impl Source<T>,
    ) -> Result<()> {
        self.scan::<T>(op, dest.sink(), source.source(), true)
    }

    /// **Collective.** Gives each member the reduction over the PEs below it. PE 0 gets the
    /// operation's identity, such as 0 for a sum.
    #[track_caller]
    pub fn exclusive_scan<T: Number>(
        &self,
        op: Op,
        mut dest: impl Sink<T>,
        source: impl Source<T>,
    ) -> Result<()> {
        self.scan::<T>(op, dest.sink(), source.source(), false)
    }

    #[inline(always)]
    #[track_caller]
    fn broadcast_between<T: Pod>(&self, dest: Extent, source: Extent, root: usize) -> Result<()> {
        let group = self.fitting("a broadcast", dest, source, source.1)?.of(Element::of::<T>());
        // SAFETY: the destination has room.
        unsafe { group.broadcast(dest.0.ptr, source.0.ptr, source.1 * size_of::<T>(), root) }
    }

    #[inline(always)]
    #[track_caller]
    fn reduce_between<T: Number>(&self, op: Op, dest: Extent, source: Extent) -> Result<()> {
        let (reducer, group) =
            (self.reducer::<T>(op)?, self.fitting("a reduction", dest, source, source.1)?);
        // SAFETY: the destination has room.
        unsafe { group.reduce(dest.0.ptr, source.0.ptr, source.1, reducer) }
    }

    #[track_caller]
    fn scan<T: Number>(&self, op: Op, dest: Extent, source: Extent, inclusive: bool) -> Result<()> {
        let (reducer, group) =
            (self.reducer::<T>(op)?, self.fitting("a scan", dest, source, source.1)?);
        // SAFETY: the destination has room.
        unsafe { group.scan(dest.0.ptr, source.0.ptr, source.1, reducer, inclusive) }
    }

    #[inline(always)]
    #[track_caller]
    fn reducer<T: Number>(&self, op: Op) -> Result<Reducer> {
        self.group().check(Reducer::of::<T>(op))
    }

    /// The group for a call on these buffers, if the destination has the `needed` elements.
    #[inline(always)]
    #[track_caller]
    fn fitting(
        &self,
        call: &str,
        dest: Extent,
        source: Extent,
        needed: usize,
    ) -> Result<Group<'_>> {
        self.holds(format_args!("the destination of {call}"), dest, needed)?;
        Ok(self.group().on(dest.0.kind, source.0.kind))
    }

    #[inline(always)]
    #[track_caller]
    pub(super) fn holds(
        &self,
        what: impl std::fmt::Display,
        (_, len): Extent,
        needed: usize,
    ) -> Result<()> {
        if len >= needed {
            return Ok(());
        }
        Err(self
            .group()
            .refuse(error!(OutOfBounds, "{what} has {len} elements, and needs {needed}")))
    }

    /// The length of each member's block of `source`.
    #[inline(always)]
    #[track_caller]
    pub(super) fn block(&self, call: &str, (_, len): Extent) -> Result<usize> {
        let pes = self.pes();
        if len.is_multiple_of(pes) {
            return Ok(len / pes);
        }
        Err(self.group().refuse(error!(
            InvalidArgument,
            "the source of {call} has {len} elements, which is no multiple of the team's {pes} PEs"
        )))
    }
}
