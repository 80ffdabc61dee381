//! An exchange as an iterator, which sends as it is asked for what has arrived.

use std::borrow::Borrow;
use std::collections::VecDeque;
use std::fmt;
use std::marker::PhantomData;
use std::ops::Range;

use oxshmem_core::Result;

use super::handle::{Channel, Waiter, post_and_push};
use super::item::{Item, push};
use crate::channel::{Content, Port, Step};
use crate::rma::Buckets;

/// The iterator of [`Channel::deliver`]. Each item comes with the PE that sent it.
#[must_use = "nothing is sent, and the other PEs wait, until it has been run to its end"]
pub struct Deliveries<'a, T: ?Sized, I> {
    port: &'a mut Port,
    buckets: &'a mut Buckets,
    waiter: Waiter<'a>,
    /// `None` once all have been posted.
    items: Option<I>,
    /// Copies of the runs that the last look at the rings found, and each one's sender and unread part.
    bytes: Vec<u128>,
    runs: VecDeque<(usize, Range<usize>)>,
    /// The PE that was posted to last, if it has not had room since.
    full: Option<usize>,
    is_over: bool,
    marker: PhantomData<fn(&T)>,
}

impl<T: Item + ?Sized> Channel<'_, T> {
    /// **Collective.** Sends each `(item, pe)` of `items`, and gives an iterator over what any PE sends to
    /// this one. Sending happens as the iterator runs, so every PE must run it to its end, and not wait for
    /// another PE in any other way meanwhile. Other PEs may call [`exchange`](Self::exchange) instead.
    #[track_caller]
    pub fn deliver<B: Borrow<T>, I: IntoIterator<Item = (B, usize)>>(
        &mut self,
        items: I,
    ) -> Result<Deliveries<'_, T, I::IntoIter>> {
        self.port.begin(Content::ITEMS)?;
        Ok(Deliveries {
            port: &mut self.port,
            buckets: &mut self.buckets,
            waiter: Waiter::new(&self.memory, &self.name),
            items: Some(items.into_iter()),
            bytes: Vec::new(),
            runs: VecDeque::new(),
            full: None,
            is_over: false,
            marker: PhantomData,
        })
    }
}

impl<T: Item + ?Sized, B: Borrow<T>, I: Iterator<Item = (B, usize)>> Deliveries<'_, T, I> {
    /// Sends items until one finds its bucket full, or there are no more.
    fn send(&mut self) -> Result<()> {
        let outbox = &mut self.port.outbox;
        let Some(items) = &mut self.items else { return Ok(()) };
        if let Some((item, pe)) = items.find(|(item, pe)| !push(self.buckets, item.borrow(), *pe)) {
            self.full = Some(pe);
            return post_and_push((self.buckets, outbox), Content::ITEMS, item.borrow(), pe);
        }
        self.items = None;
        self.buckets.drain(|pe, run| outbox.post(Content::ITEMS, run, pe))
    }

    /// One attempt to receive, or else to get on. It ends the wait if either has succeeded.
    fn step(&mut self) -> Result<Step> {
        if self.full.take_if(|pe| self.port.outbox.has_room(*pe)).is_some() {
            return Ok(Step::Ended);
        }
        let was_due = self.port.outbox.is_due_to_receive();
        let moved = self.port.serve(&mut |run, _| {
            let start = size_of_val(&self.bytes[..]);
            let part = start..start + run.bytes.len();
            self.bytes.resize(part.end.div_ceil(size_of::<u128>()), 0);
            bytemuck::cast_slice_mut(&mut self.bytes)[part.clone()].copy_from_slice(run.bytes);
            self.runs.push_back((run.from, part));
            Ok(())
        })?;
        if !self.runs.is_empty() {
            return Ok(Step::Ended);
        }
        if moved || was_due || self.items.is_some() {
            return Ok(Step::moved_if(moved || was_due));
        }
        self.port.finish().inspect(|step| self.is_over = *step == Step::Ended)
    }

    /// Goes on until something has arrived, or the exchange is over.
    #[inline(never)]
    fn refill(&mut self) -> Result<()> {
        self.bytes.clear();
        while self.runs.is_empty() && !self.is_over {
            if self.full.is_none() && self.items.is_some() {
                self.send()?;
            } else {
                let waiter = self.waiter;
                waiter.until(self.full, || self.step())?;
            }
        }
        Ok(())
    }
}

impl<T: Item + ?Sized, B: Borrow<T>, I: Iterator<Item = (B, usize)>> Iterator
    for Deliveries<'_, T, I>
{
    type Item = Result<(T::Owned, usize)>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        if self.runs.is_empty()
            && let Err(error) = self.refill()
        {
            self.is_over = true;
            return Some(Err(error));
        }
        let (from, unread) = self.runs.front_mut()?;
        let (from, mut run) = (*from, &bytemuck::cast_slice(&self.bytes)[unread.clone()]);
        let item = T::unpack(&mut run).expect("a run is whole items").to_owned();
        unread.start = unread.end - run.len();
        if run.is_empty() {
            self.runs.pop_front();
        }
        Some(Ok((item, from)))
    }
}

impl<T: ?Sized, I> fmt::Debug for Deliveries<'_, T, I> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Deliveries").finish_non_exhaustive()
    }
}
