//! Waiting for, and testing, this PE's own words.

use std::ffi::c_int;

use oxshmem::sys::{Condition, Width, Words};
use oxshmem::{Cmp, Result};

use crate::address::NamedPointer;
use crate::call::{Call, Class};
use crate::entries;

/// By the value of its `SHMEM_CMP_` constant.
const COMPARISONS: [Cmp; 6] = [Cmp::Eq, Cmp::Ne, Cmp::Gt, Cmp::Ge, Cmp::Lt, Cmp::Le];
const NOT_EQUAL: c_int = 1;

pub fn comparison(call: &Call, cmp: c_int) -> Cmp {
    let known = COMPARISONS.get(cmp as usize).copied();
    known.unwrap_or_else(|| call.fail(format!("cmp is {cmp}, which is no SHMEM_CMP_ constant")))
}

/// What words are compared with: one value's bits, or an array of values.
trait Values: Copy {
    /// # Safety
    /// An array is null or has an element `index`.
    unsafe fn bits(self, call: &Call, index: usize) -> u64;
}

impl Values for u64 {
    #[inline(always)]
    unsafe fn bits(self, call: &Call, _: usize) -> u64 {
        self & u64::MAX >> (64 - 8 * call.size())
    }
}

impl Values for *const u8 {
    unsafe fn bits(self, call: &Call, index: usize) -> u64 {
        let mut bytes = [0; 8];
        // SAFETY: the caller's promise.
        unsafe {
            call.non_null(self, "cmp_values")
                .add(index * call.size())
                .copy_to(bytes.as_mut_ptr(), call.size())
        };
        u64::from_le_bytes(bytes)
    }
}

/// Runs `look` on the words, or gives `None` if there are none.
///
/// # Safety
/// `status` and an array of values are null or have `len` elements.
#[inline(always)]
unsafe fn examine<T>(
    call: &Call,
    (ivars, len): (NamedPointer, usize),
    (status, cmp, values): (*const c_int, c_int, impl Values),
    look: impl FnOnce(Words<'static>, &Condition<'_>) -> Result<T>,
) -> Option<T> {
    let (job, cmp, width) = (call.job(), comparison(call, cmp), call.size());
    if len == 0 {
        return None;
    }
    let at = job.words(call, ivars, width, call.bytes(len, "nelems")).addr();
    // SAFETY: the caller's promise, for indices below `len`.
    let (value, skip) = unsafe {
        (|index| values.bits(call, index), |index| !status.is_null() && *status.add(index) != 0)
    };
    let words = Words { ep: job.rt, at, len, width, signed: call.class == Class::Signed };
    Some(call.wait(|| look(words, &Condition { cmp, value: &value, skip: &skip, timeout: None })))
}

/// Defines the waits and tests on several words, for one kind of [`Values`].
macro_rules! several {
    ($values:ty: $wait_all:ident $test_all:ident $($any:ident $look_any:ident $some:ident $look_some:ident)+) => {
        entries! {
            fn $wait_all(ivars: *const u8, nelems: usize, status: *const c_int, cmp: c_int, values: $values, call: &Call) {
                // SAFETY: the caller's promise.
                unsafe { examine(call, ((ivars, "ivars"), nelems), (status, cmp, values), Words::wait_all) };
            }

            fn $test_all(ivars: *const u8, nelems: usize, status: *const c_int, cmp: c_int, values: $values, call: &Call) -> c_int {
                // SAFETY: the caller's promise.
                unsafe { examine(call, ((ivars, "ivars"), nelems), (status, cmp, values), Words::test_all) }.unwrap_or(true).into()
            }
        }
        entries! {$(
            fn $any(ivars: *const u8, nelems: usize, status: *const c_int, cmp: c_int, values: $values, call: &Call) -> usize {
                // SAFETY: the caller's promise.
                unsafe { examine(call, ((ivars, "ivars"), nelems), (status, cmp, values), Words::$look_any) }.flatten().unwrap_or(usize::MAX)
            }

            fn $some(ivars: *const u8, nelems: usize, indices: *mut usize, status: *const c_int, cmp: c_int, values: $values, call: &Call) -> usize {
                let mut count = 0;
                // SAFETY: the caller's promise, and each index is found at most once.
                unsafe {
                    let mut found = |index| {
                        call.non_null(indices, "indices").add(count).write(index);
                        count += 1;
                    };
                    let look = |words: Words<'_>, condition: &Condition<'_>| words.$look_some(condition, &mut found);
                    examine(call, ((ivars, "ivars"), nelems), (status, cmp, values), look).unwrap_or(0)
                }
            }
        )+}
    };
}

several!(u64: oxs_wait_all oxs_test_all
    oxs_wait_any wait_any oxs_wait_some wait_some
    oxs_test_any test_any oxs_test_some test_some);
several!(*const u8: oxs_wait_all_vector oxs_test_all_vector
    oxs_wait_any_vector wait_any oxs_wait_some_vector wait_some
    oxs_test_any_vector test_any oxs_test_some_vector test_some);

entries! {
    fn oxs_wait_until(ivar: *const u8, cmp: c_int, value: u64, call: &Call) {
        // SAFETY: there are no arrays.
        unsafe { examine(call, ((ivar, "ivar"), 1), (std::ptr::null(), cmp, value), Words::wait_all) };
    }

    fn oxs_wait(ivar: *const u8, value: u64, call: &Call) {
        // SAFETY: it needs no promise.
        unsafe { oxs_wait_until(ivar, NOT_EQUAL, value, call) }
    }

    fn oxs_test(ivar: *const u8, cmp: c_int, value: u64, call: &Call) -> c_int {
        // SAFETY: there are no arrays.
        (unsafe { examine(call, ((ivar, "ivar"), 1), (std::ptr::null(), cmp, value), Words::test_all) } == Some(true)).into()
    }

    fn oxs_signal_fetch(sig_addr: *const u8, call: &Call) -> u64 {
        let job = call.job();
        job.rt.progress();
        // SAFETY: the word is checked.
        call.ok(unsafe { job.rt.context().load_word(job.words(call, (sig_addr, "sig_addr"), 8, 8), Width::Eight) })
    }

    fn oxs_signal_wait_until(sig_addr: *const u8, cmp: c_int, value: u64, call: &Call) -> u64 {
        let (job, cmp) = (call.job(), comparison(call, cmp));
        let word = job.words(call, (sig_addr, "sig_addr"), 8, 8);
        // SAFETY: the word is checked.
        let load = || call.ok(unsafe { job.rt.context().load_word(word, Width::Eight) });
        let what = || format!("the signal at {sig_addr:p} to be {cmp} {value}; it is {}", load());
        call.waiting(|| job.rt.wait_for(|| Some(load()).filter(|seen| cmp.holds(*seen, value)), what))
    }
}
