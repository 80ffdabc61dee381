//! A symmetric heap, untyped.
//!
//! Every call that changes it is collective over the job, and either succeeds on every PE or fails
//! on every PE and leaves the heap as it was. [`allocator`] picks the offsets, [`space`] supplies
//! the memory behind them, [`returned`] gives back what large free ranges hold, and [`adopted`] takes
//! in buffers of the program's.

mod adopted;
mod allocator;
mod released;
mod returned;
mod space;

use std::collections::BTreeMap;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use oxshmem_core::backing::Backing;
use oxshmem_core::segment::{Addr, MemoryKind, OFFSET_BITS};
use oxshmem_core::size::Bytes;
use oxshmem_core::{Error, ErrorKind, Result, error};
use parking_lot::{Mutex, MutexGuard, RwLock};

pub use allocator::Allocator;
use released::Released;
use returned::Returned;
use space::Space;
pub use space::announce;

use crate::collectives::{CallKind, Group, Hold, Tag};
use crate::endpoint::Endpoint;

/// A cap on the bytes allocated from each heap.
#[derive(Clone, Copy, Debug)]
pub struct HeapLimit {
    /// The cap.
    pub bytes: usize,
    /// The variable that set it.
    pub variable: &'static str,
}

/// What only collective calls touch.
struct HeapState {
    free: Allocator,
    released: Released,
    returned: Returned,
    /// The sum of the live allocations' sizes, as asked for.
    used: usize,
    /// `None` once the heap is closed.
    space: Option<Space>,
    /// This PE's own memory once the heap is closed. It stays mapped for handles that outlive the
    /// job.
    closed: Option<Space>,
}

impl HeapState {
    /// Frees a range that has memory behind it.
    fn give(&mut self, start: Addr, len: usize) {
        self.free.give(start, len);
        self.returned.note_freed(start, len);
    }
}

/// A heap's state during a collective call. Large free ranges are given back only as the call ends,
/// so that it can first reuse what was dropped before it.
struct HeapCall<'a> {
    state: MutexGuard<'a, HeapState>,
    ep: &'a Endpoint,
    backing: &'a dyn Backing,
    /// Another thread's collective between two steps could leave the PEs with different heaps.
    _world: Hold<'a>,
}

impl Drop for HeapCall<'_> {
    fn drop(&mut self) {
        let HeapState { returned, free, .. } = &mut *self.state;
        returned.trim(self.ep, self.backing, free);
    }
}

/// One PE's side of a heap. Its record of allocations is the same on every PE.
pub struct RawHeap {
    state: Mutex<HeapState>,
    /// Each live allocation's size, as asked for.
    live: RwLock<BTreeMap<Addr, usize>>,
    /// Allocations whose handle this PE has dropped, until a collective call takes them over.
    dropped: Mutex<Vec<Addr>>,
    backing: Box<dyn Backing>,
    limit: Option<HeapLimit>,
    /// Bytes of the library's own, which a program that sets a limit has not counted on.
    pub(crate) exempt: AtomicUsize,
}

impl RawHeap {
    #[track_caller]
    pub(crate) fn open(
        world: &Group<'_>,
        backing: Box<dyn Backing>,
        limit: Option<HeapLimit>,
    ) -> Result<Self> {
        let space = Some(Space::open(world, &*backing)?);
        let ((free, released), returned) = (Default::default(), Returned::new(world, &*backing)?);
        let state =
            Mutex::new(HeapState { free, released, returned, used: 0, space, closed: None });
        let (live, dropped, exempt) = Default::default();
        Ok(Self { state, live, dropped, backing, limit, exempt })
    }

    /// The segment of the reserved range, if the backing has one.
    pub fn reserved_segment(&self) -> Option<u8> {
        self.state.lock().space.as_ref()?.end().map(Addr::segment)
    }

