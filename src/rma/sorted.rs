//! A batch in a job of several nodes: it sorts its operations into a bucket for each PE, and a bucket
//! travels as one command.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::Ordering;

use bytemuck::{Pod, bytes_of, cast_slice, pod_read_unaligned};
use oxshmem_core::{Result, copy};
use oxshmem_proxy::{EACH_BYTES, Each, EachOp, INDEX_BYTES};

use super::batch::{Batch, Checked, Operation};
use super::rounds::{Records, Rounds};
use super::{Buckets, Context};

/// What a bucket for each PE takes together, unless that leaves each less than the least.
const BUCKETS_BYTES: usize = 1 << 20;
const LEAST_BUCKET: usize = 256;
/// A round has room for so many buckets for each PE. If it ended with the first that is full, a PE that
/// gets most operations would leave the others with short commands all the time.
const BUCKETS_IN_A_ROUND: usize = 2;
/// It polls after so many bytes of records or of results.
const POLL_AFTER: usize = 128 << 10;

thread_local!(static BUCKETS: Cell<Buckets> = Cell::default());

/// A batch that is being sorted. Each method needs its operations to have been checked, in the order of
/// their numbers, and their indices to fit 32 bits.
pub(super) struct Sorted<'a, V, R> {
    batch: Batch<'a, V, R>,
    buckets: Buckets,
    rounds: Rounds<'a, V, R>,
    /// How many records a bucket holds.
    each: usize,
    /// How many buckets this round has opened.
    opened: usize,
}

impl<'a, V: Pod, R: Pod> Sorted<'a, V, R> {
    const FETCHES: bool = Batch::<V, R>::FETCHES;
    const RECORD: usize = Rounds::<V, R>::RECORD;
    /// What an operation takes of a command or of its reply, whichever is more.
    const COST: usize = if Self::RECORD > size_of::<R>() { Self::RECORD } else { size_of::<R>() };

    pub fn new(batch: Batch<'a, V, R>) -> Self {
        let (pes, mut buckets) =
            (batch.ctx.ep.pes(), BUCKETS.try_with(Cell::take).unwrap_or_default());
        let capacity = (BUCKETS_BYTES / pes).clamp(LEAST_BUCKET, EACH_BYTES - 64) / 64 * 64;
        if buckets.pes() != pes {
            buckets = Buckets::new(pes, BUCKETS_IN_A_ROUND * capacity);
        }
        let each = capacity / Self::COST;
        let len = BUCKETS_IN_A_ROUND * pes * each;
        let mut rounds =
            Rounds::new(batch.ctx, Records { address: buckets.address(), len }, batch.results);
        if Self::FETCHES {
            rounds.begin(0);
        }
        Self { batch, buckets, rounds, each, opened: 0 }
    }

    /// Does all of `operations`. After a panic of theirs, as after a wrong one, all before it are done.
    #[inline]
    #[track_caller]
    pub unsafe fn run(
        mut self,
        operations: &mut Checked<impl Iterator<Item = (usize, V, usize)>>,
    ) -> Result<()> {
        let room = operations.room;
        operations.room = room.min(POLL_AFTER / Self::COST);
        let panicked = loop {
            // SAFETY: the caller's promise.
            match catch_unwind(AssertUnwindSafe(|| unsafe { self.sort_while_room(operations) })) {
                // SAFETY: likewise.
                Ok(Some(operation)) => unsafe { self.sort_into_new_bucket(operation) }?,
                Ok(None) if operations.count == operations.room && operations.count < room => {
                    self.batch.ctx.ep.proxy.catch_up();
                    self.rounds.take_complete();
                    operations.room = room.min(operations.count + POLL_AFTER / Self::COST);
                }
                ended => break ended.err(),
            }
        };
        // SAFETY: every operation that was counted has been sorted.
        unsafe { self.end_round(operations.count) }?;
        let _ = BUCKETS.try_with(|kept| kept.set(self.buckets));
        self.rounds.finish();
        panicked.map_or(Ok(()), |cause| resume_unwind(cause))
    }

