//! Many atomics on scattered words at once.
//!
//! One by one, each costs a branch on its route that cannot be predicted, and then a cache miss that
//! nothing overlaps or the proxy's lock. A batch sorts them by route without branching, fetches the mapped
//! words ahead, and takes the lock once.

use std::sync::atomic::Ordering;

use oxshmem_core::atomic::{Amo, AtomicOp, Width};
use oxshmem_core::copy::prefetch;
use oxshmem_core::{Error, Result, error};
use oxshmem_proxy::Update;

use super::{Context, Place};

const BATCH: usize = 64;

impl Context<'_> {
    /// Does `op`, which fetches nothing, for each index, operand and PE of `updates`. At a wrong index or
    /// PE it stops, having done all before it.
    ///
    /// # Safety
    /// `len` aligned words of this width are backed at `words`.
    #[inline(always)]
    #[track_caller]
    pub(crate) unsafe fn atomic_each(
        self,
        (words, len): (Place<'_>, usize),
        (op, width): (AtomicOp, Width),
        mut updates: impl Iterator<Item = (usize, u64, usize)>,
    ) -> Result<()> {
        self.ep.check_same_job(words.ep)?;
        let (mut near, mut far) = ([(0, 0); BATCH], [Update::default(); BATCH]);
        let (pes, scratch) = (self.ep.pes(), near.as_ptr().addr());
        loop {
            let (mut nears, mut fars, mut outcome) = (0, 0, Ok(()));
            for (index, operand, pe) in updates.by_ref().take(BATCH) {
                if index >= len || pe >= pes {
                    outcome = check_index(index, len).and(self.ep.check_pe(pe));
                    break;
                }
                let base = words.inline_base(pe);
                let offset = words.offset + index * width.bytes();
                // Even a prefetch is slow where nothing is mapped.
                prefetch::<true>(std::hint::select_unpredictable(
                    base == 0,
                    scratch,
                    base + offset,
                ));
                (near[nears], far[fars]) =
                    ((base + offset, operand), Update { offset, operand, pe });
                nears += usize::from(base != 0);
                fars += usize::from(base == 0);
            }
            // SAFETY: each index has been checked, so the caller vouches for its word.
            unsafe {
                if fars > 0 {
                    self.send_each(words, (op, width), &far[..fars])?;
                }
                for (address, operand) in &near[..nears] {
                    Amo::new(op, width, *operand)
                        .apply(std::ptr::with_exposed_provenance_mut(*address));
                }
            }
            if nears + fars < BATCH {
                return outcome;
            }
        }
    }

    /// The updates that are not inline.
    ///
    /// # Safety
    /// Each word is aligned, and backed in the segment of `words`, which belongs to this job.
    #[inline(never)]
    #[track_caller]
    unsafe fn send_each(
        self,
        words: Place<'_>,
        (op, width): (AtomicOp, Width),
        mut left: &[Update],
    ) -> Result<()> {
        let segment = words.segment;
        loop {
            if !self.ep.observed {
                left = &left
                    [self.ep.proxy.append_updates(self.tracker.id, (op, width), segment, left)..];
                self.tracker.dirty.store(true, Ordering::Release);
            }
            // The next update found no open batch. Sent alone, it opens one for those after it.
            let [Update { offset, operand, pe }, ref rest @ ..] = *left else { return Ok(()) };
            let word = Place { offset, ..words };
            // SAFETY: the caller's promise.
            unsafe { self.atomic(word, Amo::new(op, width, operand), pe) }?;
            left = rest;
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
