//! Times the host collectives as `benches/peers/collectives.c` times the peers': one call at a time,
//! a barrier between calls, the mean over PEs, and the median of five samples. `compare` runs both.
//!
//! The argument is `steady` (the default), `rewritten` (sources change before each call) or `barriers`.

use std::time::{Duration, Instant};

use oxshmem::{Op, Result, View, World};

const SIZES: [usize; 10] =
    [8, 32, 128, 512, 2 << 10, 8 << 10, 32 << 10, 128 << 10, 512 << 10, 1 << 20];
const MOST: usize = (1 << 20) / size_of::<f64>();
const SAMPLES: usize = 5;

fn main() -> Result<()> {
    let mode = std::env::args().nth(1).unwrap_or_default();
    oxshmem::run(|world| {
        let barriers = || (0..10_000).try_for_each(|_| world.barrier());
        let each = measure(world, 1, || (), barriers)? / 10_000.0;
        report(world, "barrier", each);
        if mode == "barriers" { Ok(()) } else { sized(world, mode == "rewritten") }
    })
}

fn sized(world: &World<'_>, rewritten: bool) -> Result<()> {
    let (me, pes, ctx) = (world.pe(), world.pes(), world.ctx()?);
    let (source, dest) = (world.alloc::<f64>(MOST * pes)?, world.alloc::<f64>(MOST * pes)?);
    for name in ["broadcast", "fcollect", "alltoall", "sum", "copy"] {
        for bytes in SIZES {
            let len = bytes / size_of::<f64>();
            let from = source.view(..if name == "alltoall" { len * pes } else { len });
            let to =
                dest.view(..if matches!(name, "alltoall" | "fcollect") { len * pes } else { len });
            fill(from, me as f64 + 1.0);
            fill(to, 0.0);
            let prepare = || {
                if rewritten {
                    fill(from, me as f64 + 1.0);
                }
            };
            let call = || match name {
                "broadcast" => world.broadcast_in_place(if me == 0 { from } else { to }, 0),
                "fcollect" => world.fcollect(to, from),
                "alltoall" => world.alltoall(to, from),
                "sum" => world.reduce_into(Op::Sum, to, from),
                _ => ctx.get(to, from, world.ring(1)),
            };
            let micros = measure(world, ((4 << 20) / (bytes * pes)).clamp(8, 500), prepare, call)?;
            let expected = |index: usize| match name {
                "broadcast" => me.min(1),
                "sum" => pes * (pes + 1) / 2,
                "copy" => world.ring(1) + 1,
                _ => index / len + 1,
            };
            assert!(
                to.iter().enumerate().all(|(index, value)| value == expected(index) as f64),
                "{name}"
            );
            report(world, &format!("{name} {bytes}"), micros);
        }
    }
    Ok(())
}

fn fill(view: View<'_, f64>, value: f64) {
    // SAFETY: other PEs read it only between the next barrier and the one after.
    unsafe { view.as_mut_slice() }.fill(value);
}

/// Microseconds a call.
fn measure(
    world: &World<'_>,
    calls: usize,
    prepare: impl Fn(),
    call: impl Fn() -> Result<()>,
) -> Result<f64> {
    let mut samples = Vec::new();
    for _ in 0..=SAMPLES {
        let mut spent = Duration::ZERO;
        for _ in 0..calls {
            prepare();
            world.barrier()?;
            let start = Instant::now();
            call()?;
            spent += start.elapsed();
            world.barrier()?;
        }
        samples
            .push(world.reduce(Op::Sum, spent.as_secs_f64())? * 1e6 / (calls * world.pes()) as f64);
    }
    // The first sample warms up.
    samples[1..].sort_by(f64::total_cmp);
    Ok(samples[1 + SAMPLES / 2])
}

fn report(world: &World<'_>, case: &str, micros: f64) {
    if world.pe() == 0 {
        println!("{case}\t{micros:.3}");
    }
}
