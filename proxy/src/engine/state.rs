//! The engine's state, which is every flow to and from this PE, and the poll that advances them.
//!
//! A flow is the operations of one context on one target PE. Operations enter through `submit.rs`.

use std::fmt::Write;
use std::sync::Arc;
use std::time::Instant;

use oxshmem_core::segment::Segments;
use oxshmem_core::size::Bytes;
use oxshmem_core::{Result, error};

use super::inbound::Inbound;
use super::isolation::Isolation;
use super::outbound::{CREDIT, Outbound};
use super::progress::Progress;
use super::queue::{Buffers, Loan, Queues};
use super::run::Run;
use super::ticket::{Counter, Threshold, Ticket};
use crate::protocol::wire::{MessageHeader, MessageKind, malformed};
use crate::protocol::{ContextId, MAX_CONTEXTS};
use crate::transfer::Io;
use crate::transport::{Registration, Transports};

/// A poll takes one more message for each so many active flows.
const FLOWS_PER_MESSAGE: usize = 16;
/// The most ended loans whose buffers are kept.
const SPARE_BUFFERS: usize = 64;

/// One context's flows, and its ordering.
#[derive(Default)]
pub struct ContextState {
    /// By PE, one more than the flow's index in [`Engine::outbound`], or 0 if there is none yet. It
    /// grows only as far as PEs are addressed.
    pub flows: Vec<u32>,
    /// Present once any has been lent. They are never replaced.
    queues: Option<Arc<Queues>>,
    /// See [`Self::fences`]. Its queues take this over.
    fences: Option<u64>,
    /// The indices of its flows that may have something that a quiet would wait for.
    pub incomplete: Vec<u32>,
    /// Whether it is on the engine's list `incomplete`.
    pub listed_incomplete: bool,
}

impl ContextState {
    /// How many fences a relaxed context has had. `None` if it orders every operation.
    #[inline(always)]
    pub fn fences(&self) -> Option<u64> {
        self.queues.as_ref().map_or(self.fences, |queues| queues.fences())
    }

    fn set_relaxed(&mut self, is_relaxed: bool) {
        match &self.queues {
            Some(queues) => queues.set_relaxed(is_relaxed),
            None => self.fences = is_relaxed.then_some(self.fences.unwrap_or(0)),
        }
    }
}

/// Its methods never wait. Those that `Proxy` has too are described there.
pub struct Engine {
    me: usize,
    pub pes: usize,
    pub segments: Arc<Segments>,
    pub io: Io,
    /// By segment, its registration for RMA if it has one.
    pub registrations: Vec<Option<Arc<dyn Registration>>>,
    pub ended: bool,
    /// Once the job is ending, the one context on which the program's threads may still submit.
    pub last_context: Option<ContextId>,
    pub contexts: Vec<ContextState>,
    /// Every flow that this PE has used. None is removed, since tickets hold their indices.
    pub outbound: Vec<Outbound>,
    /// The indices of the flows that may have an open batch, so that a poll need not visit all.
    pub with_open_batch: Vec<u32>,
    /// The same for a pipeline that is not idle.
    pub transferring: Vec<u32>,
    /// The same for a queue that a thread has been lent.
    lent: Vec<u32>,
    spare_buffers: Vec<Buffers>,
    /// The contexts that may have an incomplete flow.
    pub incomplete: Vec<u32>,
    /// The flows from other PEs that have unfinished work.
    inbound: Vec<Inbound>,
    /// The buffer for the next message to arrive.
    message: Vec<u8>,
    /// The flow on which the latest `submit` opened a batch, for `submit_for_program`.
    pub just_opened: Option<u32>,
    pub isolation: Isolation,
}

// SAFETY: its pointers are to memory that callers keep valid until a ticket is done, on any thread.
unsafe impl Send for Engine {}

