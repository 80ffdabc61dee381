//! How a reduction combines elements: the operations, the types, and their vectorized loops.

use std::arch::asm;
use std::fmt;

use bytemuck::Pod;
use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};
use oxshmem_core::{Result, error};

use super::element::{Family, PREFIXES};
use super::wide::Wide;

/// What a reduction computes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Op {
    /// The sum. Integers wrap.
    Sum,
    /// The product. Integers wrap.
    Prod,
    /// The least value. A NaN loses to any number.
    Min,
    /// The greatest value. A NaN loses to any number.
    Max,
    /// Bitwise and, of integers.
    And,
    /// Bitwise or, of integers.
    Or,
    /// Bitwise exclusive or, of integers.
    Xor,
    /// The sum of floats, with `f16` and `bf16` accumulated in `f32` and rounded once. Values are
    /// added in the order of PEs within each node, however ranks are placed, and then as a tree
    /// over nodes. Streams have it too.
    WideSum,
}

const OPS: [Op; 8] = [Op::Sum, Op::Prod, Op::Min, Op::Max, Op::And, Op::Or, Op::Xor, Op::WideSum];

/// Sets `out[i]` to `a[i]` combined with `b[i]`. `out` may equal `a` or `b`.
pub type Combine = unsafe extern "C" fn(out: *mut u8, a: *const u8, b: *const u8, count: usize);

/// A [`Combine`] that also gets the address of a closure.
pub(crate) type CombineBy = unsafe extern "C" fn(
    out: *mut u8,
    a: *const u8,
    b: *const u8,
    count: usize,
    closure: *const (),
);

/// Stands in a tag for an operation that is no [`Op`].
const OWN_FUNCTION: u8 = 15;

/// A type that reductions work on: the integers of up to 64 bits, `f16`, `bf16`, `f32` and `f64`.
pub trait Number: sealed::Arithmetic {}

/// Elements that one pass of a loop holds in registers.
const LANES: usize = 32;

mod sealed {
    use super::{Family, LANES, Op, Pod};

    pub trait Arithmetic: Pod {
        const FAMILY: Family;

        /// The value that `op` leaves others unchanged by, if this type has `op`.
        fn identity(op: Op) -> Option<Self>;

        fn apply(op: Op, a: Self, b: Self) -> Self;

        #[inline(always)]
        fn apply_lanes(op: Op, a: &mut [Self; LANES], b: &[Self; LANES]) {
            for lane in 0..LANES {
                a[lane] = Self::apply(op, a[lane], b[lane]);
            }
        }
    }
}
use sealed::Arithmetic;

macro_rules! integers {
    ($family:ident: $($int:ty),+) => {$(
        impl Number for $int {}
        impl Arithmetic for $int {
            const FAMILY: Family = Family::$family;

            #[inline(always)]
            fn identity(op: Op) -> Option<Self> {
                Some(match op {
                    Op::Sum | Op::Or | Op::Xor => 0,
                    Op::Prod => 1,
                    Op::Min => Self::MAX,
                    Op::Max => Self::MIN,
                    Op::And => !0,
                    Op::WideSum => return None,
                })
            }

            #[inline(always)]
            fn apply(op: Op, a: Self, b: Self) -> Self {
                match op {
                    Op::Sum | Op::WideSum => a.wrapping_add(b),
                    Op::Prod => a.wrapping_mul(b),
                    Op::Min => a.min(b),
                    Op::Max => a.max(b),
                    Op::And => a & b,
                    Op::Or => a | b,
                    Op::Xor => a ^ b,
                }
            }
        }
    )+};
}
integers!(Unsigned: u8, u16, u32, u64, usize);
integers!(Signed: i8, i16, i32, i64, isize);

macro_rules! floats {
    ($($float:ty),+) => {$(
        impl Number for $float {}
        impl Arithmetic for $float {
            const FAMILY: Family = Family::Float;

            #[inline(always)]
            fn identity(op: Op) -> Option<Self> {
                match op {
                    Op::Sum | Op::WideSum => Some(0.0),
                    Op::Prod => Some(1.0),
                    Op::Min => Some(Self::INFINITY),
                    Op::Max => Some(Self::NEG_INFINITY),
                    Op::And | Op::Or | Op::Xor => None,
                }
            }

            #[inline(always)]
            fn apply(op: Op, a: Self, b: Self) -> Self {
                match op {
                    Op::Sum => a + b,
                    Op::Prod => a * b,
                    // The standard `min` and `max` may give either zero, which would vary the bits.
                    Op::Min if (b < a) | a.is_nan() => b,
                    Op::Max if (b > a) | a.is_nan() => b,
                    _ => a,
                }
            }
        }
    )+};
}
floats!(f32, f64);

