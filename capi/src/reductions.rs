//! Reductions and scans, over teams and over active sets.

use std::ffi::c_int;

use oxshmem::sys::{Combine, Group, Op, Reducer};
use oxshmem::{bf16, f16};

use crate::call::{Call, Class};
use crate::entries;

unsafe extern "C" {
    /// From `c/combine.c`: sum, product, minimum and maximum.
    safe static oxs_combine_longdouble: [Combine; 4];
    safe static oxs_combine_complexf: [Combine; 2];
    safe static oxs_combine_complexd: [Combine; 2];
}

fn reducer(call: &Call, op: Op) -> Reducer {
    let in_c = |functions: &[Combine]| {
        let index = [Op::Sum, Op::Prod, Op::Min, Op::Max].iter().position(|known| *known == op);
        // SAFETY: the functions combine elements of this size.
        Ok(unsafe {
            Reducer::custom(
                op,
                call.family(),
                call.size(),
                functions[index.expect("api.txt has no others")],
            )
        })
    };
    call.ok(match (call.class, call.size()) {
        (Class::Signed, 1) => Reducer::of::<i8>(op),
        (Class::Signed, 2) => Reducer::of::<i16>(op),
        (Class::Signed, 4) => Reducer::of::<i32>(op),
        (Class::Signed, _) => Reducer::of::<i64>(op),
        (Class::Unsigned, 1) => Reducer::of::<u8>(op),
        (Class::Unsigned, 2) => Reducer::of::<u16>(op),
        (Class::Unsigned, 4) => Reducer::of::<u32>(op),
        (Class::Unsigned, _) => Reducer::of::<u64>(op),
        (Class::Real, 4) => Reducer::of::<f32>(op),
        (Class::Real, 8) => Reducer::of::<f64>(op),
        (Class::Real, _) => in_c(&oxs_combine_longdouble),
        (Class::Complex, 8) => in_c(&oxs_combine_complexf),
        (Class::Complex, _) => in_c(&oxs_combine_complexd),
    })
}

unsafe fn reduce(
    call: &Call,
    group: &Group<'_>,
    dest: *mut u8,
    source: *const u8,
    count: usize,
    op: Op,
) {
    call.buffers((dest, count), (source, count));
    // SAFETY: the buffers are checked.
    call.wait(|| unsafe { group.reduce(dest, source, count, reducer(call, op)) });
}

macro_rules! reductions {
    ($($op:ident $team:ident $set:ident;)+) => {
        entries! {$(
            fn $team(team: usize, dest: *mut u8, source: *const u8, nreduce: usize, call: &Call) -> c_int {
                // SAFETY: the caller's promise.
                call.over_team(team, |group| unsafe { reduce(call, group, dest, source, nreduce, Op::$op) })
            }

            fn $set(dest: *mut u8, source: *const u8, nreduce: c_int, start: c_int, log_stride: c_int, size: c_int, _work: *mut u8, psync: *mut u8, call: &Call) {
                let count = usize::try_from(nreduce).unwrap_or_else(|_| call.fail(format!("nreduce is {nreduce}, which is negative")));
                // SAFETY: the caller's promise.
                unsafe { reduce(call, &call.active_set(start, log_stride, size, psync), dest, source, count, Op::$op) }
            }
        )+}
    };
}

reductions! {
    And oxs_and_reduce oxs_and_to_all;
    Or oxs_or_reduce oxs_or_to_all;
    Xor oxs_xor_reduce oxs_xor_to_all;
    Max oxs_max_reduce oxs_max_to_all;
    Min oxs_min_reduce oxs_min_to_all;
    Sum oxs_sum_reduce oxs_sum_to_all;
    Prod oxs_prod_reduce oxs_prod_to_all;
}

unsafe fn scan(
    call: &Call,
    team: usize,
    dest: *mut u8,
    source: *const u8,
    count: usize,
    inclusive: bool,
) -> c_int {
    call.over_team(team, |group| {
        call.buffers((dest, count), (source, count));
        // SAFETY: the buffers are checked.
        call.wait(|| unsafe { group.scan(dest, source, count, reducer(call, Op::Sum), inclusive) });
    })
}

/// The value of `SHMEMX_HALF`, which the other floats follow.
const HALF: c_int = 8;

entries! {
    fn oxs_wide_sum_reduce(team: usize, dest: *mut u8, source: *const u8, nreduce: usize, number: c_int, call: &Call) -> c_int {
        let (size, reducer) = match number.wrapping_sub(HALF) {
            0 => (2, Reducer::of::<f16>(Op::WideSum)),
            1 => (2, Reducer::of::<bf16>(Op::WideSum)),
            2 => (4, Reducer::of::<f32>(Op::WideSum)),
            3 => (8, Reducer::of::<f64>(Op::WideSum)),
            _ => call.fail(format_args!("type is {number}, but must be SHMEMX_HALF, SHMEMX_BFLOAT16, SHMEMX_FLOAT or SHMEMX_DOUBLE")),
        };
        call.over_team(team, |group| {
            let bytes = nreduce.saturating_mul(size);
            call.buffers((dest, bytes), (source, bytes));
            // SAFETY: the buffers are checked.
            call.wait(|| unsafe { group.reduce(dest, source, nreduce, reducer?) });
        })
    }

    fn oxs_sum_inscan(team: usize, dest: *mut u8, source: *const u8, nelems: usize, call: &Call) -> c_int {
        // SAFETY: the caller's promise.
        unsafe { scan(call, team, dest, source, nelems, true) }
    }

    fn oxs_sum_exscan(team: usize, dest: *mut u8, source: *const u8, nelems: usize, call: &Call) -> c_int {
        // SAFETY: the caller's promise.
        unsafe { scan(call, team, dest, source, nelems, false) }
    }
}
