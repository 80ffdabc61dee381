//! A batch's operations, and the loops that carry them out one by one.

use std::marker::PhantomData;

use bytemuck::{Pod, bytes_of};
use oxshmem_core::Result;
use oxshmem_core::copy::{self, prefetch};
use oxshmem_proxy::{EachOp, Local};

use super::{Completion, Context, Place};

/// How many elements are fetched ahead at a time.
const AHEAD: usize = 64;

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
    pub operations: I,
    pub count: usize,
    /// The count at which it ends. It goes on if that is raised.
    pub room: usize,
    pub len: usize,
    pub pes: usize,
    /// The index and the PE at which it ended.
    pub wrong: Option<(usize, usize)>,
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

/// Each method needs its operations to have been checked.
impl<V: Pod, R: Pod> Batch<'_, V, R> {
    pub const FETCHES: bool = size_of::<R>() > 0;

    #[inline(always)]
    #[track_caller]
    pub unsafe fn one_by_one(&self, operations: impl Iterator<Item = Operation<V>>) -> Result<()> {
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
