//! What the long collectives across nodes are built on.
//!
//! One round compares the calls and the buffers' addresses, and so also shows that every destination
//! may be written. After it, members push their data with a signal, and each waits only for what it is
//! to receive. Every member of a node uses the network, each in its own *lane*.
//!
//! Data goes straight into destinations that are host memory at one symmetric address. Partial results,
//! and private and GPU buffers, pass through the PE's *workspace*, a window at a time. All teams share
//! that, so a call that finds it in use by another thread on any member goes by rounds instead.
//! Nothing is written to a workspace that its owner does not wait for, so it is free when the call ends.

use std::ptr::with_exposed_provenance_mut;
use std::sync::atomic::Ordering::{Acquire, Relaxed};

use oxshmem_core::Result;
use oxshmem_core::atomic::{Amo, AtomicOp, Width};
use oxshmem_core::copy::{read, write};
use oxshmem_core::segment::{Addr, MAX_PES};
use oxshmem_proxy::{Attending, RemoteOp, Ticket};
use parking_lot::MutexGuard;

use super::area::word;
use super::buffer::{Operand, windows};
use super::fold::TILE;
use super::levels::{Levels, inboxes};
use super::reducer::{Op, Reducer};
use super::round::{Collective, Merge};
use crate::endpoint::ControlSegment;

/// The size of each buffer of the workspace.
pub(super) const STAGE: usize = 1 << 20;
/// Shorter pieces than this go by rounds, which take far fewer messages.
pub(super) const LEAST_PIECE: usize = 1 << 10;
/// A lane carries at least this much, or fewer lanes are used.
const LEAST_SLICE: usize = 16 << 10;
/// While sends are under way, a copy lets the proxy work after this many bytes.
const BETWEEN_POLLS: usize = 128 << 10;

/// An offer that goes with any address, from a member whose buffer the others do not use.
pub(super) const UNUSED: Option<Addr> = Some(Addr(u64::MAX));

/// The workspace starts with a count of unclaimed arrivals for each inbox of a plan.
const COUNTERS: usize = 4096;

/// A buffer of the workspace.
#[derive(Clone, Copy)]
pub(super) enum Stage {
    /// Holds a window of a source. Windows alternate between two.
    Source(usize),
    /// And of a destination.
    Dest(usize),
    Partial,
    /// Takes a message from the node that delegates to this one.
    Delegated,
    /// Takes other messages. It has room for an element more for each step of a plan.
    Inbox,
}

const _: () =
    assert!(COUNTERS + 7 * STAGE + inboxes(MAX_PES) * TILE <= ControlSegment::WORKSPACE_BYTES);

impl Stage {
    pub fn addr(self) -> Addr {
        let index = match self {
            Self::Source(window) => window % 2,
            Self::Dest(window) => 2 + window % 2,
            Self::Partial => 4,
            Self::Delegated => 5,
            Self::Inbox => 6,
        };
        ControlSegment::WORKSPACE.after(COUNTERS + index * STAGE)
    }
}

/// A collective that has every member's workspace.
pub(super) struct Bulk<'c, 'g> {
    pub call: &'c mut Collective<'g>,
    pub levels: &'g Levels,
    /// The address of every member's destination, if all offered the same.
    pub dest: Option<Addr>,
    /// And of every source.
    pub source: Option<Addr>,
    /// The sends whose sources may still be in use.
    sends: Vec<Ticket>,
    _workspace: MutexGuard<'g, ()>,
    _attending: Option<Attending<'g>>,
}

impl<'g> Collective<'g> {
    /// A round in which members offer the addresses of their destination and source. Gives `None` on all
    /// unless each `is_able` and has its workspace.
    #[track_caller]
    pub(super) fn open(
        &mut self,
        offers: [Option<Addr>; 2],
        is_able: bool,
    ) -> Result<Option<Bulk<'_, 'g>>> {
        let workspace = self.ep.control.workspace.try_lock().filter(|_| is_able);
        let [dest, source] = offers.map(|offer| offer.map_or(0, |addr| addr.0));
        let zeros = |offer: u64| if offer == u64::MAX { offer } else { !offer };
        let mine = [u64::from(workspace.is_some()), dest, zeros(dest), source, zeros(source)];
        // SAFETY: the words fit in a post, and the outcome has as many.
        let [all_able, dest, not_dest, source, not_source]: [u64; 5] = unsafe {
            write(self.post().cast(), mine);
            self.round(size_of_val(&mine) as u64, Merge::Reduce(&Reducer::of::<u64>(Op::And)?))?;
            read(self.part(0).0.cast())
        };
        // A bit in which two members differ is clear in both of these.
        let agreed = |ones: u64, zeros: u64| (ones == !zeros && ones != 0).then_some(Addr(ones));
        Ok(workspace.filter(|_| all_able == 1).map(|workspace| Bulk {
            levels: self.levels,
            dest: agreed(dest, not_dest),
            source: agreed(source, not_source),
            sends: Vec::new(),
            _workspace: workspace,
            _attending: (!self.is_one_node()).then(|| self.ep.proxy.attend()),
            call: self,
        }))
    }
}

