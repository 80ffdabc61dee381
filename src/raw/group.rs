//! A set of PEs that can meet: a barrier that also compares what each came for.
//!
//! Within a node every member publishes a record and reads the others'. Across nodes the first
//! member of each spreads its node's summary in a logarithmic number of steps, and publishes the
//! result. Records alternate between two slots: a member can be one meeting ahead, never two.

use std::ptr::with_exposed_provenance_mut as pointer;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use oxshmem_core::atomic::{Amo, AtomicOp, Width};
use oxshmem_core::segment::MAX_PES;
use oxshmem_core::{Error, ErrorKind, Result, error};
use oxshmem_proxy::Local;

use super::channels::Lane;
use super::{Completion, Context, Control, Place, Runtime, Tag};
use crate::join::Placement;

/// A sequence number, then the words that it publishes.
#[repr(C, align(128))]
struct Record([AtomicU64; 16]);

/// The start of a team slot's area on one PE.
#[repr(C)]
struct Flags {
    arrival: [Record; 2],
    result: Record,
    steps: [[Record; 2]; MAX_PES.ilog2() as usize],
}

/// After the flags: this PE's error in the last agreement, as its kind, its text, and zeros.
const ERROR_BYTES: usize = 1024;

impl Record {
    #[inline(always)]
    fn publish<const N: usize>(&self, sequence: u64, words: [u64; N]) {
        self.0[1..].iter().zip(words).for_each(|(slot, word)| slot.store(word, Relaxed));
        self.0[0].store(sequence, Release);
    }

    #[inline(always)]
    fn read<const N: usize>(&self, sequence: u64) -> Option<[u64; N]> {
        (self.0[0].load(Acquire) == sequence)
            .then(|| std::array::from_fn(|i| self.0[i + 1].load(Relaxed)))
    }
}

/// The least and the most of the values that the members brought.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Extremes {
    /// The least.
    pub least: u64,
    /// The most.
    pub most: u64,
}

/// What some members brought. Merging is idempotent, as the steps across nodes need.
#[derive(Clone, Copy)]
struct Summary {
    /// The lowest and the highest tag, each followed by a PE that gave it.
    tags: [[u64; 4]; 2],
    values: Extremes,
}

impl Summary {
    #[inline(always)]
    fn of(Tag([call, a, b]): Tag, pe: usize, value: u64) -> Self {
        Self { tags: [[call, a, b, pe as u64]; 2], values: Extremes { least: value, most: value } }
    }

    #[inline(always)]
    fn merge(&mut self, other: Self) {
        self.tags = [self.tags[0].min(other.tags[0]), self.tags[1].max(other.tags[1])];
        self.values = Extremes {
            least: self.values.least.min(other.values.least),
            most: self.values.most.max(other.values.most),
        };
    }

    fn words(self) -> [u64; 10] {
        let [[a, b, c, d], [e, f, g, h]] = self.tags;
        [a, b, c, d, e, f, g, h, self.values.least, self.values.most]
    }

    fn from_words([a, b, c, d, e, f, g, h, least, most]: [u64; 10]) -> Self {
        Self { tags: [[a, b, c, d], [e, f, g, h]], values: Extremes { least, most } }
    }

    #[cold]
    fn mismatch(mut self) -> Error {
        self.tags.sort_by_key(|side| side[3]);
        let [first, second] =
            self.tags.map(|[call, a, b, pe]| format!("PE {pe} is in {}", Tag([call, a, b])));
        error!(
            Mismatch,
            "collective calls disagree: {first}, but {second}; every PE must make the same collective calls, in the same order"
        )
    }
}

/// One member's state. Only one thread at a time may meet through it.
pub(crate) struct GroupState {
    slot: usize,
    members: Box<[usize]>,
    rank: usize,
    /// The other members of this node, and the addresses of their flags.
    neighbours: Box<[(usize, usize)]>,
    /// The address of this PE's flags.
    mine: usize,
    /// The first member of each node, and the index of this node's.
    leaders: Box<[usize]>,
    node: usize,
    sequence: AtomicU64,
    lane: Lane,
}

impl GroupState {
    /// The state of a group that holds this PE, in a slot whose area is zeroed on every member.
    pub fn new(
        placement: &Placement,
        control_bases: &[usize],
        slot: usize,
        members: Box<[usize]>,
    ) -> Self {
        let flags = |pe: usize| control_bases[pe] + Control::team_offset(slot);
        let near =
            members.iter().copied().filter(|pe| placement.is_near(*pe) && *pe != placement.me);
        let mut nodes = std::collections::HashSet::new();
        let leaders: Box<[usize]> =
            members.iter().copied().filter(|pe| nodes.insert(placement.leaders[*pe])).collect();
        Self {
            slot,
            rank: members
                .iter()
                .position(|pe| *pe == placement.me)
                .expect("a group holds its own PE"),
            neighbours: near.map(|pe| (pe, flags(pe))).collect(),
            mine: flags(placement.me),
            node: leaders
                .iter()
                .position(|pe| placement.is_near(*pe))
                .expect("this node has a member"),
            leaders,
            members,
            sequence: AtomicU64::new(0),
            lane: Lane::of_team(slot),
        }
    }
}

/// A group, as one of its members sees it.
#[derive(Clone, Copy)]
pub struct Group<'a> {
    pub(crate) rt: &'a Runtime,
    pub(crate) state: &'a GroupState,
}

