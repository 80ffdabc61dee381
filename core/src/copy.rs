//! Copies to and from memory that other processes may be writing.
//!
//! A racing `ptr::copy` is undefined behaviour. These copies are inline assembly, which the compiler
//! must treat as it would a series of relaxed atomic byte accesses: a race gives wrong bytes and
//! nothing worse.

#[cfg(not(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64"))))]
compile_error!("oxshmem runs on Linux, on x86-64 and AArch64");

use std::arch::asm;
use std::ffi::c_void;
use std::sync::atomic::AtomicUsize;

/// From this many bytes, [`copy`] may know a faster way than the C library's.
pub const LONG: usize = 1 << 20;

macro_rules! word_access {
    ($load:ident, $store:ident, $x86_load:literal, $x86_store:literal, $arm_load:literal, $arm_store:literal) => {
        #[inline(always)]
        unsafe fn $load(from: *const u8) -> u64 {
            let value: u64;
            // SAFETY: the caller vouches that the word is readable.
            unsafe {
                #[cfg(target_arch = "x86_64")]
                asm!($x86_load, v = lateout(reg) value, p = in(reg) from, options(nostack, preserves_flags, readonly));
                #[cfg(target_arch = "aarch64")]
                asm!($arm_load, v = lateout(reg) value, p = in(reg) from, options(nostack, preserves_flags, readonly));
            }
            value
        }

        #[inline(always)]
        unsafe fn $store(to: *mut u8, value: u64) {
            // SAFETY: the caller vouches that the word is writable.
            unsafe {
                #[cfg(target_arch = "x86_64")]
                asm!($x86_store, v = in(reg) value, p = in(reg) to, options(nostack, preserves_flags));
                #[cfg(target_arch = "aarch64")]
                asm!($arm_store, v = in(reg) value, p = in(reg) to, options(nostack, preserves_flags));
            }
        }
    };
}

word_access!(
    load1,
    store1,
    "movzx {v:e}, byte ptr [{p}]",
    "mov [{p}], {v:l}",
    "ldrb {v:w}, [{p}]",
    "strb {v:w}, [{p}]"
);
word_access!(
    load2,
    store2,
    "movzx {v:e}, word ptr [{p}]",
    "mov [{p}], {v:x}",
    "ldrh {v:w}, [{p}]",
    "strh {v:w}, [{p}]"
);
word_access!(
    load4,
    store4,
    "mov {v:e}, [{p}]",
    "mov [{p}], {v:e}",
    "ldr {v:w}, [{p}]",
    "str {v:w}, [{p}]"
);
word_access!(load8, store8, "mov {v}, [{p}]", "mov [{p}], {v}", "ldr {v}, [{p}]", "str {v}, [{p}]");

/// Copies `len` bytes. The ranges may overlap, and either may be written by others meanwhile. An
/// aligned copy of 1, 2, 4 or 8 bytes is one load and one store, so it never tears.
///
/// # Safety
/// `from` is readable and `to` is writable for `len` bytes.
#[inline(always)]
pub unsafe fn copy(to: *mut u8, from: *const u8, len: usize) {
    // SAFETY: each arm touches exactly `len` bytes of each range.
    unsafe {
        if len == 8 {
            store8(to, load8(from));
        } else if len > 8 {
            // One call, whichever way is chosen: a second would slow loops of short copies by a tenth.
            call(if len < LONG { libc::memmove } else { long }, to, from, len);
        } else if len >= 4 {
            let (head, tail) = (load4(from), load4(from.add(len - 4)));
            store4(to, head);
            if len > 4 {
                store4(to.add(len - 4), tail);
            }
        } else if len >= 2 {
            let (head, tail) = (load2(from), load1(from.add(len - 1)));
            store2(to, head);
            if len > 2 {
                store1(to.add(2), tail);
            }
        } else if len == 1 {
            store1(to, load1(from));
        }
    }
}