impl Engine {
    pub fn new(me: usize, pes: usize, segments: Arc<Segments>, transports: Transports) -> Self {
        Self {
            me,
            pes,
            segments,
            io: Io { transports, gpu: None },
            registrations: Vec::new(),
            ended: false,
            last_context: None,
            contexts: Vec::new(),
            outbound: Vec::new(),
            with_open_batch: Vec::new(),
            transferring: Vec::new(),
            lent: Vec::new(),
            spare_buffers: Vec::new(),
            incomplete: Vec::new(),
            inbound: Vec::new(),
            message: Vec::new(),
            just_opened: None,
            isolation: Isolation::new(Instant::now()),
        }
    }

    #[inline(always)]
    pub fn check_running(&self) -> Result<()> {
        if self.ended { Err(error!(Ended, "the job has ended")) } else { Ok(()) }
    }

    /// The index in `outbound` of the flow to `pe`, if it has been used.
    #[inline(always)]
    pub fn find(&self, ctx: ContextId, pe: usize) -> Option<u32> {
        self.contexts.get(usize::from(ctx.0))?.flows.get(pe)?.checked_sub(1)
    }

    pub fn context(&mut self, ctx: ContextId) -> &mut ContextState {
        let index = usize::from(ctx.0);
        if index >= self.contexts.len() {
            self.contexts.resize_with(index + 1, ContextState::default);
        }
        &mut self.contexts[index]
    }

    pub fn relax(&mut self, ctx: ContextId) {
        self.context(ctx).set_relaxed(true);
    }

    #[inline]
    pub fn fence(&mut self, ctx: ContextId) {
        match self.contexts.get_mut(usize::from(ctx.0)) {
            Some(ContextState { queues: Some(queues), .. }) => queues.fence(),
            Some(ContextState { fences: Some(fences), .. }) => *fences += 1,
            _ => {}
        }
    }

    pub fn release(&mut self, ctx: ContextId) {
        let Some(context) = self.contexts.get_mut(usize::from(ctx.0)) else { return };
        context.set_relaxed(false);
        for index in context.flows.iter().filter_map(|index| index.checked_sub(1)) {
            let flow = &mut self.outbound[index as usize];
            flow.run = Run::NONE;
            flow.loan.take().map(|loan| loan.end());
            flow.shrink();
        }
    }

    /// Lends this thread the queue of a flow whose batch is open, unless another thread has it.
    /// Gives all the queues of its context.
    pub fn lend(&mut self, index: u32) -> &Queues {
        let flow = &mut self.outbound[index as usize];
        let ContextState { queues, fences, .. } = &mut self.contexts[usize::from(flow.context.0)];
        let queues = queues.get_or_insert_with(|| Arc::new(Queues::new(self.pes, *fences)));
        if flow.loan.is_none() {
            let (buffers, room) = (self.spare_buffers.pop(), flow.room_for_queue());
            let loan =
                Loan::new(Arc::clone(queues), flow.pe, buffers.unwrap_or_default(), room, flow.run);
            flow.loan = Some(Box::new(loan));
            list_once(&mut self.lent, &mut flow.listed_lent, index);
        }
        queues
    }

    /// Moves what is in a flow's queue to its batch. That comes before any other use of the flow.
    #[inline(always)]
    pub fn collect(&mut self, index: u32) -> Result<()> {
        if self.outbound[index as usize].loan.is_some() { self.collect_loan(index) } else { Ok(()) }
    }

    fn collect_loan(&mut self, index: u32) -> Result<()> {
        let (flow, transports) = (&mut self.outbound[index as usize], &mut self.io.transports);
        let mut loan = flow.loan.take().expect("the caller has looked");
        let added = loan.collect(|queued| {
            list_incomplete(&mut self.incomplete, &mut self.contexts, flow, index);
            flow.add_queued(queued, transports)
        });
        match loan.is_mine() {
            true => {
                self.spare_buffers.push(loan.end());
                self.spare_buffers.truncate(SPARE_BUFFERS);
            }
            false => flow.loan = Some(loan),
        }
        added
    }

    /// [`Engine::collect`] for every flow of the chosen contexts.
    fn collect_all(&mut self, chosen: impl Fn(ContextId) -> bool) -> Result<()> {
        let mut lent = std::mem::take(&mut self.lent);
        let swept = sweep(&mut lent, |&mut index| {
            if chosen(self.outbound[index as usize].context) {
                self.collect(index)?;
            }
            let flow = &mut self.outbound[index as usize];
            flow.listed_lent = flow.loan.is_some();
            Ok(flow.listed_lent)
        });
        self.lent = lent;
        swept
    }

