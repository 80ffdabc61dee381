//! Choosing and opening a GPU, and the calls that concern the whole of it.

use std::cell::Cell;

use oxshmem_core::backing::Backing;
use oxshmem_core::{Result, error, settings};

use crate::backend::{Gpu, Runtime};
use crate::calls::CAPTURE_RELAXED;
use crate::copier::Copier;
use crate::info::{Stall, Vendor};
use crate::library::call;
use crate::{discovery, image, kernels};

thread_local! {
    /// Whether we have made a GPU current on this thread.
    static MADE_CURRENT: Cell<bool> = const { Cell::new(false) };
}

/// The GPU that is selected on this thread. HIP cannot tell a choice of GPU 0 from no choice, but once
/// we have made one current, a return to the default is the program's doing.
fn selected(runtime: &dyn Runtime) -> Result<Option<usize>> {
    Ok(runtime.selected()?.or(MADE_CURRENT.get().then_some(0)))
}

/// Whether a thread has selected its GPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Selection {
    /// It has not, or there is no GPU.
    None,
    /// HIP has GPU 0 of several current, which may be the thread's choice.
    Unclear,
    /// It has, or HIP has only one.
    Made,
}

impl Selection {
    /// That of the calling thread. It starts the driver, and opens no GPU.
    pub fn of_this_thread() -> Self {
        let Ok(runtime) = discovery::runtime() else { return Self::None };
        match (selected(runtime), runtime.gpus()) {
            (Ok(Some(_)), _) => Self::Made,
            (_, [first, ..]) if first.vendor != Vendor::Amd => Self::None,
            (_, [_]) => Self::Made,
            _ => Self::Unclear,
        }
    }
}

impl Gpu {
    /// Opens the GPU for a PE: the one that the program has selected on this thread (a current CUDA
    /// context or HIP device), else the one in `OXSHMEM_GPU`, else one chosen by `rank_on_node`.
    pub fn select(rank_on_node: usize) -> Result<Self> {
        let named = settings::read("OXSHMEM_GPU", settings::number)?;
        let runtime = discovery::runtime()?;
        match (selected(runtime)?, named) {
            (Some(ordinal), _) => Self::open(ordinal),
            (None, Some(ordinal)) => {
                Self::open(ordinal).map_err(|why| why.context(format!("OXSHMEM_GPU={ordinal}")))
            }
            (None, None) => Self::open(rank_on_node % runtime.gpus().len()),
        }
    }

    /// Opens the GPU with this number.
    pub fn open(ordinal: usize) -> Result<Self> {
        let runtime = discovery::runtime()?;
        let gpus = runtime.gpus();
        let info = gpus.get(ordinal).ok_or_else(|| {
            let last = gpus.len() - 1;
            error!(InvalidArgument, "there is no GPU {ordinal}: this process sees 0 to {last}")
        })?;
        let backend = runtime.open(ordinal);
        let backend = backend.map_err(|why| why.context(format_args!("opening {info}")))?;
        Ok(Self::new(runtime, info, backend))
    }

    /// A source of memory for a symmetric heap on this GPU. If the library's kernels were not built
    /// for it, the error says what was missing at build time.
    pub fn backing(&self) -> Result<Box<dyn Backing>> {
        self.backing_with(false)
    }

    /// Like [`Gpu::backing`]. With `cpu_access` the CPU can load and store this PE's part of the
    /// heap, if the GPU allows that, as AMD's do with a large BAR.
    pub fn backing_with(&self, cpu_access: bool) -> Result<Box<dyn Backing>> {
        let targets: Vec<&str> = kernels::COMPILED.iter().map(|(target, _)| *target).collect();
        image::choose("oxshmem", &targets, kernels::NOT_COMPILED, self.info())?;
        let _on = self.enter()?;
        self.backend().backing(self, cpu_access)
    }

    /// Makes this the calling thread's current GPU, and leaves it so.
    pub fn make_current(&self) -> Result<()> {
        MADE_CURRENT.set(true);
        self.runtime().set_current(self.backend().context())
    }

    /// [`Gpu::make_current`], unless the thread has selected a GPU. Gives the number of the GPU that
    /// the thread's own allocations and launches will use.
    pub fn make_default(&self) -> Result<usize> {
        match selected(self.runtime())? {
            Some(ordinal) => Ok(ordinal),
            None => self.make_current().map(|()| self.info().ordinal),
        }
    }

    /// How many GPUs this process sees.
    pub fn visible_count(&self) -> usize {
        self.runtime().gpus().len()
    }

    /// What in this GPU's runtime is known to cause `stall`, and the remedy. It calls no driver.
    pub fn advice(&self, stall: Stall) -> Option<&'static str> {
        self.runtime().advice(stall)
    }

    /// Prepares a service thread. Its calls then switch no context, and do not break a stream
    /// capture that the program has under way on another thread.
    pub fn adopt_thread(&self) -> Result<()> {
        self.make_current()?;
        let (on, mut mode) = (self.enter()?, CAPTURE_RELAXED);
        // SAFETY: the pointer is to a local.
        unsafe { call!(on, on.calls.capture_mode, &mut mode) }
    }

    /// Runs `work` with this GPU current. Its calls break no stream capture that is under way.
    pub fn while_current<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let (on, mut mode) = (self.enter()?, CAPTURE_RELAXED);
        // SAFETY: the pointer is to a local.
        let mut exchange = || unsafe { call!(on, on.calls.capture_mode, &mut mode) };
        exchange()?;
        let result = work();
        exchange().and(result)
    }

    /// Has `cudaMemset`, and `cudaMemcpy` to this GPU, return only when they are complete. Before
    /// CUDA 12.1, and on HIP, it does nothing.
    pub fn complete_synchronous_copies(&self) -> Result<()> {
        let _on = self.enter()?;
        self.backend().complete_synchronous_copies()
    }

    /// Waits for all of this process's work on the GPU.
    pub fn synchronize(&self) -> Result<()> {
        let on = self.enter()?;
        // SAFETY: the call has no arguments.
        unsafe { call!(on, on.calls.synchronize) }
    }

    /// How many bytes of the GPU's memory are free.
    pub fn free_bytes(&self) -> Result<usize> {
        let (on, mut free, mut total) = (self.enter()?, 0, 0);
        // SAFETY: the pointers are to locals.
        unsafe { call!(on, on.calls.memory_info, &mut free, &mut total) }?;
        Ok(free)
    }

    /// Makes what the proxy copies with.
    pub fn copier(&self) -> Result<Box<dyn Copier>> {
        self.backend().copier(self)
    }

    /// Copies between any two kinds of memory, and waits for that copy alone.
    ///
    /// # Safety
    /// Both ranges are valid and do not overlap.
    pub unsafe fn copy(&self, to: usize, from: usize, bytes: usize) -> Result<()> {
        // SAFETY: passed on to the caller.
        self.unless_empty(bytes, |backend| unsafe { backend.copy(to, from, bytes, None) })
    }

    /// Sets each byte of a range of GPU memory, and waits for that alone.
    ///
    /// # Safety
    /// The range is valid.
    pub unsafe fn fill(&self, to: usize, byte: u8, bytes: usize) -> Result<()> {
        // SAFETY: passed on to the caller.
        self.unless_empty(bytes, |backend| unsafe { backend.fill(to, byte, bytes, None) })
    }
}