impl<'a> Group<'a> {
    /// The members, as PEs of the job.
    pub fn members(self) -> &'a [usize] {
        &self.state.members
    }

    /// This PE's index among them.
    #[inline]
    pub fn rank(self) -> usize {
        self.state.rank
    }

    /// Waits for every member. It fails on all of them unless all gave the same tag. Stores before
    /// it are visible after it; operations through the proxy need a quiet first.
    #[inline]
    #[track_caller]
    pub fn meet(self, tag: Tag, value: u64) -> Result<Extremes> {
        let Self { rt, state } = self;
        rt.check_running()?;
        let sequence = state.sequence.load(Relaxed) + 1;
        state.sequence.store(sequence, Relaxed);
        let parity = sequence as usize % 2;
        let [call, a, b] = tag.0;
        self.flags(state.mine).arrival[parity].publish(sequence, [call, a, b, value]);
        let mut summary = Summary::of(tag, rt.me(), value);
        for &(pe, flags) in &state.neighbours {
            let record = &self.flags(flags).arrival[parity];
            let [call, a, b, value] =
                rt.wait_for(|| record.read(sequence), || format!("PE {pe} in {tag}"));
            summary.merge(Summary::of(Tag([call, a, b]), pe, value));
        }
        if state.leaders.len() > 1 {
            summary = self.across_nodes(tag, sequence, summary)?;
        }
        if summary.tags[0][..3] == summary.tags[1][..3] {
            Ok(summary.values)
        } else {
            Err(summary.mismatch())
        }
    }

    /// Meets, and gives `outcome` if every member's is a success. Otherwise every member gets the
    /// error of the lowest PE that has one.
    #[track_caller]
    pub fn agree<T>(self, tag: Tag, outcome: Result<T>) -> Result<T> {
        let mut text = [0u8; ERROR_BYTES];
        let (local, shared) = (Local::host(text.as_mut_ptr()), self.place(size_of::<Flags>()));
        if let Err(error) = &outcome {
            let bytes: Vec<u8> = std::iter::once(error.kind() as u8)
                .chain(error.to_string().bytes())
                .chain([0; ERROR_BYTES])
                .collect();
            // SAFETY: the place is this PE's error buffer, which `bytes` is longer than.
            unsafe {
                self.context().put(
                    shared,
                    Local::host(bytes.as_ptr().cast_mut()),
                    ERROR_BYTES,
                    self.rt.me(),
                    Completion::Blocking,
                )
            }?;
        }
        let failed =
            self.meet(tag, if outcome.is_ok() { u64::MAX } else { self.rt.me() as u64 })?.least;
        if failed == u64::MAX {
            return outcome;
        }
        // SAFETY: both buffers have `ERROR_BYTES`.
        unsafe {
            self.context().get(local, shared, ERROR_BYTES, failed as usize, Completion::Blocking)
        }?;
        // The failed PE must not write its next error until all have read this one.
        self.meet(tag, 0)?;
        let message = String::from_utf8_lossy(&text[1..]);
        let error = Error::new(ErrorKind::from_code(text[0]), message.trim_end_matches('\0'));
        Err(if self.members().len() > 1 { error.context(format!("on PE {failed}")) } else { error })
    }

    #[inline(never)]
    #[track_caller]
    fn across_nodes(self, tag: Tag, sequence: u64, mut summary: Summary) -> Result<Summary> {
        let Self { rt, state } = self;
        let (leader, nodes) = (state.leaders[state.node], state.leaders.len());
        let await_summary = |record: &Record, pe: usize| {
            Summary::from_words(rt.wait_for(
                || record.read(sequence),
                || format!("PE {pe} and those it waits for in {tag}"),
            ))
        };
        if let Some(&(_, flags)) = state.neighbours.iter().find(|(pe, _)| *pe == leader) {
            return Ok(await_summary(&self.flags(flags).result, leader));
        }
        let (mine, parity) = (self.flags(state.mine), sequence as usize % 2);
        for step in 0..nodes.next_power_of_two().ilog2() as usize {
            let record = &mine.steps[step][parity];
            let place = self.place(std::ptr::from_ref(record).addr() - state.mine);
            let (mut words, flag) =
                (summary.words(), Amo::new(AtomicOp::Set, Width::Eight, sequence));
            let (from, to) = (
                Local::host(words.as_mut_ptr().cast()),
                state.leaders[(state.node + (1 << step)) % nodes],
            );
            // SAFETY: a record holds its sequence number and then these words.
            unsafe {
                self.context().put_signal(
                    place.after(8),
                    from,
                    size_of_val(&words),
                    (place, flag),
                    to,
                    Completion::Blocking,
                )
            }?;
            summary.merge(await_summary(
                record,
                state.leaders[(state.node + nodes - (1 << step)) % nodes],
            ));
        }
        mine.result.publish(sequence, summary.words());
        Ok(summary)
    }

    /// The context that the group's own traffic uses, on which operations keep their order.
    pub fn context(self) -> Context<'a> {
        Context { rt: self.rt, lane: &self.state.lane }
    }

    /// The place `offset` bytes into the group's area.
    pub fn place(self, offset: usize) -> Place<'a> {
        self.rt.place(super::Addr::new(
            super::CONTROL_SEGMENT,
            Control::team_offset(self.state.slot) + offset,
        ))
    }

    #[inline(always)]
    fn flags(self, address: usize) -> &'a Flags {
        // SAFETY: the address starts a member's area, which the runtime keeps mapped; the records
        // there are only ever atomics.
        unsafe { &*pointer(address) }
    }
}
