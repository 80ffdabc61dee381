//! Tests of the queues, on two engines that poll only when a test tells them to.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc;
use std::time::Duration;

use oxshmem_core::atomic::{Amo, AtomicOp, Width};
use oxshmem_core::segment::Addr;

use super::Proxy;
use super::waking_tests::{leak, without_thread};
use crate::protocol::wire::word_command;
use crate::protocol::{ContextId, Local, RemoteOp};
use crate::transport::MAILBOX_BYTES;

const CONTEXT: ContextId = ContextId(1);

/// PE 0 operates on the first word of PE 1's heap.
struct Job {
    origin: Proxy,
    target: Proxy,
    word: &'static AtomicU64,
}

fn update(op: AtomicOp, value: u64) -> RemoteOp {
    RemoteOp::Atomic { at: Addr::new(1, 0), amo: Amo::new(op, Width::Eight, value), result: None }
}

fn elsewhere(work: impl FnOnce() + Send) {
    std::thread::scope(|scope| _ = scope.spawn(work));
}

impl Job {
    fn new() -> Self {
        let mailboxes = [MAILBOX_BYTES; 2].map(leak);
        let [(origin, _), (target, heap)] = [0, 1].map(|me| without_thread(me, mailboxes));
        // SAFETY: it is an aligned word that is never freed.
        Self { origin, target, word: unsafe { &*std::ptr::with_exposed_provenance(heap) } }
    }

    fn poll(&self) {
        _ = (self.origin.progress(), self.target.progress());
    }

    /// Issues `op` as the library does. Gives whether it was appended.
    fn issue(&self, op: RemoteOp) -> bool {
        // SAFETY: every operation here is done with its source on return, and fetches nothing.
        unsafe {
            let is_appended = self.origin.append(CONTEXT, 1, &op);
            while !is_appended && self.origin.submit(CONTEXT, 1, &op).unwrap().is_none() {
                self.poll();
            }
            is_appended
        }
    }

    /// Has the flow's queue lent to this thread.
    fn borrow(&self) {
        assert!((0..1000).any(|_| self.issue(update(AtomicOp::Add, 0))));
    }

    fn quiet(&self, ctx: Option<ContextId>) -> u64 {
        let ticket = self.origin.quiet(ctx, None).unwrap();
        assert!((0..100_000).inspect(|_| self.poll()).any(|_| self.origin.is_done(&ticket)));
        self.word.load(Relaxed)
    }
}

#[test]
fn a_stream_of_updates_goes_on_while_another_thread_holds_the_lock() {
    let job = Job::new();
    job.borrow();
    let ((held, is_held), (done, is_done)) = (mpsc::channel(), mpsc::channel());
    std::thread::scope(|scope| {
        let shared = &job.origin.shared;
        scope.spawn(move || {
            let _locked = shared.lock();
            held.send(()).unwrap();
            is_done.recv_timeout(Duration::from_secs(20)).expect("the updates wait for the lock");
        });
        is_held.recv().unwrap();
        assert!((0..1000).all(|_| job.issue(update(AtomicOp::Add, 1))));
        done.send(()).unwrap();
    });
    assert_eq!(job.quiet(Some(CONTEXT)), 1000);
}

#[test]
fn a_late_command_is_completed_by_any_quiet_and_comes_before_the_next_operation() {
    let job = Job::new();
    let set_late = |value| {
        job.borrow();
        elsewhere(|| _ = job.quiet(None));
        // SAFETY: it is no put.
        let command = unsafe { word_command(&update(AtomicOp::Set, value)) };
        job.origin.queues.get(CONTEXT, 1).unwrap().push_late(command.unwrap());
    };
    for (value, ctx) in [(1, None), (2, Some(CONTEXT))] {
        set_late(value);
        // The polls of `job.quiet` would deliver it in any case.
        elsewhere(|| assert!(!job.origin.is_done(&job.origin.quiet(ctx, None).unwrap())));
        elsewhere(|| assert_eq!(job.quiet(ctx), value));
    }
    set_late(3);
    elsewhere(|| (0..4).for_each(|_| job.poll()));
    assert_eq!(job.word.load(Relaxed), 3);
    set_late(10);
    elsewhere(|| _ = job.issue(update(AtomicOp::Add, 5)));
    assert_eq!(job.quiet(None), 15);
}

#[test]
fn queued_operations_keep_their_order_among_others_while_another_thread_polls() {
    let (job, mut rng, mut expected) = (Job::new(), fastrand::Rng::with_seed(1), 0u64);
    std::thread::scope(|scope| {
        let (_running, stopped) = mpsc::channel::<()>();
        let job = &job;
        scope.spawn(move || {
            while stopped.try_recv() == Err(mpsc::TryRecvError::Empty) {
                job.poll();
                std::thread::sleep(Duration::from_micros(100));
            }
        });
        for _ in 0..30 {
            // Two words take the lock, and would overtake what is queued.
            let mut words = [rng.u64(..), 0];
            let (from, len) = (Local::host(words.as_mut_ptr().cast()), rng.usize(1..=2) * 8);
            job.issue(RemoteOp::Put { to: Addr::new(1, 0), from, len });
            expected = words[0];
            for _ in 0..rng.usize(1..5000) {
                let (add, xor) = (rng.u64(..), rng.u64(..));
                job.issue(update(AtomicOp::Add, add));
                job.issue(update(AtomicOp::Xor, xor));
                expected = expected.wrapping_add(add) ^ xor;
            }
            if rng.bool() {
                assert_eq!(job.quiet(Some(CONTEXT)), expected);
            }
        }
    });
    assert_eq!(job.quiet(None), expected);
}
