//! Teams: ordered sets of PEs that make collective calls together.

use std::cell::Cell;
use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use oxshmem_core::Result;

use crate::raw::{Group, Runtime};

/// An ordered set of PEs, this one among them. The [`World`](crate::World) is one.
///
/// All members make a team's collective calls in the same order, and get an error that shows both
/// sides if they do not. So a team belongs to one thread at a time.
pub struct Team<'job> {
    pub(crate) rt: Arc<Runtime>,
    marker: PhantomData<(&'job (), Cell<()>)>,
}

impl Team<'_> {
    pub(crate) fn world(rt: Arc<Runtime>) -> Self {
        Self { rt, marker: PhantomData }
    }

    #[inline]
    pub(crate) fn group(&self) -> Group<'_> {
        self.rt.world()
    }

    /// This PE's number in the team.
    #[inline]
    pub fn pe(&self) -> usize {
        self.group().rank()
    }

    /// How many PEs the team has.
    #[inline]
    pub fn pes(&self) -> usize {
        self.group().size()
    }

    /// The number in the team of the PE `steps` further round the ring: 1 is the next, -1 the previous.
    #[inline]
    pub fn ring(&self, steps: isize) -> usize {
        (self.pe() + steps.rem_euclid(self.pes() as isize) as usize) % self.pes()
    }

    /// **Collective.** Completes the operations of all this PE's contexts, then waits for every member.
    #[inline]
    #[track_caller]
    pub fn barrier(&self) -> Result<()> {
        self.group().barrier()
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
