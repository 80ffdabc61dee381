//! The target's end of a flow, which is one context's operations from one PE: it checks each
//! command against the segments, executes it, and replies.

use std::collections::VecDeque;

use oxshmem_core::atomic::{Amo, AtomicOp, Width};
use oxshmem_core::copy::prefetch;
use oxshmem_core::segment::{Addr, Segments};
use oxshmem_core::{Result, error};

use super::each;
use crate::host_memory;
use crate::protocol::wire::{
    self, Action, Bulk, Command, MessageHeader, MessageKind, UNIT, malformed,
};
use crate::protocol::{ContextId, EachOp, Local};
use crate::transfer::{Io, Pipeline, Transfer};
use crate::transport::Envelope;

/// A flow from another PE. It exists only while it has unfinished work.
pub struct Inbound {
    pub pe: usize,
    pub context: ContextId,
    pub pipeline: Pipeline,
    /// Replies not yet sent, each with the count of steps that must be done first. Steps write
    /// fetched bytes into them, so they are never resized.
    replies: VecDeque<(u64, Vec<u8>)>,
}

/// Where `len` bytes at `addr` of `pe` lie in this process, if they are mapped here.
#[inline(always)]
pub fn locate(segments: &Segments, addr: Addr, len: usize, pe: usize) -> Result<Option<Local>> {
    let segment = segments.check(addr, len)?;
    Ok(segment.mapped(addr.offset(), pe).map(|ptr| Local { ptr, kind: segment.kind() }))
}

/// [`locate`] for an atomic's word, which must be aligned.
#[inline(always)]
pub fn locate_word(segments: &Segments, addr: Addr, amo: Amo, pe: usize) -> Result<Option<Local>> {
    let bytes = amo.width.bytes();
    if addr.offset() & (bytes - 1) != 0 {
        return Err(error!(InvalidArgument, "an atomic of {bytes} bytes at {addr} is misaligned"));
    }
    locate(segments, addr, bytes, pe)
}

/// Does `op` at each offset from `base`, in order. Atomics do not overlap their cache misses, so
/// the words are prefetched. Each write releases, so they need no fences between them.
///
/// # Safety
/// Each offset is that of an aligned word of eight bytes in host memory.
unsafe fn update(base: *mut u8, op: AtomicOp, run: impl Iterator<Item = (usize, u64)> + Clone) {
    const AHEAD: usize = 16;
    let mut ahead = run.clone().skip(AHEAD);
    for (offset, operand) in run {
        if let Some((offset, _)) = ahead.next() {
            prefetch::<true>(base.addr() + offset);
        }
        // SAFETY: the caller's promise.
        unsafe { host_memory::apply(Amo::new(op, Width::Eight, operand), base.add(offset)) };
    }
}

impl Inbound {
    pub fn new(pe: usize, context: ContextId) -> Self {
        Self { pe, context, pipeline: Pipeline::default(), replies: VecDeque::new() }
    }

    pub fn is_idle(&self) -> bool {
        self.pipeline.is_idle() && self.replies.is_empty()
    }

