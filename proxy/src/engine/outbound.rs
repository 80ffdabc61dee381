//! The origin's end of a flow, which is one context's operations on one PE: it batches them into
//! messages, and counts what has completed.
//!
//! Credit bounds the target's memory. Each message advances the flow's *position* by what the
//! target may need to hold it, and a reply acknowledges a position. No batch opens while [`CREDIT`]
//! or more is unacknowledged.

use std::collections::VecDeque;

use oxshmem_core::Result;
use oxshmem_core::copy::copy;
use oxshmem_core::segment::Addr;

use super::queue::{Loan, Queued};
use super::run::Run;
use super::ticket::Counter;
use crate::protocol::wire::{
    Bulk, Fetch, MESSAGE_BYTES, MessageHeader, MessageKind, UNIT, Writer, malformed,
};
use crate::protocol::{ContextId, Each, INLINE_BYTES, RemoteOp};
use crate::transfer::{Io, Pipeline, Transfer};
use crate::transport::{Envelope, Request, Transports};

/// How many bytes of credit a flow may have unacknowledged.
pub const CREDIT: u64 = 512 << 10;
/// The least credit that a message uses.
const MESSAGE_COST: usize = 2 << 10;
/// The most credit that a bulk transfer uses. Beyond this size MPI itself waits for the receiver.
const BULK_COST: usize = 64 << 10;

/// What a flow has noticed of other contexts' operations on its PE.
#[derive(Default)]
pub struct Sharing {
    /// A sum that grows with those operations.
    pub seen: u64,
    /// When it was last seen to have grown.
    pub grew: Option<std::time::Instant>,
}

/// The work that a flow does in this process. Most flows have none, so it is allocated on first
/// use.
#[derive(Default)]
pub struct Pipelines {
    /// The sources of bulk puts.
    pub sending: Pipeline,
    /// The destinations of bulk gets.
    pub receiving: Pipeline,
    /// Operations that need no message, since the target's memory is mapped or registered.
    pub direct: Pipeline,
    pub sharing: Sharing,
}

pub struct Outbound {
    pub pe: usize,
    pub context: ContextId,
    /// The request being filled. Empty if no batch is open.
    batch: Vec<u8>,
    /// The bytes that the batch fetches.
    fetched: usize,
    /// The credit that the batch's bulk transfers use.
    bulk_cost: usize,
    /// The position after the last message that was sent.
    position: u64,
    /// The position after the last message that wants a reply.
    reply_requested: u64,
    /// The position in the last reply.
    acknowledged: u64,
    /// `acknowledged` reaches this when every message that touches the program's memory is
    /// complete. Messages that touch only segment 0, the library's own, do not raise it.
    pub user_data_until: u64,
    /// Where fetched bytes go, in order.
    fetches: VecDeque<Fetch>,
    pub pipelines: Option<Box<Pipelines>>,
    /// That of the last operation.
    pub run: Run,
    /// Present while a thread has its queue.
    pub loan: Option<Box<Loan>>,
    /// Whether it is on the engine's lists `lent`, `with_open_batch` and `transferring`, and on its
    /// context's `incomplete`.
    pub listed_lent: bool,
    pub listed_open: bool,
    pub listed_transferring: bool,
    pub listed_incomplete: bool,
}

/// Whether `op`'s data travels in the message or its reply.
#[inline(always)]
pub fn is_inline(op: &RemoteOp) -> bool {
    match *op {
        RemoteOp::Put { from: local, len, .. }
        | RemoteOp::PutSignal { from: local, len, .. }
        | RemoteOp::Get { to: local, len, .. } => {
            len == 0 || len <= INLINE_BYTES && local.is_host()
        }
        RemoteOp::Atomic { .. } => true,
    }
}

impl Outbound {
    pub fn new(pe: usize, context: ContextId) -> Self {
        Self {
            pe,
            context,
            batch: Vec::new(),
            fetched: 0,
            bulk_cost: 0,
            position: 0,
            reply_requested: 0,
            acknowledged: 0,
            user_data_until: 0,
            fetches: VecDeque::new(),
            pipelines: None,
            run: Run::NONE,
            loan: None,
            listed_lent: false,
            listed_open: false,
            listed_transferring: false,
            listed_incomplete: false,
        }
    }

