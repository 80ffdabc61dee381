//! Tests and waits over many words of this PE: for all, any or some of them.

use std::cell::Cell;
use std::ops::Range;
use std::sync::atomic::{Ordering, fence};
use std::time::Duration;

use oxshmem_core::copy::copy;
use oxshmem_core::segment::Addr;
use oxshmem_core::{Result, error};
use oxshmem_proxy::Local;

use super::{Cmp, Completion, Context, Place};
use crate::endpoint::Endpoint;

/// How much of a GPU's words one transfer reads.
const BATCH_BYTES: usize = 2048;

/// An array of integers in this PE's symmetric memory.
#[derive(Clone, Copy)]
pub struct Words<'a> {
    /// The PE's endpoint.
    pub ep: &'a Endpoint,
    /// The first.
    pub at: Addr,
    /// How many there are.
    pub len: usize,
    /// The bytes in each: 1, 2, 4 or 8.
    pub width: usize,
    /// Whether they compare as signed.
    pub signed: bool,
}

/// What each word is tested for.
#[derive(Clone, Copy)]
pub struct Condition<'a> {
    /// The comparison, with the word on its left.
    pub cmp: Cmp,
    /// The bits to compare the word at an index with.
    pub value: &'a dyn Fn(usize) -> u64,
    /// Whether the word at an index is left out.
    pub skip: &'a dyn Fn(usize) -> bool,
    /// How long a wait for it may last.
    pub timeout: Option<Duration>,
}