    /// Collective: allocates `bytes` at a multiple of `align`. `usize::MAX` stands for a size that
    /// overflowed.
    #[track_caller]
    pub fn alloc(
        &self,
        world: &Group<'_>,
        bytes: usize,
        align: usize,
        zeroed: bool,
    ) -> Result<Addr> {
        let tag = self.tag(CallKind::Alloc, bytes as u64, align as u64);
        let mut call = self.enter(world, tag)?;
        let state = &mut *call.state;
        let addr = self.take_range(world, state, bytes, align, 0)?;
        let filled = if zeroed {
            // SAFETY: the range was just placed in this PE's chunks.
            unsafe { self.backing.zero(world.ep.local_address(addr), bytes) }
        } else {
            Ok(())
        };
        world.agree(tag, filled).inspect_err(|_| state.give(addr, self.footprint(bytes)))?;
        self.record(state, addr, bytes);
        Ok(addr)
    }

    /// Collective: changes an allocation's size, keeps its content, zeroes what is added, and gives
    /// its address, which is a multiple of `align` if it has moved.
    ///
    /// # Safety
    /// No handle of the safe API goes on using the allocation at its old address and size.
    #[track_caller]
    pub unsafe fn resize(
        &self,
        world: &Group<'_>,
        addr: Addr,
        bytes: usize,
        align: usize,
    ) -> Result<Addr> {
        let tag = self.tag(CallKind::Resize, bytes as u64, addr.0);
        let mut call = self.enter(world, tag)?;
        let state = &mut *call.state;
        // All PEs must use one alignment, or their allocators would diverge.
        let align = world.min_max(tag, align as u64)?.most as usize;
        let old = self.size_at(state, addr)?;
        self.check_size(state.used - old, bytes)?;
        let (had, needs) = (self.footprint(old), self.footprint(bytes));
        let stays = needs <= had || state.free.take_at(addr.after(had), needs - had);
        if stays && needs > had {
            self.refill(world, state, addr.after(had), needs - had)
                .map_err(|error| self.cannot_allocate(bytes, error))?;
        }
        let to = if stays { addr } else { self.take_range(world, state, bytes, align, old)? };
        let (new_start, old_start) = (world.ep.local_address(to), world.ep.local_address(addr));
        // SAFETY: both ranges are in this PE's chunks, and they are apart if the allocation moved.
        let filled = unsafe {
            let kept = if stays { Ok(()) } else { self.backing.copy(new_start, old_start, old) };
            kept.and_then(|()| {
                if bytes > old { self.backing.zero(new_start + old, bytes - old) } else { Ok(()) }
            })
        };
        let agreed = world.agree(tag, filled);
        let (spare, len) = match (stays, agreed.is_ok()) {
            (true, true) => (addr.after(needs), had.saturating_sub(needs)),
            (true, false) => (addr.after(had), needs.saturating_sub(had)),
            (false, true) => (addr, had),
            (false, false) => (to, needs),
        };
        if len > 0 {
            state.give(spare, len);
        }
        agreed?;
        self.forget(state, addr);
        self.record(state, to, bytes);
        Ok(to)
    }

    /// Collective: frees an allocation now.
    ///
    /// # Safety
    /// No handle of the safe API goes on using the allocation, whose memory a later one may get.
    #[track_caller]
    pub unsafe fn free(&self, world: &Group<'_>, addr: Addr) -> Result<()> {
        let mut call = self.enter(world, self.tag(CallKind::Free, 0, addr.0))?;
        let state = &mut *call.state;
        self.size_at(state, addr)?;
        self.reclaim(state, addr);
        Ok(())
    }

    /// Marks an allocation as no longer used by this PE. A later collective call reclaims it once
    /// every PE has done so.
    pub(crate) fn release(&self, addr: Addr) {
        self.dropped.lock().push(addr);
    }

    /// The start and size of the live allocation that holds `addr`.
    pub fn find(&self, addr: Addr) -> Option<(Addr, usize)> {
        let (&start, &bytes) = self.live.read().range(..=addr).next_back()?;
        (addr < start.after(bytes.max(1))).then_some((start, bytes))
    }