    /// Issues the bucket in which `operation` has found no room, or ends the round.
    #[inline(never)]
    #[track_caller]
    unsafe fn sort_into_new_bucket(
        &mut self,
        operation @ (number, .., pe): Operation<V>,
    ) -> Result<()> {
        let (pes, bytes) = (self.buckets.pes(), self.each * Self::RECORD);
        // A shorter round has filled fewer buckets than there are PEs, so it has room for another.
        let is_long_enough = number - self.rounds.first() >= pes * self.each / 4 * 3;
        // SAFETY: the caller's promise.
        unsafe {
            if Self::FETCHES && is_long_enough {
                self.end_round(number)?;
                self.rounds.begin(number);
            } else if let records @ [_, ..] = self.buckets.filled(pe) {
                Self::issue(self.batch, records, &mut self.rounds, pe)?;
            }
            let index = if Self::FETCHES { self.opened } else { pe };
            assert!(index < BUCKETS_IN_A_ROUND * pes);
            self.buckets.open_in(pe, index * bytes..(index + 1) * bytes);
            self.opened += 1;
            let left = self.sort_while_room(&mut std::iter::once(operation));
            assert!(left.is_none(), "a record is smaller than a bucket");
        }
        Ok(())
    }

    /// Issues every bucket. They hold what is left of the operations before the number `next`.
    #[track_caller]
    unsafe fn end_round(&mut self, next: usize) -> Result<()> {
        self.opened = 0;
        // SAFETY: the caller's promise, and then all of the round has been issued.
        unsafe {
            self.buckets
                .drain(|pe, records| Self::issue(self.batch, records, &mut self.rounds, pe))?;
            if Self::FETCHES { self.rounds.end(next) } else { Ok(()) }
        }
    }

    /// Sorts operations into buckets until one finds its own closed or full, and gives that. It is a
    /// function that calls nothing, so that its loop stays in registers.
    #[inline(never)]
    unsafe fn sort_while_room(
        &mut self,
        operations: &mut impl Iterator<Item = Operation<V>>,
    ) -> Option<Operation<V>> {
        let places = self.rounds.places();
        let pack = move |&(number, index, operand, _): &Operation<V>, record: &mut [u8]| {
            record[..INDEX_BYTES].copy_from_slice(bytes_of(&(index as u32)));
            record[INDEX_BYTES..].copy_from_slice(bytes_of(&operand));
            if Self::FETCHES {
                // SAFETY: a round's buckets do not overlap, and it has a place for each of their records.
                unsafe { places.wrapping_add(number).write(record.as_ptr().addr() as u32) };
            }
        };
        self.buckets.sort(operations, |&(.., pe)| (pe, Self::RECORD), pack)
    }

    /// Carries out or sends the operations of one bucket of the current round.
    #[inline(never)]
    #[track_caller]
    unsafe fn issue(
        batch: Batch<'a, V, R>,
        records: &[u8],
        rounds: &mut Rounds<'_, V, R>,
        pe: usize,
    ) -> Result<()> {
        let (Context { ep, tracker }, results) = (batch.ctx, rounds.values(records));
        let base = batch.array.inline_base(pe);
        if base != 0 && matches!(batch.op, EachOp::Get(_)) {
            let from = std::ptr::with_exposed_provenance::<R>(base + batch.array.offset);
            for (number, index) in cast_slice::<u8, u32>(records).iter().enumerate() {
                // SAFETY: the element is mapped, any bits are an `R`, and the round has a value for it.
                unsafe { results.add(number).write(copy::read(from.add(*index as usize))) };
            }
            return Ok(());
        }
        if ep.placement.is_near(pe) {
            if Self::FETCHES && base == 0 {
                rounds.expect_quiet();
            }
            let operation = |(number, record): (usize, &[u8])| {
                let (index, operand) = record.split_at(INDEX_BYTES);
                (number, pod_read_unaligned::<u32>(index) as usize, pod_read_unaligned(operand), pe)
            };
            let operations = &mut records.chunks_exact(Self::RECORD).enumerate().map(operation);
            // SAFETY: the caller's promise, and the round has a value for each record.
            return unsafe { Batch { results, ..batch }.fetching_ahead(operations) };
        }
        let (array, each) = (batch.array.addr(), Each { op: batch.op, records });
        // SAFETY: the round has a value for each record, and keeps them until the reply has come.
        let submit =
            || unsafe { ep.proxy.submit_each((tracker.id, pe), array, each, results.cast()) };
        let reply =
            ep.wait_for(|| submit().transpose(), || format!("room to send a batch to PE {pe}"));
        tracker.dirty.store(true, Ordering::Release);
        reply.map(|reply| {
            if Self::FETCHES {
                rounds.expect_reply(reply, pe);
            }
        })
    }
}