    #[inline(always)]
    pub fn is_open(&self) -> bool {
        !self.batch.is_empty()
    }

    /// A value that `acknowledged` reaches exactly when the open batch is complete.
    #[inline(always)]
    pub fn this_batch(&self) -> u64 {
        self.position + 1
    }

    /// A value that `acknowledged` reaches when every message so far, open or sent, is complete.
    pub fn all_messages(&self) -> u64 {
        self.position + u64::from(self.is_open())
    }

    pub fn unacknowledged(&self) -> u64 {
        self.position - self.acknowledged
    }

    pub fn awaits_messages(&self) -> bool {
        self.all_messages() > self.acknowledged
    }

    pub fn awaits_reply(&self) -> bool {
        self.reply_requested > self.acknowledged
    }

    pub fn unanswered_fetches(&self) -> usize {
        self.fetches.len()
    }

    pub fn pipeline(&self, counter: Counter) -> Option<&Pipeline> {
        let pipelines = self.pipelines.as_deref()?;
        match counter {
            Counter::Acknowledged => None,
            Counter::Sent => Some(&pipelines.sending),
            Counter::Received => Some(&pipelines.receiving),
            Counter::Direct => Some(&pipelines.direct),
        }
    }

    #[inline]
    pub fn count(&self, counter: Counter) -> u64 {
        match counter {
            Counter::Acknowledged => self.acknowledged,
            _ => self.pipeline(counter).map_or(0, Pipeline::done),
        }
    }

    /// Each pipeline that is not idle, with the count at which it will be.
    pub fn busy(&self) -> impl Iterator<Item = (Counter, u64)> {
        [Counter::Sent, Counter::Received, Counter::Direct].into_iter().filter_map(|counter| {
            self.pipeline(counter)
                .filter(|steps| !steps.is_idle())
                .map(|steps| (counter, steps.end()))
        })
    }

    /// Whether a batch is open and can take `op`.
    #[inline(always)]
    pub fn has_room(&self, op: &RemoteOp) -> bool {
        let (data, fetched) = match *op {
            RemoteOp::Put { len, .. } if len <= 8 => (0, 0),
            RemoteOp::Put { len, .. } | RemoteOp::PutSignal { len, .. } => {
                (len.min(INLINE_BYTES), 0)
            }
            RemoteOp::Get { len, .. } => (0, len.min(INLINE_BYTES)),
            RemoteOp::Atomic { .. } => (0, 8),
        };
        self.has_room_for(data, fetched)
    }

    /// Whether a batch is open and can take a command with so much data, which fetches so much.
    #[inline(always)]
    pub fn has_room_for(&self, data: usize, fetched: usize) -> bool {
        self.is_open()
            && self.batch.len() + data <= MESSAGE_BYTES - 4 * UNIT
            && self.fetched + fetched <= MESSAGE_BYTES - UNIT
    }

    /// Sends the open batch, and opens another if there is credit. Gives whether there was.
    pub fn reopen(&mut self, transports: &mut Transports) -> Result<bool> {
        self.flush(transports, false)?;
        let credit = self.unacknowledged() < CREDIT;
        if credit {
            self.open(transports);
        }
        Ok(credit)
    }

    /// Sends the open batch, and opens another with or without credit.
    pub fn overflow(&mut self, transports: &mut Transports) -> Result<()> {
        self.flush(transports, false)?;
        self.open(transports);
        Ok(())
    }

    fn open(&mut self, transports: &mut Transports) {
        self.batch = transports.spare.take();
        self.batch.resize(UNIT, 0);
    }

