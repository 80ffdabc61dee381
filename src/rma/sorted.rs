//! A batch in a job of several nodes: it sorts its operations into a bucket for each PE, and a bucket
//! travels as one command.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::Ordering;

use bytemuck::{Pod, bytes_of, cast_slice, pod_read_unaligned};
use oxshmem_core::{Result, copy};
use oxshmem_proxy::{EACH_BYTES, Each, EachOp, INDEX_BYTES};

use super::rounds::{Records, Rounds};
use super::scatter::{Batch, Checked, Operation};
use super::{Buckets, Context};

/// What a bucket for each PE takes together, unless that leaves each less than the least.
const BUCKETS_BYTES: usize = 1 << 20;
const LEAST_BUCKET: usize = 256;
/// A round has so many buckets for each PE. With one, a PE that gets most operations would end every
/// round, and the others would get short commands all the time.
const BUCKETS_IN_A_ROUND: usize = 2;
/// It polls after so many bytes of records or of results.
const POLL_AFTER: usize = 128 << 10;

thread_local!(static BUCKETS: Cell<Buckets> = Cell::default());

/// Each method needs its operations to have been checked, and their indices to fit 32 bits.
impl<V: Pod, R: Pod> Batch<'_, V, R> {
    const RECORD: usize = INDEX_BYTES + size_of::<V>();
    /// What an operation takes of a command or of its reply, whichever is more.
    const COST: usize = if Self::RECORD > size_of::<R>() { Self::RECORD } else { size_of::<R>() };

    #[inline]
    #[track_caller]
    pub unsafe fn in_buckets(
        &self,
        operations: &mut Checked<impl Iterator<Item = (usize, V, usize)>>,
    ) -> Result<()> {
        let (ep, mut buckets) = (self.ctx.ep, BUCKETS.try_with(Cell::take).unwrap_or_default());
        let capacity = (BUCKETS_BYTES / ep.pes()).clamp(LEAST_BUCKET, EACH_BYTES - 64) / 64 * 64;
        if buckets.pes() != ep.pes() {
            buckets = Buckets::new(ep.pes(), BUCKETS_IN_A_ROUND * capacity);
        }
        let (each, most_opened) = (capacity / Self::COST, BUCKETS_IN_A_ROUND * ep.pes());
        let len = if Self::FETCHES { most_opened * each } else { 0 };
        let mut rounds =
            Rounds::new(self.ctx, Records { address: buckets.address(), len }, self.results);
        let (room, mut opened, mut panicked) = (operations.room, 0, None);
        rounds.begin(0);
        // SAFETY: the caller's promise. No two buckets of a round overlap, so it has at most `len`
        // operations, and it ends only once all of them have been issued.
        unsafe {
            loop {
                operations.room = room.min(operations.count + POLL_AFTER / Self::COST);
                // After a panic of the iterator, as after an error, all before it is done.
                while let Some(operation @ (number, .., pe)) =
                    catch_unwind(AssertUnwindSafe(|| {
                        Self::sort_while_room(&mut buckets, rounds.places(), operations)
                    }))
                    .unwrap_or_else(|cause| panicked.replace(cause).and(None))
                {
                    if Self::FETCHES && opened == most_opened {
                        buckets.drain(|pe, records| self.issue(records, &mut rounds, pe))?;
                        rounds.end(number)?;
                        rounds.begin(number);
                        opened = 0;
                    } else if let records @ [_, ..] = buckets.filled(pe) {
                        self.issue(records, &mut rounds, pe)?;
                    }
                    let start = if Self::FETCHES { opened } else { pe } * each * Self::RECORD;
                    buckets.open_in(pe, start..start + each * Self::RECORD);
                    opened += 1;
                    let again = &mut std::iter::once(operation);
                    let left = Self::sort_while_room(&mut buckets, rounds.places(), again);
                    assert!(left.is_none(), "a record is smaller than a bucket");
                }
                if operations.count < operations.room || operations.count == room {
                    break;
                }
                ep.proxy.catch_up();
                rounds.take_complete();
            }
            buckets.drain(|pe, records| self.issue(records, &mut rounds, pe))?;
            if Self::FETCHES {
                rounds.end(operations.count)?;
            }
        }
        let _ = BUCKETS.try_with(|kept| kept.set(buckets));
        rounds.finish();
        panicked.map_or(Ok(()), |cause| resume_unwind(cause))
    }

    /// Sorts operations into buckets until one finds its own closed or full, and gives that. It is a
    /// function that calls nothing, so that its loop stays in registers.
    ///
    /// # Safety
    /// If the batch fetches, `places` is writable at the number of each operation that finds room.
    #[inline(never)]
    unsafe fn sort_while_room(
        buckets: &mut Buckets,
        places: *mut u32,
        operations: &mut impl Iterator<Item = Operation<V>>,
    ) -> Option<Operation<V>> {
        let pack = move |&(number, index, operand, _): &Operation<V>, record: &mut [u8]| {
            record[..INDEX_BYTES].copy_from_slice(bytes_of(&(index as u32)));
            record[INDEX_BYTES..].copy_from_slice(bytes_of(&operand));
            if Self::FETCHES {
                // SAFETY: the caller's promise.
                unsafe { places.wrapping_add(number).write(record.as_ptr().addr() as u32) };
            }
        };
        buckets.sort(operations, |&(.., pe)| (pe, Self::RECORD), pack)
    }

    /// Carries out or sends the operations of one bucket of the current round.
    #[inline(never)]
    #[track_caller]
    unsafe fn issue(&self, records: &[u8], rounds: &mut Rounds<'_, V, R>, pe: usize) -> Result<()> {
        let (Context { ep, tracker }, results) = (self.ctx, rounds.values(records));
        let base = self.array.inline_base(pe);
        if base != 0 && matches!(self.op, EachOp::Get(_)) {
            let from = std::ptr::with_exposed_provenance::<R>(base + self.array.offset);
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
            return unsafe { Self { results, ..*self }.fetching_ahead(operations) };
        }
        let (array, each) = (self.array.addr(), Each { op: self.op, records });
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