    /// Sends the open batches of the chosen contexts, and gives whether there were any.
    pub fn flush(&mut self, chosen: impl Fn(ContextId) -> bool) -> Result<bool> {
        self.collect_all(&chosen)?;
        let mut sent = false;
        sweep(&mut self.with_open_batch, |&mut index| {
            let flow = &mut self.outbound[index as usize];
            if chosen(flow.context) {
                sent |= flow.is_open();
                flow.flush(&mut self.io.transports, false)?;
                flow.listed_open = false;
            }
            Ok(flow.listed_open)
        })?;
        Ok(sent)
    }

    pub fn has_open_batch(&self) -> bool {
        self.with_open_batch.iter().rev().any(|index| self.outbound[*index as usize].is_open())
    }

    /// Whether something that the program has started needs a poll in order to leave.
    pub fn has_unsent(&mut self) -> Result<bool> {
        Ok(self.has_open_batch()
            || !self.transferring.is_empty()
            || self.io.transports.advance()?)
    }

    /// Rings the PEs for which this one waits, if they may be asleep.
    pub fn ring_awaited(&mut self, now: Instant) {
        let (false, Some(ringer)) = (self.ended, &mut self.io.transports.ringer) else { return };
        let node = &self.io.transports.node;
        ringer.ring_overdue(now);
        let mut registrations = self.registrations.iter().flatten();
        if self.transferring.is_empty() || !registrations.any(|rma| rma.needs_polling()) {
            return;
        }
        for flow in self.transferring.iter().map(|index| &self.outbound[*index as usize]) {
            let is_direct = flow.pipeline(Counter::Direct).is_some_and(|steps| !steps.is_idle());
            if is_direct && node.binary_search(&flow.pe).is_err() {
                ringer.keep_polling(flow.pe);
            }
        }
    }

    pub fn quiet(&mut self, ctx: Option<ContextId>, pes: Option<&[usize]>) -> Result<Ticket> {
        self.check_running()?;
        let Some(ctx) = ctx else {
            return self.quiet_where(|flow, _| {
                pes.is_none_or(|pes| pes.contains(&flow.pe)).then_some(flow.user_data_until)
            });
        };
        self.collect_all(|context| context == ctx)?;
        let mut ticket = Ticket::DONE;
        if let Some(pes) = pes {
            for pe in pes {
                let Some(index) = self.find(ctx, *pe) else { continue };
                let flow = &mut self.outbound[index as usize];
                cover(&mut ticket, (index, flow.all_messages()), flow, &mut self.io.transports)?;
            }
        } else {
            self.quiet_context(ctx.0.into(), &mut ticket, |flow, _| Some(flow.all_messages()))?;
        }
        Ok(ticket)
    }

    /// A quiet of every flow, the library's own traffic included.
    pub fn quiet_everything(&mut self) -> Result<Ticket> {
        self.check_running()?;
        self.quiet_where(|flow, _| Some(flow.all_messages()))
    }

    /// The last quiet: of everything bound for other nodes, the library's own traffic included.
    pub fn quiet_network(&mut self) -> Result<Ticket> {
        let ticket =
            self.quiet_where(|flow, node| (!node.contains(&flow.pe)).then(|| flow.all_messages()));
        // No late command may follow it.
        self.lent.clear();
        ticket
    }

    /// [`Engine::quiet_context`] for every context.
    fn quiet_where(
        &mut self,
        until: impl Fn(&Outbound, &[usize]) -> Option<u64>,
    ) -> Result<Ticket> {
        self.collect_all(|_| true)?;
        let (mut ticket, mut contexts) = (Ticket::DONE, std::mem::take(&mut self.incomplete));
        let swept = sweep(&mut contexts, |&mut ctx| {
            self.quiet_context(ctx as usize, &mut ticket, &until)?;
            let context = &mut self.contexts[ctx as usize];
            context.listed_incomplete = !context.incomplete.is_empty();
            Ok(context.listed_incomplete)
        });
        self.incomplete = contexts;
        swept.map(|()| ticket)
    }

