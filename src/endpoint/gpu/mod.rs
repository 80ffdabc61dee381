//! An open GPU: its streams, the library's own kernels, and resources that wait to be freed.

pub(crate) mod kernels;
mod levels;
pub(crate) mod relay;
pub(crate) mod streams;
pub(crate) mod team_handle;
pub(crate) mod topology;

use std::collections::VecDeque;

use oxshmem_core::segment::Addr;
use oxshmem_device::Gpu;
use oxshmem_proxy::gpu::Service;
use parking_lot::Mutex;

use kernels::Kernels;
use relay::Relay;
use streams::ActiveStreams;
use team_handle::{ScratchLayout, TeamHandle};

/// One PE's GPU. It is no part of the public interface.
pub struct RawGpu {
    /// Resources that were dropped while a kernel ran. The field comes first, so that they are
    /// freed, which waits for the kernels, before anything that those use.
    pub(crate) to_free: Mutex<Vec<Box<dyn Send>>>,
    pub(crate) streams: ActiveStreams,
    pub(crate) kernels: Kernels,
    pub(crate) world_team: TeamHandle,
    /// The scratch of every other team. It is the same on all PEs.
    pub(crate) team_layout: ScratchLayout,
    /// In checked mode, the scratch of the latest teams to be destroyed, oldest first. It stays
    /// allocated, so that a kernel's stale handle is refused and does not lead to a newer team.
    pub(crate) destroyed_teams: Mutex<VecDeque<Addr>>,
    /// How many PEs of the node use this GPU.
    pub users: usize,
    /// The most PEs that share any GPU of the job.
    pub(crate) most_users: usize,
    /// The least `OXSHMEM_GPU_COLLECTIVE_BLOCKS` of any PE.
    pub(crate) collective_blocks: usize,
    /// The multiprocessors that every PE can fill, and leave those that share its GPU theirs.
    pub(crate) own_multiprocessors: usize,
    /// The proxy's service to this GPU's kernels.
    pub service: Service,
    /// In a job on several nodes, the memory through which streams' collectives cross the network.
    pub(crate) relay: Option<Relay>,
    /// The device, in CUDA or HIP.
    pub device: Gpu,
}

impl RawGpu {
    /// Drops `resource` once our streams are idle. Freeing waits for every kernel, and a kernel may be
    /// waiting for another PE, or for this thread.
    pub(crate) fn free_when_idle(&self, resource: impl Send + 'static) {
        self.to_free.lock().push(Box::new(resource));
        self.free_if_idle();
    }

    pub(crate) fn free_if_idle(&self) {
        let mut to_free = self.to_free.lock();
        if !to_free.is_empty() && !self.streams.any_is_busy() {
            to_free.clear();
        }
    }
}
