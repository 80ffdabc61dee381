//! What every MPI call needs: its error as ours, the one datatype, and a request to test.

use std::ffi::{CStr, c_int};

use oxshmem_core::{Error, Result, error};
use oxshmem_mpi::{self as abi, Datatype, Status};

use super::library::table;
use crate::transport::traits::Pending;

/// Calls an MPI function, and turns its failure into an error that names it.
macro_rules! call {
    ($function:ident($($argument:expr),* $(,)?)) => {
        match ($crate::transport::mpi::library::table().$function)($($argument),*) {
            0 => Ok(()),
            code => Err($crate::transport::mpi::calls::failure(stringify!($function), code)),
        }
    };
}
pub(super) use call;

/// More than any MPI asks for its version or an error's text. A plug-in's own header may ask for less
/// than the library that it runs on.
const TEXT_BYTES: usize = 32 << 10;

#[cold]
pub fn failure(function: &str, code: c_int) -> Error {
    let mut text = vec![0u8; TEXT_BYTES];
    // SAFETY: the buffer is long enough.
    unsafe { (table().MPI_Error_string)(code, text.as_mut_ptr().cast(), &mut 0) };
    error!(Transport, "{function} failed: {}", until_nul(&text))
}

/// The whole text of `MPI_Get_library_version`.
pub fn version() -> Option<String> {
    let mut text = vec![0u8; TEXT_BYTES];
    // SAFETY: this may be called at any time, and the buffer is long enough.
    unsafe { call!(MPI_Get_library_version(text.as_mut_ptr().cast(), &mut 0)) }.ok()?;
    Some(until_nul(&text))
}

fn until_nul(text: &[u8]) -> String {
    CStr::from_bytes_until_nul(text).unwrap_or_default().to_string_lossy().into_owned()
}

/// The datatype of everything that is sent.
pub fn byte() -> Datatype {
    table().byte
}

/// The rank that a message came from, and its length.
pub fn source_and_len(status: &Status) -> Result<(usize, usize)> {
    let mut count = 0;
    // SAFETY: it only reads the status.
    unsafe { call!(MPI_Get_count(status, byte(), &mut count)) }?;
    Ok(((table().source)(status) as usize, count as usize))
}

/// A non-blocking call. Dropping it before it is done leaks it.
pub struct Request(pub abi::Request);

impl Request {
    /// Makes the call, which is given the place for its request.
    pub fn start(start: impl FnOnce(*mut abi::Request) -> Result<()>) -> Result<Self> {
        let mut request = abi::Request::default();
        start(&raw mut request)?;
        Ok(Self(request))
    }

    /// Its status, if it is done. Otherwise this drives MPI's own progress.
    pub fn test(&mut self) -> Result<Option<Status>> {
        let (mut done, mut status) = (0, Status::default());
        // SAFETY: the request is live or null.
        unsafe { call!(MPI_Test(&mut self.0, &mut done, &mut status)) }?;
        Ok((done != 0).then_some(status))
    }
}

impl Pending for Request {
    fn is_done(&mut self) -> Result<bool> {
        Ok(self.test()?.is_some())
    }
}
