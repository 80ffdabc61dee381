//! The format of a ring: pieces of runs, each a [`Header`] and its bytes, padded to 16.
//!
//! The sender publishes its position in a word of the receiver's, and the receiver returns credit to a
//! word of the sender's. Positions only grow. A piece never wraps round the end, so that its items can
//! be read where they lie.

use std::fmt;

use bytemuck::{Pod, Zeroable};

/// The size of a header, and the alignment of every piece.
pub const HEADER: usize = 16;

/// What a run holds. PEs that disagree on it have made different calls.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct Content(u16);

impl Content {
    pub const ITEMS: Self = Self(0);
    const REPLIES: u16 = 1 << 15;

    /// Requests whose replies have `bytes`, which is not 0.
    pub fn requests(bytes: usize) -> Self {
        Self(bytes.min(usize::from(Self::REPLIES - 1)) as u16)
    }

    /// The replies to these requests.
    pub fn replies(self) -> Self {
        Self(self.0 | Self::REPLIES)
    }
}

/// Names the call that sends it.
impl fmt::Display for Content {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 & !Self::REPLIES {
            0 => f.write_str("`exchange` or `deliver`"),
            bytes => write!(f, "`ask` with replies of {bytes} bytes"),
        }
    }
}

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Header {
    pub from: u32,
    pub to: u32,
    pub len: u32,
    pub content: Content,
    /// The number of its exchange. A PE may start the next before another has heard of this one's end.
    pub exchange: u8,
    /// Not 0 if the next piece from `from` to `to` continues the run.
    pub continued: u8,
}

impl Header {
    /// The room that the piece takes.
    pub fn size(&self) -> usize {
        HEADER + (self.len as usize).next_multiple_of(HEADER)
    }
}

/// One link's ring, as both of its ends know it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ring {
    /// The PE at the other end.
    pub peer: usize,
    /// Where it starts in the receiver's memory.
    pub start: usize,
    /// At least four times `piece`, so that a ring with all its credit returned has room.
    pub bytes: usize,
    /// The size of the longest piece.
    pub piece: usize,
    /// The receiver's word that holds the sender's position.
    pub position_word: usize,
    /// The sender's word that holds a position up to which the receiver is done.
    pub credit_word: usize,
}

impl Ring {
    /// Where the piece at `position` lies in the receiver's memory.
    pub fn offset(&self, position: u64) -> usize {
        self.start + (position % self.bytes as u64) as usize
    }

    /// The position after a piece of `size`.
    pub fn after(&self, position: u64, size: usize) -> u64 {
        let end = position + size as u64;
        let lap = end.next_multiple_of(self.bytes as u64);
        if lap - end < self.piece as u64 { lap } else { end }
    }

    /// How much credit the receiver collects before it returns any.
    pub fn credit_step(&self) -> u64 {
        self.bytes as u64 / 4
    }
}
