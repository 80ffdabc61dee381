//! Memory ordering, checked by loom on two real engines.
//!
//! PE 0 operates on two words of PE 1, `DATA` and `FLAG`, which loom may show out of date as a weakly
//! ordered processor would. The transport between the engines orders no memory at all. Each test
//! asserts that whoever sees the flag set sees the data too.

use std::collections::{BTreeSet, VecDeque};
use std::fmt::Debug;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use loom::sync::atomic::AtomicU64;
use loom::thread::JoinHandle;
use oxshmem_core::Result;
use oxshmem_core::atomic::{Amo, AtomicOp, Width};
use oxshmem_core::segment::{Addr, MemoryKind, Segments};
use parking_lot::Mutex;

use super::state::Engine;
use super::ticket::Ticket;
use crate::host_memory::{self, model};
use crate::protocol::{ContextId, INLINE_BYTES, Local, RemoteOp};
use crate::transport::{Buffers, Envelope, Transport, Transports};

const SMALL: usize = 8;
const BULK: usize = INLINE_BYTES + 8;
/// Offsets in the segment, each with room for a bulk put.
const DATA: usize = 0;
const FLAG: usize = BULK;
const OTHER: usize = 2 * BULK;
const CONTEXT: ContextId = ContextId(0);
static ONES: [u64; BULK / 8] = [1; BULK / 8];

/// What has been sent to one PE and not received. Loom does not see the lock around it.
#[derive(Default)]
struct Queues {
    messages: VecDeque<Vec<u8>>,
    fragments: VecDeque<Vec<u8>>,
}

/// One end of a transport between PEs 0 and 1.
struct Unordered {
    me: usize,
    queues: Arc<Mutex<[Queues; 2]>>,
    /// How many messages each PE has been sent. Fences on the two sides pair through it.
    sent: Arc<[AtomicU64; 2]>,
    received: u64,
}

impl Transport for Unordered {
    fn send(&mut self, pe: usize, message: Vec<u8>, _: &mut Buffers) -> Result<()> {
        self.queues.lock()[pe].messages.push_back(message);
        self.sent[pe].fetch_add(1, Relaxed);
        Ok(())
    }

    fn receive(&mut self, message: &mut Vec<u8>) -> Result<Option<usize>> {
        if self.sent[self.me].fetch_add(0, Relaxed) == self.received {
            return Ok(None);
        }
        self.received += 1;
        *message = self.queues.lock()[self.me].messages.pop_front().unwrap();
        Ok(Some(1 - self.me))
    }

    fn advance(&mut self, _: &mut Buffers) -> Result<bool> {
        Ok(false)
    }

    unsafe fn start_send(
        &mut self,
        to: Envelope,
        from: *mut u8,
        len: usize,
        _: bool,
    ) -> Result<u64> {
        let mut data = vec![0; len];
        // SAFETY: the caller's promise.
        unsafe { host_memory::copy(data.as_mut_ptr(), from, len) };
        self.queues.lock()[to.pe].fragments.push_back(data);
        Ok(0)
    }

    unsafe fn start_receive(&mut self, to: *mut u8, _: Envelope, len: usize) -> Result<u64> {
        let data = self.queues.lock()[self.me].fragments.pop_front().unwrap();
        // SAFETY: the caller's promise, and both ends cut a transfer alike.
        unsafe { host_memory::copy(to, data.as_ptr(), len) };
        Ok(0)
    }

    fn has_arrived(&mut self, _: Envelope) -> Result<bool> {
        Ok(true)
    }

    fn is_done(&mut self, _: u64) -> Result<bool> {
        Ok(true)
    }
}

/// Whose engine executes PE 0's operations.
#[derive(Clone, Copy, Debug)]
enum Executor {
    /// PE 0's, which maps PE 1's memory.
    Origin,
    Target,
}

struct Job {
    origin: Engine,
    target: Engine,
}

