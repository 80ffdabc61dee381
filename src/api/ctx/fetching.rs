//! Non-blocking atomics that fetch: the old value is in `old` when the scope ends.

use oxshmem_core::Result;
use oxshmem_core::atomic::{Amo, AtomicOp};

use crate::api::atomic::amo;
use crate::{Atom, Integer, Memory, Scope, Word};

macro_rules! fetching {
    ($($bound:ident, $name:ident($($argument:ident),*): $amo:expr;)+) => {$(
        #[doc = concat!("Starts a [`Ctx::", stringify!($name), "`](crate::Ctx::", stringify!($name), "), whose result goes to `old`.")]
        #[inline(always)]
        #[track_caller]
        pub fn $name<'a, T: $bound, M: Memory>(&self, old: &'env mut T, word: impl Into<Word<'a, T, M>>, $($argument: T,)* pe: usize) -> Result<()> {
            let pe = self.numbering.world_pe(pe)?;
            // SAFETY: a word is aligned and live, and `old` outlasts the scope, which ends in a quiet.
            unsafe { self.raw.fetch_atomic_deferred(word.into().place, $amo, std::ptr::from_mut(old).cast(), pe) }
        }
    )+};
}

impl<'env> Scope<'_, 'env> {
    fetching! {
        Atom, atomic_fetch(): Amo::new(AtomicOp::Fetch, T::WIDTH, 0);
        Atom, atomic_swap(value): amo(AtomicOp::Swap, value);
        Atom, atomic_fetch_add(value): amo(T::ADD, value);
        Atom, atomic_fetch_min(value): amo(T::MIN_OP, value);
        Atom, atomic_fetch_max(value): amo(T::MAX_OP, value);
        Integer, atomic_fetch_inc(): amo(T::ADD, T::ONE);
        Integer, atomic_fetch_and(value): amo(AtomicOp::And, value);
        Integer, atomic_fetch_or(value): amo(AtomicOp::Or, value);
        Integer, atomic_fetch_xor(value): amo(AtomicOp::Xor, value);
        Integer, atomic_compare_swap(expected, value): Amo { comparand: expected.to_word(), ..amo(AtomicOp::CompareSwap, value) };
    }
}
