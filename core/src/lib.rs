//! What oxshmem's crates share: symmetric addresses and their table, atomics, copies that tolerate
//! races, the trait behind a heap, settings and errors.
//!
//! Programs use the `oxshmem` crate; this one makes no promise of stability beyond the items that
//! `oxshmem` re-exports.

pub mod atomic;
pub mod backing;
pub mod copy;
pub mod descriptors;
mod error;
pub mod segment;
pub mod settings;
pub mod signals;
pub mod size;
pub mod system;

pub use error::{Error, ErrorKind, Result};
