//! One AMD GPU: its memory outside the heap, and blocking copies.

use std::os::fd::{FromRawFd, OwnedFd};
use std::sync::atomic::{AtomicBool, Ordering};

use oxshmem_core::backing::Backing;
use oxshmem_core::{Result, error};
use parking_lot::Mutex;

use super::engines::{BlockingCopier, EngineCopier, Engines};
use super::hsa::HsaGpu;
use super::rocm::Rocm;
use super::sys::*;
use super::{backing, vmem};
use crate::backend::{Backend, Driver, Gpu, Mapped};
use crate::calls::Raw;
use crate::copier::Copier;
use crate::info::{DmaBuf, PointerInfo, PointerKind};
use crate::library::call;
use crate::ranges::{CHUNKS, Ranges};

/// The host memory that we have registered. A kernel driver with SVM keeps no record of it.
static REGISTERED: Ranges = Ranges::new();

static FIRST_OPENED: AtomicBool = AtomicBool::new(false);

/// Whether we have used GPU 0 ourselves, after which its being in use says nothing of the program.
pub(super) fn first_opened() -> bool {
    FIRST_OPENED.load(Ordering::Relaxed)
}

pub(super) struct Device {
    rocm: &'static Rocm,
    agent: &'static HsaGpu,
    ordinal: usize,
    /// Those that no thread is using. Each thread takes its own, so that the proxy never waits for a
    /// copy of the program's.
    idle_copiers: Mutex<Vec<BlockingCopier>>,
}

impl Device {
    pub fn open(rocm: &'static Rocm, ordinal: usize) -> Self {
        FIRST_OPENED.fetch_or(ordinal == 0, Ordering::Relaxed);
        Self { rocm, agent: &rocm.hsa.gpus[ordinal], ordinal, idle_copiers: Mutex::default() }
    }

    fn engines(&self) -> Engines {
        Engines { hsa: &self.rocm.hsa, gpu: self.agent }
    }

    /// Runs a blocking copy or fill, after all that `stream` holds.
    ///
    /// # Safety
    /// The stream is live.
    unsafe fn after(
        &self,
        stream: Option<Raw>,
        work: impl FnOnce(&mut BlockingCopier) -> Result<()>,
    ) -> Result<()> {
        let (rocm, mut capturing) = (self.rocm, 0);
        if let Some(stream) = stream {
            // SAFETY: the caller vouches for the stream, and the pointer is to a local.
            unsafe { call!(rocm, rocm.calls.capture_status, stream, &mut capturing) }?;
            if capturing != 0 {
                return Err(error!(Unavailable, "on AMD a graph cannot hold a copy; use a kernel"));
            }
            // SAFETY: as above.
            unsafe { call!(rocm, rocm.calls.stream_synchronize, stream) }?;
        }
        let idle = self.idle_copiers.lock().pop();
        let mut copier = idle.map_or_else(|| BlockingCopier::new(self.engines()), Ok)?;
        work(&mut copier).map(|()| self.idle_copiers.lock().push(copier))
    }
}

impl Backend for Device {
    fn context(&self) -> Raw {
        self.ordinal
    }

    fn backing(&self, gpu: &Gpu, cpu_access: bool) -> Result<Box<dyn Backing>> {
        Ok(Box::new(backing::Heap::new(self.rocm, self.agent, gpu, cpu_access)?))
    }

    fn alloc_coherent(&self, bytes: usize) -> Result<usize> {
        self.agent.heap_pool()?;
        let (rocm, mut address, flags) = (self.rocm, 0, hipDeviceMallocFinegrained);
        // SAFETY: the pointer is to a local.
        unsafe { call!(rocm, rocm.hip.alloc_with_flags, &mut address, bytes, flags) }?;
        Ok(address)
    }

    fn alloc_pinned(&self, bytes: usize) -> Result<Mapped> {
        let (host, free) =
            self.rocm.hsa.allocate(self.agent.host_pool, bytes, &[self.agent.agent])?;
        free.cancel();
        Ok(Mapped { host, device: host })
    }

