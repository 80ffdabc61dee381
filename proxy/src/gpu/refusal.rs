//! Turns the code of an error that a kernel found in a call's arguments into a message.

use oxshmem_core::segment::Addr;
use oxshmem_core::{Error, error};

use super::names::call_name;

/// The overlaps that collectives take in kernels and on streams, as advice after a refusal.
pub const IN_PLACE_RULE: &str = "give buffers that lie apart, or work in place on every member: \
    with one range as both in a broadcast, a reduce or a scan, and with the member's own part of \
    the longer buffer as the shorter in a collect, an fcollect or a reduce_scatter";

/// The low byte of `code` is a `Refusal` of `refusal.hpp`, and the rest is the PE that disagrees, if
/// any. `given` is the value at fault, and `limit` is its bound, or that PE's value.
pub fn explain(code: i32, given: usize, limit: usize) -> Error {
    let other = code >> 8;
    let differs = |what: &str, show: fn(usize) -> String| {
        let (mine, theirs) = (show(given), show(limit));
        error!(
            Mismatch,
            "the {what} is {mine} here, but {theirs} on PE {other}; give both the same"
        )
    };
    let place = |address| Addr(address as u64).to_string();
    let gap = || {
        let side = if given.cast_signed() < 0 { "before" } else { "after" };
        format!("dest starts {} bytes {side} source", given.cast_signed().unsigned_abs())
    };
    match code as u8 {
        0 => error!(
            InvalidArgument,
            "this PE is not in the team; pass one that the host made and has not destroyed"
        ),
        1 => error!(InvalidPe, "the root is {}, but the team has {limit} PEs", given.cast_signed()),
        2 => error!(OutOfBounds, "at least {given} elements arrive, but dest has room for {limit}"),
        3 => error!(OutOfBounds, "the counts come to at least {given}, but source has {limit}"),
        4 => error!(
            Mismatch,
            "PE {other} is in {} on this team; all members make the same calls in the same order",
            call_name(limit as u8)
        ),
        5 => differs("size", |bytes| format!("{bytes} bytes")),
        6 if given >> 56 != limit >> 56 && given.min(limit) >> 56 != 0 => {
            differs("type", number_type)
        }
        6 => differs("type, operation, stride or variant", |form| format!("number {form:#x}")),
        7 => differs("root", |root| root.to_string()),
        8 => differs("dest", place),
        9 => differs("source", place),
        10 => error!(
            InvalidArgument,
            "dest and source overlap on this PE or another ({} here); {IN_PLACE_RULE}",
            gap()
        ),
        11 => error!(
            InvalidArgument,
            "strided elements of dest and source overlap ({}); copy by way of another buffer",
            gap()
        ),
        12 => error!(
            InvalidArgument,
            "dest and source overlap in the host heap; copy by way of another buffer, or on the host"
        ),
        13 => {
            error!(InvalidArgument, "received overlaps dest or source; give it memory of its own")
        }
        14 => error!(
            Mismatch,
            "PE {other} gave another size, operation or root, or another kind of memory; give all \
             members the same, and symmetric buffers on all or on none"
        ),
        _ => error!(InvalidArgument, "a kernel wrote over its ring: {code:#x} is no error's code"),
    }
}

/// Names the `number_type` of `operators.hpp` that is in the top byte of `form`, as in "f64".
fn number_type(form: usize) -> String {
    let family = ["", "u", "i", "f", "bf"].get(form >> 60).unwrap_or(&"");
    format!("{family}{}", 8 << (form >> 56 & 15))
}
