//! Puts and gets: contiguous, single, strided, and with a signal.

use std::ffi::c_int;

use oxshmem::sys::Completion::{self, Blocking, Deferred};
use oxshmem::sys::{Amo, AtomicOp, Strided, Width};
use oxshmem_core::copy;

use crate::call::Call;
use crate::entries;
use crate::state::job;

/// Defines the entry points that differ in when they return.
macro_rules! transfers {
    ($when:expr, $put:ident, $get:ident, $put_signal:ident) => {
        entries! {
            fn $put(dest: *mut u8, source: *const u8, nelems: usize, pe: c_int, ctx: usize, call: &Call) {
                let ((job, ctx, pe), len) = (call.target(ctx, pe), call.bytes(nelems, "nelems"));
                if len > 0 {
                    let (to, from) = (job.place(call, (dest, "dest"), len), job.local(call, (source, "source")));
                    // SAFETY: the place is checked, and the caller vouches for the source.
                    call.ok(unsafe { ctx.put(to, from, len, pe, $when) });
                }
            }

            fn $get(dest: *mut u8, source: *const u8, nelems: usize, pe: c_int, ctx: usize, call: &Call) {
                let ((job, ctx, pe), len) = (call.target(ctx, pe), call.bytes(nelems, "nelems"));
                if len > 0 {
                    let to = job.local(call, (dest, "dest"));
                    // SAFETY: the source is checked, and the caller vouches for the destination.
                    unsafe {
                        match job.source(call, source, len) {
                            Some(from) => call.ok(ctx.get(to, from, len, pe, $when)),
                            None => call.ok(crate::gpu::store(job, dest, source, len)),
                        }
                    }
                }
            }

            fn $put_signal(dest: *mut u8, source: *const u8, nelems: usize, sig_addr: *mut u8, signal: u64, sig_op: c_int, pe: c_int, ctx: usize, call: &Call) {
                // SAFETY: the caller's promise.
                unsafe { put_signal(call, (dest, source, nelems), (sig_addr, signal, sig_op), call.target(ctx, pe), $when) }
            }
        }
    };
}

transfers!(Blocking, oxs_put, oxs_get, oxs_put_signal);
transfers!(Deferred, oxs_put_nbi, oxs_get_nbi, oxs_put_signal_nbi);

