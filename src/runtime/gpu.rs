//! The part of the [`Runtime`] that exists only with the `gpu` feature: choosing and opening this
//! PE's GPU, and waiting for the work on it.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use oxshmem_core::backing::Backing;
use oxshmem_core::descriptors::StandardNumbers;
use oxshmem_core::segment::{Addr, MemoryKind};
use oxshmem_core::{Result, error};
use oxshmem_device::{Gpu, Selection, Stall, Stream};
use oxshmem_proxy::gpu::{Checker, Service, offer_heap};

use super::Runtime;
use super::gpu_choice::{compare_choices, own_multiprocessors};
use crate::collectives::{CallKind, Tag};
use crate::endpoint::gpu::RawGpu;
use crate::endpoint::gpu::kernels::Kernels;
use crate::endpoint::gpu::relay::{Region, Relay};
use crate::endpoint::gpu::team_handle::{ScratchLayout, TeamHandle};
use crate::shm::{Memfd, PinnedHeap};

/// While kernels need the proxy, a wait for a stream asks the driver only this often.
const QUERY_PAUSE: Duration = Duration::from_micros(15);

impl Runtime {
    /// Collective the first time: opens this PE's GPU and its heap.
    #[track_caller]
    pub fn open_gpu(self: &Arc<Self>) -> Result<&RawGpu> {
        self.open_gpu_with(false)
    }

    /// Like [`open_gpu`](Self::open_gpu). With `cpu_access`, the CPU can load and store the heap if the
    /// GPU allows that.
    #[track_caller]
    pub fn open_gpu_with(self: &Arc<Self>, cpu_access: bool) -> Result<&RawGpu> {
        self.check_running()?;
        let opened = match self.endpoint.gpu.get() {
            Some(opened) => opened,
            None => {
                let world = self.world();
                let _held = world.hold()?;
                if let Some(by_another_thread) = self.endpoint.gpu.get() {
                    return by_another_thread.as_ref().map_err(Clone::clone);
                }
                let opened = self.attach_gpu(cpu_access);
                self.endpoint.gpu.get_or_init(|| opened)
            }
        };
        opened.as_ref().map_err(Clone::clone)
    }

    /// Collective: whether the PEs have selected their GPUs, so that the heap can open on them.
    #[track_caller]
    pub fn gpus_are_selected(&self) -> Result<bool> {
        let _reserved = StandardNumbers::reserve();
        let tag = Tag::new(CallKind::OpenHeap, MemoryKind::Gpu as u64, 1);
        let all = self.world().min_max(tag, Selection::of_this_thread() as u64)?;
        Ok(all.least > Selection::None as u64 && all.most == Selection::Made as u64)
    }

    fn gpu_backing(&self, device: &Gpu, cpu_access: bool) -> Result<Box<dyn Backing>> {
        let on_device = device.backing_with(cpu_access)?;
        if self.settings.pinned_gpu_heap != Some(true) {
            return Ok(on_device);
        }
        let host = Memfd::new(self.placement.machine_pes);
        Ok(Box::new(PinnedHeap { host, gpu: device.clone() }))
    }

