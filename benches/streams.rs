//! Collectives on a stream, and the driver's copy of as many bytes, in microseconds a call.
//!
//! `oxshmem run -n 4 streams [sums]` prints a name, a size and a figure on each line. The method is that
//! of `python/symmetric_all_reduce.py`. A size is that of the longer buffer.

use oxshmem::gpu::{Gpu, Stream};
use oxshmem::{Op, Result, World, bf16};

const CALLS: usize = 20;
const SAMPLES: usize = 9;

struct Bench<'w, 'job> {
    world: &'w World<'job>,
    gpu: Gpu<'w, 'job>,
    stream: Stream<'job>,
}

fn main() -> Result<()> {
    let only_sums = std::env::args().any(|argument| argument == "sums");
    oxshmem::run(|world| {
        let gpu = world.gpu()?;
        let bench = Bench { world, gpu, stream: gpu.stream()? };
        for bytes in (10..=26).map(|power| 1 << power) {
            bench.sums(bytes)?;
            if !only_sums && bytes >= 8 << 20 {
                bench.exchanges(bytes)?;
            }
        }
        Ok(())
    })
}

/// `len` small whole numbers, whose sums are exact.
fn numbers(len: usize, value: impl Fn(usize) -> usize) -> Vec<bf16> {
    let period = Vec::from_iter((0..13).map(|at| bf16::from_f32(value(at) as f32)));
    let mut all = period.repeat(len.div_ceil(period.len()));
    all.truncate(len);
    all
}

fn assert_same(found: &[bf16], expected: &[bf16]) {
    let [found, expected] = [found, expected].map(bytemuck::cast_slice::<_, u8>);
    assert!(found == expected, "the result is wrong");
}

impl Bench<'_, '_> {
    fn input(&self, len: usize) -> Vec<bf16> {
        numbers(len, |at| at + self.world.pe() % 8)
    }

    fn total(&self, len: usize) -> Vec<bf16> {
        numbers(len, |at| (0..self.world.pes()).map(|pe| at + pe % 8).sum())
    }

    /// The GPU's free memory, while no PE allocates.
    fn free_memory(&self) -> Result<usize> {
        self.world.barrier()?;
        // SAFETY: nothing is queued on it.
        let free = unsafe { oxshmem::sys::stream(&self.stream) }.gpu().free_bytes()?;
        self.world.barrier().map(|()| free)
    }

    /// Checks one call's `result`, measures the memory that it takes, and then times many.
    fn time(
        &self,
        (name, bytes): (&str, usize),
        call: impl Fn() -> Result<()>,
        (result, expected): (impl Fn() -> Result<Vec<bf16>>, &[bf16]),
    ) -> Result<()> {
        let free = self.free_memory()?;
        call().and(self.stream.synchronize())?;
        let taken = free.saturating_sub(self.free_memory()?);
        assert_same(&result()?, expected);
        let graph = self.stream.capture(|| (0..CALLS).try_for_each(|_| call()))?;
        // SAFETY: only events are queued on it.
        let raw = unsafe { oxshmem::sys::stream(&self.stream) };
        let (start, end) = (raw.gpu().timed_event()?, raw.gpu().timed_event()?);
        self.world.barrier()?;
        let mut times = Vec::new();
        for _ in 0..SAMPLES {
            // The first replay brings the PEs into step.
            for event in [&start, &end] {
                // SAFETY: the buffers outlive this function, which waits for the stream.
                unsafe { graph.launch(&self.stream) }.and(raw.record(event))?;
            }
            self.stream.synchronize()?;
            times.push(end.since(&start)?.as_secs_f64() * 1e6 / CALLS as f64);
        }
        times.sort_by(f64::total_cmp);
        let slowest = self.world.reduce(Op::Max, times[times.len() / 2])?;
        if self.world.pe() == 0 {
            println!("{name} {bytes}\t{slowest:.3}\nbytes taken by {name} {bytes}\t{taken}");
        }
        Ok(())
    }

    /// In place, in the heap and in ordinary device memory.
    fn sums(&self, bytes: usize) -> Result<()> {
        let (Self { gpu, stream, .. }, team, len) = (self, self.gpu.world_team(), bytes / 2);
        let (input, total) = (self.input(len), self.total(len));
        let (symmetric, ordinary) = (gpu.alloc(len)?, gpu.buffer_from(&input)?);
        symmetric.view(..).copy_from(&input)?;
        let sum = || stream.reduce(&team, Op::WideSum, &symmetric, &symmetric);
        self.time(("sum", bytes), sum, (|| symmetric.to_vec(), &total))?;
        let sum = || stream.reduce(&team, Op::WideSum, &ordinary, &ordinary);
        self.time(("ordinary", bytes), sum, (|| ordinary.to_vec(), &total))
    }

    fn exchanges(&self, bytes: usize) -> Result<()> {
        let (Self { gpu, stream, world, .. }, team) = (self, self.gpu.world_team());
        let part = bytes / 2 / world.pes() / 8 * 8;
        let (dest, source) = (gpu.alloc(part * world.pes())?, gpu.alloc(part * world.pes())?);
        let input = self.input(part).repeat(world.pes());
        source.view(..).copy_from(&input)?;
        let parts = (0..world.pes()).map(|pe| numbers(part, |at| at + pe % 8));
        let (joined, result) = (Vec::from_iter(parts).concat(), || dest.to_vec());

        let gather = || stream.fcollect(&team, &dest, source.view(..part));
        self.time(("all-gather", bytes), gather, (result, &joined))?;
        let [to, from] = [&dest, &source].map(|array| array.view(..).as_ptr().addr());
        // SAFETY: the arrays have this size, and `time` waits for the stream.
        let copy = || unsafe { oxshmem::sys::stream(stream).copy(to, from, size_of_val(&*input)) };
        self.time(("copy", bytes), copy, (result, &input))?;
        let alltoall = || stream.alltoall(&team, &dest, &source);
        self.time(("alltoall", bytes), alltoall, (result, &joined))?;
        let scatter = || stream.reduce_scatter(&team, Op::WideSum, dest.view(..part), &source);
        let own = || dest.view(..part).to_vec();
        self.time(("reduce-scatter", bytes), scatter, (own, &self.total(part)))
    }
}