    /// Makes `ticket` cover each flow of a context for which `until`, given the flow and this node's
    /// PEs, gives a position.
    fn quiet_context(
        &mut self,
        ctx: usize,
        ticket: &mut Ticket,
        until: impl Fn(&Outbound, &[usize]) -> Option<u64>,
    ) -> Result<()> {
        let Some(context) = self.contexts.get_mut(ctx) else { return Ok(()) };
        sweep(&mut context.incomplete, |&mut index| {
            let flow = &mut self.outbound[index as usize];
            if let Some(position) = until(flow, &self.io.transports.node) {
                cover(ticket, (index, position), flow, &mut self.io.transports)?;
            }
            flow.listed_incomplete = flow.awaits_messages() || flow.listed_transferring;
            Ok(flow.listed_incomplete)
        })
    }

    #[inline]
    pub fn is_done(&self, ticket: &Ticket) -> bool {
        // The newest request is the likeliest to have no reply yet.
        let reached = |threshold: &Threshold| {
            self.outbound[threshold.flow as usize].count(threshold.counter) >= threshold.value
        };
        ticket.thresholds().iter().rev().all(reached)
    }

    /// Does a bounded amount of everything that can be done without waiting. With `hold_batches`,
    /// the batches of the host's contexts stay open, since a thread may be filling them.
    pub fn poll(&mut self, hold_batches: bool) -> Result<Progress> {
        let mut progress = Progress::default();
        if self.ended {
            return Ok(progress);
        }
        progress.exchanged =
            self.flush(|ctx| !hold_batches || usize::from(ctx.0) >= MAX_CONTEXTS)?;
        // Neighbours write to a mailbox only to reach a GPU, and reading it would touch its page.
        let has_gpu = self.io.gpu.is_some();
        // A poll visits every active flow, so with many of them it takes more messages for its cost.
        for _ in 0..=(self.inbound.len() + self.transferring.len()) / FLOWS_PER_MESSAGE {
            if !(self.receive(false, &mut progress)?
                | (has_gpu && self.receive(true, &mut progress)?))
            {
                break;
            }
        }
        if let Some(gpu) = &mut self.io.gpu {
            progress.served |= gpu.advance()?;
        }
        sweep(&mut self.inbound, |flow| {
            progress.served |= flow.advance(&mut self.io)?;
            Ok(!flow.is_idle())
        })?;
        sweep(&mut self.transferring, |&mut index| {
            let flow = &mut self.outbound[index as usize];
            progress.served |= flow.advance(&mut self.io)?;
            let busy = flow.busy().next().is_some();
            flow.listed_transferring = busy;
            Ok(busy)
        })?;
        progress.busy = self.io.transports.advance()?
            || !self.inbound.is_empty()
            || !self.transferring.is_empty();
        Ok(progress)
    }

    /// Handles at most one message, from this node or from the network, and gives whether there was
    /// one. Looking for a second would delay the thread that waits for the first.
    fn receive(&mut self, from_node: bool, progress: &mut Progress) -> Result<bool> {
        let Some(pe) = self.io.transports.receive(from_node, &mut self.message)? else {
            return Ok(false);
        };
        let message = std::mem::take(&mut self.message);
        let handled = self.handle(pe, &message, progress);
        self.message = message;
        handled.map_err(|error| error.context(format_args!("PE {} refused PE {pe}", self.me)))?;
        Ok(true)
    }

    /// Takes in a reply from `pe`, or serves its request.
    pub fn handle(&mut self, pe: usize, message: &[u8], progress: &mut Progress) -> Result<()> {
        let (header, body) = MessageHeader::decode(message)?;
        let is_reply = header.kind == MessageKind::Reply;
        if let Some(ringer) = &mut self.io.transports.ringer {
            ringer.heard(pe, MessageHeader::is_from_polling(message), is_reply);
        }
        if is_reply {
            progress.exchanged = true;
            let index = self
                .find(header.context, pe)
                .ok_or_else(|| malformed("a reply on an unknown context"))?;
            return self.outbound[index as usize].acknowledge(header, body);
        }
        progress.served = true;
        let known =
            self.inbound.iter().position(|flow| (flow.pe, flow.context) == (pe, header.context));
        let index = known.unwrap_or_else(|| {
            self.inbound.push(Inbound::new(pe, header.context));
            self.inbound.len() - 1
        });
        self.inbound[index].serve(&mut self.io, &self.segments, self.me, header, body)
    }

