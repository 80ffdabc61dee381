//! Reads the commands that kernels write into rings, submits them to the engine, and writes each
//! reply into the cell of pinned memory that its command names.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Release;
use std::time::{Duration, Instant};

use oxshmem_core::Result;
use oxshmem_core::atomic::{Amo, AtomicOp, Width};
use oxshmem_core::segment::MemoryKind;

use super::command::{RingCommand, RingRequest, word_put};
use super::helpers::Helpers;
use super::layout::{Pair, REPLY_CELLS, RING_SLOTS, RINGS, STAGING_CELLS};
use super::shared::{GpuShared, context};
use crate::engine::{Activity, RequestSource, Submitter, Ticket};
use crate::protocol::{Local, RemoteOp};

/// How many commands are read before their slots are given back.
const BATCH: u64 = 256;
/// How long after a command the proxy thread polls without sleeping.
const EXPECT_MORE_FOR: Duration = Duration::from_millis(20);

/// How soon after a reply the next command comes, from a kernel that waited only for that reply.
const NEXT_COMMAND: Duration = Duration::from_micros(6);

/// Ends the job and this process with a status, for a kernel's `global_exit`.
pub type Exit = Box<dyn Fn(u8) + Send + Sync>;

/// A reply to write once its ticket is done.
struct PendingReply {
    ticket: Ticket,
    ring: usize,
    cell: u32,
    /// Whether `cell` is a staging cell, not a reply cell.
    staged: bool,
}

pub struct RingReader {
    shared: Arc<GpuShared>,
    helpers: Option<Helpers>,
    exit: Exit,
    /// By block and thread, the wrappers that threads have named for their next checks.
    wrappers: HashMap<(u32, u32), u32>,
    /// For each ring, the sequence number of the next command to read.
    next: [u64; RINGS],
    pending: Vec<PendingReply>,
    /// For each reply cell, where the engine leaves its value.
    values: Box<[u64; REPLY_CELLS]>,
    last_work: Option<Instant>,
    /// The ring that had the last reply, and when. Cleared once its next command has come or is
    /// overdue.
    last_reply: Option<(usize, Instant)>,
    /// Whether the command after the previous reply came within about [`NEXT_COMMAND`].
    follows_quickly: bool,
}

impl RingReader {
    pub fn new(shared: Arc<GpuShared>, helpers: Option<Helpers>, exit: Exit) -> Self {
        let values = Box::new([0; REPLY_CELLS]);
        let (next, pending) = ([0; RINGS], Vec::new());
        Self {
            shared,
            helpers,
            exit,
            wrappers: HashMap::new(),
            next,
            pending,
            values,
            last_work: None,
            last_reply: None,
            follows_quickly: false,
        }
    }

    /// Reads at most one lap of a ring, and gives whether it took any command.
    fn read(
        &mut self,
        shared: &GpuShared,
        ring: usize,
        engine: &mut Submitter<'_>,
    ) -> Result<bool> {
        let (slots, first) = (shared.ring(ring), self.next[ring]);
        let mut next = first;
        while let Some(words) = slots.peek(next).filter(|_| next - first < RING_SLOTS as u64) {
            let command = RingCommand::decode(words)?;
            if !self.start(shared, ring, command, engine)? {
                break;
            }
            next += 1;
            // Most commands are 8-byte puts to the same PE as the last, and need no full decoding.
            if word_put(words, command.pe).is_some() {
                let run = (next..next.next_multiple_of(BATCH))
                    .map_while(|sequence| word_put(slots.peek(sequence)?, command.pe));
                next +=
                    engine.put_words(context(ring), command.pe, command.at.segment(), run) as u64;
            }
            if next % BATCH == 0 {
                slots.consume(next);
            }
        }
        if next != first {
            slots.consume(next);
            self.next[ring] = next;
        }
        Ok(next != first)
    }

    /// Submits one command. Gives `false` if the engine has no room for it yet.
    #[inline(always)]
    fn start(
        &mut self,
        shared: &GpuShared,
        ring: usize,
        RingCommand { mut request, at, pe, cell, fence_first }: RingCommand,
        engine: &mut Submitter<'_>,
    ) -> Result<bool> {
        let context = context(ring);
        if fence_first {
            engine.fence(context);
        }
        let staged = matches!(request, RingRequest::Staged { .. });
        let mut value = || {
            let value = &mut self.values[cell? as usize % REPLY_CELLS];
            *value = 0;
            Some(std::ptr::from_mut(value).cast::<u8>())
        };
        let transfer = |put, local, len| match put {
            true => RemoteOp::Put { to: at, from: local, len },
            false => RemoteOp::Get { to: local, from: at, len },
        };
        // SAFETY: the local memory is an inline put's data, which `submit` copies, or a cell or a
        // checked part of the heap, which outlive the engine's work.
        let mut submit = |op: RemoteOp| unsafe { engine.submit(context, pe, &op) };
        let ticket = match request {
            RingRequest::PutInline { ref mut data, len } => {
                submit(transfer(true, Local::host(data.as_mut_ptr().cast()), len))?
            }
            RingRequest::GetInline { len } => {
                let to = value().expect("a get without a cell is refused");
                submit(transfer(false, Local::host(to), len))?
            }
            RingRequest::Staged { put, len } => {
                let staging = &shared.pinned().staging[cell.unwrap_or(0) as usize % STAGING_CELLS];
                submit(transfer(put, Local::host(staging.get().cast()), len))?
            }
            RingRequest::Heap { put, local, len } => {
                submit(transfer(put, shared.table.own_range(local, len, MemoryKind::Gpu)?, len))?
            }
            RingRequest::PutFlagged { local, len, flag, value } => {
                let from = shared.table.own_range(local, len, MemoryKind::Host)?;
                let amo = Amo::new(AtomicOp::Set, Width::Eight, value);
                submit(RemoteOp::PutSignal { to: at, from, len, signal: flag, amo })?
            }
            RingRequest::Atomic(amo) => submit(RemoteOp::Atomic { at, amo, result: value() })?,
            RingRequest::Fence => {
                engine.fence(context);
                Some(Ticket::DONE)
            }
            RingRequest::Quiet { all } => {
                Some(engine.quiet(Some(context), Some(&[pe][..]).filter(|_| !all))?)
            }
            RingRequest::Check(access) => {
                let wrapper = self.wrappers.remove(&(access.block, access.thread));
                shared.table.check_access(access, wrapper.unwrap_or(0))?;
                Some(Ticket::DONE)
            }
            RingRequest::Name { thread, wrapper } => {
                self.wrappers.insert(thread, wrapper);
                Some(Ticket::DONE)
            }
            RingRequest::Exit { status } => {
                (self.exit)(status);
                Some(Ticket::DONE)
            }
        };
        let Some(ticket) = ticket else { return Ok(false) };
        if let Some(cell) = cell {
            self.pending.push(PendingReply { ticket, ring, cell, staged });
        }
        Ok(true)
    }

