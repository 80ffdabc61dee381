//! Memory outside the heaps that a GPU holds or can reach.

use std::ffi::c_int;

use oxshmem::gpu::PointerKind;
use oxshmem::{MemoryKind, Result};
use oxshmem_core::error;

use super::open::{device, open_for_one};
use crate::call::Call;
use crate::entries;
use crate::state::job::Job;

/// Whether `pointer` lies in GPU memory, which the CPU must not load.
#[inline(always)]
pub fn is_device_memory(job: &Job, pointer: *const u8) -> bool {
    #[cold]
    fn ask(job: &Job, pointer: *const u8) -> bool {
        if let Some((segment, _)) = job.locate(pointer) {
            return segment.kind() == MemoryKind::Gpu;
        }
        let info = job.rt.gpu().and_then(|gpu| gpu.device.pointer_info(pointer.addr()).ok()?);
        info.is_some_and(|info| info.kind == PointerKind::Device)
    }
    job.rt.gpu().is_some() && ask(job, pointer)
}

/// Copies host memory to the caller's, which may be on the GPU.
///
/// # Safety
/// Both ranges are valid for `len` bytes.
pub unsafe fn store(job: &Job, to: *mut u8, from: *const u8, len: usize) -> Result<()> {
    // SAFETY: the caller vouches for both ranges.
    unsafe {
        match job.rt.gpu().filter(|_| is_device_memory(job, to)) {
            Some(gpu) => return gpu.device.copy(to.addr(), from.addr(), len),
            None => to.copy_from(from, len),
        }
    }
    Ok(())
}

/// Where kernels find `pointer`; `None` for host memory that is not pinned.
#[inline]
pub fn address_in_kernels(job: &Job, pointer: *const u8) -> Result<Option<usize>> {
    let address = pointer.expose_provenance();
    if job.locate(pointer).is_some_and(|(segment, _)| segment.kind() == MemoryKind::Gpu) {
        return Ok(Some(address));
    }
    let info = device(job).pointer_info(address)?;
    Ok(info.map(|info| info.device_base.wrapping_add(address.wrapping_sub(info.base))))
}

fn register(job: &Job, pointer: *mut u8, size: usize) -> Result<()> {
    let (start, buffers) = (pointer.addr(), &mut *job.gpu.buffers.lock());
    let Some(end) = start.checked_add(size).filter(|_| start != 0 && size != 0) else {
        return Err(error!(InvalidArgument, "cannot register {size} bytes at {pointer:p}"));
    };
    if let Some((other, _)) = buffers.range(..end).next_back().filter(|(_, (end, _))| *end > start)
    {
        return Err(error!(
            InvalidArgument,
            "{size} bytes at {pointer:p} overlap the buffer at {other:#x}: unregister that first"
        ));
    }
    // SAFETY: the program keeps a buffer until it has unregistered it.
    let pin = || unsafe { device(job).register(pointer, size) };
    let pinned = address_in_kernels(job, pointer)?.is_none().then(pin).transpose()?;
    buffers.insert(start, (end, pinned));
    Ok(())
}

entries! {
    fn oxs_gpu_buffer_register(address: *mut u8, size: usize, call: &Call) -> c_int {
        call.status(register(open_for_one(call), address, size))
    }

    fn oxs_gpu_buffer_unregister(address: *mut u8, call: &Call) -> c_int {
        let buffers = &mut *call.job().gpu.buffers.lock();
        if address.is_null() {
            buffers.clear();
            return 0;
        }
        let unknown = || error!(InvalidArgument, "no registered buffer starts at {address:p}");
        call.status(buffers.remove(&address.addr()).map(drop).ok_or_else(unknown))
    }
}
