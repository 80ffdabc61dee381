//! Reductions by the program's own function, and the place of an extreme.

use oxshmem::ErrorKind::{InvalidArgument, Mismatch};
use oxshmem::testing;
use oxshmem::{Op, World};

use crate::common::{Launch, assert_error, by_every_route};

#[test]
fn a_programs_own_function_is_applied_in_the_order_of_ranks() {
    let job = |world: &World<'_>| {
        // Composes maps `x * a + b`, which is associative but does not commute.
        let modulus = world.broadcast_value(1009, 0)?;
        let then = |f: [u32; 3], g: [u32; 3]| {
            [f[0] * g[0] % modulus, (f[1] * g[0] + g[1]) % modulus, f[2] + g[2]]
        };
        let map = |pe: usize, i: usize| [2 + pe as u32, i as u32 + pe as u32, 1];
        let want = |i| (0..world.pes()).map(|pe| map(pe, i)).reduce(then).unwrap();
        assert_eq!(world.reduce_with(map(world.pe(), 5), then)?, want(5));
        let array = world.alloc::<[u32; 3]>(33_000)?;
        for count in [0, 1, 700, array.len()] {
            let mut private = Vec::from_iter((0..count).map(|i| map(world.pe(), i)));
            array.view(..count).copy_from(&private)?;
            world.reduce_in_place_with(array.view(..count), then)?;
            world.reduce_in_place_with(&mut private, then)?;
            assert!(private.iter().copied().eq((0..count).map(want)), "{count} elements");
            assert!(array.view(..count).to_vec()? == private, "{count} elements");
        }
        Ok(())
    };
    testing::run(2, job);
    by_every_route(6, job);
}

#[test]
fn an_extreme_comes_with_its_lowest_place_and_a_nan_loses() {
    by_every_route(4, |world| {
        let (me, place) = (world.pe(), [40, 30, 20, 10][world.pe()]);
        let value = [f32::NAN, -1.5, -1.5, 3.0][me];
        assert_eq!(world.min_at(value, place)?, (-1.5, 20));
        assert_eq!(world.max_at(value, place)?, (3.0, 10));
        assert_eq!(world.max_at([7i8, -128, 7, 0][me], me)?, (7, 0));
        assert_eq!(world.min_at(u64::MAX - me as u64, usize::MAX)?, (u64::MAX - 3, usize::MAX));
        assert_eq!(world.min_at(f64::NAN, place)?.1, 10);

        let differs = if me == 2 { world.max_at(1u8, 0) } else { world.min_at(1u8, 0) };
        assert_error(differs, Mismatch, &["Min", "Max"]);
        let differs =
            if me == 2 { world.reduce_with(1, u32::max) } else { world.reduce(Op::Max, 1) };
        assert_error(differs, Mismatch, &["the program's function", "Max of u32"]);
        assert_error(world.reduce_with((), |(), ()| ()), InvalidArgument, &["1 to 8192 bytes"]);
        Ok(())
    });
}

#[test]
fn a_function_cannot_call_its_team_and_its_panic_ends_the_job() {
    let body = |world: &World<'_>| {
        world.reduce_with(1u8, |a, _| {
            assert_error(world.sync(), InvalidArgument, &["inside another"]);
            a
        })?;
        world.reduce_with(1u8, |a, _| if world.pe() == 1 { panic!("no way") } else { a })
    };
    Launch::mapped(2).inspect(
        || drop(oxshmem::run(body)),
        |outcome| outcome.assert_failed_with(&["PE 1 ends the job: in a reduction's", ": no way"]),
    );
}
