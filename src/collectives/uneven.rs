//! Exchanges in which each block has its own size, and only its sender knows that: alltoallv, gather
//! and scatter.

use oxshmem_core::segment::Addr;
use oxshmem_core::{Result, error};

use super::buffer::{Blocks, Operand, overlap};
use super::group::total;
use super::round::Collective;
use super::snapshot::Snapshot;
use super::{CallKind, Group, Tag};

/// Which members send to which.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pattern {
    /// Each to each.
    Alltoall,
    /// Each to this root.
    Gather(usize),
    /// This root to each.
    Scatter(usize),
}

/// Where the blocks go that a member receives.
pub enum Room<'a> {
    /// A buffer and its size.
    Given(*mut u8, usize),
    /// Makes a buffer of host memory for so many bytes.
    Made(&'a mut dyn FnMut(usize) -> Result<*mut u8>),
}

/// A block as its sender describes it: its symmetric address or 0, and its size.
type Offer = [usize; 2];

impl Group<'_> {
    /// Collective: sends each member as many bytes as `sends` says. Blocks are packed by rank at
    /// both ends. Gives the sizes of those that came.
    ///
    /// # Safety
    /// `source` has the sum of `sends`, and `room` its size, of host memory or a symmetric heap.
    #[track_caller]
    pub unsafe fn exchange_uneven(
        &self,
        pattern: Pattern,
        room: Room<'_>,
        source: *const u8,
        sends: &[usize],
    ) -> Result<Vec<usize>> {
        let (size, tag) = (self.size(), self.check(tag(pattern, sends.len(), self.size()))?);
        let given = self.check(total(sum(sends), 1))?;
        let mut collective = self.begin(tag)?;
        let dest = if let Room::Given(dest, _) = room { dest } else { std::ptr::null_mut() };
        let (dest, mut source) = collective.buffers(dest, source)?;

        let out = starts(sends);
        let offer = |rank: usize| {
            [source.after(out[rank]).addr.map_or(0, |addr| addr.0 as usize), sends[rank]]
        };
        let theirs = collective.trade_offers(pattern, (0..size).map(offer).collect())?;
        let received: Vec<usize> = theirs.iter().map(|[_, len]| *len).collect();
        let taken = sum(&received);
        let dest = match room {
            Room::Given(_, room) if taken <= room.min(isize::MAX as usize) => Ok(dest),
            Room::Given(_, room) => Err(error!(
                OutOfBounds,
                "alltoallv brings {taken} bytes, but the destination has room for {room}"
            )),
            Room::Made(make) => make(taken).map(Operand::private),
        };
        let dest = match dest {
            Ok(dest) => dest,
            Err(error) => return Err(collective.refuse(error)),
        };
        let (overlaps, mut snapshot) = (overlap(dest, taken, source, given), Snapshot::default());
        if overlaps {
            // SAFETY: the caller's promise.
            source = unsafe { snapshot.take(&mut collective, source, given) }?;
        }

        let into = starts(&received);
        let hidden = overlaps || theirs.iter().any(|[addr, len]| *addr == 0 && *len > 0);
        // SAFETY: every block lies in its buffer.
        unsafe {
            if collective.min_max(hidden.into())?.most == 0 {
                for rank in collective.alternating_rotation() {
                    let from = Addr(theirs[rank][0] as u64);
                    collective.pull(dest.after(into[rank]), from, received[rank], rank)?;
                }
                return collective.close().map(|()| received);
            }
            let most = collective.min_max(sends.iter().max().map_or(0, |most| *most as u64))?.most;
            let dest = Blocks::packed(dest, |rank| (into[rank], received[rank]));
            let source = Blocks::packed(source, |rank| (out[rank], sends[rank]));
            collective.exchange(dest, source, most as usize, 1)?;
        }
        Ok(received)
    }
}

impl Collective<'_> {
    /// Takes this member's offer to each, and gives each one's offer to this member.
    #[track_caller]
    fn trade_offers(&mut self, pattern: Pattern, mut mine: Vec<Offer>) -> Result<Vec<Offer>> {
        const EACH: usize = size_of::<Offer>();
        let (mut theirs, all) = (vec![[0; 2]; self.size()], EACH * self.size());
        let [taken, made] =
            [&mut theirs, &mut mine].map(|table| Operand::private(table.as_mut_ptr().cast()));
        match pattern {
            // SAFETY: both tables have an entry for each member.
            Pattern::Alltoall => unsafe { self.alltoall(taken, made, EACH) }?,
            Pattern::Gather(root) => {
                let to_root = self.fcollect_value(mine[root])?;
                if self.rank() == root {
                    theirs = to_root;
                }
            }
            Pattern::Scatter(root) => {
                let piece = |rank: usize| if rank == root { 0..all } else { 0..0 };
                // SAFETY: the table has `all` bytes.
                unsafe { self.gather(made, made, all, all, piece) }?;
                theirs[root] = mine[self.rank()];
            }
        }
        Ok(theirs)
    }
}

/// The tag of a call that has this many `counts`, in a group of `size`.
fn tag(pattern: Pattern, counts: usize, size: usize) -> Result<Tag> {
    let (call, name, root) = match pattern {
        Pattern::Alltoall => (CallKind::Alltoallv, "alltoallv", 0),
        Pattern::Gather(root) => (CallKind::Gather, "a gather", root),
        Pattern::Scatter(root) => (CallKind::Scatter, "a scatter", root),
    };
    if root >= size {
        return Err(error!(InvalidPe, "the root of {name} is {root}, but the team has {size} PEs"));
    }
    if counts != size {
        return Err(error!(
            InvalidArgument,
            "{name} needs a count for each of {size} PEs, and has {counts}"
        ));
    }
    Ok(Tag::new(call, root as u64, 0))
}

fn sum(sizes: &[usize]) -> usize {
    sizes.iter().fold(0, |sum, len| sum.saturating_add(*len))
}

fn starts(sizes: &[usize]) -> Vec<usize> {
    sizes.iter().scan(0, |next, len| Some(std::mem::replace(next, *next + len))).collect()
}
