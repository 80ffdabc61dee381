//! Subdomains: their halos, whom they wait for, and that nobody writes one outside an exchange.

use std::time::Duration;

use oxshmem::ErrorKind::{InvalidPe, Mismatch, OutOfBounds};
use oxshmem::testing::{self, Test};
use oxshmem::{Cmp, Result};

use crate::common::{Launch, assert_error, by_every_route};

#[path = "../../examples/stencil.rs"]
mod example;

#[test]
fn the_example_matches_one_pe() {
    Test::new(3).run_main(example::main);
}

#[test]
fn halos_arrive_in_each_exchange_and_at_no_other_time() {
    // Long enough to travel apart from the signal that follows it.
    const HALO: usize = 20_000;
    for pes in [1, 3] {
        by_every_route(pes, |world| {
            let (me, left, right) = (world.pe(), world.ring(-1), world.ring(1));
            let halos =
                [(1..1 + HALO, HALO + 2..2 * HALO + 2, right), (0..1, HALO + 1..HALO + 2, left)];
            let mut cells = world.subdomain::<usize>(2 * HALO + 2, halos)?;
            for step in 1..=12 {
                cells.fill(100 * step + me);
                // The others run ahead meanwhile, as far as they can.
                if step % pes == me {
                    std::thread::sleep(Duration::from_millis(10));
                }
                assert!(*std::hint::black_box(&*cells) == vec![100 * step + me; 2 * HALO + 2]);
                cells.exchange()?;
                assert_eq!((cells[0], cells[HALO + 1]), (100 * step + right, 100 * step + me));
                assert!(cells[1..=HALO] == vec![100 * step + left; HALO]);
            }
            Ok(())
        });
    }
}

#[test]
fn only_neighbours_wait_for_each_other_and_halos_may_go_one_way() {
    by_every_route(3, |world| {
        let (me, done) = (world.pe(), world.atomic(0u32)?);
        let make = |_| world.subdomain::<usize>(2, (me == 0).then_some((0..1, 1..2, 1)));
        let mut fields = (0..10).map(make).collect::<Result<Vec<_>>>()?;
        if me == 2 {
            done.wait_until(Cmp::Eq, 2)?;
        }
        for (index, field) in fields.iter_mut().enumerate() {
            field[1] = 10 * index + me + 1;
            field.exchange()?;
            assert_eq!(field[0], if me == 1 { 10 * index + 1 } else { 0 });
        }
        world.ctx()?.atomic_inc(&done, 2)
    });
}

#[test]
fn a_bad_halo_fails_on_all_and_no_pe_gets_an_array_over_a_subdomain() {
    testing::run(2, |world| {
        let with = |halo| world.subdomain::<u8>(4, (world.pe() == 1).then_some(halo));
        assert_error(with((3..5, 0..2, 0)), OutOfBounds, &["on PE 1", "3..5"]);
        assert_error(with((0..2, 3..5, 0)), OutOfBounds, &["on PE 1", "3..5"]);
        assert_error(with((0..1, 1..3, 0)), OutOfBounds, &["[1] elements", "[2]"]);
        assert_error(with((0..1, 1..2, 2)), InvalidPe, &["no PE 2"]);
        let disguised = || {
            let _handles = (world.alloc::<u8>(4)?, world.atomics::<u64>(4)?);
            world.barrier()
        };
        let made = if world.pe() == 0 { disguised() } else { with((0..1, 1..2, 0)).map(drop) };
        assert_error(made, Mismatch, &["a barrier", "a subdomain"]);
        Ok(())
    });
}

#[test]
fn a_pe_that_skips_an_exchange_is_named() {
    let body = || {
        oxshmem::run(|world| {
            let mut cells =
                world.subdomain::<u8>(2, (world.pe() < 2).then(|| (0..1, 1..2, world.ring(1))))?;
            if world.pe() == 1 { Ok(()) } else { cells.exchange() }
        })
    };
    let words = ["PE 1 to enter an exchange of halos", "the halos of PE 1", "subdomains.rs"];
    Launch::mapped(3).inspect(|| body().unwrap(), |outcome| outcome.assert_failed_with(&words));
}

#[cfg(feature = "ndarray")]
#[test]
#[allow(clippy::reversed_empty_ranges, reason = "ndarray counts a negative index from the end")]
fn strided_halos_match_ndarrays_own_slicing() {
    use oxshmem::ndarray::{Array3, s};

    const SHAPE: (usize, usize, usize) = (5, 6, 7);
    by_every_route(2, |world| {
        let cases = [
            (s![..1, .., ..], s![-1.., .., ..]),
            (s![.., ..2, ..], s![.., -2.., ..]),
            (s![1..-1, 1..-1, ..1], s![1..-1, 1..-1, 5..6]),
            (s![..;2, 1..;2, ..3], s![..3, ..3;-1, 4..;-1]),
            (s![..2;-1, ..;-4, ..;-1], s![3.., 1..3, ..]),
            (s![.., 6.., ..], s![.., ..0;-1, ..]),
            (s![4.., 5.., 6..], s![..1, ..1, ..1]),
        ];
        let of = |pe| Array3::from_shape_fn(SHAPE, |(x, y, z)| [pe, x, y, z].map(|at| at as u8));
        for (dest, source) in cases {
            // One way, so that no source is a destination too.
            let mut grid =
                world.subdomain_nd(SHAPE, (world.pe() == 0).then_some((dest, source, 1)))?;
            let mut want = of(world.pe());
            grid.view_mut().assign(&want);
            grid.exchange()?;
            if world.pe() == 1 {
                want.slice_mut(dest).assign(&of(0).slice(source));
            }
            assert_eq!(grid.view(), want, "{dest:?}");
        }
        let mut grid = world.subdomain_nd((3, 3), [(s![.., -1], s![1, ..], world.ring(1))])?;
        grid.fill(world.pe());
        grid.exchange()?;
        assert_eq!(grid.view().row(0).to_vec(), [world.pe(), world.pe(), world.ring(1)]);

        for bad in [s![.., 3], s![.., -4], s![..4, 0], s![-4.., 0]] {
            let made = world.subdomain_nd::<u8, _>((3, 3), [(bad, s![.., 0], 0)]);
            assert_error(made, OutOfBounds, &["lies outside a subdomain of shape [3, 3]"]);
        }
        let huge = world.subdomain_nd::<u8, _>((1 << 40, 1 << 40), [(s![.., 0], s![0, ..], 0)]);
        assert_error(huge, oxshmem::ErrorKind::InvalidArgument, &["overflows"]);
        Ok(())
    });
}
