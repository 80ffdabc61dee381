//! The memory behind a heap.
//!
//! Where the backing can choose addresses, the heap reserves one range with a slot for each PE of
//! the node, and fills the slots chunk by chunk; the range is one segment. Otherwise each chunk is
//! a segment of its own. A PE creates its own chunks, and imports those of its neighbours, the
//! other PEs of its node. A buffer of the program's can be adopted as a chunk, and leaves a vacancy
//! in the slots when it is taken back.

use std::collections::BTreeMap;

use oxshmem_core::backing::{Backing, Chunk, Handle, Reach, Reservation};
use oxshmem_core::segment::{Addr, Segment};
use oxshmem_core::size::Bytes;
use oxshmem_core::{ErrorKind, Result, error};
use rustix::process::{Resource, getrlimit};

use super::allocator::Allocator;
use crate::collectives::{CallKind, Group, Tag};

/// The most addresses that one heap reserves in a process.
const MAX_ADDRESSES: usize = 1 << 44;
/// What slots are aligned to, where addresses are plentiful, and so the largest alignment.
const SLOT_ALIGN: usize = 1 << 30;
/// What a chunk is aligned to when its backing picks the address.
const CHUNK_ALIGN: usize = 4096;

/// A reserved range, which is one segment.
struct SlotRange {
    segment: u8,
    /// The most that one PE's slot holds.
    bytes: usize,
    /// Each neighbour's slot.
    starts: Vec<usize>,
    _range: Box<dyn Reservation>,
}

/// The node's chunks at one symmetric address. Fields drop in order.
struct Chunks {
    imports: Vec<Box<dyn Chunk>>,
    _own: Box<dyn Chunk>,
}

/// Fields drop in order: chunks, then the range that they lie in.
pub(super) struct Space {
    chunks: Vec<Chunks>,
    adopted: BTreeMap<Addr, Chunks>,
    vacant: Allocator,
    slots: Option<SlotRange>,
    /// For each PE of the node, the kinds of access that its chunks allow from here; `None` if they
    /// are not mapped.
    reached: Vec<Option<Reach>>,
    /// Bytes of each slot that hold chunks or vacancies.
    end: usize,
    /// Bytes in the chunks that this PE has created.
    pub backed: usize,
    /// The largest alignment that offsets and addresses share on every PE.
    pub most_align: usize,
}

impl Space {
    /// Collective: finds which neighbours can be mapped, and reserves addresses if the backing can.
    #[track_caller]
    pub fn open(world: &Group<'_>, backing: &dyn Backing) -> Result<Self> {
        let tag = Tag::new(CallKind::OpenHeap, backing.kind() as u64, 0);
        let identity = world.agree(tag, backing.identity())?;
        let (reached, refusal) = world.agree(tag, reach(world, backing, &identity))?;
        world.warn_once(tag, refusal)?;

        let reserved = world.agree(tag, reserve(backing, reached.len()))?;
        let aligns =
            world.min_max(tag, reserved.as_ref().map_or(0, |(_, _, align)| *align as u64))?;
        // Segments must be the same everywhere, so one PE that cannot reserve decides for all.
        let slots = reserved.filter(|_| aligns.least > 0).map(
            |(range, bytes, align)| -> Result<SlotRange> {
                // The gap after each slot is never mapped, so an overrun faults.
                let first = range.address().next_multiple_of(align);
                let starts: Vec<usize> =
                    (0..reached.len()).map(|i| first + i * (bytes + align)).collect();
                let segment = add_segment(world, backing, &reached, &starts)?.id();
                Ok(SlotRange { segment, bytes, starts, _range: range })
            },
        );
        let most_align = CHUNK_ALIGN.max(aligns.least as usize);
        Ok(Self {
            chunks: Vec::new(),
            adopted: BTreeMap::new(),
            vacant: Allocator::default(),
            slots: slots.transpose()?,
            reached,
            end: 0,
            backed: 0,
            most_align,
        })
    }

    /// Where the next chunk will start, if it will continue the last one.
    pub fn end(&self) -> Option<Addr> {
        self.slots.as_ref().map(|slots| Addr::new(slots.segment, self.end))
    }

    /// Collective: backs `bytes` more on every PE, or on none, and gives their address. Of the
    /// chunks so far, `held` bytes have memory.
    #[track_caller]
    pub fn grow(
        &mut self,
        world: &Group<'_>,
        backing: &dyn Backing,
        bytes: usize,
        held: usize,
    ) -> Result<Addr> {
        let tag = Tag::new(CallKind::GrowHeap, bytes as u64, 0);
        world.agree(tag, backing.admit(bytes, held).and_then(|()| self.check_slot(bytes)))?;

        // SAFETY: the range lies in this PE's slot, beyond all that is backed.
        let create = |at| unsafe { backing.create(bytes, at) };
        let (start, chunks) = self.share(world, backing, (self.end, bytes), create)?;
        self.chunks.push(chunks);
        self.backed += bytes;
        self.publish(world, start, bytes).map(|()| start)
    }

