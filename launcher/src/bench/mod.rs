//! `oxshmem bench`: micro-benchmarks, each beside the bare hardware or bare MPI doing the same work.

mod atomics;
mod bare;
mod collective;
mod command;
#[cfg(feature = "gpu")]
mod gpu;
mod measure;
mod mpi;
mod mpi_world;
mod name;
mod options;
mod plot;
mod report;
mod rma;

pub use command::Args;
