//! What the engine needs of a GPU: copies, and small stores and atomics that the GPU executes.
//!
//! The engine calls [`GpuMemory`] under its lock, from whichever thread polls. So no method may
//! wait for the GPU, allocate on it, or call the [`Proxy`](crate::Proxy).

use oxshmem_core::Result;
use oxshmem_core::atomic::Amo;

use crate::protocol::Local;

/// The size of the pinned memory that [`GpuMemory::staging`] gives.
pub const STAGING_BYTES: usize = 12 << 20;

/// A small operation for the GPU to execute on memory that it maps: its own or a neighbour's.
#[derive(Clone, Copy, Debug)]
pub struct GpuOp {
    /// The address in this process, already checked for bounds and alignment.
    pub address: usize,
    /// What to do there.
    pub action: GpuAction,
    /// Whether every earlier operation must be visible, at system scope, before this one or any later
    /// one starts. The operations between two such may run in parallel.
    pub ordered: bool,
}

/// What a [`GpuOp`] does.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs, reason = "each variant's line names its fields")]
pub enum GpuAction {
    /// Stores the low `len` bytes of `value`. `len` is 1, 2, 4 or 8, and divides the address.
    Store { len: u8, value: u64 },
    /// Executes `amo`; with `fetch`, the old value is reported by [`GpuMemory::executed`].
    Atomic { amo: Amo, fetch: bool },
}

/// Access to GPU memory. The engine does the routing, the ordering and the staging.
///
/// # Safety
/// Work must not be reported as complete before it is, and the staging memory must be valid and used
/// for nothing else until this is dropped.
pub unsafe trait GpuMemory: Send {
    /// [`STAGING_BYTES`] of pinned host memory, allocated beforehand. Asked for once.
    fn staging(&mut self) -> *mut u8;

    /// Starts a copy, and gives a token for [`GpuMemory::copy_done`]. One side at least is GPU
    /// memory, perhaps a neighbour's; a host side always lies in the staging memory. Copies may run
    /// in any order, and must run even while a kernel fills the GPU. One from the host has two
    /// bytes at least.
    ///
    /// # Safety
    /// Both ranges are valid until the copy is done.
    unsafe fn copy(&mut self, to: Local, from: Local, len: usize) -> Result<u64>;

    /// Whether that copy is complete and visible. Each token is asked for until it has given `true`.
    fn copy_done(&mut self, token: u64) -> Result<bool>;

    /// Queues as many of `ops` as there is room for, from the first on, and gives their number.
    ///
    /// # Safety
    /// Their addresses are valid GPU memory.
    unsafe fn execute(&mut self, ops: &[GpuOp]) -> Result<usize>;

    /// How many of all the operations ever queued are complete and visible, counting from the first
    /// up to one that is not. Appends to `fetched`, in order, the old value of each that fetches
    /// and was not counted before. It is called on every poll while any is under way, so it is the
    /// place to launch a kernel that executes them.
    fn executed(&mut self, fetched: &mut Vec<u64>) -> Result<u64>;
}
