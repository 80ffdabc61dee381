//! The control segment: shared memory that a node has from its start.
//!
//! One sparse file holds a header for the node and, for each PE, the inbox of its active sets, the
//! workspace of long collectives, an area for each team slot, and the proxy's mailbox. Only pages that are touched cost memory. Slots beyond
//! those that have been used are inaccessible, so that a tool which reads all of a process's memory
//! does not touch them.

use std::ops::Range;
use std::os::fd::AsFd;
use std::ptr::with_exposed_provenance_mut as pointer;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use oxshmem_core::backing::Handle;
use oxshmem_core::segment::{Addr, MemoryKind, Segments};
use oxshmem_core::{Result, error};
use oxshmem_proxy::MAILBOX_BYTES;
use parking_lot::Mutex;
use rustix::mm::{self, Advice, MprotectFlags};
use rustix::process::{Resource, getrlimit};

use crate::bootstrap::{Node, Placement};
use crate::shm::{Mapping, sparse_file};

/// The control segment's number.
pub const CONTROL_SEGMENT: u8 = 0;
/// The most team slots that a PE has.
pub const MAX_TEAMS: usize = 4096;
/// The fewest, which it has under a tight `ulimit`.
const MIN_TEAMS: usize = 128;
/// Slots become accessible this many at a time. Their areas make up whole pages of every size.
const SLOTS_AT_ONCE: usize = 32;

/// A multiple of every page size.
const PAGE: usize = 64 << 10;
const MAILBOX_PAGES: usize = MAILBOX_BYTES.next_multiple_of(PAGE);

/// What the whole node shares.
#[repr(C)]
struct NodeHeader {
    /// The cores that any PE of the node may run on.
    cores: [AtomicU64; 16],
}

/// The node's shared state, mapped.
#[derive(Debug)]
pub struct ControlSegment {
    mapping: Arc<Mapping>,
    pes: usize,
    slots: usize,
    area_bytes: usize,
    /// 0 in a job on one node.
    workspace_bytes: usize,
    /// Held by the thread whose collective uses this PE's workspace.
    pub(crate) workspace: Mutex<()>,
}

/// How many slots fit in a small share of this process's limits, if each takes `bytes` on the node.
fn slots_within_limits(bytes: usize) -> usize {
    let share = |limit, parts: usize| getrlimit(limit).current.map(|most| most as usize / parts);
    let room = share(Resource::As, 16).into_iter().chain(share(Resource::Fsize, 2)).min();
    let slots = room.map_or(MAX_TEAMS, |room| room / bytes / SLOTS_AT_ONCE * SLOTS_AT_ONCE);
    slots.clamp(MIN_TEAMS, MAX_TEAMS)
}

/// Makes a range of the mapping readable and writable.
fn allow(range: Range<usize>) -> Result<()> {
    let access = MprotectFlags::READ | MprotectFlags::WRITE;
    // SAFETY: the range is ours, and no access is taken away.
    unsafe { mm::mprotect(pointer(range.start), range.len(), access) }.map_err(|errno| {
        error!(System, "cannot map the memory of teams: {errno}; raise `vm.max_map_count`")
    })
}

impl ControlSegment {
    /// Where a PE gets the messages of the active sets that it is forming.
    pub(crate) const SET_INBOX: Addr = Addr::new(CONTROL_SEGMENT, 0);
    pub(crate) const SET_INBOX_BYTES: usize = PAGE;

    /// Where a PE keeps the data of a long collective across nodes, for whichever team.
    pub(crate) const WORKSPACE: Addr = Addr::new(CONTROL_SEGMENT, PAGE);
    pub(crate) const WORKSPACE_BYTES: usize = (7 << 20) + 4 * PAGE;
    /// The part of it that a reduction within a node uses. A job on one node has no more.
    pub(crate) const BOXES: Addr = Addr::new(CONTROL_SEGMENT, 2 * PAGE);
    pub(crate) const BOXES_BYTES: usize = 576 << 10;

