//! Collectives on a stream whose parts differ in length, or have gaps. Each is one block.

use std::ops::Range;

use bytemuck::Pod;
use oxshmem_core::{Result, error};
use oxshmem_proxy::gpu::IN_PLACE_RULE;

use super::OnGpu;
use crate::api::ctx::extent;
use crate::collectives::Element;
use crate::gpu::queue::{one_block, overlap};
use crate::gpu::{Stream, Team};
use crate::{Memory, View};

/// As in `gather.hpp`: dest, source, element, room, count, counts and received; and the type.
#[derive(Clone, Copy)]
#[repr(C)]
struct VaryingArgs([usize; 7], Element);

/// As in `gather.hpp`: dest, source, element, count and the two strides; and the type.
#[derive(Clone, Copy)]
#[repr(C)]
struct StridedArgs([usize; 6], Element);

/// The addresses of this PE's copy of `view`.
fn addresses<T: Pod, M: Memory>(view: View<'_, T, M>) -> Range<usize> {
    let start = view.as_ptr().addr();
    start..start + view.len() * size_of::<T>()
}

impl Stream<'_> {
    /// Joins the members' `source` in `dest`, in the team's order. The sources may differ in length.
    /// They start at the same place, or each is its member's own part of `dest`. `total`, of one
    /// element, gets how many came. If `dest` has too little room for them, or a source inside `dest`
    /// is not at its own part, the job ends.
    pub fn collect<'a, T: Pod, M: Memory>(
        &self,
        team: &Team<'_>,
        dest: impl Into<View<'a, T, M>>,
        source: impl Into<View<'a, T, M>>,
        total: impl OnGpu<usize>,
    ) -> Result<()> {
        let (dest, source) = (dest.into(), source.into());
        let (to, from) = (addresses(dest), addresses(source));
        // Only the kernel learns where this member's part starts.
        self.check_ranges(team, dest, source, to.start <= from.start && from.end <= to.end)?;
        self.varying(team, dest, source, [0, 0], self.counts_at("total", total, 1, &[to])?)
    }

    /// Sends the next `counts[j]` elements of `source` to each member `j`. What arrives is packed by
    /// member in `dest`, and `received` gets the count from each. The counts are read when the stream
    /// comes here, so a kernel can make them; if they run past `source` or `dest`, the job ends.
    pub fn alltoallv<'a, T: Pod, M: Memory>(
        &self,
        team: &Team<'_>,
        dest: impl Into<View<'a, T, M>>,
        source: impl Into<View<'a, T, M>>,
        counts: impl OnGpu<usize>,
        received: impl OnGpu<usize>,
    ) -> Result<()> {
        let (dest, source) = (dest.into(), source.into());
        let lists = [
            self.counts_at("counts", counts, team.pes(), &[])?,
            self.counts_at("received", received, team.pes(), &[dest, source].map(addresses))?,
        ];
        self.check_ranges(team, dest, source, false)?;
        self.varying(team, dest, source, lists, 0)
    }

    /// As [`alltoall`](Self::alltoall), with parts of `count` elements, and with each buffer's elements
    /// its stride apart. The gaps stay as they are.
    pub fn alltoall_strided<'a, T: Pod, M: Memory>(
        &self,
        team: &Team<'_>,
        dest: impl Into<View<'a, T, M>>,
        source: impl Into<View<'a, T, M>>,
        dest_stride: usize,
        source_stride: usize,
        count: usize,
    ) -> Result<()> {
        let (dest, source, all) = (dest.into(), source.into(), count.saturating_mul(team.pes()));
        self.check_ranges(team, dest, source, false)?;
        let size = size_of::<T>();
        let in_bytes = |what: &str, len: usize, stride: usize| {
            if (all > 0 && stride == 0) || extent(all, 1, stride) > len {
                return Err(error!(
                    OutOfBounds,
                    "{what} has {len} elements, which do not hold {all} at a stride of {stride}"
                ));
            }
            Ok(stride.wrapping_mul(size))
        };
        let args = StridedArgs(
            [
                dest.as_ptr().addr(),
                source.as_ptr().addr(),
                size,
                if size == 0 { 0 } else { count },
                in_bytes("dest", dest.len(), dest_stride)?,
                in_bytes("source", source.len(), source_stride)?,
            ],
            Element::of::<T>(),
        );
        let block = one_block(all.saturating_mul(8));
        // SAFETY: these are the kernel's arguments, and both ranges hold their last element.
        self.queue(|queue| unsafe {
            queue.launch(&queue.kernels().gather_strided, block, &[&team.handle, &args])
        })
    }

    /// Checks that all is of this job, and that the ranges are apart unless they are `in_place`.
    fn check_ranges<T: Pod, M: Memory>(
        &self,
        team: &Team<'_>,
        dest: View<'_, T, M>,
        source: View<'_, T, M>,
        in_place: bool,
    ) -> Result<()> {
        self.check_owns_all(team, dest, source)?;
        if overlap(&addresses(dest), &addresses(source)) && !in_place {
            return Err(error!(InvalidArgument, "dest and source overlap; {IN_PLACE_RULE}"));
        }
        Ok(())
    }

    /// The address of a list of counts, which must have `len` of them, and lie outside `buffers`.
    fn counts_at(
        &self,
        what: &str,
        counts: impl OnGpu<usize>,
        len: usize,
        buffers: &[Range<usize>],
    ) -> Result<usize> {
        counts.check_job(self)?;
        let (counts, found) = counts.source();
        if found != len {
            return Err(error!(OutOfBounds, "{what} has {found} elements, and needs {len}"));
        }
        let list = counts.ptr.addr()..counts.ptr.addr() + len * size_of::<usize>();
        if buffers.iter().any(|buffer| overlap(buffer, &list)) {
            return Err(error!(
                InvalidArgument,
                "{what} overlaps the collective's data; give it memory of its own"
            ));
        }
        Ok(list.start)
    }

    fn varying<T: Pod, M: Memory>(
        &self,
        team: &Team<'_>,
        dest: View<'_, T, M>,
        source: View<'_, T, M>,
        [counts, received]: [usize; 2],
        total: usize,
    ) -> Result<()> {
        let ([to, from], size) = ([dest, source].map(|view| view.as_ptr().addr()), size_of::<T>());
        let args = VaryingArgs(
            [to, from, size, dest.len(), source.len(), counts, received],
            Element::of::<T>(),
        );
        let block = one_block(dest.len() * size);
        // SAFETY: these are the kernel's arguments. It checks the counts against both lengths, and
        // every other list has the length that it needs.
        self.queue(|queue| unsafe {
            queue.launch(&queue.kernels().gather_varying, block, &[&team.handle, &args, &total])
        })
    }
}
