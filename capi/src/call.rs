//! Which C function was called, the checks of its arguments, and how a bad call ends the job.
//!
//! One entry point serves a whole typed family. Each stub passes it a constant [`Call`], with the
//! function's name for messages and the type of its elements.

use std::ffi::c_int;
use std::fmt::Display;

use oxshmem::Result;
use oxshmem::sys::{Caller, Family, Identity, buffered_output, print_message};

use crate::state::job;
use crate::state::job::Job;

/// What kind of number an element is.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
#[expect(dead_code, reason = "the stubs make them")]
pub enum Class {
    Signed,
    Unsigned,
    Real,
    Complex,
}

/// A C function's name and element type. Its layout is that of the struct in
/// `include/shmemx_entry.h.in`.
#[repr(C)]
pub struct Call {
    size: u8,
    pub class: Class,
    length: u8,
    name: [u8; 61],
}

/// Ends the job, or this process if it is in none.
#[cold]
pub fn fail(name: &str, why: impl Display) -> ! {
    buffered_output::flush_standard();
    if let Some(job) = job::current() {
        job.rt.abort(format_args!("{name}: {why}"))
    }
    report(name, why);
    buffered_output::flush_all();
    // SAFETY: it only ends the process. Exit handlers could wait for other PEs.
    unsafe { libc::_exit(1) }
}

fn report(name: &str, why: impl Display) {
    let place = job::last_pe_and_pes().or_else(|| Identity::detect().ok()??.rank_and_size);
    print_message(&format!("PE {}: {name}: {why}", place.map_or(0, |(pe, _)| pe)));
}

impl Call {
    #[inline]
    pub fn name(&self) -> &'static str {
        // SAFETY: every `Call` is a constant of a stub, and holds that many bytes of ASCII.
        unsafe {
            str::from_utf8_unchecked(std::slice::from_raw_parts(
                self.name.as_ptr(),
                self.length.into(),
            ))
        }
    }

    /// Runs a step that may wait for other PEs, so that a stall report names this call.
    #[inline(always)]
    pub fn waiting<T>(&self, step: impl FnOnce() -> T) -> T {
        let _named = Caller::enter(self.name());
        step()
    }

    /// Like [`waiting`](Self::waiting), for a step whose failure ends the job.
    #[inline(always)]
    pub fn wait<T>(&self, step: impl FnOnce() -> Result<T>) -> T {
        self.ok(self.waiting(step))
    }

    /// The size of an element.
    #[inline(always)]
    pub fn size(&self) -> usize {
        self.size.into()
    }

    /// What kind of number an element is.
    #[inline(always)]
    pub fn family(&self) -> Family {
        match self.class {
            Class::Signed => Family::Signed,
            Class::Unsigned => Family::Unsigned,
            Class::Real => Family::Float,
            Class::Complex => Family::Complex,
        }
    }

    #[cold]
    #[inline(never)]
    pub fn fail(&self, why: impl Display) -> ! {
        fail(self.name(), why)
    }

    /// The value, or the end of the job with the error.
    #[inline(always)]
    pub fn ok<T>(&self, result: Result<T>) -> T {
        result.unwrap_or_else(|error| self.fail(error))
    }

    /// Prints why a call fails by its status.
    pub fn report(&self, why: impl Display) {
        report(self.name(), why);
    }

    /// 0, or 1 after printing the error.
    pub fn status(&self, result: Result<()>) -> c_int {
        result.inspect_err(|error| self.report(error)).is_err().into()
    }

    /// The size of `count` elements.
    #[inline(always)]
    pub fn bytes(&self, count: usize, argument: &str) -> usize {
        #[cold]
        fn overflows(call: &Call, count: usize, argument: &str) -> ! {
            call.fail(format_args!("{argument} is {count}, whose size in bytes overflows"))
        }
        count.checked_mul(self.size()).unwrap_or_else(|| overflows(self, count, argument))
    }

    /// Checks a PE's number among `pes`.
    #[inline(always)]
    pub fn pe(&self, pe: c_int, pes: usize, argument: &str) -> usize {
        #[cold]
        fn unknown(call: &Call, pe: c_int, pes: usize, argument: &str) -> ! {
            call.fail(format_args!("{argument} is {pe}, but the PEs here are 0 to {}", pes - 1))
        }
        if (pe as usize) < pes { pe as usize } else { unknown(self, pe, pes, argument) }
    }

    /// Refuses a null pointer.
    #[inline(always)]
    pub fn non_null<T>(&self, pointer: *const T, argument: &str) -> *mut T {
        #[cold]
        fn null(call: &Call, argument: &str) -> ! {
            call.fail(format_args!("{argument} is null"))
        }
        if pointer.is_null() { null(self, argument) } else { pointer.cast_mut() }
    }

    /// Stores a result.
    ///
    /// # Safety
    /// `pointer` is null or writable.
    pub unsafe fn set<T>(&self, pointer: *mut T, argument: &str, value: T) {
        // SAFETY: the caller's promise.
        unsafe { self.non_null(pointer, argument).write(value) }
    }

    /// The running job. Without one, the call fails.
    #[inline(always)]
    pub fn job(&self) -> &'static Job {
        job::current().unwrap_or_else(|| self.fail_without_job())
    }

    pub fn refuse_forked_child(&self) {
        if job::is_forked_child() {
            self.fail("called in a forked child, which is no PE")
        }
    }

    #[cold]
    pub fn fail_without_job(&self) -> ! {
        self.refuse_forked_child();
        self.fail(match job::last_pe_and_pes() {
            None => "called before shmem_init",
            Some(_) => "called after the last shmem_finalize",
        })
    }
}
