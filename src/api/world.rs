//! The whole job, as one of its PEs sees it.

use std::marker::PhantomData;
use std::ops::Deref;

use bytemuck::Pod;
use oxshmem_core::Result;
use oxshmem_core::segment::{Addr, MemoryKind};

use crate::{Array, Atom, Atomic, Atomics, Ctx, Heap, Team};

/// The job: the [`Team`] of all its PEs, and the source of allocations and contexts. Handles made
/// from it live no longer than `'job`.
#[derive(Debug)]
pub struct World<'job> {
    pub(crate) team: Team<'job>,
}

impl<'job> Deref for World<'job> {
    type Target = Team<'job>;

    #[inline]
    fn deref(&self) -> &Team<'job> {
        &self.team
    }
}

/// What [`World::locate`] knows of an address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Location {
    /// The heap that it lies in.
    pub memory: MemoryKind,
    /// The PE whose copy it lies in.
    pub pe: usize,
    /// The address, in this process, at which that copy of the allocation starts.
    pub base: usize,
    /// The allocation's size.
    pub bytes: usize,
}

impl<'job> World<'job> {
    /// Makes a context, for this thread or to send to another. This is not collective.
    pub fn ctx(&self) -> Result<Ctx<'job>> {
        self.team.ctx()
    }

    /// The host heap, which also aligns, resizes and frees.
    pub fn heap(&self) -> Heap<'_, 'job> {
        let raw = self.runtime().heap(MemoryKind::Host).expect("the host heap opens with the job");
        Heap { world: self, raw, marker: PhantomData }
    }

    /// **Collective.** Allocates `len` zeroed elements of host memory on every PE.
    #[track_caller]
    pub fn alloc<T: Pod>(&self, len: usize) -> Result<Array<'job, T>> {
        self.heap().alloc(len)
    }

    /// **Collective.** Allocates one atomic word of host memory on every PE, starting as `value`.
    #[track_caller]
    pub fn atomic<T: Atom>(&self, value: T) -> Result<Atomic<'job, T>> {
        self.heap().atomic(value)
    }

    /// **Collective.** Allocates `len` zeroed atomic words of host memory on every PE.
    #[track_caller]
    pub fn atomics<T: Atom>(&self, len: usize) -> Result<Atomics<'job, T>> {
        self.heap().atomics(len)
    }

    /// Whether `pe` is on this node, so that host memory reaches it by loads and stores.
    pub fn is_on_node(&self, pe: usize) -> bool {
        self.runtime().placement.is_near(pe)
    }

    /// The live allocation that holds an address, in this PE's copy or a mapped neighbour's.
    pub fn locate<T>(&self, pointer: *const T) -> Option<Location> {
        let rt = self.runtime();
        rt.placement.node.iter().find_map(|&pe| {
            let (segment, offset) = rt.segments.find(pointer.addr(), pe)?;
            let (start, bytes) = rt.heap(segment.kind())?.find(Addr::new(segment.id(), offset))?;
            Some(Location {
                memory: segment.kind(),
                pe,
                base: segment.bases()[pe] + start.offset(),
                bytes,
            })
        })
    }

    /// Ends every PE of the job, with this exit status: OpenSHMEM's `shmem_global_exit`.
    pub fn exit(&self, status: u8) -> ! {
        self.runtime().exit(status)
    }

    /// The team of this node's PEs: OpenSHMEM's `SHMEM_TEAM_SHARED`. This is not collective, and
    /// every call gives the same team.
    pub fn shared(&self) -> Team<'job> {
        Team::new(&self.rt, self.rt.shared())
    }
}
