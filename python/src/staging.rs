//! Collectives on a stream. Kernels need symmetric buffers, so other arrays pass through a pair in
//! the GPU heap, a piece at a time.

use oxshmem::gpu::TeamHandle;
use oxshmem::sys::{Buffers, Combining, Element, KernelCall, Queue};
use oxshmem::{MemoryKind, Result};

/// The size of each of the two buffers.
pub const STAGING_BYTES: usize = 32 << 20;

/// A collective whose parts have one length, without its buffers.
#[derive(Clone, Copy)]
pub struct Queued {
    pub team: TeamHandle,
    pub call: KernelCall,
    pub root: usize,
    pub element: Element,
    pub op: Option<Combining>,
}

impl Queued {
    /// # Safety
    /// The buffers are in the GPU heap, and have their parts.
    pub unsafe fn direct(&self, queue: Queue<'_>, buffers: Buffers) -> Result<()> {
        let (call, buffers) = ((&self.team, self.call), (buffers, MemoryKind::Gpu));
        // SAFETY: the caller's promise.
        unsafe {
            match self.op {
                Some(op) => queue.fold(call, buffers, op),
                None => queue.gather(call, buffers, self.root, self.element),
            }
        }
    }

    /// # Safety
    /// The buffers are GPU memory, and have their parts. `staging` starts twice [`STAGING_BYTES`] of
    /// the GPU heap, which only this team's collectives use.
    pub unsafe fn staged(&self, queue: Queue<'_>, whole: Buffers, staging: usize) -> Result<()> {
        let [written, read] = self.call.parts(self.team.pes());
        let most = STAGING_BYTES / written.max(read) / 256 * 256;
        // With one part each way it runs in place, which halves its share of the cache.
        let (source, dest) =
            (staging, staging + if written * read == 1 { 0 } else { STAGING_BYTES });
        for start in (0..whole.bytes).step_by(most) {
            let bytes = most.min(whole.bytes - start);
            let copy = |(to, to_step), (from, from_step), parts: usize| {
                let (copies, each) =
                    if to_step == from_step { (1, parts * bytes) } else { (parts, bytes) };
                // SAFETY: each piece lies in its part, and in its staging buffer.
                (0..copies).try_for_each(|part| unsafe {
                    queue.stream().copy(to + part * to_step, from + part * from_step, each)
                })
            };
            copy((source, bytes), (whole.source + start, whole.bytes), read)?;
            // SAFETY: each staging buffer has room for its parts.
            unsafe { self.direct(queue, Buffers { dest, source, bytes }) }?;
            copy((whole.dest + start, whole.bytes), (dest, bytes), written)?;
        }
        Ok(())
    }
}
