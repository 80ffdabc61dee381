//! One round of a collective.
//!
//! Each member publishes a post in its area, which holds its tag, a value and perhaps data, and
//! waits for all the others'. It then knows whether all made the same call, and can read their
//! data.

use std::cell::Cell;
use std::ptr::{with_exposed_provenance, with_exposed_provenance_mut};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use oxshmem_core::copy::{copy, read};
use oxshmem_core::segment::{Addr, MemoryKind};
use oxshmem_core::{Error, ErrorKind, Result, error};

use super::area::{
    CHUNK, DATA, EAGER, MEETINGS, MIRROR, PREFIX, PostHeader, SPARE, SUMMARY, TOTAL, post,
    prefetch, word,
};
use super::buffer::Operand;
use super::levels::Levels;
use super::summary::{MemberTag, NOBODY, Summary};
use super::teams::GroupState;
use super::turn::Taken;
use super::{CallKind, Reducer, Tag};
use crate::endpoint::Endpoint;
use crate::monitor::name_pes;

/// The most bytes of an error that other members get: its kind, its text, and zeros.
const ERROR_BYTES: usize = 1024;

/// The least and the most of the values that the members brought.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Extremes {
    /// The least.
    pub least: u64,
    /// The most.
    pub most: u64,
}

/// What becomes of the posts' data on its way between nodes. Unless it is `Nothing`, a post's value
/// is the length of its data.
#[derive(Clone, Copy)]
pub(super) enum Merge<'a> {
    Nothing,
    /// Joined by seat, into at most a chunk.
    Join,
    Reduce(&'a Reducer),
    /// Reduced over the lower nodes alone.
    Scan(&'a Reducer),
}

/// One collective call in progress. It gives its thread the sole use of the group.
pub(super) struct Collective<'g> {
    pub ep: &'g Endpoint,
    pub state: &'g GroupState,
    /// The group's levels, until the call turns to its [runs](Self::follow_runs).
    pub levels: &'g Levels,
    /// Where the destination and the source lie if they are not symmetric.
    pub private: [MemoryKind; 2],
    /// The number of the last round.
    pub round: u32,
    /// Whether the proxy has transfers of this collective under way.
    pub pending: bool,
    taken: Taken,
    pub tag: Tag,
    /// What this member brought to the last round. Reading a post takes its cache lines from the
    /// writer, so a member reads its own value here, and small data from its mirror.
    value: u64,
    mirrored: bool,
}

impl<'g> Collective<'g> {
    /// Starts a collective, unless another thread is in one on this group.
    #[inline(always)]
    pub fn begin(
        ep: &'g Endpoint,
        state: &'g GroupState,
        private: [MemoryKind; 2],
        tag: Tag,
    ) -> Result<Self> {
        ep.check_running()?;
        ep.check_not_exclusive()?;
        let taken = state.turn.take()?;
        let round = taken.round;
        Ok(Self {
            ep,
            state,
            levels: &state.levels,
            private,
            round,
            taken,
            pending: false,
            value: 0,
            mirrored: false,
            tag,
        })
    }
}

impl Drop for Collective<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        // Only an error leaves transfers under way, and the caller is about to take its buffers back.
        let _ = self.complete();
        self.taken.round = self.round;
        self.state.turn.give(self.taken);
    }
}

