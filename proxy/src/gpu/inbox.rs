//! The engine's access to a real GPU's memory: copy engines for bulk data, and an inbox for small
//! stores and atomics.
//!
//! The inbox is a queue in pinned memory, whose entries the GPU must execute itself, since a CPU's
//! atomics are not atomic against a GPU's. Any kernel that waits in a call of ours drains it
//! (`inbox.hpp`). If none does, the proxy launches a short kernel for that.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::{Duration, Instant};

use oxshmem_core::atomic::AtomicOp;
use oxshmem_core::{Result, error};
use oxshmem_device::{Copier, Direction, Gpu, Grid, PinnedBuffer, Priority, kernels};

use super::layout::INBOX_SLOTS;
use super::service_kernel::{ServiceKernel, adopt_thread};
use super::shared::GpuShared;
use crate::protocol::Local;
use crate::transfer::{GpuAction, GpuMemory, GpuOp, STAGING_BYTES};

/// If a waiting kernel drained the inbox last, how long it is given before ours is launched.
const WAITER_TIMEOUT: Duration = Duration::from_micros(30);
/// With more entries than this, our kernel is launched at once: a waiter may be a single thread.
const WAITER_BACKLOG: u64 = 32;
/// Few enough to fit beside a user's block of 1,024 threads, and for one byte to tell apart the
/// phases of the entries that they execute together.
const DRAIN_THREADS: u32 = 256;
/// The bits that an entry has for its address.
const ADDRESS_BITS: u32 = 48;

pub struct DeviceMemory {
    shared: Arc<GpuShared>,
    gpu: Gpu,
    /// Dropped first, since that waits for the copies that use `staging`.
    copier: Box<dyn Copier>,
    staging: PinnedBuffer,
    drain: ServiceKernel,
    /// How many entries have been written to the inbox.
    posted: u64,
    /// How many of those are known to have been executed.
    collected: u64,
    /// The number of the current phase. Each ordered entry starts one, and the entries of a phase
    /// may run in parallel.
    phase: u8,
    /// The numbers of the entries whose old values are still to be collected.
    fetching: VecDeque<u64>,
    /// Since when entries have waited with none being executed.
    waiting_since: Option<Instant>,
}

impl DeviceMemory {
    pub fn new(gpu: &Gpu, shared: Arc<GpuShared>) -> Result<Self> {
        let stream = gpu.stream(Priority::High)?;
        let drain = gpu.load(&kernels::INBOX)?.function("oxshmem_drain")?;
        Ok(Self {
            drain: ServiceKernel::new(drain, stream, Grid::new(1, DRAIN_THREADS), shared.clone())?,
            shared,
            gpu: gpu.clone(),
            copier: gpu.copier()?,
            staging: gpu.alloc_pinned(STAGING_BYTES)?,
            posted: 0,
            collected: 0,
            phase: 0,
            fetching: VecDeque::new(),
            waiting_since: None,
        })
    }
}

// SAFETY: a copy is done when the copier says so, and an entry when the kernel that executed it
// says so after a release. The staging memory is this value's own.
unsafe impl GpuMemory for DeviceMemory {
    fn staging(&mut self) -> *mut u8 {
        self.staging.host().as_ptr()
    }

    unsafe fn copy(&mut self, to: Local, from: Local, len: usize) -> Result<u64> {
        let direction = match (to.is_host(), from.is_host()) {
            (true, _) => Direction::ToHost,
            (_, true) => Direction::FromHost,
            _ => Direction::BetweenGpus,
        };
        adopt_thread(&self.gpu)?;
        let [to, from] = [to, from].map(|end| end.ptr.expose_provenance());
        // SAFETY: the caller's promise; a host side lies in the staging memory.
        unsafe { self.copier.start(direction, to, from, len) }.map(|token| token as u64)
    }

    fn copy_done(&mut self, token: u64) -> Result<bool> {
        adopt_thread(&self.gpu)?;
        self.copier.is_done(token as usize)
    }

    unsafe fn execute(&mut self, ops: &[GpuOp]) -> Result<usize> {
        let pinned = self.shared.pinned();
        let count = ops.len().min(INBOX_SLOTS - 1 - (self.posted - self.collected) as usize);
        let (mut posted, mut phase) = (self.posted, self.phase);
        for &GpuOp { address, action, ordered } in &ops[..count] {
            let slot = posted as usize % INBOX_SLOTS;
            let (op, bytes, fetch, operand) = match action {
                GpuAction::Store { len, value } => (AtomicOp::Set, len, false, value),
                GpuAction::Atomic { amo, fetch } => {
                    if amo.op == AtomicOp::CompareSwap {
                        pinned.comparands[slot].store(amo.comparand, Relaxed);
                    }
                    self.fetching.extend(fetch.then_some(posted));
                    (amo.op, amo.width as u8, fetch, amo.operand)
                }
            };
            if address >> ADDRESS_BITS != 0 {
                return Err(error!(
                    Gpu,
                    "the GPU heap at {address:#x} lies above 2^{ADDRESS_BITS}"
                ));
            }
            phase = phase.wrapping_add(ordered.into());
            let what = op as u8 | (bytes.trailing_zeros() as u8) << 4 | u8::from(fetch) << 6;
            let how = u16::from_le_bytes([what | u8::from(ordered) << 7, phase]);
            let [head, tail] = &pinned.inbox[slot];
            head.store(address as u64 | u64::from(how) << ADDRESS_BITS, Relaxed);
            tail.store(operand, Relaxed);
            posted += 1;
        }
        pinned.inbox[posted as usize % INBOX_SLOTS].iter().for_each(|word| word.store(0, Relaxed));
        (self.posted, self.phase) = (posted, phase);
        pinned.status.posted.store(posted, Release);
        Ok(count)
    }

    fn executed(&mut self, fetched: &mut Vec<u64>) -> Result<u64> {
        let pinned = self.shared.pinned();
        // Read first: once our kernel is seen to have ended, all that it did is seen too.
        let draining = self.drain.is_running(&pinned.drains_ended);
        let word = pinned.drained.0.load(Acquire);
        let (drained, by_waiter) = ((word >> 1).clamp(self.collected, self.posted), word & 1 == 1);
        if std::mem::replace(&mut self.collected, drained) != drained {
            self.waiting_since = None;
        }
        let ready = self.fetching.partition_point(|number| *number < drained);
        let value = |number| pinned.fetched[number as usize % INBOX_SLOTS].load(Relaxed);
        fetched.extend(self.fetching.drain(..ready).map(value));
        let backlog = self.posted - drained;
        if backlog > 0 && !draining {
            let waited = self.waiting_since.get_or_insert_with(Instant::now).elapsed();
            if !by_waiter || backlog > WAITER_BACKLOG || waited > WAITER_TIMEOUT {
                self.drain.launch()?;
            }
        }
        Ok(drained)
    }
}
