//! A put answered by a put, while both PEs poll in the library, and while they poll with plain loads.
//! Then only the proxy threads move anything.

use oxshmem::{Cmp, Result, World};

use crate::work::{micros, quantile, report};

const TRIPS: usize = 2000;

pub fn run(world: &World<'_>) -> Result<()> {
    let (ctx, ball, me) = (world.ctx()?, world.atomic(0u64)?, world.pe());
    let mut turn = 0;
    for (name, in_library) in [("in the library", true), ("with plain loads", false)] {
        let has_come = |turn| match in_library {
            true => ball.test(Cmp::Eq, turn).unwrap(),
            false => ball.load().unwrap() == turn,
        };
        let mut trip = || {
            turn += 1;
            (me == 0).then(|| ctx.atomic_set(&ball, turn, 1).unwrap());
            while !has_come(turn) {}
            (me == 1).then(|| ctx.atomic_set(&ball, turn, 0).unwrap());
        };
        world.barrier()?;
        // Means, since a rare long wait is what a timer costs.
        let mut mean = || micros(|| (0..TRIPS / 10).for_each(|_| trip())) / (TRIPS / 10) as f64;
        let mut means = [(); 10].map(|()| mean());
        if me == 0 {
            report(&format!("round trip polled {name}"), quantile(&mut means, 0.5));
        }
    }
    world.barrier()
}
