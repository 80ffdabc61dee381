//! The job's own communicator.

use std::ffi::c_int;
use std::sync::atomic::Ordering::SeqCst;

use ::mpi::ffi;
use oxshmem_core::{Result, error};

use super::calls::{byte, call};
use super::process::{LIVE, is_finalized, is_initialized};
use crate::transport::traits::Bootstrap;

/// A communicator of the job's own, so that the program's MPI calls never meet the library's.
///
/// An MPI that this started is finalized at the process's exit, if every network has ended cleanly; so
/// a second job can follow the first. One that the program started is the program's to finalize.
#[derive(Debug)]
pub struct Communicator {
    pub(super) comm: ffi::MPI_Comm,
    rank: usize,
    size: usize,
}

// SAFETY: a communicator is a handle, and `open_control` checks the thread level before any other
// thread is given it.
unsafe impl Send for Communicator {}
// SAFETY: as for `Send`.
unsafe impl Sync for Communicator {}

impl Communicator {
    /// Duplicates `comm`. Collective over it.
    ///
    /// # Safety
    /// If MPI is running, `comm` is null or a live communicator.
    pub unsafe fn from_raw(comm: ffi::MPI_Comm) -> Result<Self> {
        if !is_initialized() {
            return Err(error!(Launch, "a communicator was given, but MPI is not running"));
        }
        // SAFETY: MPI is running, and the caller vouches for `comm`.
        unsafe {
            // Any thread may ask these two, whatever the level.
            let (mut level, mut is_main) = (0, 0);
            call!(MPI_Query_thread(&mut level))?;
            call!(MPI_Is_thread_main(&mut is_main))?;
            if level < ffi::RSMPI_THREAD_MULTIPLE && is_main == 0 {
                return Err(error!(
                    Launch,
                    "join on the thread that started MPI, or start it with MPI_THREAD_MULTIPLE"
                ));
            }
            let (mut copy, mut inter, mut rank, mut size) = (ffi::RSMPI_COMM_NULL, 0, 0, 0);
            if comm != copy {
                call!(MPI_Comm_test_inter(comm, &mut inter))?;
            }
            if comm == copy || inter != 0 {
                return Err(error!(
                    InvalidArgument,
                    "a job needs an intracommunicator that is not null"
                ));
            }
            call!(MPI_Comm_dup(comm, &mut copy))?;
            call!(MPI_Comm_set_errhandler(copy, ffi::RSMPI_ERRORS_RETURN))?;
            call!(MPI_Comm_rank(copy, &mut rank))?;
            call!(MPI_Comm_size(copy, &mut size))?;
            LIVE.fetch_add(1, SeqCst);
            Ok(Self { comm: copy, rank: rank as usize, size: size as usize })
        }
    }
}

impl Bootstrap for Communicator {
    fn rank(&self) -> usize {
        self.rank
    }

    fn size(&self) -> usize {
        self.size
    }

    fn allgather(&self, mine: &[u8]) -> Result<Vec<u8>> {
        let count = c_int::try_from(mine.len())
            .map_err(|_| error!(Limit, "{} bytes are too many to gather", mine.len()))?;
        let mut all = vec![0u8; mine.len() * self.size];
        let (from, to) = (mine.as_ptr().cast(), all.as_mut_ptr().cast());
        // SAFETY: the buffers hold `count` bytes, and that for each rank.
        unsafe { call!(MPI_Allgather(from, count, byte(), to, count, byte(), self.comm)) }?;
        Ok(all)
    }
}

impl Drop for Communicator {
    fn drop(&mut self) {
        if std::thread::panicking() {
            return;
        }
        if !is_finalized() {
            // SAFETY: the duplicate is ours, and is not used again.
            unsafe { ffi::MPI_Comm_free(&mut self.comm) };
        }
        LIVE.fetch_sub(1, SeqCst);
    }
}
