//! The engine on mapped memory, mailboxes and MPI, with a mock GPU: against a model, and for order,
//! request sources and bad arguments.

mod rig;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use fastrand::Rng;
use oxshmem_core::atomic::{Amo, AtomicOp, Width};
use oxshmem_core::segment::Addr;
use oxshmem_core::{ErrorKind, Result};
use oxshmem_proxy::{
    Activity, ContextId, INLINE_BYTES, Local, RemoteOp, RequestSource, Submitter, Ticket,
};
use rig::{GPU, HOST, Pe, Reach, SEGMENT_BYTES, add, local};

const MIB: usize = 1 << 20;
const REGION: usize = 6 * MIB;

/// What one context has done on one PE, to a region of each segment that it alone uses.
struct Model {
    context: ContextId,
    target: usize,
    start: usize,
    bytes: [Vec<u8>; 2],
}

/// Lengths on each side of every size at which the engine changes its method.
fn length(random: &mut Rng) -> usize {
    match random.u8(..100) {
        0 => [MIB - 1, MIB, MIB + 1, 5 * MIB + 3][random.usize(..4)],
        1..10 => random.usize(..100_000),
        10..20 => INLINE_BYTES - 1 + random.usize(..3),
        20..40 => random.usize(..300),
        40..60 => [4, 8][random.usize(..2)],
        _ => random.usize(..18),
    }
}

impl Model {
    /// Submits one random operation. Gives its ticket, its buffer, and what that must come to hold.
    fn step(&mut self, pe: &Pe, random: &mut Rng, noise: &[u8]) -> (Ticket, Vec<u8>, Vec<u8>) {
        let (side, len, gpu) = (random.usize(..2), length(random), random.u8(..3) == 0);
        // A small range, so that operations often overlap.
        let (offset, word, word_side) =
            (random.usize(..64), 8 * random.usize(..8), random.usize(..2));
        let addr = |side: usize, offset| Addr::new([HOST, GPU][side], self.start + offset);
        let (at, signal) = (addr(side, offset), addr(word_side, word));
        let width = [Width::Four, Width::Eight][random.usize(..2)];
        let op = AtomicOp::ALL[random.usize(..AtomicOp::FloatAdd as usize)];
        let old = u64::from_le_bytes(self.bytes[word_side][word..][..8].try_into().unwrap());
        let amo = Amo { op, width, operand: random.u64(..), comparand: old + random.u64(..2) };
        let apply = |bytes: &mut [Vec<u8>; 2]| {
            let place = &mut bytes[word_side][word..][..8];
            let mut value = u64::from_le_bytes(place.try_into().unwrap());
            // SAFETY: it is a `u64`.
            let old = unsafe { amo.apply((&raw mut value).cast()) };
            place.copy_from_slice(&value.to_le_bytes());
            old.to_le_bytes()[..width.bytes()].to_vec()
        };
        let mut buffer = noise[random.usize(..1000)..][..len].to_vec();
        let (mine, mut expected) = (local(&mut buffer, gpu), Vec::new());
        let op = match random.u8(..8) {
            kind @ 0..4 => {
                self.bytes[side][offset..][..len].copy_from_slice(&buffer);
                if kind == 0 {
                    apply(&mut self.bytes);
                    RemoteOp::PutSignal { to: at, from: mine, len, signal, amo }
                } else {
                    RemoteOp::Put { to: at, from: mine, len }
                }
            }
            4..6 => {
                expected = self.bytes[side][offset..][..len].to_vec();
                RemoteOp::Get { to: mine, from: at, len }
            }
            kind => {
                (buffer, expected) = (vec![0; width.bytes()], apply(&mut self.bytes));
                expected.retain(|_| kind == 6);
                RemoteOp::Atomic {
                    at: signal,
                    amo,
                    result: (kind == 6).then_some(buffer.as_mut_ptr()),
                }
            }
        };
        // Runs on a relaxed context may overlap in memory only if they are gets.
        if matches!(op, RemoteOp::Put { .. } | RemoteOp::Atomic { .. }) {
            pe.proxy.fence(self.context);
        }
        // SAFETY: the buffer is returned with its ticket, and kept until that is done.
        (unsafe { pe.submit(self.context, self.target, op) }, buffer, expected)
    }
}

#[test]
fn random_operations_take_effect_in_order() {
    for reach in Reach::ALL {
        reach.run(3, |pe| {
            let mut random = Rng::with_seed(pe.me as u64);
            let noise = random.u128(..).to_le_bytes()[..13].repeat(REGION / 13);
            let model = |index: usize| Model {
                context: ContextId(index as u16 % 2),
                target: index / 2,
                start: (2 * pe.me + index % 2) * REGION,
                bytes: [vec![0; REGION], vec![0; REGION]],
            };
            let mut models: Vec<_> = (0..2 * pe.pes).map(model).collect();
            pe.proxy.relax(ContextId(1));
            for round in 0..20 {
                let steps = (0..100).map(|_| {
                    let index = random.usize(..models.len());
                    models[index].step(pe, &mut random, &noise)
                });
                let steps: Vec<_> = steps.collect();
                if round % 2 == 0 {
                    pe.wait(&pe.proxy.quiet(None, None).unwrap());
                    assert!(steps.iter().all(|(ticket, ..)| pe.proxy.is_done(ticket)));
                }
                for (ticket, buffer, expected) in steps {
                    pe.wait(&ticket);
                    assert!(expected.is_empty() || buffer == expected, "{reach:?}, round {round}");
                }
            }
            for Model { context, target, start, bytes } in models {
                for (segment, expected) in [HOST, GPU].into_iter().zip(bytes) {
                    let (mut found, from) = (vec![0; REGION], Addr::new(segment, start));
                    let get = RemoteOp::Get { to: local(&mut found, false), from, len: REGION };
                    // SAFETY: the buffer outlives the wait.
                    pe.wait(&unsafe { pe.submit(context, target, get) });
                    assert!(found == expected, "{reach:?}, segment {segment} of PE {target}");
                }
            }
        });
    }
}

