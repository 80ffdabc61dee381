//! Subdomains of several dimensions, as `ndarray` views, with halos given by its slices.

use bytemuck::Pod;
use ndarray::{ArrayView, ArrayViewMut, Dimension, IntoDimension, SliceArg, SliceInfoElem};
use oxshmem_core::{Result, error};

use super::halo::{Halo, Region};
use crate::{Subdomain, World};

impl<'job> World<'job> {
    /// **Collective.** As [`subdomain`](Self::subdomain), with the same `shape` on every PE, in
    /// row-major order. Both sides of a halo are slices such as `s![1..-1, 0]`, and may be strided.
    #[track_caller]
    pub fn subdomain_nd<T: Pod, D: Dimension>(
        &self,
        shape: impl IntoDimension<Dim = D>,
        halos: impl IntoIterator<Item = (impl SliceArg<D>, impl SliceArg<D>, usize)>,
    ) -> Result<Subdomain<'job, T, D>> {
        let shape = shape.into_dimension();
        let halos = halos.into_iter().map(|(dest, source, pe)| {
            let side = |slices| region(shape.slice(), slices);
            Halo::new::<T>(side(dest.as_ref())?, side(source.as_ref())?, pe)
        });
        let (len, halos) = (shape.size_checked().unwrap_or(usize::MAX), halos.collect());
        Subdomain::new(self, (len, shape), halos)
    }
}

impl<T: Pod, D: Dimension> Subdomain<'_, T, D> {
    /// All of it, halos included.
    #[inline]
    pub fn view(&self) -> ArrayView<'_, T, D> {
        ArrayView::from_shape(self.shape.clone(), self).expect("it has its shape's elements")
    }

    /// All of it, halos included, to change.
    #[inline]
    pub fn view_mut(&mut self) -> ArrayViewMut<'_, T, D> {
        ArrayViewMut::from_shape(self.shape.clone(), self).expect("it has its shape's elements")
    }
}

/// What `slices` selects of an array of `shape`, by `ndarray`'s rules, with an error where that panics.
fn region(shape: &[usize], slices: &[SliceInfoElem]) -> Result<Region> {
    let outside = || {
        let slices = Vec::from_iter(slices.iter().map(ToString::to_string)).join(", ");
        error!(OutOfBounds, "the halo [{slices}] lies outside a subdomain of shape {shape:?}")
    };
    let mut lengths = shape.iter().rev();
    let (mut region, mut stride) = (Region { start: 0, axes: Vec::new() }, 1usize);
    for slice in slices.iter().rev().filter(|slice| !slice.is_new_axis()) {
        let len = *lengths.next().ok_or_else(outside)?;
        let from_either_end = |index: isize| {
            let index =
                len.checked_add_signed(index).filter(|_| index < 0).or(index.try_into().ok());
            index.filter(|index| *index <= len).ok_or_else(outside)
        };
        let first = match *slice {
            SliceInfoElem::Index(index) if from_either_end(index)? < len => from_either_end(index)?,
            SliceInfoElem::Slice { start, end, step } if step != 0 => {
                let (start, end) = (from_either_end(start)?, end.map_or(Ok(len), from_either_end)?);
                let count = end.saturating_sub(start).div_ceil(step.unsigned_abs());
                region.axes.insert(0, (count, step.wrapping_mul(stride as isize)));
                if step < 0 { end.saturating_sub(1) } else { start }
            }
            _ => return Err(outside()),
        };
        region.start = region.start.wrapping_add(first.wrapping_mul(stride));
        stride = stride.wrapping_mul(len);
    }
    lengths.next().map_or(Ok(region), |_| Err(outside()))
}
