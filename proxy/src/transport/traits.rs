//! What the rest of the library needs of a network, as traits.
//!
//! [`Bootstrap`] tells processes their ranks, and a [`Network`] opens the rest from that.
//! [`Transport`] carries the engine's messages and bulk
//! data, with a [`Domain`] for the calls that involve the whole job, and optionally a
//! [`Registration`] for remote memory access. [`Control`] carries a few messages about the job
//! itself.

use std::mem::ManuallyDrop;
use std::net::IpAddr;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use oxshmem_core::segment::Segment;
use oxshmem_core::{Error, Result};

use crate::protocol::{ContextId, Local};

/// What matches a send of a bulk fragment with its receive: the other PE, and a tag.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Envelope {
    pub pe: usize,
    /// Never 0, which is the tag of messages.
    pub tag: u16,
}

impl Envelope {
    /// The data of a context's puts.
    pub fn puts(pe: usize, ctx: ContextId) -> Self {
        Self { pe, tag: 2 * ctx.0 + 1 }
    }

    /// The data of a context's gets.
    pub fn gets(pe: usize, ctx: ContextId) -> Self {
        Self { pe, tag: 2 * ctx.0 + 2 }
    }

    pub fn carries_gets(self) -> bool {
        self.tag.is_multiple_of(2)
    }
}

/// A pool of message buffers, so that only a message under way holds one.
#[derive(Default)]
pub struct Buffers(Vec<Vec<u8>>);

impl Buffers {
    pub fn take(&mut self) -> Vec<u8> {
        self.0.pop().unwrap_or_default()
    }

    pub fn give(&mut self, mut buffer: Vec<u8>) {
        if self.0.len() < 16 {
            buffer.clear();
            self.0.push(buffer);
        }
    }
}

/// What the processes of a job know of each other before any transport exists.
pub trait Bootstrap {
    /// This process's rank, which is below [`size`](Self::size) and becomes its PE number.
    fn rank(&self) -> usize;

    /// The number of ranks, which is the same on all of them.
    fn size(&self) -> usize;

    /// Gives every rank's bytes, joined in rank order. Collective, and all ranks give the same length.
    /// It blocks and serves no request meanwhile, so it is for start-up.
    fn allgather(&self, mine: &[u8]) -> Result<Vec<u8>>;

    /// The address of this host by which it reached the other ranks, if that is known.
    fn local_address(&self) -> Option<IpAddr> {
        None
    }
}

/// Processes that have found each other, and can open what a job needs between nodes.
pub trait Network: Bootstrap + Send + Sync {
    /// Opens the job's control messages, which any thread may use. Collective.
    fn open_control(&self) -> Result<Box<dyn Control>>;

    /// Opens this network's own transport. Collective, after [`open_control`](Self::open_control).
    fn connect(self: Box<Self>) -> Result<Connection>;

    /// Does the work of [`Domain::on_finalize`], for any transport.
    fn on_finalize(&self, _report: Box<dyn FnOnce(Error) + Send>) -> Result<()> {
        Ok(())
    }
}

/// Carries messages and bulk fragments between PEs.
///
/// Messages to one PE arrive once and in order, and so do the fragments of one [`Envelope`]. Nothing
/// else is ordered. The engine calls these methods under its lock, from any thread, so only
/// [`close`](Self::close) may wait. An error ends the job.
pub trait Transport: Send {
    /// Sends a message of at most `MESSAGE_BYTES`, now or in a later [`advance`](Self::advance). It is
    /// never refused for lack of room: the engine's credits bound the backlog. Once sent, its buffer
    /// goes to `spare`.
    fn send(&mut self, pe: usize, message: Vec<u8>, spare: &mut Buffers) -> Result<()>;

    /// Whether a message costs more than copying tens of KiB twice. The answer may change at any time.
    fn has_costly_messages(&self) -> bool {
        false
    }

    /// Whether a fragment may have up to `LONG_FRAGMENT_BYTES`. All PEs give the same answer.
    fn takes_long_fragments(&self) -> bool {
        false
    }

