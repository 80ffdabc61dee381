//! Property tests of the decoder: what is written is read back, and no message, however damaged, makes
//! the target panic or touch a byte outside its segment, or the origin outside what it fetches into.

use std::sync::Arc;

use oxshmem_core::atomic::{Amo, AtomicOp, Width};
use oxshmem_core::segment::{Addr, MemoryKind, Segments};
use oxshmem_core::{ErrorKind, Result};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};

use super::outbound::Outbound;
use super::progress::Progress;
use super::state::Engine;
use crate::protocol::wire::{
    Action, Bulk, Command, MessageHeader, MessageKind, Writer, decode, take_updates, take_word_puts,
};
use crate::protocol::{ContextId, Each, EachOp, INLINE_BYTES, Local, RemoteOp};
use crate::transport::{Buffers, Envelope, Transport, Transports};

const SEGMENT_BYTES: usize = 4096;
const GUARD_BYTES: usize = 2 * INLINE_BYTES;
const GUARD: u8 = 0x5a;
/// As records, these name element 0, or element 300, which only small ones keep in the segment.
static RECORDS: [[u32; 64]; 2] = [[0; 64], [300; 64]];
static DATA: [u8; INLINE_BYTES] = [1; INLINE_BYTES];

/// A peer that takes messages of one kind, and checks that transfers stay in the segment at an address.
struct Peer(usize, MessageKind);

impl Peer {
    fn into_transports(self) -> Transports {
        Transports::new(vec![0, 1], Box::new(self), None)
    }

    fn check(&self, at: *mut u8, len: usize) {
        assert!(at.addr() >= self.0 && at.addr() - self.0 + len <= SEGMENT_BYTES);
    }
}

impl Transport for Peer {
    fn send(&mut self, _: usize, message: Vec<u8>, _: &mut Buffers) -> Result<()> {
        let (header, body) = MessageHeader::decode(&message)?;
        assert_eq!(header.kind, self.1);
        assert!(header.kind != MessageKind::Reply || header.fetched == body.len());
        Ok(())
    }

    fn receive(&mut self, _: &mut Vec<u8>) -> Result<Option<usize>> {
        Ok(None)
    }

    fn advance(&mut self, _: &mut Buffers) -> Result<bool> {
        Ok(false)
    }

    unsafe fn start_send(
        &mut self,
        _: Envelope,
        from: *mut u8,
        len: usize,
        _: bool,
    ) -> Result<u64> {
        self.check(from, len);
        Ok(0)
    }

    unsafe fn start_receive(&mut self, to: *mut u8, _: Envelope, len: usize) -> Result<u64> {
        self.check(to, len);
        Ok(0)
    }

    fn has_arrived(&mut self, _: Envelope) -> Result<bool> {
        Ok(true)
    }

    fn is_done(&mut self, _: u64) -> Result<bool> {
        Ok(true)
    }
}

/// Gives `message` to a fresh target, runs it to the end, and checks the guards.
fn serve(message: &[u8]) -> Result<()> {
    let mut memory = vec![u64::from_ne_bytes([GUARD; 8]); (2 * GUARD_BYTES + SEGMENT_BYTES) / 8];
    let base = memory.as_mut_ptr().expose_provenance() + GUARD_BYTES;
    let segments = Arc::new(Segments::default());
    // SAFETY: the memory outlives the engine.
    unsafe { segments.add(MemoryKind::Host, [base, 0].into())?.grow(SEGMENT_BYTES) };
    let mut engine = Engine::new(0, 2, segments, Peer(base, MessageKind::Reply).into_transports());
    let result = engine.handle(1, message, &mut Progress::default());
    while result.is_ok() && engine.poll(false)?.busy {}
    let (before, rest) = bytemuck::cast_slice::<_, u8>(&memory).split_at(GUARD_BYTES);
    assert!(before == [GUARD; GUARD_BYTES] && rest[SEGMENT_BYTES..] == [GUARD; GUARD_BYTES]);
    result
}

