//! One AMD GPU: its memory outside the heap, and copies on its streams.

use std::ffi::c_void;
use std::os::fd::{FromRawFd, OwnedFd};
use std::sync::atomic::{AtomicBool, Ordering};

use oxshmem_core::backing::Backing;
use oxshmem_core::{Result, error};

use super::hsa::HsaGpu;
use super::sys::*;
use super::{Rocm, backing, vmem};
use crate::backend::{Backend, Mapped, Runtime};
use crate::calls::Raw;
use crate::library::call;
use crate::memory::CHUNKS;
use crate::{DmaBuf, Gpu, PointerInfo, PointerKind};

static FIRST_OPENED: AtomicBool = AtomicBool::new(false);

/// Whether we have used GPU 0 ourselves, after which its being in use says nothing of the program.
pub(super) fn first_opened() -> bool {
    FIRST_OPENED.load(Ordering::Relaxed)
}

#[derive(Clone, Copy)]
pub(super) struct Device {
    pub rocm: &'static Rocm,
    pub agent: &'static HsaGpu,
    pub ordinal: usize,
}

type Work = Box<dyn FnOnce(u32) + Send>;

/// How many of `bytes` from `address` lie in one allocation. Adjacent chunks count as two.
fn room(address: usize, bytes: usize) -> usize {
    CHUNKS.find(address).map_or(bytes, |chunk| bytes.min(chunk.base + chunk.bytes - address))
}

/// Calls `each` with the offset and the size of pieces that cross no chunk's end at any of `starts`.
fn in_pieces(
    starts: &[usize],
    bytes: usize,
    mut each: impl FnMut(usize, usize) -> Result<()>,
) -> Result<()> {
    let mut done = 0;
    while done < bytes {
        let piece = starts.iter().fold(bytes - done, |piece, start| room(start + done, piece));
        each(done, piece)?;
        done += piece;
    }
    Ok(())
}

impl Device {
    pub fn open(rocm: &'static Rocm, ordinal: usize) -> Self {
        FIRST_OPENED.fetch_or(ordinal == 0, Ordering::Relaxed);
        let agent = rocm.hsa.gpu_at(&rocm.gpus[ordinal].pci).expect("discovery matched it");
        Self { rocm, agent, ordinal }
    }

    /// Whether work on these ranges goes to HSA's copy engines, and not to HIP.
    ///
    /// HIP learns of HSA's memory by asking for pointer information. That fails for virtual memory.
    /// It also makes pinned memory look like a GPU's, so HIP would copy between that and the heap
    /// with a kernel, which cannot start while a waiting kernel fills the card.
    ///
    /// # Safety
    /// The stream is live.
    unsafe fn needs_engines(&self, ends: &[usize], stream: Raw) -> Result<bool> {
        let (rocm, mut capturing) = (self.rocm, 0);
        let in_heap = |end: &usize| CHUNKS.find(*end).is_some();
        if !ends.iter().any(in_heap) {
            return Ok(false);
        }
        let mut needs = rocm.virtual_heap;
        for &end in ends.iter().filter(|end| !in_heap(end)) {
            needs |= self.pointer_info(end)?.is_none_or(|info| info.kind != PointerKind::Device);
        }
        // SAFETY: the caller vouches for the stream, and the pointer is to a local.
        unsafe { call!(rocm, rocm.calls.capture_status, stream, &mut capturing) }?;
        if capturing != 0 && rocm.virtual_heap {
            let fix = "use a kernel, or OXSHMEM_AMD_HEAP=ipc";
            return Err(error!(Unavailable, "a graph cannot hold a copy of virtual memory; {fix}"));
        }
        Ok(needs && capturing == 0)
    }

