//! Symmetric words for atomics and signals, and waiting on them.

use std::fmt;
use std::marker::PhantomData;
use std::ops::RangeBounds;
use std::time::Duration;

use bytemuck::Pod;
use oxshmem_core::Result;
use oxshmem_core::atomic::{Amo, AtomicOp, Width};
use oxshmem_proxy::Local;

use crate::api::memory;
use crate::api::view::indexed;
use crate::rma::{Cmp, Context, Place, cpu_can_access};
use crate::{Array, Host, Memory, View};

pub(crate) mod sealed {
    pub trait Atom: Sized {
        const WIDTH: super::Width;
        const ADD: super::AtomicOp;
        const MIN_OP: super::AtomicOp;
        const MAX_OP: super::AtomicOp;
        const ONE: Self;
        fn to_word(self) -> u64;
        fn from_word(word: u64) -> Self;
    }
}

/// A type that atomics work on: the integers of 32 and 64 bits, `f32` and `f64`.
pub trait Atom: sealed::Atom + Pod + PartialOrd + fmt::Debug + Send + Sync {}

/// An [`Atom`] that also has the bitwise operations, increment, and compare-and-swap.
pub trait Integer: Atom {}

macro_rules! atoms {
    ($add:ident, $min:ident, $max:ident: $($type:ty as $bits:ty),+) => {$(
        impl sealed::Atom for $type {
            const WIDTH: Width = if size_of::<Self>() == 4 { Width::Four } else { Width::Eight };
            const ADD: AtomicOp = AtomicOp::$add;
            const MIN_OP: AtomicOp = AtomicOp::$min;
            const MAX_OP: AtomicOp = AtomicOp::$max;
            const ONE: Self = 1 as Self;

            #[inline(always)]
            fn to_word(self) -> u64 {
                <$bits>::from_ne_bytes(self.to_ne_bytes()).into()
            }

            #[inline(always)]
            fn from_word(word: u64) -> Self {
                Self::from_ne_bytes((word as $bits).to_ne_bytes())
            }
        }

        impl Atom for $type {}
    )+};
}

atoms!(Add, Min, Max: u32 as u32, u64 as u64, usize as u64);
atoms!(Add, SignedMin, SignedMax: i32 as u32, i64 as u64, isize as u64);
atoms!(FloatAdd, FloatMin, FloatMax: f32 as u32, f64 as u64);

impl Integer for u32 {}
impl Integer for i32 {}
impl Integer for u64 {}
impl Integer for i64 {}
impl Integer for usize {}
impl Integer for isize {}

/// The operation `op` with a typed operand.
#[inline(always)]
pub(crate) fn amo<T: Atom>(op: AtomicOp, operand: T) -> Amo {
    Amo::new(op, T::WIDTH, operand.to_word())
}

/// A borrowed symmetric word: an [`Atomic`], or one of [`Atomics`]. A [`Ctx`](crate::Ctx) updates it
/// on any PE; its own methods read this PE's copy.
pub struct Word<'a, T, M = Host> {
    pub(crate) place: Place<'a>,
    /// The address of this PE's copy.
    local: usize,
    marker: PhantomData<(T, M)>,
}

impl<T, M> Clone for Word<'_, T, M> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T, M> Copy for Word<'_, T, M> {}

impl<T: Atom, M: Memory> Word<'_, T, M> {
    /// Reads this PE's copy. What was put before the value was written is visible after.
    #[inline(always)]
    #[track_caller]
    pub fn load(self) -> Result<T> {
        // SAFETY: the word is aligned and mapped while it is borrowed, and the CPU can load host memory.
        let word = unsafe {
            if cpu_can_access(M::KIND) {
                Amo::new(AtomicOp::Fetch, T::WIDTH, 0).apply(self.as_ptr().cast())
            } else {
                Context::ordered(self.place.ep).load_word(self.place, T::WIDTH)?
            }
        };
        Ok(T::from_word(word))
    }

    /// Whether this PE's copy compares so with `value` now.
    #[inline]
    #[track_caller]
    pub fn test(self, cmp: Cmp, value: T) -> Result<bool> {
        self.place.ep.progress();
        Ok(cmp.holds(self.load()?, value))
    }

    /// Waits until this PE's copy compares so with `value`, and gives what it then held.
    #[inline(always)]
    #[track_caller]
    pub fn wait_until(self, cmp: Cmp, value: T) -> Result<T> {
        self.wait(cmp, value, None)
    }

    /// As [`wait_until`](Self::wait_until), but gives up after `timeout`, with an error of kind
    /// [`TimedOut`](crate::ErrorKind::TimedOut).
    #[track_caller]
    pub fn wait_until_timeout(self, cmp: Cmp, value: T, timeout: Duration) -> Result<T> {
        self.wait(cmp, value, Some(timeout))
    }

    #[inline(always)]
    #[track_caller]
    fn wait(self, cmp: Cmp, value: T, timeout: Option<Duration>) -> Result<T> {
        self.place.ep.wait_within(
            timeout,
            || self.load().map(|word| cmp.holds(word, value).then_some(word)).transpose(),
            || {
                let now =
                    self.load().map_or_else(|error| error.to_string(), |word| format!("{word:?}"));
                format!(
                    "the word at {:#x} ({}) to be {cmp} {value:?}; it is {now}",
                    self.local,
                    self.place.addr()
                )
            },
        )
    }

    /// The address of this PE's copy, which is how kernels name the word on any PE.
    #[inline(always)]
    pub fn as_ptr(self) -> *mut T {
        std::ptr::with_exposed_provenance_mut(self.local)
    }
}