    /// Collective over the node: maps the file, and adds it to `segments` as their first.
    pub(crate) fn open(
        placement: &Placement,
        node: &Node,
        segments: &Segments,
        area_bytes: usize,
    ) -> Result<Self> {
        let pes = placement.node.len();
        let workspace_bytes =
            if pes == placement.pes() { PAGE + Self::BOXES_BYTES } else { Self::WORKSPACE_BYTES };
        let bytes = |slots: usize| {
            PAGE + pes * (PAGE + workspace_bytes + slots * area_bytes + MAILBOX_PAGES)
        };
        let shared = node.broadcast(|| {
            let slots = slots_within_limits(pes * area_bytes);
            let file = sparse_file("oxshmem-control", bytes(slots))?;
            Ok(Handle { bytes: slots.to_ne_bytes().into(), fd: Some(file) })
        })?;
        let slots = shared.bytes.try_into().ok().map(usize::from_ne_bytes);
        let (file, slots) = shared
            .fd
            .zip(slots.filter(|slots| (MIN_TEAMS..=MAX_TEAMS).contains(slots)))
            .ok_or_else(|| error!(Launch, "the node's first PE sent no shared memory"))?;
        let mapping = Arc::new(Mapping::inaccessible(file.as_fd(), bytes(slots))?);
        // A core dump would read, and so allocate, even the inaccessible pages.
        // SAFETY: the advice changes no content.
        let _ =
            unsafe { mm::madvise(pointer(mapping.start()), bytes(slots), Advice::LinuxDontDump) };
        let control =
            Self { mapping, pes, slots, area_bytes, workspace_bytes, workspace: Mutex::new(()) };
        // Each PE's first slots follow the mailbox of the PE before, or the header.
        let mut start = control.mapping.start();
        for part in (0..pes).map(|index| control.part(index)) {
            allow(start..part + control.area(SLOTS_AT_ONCE).offset())?;
            start = part + control.segment_bytes();
        }
        allow(start..start + MAILBOX_PAGES)?;
        let segment =
            segments.add(MemoryKind::Host, placement.bases(|index| control.part(index)))?;
        // SAFETY: the runtime keeps the mapping for as long as it uses the table.
        unsafe { segment.grow(control.area(SLOTS_AT_ONCE).offset()) };
        if let Ok(mine) = rustix::thread::sched_getaffinity(None) {
            for core in (0..64 * 16).filter(|core| mine.is_set(*core)) {
                control.header().cores[core / 64].fetch_or(1 << (core % 64), Ordering::Relaxed);
            }
        }
        Ok(control)
    }

    /// How many team slots each PE of this node has.
    pub(crate) fn slots(&self) -> usize {
        self.slots
    }

    pub(crate) fn area_bytes(&self) -> usize {
        self.area_bytes
    }

    /// Where a team slot's area lies.
    pub(crate) fn area(&self, slot: usize) -> Addr {
        Addr::new(CONTROL_SEGMENT, PAGE + self.workspace_bytes + slot * self.area_bytes)
    }

    /// Makes a slot's area accessible, in the copy of every PE of the node.
    pub(crate) fn open_slot(&self, segments: &Segments, slot: usize) -> Result<()> {
        assert!(slot < self.slots);
        let segment = segments.check(Self::SET_INBOX, 0)?;
        let (open, end) =
            (segment.backed(), self.area((slot + 1).next_multiple_of(SLOTS_AT_ONCE)).offset());
        if open < end {
            (0..self.pes)
                .try_for_each(|index| allow(self.part(index) + open..self.part(index) + end))?;
            // SAFETY: every mapped copy now has these bytes, and keeps them.
            unsafe { segment.grow(end) };
        }
        Ok(())
    }

    /// The bytes of one PE's copy of the segment.
    fn segment_bytes(&self) -> usize {
        self.area(self.slots).offset()
    }

    fn header(&self) -> &NodeHeader {
        // SAFETY: the first page is zeroed, aligned, and only ever used as these atomics.
        unsafe { &*pointer(self.mapping.start()) }
    }

    /// Keeps the segment mapped until the process ends.
    pub(crate) fn leak(&self) {
        std::mem::forget(Arc::clone(&self.mapping));
    }

    /// The address of the proxy's mailbox of each PE of the node.
    pub(crate) fn mailboxes(&self) -> Vec<usize> {
        (0..self.pes).map(|index| self.part(index) + self.segment_bytes()).collect()
    }

    /// How many cores the node's PEs have between them, once all have opened the segment.
    pub(crate) fn cores(&self) -> usize {
        self.header()
            .cores
            .iter()
            .map(|word| word.load(Ordering::Relaxed).count_ones() as usize)
            .sum()
    }

    /// The address of the part that belongs to the node's PE number `index`.
    fn part(&self, index: usize) -> usize {
        assert!(index < self.pes);
        self.mapping.start() + PAGE + index * (self.segment_bytes() + MAILBOX_PAGES)
    }
}
