//! One operation on each of many elements of an array, which travels as a single command.

use oxshmem_core::atomic::{Amo, AtomicOp, Width};

/// The size of the index at the start of each record.
pub const INDEX_BYTES: usize = size_of::<u32>();
/// The most bytes of records in one command, and the most that it may fetch.
pub const EACH_BYTES: usize = 56 << 10;

/// What is done to each element.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EachOp {
    /// Stores the operand in an element of this size.
    Put(usize),
    /// Fetches an element of this size.
    Get(usize),
    /// An atomic. The operand of a compare-and-swap is the new value, and then the comparand.
    #[allow(missing_docs, reason = "they are those of an `Amo`")]
    Atomic { op: AtomicOp, width: Width, fetch: bool },
}

impl EachOp {
    /// The size of an element.
    #[inline(always)]
    pub fn element_bytes(self) -> usize {
        match self {
            Self::Put(bytes) | Self::Get(bytes) => bytes,
            Self::Atomic { width, .. } => width.bytes(),
        }
    }

    /// The size of a record: an element's index, and the operand, with no padding.
    #[inline(always)]
    pub fn record_bytes(self) -> usize {
        let operands = match self {
            Self::Get(_) | Self::Atomic { op: AtomicOp::Fetch, .. } => 0,
            Self::Atomic { op: AtomicOp::CompareSwap, .. } => 2,
            _ => 1,
        };
        INDEX_BYTES + operands * self.element_bytes()
    }

    /// How much each record fetches.
    #[inline(always)]
    pub fn fetched_bytes(self) -> usize {
        match self {
            Self::Get(_) | Self::Atomic { fetch: true, .. } => self.element_bytes(),
            _ => 0,
        }
    }

    /// The most records of one command.
    #[inline(always)]
    pub fn most_records(self) -> usize {
        EACH_BYTES / self.record_bytes().max(self.fetched_bytes())
    }

    /// The atomic that `operand` asks for.
    #[inline(always)]
    pub fn amo(op: AtomicOp, width: Width, operand: &[u8]) -> Amo {
        let word = |index: usize| match width {
            Width::Four => {
                operand.as_chunks().0.get(index).map(|word| u32::from_ne_bytes(*word).into())
            }
            Width::Eight => operand.as_chunks().0.get(index).copied().map(u64::from_ne_bytes),
        };
        Amo { op, width, operand: word(0).unwrap_or(0), comparand: word(1).unwrap_or(0) }
    }
}

/// An operation and its records, which take effect in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Each<'a> {
    /// What is done.
    pub op: EachOp,
    /// At least one whole record, and at most [`EachOp::most_records`].
    pub records: &'a [u8],
}

impl<'a> Each<'a> {
    /// How many records it has.
    pub fn count(self) -> usize {
        self.records.len() / self.op.record_bytes()
    }

    /// How much they fetch together.
    pub fn fetched_bytes(self) -> usize {
        self.count() * self.op.fetched_bytes()
    }

    /// Each record's index and operand.
    #[inline(always)]
    pub(crate) fn iter(self) -> impl Iterator<Item = (usize, &'a [u8])> + Clone {
        self.records.chunks_exact(self.op.record_bytes()).map(|record| {
            let (index, operand) = record.split_first_chunk().expect("a record has an index");
            (u32::from_ne_bytes(*index) as usize, operand)
        })
    }
}
