//! Tests that operations arrive while both proxy threads sleep and neither program calls the library,
//! and that nobody rings without need. In unit tests a long sleep has no timer, so only a ring ends it.

use std::alloc::{Layout, alloc_zeroed};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::{Arc, Barrier};
use std::time::{Duration, Instant};

use oxshmem_core::Result;
use oxshmem_core::segment::{Addr, MemoryKind, Segments};
use parking_lot::Mutex;

use super::thread::Thread;
use super::{Config, Proxy};
use crate::protocol::{ContextId, INLINE_BYTES, Local, RemoteOp};
use crate::transport::{
    Bootstrap, Doorbell, MAILBOX_BYTES, NetworkDoorbell, Ringer, ShmTransport, ThreadState,
};

const HEAP_BYTES: usize = 16 * INLINE_BYTES;

pub fn leak(bytes: usize) -> usize {
    // SAFETY: no caller asks for nothing.
    unsafe { alloc_zeroed(Layout::from_size_align(bytes, 128).unwrap()) }.expose_provenance()
}

/// One of two threads.
struct Rank<'a>(usize, &'a (Barrier, Mutex<[Vec<u8>; 2]>));

impl Bootstrap for Rank<'_> {
    fn rank(&self) -> usize {
        self.0
    }

    fn size(&self) -> usize {
        2
    }

    fn allgather(&self, mine: &[u8]) -> Result<Vec<u8>> {
        let (barrier, parts) = self.1;
        barrier.wait();
        parts.lock()[self.0] = mine.to_vec();
        barrier.wait();
        Ok(parts.lock().concat())
    }
}

/// Makes a PE that is a node of its own, with mailboxes for a network, and no proxy thread. Gives it
/// and its heap.
pub fn without_thread(me: usize, mailboxes: [usize; 2]) -> (Proxy, usize) {
    let segments = Arc::new(Segments::default());
    let [_, heap] = [0, 1].map(|_| {
        let base = leak(HEAP_BYTES);
        let bases = (0..2).map(|pe| if pe == me { base } else { 0 }).collect();
        // SAFETY: this PE's copy is that long, and is never freed.
        unsafe { segments.add(MemoryKind::Host, bases).unwrap().grow(HEAP_BYTES) };
        base
    });
    let config = Config {
        me,
        pes: 2,
        segments,
        node: vec![me],
        mailboxes: vec![leak(MAILBOX_BYTES)],
        network: None,
        doorbell: None,
        fatal: Box::new(|error| panic!("{error}")),
    };
    // SAFETY: no memory is ever freed.
    let (proxy, network) =
        unsafe { (Proxy::start(config).unwrap(), ShmTransport::new(me, &[0, 1], &mailboxes)) };
    proxy.shared.lock().engine.io.transports.network = Some(Box::new(network));
    (proxy, heap)
}

fn start(rank: Rank<'_>, mailboxes: [usize; 2]) -> (Proxy, usize) {
    let (proxy, heap) = without_thread(rank.0, mailboxes);
    proxy.activate(Some(NetworkDoorbell::open(&rank, None).unwrap())).unwrap();
    (proxy, heap)
}

#[track_caller]
fn until(done: impl Fn() -> bool) {
    let sleep = |_| std::thread::sleep(Duration::from_millis(1));
    assert!((0..20_000).map(sleep).any(|()| done()));
}

#[test]
fn puts_arrive_with_no_later_call_on_either_side() {
    let (meeting, mailboxes) = ((Barrier::new(2), Mutex::default()), [MAILBOX_BYTES; 2].map(leak));
    let [(origin, _), (target, heap)] = std::thread::scope(|scope| {
        let start = |me| {
            let rank = Rank(me, &meeting);
            scope.spawn(move || start(rank, mailboxes))
        };
        [0, 1].map(start).map(|thread| thread.join().unwrap())
    });
    // One that is sent at once, several of which the last stay in a batch, bulk data, and a stream
    // that fills batches, so that the program polls, and then stops.
    for (value, puts, len) in [(1, 1, 8), (2, 5, 8), (3, 1, HEAP_BYTES), (4, 16_000, 8)] {
        let sleeps =
            |proxy: &Proxy| proxy.doorbell.get().unwrap().thread_is(ThreadState::SleepsLong);
        until(|| sleeps(&origin) && sleeps(&target));
        let from = Local::host(vec![value; len / 8].leak().as_mut_ptr().cast());
        for put in 0..puts {
            let op = RemoteOp::Put { to: Addr::new(1, put * len), from, len };
            // SAFETY: the source is never freed.
            unsafe {
                let is_appended = origin.append(ContextId(1), 1, &op);
                while !is_appended && origin.submit(ContextId(1), 1, &op).unwrap().is_none() {
                    origin.progress();
                }
            }
        }
        // SAFETY: it is an aligned word of the target's heap.
        let last: &AtomicU64 =
            unsafe { &*std::ptr::with_exposed_provenance(heap + puts * len - 8) };
        until(|| last.load(Acquire) == value);
    }
}

#[test]
fn a_program_that_streams_neither_rings_nor_asks_to_be_rung() {
    static NAME: AtomicU64 = AtomicU64::new(0);
    for streams in [false, true] {
        let mailboxes = [MAILBOX_BYTES; 2].map(leak);
        let [(other, _), (proxy, _)] = [0, 1].map(|me| without_thread(me, mailboxes));
        let doorbell = Arc::new(Doorbell::open(1, vec![(1, &NAME)], None).unwrap());
        let (shared, now) = (&*proxy.shared, Instant::now());
        shared.lock().engine.io.transports.ringer = Some(Ringer::new(doorbell.clone(), 2));
        shared.poll_for_stream(now);
        let later = if streams { now } else { now + Duration::from_secs(1) };

        Thread::new(shared, &doorbell).leave_to_program(later);
        assert_eq!(shared.needs_ring.load(Relaxed), !streams);

        let from = Local::host(std::ptr::with_exposed_provenance_mut(leak(1)));
        let put = RemoteOp::Put { to: Addr::new(1, 0), from, len: 1 };
        // SAFETY: the source is never freed.
        unsafe { other.submit(ContextId(1), 1, &put) }.unwrap();
        other.flush(ContextId(1));
        assert!(shared.poll_for_thread(false, later).unwrap().served);
        let ringer = shared.lock().engine.io.transports.ringer.take().unwrap();
        assert_eq!(ringer.is_polling(), streams);
    }
}
