//! What a channel can carry, and how items are packed into runs.

use std::borrow::Borrow;

use bytemuck::Pod;
use oxshmem_core::Result;

use crate::rma::Buckets;

mod sealed {
    pub trait Item: 'static {
        /// The element, whose size and alignment PEs compare.
        type Element: bytemuck::Pod;
        const IS_SLICE: bool;

        /// The room that it takes in a run.
        fn packed_size(&self) -> usize;
        /// Fills `to`, which has that size.
        fn pack(&self, to: &mut [u8]);
        /// Takes the first item off a run.
        fn unpack<'a>(run: &mut &'a [u8]) -> Option<&'a Self>;
        /// Every item of a run.
        fn unpack_all(run: &[u8]) -> impl Iterator<Item = &Self>;
    }
}

/// What a [`Channel`](crate::Channel) carries: a [`Pod`] type, or slices of one, such as `[u8]`, of any
/// length. The type is not empty, and is aligned to at most 16 bytes.
pub trait Item: sealed::Item + ToOwned {}

impl<T: Pod> Item for T {}

impl<T: Pod> sealed::Item for T {
    type Element = T;
    const IS_SLICE: bool = false;

    #[inline(always)]
    fn packed_size(&self) -> usize {
        size_of::<T>()
    }

    #[inline(always)]
    fn pack(&self, to: &mut [u8]) {
        to.copy_from_slice(bytemuck::bytes_of(self));
    }

    #[inline(always)]
    fn unpack<'a>(run: &mut &'a [u8]) -> Option<&'a T> {
        run.split_off(..size_of::<T>()).map(bytemuck::from_bytes)
    }

    #[inline(always)]
    fn unpack_all(run: &[u8]) -> impl Iterator<Item = &T> {
        bytemuck::cast_slice(run).iter()
    }
}

impl<T: Pod> Item for [T] {}

/// A slice is its length in bytes, and then its elements. Each is padded to a multiple of this.
const fn unit<T>() -> usize {
    if align_of::<T>() > size_of::<usize>() { align_of::<T>() } else { size_of::<usize>() }
}

impl<T: Pod> sealed::Item for [T] {
    type Element = T;
    const IS_SLICE: bool = true;

    #[inline(always)]
    fn packed_size(&self) -> usize {
        unit::<T>() + size_of_val(self).next_multiple_of(unit::<T>())
    }

    #[inline(always)]
    fn pack(&self, to: &mut [u8]) {
        let len = size_of_val(self);
        to[..size_of::<usize>()].copy_from_slice(&len.to_ne_bytes());
        to[unit::<T>()..][..len].copy_from_slice(bytemuck::cast_slice(self));
    }

    #[inline(always)]
    fn unpack<'a>(run: &mut &'a [u8]) -> Option<&'a [T]> {
        let len = usize::from_ne_bytes(*run.split_off(..unit::<T>())?.first_chunk()?);
        Some(bytemuck::cast_slice(&run.split_off(..len.next_multiple_of(unit::<T>()))?[..len]))
    }

    #[inline(always)]
    fn unpack_all(mut run: &[u8]) -> impl Iterator<Item = &[T]> {
        std::iter::from_fn(move || Self::unpack(&mut run))
    }
}

/// Adds `item` to `pe`'s bucket, and gives whether there was room. If not, call [`spill`].
#[inline(always)]
pub(super) fn push<T: Item + ?Sized>(buckets: &mut Buckets, item: &T, pe: usize) -> bool {
    buckets.take(pe, item.packed_size()).map(|to| item.pack(to)).is_some()
}

/// [`Buckets::sort`], for items. It is a function of its own, so that its loop stays in registers.
#[inline(never)]
pub(super) fn push_while_room<T: Item + ?Sized, B: Borrow<T>>(
    buckets: &mut Buckets,
    items: &mut impl Iterator<Item = (B, usize)>,
) -> Option<(B, usize)> {
    let place = |(item, pe): &(B, usize)| (*pe, item.borrow().packed_size());
    buckets.sort(items, place, |(item, _), to| item.borrow().pack(to))
}

/// Makes room for `item` by giving the run in `pe`'s bucket to `post`. An item that is longer than a
/// bucket is then a run of its own.
#[inline(never)]
pub(super) fn spill<T: Item + ?Sized>(
    buckets: &mut Buckets,
    item: &T,
    pe: usize,
    mut post: impl FnMut(&[u8]) -> Result<()>,
) -> Result<()> {
    if let run @ [_, ..] = buckets.filled(pe) {
        post(run)?;
    }
    buckets.reset(pe);
    if push(buckets, item, pe) {
        return Ok(());
    }
    let mut run = vec![0; item.packed_size()];
    item.pack(&mut run);
    post(&run)
}
