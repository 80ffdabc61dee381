//! Collectives on a stream whose parts have one length.

use bytemuck::Pod;
use oxshmem_core::segment::MemoryKind;
use oxshmem_core::{Result, error};

use crate::collectives::Element;
use crate::gpu::queue::{Buffers, Combining, KernelCall};
use crate::gpu::{Buffer, Stream, Team};
use crate::{Device, Memory, Number, Op, View};

/// A side of a stream's collective: a range of either heap, or a [`Buffer`] if the team's PEs span
/// nodes, or map each other's GPUs.
pub trait Operand<'a, T, M>: sealed::Operand<'a, T, M> {}
impl<'a, T, M, O: sealed::Operand<'a, T, M>> Operand<'a, T, M> for O {}

mod sealed {
    /// An address, and a length in elements.
    pub type Span = (usize, usize);

    pub trait Operand<'a, T, M> {
        /// Refuses a stream of another job.
        fn span(self, stream: &super::Stream<'_>) -> super::Result<Span>;
    }
}

impl<'a, T: Pod, M: Memory, V: Into<View<'a, T, M>>> sealed::Operand<'a, T, M> for V {
    fn span(self, stream: &Stream<'_>) -> Result<sealed::Span> {
        let view = self.into();
        stream.check_owns(view.place).map(|()| (view.as_ptr().addr(), view.len()))
    }
}

impl<'a, T: Pod> sealed::Operand<'a, T, Device> for &'a Buffer<'_, T> {
    fn span(self, stream: &Stream<'_>) -> Result<sealed::Span> {
        stream.rt.check_same_job(&self.memory.rt).map(|()| (self.as_ptr().addr(), self.len()))
    }
}

macro_rules! reductions {
    ($($(#[$doc:meta])+ $name:ident => $call:ident;)+) => {$(
        $(#[$doc])+
        pub fn $name<'a, T: Number, M: Memory>(
            &self,
            team: &Team<'_>,
            op: Op,
            dest: impl Operand<'a, T, M>,
            source: impl Operand<'a, T, M>,
        ) -> Result<()> {
            self.fold::<T>(team, KernelCall::$call, op, [dest.span(self)?, source.span(self)?], M::KIND)
        }
    )+};
}

/// Every member of the team queues the same collectives in the same order, on the same ranges of
/// either heap or each on its own [`Buffer`]s. Later work on the stream finds `dest` complete, and
/// may change `source`. The two overlap only where a call says so, and then on every member; any other overlap is an error.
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
        dest: impl Operand<'a, T, M>,
        source: impl Operand<'a, T, M>,
        root: usize,
    ) -> Result<()> {
        self.gather::<T>(
            team,
            KernelCall::Broadcast,
            [dest.span(self)?, source.span(self)?],
            M::KIND,
            root,
        )
    }

    /// Joins every member's `source` in `dest`, in the team's order. `source` may be the member's own
    /// part of `dest`.
    pub fn fcollect<'a, T: Pod, M: Memory>(
        &self,
        team: &Team<'_>,
        dest: impl Operand<'a, T, M>,
        source: impl Operand<'a, T, M>,
    ) -> Result<()> {
        self.gather::<T>(
            team,
            KernelCall::Collect,
            [dest.span(self)?, source.span(self)?],
            M::KIND,
            0,
        )
    }

    /// Part `j` of member `i`'s `source` becomes part `i` of member `j`'s `dest`.
    pub fn alltoall<'a, T: Pod, M: Memory>(
        &self,
        team: &Team<'_>,
        dest: impl Operand<'a, T, M>,
        source: impl Operand<'a, T, M>,
    ) -> Result<()> {
        self.gather::<T>(
            team,
            KernelCall::Alltoall,
            [dest.span(self)?, source.span(self)?],
            M::KIND,
            0,
        )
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

    /// Checks that the team is of this job, and that the lengths suit `call`.
    fn buffers<T>(
        &self,
        team: &Team<'_>,
        call: KernelCall,
        [(dest, dest_len), (source, source_len)]: [sealed::Span; 2],
    ) -> Result<Buffers> {
        let [written, read] = call.parts(team.pes());
        let part = source_len / read;
        if (dest_len, source_len) != (part * written, part * read) {
            return Err(error!(
                OutOfBounds,
                "dest has {dest_len} elements and source {source_len}, but this collective writes \
                 {written} and reads {read} parts of one length"
            ));
        }
        self.rt.check_same_job(&team.rt)?;
        Ok(Buffers { dest, source, bytes: part * size_of::<T>() })
    }

    fn gather<T: Pod>(
        &self,
        team: &Team<'_>,
        call: KernelCall,
        sides: [sealed::Span; 2],
        kind: MemoryKind,
        root: usize,
    ) -> Result<()> {
        let (buffers, element) =
            ((self.buffers::<T>(team, call, sides)?, kind), Element::of::<T>());
        // SAFETY: the team and the ranges were checked.
        self.queue(|queue| unsafe { queue.gather((&team.handle, call), buffers, root, element) })
    }

    fn fold<T: Number>(
        &self,
        team: &Team<'_>,
        call: KernelCall,
        op: Op,
        sides: [sealed::Span; 2],
        kind: MemoryKind,
    ) -> Result<()> {
        let (buffers, op) =
            ((self.buffers::<T>(team, call, sides)?, kind), Combining::of::<T>(op)?);
        // SAFETY: the team and the ranges were checked.
        self.queue(|queue| unsafe { queue.fold((&team.handle, call), buffers, op) })
    }
}
