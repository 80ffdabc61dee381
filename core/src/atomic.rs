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
}

impl AtomicOp {
    /// Every operation, by number.
    pub const ALL: [Self; 9] = [
        Self::Fetch,
        Self::Set,
        Self::Swap,
        Self::CompareSwap,
        Self::Add,
        Self::And,
        Self::Or,
        Self::Xor,
        Self::FloatAdd,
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
    ($amo:expr, $word:expr, $int:ty, $float:ty) => {{
        let (word, operand) = ($word, $amo.operand as $int);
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
                    Some((<$float>::from_bits(old) + <$float>::from_bits(operand)).to_bits())
                })
                .unwrap_or_else(|old| old),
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
                u64::from(apply!(self, word, u32, f32))
            }
            Width::Eight => {
                // SAFETY: the caller vouches for size and alignment.
                let word = unsafe { AtomicU64::from_ptr(word.cast()) };
                apply!(self, word, u64, f64)
            }
        }
    }
}
