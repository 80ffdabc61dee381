//! Atomic operations as values, and their execution on host memory.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};

/// What an atomic does to its word. The numbers travel in rings and messages.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum AtomicOp {
    /// Reads it.
    Fetch = 0,
    /// Stores the operand, and gives no old value.
    Set = 1,
    /// Stores the operand.
    Swap = 2,
    /// Stores the operand if the word equals the comparand.
    CompareSwap = 3,
    /// Adds integers, wrapping.
    Add = 4,
    /// Bitwise and.
    And = 5,
    /// Bitwise or.
    Or = 6,
    /// Bitwise exclusive or.
    Xor = 7,
    /// Adds `f32` or `f64`.
    FloatAdd = 8,
    /// Keeps the lesser unsigned integer.
    Min = 9,
    /// Keeps the greater unsigned integer.
    Max = 10,
    /// Keeps the lesser signed integer.
    SignedMin = 11,
    /// Keeps the greater signed integer.
    SignedMax = 12,
    /// Keeps the lesser `f32` or `f64`. A NaN loses to any number.
    FloatMin = 13,
    /// Keeps the greater `f32` or `f64`. A NaN loses to any number.
    FloatMax = 14,
}

impl AtomicOp {
    /// Every operation, by number.
    pub const ALL: [Self; 15] = [
        Self::Fetch,
        Self::Set,
        Self::Swap,
        Self::CompareSwap,
        Self::Add,
        Self::And,
        Self::Or,
        Self::Xor,
        Self::FloatAdd,
        Self::Min,
        Self::Max,
        Self::SignedMin,
        Self::SignedMax,
        Self::FloatMin,
        Self::FloatMax,
    ];

    /// The inverse of `op as u8`.
    #[inline]
    pub fn from_code(code: u8) -> Option<Self> {
        Self::ALL.get(usize::from(code)).copied()
    }
}

/// The size of an atomic word, which is also its alignment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Width {
    /// 32 bits.
    Four = 4,
    /// 64 bits.
    Eight = 8,
}

impl Width {
    /// The size in bytes.
    #[inline]
    pub const fn bytes(self) -> usize {
        self as usize
    }
}

/// One atomic memory operation. Values are bit patterns, in the low half for a four-byte word.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Amo {
    /// What it does.
    pub op: AtomicOp,
    /// The word's size.
    pub width: Width,
    /// The value to store or combine.
    pub operand: u64,
    /// The value to compare with, for [`AtomicOp::CompareSwap`].
    pub comparand: u64,
}

macro_rules! apply {
    ($amo:expr, $word:expr, $int:ty, $signed:ty, $float:ty) => {{
        let (word, operand) = ($word, $amo.operand as $int);
        let (signed, float) = (operand as $signed, <$float>::from_bits(operand));
        // A word that stays as it is needs no write, so its cache line stays shared.
        macro_rules! replace_if {
            ($wins:expr) => {
                word.fetch_update(AcqRel, Acquire, |old| $wins(old).then_some(operand))
                    .unwrap_or_else(|old| old)
            };
        }
        match $amo.op {
            AtomicOp::Fetch => word.load(Acquire),
            AtomicOp::Set => {
                word.store(operand, Release);
                0
            }
            AtomicOp::Swap => word.swap(operand, AcqRel),
            AtomicOp::CompareSwap => word
                .compare_exchange($amo.comparand as $int, operand, AcqRel, Acquire)
                .unwrap_or_else(|old| old),
            AtomicOp::Add => word.fetch_add(operand, AcqRel),
            AtomicOp::And => word.fetch_and(operand, AcqRel),
            AtomicOp::Or => word.fetch_or(operand, AcqRel),
            AtomicOp::Xor => word.fetch_xor(operand, AcqRel),
            AtomicOp::FloatAdd => word
                .fetch_update(AcqRel, Acquire, |old| {
                    Some((<$float>::from_bits(old) + float).to_bits())
                })
                .unwrap_or_else(|old| old),
            AtomicOp::Min => replace_if!(|old| operand < old),
            AtomicOp::Max => replace_if!(|old| operand > old),
            AtomicOp::SignedMin => replace_if!(|old| signed < old as $signed),
            AtomicOp::SignedMax => replace_if!(|old| signed > old as $signed),
            AtomicOp::FloatMin => replace_if!(|old| {
                float < <$float>::from_bits(old) || <$float>::from_bits(old).is_nan()
            }),
            AtomicOp::FloatMax => replace_if!(|old| {
                float > <$float>::from_bits(old) || <$float>::from_bits(old).is_nan()
            }),
        }
    }};
}

impl Amo {
    /// An operation with no comparand.
    #[inline(always)]
    pub const fn new(op: AtomicOp, width: Width, operand: u64) -> Self {
        Self { op, width, operand, comparand: 0 }
    }

    /// Executes it and gives the word's old value. Writes release and reads acquire, so a signal
    /// needs no fence of its own.
    ///
    /// # Safety
    /// `word` points to host memory of this width and alignment.
    #[inline(always)]
    pub unsafe fn apply(self, word: *mut u8) -> u64 {
        match self.width {
            Width::Four => {
                // SAFETY: the caller vouches for size and alignment.
                let word = unsafe { AtomicU32::from_ptr(word.cast()) };
                u64::from(apply!(self, word, u32, i32, f32))
            }
            Width::Eight => {
                // SAFETY: the caller vouches for size and alignment.
                let word = unsafe { AtomicU64::from_ptr(word.cast()) };
                apply!(self, word, u64, i64, f64)
            }
        }
    }
}
