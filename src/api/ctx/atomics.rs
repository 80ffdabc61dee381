//! A context's atomic operations. Each is atomic against every other on the same word, whichever
//! PE or kernel asks and by whichever route.

use oxshmem_core::Result;
use oxshmem_core::atomic::{Amo, AtomicOp};
use oxshmem_proxy::EachOp;

use crate::api::atomic::amo;
use crate::{Atom, Atomics, Ctx, Integer, Memory, Word};

/// Defines an update in four forms: on one word or on many, and fetching or not.
macro_rules! updates {
    ($($bound:ident, $plain:ident, $each:ident: $plain_op:expr, $fetching:ident, $fetching_each:ident: $op:expr, $doc:literal;)+) => {$(
        #[doc = concat!($doc, ".")]
        #[inline(always)]
        #[track_caller]
        pub fn $plain<'a, T: $bound, M: Memory>(&self, word: impl Into<Word<'a, T, M>>, value: T, pe: usize) -> Result<()> {
            let pe = self.numbering().world_pe(pe)?;
            // SAFETY: a word is aligned, and lies in a live allocation.
            unsafe { self.raw.get().atomic(word.into().place, amo($plain_op, value), pe) }
        }

        #[doc = concat!("[`", stringify!($plain), "`](Self::", stringify!($plain), ") for each `(index, value, pe)`")]
        /// of `updates`, which is faster where the words are scattered. The updates are as unordered as
        /// separate calls, and `updates` is read ahead of them.
        ///
        /// At a wrong index or PE it gives an error, having issued every update before that one and none after.
        #[inline]
        #[track_caller]
        pub fn $each<T: $bound, M: Memory>(&self, words: &Atomics<'_, T, M>, updates: impl IntoIterator<Item = (usize, T, usize)>) -> Result<()> {
            let op = EachOp::Atomic { op: $plain_op, width: T::WIDTH, fetch: false };
            // SAFETY: the operand is a word.
            unsafe { self.each::<T, M, T, ()>((&words.0).into(), op, updates, None) }
        }

        #[doc = concat!($doc, ", and gives its old value.")]
        #[inline(always)]
        #[track_caller]
        pub fn $fetching<'a, T: $bound, M: Memory>(&self, word: impl Into<Word<'a, T, M>>, value: T, pe: usize) -> Result<T> {
            self.fetching(word.into(), amo($op, value), pe)
        }

        #[doc = concat!("[`", stringify!($fetching), "`](Self::", stringify!($fetching), ") for each `(index, value, pe)`")]
        /// of `updates`, with the old values in `old`, which is as long. See [`get_each`](Self::get_each).
        #[inline]
        #[track_caller]
        pub fn $fetching_each<T: $bound, M: Memory>(&self, old: &mut [T], words: &Atomics<'_, T, M>, updates: impl IntoIterator<Item = (usize, T, usize)>) -> Result<()> {
            // SAFETY: the operand and the result are words.
            unsafe { self.each((&words.0).into(), fetching_each::<T>($op), updates, Some(old)) }
        }
    )+};
}

fn fetching_each<T: Atom>(op: AtomicOp) -> EachOp {
    EachOp::Atomic { op, width: T::WIDTH, fetch: true }
}

