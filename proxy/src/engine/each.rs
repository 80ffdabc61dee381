//! Executes an [`Each`] at its target.

use oxshmem_core::Result;
use oxshmem_core::atomic::{AtomicOp, Width};
use oxshmem_core::copy::prefetch;

use crate::host_memory;
use crate::protocol::{Each, EachOp, Local};
use crate::transfer::{Io, Pipeline};

/// How many records ahead an element is prefetched. Stores and atomics do not overlap their cache
/// misses by themselves.
const AHEAD: usize = 16;

/// The bytes from an array's start to the end of the last element that `each` names.
pub fn extent(each: Each<'_>) -> usize {
    let last = match each.op.record_bytes() {
        // The compiler makes this one a vector loop.
        4 => each.records.as_chunks().0.iter().copied().map(u32::from_ne_bytes).fold(0, u32::max)
            as usize,
        _ => each.iter().map(|(index, _)| index).fold(0, usize::max),
    };
    (last + 1) * each.op.element_bytes()
}

/// Executes `each` on the array at `base`, or queues it behind what `pipeline` has.
///
/// # Safety
/// The array is valid for [`extent`] and aligned for any atomic, and `results` is writable for what
/// `each` fetches, until the pipeline's steps are done.
pub unsafe fn serve(
    (pipeline, io): (&mut Pipeline, &mut Io),
    each: Each<'_>,
    base: Local,
    results: *mut u8,
) -> Result<()> {
    if base.is_host() && pipeline.is_idle() {
        host_memory::fence(std::sync::atomic::Ordering::AcqRel);
        macro_rules! with_constants {
            ($($usual:pat => $op:expr,)+) => {
                // SAFETY: the caller's promise.
                unsafe {
                    match each.op { $($usual => execute(Each { op: $op, ..each }, base.ptr, results),)+ }
                }
            };
        }
        with_constants! {
            EachOp::Get(4) => EachOp::Get(4),
            EachOp::Get(8) => EachOp::Get(8),
            EachOp::Put(4) => EachOp::Put(4),
            EachOp::Put(8) => EachOp::Put(8),
            EachOp::Atomic { op, width: Width::Eight, fetch: false } =>
                EachOp::Atomic { op, width: Width::Eight, fetch: false },
            op => op,
        }
        return Ok(());
    }
    let (len, fetched) = (each.op.element_bytes(), each.op.fetched_bytes());
    for (number, (index, operand)) in each.iter().enumerate() {
        let (at, result) = (base.after(index * len), results.wrapping_add(number * fetched));
        // Gets and adds need no order among themselves, and a GPU then executes them in parallel.
        let unordered = number > 0
            && matches!(
                each.op,
                EachOp::Get(_) | EachOp::Atomic { op: AtomicOp::Add, fetch: false, .. }
            );
        // SAFETY: the caller's promise.
        unsafe {
            match each.op {
                EachOp::Put(_) => pipeline.store(io, at, operand.as_ptr(), len, false),
                EachOp::Get(_) => pipeline.copy(io, Local::host(result), at, len, unordered),
                EachOp::Atomic { op, width, fetch } => {
                    let amo = EachOp::amo(op, width, operand);
                    pipeline.atomic(io, at, amo, fetch.then_some(result), unordered)
                }
            }
        }?;
    }
    Ok(())
}

/// # Safety
/// As for [`serve`], and the array is host memory.
#[inline(always)]
unsafe fn execute(each: Each<'_>, base: *mut u8, mut result: *mut u8) {
    let len = each.op.element_bytes();
    let mut ahead = each.iter().skip(AHEAD);
    for (index, operand) in each.iter() {
        if !matches!(each.op, EachOp::Get(_))
            && let Some((index, _)) = ahead.next()
        {
            prefetch::<true>(base.addr() + index * len);
        }
        // SAFETY: the caller's promise.
        unsafe {
            let at = base.add(index * len);
            match each.op {
                EachOp::Put(_) => host_memory::copy(at, operand.as_ptr(), len),
                EachOp::Get(_) => host_memory::copy(result, at, len),
                EachOp::Atomic { op, width, fetch: false } => {
                    host_memory::apply(EachOp::amo(op, width, operand), at);
                }
                EachOp::Atomic { op, width, fetch: true } => {
                    let old = host_memory::apply(EachOp::amo(op, width, operand), at);
                    oxshmem_core::copy::copy(result, old.to_le_bytes().as_ptr(), len);
                }
            }
        }
        result = result.wrapping_add(each.op.fetched_bytes());
    }
}
