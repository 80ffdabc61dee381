//! Atomic operations, signals and locks.

use std::ffi::c_int;

use oxshmem::sys::AtomicOp::{self, Add, And, CompareSwap, Fetch, FloatAdd, Or, Set, Swap, Xor};
use oxshmem::sys::{Addr, Amo, Context, Place, Width};

use crate::address::NamedPointer;
use crate::call::Call;
use crate::entries;

#[inline(always)]
fn amo(width: Width, (op, operand, comparand): (AtomicOp, u64, u64)) -> Amo {
    // C has sign-extended a narrow operand.
    let mask = u64::MAX >> (64 - 8 * width.bytes());
    Amo { op, width, operand: operand & mask, comparand: comparand & mask }
}

/// An atomic whose word, context and PE are checked.
struct CheckedAtomic<'a> {
    call: &'a Call,
    ctx: Context<'static>,
    word: Place<'static>,
    amo: Amo,
    pe: usize,
}

impl<'a> CheckedAtomic<'a> {
    #[inline(always)]
    fn new(call: &'a Call, word: NamedPointer, amo: Amo, pe: c_int, ctx: usize) -> Self {
        let (job, ctx, pe) = call.target(ctx, pe);
        Self {
            call,
            ctx,
            word: job.words(call, word, amo.width.bytes(), amo.width.bytes()),
            amo,
            pe,
        }
    }

    /// Issues it, and fetches nothing.
    #[inline(always)]
    fn post(self) {
        // SAFETY: `new` checked the word.
        self.call.ok(unsafe { self.ctx.atomic(self.word, self.amo, self.pe) });
    }

    #[inline(always)]
    fn fetch(self) -> u64 {
        // SAFETY: `new` checked the word.
        self.call.ok(unsafe { self.ctx.fetch_atomic(self.word, self.amo, self.pe) })
    }

    /// # Safety
    /// `fetch` is null, or writable until the next quiet.
    #[inline(always)]
    unsafe fn defer(self, fetch: *mut u8) {
        let fetch = self.call.non_null(fetch, "fetch");
        let (call, len) = (self.call, self.amo.width.bytes());
        if crate::gpu::is_device_memory(call.job(), fetch) {
            let old = self.fetch().to_le_bytes();
            // SAFETY: the caller vouches for `fetch`, and `old` is at least as long.
            return call.ok(unsafe { crate::gpu::store(call.job(), fetch, old.as_ptr(), len) });
        }
        // SAFETY: `new` checked the word, and the caller vouches for `fetch`.
        self.call
            .ok(unsafe { self.ctx.fetch_atomic_deferred(self.word, self.amo, fetch, self.pe) });
    }
}

/// A row names the word, the operands, the operation with its operand and comparand, and the entry
/// points for four and eight bytes that fetch nothing, that fetch, and that fetch without blocking.
macro_rules! atomics {
    ($($word:literal $operands:tt => $amo:expr; $([$form:ident $four:ident $eight:ident])+)+) => {$($(
        atomics!($form $four, Width::Four, $word, $operands, $amo);
        atomics!($form $eight, Width::Eight, $word, $operands, $amo);
    )+)+};
    (post $name:ident, $width:expr, $word:literal, ($($operand:ident),*), $amo:expr) => {
        entries!(fn $name(word: *mut u8, $($operand: u64,)* pe: c_int, ctx: usize, call: &Call) {
            CheckedAtomic::new(call, (word, $word), amo($width, $amo), pe, ctx).post()
        });
    };
    (fetch $name:ident, $width:expr, $word:literal, ($($operand:ident),*), $amo:expr) => {
        entries!(fn $name(word: *mut u8, $($operand: u64,)* pe: c_int, ctx: usize, call: &Call) -> u64 {
            CheckedAtomic::new(call, (word, $word), amo($width, $amo), pe, ctx).fetch()
        });
    };
    (defer $name:ident, $width:expr, $word:literal, ($($operand:ident),*), $amo:expr) => {
        entries!(fn $name(fetch: *mut u8, word: *mut u8, $($operand: u64,)* pe: c_int, ctx: usize, call: &Call) {
            // SAFETY: the caller's promise.
            unsafe { CheckedAtomic::new(call, (word, $word), amo($width, $amo), pe, ctx).defer(fetch) }
        });
    };
}

atomics! {
    "source" () => (Fetch, 0, 0);
        [fetch oxs_fetch4 oxs_fetch8] [defer oxs_fetch_nbi4 oxs_fetch_nbi8]
    "dest" (value) => (Set, value, 0);
        [post oxs_set4 oxs_set8]
    "dest" (value) => (Swap, value, 0);
        [fetch oxs_swap4 oxs_swap8] [defer oxs_swap_nbi4 oxs_swap_nbi8]
    "dest" (cond, value) => (CompareSwap, value, cond);
        [fetch oxs_compare_swap4 oxs_compare_swap8] [defer oxs_compare_swap_nbi4 oxs_compare_swap_nbi8]
    "dest" () => (Add, 1, 0);
        [post oxs_inc4 oxs_inc8] [fetch oxs_fetch_inc4 oxs_fetch_inc8] [defer oxs_inc_nbi4 oxs_inc_nbi8]
    "dest" (value) => (Add, value, 0);
        [post oxs_add4 oxs_add8] [fetch oxs_fetch_add4 oxs_fetch_add8] [defer oxs_add_nbi4 oxs_add_nbi8]
    "dest" (value) => (FloatAdd, value, 0);
        [post oxs_float_add4 oxs_float_add8] [fetch oxs_fetch_float_add4 oxs_fetch_float_add8]
    "dest" (value) => (And, value, 0);
        [post oxs_and4 oxs_and8] [fetch oxs_fetch_and4 oxs_fetch_and8] [defer oxs_and_nbi4 oxs_and_nbi8]
    "dest" (value) => (Or, value, 0);
        [post oxs_or4 oxs_or8] [fetch oxs_fetch_or4 oxs_fetch_or8] [defer oxs_or_nbi4 oxs_or_nbi8]
    "dest" (value) => (Xor, value, 0);
        [post oxs_xor4 oxs_xor8] [fetch oxs_fetch_xor4 oxs_fetch_xor8] [defer oxs_xor_nbi4 oxs_xor_nbi8]
}
atomics!(post oxs_signal_add, Width::Eight, "sig_addr", (signal), (Add, signal, 0));
atomics!(post oxs_signal_set, Width::Eight, "sig_addr", (signal), (Set, signal, 0));

fn lock_word(call: &Call, lock: *mut u8) -> (Context<'static>, Addr) {
    let job = call.job();
    (job.default.get(), job.words(call, (lock, "lock"), 8, 8).addr())
}

entries! {
    fn oxs_set_lock(lock: *mut u8, call: &Call) {
        let (ctx, word) = lock_word(call, lock);
        call.wait(|| ctx.lock(word));
    }

    fn oxs_test_lock(lock: *mut u8, call: &Call) -> c_int {
        let (ctx, word) = lock_word(call, lock);
        (!call.ok(ctx.try_lock(word))).into()
    }

    fn oxs_clear_lock(lock: *mut u8, call: &Call) {
        let (ctx, word) = lock_word(call, lock);
        call.ok(ctx.unlock(word));
    }
}
