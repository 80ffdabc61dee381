//! The pool of MPI windows, through which bulk data moves without the target's CPU.

use std::ffi::c_int;
use std::sync::Arc;

use ::mpi::ffi;
use oxshmem_core::segment::Segment;
use oxshmem_core::{Result, error};

use super::{Network, Request, byte, call};
use crate::transfer::Remote;

/// Channels share this many windows, so that one's flush seldom waits for another's puts.
const POOL: usize = 4;

/// A fixed pool of windows over one segment of host memory. Making a window is collective and making a
/// context is not, so contexts share them.
pub struct WindowProxy {
    windows: Vec<ffi::MPI_Win>,
    len: usize,
}

// SAFETY: windows are handles, and the thread level is `MPI_THREAD_MULTIPLE`.
unsafe impl Send for WindowProxy {}
// SAFETY: as for `Send`.
unsafe impl Sync for WindowProxy {}

impl WindowProxy {
    /// Collective, and so is its failure.
    ///
    /// # Safety
    /// The segment stays mapped until [`WindowProxy::free`].
    pub(super) unsafe fn create(network: &Network, segment: &Segment) -> Result<Self> {
        let base = segment.mapped(0, network.rank());
        let mut pool = Self { windows: Vec::new(), len: base.map_or(0, |_| segment.backed()) };
        let (base, len) = (base.unwrap_or_default().cast(), pool.len as ffi::MPI_Aint);
        for _ in 0..POOL {
            // SAFETY: the caller vouches for the memory, and a window is used only once it exists.
            let made = unsafe {
                let mut window = ffi::RSMPI_WIN_NULL;
                call!(MPI_Win_create(base, len, 1, ffi::RSMPI_INFO_NULL, network.comm, &mut window))
                    .and_then(|()| call!(MPI_Win_set_errhandler(window, ffi::RSMPI_ERRORS_RETURN)))
                    .and_then(|()| call!(MPI_Win_lock_all(ffi::MPI_MODE_NOCHECK as c_int, window)))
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

    /// Whether the windows reach as far as `end`.
    pub fn covers(&self, end: usize) -> bool {
        end <= self.len
    }

    /// Collective. The pool is not used afterwards.
    pub fn free(&self) -> Result<()> {
        self.windows.iter().copied().try_for_each(|mut window| {
            // SAFETY: the window is live and locked.
            unsafe {
                call!(MPI_Win_unlock_all(window)).and_then(|()| call!(MPI_Win_free(&mut window)))
            }
        })
    }
}

/// A fragment on its way through a window, or any other request.
pub struct Access {
    request: Request,
    /// The window and the rank to flush, before a put counts as done.
    flush: Option<(ffi::MPI_Win, c_int)>,
    /// Keeps the pool from being renewed meanwhile.
    _pool: Option<Arc<WindowProxy>>,
}

impl From<Request> for Access {
    fn from(request: Request) -> Self {
        Self { request, flush: None, _pool: None }
    }
}

impl Access {
    pub fn is_done(&mut self) -> Result<bool> {
        let done = self.request.is_done()?;
        if let Some((window, rank)) = self.flush.take_if(|_| done) {
            // SAFETY: the pool is held, so the window is live.
            unsafe { call!(MPI_Win_flush(rank, window)) }?;
        }
        Ok(done)
    }
}

impl Remote {
    fn place(&self, offset: usize) -> (c_int, ffi::MPI_Aint, ffi::MPI_Win) {
        let window = self.pool.windows[usize::from(self.channel.0) % POOL];
        (self.pe as c_int, (self.offset + offset) as ffi::MPI_Aint, window)
    }

    /// Starts to write a fragment. The `last` is done only when all before it are visible too.
    ///
    /// # Safety
    /// `from` is readable until it is done.
    pub unsafe fn put(
        &self,
        offset: usize,
        from: *mut u8,
        len: usize,
        last: bool,
    ) -> Result<Access> {
        let ((rank, at, window), count) = (self.place(offset), len as c_int);
        // SAFETY: the caller's promise; the engine has checked the target's range.
        let request = Request::start(|request| unsafe {
            call!(MPI_Rput(from.cast(), count, byte(), rank, at, count, byte(), window, request))
        })?;
        Ok(Access {
            request,
            flush: last.then_some((window, rank)),
            _pool: Some(self.pool.clone()),
        })
    }

    /// Starts to read a fragment.
    ///
    /// # Safety
    /// `to` is writable until it is done.
    pub unsafe fn get(&self, offset: usize, to: *mut u8, len: usize) -> Result<Access> {
        let ((rank, at, window), count) = (self.place(offset), len as c_int);
        // SAFETY: the caller's promise; the engine has checked the target's range.
        let request = Request::start(|request| unsafe {
            call!(MPI_Rget(to.cast(), count, byte(), rank, at, count, byte(), window, request))
        })?;
        Ok(Access { request, flush: None, _pool: Some(self.pool.clone()) })
    }
}