    /// Replies to the commands that are complete, and gives whether there were any.
    fn send_replies(&mut self, engine: &Submitter<'_>) -> bool {
        let (pinned, mut last) = (self.shared.pinned(), None);
        self.pending.retain(|PendingReply { ticket, ring, cell, staged }| {
            let done = engine.is_done(ticket);
            match (done, staged) {
                (false, _) => {}
                (true, true) => write_reply(&pinned.staged, *cell, 0),
                (true, false) => {
                    write_reply(&pinned.replies, *cell, self.values[*cell as usize % REPLY_CELLS]);
                }
            }
            if done {
                last = Some(*ring);
            }
            !done
        });
        self.last_reply = last.map(|ring| (ring, Instant::now())).or(self.last_reply);
        last.is_some()
    }

    /// Spins briefly on the ring of a kernel that makes one blocking request after another. A poll
    /// of the network can take microseconds, for which the next request would otherwise wait.
    fn spin_for_next_command(&mut self) {
        let Some((ring, since)) = self.last_reply else { return };
        let arrived = || self.shared.ring(ring).peek(self.next[ring]).is_some();
        while self.follows_quickly
            && self.pending.is_empty()
            && !arrived()
            && since.elapsed() < NEXT_COMMAND
        {
            std::hint::spin_loop();
        }
        if arrived() || since.elapsed() >= NEXT_COMMAND {
            (self.follows_quickly, self.last_reply) =
                (arrived() && since.elapsed() < 2 * NEXT_COMMAND, None);
        }
    }

    fn poll_rings(&mut self, engine: &mut Submitter<'_>) -> Result<Activity> {
        let mut worked = self.send_replies(engine);
        self.spin_for_next_command();
        worked |= self.helpers.as_mut().map_or(Ok(false), Helpers::poll)?;
        for ring in 0..RINGS {
            if self.shared.ring(ring).peek(self.next[ring]).is_some() {
                worked |= self.read(&self.shared.clone(), ring, engine)?;
            }
        }
        worked |= self.send_replies(engine);
        if worked {
            self.last_work = Some(Instant::now());
            return Ok(Activity::Worked);
        }
        if !self.pending.is_empty() || self.shared.inbox_busy() {
            return Ok(Activity::Expecting);
        }
        self.last_work.take_if(|last| last.elapsed() > EXPECT_MORE_FOR);
        Ok(match self.last_work {
            Some(_) => Activity::Expecting,
            None if self.shared.table.has_remote_pes() => Activity::Likely,
            None => Activity::Idle,
        })
    }
}

/// Writes the reply for one use of a cell. Each word holds half of `value` under a stamp that is
/// unique to this use, so the kernel can read the two in any order.
fn write_reply<const CELLS: usize>(cells: &[Pair; CELLS], used: u32, value: u64) {
    let stamp = u64::from((used | (CELLS as u32 - 1)).wrapping_add(1)) << 32;
    let [low, high] = &cells[used as usize % CELLS];
    low.store(stamp | value & 0xffff_ffff, Release);
    high.store(stamp | value >> 32, Release);
}

impl RequestSource for RingReader {
    fn poll(&mut self, engine: &mut Submitter<'_>) -> Result<Activity> {
        self.poll_rings(engine).inspect_err(|error| self.shared.fail(error))
    }

    fn outstanding(&self) -> String {
        const SHOWN: usize = 4;
        let mut waits = self.shared.waits();
        // A wait for the proxy is the result of something else, so the program's own come first.
        waits.sort_by_key(|wait| wait.address == 0);
        let mut lines: Vec<_> = waits.iter().take(SHOWN).map(ToString::to_string).collect();
        if waits.len() > SHOWN {
            lines.push(format!("at least {} more threads of kernels wait", waits.len() - SHOWN));
        }
        if !self.pending.is_empty() {
            lines.push(format!("{} requests of kernels have no answer yet", self.pending.len()));
        }
        let held = |ring: &usize| self.shared.ring(*ring).peek(self.next[*ring]).is_some();
        lines.extend((0..RINGS).filter(held).map(|ring| format!("ring {ring} waits for room")));
        lines.join("\n")
    }
}
