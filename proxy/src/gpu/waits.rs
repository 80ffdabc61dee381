//! Reads the records that kernels keep of their long waits, for stall reports.

use std::fmt;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::time::Duration;

use super::layout::WaitRecord;
use super::names::{call_name, written_name};

/// One thread of a kernel that has waited for 20 ms or more. It displays as a line of a stall report.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct KernelWait {
    /// The call that it is in.
    pub call: &'static str,
    /// Whether it waits for a lock, so that `wanted` is its ticket.
    for_lock: bool,
    /// The word that it watches, or 0.
    pub address: usize,
    /// How that is compared with `wanted`.
    pub comparison: &'static str,
    /// The bits that it compares with.
    pub wanted: u64,
    /// The bits that it last saw.
    pub seen: u64,
    /// Its block's number in the grid.
    pub block: u64,
    /// Its number in the block.
    pub thread: u64,
    /// How long it has waited.
    pub waited: Duration,
}

impl KernelWait {
    pub(super) fn read(record: &WaitRecord) -> Option<Self> {
        let what = record.what.load(Acquire);
        (what != 0).then(|| Self {
            call: written_name((what >> 12) as u32, what as u8),
            for_lock: call_name(what as u8) == "set_lock",
            address: record.address.load(Relaxed) as usize,
            comparison: ["==", "!=", ">", ">=", "<", "<="]
                .get(what as usize >> 8 & 15)
                .unwrap_or(&"?"),
            wanted: record.wanted.load(Relaxed),
            seen: record.seen.load(Relaxed),
            block: record.block.load(Relaxed),
            thread: record.thread.load(Relaxed),
            waited: Duration::from_nanos(record.nanoseconds.load(Relaxed)),
        })
    }
}

impl fmt::Display for KernelWait {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { call, for_lock, address, comparison, wanted, seen, block, thread, waited } =
            self;
        write!(f, "a kernel (block {block}, thread {thread}) has been {waited:.1?} in {call}")?;
        match (for_lock, address) {
            (_, 0) => Ok(()),
            (true, _) => write!(f, " on {address:#x} with ticket {wanted}; {seen} holds it"),
            _ => {
                write!(f, " for the word at {address:#x} to be {comparison} {wanted}; it is {seen}")
            }
        }
    }
}