impl Bulk<'_, '_> {
    /// How many lanes share a message of `bytes`.
    pub fn lanes(&self, bytes: usize) -> usize {
        (bytes / LEAST_SLICE).clamp(1, self.levels.narrowest)
    }

    /// Where an address of host memory lies on a `rank` of this node.
    pub fn at(&self, addr: Addr, rank: usize) -> *mut u8 {
        with_exposed_provenance_mut(
            self.call.ep.segment(addr).bases()[self.call.pe(rank)] + addr.offset(),
        )
    }

    /// Where it lies on the member of this node that has `lane`.
    pub fn in_lane(&self, addr: Addr, lane: usize) -> *mut u8 {
        self.at(addr, self.levels.member(self.levels.index, lane))
    }

    /// Where it lies on this member.
    pub fn own(&self, addr: Addr) -> *mut u8 {
        self.at(addr, self.call.rank())
    }

    /// Starts copying to `rank`, and then counts an arrival in its `inbox`.
    ///
    /// # Safety
    /// Both have `len` bytes, and `from` stays as it is until the sends are [settled](Self::settle).
    #[track_caller]
    pub unsafe fn send(
        &mut self,
        to: Addr,
        from: Operand,
        len: usize,
        (rank, inbox): (usize, usize),
    ) -> Result<()> {
        let (signal, amo) = (counter(inbox), Amo::new(AtomicOp::Add, Width::Eight, 1));
        let op = RemoteOp::PutSignal { to, from: from.local(), len, signal, amo };
        // SAFETY: the caller's promise.
        let ticket = unsafe { self.call.context().start(self.call.pe(rank), &op) }?;
        self.sends.extend(ticket);
        Ok(())
    }

    /// Waits for `count` more arrivals in `inbox`, which come from `rank` if only one sends.
    #[track_caller]
    pub fn receive(&self, count: usize, (rank, inbox): (Option<usize>, usize)) {
        // SAFETY: the counter is a word of this PE's control segment.
        let arrivals = unsafe { word(self.own(counter(inbox)).addr()) };
        let what = || match rank {
            Some(rank) => format!("data from PE {} in {}", self.call.pe(rank), self.call.tag),
            None => format!(
                "{} of {count} messages in {}",
                (count as u64).saturating_sub(arrivals.load(Relaxed)),
                self.call.tag
            ),
        };
        self.call.ep.wait(|| arrivals.load(Acquire) >= count as u64, what);
        arrivals.fetch_sub(count as u64, Relaxed);
    }

    /// Waits until the sources of all sends are free.
    #[track_caller]
    pub fn settle(&mut self) {
        for ticket in &self.sends {
            self.call.ep.complete(ticket, || format!("its data to leave in {}", self.call.tag));
        }
        self.sends.clear();
    }

    /// Starts copying to a buffer from symmetric host memory of this node, unless it is there already.
    ///
    /// # Safety
    /// Both have `len` bytes.
    pub unsafe fn store(&mut self, to: Operand, from: *const u8, len: usize) -> Result<()> {
        if len == 0 || std::ptr::eq(to.ptr, from) {
            return Ok(());
        }
        let is_sending = !self.sends.is_empty() && !to.gpu;
        for tile in windows(len, if is_sending { BETWEEN_POLLS } else { len }) {
            if is_sending {
                self.call.ep.progress();
            }
            // SAFETY: the caller's promise.
            unsafe { self.call.store(to.after(tile.start), from.add(tile.start), tile.len()) }?;
        }
        Ok(())
    }

    /// Starts copying from a buffer to this member's symmetric host memory, unless it is there already.
    ///
    /// # Safety
    /// Both have `len` bytes.
    pub unsafe fn load(&mut self, to: Addr, from: Operand, len: usize) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            match from.gpu && len > 0 {
                true => self.call.load(self.own(to), from, len),
                false => self.store(Operand::private(self.own(to)), from.ptr, len),
            }
        }
    }

    /// A round, after which every member's workspace may be written anew.
    #[track_caller]
    pub fn recycle(&mut self) -> Result<()> {
        self.settle();
        self.call.close()
    }

    /// Waits until neither the proxy nor this node uses this member's buffers.
    #[track_caller]
    pub fn end(mut self) -> Result<()> {
        self.settle();
        self.call.meet()
    }
}

impl Drop for Bulk<'_, '_> {
    fn drop(&mut self) {
        // Only an error leaves sends under way.
        self.call.pending |= !self.sends.is_empty();
    }
}

fn counter(inbox: usize) -> Addr {
    ControlSegment::WORKSPACE.after(64 * inbox)
}
