//! Operations on a stream, untyped: which of the library's kernels each one launches, and on
//! what grid. The safe API in [`ordered`](super::ordered) and the C library check the arguments.

mod across;
mod call;
mod collectives;
mod eager;
mod launch;
mod mapped;
mod number;
mod transfers;

pub(super) use call::overlap;
pub use call::{Buffers, KernelCall};
pub(super) use collectives::one_block;
pub use launch::Queue;
pub use number::{Combining, NumberType};
pub use transfers::{Data, Signal, SignalUpdate, WaitWords};
