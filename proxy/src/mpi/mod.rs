//! Everything that calls MPI.

mod farewell;
mod messages;
mod network;
mod notes;
mod session;
mod window;

use std::ffi::{CStr, c_int};
use std::mem::MaybeUninit;

use ::mpi::ffi;
pub use network::Network;
pub use notes::Notes;
use oxshmem_core::{Error, Result, error};
pub use session::{Session, has_rdma};
pub use window::{Access, WindowProxy};

/// Calls an MPI function, and turns its failure into an error that names it.
macro_rules! call {
    ($function:ident($($argument:expr),* $(,)?)) => {
        match ::mpi::ffi::$function($($argument),*) {
            0 => Ok(()),
            code => Err($crate::mpi::failure(stringify!($function), code)),
        }
    };
}
use call;

#[cold]
fn failure(function: &str, code: c_int) -> Error {
    let mut text = [0u8; ffi::MPI_MAX_ERROR_STRING as usize + 1];
    // SAFETY: the buffer has the length that the standard asks for.
    unsafe { ffi::MPI_Error_string(code, text.as_mut_ptr().cast(), &mut 0) };
    error!(Transport, "{function} failed: {}", until_nul(&text))
}

/// MPI's whole account of its version.
fn version() -> Option<String> {
    // SAFETY: this may be called at any time, and the buffer has the length that it asks for.
    unsafe {
        let mut text = vec![0u8; ffi::RSMPI_MAX_LIBRARY_VERSION_STRING as usize + 1];
        call!(MPI_Get_library_version(text.as_mut_ptr().cast(), &mut 0)).ok()?;
        Some(until_nul(&text))
    }
}

fn until_nul(text: &[u8]) -> String {
    CStr::from_bytes_until_nul(text).unwrap_or_default().to_string_lossy().into_owned()
}

/// The datatype of everything that is sent.
fn byte() -> ffi::MPI_Datatype {
    // SAFETY: a constant.
    unsafe { ffi::RSMPI_UINT8_T }
}

/// A non-blocking call. Dropping it before it is done leaks it.
struct Request(ffi::MPI_Request);

impl Request {
    /// Makes the call, which is given the place for its request.
    fn start(start: impl FnOnce(*mut ffi::MPI_Request) -> Result<()>) -> Result<Self> {
        // SAFETY: a constant.
        let mut request = unsafe { ffi::RSMPI_REQUEST_NULL };
        start(&raw mut request)?;
        Ok(Self(request))
    }

    /// Its status, if it is done. Otherwise this drives MPI's own progress.
    fn test(&mut self) -> Result<Option<ffi::MPI_Status>> {
        let (mut done, mut status) = (0, MaybeUninit::zeroed());
        // SAFETY: the request is live or null, and a status is made of integers.
        unsafe {
            call!(MPI_Test(&mut self.0, &mut done, status.as_mut_ptr()))?;
            Ok((done != 0).then(|| status.assume_init()))
        }
    }

    fn is_done(&mut self) -> Result<bool> {
        Ok(self.test()?.is_some())
    }
}
