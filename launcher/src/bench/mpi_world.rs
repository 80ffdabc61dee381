//! The calls that the baselines make on `MPI_COMM_WORLD`, whose errors are fatal.

use std::ffi::c_int;

use oxshmem_mpi::{Request, Status, Table};

const TAG: c_int = 0;

/// `MPI_COMM_WORLD` of a running MPI.
#[derive(Clone, Copy)]
pub struct MpiWorld {
    mpi: &'static Table,
    ranks: usize,
}

fn count(words: &[u64]) -> c_int {
    words.len().try_into().expect("the sizes have been checked")
}

impl MpiWorld {
    /// `None` unless MPI is running, which it then does until the process exits.
    pub fn get() -> Option<Self> {
        let mpi = oxshmem::sys::mpi::is_initialized().then(oxshmem::sys::mpi::load)?.ok()?;
        let mut ranks = 0;
        // SAFETY: MPI is running.
        unsafe { (mpi.MPI_Comm_size)(mpi.comm_world, &mut ranks) };
        Some(Self { mpi, ranks: ranks as usize })
    }

    pub fn send(self, from: &[u64], rank: usize) {
        let (mpi, data) = (self.mpi, from.as_ptr().cast());
        // SAFETY: the count is the buffer's.
        unsafe {
            (mpi.MPI_Send)(data, count(from), mpi.uint64, rank as c_int, TAG, mpi.comm_world)
        };
    }

    /// Starts a send for each of `requests`, and then waits for all.
    pub fn send_many(self, from: &[u64], rank: usize, requests: &mut [Request]) {
        let (mpi, data, rank) = (self.mpi, from.as_ptr().cast(), rank as c_int);
        // SAFETY: the count is the buffer's, and every send ends here.
        unsafe {
            for request in &mut *requests {
                (mpi.MPI_Isend)(data, count(from), mpi.uint64, rank, TAG, mpi.comm_world, request);
            }
            for request in requests {
                (mpi.MPI_Wait)(request, &mut Status::default());
            }
        }
    }

    pub fn receive(self, to: &mut [u64], rank: usize) {
        let (mpi, words, data) = (self.mpi, count(to), to.as_mut_ptr().cast());
        let status = &mut Status::default();
        // SAFETY: the count is the buffer's.
        unsafe {
            (mpi.MPI_Recv)(data, words, mpi.uint64, rank as c_int, TAG, mpi.comm_world, status)
        };
    }

    pub fn barrier(self) {
        // SAFETY: MPI is running.
        unsafe { (self.mpi.MPI_Barrier)(self.mpi.comm_world) };
    }

    /// From rank 0.
    pub fn broadcast(self, data: &mut [u64]) {
        let (mpi, words) = (self.mpi, count(data));
        // SAFETY: the count is the buffer's.
        unsafe { (mpi.MPI_Bcast)(data.as_mut_ptr().cast(), words, mpi.uint64, 0, mpi.comm_world) };
    }

    pub fn sum(self, from: &[u64], to: &mut [u64]) {
        assert_eq!(from.len(), to.len());
        let (mpi, words) = (self.mpi, count(from));
        let (from, to) = (from.as_ptr().cast(), to.as_mut_ptr().cast());
        // SAFETY: the count is both buffers'.
        unsafe { (mpi.MPI_Allreduce)(from, to, words, mpi.uint64, mpi.sum, mpi.comm_world) };
    }

    /// Fills `to` with a part from each rank: all of its `from`, or with `scatters` this rank's share.
    pub fn gather(self, from: &[u64], to: &mut [u64], scatters: bool) {
        let (mpi, part) = (self.mpi, count(to) / self.ranks as c_int);
        assert_eq!(from.len(), if scatters { to.len() } else { part as usize });
        let call = if scatters { mpi.MPI_Alltoall } else { mpi.MPI_Allgather };
        let (from, to) = (from.as_ptr().cast(), to.as_mut_ptr().cast());
        // SAFETY: the buffers hold their parts.
        unsafe { call(from, part, mpi.uint64, to, part, mpi.uint64, mpi.comm_world) };
    }
}
