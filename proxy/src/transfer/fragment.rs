//! Moves one fragment of a long transfer between host memory, GPU memory and other PEs.
//!
//! Most fragments take one hop. Between GPU memory and anything but GPU memory they take two, with
//! a staging slot of pinned memory in between.

use std::sync::Arc;

use oxshmem_core::{Result, error};

use super::gpu_memory::{GpuAction, GpuOp};
use super::staging::{AttachedGpu, Purpose, StagingSlot};
use crate::host_memory::copy;
use crate::protocol::Local;
use crate::protocol::wire::FRAGMENT_BYTES;
use crate::transport::{Envelope, Pending, Registration, RmaAddress, Transports};

/// Everything that moves bytes: the transports, and the GPU if there is one.
pub struct Io {
    pub transports: Transports,
    pub gpu: Option<AttachedGpu>,
}

impl Io {
    #[inline]
    pub fn gpu(&mut self) -> Result<&mut AttachedGpu> {
        self.gpu.as_mut().ok_or_else(|| {
            error!(Unavailable, "an operation names GPU memory, but this PE has opened no GPU")
        })
    }
}

/// A place in another PE's registered memory.
#[derive(Clone)]
pub struct Remote {
    pub registration: Arc<dyn Registration>,
    pub at: RmaAddress,
}

impl Remote {
    fn after(&self, bytes: usize) -> RmaAddress {
        RmaAddress { offset: self.at.offset + bytes, ..self.at }
    }
}

/// Where the data of a transfer comes from and goes to.
#[derive(Clone)]
pub enum Transfer {
    Copy { to: Local, from: Local },
    Send { to: Envelope, from: Local },
    Receive { to: Local, from: Envelope },
    RmaPut { to: Remote, from: *mut u8 },
    RmaGet { to: *mut u8, from: Remote },
}

/// The hop that a fragment is waiting for.
enum Hop {
    /// A copy by the GPU, with its token.
    Copy(u64),
    /// A store by the GPU, done when that has executed this many small operations.
    Store(u64),
    /// A send or a receive: the other PE, and the transport's token.
    Transport(usize, u64),
    Rma(Box<dyn Pending>),
    Done,
}

/// Where a fragment goes from its staging slot.
enum SecondHop {
    Memory(Local),
    /// With whether the send is synchronous.
    Send(Envelope, bool),
}

/// A fragment under way.
pub struct Fragment {
    hop: Hop,
    second_hop: Option<SecondHop>,
    slot: Option<StagingSlot>,
    len: usize,
}

impl Transfer {
    /// The size of its fragments. A sender and its receiver must agree on it.
    pub fn fragment_bytes(&self) -> usize {
        match self {
            Self::Copy { to, from } if !to.is_host() && !from.is_host() => 64 * FRAGMENT_BYTES,
            _ => FRAGMENT_BYTES,
        }
    }

    /// How many fragments of `len` bytes may be under way. Two keep a network busy, and more would
    /// delay other contexts' messages. Staged ones need two for each hop, and short ones take
    /// little time. A GPU starts many short copies sooner than it reports one.
    pub fn depth(&self, len: usize) -> usize {
        let staged = match self {
            Self::Copy { to, from }
                if !to.is_host() && !from.is_host() && len <= FRAGMENT_BYTES =>
            {
                return 64;
            }
            Self::Copy { .. } => true,
            // A second long one would double the delay, and gain nothing.
            Self::Send { .. } | Self::Receive { .. } if len > FRAGMENT_BYTES => return 1,
            Self::Send { from: local, .. } | Self::Receive { to: local, .. } => !local.is_host(),
            Self::RmaPut { .. } | Self::RmaGet { .. } => false,
        };
        if staged || len <= FRAGMENT_BYTES / 2 { 4 } else { 2 }
    }

    /// Whether its first hop is a send, which must not overtake a fragment that is still being
    /// staged.
    pub fn sends_at_once(&self) -> bool {
        matches!(self, Self::Send { from, .. } if from.is_host())
    }

