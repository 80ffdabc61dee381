//! Adds an operation to its flow, which is the operations of its context on its target PE.
//!
//! The engine executes it *directly* if the target's memory is mapped here or registered for RMA,
//! and otherwise sends it in a message. A flow does one or the other at a time, so that its order
//! holds: while messages are unacknowledged it keeps to messages, and a message waits for direct
//! steps.

use std::time::Instant;

use oxshmem_core::atomic::{Amo, AtomicOp};
use oxshmem_core::segment::{Addr, Segments};
use oxshmem_core::{Result, error};

use super::inbound::{locate, locate_word};
use super::isolation::Isolated;
use super::outbound::{Outbound, is_inline};
use super::queue::SMALL_BYTES;
use super::run::Run;
use super::state::{Engine, list_incomplete, list_once};
use super::ticket::{Counter, Ticket};
use crate::protocol::{ALL_CONTEXTS, ContextId, Each, INLINE_BYTES, Local, RemoteOp};
use crate::transfer::{Remote, Transfer};
use crate::transport::RmaAddress;

/// The most direct steps that one flow queues.
const DIRECT_STEPS: u64 = 4096;

/// Where the target of an operation is, when it needs no message.
enum Direct {
    Mapped(Local),
    Rma(Remote),
}

/// Where `op` takes effect, if it is valid and small: an atomic, or a put or get of up to
/// [`SMALL_BYTES`] with host memory at this end.
#[inline(always)]
pub fn small_target(segments: &Segments, op: &RemoteOp) -> Option<Addr> {
    let (at, len) = match *op {
        RemoteOp::Put { to: at, from: local, len: len @ 1..=SMALL_BYTES }
        | RemoteOp::Get { from: at, to: local, len: len @ 1..=SMALL_BYTES }
            if local.is_host() =>
        {
            (at, len)
        }
        RemoteOp::Atomic { at, amo, .. } if at.offset() & (amo.width.bytes() - 1) == 0 => {
            (at, amo.width.bytes())
        }
        _ => return None,
    };
    (at.offset() + len <= segments.get(at.segment())?.backed()).then_some(at)
}

impl Engine {
    /// The fast path: adds a [small](small_target) operation to a batch that is open and has room.
    /// Otherwise it changes nothing and gives `None`, and [`Engine::submit`] decides.
    ///
    /// # Safety
    /// As for `submit`. The flow's queue, if it has one, has been collected.
    #[inline(always)]
    pub unsafe fn append(&mut self, ctx: ContextId, pe: usize, op: &RemoteOp) -> Option<Ticket> {
        let (index, at) = (self.find(ctx, pe)?, small_target(&self.segments, op)?);
        let flow = &mut self.outbound[index as usize];
        // A flow with an open batch has no direct steps under way, so a message keeps the order.
        if self.ended || !flow.has_room(op) {
            return None;
        }
        let run = Run::of(op, self.contexts[usize::from(ctx.0)].fences());
        let unordered = run.continues(std::mem::replace(&mut flow.run, run));
        // SAFETY: the caller's promise.
        Some(unsafe { Self::add_inline(flow, index, op, at, unordered) })
    }

    /// Runs a host thread's `submit` on `ctx`, unless the job is ending. It then sends the batch that
    /// this opened, if the operation is probably not the start of many, when latency matters more.
    #[inline(always)]
    pub fn submit_for_program(
        &mut self,
        ctx: ContextId,
        submit: impl FnOnce(&mut Self) -> Result<Option<Ticket>>,
    ) -> Result<Option<Ticket>> {
        if self.last_context.is_some_and(|last| last != ctx) {
            return Err(error!(Ended, "the job has ended"));
        }
        let ticket = submit(self)?;
        let Some(index) = self.just_opened.take() else { return Ok(ticket) };
        let now = Instant::now();
        if let Some(why) = self.isolation.opened(now) {
            // After a pause a quiet often follows, which a reply gives less to wait for.
            let wants_reply = why == Isolated::AfterPause;
            self.outbound[index as usize].flush(&mut self.io.transports, wants_reply)?;
            self.isolation.send_time = now.elapsed();
        }
        Ok(ticket)
    }

