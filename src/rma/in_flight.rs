//! The commands that a batch has sent to other nodes, and the sorting of their replies into its results.

use std::collections::VecDeque;
use std::sync::atomic::Ordering;

use bytemuck::Pod;
use oxshmem_core::Result;
use oxshmem_core::segment::Addr;
use oxshmem_proxy::{Each, EachOp, Ticket};

use super::Context;

/// The most bytes of results that a batch waits for at once.
const MOST_AWAITED: usize = 4 << 20;

/// What one command fetches, and the number of the result for each value.
struct Fetch<R> {
    values: Vec<R>,
    numbers: Vec<u32>,
}

/// Stores each value in the result that has its number. Like [`Buckets::sort`](super::Buckets::sort), it
/// loads the next before it stores one.
///
/// # Safety
/// Those results are writable.
#[inline(always)]
pub(super) unsafe fn store_results<R>(results: *mut R, values: impl Iterator<Item = (u32, R)>) {
    // SAFETY: the caller's promise.
    let store = |(number, value): (u32, R)| unsafe { results.add(number as usize).write(value) };
    let last = values.reduce(|held, next| {
        store(held);
        next
    });
    last.map(store);
}

/// Dropping it waits for the replies, which the proxy writes into its buffers.
pub(super) struct InFlight<'a, R: Pod> {
    ctx: Context<'a>,
    array: Addr,
    op: EachOp,
    results: *mut R,
    /// Oldest first, each with its PE.
    awaited: VecDeque<(Ticket, usize, Fetch<R>)>,
    awaited_bytes: usize,
    /// Buffers to use again.
    spare: Vec<Fetch<R>>,
    records: Vec<u32>,
}

impl<'a, R: Pod> InFlight<'a, R> {
    pub fn new(ctx: Context<'a>, array: Addr, op: EachOp, results: *mut R) -> Self {
        let (awaited, spare, records) = Default::default();
        Self { ctx, array, op, results, awaited, awaited_bytes: 0, spare, records }
    }

    /// Sends records that fetch nothing.
    #[track_caller]
    pub fn send(&self, records: &[u8], pe: usize) -> Result<()> {
        // SAFETY: nothing is fetched.
        unsafe { self.submit(records, std::ptr::null_mut(), pe) }.map(drop)
    }

    /// Sends the records that `fill` writes, one for each of `numbers`.
    ///
    /// # Safety
    /// The results with these numbers are writable while this lives.
    #[track_caller]
    pub unsafe fn fetch(
        &mut self,
        numbers: impl Iterator<Item = u32>,
        fill: impl FnOnce(&mut [u32]),
        pe: usize,
    ) -> Result<()> {
        while self.awaited_bytes > MOST_AWAITED {
            self.take_oldest();
        }
        let mut fetch =
            self.spare.pop().unwrap_or(Fetch { values: Vec::new(), numbers: Vec::new() });
        fetch.numbers.clear();
        fetch.numbers.extend(numbers);
        fetch.values.resize(fetch.numbers.len(), R::zeroed());
        self.records.resize(fetch.numbers.len() * self.op.record_bytes() / size_of::<u32>(), 0);
        fill(&mut self.records);
        // SAFETY: the values are kept, and not touched, until the ticket is done.
        let ticket = unsafe {
            self.submit(bytemuck::cast_slice(&self.records), fetch.values.as_mut_ptr().cast(), pe)
        }?;
        self.awaited_bytes += fetch.numbers.len() * size_of::<R>();
        self.awaited.push_back((ticket, pe, fetch));
        Ok(())
    }

    /// # Safety
    /// `values` is valid for what the records fetch until the ticket is done.
    #[track_caller]
    unsafe fn submit(&self, records: &[u8], values: *mut u8, pe: usize) -> Result<Ticket> {
        let (Context { ep, tracker }, each) = (self.ctx, Each { op: self.op, records });
        // SAFETY: the caller's promise.
        let submit = || unsafe { ep.proxy.submit_each((tracker.id, pe), self.array, each, values) };
        let ticket =
            ep.wait_for(|| submit().transpose(), || format!("room to send a batch to PE {pe}"));
        tracker.dirty.store(true, Ordering::Release);
        ticket
    }

    /// Sends what is waiting, serves the other PEs, and takes in the replies that have come.
    pub fn poll(&mut self) {
        let ep = self.ctx.ep;
        ep.proxy.catch_up();
        while self.awaited.front().is_some_and(|(ticket, ..)| ep.proxy.is_done(ticket)) {
            self.take_oldest();
        }
    }

    /// Waits for every reply.
    #[track_caller]
    pub fn finish(&mut self) {
        while !self.awaited.is_empty() {
            self.take_oldest();
        }
    }

    #[track_caller]
    fn take_oldest(&mut self) {
        let Some((ticket, pe, _)) = self.awaited.front() else { return };
        self.ctx.ep.complete(ticket, || format!("the results of a batch from PE {pe}"));
        let (_, _, fetch) = self.awaited.pop_front().expect("it has a front");
        let values = fetch.numbers.iter().copied().zip(fetch.values.iter().copied());
        // SAFETY: `fetch` was promised this.
        unsafe { store_results(self.results, values) };
        self.awaited_bytes -= fetch.numbers.len() * size_of::<R>();
        self.spare.push(fetch);
    }
}

impl<R: Pod> Drop for InFlight<'_, R> {
    fn drop(&mut self) {
        self.finish();
    }
}
