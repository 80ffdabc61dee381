//! Teams, collectives, locks, strided transfers and waits on many words, in real jobs.

mod across;
#[path = "../common/mod.rs"]
mod common;
mod custom;
mod faults;
mod model;
mod on_heap;
mod rounding;
mod subdomains;
mod teams;
mod threads;
mod uneven;

use common::{Launch, by_every_route, in_job};
use oxshmem::Op;

macro_rules! model_tests {
    ($($name:ident: $pes:literal),+) => {$(
        #[test]
        fn $name() {
            by_every_route($pes, |world| model::compare(world, world.heap(), 20, usize::MAX));
        }
    )+};
}
model_tests!(one_pe_matches_the_model: 1, two_pes_match_the_model: 2, three_pes_match_the_model: 3, five_pes_match_the_model: 5, eight_pes_match_the_model: 8);

#[test]
fn long_collectives_give_the_right_data_in_buffers_that_overlap() {
    by_every_route(3, |world| model::compare_overlaps(world, world.heap(), true));
}

#[test]
fn inexact_sums_have_the_same_bits_everywhere_and_every_time() {
    by_every_route(7, |world| {
        let mut rng = fastrand::Rng::with_seed(world.pe() as u64);
        let values: Vec<f32> =
            (0..20_000).map(|_| (rng.f32() - 0.5) * 10f32.powi(rng.i32(-6..6))).collect();
        let array = world.alloc::<f32>(values.len())?;
        let mut whole = values.clone();
        world.reduce_in_place(Op::Sum, &mut whole)?;
        // Each length and kind of buffer takes another path.
        for len in [1, 100, 400, values.len()] {
            array.view(..).copy_from(&values)?;
            world.reduce_in_place(Op::Sum, array.view(..len))?;
            let bits = |sums: &[f32]| sums.iter().map(|sum| sum.to_bits()).collect::<Vec<_>>();
            let (mine, mut firsts) = (bits(&array.view(..len).to_vec()?), bits(&whole[..len]));
            world.broadcast_in_place(&mut firsts, 0)?;
            assert!(mine == firsts, "{len} elements");
        }
        Ok(())
    });
}

#[test]
fn subsets_of_three_five_and_seven_reduce_exactly_in_place() {
    in_job(&Launch::mapped(7), |world| {
        let array = world.alloc::<usize>(9000)?;
        for (pes, len) in [3, 5, 7].into_iter().flat_map(|pes| [(pes, 1), (pes, array.len())]) {
            let Some(team) = world.split_strided(7 - pes, 1, pes)? else { continue };
            (0..len).for_each(|i| array.view(..).store(i, i << team.pe()));
            team.reduce_in_place(Op::Sum, array.view(..len))?;
            assert!(array.view(..len).iter().eq((0..len).map(|i| i * ((1 << pes) - 1))));
        }
        Ok(())
    });
}

#[test]
fn plain_values_are_reduced_gathered_and_broadcast() {
    in_job(&Launch::mapped(3), |world| {
        assert_eq!(world.reduce(Op::Sum, world.pe() as f64 + 0.5)?, 4.5);
        assert_eq!(world.fcollect_value([world.pe(); 2])?, [[0, 0], [1, 1], [2, 2]]);
        assert_eq!(world.broadcast_value(world.pe() * 7, 2)?, 14);
        Ok(())
    });
}

#[test]
fn a_root_that_helps_copy_fills_each_members_own_range() {
    const LEN: usize = 70_001;
    in_job(&Launch::mapped(3), |world| {
        let array = world.alloc::<u8>(LEN + 9)?;
        for root in 0..3 {
            let (mut want, range) =
                (common::pattern(world.pe(), LEN + 9), 1 + world.pe()..1 + world.pe() + LEN);
            array.view(..).copy_from(&want)?;
            world.broadcast_in_place(array.view(range.clone()), root)?;
            want[range].copy_from_slice(&common::pattern(root, LEN + 9)[1 + root..][..LEN]);
            assert!(array.to_vec()? == want, "from root {root}");
        }
        Ok(())
    });
}

#[test]
fn two_pes_that_reduce_halves_fill_each_ones_own_destination() {
    const LEN: usize = 70_001;
    in_job(&Launch::mapped(2), |world| {
        let (source, dest) = (world.alloc::<u8>(LEN)?, world.alloc::<u8>(LEN + 9)?);
        let [a, b] = [0, 1].map(|pe| common::pattern(pe, LEN));
        let sums: Vec<u8> = a.iter().zip(&b).map(|(a, b)| a.wrapping_add(*b)).collect();
        source.view(..).copy_from([&a, &b][world.pe()])?;

        let (mut want, range) = (vec![0; LEN + 9], 1 + world.pe()..1 + world.pe() + LEN);
        world.reduce_into(Op::Sum, dest.view(range.clone()), &source)?;
        want[range].copy_from_slice(&sums);
        assert!(dest.to_vec()? == want);

        // One private destination sends both PEs the other way.
        let mut private = vec![0; LEN];
        if world.pe() == 0 {
            world.reduce_into(Op::Sum, &mut private, &source)?;
        } else {
            world.reduce_into(Op::Sum, dest.view(..LEN), &source)?;
            private = dest.view(..LEN).to_vec()?;
        }
        world.reduce_in_place(Op::Sum, &source)?;
        assert!(private == sums && source.to_vec()? == sums);
        Ok(())
    });
}

macro_rules! host_heap_tests {
    ($($name:ident),+) => {$(
        #[test]
        fn $name() {
            in_job(&Launch::mapped(1), |world| on_heap::$name(world, world.heap()));
            by_every_route(3, |world| on_heap::$name(world, world.heap()));
        }
    )+};
}
host_heap_tests!(
    a_lock_guards_a_count,
    strided_transfers_keep_their_gaps,
    transfers_to_oneself_may_overlap,
    non_blocking_atomics_fetch,
    atomics_are_filled_read_and_reduced_in_bulk,
    minima_and_maxima_follow_the_words_type,
    many_words_are_tested_and_awaited
);