    unsafe fn free_pinned(&self, host: usize) -> Result<()> {
        let rocm = self.rocm;
        // SAFETY: the caller owns the allocation. HSA would not wait for work that still uses it.
        unsafe {
            call!(rocm, rocm.calls.synchronize).and(call!(rocm.hsa, rocm.hsa.calls.free, host))
        }
    }

    /// Plain `hsa_amd_memory_lock` would make the memory coarse-grained.
    unsafe fn register(&self, host: usize, bytes: usize) -> Result<usize> {
        let (hsa, gpu, mut device) = (&self.rocm.hsa, self.agent, 0);
        // SAFETY: the caller vouches for the range, and the other pointers are to a field and a local.
        unsafe {
            call!(hsa, hsa.calls.lock, host, bytes, &gpu.agent, 1, gpu.host_pool, 0, &mut device)?;
        }
        REGISTERED.insert_pinned(host, bytes, device);
        Ok(device)
    }

    unsafe fn deregister(&self, host: usize) -> Result<()> {
        REGISTERED.remove(host);
        // SAFETY: the caller owns the registration.
        unsafe { call!(self.rocm.hsa, self.rocm.hsa.calls.unlock, host) }
    }

    fn pointer_info(&self, address: usize) -> Result<Option<PointerInfo>> {
        if let Some(registered) = REGISTERED.find(address) {
            return Ok(Some(registered));
        }
        let Rocm { hsa, gpus, .. } = self.rocm;
        Ok(hsa.pointer_info(address)?.map(|info| {
            let gpu = hsa.gpu_holding(&info);
            let kind = match gpu {
                Some(_) => PointerKind::Device,
                None if info.kind == POINTER_TYPE_RESERVED => PointerKind::Managed,
                None => PointerKind::Pinned,
            };
            let by_host = gpu.is_none() && address.wrapping_sub(info.host_base) < info.bytes;
            let base = if by_host { info.host_base } else { info.agent_base };
            PointerInfo {
                kind,
                owner: gpu.filter(|ordinal| *ordinal < gpus.len()),
                base,
                bytes: info.bytes,
                device_base: if kind == PointerKind::Managed { base } else { info.agent_base },
            }
        }))
    }

    fn export_dmabuf(&self, address: usize, bytes: usize) -> Result<DmaBuf> {
        let hsa = &self.rocm.hsa;
        if let Some(chunk) = CHUNKS.find(address).filter(|_| self.rocm.virtual_heap) {
            let offset = (address - chunk.base) as u64;
            return Ok(DmaBuf { fd: vmem::Vmem::new(hsa)?.export(chunk.base)?, offset });
        }
        let (export, mut fd, mut offset) = (self.rocm.dmabuf()?, -1, 0);
        // SAFETY: the pointers are to locals, and the new descriptor is ours.
        unsafe {
            call!(hsa, export, address, bytes, &mut fd, &mut offset)?;
            Ok(DmaBuf { fd: OwnedFd::from_raw_fd(fd), offset })
        }
    }

    fn copier(&self, _: &Gpu) -> Result<Box<dyn Copier>> {
        Ok(Box::new(EngineCopier::new(self.engines())))
    }

    unsafe fn copy(&self, to: usize, from: usize, bytes: usize, stream: Option<Raw>) -> Result<()> {
        // SAFETY: the caller vouches for the ranges and the stream.
        unsafe { self.after(stream, |copier| copier.copy(to, from, bytes)) }
    }

    unsafe fn fill(&self, to: usize, byte: u8, bytes: usize, stream: Option<Raw>) -> Result<()> {
        // SAFETY: the caller vouches for the range and the stream.
        unsafe { self.after(stream, |copier| copier.fill(to, byte, bytes)) }
    }

    /// HIP loads a module whole.
    unsafe fn preload(&self, _: Raw) -> Result<()> {
        Ok(())
    }

    /// An AMD block may take all the shared memory without asking.
    unsafe fn allow_shared(&self, _: Raw, _: u32) -> Result<()> {
        Ok(())
    }
}