    /// Executes or queues the commands of one request.
    pub fn serve(
        &mut self,
        io: &mut Io,
        segments: &Segments,
        me: usize,
        header: MessageHeader,
        mut body: &[u8],
    ) -> Result<()> {
        let mut reply_data: *mut u8 = std::ptr::null_mut();
        if header.kind == MessageKind::WantsReply {
            let mut reply = io.transports.spare.take();
            reply.extend_from_slice(&MessageHeader { kind: MessageKind::Reply, ..header }.encode());
            reply.resize(UNIT + header.fetched, 0);
            reply_data = reply.as_mut_ptr().wrapping_add(UNIT);
            self.replies.push_back((u64::MAX, reply));
        }
        let mut left = header.fetched;
        let mut fetch = |len: usize| {
            left = left.checked_sub(len).ok_or_else(|| malformed("more fetches than it states"))?;
            Ok::<_, oxshmem_core::Error>(reply_data.wrapping_add(header.fetched - left - len))
        };
        let mine = |found: Result<Option<Local>>| {
            found?.ok_or_else(|| error!(OutOfBounds, "PE {me} holds no copy of that segment"))
        };
        let (pipeline, pe, ctx) = (&mut self.pipeline, self.pe, self.context);
        while !body.is_empty() {
            let Command { at, action, unordered } = wire::decode(&mut body)?;
            let place = |len| mine(locate(segments, at, len, me));
            let bulk_place = |bulk: Bulk| match place(bulk.len)? {
                gpu if bulk.has_long_fragments && !gpu.is_host() => {
                    Err(malformed("fragments too long to stage"))
                }
                place => Ok(place),
            };
            // SAFETY: each address has been checked against a segment, which stays mapped, and each
            // fetch against the reply, which is kept until its steps are done.
            unsafe {
                match action {
                    Action::Put(data) => {
                        let to = place(data.len())?;
                        pipeline.store(io, to, data.as_ptr(), data.len(), unordered)?;
                        if !to.is_host() && pipeline.is_batch_open() {
                            let (segment, base) =
                                (segments.check(at, 0)?, to.ptr.addr() - at.offset());
                            let words =
                                wire::take_word_puts(&mut body, segment.id(), segment.backed());
                            pipeline
                                .store_words(io, words.map(|(at, value)| (base + at, value)))?;
                        }
                    }
                    Action::Atomic { amo, fetch: fetches } => {
                        let word = mine(locate_word(segments, at, amo, me))?;
                        let result = fetches.then(|| fetch(amo.width.bytes())).transpose()?;
                        pipeline.atomic(io, word, amo, result, unordered)?;
                        if !fetches && word.is_host() && pipeline.is_idle() {
                            let segment = segments.check(at, 0)?;
                            let run = wire::take_updates(
                                &mut body,
                                amo.op,
                                segment.id(),
                                segment.backed(),
                            );
                            update(word.ptr.sub(at.offset()), amo.op, run);
                        }
                    }
                    Action::Each(each) => {
                        if let EachOp::Atomic { op, width, .. } = each.op {
                            locate_word(segments, at, Amo::new(op, width, 0), me)?;
                        }
                        let (array, results) =
                            (place(each::extent(each))?, fetch(each.fetched_bytes())?);
                        each::serve((pipeline, io), each, array, results)?;
                    }
                    Action::Get(len) => {
                        pipeline.copy(io, Local::host(fetch(len)?), place(len)?, len, unordered)?;
                    }
                    Action::BulkPut(bulk) => {
                        let transfer = Transfer::Receive {
                            to: bulk_place(bulk)?,
                            from: Envelope::puts(pe, ctx),
                        };
                        pipeline.bulk(transfer, bulk, unordered);
                    }
                    Action::BulkGet(bulk) => {
                        let transfer =
                            Transfer::Send { to: Envelope::gets(pe, ctx), from: bulk_place(bulk)? };
                        pipeline.bulk(transfer, bulk, unordered);
                    }
                }
            }
        }
        if left != 0 {
            return Err(malformed("fewer fetches than it states"));
        }
        if let (MessageKind::WantsReply, Some((step, _))) = (header.kind, self.replies.back_mut()) {
            *step = pipeline.end();
        }
        Ok(())
    }

    /// Advances the pipeline, and sends the replies that are ready. Gives whether the pipeline
    /// changed.
    pub fn advance(&mut self, io: &mut Io) -> Result<bool> {
        let moved = !self.pipeline.is_idle() && self.pipeline.advance(io)?;
        while self.replies.front().is_some_and(|(step, _)| *step <= self.pipeline.done()) {
            let (_, reply) = self.replies.pop_front().expect("it has a front");
            io.transports.send(self.pe, reply)?;
        }
        Ok(moved)
    }
}