#[inline(always)]
unsafe fn put_signal(
    call: &Call,
    (dest, source, nelems): (*mut u8, *const u8, usize),
    (sig_addr, signal, sig_op): (*mut u8, u64, c_int),
    (job, ctx, pe): (&job::Job, oxshmem::sys::Context<'_>, usize),
    when: Completion,
) {
    let op = match sig_op {
        0 => AtomicOp::Set,
        1 => AtomicOp::Add,
        _ => call.fail(format!("sig_op is {sig_op}, not SHMEM_SIGNAL_SET or SHMEM_SIGNAL_ADD")),
    };
    let (word, amo) =
        (job.words(call, (sig_addr, "sig_addr"), 8, 8), Amo::new(op, Width::Eight, signal));
    // SAFETY: the places are checked, and the caller vouches for the source.
    call.ok(unsafe {
        match call.bytes(nelems, "nelems") {
            0 => ctx.atomic(word, amo, pe),
            len => {
                let (to, from) =
                    (job.place(call, (dest, "dest"), len), job.local(call, (source, "source")));
                ctx.put_signal(to, from, len, (word, amo), pe, when)
            }
        }
    });
}

macro_rules! elements {
    ($($type:ty: $p:ident, $g:ident;)+) => {
        entries! {$(
            fn $p(dest: *mut u8, value: u64, pe: c_int, ctx: usize, call: &Call) {
                let (job, ctx, pe) = call.target(ctx, pe);
                let to = job.place(call, (dest, "dest"), size_of::<$type>());
                // SAFETY: the place is checked.
                call.ok(unsafe { ctx.put_value(to, value as $type, pe) });
            }

            fn $g(source: *const u8, pe: c_int, ctx: usize, call: &Call) -> u64 {
                let (job, ctx, pe) = call.target(ctx, pe);
                // SAFETY: the source is checked, and any bits are an integer.
                u64::from(unsafe {
                    match job.source(call, source, size_of::<$type>()) {
                        Some(from) => call.ok(ctx.get_value::<$type>(from, pe)),
                        None => copy::read(source.cast()),
                    }
                })
            }
        )+}
    };
}

elements! {
    u8: oxs_p1, oxs_g1;
    u16: oxs_p2, oxs_g2;
    u32: oxs_p4, oxs_g4;
    u64: oxs_p8, oxs_g8;
}

/// A strided transfer's shape, and how far its remote side reaches before and from its first block.
/// An element has `size` bytes.
pub fn shape(
    call: &Call,
    size: usize,
    [local, remote]: [isize; 2],
    bsize: usize,
    blocks: usize,
) -> Option<(Strided, usize, usize)> {
    let block = bsize.checked_mul(size).unwrap_or_else(|| call.bytes(bsize, "bsize"));
    if block == 0 || blocks == 0 {
        return None;
    }
    let reach = |stride: isize| {
        let stride = stride.checked_mul(isize::try_from(size).ok()?)?;
        let last = stride.checked_mul(isize::try_from(blocks - 1).ok()?)?;
        Some((stride, last.min(0).unsigned_abs(), last.unsigned_abs().checked_add(block)?))
    };
    let ((local, ..), (remote, before, len)) = reach(local)
        .zip(reach(remote))
        .unwrap_or_else(|| call.fail("dst or sst, times the number of blocks, overflows"));
    Some((Strided { blocks, block, local, remote }, before, len))
}

entries! {
    fn oxs_ibput(dest: *mut u8, source: *const u8, dst: isize, sst: isize, bsize: usize, nblocks: usize, pe: c_int, ctx: usize, call: &Call) {
        let (job, ctx, pe) = call.target(ctx, pe);
        let Some((shape, before, len)) = shape(call, call.size(), [sst, dst], bsize, nblocks) else { return };
        let to = job.place(call, (dest.wrapping_sub(before), "dest"), len).after(before);
        // SAFETY: the place is checked, and the caller vouches for the source.
        call.ok(unsafe { ctx.put_strided(to.addr(), job.local(call, (source, "source")), shape, pe) });
    }

    fn oxs_ibget(dest: *mut u8, source: *const u8, dst: isize, sst: isize, bsize: usize, nblocks: usize, pe: c_int, ctx: usize, call: &Call) {
        let (job, ctx, pe) = call.target(ctx, pe);
        let Some((shape, before, len)) = shape(call, call.size(), [dst, sst], bsize, nblocks) else { return };
        let (dest, from) = (job.local(call, (dest, "dest")), job.source(call, source.wrapping_sub(before), len));
        // SAFETY: the source is checked, and the caller vouches for the destination.
        unsafe {
            match from {
                Some(from) => call.ok(ctx.get_strided(dest, from.after(before).addr(), shape, pe)),
                None => (0..nblocks as isize).for_each(|i| call.ok(crate::gpu::store(job, dest.ptr.offset(i * shape.local), source.offset(i * shape.remote), shape.block))),
            }
        }
    }

    fn oxs_iput(dest: *mut u8, source: *const u8, dst: isize, sst: isize, nelems: usize, pe: c_int, ctx: usize, call: &Call) {
        // SAFETY: the caller's promise.
        unsafe { oxs_ibput(dest, source, dst, sst, 1, nelems, pe, ctx, call) }
    }

    fn oxs_iget(dest: *mut u8, source: *const u8, dst: isize, sst: isize, nelems: usize, pe: c_int, ctx: usize, call: &Call) {
        // SAFETY: the caller's promise.
        unsafe { oxs_ibget(dest, source, dst, sst, 1, nelems, pe, ctx, call) }
    }
}

entries! {
    fn oxs_pe_accessible(pe: c_int, call: &Call) -> c_int {
        // The specification counts a PE only if its variables are symmetric too.
        let job = call.job();
        (pe as usize == job.rt.me() || job.is_one_program && (pe as usize) < job.rt.pes()).into()
    }

    fn oxs_addr_accessible(addr: *const u8, pe: c_int, call: &Call) -> c_int {
        let job = call.job();
        ((pe as usize) < job.rt.pes() && job.locate(addr).is_some()).into()
    }

    fn oxs_ptr(dest: *const u8, pe: c_int, call: &Call) -> *mut u8 {
        call.job().pointer(dest, pe as usize)
    }
}