    /// Starts the fragment of `len` bytes at `offset`, which may be the transfer's `last`. Gives
    /// `None` if it must wait for a staging slot, or for the sender.
    ///
    /// # Safety
    /// The transfer's memory is valid for that range until the fragment is done.
    pub unsafe fn start(
        &self,
        io: &mut Io,
        offset: usize,
        len: usize,
        last: bool,
    ) -> Result<Option<Fragment>> {
        let purpose = match *self {
            Self::Copy { to, from } if to.is_host() != from.is_host() => Some(Purpose::Local),
            // A GPU's copy is undefined between ranges that overlap.
            Self::Copy { to, from } if !to.is_host() && to.overlaps(from, len) => {
                Some(Purpose::Local)
            }
            Self::Send { to, from } if !from.is_host() => {
                Some(if to.carries_gets() { Purpose::GetReply } else { Purpose::Put })
            }
            Self::Receive { to, from } if !to.is_host() => {
                if !io.transports.to(from.pe)?.0.has_arrived(from)? {
                    return Ok(None);
                }
                Some(Purpose::Local)
            }
            _ => None,
        };
        let slot = match purpose {
            Some(purpose) => match io.gpu()?.take_slot(purpose) {
                None => return Ok(None),
                slot => slot,
            },
            None => None,
        };
        let staged = slot.as_ref().map(|slot| Local::host(slot.ptr));
        // SAFETY: the caller vouches for the transfer's memory, and a slot holds a whole fragment.
        let (hop, second_hop) = unsafe {
            match (self, staged) {
                (Self::Copy { to, from }, None) => {
                    (start_copy(io, to.after(offset), from.after(offset), len)?, None)
                }
                (Self::Copy { to, from }, Some(staged)) => (
                    start_copy(io, staged, from.after(offset), len)?,
                    Some(SecondHop::Memory(to.after(offset))),
                ),
                (Self::Send { to, from }, None) => {
                    (start_send(io, *to, from.after(offset).ptr, len, !last)?, None)
                }
                (Self::Send { to, from }, Some(staged)) => (
                    start_copy(io, staged, from.after(offset), len)?,
                    Some(SecondHop::Send(*to, !last)),
                ),
                (Self::Receive { to, from }, _) => {
                    let (to, transport) = (to.after(offset), io.transports.to(from.pe)?.0);
                    let token = transport.start_receive(staged.unwrap_or(to).ptr, *from, len)?;
                    (Hop::Transport(from.pe, token), staged.map(|_| SecondHop::Memory(to)))
                }
                (Self::RmaPut { to, from }, _) => {
                    (Hop::Rma(to.registration.put(to.after(offset), from.add(offset), len)?), None)
                }
                (Self::RmaGet { to, from }, _) => (
                    Hop::Rma(from.registration.get(to.add(offset), from.after(offset), len)?),
                    None,
                ),
            }
        };
        Ok(Some(Fragment { hop, second_hop, slot, len }))
    }
}

impl Fragment {
    pub fn is_done(&self) -> bool {
        matches!(self.hop, Hop::Done) && self.slot.is_none()
    }

    /// Whether it has a second hop still to start.
    pub fn is_staging(&self) -> bool {
        self.second_hop.is_some()
    }

    /// Collects the hop that is done, and starts the next. Gives whether anything changed.
    pub fn advance(&mut self, io: &mut Io) -> Result<bool> {
        let mut moved = false;
        while !self.is_done() {
            let arrived = match &mut self.hop {
                Hop::Copy(token) => io.gpu()?.copy_done(*token)?,
                Hop::Store(count) => io.gpu()?.executed >= *count,
                Hop::Transport(pe, token) => io.transports.to(*pe)?.0.is_done(*token)?,
                Hop::Rma(pending) => pending.is_done()?,
                Hop::Done => true,
            };
            if !arrived {
                break;
            }
            (moved, self.hop) = (true, Hop::Done);
            let Some(slot) = self.slot.take() else { break };
            // SAFETY: `start` was promised the destination, and the slot is held until this hop is
            // done.
            self.hop = unsafe {
                match self.second_hop.take() {
                    Some(SecondHop::Memory(to)) => {
                        start_copy(io, to, Local::host(slot.ptr), self.len)?
                    }
                    Some(SecondHop::Send(to, synchronous)) => {
                        start_send(io, to, slot.ptr, self.len, synchronous)?
                    }
                    None => {
                        io.gpu()?.free_slot(slot);
                        break;
                    }
                }
            };
            self.slot = Some(slot);
        }
        Ok(moved)
    }
}

/// # Safety
/// Both ranges are valid until the hop is done. In a copy to or from a GPU, the host side is a
/// slot.
unsafe fn start_copy(io: &mut Io, to: Local, from: Local, len: usize) -> Result<Hop> {
    // SAFETY: the caller's promise.
    unsafe {
        if to.is_host() && from.is_host() {
            copy(to.ptr, from.ptr, len);
            return Ok(Hop::Done);
        }
        // CUDA has no way to keep a copy of one byte from waiting behind the program's kernels.
        if from.is_host() && len == 1 {
            let action = GpuAction::Store { len: 1, value: from.ptr.read().into() };
            let op = GpuOp { address: to.ptr.addr(), action, ordered: false };
            return Ok(Hop::Store(io.gpu()?.queue(op, std::ptr::null_mut())));
        }
        io.gpu()?.copy(to, from, len).map(Hop::Copy)
    }
}

/// # Safety
/// The host memory is readable until the hop is done.
unsafe fn start_send(
    io: &mut Io,
    to: Envelope,
    from: *mut u8,
    len: usize,
    synchronous: bool,
) -> Result<Hop> {
    // SAFETY: the caller's promise.
    Ok(Hop::Transport(to.pe, unsafe {
        io.transports.to(to.pe)?.0.start_send(to, from, len, synchronous)
    }?))
}
