//! What each vendor supplies beyond [`Calls`], and [`Gpu`], the handle that holds it. Arguments are
//! checked once, above these traits.

use std::ffi::c_int;
use std::fmt;
use std::sync::Arc;

use oxshmem_core::backing::Backing;
use oxshmem_core::{Error, ErrorKind, Result, error};

use crate::calls::{Calls, OUT_OF_MEMORY, Raw};
use crate::copier::Copier;
use crate::info::{DmaBuf, GpuInfo, PointerInfo, Stall};
use crate::library::{call, text};

/// A vendor's loaded libraries.
pub(crate) trait Driver: Send + Sync {
    fn calls(&self) -> &Calls;

    /// This thread's current context or device.
    fn current(&self) -> Result<Raw>;

    /// Sets what [`Driver::current`] gives.
    fn set_current(&self, context: Raw) -> Result<()>;

    /// Turns the status of one of [`Driver::calls`] into a `Result`.
    fn check(&self, call: &str, status: u32) -> Result<()>;

    /// Starts the runtime, and gives its version and how many GPUs it has, which is not zero.
    fn start(&self) -> Result<(c_int, c_int)> {
        let (calls, mut version, mut count) = (self.calls(), 0, 0);
        // SAFETY: the pointers are to locals.
        unsafe {
            call!(self, calls.init, 0)?;
            call!(self, calls.version, &mut version)?;
            call!(self, calls.device_count, &mut count)?;
        }
        if count > 0 { Ok((version, count)) } else { Err(error!(Unavailable, "none is visible")) }
    }

    /// A GPU's name, PCI address and bytes of memory.
    fn basics(&self, device: c_int) -> Result<(String, String, usize)> {
        let (calls, mut name, mut pci, mut bytes) = (self.calls(), [0; 256], [0; 32], 0);
        // SAFETY: the pointers are to locals of the stated sizes.
        unsafe {
            call!(self, calls.device_name, name.as_mut_ptr(), 256, device)?;
            call!(self, calls.device_pci, pci.as_mut_ptr(), 32, device)?;
            call!(self, calls.device_memory, &mut bytes, device)?;
        }
        Ok((text(&name), text(&pci).to_ascii_lowercase(), bytes))
    }
}

/// A driver that has found at least one GPU.
pub(crate) trait Runtime: Driver {
    fn version(&self) -> String;

    fn gpus(&self) -> &[GpuInfo];

    /// Each optional feature that is off, and why.
    fn features_off(&self) -> Vec<String>;

    /// See [`Gpu::advice`].
    fn advice(&self, _stall: Stall) -> Option<&'static str> {
        None
    }

    /// The GPU that the program has selected on this thread.
    fn selected(&self) -> Result<Option<usize>>;

    fn open(&'static self, ordinal: usize) -> Result<Box<dyn Backend>>;
}

/// The error for a status of the CUDA driver or of HIP.
pub(crate) fn status_error(call: &str, status: u32, meaning: &str) -> Error {
    let kind = if status == OUT_OF_MEMORY { ErrorKind::OutOfMemory } else { ErrorKind::Gpu };
    Error::new(kind, format!("{call} failed: {meaning} ({status})"))
}

/// Host memory under its two addresses.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Mapped {
    pub host: usize,
    pub device: usize,
}

/// One open GPU. It is the thread's current one during every call, and no size is zero.
pub(crate) trait Backend: Send + Sync {
    /// What [`Driver::set_current`] takes for this GPU.
    fn context(&self) -> Raw;

    /// With `cpu_access`, the CPU can load and store its own chunks too, if the GPU allows that.
    fn backing(&self, gpu: &Gpu, cpu_access: bool) -> Result<Box<dyn Backing>>;

    /// Device memory in which a running kernel sees what a copy writes, freed by [`Calls::free`].
    fn alloc_coherent(&self, bytes: usize) -> Result<usize>;

    fn alloc_pinned(&self, bytes: usize) -> Result<Mapped>;

    unsafe fn free_pinned(&self, host: usize) -> Result<()>;

    /// Pins a range, and gives its address for kernels.
    unsafe fn register(&self, host: usize, bytes: usize) -> Result<usize>;

    unsafe fn deregister(&self, host: usize) -> Result<()>;

