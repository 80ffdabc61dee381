//! Times a sum of `bf16` on a stream as `benches/peers/nccl.c` times NCCL's: calls back to back from one
//! buffer to another, and then a wait for the stream.

use oxshmem::{Op, Result, World, bf16};

use crate::timing::{measure, report};

const SIZES: [usize; 6] = [1 << 10, 16 << 10, 128 << 10, 1 << 20, 8 << 20, 64 << 20];

pub fn sums(world: &World<'_>, most_calls: usize) -> Result<()> {
    let (gpu, pes) = (world.gpu()?, world.pes());
    let (team, stream) = (gpu.world_team(), gpu.stream()?);
    for bytes in SIZES {
        // Every sum is exact, and differs from those near it.
        let repeated = |value: &dyn Fn(usize) -> usize| {
            let period = Vec::from_iter((0..7).map(|index| bf16::from_f32(value(index) as f32)));
            Vec::from_iter(period.into_iter().cycle().take(bytes / size_of::<bf16>()))
        };
        let mine = repeated(&|index| index + world.pe() % 2);
        let (source, dest) = (gpu.buffer_from(&mine)?, gpu.buffer::<bf16>(mine.len())?);
        let calls = ((32 << 20) / bytes).clamp(1, most_calls);
        let all = || {
            (0..calls).try_for_each(|_| stream.reduce(&team, Op::WideSum, &dest, &source))?;
            stream.synchronize()
        };
        let micros = measure(world, 1, |_| (), all)? / calls as f64;
        let is_right = dest.to_vec()? == repeated(&|index| index * pes + pes / 2);
        assert!(is_right, "the sum of {bytes} bytes gave a wrong result");
        report(world, &format!("sum {bytes}"), micros);
    }
    Ok(())
}
