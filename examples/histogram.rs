//! Histogram: every PE counts random draws in a table that is spread over all PEs. Each draw goes
//! through a channel to the PE that has its bin, so the table is a plain vector with no atomics.
//!
//! `oxshmem run -n 4 target/release/examples/histogram`

use std::time::Instant;

const DRAWS_PER_PE: usize = 1 << 20;
const BINS_PER_PE: u32 = 10_000;

/// A PE's draws, each a bin and the PE that has it.
fn draws(seed: usize, pes: usize) -> impl Iterator<Item = (u32, usize)> {
    let mut random = fastrand::Rng::with_seed(seed as u64);
    (0..DRAWS_PER_PE).map(move |_| (random.u32(..BINS_PER_PE), random.usize(..pes)))
}

pub(crate) fn main() -> oxshmem::Result<()> {
    oxshmem::run(|world| {
        let (me, pes) = (world.pe(), world.pes());
        let mut counts = vec![0u64; BINS_PER_PE as usize];
        let mut channel = world.channel::<u32>("bins")?;

        let started = Instant::now();
        channel.exchange(
            |sender| draws(me, pes).try_for_each(|(bin, pe)| sender.send(&bin, pe)),
            |&bin, _| {
                counts[bin as usize] += 1;
                Ok(())
            },
        )?;
        let elapsed = started.elapsed();

        // Each PE replays everybody's draws for its own bins.
        let mut expected = vec![0; counts.len()];
        let all = (0..pes).flat_map(|seed| draws(seed, pes));
        all.filter(|(_, pe)| *pe == me).for_each(|(bin, _)| expected[bin as usize] += 1);
        assert!(counts == expected, "PE {me} has miscounted");

        world.barrier()?;
        if me == 0 {
            println!("counted {} draws in {elapsed:.1?}", pes * DRAWS_PER_PE);
        }
        Ok(())
    })
}