    /// Runs `work` on the host at its turn in `stream`.
    ///
    /// # Safety
    /// The stream is live, and is not capturing.
    unsafe fn in_turn(
        &self,
        stream: Raw,
        work: impl FnOnce() -> Result<()> + Send + 'static,
    ) -> Result<()> {
        unsafe extern "C" fn run(_: Raw, status: u32, work: *mut c_void) {
            // SAFETY: this is the box below, and HIP calls back once.
            unsafe { Box::from_raw(work.cast::<Work>())(status) };
        }
        let rocm = self.rocm;
        let work: Work = Box::new(move |status| {
            if let Err(why) = rocm.check("earlier work in the stream", status).and_then(|()| work())
            {
                let _ = rocm.fault.set(why);
            }
        });
        let (work, callback) = (Box::into_raw(Box::new(work)), rocm.hip.callback);
        // SAFETY: the callback frees the box, unless it was refused.
        unsafe {
            let status = (callback.function)(stream, run, work.cast(), 0);
            if status != 0 {
                drop(Box::from_raw(work));
            }
            rocm.check(callback.name, status)
        }
    }
}

impl Backend for Device {
    fn context(&self) -> Raw {
        self.ordinal
    }

    fn backing(&self, gpu: &Gpu) -> Result<Box<dyn Backing>> {
        Ok(Box::new(backing::Heap::new(*self, gpu)?))
    }

    fn alloc_coherent(&self, bytes: usize) -> Result<usize> {
        backing::heap_pool(self.agent)?;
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

    unsafe fn register(&self, host: usize, bytes: usize) -> Result<usize> {
        // SAFETY: the caller vouches for the range.
        let (device, unlock) = unsafe { self.rocm.hsa.lock(self.agent, host, bytes) }?;
        unlock.cancel();
        Ok(device)
    }

    unsafe fn deregister(&self, host: usize) -> Result<()> {
        // SAFETY: the caller owns the registration.
        unsafe { call!(self.rocm.hsa, self.rocm.hsa.calls.unlock, host) }
    }

    fn pointer_info(&self, address: usize) -> Result<Option<PointerInfo>> {
        let rocm = self.rocm;
        Ok(rocm.hsa.pointer_info(address)?.map(|info| {
            let locked = info.kind == HSA_EXT_POINTER_TYPE_LOCKED;
            let gpu = rocm.hsa.gpus.iter().find(|gpu| gpu.agent == info.owner && !locked);
            let by_host = locked && address.wrapping_sub(info.host_base) < info.bytes;
            PointerInfo {
                kind: if gpu.is_some() { PointerKind::Device } else { PointerKind::Pinned },
                owner: gpu.and_then(|gpu| rocm.ordinal_at(&gpu.pci)),
                base: if by_host { info.host_base } else { info.agent_base },
                bytes: info.bytes,
                device_base: info.agent_base,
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

    unsafe fn copy(&self, to: usize, from: usize, bytes: usize, stream: Raw) -> Result<()> {
        let Self { rocm, agent, .. } = *self;
        in_pieces(&[to, from], bytes, |offset, bytes| {
            let (to, from) = (to + offset, from + offset);
            // SAFETY: the caller vouches for the ranges and the stream.
            unsafe {
                if self.needs_engines(&[to, from], stream)? {
                    self.in_turn(stream, move || rocm.hsa.copy(agent, to, from, bytes))
                } else {
                    call!(rocm, rocm.hip.copy, to, from, bytes, hipMemcpyDefault, stream)
                }
            }
        })
    }

    unsafe fn fill(&self, to: usize, byte: u8, bytes: usize, stream: Raw) -> Result<()> {
        let Self { rocm, agent, .. } = *self;
        in_pieces(&[to], bytes, |offset, bytes| {
            let to = to + offset;
            // HSA's own fill relies on pointer information too, so copy a seed and keep doubling it.
            let by_copies = move || {
                let seed = vec![byte; bytes.min(256 << 10)];
                let (mut from, mut piece, mut done) =
                    (seed.as_ptr().expose_provenance(), seed.len(), 0);
                while piece > 0 {
                    // SAFETY: the source is the seed or what is done, and the rest is the caller's.
                    unsafe { rocm.hsa.copy(agent, to + done, from, piece) }?;
                    done += piece;
                    (from, piece) = (to, done.min(bytes - done));
                }
                Ok(())
            };
            // SAFETY: the caller vouches for the range and the stream.
            unsafe {
                if self.needs_engines(&[to], stream)? {
                    self.in_turn(stream, by_copies)
                } else {
                    call!(rocm, rocm.calls.fill, to, byte, bytes, stream)
                }
            }
        })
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