impl Job {
    fn new(executor: Executor, base: usize) -> Self {
        let (queues, sent) = (Arc::<Mutex<_>>::default(), Arc::<[_; 2]>::default());
        let [mut origin, target] = [0, 1].map(|me| {
            let mapped = me == 1 || matches!(executor, Executor::Origin);
            let (segments, bases) =
                (Arc::new(Segments::default()), [0, base * usize::from(mapped)]);
            // SAFETY: the memory outlives the engines.
            unsafe { segments.add(MemoryKind::Host, bases.into()).unwrap().grow(3 * BULK) };
            let transport = || -> Box<dyn Transport> {
                Box::new(Unordered { me, queues: queues.clone(), sent: sent.clone(), received: 0 })
            };
            let (shm, network) = (transport(), Some(transport()));
            let transports = Transports::new(vec![me], shm, network);
            Engine::new(me, 2, segments, transports)
        });
        origin.relax(CONTEXT);
        Self { origin, target }
    }

    fn submit(&mut self, op: RemoteOp) -> &mut Self {
        // SAFETY: sources are static, and results outlive `quiet`.
        let _ = unsafe { self.origin.submit(CONTEXT, 1, &op) }.unwrap().unwrap();
        self
    }

    fn put(&mut self, offset: usize, len: usize) -> &mut Self {
        self.submit(RemoteOp::Put { to: Addr::new(0, offset), from: ones(), len })
    }

    fn get(&mut self, offset: usize, to: *mut u64) -> &mut Self {
        self.submit(RemoteOp::Get {
            to: Local::host(to.cast()),
            from: Addr::new(0, offset),
            len: 8,
        })
    }

    fn atomic(&mut self, offset: usize, op: AtomicOp, result: Option<*mut u64>) -> &mut Self {
        let (at, amo) = (Addr::new(0, offset), Amo::new(op, Width::Eight, 1));
        self.submit(RemoteOp::Atomic { at, amo, result: result.map(<*mut u64>::cast) })
    }

    fn fence(&mut self) -> &mut Self {
        self.origin.fence(CONTEXT);
        self
    }

    fn start_quiet(&mut self) -> Ticket {
        self.origin.quiet(Some(CONTEXT), None).unwrap()
    }

    /// Drives both engines from this thread until everything is complete.
    fn quiet(&mut self) {
        let ticket = self.start_quiet();
        let done = (0..20).any(|_| {
            self.target.poll(false).unwrap();
            self.origin.poll(false).unwrap();
            self.origin.is_done(&ticket)
        });
        assert!(done, "{:?}", self.origin.outstanding());
    }
}

fn ones() -> Local {
    Local::host(ONES.as_ptr().cast_mut().cast())
}

/// Loom's own stacks are too small for an engine that is not optimized.
fn spawn<T: Send + 'static>(body: impl FnOnce() -> T + Send + 'static) -> JoinHandle<T> {
    loom::thread::Builder::new().stack_size(1 << 17).spawn(body).unwrap()
}

type Word = Arc<AtomicU64>;

/// Runs `body` with a new job and its words, in every interleaving. Gives each flag and data that it saw.
fn outcomes(
    executor: Executor,
    body: impl Fn(Job, [Word; 2]) -> [u64; 2] + Copy + Send + Sync + 'static,
) -> BTreeSet<[u64; 2]> {
    let seen = Arc::new(Mutex::new(BTreeSet::new()));
    let record = seen.clone();
    loom::model(move || {
        let mut memory = vec![0u64; 3 * BULK / 8];
        let base = memory.as_mut_ptr().expose_provenance();
        let addresses = [base + FLAG, base + DATA];
        model::with_words(&addresses, || {
            let run = spawn(move || body(Job::new(executor, base), addresses.map(model::word)));
            let outcome = run.join().unwrap();
            record.lock().insert(outcome);
        });
    });
    std::mem::take(&mut seen.lock())
}

#[track_caller]
fn assert_ordered(seen: &BTreeSet<[u64; 2]>, case: impl Debug) {
    assert!(seen.contains(&[1, 1]), "{case:?}: the flag never arrived: {seen:?}");
    assert!(!seen.contains(&[1, 0]), "{case:?}: the flag overtook the data");
}

