//! An exchange with a handler, in which any number of threads send.
//!
//! Each sender fills buckets of its own. With a full one it tries for the [`Receiver`], which one thread
//! at a time drives. If another has that, it leaves the run in a queue without waiting.

use std::borrow::Borrow;
use std::fmt;
use std::marker::PhantomData;
use std::sync::mpsc::{self, SyncSender, TrySendError};

use oxshmem_core::Result;
use parking_lot::Mutex;

use super::handle::{Channel, Waiter, post_and_push};
use super::item::{Item, push, push_while_room, spill};
use crate::channel::{Content, Outbox, Port, Run, Step};
use crate::rma::Buckets;

/// How many runs may wait for the receiver.
const QUEUED_RUNS: usize = 32;

/// A run and its PE.
type Queued = (Vec<u8>, usize);
type Handler<'a> = dyn FnMut(Run<'_>, &mut Buckets, &mut Outbox) -> Result<()> + Send + 'a;

/// The port with its handler.
struct Receiver<'a> {
    port: &'a mut Port,
    handler: &'a mut Handler<'a>,
    /// What the handler has sent.
    buckets: &'a mut Buckets,
    queue: mpsc::Receiver<Queued>,
    /// The run taken from the queue that has found no room yet.
    next: Option<Queued>,
}

impl Receiver<'_> {
    /// Gives whether anything moved.
    fn serve(&mut self) -> Result<bool> {
        self.port.serve(&mut |run, outbox| (self.handler)(run, self.buckets, outbox))
    }

    /// Posts queued runs, and then `last`, while there is room. If any is left, it receives instead.
    fn post(&mut self, last: Option<(&[u8], usize)>) -> Result<Step> {
        let (outbox, mut moved) = (&mut self.port.outbox, false);
        while let Some((run, pe)) = self.next.take().or_else(|| self.queue.try_recv().ok()) {
            if !outbox.has_room(pe) {
                self.next = Some((run, pe));
                break;
            }
            outbox.post(Content::ITEMS, &run, pe)?;
            moved = true;
        }
        match last {
            _ if self.next.is_some() => {}
            Some((_, pe)) if !outbox.has_room(pe) => {}
            Some((run, pe)) => return outbox.post(Content::ITEMS, run, pe).map(|()| Step::Ended),
            None => return Ok(Step::Ended),
        }
        moved |= outbox.is_due_to_receive();
        Ok(Step::moved_if(self.serve()? | moved))
    }

    fn post_handlers_items(&mut self) -> Result<()> {
        self.buckets.drain(|pe, run| self.port.outbox.post(Content::ITEMS, run, pe))
    }

    fn finish(&mut self) -> Result<Step> {
        if self.serve()? {
            return Ok(Step::Moved);
        }
        self.post_handlers_items()?;
        self.port.finish()
    }
}

/// What the senders of one exchange share.
struct Shared<'a> {
    receiver: Mutex<Receiver<'a>>,
    queue: SyncSender<Queued>,
    /// The buckets of senders that have been dropped, with the items that they left.
    spare: Mutex<&'a mut Vec<Buckets>>,
    payload: usize,
    waiter: Waiter<'a>,
}

impl Shared<'_> {
    fn post(&self, run: &[u8], pe: usize) -> Result<()> {
        let mut copy = None;
        self.waiter.until(Some(pe), || {
            if let Some(mut receiver) = self.receiver.try_lock() {
                return receiver.post(Some((run, pe)));
            }
            match self.queue.try_send(copy.take().unwrap_or_else(|| (run.to_vec(), pe))) {
                Ok(()) => Ok(Step::Ended),
                Err(TrySendError::Full(back) | TrySendError::Disconnected(back)) => {
                    copy = Some(back);
                    Ok(Step::Waiting)
                }
            }
        })
    }

    /// Posts the runs in the queue.
    fn empty_queue(&self) -> Result<()> {
        self.waiter.until(None, || {
            self.receiver.try_lock().map_or(Ok(Step::Waiting), |mut receiver| receiver.post(None))
        })
    }
}

/// Sends items during a [`Channel::exchange`]. Each thread uses its own clone.
pub struct Sender<'a, T: ?Sized> {
    /// There are none until its first item, since a thread pool makes many clones that send nothing.
    buckets: Buckets,
    shared: &'a Shared<'a>,
    marker: PhantomData<fn(&T)>,
}

