//! Loaded kernels, and their launch.

use std::ffi::CString;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use bytemuck::Pod;
use oxshmem_core::{Result, error};
use parking_lot::Mutex;

use crate::calls::{NOT_FOUND, Raw};
use crate::library::call;
use crate::memory::check_range;
use crate::{Gpu, Image, Stream};

/// The most arguments that a launch takes.
const MAX_ARGUMENTS: usize = 63;
/// The most threads in a block, on both vendors.
const MAX_THREADS: u64 = 1024;

impl Gpu {
    /// Loads the code in `image` that suits this GPU, all of it, so that no later launch has to. It
    /// may wait for the whole device.
    pub fn load(&self, image: &Image) -> Result<Module> {
        let bytes = image.code_for(self.info())?;
        // Embedded bytes have no alignment, and runtimes read them as ELF headers.
        let mut code = vec![0u64; bytes.len() / 8 + 1];
        bytemuck::cast_slice_mut(&mut code)[..bytes.len()].copy_from_slice(bytes);
        let load = || {
            let (on, mut raw) = (self.enter()?, 0);
            // SAFETY: the code is a compiler's output, and lives as long as the module.
            unsafe { call!(on, on.calls.module_load, &mut raw, code.as_ptr()) }?;
            let (gpu, name, shared_limits) = (self.clone(), image.name(), Mutex::default());
            let module = Module(Arc::new(Loaded { gpu, raw, name, shared_limits, _code: code }));
            // SAFETY: the module is live.
            unsafe { self.backend().preload(raw) }.map(|()| module)
        };
        load().map_err(|why| why.context(format_args!("loading {} on {self:?}", image.name())))
    }

    /// The variable with this name, if there is one, in a `CUmodule` or a `hipModule_t`.
    ///
    /// # Safety
    /// The module is loaded on this GPU, and stays so for as long as the variable lives.
    pub unsafe fn global_in(&self, module: usize, name: &str) -> Result<Option<Global>> {
        let (on, symbol, mut address, mut bytes) = (self.enter()?, symbol(name)?, 0, 0);
        let find = on.calls.module_global;
        // SAFETY: the caller vouches for the module, and the pointers are to locals.
        let status = unsafe { (find.function)(&mut address, &mut bytes, module, symbol.as_ptr()) };
        // Every failure goes through `check`, which takes it out of the runtime's own record.
        match on.check(find.name, status) {
            Err(_) if status == NOT_FOUND => Ok(None),
            // SAFETY: the caller keeps the module loaded.
            found => found.map(|()| Some(unsafe { Global::from_raw(self, address, bytes) })),
        }
    }

    /// The `CUmodule` in which this GPU holds the code of a `CUlibrary`.
    ///
    /// # Safety
    /// The library is loaded.
    pub unsafe fn module_of_library(&self, library: usize) -> Result<usize> {
        let _on = self.enter()?;
        // SAFETY: passed on to the caller.
        unsafe { self.backend().library_module(library) }
    }
}

/// Loaded kernels. They are unloaded, which may wait for the whole device, when its clones,
/// functions and globals have all been dropped.
#[derive(Clone, Debug)]
pub struct Module(Arc<Loaded>);

struct Loaded {
    gpu: Gpu,
    raw: Raw,
    name: &'static str,
    /// The dynamic shared memory allowed to each function so far. It must never be lowered.
    shared_limits: Mutex<Vec<(Raw, u32)>>,
    _code: Vec<u64>,
}

impl std::fmt::Debug for Loaded {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.name)
    }
}

impl Drop for Loaded {
    fn drop(&mut self) {
        // SAFETY: the module is ours.
        self.gpu.release(|on| unsafe { call!(on, on.calls.module_unload, self.raw) });
    }
}

fn symbol(name: &str) -> Result<CString> {
    CString::new(name).map_err(|_| error!(InvalidArgument, "the name {name:?} has a zero byte"))
}

