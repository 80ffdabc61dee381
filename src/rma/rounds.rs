//! Brings the results of a sorted batch back into the order of its operations.
//!
//! A batch that fetches goes in *rounds*. Each record of a round has its own place in the buckets' memory,
//! and its value arrives in the same place of the round's values. Once all have arrived, one pass in the
//! operations' order copies them to the results. Replies stored as they came would each miss the cache.

use std::cell::Cell;
use std::collections::VecDeque;
use std::marker::PhantomData;

use oxshmem_core::Result;
use oxshmem_proxy::{INDEX_BYTES, Ticket};

use super::Context;

/// Rounds end without waiting until their values take so many bytes.
const MOST_AWAITED: usize = 4 << 20;
/// It polls after storing so many results.
const BETWEEN_POLLS: usize = 32 << 10;
/// How many rounds' buffers a thread keeps for its next batch.
const KEPT: usize = 2;

thread_local!(static SPARE: Cell<Vec<Round>> = Cell::default());

/// It is aligned for any value that fits in it.
#[repr(align(64))]
struct Line(#[expect(dead_code, reason = "it only takes room")] [u8; 64]);

/// Only the capacity of its first two vectors is used.
#[derive(Default)]
struct Round {
    /// For each operation, the low bits of its record's address.
    places: Vec<u32>,
    values: Vec<Line>,
    /// The numbers of its operations.
    numbers: std::ops::Range<usize>,
    /// The replies that it waits for, each with its PE.
    replies: Vec<(Ticket, usize)>,
    /// Whether it has operations within the node that only a quiet completes.
    needs_quiet: bool,
}

/// The buckets' memory, as a batch uses it.
#[derive(Clone, Copy)]
pub(super) struct Records {
    pub address: usize,
    /// How many it holds.
    pub len: usize,
}

/// The rounds of a batch whose records are an index and a `V`, and whose results are `R`. Dropping it
/// waits for all that writes into its buffers.
pub(super) struct Rounds<'a, V, R> {
    ctx: Context<'a>,
    records: Records,
    results: *mut R,
    current: Round,
    /// Oldest first.
    awaited: VecDeque<Round>,
    spare: Vec<Round>,
    marker: PhantomData<V>,
}

impl<'a, V, R> Rounds<'a, V, R> {
    pub const RECORD: usize = INDEX_BYTES + size_of::<V>();

    pub fn new(ctx: Context<'a>, records: Records, results: *mut R) -> Self {
        let spare = SPARE.try_with(Cell::take).unwrap_or_default();
        let (current, awaited, marker) = Default::default();
        Self { ctx, records, results, current, awaited, spare, marker }
    }

    /// Begins a round with the operation `first`. Any earlier one has ended.
    pub fn begin(&mut self, first: usize) {
        let mut round = self.spare.pop().unwrap_or_default();
        round.places.reserve_exact(self.records.len);
        round.values.reserve_exact(self.round_bytes().div_ceil(size_of::<Line>()));
        self.current = Round { numbers: first..first, ..round };
    }

    fn round_bytes(&self) -> usize {
        self.records.len * size_of::<R>()
    }

    /// The number of this round's first operation.
    pub fn first(&self) -> usize {
        self.current.numbers.start
    }

    /// Where each operation of this round, by its number, writes the low bits of its record's address.
    pub fn places(&mut self) -> *mut u32 {
        self.current.places.as_mut_ptr().wrapping_sub(self.current.numbers.start)
    }

    /// Where the values of these records of this round go.
    pub fn values(&mut self, records: &[u8]) -> *mut R {
        let index = (records.as_ptr().addr() - self.records.address) / Self::RECORD;
        self.current.values.as_mut_ptr().cast::<R>().wrapping_add(index)
    }

    /// Some of this round's values are there when `reply` from `pe` is done.
    pub fn expect_reply(&mut self, reply: Ticket, pe: usize) {
        self.current.replies.push((reply, pe));
    }

    /// Some are there after a quiet.
    pub fn expect_quiet(&mut self) {
        self.current.needs_quiet = true;
    }

    /// Ends this round before the operation `next`.
    ///
    /// # Safety
    /// Each of its operations has written its place, and its value is there or expected. Its result is
    /// writable while this lives.
    #[track_caller]
    pub unsafe fn end(&mut self, next: usize) -> Result<()> {
        if self.current.needs_quiet {
            self.ctx.quiet()?;
            self.current.needs_quiet = false;
        }
        self.current.numbers.end = next;
        self.awaited.push_back(std::mem::take(&mut self.current));
        while self.awaited.len() > (MOST_AWAITED / self.round_bytes()).max(1) {
            self.take_oldest();
        }
        Ok(())
    }

    /// Stores the results of the rounds whose replies have all come.
    pub fn take_complete(&mut self) {
        let proxy = &self.ctx.ep.proxy;
        let is_complete = |round: &Round| round.replies.iter().all(|(it, _)| proxy.is_done(it));
        while self.awaited.front().is_some_and(is_complete) {
            self.take_oldest();
        }
    }

    /// Waits for every round that has ended.
    #[track_caller]
    pub fn finish(&mut self) {
        while !self.awaited.is_empty() {
            self.take_oldest();
        }
    }

    #[track_caller]
    fn take_oldest(&mut self) {
        let Some(round) = self.awaited.front() else { return };
        round.wait(self.ctx);
        let mut round = self.awaited.pop_front().expect("it has a front");
        let (places, values) = (round.places.as_ptr(), round.values.as_ptr().cast::<R>());
        let (start, results) = (self.records.address as u32, self.results);
        let (first, end) = (round.numbers.start, round.numbers.end);
        for part in (first..end).step_by(BETWEEN_POLLS) {
            if part > first {
                self.ctx.ep.proxy.catch_up();
            }
            for number in part..end.min(part + BETWEEN_POLLS) {
                // SAFETY: `end` was promised these, and the values have arrived.
                unsafe {
                    let offset = places.add(number - first).read().wrapping_sub(start) as usize;
                    results.add(number).write(values.add(offset / Self::RECORD).read());
                }
            }
        }
        round.replies.clear();
        self.spare.push(round);
    }
}

impl Round {
    #[track_caller]
    fn wait(&self, ctx: Context<'_>) {
        for (reply, pe) in &self.replies {
            ctx.ep.complete(reply, || format!("the results of a batch from PE {pe}"));
        }
    }
}

impl<V, R> Drop for Rounds<'_, V, R> {
    fn drop(&mut self) {
        self.finish();
        self.current.wait(self.ctx);
        if self.current.needs_quiet {
            // A quiet fails only once the proxy is gone, and then nothing touches the values.
            let _ = self.ctx.quiet();
        }
        self.spare.truncate(KEPT);
        let _ = SPARE.try_with(|kept| kept.set(std::mem::take(&mut self.spare)));
    }
}
