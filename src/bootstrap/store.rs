//! A launcher's key-value store, through which rank 0 gives the others a unique id.

use std::ffi::CStr;

use oxshmem_core::Result;

/// Where the id is stored.
pub const KEY: &CStr = c"oxshmem-id";

/// An open connection to the store.
pub trait Store {
    /// This process's rank, and the number of ranks.
    fn place(&self) -> (usize, usize);

    /// Collective: gives the `value` of rank 0, which alone has one, and ends the connection. A value is
    /// a word of at most 256 letters and digits.
    fn broadcast(self: Box<Self>, value: Option<String>) -> Result<String>;
}