    /// Collective: gives the memory back in the order that GPU runtimes demand.
    pub(crate) fn close(&self, ep: &Endpoint) -> Result<()> {
        let mut space = self.state.lock().space.take();
        space.iter_mut().for_each(Space::drop_imports);
        let unmapped = ep.node.exchange(&Default::default(), |_, _| Ok(()));
        let state = &mut *self.state.lock();
        *(if unmapped.is_ok() { &mut state.closed } else { &mut state.space }) = space;
        unmapped
    }

    /// Leaves its memory to the end of the process, unless it has been closed.
    pub(crate) fn leak(&self) {
        std::mem::forget(self.state.lock().space.take());
    }

    fn tag(&self, call: CallKind, a: u64, b: u64) -> Tag {
        Tag::new(call, a, b).on(self.backing.kind())
    }

    /// Allocations start on their own cache line, or where a GPU's widest access can.
    fn unit(&self) -> usize {
        if self.backing.kind() == MemoryKind::Host { 64 } else { 256 }
    }

    fn footprint(&self, bytes: usize) -> usize {
        bytes.max(1).next_multiple_of(self.unit())
    }

    fn size_at(&self, state: &HeapState, addr: Addr) -> Result<usize> {
        if state.space.as_ref().is_some_and(|space| space.has_adopted(addr)) {
            return Err(error!(InvalidArgument, "{addr} is a registered buffer: unregister it"));
        }
        let bytes = self.live.read().get(&addr).copied();
        bytes.ok_or_else(|| {
            error!(
                InvalidArgument,
                "no live allocation starts at {addr}: it is inside one, or was freed before"
            )
        })
    }

    fn record(&self, state: &mut HeapState, addr: Addr, bytes: usize) {
        state.used += bytes;
        self.live.write().insert(addr, bytes);
    }

    fn forget(&self, state: &mut HeapState, addr: Addr) -> usize {
        let bytes = self.live.write().remove(&addr).expect("only live allocations are forgotten");
        state.used -= bytes;
        bytes
    }

    fn reclaim(&self, state: &mut HeapState, addr: Addr) {
        let bytes = self.forget(state, addr);
        state.give(addr, self.footprint(bytes));
    }