    fn pointer_info(&self, address: usize) -> Result<Option<PointerInfo>>;

    fn export_dmabuf(&self, address: usize, bytes: usize) -> Result<DmaBuf>;

    fn copier(&self, gpu: &Gpu) -> Result<Box<dyn Copier>>;

    /// Copies in the order of `stream`; without one, waits for this copy alone.
    unsafe fn copy(&self, to: usize, from: usize, bytes: usize, stream: Option<Raw>) -> Result<()>;

    /// Like [`Backend::copy`], for a `memset`.
    unsafe fn fill(&self, to: usize, byte: u8, bytes: usize, stream: Option<Raw>) -> Result<()>;

    /// Loads what the runtime would load at a function's first launch.
    unsafe fn preload(&self, module: Raw) -> Result<()>;

    /// The module in which this GPU holds the code of a `CUlibrary`.
    unsafe fn library_module(&self, _library: Raw) -> Result<Raw> {
        Err(error!(Unavailable, "HIP has modules, and no libraries: give the hipModule_t"))
    }

    /// Has the runtime's synchronous copies and fills return only when they are complete, if it can.
    fn complete_synchronous_copies(&self) -> Result<()> {
        Ok(())
    }

    /// Lets a function take `bytes` of dynamic shared memory.
    unsafe fn allow_shared(&self, function: Raw, bytes: u32) -> Result<()>;
}

/// Keeps a GPU current on this thread, and gives access to its runtime meanwhile.
pub(crate) struct Entered {
    runtime: &'static dyn Driver,
    previous: Option<Raw>,
    pub calls: &'static Calls,
}

impl Entered {
    pub fn new(runtime: &'static dyn Driver, context: Raw) -> Result<Self> {
        let previous = Some(runtime.current()?).filter(|current| *current != context);
        if previous.is_some() {
            runtime.set_current(context)?;
        }
        Ok(Self { runtime, previous, calls: runtime.calls() })
    }

    pub fn check(&self, call: &str, status: u32) -> Result<()> {
        self.runtime.check(call, status)
    }
}

impl Drop for Entered {
    fn drop(&mut self) {
        if let Some(previous) = self.previous {
            // If the program's context has gone meanwhile, its own next call says so.
            let _ = self.runtime.set_current(previous);
        }
    }
}

/// An open GPU, on its primary context. Clones share it, and all that is made from it keeps it open.
#[derive(Clone)]
pub struct Gpu(Arc<Open>);

struct Open {
    runtime: &'static dyn Runtime,
    info: &'static GpuInfo,
    backend: Box<dyn Backend>,
}

impl Gpu {
    pub(crate) fn new(
        runtime: &'static dyn Runtime,
        info: &'static GpuInfo,
        backend: Box<dyn Backend>,
    ) -> Self {
        Self(Arc::new(Open { runtime, info, backend }))
    }

    /// What this GPU is.
    pub fn info(&self) -> &GpuInfo {
        self.0.info
    }

    pub(crate) fn runtime(&self) -> &'static dyn Runtime {
        self.0.runtime
    }

    pub(crate) fn backend(&self) -> &dyn Backend {
        &*self.0.backend
    }

    pub(crate) fn enter(&self) -> Result<Entered> {
        Entered::new(self.0.runtime, self.backend().context())
    }

    /// Runs a copy or a fill with this GPU current, unless it has no bytes.
    pub(crate) fn unless_empty(
        &self,
        bytes: usize,
        work: impl FnOnce(&dyn Backend) -> Result<()>,
    ) -> Result<()> {
        if bytes == 0 { Ok(()) } else { self.enter().and_then(|_on| work(self.backend())) }
    }

    /// Runs a destructor's calls. It has nobody to tell of a failure, and after one the runtime
    /// reclaims the resource when the process ends.
    pub(crate) fn release(&self, calls: impl FnOnce(&Entered) -> Result<()>) {
        let runtime = self.0.runtime;
        // Handles name their own GPU, so they can be released even if it cannot be made current.
        let unswitched = |_| Entered { runtime, previous: None, calls: runtime.calls() };
        let _ = calls(&self.enter().unwrap_or_else(unswitched));
    }
}

impl fmt::Debug for Gpu {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self.info(), f)
    }
}
