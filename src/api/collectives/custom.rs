//! Reductions by a Rust function: the program's own, and those that find the place of an extreme.

use std::panic::{AssertUnwindSafe, catch_unwind};

use bytemuck::Pod;
use oxshmem_core::Result;
use oxshmem_core::copy::{read, write};

use crate::api::last_panic;
use crate::collectives::{Element, Reducer};
use crate::endpoint::Endpoint;
use crate::{Number, Op, Sink, Team};

impl Team<'_> {
    /// **Collective.** Combines every member's `value` by `combine`, and gives the result to all.
    ///
    /// Every member gives the same function, which is associative. It need not commute: its first
    /// argument comes from the lower PEs. A panic in it ends the job.
    #[track_caller]
    pub fn reduce_with<T: Pod>(&self, value: T, combine: impl Fn(T, T) -> T) -> Result<T> {
        let mut values = [value];
        self.reduce_in_place_with(&mut values, combine).map(|()| values[0])
    }

    /// **Collective.** As [`reduce_with`](Self::reduce_with), for each element of `buffer`.
    #[track_caller]
    pub fn reduce_in_place_with<T: Pod>(
        &self,
        buffer: impl Sink<T>,
        combine: impl Fn(T, T) -> T,
    ) -> Result<()> {
        self.reduce_by(buffer, (None, Element::of::<T>()), combine)
    }

    /// **Collective.** Gives the least of the members' `value`, and the `place` that came with it:
    /// `MPI_MINLOC`. A place is any number, such as a PE or an index. Of equal values the lowest
    /// place wins, and a NaN loses to any number.
    #[track_caller]
    pub fn min_at<T: Number + PartialOrd>(&self, value: T, place: usize) -> Result<(T, usize)> {
        self.extreme_at(Op::Min, value, place, T::lt)
    }

    /// **Collective.** As [`min_at`](Self::min_at), for the greatest value: `MPI_MAXLOC`.
    #[track_caller]
    pub fn max_at<T: Number + PartialOrd>(&self, value: T, place: usize) -> Result<(T, usize)> {
        self.extreme_at(Op::Max, value, place, T::gt)
    }

    #[track_caller]
    fn extreme_at<T: Number + PartialOrd>(
        &self,
        op: Op,
        value: T,
        place: usize,
        beats: impl Fn(&T, &T) -> bool,
    ) -> Result<(T, usize)> {
        let mut pair = [[0, place]];
        bytemuck::cast_slice_mut(&mut pair[0])[0] = value;
        let value = |pair: [usize; 2]| bytemuck::cast_slice::<_, T>(&pair)[0];
        let is_nan = |value: &T| value.partial_cmp(value).is_none();
        let wins = |a: T, b: T| beats(&a, &b) || is_nan(&b) && !is_nan(&a);
        self.reduce_by(&mut pair, (Some(op), Element::of::<T>()), |a, b| {
            if wins(value(b), value(a)) || !wins(value(a), value(b)) && b[1] < a[1] { b } else { a }
        })?;
        Ok((value(pair[0]), pair[0][1]))
    }

    /// `op` and `element` are what the members compare.
    #[track_caller]
    fn reduce_by<T: Pod, F: Fn(T, T) -> T>(
        &self,
        mut buffer: impl Sink<T>,
        (op, element): (Option<Op>, Element),
        combine: F,
    ) -> Result<()> {
        let ((at, len), closure) = (buffer.sink(), Closure { combine, ep: self.runtime() });
        let group = self.group().on(at.kind, at.kind).of(element);
        // SAFETY: `apply` keeps to its elements and takes any bytes, the closure outlives the call,
        // and the buffer has this length.
        unsafe {
            let closure = (&raw const closure).cast();
            let reducer = Reducer::closure(op, size_of::<T>(), apply::<T, F>, closure);
            group.reduce(at.ptr, at.ptr, len, reducer)
        }
    }
}

struct Closure<'a, F> {
    combine: F,
    ep: &'a Endpoint,
}

/// Calls a [`Closure`] on private copies of the elements, since other PEs may be writing those.
///
/// # Safety
/// The first three pointers have `count` elements, and the last is that of a `Closure<F>`.
unsafe extern "C" fn apply<T: Pod, F: Fn(T, T) -> T>(
    out: *mut u8,
    a: *const u8,
    b: *const u8,
    count: usize,
    closure: *const (),
) {
    let (out, a, b) = (out.cast::<T>(), a.cast::<T>(), b.cast::<T>());
    // SAFETY: the caller's promise. Any bits are a `T`, and these accesses need no alignment.
    unsafe {
        let Closure { combine, ep } = &*closure.cast::<Closure<F>>();
        let each = |i| write(out.add(i), combine(read(a.add(i)), read(b.add(i))));
        // Other members may be reading this PE's buffer, so it cannot leave the collective.
        if catch_unwind(AssertUnwindSafe(|| (0..count).for_each(each))).is_err() {
            ep.abort(format_args!("in a reduction's function, {}", last_panic::describe()));
        }
    }
}
