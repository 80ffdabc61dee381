//! Counts the messages that this process sends, through MPI's profiling interface, and can make them slow.

use std::ffi::{c_int, c_void};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Duration;

use mpi::ffi::{self, MPI_Comm, MPI_Datatype, MPI_Request};

static SENT: AtomicUsize = AtomicUsize::new(0);
/// The bytes in them.
pub static BYTES: AtomicUsize = AtomicUsize::new(0);
pub static SLOW: AtomicBool = AtomicBool::new(false);

#[unsafe(no_mangle)]
unsafe extern "C" fn MPI_Isend(
    from: *const c_void,
    count: c_int,
    datatype: MPI_Datatype,
    rank: c_int,
    tag: c_int,
    comm: MPI_Comm,
    request: *mut MPI_Request,
) -> c_int {
    SENT.fetch_add(1, SeqCst);
    BYTES.fetch_add(count as usize, SeqCst);
    if SLOW.load(SeqCst) {
        std::thread::sleep(Duration::from_micros(10));
    }
    // SAFETY: the caller's own arguments.
    unsafe { ffi::PMPI_Isend(from, count, datatype, rank, tag, comm, request) }
}

pub fn count() -> usize {
    SENT.load(SeqCst)
}
