//! Turns the commands of kernels into the engine's operations, and answers those that are done.

use std::sync::Arc;
use std::sync::atomic::Ordering::Release;
use std::time::{Duration, Instant};

use oxshmem_core::Result;

use super::command::{Command, Request, word_put};
use super::helpers::Helpers;
use super::layout::{Pair, REPLY_CELLS, RING_SLOTS, RINGS, STAGING_CELLS};
use super::service::{Shared, channel};
use crate::op::{Local, Op, Ticket};
use crate::seam::{Activity, Requests, Source};

/// How many commands are read before their slots are given back.
const BATCH: u64 = 256;
/// How long after a command the proxy thread goes without naps.
const AWAKE: Duration = Duration::from_millis(20);

/// How long a kernel that was waiting only for an answer takes to ask again.
const NEXT_QUESTION: Duration = Duration::from_micros(6);

/// A cell whose kernel waits for a ticket.
struct Pending {
    ticket: Ticket,
    ring: usize,
    cell: u32,
    staged: bool,
}

pub struct Rings {
    shared: Arc<Shared>,
    helpers: Option<Helpers>,
    next: [u64; RINGS],
    pending: Vec<Pending>,
    /// For each reply cell, where the engine leaves its value.
    values: Box<[u64; REPLY_CELLS]>,
    last_work: Option<Instant>,
    /// The ring that had the last answer and when, until its next command.
    answered: Option<(usize, Instant)>,
    /// Whether that command came at once the last time.
    quick: bool,
}

impl Rings {
    pub fn new(shared: Arc<Shared>, helpers: Option<Helpers>) -> Self {
        let values = Box::new([0; REPLY_CELLS]);
        let (next, pending) = ([0; RINGS], Vec::new());
        Self {
            shared,
            helpers,
            next,
            pending,
            values,
            last_work: None,
            answered: None,
            quick: false,
        }
    }

