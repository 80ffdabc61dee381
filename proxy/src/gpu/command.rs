//! Decodes the commands that kernels write into rings. `layout.hpp` gives their bits.
//!
//! A faulty kernel can overwrite its ring, so every length and kind is checked.
//!
//! A command that needs a reply names a *cell* of pinned memory for it. A staging cell also holds
//! data.

use oxshmem_core::atomic::{Amo, AtomicOp, Width};
use oxshmem_core::segment::{Addr, MAX_PES};
use oxshmem_core::{Error, Result, error};

use super::layout::STAGING_CELL_BYTES;

/// What a command asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RingRequest {
    /// A put whose data is in the command.
    PutInline {
        data: [u64; 2],
        len: usize,
    },
    /// A get whose data goes into the reply.
    GetInline {
        len: usize,
    },
    /// A put from, or a get into, the command's staging cell.
    Staged {
        put: bool,
        len: usize,
    },
    /// A put from, or a get into, this PE's GPU heap.
    Heap {
        put: bool,
        local: Addr,
        len: usize,
    },
    /// A put from this PE's symmetric host memory, after which the target's word `flag` gets `value`.
    PutFlagged {
        local: Addr,
        len: usize,
        flag: Addr,
        value: u64,
    },
    Atomic(Amo),
    Fence,
    /// Of all PEs, or of the command's.
    Quiet {
        all: bool,
    },
    Check(AccessCheck),
    /// The wrapper in which a thread, given by its block and rank, makes its next check.
    Name {
        thread: (u32, u32),
        wrapper: u32,
    },
    Exit {
        status: u8,
    },
}

/// An access that a kernel's copy of the segment table does not cover, for the host to check.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AccessCheck {
    pub call: u8,
    pub pointer: usize,
    pub len: usize,
    /// If zero, this is no access but an error in a call's arguments: `pe` then holds its
    /// code, and `pointer` and `len` its two values.
    pub align: usize,
    pub pe: i32,
    pub block: u32,
    pub thread: u32,
}

#[derive(Clone, Copy, Debug)]
pub struct RingCommand {
    pub request: RingRequest,
    pub at: Addr,
    pub pe: usize,
    /// Where to reply. Modulo the number of cells it is a cell's index, and the rest counts that
    /// cell's uses.
    pub cell: Option<u32>,
    pub fence_first: bool,
}

impl RingCommand {
    #[inline(always)]
    pub fn decode(words @ [first, second, a, b]: [u64; 4]) -> Result<Self> {
        let (a, b) = (a | (first >> 60) << 63, b | (first >> 61) << 63);
        let at = Addr(first & ((1 << 56) - 1));
        let (pe, detail) = (second as usize % (1 << 21), (second >> 21) as u8);
        let cell = (second >> 29 & 1 == 1).then_some((second >> 30) as u32);
        let (short, len, has_cell) = (usize::from(detail), b as usize, cell.is_some());
        let request = match first >> 56 & 15 {
            0 if short <= 16 => RingRequest::PutInline { data: [a, b], len: short },
            1 if short <= 8 && has_cell => RingRequest::GetInline { len: short },
            kind @ (2 | 3) if len <= STAGING_CELL_BYTES && has_cell => {
                RingRequest::Staged { put: kind == 2, len }
            }
            kind @ (4 | 5) if a >> 56 == 0 => {
                RingRequest::Heap { put: kind == 4, local: Addr(a), len }
            }
            6 => RingRequest::Atomic(Amo {
                op: AtomicOp::from_code(detail & !16).ok_or_else(|| malformed(words))?,
                width: if detail & 16 == 0 { Width::Four } else { Width::Eight },
                operand: a,
                comparand: b,
            }),
            7 => RingRequest::Fence,
            8 => RingRequest::Quiet { all: pe == MAX_PES },
            9 => RingRequest::Check(AccessCheck {
                call: detail,
                pointer: a as usize,
                len,
                pe: at.0 as i32,
                block: (at.0 >> 32) as u32,
                thread: (pe as u16).into(),
                align: pe >> 16,
            }),
            10 => RingRequest::Name { thread: ((at.0 >> 32) as u32, pe as u32), wrapper: a as u32 },
            11 => RingRequest::Exit { status: detail },
            12 if a >> 56 == 0 && b >> 32 <= at.offset() as u64 && !has_cell => {
                let (flag, tag) = (Addr(at.0 - (b >> 32)), (second >> 30) as u32);
                let value = u64::from(tag) << 8 | u64::from(detail);
                RingRequest::PutFlagged { local: Addr(a), len: b as u32 as usize, flag, value }
            }
            _ => return Err(malformed(words)),
        };
        Ok(Self { request, at, pe, cell, fence_first: first >> 62 & 1 == 1 })
    }
}

/// The address and the value of `words`, if they are a put of eight bytes to `pe` and nothing more.
#[inline(always)]
pub fn word_put([first, second, a, _]: [u64; 4], pe: usize) -> Option<(Addr, u64)> {
    let plain = first >> 56 & 0x4f == 0 && second == pe as u64 | 8 << 21;
    plain.then_some((Addr(first & ((1 << 56) - 1)), a | (first >> 60) << 63))
}

#[cold]
fn malformed(words: [u64; 4]) -> Error {
    error!(InvalidArgument, "a kernel wrote over its ring: {words:#x?} is no command")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn random_words_never_ask_for_more_than_a_buffer_holds() {
        let mut random = fastrand::Rng::with_seed(7);
        let mut word = || random.u64(..1 << 63) >> [0, 0, 47][random.usize(..3)];
        let commands = (0..200_000).map(|_| RingCommand::decode([word(), word(), word(), word()]));
        let mut accepted = 0;
        for command in commands.flatten() {
            accepted += 1;
            match command.request {
                RingRequest::PutInline { len, .. } => assert!(len <= 16),
                RingRequest::GetInline { len } => assert!(len <= 8 && command.cell.is_some()),
                RingRequest::Staged { len, .. } => {
                    assert!(len <= STAGING_CELL_BYTES && command.cell.is_some());
                }
                _ => {}
            }
        }
        assert!((10_000..190_000).contains(&accepted), "{accepted}");
    }

    #[test]
    fn the_short_way_for_words_agrees_with_the_decoder() {
        let plain = [0x1238, 5 | 8 << 21, 77, 0];
        let mut taken = 0;
        for bit in 0..3 * 64 {
            let mut words = plain;
            words[bit / 64] ^= 1 << (bit % 64);
            let Some((at, value)) = word_put(words, 5) else { continue };
            let command = RingCommand::decode(words).unwrap();
            let RingRequest::PutInline { data, len: 8 } = command.request else {
                panic!("{words:x?}")
            };
            assert_eq!((command.at, data[0], command.pe), (at, value, 5));
            assert!(command.cell.is_none() && !command.fence_first, "{words:x?}");
            taken += 1;
        }
        assert!(taken > 2 * 56, "{taken}");
    }

    #[test]
    fn operands_keep_their_top_bits() {
        let compare_swap = [6 << 56 | 1 << 61, (16 | 3) << 21, 5, 6];
        let RingRequest::Atomic(amo) = RingCommand::decode(compare_swap).unwrap().request else {
            panic!()
        };
        assert_eq!((amo.op, amo.operand, amo.comparand), (AtomicOp::CompareSwap, 5, 6 | 1 << 63));
    }
}
