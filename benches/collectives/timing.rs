//! A sample is the slowest PE's mean, and a figure the median of five samples.

use std::time::{Duration, Instant};

use oxshmem::{Op, Result, World};

const SAMPLES: usize = 5;

/// Microseconds a call. `prepare` is told how many calls are left, down to 1.
pub fn measure(
    world: &World<'_>,
    calls: usize,
    prepare: impl Fn(usize),
    call: impl Fn() -> Result<()>,
) -> Result<f64> {
    let mut samples = Vec::new();
    for _ in 0..=SAMPLES {
        let mut spent = Duration::ZERO;
        for left in (1..=calls).rev() {
            prepare(left);
            world.barrier()?;
            let start = Instant::now();
            call()?;
            spent += start.elapsed();
            world.barrier()?;
        }
        samples.push(world.reduce(Op::Max, spent.as_secs_f64())? * 1e6 / calls as f64);
    }
    // The first sample warms up.
    samples[1..].sort_by(f64::total_cmp);
    Ok(samples[1 + SAMPLES / 2])
}

pub fn report(world: &World<'_>, case: &str, micros: f64) {
    if world.pe() == 0 {
        println!("{case}\t{micros:.3}");
    }
}