    /// Collective: backs `bytes` at a multiple of `align` where an adopted buffer once was, if there
    /// is such a place.
    #[track_caller]
    pub fn fill_vacancy(
        &mut self,
        world: &Group<'_>,
        backing: &dyn Backing,
        bytes: usize,
        align: usize,
    ) -> Result<Option<Addr>> {
        let Some(start) = self.vacant.take(bytes, align) else { return Ok(None) };
        // SAFETY: the range was vacant.
        let create = |at| unsafe { backing.create(bytes, at) };
        let shared = self.share(world, backing, (start.offset(), bytes), create);
        self.chunks.push(shared.inspect_err(|_| self.vacant.give(start, bytes))?.1);
        self.backed += bytes;
        Ok(Some(start))
    }

    /// Collective: maps each PE's `buffer` into the heap's addresses, at `wish` if that is vacant.
    #[track_caller]
    pub fn adopt(
        &mut self,
        world: &Group<'_>,
        backing: &dyn Backing,
        (buffer, bytes): (usize, usize),
        wish: Option<Addr>,
    ) -> Result<Addr> {
        let Some(end) = self.end() else {
            return Err(error!(
                Unavailable,
                "a heap of IPC handles cannot; set OXSHMEM_AMD_HEAP=vmem"
            ));
        };
        let granule = backing.granule();
        if bytes == 0 || bytes % granule != 0 {
            return Err(error!(InvalidArgument, "its size is no multiple of {}", Bytes(granule)));
        }
        let vacancy = wish
            .filter(|wish| wish.offset() % granule == 0 && self.vacant.take_at(*wish, bytes))
            .or_else(|| self.vacant.take(bytes, granule));
        if vacancy.is_none() {
            world.agree(Tag::new(CallKind::GrowHeap, bytes as u64, 0), self.check_slot(bytes))?;
        }
        let start = vacancy.unwrap_or(end);
        // SAFETY: the range lies in this PE's slot, and is vacant or beyond all that is backed.
        let adopt =
            |at: Option<_>| unsafe { backing.adopt(buffer, bytes, at.expect("it has slots")) };
        let shared = self.share(world, backing, (start.offset(), bytes), adopt);
        let give_back =
            |_: &_| vacancy.into_iter().for_each(|start| self.vacant.give(start, bytes));
        self.adopted.insert(start, shared.inspect_err(give_back)?.1);
        if vacancy.is_none() {
            self.publish(world, start, bytes)?;
        }
        Ok(start)
    }

    pub fn has_adopted(&self, start: Addr) -> bool {
        self.adopted.contains_key(&start)
    }

    /// Collective: unmaps the buffer of `bytes` that was adopted at `start`.
    #[track_caller]
    pub fn disown(&mut self, world: &Group<'_>, start: Addr, bytes: usize) -> Result<()> {
        let Chunks { imports, _own } = self.adopted.remove(&start).expect("the caller has checked");
        drop(imports);
        self.vacant.give(start, bytes);
        world.min_max(Tag::new(CallKind::Disown, 0, start.0), 0).map(drop)
    }

    /// Collective: has `make` map this PE's chunk, and maps its neighbours', on every PE or on none.
    /// They lie at `offset` of their slots, which is unused, or else are a new segment.
    #[track_caller]
    fn share(
        &self,
        world: &Group<'_>,
        backing: &dyn Backing,
        (offset, bytes): (usize, usize),
        make: impl FnOnce(Option<usize>) -> Result<Box<dyn Chunk>>,
    ) -> Result<(Addr, Chunks)> {
        let tag = Tag::new(CallKind::GrowHeap, bytes as u64, 0);
        let at = |index: usize| self.slots.as_ref().map(|slots| slots.starts[index] + offset);
        let me = world.ep.placement.node_rank();
        let (handle, own) =
            world.agree(tag, make(at(me)).and_then(|own| Ok((own.export()?, own))))?;

        let mut addresses = vec![0; self.reached.len()];
        addresses[me] = own.address();
        let mut imports = Vec::new();
        let imported = world.ep.node.exchange(&handle, |index, handle| {
            if self.reached[index].is_some() {
                // SAFETY: the range is an unused part of that neighbour's slot.
                let chunk = unsafe { backing.import(handle, bytes, at(index)) }?;
                addresses[index] = chunk.address();
                imports.push(chunk);
            }
            Ok(())
        });
        let start = world.agree(tag, imported).and_then(|()| match &self.slots {
            Some(slots) => Ok(Addr::new(slots.segment, offset)),
            None => Ok(Addr::new(add_segment(world, backing, &self.reached, &addresses)?.id(), 0)),
        });
        match start {
            Ok(start) => Ok((start, Chunks { imports, _own: own })),
            Err(error) => {
                // An owner may free its chunk only when nobody maps it.
                drop(imports);
                world.min_max(tag, 0)?;
                Err(error)
            }
        }
    }

