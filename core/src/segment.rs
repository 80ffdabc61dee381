//! Symmetric addresses, and the table that turns them into pointers.
//!
//! The table only grows and never moves, so readers take no lock.

use std::fmt;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, OnceLock, PoisonError};

use crate::{Result, error};

/// How many segments a job can have.
pub const MAX_SEGMENTS: usize = 256;
/// How many PEs a job can have.
pub const MAX_PES: usize = 1 << 20;
/// The bits of an [`Addr`] that hold the offset. The segment takes the next eight.
pub const OFFSET_BITS: u32 = 48;
/// Set in each entry of [`Segment::inline_bases`] once the process has held a second job beside this
/// one. No address has this bit.
pub const CHECK_JOB: usize = 1 << (usize::BITS - 1);

/// Where memory lives.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum MemoryKind {
    /// Memory that the CPU can load and store.
    Host,
    /// Memory of a GPU.
    Gpu,
}

impl fmt::Display for MemoryKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Host => "host",
            Self::Gpu => "GPU",
        })
    }
}

/// A symmetric address: a segment and an offset, the same on every PE. It fits in 56 bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[repr(transparent)]
pub struct Addr(pub u64);

impl Addr {
    /// The address `offset` bytes into `segment`.
    #[inline]
    pub const fn new(segment: u8, offset: usize) -> Self {
        Self((segment as u64) << OFFSET_BITS | offset as u64)
    }

    /// The segment's number.
    #[inline]
    pub const fn segment(self) -> u8 {
        (self.0 >> OFFSET_BITS) as u8
    }

    /// Bytes from the segment's start.
    #[inline]
    pub const fn offset(self) -> usize {
        (self.0 & ((1 << OFFSET_BITS) - 1)) as usize
    }

    /// The address `bytes` further on.
    #[inline]
    #[must_use]
    pub const fn after(self, bytes: usize) -> Self {
        Self(self.0 + bytes as u64)
    }
}

impl fmt::Display for Addr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "segment {} + {:#x}", self.segment(), self.offset())
    }
}

/// One range that every PE holds a copy of.
#[derive(Debug)]
pub struct Segment {
    id: u8,
    kind: MemoryKind,
    /// Bytes that are backed in every mapped copy. Only grows.
    len: AtomicUsize,
    /// Where each PE's copy starts in this process, or 0 if it is not mapped here.
    bases: Box<[usize]>,
    inline_bases: Box<[AtomicUsize]>,
    /// The PEs whose copies are mapped for loads and stores only, ascending.
    without_atomics: Box<[usize]>,
}

impl Segment {
    /// The segment's number, the same on every PE.
    #[inline]
    pub fn id(&self) -> u8 {
        self.id
    }

    /// The kind of memory behind it.
    #[inline]
    pub fn kind(&self) -> MemoryKind {
        self.kind
    }

    /// How many of its bytes are backed.
    #[inline]
    pub fn backed(&self) -> usize {
        self.len.load(Ordering::Acquire)
    }

    /// Where each PE's copy starts in this process; 0 for a copy that is not mapped here.
    #[inline]
    pub fn bases(&self) -> &[usize] {
        &self.bases
    }

    /// [`bases`](Self::bases), in which those that are not 0 may carry [`CHECK_JOB`].
    #[inline]
    pub fn inline_bases(&self) -> &[AtomicUsize] {
        &self.inline_bases
    }

    fn require_job_check(&self) {
        for (base, inline) in self.bases.iter().zip(&self.inline_bases).filter(|(b, _)| **b != 0) {
            inline.store(base | CHECK_JOB, Ordering::Release);
        }
    }

    /// The pointer to `offset` in `pe`'s copy, if there is such a PE and its copy is mapped.
    /// The offset is not checked.
    #[inline(always)]
    pub fn mapped(&self, offset: usize, pe: usize) -> Option<*mut u8> {
        match self.bases.get(pe) {
            None | Some(0) => None,
            Some(base) => Some(std::ptr::with_exposed_provenance_mut(base.wrapping_add(offset))),
        }
    }

    /// Whether `pe`'s copy is mapped, but a read-modify-write on it from here would not be atomic.
    #[inline]
    pub fn lacks_atomics(&self, pe: usize) -> bool {
        self.without_atomics.binary_search(&pe).is_ok()
    }