macro_rules! halves {
    ($($family:ident: $half:ty),+) => {$(
        impl Number for $half {}
        impl Arithmetic for $half {
            const FAMILY: Family = Family::$family;

            fn identity(op: Op) -> Option<Self> {
                f32::identity(op).map(Self::from_f32)
            }

            #[inline(always)]
            fn apply(op: Op, a: Self, b: Self) -> Self {
                Self::from_f32(f32::apply(op, a.to_f32(), b.to_f32()))
            }

            #[inline(always)]
            fn apply_lanes(op: Op, a: &mut [Self; LANES], b: &[Self; LANES]) {
                let (mut wide_a, mut wide_b) = ([0.0; LANES], [0.0; LANES]);
                a.convert_to_f32_slice(&mut wide_a);
                b.convert_to_f32_slice(&mut wide_b);
                f32::apply_lanes(op, &mut wide_a, &wide_b);
                a.convert_from_f32_slice(&wide_a);
            }
        }
    )+};
}
halves!(Float: f16, BrainFloat: bf16);

/// A [`Combine`] for any processor. Loading whole blocks before storing keeps it vectorized when
/// `out` is `a`.
#[inline(always)]
unsafe extern "C" fn portable<T: Number, const OP: usize>(
    out: *mut u8,
    a: *const u8,
    b: *const u8,
    count: usize,
) {
    let (out, a, b) = (out.cast::<T>(), a.cast::<T>(), b.cast::<T>());
    // SAFETY: each pointer has `count` elements, and no access needs alignment.
    unsafe {
        for block in 0..count / LANES {
            let mut lanes = a.cast::<[T; LANES]>().add(block).read_unaligned();
            T::apply_lanes(
                OPS[OP],
                &mut lanes,
                &b.cast::<[T; LANES]>().add(block).read_unaligned(),
            );
            out.cast::<[T; LANES]>().add(block).write_unaligned(lanes);
        }
        for i in count - count % LANES..count {
            out.add(i).write_unaligned(T::apply(
                OPS[OP],
                a.add(i).read_unaligned(),
                b.add(i).read_unaligned(),
            ));
        }
    }
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2")]
unsafe extern "C" fn avx2<T: Number, const OP: usize>(
    out: *mut u8,
    a: *const u8,
    b: *const u8,
    count: usize,
) {
    // SAFETY: the same contract.
    unsafe { portable::<T, OP>(out, a, b, count) }
}

#[inline]
fn best<T: Number, const OP: usize>() -> Combine {
    #[cfg(target_arch = "x86_64")]
    if std::arch::is_x86_feature_detected!("avx2") {
        return avx2::<T, OP>;
    }
    portable::<T, OP>
}

/// An operation on one type of element.
#[derive(Clone, Copy, Debug)]
pub struct Reducer {
    combine: Combine,
    /// The address that a [`CombineBy`] gets as well.
    closure: usize,
    pub(super) element: usize,
    /// The operation and the type's family, for tags.
    code: u8,
    /// The first bytes of the identity. The rest are zero.
    pub(super) identity: [u8; 8],
}

impl Reducer {
    /// `op` on `T`, with the widest loop that this processor runs.
    #[inline]
    pub fn of<T: Number>(op: Op) -> Result<Self> {
        let Some(value) = T::identity(op) else {
            let kind = if op == Op::WideSum { "floats" } else { "integers" };
            return Err(error!(
                InvalidArgument,
                "{op:?} reduces {kind} only, not {}",
                std::any::type_name::<T>()
            ));
        };
        let mut identity = [0; 8];
        identity[..size_of::<T>()].copy_from_slice(bytemuck::bytes_of(&value));
        let combine = match op {
            Op::Sum | Op::WideSum => best::<T, 0>(),
            Op::Prod => best::<T, 1>(),
            Op::Min => best::<T, 2>(),
            Op::Max => best::<T, 3>(),
            Op::And => best::<T, 4>(),
            Op::Or => best::<T, 5>(),
            Op::Xor => best::<T, 6>(),
        };
        Ok(Self {
            combine,
            closure: 0,
            element: size_of::<T>(),
            code: (T::FAMILY as u8) << 4 | op as u8,
            identity,
        })
    }

    /// The caller's own associative operation, on elements of `element` bytes. Its identity is taken
    /// to be zero bytes.
    ///
    /// # Safety
    /// `combine` touches only `count` such elements at each pointer, needs no alignment that the
    /// caller's buffers lack or that exceeds 32, and accepts any bytes.
    pub unsafe fn custom(op: Op, family: Family, element: usize, combine: Combine) -> Self {
        Self {
            combine,
            closure: 0,
            element,
            code: (family as u8) << 4 | op as u8,
            identity: [0; 8],
        }
    }

    /// Like [`custom`](Self::custom), by a function that gets `closure`. Tags name it as `op`.
    ///
    /// # Safety
    /// As for `custom`, and `closure` stays valid while the reducer is used.
    pub(crate) unsafe fn closure(
        op: Option<Op>,
        element: usize,
        combine: CombineBy,
        closure: *const (),
    ) -> Self {
        // SAFETY: only `apply` calls it, and passes every function all five arguments.
        let combine = unsafe { std::mem::transmute::<CombineBy, Combine>(combine) };
        let code = op.map_or(OWN_FUNCTION, |op| op as u8);
        Self { combine, closure: closure.expose_provenance(), element, code, identity: [0; 8] }
    }

    /// Combines `bytes` where the compiler cannot see it, since other processes may be writing them.
    ///
    /// # Safety
    /// Each pointer has `bytes` of host memory, and `out` is `a`, `b` or apart from both.
    #[inline(always)]
    pub(super) unsafe fn apply(&self, out: *mut u8, a: *const u8, b: *const u8, bytes: usize) {
        // SAFETY: the caller's promise.
        unsafe { self.call(self.combine, out, a, b, bytes / self.element) }
    }

    /// Calls a loop over `count` elements where the compiler cannot see it.
    ///
    /// # Safety
    /// The pointers are as `function` needs them.
    #[inline(always)]
    pub(super) unsafe fn call(
        &self,
        function: Combine,
        out: *mut u8,
        a: *const u8,
        b: *const u8,
        count: usize,
    ) {
        // SAFETY: an ordinary C call; the stack is aligned for one, since `nostack` is not given.
        unsafe {
            #[cfg(target_arch = "x86_64")]
            asm!("call {}", in(reg) function, in("rdi") out, in("rsi") a, in("rdx") b, in("rcx") count, in("r8") self.closure, clobber_abi("C"));
            #[cfg(target_arch = "aarch64")]
            asm!("blr {}", in(reg) function, in("x0") out, in("x1") a, in("x2") b, in("x3") count, in("x4") self.closure, clobber_abi("C"));
        }
    }

    /// Whether members may be combined node by node even if that is not the order of their ranks.
    pub(super) fn goes_by_node(&self) -> bool {
        let is_integer = [Family::Unsigned, Family::Signed]
            .map(|family| family as u8)
            .contains(&(self.code >> 4));
        is_integer || self.code & 15 == Op::WideSum as u8
    }

    /// The loops that convert, if it accumulates in `f32` what is narrower.
    #[inline(always)]
    pub(super) fn wide(&self) -> Option<Wide> {
        let is_wide = self.code & 15 == Op::WideSum as u8 && self.element == 2;
        is_wide.then(|| Wide::of(self.code >> 4 == Family::BrainFloat as u8))
    }

    /// What combines its partial results.
    pub(super) fn of_partials(&self) -> Result<Self> {
        if self.wide().is_some() { Self::of::<f32>(Op::WideSum) } else { Ok(*self) }
    }

    /// What all members must agree on, as one word of a tag.
    #[inline]
    pub(super) fn signature(&self) -> Signature {
        Signature((self.element as u64) << 8 | u64::from(self.code))
    }
}

/// Names a reducer, as in "Sum of f32".
pub(super) struct Signature(pub u64);

impl fmt::Display for Signature {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (code, element) = (usize::from(self.0 as u8), self.0 >> 8);
        match (OPS.get(code & 15), PREFIXES.get(code >> 4)) {
            (Some(op), Some(&"")) => write!(f, "{op:?} of a {element}-byte type"),
            (Some(op), Some(family)) => write!(f, "{op:?} of {family}{}", element * 8),
            _ => write!(f, "the program's function of a {element}-byte type"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_nan_loses_in_the_vector_loop_and_in_its_tail() {
        for (op, want) in [(Op::Min, [2.0, 3.0, -1.0]), (Op::Max, [2.0, 3.0, 5.0])] {
            let mut a = [f32::NAN, 3.0, 5.0].repeat(15);
            let b = [2.0, f32::NAN, -1.0].repeat(15);
            let out = a.as_mut_ptr().cast();
            // SAFETY: both vectors hold 45 elements.
            unsafe { Reducer::of::<f32>(op).unwrap().apply(out, out, b.as_ptr().cast(), 45 * 4) };
            assert_eq!(a, want.repeat(15));
        }
    }
}