/// What a thread of PE 1 can see while PE 0 does `writes`.
fn watch(
    executor: Executor,
    writes: impl Fn(&mut Job) -> &mut Job + Copy + Send + Sync + 'static,
) -> BTreeSet<[u64; 2]> {
    outcomes(executor, move |mut job, [flag, data]| {
        let reader = spawn(move || [flag.load(Acquire), data.load(Relaxed)]);
        writes(&mut job).quiet();
        reader.join().unwrap()
    })
}

#[track_caller]
fn assert_writes_ordered(writes: impl Fn(&mut Job) -> &mut Job + Copy + Send + Sync + 'static) {
    for executor in [Executor::Origin, Executor::Target] {
        assert_ordered(&watch(executor, writes), executor);
    }
}

#[test]
fn without_a_fence_the_model_shows_a_put_overtaking_another() {
    for executor in [Executor::Origin, Executor::Target] {
        assert!(watch(executor, |job| job.put(DATA, SMALL).put(FLAG, SMALL)).contains(&[1, 0]));
    }
}

#[test]
fn a_fence_orders_small_puts() {
    assert_writes_ordered(|job| job.put(DATA, SMALL).fence().put(FLAG, SMALL));
}

#[test]
fn a_fence_orders_bulk_puts_and_small_ones() {
    for (data, flag) in [(BULK, SMALL), (SMALL, BULK), (BULK, BULK)] {
        assert_writes_ordered(move |job| job.put(DATA, data).fence().put(FLAG, flag));
    }
}

#[test]
fn a_fence_orders_every_later_put_and_not_only_the_first() {
    for len in [SMALL, BULK] {
        assert_writes_ordered(move |job| {
            job.put(DATA, SMALL).fence().put(OTHER, len).put(FLAG, SMALL)
        });
    }
}

#[test]
fn a_fence_orders_an_atomic_before_a_put() {
    assert_writes_ordered(|job| job.atomic(DATA, AtomicOp::Set, None).fence().put(FLAG, SMALL));
}

#[test]
fn a_fence_orders_a_put_before_an_atomic() {
    for (len, op) in [(SMALL, AtomicOp::Set), (SMALL, AtomicOp::Add), (BULK, AtomicOp::Add)] {
        assert_writes_ordered(move |job| job.put(DATA, len).fence().atomic(FLAG, op, None));
    }
}

#[test]
fn a_signal_follows_its_data() {
    let (to, signal) = (Addr::new(0, DATA), Addr::new(0, FLAG));
    let amo = Amo::new(AtomicOp::Set, Width::Eight, 1);
    for len in [SMALL, BULK] {
        assert_writes_ordered(move |job| {
            job.submit(RemoteOp::PutSignal { to, from: ones(), len, signal, amo })
        });
    }
}

#[test]
fn a_fence_orders_reads() {
    for executor in [Executor::Origin, Executor::Target] {
        for by_atomic in [false, true] {
            let seen = outcomes(executor, move |mut job, [flag, data]| {
                let reader = spawn(move || {
                    let mut seen = [0; 2];
                    let [flag, data] = seen.each_mut().map(std::ptr::from_mut);
                    job.get(FLAG, flag).fence();
                    match by_atomic {
                        true => job.atomic(DATA, AtomicOp::Fetch, Some(data)).quiet(),
                        false => job.get(DATA, data).quiet(),
                    }
                    seen
                });
                data.store(1, Relaxed);
                flag.store(1, Release);
                reader.join().unwrap()
            });
            assert_ordered(&seen, (executor, by_atomic));
        }
    }
}

#[test]
fn a_third_pe_sees_what_a_quiet_has_completed() {
    for len in [SMALL, BULK] {
        let seen = outcomes(Executor::Target, move |mut job, [flag, data]| {
            let ticket = job.put(DATA, len).start_quiet();
            let Job { mut origin, mut target } = job;
            let told = flag.clone();
            let third = spawn(move || [told.load(Acquire), data.load(Relaxed)]);
            let target = spawn(move || (0..2).for_each(|_| _ = target.poll(false).unwrap()));
            origin.poll(false).unwrap();
            if origin.is_done(&ticket) {
                flag.store(1, Release);
            }
            target.join().unwrap();
            third.join().unwrap()
        });
        assert_ordered(&seen, len);
    }
}