impl Words<'_> {
    /// Whether every word meets the condition now.
    pub fn test_all(self, condition: &Condition) -> Result<bool> {
        self.ep.progress();
        Ok(self.first(condition, 0..self.len, false)?.is_none())
    }

    /// The index of a word that meets the condition now. Over many calls, every such word has its turn.
    pub fn test_any(self, condition: &Condition) -> Result<Option<usize>> {
        self.ep.progress();
        self.any(condition)
    }

    /// Tells `found` the index of each word that meets the condition now, and gives how many do.
    pub fn test_some(self, condition: &Condition, found: &mut dyn FnMut(usize)) -> Result<usize> {
        self.ep.progress();
        self.some(condition, found)
    }

    /// Waits until each word has met the condition.
    #[track_caller]
    pub fn wait_all(self, condition: &Condition) -> Result<()> {
        let next = Cell::new(0);
        let poll = || {
            let unmet = self.first(condition, next.get()..self.len, false);
            unmet
                .map(|unmet| unmet.map(|index| next.set(index)).is_none().then_some(()))
                .transpose()
        };
        self.ep.wait_within(condition.timeout, poll, || self.describe("all", condition, next.get()))
    }

    /// Waits for [`test_any`](Self::test_any) to find a word. `None` if all are left out.
    #[track_caller]
    pub fn wait_any(self, condition: &Condition) -> Result<Option<usize>> {
        let Some(first) = (0..self.len).find(|index| !(condition.skip)(*index)) else {
            return Ok(None);
        };
        self.ep
            .wait_within(
                condition.timeout,
                || self.any(condition).transpose(),
                || self.describe("any", condition, first),
            )
            .map(Some)
    }

    /// Waits for [`test_some`](Self::test_some) to find a word. It gives 0 if all are left out.
    #[track_caller]
    pub fn wait_some(self, condition: &Condition, found: &mut dyn FnMut(usize)) -> Result<usize> {
        let Some(first) = (0..self.len).find(|index| !(condition.skip)(*index)) else {
            return Ok(0);
        };
        let poll =
            || self.some(condition, found).map(|count| (count > 0).then_some(count)).transpose();
        self.ep.wait_within(condition.timeout, poll, || self.describe("some", condition, first))
    }

    fn any(self, condition: &Condition) -> Result<Option<usize>> {
        thread_local!(static LAST: Cell<(Addr, usize, u64)> = const { Cell::new((Addr(0), 0, 0)) });
        // A search goes on after the word that the last one found. If that was in another array, it
        // starts anywhere, since a fixed start would starve a word.
        let (at, next, draw) = LAST.get();
        let draw = draw.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let anywhere = ((u128::from(draw) * self.len as u128) >> 64) as usize;
        let start = if at == self.at { next.min(self.len) } else { anywhere };
        let found = match self.first(condition, start..self.len, true)? {
            None => self.first(condition, 0..start, true)?,
            found => found,
        };
        LAST.set((self.at, found.map_or(start, |index| index + 1), draw));
        Ok(found)
    }

    fn some(self, condition: &Condition, found: &mut dyn FnMut(usize)) -> Result<usize> {
        let mut count = 0;
        self.visit(condition, 0..self.len, |index, _, met| {
            if met {
                found(index);
                count += 1;
            }
            false
        })?;
        Ok(count)
    }

    fn first(
        self,
        condition: &Condition,
        range: Range<usize>,
        wanted: bool,
    ) -> Result<Option<usize>> {
        self.visit(condition, range, |_, _, met| met == wanted)
    }

    /// Gives `stop` the index and number of each word that counts, and whether it meets the condition.
    /// Gives the index that it stopped at.
    fn visit(
        self,
        condition: &Condition,
        range: Range<usize>,
        mut stop: impl FnMut(usize, i128, bool) -> bool,
    ) -> Result<Option<usize>> {
        let Words { at, len, width, .. } = self;
        if range.is_empty() {
            return Ok(None);
        }
        if !matches!(width, 1 | 2 | 4 | 8) || !at.offset().is_multiple_of(width) {
            return Err(error!(
                InvalidArgument,
                "the {width}-byte words at {at} are not aligned to their size"
            ));
        }
        self.ep.segments.check(at, len.saturating_mul(width))?;
        let mut batch = std::mem::MaybeUninit::<[u64; BATCH_BYTES / 8]>::uninit();
        for start in range.clone().step_by(BATCH_BYTES / width) {
            let (end, place) = (
                range.end.min(start + BATCH_BYTES / width),
                Place::at(self.ep, at.after(start * width)),
            );
            let from = match place.mapped(self.ep.me()) {
                Some(words) => words,
                None => {
                    let to = Local::host(batch.as_mut_ptr().cast());
                    // SAFETY: the words have been checked, and these fit in the batch.
                    unsafe {
                        Context::ordered(self.ep).get(
                            to,
                            place,
                            (end - start) * width,
                            self.ep.me(),
                            Completion::Blocking,
                        )
                    }?;
                    to.ptr
                }
            };
            for index in (start..end).filter(|index| !(condition.skip)(*index)) {
                let mut bits = 0u64;
                // SAFETY: the word is there, and an aligned copy of it does not tear.
                unsafe { copy((&raw mut bits).cast(), from.add((index - start) * width), width) };
                // What was put before the word was written is visible after.
                fence(Ordering::Acquire);
                let number = self.number(bits);
                if stop(
                    index,
                    number,
                    condition.cmp.holds(number, self.number((condition.value)(index))),
                ) {
                    return Ok(Some(index));
                }
            }
        }
        Ok(None)
    }

    fn describe(self, how_many: &str, condition: &Condition, index: usize) -> String {
        let mut now = String::from("unknown");
        let _ = self.visit(condition, index..index + 1, |_, number, _| {
            now = number.to_string();
            true
        });
        let (cmp, value) = (condition.cmp, self.number((condition.value)(index)));
        if self.len == 1 {
            return format!("the word at {} to be {cmp} {value}; it is {now}", self.at);
        }
        format!(
            "{how_many} of {} words at {}: word {index} is to be {cmp} {value}; it is {now}",
            self.len, self.at
        )
    }

    /// The number that the low bits of `bits` stand for.
    #[inline]
    fn number(self, bits: u64) -> i128 {
        let spare = 64 - 8 * self.width;
        if self.signed {
            ((bits << spare) as i64 >> spare).into()
        } else {
            (bits << spare >> spare).into()
        }
    }
}
