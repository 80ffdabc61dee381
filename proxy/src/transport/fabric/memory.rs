//! Puts and gets by RMA, on the registered chunks of a segment.

use std::sync::Arc;
use std::time::{Duration, Instant};

use oxshmem_core::Result;

use super::endpoint::{Remote, Verb};
use super::link::SharedLink;
use super::queue::Operation;
use crate::protocol::Local;
use crate::transport::traits::{Pending, Registration, RmaAddress};

/// A card moves a fragment in less time than this.
const STALLED_AFTER: Duration = Duration::from_micros(500);

/// What a segment gained in one growth. It stays registered until the endpoint closes.
pub struct Chunk {
    /// Its offsets in the segment.
    pub range: std::ops::Range<usize>,
    /// By PE, the name of its first byte.
    pub remotes: Vec<Remote>,
}

/// A segment's chunks, in order from its start, with no gap.
#[derive(Clone)]
pub struct Chunks {
    pub link: SharedLink,
    pub chunks: Vec<Arc<Chunk>>,
}

impl Chunks {
    pub fn len(&self) -> usize {
        self.chunks.last().map_or(0, |chunk| chunk.range.end)
    }

    /// Starts one operation for each piece that lies within a chunk at both ends.
    ///
    /// # Safety
    /// The local memory is valid until the result is done.
    unsafe fn start(
        &self,
        verb: fn(Remote) -> Verb,
        at: RmaAddress,
        (local, len): (*mut u8, usize),
    ) -> Result<Box<dyn Pending>> {
        let queue = &mut self.link.lock()?.packets.queue;
        let (task, mut done) = (queue.new_task(), 0);
        while done < len {
            let (offset, local) = (at.offset + done, local.wrapping_add(done));
            let index = self.chunks.partition_point(|chunk| chunk.range.end <= offset);
            let Chunk { range, remotes } = &*self.chunks[index];
            let local_room = queue.chunk_end(local.addr()).map_or(len, |end| end - local.addr());
            let piece = (len - done).min(range.end - offset).min(local_room);
            let Remote { address, key } = remotes[at.pe];
            let verb = verb(Remote { address: address + (offset - range.start) as u64, key });
            // SAFETY: the caller's promise.
            unsafe { queue.start(Operation::new(verb, at.pe, (local, piece), Some(task))) };
            done += piece;
        }
        queue.seal(task);
        queue.rma_started = Instant::now();
        Ok(self.link.pending(task))
    }
}

impl Registration for Chunks {
    fn covers(&self, len: usize) -> bool {
        len <= self.len()
    }

    fn reaches(&self, local: Local, len: usize) -> bool {
        local.is_host()
            || self.link.lock().is_ok_and(|link| {
                let start = Some(local.ptr.addr());
                std::iter::successors(start, |at| link.packets.queue.chunk_end(*at))
                    .any(|end| end >= local.ptr.addr() + len)
            })
    }

    /// A card needs the target's CPU only to connect, or where the provider emulates RMA for it.
    fn needs_polling(&self) -> bool {
        self.link.lock().is_ok_and(|link| {
            let queue = &link.packets.queue;
            queue.endpoint.offer.uses_sockets() || queue.rma_started.elapsed() > STALLED_AFTER
        })
    }

    unsafe fn put(&self, to: RmaAddress, from: *mut u8, len: usize) -> Result<Box<dyn Pending>> {
        // SAFETY: the caller's promise.
        unsafe { self.start(Verb::Write, to, (from, len)) }
    }

    unsafe fn get(&self, to: *mut u8, from: RmaAddress, len: usize) -> Result<Box<dyn Pending>> {
        // SAFETY: the caller's promise.
        unsafe { self.start(Verb::Read, from, (to, len)) }
    }
}
