//! The calls of the libfabric transport that involve the whole job: registration and the last barrier.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use oxshmem_core::segment::Segment;
use oxshmem_core::{Error, Result};
use parking_lot::Mutex;

use super::endpoint::Remote;
use super::gather::Gather;
use super::link::SharedLink;
use super::memory::{Chunk, Chunks};
use super::sys::*;
use crate::transport::traits::{DescribeGpu, Domain, Network, Pending, Registration};

/// Stands for a chunk that its PE could not register.
const REFUSED: Remote = Remote { address: u64::MAX, key: u64::MAX };

pub struct FabricDomain {
    pub link: SharedLink,
    pub name: &'static str,
    pub uses_rma: bool,
    /// Whether a network card does the RMA, and not the target's CPU.
    pub has_cards: bool,
    pub reaches_gpus: bool,
    /// By segment, its chunks, and whether it can get no more since some PE could not register one.
    pub segments: Mutex<BTreeMap<u8, (Chunks, bool)>>,
    /// What the PEs joined by. It is gone after a clean shutdown, and leaked otherwise.
    pub network: Mutex<Option<Box<dyn Network>>>,
}

impl FabricDomain {
    /// Registers this PE's copy of a chunk, and gives its name.
    ///
    /// # Safety
    /// The segment stays mapped until the endpoint closes.
    unsafe fn expose(
        &self,
        segment: &Segment,
        range: &Range<usize>,
        describe: Option<&DescribeGpu>,
    ) -> Result<Remote> {
        let me = self.link.lock()?.packets.me;
        let Some(start) = segment.mapped(range.start, me) else { return Ok(REFUSED) };
        let gpu = describe.map(|describe| describe(start.addr(), range.len()));
        let access = FI_SEND | FI_RECV | FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE;
        let queue = &mut self.link.lock()?.packets.queue;
        // SAFETY: the caller's promise.
        let region = unsafe { queue.endpoint.register((start, range.len()), access, gpu) }?;
        let remote = region.remote;
        queue.chunks.insert(start.addr(), (start.addr() + range.len(), region));
        Ok(remote)
    }

    /// Registers what a segment has gained. Collective. If some PE cannot, that chunk and all later
    /// ones are reached by messages.
    ///
    /// # Safety
    /// As for [`Self::expose`].
    unsafe fn extend(
        &self,
        segment: &Segment,
        describe: Option<&DescribeGpu>,
    ) -> Result<Arc<dyn Registration>> {
        let mut segments = self.segments.lock();
        let none = || (Chunks { link: self.link.clone(), chunks: Vec::new() }, false);
        let (known, is_full) = segments.entry(segment.id()).or_insert_with(none);
        let range = known.len()..segment.backed();
        if !range.is_empty() && !*is_full {
            // SAFETY: the caller's promise.
            let mine = unsafe { self.expose(segment, &range, describe) }.unwrap_or_else(|why| {
                let fix = match describe {
                    None => "raise the limit on locked memory, `ulimit -l`",
                    Some(_) => {
                        "check that libfabric was built for this GPU, and GPUDirect RDMA or dma-buf"
                    }
                };
                let kind = segment.kind();
                eprintln!(
                    "oxshmem: the {kind} heap grows without RMA, which is slower: {why}; {fix}"
                );
                REFUSED
            });
            let gather = Gather::new(&self.link, bytemuck::bytes_of(&mine), false)?;
            let bytes = gather.wait(Duration::MAX)?.expect("it has no limit");
            let remotes: Vec<Remote> =
                bytes.chunks(size_of::<Remote>()).map(bytemuck::pod_read_unaligned).collect();
            *is_full = remotes.iter().any(|remote| remote.address == REFUSED.address);
            if !*is_full {
                known.chunks.push(Arc::new(Chunk { range, remotes }));
            }
        }
        Ok(Arc::new(known.clone()))
    }
}

impl Domain for FabricDomain {
    fn name(&self) -> &'static str {
        self.name
    }

    fn uses_rma(&self) -> bool {
        self.uses_rma
    }

    fn pins_pages(&self) -> bool {
        self.uses_rma && self.has_cards
    }

    unsafe fn register(&self, segment: &Segment) -> Result<Option<Arc<dyn Registration>>> {
        // SAFETY: the caller's promise.
        unsafe { self.extend(segment, None) }.map(Some)
    }

    unsafe fn register_gpu(
        &self,
        segment: &Segment,
        describe: &DescribeGpu,
    ) -> Result<Option<Arc<dyn Registration>>> {
        // SAFETY: the caller's promise.
        self.reaches_gpus.then(|| unsafe { self.extend(segment, Some(describe)) }).transpose()
    }

    fn on_finalize(&self, report: Box<dyn FnOnce(Error) + Send>) -> Result<()> {
        self.network.lock().as_ref().map_or(Ok(()), |network| network.on_finalize(report))
    }

    fn start_barrier(&self) -> Result<Box<dyn Pending>> {
        Ok(Box::new(Gather::new(&self.link, &[0], true)?))
    }

    fn close(&self) {
        self.network.lock().take();
    }
}

impl Drop for FabricDomain {
    fn drop(&mut self) {
        std::mem::forget(self.network.get_mut().take());
    }
}