    /// Replaces `message` with the next that has arrived from any PE, and gives its sender. `None`
    /// means that there is none yet.
    fn receive(&mut self, message: &mut Vec<u8>) -> Result<Option<usize>>;

    /// Continues the sends that are under way. Gives whether any needs another call.
    fn advance(&mut self, spare: &mut Buffers) -> Result<bool>;

    /// Starts to send a fragment, by default of at most `FRAGMENT_BYTES`, and gives a token for
    /// [`is_done`](Self::is_done). A `synchronous` send is not done before the peer has begun to
    /// receive it, which keeps a long transfer from piling up there.
    ///
    /// # Safety
    /// `from` is host memory, readable for `len` bytes until the send is done.
    unsafe fn start_send(
        &mut self,
        to: Envelope,
        from: *mut u8,
        len: usize,
        synchronous: bool,
    ) -> Result<u64>;

    /// Starts to receive the next fragment of `from`, which has exactly `len` bytes and need not have
    /// been sent yet. Gives a token for [`is_done`](Self::is_done).
    ///
    /// # Safety
    /// `to` is host memory, writable for `len` bytes until the receive is done.
    unsafe fn start_receive(&mut self, to: *mut u8, from: Envelope, len: usize) -> Result<u64>;

    /// Whether the peer has begun to send a fragment that no receive has been started for. Such a
    /// receive then completes without any further operation of the peer's program.
    fn has_arrived(&mut self, from: Envelope) -> Result<bool>;

    /// Whether a send's source may be reused, or a receive's data is there. After `true` the token
    /// is not passed again.
    fn is_done(&mut self, token: u64) -> Result<bool>;

    /// For a stall report: a line for each thing that holds up this PE's sends.
    fn outstanding(&self) -> Vec<String> {
        Vec::new()
    }

    /// Stops receiving. It is the last call, made when no PE has anything in flight. A transport
    /// that is never closed is never dropped either, unless it is the node's own.
    fn close(&mut self) -> Result<()> {
        Ok(())
    }
}

/// The part of a network transport that involves the whole job: registration and shutdown.
///
/// It is called without the engine's lock, so requests are served while a call blocks. Dropping it
/// without [`close`](Self::close) must neither block nor free what the network may still use.
pub trait Domain: Send + Sync {
    /// The transport in a few words, for `oxshmem info`.
    fn name(&self) -> &'static str;

    /// Whether bulk data is to move by remote memory access (RMA). All PEs give the same answer.
    fn uses_rma(&self) -> bool;

    /// Whether registered host memory must keep its pages.
    fn pins_pages(&self) -> bool {
        self.uses_rma()
    }

    /// Opens the backed part of a host segment to other PEs' RMA, after each growth. Collective, and all
    /// PEs get the same outcome. Its earlier registrations stay valid.
    ///
    /// # Safety
    /// The segment stays mapped until the domain is closed.
    unsafe fn register(&self, segment: &Segment) -> Result<Option<Arc<dyn Registration>>>;

    /// Opens the backed part of a GPU's segment to RMA, if the transport can, after each growth by one
    /// chunk. Collective. Its earlier registrations stay valid.
    ///
    /// # Safety
    /// The segment stays mapped until the transport is closed.
    unsafe fn register_gpu(
        &self,
        _segment: &Segment,
        _describe: &DescribeGpu,
    ) -> Result<Option<Arc<dyn Registration>>> {
        Ok(None)
    }

    /// Arranges that `report` is called, with the cause, if the program shuts down the library under
    /// this transport. The transport still works during that call, which may follow `close`.
    fn on_finalize(&self, report: Box<dyn FnOnce(Error) + Send>) -> Result<()>;

    /// Enters a barrier of all PEs, without waiting for it.
    fn start_barrier(&self) -> Result<Box<dyn Pending>>;

    /// Frees the domain, with all that it has registered. Collective, after its registrations have been
    /// dropped and its transport closed.
    fn close(&self);
}

