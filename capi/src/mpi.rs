//! The checks behind the wrappers of `MPI_Init` and `MPI_Finalize` in `c/mpi.c`.
//!
//! A program may finalize MPI before `shmem_finalize`. If the job spans nodes it still needs MPI,
//! so the real call is put off until the job has ended.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use oxshmem::ErrorKind;
use oxshmem::sys::mpi::{self, Library};
use oxshmem::sys::{Identity, print_message};

use crate::call::Call;
use crate::state::job;
use crate::{call, entries};

/// `MPI_THREAD_MULTIPLE`, in Open MPI and in the MPICH family.
const THREAD_MULTIPLE: c_int = 3;

/// Set by `shmemx_start_linked_mpi`.
static STARTED_FOR_PROGRAM: AtomicBool = AtomicBool::new(false);

unsafe extern "C" {
    fn oxs_mpi_finalize_if_postponed();
}

pub fn job_ended() {
    // SAFETY: the job no longer uses MPI.
    unsafe { oxs_mpi_finalize_if_postponed() }
}

/// At exit, before the GPU's driver ends, which a GPU-aware MPI calls as it is finalized. After a
/// failure the other ranks may never join in.
pub fn end_linked(status: c_int) {
    match (STARTED_FOR_PROGRAM.load(Relaxed), status) {
        (false, _) => {}
        (true, 0) => mpi::finalize(),
        (true, _) => mpi::abandon(),
    }
}

entries! {
    fn oxs_mpi_symbol(name: *const c_char) -> *mut c_void {
        let library = Library::load().unwrap_or_else(|why| call::fail("MPI", why));
        // SAFETY: the wrappers give a string literal.
        library.symbol(unsafe { CStr::from_ptr(name) })
    }

    /// Gives the thread level to ask for. Under a launcher that is no MPI's, every PE would silently be
    /// an MPI job of one rank.
    fn oxs_mpi_starts(required: c_int) -> c_int {
        let foreign = |identity: &Identity| !identity.starts_mpi && identity.rank_and_size.is_some_and(|(_, size)| size > 1);
        if Identity::detect().ok().flatten().is_some_and(|identity| foreign(&identity)) {
            call::fail("MPI_Init", "a program that uses MPI needs MPI's launcher: start it with `oshrun --mpi`, or with mpirun")
        }
        if Library::in_process().is_some_and(Library::has_known_abi) { THREAD_MULTIPLE } else { required }
    }

    fn oxs_mpi_has_started() {
        if let Some(identity) = Identity::detect().ok().flatten().filter(|identity| identity.starts_mpi) {
            identity.check_mpi().unwrap_or_else(|why| call::fail("MPI_Init", why))
        }
    }

    /// A program may link an MPI that it never calls, so a missing plug-in is no error.
    fn oxs_start_linked_mpi(call: &Call) {
        let identity = call.ok(Identity::detect());
        if Library::in_process().is_none() || identity.as_ref().is_some_and(|identity| !identity.starts_mpi) {
            return;
        }
        mpi::leave_finalizing_to_caller();
        match mpi::start_for_program() {
            Err(why) if why.kind() == ErrorKind::Unavailable => {
                if identity.and_then(|identity| identity.rank_and_size).is_none_or(|(rank, _)| rank == 0) {
                    print_message(&format!("warning: {} has not started MPI: {why}", call.name()));
                }
            }
            started => {
                call.ok(started);
                STARTED_FOR_PROGRAM.store(true, Relaxed);
            }
        }
    }

    fn oxs_mpi_is_shared() {
        mpi::share_with_program();
    }

    /// After a failure, the other ranks would never join in `MPI_Finalize`.
    fn oxs_mpi_must_stay() -> c_int {
        job::current().is_some_and(|job| job.rt.placement.node.len() < job.rt.pes() || job.rt.has_failed()).into()
    }
}