/// Commands at addresses inside the segment, across its end, and in a segment that does not exist.
fn commands() -> impl Strategy<Value = Vec<Command<'static>>> {
    let len = prop_oneof![6 => 1..=24usize, 1 => 1..=INLINE_BYTES];
    let action = (0..8u8, len, 0..AtomicOp::ALL.len(), any::<(bool, bool, u64, u64)>()).prop_map(
        |(kind, len, op, (wide, fetch, operand, comparand))| match kind {
            0 => Action::Put(&DATA[..len]),
            1 => Action::Get(len),
            2 => Action::BulkPut(Bulk { len, has_long_fragments: false }),
            3 => Action::BulkGet(Bulk { len, has_long_fragments: false }),
            4..7 => {
                let (bytes, width) =
                    (4 + len % 24 / 4 * 4, if wide { Width::Eight } else { Width::Four });
                let atomic = EachOp::Atomic { op: AtomicOp::ALL[op], width, fetch };
                let op = [EachOp::Put(bytes), EachOp::Get(bytes), atomic][usize::from(kind - 4)];
                let records = bytemuck::cast_slice(&RECORDS[operand as usize % 2]);
                Action::Each(Each { op, records: &records[..(1 + len % 5) * op.record_bytes()] })
            }
            _ => {
                let (op, width) =
                    (AtomicOp::ALL[op], if wide { Width::Eight } else { Width::Four });
                let comparand = if op == AtomicOp::CompareSwap { comparand } else { 0 };
                Action::Atomic { amo: Amo { op, width, operand, comparand }, fetch }
            }
        },
    );
    let at = prop_oneof![
        20 => (0..64usize).prop_map(|word| Addr::new(0, 8 * word)),
        4 => (SEGMENT_BYTES - 16..SEGMENT_BYTES + 16).prop_map(|offset| Addr::new(0, offset)),
        1 => (0..1u64 << 56).prop_map(Addr),
    ];
    let command = (at, action, any::<bool>());
    vec(command.prop_map(|(at, action, unordered)| Command { at, action, unordered }), 0..4)
}

/// The bytes that a command touches, and those that it adds to the reply.
fn sizes(command: &Command<'_>) -> (usize, usize) {
    match command.action {
        Action::Put(data) => (data.len(), 0),
        Action::Get(len) => (len, len),
        Action::Each(each) => {
            let index = if each.records[0] == 0 { 0 } else { 300 };
            ((index + 1) * each.op.element_bytes(), each.fetched_bytes())
        }
        Action::BulkPut(bulk) | Action::BulkGet(bulk) => (bulk.len, 0),
        Action::Atomic { amo, fetch } => {
            (amo.width.bytes(), amo.width.bytes() * usize::from(fetch))
        }
    }
}

