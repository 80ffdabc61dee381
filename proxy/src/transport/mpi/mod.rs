//! The network over MPI, and the functions that concern the whole process's MPI. No other part of
//! the crate calls it.

mod calls;
mod communicator;
mod control;
mod domain;
mod finalize_workaround;
mod messages;
mod process;
mod window;

use std::mem::ManuallyDrop;

use ::mpi::ffi;
use calls::call;
use communicator::Communicator;
use control::MpiControl;
use domain::MpiDomain;
pub use domain::has_rdma;
use messages::MpiTransport;
use oxshmem_core::{Result, error};
pub use process::{abandon, abort, finalize, is_initialized, leave_finalizing_to_caller, library};

use super::traits::{Bootstrap, Connection, Control, Network};

/// Whether there is an MPI for [`start`] to use.
pub fn is_available() -> bool {
    true
}

/// Starts MPI unless it is running, and duplicates `MPI_COMM_WORLD`. Collective.
pub fn start() -> Result<Box<dyn Network>> {
    process::initialize()?;
    // SAFETY: MPI is running, so its world exists.
    Ok(Box::new(unsafe { Communicator::from_raw(ffi::RSMPI_COMM_WORLD) }?))
}

/// Duplicates the `MPI_Comm` that `comm` points to. Collective over it.
///
/// # Safety
/// If MPI is running, that is null or a live communicator.
pub unsafe fn from_raw(comm: *const std::ffi::c_void) -> Result<Box<dyn Network>> {
    // SAFETY: the caller's promise.
    Ok(Box::new(unsafe { Communicator::from_raw(comm.cast::<ffi::MPI_Comm>().read()) }?))
}

impl Network for Communicator {
    fn open_control(&self) -> Result<Box<dyn Control>> {
        let mut level = 0;
        // SAFETY: a communicator shows that MPI is running.
        let threaded = unsafe {
            call!(MPI_Query_thread(&mut level))?;
            level >= ffi::RSMPI_THREAD_MULTIPLE
        };
        let ranks = self.allgather(&[threaded.into(), has_rdma().into()])?;
        let all = |field: usize| ranks.chunks(2).all(|rank| rank[field] == 1);
        if !all(0) {
            return Err(error!(
                Launch,
                "PEs on other nodes are served by a thread, which needs MPI_THREAD_MULTIPLE: start MPI \
                 with MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &provided), or in Rust with \
                 mpi::initialize_with_threading(mpi::Threading::Multiple)"
            ));
        }
        if !all(1) {
            finalize_workaround::arrange(self)?;
        }
        Ok(Box::new(MpiControl::open(self)?))
    }

    fn connect(self: Box<Self>) -> Result<Connection> {
        let comm = self.comm;
        let domain = Box::new(MpiDomain::open(*self)?);
        Ok(Connection { transport: ManuallyDrop::new(Box::new(MpiTransport::new(comm)?)), domain })
    }
}
