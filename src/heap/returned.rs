//! Gives the memory behind large free ranges back to the system, and takes it again before they are
//! allocated. The addresses stay mapped, and every PE returns the same ranges.

use oxshmem_core::Result;
use oxshmem_core::backing::Backing;
use oxshmem_core::segment::Addr;

use super::allocator::Allocator;
use crate::collectives::{CallKind, Group, Tag};
use crate::endpoint::Endpoint;

/// A free range gives its memory back once it holds this much. A program that frees and allocates
/// less, over and over, never pays for new pages.
const LARGE: usize = 64 << 20;

/// A start and a length.
type Range = (Addr, usize);

#[derive(Default)]
pub(super) struct Returned {
    enabled: bool,
    /// Whole granules, all of them free, that have no memory behind them.
    ranges: Allocator,
    /// The sum of their lengths.
    pub bytes: usize,
    /// What has become free since the last [`trim`](Self::trim).
    freed: Vec<Range>,
}

impl Returned {
    /// Collective: finds whether every PE can give memory back. One whose heap is registered for RMA
    /// cannot, since the network card would go on using the old pages.
    #[track_caller]
    pub fn new(world: &Group<'_>, backing: &dyn Backing) -> Result<Self> {
        let tag = Tag::new(CallKind::OpenHeap, backing.kind() as u64, 0);
        let able = backing.can_discard() && !world.ep.proxy.pins_pages();
        Ok(Self { enabled: world.min_max(tag, able.into())?.least == 1, ..Self::default() })
    }

    pub fn note_freed(&mut self, start: Addr, len: usize) {
        if self.enabled {
            self.freed.push((start, len));
        }
    }

    /// Whether any of this range has been given back.
    pub fn overlaps(&self, start: Addr, len: usize) -> bool {
        self.ranges.overlapping(start, len).next().is_some()
    }

    /// Gives back the free ranges that have become large, and says whether there were any. Every PE
    /// must have finished with what was freed.
    pub fn trim(&mut self, ep: &Endpoint, backing: &dyn Backing, free: &Allocator) -> bool {
        let (before, granule) = (self.bytes, backing.granule());
        while let Some((start, len)) = self.freed.pop() {
            for (start, len) in free.overlapping(start, len).filter(|(_, len)| *len >= LARGE) {
                let first = Addr(start.0.next_multiple_of(granule as u64));
                let whole = (start.after(len).0 - first.0) as usize / granule * granule;
                let gone = self.returned_parts(first, whole);
                if len - total(&gone) >= LARGE {
                    discard(ep, backing, (first, whole));
                    self.forget(&gone);
                    self.ranges.give(first, whole);
                    self.bytes += whole;
                }
            }
        }
        self.bytes > before
    }

    /// Collective: puts memory behind all of a range, on every PE or on none. The heap's chunks hold
    /// `backed` bytes.
    #[track_caller]
    pub fn refill(
        &mut self,
        world: &Group<'_>,
        backing: &dyn Backing,
        backed: usize,
        (start, len): Range,
    ) -> Result<()> {
        if self.bytes == 0 {
            return Ok(());
        }
        let skew = start.offset() % backing.granule();
        let whole = (skew + len).next_multiple_of(backing.granule());
        let parts = self.returned_parts(Addr(start.0 - skew as u64), whole);
        if parts.is_empty() {
            return Ok(());
        }
        let tag = Tag::new(CallKind::GrowHeap, total(&parts) as u64, 0);
        world.agree(tag, backing.admit(total(&parts), backed - self.bytes))?;
        // SAFETY: each part is whole granules of this PE's chunks.
        let refill =
            |&(at, len): &Range| unsafe { backing.refill(world.ep.local_address(at), len) };
        world
            .agree(tag, parts.iter().try_for_each(refill))
            .inspect_err(|_| parts.iter().for_each(|part| discard(world.ep, backing, *part)))?;
        self.forget(&parts);
        Ok(())
    }

    /// The parts of a range that have been given back.
    fn returned_parts(&self, start: Addr, len: usize) -> Vec<Range> {
        let clip = |(first, bytes): Range| {
            let (from, end) = (first.max(start), first.after(bytes).min(start.after(len)));
            (from, (end.0 - from.0) as usize)
        };
        self.ranges.overlapping(start, len).map(clip).collect()
    }

    fn forget(&mut self, parts: &[Range]) {
        parts.iter().for_each(|&(start, len)| assert!(self.ranges.take_at(start, len)));
        self.bytes -= total(parts);
    }
}

fn total(ranges: &[Range]) -> usize {
    ranges.iter().map(|(_, len)| len).sum()
}

/// Gives back this PE's copy of free granules, as each of its neighbours does.
fn discard(ep: &Endpoint, backing: &dyn Backing, (start, len): Range) {
    for &pe in &ep.placement.node {
        if let Some(copy) = ep.segment(start).mapped(start.offset(), pe) {
            // SAFETY: the range is mapped, and no PE uses it until a refill.
            unsafe { backing.discard(copy.expose_provenance(), len, pe == ep.me()) };
        }
    }
}
