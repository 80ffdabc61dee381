//! Operations on a stream, untyped: which of the kernels in `stream.hip` each one launches, and on
//! what grid. The safe API in [`ordered`](super::ordered) and the C library check the arguments.

mod collectives;
mod launch;
mod number;
mod transfers;

pub use collectives::{Buffers, KernelCall};
pub(super) use collectives::{one_block, overlap};
pub use launch::Queue;
pub use number::{Combining, NumberType};
pub use transfers::{Data, Signal, SignalUpdate, WaitWords};
