//! The loops of a sum of `f16` or `bf16` that accumulates in `f32`.

use bytemuck::Pod;
use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};

/// Takes `out`, `sums`, `values` and a count of elements.
type Loop = unsafe extern "C" fn(*mut u8, *const u8, *const u8, usize);

/// Elements that one pass of a loop holds in registers.
const LANES: usize = 32;

/// The loops for one type. None needs alignment.
#[derive(Clone, Copy)]
pub(super) struct Wide {
    /// Sets `out` to `values`, as `f32`.
    pub widen: Loop,
    /// Sets `out` to `sums` plus `values`. It may be `sums`.
    pub add: Loop,
    /// Sets `out` to `sums`, rounded to the nearest, and to even in a tie. Every NaN becomes `0x7fff`,
    /// since processors differ in the NaN that an addition gives.
    pub narrow: Loop,
}

const WIDEN: u8 = 0;
const ADD: u8 = 1;
const NARROW: u8 = 2;

impl Wide {
    /// The widest loops that this processor runs, for `bf16` or else `f16`.
    pub fn of(is_bf16: bool) -> Self {
        if is_bf16 { Self::best::<bf16>() } else { Self::best::<f16>() }
    }

    fn best<T: Pod>() -> Self
    where
        [T]: HalfFloatSliceExt,
    {
        #[cfg(target_arch = "x86_64")]
        if std::arch::is_x86_feature_detected!("avx2") {
            return Self {
                widen: avx2::<T, WIDEN>,
                add: avx2::<T, ADD>,
                narrow: avx2::<T, NARROW>,
            };
        }
        Self { widen: portable::<T, WIDEN>, add: portable::<T, ADD>, narrow: portable::<T, NARROW> }
    }
}

/// Does `STEP` on the `N` elements from `at`.
#[inline(always)]
unsafe fn block<T: Pod, const STEP: u8, const N: usize>(
    out: *mut u8,
    sums: *const u8,
    values: *const u8,
    at: usize,
) where
    [T]: HalfFloatSliceExt,
{
    // SAFETY: each pointer that the step uses has these elements, and no access needs alignment.
    unsafe {
        let sums = || sums.cast::<f32>().add(at).cast::<[f32; N]>().read_unaligned();
        if STEP == NARROW {
            let (mut wide, mut narrow) = (sums(), [T::zeroed(); N]);
            for sum in &mut wide {
                *sum = if sum.is_nan() { f32::from_bits(0x7fff_ffff) } else { *sum };
            }
            narrow.convert_from_f32_slice(&wide);
            return out.cast::<T>().add(at).cast::<[T; N]>().write_unaligned(narrow);
        }
        let mut wide = [0.0; N];
        values
            .cast::<T>()
            .add(at)
            .cast::<[T; N]>()
            .read_unaligned()
            .convert_to_f32_slice(&mut wide);
        if STEP == ADD {
            wide.iter_mut().zip(sums()).for_each(|(value, sum)| *value += sum);
        }
        out.cast::<f32>().add(at).cast::<[f32; N]>().write_unaligned(wide);
    }
}

#[inline(always)]
unsafe extern "C" fn portable<T: Pod, const STEP: u8>(
    out: *mut u8,
    sums: *const u8,
    values: *const u8,
    count: usize,
) where
    [T]: HalfFloatSliceExt,
{
    // SAFETY: each pointer that the step uses has `count` elements.
    unsafe {
        for index in 0..count / LANES {
            block::<T, STEP, LANES>(out, sums, values, index * LANES);
        }
        for at in count - count % LANES..count {
            block::<T, STEP, 1>(out, sums, values, at);
        }
    }
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2")]
unsafe extern "C" fn avx2<T: Pod, const STEP: u8>(
    out: *mut u8,
    sums: *const u8,
    values: *const u8,
    count: usize,
) where
    [T]: HalfFloatSliceExt,
{
    // SAFETY: the same contract.
    unsafe { portable::<T, STEP>(out, sums, values, count) }
}
