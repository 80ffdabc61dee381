//! Launching one of the library's kernels.

use oxshmem_core::Result;
use oxshmem_device::{Argument, Function, Grid, Stream};

use crate::endpoint::gpu::RawGpu;
use crate::endpoint::gpu::kernels::Kernels;
use crate::runtime::Runtime;

/// For a kernel that only signals or waits.
pub(super) const ONE_WAVE: Grid = Grid::new(1, 32);

/// A stream of the job's GPU, for the time of one operation.
///
/// Every address that its methods are given starts a range that kernels can use until the operation has
/// run, and that Rust does not hold by a reference meanwhile.
#[derive(Clone, Copy)]
pub struct Queue<'a> {
    pub(super) rt: &'a Runtime,
    pub(super) gpu: &'a RawGpu,
    stream: &'a Stream,
    name: u32,
}

impl<'a> Queue<'a> {
    /// The job's GPU is open. `name` is the number under which errors and stall reports show the
    /// kernels, or 0.
    pub fn new(rt: &'a Runtime, stream: &'a Stream, name: u32) -> Result<Self> {
        rt.check_running()?;
        let gpu = rt.opened_gpu();
        gpu.service.expect_requests(&rt.proxy);
        Ok(Self { rt, gpu, stream, name })
    }

    /// The stream.
    pub fn stream(self) -> &'a Stream {
        self.stream
    }

    pub(crate) fn kernels(self) -> &'a Kernels {
        &self.gpu.kernels
    }

    /// The user's limit on the blocks of a collective.
    pub(super) fn most_blocks(self) -> usize {
        self.gpu.collective_blocks
    }

    /// A grid of about `threads`, for blocks that wait for other PEs. It is the same on all PEs, and
    /// takes half of the registers of at most 64 multiprocessors, which is enough to fill a card's links.
    pub(super) fn waiting_grid(self, threads: usize, most_blocks: usize) -> Grid {
        let multiprocessors = self.gpu.own_multiprocessors.min(64);
        let threads = threads.clamp(1, multiprocessors * 512);
        let most_blocks = most_blocks.min(self.most_blocks()).min(2 * multiprocessors);
        // Small blocks spread a short call over more multiprocessors.
        let each = threads.div_ceil(most_blocks).next_multiple_of(64).clamp(128, 1024);
        Grid::new(threads.div_ceil(each).min(most_blocks) as u32, each as u32)
    }

    /// A grid with a thread for every `each` bytes, of at most 32 blocks for each multiprocessor.
    pub(super) fn spread(self, bytes: usize, each: usize) -> Grid {
        const THREADS: u32 = 256;
        let most = 32 * self.gpu.device.info().multiprocessors as usize;
        Grid::new(bytes.div_ceil(THREADS as usize * each).clamp(1, most) as u32, THREADS)
    }

    /// Queues one of our kernels, which takes the context and then `arguments`.
    ///
    /// # Safety
    /// The arguments are the kernel's, and their ranges are as [`Queue`] says.
    pub(crate) unsafe fn launch(
        self,
        kernel: &Function,
        grid: Grid,
        arguments: &[&dyn Argument],
    ) -> Result<()> {
        let context = self.gpu.service.context().named(self.name);
        let mut all: [&dyn Argument; 10] = [&context; 10];
        all[1..=arguments.len()].copy_from_slice(arguments);
        // SAFETY: passed on to the caller.
        unsafe { kernel.launch(self.stream, grid, &all[..=arguments.len()]) }
    }
}
