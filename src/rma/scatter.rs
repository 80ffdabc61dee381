//! Batches: one kind of put, get or atomic on many scattered elements of an array.
//!
//! One by one, each costs a branch on its route that cannot be predicted, and then a cache miss that
//! nothing overlaps, or a command of its own. Within a node a batch fetches the elements ahead. Between
//! nodes it is [sorted](super::sorted).

use std::marker::PhantomData;
use std::mem::ManuallyDrop;

use bytemuck::{Pod, bytes_of};
use oxshmem_core::copy::{self, complete_loads, prefetch};
use oxshmem_core::{Error, Result, error};
use oxshmem_proxy::{EachOp, Local};

use super::sorted::Sorted;
use super::{Completion, Context, Place};

/// How many elements are fetched ahead at a time.
const AHEAD: usize = 64;
/// The largest element for which a batch is any faster than single operations.
const SMALL: usize = 64;

/// One batch, whose operands are `V` and whose results are `R`. Either may be `()`.
#[derive(Clone, Copy)]
pub(super) struct Batch<'a, V, R> {
    pub ctx: Context<'a>,
    pub array: Place<'a>,
    pub op: EachOp,
    /// Where the results go. Deferred operations write there until the context is quiet.
    pub results: *mut R,
    pub marker: PhantomData<V>,
}

/// One operation: the number of its result, its index, its operand and its PE.
pub(super) type Operation<V> = (usize, usize, V, usize);

/// Numbers a batch's operations. It ends at one that is wrong, or when each result has had one.
pub(super) struct Checked<I> {
    operations: I,
    pub count: usize,
    /// The count at which it ends. It goes on if that is raised.
    pub room: usize,
    len: usize,
    pes: usize,
    /// The index and the PE at which it ended.
    wrong: Option<(usize, usize)>,
}

impl<V, I: Iterator<Item = (usize, V, usize)>> Iterator for Checked<I> {
    type Item = Operation<V>;

    #[inline(always)]
    fn next(&mut self) -> Option<Operation<V>> {
        if self.count == self.room {
            return None;
        }
        let (index, operand, pe) = self.operations.next()?;
        if index >= self.len || pe >= self.pes {
            self.wrong = Some((index, pe));
            return None;
        }
        self.count += 1;
        Some((self.count - 1, index, operand, pe))
    }
}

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

/// Each method needs its operations to have been checked.
impl<V: Pod, R: Pod> Batch<'_, V, R> {
    pub const FETCHES: bool = size_of::<R>() > 0;

    #[inline(always)]
    #[track_caller]
    unsafe fn one_by_one(&self, operations: impl Iterator<Item = Operation<V>>) -> Result<()> {
        let Self { ctx, array, op, results, .. } = *self;
        for (number, index, operand, pe) in operations {
            let at = array.after(index * op.element_bytes());
            // SAFETY: the element and the result exist, and the caller waits for deferred results.
            unsafe {
                match op {
                    EachOp::Put(_) => ctx.put_value(at, operand, pe),
                    EachOp::Get(_) => {
                        let result = Local::host(results.add(number).cast());
                        ctx.get(result, at, size_of::<R>(), pe, Completion::Deferred)
                    }
                    EachOp::Atomic { op, width, .. } => {
                        let amo = EachOp::amo(op, width, bytes_of(&operand));
                        match Self::FETCHES {
                            true => {
                                ctx.fetch_atomic_deferred(at, amo, results.add(number).cast(), pe)
                            }
                            false => ctx.atomic(at, amo, pe),
                        }
                    }
                }
            }?;
        }
        Ok(())
    }

    /// Loads overlap their cache misses by themselves; stores and atomics need a prefetch.
    #[inline]
    #[track_caller]
    pub unsafe fn fetching_ahead(
        &self,
        operations: &mut impl Iterator<Item = Operation<V>>,
    ) -> Result<()> {
        if size_of::<V>() == 0 {
            // SAFETY: the caller's promise.
            return unsafe {
                let next = match self.op {
                    EachOp::Get(_) => match self.get_while_mapped(operations) {
                        None => return Ok(()),
                        next => next,
                    },
                    _ => None,
                };
                self.one_by_one(next.into_iter().chain(operations))
            };
        }
        let (mut next, bytes) = ([(0, 0, V::zeroed(), 0); AHEAD], self.op.element_bytes());
        loop {
            let mut len = 0;
            for (place, operation @ (_, index, _, pe)) in next.iter_mut().zip(&mut *operations) {
                // Even a prefetch is slow where nothing is mapped.
                if let base @ 1.. = self.array.inline_base(pe) {
                    prefetch::<true>(base + self.array.offset + index * bytes);
                }
                (*place, len) = (operation, len + 1);
            }
            // SAFETY: the caller's promise.
            unsafe { self.one_by_one(next[..len].iter().copied()) }?;
            if len < AHEAD {
                return Ok(());
            }
        }
    }

    /// Makes gets until one is not mapped, and gives that. It is a function that calls nothing, so that
    /// its loop stays in registers.
    #[inline(never)]
    unsafe fn get_while_mapped(
        &self,
        operations: &mut impl Iterator<Item = Operation<V>>,
    ) -> Option<Operation<V>> {
        let Self { array, results, .. } = *self;
        loop {
            let operation @ (number, index, _, pe) = operations.next()?;
            let base @ 1.. = array.inline_base(pe) else { return Some(operation) };
            let from = std::ptr::with_exposed_provenance::<R>(base + array.offset);
            // SAFETY: the element is mapped, its result exists, and any bits are a valid `R`.
            unsafe { results.add(number).write(copy::read(from.add(index))) };
        }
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
