//! Copies and fills on HSA's copy engines.
//!
//! None goes through HIP. HIP takes memory that HSA allocated for host memory, and copies it with the
//! CPU. Its streams also share a few hardware queues, any of which a waiting kernel can hold.

use oxshmem_core::{Result, error};

use super::hsa::{Hsa, HsaGpu, Undo};
use super::sys::*;
use crate::copier::{Copier, Direction, Tokens};
use crate::library::call;
use crate::ranges::CHUNKS;

/// From 1 MiB on, HSA copies within one GPU by a kernel, which cannot start while the GPU is full.
const LONGEST_ENGINE_COPY: usize = (1 << 20) - 256;
const STAGING_BYTES: usize = 1 << 20;

/// One GPU's engines.
#[derive(Clone, Copy)]
pub(super) struct Engines {
    pub hsa: &'static Hsa,
    pub gpu: &'static HsaGpu,
}

impl Engines {
    /// The agent whose memory holds `address`; `None` for memory that the CPU can load, managed
    /// memory included.
    fn owner(self, address: usize) -> Result<Option<Agent>> {
        if let Some(chunk) = CHUNKS.find(address) {
            return Ok(Some(chunk.owner.map_or(self.gpu.agent, |gpu| self.hsa.gpus[gpu].agent)));
        }
        let info = self.hsa.pointer_info(address)?;
        match info.and_then(|info| self.hsa.gpu_holding(&info)).map(|gpu| &self.hsa.gpus[gpu]) {
            Some(other) if other.agent != self.gpu.agent => Err(error!(
                InvalidArgument,
                "{address:#x} is on the GPU at {}; allocate it on this PE's, at {}",
                other.pci,
                self.gpu.pci
            )),
            owner => Ok(owner.map(|gpu| gpu.agent)),
        }
    }

    /// The agents to name as the destination and the source. HSA takes them only to choose an engine:
    /// one of the source's, if that is a GPU, and of the kind that suits the link between the two. Only
    /// this GPU has access to both ends, so it is named as the source even when it reads a neighbour.
    fn agents(self, direction: Direction, to: usize, from: usize) -> Result<[Agent; 2]> {
        let HsaGpu { agent: mine, cpu, .. } = *self.gpu;
        let owner = |address| self.owner(address).map(|owner| owner.unwrap_or(mine));
        Ok(match direction {
            Direction::ToHost => owner(from).map(|_| [cpu, mine])?,
            Direction::FromHost => owner(to).map(|_| [mine, cpu])?,
            Direction::BetweenGpus => match [owner(to)?, owner(from)?] {
                [to, from] if to == mine => [from, mine],
                [to, _] => [to, mine],
            },
        })
    }
}

/// A completion signal, and the copy that it tracks. The copy goes piece by piece, since one call
/// cannot span two chunks.
struct Transfer {
    engines: Engines,
    signal: u64,
    agents: [Agent; 2],
    to: usize,
    from: usize,
    /// Bytes that no engine has been given yet.
    left: usize,
    longest_piece: usize,
}

impl Transfer {
    fn new(engines: Engines) -> Result<Self> {
        let (hsa, mut signal) = (engines.hsa, 0);
        // SAFETY: the pointer is to a local, and no consumers are named.
        unsafe { call!(hsa, hsa.calls.signal_create, 0, 0, std::ptr::null(), &mut signal) }?;
        Ok(Self { engines, signal, agents: [0; 2], to: 0, from: 0, left: 0, longest_piece: 0 })
    }

    /// # Safety
    /// As for [`Copier::start`], and the transfer is idle.
    unsafe fn start(
        &mut self,
        direction: Direction,
        (to, from, bytes): (usize, usize, usize),
        beside_kernels: bool,
    ) -> Result<()> {
        self.agents = self.engines.agents(direction, to, from)?;
        let avoids_kernel = beside_kernels && self.agents[0] == self.agents[1];
        self.longest_piece = if avoids_kernel { LONGEST_ENGINE_COPY } else { usize::MAX };
        (self.to, self.from, self.left) = (to, from, bytes);
        self.next_piece()
    }

    fn next_piece(&mut self) -> Result<()> {
        let Self { engines: Engines { hsa, .. }, signal, agents, to, from, .. } = *self;
        let room = |at| CHUNKS.find(at).map_or(usize::MAX, |chunk| chunk.base + chunk.bytes - at);
        let bytes = self.left.min(self.longest_piece).min(room(to)).min(room(from));
        let ([to_agent, from_agent], none) = (agents, std::ptr::null());
        // SAFETY: the signal is ours, and `start` was promised both ranges.
        unsafe {
            (hsa.signal_store.function)(signal, 1);
            call!(hsa, hsa.calls.copy, to, to_agent, from, from_agent, bytes, 0, none, signal)
                .inspect_err(|_| (hsa.signal_store.function)(signal, 0))?;
        }
        (self.to, self.from, self.left) = (to + bytes, from + bytes, self.left - bytes);
        Ok(())
    }