    #[track_caller]
    fn attach_gpu(self: &Arc<Self>, cpu_access: bool) -> Result<RawGpu> {
        let _reserved = StandardNumbers::reserve();
        let tag = Tag::new(CallKind::OpenHeap, MemoryKind::Gpu as u64, 0);
        let with_backing = |device| Ok((self.gpu_backing(&device, cpu_access)?, device));
        let (backing, device) =
            self.world().agree(tag, self.choose_gpu().and_then(with_backing))?;
        let pinned =
            self.world().min_max(tag, (self.settings.pinned_gpu_heap == Some(true)).into())?;
        if pinned.least != pinned.most {
            return Err(error!(Mismatch, "OXSHMEM_GPU_HEAP differs between PEs: make them agree"));
        }
        let (users, warning) = self.world().agree(tag, compare_choices(self, &device))?;
        self.world().warn_once(tag, warning)?;
        if pinned.most == 0 {
            offer_heap(&self.proxy, device.clone());
        }
        let heap = self.open_heap(backing)?;
        // The first allocation fills in the segment table, which the service below copies to the
        // GPU. So the routes are not known yet.
        let mut layout = ScratchLayout::new(self.pes(), false);
        layout.nodes_are_mapped = self.placement.node.len() == self.pes();
        layout = layout.lengthened();
        heap.exempt.fetch_add(layout.bytes, Relaxed);
        let address = heap.alloc(&self.world(), layout.bytes, 1, true)?;
        let maps = |pe: &usize| self.segment(address).mapped(0, *pe).is_some();
        let maps_node = self.placement.node.iter().all(maps);
        layout.nodes_are_mapped = self.world().min_max(tag, maps_node.into())?.least == 1;
        let scratch = (self.local_address(address), layout);
        let relay = self.open_relay(tag, &device, layout.nodes_are_mapped)?;
        let (segments, checker) = (Arc::clone(&self.segments), self.kernel_checker());
        let helpers = self.settings.gpu_helpers;
        let monitor = Arc::clone(&self.monitor);
        let exit = Box::new(move |status| monitor.end(status, None));
        let service =
            Service::attach(&self.proxy, &device, segments, self.me(), helpers, checker, exit);
        let ready = service.and_then(|service| {
            let world_team =
                TeamHandle::publish_world(&self.placement, &device, &service, scratch)?;
            if let Some(relay) = &relay {
                let members = Vec::from_iter(0..self.pes() as i32);
                relay.add(Region::OfNumber(0), (&world_team, layout), &members)?;
                relay.view(&world_team, false)?;
            }
            Ok((world_team, Kernels::load(&device)?, service))
        });
        let (world_team, kernels, service) = self.world().agree(tag, ready)?;
        let all_mapped = self.world().min_max(tag, service.is_direct().into())?.least == 1;
        let mut team_layout = ScratchLayout::new(self.pes(), all_mapped);
        team_layout.nodes_are_mapped = layout.nodes_are_mapped;
        let least =
            |own: usize| self.world().min_max(tag, own as u64).map(|all| all.least as usize);
        let most_users = self.world().min_max(tag, users as u64)?.most as usize;
        let collective_blocks = least(self.settings.gpu_collective_blocks.unwrap_or(usize::MAX))?;
        let own_multiprocessors = least(own_multiprocessors(&device, users))?;
        let (to_free, streams, destroyed_teams) = Default::default();
        Ok(RawGpu {
            to_free,
            streams,
            kernels,
            world_team,
            team_layout,
            destroyed_teams,
            users,
            most_users,
            collective_blocks,
            own_multiprocessors,
            service,
            relay,
            device,
        })
    }

    /// Collective: opens the relay, if the job has several nodes and every PE's limits allow one.
    #[track_caller]
    fn open_relay(&self, tag: Tag, device: &Gpu, are_mapped: bool) -> Result<Option<Relay>> {
        if self.placement.node.len() == self.pes() {
            return Ok(None);
        }
        let regions =
            self.world().min_max(tag, Relay::regions_within_limits() as u64)?.least as usize;
        let open = || Relay::open((&self.placement, &self.segments), device, regions, are_mapped);
        self.world().agree(tag, (regions > 0).then(open).transpose())
    }

