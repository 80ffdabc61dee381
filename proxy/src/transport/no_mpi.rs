//! The functions of `mpi`, in a build that has none.

use oxshmem_core::{Result, error};

use super::traits::Network;

/// Whether there is an MPI for [`start`] to use: never.
pub fn is_available() -> bool {
    false
}

/// Fails, and names the fix.
pub fn start() -> Result<Box<dyn Network>> {
    Err(error!(
        Unavailable,
        "PEs on other nodes need MPI, which this build lacks: rebuild with `--features mpi`"
    ))
}

/// Whether MPI is running: never.
pub fn is_initialized() -> bool {
    false
}

/// MPI's name and version: none.
pub fn library() -> Option<String> {
    None
}

/// Keeps MPI from being finalized at exit: there is none.
pub fn abandon() {}

/// Leaves it to the caller to finalize MPI: there is none.
pub fn leave_finalizing_to_caller() {}

/// Finalizes MPI: there is none.
pub fn finalize() {}

/// Ends every rank of the running MPI: there is none.
pub fn abort(_status: i32) {}
