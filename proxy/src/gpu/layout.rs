//! The layout of the memory that the proxy shares with kernels.
//!
//! It mirrors `layout.hpp` name for name, and that file explains the fields. A test compares the
//! two.

use std::cell::UnsafeCell;
use std::sync::atomic::AtomicU64;

use bytemuck::{Pod, Zeroable};
use oxshmem_core::segment::MAX_SEGMENTS;

pub const ABI_VERSION: u32 = 1;
pub const RINGS: usize = 16;
pub const RING_SLOTS: usize = 4096;
pub const REPLY_CELLS: usize = 2048;
pub const STAGING_CELLS: usize = 256;
pub const STAGING_CELL_BYTES: usize = 32 << 10;
pub const INBOX_SLOTS: usize = 16384;
pub const WAIT_RECORDS: usize = 64;
/// How many numbers there are for the teams of kernels.
pub const TEAM_NUMBERS: usize = 4096;

/// The bytes of an `oxshmem::Team`.
pub type TeamEntry = [u64; 8];

/// What a kernel takes by value, as `oxshmem::Context`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Context {
    pub(super) version: u32,
    pub(super) ring: u32,
    pub(super) pe: u32,
    pub(super) pes: u32,
    pub(super) first_fast: u32,
    pub(super) fast_pes: u32,
    pub(super) remote: u16,
    pub(super) helped: u16,
    pub(super) checked: u16,
    pub(super) segment: u16,
    pub(super) heap: usize,
    pub(super) backed: usize,
    pub(super) stride: isize,
    pub(super) state: usize,
}

impl Context {
    /// As `Context::named` in the device header.
    #[doc(hidden)]
    #[must_use]
    pub fn named(self, name: u32) -> Self {
        Self { ring: name * RINGS as u32 + self.ring % RINGS as u32, ..self }
    }
}

pub type Pair = [AtomicU64; 2];

/// A word with a cache line to itself.
#[repr(C, align(128))]
pub struct Line(pub AtomicU64);

/// What a waiting kernel polls: how many inbox entries have been posted, and whether the job has
/// failed.
#[repr(C, align(128))]
pub struct Status {
    pub posted: AtomicU64,
    pub failed: AtomicU64,
}

#[repr(C)]
pub struct Ring {
    pub heads: [Pair; RING_SLOTS],
    pub tails: [Pair; RING_SLOTS],
}

#[repr(C)]
pub struct WaitRecord {
    pub what: AtomicU64,
    pub address: AtomicU64,
    pub wanted: AtomicU64,
    pub seen: AtomicU64,
    pub block: AtomicU64,
    pub thread: AtomicU64,
    pub nanoseconds: AtomicU64,
    unused: u64,
}

/// In pinned host memory. Each word is written by the proxy or by kernels, never both.
#[repr(C)]
pub struct Pinned {
    pub status: Status,
    pub consumed: [Line; RINGS],
    pub replies: [Pair; REPLY_CELLS],
    pub staged: [Pair; STAGING_CELLS],
    pub inbox: [Pair; INBOX_SLOTS],
    pub comparands: [AtomicU64; INBOX_SLOTS],
    pub drained: Line,
    pub drains_ended: Line,
    pub help_wanted: Line,
    pub helpers_ended: Line,
    pub waits: [WaitRecord; WAIT_RECORDS],
    pub fetched: [AtomicU64; INBOX_SLOTS],
    pub rings: [Ring; RINGS],
    pub staging: [UnsafeCell<[u8; STAGING_CELL_BYTES]>; STAGING_CELLS],
}

/// The fields of [`State`] that are written once.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct StateHeader {
    pub version: u32,
    pub checked: u32,
    pub pe: u32,
    pub pes: u32,
    pub pinned: usize,
    pub places: usize,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Segment {
    pub local: usize,
    pub backed: usize,
    pub bases: usize,
}

/// A ring's counts of commands begun, consumed and completed, each the first word of a cache line.
pub type RingState = [[u64; 16]; 3];

/// In device memory, so the host uses only its size and offsets.
#[repr(C)]
pub struct State {
    pub header: StateHeader,
    pub teams: usize,
    pub segment_count: usize,
    pub segments: [Segment; MAX_SEGMENTS],
    failed: Line,
    inbox: Line,
    shared_copy: [Line; 5],
    pub rings: [RingState; RINGS],
    replies: (Line, [u32; REPLY_CELLS]),
    staging: (Line, [u32; STAGING_CELLS]),
    waits: [u32; WAIT_RECORDS],
    pub team_table: [TeamEntry; TEAM_NUMBERS + 1],
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::mem::offset_of;
    use std::process::{Command, Stdio};

    use super::*;

    #[test]
    fn the_header_has_the_same_layout() {
        let mut facts = vec![
            ("abi_version".to_owned(), ABI_VERSION as usize),
            ("size_t(Call::CollectInPlace)".to_owned(), crate::gpu::names::CALLS.len()),
            ("sizeof(Ring::heads)".to_owned(), offset_of!(Ring, tails)),
        ];
        macro_rules! agree {
            ($type:ident $suffix:literal: $($field:ident)+) => {
                let name = stringify!($type);
                facts.push((format!("sizeof({name})"), size_of::<$type>()));
                $(facts.push((
                    format!("__builtin_offsetof({name}, {}{})", stringify!($field), $suffix),
                    offset_of!($type, $field),
                ));)+
            };
        }
        agree!(Context "_": version ring pe pes first_fast fast_pes remote helped checked segment heap backed stride state);
        agree!(Pinned "": status consumed replies staged inbox comparands drained);
        agree!(Pinned "": drains_ended help_wanted helpers_ended waits fetched rings staging);
        agree!(State "": teams segment_count segments failed inbox shared_copy rings waits team_table);
        agree!(Segment "": local backed bases);
        agree!(WaitRecord "": what address wanted seen block thread nanoseconds);
        let mut source = "#define OXSHMEM_PORT_HPP\n#define OXSHMEM_INLINE\n#define __constant__\n\
             #include <oxshmem/context.hpp>\nusing namespace oxshmem; using namespace detail;\n"
            .to_owned();
        source.extend(facts.iter().map(|(it, value)| format!("static_assert({it} == {value});\n")));
        let include = concat!("-I", env!("CARGO_MANIFEST_DIR"), "/../device/include");
        let mut compiler = Command::new("g++");
        compiler.args([include, "-std=c++17", "-fsyntax-only", "-x", "c++", "-"]);
        let mut compiler = compiler.stdin(Stdio::piped()).spawn().unwrap();
        compiler.stdin.take().unwrap().write_all(source.as_bytes()).unwrap();
        assert!(compiler.wait().unwrap().success());
    }
}