    /// With `OXSHMEM_CHECK`, the function that checks a kernel's access against its allocation.
    fn kernel_checker(self: &Arc<Self>) -> Option<Checker> {
        self.settings.check.filter(|check| *check)?;
        let (rt, host) = (Arc::downgrade(self), self.heap(MemoryKind::Host)?.reserved_segment());
        Some(Box::new(move |addr: Addr, len| {
            let Some(rt) = rt.upgrade() else { return Ok(()) };
            let (kind, pointer) = (rt.segment(addr).kind(), rt.local_address(addr));
            // Any other host segment holds a program's globals, whose bounds are not known.
            let in_heap = kind == MemoryKind::Gpu || Some(addr.segment()) == host;
            let Some(heap) = rt.heap(kind).filter(|_| in_heap) else { return Ok(()) };
            let is_destroyed_team =
                |start| rt.gpu().is_some_and(|gpu| gpu.destroyed_teams.lock().contains(&start));
            match heap.find(addr) {
                Some((start, _)) if is_destroyed_team(start) => Err(error!(
                    InvalidArgument,
                    "the team was destroyed or dropped; keep it until its kernels have ended"
                )),
                Some((start, bytes)) if addr.after(len) <= start.after(bytes) => Ok(()),
                Some((start, bytes)) => Err(error!(
                    OutOfBounds,
                    "{len} bytes at offset {} run past the end of an allocation of {bytes} bytes",
                    addr.offset() - start.offset()
                )),
                None => Err(error!(
                    OutOfBounds,
                    "{pointer:#x} is in no live allocation: it was freed, or lies past the end of one"
                )),
            }
        }))
    }

    /// Waits for what is queued on `stream`, and serves other PEs meanwhile.
    #[track_caller]
    pub fn wait_for_stream(&self, stream: &Stream) -> Result<()> {
        let what = || {
            let waits = self.gpu().map_or(Vec::new(), |gpu| gpu.service.waits());
            let first = waits.first().map_or(String::new(), |wait| format!(", where {wait}"));
            format!("a GPU stream{first}")
        };
        // Asking the driver takes a microsecond or two, in which no kernel's request is served.
        let serves = self.gpu().is_some_and(|gpu| !gpu.service.is_direct());
        let mut asked: Option<Instant> = None;
        let poll = || {
            if serves && asked.is_some_and(|asked| asked.elapsed() < QUERY_PAUSE) {
                return None;
            }
            let done = stream.is_done();
            asked = serves.then(Instant::now);
            Some(done).filter(|done| *done != Ok(false))
        };
        self.wait_for(poll, what).map(drop)
    }

    /// Waits for all of this process's work on the GPU, and completes what it has issued.
    #[track_caller]
    pub fn drain_gpu(&self) -> Result<()> {
        let Some(gpu) = self.gpu() else { return Ok(()) };
        self.check_running()?;
        // The library's streams come first: a wait for those appears in stall reports, while the
        // driver's `synchronize` would hang in silence.
        if gpu.streams.any_is_busy() {
            for stream in gpu.streams.to_vec() {
                self.wait_for_stream(&stream)?;
            }
        }
        gpu.device.synchronize()?;
        gpu.free_if_idle();
        self.quiet_kernels()
    }

    /// Lines for a stall report: what the GPU's runtime may be doing to cause it, and the remedy.
    pub(super) fn gpu_advice(&self) -> Vec<&'static str> {
        let Some(gpu) = self.gpu() else { return Vec::new() };
        let copies = self.proxy.unfinished_copies();
        let symptoms = [
            (Stall::KernelsWait, !gpu.service.waits().is_empty()),
            (Stall::CopiesUnfinished, copies.is_some_and(|count| count > 0)),
            (Stall::CallBlocked, copies.is_none()),
        ];
        let seen = symptoms.into_iter().filter(|(_, seen)| *seen);
        seen.filter_map(|(stall, _)| gpu.device.advice(stall)).collect()
    }

    /// Opens the GPU that this thread has selected. If it has selected none, picks this PE's and makes
    /// it current, so that the program's own allocations and launches go there too.
    pub fn choose_gpu(&self) -> Result<Gpu> {
        let _reserved = StandardNumbers::reserve();
        let gpu = Gpu::select(self.placement.machine_rank)?;
        gpu.make_default().map(|_| gpu)
    }
}
