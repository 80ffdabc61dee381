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
//! Start it with `oxshmem run -n 4 PROGRAM`, `mpirun` or `srun`, or alone as one PE. [`testing`] runs a
//! test as several.
//!
//! | feature | what it adds |
//! |---|---|
//! | `mpi` | jobs that span nodes, and joining from a communicator |
//! | `gpu` | the GPU heap, kernels and streams |
//! | `ndarray` | subdomains of several dimensions, with strided halos |

mod api;
mod bootstrap;
mod channel;
mod collectives;
mod endpoint;
#[cfg(feature = "gpu")]
pub mod gpu;
mod heap;
#[cfg(doctest)]
mod manual;
mod monitor;
mod rma;
mod runtime;
mod shm;
#[doc(hidden)]
pub mod sys;
pub mod testing;

pub use api::array::Array;
pub use api::atomic::{Atom, Atomic, Atomics, Integer, Word};
pub use api::channel::{Arrival, Channel, Deliveries, Item, Sender};
pub use api::ctx::{Ctx, Scope, Strides};
pub use api::exclusive::Exclusive;
pub use api::heap::Heap;
pub use api::job::{Job, run};
pub use api::lock::{Lock, LockGuard};
pub use api::memory::{Device, Host, Memory, Sink, Source};
pub use api::subdomain::Subdomain;
pub use api::team::Team;
pub use api::view::View;
pub use api::when::When;
pub use api::world::{Location, World};
pub use bootstrap::UniqueId;
pub use bytemuck::Pod;
pub use collectives::{Number, Op};
pub use half::{bf16, f16};
#[cfg(feature = "ndarray")]
pub use ndarray;
pub use oxshmem_core::segment::MemoryKind;
pub use oxshmem_core::{Error, ErrorKind, Result};
pub use rma::Cmp;
