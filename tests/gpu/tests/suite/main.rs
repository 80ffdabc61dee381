//! The GPU suite. Each test runs as `NAME::on_mock`, and as the ignored `NAME::on_card`.

mod costs;
mod cuda_node;
mod cuda_stalls;
mod fabric;
mod faults;
mod host_calls;
mod host_collectives;
mod leaving;
mod lifetimes;
mod queues;
mod sync;
mod transfers;
mod watch;

use std::time::Duration;

use oxshmem::gpu::{Arguments, Buffer, Gpu, Grid, Image, Module, Stream, include_kernels};
use oxshmem::{Result, World};
use oxshmem_gpu_tests::Card;
use oxshmem_harness::{Launch, is_small_scale};

static SYNC: Image = include_kernels!("sync");
static TRANSFERS: Image = include_kernels!("transfers");
const SOURCES: [&str; 2] = ["tests/gpu/kernels/sync.hip", "tests/gpu/kernels/transfers.hip"];

/// What each PE of a test has.
struct Pe<'w, 'job> {
    world: &'w World<'job>,
    gpu: Gpu<'w, 'job>,
    module: Module<'job>,
    stream: Stream<'job>,
    /// The line of the first check that failed in a kernel.
    failure: Buffer<'job, u32>,
    me: usize,
    left: usize,
    right: usize,
}

impl<'w, 'job> Pe<'w, 'job> {
    fn new(world: &'w World<'job>, image: &Image) -> Result<Self> {
        let gpu = world.gpu()?;
        let (module, stream, failure) = (gpu.load(image)?, gpu.stream()?, gpu.buffer(1)?);
        let (me, left, right) = (world.pe(), world.ring(-1), world.ring(1));
        Ok(Self { world, gpu, module, stream, failure, me, left, right })
    }

    fn start(&self, kernel: &str, grid: Grid, arguments: impl Arguments) -> Result<()> {
        // SAFETY: each test gives its kernel the right arguments, and keeps them until it has ended.
        unsafe { self.module.kernel(kernel)?.launch(&self.stream, grid, arguments) }
    }

    /// Runs a kernel on every PE, between barriers.
    #[track_caller]
    fn run(&self, kernel: &str, grid: Grid, arguments: impl Arguments) -> Result<()> {
        self.world.barrier()?;
        self.start(kernel, grid, arguments)?;
        self.stream.synchronize()?;
        assert_eq!(self.failure.to_vec()?, [0], "{kernel} failed at this line");
        self.world.barrier()
    }

    /// `large` on a card at full scale, and `small` on what is slower.
    fn sized<T>(&self, small: T, large: T) -> T {
        if self.gpu.info().target == "cpu" || is_small_scale() { small } else { large }
    }
}

fn prepared(card: Card, launch: Launch) -> Launch {
    card.prepare(launch, &SOURCES).timeout(Duration::from_secs(card.pick(100, 60)))
}

/// A PE's body, which runs `test` in the job.
fn body(image: &Image, test: impl FnOnce(&Pe<'_, '_>) -> Result<()>) -> impl FnOnce() {
    move || oxshmem::run(|world| test(&Pe::new(world, image)?)).unwrap()
}

/// Runs `test` with mapped PEs, and with PEs of which some are on another node.
fn by_both_routes(card: Card, image: &Image, test: impl Fn(&Pe<'_, '_>) -> Result<()>) {
    for launch in [Launch::mapped(2), Launch::nodes(3, 2)] {
        prepared(card, launch).run(body(image, &test));
    }
}
