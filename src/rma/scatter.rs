//! Batches: one kind of put, get or atomic on many scattered elements of an array.
//!
//! One by one, each costs a branch on its route that cannot be predicted, and then a cache miss that
//! nothing overlaps, or a command of its own. Within a node a batch fetches the elements ahead. Between
//! nodes it is [sorted](super::sorted).

use std::marker::PhantomData;
use std::mem::ManuallyDrop;

use bytemuck::Pod;
use oxshmem_core::copy::complete_loads;
use oxshmem_core::{Error, Result, error};
use oxshmem_proxy::EachOp;

use super::batch::{Batch, Checked};
use super::sorted::Sorted;
use super::{Context, Place};

/// The largest element for which a batch is any faster than single operations.
const SMALL: usize = 64;

impl Context<'_> {
    /// Does `op` for each index, operand and PE of `operations`. If it fetches, there is an operation for
    /// each of `results`. At a wrong index or PE it stops, having done all before it.
    ///
    /// # Safety
    /// `len` of `op`'s elements are backed at `array`, and aligned for it. `V` has the size of its
    /// operand, and `R` of what it fetches.
    #[inline(always)]
    #[track_caller]
    pub(crate) unsafe fn each<V: Pod, R: Pod>(
        self,
        (array, len): (Place<'_>, usize),
        op: EachOp,
        operations: impl Iterator<Item = (usize, V, usize)>,
        results: Option<&mut [R]>,
    ) -> Result<()> {
        /// Completes deferred operations, even in a panic, before their results are given back.
        struct Guard<'a>(Context<'a>);

        impl Drop for Guard<'_> {
            fn drop(&mut self) {
                // A quiet fails only once the proxy is gone, and then nothing touches the results.
                let _ = self.0.quiet();
            }
        }

        let (ep, room) = (self.ep, results.as_ref().map(|results| results.len()));
        ep.check_same_job(array.ep)?;
        let results = results.map_or(std::ptr::dangling_mut(), <[R]>::as_mut_ptr);
        let batch = Batch { ctx: self, array, op, results, marker: PhantomData };
        let is_small = (1..=SMALL).contains(&op.element_bytes());
        let packs = ep.placement.node.len() < ep.pes()
            && is_small
            && !ep.observed
            && u32::try_from(len).is_ok();
        let may_defer = !packs && (!array.allows_inline() || ep.proxy.is_active());
        let guard = (room.is_some() && may_defer).then(|| Guard(self));

        let (pes, most) = (ep.pes(), room.unwrap_or(usize::MAX));
        let checked = &mut Checked { operations, count: 0, room: most, len, pes, wrong: None };
        // SAFETY: each index is checked, and each number is that of a result.
        unsafe {
            match () {
                _ if packs => Sorted::new(batch).run(checked),
                _ if is_small => batch.fetching_ahead(checked),
                _ => batch.one_by_one(&mut *checked),
            }
        }?;
        guard.map_or(Ok(()), |guard| ManuallyDrop::new(guard).0.quiet())?;
        complete_loads();
        if let Some((index, pe)) = checked.wrong {
            return check_index(index, len).and(ep.check_pe(pe));
        }
        room.map_or(Ok(()), |room| {
            let has_more = checked.count == room && checked.operations.next().is_some();
            check_counts(checked.count, has_more, room)
        })
    }
}

/// Refuses a batch that had fewer operations than its `len` results, or `has_more`.
pub(crate) fn check_counts(done: usize, has_more: bool, len: usize) -> Result<()> {
    if done == len && !has_more {
        return Ok(());
    }
    let more = if has_more { "more than " } else { "" };
    Err(error!(
        OutOfBounds,
        "there is room for {len} results, and the iterator has {more}{done} items: give both the same length"
    ))
}

/// Refuses an index outside `len` elements.
#[inline(always)]
pub(crate) fn check_index(index: usize, len: usize) -> Result<()> {
    #[cold]
    fn outside(index: usize, len: usize) -> Error {
        error!(OutOfBounds, "the index {index} lies outside {len} symmetric elements")
    }
    if index < len { Ok(()) } else { Err(outside(index, len)) }
}
