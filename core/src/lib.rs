//! What oxshmem's crates share. Programs use the `oxshmem` crate; this one makes no promise of
//! stability beyond the items that `oxshmem` re-exports.

pub mod atomic;
pub mod backing;
pub mod copy;
mod error;
pub mod segment;
pub mod settings;
pub mod signals;
pub mod size;

pub use error::{Error, ErrorKind, Result};