fn request(commands: &[Command<'_>]) -> Vec<u8> {
    let fetched = commands.iter().map(|command| sizes(command).1).sum();
    let header = MessageHeader {
        kind: MessageKind::WantsReply,
        context: ContextId(3),
        fetched,
        position: 1,
    };
    let mut message = header.encode().to_vec();
    let mut writer = Writer(&mut message);
    for &Command { at, action, unordered } in commands {
        match action {
            // SAFETY: the length is the slice's own.
            Action::Put(data) => unsafe { writer.put(at, data.as_ptr(), data.len(), unordered) },
            Action::Each(each) => writer.each(at, each, unordered),
            Action::Get(len) => writer.get(at, len, unordered),
            Action::BulkPut(bulk) => writer.bulk_put(at, bulk, unordered),
            Action::BulkGet(bulk) => writer.bulk_get(at, bulk, unordered),
            Action::Atomic { amo, fetch } => writer.atomic(at, amo, fetch, unordered),
        }
    }
    message
}

/// Seeded. `PROPTEST_CASES` asks for a longer run.
fn for_all<S: Strategy>(strategy: S, test: impl Fn(S::Value)) {
    let cases = Config::default().cases.max(4000);
    let config = Config { cases, failure_persistence: None, ..Config::default() };
    let mut runner =
        TestRunner::new_with_rng(config, TestRng::deterministic_rng(RngAlgorithm::XorShift));
    let result = runner.run(&strategy, |value| {
        test(value);
        Ok(())
    });
    result.unwrap();
}

#[test]
fn commands_are_read_as_written_and_refused_exactly_when_out_of_place() {
    for_all(commands(), |commands| {
        let message = request(&commands);
        let (_, mut body) = MessageHeader::decode(&message).unwrap();
        for command in &commands {
            assert_eq!(decode(&mut body).unwrap(), *command);
        }
        assert!(body.is_empty());
        let refusal = commands.iter().find_map(|command| {
            let (at, len) = (command.at.0 as usize, sizes(command).0);
            let word = match command.action {
                Action::Atomic { amo: Amo { width, .. }, .. }
                | Action::Each(Each { op: EachOp::Atomic { width, .. }, .. }) => width.bytes(),
                _ => 1,
            };
            if at % word != 0 {
                return Some(ErrorKind::InvalidArgument);
            }
            (at + len > SEGMENT_BYTES).then_some(ErrorKind::OutOfBounds)
        });
        assert_eq!(serve(&message).err().map(|error| error.kind()), refusal);
    });
}

#[test]
fn damaged_messages_stay_inside_the_segment() {
    let damage = vec((any::<prop::sample::Index>(), any::<u8>()), 1..4);
    for_all((commands(), damage, prop_oneof![Just(0), 0..40usize]), |(commands, damage, cut)| {
        let mut message = request(&commands);
        for (place, byte) in damage {
            let place = place.index(message.len().min(96));
            message[place] = byte;
        }
        message.truncate(message.len().saturating_sub(cut));
        let served = serve(&message);
        assert!(served.is_err() || message.len().is_multiple_of(16));
    });
}

#[test]
fn the_short_cut_for_words_takes_only_what_the_decoder_would_accept() {
    let word = (0..2u8, 0..80usize, any::<bool>(), prop_oneof![Just(8), 1..10usize]);
    let word = prop_oneof![3 => (0..8usize).prop_map(|word| (1, 8 * word, true, 8)), 1 => word];
    for_all(vec(word, 0..6), |words| {
        let put = |&(segment, offset, unordered, len): &(u8, usize, bool, usize)| Command {
            at: Addr::new(segment, offset),
            action: Action::Put(&DATA[..len]),
            unordered,
        };
        let message = request(&words.iter().map(put).collect::<Vec<_>>());
        let (_, mut body) = MessageHeader::decode(&message).unwrap();
        let taken: Vec<_> = take_word_puts(&mut body, 1, 68).collect();
        let plain = words.iter().map_while(|word| match *word {
            (1, offset @ ..=60, true, 8) if offset % 8 == 0 => Some((offset, u64::MAX / 255)),
            _ => None,
        });
        assert_eq!(taken, plain.collect::<Vec<_>>());
        assert_eq!(decode(&mut body).ok(), words.get(taken.len()).map(put));
    });
}

#[test]
fn the_short_cut_for_updates_takes_only_what_the_decoder_would_accept() {
    let other = (0..2u8, 0..80usize, 0..AtomicOp::ALL.len(), any::<(bool, bool)>());
    let xor = (0..9usize).prop_map(|word| (1, 8 * word, AtomicOp::Xor as usize, (true, false)));
    for_all(vec((prop_oneof![3 => xor, 1 => other], any::<(bool, u64)>()), 0..6), |updates| {
        let commands: Vec<_> = (updates.into_iter())
            .map(|((segment, offset, op, (wide, fetch)), (unordered, operand))| {
                let width = if wide { Width::Eight } else { Width::Four };
                let amo = Amo::new(AtomicOp::ALL[op], width, operand);
                Command {
                    at: Addr::new(segment, offset),
                    action: Action::Atomic { amo, fetch },
                    unordered,
                }
            })
            .collect();
        let message = request(&commands);
        for op in AtomicOp::ALL {
            let (_, mut body) = MessageHeader::decode(&message).unwrap();
            let taken: Vec<_> = take_updates(&mut body, op, 1, 68).collect();
            let plain = commands.iter().map_while(|&Command { at, action, .. }| {
                let Action::Atomic { amo, fetch: false } = action else { return None };
                let alike =
                    (amo.op, amo.width) == (op, Width::Eight) && op != AtomicOp::CompareSwap;
                let inside = at.segment() == 1 && at.offset() <= 60 && at.offset() % 8 == 0;
                (alike && inside).then_some((at.offset(), amo.operand))
            });
            assert_eq!(taken, plain.collect::<Vec<_>>());
            assert_eq!(decode(&mut body).ok().as_ref(), commands.get(taken.len()));
        }
    });
}

#[test]
fn a_reply_to_nothing_is_refused() {
    let reply =
        MessageHeader { kind: MessageKind::Reply, context: ContextId(0), fetched: 0, position: 1 };
    assert_eq!(serve(&reply.encode()).unwrap_err().kind(), ErrorKind::Transport);
}

#[test]
fn a_reply_fills_whole_fetches_in_order_or_is_refused() {
    const SLOT: usize = 32;
    let error = || prop_oneof![3 => Just(0), 1 => -20..20isize];
    for_all((vec(1..SLOT, 1..5), error(), error(), error()), |(lens, late, longer, stated)| {
        let mut slots = vec![[GUARD; SLOT]; lens.len()];
        let mut transports = Peer(0, MessageKind::WantsReply).into_transports();
        let mut flow = Outbound::new(1, ContextId(0));
        assert!(flow.reopen(&mut transports).unwrap());
        for (slot, &len) in slots.iter_mut().zip(&lens) {
            let get = RemoteOp::Get { to: Local::host(slot.as_mut_ptr()), from: Addr(0), len };
            // SAFETY: the slot holds `len` bytes, and outlives the flow.
            unsafe { flow.add_inline(&get, false) };
        }
        flow.flush(&mut transports, false).unwrap();

        let body = &DATA[..lens.iter().sum::<usize>().saturating_add_signed(longer)];
        let header = MessageHeader {
            kind: MessageKind::Reply,
            context: ContextId(0),
            fetched: body.len().saturating_add_signed(stated),
            position: flow.all_messages().saturating_add_signed(late as i64),
        };
        let accepted = flow.acknowledge(header, body).is_ok();
        let filled = slots.iter().map(|slot| slot.iter().filter(|byte| **byte != GUARD).count());
        let filled: Vec<_> = filled.filter(|len| *len > 0).collect();
        assert!(lens.starts_with(&filled));
        // An earlier position may be that of an earlier request, which fetched less.
        assert!(late < 0 || accepted == ((late, longer, stated) == (0, 0, 0)));
        assert!(flow.awaits_reply() || filled == lens);
    });
}