    /// Adds an operation that [`is_inline`] to a batch that has room. Gives whether it fetches.
    ///
    /// # Safety
    /// A source is readable now, and a destination is writable until the batch is acknowledged.
    #[inline(always)]
    pub unsafe fn add_inline(&mut self, op: &RemoteOp, unordered: bool) -> bool {
        // SAFETY: the caller's promise.
        let fetch = unsafe { Writer(&mut self.batch).inline(op, unordered) };
        if let Some(fetch) = fetch {
            self.fetched += fetch.len;
            self.fetches.push_back(fetch);
        }
        fetch.is_some()
    }

    /// Adds `each` to a batch that has room.
    ///
    /// # Safety
    /// `results` is writable for what it fetches until the batch is acknowledged.
    pub unsafe fn add_each(&mut self, array: Addr, each: Each<'_>, results: *mut u8) {
        Writer(&mut self.batch).each(array, each, false);
        (self.run, self.user_data_until) = (Run::NONE, self.this_batch());
        if let fetched @ 1.. = each.fetched_bytes() {
            self.fetched += fetched;
            self.fetches.push_back(Fetch { to: results, len: fetched });
        }
    }

    /// How many more commands of one unit the open batch takes.
    #[inline]
    pub fn room_for_words(&self) -> usize {
        (MESSAGE_BYTES - 3 * UNIT).saturating_sub(self.batch.len()) / UNIT
    }

    /// How many more units the open batch and its reply each take.
    pub fn room_for_queue(&self) -> usize {
        self.room_for_words().min((MESSAGE_BYTES - UNIT - self.fetched) / UNIT)
    }

    /// Adds the commands of its queue. Late ones may find no batch with room. They then leave in a
    /// message of their own, which needs no credit: each loan has at most one.
    pub fn add_queued(&mut self, queued: Queued<'_>, transports: &mut Transports) -> Result<()> {
        let Queued { commands, fetches, run } = queued;
        let fetched: usize = fetches.iter().map(|fetch| fetch.len).sum();
        let fits = self.is_open() && commands.len().max(fetched) <= self.room_for_queue() * UNIT;
        if !fits {
            self.overflow(transports)?;
        }
        self.batch.extend_from_slice(commands);
        self.fetches.extend(fetches);
        self.fetched += fetched;
        (self.run, self.user_data_until) = (run, self.this_batch());
        if fits { Ok(()) } else { self.flush(transports, false) }
    }

    /// Adds unordered puts of words to the batch while one is open and has room, and gives how
    /// many.
    #[inline]
    pub fn add_words(&mut self, words: impl Iterator<Item = (Addr, u64)>) -> usize {
        if !self.is_open() {
            return 0;
        }
        let (before, room) = (self.batch.len(), self.room_for_words());
        let mut writer = Writer(&mut self.batch);
        words.take(room).for_each(|(at, value)| writer.unordered_word(at, value));
        self.user_data_until = self.this_batch();
        (self.batch.len() - before) / UNIT
    }

    /// Adds an operation that is not inline. Gives the counter, and its value, at which the source
    /// is free or the data has arrived.
    ///
    /// # Safety
    /// Its local memory is valid until then. With long fragments, that is host memory.
    pub unsafe fn add_bulk(
        &mut self,
        op: &RemoteOp,
        has_long_fragments: bool,
        unordered: bool,
    ) -> (Counter, u64) {
        let bulk = |len| Bulk { len, has_long_fragments };
        let (mut writer, pipelines) =
            (Writer(&mut self.batch), self.pipelines.get_or_insert_default());
        let (counter, pipeline, transfer, len) = match *op {
            RemoteOp::Get { to, from, len } => {
                writer.bulk_get(from, bulk(len), unordered);
                let transfer =
                    Transfer::Receive { to, from: Envelope::gets(self.pe, self.context) };
                (Counter::Received, &mut pipelines.receiving, transfer, len)
            }
            RemoteOp::Put { to, from, len } | RemoteOp::PutSignal { to, from, len, .. } => {
                writer.bulk_put(to, bulk(len), unordered);
                if let RemoteOp::PutSignal { signal, amo, .. } = *op {
                    writer.atomic(signal, amo, false, false);
                }
                let transfer = Transfer::Send { to: Envelope::puts(self.pe, self.context), from };
                (Counter::Sent, &mut pipelines.sending, transfer, len)
            }
            RemoteOp::Atomic { .. } => unreachable!("an atomic is always inline"),
        };
        self.bulk_cost += len.min(BULK_COST);
        // SAFETY: the caller's promise. The target keeps the order, so this side need not.
        unsafe { pipeline.bulk(transfer, bulk(len), true) };
        (counter, pipeline.end())
    }