    /// Starts `each` on the array at `array`, which `pe` checks. `None` means that there is no room yet.
    ///
    /// # Safety
    /// `results` is writable for what it fetches until its ticket is done.
    pub unsafe fn submit_each(
        &mut self,
        (ctx, pe): (ContextId, usize),
        array: Addr,
        each: Each<'_>,
        results: *mut u8,
    ) -> Result<Option<Ticket>> {
        self.check_running()?;
        let (index, fetched) = (self.flow(ctx, pe)?, each.fetched_bytes());
        if !self.make_room(index, |flow| flow.has_room_for(each.records.len(), fetched))? {
            return Ok(None);
        }
        let flow = &mut self.outbound[index as usize];
        // SAFETY: the caller's promise.
        unsafe { flow.add_each(array, each, results) };
        let reply = Ticket::at(index, Counter::Acknowledged, flow.this_batch());
        Ok(Some(if fetched > 0 { reply } else { Ticket::DONE }))
    }

    /// Continues a run of puts on a relaxed context with `words`, each an address and a value, as far
    /// as they lie in `segment` and the open batch has room. Gives how many it took.
    #[inline]
    pub fn append_words(
        &mut self,
        ctx: ContextId,
        pe: usize,
        segment: u8,
        words: impl Iterator<Item = (Addr, u64)>,
    ) -> usize {
        let (Some(index), Some(known)) = (self.find(ctx, pe), self.segments.get(segment)) else {
            return 0;
        };
        let flow = &mut self.outbound[index as usize];
        let run = Run::of_puts(self.contexts[usize::from(ctx.0)].fences());
        if self.ended || !run.continues(flow.run) {
            return 0;
        }
        let (start, room) = (Addr::new(segment, 0).0, known.backed().saturating_sub(7) as u64);
        flow.add_words(words.take_while(|(at, _)| at.0.wrapping_sub(start) < room))
    }

    /// Checks `op` and starts it. `None` means that there is no room yet, and that nothing has
    /// changed.
    ///
    /// # Safety
    /// The operation's local memory is valid until its ticket is done.
    pub unsafe fn submit(
        &mut self,
        ctx: ContextId,
        pe: usize,
        op: &RemoteOp,
    ) -> Result<Option<Ticket>> {
        self.check_running()?;
        let index = self.flow(ctx, pe)?;
        let (at, mapped) = match *op {
            RemoteOp::Put { len: 0, .. } | RemoteOp::Get { len: 0, .. } => {
                return Ok(Some(Ticket::DONE));
            }
            RemoteOp::Put { to: at, len, .. } | RemoteOp::Get { from: at, len, .. } => {
                (at, locate(&self.segments, at, len, pe)?)
            }
            RemoteOp::Atomic { at, amo, .. } => (at, self.direct_word(at, amo, pe)?),
            RemoteOp::PutSignal { to, len, signal, amo, .. } => {
                // SAFETY: the caller's promise.
                return unsafe { self.put_signal(index, op, (to, len), signal, amo) };
            }
        };
        let run = Run::of(op, self.contexts[usize::from(ctx.0)].fences());
        let unordered = run.continues(self.outbound[index as usize].run);
        // SAFETY: the caller's promise.
        let ticket = unsafe { self.submit_checked(index, op, at, mapped, unordered) }?;
        if ticket.is_some() {
            self.outbound[index as usize].run = run;
        }
        Ok(ticket)
    }

    /// Where an atomic's word is mapped, unless only its owner can execute `amo` on it.
    #[inline(always)]
    fn direct_word(&self, at: Addr, amo: Amo, pe: usize) -> Result<Option<Local>> {
        let word = locate_word(&self.segments, at, amo, pe)?;
        let needs_owner = || {
            !matches!(amo.op, AtomicOp::Fetch | AtomicOp::Set)
                && self.segments.get(at.segment()).is_some_and(|segment| segment.lacks_atomics(pe))
        };
        Ok(word.filter(|_| !needs_owner()))
    }

    /// The index of the flow to `pe`, which is added if it is new, and has nothing in its queue.
    #[inline(always)]
    fn flow(&mut self, ctx: ContextId, pe: usize) -> Result<u32> {
        let Some(index) = self.find(ctx, pe) else { return self.add_flow(ctx, pe) };
        self.collect(index).map(|()| index)
    }

    #[cold]
    fn add_flow(&mut self, ctx: ContextId, pe: usize) -> Result<u32> {
        if pe >= self.pes {
            return Err(error!(InvalidPe, "there is no PE {pe} in a job of {}", self.pes));
        }
        if usize::from(ctx.0) >= ALL_CONTEXTS {
            return Err(error!(Limit, "a PE can have at most {ALL_CONTEXTS} contexts and teams"));
        }
        self.outbound.push(Outbound::new(pe, ctx));
        let count = self.outbound.len() as u32;
        let table = &mut self.context(ctx).flows;
        table.resize(table.len().max(pe + 1), 0);
        table[pe] = count;
        Ok(count - 1)
    }

