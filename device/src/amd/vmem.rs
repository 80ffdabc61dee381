//! HSA's virtual memory, with one owner for each handle.

use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};

use oxshmem_core::Result;
use oxshmem_core::backing::Reservation;
use parking_lot::Mutex;

use super::hsa::{Hsa, Undo};
use super::sys::*;
use crate::library::call;

/// The runtime's export, import and retain are not thread-safe, even against its other calls.
static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());

fn alone<R>(call: impl FnOnce() -> R) -> R {
    let _turn = ONE_AT_A_TIME.lock();
    call()
}

#[derive(Clone, Copy)]
pub(super) struct Vmem {
    hsa: &'static Hsa,
    calls: &'static VmemCalls,
}

/// One reference to physical memory.
pub(super) struct Physical {
    handle: u64,
    release: Undo<'static>,
}

struct Range {
    address: usize,
    _free: Undo<'static>,
}

impl Reservation for Range {
    fn address(&self) -> usize {
        self.address
    }
}

impl Vmem {
    pub fn new(hsa: &'static Hsa) -> Result<Self> {
        let off = |why: &oxshmem_core::Error| {
            why.clone().context("virtual memory is off, so unset OXSHMEM_AMD_HEAP")
        };
        Ok(Self { hsa, calls: hsa.vmem.as_ref().map_err(off)? })
    }

    /// The runtime aligns only to a page, so this takes a spare granule.
    pub fn reserve(self, bytes: usize, granule: usize) -> Result<Box<dyn Reservation>> {
        let (Self { hsa, calls }, bytes, mut start) = (self, bytes.saturating_add(granule), 0);
        // SAFETY: the pointer is to a local, and the same range is freed once.
        unsafe {
            alone(|| call!(hsa, calls.reserve, &mut start, bytes, 0, 0))?;
            let _free = Undo::new(move || alone(|| (calls.unreserve.function)(start, bytes)));
            Ok(Box::new(Range { address: start.next_multiple_of(granule), _free }))
        }
    }

    fn own(self, get: impl FnOnce(*mut u64) -> Result<()>) -> Result<Physical> {
        let mut handle = 0;
        alone(|| get(&mut handle))?;
        // SAFETY: this releases the one reference that `get` made.
        let release = Undo::new(move || alone(|| unsafe { (self.calls.release.function)(handle) }));
        Ok(Physical { handle, release })
    }

    pub fn create(self, pool: Pool, bytes: usize) -> Result<Physical> {
        let Self { hsa, calls } = self;
        // SAFETY: `own` supplies room for a handle.
        self.own(|out| unsafe { call!(hsa, calls.create, pool, bytes, MEMORY_TYPE_PINNED, 0, out) })
    }

    pub fn import(self, fd: &OwnedFd) -> Result<Physical> {
        // SAFETY: the descriptor is open, and `own` supplies room for a handle.
        self.own(|out| unsafe { call!(self.hsa, self.calls.import, fd.as_raw_fd(), out) })
    }

    /// The memory that is mapped from `base`.
    pub fn retain(self, base: usize) -> Result<Physical> {
        // SAFETY: `own` supplies room for a handle.
        self.own(|out| unsafe { call!(self.hsa, self.calls.retain, out, base) })
    }

    /// A new descriptor, which is a dma-buf, for the memory that is mapped from `base`.
    pub fn export(self, base: usize) -> Result<OwnedFd> {
        let (Self { hsa, calls }, retained, mut fd) = (self, self.retain(base)?, -1);
        // SAFETY: the pointer is to a local, the handle is retained, and the descriptor is ours.
        unsafe {
            alone(|| call!(hsa, calls.export, &mut fd, retained.handle, 0))?;
            Ok(OwnedFd::from_raw_fd(fd))
        }
    }

    /// Maps all of `memory`, since the runtime ignores an offset. The result undoes it, in order.
    ///
    /// # Safety
    /// The range is an unused part of a reservation, and as long as `memory`.
    pub unsafe fn map(
        self,
        memory: Physical,
        at: usize,
        bytes: usize,
        agents: &[Agent],
    ) -> Result<Vec<Undo<'static>>> {
        let Self { hsa, calls } = self;
        let permissions = HSA_ACCESS_PERMISSION_RW;
        let access: Vec<Access> =
            agents.iter().map(|&agent| Access { permissions, agent }).collect();
        // SAFETY: the caller vouches for the range, and the same range is unmapped once.
        unsafe {
            alone(|| call!(hsa, calls.map, at, bytes, 0, memory.handle, 0))?;
            let unmap = Undo::new(move || alone(|| (calls.unmap.function)(at, bytes)));
            let undo = vec![unmap, memory.release];
            alone(|| call!(hsa, calls.set_access, at, bytes, access.as_ptr(), access.len()))?;
            Ok(undo)
        }
    }
}
