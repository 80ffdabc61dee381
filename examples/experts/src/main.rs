//! Dispatch and combine of a mixture-of-experts layer: `oxshmem run -n 2 experts [TOKENS [ROUNDS]]`.

use std::time::{Duration, Instant};

use half::bf16;
use oxshmem::gpu::{Argument, Grid, Image, include_kernels};

static KERNELS: Image = include_kernels!("experts");
const HIDDEN: usize = 7168;
const TOP: usize = 8;
const EXPERTS: usize = 256;

/// As in `experts.hip`: nine pointers, then the tokens, choices and elements.
#[derive(Clone, Copy)]
#[repr(C)]
struct Layer([*mut (); 9], [u32; 4]);

impl Argument for Layer {
    type Value = Self;

    fn value(&self) -> Self {
        *self
    }
}

/// The router: the expert that is choice `k` of the job's token number `token`.
fn expert(token: usize, k: usize) -> usize {
    ((token as u32 + 1).wrapping_mul(0x9e37_79b1) as usize / 4096 + k * 37) % EXPERTS
}

fn argument(index: usize, default: usize) -> usize {
    let count = std::env::args().nth(index).map_or(Some(default), |text| text.parse().ok());
    count.filter(|count| (1..=8192).contains(count)).expect("TOKENS and ROUNDS are 1 to 8192")
}

fn main() -> oxshmem::Result<()> {
    let (tokens, rounds) = (argument(1, 128), argument(2, 50));
    oxshmem::run(|world| {
        let (me, pes, rows) = (world.pe(), world.pes(), tokens * TOP);
        let (mut counts, mut choices) = (vec![0u32; pes], Vec::new());
        for expert in (0..rows).map(|i| expert(me * tokens + i / TOP, i % TOP)) {
            let pe = expert * pes / EXPERTS;
            choices.push([pe as u32, counts[pe], expert as u32]);
            counts[pe] += 1;
        }
        let input: Vec<bf16> =
            (0..tokens * HIDDEN).map(|i| bf16::from(((i + i / HIDDEN + me) % 7) as u8)).collect();

        let gpu = world.gpu()?;
        let (routes, counts) = (gpu.buffer_from(&choices)?, gpu.buffer_from(&counts)?);
        let (inputs, output) = (gpu.buffer_from(&input)?, gpu.buffer::<bf16>(input.len())?);
        let (inbox, answers) =
            (gpu.alloc::<bf16>(pes * rows * HIDDEN)?, gpu.alloc::<bf16>(rows * HIDDEN)?);
        let (announced, arrived, answered) = (
            gpu.atomics::<u64>(2 * pes)?,
            gpu.atomics::<u64>(pes * rows)?,
            gpu.atomics::<u64>(rows)?,
        );
        let pointers = [
            routes.as_ptr().cast(),
            counts.as_ptr().cast(),
            inputs.as_ptr().cast(),
            output.as_ptr().cast(),
            inbox.as_ptr().cast(),
            answers.as_ptr().cast(),
            announced.as_ptr().cast(),
            arrived.as_ptr().cast(),
            answered.as_ptr().cast(),
        ];
        let layer = Layer(pointers, [tokens as u32, TOP as u32, HIDDEN as u32, 0]);

        let (module, stream, by_row) =
            (gpu.load(&KERNELS)?, gpu.stream()?, Grid::new(rows as u32, 128));
        let steps = [
            (module.kernel("dispatch_send")?, by_row),
            (module.kernel("dispatch_receive")?, by_row),
            (module.kernel("combine_send")?, by_row),
            (module.kernel("combine_receive")?, Grid::new(tokens as u32, 1024)),
        ];
        let batch = |batch: usize| {
            world.barrier()?;
            let start = Instant::now();
            for round in batch * rounds + 1..=(batch + 1) * rounds {
                for (kernel, grid) in &steps {
                    // SAFETY: these are the kernel's arguments, and they outlive it.
                    unsafe { kernel.launch(&stream, *grid, (gpu.context(), layer, round)) }?;
                }
            }
            stream.synchronize().map(|()| start.elapsed())
        };
        let mut times = (0..5).map(batch).collect::<oxshmem::Result<Vec<Duration>>>()?;
        times.sort();

        for (i, (got, given)) in output.to_vec()?.into_iter().zip(input).enumerate() {
            let factors: u32 =
                choices[i / HIDDEN * TOP..][..TOP].iter().map(|[.., expert]| expert % 4 + 1).sum();
            assert_eq!(
                got,
                bf16::from_f32(given.to_f32() * factors as f32 / TOP as f32),
                "element {i}"
            );
        }
        if me == 0 {
            println!(
                "experts: {:.3} us a layer, right",
                times[2].as_secs_f64() * 1e6 / rounds as f64
            );
        }
        world.barrier()
    })
}
