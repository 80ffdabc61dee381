//! Turns a halo, which is a pair of regions of any number of dimensions, into strided puts.

use std::ops::Range;

use oxshmem_core::{Result, error};

use crate::api::view::resolve;
use crate::rma::Strided;

/// Some elements of a subdomain, all within its bounds.
pub(super) struct Region {
    /// The index of the first.
    pub start: usize,
    /// The length and the stride of each axis, from the outermost.
    pub axes: Vec<(usize, isize)>,
}

impl Region {
    pub fn of_range(range: Range<usize>, len: usize) -> Result<Self> {
        resolve(range, len).map(|(start, len)| Self { start, axes: vec![(len, 1)] })
    }
}

/// What one PE puts to another in each exchange.
pub(super) struct Halo {
    pub pe: usize,
    /// The shape of each put.
    pub shape: Strided,
    /// Where the first put starts in the destination and in the source, in bytes.
    first: [isize; 2],
    /// The axes along which the puts repeat, in bytes.
    outer: Vec<Axis>,
}

/// A length, and the strides of the destination and the source.
type Axis = (usize, [isize; 2]);

impl Halo {
    /// Its arithmetic wraps only for a subdomain that is too large to be allocated.
    pub fn new<T>(dest: Region, source: Region, pe: usize) -> Result<Self> {
        let lengths = |region: &Region| Vec::from_iter(region.axes.iter().map(|(len, _)| *len));
        let (to, from) = (lengths(&dest), lengths(&source));
        if to != from {
            return Err(error!(
                OutOfBounds,
                "a halo for PE {pe} has a destination of {to:?} elements and a source of {from:?}: give both the same shape"
            ));
        }
        let bytes = |elements: isize| elements.wrapping_mul(size_of::<T>() as isize);
        // An element is the innermost axis, of bytes. Axes that continue the one inside them join it.
        let mut axes: Vec<Axis> = vec![(size_of::<T>(), [1, 1])];
        for ((len, to), (_, from)) in dest.axes.into_iter().zip(source.axes).rev() {
            let (strides, inner) = ([to, from].map(bytes), axes.last_mut().expect("it has one"));
            if len == 1 || strides == inner.1.map(|step| step.wrapping_mul(inner.0 as isize)) {
                inner.0 = inner.0.wrapping_mul(len);
            } else {
                axes.push((len, strides));
            }
        }
        let (blocks, [remote, local]) = axes.get(1).copied().unwrap_or((1, [0, 0]));
        Ok(Self {
            pe,
            shape: Strided { blocks, block: axes[0].0, local, remote },
            first: [dest.start, source.start].map(|start| bytes(start as isize)),
            outer: axes.into_iter().skip(2).collect(),
        })
    }

    /// Where each put starts in the destination and in the source, in bytes.
    pub fn starts(&self) -> impl Iterator<Item = [usize; 2]> {
        let count = self.outer.iter().map(|(len, _)| *len).product();
        (0..count).map(|mut index: usize| {
            let mut at = self.first;
            for (len, strides) in &self.outer {
                at = [0, 1].map(|side| at[side] + (index % len) as isize * strides[side]);
                index /= len;
            }
            at.map(isize::cast_unsigned)
        })
    }
}
