//! MPI's windows, through which bulk data moves without the target's CPU.
//!
//! Each growth of a segment gets one window, which lasts until the job ends. So no two overlap, as the
//! standard requires of windows that are used at once, and none is freed while the job runs. A heap
//! grows by a quarter at least, so they stay few.

use std::ffi::c_int;
use std::ops::Range;
use std::time::Duration;

use oxshmem_core::segment::Segment;
use oxshmem_core::{Result, error};
use oxshmem_mpi::Win;

use super::calls::call;
use super::communicator::Communicator;
use super::library::table;
use super::window_thread::{Access, WindowQueue};
use crate::protocol::Local;
use crate::transport::traits::{Bootstrap, Pending, Registration, RmaAddress};

/// A network card moves a fragment in less time than this.
const STALLED_AFTER: Duration = Duration::from_micros(500);
/// With `auto`, a shorter transfer goes by messages, which take less time than waking the windows' thread.
const LEAST_BYTES: usize = 256 << 10;

/// Makes a window that every rank may access at any time. Collective: if one rank fails, all do.
///
/// # Safety
/// The memory is valid until the window is freed.
pub unsafe fn create(network: &Communicator, base: *mut u8, len: usize) -> Result<Win> {
    let (mut window, info) = (Win::default(), table().info_null);
    // SAFETY: the caller vouches for the memory, and the window is used only once it exists.
    let made = unsafe {
        call!(MPI_Win_create(base.cast(), len as isize, 1, info, network.comm, &mut window))
            .and_then(|()| call!(MPI_Win_set_errhandler(window, table().errors_return)))
            .and_then(|()| call!(MPI_Win_lock_all(table().mode_nocheck as c_int, window)))
    };
    // A window that only some ranks have cannot be freed.
    let failed = network.allgather(&[made.is_ok().into()])?.iter().position(|made| *made == 0);
    made?;
    failed.map_or(Ok(window), |rank| Err(error!(Transport, "PE {rank} could not")))
}

/// Collective.
///
/// # Safety
/// The window is from [`create`], and is neither in use nor used again.
pub unsafe fn free(mut window: Win) -> Result<()> {
    // SAFETY: the caller's promise.
    unsafe { call!(MPI_Win_unlock_all(window)).and_then(|()| call!(MPI_Win_free(&mut window))) }
}

/// The windows of one segment of host memory. Making a window is collective and making a context is
/// not, so contexts share them.
#[derive(Clone)]
pub struct WindowProxy {
    /// Each with its offsets in the segment, in order from the segment's start, with no gap.
    windows: Vec<(Range<usize>, Win)>,
    queue: WindowQueue,
    /// Whether `auto` chose windows, which have then worked while their target stayed out of MPI.
    is_auto: bool,
}

impl WindowProxy {
    pub(super) fn new(queue: WindowQueue, is_auto: bool) -> Self {
        Self { windows: Vec::new(), queue, is_auto }
    }

    fn len(&self) -> usize {
        self.windows.last().map_or(0, |(range, _)| range.end)
    }

    /// Adds a window over what the segment has gained. Collective: if one rank fails, all do.
    ///
    /// # Safety
    /// The segment stays mapped until the windows are freed.
    pub(super) unsafe fn extend(
        &mut self,
        network: &Communicator,
        segment: &Segment,
    ) -> Result<()> {
        let range = self.len()..segment.backed();
        if !range.is_empty() {
            let base = segment.mapped(range.start, network.rank());
            let len = base.map_or(0, |_| range.len());
            // SAFETY: the caller's promise.
            self.windows.push((range, unsafe { create(network, base.unwrap_or_default(), len) }?));
        }
        Ok(())
    }

    pub(super) fn into_windows(self) -> impl Iterator<Item = Win> {
        self.windows.into_iter().map(|(_, window)| window)
    }

    /// Queues an access for each window that the range lies in.
    ///
    /// # Safety
    /// The windows cover the range, and the local memory is valid until the result is done.
    unsafe fn start(
        &self,
        is_put: bool,
        at: RmaAddress,
        (local, len): (*mut u8, usize),
    ) -> Result<Box<dyn Pending>> {
        let (rank, end) = (at.pe as c_int, at.offset + len);
        let first = self.windows.partition_point(|(range, _)| range.end <= at.offset);
        let touched = self.windows[first..].iter().take_while(|(range, _)| range.start < end);
        let accesses = touched.map(|&(ref range, window)| {
            let start = at.offset.max(range.start);
            let (offset, len) = (start - range.start, end.min(range.end) - start);
            let local = local.wrapping_add(start - at.offset);
            Access { is_put, window, rank, offset, local, len }
        });
        // SAFETY: the caller's promise, and windows are freed only after their thread has ended.
        unsafe { self.queue.push(accesses.collect()) }
    }
}

impl Registration for WindowProxy {
    fn covers(&self, len: usize) -> bool {
        len <= self.len()
    }

    fn reaches(&self, local: Local, len: usize) -> bool {
        local.is_host() && (!self.is_auto || len >= LEAST_BYTES)
    }

    /// Even a network card may need its target's CPU to connect.
    fn needs_polling(&self) -> bool {
        !self.is_auto || self.queue.busy_for() > STALLED_AFTER
    }

    unsafe fn put(&self, to: RmaAddress, from: *mut u8, len: usize) -> Result<Box<dyn Pending>> {
        // SAFETY: the caller's promise.
        unsafe { self.start(true, to, (from, len)) }
    }

    unsafe fn get(&self, to: *mut u8, from: RmaAddress, len: usize) -> Result<Box<dyn Pending>> {
        // SAFETY: the caller's promise.
        unsafe { self.start(false, from, (to, len)) }
    }
}