    /// Collective: extends a segment by chunks that every PE has mapped at its end.
    #[track_caller]
    fn publish(&mut self, world: &Group<'_>, start: Addr, bytes: usize) -> Result<()> {
        let segment = world.ep.segment(start);
        self.end += bytes;
        // SAFETY: every mapped copy now has these bytes, and keeps them as long as the runtime, or
        // until the program, which vouches that nothing names them any more, takes its buffer back.
        unsafe { segment.grow(start.offset() + bytes) };
        announce(world, segment)
    }

    fn check_slot(&self, bytes: usize) -> Result<()> {
        let Some(slots) = self.slots.as_ref().filter(|slots| bytes > slots.bytes - self.end) else {
            return Ok(());
        };
        let cause = match getrlimit(Resource::As).current {
            Some(most) => format!(
                "its share of the memory and of `ulimit -v`, which is {}",
                Bytes(most as usize)
            ),
            None => "its share of the memory".to_owned(),
        };
        Err(error!(
            OutOfMemory,
            "the heap has {} and can grow to {}, {cause}",
            Bytes(self.end),
            Bytes(slots.bytes)
        ))
    }

    /// Unmaps the neighbours' chunks, which every PE does before any frees its own.
    pub fn drop_imports(&mut self) {
        let chunks = self.chunks.iter_mut().chain(self.adopted.values_mut());
        chunks.for_each(|chunks| chunks.imports.clear());
    }
}

/// Adds a segment whose copies, for the PEs of the node that are reached, start at `starts`.
fn add_segment<'a>(
    world: &Group<'a>,
    backing: &dyn Backing,
    reached: &[Option<Reach>],
    starts: &[usize],
) -> Result<&'a Segment> {
    let bases = world.ep.placement.bases(|index| reached[index].map_or(0, |_| starts[index]));
    let without_atomics = (world.ep.placement.node.iter().zip(reached))
        .filter_map(|(pe, reach)| (*reach == Some(Reach::NoAtomics)).then_some(*pe));
    world.ep.segments.add_without_atomics(backing.kind(), bases, without_atomics.collect())
}

/// Which neighbours can be mapped, and the reason for the first that cannot.
fn reach(
    world: &Group<'_>,
    backing: &dyn Backing,
    identity: &Handle,
) -> Result<(Vec<Option<Reach>>, Option<String>)> {
    let mut reached = vec![Some(Reach::Full); world.ep.placement.node.len()];
    let mut refusal = None;
    world.ep.node.exchange(identity, |index, theirs| {
        match backing.reaches(&theirs) {
            Err(error) if error.kind() == ErrorKind::Unavailable => {
                reached[index] = None;
                let (me, kind, pe) = (world.ep.me(), backing.kind(), world.ep.placement.node[index]);
                refusal.get_or_insert_with(|| {
                    format!("PE {me} cannot map the {kind} heap of PE {pe}, so that traffic takes the slower route through the proxy: {error}")
                });
                Ok(())
            }
            other => other.map(|reach| reached[index] = Some(reach)),
        }
    })?;
    Ok((reached, refusal))
}

/// A range with `slots` slots, the size of each, and their alignment.
type Reserved = (Box<dyn Reservation>, usize, usize);

fn reserve(backing: &dyn Backing, slots: usize) -> Result<Option<Reserved>> {
    // Under `ulimit -v`, half of the addresses stay the program's.
    let allowed = getrlimit(Resource::As)
        .current
        .map_or(MAX_ADDRESSES, |most| MAX_ADDRESSES.min(most as usize / 2));
    let mut wanted = backing.capacity().min(allowed / slots);
    loop {
        let align = (wanted / 16).next_power_of_two().min(SLOT_ALIGN).max(backing.granule());
        let bytes = wanted.max(1).next_multiple_of(align);
        match backing.reserve(slots * (bytes + align) + align) {
            Err(error) if error.kind() == ErrorKind::OutOfMemory && bytes > backing.granule() => {
                wanted /= 2
            }
            range => return Ok(range?.map(|range| (range, bytes, align))),
        }
    }
}

/// Collective over the job: makes a segment that every PE has just added or grown usable by the others.
#[track_caller]
pub fn announce(world: &Group<'_>, segment: &Segment) -> Result<()> {
    let (ep, tag) = (world.ep, Tag::new(CallKind::Announce, segment.id().into(), 0));
    world.barrier_as(tag)?;
    world.agree(tag, ep.proxy.segment_grew(segment.id()).and(ep.publish_segments()))
}