impl Module {
    /// The kernel with this name, which is declared `extern "C"`.
    pub fn function(&self, name: &str) -> Result<Function> {
        let (on, symbol, mut raw) = (self.0.gpu.enter()?, symbol(name)?, 0);
        // SAFETY: the module is live, and the pointers are to locals.
        unsafe { call!(on, on.calls.module_function, &mut raw, self.0.raw, symbol.as_ptr()) }
            .map_err(|why| {
                why.context(format!("finding the extern \"C\" kernel {name} in {}", self.0.name))
            })?;
        let shared_limit = AtomicU32::new(0);
        Ok(Function { module: self.clone(), raw, name: name.into(), shared_limit })
    }

    /// The `__device__` or `__constant__` variable with this name, if the module has one.
    pub fn global(&self, name: &str) -> Result<Option<Global>> {
        // SAFETY: the module is live, and the variable keeps it so.
        let found = unsafe { self.0.gpu.global_in(self.0.raw, name) }?;
        Ok(found.map(|global| Global { _module: Some(self.clone()), ..global }))
    }
}

/// A variable in a [`Module`].
#[derive(Debug)]
pub struct Global {
    gpu: Gpu,
    /// Keeps it loaded, unless the program does.
    _module: Option<Module>,
    address: usize,
    bytes: usize,
}

impl Global {
    /// A variable of kernels that the program's own HIP or CUDA runtime has loaded.
    ///
    /// # Safety
    /// The range stays valid on `gpu` for as long as this value lives.
    pub unsafe fn from_raw(gpu: &Gpu, address: usize, bytes: usize) -> Self {
        Self { gpu: gpu.clone(), _module: None, address, bytes }
    }

    /// Its first address.
    pub fn address(&self) -> usize {
        self.address
    }

    /// Its size.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Writes `value` at its start, and waits for that.
    pub fn set<T: Pod>(&self, value: &T) -> Result<()> {
        check_range(0, size_of::<T>(), self.bytes, "bytes")?;
        let from = std::ptr::from_ref(value).expose_provenance();
        // SAFETY: one range was just checked, and the other is a reference.
        unsafe { self.gpu.copy(self.address, from, size_of::<T>()) }
    }
}

/// The shape of a launch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Grid {
    /// Blocks in the grid.
    pub blocks: [u32; 3],
    /// Threads in a block.
    pub threads: [u32; 3],
    /// Dynamic shared memory for each block.
    pub shared_bytes: u32,
}

impl Grid {
    /// A grid of one dimension.
    pub const fn new(blocks: u32, threads: u32) -> Self {
        Self::xyz([blocks, 1, 1], [threads, 1, 1])
    }

    /// A grid of up to three dimensions.
    pub const fn xyz(blocks: [u32; 3], threads: [u32; 3]) -> Self {
        Self { blocks, threads, shared_bytes: 0 }
    }

    /// Gives each block dynamic shared memory, up to the GPU's `max_shared_bytes`.
    #[must_use]
    pub const fn shared(self, shared_bytes: u32) -> Self {
        Self { shared_bytes, ..self }
    }
}

fn product(sizes: [u32; 3]) -> u64 {
    sizes.into_iter().map(u64::from).fold(1, u64::saturating_mul)
}

/// A kernel's argument, passed by value. An address is a `usize`.
pub trait Argument {}

impl<T: Copy> Argument for T {}

/// A kernel in a [`Module`].
#[derive(Debug)]
pub struct Function {
    module: Module,
    raw: Raw,
    name: String,
    /// Dynamic shared memory up to this size is known to be allowed.
    shared_limit: AtomicU32,
}

impl Function {
    /// The kernel's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// How many blocks of this size can run at once on a GPU that is otherwise idle.
    pub fn resident_blocks(&self, threads: u32, shared_bytes: u32) -> Result<u32> {
        let gpu = &self.module.0.gpu;
        let (on, mut blocks) = (gpu.enter()?, 0);
        self.prepare(Grid::new(1, threads).shared(shared_bytes))?;
        let (threads, shared_bytes) = (threads.cast_signed(), shared_bytes as usize);
        // SAFETY: the function is live, and the pointer is to a local.
        unsafe { call!(on, on.calls.occupancy, &mut blocks, self.raw, threads, shared_bytes) }?;
        Ok(blocks.cast_unsigned() * gpu.info().multiprocessors)
    }

