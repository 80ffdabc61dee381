//! The job's own communicator.

use std::ffi::c_int;

use oxshmem_core::{Result, error};
use oxshmem_mpi::Comm;

use super::calls::{byte, call};
use super::library::table;
use super::process::{add_user, is_finalized, remove_user};
use crate::transport::traits::Bootstrap;

/// A communicator of the job's own, so that the program's MPI calls never meet the library's.
///
/// An MPI that this started is finalized at the process's exit, if every network has ended cleanly; so
/// a second job can follow the first. One that the program started is the program's to finalize.
#[derive(Debug)]
pub struct Communicator {
    pub(super) comm: Comm,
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
    /// MPI is running, and `comm` is null or a live communicator.
    pub unsafe fn from_raw(comm: Comm) -> Result<Self> {
        // SAFETY: the caller's promise.
        unsafe {
            // Any thread may ask these two, whatever the level.
            let (mut level, mut is_main) = (0, 0);
            call!(MPI_Query_thread(&mut level))?;
            call!(MPI_Is_thread_main(&mut is_main))?;
            if level < table().thread_multiple && is_main == 0 {
                return Err(error!(
                    Launch,
                    "join on the thread that started MPI, or start it with MPI_THREAD_MULTIPLE"
                ));
            }
            let (mut copy, mut inter, mut rank, mut size) = (table().comm_null, 0, 0, 0);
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
            call!(MPI_Comm_set_errhandler(copy, table().errors_return))?;
            call!(MPI_Comm_rank(copy, &mut rank))?;
            call!(MPI_Comm_size(copy, &mut size))?;
            add_user();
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
            _ = unsafe { call!(MPI_Comm_free(&mut self.comm)) };
        }
        remove_user();
    }
}