    /// Publishes that the first `len` bytes are backed.
    ///
    /// # Safety
    /// They must be, in every mapped copy, for as long as the table lives.
    pub unsafe fn grow(&self, len: usize) {
        self.len.fetch_max(len, Ordering::Release);
    }
}

/// Every segment of a job, as one PE sees them.
#[derive(Debug)]
pub struct Segments {
    slots: [OnceLock<Segment>; MAX_SEGMENTS],
    /// Whether [`CHECK_JOB`] is set. Locked while a segment is added, or all are marked.
    need_job_check: Mutex<bool>,
}

impl Default for Segments {
    fn default() -> Self {
        Self { slots: [const { OnceLock::new() }; MAX_SEGMENTS], need_job_check: Mutex::new(false) }
    }
}

impl Segments {
    /// Adds a segment with nothing backed yet. Every PE adds the same segments in the same order.
    pub fn add(&self, kind: MemoryKind, bases: Box<[usize]>) -> Result<&Segment> {
        self.add_without_atomics(kind, bases, Box::default())
    }

    /// [`Segments::add`], where the copies of the PEs in `without_atomics`, which ascend, take loads
    /// and stores only.
    pub fn add_without_atomics(
        &self,
        kind: MemoryKind,
        bases: Box<[usize]>,
        without_atomics: Box<[usize]>,
    ) -> Result<&Segment> {
        let need_job_check = self.need_job_check.lock().unwrap_or_else(PoisonError::into_inner);
        let id = self.slots.iter().position(|slot| slot.get().is_none()).ok_or_else(|| {
            error!(Limit, "a job can have at most {MAX_SEGMENTS} segments of symmetric memory")
        })?;
        let len = AtomicUsize::new(0);
        let inline_bases = bases.iter().copied().map(AtomicUsize::new).collect();
        let segment = Segment { id: id as u8, kind, len, bases, inline_bases, without_atomics };
        if *need_job_check {
            segment.require_job_check();
        }
        Ok(self.slots[id].get_or_init(|| segment))
    }

    /// Sets [`CHECK_JOB`] in every segment, now and later.
    pub fn require_job_check(&self) {
        let mut is_set = self.need_job_check.lock().unwrap_or_else(PoisonError::into_inner);
        if !std::mem::replace(&mut *is_set, true) {
            self.iter().for_each(Segment::require_job_check);
        }
    }

    /// The segment numbered `id`, if it exists yet.
    #[inline]
    pub fn get(&self, id: u8) -> Option<&Segment> {
        self.slots[usize::from(id)].get()
    }

    /// The segments so far, by number.
    pub fn iter(&self) -> impl Iterator<Item = &Segment> {
        self.slots.iter().map_while(OnceLock::get)
    }

    /// The segment that holds all `len` bytes at `addr`. This is the check for addresses that come
    /// from a ring or the network.
    #[inline]
    pub fn check(&self, addr: Addr, len: usize) -> Result<&Segment> {
        self.get(addr.segment())
            .filter(|segment| {
                addr.offset().checked_add(len).is_some_and(|end| end <= segment.backed())
            })
            .ok_or_else(|| outside(addr, len))
    }

    /// The segment and offset of `pointer`, if it lies in this process's mapping of `pe`'s copy.
    #[inline]
    pub fn find(&self, pointer: usize, pe: usize) -> Option<(&Segment, usize)> {
        self.iter().find_map(|segment| {
            let offset = pointer.wrapping_sub(segment.mapped(0, pe)?.addr());
            (offset < segment.backed()).then_some((segment, offset))
        })
    }
}

#[cold]
fn outside(addr: Addr, len: usize) -> crate::Error {
    error!(OutOfBounds, "{len} bytes at {addr} lie outside symmetric memory")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_are_checked_against_what_is_backed() {
        let table = Segments::default();
        let segment = table.add(MemoryKind::Host, [0x1000, 0].into()).unwrap();
        // SAFETY: the test never follows the pointers.
        unsafe { segment.grow(64) };
        assert!(table.check(Addr::new(0, 56), 8).is_ok());
        assert!(table.check(Addr::new(0, 57), 8).is_err());
        assert!(table.check(Addr::new(0, 8), usize::MAX).is_err());
        assert!(table.check(Addr::new(1, 0), 1).is_err());
        assert_eq!(table.find(0x1010, 0).map(|(_, offset)| offset), Some(16));
        assert!(table.find(0x1040, 0).is_none());
        assert!(table.find(0x10, 1).is_none());
        assert!(segment.mapped(0, 2).is_none());
    }
}
