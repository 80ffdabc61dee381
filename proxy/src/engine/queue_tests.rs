//! Tests of the queues and calls, on two engines that poll only when a test tells them to.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc;
use std::time::Duration;

use oxshmem_core::ErrorKind;
use oxshmem_core::atomic::{Amo, AtomicOp, Width};
use oxshmem_core::segment::Addr;

use super::Proxy;
use super::queue::SMALL_BYTES;
use super::waking_tests::{leak, without_thread};
use crate::protocol::wire::decode;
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

fn fetch_add(old: &mut u64) -> RemoteOp {
    let (amo, result) = (Amo::new(AtomicOp::Add, Width::Eight, 1), std::ptr::from_mut(old));
    RemoteOp::Atomic { at: Addr::new(1, 0), amo, result: Some(result.cast()) }
}

fn put(offset: usize, bytes: &[u8]) -> RemoteOp {
    let from = Local::host(bytes.as_ptr().cast_mut());
    RemoteOp::Put { to: Addr::new(1, offset), from, len: bytes.len() }
}

fn get(offset: usize, bytes: &mut [u8]) -> RemoteOp {
    let to = Local::host(bytes.as_mut_ptr());
    RemoteOp::Get { to, from: Addr::new(1, offset), len: bytes.len() }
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
        // SAFETY: every operation here is done with its source on return, and a quiet follows a fetch.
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

    /// Runs `work`, which must not wait for the origin's lock, while another thread holds that.
    fn while_locked<T>(&self, work: impl FnOnce() -> T) -> T {
        let ((held, is_held), (done, is_done)) = (mpsc::channel(), mpsc::channel());
        std::thread::scope(|scope| {
            let shared = &self.origin.shared;
            scope.spawn(move || {
                let _locked = shared.lock();
                held.send(()).unwrap();
                is_done.recv_timeout(Duration::from_secs(20)).expect("it waits for the lock");
            });
            is_held.recv().unwrap();
            let result = work();
            done.send(()).unwrap();
            result
        })
    }
}

#[test]
fn small_operations_and_fences_go_on_while_another_thread_holds_the_lock() {
    let job = Job::new();
    job.borrow();
    let (mut olds, mut found) = ([u64::MAX; 15], [[0; SMALL_BYTES]; 15]);
    job.while_locked(|| {
        for (round, (old, found)) in (1..).zip(olds.iter_mut().zip(&mut found)) {
            assert!(job.issue(update(AtomicOp::Add, 1)) && job.issue(fetch_add(old)));
            assert!(job.issue(put(8, &[round; SMALL_BYTES])));
            job.origin.fence(CONTEXT);
            assert!(job.issue(get(8, found)));
        }
    });
    assert_eq!(job.quiet(Some(CONTEXT)), 30);
    assert_eq!(olds, std::array::from_fn(|round| 2 * round as u64 + 1));
    assert_eq!(found, std::array::from_fn(|round| [round as u8 + 1; SMALL_BYTES]));
}

#[test]
fn calls_wait_for_no_lock_and_are_carried_out_by_whoever_polls() {
    let (job, mut old) = (Job::new(), 0);
    job.borrow();
    let calls = job.while_locked(|| {
        job.issue(update(AtomicOp::Set, 7));
        // SAFETY: `old` outlives the call.
        let [fetch, bad] =
            [1, 2].map(|pe| unsafe { job.origin.call(CONTEXT, pe, fetch_add(&mut old)) });
        let calls = [fetch, job.origin.call_quiet(CONTEXT), bad];
        assert!(calls.iter().all(|call| job.origin.outcome(call).is_none()));
        calls
    });
    elsewhere(|| (0..100).for_each(|_| job.poll()));
    let outcomes = calls.map(|call| call.outcome().unwrap().map_err(|error| error.kind()));
    assert_eq!(outcomes, [Ok(()), Ok(()), Err(ErrorKind::InvalidPe)]);
    assert_eq!((old, job.word.load(Relaxed)), (7, 8));
}