    /// # Safety
    /// As for `submit`; the operation is inline and the batch has room.
    #[inline(always)]
    pub(super) unsafe fn add_inline(
        flow: &mut Outbound,
        index: u32,
        op: &RemoteOp,
        at: Addr,
        unordered: bool,
    ) -> Ticket {
        if at.segment() != 0 {
            flow.user_data_until = flow.this_batch();
        }
        // SAFETY: the caller's promise.
        if unsafe { flow.add_inline(op, unordered) } {
            return Ticket::at(index, Counter::Acknowledged, flow.this_batch());
        }
        Ticket::DONE
    }

    /// # Safety
    /// As for `submit`.
    unsafe fn put_signal(
        &mut self,
        index: u32,
        op: &RemoteOp,
        (to, len): (Addr, usize),
        signal: Addr,
        amo: Amo,
    ) -> Result<Option<Ticket>> {
        let pe = self.outbound[index as usize].pe;
        let word = self.direct_word(signal, amo, pe)?;
        let data = if len == 0 { word } else { locate(&self.segments, to, len, pe)? };
        self.outbound[index as usize].run = Run::NONE;
        // SAFETY: the caller's promise, and both addresses have been checked.
        unsafe {
            match (data, word) {
                (Some(data), Some(word)) if !self.outbound[index as usize].awaits_messages() => {
                    self.submit_direct(index, op, Direct::Mapped(data), Some(word), false)
                }
                // The signal decides whether this counts as the program's data. One in the library's own
                // segment is awaited by its target, which then needs no ring, and no barrier's quiet.
                _ => self.submit_message(index, op, signal, false),
            }
        }
    }

    /// Chooses between a direct step and a message. `mapped` is where `at` lies here, if it does.
    ///
    /// # Safety
    /// As for `submit`, and `at` has been checked.
    unsafe fn submit_checked(
        &mut self,
        index: u32,
        op: &RemoteOp,
        at: Addr,
        mapped: Option<Local>,
        unordered: bool,
    ) -> Result<Option<Ticket>> {
        let flow = &self.outbound[index as usize];
        let direct = mapped.map(Direct::Mapped).or_else(|| {
            let (RemoteOp::Put { from: local, len, .. } | RemoteOp::Get { to: local, len, .. }) =
                *op
            else {
                return None;
            };
            let registration = self.registrations.get(usize::from(at.segment()))?.as_ref()?;
            let fits = len > INLINE_BYTES && registration.covers(at.offset() + len);
            (fits && registration.reaches(local, len)).then(|| {
                let at = RmaAddress { pe: flow.pe, offset: at.offset() };
                Direct::Rma(Remote { registration: registration.clone(), at })
            })
        });
        // SAFETY: the caller's promise.
        unsafe {
            match direct {
                Some(direct) if !flow.awaits_messages() => {
                    self.submit_direct(index, op, direct, None, unordered)
                }
                Some(_) => {
                    let ticket = self.submit_message(index, op, at, unordered)?;
                    // Once the reply has come, the flow can go back to direct steps.
                    let flow = &mut self.outbound[index as usize];
                    flow.request_reply(&mut self.io.transports, flow.all_messages())?;
                    Ok(ticket)
                }
                None => self.submit_message(index, op, at, unordered),
            }
        }
    }

    /// Makes sure that the flow has an open batch that `has_room`, and gives whether it could.
    #[inline(always)]
    fn make_room(&mut self, index: u32, has_room: impl Fn(&Outbound) -> bool) -> Result<bool> {
        let flow = &mut self.outbound[index as usize];
        if flow.pipeline(Counter::Direct).is_some_and(|direct| !direct.is_idle()) {
            return Ok(false);
        }
        if !has_room(flow) {
            // A full batch shows that operations are not isolated, however long it took to fill.
            let filled = flow.is_open();
            if !flow.reopen(&mut self.io.transports)? {
                return Ok(false);
            }
            self.just_opened = (!filled).then_some(index);
            list_once(&mut self.with_open_batch, &mut flow.listed_open, index);
            list_incomplete(&mut self.incomplete, &mut self.contexts, flow, index);
        }
        Ok(true)
    }