impl Ctx<'_> {
    updates! {
        Atom, atomic_set, atomic_set_each: AtomicOp::Set, atomic_swap, atomic_swap_each: AtomicOp::Swap, "Stores `value` in `pe`'s copy of `word`";
        Atom, atomic_add, atomic_add_each: T::ADD, atomic_fetch_add, atomic_fetch_add_each: T::ADD, "Adds `value` to `pe`'s copy of `word`, wrapping if it is an integer";
        Atom, atomic_min, atomic_min_each: T::MIN_OP, atomic_fetch_min, atomic_fetch_min_each: T::MIN_OP, "Lowers `pe`'s copy of `word` to `value` if that is less, a NaN losing to any number";
        Atom, atomic_max, atomic_max_each: T::MAX_OP, atomic_fetch_max, atomic_fetch_max_each: T::MAX_OP, "Raises `pe`'s copy of `word` to `value` if that is greater, a NaN losing to any number";
        Integer, atomic_and, atomic_and_each: AtomicOp::And, atomic_fetch_and, atomic_fetch_and_each: AtomicOp::And, "Ands `value` into `pe`'s copy of `word`";
        Integer, atomic_or, atomic_or_each: AtomicOp::Or, atomic_fetch_or, atomic_fetch_or_each: AtomicOp::Or, "Ors `value` into `pe`'s copy of `word`";
        Integer, atomic_xor, atomic_xor_each: AtomicOp::Xor, atomic_fetch_xor, atomic_fetch_xor_each: AtomicOp::Xor, "Exclusive-ors `value` into `pe`'s copy of `word`";
    }

    /// Reads `pe`'s copy of `word`.
    #[inline(always)]
    #[track_caller]
    pub fn atomic_fetch<'a, T: Atom, M: Memory>(
        &self,
        word: impl Into<Word<'a, T, M>>,
        pe: usize,
    ) -> Result<T> {
        self.fetching(word.into(), Amo::new(AtomicOp::Fetch, T::WIDTH, 0), pe)
    }

    /// [`atomic_fetch`](Self::atomic_fetch) for each `(index, pe)` of `places`, into `values`, which is
    /// as long. See [`get_each`](Self::get_each).
    #[inline]
    #[track_caller]
    pub fn atomic_fetch_each<T: Atom, M: Memory>(
        &self,
        values: &mut [T],
        words: &Atomics<'_, T, M>,
        places: impl IntoIterator<Item = (usize, usize)>,
    ) -> Result<()> {
        let reads = places.into_iter().map(|(index, pe)| (index, (), pe));
        // SAFETY: there is no operand, and the result is a word.
        unsafe {
            self.each((&words.0).into(), fetching_each::<T>(AtomicOp::Fetch), reads, Some(values))
        }
    }

    /// Adds one to `pe`'s copy of `word`.
    #[inline(always)]
    #[track_caller]
    pub fn atomic_inc<'a, T: Integer, M: Memory>(
        &self,
        word: impl Into<Word<'a, T, M>>,
        pe: usize,
    ) -> Result<()> {
        self.atomic_add(word, T::ONE, pe)
    }

    /// Adds one to `pe`'s copy of `word`, and gives its old value.
    #[inline(always)]
    #[track_caller]
    pub fn atomic_fetch_inc<'a, T: Integer, M: Memory>(
        &self,
        word: impl Into<Word<'a, T, M>>,
        pe: usize,
    ) -> Result<T> {
        self.atomic_fetch_add(word, T::ONE, pe)
    }

    /// Stores `value` in `pe`'s copy of `word` if it holds `expected`, and gives its old value.
    #[inline(always)]
    #[track_caller]
    pub fn atomic_compare_swap<'a, T: Integer, M: Memory>(
        &self,
        word: impl Into<Word<'a, T, M>>,
        expected: T,
        value: T,
        pe: usize,
    ) -> Result<T> {
        self.fetching(
            word.into(),
            Amo { comparand: expected.to_word(), ..amo(AtomicOp::CompareSwap, value) },
            pe,
        )
    }

    /// [`atomic_compare_swap`](Self::atomic_compare_swap) for each `(index, expected, value, pe)` of
    /// `swaps`, with the old values in `old`, which is as long. See [`get_each`](Self::get_each).
    #[inline]
    #[track_caller]
    pub fn atomic_compare_swap_each<T: Integer, M: Memory>(
        &self,
        old: &mut [T],
        words: &Atomics<'_, T, M>,
        swaps: impl IntoIterator<Item = (usize, T, T, usize)>,
    ) -> Result<()> {
        let swaps =
            swaps.into_iter().map(|(index, expected, value, pe)| (index, [value, expected], pe));
        let op = fetching_each::<T>(AtomicOp::CompareSwap);
        // SAFETY: the operand is two words, and the result is one.
        unsafe { self.each((&words.0).into(), op, swaps, Some(old)) }
    }

    #[inline(always)]
    #[track_caller]
    fn fetching<T: Atom, M: Memory>(&self, word: Word<'_, T, M>, amo: Amo, pe: usize) -> Result<T> {
        let pe = self.numbering().world_pe(pe)?;
        // SAFETY: a word is aligned, and lies in a live allocation.
        unsafe { self.raw.get().fetch_atomic(word.place, amo, pe) }.map(T::from_word)
    }
}