impl Collective<'_> {
    #[inline(always)]
    pub fn rank(&self) -> usize {
        self.state.rank
    }

    #[inline(always)]
    pub fn size(&self) -> usize {
        self.state.members.len()
    }

    #[inline]
    pub fn pe(&self, rank: usize) -> usize {
        self.state.members.get(rank).expect("the rank is a member's")
    }

    #[inline(always)]
    pub fn is_one_node(&self) -> bool {
        self.levels.plan.is_none()
    }

    /// Every rank, from this member's on, so that members do not all read from one at once.
    #[inline]
    pub fn rotation(&self) -> impl DoubleEndedIterator<Item = usize> + use<> {
        (self.rank()..self.size()).chain(0..self.rank())
    }

    /// The ranks of [`rotation`](Self::rotation), backwards every other time. Huge pages put all members'
    /// copies of a buffer in the same sets of a cache, so a repeated collective finds only the last few there.
    #[inline]
    pub fn alternating_rotation(&self) -> impl Iterator<Item = usize> + use<> {
        let (backwards, mut ranks) = (self.state.backwards.load(Relaxed), self.rotation());
        self.state.backwards.store(!backwards, Relaxed);
        std::iter::from_fn(move || if backwards { ranks.next_back() } else { ranks.next() })
    }

    /// A round with no data.
    #[inline(always)]
    #[track_caller]
    pub fn min_max(&mut self, value: u64) -> Result<Extremes> {
        self.round(value, Merge::Nothing)
    }

    /// A round after which members may change the buffers that others have been reading.
    #[inline(always)]
    #[track_caller]
    pub fn close(&mut self) -> Result<()> {
        self.min_max(0).map(drop)
    }

    /// Publishes this member's [`post`](Self::post), and waits for every member's.
    #[inline]
    #[track_caller]
    pub fn round(&mut self, value: u64, merge: Merge) -> Result<Extremes> {
        self.complete()?;
        self.mirrored = !matches!(merge, Merge::Nothing) && value <= EAGER as u64;
        if self.mirrored {
            // SAFETY: the post has this many bytes, and the mirror has room for them.
            unsafe { copy(self.own(MIRROR), self.post(), value as usize) };
        }
        self.arrive(value);
        if !self.is_one_node() {
            return self.conclude(merge);
        }
        self.await_node()?;
        let (mut extremes, mut differences) = (Extremes { least: value, most: value }, 0);
        let (mine, [call, a, b]) = (self.area(self.levels.seat), self.tag.0);
        for &area in self.levels.areas.iter().filter(|area| **area != mine) {
            let header = self.header(area);
            let (theirs, brought) = (header.tag(), header.value());
            differences |= (theirs[0] ^ call) | (theirs[1] ^ a) | (theirs[2] ^ b);
            extremes.least = extremes.least.min(brought);
            extremes.most = extremes.most.max(brought);
            if self.mirrored {
                prefetch::<false>(area + post(self.round), brought as usize);
            }
        }
        if differences != 0 {
            return self.conclude(merge);
        }
        prefetch::<true>(mine + post(self.round.wrapping_add(1)), EAGER);
        Ok(extremes)
    }

    #[inline(always)]
    fn arrive(&mut self, value: u64) {
        (self.round, self.value) = (self.round.wrapping_add(1), value);
        self.header(self.area(self.levels.seat)).publish(self.round, self.tag.0, value);
    }

    /// The slow end of a round, for a group that spans nodes or whose members disagree.
    #[inline(never)]
    #[track_caller]
    fn conclude(&mut self, merge: Merge) -> Result<Extremes> {
        let summary = self.summarize(merge)?;
        if summary.refuser != NOBODY {
            return Err(self.share_error(summary.refuser as usize, None));
        }
        if summary.agrees() {
            return Ok(Extremes { least: summary.least, most: summary.most });
        }
        let [first, differing] =
            [summary.first, summary.differing].map(|MemberTag { rank, tag }| {
                format!("PE {} is in {}", self.pe(rank as usize), Tag(tag))
            });
        Err(error!(
            Mismatch,
            "collective calls disagree: {first}, but {differing}; every PE must make the same collective calls, in the same order"
        ))
    }

    /// The end of any round, once this member has arrived.
    #[track_caller]
    fn summarize(&mut self, merge: Merge) -> Result<Summary> {
        let levels = self.levels;
        let (node, plan) = (levels.node.clone(), levels.plan.as_ref());
        if levels.lane() == 0 || plan.is_none() || levels.own_steps().next().is_some() {
            self.await_node()?;
            let posts = node.clone().map(|seat| {
                let header = self.header(self.area(seat));
                Summary::of(
                    levels.rank_in(seat),
                    header.tag(),
                    header.tag()[0] == CallKind::Refusal as u64,
                    header.value(),
                )
            });
            let summary = posts.reduce(Summary::then).expect("a node has a member");
            let Some(plan) = plan else { return Ok(summary) };
            self.lead(plan, summary, merge)?;
        }
        if levels.lane() > 0 {
            self.await_stamp((node.start, TOTAL), levels.rank_in(node.start))?;
        }
        Ok(self.outcome())
    }

    /// Makes the next round fail on every member.
    #[cold]
    #[track_caller]
    pub fn refuse(&mut self, error: Error) -> Error {
        self.tag = Tag::new(CallKind::Refusal, 0, 0);
        let summary = self.complete().and_then(|()| {
            self.arrive(0);
            self.summarize(Merge::Nothing)
        });
        match summary {
            Ok(summary) => self.share_error(summary.refuser as usize, Some(&error)),
            Err(_) => error,
        }
    }

    /// Gives every member the error of `refuser`.
    #[cold]
    #[track_caller]
    fn share_error(&mut self, refuser: usize, own: Option<&Error>) -> Error {
        let mut text = [0u8; ERROR_BYTES];
        let own = own.filter(|_| refuser == self.rank());
        let bytes = own.into_iter().flat_map(|error| {
            std::iter::once(error.kind() as u8).chain(error.to_string().into_bytes())
        });
        let len = text.iter_mut().zip(bytes).map(|(slot, byte)| *slot = byte).count();
        self.tag = Tag::new(CallKind::Explanation, 0, 0);
        // SAFETY: the text fits in a post.
        let joined = unsafe {
            copy(self.post(), text.as_ptr(), len);
            self.round(len as u64, Merge::Join)
                .and_then(|_| self.join(Operand::private(text.as_mut_ptr()), ERROR_BYTES))
        };
        let error = Error::new(
            ErrorKind::from_code(text[0]),
            String::from_utf8_lossy(&text[1..]).trim_end_matches('\0'),
        );
        joined.err().unwrap_or_else(|| {
            if self.size() > 1 {
                error.context(format!("on PE {}", self.pe(refuser)))
            } else {
                error
            }
        })
    }

    /// Waits for the other members on this node alone, which must all do the same. It is for a call
    /// that all are known to be in.
    #[track_caller]
    pub fn meet(&mut self) -> Result<()> {
        self.complete()?;
        let levels = &self.state.levels;
        // SAFETY: areas stay mapped, and this word is only ever used as an atomic.
        let count = |lane: usize| unsafe { word(levels.areas[lane] + MEETINGS) };
        let meeting = count(levels.lane()).load(Relaxed) + 1;
        count(levels.lane()).store(meeting, Release);
        for lane in 0..levels.areas.len() {
            let pe = || self.pe(levels.member(levels.index, lane));
            let what = || format!("PE {} in {}", pe(), self.tag);
            self.ep.wait(|| count(lane).load(Acquire) >= meeting, what);
        }
        Ok(())
    }

    /// Makes this call's later rounds merge in the order of ranks, if the ranks mix the nodes. A
    /// call's first round is always by node, or members in different calls would not find each other.
    #[track_caller]
    pub fn follow_runs(&mut self) -> Result<()> {
        if let Some(runs) = &self.state.runs {
            self.close()?;
            // The leader's next outcome must not overwrite one that another run is still reading.
            self.meet()?;
            self.levels = runs;
        }
        Ok(())
    }

    /// Waits for this round's post of every member on this node.
    #[inline(always)]
    #[track_caller]
    fn await_node(&mut self) -> Result<()> {
        let (areas, next) = (&*self.levels.areas, Cell::new(0));
        let mine = self.levels.lane();
        let arrived = |index: usize| index == mine || self.header(areas[index]).shows(self.round);
        let done = || {
            next.set(
                (next.get()..areas.len()).find(|index| !arrived(*index)).unwrap_or(areas.len()),
            );
            next.get() == areas.len()
        };
        let deserter = self.wait(done, || {
            let late = (next.get()..areas.len()).filter(|index| !arrived(*index));
            let mut late: Vec<usize> =
                late.map(|index| self.pe(self.levels.member(self.levels.index, index))).collect();
            late.sort_unstable();
            format!("{} in {}", name_pes(&late), self.tag)
        });
        deserter.map_or(Ok(()), |pe| Err(self.give_up(pe)))
    }

    /// Waits for a leader to stamp a frame of a seat of this node with this round.
    #[track_caller]
    pub fn await_stamp(&mut self, (seat, frame): (usize, usize), leader: usize) -> Result<()> {
        let stamp = self.word(seat, frame);
        let what = || format!("PE {} and those it waits for in {}", self.pe(leader), self.tag);
        let deserter = self.wait(|| stamp.load(Acquire) == u64::from(self.round), what);
        deserter.map_or(Ok(()), |pe| Err(self.give_up(pe)))
    }

    /// Waits until `done`, or gives a PE that has left the group and will never join this round.
    #[inline(always)]
    #[track_caller]
    fn wait(&self, done: impl FnMut() -> bool, what: impl Fn() -> String) -> Option<usize> {
        self.ep.wait_unless(done, || self.state.left_before(self.round), what)
    }

    /// Takes back this member's part in a round that `pe` has not stayed for, and passes the news to
    /// those who wait for this member.
    #[cold]
    fn give_up(&mut self, pe: usize) -> Error {
        // A later call must not go on to overwrite the last complete round's post.
        self.round = self.round.wrapping_sub(1);
        self.state.announce(self.ep, pe, self.round, 0);
        error!(
            Mismatch,
            "PE {} is in {} on a team that PE {pe} has destroyed; every member must make a team's collective calls before it destroys or drops the team",
            self.ep.me(),
            self.tag
        )
    }

    /// The address of the area of a seat of this node.
    #[inline(always)]
    fn area(&self, seat: usize) -> usize {
        self.levels.areas[seat - self.levels.node.start]
    }

    #[inline(always)]
    fn header(&self, area: usize) -> &PostHeader {
        // SAFETY: areas stay mapped, and a header is only ever used as atomics.
        unsafe { &*with_exposed_provenance(area + post(self.round)) }
    }

    /// The stamp of a frame of a seat of this node.
    pub fn word(&self, seat: usize, frame: usize) -> &AtomicU64 {
        // SAFETY: every frame starts with a word.
        unsafe { word(self.area(seat) + frame) }
    }

    /// A place in this member's area.
    #[inline(always)]
    pub fn own(&self, offset: usize) -> *mut u8 {
        with_exposed_provenance_mut(self.area(self.levels.seat) + offset)
    }

    /// Where this member writes the chunk that its next round carries.
    #[inline(always)]
    pub fn post(&self) -> *mut u8 {
        self.own(post(self.round.wrapping_add(1)) + size_of::<PostHeader>())
    }

    /// Where the last round's data lies on every member.
    pub fn posted(&self) -> Addr {
        self.state.area.after(post(self.round) + size_of::<PostHeader>())
    }

    /// A chunk that only this member touches.
    pub fn spare(&self) -> *mut u8 {
        self.own(SPARE + DATA)
    }

    /// What a seat of this node brought to the last round.
    #[inline(always)]
    pub fn value_of(&self, seat: usize) -> u64 {
        if seat == self.levels.seat { self.value } else { self.header(self.area(seat)).value() }
    }

    /// The data that a seat of this node brought to the last round, and its length.
    #[inline(always)]
    pub fn data_of(&self, seat: usize) -> (*const u8, usize) {
        let mirrored = self.mirrored && seat == self.levels.seat;
        let data = self.area(seat)
            + if mirrored { MIRROR } else { post(self.round) + size_of::<PostHeader>() };
        (with_exposed_provenance(data), (self.value_of(seat) as usize).min(CHUNK))
    }

    /// A place in the area of this node's leader.
    fn leaders(&self, offset: usize) -> *const u8 {
        with_exposed_provenance(self.levels.areas[0] + offset)
    }

    fn outcome(&self) -> Summary {
        // SAFETY: the leader's area is mapped, and any bits are a summary.
        unsafe { read(self.leaders(TOTAL + SUMMARY).cast()) }
    }

    /// How many parts the last round's data is in: one for each member on one node, or else the one
    /// that the leaders have merged.
    #[inline(always)]
    pub fn parts(&self) -> usize {
        if self.is_one_node() { self.size() } else { 1 }
    }

    /// One of the [`parts`](Self::parts), and its length.
    #[inline(always)]
    pub fn part(&self, index: usize) -> (*const u8, usize) {
        if self.is_one_node() {
            self.data_of(index)
        } else {
            (self.leaders(TOTAL + DATA), self.outcome().len as usize)
        }
    }

    /// After a scan's round, how many parts cover the first `ranks`, which end in this node.
    pub fn parts_below(&self, ranks: usize) -> usize {
        let leader = self.levels.node.start;
        ranks - leader + usize::from(leader > 0)
    }

    /// One of the [`parts_below`](Self::parts_below): the reduction over the lower nodes, then this
    /// node's posts.
    pub fn part_below(&self, index: usize) -> *const u8 {
        match (self.levels.node.start, index) {
            (0, rank) => self.data_of(rank).0,
            (_, 0) => self.leaders(PREFIX + DATA),
            (leader, _) => self.data_of(leader + index - 1).0,
        }
    }
}
