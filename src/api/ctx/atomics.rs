//! A context's atomic operations. Each is atomic against every other on the same word, whichever
//! PE or kernel asks and by whichever route.

use oxshmem_core::Result;
use oxshmem_core::atomic::{Amo, AtomicOp};

use crate::api::atomic::amo;
use crate::{Atom, Atomics, Ctx, Integer, Memory, Word};

/// Defines an update in three forms: on one word, on many words, and fetching.
macro_rules! updates {
    ($($bound:ident, $plain:ident, $each:ident: $plain_op:expr, $fetching:ident: $op:expr, $doc:literal;)+) => {$(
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
            let (numbering, mut outcome) = (self.numbering(), Ok(()));
            let updates = updates.into_iter().map_while(|(index, value, pe)| Some((index, value.to_word(), numbering.world_pe_or(pe, &mut outcome)?)));
            // SAFETY: the words are aligned, and are a live allocation.
            unsafe { self.raw.get().atomic_each((words.0.allocation.place(), words.len()), ($plain_op, T::WIDTH), updates) }.and(outcome)
        }

        #[doc = concat!($doc, ", and gives its old value.")]
        #[inline(always)]
        #[track_caller]
        pub fn $fetching<'a, T: $bound, M: Memory>(&self, word: impl Into<Word<'a, T, M>>, value: T, pe: usize) -> Result<T> {
            self.fetching(word.into(), amo($op, value), pe)
        }
    )+};
}

impl Ctx<'_> {
    updates! {
        Atom, atomic_set, atomic_set_each: AtomicOp::Set, atomic_swap: AtomicOp::Swap, "Stores `value` in `pe`'s copy of `word`";
        Atom, atomic_add, atomic_add_each: T::ADD, atomic_fetch_add: T::ADD, "Adds `value` to `pe`'s copy of `word`, wrapping if it is an integer";
        Atom, atomic_min, atomic_min_each: T::MIN_OP, atomic_fetch_min: T::MIN_OP, "Lowers `pe`'s copy of `word` to `value` if that is less, a NaN losing to any number";
        Atom, atomic_max, atomic_max_each: T::MAX_OP, atomic_fetch_max: T::MAX_OP, "Raises `pe`'s copy of `word` to `value` if that is greater, a NaN losing to any number";
        Integer, atomic_and, atomic_and_each: AtomicOp::And, atomic_fetch_and: AtomicOp::And, "Ands `value` into `pe`'s copy of `word`";
        Integer, atomic_or, atomic_or_each: AtomicOp::Or, atomic_fetch_or: AtomicOp::Or, "Ors `value` into `pe`'s copy of `word`";
        Integer, atomic_xor, atomic_xor_each: AtomicOp::Xor, atomic_fetch_xor: AtomicOp::Xor, "Exclusive-ors `value` into `pe`'s copy of `word`";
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

    #[inline(always)]
    #[track_caller]
    fn fetching<T: Atom, M: Memory>(&self, word: Word<'_, T, M>, amo: Amo, pe: usize) -> Result<T> {
        let pe = self.numbering().world_pe(pe)?;
        // SAFETY: a word is aligned, and lies in a live allocation.
        unsafe { self.raw.get().fetch_atomic(word.place, amo, pe) }.map(T::from_word)
    }
}