    /// Starts a collective call: completes this PE's operations, checks that every PE makes the
    /// same call, and reclaims the allocations that all have released.
    #[track_caller]
    fn enter<'a>(&'a self, world: &'a Group<'a>, tag: Tag) -> Result<HeapCall<'a>> {
        let mut state = self.state.lock();
        let _world = world.hold()?;
        // Taken first: what another thread drops later may still have traffic on its way. While a
        // stream is busy its operations may name these, so they wait for a later call.
        let count = self.dropped.lock().len();
        if count > 0 && !world.ep.streams_are_busy() {
            state.released.add(self.dropped.lock().drain(..count));
        }
        world.ep.quiet_all()?;
        for addr in state.released.take_common(world, tag)? {
            self.reclaim(&mut state, addr);
        }
        Ok(HeapCall { state, ep: world.ep, backing: &*self.backing, _world })
    }

    fn check_size(&self, used: usize, bytes: usize) -> Result<()> {
        let kind = self.backing.kind();
        if bytes == usize::MAX {
            return Err(error!(
                InvalidArgument,
                "the size of this {kind} allocation overflows: check its length"
            ));
        }
        let refuse = |why: String| {
            Err(error!(OutOfMemory, "cannot allocate {} of the {kind} heap: {why}", Bytes(bytes)))
        };
        let exempt = self.exempt.load(Relaxed);
        let counted = used.saturating_add(bytes).saturating_sub(exempt);
        match self.limit {
            Some(HeapLimit { bytes: most, variable }) if counted > most => refuse(format!(
                "{} is in use and {variable} allows {}; raise it or unset it",
                Bytes(used.saturating_sub(exempt)),
                Bytes(most)
            )),
            _ if bytes >= 1 << (OFFSET_BITS - 1) => {
                refuse("no machine has that much memory".into())
            }
            _ => Ok(()),
        }
    }

    /// Takes a range, and grows the heap if none is free. `replaces` bytes are about to be freed.
    #[track_caller]
    fn take_range(
        &self,
        world: &Group<'_>,
        state: &mut HeapState,
        bytes: usize,
        align: usize,
        replaces: usize,
    ) -> Result<Addr> {
        let space = state.space.as_ref().ok_or_else(|| error!(Ended, "the job has ended"))?;
        if !align.is_power_of_two() || align > space.most_align {
            return Err(error!(
                InvalidArgument,
                "an alignment of {align} is not a power of two up to {}",
                Bytes(space.most_align)
            ));
        }
        self.check_size(state.used - replaces, bytes)?;
        let (len, align) = (self.footprint(bytes), align.max(self.unit()));
        let mut taken = self.take_or_grow(world, state, len, align);
        let short = taken.as_ref().is_err_and(|error| error.kind() == ErrorKind::OutOfMemory);
        if short && state.returned.trim(world.ep, &*self.backing, &state.free) {
            // What this call has reclaimed may make room, once every PE has given it back.
            world.min_max(Tag::new(CallKind::GrowHeap, len as u64, 0), 0)?;
            taken = self.take_or_grow(world, state, len, align);
        }
        taken.map_err(|error| self.cannot_allocate(bytes, error))
    }

    fn cannot_allocate(&self, bytes: usize, why: Error) -> Error {
        why.context(format!("cannot allocate {} of the {} heap", Bytes(bytes), self.backing.kind()))
    }

    #[track_caller]
    fn take_or_grow(
        &self,
        world: &Group<'_>,
        state: &mut HeapState,
        len: usize,
        align: usize,
    ) -> Result<Addr> {
        let addr = match state.free.take(len, align) {
            Some(addr) => addr,
            None => {
                self.grow(world, state, len, align)?;
                state.free.take(len, align).expect("the heap grew by enough")
            }
        };
        self.refill(world, state, addr, len).map(|()| addr)
    }

    /// Puts memory behind a range that has just been taken, or else frees it again.
    #[track_caller]
    fn refill(&self, world: &Group<'_>, state: &mut HeapState, at: Addr, len: usize) -> Result<()> {
        let backed = state.space.as_ref().map_or(0, |space| space.backed);
        let refilled = state.returned.refill(world, &*self.backing, backed, (at, len));
        refilled.inspect_err(|_| state.give(at, len))
    }

    /// Grows the heap so that a free range holds `len` bytes at a multiple of `align`.
    #[track_caller]
    fn grow(
        &self,
        world: &Group<'_>,
        state: &mut HeapState,
        len: usize,
        align: usize,
    ) -> Result<()> {
        let space = state.space.as_mut().expect("the heap is open");
        let whole = len.next_multiple_of(self.backing.granule());
        if let Some(start) = space.fill_vacancy(world, &*self.backing, whole, align)? {
            state.free.give(start, whole);
            return Ok(());
        }
        let held = space.backed - state.returned.bytes;
        // Grow by a quarter, so that chunks stay few. Where each chunk takes one of the job's
        // limited segments, double instead.
        let (needed, ample) = match space.end() {
            Some(end) => {
                let tail = state.free.free_before(end);
                let start = (end.offset() - tail).next_multiple_of(align);
                // A surplus might take the memory that a refill of the tail is about to need.
                let refills = state.returned.overlaps(Addr(end.0 - tail as u64), tail);
                (start + len - end.offset(), if refills { 0 } else { held / 4 })
            }
            None => (len, space.backed),
        };
        let chunk = |bytes: usize| bytes.max(needed).next_multiple_of(self.backing.granule());
        let mut bytes = chunk(ample);
        loop {
            match space.grow(world, &*self.backing, bytes, held) {
                // Near a limit, chunks of just what is needed would use up the process's mappings.
                Err(error) if error.kind() == ErrorKind::OutOfMemory && bytes > chunk(0) => {
                    bytes = chunk(bytes / 2);
                }
                grown => return grown.map(|start| state.free.give(start, bytes)),
            }
        }
    }
}
