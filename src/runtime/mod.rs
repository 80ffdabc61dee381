//! One PE's whole state in a job, from its start to its end.
//!
//! A [`Runtime`] owns the endpoint, the teams and the heaps, and starts and ends them in the right
//! order. It implements no operation itself: it hands out a [`Context`] for remote memory access, a
//! [`Group`] for collectives, and a [`RawHeap`] for allocation.

mod context;
mod finish;
#[cfg(feature = "gpu")]
mod gpu;
#[cfg(feature = "gpu")]
mod gpu_choice;
#[cfg(feature = "gpu")]
pub(crate) mod gpu_numbers;

use std::ops::Deref;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use oxshmem_core::Result;
use oxshmem_core::backing::Backing;
use oxshmem_core::descriptors::StandardNumbers;
use oxshmem_core::segment::MemoryKind;
use oxshmem_core::settings::Settings;
use oxshmem_proxy::mpi;

pub use context::OwnedContext;

use crate::bootstrap::{JoinMethod, join};
use crate::collectives::{CallKind, Group, Tag, Teams, area_bytes};
use crate::endpoint::Endpoint;
use crate::heap::{HeapLimit, RawHeap};
use crate::monitor::Monitored;
use crate::rma::Context;
use crate::shm::Memfd;

/// What a job may be started with, beyond the environment.
#[derive(Default)]
pub struct Options {
    /// Replaces `OXSHMEM_HEAP_SIZE`.
    pub heap_limit: Option<HeapLimit>,
    /// Holds unless `OXSHMEM_GPU_TEAMS` is set.
    pub gpu_teams: Option<usize>,
    /// Replaces the host heap's backing.
    pub backing: Option<Box<dyn Backing>>,
    /// The program is in another language, so a Rust source line in a report would tell it nothing.
    pub foreign_caller: bool,
}

/// One PE's state. It dereferences to its `Endpoint`. Its host memory stays mapped until it is
/// dropped, even after the job's end.
pub struct Runtime {
    /// Dropped first, since its threads use the heaps.
    endpoint: Endpoint,
    host_heap: OnceLock<RawHeap>,
    gpu_heap: OnceLock<RawHeap>,
    heap_limit: Option<HeapLimit>,
    teams: Teams,
    #[cfg(feature = "gpu")]
    pub(crate) team_numbers: gpu_numbers::TeamNumbers,
}

impl Deref for Runtime {
    type Target = Endpoint;

    #[inline(always)]
    fn deref(&self) -> &Endpoint {
        &self.endpoint
    }
}

impl Drop for Runtime {
    /// After a failed job, leaks the memory that others may still use: other PEs of the node map
    /// the GPU heap, and MPI may hold receives and windows on host memory.
    fn drop(&mut self) {
        self.gpu_heap.get().inspect(|heap| heap.leak());
        if self.proxy.network_may_use_memory() {
            self.host_heap.get().inspect(|heap| heap.leak());
            self.control.leak();
            #[cfg(feature = "gpu")]
            self.gpu().and_then(|gpu| gpu.relay.as_ref()).inspect(|relay| relay.leak());
        }
    }
}

impl Runtime {
    /// Collective: joins a job.
    ///
    /// # Safety
    /// The caller keeps [the contract](crate::sys#safety) of the untyped layer.
    #[track_caller]
    pub unsafe fn start(method: JoinMethod, options: Options) -> Result<Arc<Self>> {
        // MPI opens descriptors too.
        let _reserved = StandardNumbers::reserve();
        let rt = Self::connect(method, &options).inspect_err(|_| mpi::abandon())?;
        let backing =
            options.backing.unwrap_or_else(|| Box::new(Memfd::new(rt.placement.machine_pes)));
        let heap_size = rt.heap_limit.map_or(0, |limit| limit.bytes.max(1));
        let tag = Tag::new(
            CallKind::Join,
            heap_size as u64,
            rt.settings.pes_per_node.unwrap_or(0) as u64,
        );
        let opened = match rt.world().min_max(tag, 0) {
            Ok(_) => rt.open_heap(backing).map(drop),
            Err(error) => Err(error),
        };
        opened.inspect_err(|error| rt.fail(error))?;
        rt.allow_spinning();
        let rt = Arc::new(rt);
        rt.monitor.attach(Arc::downgrade(&rt) as _);
        Ok(rt)
    }

