//! The tests that `oxshmem check` runs, in the terms that the host's code and `check.hip` share.

use bytemuck::{Pod, Zeroable};

/// The words of a cache line, on any processor that we know.
pub const LINE_WORDS: usize = 16;
/// The most data that the links of one pair hold together.
pub const DATA_WORDS: usize = 1 << 18;
/// The sizes of a message in words: a store, a copy by the caller, and one by a copy engine.
pub const SIZES: [usize; 3] = [1, 2 << 10, 128 << 10];
/// How many atomics are issued between two looks at whether to stop.
pub const BURST: u64 = 4;

/// What orders a message's data before its flag.
#[derive(Clone, Copy, PartialEq)]
#[repr(u32)]
pub enum Order {
    Fence,
    Signal,
    Quiet,
    /// A quiet, with the data on a third PE, from which the receiver gets it.
    ThirdPe,
    /// One block's fence, after all blocks of a kernel have put.
    ManyBlocks,
}

impl Order {
    pub const ALL: [Self; 5] =
        [Self::Fence, Self::Signal, Self::Quiet, Self::ThirdPe, Self::ManyBlocks];

    pub fn name(self) -> &'static str {
        match self {
            Self::Fence => "put-fence-put",
            Self::Signal => "put-signal",
            Self::Quiet => "put-quiet-put",
            Self::ThirdPe => "third-pe",
            Self::ManyBlocks => "many-blocks",
        }
    }
}

/// An atomic with which all PEs update one word.
#[derive(Clone, Copy, PartialEq)]
#[repr(u32)]
pub enum Update {
    Add,
    FetchAdd,
    CompareSwap,
    Swap,
    AndOr,
    Xor,
    FloatAdd,
}

impl Update {
    pub const ALL: [Self; 7] = [
        Self::Add,
        Self::FetchAdd,
        Self::CompareSwap,
        Self::Swap,
        Self::AndOr,
        Self::Xor,
        Self::FloatAdd,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Add => "add",
            Self::FetchAdd => "fetch-add",
            Self::CompareSwap => "compare-swap",
            Self::Swap => "swap",
            Self::AndOr => "and-or",
            Self::Xor => "xor",
            Self::FloatAdd => "float-add",
        }
    }
}

/// Rounds of messages between two PEs. In a round, each link carries data, then a flag, and then an
/// acknowledgement back. Round numbers never repeat in a job, so nothing needs clearing.
#[derive(Clone, Copy)]
pub struct Exchange {
    pub order: Order,
    /// The size of a message.
    pub words: usize,
    pub links: usize,
    pub first_round: u64,
    pub rounds: u64,
    /// The other end.
    pub peer: usize,
    /// The PE that the data is put to, and where in its array the links start.
    pub holder: usize,
    pub offset: usize,
    /// The seed of the load that this end puts on its GPU meanwhile.
    #[cfg_attr(not(feature = "gpu"), allow(dead_code, reason = "only kernels are stressed"))]
    pub stress: Option<u64>,
}

impl Exchange {
    /// Where a link's data starts, after `offset`.
    pub fn data(&self, link: usize) -> usize {
        link * self.words.max(LINE_WORDS)
    }

    /// The index of a link's flag, and of its acknowledgement.
    pub fn flag(&self, link: usize) -> usize {
        if self.words == 1 { link } else { link * LINE_WORDS }
    }

    pub fn rounds(&self) -> std::ops::Range<u64> {
        self.first_round..self.first_round + self.rounds
    }
}

/// What the word at `index` holds in `round`.
pub fn stamp(round: u64, index: usize) -> u64 {
    round << 24 | index as u64
}

/// What one end of an exchange saw.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Outcome {
    /// How many words were wrong; `expected` and `seen` describe one of them.
    pub wrong: u64,
    pub expected: u64,
    pub seen: u64,
    /// The round whose flag or acknowledgement never came, or 0.
    pub timed_out: u64,
    /// The last round that was done.
    pub finished: u64,
    /// Kernels count here for [`Order::ManyBlocks`].
    pub blocks_done: u64,
}

/// What one thread, or several together, did to a word.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Tally {
    pub operations: u64,
    /// How many of them added one.
    pub increments: u64,
    /// The sum of `hash(after) - hash(before)` over the operations that fetch. If each saw what exactly
    /// one other left, the terms of all threads cancel, but for the word's first and last values.
    pub chain: u64,
}

impl std::iter::Sum for Tally {
    fn sum<I: Iterator<Item = Self>>(tallies: I) -> Self {
        tallies.fold(Self::default(), |sum, one| Self {
            operations: sum.operations.wrapping_add(one.operations),
            increments: sum.increments.wrapping_add(one.increments),
            chain: sum.chain.wrapping_add(one.chain),
        })
    }
}

/// Mixes the bits of a word. Zero stays zero.
pub fn hash(value: u64) -> u64 {
    let value = (value ^ value >> 31).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let value = (value ^ value >> 29).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    value ^ value >> 32
}

/// How many steps it takes for every PE to send to every other, with each in one pair at a time.
pub fn steps(pes: usize) -> usize {
    2 * (pes.next_multiple_of(2) - 1)
}

/// The sender and the receiver of the pair that `pe` is in during a step of that round-robin
/// tournament. With an odd number of PEs, one sits out.
pub fn pair(pe: usize, pes: usize, step: usize) -> Option<(usize, usize)> {
    let (last, turn) = (pes.next_multiple_of(2) - 1, step / 2);
    let peer = match pe {
        _ if pe == last => turn,
        _ if pe == turn => last,
        _ => (2 * turn + last - pe) % last,
    };
    (peer < pes).then_some(if (pe < peer) == step.is_multiple_of(2) {
        (pe, peer)
    } else {
        (peer, pe)
    })
}

#[cfg(test)]
mod tests {
    use super::{pair, steps};

    #[test]
    fn every_ordered_pair_meets_once_and_both_ends_agree() {
        for pes in 2..12 {
            let mut met = Vec::new();
            for (step, pe) in (0..steps(pes)).flat_map(|step| (0..pes).map(move |pe| (step, pe))) {
                let Some((from, to)) = pair(pe, pes, step) else { continue };
                assert_eq!(pair(from + to - pe, pes, step), Some((from, to)));
                met.extend((pe == from).then_some((from, to)));
            }
            met.sort_unstable();
            let all = (0..pes).flat_map(|from| (0..pes).map(move |to| (from, to)));
            assert_eq!(met, Vec::from_iter(all.filter(|(from, to)| from != to)));
        }
    }
}
