//! The untyped layer under the safe API, for the C library, Python, the command and our own tests.
//! It is no part of the public interface, and changes without notice.
//!
//! Everything that touches a job starts from a [`Runtime`]: [`Runtime::start`] makes one, and
//! [`runtime`] lends that of a job of the safe API. From it come
//!
//! | for | the type | by |
//! |---|---|---|
//! | puts, gets, atomics and locks, on a [`Place`] | [`Context`] | [`OwnedContext::new`] |
//! | waits and tests | [`Words`] | its fields |
//! | collectives and splits | [`Group`] | [`Runtime::world`] |
//! | allocation | [`RawHeap`] | [`Runtime::heap`] |
//!
//! # Safety
//!
//! The safe API lends plain slices of the heap. That is sound only while every PE reaches the heap
//! through its handles and tags its collective calls truthfully, which this layer does not enforce. So
//! every way to a [`Runtime`] or a [`Group`] is `unsafe`, with one contract. In a job in which any PE
//! uses the safe API, the caller:
//!
//! - frees, resizes and accesses an allocation of that API only as its handles could;
//! - never gives a collective the tag of an exclusive phase.
//!
//! Calls that take a raw pointer, or that free or move an allocation, are `unsafe` again, and state
//! what they need.

use std::sync::Arc;

use oxshmem_core::Result;
pub use oxshmem_core::atomic::{Amo, AtomicOp, Width};
pub use oxshmem_core::segment::{Addr, Segment};
pub use oxshmem_proxy::{Local, Network, mpi};

pub use crate::bootstrap::{Identity, JoinMethod, Placement};
pub use crate::collectives::{
    CallKind, Combine, Element, Family, Group, Op, Pattern, Reducer, Room, TEAM_SLOTS, Tag,
};
pub use crate::endpoint::{CONTROL_SEGMENT, Caller, interruptible};
#[cfg(feature = "gpu")]
pub use crate::gpu::queue::{
    Buffers, Combining, Data, KernelCall, NumberType, Queue, Signal, SignalUpdate, WaitWords,
};
#[cfg(feature = "gpu")]
pub use crate::gpu::team::{TeamNumber, create_team, enable_team_numbers};
pub use crate::heap::{Allocator, HeapLimit, RawHeap, announce};
pub use crate::monitor::{Leaving, RunningJob, buffered_output, fail_at_exit, print_message};
pub use crate::rma::{Completion, Condition, Context, Place, Strided, Words};
#[cfg(feature = "gpu")]
pub use crate::runtime::gpu_numbers::FIXED_NUMBERS;
pub use crate::runtime::{Options, OwnedContext, Runtime};
pub use crate::shm::{Mapping, Memfd, headroom, sparse_file};
use crate::testing::Test;
use crate::{Job, Team};

/// Collective: [`Job::join`], with options.
#[track_caller]
pub fn join(options: Options) -> Result<Job> {
    Job::start(JoinMethod::Environment, options)
}

/// A test's job, with the choices that only our own tests make.
pub fn test(plan: oxshmem_testing::Plan) -> Test {
    Test(plan)
}

/// Where the PEs of the team's job are.
pub fn placement<'a>(team: &'a Team<'_>) -> &'a Placement {
    &team.runtime().placement
}

/// The runtime of the team's job.
///
/// # Safety
/// The caller keeps [the contract](self#safety).
#[inline]
pub unsafe fn runtime<'a>(team: &'a Team<'_>) -> &'a Arc<Runtime> {
    team.runtime()
}

/// The team's collectives on bytes.
///
/// # Safety
/// The caller keeps [the contract](self#safety).
#[inline]
pub unsafe fn group<'a>(team: &'a Team<'_>) -> &'a Group<'a> {
    team.group()
}

/// Gives up this PE's use of an allocation, which is reused once every PE has. This is not collective.
///
/// # Safety
/// The allocation is live, this PE has not released it yet, and no handle of the safe API has it.
pub unsafe fn release(heap: &RawHeap, addr: Addr) {
    heap.release(addr);
}

/// The team of all PEs, as kernels take it. The job's GPU is open.
#[cfg(feature = "gpu")]
pub fn world_team(rt: &Runtime) -> crate::gpu::TeamHandle {
    rt.opened_gpu().world_team
}

/// The device layer's handle to a stream.
///
/// # Safety
/// What the caller queues on it keeps [the contract](self#safety).
#[cfg(feature = "gpu")]
pub unsafe fn stream<'a>(stream: &'a crate::gpu::Stream<'_>) -> &'a oxshmem_device::Stream {
    stream.exposed()
}
