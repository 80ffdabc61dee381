//! Collectives on a stream whose parts have one length.

use bytemuck::Pod;
use oxshmem_core::{Result, error};

use crate::collectives::Element;
use crate::gpu::queue::{Buffers, Combining, KernelCall};
use crate::gpu::{Stream, Team};
use crate::{Memory, Number, Op, View};

macro_rules! reductions {
    ($($(#[$doc:meta])+ $name:ident => $call:ident;)+) => {$(
        $(#[$doc])+
        pub fn $name<'a, T: Number, M: Memory>(
            &self,
            team: &Team<'_>,
            op: Op,
            dest: impl Into<View<'a, T, M>>,
            source: impl Into<View<'a, T, M>>,
        ) -> Result<()> {
            self.fold(team, KernelCall::$call, op, dest.into(), source.into())
        }
    )+};
}

/// Every member of the team queues the same collectives in the same order, on the same ranges of
/// either heap. Later work on the stream finds `dest` complete, and may change `source`. The two
/// overlap only where a call says so, and then on every member; any other overlap is an error.
impl Stream<'_> {
    /// Holds the stream until every member's stream has come here.
    pub fn sync(&self, team: &Team<'_>) -> Result<()> {
        self.queue_sync(team, KernelCall::Sync)
    }

    /// A [`quiet`](Self::quiet), and then a [`sync`](Self::sync).
    pub fn barrier(&self, team: &Team<'_>) -> Result<()> {
        self.queue_sync(team, KernelCall::Barrier)
    }

    /// Copies `source` on the team's PE `root` to `dest` on every member. `dest` may be `source`.
    pub fn broadcast<'a, T: Pod, M: Memory>(
        &self,
        team: &Team<'_>,
        dest: impl Into<View<'a, T, M>>,
        source: impl Into<View<'a, T, M>>,
        root: usize,
    ) -> Result<()> {
        self.gather(team, KernelCall::Broadcast, dest.into(), source.into(), root)
    }

    /// Joins every member's `source` in `dest`, in the team's order. `source` may be the member's own
    /// part of `dest`.
    pub fn fcollect<'a, T: Pod, M: Memory>(
        &self,
        team: &Team<'_>,
        dest: impl Into<View<'a, T, M>>,
        source: impl Into<View<'a, T, M>>,
    ) -> Result<()> {
        self.gather(team, KernelCall::Collect, dest.into(), source.into(), 0)
    }

    /// Part `j` of member `i`'s `source` becomes part `i` of member `j`'s `dest`.
    pub fn alltoall<'a, T: Pod, M: Memory>(
        &self,
        team: &Team<'_>,
        dest: impl Into<View<'a, T, M>>,
        source: impl Into<View<'a, T, M>>,
    ) -> Result<()> {
        self.gather(team, KernelCall::Alltoall, dest.into(), source.into(), 0)
    }

    reductions! {
        /// Combines the members' `source`, in the team's order, into `dest`, which may be `source`.
        reduce => Reduce;
        /// A reduction of one part for each member, of which each gets only its own. `dest` may be that
        /// part of `source`.
        reduce_scatter => ReduceScatter;
        /// Gives each member the reduction over the members up to itself. `dest` may be `source`.
        inclusive_scan => Scan;
        /// Gives each member the reduction over the members before it, and the first the identity of
        /// `op`. `dest` may be `source`.
        exclusive_scan => ExclusiveScan;
    }

    fn queue_sync(&self, team: &Team<'_>, call: KernelCall) -> Result<()> {
        self.rt.check_same_job(&team.rt)?;
        // SAFETY: the team is this job's.
        self.queue(|queue| unsafe { queue.sync(&team.handle, call) })
    }

    /// Checks that all is of this job.
    pub(super) fn check_owns_all<T, M>(
        &self,
        team: &Team<'_>,
        dest: View<'_, T, M>,
        source: View<'_, T, M>,
    ) -> Result<()> {
        self.rt.check_same_job(&team.rt)?;
        self.check_owns(dest.place).and(self.check_owns(source.place))
    }

    /// Checks that the lengths suit `call`.
    fn buffers<T: Pod, M: Memory>(
        &self,
        team: &Team<'_>,
        call: KernelCall,
        dest: View<'_, T, M>,
        source: View<'_, T, M>,
    ) -> Result<Buffers> {
        let [written, read] = call.parts(team.pes());
        let part = source.len() / read;
        if (dest.len(), source.len()) != (part * written, part * read) {
            return Err(error!(
                OutOfBounds,
                "dest has {} elements and source {}, but this collective writes {written} and reads \
                 {read} parts of one length",
                dest.len(),
                source.len()
            ));
        }
        self.check_owns_all(team, dest, source)?;
        let [dest, source] = [dest, source].map(|view| view.as_ptr().addr());
        Ok(Buffers { dest, source, bytes: part * size_of::<T>() })
    }

    fn gather<T: Pod, M: Memory>(
        &self,
        team: &Team<'_>,
        call: KernelCall,
        dest: View<'_, T, M>,
        source: View<'_, T, M>,
        root: usize,
    ) -> Result<()> {
        let (buffers, element) =
            ((self.buffers(team, call, dest, source)?, M::KIND), Element::of::<T>());
        // SAFETY: the team and the ranges were checked.
        self.queue(|queue| unsafe { queue.gather((&team.handle, call), buffers, root, element) })
    }

    fn fold<T: Number, M: Memory>(
        &self,
        team: &Team<'_>,
        call: KernelCall,
        op: Op,
        dest: View<'_, T, M>,
        source: View<'_, T, M>,
    ) -> Result<()> {
        let (buffers, op) =
            ((self.buffers(team, call, dest, source)?, M::KIND), Combining::of::<T>(op)?);
        // SAFETY: the team and the ranges were checked.
        self.queue(|queue| unsafe { queue.fold((&team.handle, call), buffers, op) })
    }
}