    fn connect(method: JoinMethod, options: &Options) -> Result<Self> {
        let mut settings = Settings::from_env()?;
        settings.gpu_teams = settings.gpu_teams.or(options.gpu_teams);
        let set_limit =
            settings.heap_size.map(|bytes| HeapLimit { bytes, variable: "OXSHMEM_HEAP_SIZE" });
        let joined = join(method, &settings)?;
        let area_bytes = area_bytes(&joined.0);
        let mut endpoint = Endpoint::open(joined, settings, area_bytes)?;
        endpoint.shows_source_lines = !options.foreign_caller;
        Ok(Self {
            teams: Teams::new(&endpoint),
            #[cfg(feature = "gpu")]
            team_numbers: Default::default(),
            endpoint,
            host_heap: OnceLock::new(),
            gpu_heap: OnceLock::new(),
            heap_limit: options.heap_limit.or(set_limit),
        })
    }

    /// The group of all PEs.
    #[inline]
    pub fn world(&self) -> Group<'_> {
        Group::world(self, &self.teams)
    }

    /// The group of this node's PEs.
    #[inline]
    pub fn shared(&self) -> Group<'_> {
        Group::shared(self, &self.teams)
    }

    /// The library's own context, on which operations keep their order.
    #[inline]
    pub fn context(&self) -> Context<'_> {
        Context::ordered(self)
    }

    /// Collective: opens the heap of the backing's kind, which must not be open yet.
    #[track_caller]
    pub fn open_heap(&self, backing: Box<dyn Backing>) -> Result<&RawHeap> {
        let slot =
            if backing.kind() == MemoryKind::Host { &self.host_heap } else { &self.gpu_heap };
        assert!(slot.get().is_none(), "a job has one heap of each kind");
        let heap = RawHeap::open(&self.world(), backing, self.heap_limit)?;
        Ok(slot.get_or_init(|| heap))
    }

    /// The heap of this kind, if it is open. The host heap always is.
    #[inline]
    pub fn heap(&self, kind: MemoryKind) -> Option<&RawHeap> {
        if kind == MemoryKind::Host { self.host_heap.get() } else { self.gpu_heap.get() }
    }

    /// A build without GPUs has no work on one to wait for.
    #[cfg(not(feature = "gpu"))]
    pub(crate) fn drain_gpu(&self) -> Result<()> {
        Ok(())
    }
}

impl Monitored for Runtime {
    fn outstanding(&self) -> String {
        let lines = self.proxy.outstanding();
        #[cfg(feature = "gpu")]
        let lines = lines.lines().chain(self.gpu_advice()).collect::<Vec<_>>().join("\n");
        lines
    }

    fn kernel_waits(&self) -> Vec<Duration> {
        #[cfg(feature = "gpu")]
        if let Some(gpu) = self.gpu() {
            return gpu.service.waits().iter().map(|wait| wait.waited).collect();
        }
        Vec::new()
    }

    fn has_gpu(&self) -> bool {
        #[cfg(feature = "gpu")]
        return self.gpu().is_some();
        #[cfg(not(feature = "gpu"))]
        false
    }

    fn streams_are_busy(&self) -> bool {
        self.endpoint.streams_are_busy()
    }

    fn has_nothing_in_flight(&self) -> bool {
        self.proxy.has_nothing_in_flight()
    }

    fn proxy_thread(&self) -> Option<i32> {
        self.proxy.thread_id()
    }

    fn stop_kernels(&self) {
        self.endpoint.stop_kernels();
    }
}
