//! An exchange of requests and their replies.
//!
//! Both keep their order between two PEs, so neither carries a number: the asking PE remembers, for each
//! other PE, where that one's replies belong.

use std::borrow::Borrow;
use std::collections::VecDeque;

use bytemuck::Pod;
use oxshmem_core::Result;

use super::handle::{Channel, Waiter, post_and_push};
use super::item::{Item, push};
use crate::channel::{Content, Outbox, Run, Step};
use crate::rma::check_counts;

/// The receiving side of an `ask`.
struct Answering<'a, R, F> {
    content: Content,
    answer: F,
    /// The replies to one run.
    answers: Vec<R>,
    replies: &'a mut [R],
    /// By PE, the indices in `replies` of its requests that have no reply yet.
    unanswered: Vec<VecDeque<usize>>,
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
        let (unanswered, replies) = (&mut self.unanswered[run.from], &mut *self.replies);
        let mut arrived = run.bytes.chunks_exact(size_of::<R>());
        let (count, (front, back)) = (arrived.len(), unanswered.as_slices());
        for indices in [front, back] {
            let pairs = indices.iter().zip(&mut arrived);
            pairs.for_each(|(index, reply)| replies[*index] = bytemuck::pod_read_unaligned(reply));
        }
        unanswered.drain(..count);
        if unanswered.is_empty() {
            unanswered.shrink_to(outbox.payload());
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
        let unanswered = vec![VecDeque::new(); waiter.ep.pes()];
        let mut side = Answering { content, answer, answers: Vec::new(), replies, unanswered };
        for (request, pe) in requests.by_ref().take(len) {
            let fitted = push(buckets, request.borrow(), pe);
            if !fitted {
                post_and_push((buckets, &mut port.outbox), content, request.borrow(), pe)?;
            }
            side.unanswered[pe].push_back(asked);
            asked += 1;
            if !fitted {
                waiter.until(Some(pe), || {
                    let moved = !port.outbox.has_room(pe)
                        && port.serve(&mut |run, outbox| side.handle(run, outbox))?;
                    Ok(if port.outbox.has_room(pe) { Step::Ended } else { Step::moved_if(moved) })
                })?;
            }
        }
        buckets.drain(|pe, run| port.outbox.post(content, run, pe))?;
        waiter.until(None, || {
            match port.serve(&mut |run, outbox| side.handle(run, outbox))? {
                true => Ok(Step::Moved),
                false => port.finish(),
            }
        })?;
        check_counts(asked, requests.next().is_some(), len)
    }
}