/// On AMD processors glibc gives up `rep movsb` at the size of the level 2 cache, although on Zen 5 it stays
/// the faster way. Past the level 3 cache glibc may stream its stores, which is as fast.
unsafe extern "C" fn long(to: *mut c_void, from: *const c_void, len: usize) -> *mut c_void {
    #[cfg(target_arch = "x86_64")]
    if len <= 32 << 20 && to.addr().abs_diff(from.addr()) >= len && is_zen_5() {
        // SAFETY: the caller vouches for both ranges, which lie apart. The direction flag is clear.
        unsafe {
            asm!("rep movsb", inout("rdi") to => _, inout("rsi") from => _, inout("rcx") len => _,
                options(nostack, preserves_flags));
        }
        return to;
    }
    // SAFETY: the caller vouches for both ranges.
    unsafe { memmove(to.cast(), from.cast(), len) };
    to
}

#[cfg(target_arch = "x86_64")]
fn is_zen_5() -> bool {
    // A hypervisor traps `cpuid`, so ask once.
    static ANSWER: std::sync::LazyLock<bool> = std::sync::LazyLock::new(|| {
        let cpu = raw_cpuid::CpuId::new();
        cpu.get_vendor_info().is_some_and(|vendor| vendor.as_str() == "AuthenticAMD")
            && cpu.get_feature_info().is_some_and(|features| features.family_id() == 0x1a)
    });
    *ANSWER
}

/// [`copy`], always by the C library's `memmove`.
///
/// # Safety
/// As for [`copy`].
#[inline(always)]
pub unsafe fn memmove(to: *mut u8, from: *const u8, len: usize) {
    // SAFETY: the caller's promise.
    unsafe { call(libc::memmove, to, from, len) }
}

type Move = unsafe extern "C" fn(*mut c_void, *const c_void, usize) -> *mut c_void;

/// Calls `function` where the compiler cannot see it.
#[inline(always)]
unsafe fn call(function: Move, to: *mut u8, from: *const u8, len: usize) {
    // SAFETY: an ordinary C call; the stack is aligned for one, since `nostack` is not given.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!("call {}", in(reg) function, in("rdi") to, in("rsi") from, in("rdx") len, clobber_abi("C"));
        #[cfg(target_arch = "aarch64")]
        asm!("blr {}", in(reg) function, in("x0") to, in("x1") from, in("x2") len, clobber_abi("C"));
    }
}

/// Keeps later loads and stores behind the loads so far, as the end of a blocking get must. x86-64 does
/// so by itself, and there even a fence for the compiler alone would slow a loop of gets.
#[inline(always)]
pub fn complete_loads() {
    #[cfg(target_arch = "aarch64")]
    std::sync::atomic::fence(std::sync::atomic::Ordering::Acquire);
}

/// A relaxed load of `table[index]`, if there is one. The compiler moves no other load past a real atomic
/// one, which adds several instructions to each turn of a loop around it.
#[inline(always)]
pub fn load_entry(table: &[AtomicUsize], index: usize) -> Option<usize> {
    (index < table.len()).then(|| {
        let table = table.as_ptr();
        let value;
        // SAFETY: the entry exists, and an aligned load of a word is atomic.
        unsafe {
            #[cfg(target_arch = "x86_64")]
            asm!("mov {}, [{} + 8 * {}]", lateout(reg) value, in(reg) table, in(reg) index,
                options(pure, readonly, nostack, preserves_flags));
            #[cfg(target_arch = "aarch64")]
            asm!("ldr {}, [{}, {}, lsl #3]", lateout(reg) value, in(reg) table, in(reg) index,
                options(pure, readonly, nostack, preserves_flags));
        }
        value
    })
}

