//! Small operations, a call for each: streams that do not wait, and threads that wait for each reply.

use oxshmem::{Result, World};

use crate::work::{WORDS, report, scatter, time};

const THREADS: u64 = 4;
/// The round trips that each thread makes in one pass.
const TRIPS: u64 = 500;

pub fn run(world: &World<'_>) -> Result<()> {
    let (data, counters) = (world.alloc::<u64>(8 * WORDS)?, world.atomics::<u64>(WORDS)?);
    let total = world.atomic(0u64)?;
    if world.pe() == 0 {
        let (ctx, places) = (world.ctx()?, || (0..WORDS).map(scatter));
        let rate = |name, pass: &mut dyn FnMut() -> Result<()>| {
            report(name, WORDS as f64 / time(|| pass().unwrap()));
        };
        rate("scattered 64-byte puts", &mut || {
            places()
                .try_for_each(|at| ctx.put(data.view(8 * at..8 * at + 8), &[at as u64; 8], 1))?;
            ctx.quiet()
        });

        let mut found = vec![0; WORDS];
        rate("scattered non-blocking gets", &mut || {
            let mut each = found.chunks_mut(1).zip(places());
            ctx.nbi(|scope| {
                each.try_for_each(|(to, at)| scope.get(to, data.view(8 * at..=8 * at), 1))
            })
        });
        assert!(found.iter().zip(places()).all(|(value, at)| *value == at as u64));

        let mut passes = 0;
        rate("scattered non-blocking fetch-adds", &mut || {
            let mut each = found.iter_mut().zip(places());
            passes += 1;
            ctx.nbi(|scope| {
                each.try_for_each(|(old, at)| scope.atomic_fetch_add(old, counters.at(at), 1, 1))
            })
        });
        assert!(found.iter().all(|old| old + 1 == passes));

        let trips = || {
            let ctx = world.ctx().unwrap();
            (0..TRIPS).for_each(|_| _ = ctx.atomic_fetch_inc(&total, 1).unwrap());
        };
        let mut passes = 0;
        let micros = time(|| {
            std::thread::scope(|scope| (0..THREADS).for_each(|_| _ = scope.spawn(trips)));
            passes += 1;
        });
        report("fetch-add by each of 4 threads", micros / TRIPS as f64);
        assert_eq!(ctx.atomic_fetch(&total, 1)?, passes * THREADS * TRIPS);
    }
    world.barrier()
}