    /// Reads at most one lap of a ring, and gives whether it took any command.
    fn read(&mut self, shared: &Shared, ring: usize, engine: &mut Requests<'_>) -> Result<bool> {
        let (slots, first) = (shared.ring(ring), self.next[ring]);
        let mut next = first;
        while let Some(words) = slots.peek(next).filter(|_| next - first < RING_SLOTS as u64) {
            let command = Command::decode(words)?;
            if !self.start(shared, ring, command, engine)? {
                break;
            }
            next += 1;
            // Kernels send little else than runs of words, which need none of that.
            if word_put(words, command.pe).is_some() {
                let run = (next..next.next_multiple_of(BATCH))
                    .map_while(|ticket| word_put(slots.peek(ticket)?, command.pe));
                next +=
                    engine.put_words(channel(ring), command.pe, command.at.segment(), run) as u64;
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

    /// Gives `false` if the engine has no room for it yet.
    #[inline(always)]
    fn start(
        &mut self,
        shared: &Shared,
        ring: usize,
        Command { mut request, at, pe, cell, fence_first }: Command,
        engine: &mut Requests<'_>,
    ) -> Result<bool> {
        let channel = channel(ring);
        if fence_first {
            engine.fence(channel);
        }
        let staged = matches!(request, Request::Staged { .. });
        let mut value = || {
            let value = &mut self.values[cell? as usize % REPLY_CELLS];
            *value = 0;
            Some(std::ptr::from_mut(value).cast::<u8>())
        };
        let transfer = |put, local, len| match put {
            true => Op::Put { to: at, from: local, len },
            false => Op::Get { to: local, from: at, len },
        };
        // SAFETY: the local memory is an inline put's data, which `submit` copies, or a cell or a
        // checked part of the heap, which outlive the engine's work.
        let mut submit = |op: Op| unsafe { engine.submit(channel, pe, &op) };
        let ticket = match request {
            Request::PutInline { ref mut data, len } => {
                submit(transfer(true, Local::host(data.as_mut_ptr().cast()), len))?
            }
            Request::GetInline { len } => {
                let to = value().expect("a get without a cell is refused");
                submit(transfer(false, Local::host(to), len))?
            }
            Request::Staged { put, len } => {
                let staging = &shared.pinned().staging[cell.unwrap_or(0) as usize % STAGING_CELLS];
                submit(transfer(put, Local::host(staging.get().cast()), len))?
            }
            Request::Heap { put, local, len } => {
                submit(transfer(put, shared.table.own_gpu_range(local, len)?, len))?
            }
            Request::Atomic(amo) => submit(Op::Atomic { at, amo, result: value() })?,
            Request::Fence => {
                engine.fence(channel);
                Some(Ticket::DONE)
            }
            Request::Quiet { all } => {
                Some(engine.quiet(Some(channel), Some(&[pe][..]).filter(|_| !all))?)
            }
            Request::Check(access) => {
                shared.table.judge(access)?;
                Some(Ticket::DONE)
            }
        };
        let Some(ticket) = ticket else { return Ok(false) };
        if let Some(cell) = cell {
            self.pending.push(Pending { ticket, ring, cell, staged });
        }
        Ok(true)
    }

    /// Answers what is done, and gives whether there was any.
    fn answer(&mut self, engine: &Requests<'_>) -> bool {
        let (pinned, mut last) = (self.shared.pinned(), None);
        self.pending.retain(|Pending { ticket, ring, cell, staged }| {
            let done = engine.is_done(ticket);
            match (done, staged) {
                (false, _) => {}
                (true, true) => stamp(&pinned.staged, *cell, 0),
                (true, false) => {
                    stamp(&pinned.replies, *cell, self.values[*cell as usize % REPLY_CELLS]);
                }
            }
            if done {
                last = Some(*ring);
            }
            !done
        });
        self.answered = last.map(|ring| (ring, Instant::now())).or(self.answered);
        last.is_some()
    }

    /// Watches the ring of a kernel that asks one question after another. A poll of MPI takes microseconds
    /// on some networks, for which the next question would wait.
    fn await_question(&mut self) {
        let Some((ring, since)) = self.answered else { return };
        let asked = || self.shared.ring(ring).peek(self.next[ring]).is_some();
        while self.quick && self.pending.is_empty() && !asked() && since.elapsed() < NEXT_QUESTION {
            std::hint::spin_loop();
        }
        if asked() || since.elapsed() >= NEXT_QUESTION {
            (self.quick, self.answered) = (asked() && since.elapsed() < 2 * NEXT_QUESTION, None);
        }
    }

    fn turn(&mut self, engine: &mut Requests<'_>) -> Result<Activity> {
        let mut worked = self.answer(engine);
        self.await_question();
        worked |= self.helpers.as_mut().map_or(Ok(false), Helpers::turn)?;
        for ring in 0..RINGS {
            if self.shared.ring(ring).peek(self.next[ring]).is_some() {
                worked |= self.read(&self.shared.clone(), ring, engine)?;
            }
        }
        worked |= self.answer(engine);
        if worked {
            self.last_work = Some(Instant::now());
            return Ok(Activity::Worked);
        }
        if !self.pending.is_empty() || self.shared.inbox_busy() {
            return Ok(Activity::Awake);
        }
        self.last_work.take_if(|last| last.elapsed() > AWAKE);
        Ok(if self.last_work.is_some() { Activity::Awake } else { Activity::Idle })
    }
}

/// Answers one use of a cell. Each word holds half of `value`, and proves itself by the stamp.
fn stamp<const CELLS: usize>(cells: &[Pair; CELLS], used: u32, value: u64) {
    let stamp = u64::from((used | (CELLS as u32 - 1)).wrapping_add(1)) << 32;
    let [low, high] = &cells[used as usize % CELLS];
    low.store(stamp | value & 0xffff_ffff, Release);
    high.store(stamp | value >> 32, Release);
}

impl Source for Rings {
    fn poll(&mut self, engine: &mut Requests<'_>) -> Result<Activity> {
        self.turn(engine).inspect_err(|error| self.shared.fail(error))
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
