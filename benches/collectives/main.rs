//! Times the host collectives as `benches/peers/collectives.c` times the peers': one call at a time, with
//! a barrier between calls and the source rewritten before each. `scripts/compare` runs both.
//!
//! The arguments are `all`, `long` (which adds 16 MiB), `barriers` or `stream`, and the most calls in a sample.

#[cfg(feature = "gpu")]
mod on_stream;
mod timing;

use oxshmem::{Op, Result, View, World};

use timing::{measure, report};

const SIZES: [usize; 6] = [8, 1 << 10, 16 << 10, 128 << 10, 1 << 20, 16 << 20];
/// The longest size is left out where a buffer would have more bytes than this.
const LONGEST_BUFFER: usize = 32 << 20;
/// Barriers are timed back to back, this many in place of each call.
const BARRIERS_A_CALL: usize = 20;

fn main() -> Result<()> {
    let mode = std::env::args().nth(1).unwrap_or_default();
    let most_calls = std::env::args().nth(2).map_or(100, |n| n.parse().expect("a whole number"));
    oxshmem::run(|world| {
        #[cfg(feature = "gpu")]
        if mode == "stream" {
            return on_stream::sums(world, most_calls);
        }
        let count = BARRIERS_A_CALL * most_calls;
        let barriers = || (0..count).try_for_each(|_| world.barrier());
        report(world, "barrier", measure(world, 1, |_| (), barriers)? / count as f64);
        if mode == "barriers" { Ok(()) } else { sized(world, mode == "long", most_calls) }
    })
}

fn sized(world: &World<'_>, is_long: bool, most_calls: usize) -> Result<()> {
    let (me, pes) = (world.pe(), world.pes());
    let room = (pes << 20).max(if is_long { LONGEST_BUFFER } else { 0 });
    let (source, dest) = (world.alloc::<f64>(room / 8)?, world.alloc::<f64>(room / 8)?);
    for name in ["broadcast", "fcollect", "alltoall", "sum"] {
        for bytes in SIZES {
            let len = bytes / size_of::<f64>();
            let parts = if matches!(name, "alltoall" | "fcollect") { pes } else { 1 };
            if bytes > 1 << 20 && !is_long || bytes * parts > room {
                continue;
            }
            let from = source.view(..if name == "alltoall" { len * pes } else { len });
            let to = dest.view(..len * parts);
            fill(to, 0.0);
            let rewrite = |calls_left: usize| fill(from, (me + calls_left) as f64);
            let call = || match name {
                "broadcast" => world.broadcast_in_place(if me == 0 { from } else { to }, 0),
                "fcollect" => world.fcollect(to, from),
                "alltoall" => world.alltoall(to, from),
                _ => world.reduce_into(Op::Sum, to, from),
            };
            let fewest = if bytes * parts < 16 << 20 { 8 } else { 2 };
            let calls = ((4 << 20) / (bytes * pes)).max(fewest).min(most_calls);
            let micros = measure(world, calls, rewrite, call)?;
            let expected = |index: usize| match name {
                "broadcast" => me.min(1),
                "sum" => pes * (pes + 1) / 2,
                _ => index / len + 1,
            };
            assert!(
                to.iter().enumerate().all(|(index, value)| value == expected(index) as f64),
                "{name} of {bytes} bytes gave a wrong result"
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
