//! Queues of GPU work.

use std::ffi::c_void;
use std::marker::PhantomData;
use std::sync::Arc;

use oxshmem_core::Result;

use super::Gpu;
use super::queue::Queue;
use crate::endpoint::gpu::streams::TrackedStream;
use crate::runtime::Runtime;

/// A queue of GPU work that runs in order. Dropping it waits for nothing, and cancels nothing.
pub struct Stream<'job> {
    pub(crate) raw: Arc<TrackedStream>,
    pub(super) rt: Arc<Runtime>,
    marker: PhantomData<&'job ()>,
}

impl<'job> Gpu<'_, 'job> {
    /// Creates a stream that does not synchronize with the default stream.
    pub fn stream(&self) -> Result<Stream<'job>> {
        self.raw.streams.create(&self.raw.device).map(|raw| self.wrap(raw))
    }

    /// Uses the program's own `hipStream_t` or `cudaStream_t`. Null is the default stream.
    ///
    /// # Safety
    /// The stream belongs to this GPU's primary context, and outlives the result.
    pub unsafe fn borrow_stream(&self, raw: *mut c_void) -> Stream<'job> {
        // SAFETY: passed on to the caller.
        self.wrap(TrackedStream::borrowed(unsafe { self.raw.device.borrow_stream(raw) }))
    }

    fn wrap(&self, raw: Arc<TrackedStream>) -> Stream<'job> {
        Stream { raw, rt: Arc::clone(self.world.runtime()), marker: PhantomData }
    }
}

impl Stream<'_> {
    /// Waits for all that is queued, and serves other PEs meanwhile. Then completes the operations that
    /// kernels have left under way, as a quiet in each would have.
    #[track_caller]
    pub fn synchronize(&self) -> Result<()> {
        self.rt.check_running()?;
        self.rt.wait_for_stream(&self.raw)?;
        self.rt.opened_gpu().free_if_idle();
        self.rt.quiet_kernels()
    }

    /// Whether all that was queued has run.
    pub fn is_done(&self) -> Result<bool> {
        self.rt.progress();
        self.raw.is_done()
    }

    /// The `hipStream_t` or `cudaStream_t`, for other libraries.
    pub fn as_ptr(&self) -> *mut c_void {
        self.exposed().raw()
    }

    /// The device layer's handle, for work that is not queued through [`submit`](Self::submit).
    pub(crate) fn exposed(&self) -> &oxshmem_device::Stream {
        self.rt.opened_gpu().streams.expose(&self.raw);
        &self.raw
    }

    /// Has `operation` queue some of the library's kernels. Ranges in a heap or a `Buffer` are as a
    /// [`Queue`] needs them: heaps stay mapped, a buffer is freed only once the stream is idle, and an
    /// exclusive phase first drains the GPU.
    pub(super) fn queue(&self, operation: impl FnOnce(Queue<'_>) -> Result<()>) -> Result<()> {
        let queued = operation(Queue::new(&self.rt, &self.raw, 0)?);
        self.rt.opened_gpu().streams.note_work(&self.raw);
        queued
    }

    /// Runs `launch`, which queues kernels on this stream.
    #[inline]
    pub(super) fn submit(&self, launch: impl FnOnce() -> Result<()>) -> Result<()> {
        self.queue(|_| launch())
    }
}

impl std::fmt::Debug for Stream<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.raw.fmt(f)
    }
}
