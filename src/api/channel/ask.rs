//! An exchange of requests and their replies.
//!
//! Both keep their order between two PEs, so neither carries a number: the asking PE remembers, for each
//! other PE, where that one's replies belong.

use std::borrow::Borrow;

use bytemuck::Pod;
use oxshmem_core::Result;
use oxshmem_core::copy::prefetch;

use super::handle::{Channel, Waiter, post_and_push};
use super::item::{Item, push};
use crate::channel::{Content, Outbox, Run, Step};
use crate::rma::{Buckets, check_counts};

/// Where the replies from one PE belong.
#[derive(Clone, Default)]
struct Places {
    /// Indices in the replies, in the order of the requests.
    indices: Vec<usize>,
    /// How many of them have been filled.
    filled: usize,
}

impl Places {
    /// Stores the replies in `run`.
    fn fill<R: Pod>(&mut self, replies: &mut [R], run: &[u8]) {
        let arrived = run.chunks_exact(size_of::<R>());
        let indices = &self.indices[self.filled..][..arrived.len()];
        self.filled += indices.len();
        for (index, reply) in indices.iter().zip(arrived) {
            replies[*index] = bytemuck::pod_read_unaligned(reply);
        }
        if 2 * self.filled >= self.indices.len() {
            self.indices.drain(..std::mem::take(&mut self.filled));
        }
    }
}

/// The receiving side of an `ask`.
struct Answering<'a, R, F> {
    content: Content,
    answer: F,
    /// The replies to one run.
    answers: Vec<R>,
    replies: &'a mut [R],
    /// By PE.
    places: Vec<Places>,
}

impl<R: Pod, F> Answering<'_, R, F> {
    fn handle<T: Item + ?Sized>(&mut self, run: Run<'_>, outbox: &mut Outbox) -> Result<()>
    where
        F: FnMut(&T) -> R,
    {
        if run.content == self.content {
            self.answers.clear();
            self.answers.extend(T::unpack_all(run.bytes).map(&mut self.answer));
            let mut runs = self.answers.chunks((outbox.payload() / size_of::<R>()).max(1));
            let (content, pe) = (self.content.replies(), run.from);
            return runs.try_for_each(|run| outbox.post(content, bytemuck::cast_slice(run), pe));
        }
        let places = &mut self.places[run.from];
        places.fill(self.replies, run.bytes);
        if places.indices.is_empty() {
            places.indices.shrink_to(outbox.payload());
        }
        Ok(())
    }
}

impl<T: Item + ?Sized> Channel<'_, T> {
    /// **Collective.** Sends each `(request, pe)` of `requests`, and stores the replies in `replies`, which
    /// is as long, in the same order. `answer` makes this PE's reply to each request that any PE sends it.
    #[track_caller]
    pub fn ask<R: Pod>(
        &mut self,
        replies: &mut [R],
        requests: impl IntoIterator<Item = (impl Borrow<T>, usize)>,
        answer: impl FnMut(&T) -> R,
    ) -> Result<()> {
        const { assert!(size_of::<R>() > 0, "a reply must not be empty: use `exchange`") }
        let Self { port, buckets, name, memory, .. } = self;
        let (content, waiter) = (Content::requests(size_of::<R>()), Waiter::new(memory, name));
        port.begin(content)?;
        let (len, mut requests, mut asked) = (replies.len(), requests.into_iter(), 0);
        let places = vec![Places::default(); waiter.ep.pes()];
        let mut side = Answering { content, answer, answers: Vec::new(), replies, places };
        while let Some((request, pe)) =
            push_until_full(buckets, &mut side.places, side.replies, &mut requests, &mut asked)
        {
            post_and_push((buckets, &mut port.outbox), content, request.borrow(), pe)?;
            side.places[pe].indices.push(asked - 1);
            waiter.until(Some(pe), || {
                let moved = !port.outbox.has_room(pe)
                    && port.serve(&mut |run, outbox| side.handle(run, outbox))?;
                Ok(if port.outbox.has_room(pe) { Step::Ended } else { Step::moved_if(moved) })
            })?;
        }
        buckets.drain(|pe, run| port.outbox.post(content, run, pe))?;
        waiter.until(None, || {
            match port.serve(&mut |run, outbox| side.handle(run, outbox))? {
                true => Ok(Step::Moved),
                false => port.finish(),
            }
        })?;
        check_counts(asked, asked == len && requests.next().is_some(), len)
    }
}

/// Takes requests, and counts them in `asked`, until each reply has one or one finds its bucket full.
/// Gives that one. It is a function of its own, so that its loop stays in registers.
#[inline(never)]
fn push_until_full<T: Item + ?Sized, B: Borrow<T>, R>(
    buckets: &mut Buckets,
    places: &mut [Places],
    replies: &[R],
    requests: &mut impl Iterator<Item = (B, usize)>,
    asked: &mut usize,
) -> Option<(B, usize)> {
    while let Some(reply) = replies.get(*asked) {
        let (request, pe) = requests.next()?;
        let index = *asked;
        *asked += 1;
        if !push(buckets, request.borrow(), pe) {
            return Some((request, pe));
        }
        places[pe].indices.push(index);
        // One PE's replies lie scattered, and each would miss the cache.
        prefetch::<true>(std::ptr::from_ref(reply).addr());
    }
    None
}
