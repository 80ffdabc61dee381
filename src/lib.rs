//! A symmetric-heap PGAS library for CPUs and GPUs, in the line of OpenSHMEM, rocSHMEM and NVSHMEM.
//!
//! Every process of a job (a PE) holds the same allocations, and any PE puts, gets and atomically
//! updates any other's copy. Within a node that is a load or a store; between nodes a proxy serves it
//! over MPI.
//!
//! ```
//! use oxshmem::Cmp;
//!
//! fn main() -> oxshmem::Result<()> {
//!     oxshmem::run(|world| {
//!         let inbox = world.alloc::<u64>(1)?;
//!         let ready = world.atomic(0u64)?;
//!         let ctx = world.ctx()?;
//!
//!         ctx.put_signal(&inbox, &[world.pe() as u64], &ready, 1, world.ring(1))?;
//!         ready.wait_until(Cmp::Eq, 1)?;
//!         assert_eq!(inbox.view(..).load(0), world.ring(-1) as u64);
//!         Ok(())
//!     })
//! }
//! ```
//!
//! Start it with `oxshmem run -n 4 PROGRAM`, `mpirun` or `srun`, or alone as one PE.
//!
//! | feature | what it adds |
//! |---|---|
//! | `mpi` | jobs that span nodes, and joining from a communicator |
//! | `gpu` | the GPU heap, kernels and streams |

mod allocate;
mod array;
mod atomic;
mod collectives;
mod ctx;
mod exclusive;
#[cfg(feature = "gpu")]
pub mod gpu;
mod heap;
mod job;
mod join;
mod lock;
#[cfg(doctest)]
mod manual;
mod memory;
#[doc(hidden)]
pub mod raw;
mod team;
mod view;
mod watch;
mod when;
mod world;

pub use allocate::Heap;
pub use array::Array;
pub use atomic::{Atom, Atomic, Atomics, Cmp, Integer, Word};
pub use bytemuck::Pod;
pub use ctx::{Ctx, Scope, Strides};
pub use exclusive::Exclusive;
pub use half::{bf16, f16};
pub use job::{Job, run};
pub use lock::{Lock, LockGuard};
pub use memory::{Device, Host, Memory, Sink, Source};
pub use oxshmem_core::segment::MemoryKind;
pub use oxshmem_core::{Error, ErrorKind, Result};
pub use raw::{Number, Op};
pub use team::Team;
pub use view::View;
pub use when::When;
pub use world::{Location, World};
