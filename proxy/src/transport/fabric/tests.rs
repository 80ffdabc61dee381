//! What a stranger, an early message or a peer's end does to the endpoints of a job. The PEs are
//! threads, and they and the stranger share loopback.

use std::io::Write;
use std::net::{SocketAddr, TcpStream};
use std::sync::{Arc, Barrier};
use std::time::Instant;

use oxshmem_core::segment::{MemoryKind, Segments};
use oxshmem_harness::Launch;

use super::endpoint::{Remote, Verb};
use super::queue::{ANY_PE, Operation};
use super::*;
use crate::transport::traits::{Buffers, Control, Domain, Registration, RmaAddress};

const HEAP_BYTES: usize = 4096;
const SECRET: u8 = 7;
const LIMIT: Duration = Duration::from_secs(60);

/// One of two threads that gather through memory.
struct Thread(usize, Arc<(Barrier, Mutex<[Vec<u8>; 2]>)>);

impl Bootstrap for Thread {
    fn rank(&self) -> usize {
        self.0
    }

    fn size(&self) -> usize {
        2
    }

    fn allgather(&self, mine: &[u8]) -> Result<Vec<u8>> {
        let (barrier, all) = &*self.1;
        all.lock()[self.0] = mine.to_vec();
        barrier.wait();
        let all = all.lock().concat();
        barrier.wait();
        Ok(all)
    }
}

impl Network for Thread {
    fn open_control(&self) -> Result<Box<dyn Control>> {
        unreachable!("the transport needs none")
    }

    fn connect(self: Box<Self>) -> Result<Connection> {
        connect(self)
    }
}

/// Two PEs, each with a registered heap, and an endpoint that knows only the address of PE 0.
struct Scene {
    pes: [FabricDomain; 2],
    heap: *mut u8,
    stranger: Queue,
    /// The messages that PE 0 has received.
    received: Vec<Vec<u8>>,
}

impl Scene {
    fn new() -> Self {
        let shared = Arc::new((Barrier::new(2), Mutex::default()));
        let heaps =
            [0; 2].map(|_| vec![SECRET; HEAP_BYTES].leak().as_mut_ptr().expose_provenance());
        let join = |me: usize| {
            let network = Box::new(Thread(me, shared.clone()));
            std::thread::spawn(move || {
                let (domain, segments) = (start(network).unwrap(), Segments::default());
                let segment = segments.add(MemoryKind::Host, heaps.into()).unwrap();
                // SAFETY: the heaps are that long, and are never freed.
                unsafe { (segment.grow(HEAP_BYTES), domain.register(segment).unwrap()) };
                domain
            })
        };
        let pes = [0, 1].map(join).map(|thread| thread.join().unwrap());
        let link = pes[0].link.lock().unwrap();
        let Endpoint { offer, .. } = &link.packets.queue.endpoint;
        let name = std::ffi::CString::new(&*offer.provider).unwrap();
        let mut offers = offer::Offer::list(offer.library, Some(&name), false).into_iter();
        let alike = offers.find(|other| other.address == offer.address).unwrap();
        let mut endpoint = Endpoint::open(alike, 1).unwrap();
        let number = endpoint.insert(&link.packets.queue.endpoint.address().unwrap()).unwrap();
        drop(link);
        let stranger = Queue::new(endpoint, vec![Peer { number, tag: 0 }]);
        let heap = std::ptr::with_exposed_provenance_mut(heaps[0]);
        Self { pes, heap, stranger, received: Vec::new() }
    }

    fn poll_until(&mut self, mut done: impl FnMut(&mut Self) -> bool) {
        let started = Instant::now();
        while !done(self) {
            assert!(started.elapsed() < LIMIT);
            for (me, pe) in self.pes.iter_mut().enumerate() {
                let mut message = Vec::new();
                if pe.link.receive(&mut message).unwrap().is_some() && me == 0 {
                    self.received.push(message);
                }
                pe.link.advance(&mut Buffers::default()).unwrap();
            }
            // Its own failures do not matter.
            _ = self.stranger.poll();
            self.stranger.retry();
        }
    }

    /// Has the stranger start an operation on `buffer`, and polls until that has had its effect.
    fn intrude(&mut self, verb: Verb, buffer: &[u8]) -> Vec<u8> {
        let (buffer, mut polls) = (buffer.to_vec().leak(), 0);
        let local = (buffer.as_mut_ptr(), buffer.len());
        // SAFETY: the buffer is never freed.
        unsafe { self.stranger.start(Operation::new(verb, 0, local, None)) };
        self.poll_until(|scene| scene.stranger.has_posted_all());
        self.poll_until(|_| (polls += 1, polls > 100).1);
        buffer.to_vec()
    }

    /// The message that PE 1 would send next, as it lies on the wire.
    fn forged_message(&self) -> Vec<u8> {
        let sequence = self.pes[1].link.lock().unwrap().packets.next_sequence(0);
        let trailer = [1, 0, sequence, packets::Kind::Message as u16];
        [b"forged", bytemuck::bytes_of(&trailer)].concat()
    }

    fn heap(&self) -> Vec<u8> {
        // SAFETY: only this thread's polls write to it.
        unsafe { std::slice::from_raw_parts(self.heap, HEAP_BYTES) }.to_vec()
    }

    #[track_caller]
    fn assert_unharmed(&mut self) {
        self.pes[1].link.send(0, b"real".to_vec(), &mut Buffers::default()).unwrap();
        self.poll_until(|scene| !scene.received.is_empty());
        assert_eq!(std::mem::take(&mut self.received), [b"real"]);
        assert_eq!(self.heap(), [SECRET; HEAP_BYTES]);
    }