    /// One line for each thing that somebody may be waiting for.
    pub fn outstanding(&self) -> Vec<String> {
        let mut lines = Vec::new();
        let incomplete = self.contexts.iter().flat_map(|context| &context.incomplete);
        for flow in incomplete.map(|index| &self.outbound[*index as usize]) {
            let mut line = String::new();
            if flow.awaits_reply() {
                let full = if flow.unacknowledged() >= CREDIT { ", out of credit" } else { "" };
                let (credit, fetches) = (flow.unacknowledged(), flow.unanswered_fetches());
                let credit = Bytes(credit as usize);
                let _ = write!(
                    line,
                    "; no reply yet ({credit} of credit used, {fetches} fetches{full})"
                );
            }
            for (counter, end) in flow.busy() {
                let what = match counter {
                    Counter::Sent => "bulk puts to send",
                    Counter::Received => "bulk gets to receive",
                    _ => "copies and atomics under way",
                };
                let _ = write!(line, "; {} {what}", end - flow.count(counter));
            }
            if let Some(line) = line.strip_prefix("; ") {
                lines.push(format!("to PE {} on context {}: {line}", flow.pe, flow.context.0));
            }
        }
        for Inbound { pe, context, pipeline, .. } in &self.inbound {
            let steps = pipeline.end() - pipeline.done();
            lines.push(format!("from PE {pe} on context {}: {steps} steps to finish", context.0));
        }
        if let Some(count @ 1..) = self.io.gpu.as_ref().map(|gpu| gpu.unfinished()) {
            lines.push(format!("{count} small puts and atomics wait for room on the GPU"));
        }
        if let Some(count @ 1..) = self.io.gpu.as_ref().map(|gpu| gpu.copies) {
            lines.push(format!("the GPU's driver has not finished {count} of the proxy's copies"));
        }
        lines.extend(self.io.transports.network.iter().flat_map(|network| network.outstanding()));
        lines
    }
}

/// Makes `ticket` cover the messages of the flow at `index` up to `position`, and all of its
/// pipelines.
fn cover(
    ticket: &mut Ticket,
    (index, position): (u32, u64),
    flow: &mut Outbound,
    transports: &mut Transports,
) -> Result<()> {
    if position > flow.count(Counter::Acknowledged) {
        flow.request_reply(transports, position)?;
        ticket.add(Threshold { flow: index, counter: Counter::Acknowledged, value: position });
    }
    for (counter, value) in flow.busy() {
        ticket.add(Threshold { flow: index, counter, value });
    }
    Ok(())
}

/// `Vec::retain_mut` with a test that can fail. An error keeps that item and all after it.
#[inline]
fn sweep<T>(list: &mut Vec<T>, mut keep: impl FnMut(&mut T) -> Result<bool>) -> Result<()> {
    let mut result = Ok(());
    list.retain_mut(|item| {
        result.is_err()
            || keep(item).unwrap_or_else(|error| {
                result = Err(error);
                true
            })
    });
    result
}

/// Adds the flow at `index` to its context's incomplete flows, and the context to `list`.
pub fn list_incomplete(
    list: &mut Vec<u32>,
    contexts: &mut [ContextState],
    flow: &mut Outbound,
    index: u32,
) {
    let context = &mut contexts[usize::from(flow.context.0)];
    list_once(&mut context.incomplete, &mut flow.listed_incomplete, index);
    list_once(list, &mut context.listed_incomplete, flow.context.0.into());
}

/// Adds `index` to `list`, unless its flag `listed` says that it is there.
pub fn list_once(list: &mut Vec<u32>, listed: &mut bool, index: u32) {
    if !std::mem::replace(listed, true) {
        list.push(index);
    }
}