    /// 1 while a piece is under way, then 0, or less if it failed.
    fn signal_value(&self) -> i64 {
        // SAFETY: the signal is ours.
        unsafe { (self.engines.hsa.signal_load.function)(self.signal) }
    }

    fn is_done(&mut self) -> Result<bool> {
        match self.signal_value() {
            1.. => Ok(false),
            0 if self.left == 0 => Ok(true),
            0 => self.next_piece().map(|()| false),
            _ => Err(error!(Gpu, "{} did not complete", self.engines.hsa.calls.copy.name)),
        }
    }

    /// # Safety
    /// As for [`Transfer::start`].
    unsafe fn run(&mut self, direction: Direction, ranges: (usize, usize, usize)) -> Result<()> {
        // SAFETY: passed on to the caller.
        unsafe { self.start(direction, ranges, false) }?;
        while !self.is_done()? {
            std::thread::yield_now();
        }
        Ok(())
    }
}

impl Drop for Transfer {
    fn drop(&mut self) {
        while self.signal_value() > 0 {
            std::thread::yield_now();
        }
        // SAFETY: the signal is ours, and no copy uses it.
        unsafe { (self.engines.hsa.calls.signal_destroy.function)(self.signal) };
    }
}

pub(super) struct EngineCopier {
    engines: Engines,
    transfers: Tokens<Transfer>,
}

impl EngineCopier {
    pub fn new(engines: Engines) -> Self {
        Self { engines, transfers: Tokens::new() }
    }
}

impl Copier for EngineCopier {
    unsafe fn start(
        &mut self,
        direction: Direction,
        to: usize,
        from: usize,
        bytes: usize,
    ) -> Result<usize> {
        let token = self.transfers.take(|| Transfer::new(self.engines))?;
        // SAFETY: passed on to the caller; the token was idle.
        unsafe { self.transfers.all[token].start(direction, (to, from, bytes), true) }?;
        Ok(token)
    }

    fn is_done(&mut self, token: usize) -> Result<bool> {
        self.transfers.poll(token, Transfer::is_done)
    }
}

/// Blocking copies and fills, for one thread at a time. Host memory passes through a pinned buffer,
/// which costs less than pinning it for each copy.
pub(super) struct BlockingCopier {
    transfer: Transfer,
    staging: usize,
    _free: Undo<'static>,
}

impl BlockingCopier {
    pub fn new(engines @ Engines { hsa, gpu }: Engines) -> Result<Self> {
        let (staging, _free) = hsa.allocate(gpu.host_pool, STAGING_BYTES, &[gpu.agent])?;
        Ok(Self { transfer: Transfer::new(engines)?, staging, _free })
    }

    /// # Safety
    /// Both ranges are valid, not empty, and apart.
    pub unsafe fn copy(&mut self, to: usize, from: usize, bytes: usize) -> Result<()> {
        let Self { transfer, staging, .. } = self;
        let on_gpu = |address| transfer.engines.owner(address).map(|owner| owner.is_some());
        let (to_gpu, from_gpu) = (on_gpu(to)?, on_gpu(from)?);
        let pointer = std::ptr::with_exposed_provenance_mut::<u8>;
        // SAFETY: the caller vouches for both ranges, and each piece fits the staging buffer.
        unsafe {
            if to_gpu && from_gpu {
                return transfer.run(Direction::BetweenGpus, (to, from, bytes));
            }
            for at in (0..bytes).step_by(STAGING_BYTES) {
                let (to, from, bytes) = (to + at, from + at, STAGING_BYTES.min(bytes - at));
                if from_gpu {
                    transfer.run(Direction::ToHost, (*staging, from, bytes))?;
                } else {
                    oxshmem_core::copy::copy(pointer(*staging), pointer(from), bytes);
                }
                if to_gpu {
                    transfer.run(Direction::FromHost, (to, *staging, bytes))?;
                } else {
                    oxshmem_core::copy::copy(pointer(to), pointer(*staging), bytes);
                }
            }
        }
        Ok(())
    }

    /// HSA's own fill does not know virtual memory, so this uploads a start and keeps doubling it.
    ///
    /// # Safety
    /// The range is valid, and not empty.
    pub unsafe fn fill(&mut self, to: usize, byte: u8, bytes: usize) -> Result<()> {
        if self.transfer.engines.owner(to)?.is_none() {
            // SAFETY: the caller vouches for the range, which the CPU can store to.
            unsafe { std::ptr::with_exposed_provenance_mut::<u8>(to).write_bytes(byte, bytes) };
            return Ok(());
        }
        let mut done = bytes.min(STAGING_BYTES);
        // SAFETY: the staging buffer is ours, and all else lies in the caller's range.
        unsafe {
            std::ptr::with_exposed_provenance_mut::<u8>(self.staging).write_bytes(byte, done);
            self.transfer.run(Direction::FromHost, (to, self.staging, done))?;
            while done < bytes {
                let more = done.min(bytes - done);
                self.transfer.run(Direction::BetweenGpus, (to + done, to, more))?;
                done += more;
            }
        }
        Ok(())
    }
}