#[test]
fn a_call_that_has_not_started_is_in_flight_and_fails_once_the_job_has_ended() {
    let (job, mut old) = (Job::new(), 0);
    assert!(job.origin.has_nothing_in_flight());
    // SAFETY: `old` outlives the call.
    let call = unsafe { job.origin.call(CONTEXT, 1, fetch_add(&mut old)) };
    assert!(!job.origin.has_nothing_in_flight());
    job.origin.shared.lock().engine.ended = true;
    job.poll();
    assert_eq!(job.origin.outcome(&call).unwrap().unwrap_err().kind(), ErrorKind::Ended);
}

#[test]
fn queued_operations_are_unordered_only_within_a_run_of_a_relaxed_context() {
    let (job, mut found) = (Job::new(), [0; 8]);
    let word = [1; 8];
    job.origin.relax(CONTEXT);
    job.origin.fence(CONTEXT);
    job.borrow();
    job.issue(update(AtomicOp::Add, 1));
    (0..2).for_each(|_| _ = job.issue(put(0, &word)));
    job.origin.fence(CONTEXT);
    (0..2).for_each(|_| _ = job.issue(put(0, &word)));
    job.issue(get(0, &mut found));
    (0..2).for_each(|_| _ = job.issue(update(AtomicOp::Xor, 1)));

    let mut unordered = Vec::new();
    let mut locked = job.origin.shared.lock();
    let collected = locked.engine.outbound[0].loan.as_mut().unwrap().collect(|mut queued| {
        while !queued.commands.is_empty() {
            unordered.push(decode(&mut queued.commands)?.unordered);
        }
        Ok(())
    });
    collected.unwrap();
    assert_eq!(unordered, [true, false, true, false, true, false, false, false]);
}

#[test]
fn streams_of_puts_and_gets_of_any_small_length_give_what_was_put() {
    let (job, mut rng, mut heap) = (Job::new(), fastrand::Rng::with_seed(2), vec![0; 4096]);
    let mut gets = Vec::new();
    // Long runs of gets fill a reply before its request.
    for (share_of_gets, longest) in [(0.5, 16), (0.5, SMALL_BYTES + 8), (0.99, SMALL_BYTES)] {
        for _ in 0..5000 {
            let (offset, len) = (rng.usize(..3000), rng.usize(1..=longest));
            let range = &mut heap[offset..offset + len];
            if rng.f64() < share_of_gets {
                gets.push((vec![0; len], range.to_vec()));
                job.issue(get(offset, &mut gets.last_mut().unwrap().0));
            } else {
                rng.fill(range);
                job.issue(put(offset, range));
            }
            if rng.usize(..1500) == 0 {
                elsewhere(|| job.poll());
            }
        }
    }
    job.quiet(Some(CONTEXT));
    assert!(gets.iter().all(|(found, expected)| found == expected));
}

#[test]
fn a_late_command_is_completed_by_any_quiet_and_comes_before_the_next_operation() {
    let job = Job::new();
    let set_late = |value| {
        job.borrow();
        elsewhere(|| _ = job.quiet(None));
        // SAFETY: it has no local memory.
        unsafe {
            job.origin.queues.get(CONTEXT).unwrap().push_late(1, &update(AtomicOp::Set, value))
        };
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

    let mut old = 0;
    job.borrow();
    elsewhere(|| _ = job.quiet(None));
    // SAFETY: `old` outlives the quiet.
    unsafe { job.origin.queues.get(CONTEXT).unwrap().push_late(1, &fetch_add(&mut old)) };
    assert_eq!((job.quiet(None), old), (16, 15));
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
            // A long put takes the lock, and would overtake what is queued.
            expected = rng.u64(..);
            let words = [expected; SMALL_BYTES];
            job.issue(put(
                0,
                &bytemuck::cast_slice(&words)[..if rng.bool() { 8 } else { 2 * SMALL_BYTES }],
            ));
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