/// Starts fetching the cache line at `address`, to read it or to `WRITE` it.
#[inline(always)]
pub fn prefetch<const WRITE: bool>(address: usize) {
    macro_rules! issue {
        ($x86:literal, $arm:literal) => {
            // SAFETY: a prefetch changes nothing and never faults.
            unsafe {
                #[cfg(target_arch = "x86_64")]
                asm!($x86, in(reg) address, options(nostack, preserves_flags, nomem));
                #[cfg(target_arch = "aarch64")]
                asm!($arm, in(reg) address, options(nostack, preserves_flags, nomem));
            }
        };
    }
    if WRITE {
        issue!("prefetchw [{}]", "prfm pstl1keep, [{}]");
    } else {
        issue!("prefetcht0 [{}]", "prfm pldl1keep, [{}]");
    }
}

/// Starts fetching the cache line at `address` into the second cache, for a later read.
#[inline(always)]
pub fn prefetch_far(address: usize) {
    // SAFETY: a prefetch changes nothing and never faults.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!("prefetcht1 [{}]", in(reg) address, options(nostack, preserves_flags, nomem));
        #[cfg(target_arch = "aarch64")]
        asm!("prfm pldl2keep, [{}]", in(reg) address, options(nostack, preserves_flags, nomem));
    }
}

/// Reads one value, straight into a register where it fits.
///
/// # Safety
/// `from` is readable for a `T`, and every bit pattern is a valid `T`.
#[inline(always)]
pub unsafe fn read<T: Copy>(from: *const T) -> T {
    let from = from.cast::<u8>();
    // SAFETY: each arm reads `size_of::<T>()` bytes; both processors are little-endian.
    unsafe {
        let word = match size_of::<T>() {
            1 => load1(from),
            2 => load2(from),
            4 => load4(from),
            8 => load8(from),
            len => {
                let mut value = std::mem::MaybeUninit::<T>::uninit();
                copy(value.as_mut_ptr().cast(), from, len);
                return value.assume_init();
            }
        };
        (&raw const word).cast::<T>().read_unaligned()
    }
}

/// Writes one value, straight from a register where it fits.
///
/// # Safety
/// `to` is writable for a `T`, which has no padding.
#[inline(always)]
pub unsafe fn write<T: Copy>(to: *mut T, value: T) {
    let (to, from) = (to.cast::<u8>(), (&raw const value).cast::<u8>());
    // SAFETY: each arm moves `size_of::<T>()` bytes, all of them initialized.
    unsafe {
        match size_of::<T>() {
            1 => store1(to, from.read().into()),
            2 => store2(to, from.cast::<u16>().read_unaligned().into()),
            4 => store4(to, from.cast::<u32>().read_unaligned().into()),
            8 => store8(to, from.cast::<u64>().read_unaligned()),
            len => copy(to, from, len),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{LONG, copy};

    fn assert_matches_copy_within(mut got: Vec<u8>, to: usize, from: usize, len: usize) {
        let mut want = got.clone();
        want.copy_within(from..from + len, to);
        let base = got.as_mut_ptr();
        // SAFETY: `copy_within` has checked both ranges.
        unsafe { copy(base.add(to), base.add(from), len) };
        assert!(got == want, "{len} bytes from {from} to {to}");
    }

    #[test]
    fn every_short_length_and_overlap_matches_copy_within() {
        for len in 0..40 {
            for (to, from) in [(0, 50), (3, 4), (4, 3), (7, 7), (51, 1)] {
                assert_matches_copy_within((0..100).collect(), to, from, len);
            }
        }
    }

    #[test]
    fn long_copies_match_copy_within_whether_or_not_they_overlap() {
        let bytes: Vec<u8> = (0..3 * LONG).map(|index| (index % 251) as u8).collect();
        for len in [LONG - 1, LONG, LONG + 37] {
            for gap in [1, 4096, len - 1, len, len + 13] {
                assert_matches_copy_within(bytes.clone(), 5 + gap, 5, len);
                assert_matches_copy_within(bytes.clone(), 5, 5 + gap, len);
            }
        }
    }
}
