//! One NVIDIA GPU's primary context, and its memory outside the heap.

use std::ffi::c_int;
use std::os::fd::{FromRawFd, OwnedFd};

use oxshmem_core::backing::Backing;
use oxshmem_core::{Result, error};

use super::copier::StreamCopier;
use super::driver::Cuda;
use super::sys::*;
use crate::backend::{Backend, Driver, Entered, Mapped};
use crate::calls::Raw;
use crate::copier::Copier;
use crate::library::call;
use crate::stream::Priority;
use crate::{DmaBuf, Gpu, PointerInfo, PointerKind};

pub(super) struct Device {
    cuda: &'static Cuda,
    device: c_int,
    context: Raw,
    /// For blocking copies, which on the default stream would wait for running kernels.
    stream: Option<Raw>,
}

impl Device {
    pub fn open(cuda: &'static Cuda, device: c_int) -> Result<Self> {
        let mut context = 0;
        // SAFETY: the pointer is to a local.
        unsafe { call!(cuda, cuda.driver.retain_context, &mut context, device) }?;
        let mut opened = Self { cuda, device, context, stream: None };
        opened.stream = Some(Entered::new(cuda, context)?.create_stream(Priority::High)?);
        Ok(opened)
    }

    /// Queues work on `stream`; without one, on our own, and waits for it.
    fn queue(&self, stream: Option<Raw>, work: impl FnOnce(Raw) -> Result<()>) -> Result<()> {
        let (cuda, on) = (self.cuda, stream.or(self.stream).expect("an open GPU has its stream"));
        work(on)?;
        if stream.is_none() {
            // SAFETY: the stream lives as long as `self`.
            unsafe { call!(cuda, cuda.calls.stream_synchronize, on) }?;
        }
        Ok(())
    }

    /// The kernels' address of memory that was just pinned, or else undoes the pinning.
    fn device_pointer(&self, host: usize, undo: impl FnOnce() -> Result<()>) -> Result<usize> {
        let (cuda, mut device) = (self.cuda, 0);
        // SAFETY: the pointer is to a local.
        let found = unsafe { call!(cuda, cuda.driver.device_pointer, &mut device, host, 0) };
        found.map(|()| device).inspect_err(|_| drop(undo()))
    }
}

impl Drop for Device {
    fn drop(&mut self) {
        let cuda = self.cuda;
        if let Some(stream) = self.stream {
            let _on = Entered::new(cuda, self.context);
            // SAFETY: the stream is ours.
            let _ = unsafe { call!(cuda, cuda.calls.stream_destroy, stream) };
        }
        // A thread that has made the context current goes on using it, as it would the context of
        // the CUDA runtime, which is never released either.
        if cuda.current() != Ok(self.context) {
            // SAFETY: this undoes the one retain in `open`.
            let _ = unsafe { call!(cuda, cuda.driver.release_context, self.device) };
        }
    }
}

impl Backend for Device {
    fn context(&self) -> Raw {
        self.context
    }

    fn backing(&self, gpu: &Gpu, _: bool) -> Result<Box<dyn Backing>> {
        Ok(Box::new(super::backing::VirtualMemory::new(self.cuda, gpu)?))
    }

    fn alloc_coherent(&self, bytes: usize) -> Result<usize> {
        let (cuda, mut address) = (self.cuda, 0);
        // SAFETY: the pointer is to a local.
        unsafe { call!(cuda, cuda.calls.alloc, &mut address, bytes) }.map(|()| address)
    }

    fn alloc_pinned(&self, bytes: usize) -> Result<Mapped> {
        let (cuda, mut host) = (self.cuda, 0);
        let flags = CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP;
        // SAFETY: the pointer is to a local, and what is freed was just allocated.
        unsafe {
            call!(cuda, cuda.driver.alloc_pinned, &mut host, bytes, flags)?;
            Ok(Mapped { host, device: self.device_pointer(host, || self.free_pinned(host))? })
        }
    }

    unsafe fn free_pinned(&self, host: usize) -> Result<()> {
        // SAFETY: the caller owns the allocation.
        unsafe { call!(self.cuda, self.cuda.driver.free_pinned, host) }
    }

    unsafe fn register(&self, host: usize, bytes: usize) -> Result<usize> {
        let flags = CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP;
        // SAFETY: the caller vouches for the range.
        unsafe {
            call!(self.cuda, self.cuda.driver.register, host, bytes, flags)?;
            self.device_pointer(host, || self.deregister(host))
        }
    }

    unsafe fn deregister(&self, host: usize) -> Result<()> {
        // SAFETY: the caller owns the registration.
        unsafe { call!(self.cuda, self.cuda.driver.deregister, host) }
    }