impl<T: Item + ?Sized> Sender<'_, T> {
    /// Sends `item` to `pe`. It may wait for room, and may run this PE's handler. The item leaves with
    /// others for that PE, at the latest when the exchange ends.
    #[inline(always)]
    pub fn send(&mut self, item: &T, pe: usize) -> Result<()> {
        if !push(&mut self.buckets, item, pe) {
            self.send_slowly(item, pe)?;
        }
        Ok(())
    }

    /// Does [`send`](Self::send) for each `(item, pe)`, which on some processors is faster than a loop.
    /// At an error it stops, having sent all before.
    pub fn send_each(
        &mut self,
        items: impl IntoIterator<Item = (impl Borrow<T>, usize)>,
    ) -> Result<()> {
        let mut items = items.into_iter();
        while let Some((item, pe)) = push_while_room(&mut self.buckets, &mut items) {
            self.send_slowly(item.borrow(), pe)?;
        }
        Ok(())
    }

    #[cold]
    #[inline(never)]
    fn send_slowly(&mut self, item: &T, pe: usize) -> Result<()> {
        let Shared { spare, payload, waiter: Waiter { ep, .. }, .. } = self.shared;
        ep.check_pe(pe)?;
        if self.buckets.pes() == 0 {
            let used = spare.lock().pop();
            self.buckets = used.unwrap_or_else(|| Buckets::new(ep.pes(), *payload));
            return self.send(item, pe);
        }
        spill(&mut self.buckets, item, pe, |run| self.shared.post(run, pe))
    }

    /// Sends this sender's items, and the handler's, without waiting for more, and handles what has
    /// arrived. A PE that computes for long between sends calls it so as not to hold up the others.
    pub fn flush(&mut self) -> Result<()> {
        self.buckets.drain(|pe, run| self.shared.post(run, pe))?;
        self.shared.empty_queue()?;
        self.shared.waiter.ep.progress();
        let mut receiver = self.shared.receiver.lock();
        receiver.serve()?;
        receiver.post_handlers_items()?;
        receiver.port.outbox.flush().map(drop)
    }
}

impl<T: ?Sized> Clone for Sender<'_, T> {
    fn clone(&self) -> Self {
        Self { buckets: Buckets::default(), shared: self.shared, marker: PhantomData }
    }
}

/// It waits for nothing: a later sender, or the end of the exchange, takes its items along.
impl<T: ?Sized> Drop for Sender<'_, T> {
    fn drop(&mut self) {
        if self.buckets.pes() > 0 {
            self.shared.spare.lock().push(std::mem::take(&mut self.buckets));
        }
    }
}

impl<T: ?Sized> fmt::Debug for Sender<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sender").finish_non_exhaustive()
    }
}

/// What a handler gets beside an item: where that came from, and a way to send in turn.
pub struct Arrival<'a, T: ?Sized> {
    from: usize,
    buckets: &'a mut Buckets,
    outbox: &'a mut Outbox,
    marker: PhantomData<fn(&T)>,
}

impl<T: Item + ?Sized> Arrival<'_, T> {
    /// The PE that sent the item.
    #[inline]
    pub fn from(&self) -> usize {
        self.from
    }

    /// Sends `item` to `pe`, in the same exchange. It never waits for room.
    #[inline(always)]
    pub fn send(&mut self, item: &T, pe: usize) -> Result<()> {
        if push(self.buckets, item, pe) {
            return Ok(());
        }
        post_and_push((self.buckets, self.outbox), Content::ITEMS, item, pe)
    }
}

impl<T: ?Sized> fmt::Debug for Arrival<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Arrival").field("from", &self.from).finish_non_exhaustive()
    }
}

impl<T: Item + ?Sized> Channel<'_, T> {
    /// **Collective.** Runs `body`, which sends items, and calls `handler` for each item that any PE sends
    /// to this one. It returns when every PE's `body` has, and every item has been handled, those that
    /// handlers send included.
    ///
    /// The handler runs inside the calls of [`Sender`], on one thread at a time, and after `body`. So
    /// neither closure may wait for another PE in any other way, as in a barrier. An error from either
    /// is returned at once.
    #[track_caller]
    pub fn exchange<R>(
        &mut self,
        body: impl FnOnce(&mut Sender<'_, T>) -> Result<R>,
        mut handler: impl FnMut(&T, &mut Arrival<'_, T>) -> Result<()> + Send,
    ) -> Result<R> {
        let Self { port, buckets, spare, name, memory, .. } = self;
        port.begin(Content::ITEMS)?;
        let (waiter, payload) = (Waiter::new(memory, name), port.outbox.payload());
        let handler = &mut move |run: Run<'_>, buckets: &mut Buckets, outbox: &mut Outbox| {
            let arrival = Arrival { from: run.from, buckets, outbox, marker: PhantomData };
            handle_all(run.bytes, arrival, &mut handler)
        };
        let (to_queue, queue) = mpsc::sync_channel(QUEUED_RUNS);
        let receiver = Mutex::new(Receiver { port, handler, buckets, queue, next: None });
        let shared =
            Shared { receiver, queue: to_queue, spare: Mutex::new(spare), payload, waiter };
        let value = body(&mut Sender {
            buckets: Buckets::default(),
            shared: &shared,
            marker: PhantomData,
        })?;
        for buckets in shared.spare.lock().iter_mut() {
            buckets.drain(|pe, run| shared.post(run, pe))?;
        }
        shared.empty_queue()?;
        let mut receiver = shared.receiver.lock();
        waiter.until(None, || receiver.finish()).map(|()| value)
    }
}

/// A function of its own, so that the compiler knows that `handler` and the items lie apart from all else.
#[inline(never)]
fn handle_all<T: Item + ?Sized>(
    run: &[u8],
    mut arrival: Arrival<'_, T>,
    handler: &mut impl FnMut(&T, &mut Arrival<'_, T>) -> Result<()>,
) -> Result<()> {
    T::unpack_all(run).try_for_each(|item| handler(item, &mut arrival))
}