    /// Queues the kernel on `stream`. The arguments are copied before this returns.
    ///
    /// # Safety
    /// The arguments match the kernel's in number, order and layout, all the memory that it touches
    /// stays valid until it ends, and it breaks no promise that Rust has made about that memory.
    pub unsafe fn launch(
        &self,
        stream: &Stream,
        grid: Grid,
        arguments: &[&dyn Argument],
    ) -> Result<()> {
        if arguments.len() > MAX_ARGUMENTS {
            let name = &self.name;
            return Err(error!(Limit, "{name} has over {MAX_ARGUMENTS} arguments; pass a struct"));
        }
        // A null pointer follows the last.
        let mut pointers = [0; MAX_ARGUMENTS + 1];
        for (pointer, argument) in pointers.iter_mut().zip(arguments) {
            *pointer = std::ptr::from_ref(*argument).cast::<u8>().expose_provenance();
        }
        let on = self.module.0.gpu.enter()?;
        self.prepare(grid)?;
        let Grid { blocks: [bx, by, bz], threads: [tx, ty, tz], shared_bytes } = grid;
        let (launch, pointers, extra) =
            (on.calls.launch, pointers.as_mut_ptr(), std::ptr::null_mut());
        // SAFETY: the handles are live, and the caller vouches for the kernel and its arguments.
        let launched = unsafe {
            call!(
                on,
                launch,
                self.raw,
                bx,
                by,
                bz,
                tx,
                ty,
                tz,
                shared_bytes,
                stream.raw,
                pointers,
                extra
            )
        };
        launched.map_err(|why| why.context(format_args!("launching {}", self.name)))
    }

    /// Like [`Function::launch`], for a kernel whose blocks wait for each other: it fails, where the
    /// kernel would hang, if they cannot all run at once.
    ///
    /// # Safety
    /// As for [`Function::launch`].
    pub unsafe fn launch_resident(
        &self,
        stream: &Stream,
        grid: Grid,
        arguments: &[&dyn Argument],
    ) -> Result<()> {
        let threads = u32::try_from(product(grid.threads)).unwrap_or(u32::MAX);
        let (blocks, room) =
            (product(grid.blocks), self.resident_blocks(threads, grid.shared_bytes)?);
        if blocks > u64::from(room) {
            let (name, gpu) = (&self.name, &self.module.0.gpu);
            return Err(error!(
                Limit,
                "{name} asks for {blocks} blocks of {threads} threads that wait for each other, \
                 but only {room} can run at once on {gpu:?}; launch fewer"
            ));
        }
        // SAFETY: passed on to the caller.
        unsafe { self.launch(stream, grid, arguments) }
    }

    /// Checks the shape, and opts in to large shared memory. The GPU is current.
    fn prepare(&self, grid: Grid) -> Result<()> {
        let Loaded { gpu, shared_limits, .. } = &*self.module.0;
        let (name, wanted, most) = (&self.name, grid.shared_bytes, gpu.info().max_shared_bytes);
        if product(grid.blocks) == 0 || !(1..=MAX_THREADS).contains(&product(grid.threads)) {
            let rule = format!("at least one block, of 1 to {MAX_THREADS} threads");
            return Err(error!(InvalidArgument, "{name} needs {rule}, and was given {grid:?}"));
        }
        if wanted <= self.shared_limit.load(Ordering::Acquire) {
            return Ok(());
        }
        if wanted > most {
            let limit = format!("{gpu:?} gives a block {most} at most");
            return Err(error!(Limit, "{name} asks for {wanted} bytes of shared memory; {limit}"));
        }
        let mut limits = shared_limits.lock();
        if !limits.iter().any(|&(raw, allowed)| raw == self.raw && allowed >= wanted) {
            // SAFETY: the function is live.
            unsafe { gpu.backend().allow_shared(self.raw, wanted) }.map_err(|why| {
                why.context(format_args!("giving {name} {wanted} bytes of shared memory"))
            })?;
            limits.retain(|(raw, _)| *raw != self.raw);
            limits.push((self.raw, wanted));
        }
        self.shared_limit.fetch_max(wanted, Ordering::Release);
        Ok(())
    }
}