    /// # Safety
    /// As for `submit`, and the operation's addresses have been checked.
    unsafe fn submit_message(
        &mut self,
        index: u32,
        op: &RemoteOp,
        at: Addr,
        unordered: bool,
    ) -> Result<Option<Ticket>> {
        if !self.make_room(index, |flow| flow.has_room(op))? {
            return Ok(None);
        }
        // SAFETY: the caller's promise, and room was just made.
        let last_piece = unsafe { self.add_leading_pieces(index, op, at, unordered) }?;
        let (op, unordered) = last_piece.as_ref().map_or((op, unordered), |last| (last, true));
        let flow = &mut self.outbound[index as usize];
        if is_inline(op) {
            // SAFETY: the caller's promise, and room was just made.
            let ticket = unsafe { Self::add_inline(flow, index, op, at, unordered) };
            if matches!(op, RemoteOp::PutSignal { .. }) {
                flow.flush(&mut self.io.transports, false)?;
            }
            return Ok(Some(ticket));
        }
        if at.segment() != 0 {
            flow.user_data_until = flow.this_batch();
        }
        let has_long_fragments = self.wants_long_fragments(index, op)?;
        let flow = &mut self.outbound[index as usize];
        // SAFETY: the caller's promise, and only host memory gets long fragments.
        let (counter, value) = unsafe { flow.add_bulk(op, has_long_fragments, unordered) };
        list_once(&mut self.transferring, &mut flow.listed_transferring, index);
        // Beside bulk data an acknowledgement costs little, and it spares a quiet its round trip.
        flow.flush(&mut self.io.transports, !matches!(op, RemoteOp::PutSignal { .. }))?;
        flow.advance(&mut self.io)?;
        Ok(Some(Ticket::at(index, counter, value)))
    }

    /// # Safety
    /// As for `submit`; `target` and `signal` are where the operation's addresses lie.
    unsafe fn submit_direct(
        &mut self,
        index: u32,
        op: &RemoteOp,
        target: Direct,
        signal: Option<Local>,
        unordered: bool,
    ) -> Result<Option<Ticket>> {
        let (flow, io) = (&mut self.outbound[index as usize], &mut self.io);
        let pipeline = &mut flow.pipelines.get_or_insert_default().direct;
        if pipeline.end() - pipeline.done() >= DIRECT_STEPS {
            return Ok(None);
        }
        let mut immediate = false;
        // SAFETY: the caller's promise.
        unsafe {
            match (*op, target) {
                (RemoteOp::PutSignal { len: 0, .. }, _) => immediate = true,
                (
                    RemoteOp::Put { from, len, .. } | RemoteOp::PutSignal { from, len, .. },
                    Direct::Mapped(to),
                ) => {
                    immediate = is_inline(op);
                    if immediate {
                        pipeline.store(io, to, from.ptr, len, unordered)?;
                    } else {
                        pipeline.copy(io, to, from, len, unordered)?;
                    }
                }
                (RemoteOp::Get { to, len, .. }, Direct::Mapped(from)) => {
                    pipeline.copy(io, to, from, len, unordered)?
                }
                (RemoteOp::Atomic { amo, result, .. }, Direct::Mapped(word)) => {
                    immediate = result.is_none();
                    pipeline.atomic(io, word, amo, result, unordered)?;
                }
                (RemoteOp::Put { from, len, .. }, Direct::Rma(to)) => {
                    pipeline.transfer(Transfer::RmaPut { to, from: from.ptr }, len, unordered);
                }
                (RemoteOp::Get { to, len, .. }, Direct::Rma(from)) => {
                    pipeline.transfer(Transfer::RmaGet { to: to.ptr, from }, len, unordered);
                }
                (_, Direct::Rma(_)) => unreachable!("only puts and gets use RMA"),
            }
        }
        let ticket = if immediate || pipeline.is_idle() {
            Ticket::DONE
        } else {
            Ticket::at(index, Counter::Direct, pipeline.end())
        };
        if let (RemoteOp::PutSignal { amo, .. }, Some(word)) = (*op, signal) {
            // SAFETY: the caller's promise.
            unsafe { pipeline.atomic(io, word, amo, None, false) }?;
        }
        if !pipeline.is_idle() && !flow.listed_transferring {
            // The first step starts now; those that follow it closely start together at the next
            // poll.
            list_once(&mut self.transferring, &mut flow.listed_transferring, index);
            list_incomplete(&mut self.incomplete, &mut self.contexts, flow, index);
            flow.advance(io)?;
            io.gpu.as_mut().map(|gpu| gpu.advance()).transpose()?;
        }
        Ok(Some(ticket))
    }
}