/// What a network card's driver needs to know of a range of GPU memory.
pub struct GpuRange {
    /// Whether the GPU is AMD's, and not NVIDIA's.
    pub is_amd: bool,
    /// The GPU's number in this process.
    pub ordinal: usize,
    /// A dma-buf that holds the range, and its offset there, if the GPU's driver exports one.
    pub dmabuf: Option<(OwnedFd, u64)>,
}

/// Describes the range with this address and length, which lies in one chunk.
pub type DescribeGpu = dyn Fn(usize, usize) -> GpuRange + Send + Sync;

/// A network transport, ready for a [`Proxy`](crate::Proxy). Its ranks are the PEs.
pub struct Connection {
    /// Leaked unless a proxy takes it, since the network may already write to its buffers.
    pub(crate) transport: ManuallyDrop<Box<dyn Transport>>,
    pub(crate) domain: Box<dyn Domain>,
}

/// A place in another PE's copy of a registered segment.
#[derive(Clone, Copy)]
pub struct RmaAddress {
    pub pe: usize,
    pub offset: usize,
}

/// One segment of every PE, open to puts and gets that need no work of the target's engine.
///
/// They are ordered neither among themselves nor with messages. The engine starts them under its
/// lock, so no method may wait, and it has checked their ranges.
pub trait Registration: Send + Sync {
    /// Whether the first `len` bytes of the segment are registered.
    fn covers(&self, len: usize) -> bool;

    /// Whether puts and gets move only while their target polls its transport, as they do where
    /// software stands in for RDMA. The origin then keeps the target's proxy thread awake.
    fn needs_polling(&self) -> bool {
        true
    }

    /// Whether `len` bytes at `local` can be this PE's end of a put or a get.
    fn reaches(&self, local: Local, _len: usize) -> bool {
        local.is_host()
    }

    /// Starts to write a fragment. It is done when the data is visible at its target.
    ///
    /// # Safety
    /// It [reaches](Self::reaches) `from`, which is readable for `len` bytes until the put is done.
    unsafe fn put(&self, to: RmaAddress, from: *mut u8, len: usize) -> Result<Box<dyn Pending>>;

    /// Starts to read a fragment. It is done when the data is there.
    ///
    /// # Safety
    /// It [reaches](Self::reaches) `to`, which is writable for `len` bytes until the get is done.
    unsafe fn get(&self, to: *mut u8, from: RmaAddress, len: usize) -> Result<Box<dyn Pending>>;
}

/// A put, get or barrier that is under way. Dropping it cancels nothing.
pub trait Pending {
    /// Continues it, and gives whether it is complete. After `true` it is not asked again.
    fn is_done(&mut self) -> Result<bool>;
}

/// Rare, short messages about the job itself: that it ends, or what each PE waits for.
///
/// They bypass the engine, so they arrive even when that is stuck. Messages between two PEs keep their
/// order, and no method blocks. Dropping it before it has closed must not block either.
pub trait Control: Send {
    /// Starts to send `message` to `pe`.
    fn send(&mut self, pe: usize, message: Vec<u8>) -> Result<()>;

    /// Continues the sends, and gives how many their receivers have not taken yet.
    fn undelivered(&mut self) -> Result<usize>;

    /// The next message that has arrived whole, and its sender.
    fn receive(&mut self) -> Result<Option<(usize, Vec<u8>)>>;

    /// Takes a step towards closing, and gives whether every PE's messages have all been received.
    /// Collective: call it and [`receive`](Self::receive) alternately until then, and send no more.
    fn close(&mut self) -> Result<bool>;

    /// Why the job cannot go on, if a PE has died or its host is out of reach. It works after the close
    /// too. A network that leaves this to the launcher never gives one.
    fn lost(&mut self) -> Option<Error> {
        None
    }

    /// The PEs that would take this one's exit for a death, unless they are first told that the job ends.
    fn watchers(&self) -> Vec<usize> {
        Vec::new()
    }

    /// The PEs that must run for a message to reach `pe`, from the nearest.
    fn relays(&self, _pe: usize) -> Vec<usize> {
        Vec::new()
    }
}
