//! Attaches one GPU to the proxy, and is what the rest of the library calls about its kernels.

use std::mem::offset_of;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};

use oxshmem_core::segment::Segments;
use oxshmem_core::settings::EVERY_MULTIPROCESSOR;
use oxshmem_core::{Error, Result, error};
use oxshmem_device::{Global, Gpu};

use super::helpers::Helpers;
use super::inbox::DeviceMemory;
use super::layout::{ABI_VERSION, Context, Pinned, RINGS, State, TeamEntry};
use super::ring_reader::{Exit, RingReader};
use super::shared::{GpuShared, context};
use super::table::{Checker, DeviceTable};
use super::waits::KernelWait;
use crate::engine::Proxy;

/// Serves one GPU's kernels, and the operations that others aim at its memory.
pub struct Service {
    shared: Arc<GpuShared>,
    /// For each ring, how many of its commands are known to be complete.
    quieted: [AtomicU64; RINGS],
}

impl Service {
    /// Attaches `gpu` to `proxy`. `segments` holds a GPU segment already, whose mapped PEs are those of
    /// every later one. No PE may address the GPU's memory through the proxy before this returns.
    /// `helpers` is how many blocks help with a long copy, as the setting gives it.
    pub fn attach(
        proxy: &Proxy,
        gpu: &Gpu,
        segments: Arc<Segments>,
        me: usize,
        helpers: Option<u16>,
        checker: Option<Checker>,
        exit: Exit,
    ) -> Result<Self> {
        let pinned = gpu.alloc_pinned(size_of::<Pinned>())?;
        let blocks = match helpers {
            Some(EVERY_MULTIPROCESSOR) => gpu.info().multiprocessors as u16,
            blocks => blocks.unwrap_or(0),
        };
        let table = DeviceTable::new(gpu, segments, me, pinned.address(), blocks > 0, checker)?;
        let shared = Arc::new(GpuShared::new(table, pinned));
        proxy.attach_gpu(Box::new(DeviceMemory::new(gpu, shared.clone())?))?;
        (0..RINGS).for_each(|ring| proxy.relax(context(ring)));
        let helpers = (blocks > 0).then(|| Helpers::new(gpu, shared.clone(), blocks.into()));
        proxy.attach_source(Box::new(RingReader::new(
            shared.clone(),
            helpers.transpose()?,
            exit,
        )))?;
        Ok(Self { shared, quieted: Default::default() })
    }

    /// The context to pass to kernels. It stays valid as the heap grows, but is fastest on the
    /// memory that was there when it was made.
    pub fn context(&self) -> Context {
        self.shared.table.context()
    }

    /// Whether kernels need the proxy for nothing that they do to GPU heaps.
    pub fn is_direct(&self) -> bool {
        self.context().checked == 0 && !self.shared.table.has_remote_pes()
    }

    /// Tells kernels of the heaps' growth. Without it, each has to ask the proxy at first use.
    pub fn publish(&self) -> Result<()> {
        self.shared.table.publish()
    }

    /// Wakes the proxy thread before a launch, if the kernel is likely to need it.
    pub fn expect_requests(&self, proxy: &Proxy) {
        if self.shared.table.has_remote_pes() {
            proxy.wake();
        }
    }

    /// Sets the team that kernels find under `number`, which is below `TEAM_NUMBERS`.
    pub fn set_team(&self, number: usize, team: TeamEntry) -> Result<()> {
        self.shared.table.write(offset_of!(State, team_table) + number * size_of_val(&team), team)
    }

    /// Sets the pointer in `State::teams`, through which kernels of older headers find the world.
    pub fn set_teams(&self, address: usize) -> Result<()> {
        self.shared.table.write(offset_of!(State, teams), address)
    }

    /// Keeps a module's default context up to date, after checking its version.
    pub fn keep_default(&self, gpu: &Gpu, default: Global) -> Result<()> {
        let mut version = 0u32;
        let to = std::ptr::from_mut(&mut version).expose_provenance();
        // SAFETY: neither range is longer than its variable.
        unsafe { gpu.copy(to, default.address(), default.bytes().min(size_of::<u32>())) }?;
        if version != ABI_VERSION {
            return Err(error!(
                Mismatch,
                "these kernels were compiled with version {version} of oxshmem.hpp, and this \
                 library has version {ABI_VERSION}; compile them again with its header"
            ));
        }
        self.shared.table.keep_default(default)
    }

    /// Undoes [`Service::keep_default`] for the variable at `address`.
    pub fn forget_default(&self, address: usize) {
        self.shared.table.forget_default(address);
    }

    /// Completes every operation that kernels, running or ended, have issued so far. `wait` drives
    /// progress until its argument gives `true`.
    pub fn quiet(
        &self,
        proxy: &Proxy,
        mut wait: impl FnMut(&mut dyn FnMut() -> bool),
    ) -> Result<()> {
        self.check()?;
        // With every GPU mapped, a kernel waits for each of its few requests by itself.
        if !self.shared.table.has_remote_pes() {
            return Ok(());
        }
        let (issued, mut quiets) = (self.shared.table.issued()?, Vec::new());
        for ring in (0..RINGS).filter(|ring| self.quieted[*ring].load(Acquire) < issued[*ring]) {
            let consumed = self.shared.ring(ring).consumed;
            wait(&mut || consumed.load(Acquire) >= issued[ring] || self.check().is_err());
            self.check()?;
            quiets.push((ring, proxy.quiet(Some(context(ring)), None)?));
        }
        for (ring, quiet) in quiets {
            wait(&mut || proxy.is_done(&quiet));
            self.quieted[ring].fetch_max(issued[ring], Release);
        }
        Ok(())
    }

    /// The error with which kernels were told to end, if they were.
    pub fn check(&self) -> Result<()> {
        self.shared.check()
    }

    /// Ends every thread of a kernel that waits in a call of ours, now or later.
    pub fn fail(&self, error: &Error) {
        self.shared.fail(error);
    }

    /// The long waits inside kernels, 64 at most.
    pub fn waits(&self) -> Vec<KernelWait> {
        self.shared.waits()
    }
}
