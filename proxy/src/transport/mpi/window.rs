//! The pool of MPI windows, through which bulk data moves without the target's CPU.

use std::ffi::c_int;

use oxshmem_core::segment::Segment;
use oxshmem_core::{Result, error};
use oxshmem_mpi::Win;

use super::calls::{Request, byte, call};
use super::communicator::Communicator;
use super::library::table;
use crate::transport::traits::{Bootstrap, Pending, Registration, RmaAddress};

/// Contexts share this many windows, so that one's flush seldom waits for another's puts.
const POOL: usize = 4;

/// A fixed pool of windows over one segment of host memory. Making a window is collective and making a
/// context is not, so contexts share them.
pub struct WindowProxy {
    windows: Vec<Win>,
    len: usize,
}

// SAFETY: windows are handles, and the thread level is `MPI_THREAD_MULTIPLE`.
unsafe impl Send for WindowProxy {}
// SAFETY: as for `Send`.
unsafe impl Sync for WindowProxy {}

impl WindowProxy {
    /// Makes the windows. Collective: if one rank fails, all do.
    ///
    /// # Safety
    /// The segment stays mapped until the pool is freed.
    pub(super) unsafe fn create(network: &Communicator, segment: &Segment) -> Result<Self> {
        let base = segment.mapped(0, network.rank());
        let mut pool = Self { windows: Vec::new(), len: base.map_or(0, |_| segment.backed()) };
        let (base, len) = (base.unwrap_or_default().cast(), pool.len as isize);
        for _ in 0..POOL {
            // SAFETY: the caller vouches for the memory, and a window is used only once it exists.
            let made = unsafe {
                let mut window = Win::default();
                call!(MPI_Win_create(base, len, 1, table().info_null, network.comm, &mut window))
                    .and_then(|()| call!(MPI_Win_set_errhandler(window, table().errors_return)))
                    .and_then(|()| call!(MPI_Win_lock_all(table().mode_nocheck as c_int, window)))
                    .map(|()| window)
            };
            let ranks = network.allgather(&[made.is_ok().into()])?;
            if let Some(rank) = ranks.iter().position(|made| *made == 0) {
                // A window that only some ranks have cannot be freed.
                pool.free()?;
                return Err(made.err().unwrap_or_else(|| error!(Transport, "PE {rank} could not")));
            }
            pool.windows.push(made?);
        }
        Ok(pool)
    }

    /// The rank, the displacement and the window of `at`.
    fn locate(&self, at: RmaAddress) -> (c_int, isize, Win) {
        let window = self.windows[usize::from(at.context.0) % POOL];
        (at.pe as c_int, at.offset as isize, window)
    }
}

impl Registration for WindowProxy {
    fn covers(&self, len: usize) -> bool {
        len <= self.len
    }

    unsafe fn put(
        &self,
        to: RmaAddress,
        from: *mut u8,
        len: usize,
        flush: bool,
    ) -> Result<Box<dyn Pending>> {
        let ((rank, at, window), count) = (self.locate(to), len as c_int);
        // SAFETY: the caller's promise; the engine has checked the target's range.
        let request = Request::start(|request| unsafe {
            call!(MPI_Rput(from.cast(), count, byte(), rank, at, count, byte(), window, request))
        })?;
        Ok(Box::new(WindowPut { request, flush: flush.then_some((window, rank)) }))
    }

    unsafe fn get(&self, to: *mut u8, from: RmaAddress, len: usize) -> Result<Box<dyn Pending>> {
        let ((rank, at, window), count) = (self.locate(from), len as c_int);
        // SAFETY: the caller's promise; the engine has checked the target's range.
        let request = Request::start(|request| unsafe {
            call!(MPI_Rget(to.cast(), count, byte(), rank, at, count, byte(), window, request))
        })?;
        Ok(Box::new(request))
    }

    fn free(&self) -> Result<()> {
        self.windows.iter().copied().try_for_each(|mut window| {
            // SAFETY: the window is live and locked.
            unsafe {
                call!(MPI_Win_unlock_all(window)).and_then(|()| call!(MPI_Win_free(&mut window)))
            }
        })
    }
}

/// An `MPI_Rput` under way. Its request completes when the source is free, which may be before the
/// data is at the target.
struct WindowPut {
    request: Request,
    /// The window and the rank to flush before the put counts as done.
    flush: Option<(Win, c_int)>,
}

impl Pending for WindowPut {
    fn is_done(&mut self) -> Result<bool> {
        let done = self.request.is_done()?;
        if let Some((window, rank)) = self.flush.take_if(|_| done) {
            // SAFETY: the engine keeps the pool until its puts are done, so the window is live.
            unsafe { call!(MPI_Win_flush(rank, window)) }?;
        }
        Ok(done)
    }
}
