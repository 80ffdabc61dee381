//! Puts and gets of elements or blocks that lie a fixed distance apart.

use bytemuck::Pod;
use oxshmem_core::{Result, error};

use crate::rma::Strided;
use crate::{Ctx, Memory, Sink, Source, View};

/// The shape of a strided transfer, in elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Strides {
    pub(crate) count: usize,
    block: usize,
    dest: usize,
    source: usize,
}

impl Strides {
    /// `count` elements, which lie `dest` apart in the destination and `source` apart in the source:
    /// OpenSHMEM's `shmem_iput` and `shmem_iget`.
    pub fn new(count: usize, dest: usize, source: usize) -> Self {
        Self { count, block: 1, dest, source }
    }

    /// The same, with a block of `block` elements at each place: `shmem_ibput` and `shmem_ibget`.
    #[must_use]
    pub fn blocks_of(self, block: usize) -> Self {
        Self { block, ..self }
    }

    /// The size of a block and the two strides in bytes, if buffers of these lengths hold every block.
    pub(crate) fn bytes<T>(
        self,
        dest_len: usize,
        source_len: usize,
    ) -> Result<(usize, [isize; 2])> {
        let Self { count, block, dest, source } = self;
        if count > 1 && dest < block {
            return Err(error!(
                InvalidArgument,
                "blocks of {block} elements overlap at a stride of {dest} in the destination"
            ));
        }
        for (side, len, stride) in [("destination", dest_len, dest), ("source", source_len, source)]
        {
            let needed = extent(count, block, stride);
            if needed > len {
                return Err(error!(
                    OutOfBounds,
                    "the {side} has {len} elements, and {count} blocks of {block} at a stride of {stride} need {needed}"
                ));
            }
        }
        // A size that is used lies within a buffer, so only an unused one can wrap.
        Ok((
            block.wrapping_mul(size_of::<T>()),
            [dest, source].map(|stride| stride.wrapping_mul(size_of::<T>()) as isize),
        ))
    }
}

/// How many elements it takes to hold `count` blocks that start `stride` apart.
pub(crate) fn extent(count: usize, block: usize, stride: usize) -> usize {
    if count == 0 || block == 0 {
        0
    } else {
        (count - 1).saturating_mul(stride).saturating_add(block)
    }
}

impl Ctx<'_> {
    /// Copies evenly spaced parts of `source` to `pe`'s copy of `dest`. The gaps stay as they are.
    #[track_caller]
    pub fn put_strided<'a, T: Pod, M: Memory>(
        &self,
        dest: impl Into<View<'a, T, M>>,
        source: impl Source<T>,
        strides: Strides,
        pe: usize,
    ) -> Result<()> {
        let pe = self.numbering().world_pe(pe)?;
        let (dest, (from, len), ctx) = (dest.into(), source.source(), self.raw.get());
        ctx.ep.check_same_job(dest.place.ep)?;
        let (block, [remote, local]) = strides.bytes::<T>(dest.len(), len)?;
        // SAFETY: every block lies in its buffer.
        unsafe {
            ctx.put_strided(
                dest.place.addr(),
                from,
                Strided { blocks: strides.count, block, local, remote },
                pe,
            )
        }
    }

    /// Copies evenly spaced parts of `pe`'s copy of `source` to `dest`. The gaps stay as they are.
    #[track_caller]
    pub fn get_strided<'a, T: Pod, M: Memory>(
        &self,
        mut dest: impl Sink<T>,
        source: impl Into<View<'a, T, M>>,
        strides: Strides,
        pe: usize,
    ) -> Result<()> {
        let pe = self.numbering().world_pe(pe)?;
        let ((to, len), source, ctx) = (dest.sink(), source.into(), self.raw.get());
        ctx.ep.check_same_job(source.place.ep)?;
        let (block, [local, remote]) = strides.bytes::<T>(len, source.len())?;
        // SAFETY: every block lies in its buffer.
        unsafe {
            ctx.get_strided(
                to,
                source.place.addr(),
                Strided { blocks: strides.count, block, local, remote },
                pe,
            )
        }
    }
}