impl<T, M: Memory> fmt::Debug for Word<'_, T, M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Word").field("memory", &M::KIND).finish_non_exhaustive()
    }
}

/// A symmetric array of words, for atomics, signals and waits.
///
/// Puts, gets, collectives and [`World::exclusive`](crate::World::exclusive) take it as they do an
/// [`Array`]. Those copy bytes and are not atomic, so use them while nobody updates the words.
pub struct Atomics<'job, T, M = Host>(pub(crate) Array<'job, T, M>);

impl<T: Atom, M: Memory> Atomics<'_, T, M> {
    /// The number of words in each PE's copy.
    #[inline]
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Whether it has no words.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// One word.
    ///
    /// # Panics
    /// If the index lies outside the array. [`try_at`](Self::try_at) gives an error instead.
    #[inline(always)]
    #[track_caller]
    pub fn at(&self, index: usize) -> Word<'_, T, M> {
        indexed(self.try_at(index))
    }

    /// One word, or an error if the index lies outside the array.
    #[inline(always)]
    pub fn try_at(&self, index: usize) -> Result<Word<'_, T, M>> {
        let place = View::from(&self.0).element(index)?;
        Ok(Word {
            place,
            local: self.0.allocation.local + index * size_of::<T>(),
            marker: PhantomData,
        })
    }

    /// The address of this PE's copy, which is how kernels name the words on any PE.
    #[inline]
    pub fn as_ptr(&self) -> *mut T {
        self.0.as_ptr()
    }

    /// This PE's copy, read into a vector. Words that are being updated meanwhile may be torn.
    #[track_caller]
    pub fn to_vec(&self) -> Result<Vec<T>> {
        self.0.to_vec()
    }

    /// The words in `range` as plain data. See [`Array::view`].
    #[inline]
    #[track_caller]
    pub fn view(&self, range: impl RangeBounds<usize>) -> View<'_, T, M> {
        self.0.view(range)
    }

    /// Sets every word of this PE's copy. Put a barrier between this and other PEs' updates.
    #[track_caller]
    pub fn fill(&self, value: T) -> Result<()> {
        let values = vec![value; self.len().min(FILLED_AT_ONCE)];
        for start in (0..self.len()).step_by(FILLED_AT_ONCE) {
            let len = values.len().min(self.len() - start);
            self.view(start..start + len).copy_from(&values[..len])?;
        }
        Ok(())
    }
}

/// Few enough words to stay in the cache, and enough for a copy to a GPU.
const FILLED_AT_ONCE: usize = 32 << 10;

impl<'a, T, M> From<&'a Atomics<'_, T, M>> for View<'a, T, M> {
    #[inline(always)]
    fn from(atomics: &'a Atomics<'_, T, M>) -> Self {
        Self::from(&atomics.0)
    }
}

impl<T: Atom, M: Memory> memory::sealed::Source<T> for &Atomics<'_, T, M> {
    #[inline(always)]
    fn source(&self) -> (Local, usize) {
        memory::sealed::Source::source(&&self.0)
    }
}

impl<T: Atom, M: Memory> memory::sealed::Sink<T> for &Atomics<'_, T, M> {
    #[inline(always)]
    fn sink(&mut self) -> (Local, usize) {
        memory::sealed::Source::source(self)
    }
}

impl<T, M: Memory> fmt::Debug for Atomics<'_, T, M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Atomics").field(&self.0).finish()
    }
}

/// One symmetric word: a counter, a flag or a signal.
pub struct Atomic<'job, T, M = Host>(pub(crate) Atomics<'job, T, M>);

impl<'a, T: Atom, M: Memory> From<&'a Atomic<'_, T, M>> for Word<'a, T, M> {
    #[inline(always)]
    fn from(atomic: &'a Atomic<'_, T, M>) -> Self {
        let allocation = &atomic.0.0.allocation;
        Word { place: allocation.place(), local: allocation.local, marker: PhantomData }
    }
}

impl<T: Atom, M: Memory> Atomic<'_, T, M> {
    /// See [`Word::load`].
    #[inline(always)]
    #[track_caller]
    pub fn load(&self) -> Result<T> {
        Word::from(self).load()
    }

    /// See [`Word::test`].
    #[inline]
    #[track_caller]
    pub fn test(&self, cmp: Cmp, value: T) -> Result<bool> {
        Word::from(self).test(cmp, value)
    }

    /// See [`Word::wait_until`].
    #[inline(always)]
    #[track_caller]
    pub fn wait_until(&self, cmp: Cmp, value: T) -> Result<T> {
        Word::from(self).wait_until(cmp, value)
    }

    /// See [`Word::wait_until_timeout`].
    #[track_caller]
    pub fn wait_until_timeout(&self, cmp: Cmp, value: T, timeout: Duration) -> Result<T> {
        Word::from(self).wait_until_timeout(cmp, value, timeout)
    }

    /// See [`Word::as_ptr`].
    #[inline]
    pub fn as_ptr(&self) -> *mut T {
        self.0.as_ptr()
    }
}

impl<T, M: Memory> fmt::Debug for Atomic<'_, T, M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Atomic").field("memory", &M::KIND).finish_non_exhaustive()
    }
}