    /// Whether PE 0's provider holds a message that nothing has received.
    fn holds_a_message(&mut self) -> bool {
        let queue = &mut self.pes[0].link.lock().unwrap().packets.queue;
        let task = queue.new_task();
        // SAFETY: it has no memory.
        unsafe {
            queue.start(Operation::new(Verb::Peek, ANY_PE, (std::ptr::null_mut(), 0), Some(task)))
        };
        queue.seal(task);
        std::iter::repeat_with(|| (queue.poll(), queue.outcome(task)).1)
            .flatten()
            .next()
            .unwrap()
            .tag
            .is_some()
    }
}

fn on_each_provider(body: impl Fn(&mut Scene)) {
    for provider in ["tcp,net", "tcp;ofi_rxm"] {
        let launch = Launch::mapped(1).env("FI_PROVIDER", provider).env("OXSHMEM_INTERFACE", "lo");
        launch.run(|| body(&mut Scene::new()));
    }
}

#[test]
fn garbage_and_silent_connections_do_no_harm() {
    on_each_provider(|scene| {
        let address = scene.pes[0].link.lock().unwrap().packets.queue.endpoint.address().unwrap();
        let [_, _, high, low, 127, 0, 0, 1, ..] = address else {
            panic!("{address:?} is not loopback")
        };
        let listener = SocketAddr::from(([127, 0, 0, 1], u16::from_be_bytes([high, low])));
        let mut random = fastrand::Rng::with_seed(1);
        let noise: Vec<u8> = std::iter::repeat_with(|| random.u8(..)).take(4000).collect();
        let mut open = Vec::new();
        for bytes in
            [&b""[..], b"G", b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n", &noise, &[0; 64]]
        {
            for stays in [true, false] {
                let mut stream = TcpStream::connect(listener).unwrap();
                stream.write_all(bytes).unwrap();
                open.extend(stays.then_some(stream));
                // RxM looks for new connections every 10 ms.
                let started = Instant::now();
                scene.poll_until(|_| started.elapsed() > Duration::from_millis(25));
                scene.assert_unharmed();
            }
        }
    });
}

#[test]
fn a_message_without_the_tag_is_never_received() {
    on_each_provider(|scene| {
        let link = scene.pes[0].link.lock().unwrap();
        let (own, is_layered) =
            (link.packets.queue.peers[0].tag, link.packets.queue.endpoint.offer.is_layered());
        drop(link);
        // With the tag, the same forgery works.
        scene.intrude(Verb::Send { tag: own, delivered: false }, &scene.forged_message());
        scene.poll_until(|scene| !scene.received.is_empty());
        assert_eq!(scene.received, [b"forged"]);

        // In another job it is a wrong tag.
        *scene = Scene::new();
        for tag in (0..20).chain([!0, own]) {
            scene.intrude(Verb::Send { tag, delivered: false }, &scene.forged_message());
            scene.assert_unharmed();
        }
        scene.poll_until(|scene| !is_layered || !scene.holds_a_message());
    });
}

#[test]
fn rma_without_the_key_reads_and_writes_nothing() {
    on_each_provider(|scene| {
        for key in [0, 1, 2, 1 << 31, !0] {
            for address in [0, scene.heap.addr() as u64] {
                scene.intrude(Verb::Write(Remote { address, key }), &[1; 8]);
                assert_eq!(scene.intrude(Verb::Read(Remote { address, key }), &[0; 8]), [0; 8]);
                scene.assert_unharmed();
            }
        }
        // With the key, the same write works.
        let link = scene.pes[0].link.lock().unwrap();
        let remote = link.packets.queue.chunks[&scene.heap.addr()].1.remote;
        drop(link);
        scene.intrude(Verb::Write(remote), &[1; 8]);
        scene.poll_until(|scene| scene.heap()[..8] == [1; 8]);
    });
}

#[test]
fn a_message_does_not_hold_up_the_all_gather_behind_it() {
    on_each_provider(|scene| {
        scene.pes[1].link.send(0, b"early".to_vec(), &mut Buffers::default()).unwrap();
        std::thread::scope(|threads| {
            for (me, pe) in (0..).zip(&scene.pes) {
                let gather = move || Gather::new(&pe.link, &[me], false)?.wait(LIMIT);
                threads.spawn(move || assert_eq!(gather().unwrap(), Ok(vec![0, 1])));
            }
        });
        scene.poll_until(|scene| scene.received == [b"early"]);
    });
}

#[test]
fn a_peer_that_is_gone_fails_what_is_under_way_and_is_named() {
    on_each_provider(|scene| {
        scene.assert_unharmed();
        let [first, second] = &mut scene.pes;
        let chunks = first.segments.lock().values().next().unwrap().0.clone();
        let from = RmaAddress { pe: 1, offset: 0 };
        // SAFETY: the heap is that long, and is never freed.
        let mut get = unsafe { chunks.get(scene.heap, from, HEAP_BYTES) }.unwrap();
        second.link.close().unwrap();
        let mut polls = std::iter::repeat_with(|| first.link.receive(&mut Vec::new()));
        let failure = polls.find_map(Result::err).unwrap().to_string();
        assert!(failure.contains("could not read from PE 1"), "{failure}");
        assert!(!get.is_done().unwrap());
        while !first.link.outstanding().concat().contains("takes nothing for PE 1") {
            // Either may meet the failure of another part of the get.
            _ = first.link.send(1, b"late".to_vec(), &mut Buffers::default());
            _ = first.link.receive(&mut Vec::new());
        }
    });
}