    /// Sends the open batch, if there is one. It asks for a reply if `wants_reply`, if it fetches
    /// anything, or if a quarter of the credit has been used since the last that did.
    pub fn flush(&mut self, transports: &mut Transports, wants_reply: bool) -> Result<()> {
        if !self.is_open() {
            return Ok(());
        }
        let mut batch = std::mem::take(&mut self.batch);
        let fetched = std::mem::take(&mut self.fetched);
        let is_bulk = self.bulk_cost > 0;
        let cost = batch.len() + fetched + std::mem::take(&mut self.bulk_cost);
        self.position += cost.max(MESSAGE_COST) as u64;
        let wants_reply =
            wants_reply || fetched > 0 || self.position - self.reply_requested >= CREDIT / 4;
        if wants_reply {
            self.reply_requested = self.position;
        }
        let kind = if wants_reply { MessageKind::WantsReply } else { MessageKind::NoReply };
        let header =
            MessageHeader { kind, context: self.context, fetched, position: self.position };
        batch[..UNIT].copy_from_slice(&header.encode());
        let is_urgent = self.user_data_until > self.acknowledged || fetched > 0;
        transports.send_request(self.pe, batch, Request { is_urgent, wants_reply, is_bulk })
    }

    /// Makes sure that a reply will raise `acknowledged` to `value`, by an empty request if need
    /// be.
    pub fn request_reply(&mut self, transports: &mut Transports, value: u64) -> Result<()> {
        if self.reply_requested >= value {
            return Ok(());
        }
        if !self.is_open() {
            self.open(transports);
        }
        self.flush(transports, true)
    }

    /// Takes in a reply.
    pub fn acknowledge(&mut self, header: MessageHeader, mut body: &[u8]) -> Result<()> {
        let expected = self.acknowledged + 1..=self.reply_requested;
        if !expected.contains(&header.position) || body.len() != header.fetched {
            return Err(malformed("a reply that matches no request"));
        }
        while !body.is_empty() {
            let fetch = self.fetches.pop_front().filter(|fetch| fetch.len <= body.len());
            let Fetch { to, len } = fetch.ok_or_else(|| malformed("bytes that nothing fetched"))?;
            // SAFETY: the destination was promised with its operation, and the body holds `len` bytes.
            unsafe { copy(to, body.as_ptr(), len) };
            body = &body[len..];
        }
        // Only the open batch can have fetches beyond the last reply that was asked for.
        if header.position == self.reply_requested && self.fetched == 0 && !self.fetches.is_empty()
        {
            return Err(malformed("fewer bytes than were fetched"));
        }
        self.acknowledged = header.position;
        Ok(())
    }

    /// Advances its pipelines, and gives whether anything changed.
    pub fn advance(&mut self, io: &mut Io) -> Result<bool> {
        let Some(pipelines) = self.pipelines.as_deref_mut() else { return Ok(false) };
        let mut moved = false;
        for pipeline in [&mut pipelines.sending, &mut pipelines.receiving, &mut pipelines.direct] {
            moved |= !pipeline.is_idle() && pipeline.advance(io)?;
        }
        Ok(moved)
    }

    /// Frees its queues. The counters stay, so that old tickets keep their meaning.
    pub fn shrink(&mut self) {
        self.fetches.shrink_to_fit();
        if let Some(pipelines) = self.pipelines.as_deref_mut() {
            for pipeline in
                [&mut pipelines.sending, &mut pipelines.receiving, &mut pipelines.direct]
            {
                pipeline.shrink();
            }
        }
    }
}