    fn pointer_info(&self, address: usize) -> Result<Option<PointerInfo>> {
        let attributes = [
            CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
            CU_POINTER_ATTRIBUTE_IS_MANAGED,
            CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
            CU_POINTER_ATTRIBUTE_DEVICE_POINTER,
            CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
            CU_POINTER_ATTRIBUTE_RANGE_SIZE,
        ];
        // The driver exists only for little-endian machines, so narrower values land right.
        let mut values = [0usize; 6];
        let (cuda, pointers) = (self.cuda, values.each_mut().map(std::ptr::from_mut));
        let (attributes, pointers) = (attributes.as_ptr(), pointers.as_ptr());
        // SAFETY: there are six attributes, and a word for each.
        unsafe { call!(cuda, cuda.driver.pointer_attributes, 6, attributes, pointers, address) }?;
        let [memory, managed, ordinal, device, base, bytes] = values;
        let kind = match memory {
            0 => return Ok(None),
            _ if managed != 0 => PointerKind::Managed,
            CU_MEMORYTYPE_HOST => PointerKind::Pinned,
            _ => PointerKind::Device,
        };
        let owner = (kind == PointerKind::Device).then_some(ordinal);
        let device_base = device.wrapping_sub(address.wrapping_sub(base));
        Ok(Some(PointerInfo { kind, owner, base, bytes, device_base }))
    }

    fn export_dmabuf(&self, address: usize, bytes: usize) -> Result<DmaBuf> {
        let cuda = self.cuda;
        let offered = cuda.supports(CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED, self.device);
        let export = cuda.driver.export_range.filter(|_| offered).ok_or_else(|| {
            error!(Unavailable, "dma-buf export needs NVIDIA's open kernel driver, 515 or later")
        })?;
        let page = rustix::param::page_size();
        let (offset, mut fd) = (address % page, -1);
        let (start, bytes) = (address - offset, (offset + bytes).next_multiple_of(page));
        // SAFETY: the pointer is to a local, and the new descriptor is ours.
        unsafe {
            call!(cuda, export, &mut fd, start, bytes, CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD, 0)?;
            Ok(DmaBuf { fd: OwnedFd::from_raw_fd(fd), offset: offset as u64 })
        }
    }

    fn copier(&self, gpu: &Gpu) -> Result<Box<dyn Copier>> {
        Ok(Box::new(StreamCopier::new(self.cuda, gpu)?))
    }

    unsafe fn copy(&self, to: usize, from: usize, bytes: usize, stream: Option<Raw>) -> Result<()> {
        let cuda = self.cuda;
        // SAFETY: the caller vouches for the ranges and the stream.
        self.queue(stream, |on| unsafe { call!(cuda, cuda.driver.copy, to, from, bytes, on) })
    }

    unsafe fn fill(&self, to: usize, byte: u8, bytes: usize, stream: Option<Raw>) -> Result<()> {
        let cuda = self.cuda;
        // SAFETY: the caller vouches for the range and the stream.
        self.queue(stream, |on| unsafe { call!(cuda, cuda.driver.fill, to, byte, bytes, on) })
    }

    unsafe fn preload(&self, module: Raw) -> Result<()> {
        let (cuda, driver, mut count) = (self.cuda, &self.cuda.driver, 0);
        let (Some(function_count), Some(enumerate), Some(load)) =
            (driver.function_count, driver.functions, driver.load_function)
        else {
            return Ok(());
        };
        // SAFETY: the caller vouches for the module, and the list has room for `count` functions.
        unsafe {
            call!(cuda, function_count, &mut count, module)?;
            let mut functions = vec![0; count as usize];
            if count > 0 {
                call!(cuda, enumerate, functions.as_mut_ptr(), count, module)?;
            }
            functions.into_iter().try_for_each(|function| call!(cuda, load, function))
        }
    }

    unsafe fn library_module(&self, library: Raw) -> Result<Raw> {
        let (cuda, mut module) = (self.cuda, 0);
        let find = cuda.driver.library_module;
        let find = find.ok_or_else(|| error!(Unavailable, "a CUlibrary needs CUDA 12 or later"))?;
        // SAFETY: the caller vouches for the library, and the pointer is to a local.
        unsafe { call!(cuda, find, &mut module, library) }.map(|()| module)
    }

    fn complete_synchronous_copies(&self) -> Result<()> {
        let (cuda, mut flags) = (self.cuda, 0);
        let (Some(get), Some(set)) = (cuda.driver.context_flags, cuda.driver.set_context_flags)
        else {
            return Ok(());
        };
        // SAFETY: the pointer is to a local.
        unsafe {
            call!(cuda, get, &mut flags)?;
            call!(cuda, set, flags | CU_CTX_SYNC_MEMOPS)
        }
    }

    unsafe fn allow_shared(&self, function: Raw, bytes: u32) -> Result<()> {
        let (cuda, bytes, mut allowed) = (self.cuda, bytes.cast_signed(), 0);
        let attribute = CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
        // SAFETY: the caller vouches for the function, and the pointer is to a local.
        unsafe {
            call!(cuda, cuda.driver.function_attribute, &mut allowed, attribute, function)?;
            if bytes > allowed {
                call!(cuda, cuda.driver.set_function_attribute, function, attribute, bytes)?;
            }
        }
        Ok(())
    }
}
