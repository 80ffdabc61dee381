//! The two orders in which values are combined: from the left, and as the tree over nodes.
//!
//! A *partial* result is one that will be combined further. It has the values' own type, unless the
//! reducer is [wide](Reducer::wide).

use std::mem::MaybeUninit;
use std::ptr::null;

use oxshmem_core::copy::copy;

use super::buffer::windows;
use super::levels::pairs;
use super::reducer::Reducer;

/// Bytes that are combined from every source before moving on, so that they stay in the first cache.
pub(super) const TILE: usize = 8 << 10;

/// The most of `limit` that is whole elements.
#[inline]
pub(super) fn whole(limit: usize, reducer: &Reducer) -> usize {
    if reducer.element.is_power_of_two() { limit } else { limit - limit % reducer.element }
}

/// Where a buffer may be cut: between elements, and if possible between cache lines.
#[inline]
pub(super) fn unit(reducer: &Reducer) -> usize {
    if reducer.element.is_power_of_two() { reducer.element.max(64) } else { reducer.element }
}

/// Folds `count` sources from the left into `out`. With none, it writes the identity.
///
/// # Safety
/// `out` and each `source` have `bytes` of host memory. It is apart from them, or is one of only two.
#[inline]
pub(super) unsafe fn fold_into(
    out: *mut u8,
    bytes: usize,
    reducer: &Reducer,
    count: usize,
    source: impl Fn(usize) -> *const u8,
) {
    // SAFETY: the caller's promise.
    unsafe {
        match count {
            0 => (0..bytes).for_each(|at| {
                copy(out.add(at), reducer.identity.get(at % reducer.element).unwrap_or(&0), 1)
            }),
            _ if reducer.wide().is_some() => {
                fold_rounding_once(out, bytes, reducer, count, &source)
            }
            1 => copy(out, source(0), bytes),
            _ => {
                reducer.apply(out, source(0), source(1), bytes);
                (2..count).for_each(|index| reducer.apply(out, out, source(index), bytes));
            }
        }
    }
}

/// # Safety
/// As for [`fold_into`], with a wide reducer and a source.
#[inline(never)]
unsafe fn fold_rounding_once(
    out: *mut u8,
    bytes: usize,
    reducer: &Reducer,
    count: usize,
    source: &dyn Fn(usize) -> *const u8,
) {
    let mut sums = MaybeUninit::<[f32; TILE / 4]>::uninit();
    for tile in windows(bytes, TILE / 2) {
        let sums = sums.as_mut_ptr().cast();
        // SAFETY: the tile lies in every buffer, and its sums are written before they are read.
        unsafe {
            fold_partial(sums, tile.len(), reducer, count, |index| source(index).add(tile.start));
            finish(out.add(tile.start), sums, tile.len(), reducer);
        }
    }
}

/// Folds `count` sources, at least one, from the left into a partial result.
///
/// # Safety
/// Each `source` has `bytes` of host memory, and `out`, apart from them, has room for their partials.
pub(super) unsafe fn fold_partial(
    out: *mut u8,
    bytes: usize,
    reducer: &Reducer,
    count: usize,
    source: impl Fn(usize) -> *const u8,
) {
    for tile in windows(bytes, whole(TILE, reducer)) {
        // SAFETY: the tile lies in every buffer.
        unsafe {
            let source = |index| source(index).add(tile.start);
            let Some(wide) = reducer.wide() else {
                fold_into(out.add(tile.start), tile.len(), reducer, count, source);
                continue;
            };
            let (sums, len) = (out.add(2 * tile.start), tile.len() / 2);
            reducer.call(wide.widen, sums, null(), source(0), len);
            (1..count).for_each(|index| reducer.call(wide.add, sums, sums, source(index), len));
        }
    }
}

/// Gives the `bytes` of a result from its last `partial`: that itself, or else `room`, which it fills.
///
/// # Safety
/// `room` has `bytes` of host memory, and `partial` as many elements.
pub(super) unsafe fn finish(
    room: *mut u8,
    partial: *const u8,
    bytes: usize,
    reducer: &Reducer,
) -> *const u8 {
    let Some(wide) = reducer.wide() else { return partial };
    // SAFETY: the caller's promise.
    unsafe { reducer.call(wide.narrow, room, partial, null(), bytes / 2) };
    room
}

/// Gives a node's partial result, for which it may use the room that it is given.
type Leaf<'a> = &'a dyn Fn(usize, *mut u8) -> *const u8;

/// Combines the partial results of `nodes` in the order that their leaders would, and gives where
/// the outcome is.
///
/// # Safety
/// Each `leaf` has `bytes` of host memory, and `room` as many for each node.
pub(super) unsafe fn fold_tree(
    room: *mut u8,
    bytes: usize,
    reducer: &Reducer,
    nodes: usize,
    leaf: Leaf,
) -> *const u8 {
    let join = |part: Leaf, [left, right]: [usize; 2], room: *mut u8| {
        // SAFETY: the left part ends in the first room or in none, and the right uses later ones.
        unsafe { reducer.apply(room, part(left, room), part(right, room.add(bytes)), bytes) };
        room.cast_const()
    };
    let (pairs, places) = (pairs(nodes), nodes - pairs(nodes));
    // Branches are numbered from 1 as in a binary heap, whose last row is the places.
    let place = |branch: usize, room| match branch - places {
        place if place < pairs => join(leaf, [2 * place, 2 * place + 1], room),
        place => leaf(place + pairs, room),
    };
    type Join<'a> = &'a dyn Fn(Leaf, [usize; 2], *mut u8) -> *const u8;
    fn walk(branch: usize, room: *mut u8, (places, place, join): (usize, Leaf, Join)) -> *const u8 {
        if branch >= places {
            return place(branch, room);
        }
        join(
            &|branch, room| walk(branch, room, (places, place, join)),
            [2 * branch, 2 * branch + 1],
            room,
        )
    }
    walk(1, room, (places, &place, &join))
}
