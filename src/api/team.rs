//! Teams: ordered sets of PEs that make collective calls together.

use std::fmt;
use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::ops::Deref;
use std::sync::Arc;

use oxshmem_core::Result;

use crate::collectives::Group;
use crate::runtime::Runtime;

/// An ordered set of PEs, this one among them. The [`World`](crate::World) is one, and splits make
/// more.
///
/// All members make a team's collective calls in the same order, and get an error that shows both
/// sides if they do not. Threads can share a team, but only one at a time makes its collective calls:
/// a second gets an error. Dropping it destroys it, and waits for nobody.
///
/// A collective's buffers may be symmetric or private, in host or GPU memory, and may differ in that
/// from PE to PE. A destination may be longer than it needs to be. Every collective waits for all
/// members, and one member's bad argument is an error on all of them.
pub struct Team<'job> {
    /// Borrows `rt`, so it drops first and is only ever lent for less than `'static`.
    group: Held,
    pub(crate) rt: Arc<Runtime>,
    marker: PhantomData<&'job ()>,
}

/// Hides a group's reference from the compiler, which would take it to outlast any call that is given
/// the team by value, even one that drops the runtime.
struct Held(MaybeUninit<Group<'static>>);

impl Deref for Held {
    type Target = Group<'static>;

    #[inline]
    fn deref(&self) -> &Group<'static> {
        // SAFETY: it is initialized from its making until its drop.
        unsafe { self.0.assume_init_ref() }
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        // SAFETY: it is initialized, and not used again.
        unsafe { self.0.assume_init_drop() }
    }
}

impl Team<'_> {
    pub(crate) fn world(rt: Arc<Runtime>) -> Self {
        Self::new(&rt, rt.world())
    }

    /// `group` is one of `rt`'s.
    pub(crate) fn new(rt: &Arc<Runtime>, group: Group<'_>) -> Self {
        // SAFETY: the group borrows only the runtime, which the team keeps alive and in place.
        let group = unsafe { std::mem::transmute::<Group<'_>, Group<'static>>(group) };
        Self { group: Held(MaybeUninit::new(group)), rt: Arc::clone(rt), marker: PhantomData }
    }

    #[inline]
    pub(crate) fn runtime(&self) -> &Arc<Runtime> {
        &self.rt
    }

    #[inline]
    pub(crate) fn group(&self) -> &Group<'_> {
        &self.group
    }

    /// This PE's number in the team.
    #[inline]
    pub fn pe(&self) -> usize {
        self.group.rank()
    }

    /// How many PEs the team has.
    #[inline]
    pub fn pes(&self) -> usize {
        self.group.size()
    }

    /// The number in the team of the PE `steps` further round the ring: 1 is the next, -1 the previous.
    /// It is a number for this team's own [`ctx`](Self::ctx), and not for the world's.
    #[inline]
    pub fn ring(&self, steps: isize) -> usize {
        (self.pe() + steps.rem_euclid(self.pes() as isize) as usize) % self.pes()
    }

    /// The number in the world of the team's PE `pe`.
    #[inline]
    pub fn world_pe(&self, pe: usize) -> Option<usize> {
        self.group.pe(pe)
    }

    /// The number in `other` of this team's PE `pe`, if it is in both.
    pub fn translate(&self, pe: usize, other: &Team<'_>) -> Option<usize> {
        self.group.translate(pe, &other.group)
    }

    /// **Collective.** Completes the operations of all this PE's contexts, then waits for every member.
    #[inline]
    #[track_caller]
    pub fn barrier(&self) -> Result<()> {
        self.group.barrier()
    }

    /// **Collective.** Waits for every member, and completes nothing.
    #[inline]
    #[track_caller]
    pub fn sync(&self) -> Result<()> {
        self.group.sync()
    }

    /// **Collective.** Makes a team of the PEs that give the same `colour`, numbered in the order of
    /// their `key`, and then as in this team: `MPI_Comm_split`.
    #[track_caller]
    pub fn split(&self, colour: usize, key: usize) -> Result<Self> {
        // Flipping the top bit keeps the order of keys.
        let group = self.group.split_by(Some(colour as u64), key as i64 ^ i64::MIN)?;
        Ok(Self::new(&self.rt, group.expect("a member with a colour gets a group")))
    }

    /// **Collective.** Makes a team of the `size` PEs `start`, `start + stride` and so on, numbered as
    /// in this team. The others get `None`.
    #[track_caller]
    pub fn split_strided(&self, start: usize, stride: isize, size: usize) -> Result<Option<Self>> {
        Ok(self.group.split_strided(start, stride, size)?.map(|group| Self::new(&self.rt, group)))
    }

    /// **Collective.** Lays the PEs out in rows of `width`, of which the last may be short, and gives
    /// the teams of this PE's row and of its column.
    #[track_caller]
    pub fn split_2d(&self, width: usize) -> Result<(Self, Self)> {
        let (row, column) = self.group.split_2d(width)?;
        Ok((Self::new(&self.rt, row), Self::new(&self.rt, column)))
    }
}

impl fmt::Debug for Team<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Team")
            .field("pe", &self.pe())
            .field("pes", &self.pes())
            .finish_non_exhaustive()
    }
}