/// Stands for a kernel: scatters words on a relaxed context, fences, raises a flag, and quiets.
struct Scatter {
    target: usize,
    next: usize,
    quiet: Option<Ticket>,
    finished: Arc<AtomicBool>,
}

const WORDS: usize = 100_000;

fn place(index: usize) -> Addr {
    Addr::new(GPU, 8 * if index == WORDS { WORDS } else { index * 7919 % WORDS })
}

impl RequestSource for Scatter {
    fn poll(&mut self, requests: &mut Submitter<'_>) -> Result<Activity> {
        let context = ContextId(5000);
        requests.relax(context);
        while self.next <= WORDS {
            if self.next == WORDS {
                requests.fence(context);
            }
            let mut value = (self.next as u64 + 1).to_le_bytes();
            let put =
                RemoteOp::Put { to: place(self.next), from: local(&mut value, false), len: 8 };
            // SAFETY: a small put is copied at once, which is asserted.
            let Some(ticket) = unsafe { requests.submit(context, self.target, &put) }? else {
                return Ok(Activity::Expecting);
            };
            assert!(ticket.was_immediate());
            self.next += 1;
        }
        match &self.quiet {
            None => self.quiet = Some(requests.quiet(Some(context), None)?),
            Some(ticket) if requests.is_done(ticket) => self.finished.store(true, SeqCst),
            Some(_) => {}
        }
        Ok(if self.finished.load(SeqCst) { Activity::Idle } else { Activity::Expecting })
    }
}

#[test]
fn proxy_threads_alone_serve_a_source_and_keep_its_fence() {
    for reach in &Reach::ALL[..Reach::ALL.len().min(3)] {
        reach.run(2, |pe| {
            let finished = Arc::new(AtomicBool::new(false));
            let source =
                Scatter { target: 1 - pe.me, next: 0, quiet: None, finished: finished.clone() };
            pe.proxy.attach_source(Box::new(source)).unwrap();
            let sleep_until = |done: &dyn Fn() -> bool| {
                let sleep = |_| std::thread::sleep(Duration::from_micros(200));
                assert!((0..300_000).map(sleep).any(|()| done()), "{}", pe.proxy.outstanding());
            };
            sleep_until(&|| pe.word(place(WORDS)) != 0);
            assert!((0..WORDS).rev().all(|index| pe.word(place(index)) == index as u64 + 1));
            sleep_until(&|| finished.load(SeqCst));
        });
    }
}

#[test]
fn staging_never_deadlocks_when_all_put_and_get_on_many_contexts() {
    for reach in &Reach::ALL[1..Reach::ALL.len().min(4)] {
        reach.run(3, |pe| {
            let len = 2 * MIB + 1;
            let mut buffers = vec![[9, pe.me as u8 + 1, 9].map(|byte| vec![byte; len]); 8];
            for (index, [before, from, after]) in buffers.iter_mut().enumerate() {
                let (context, target) = (ContextId(index as u16), (pe.me + 1 + index % 2) % pe.pes);
                let at = Addr::new(GPU, (8 * pe.me + index) * len);
                let get = |to| RemoteOp::Get { to: local(to, true), from: at, len };
                for op in [
                    get(before),
                    RemoteOp::Put { to: at, from: local(from, true), len },
                    get(after),
                ] {
                    // SAFETY: the buffers outlive the barrier.
                    let _ = unsafe { pe.submit(context, target, op) };
                }
            }
            pe.barrier();
            let zeros = vec![0; len];
            assert!(buffers.iter().all(|[before, from, after]| *before == zeros && from == after));
        });
    }
}

#[test]
fn bad_operations_are_refused_and_change_nothing() {
    Reach::Mailboxes.run(2, |pe| {
        let mut bytes = [7; 16];
        let from = Local::host(bytes.as_mut_ptr());
        let put = |to, len| RemoteOp::Put { to, from, len };
        let (start, end) = (Addr::new(GPU, 0), Addr::new(GPU, SEGMENT_BYTES - 8));
        let signal = |signal| RemoteOp::PutSignal { to: start, from, len: 8, signal, amo: add(1) };
        let cases = [
            (0, 2, put(start, 8), ErrorKind::InvalidPe),
            (u16::MAX, 0, put(start, 8), ErrorKind::Limit),
            (0, 0, put(end, 9), ErrorKind::OutOfBounds),
            (0, 0, put(end, usize::MAX), ErrorKind::OutOfBounds),
            (0, 0, put(Addr::new(3, 0), 1), ErrorKind::OutOfBounds),
            (0, 0, signal(start.after(4)), ErrorKind::InvalidArgument),
            (0, 0, signal(end.after(8)), ErrorKind::OutOfBounds),
        ];
        for (context, target, op, kind) in cases {
            // SAFETY: the source outlives the barrier.
            let refusal = unsafe { pe.proxy.submit(ContextId(context), target, &op) }.unwrap_err();
            assert_eq!(refusal.kind(), kind, "{op:?}");
        }
        pe.barrier();
        assert_eq!((pe.word(start), pe.word(end)), (0, 0));
    });
}
