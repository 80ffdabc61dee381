//! The part of MPI that oxshmem uses, as a [`Table`] whose types are the same for every MPI.
//!
//! Implementations differ in their handles and constants, so code that is compiled for one ABI cannot
//! call another. With the feature `mpi`, this crate fills the table from the `mpi` crate. A program
//! either links that, or loads it as a plug-in, which is built once for each ABI.
//!
//! Programs use the `oxshmem` crate; this one makes no promise of stability.

#[cfg(feature = "mpi")]
mod binding;
mod table;

#[cfg(feature = "mpi")]
pub use binding::linked;
pub use table::{Comm, Datatype, ENTRY_POINT, Errhandler, Info, Op, Request, Status, Table, Win};
