//! A group, which is an ordered set of PEs, and its simplest collectives: barriers, and agreement
//! on whether a step has succeeded everywhere. The other collectives are methods in the files
//! beside this.

use oxshmem_core::segment::MemoryKind;
use oxshmem_core::{Error, Result, error};

use super::round::{Collective, Extremes};
use super::teams::{GroupState, Teams};
use super::turn::Hold;
use super::{CallKind, Element, Members, Tag};
use crate::endpoint::Endpoint;

pub(super) enum StateRef<'r> {
    Borrowed(&'r GroupState),
    Owned(Box<GroupState>),
}

/// A group, as one of its members sees it. Dropping one that a split made destroys it, and waits
/// for nobody.
pub struct Group<'r> {
    pub(crate) ep: &'r Endpoint,
    pub(super) teams: &'r Teams,
    state: StateRef<'r>,
    /// Where a destination and a source lie if they are not symmetric.
    pub(super) private: [MemoryKind; 2],
    /// The type that members compare, along with each tag.
    element: Element,
}

impl<'r> Group<'r> {
    #[inline(always)]
    pub(super) fn new(ep: &'r Endpoint, teams: &'r Teams, state: StateRef<'r>) -> Self {
        Self { ep, teams, state, private: [MemoryKind::Host; 2], element: Element::DATA }
    }

    #[inline(always)]
    pub(crate) fn world(ep: &'r Endpoint, teams: &'r Teams) -> Self {
        Self::new(ep, teams, StateRef::Borrowed(&teams.world))
    }

    #[inline(always)]
    pub(crate) fn shared(ep: &'r Endpoint, teams: &'r Teams) -> Self {
        Self::new(ep, teams, StateRef::Borrowed(&teams.shared))
    }

    #[inline(always)]
    pub(super) fn begin(&self, tag: Tag) -> Result<Collective<'_>> {
        Collective::begin(self.ep, self.state(), self.private, tag.of(self.element))
    }

    /// Keeps the group for this thread, so that no other's collective comes between the steps of a
    /// call. Holds nest.
    pub fn hold(&self) -> Result<Hold<'_>> {
        self.ep.check_not_exclusive()?;
        self.state().turn.hold()
    }

    #[inline(always)]
    pub(super) fn state(&self) -> &GroupState {
        match &self.state {
            StateRef::Borrowed(state) => state,
            StateRef::Owned(state) => state,
        }
    }

    /// The same group, for a collective whose buffers may be a GPU's private memory.
    #[inline(always)]
    pub fn on(&self, dest: MemoryKind, source: MemoryKind) -> Group<'_> {
        Group {
            ep: self.ep,
            teams: self.teams,
            state: StateRef::Borrowed(self.state()),
            private: [dest, source],
            element: self.element,
        }
    }

    /// The same group, for a collective on elements of this type.
    #[inline(always)]
    #[must_use]
    pub fn of(mut self, element: Element) -> Self {
        self.element = element;
        self
    }

    /// The members.
    #[inline]
    pub fn members(&self) -> &Members {
        &self.state().members
    }

    /// This PE's index among them.
    #[inline]
    pub fn rank(&self) -> usize {
        self.state().rank
    }

    /// How many there are.
    #[inline]
    pub fn size(&self) -> usize {
        self.members().len()
    }

    /// The group's slot, which is the same on all members and is reused once the group is gone.
    #[inline]
    pub fn slot(&self) -> usize {
        self.state().slot
    }

    /// A member's number in the job.
    #[inline]
    pub fn pe(&self, rank: usize) -> Option<usize> {
        self.members().get(rank)
    }

    /// The rank of a PE of the job.
    pub fn rank_of(&self, pe: usize) -> Option<usize> {
        self.members().rank_of(pe)
    }

    /// A member's rank in another group.
    pub fn translate(&self, rank: usize, other: &Group<'_>) -> Option<usize> {
        other.rank_of(self.pe(rank)?).filter(|_| std::ptr::eq(self.ep, other.ep))
    }

    /// Collective: gives the least and the greatest of the members' `value`. It fails on all of
    /// them unless all gave the same tag. Stores before it are visible after it; operations through
    /// the proxy need a quiet first.
    #[inline]
    #[track_caller]
    pub fn min_max(&self, tag: Tag, value: u64) -> Result<Extremes> {
        self.begin(tag)?.min_max(value)
    }

    /// Collective: waits for every member. Other members may call [`barrier`](Self::barrier)
    /// instead.
    #[inline]
    #[track_caller]
    pub fn sync(&self) -> Result<()> {
        self.min_max(Tag::new(CallKind::Barrier, 0, 0), 0).map(drop)
    }

    /// Collective: completes the operations of all this PE's contexts, then waits for every member.
    #[inline]
    #[track_caller]
    pub fn barrier(&self) -> Result<()> {
        self.barrier_as(Tag::new(CallKind::Barrier, 0, 0))
    }

    /// Collective: a [`barrier`](Self::barrier) that is part of the call `tag`.
    #[inline]
    #[track_caller]
    pub(crate) fn barrier_as(&self, tag: Tag) -> Result<()> {
        self.ep.quiet_all()?;
        self.min_max(tag, 0).map(drop)
    }

    /// Collective: gives `outcome` if every member's is a success. Otherwise every member gets the
    /// error of the lowest rank that has one.
    #[track_caller]
    pub fn agree<T>(&self, tag: Tag, outcome: Result<T>) -> Result<T> {
        let value = self.check(outcome)?;
        self.min_max(tag, 0).map(|_| value)
    }

    /// Takes part in whatever collective the others call, so that it fails on all of them.
    #[cold]
    #[track_caller]
    pub fn refuse(&self, error: Error) -> Error {
        match self.begin(Tag::new(CallKind::Refusal, 0, 0)) {
            Ok(mut collective) => collective.refuse(error),
            Err(_) => error,
        }
    }

    /// [Refuses](Self::refuse) the collective that is about to be made, if its arguments are wrong.
    #[inline(always)]
    #[track_caller]
    pub fn check<T>(&self, checked: Result<T>) -> Result<T> {
        match checked {
            Ok(value) => Ok(value),
            Err(error) => Err(self.refuse(error)),
        }
    }

    /// Collective: the lowest PE that has a warning prints it, for the whole job.
    #[track_caller]
    pub(crate) fn warn_once(&self, tag: Tag, warning: Option<String>) -> Result<()> {
        let me = self.ep.me() as u64;
        let lowest = self.min_max(tag, warning.as_ref().map_or(u64::MAX, |_| me))?.least;
        if let Some(warning) = warning.filter(|_| lowest == me) {
            crate::monitor::print_message(&format!("warning: {warning}"));
        }
        Ok(())
    }
}

/// The bytes in `count` things of `each`.
#[inline(always)]
pub(super) fn total(count: usize, each: usize) -> Result<usize> {
    let bytes = count.checked_mul(each).filter(|bytes| *bytes <= isize::MAX as usize);
    bytes.ok_or_else(|| {
        error!(
            InvalidArgument,
            "a collective's size of {count} times {each} overflows: check its length"
        )
    })
}

impl Drop for Group<'_> {
    #[inline]
    fn drop(&mut self) {
        if let StateRef::Owned(state) = &self.state {
            self.teams.depart(self.ep, state);
        }
    }
}
