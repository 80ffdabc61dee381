//! The network over MPI, and the functions that concern the whole process's MPI.
//!
//! Every call goes through the table of `oxshmem-mpi`, so this code is the same whether MPI is linked
//! or loaded at run time.

mod calls;
mod communicator;
mod control;
mod domain;
mod finalize_workaround;
mod first_window;
mod library;
mod messages;
mod process;
mod search;
mod send_cost;
mod window;
mod window_thread;
mod window_trial;

use std::ffi::c_void;
use std::mem::ManuallyDrop;

use calls::call;
use communicator::Communicator;
use control::MpiControl;
use domain::MpiDomain;
pub use domain::has_rdma;
use library::table;
pub use library::{Library, load};
use messages::MpiTransport;
use oxshmem_core::settings::Settings;
use oxshmem_core::{Error, Result, error};
pub use process::{
    abandon, abort, cuda_is_running, finalize, finalize_unless_shared, is_initialized, is_ours,
    leave_finalizing_to_caller, library, rank_and_size, share_with_program,
};

use super::traits::{Bootstrap, Connection, Control, Network};

/// Whether a job is to [`start`] MPI, which this loads. [`load`] says why there is none.
///
/// One that the user has named, or that the program has started, counts even if it cannot be used:
/// `start` then says why.
pub fn is_available() -> bool {
    load().is_ok()
        || Settings::from_env().is_ok_and(|settings| settings.mpi_library.is_some())
        || Library::in_process().is_some_and(Library::has_started)
}

/// Starts MPI unless it is running, and duplicates `MPI_COMM_WORLD`. Collective.
pub fn start() -> Result<Box<dyn Network>> {
    process::initialize()?;
    // SAFETY: MPI is running, so its world exists.
    Ok(Box::new(unsafe { Communicator::from_raw(table().comm_world) }?))
}

/// Starts MPI for the program's own use, unless it has ever been started. Collective.
pub fn start_for_program() -> Result<()> {
    if Library::in_process().is_some_and(Library::has_started) {
        return Ok(());
    }
    process::initialize()
}

/// Duplicates the `MPI_Comm` that `comm` points to. Collective over it.
///
/// # Safety
/// If MPI is running, that is null or a live communicator.
pub unsafe fn from_raw(comm: *const c_void) -> Result<Box<dyn Network>> {
    // The program's MPI may be running, and lack a plug-in.
    Library::in_process().map(|_| load()).transpose()?;
    if !is_initialized() {
        return Err(error!(Launch, "a communicator was given, but MPI is not running"));
    }
    // SAFETY: the caller's promise.
    Ok(Box::new(unsafe { Communicator::from_raw((table().read_comm)(comm)) }?))
}

impl Network for Communicator {
    fn open_control(&self) -> Result<Box<dyn Control>> {
        let mut level = 0;
        // SAFETY: a communicator shows that MPI is running.
        let threaded = unsafe {
            call!(MPI_Query_thread(&mut level))?;
            level >= table().thread_multiple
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
        finalize_workaround::arrange(self, all(1))?;
        Ok(Box::new(MpiControl::open(self)?))
    }

    fn on_finalize(&self, report: Box<dyn FnOnce(Error) + Send>) -> Result<()> {
        let fix = "end the job first (drop it, or call shmem_finalize)";
        let cause = error!(Transport, "MPI is being finalized under a running job: {fix}");
        process::before_finalize(Box::new(|| report(cause)))
    }

    fn connect(self: Box<Self>) -> Result<Connection> {
        let comm = self.comm;
        let domain = Box::new(MpiDomain::open(*self)?);
        Ok(Connection { transport: ManuallyDrop::new(Box::new(MpiTransport::new(comm)?)), domain })
    }
}
