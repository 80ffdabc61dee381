//! The order in which floats are added, bit for bit, against the manual's definition.

use oxshmem::{ErrorKind, Number, Op, Result, Team, World, bf16, f16};

use crate::common::{Launch, assert_error, by_every_route, in_job};

/// The values repeat after this many, so that the model is quick.
const PERIOD: usize = 211;

fn value(rank: usize, index: usize) -> f32 {
    let mut rng = fastrand::Rng::with_seed((rank * PERIOD + index) as u64);
    // Ranks cancel, so that a loss in `f32` shows in a narrower sum too.
    let large = [0.0, 3e4, -3e4][(rank + index) % 3] * (index % 2) as f32;
    if large == 0.0 { (rng.f32() - 0.5) * 10f32.powi(rng.i32(-3..2)) } else { large }
}

/// From the left within each node. Then the first nodes in pairs, until a power of two is left, and
/// then all in pairs until one is.
fn sum(nodes: &[Vec<usize>], value: impl Fn(usize) -> f32) -> f32 {
    let of = |node: &Vec<usize>| node.iter().map(|rank| value(*rank)).reduce(|a, b| a + b).unwrap();
    let mut sums = Vec::from_iter(nodes.iter().map(of));
    let mut pairs = sums.len() - (1 << sums.len().ilog2());
    while sums.len() > 1 {
        let rest = sums.split_off(2 * pairs);
        sums = sums.chunks(2).map(|pair| pair[0] + pair[1]).chain(rest).collect();
        pairs = sums.len() / 2;
    }
    sums[0]
}

fn check<T: Number>(
    (world, team): (&World<'_>, &Team<'_>),
    (op, nodes): (Op, &[Vec<usize>]),
    narrow: fn(f32) -> T,
    widen: fn(T) -> f32,
) -> Result<()> {
    const LONGEST: usize = 40_001;
    let repeated = |one: &dyn Fn(usize) -> T| {
        Vec::from_iter((0..PERIOD).map(one)).repeat(LONGEST / PERIOD + 1)
    };
    let mine = repeated(&|index| narrow(value(team.pe(), index)));
    let want = repeated(&|index| narrow(sum(nodes, |rank| widen(narrow(value(rank, index))))));
    let same = |a: &[T], b: &[T]| bytemuck::cast_slice::<T, u8>(a) == bytemuck::cast_slice(b);
    let array = world.alloc::<T>(LONGEST)?;
    // Each length and kind of buffer takes another path.
    for len in [2, PERIOD, 5_000, LONGEST] {
        let (view, mut private) = (array.view(..len), mine[..len].to_vec());
        view.copy_from(&private)?;
        let (each, case) =
            (len / team.pes(), format!("{op:?} of {len} {}", std::any::type_name::<T>()));
        let mut block = private[..each].to_vec();
        team.reduce_scatter(op, &mut block, array.view(..each * team.pes()))?;
        assert!(same(&block, &want[team.pe() * each..][..each]), "{case}, scattered");
        team.reduce_in_place(op, view)?;
        assert!(same(&view.to_vec()?, &want[..len]), "{case}");
        team.reduce_in_place(op, &mut private)?;
        assert!(same(&private, &want[..len]), "{case}, private");
    }
    Ok(())
}

fn check_all(world: &World<'_>, team: &Team<'_>) -> Result<()> {
    let hosts = team.fcollect_value(world.shared().world_pe(0).unwrap())?;
    let ranks = Vec::from_iter(0..team.pes());
    let runs = Vec::from_iter(ranks.chunk_by(|a, b| hosts[*a] == hosts[*b]).map(Vec::from));
    let mut nodes: Vec<Vec<usize>> = Vec::new();
    for rank in ranks {
        match nodes.iter_mut().find(|node| hosts[node[0]] == hosts[rank]) {
            Some(node) => node.push(rank),
            None => nodes.push(vec![rank]),
        }
    }
    check((world, team), (Op::Sum, &runs), f32::from, f32::from)?;
    check((world, team), (Op::WideSum, &nodes), f32::from, f32::from)?;
    check((world, team), (Op::WideSum, &nodes), bf16::from_f32, bf16::to_f32)?;
    check((world, team), (Op::WideSum, &nodes), f16::from_f32, f16::to_f32)
}

#[test]
fn sums_have_the_defined_bits_at_every_size() {
    by_every_route(2, |world| check_all(world, world));
    by_every_route(4, |world| check_all(world, world));
}

#[test]
fn long_sums_of_private_buffers_on_a_node_have_those_bits() {
    for pes in [2, 3] {
        in_job(&Launch::mapped(pes), |world| {
            let nodes = [Vec::from_iter(0..world.pes())];
            // Two windows at 2 PEs and no more; and several, of which the last has part of one slice.
            for len in [1 << 16, 150_001] {
                let repeated = |one: &dyn Fn(usize) -> f32| {
                    Vec::from_iter((0..PERIOD).map(one)).repeat(len / PERIOD + 1)[..len].to_vec()
                };
                let mine = repeated(&|index| value(world.pe(), index));
                let want = repeated(&|index| sum(&nodes, |rank| value(rank, index)));
                let (mut apart, mut in_place) = (vec![7.0; len + 1], mine.clone());
                world.reduce_into(Op::Sum, &mut apart[..len], &mine)?;
                world.reduce_in_place(Op::Sum, &mut in_place)?;
                assert!(apart[..len] == want && apart[len] == 7.0 && in_place == want, "{len}");
            }
            Ok(())
        });
    }
}

#[test]
#[cfg_attr(not(feature = "mpi"), ignore = "needs --features mpi")]
fn sums_and_scans_keep_their_order_when_ranks_mix_the_nodes() {
    in_job(&Launch::nodes(7, 3), |world| {
        check_all(world, world)?;
        let team = world.split(0, world.pe() % 3 / 2)?;
        check_all(world, &team)?;
        let mut below = [0];
        team.exclusive_scan(Op::Sum, &mut below, &[1 << team.pe()])?;
        assert_eq!(below, [(1 << team.pe()) - 1]);
        // This function does not commute.
        let append = |a: [u32; 2], b: [u32; 2]| [a[0] * b[1] + b[0], a[1] * b[1]];
        assert_eq!(team.reduce_with([team.pe() as u32 + 1, 10], append)?[0], 1_234_567);
        Ok(())
    });
}

#[test]
fn a_wide_sum_rounds_once_and_has_one_nan() {
    by_every_route(5, |world| {
        let mine = bf16::from_f32(if world.pe() == 0 { 256.0 } else { 1.0 });
        assert_eq!(world.reduce(Op::WideSum, mine)?.to_f32(), 260.0);
        let mut sums = [mine];
        world.inclusive_scan(Op::WideSum, &mut sums, &[mine])?;
        assert_eq!(sums[0], bf16::from_f32(256.0 + world.pe() as f32));
        let infinity = if world.pe() == 0 { f16::INFINITY } else { f16::NEG_INFINITY };
        assert_eq!(world.reduce(Op::WideSum, infinity)?.to_bits(), 0x7fff);
        assert_error(
            world.reduce(Op::WideSum, 1),
            ErrorKind::InvalidArgument,
            &["floats only", "i32"],
        );
        let op = if world.pe() == 1 { Op::Sum } else { Op::WideSum };
        assert_error(world.reduce(op, mine), ErrorKind::Mismatch, &["WideSum of bf16"]);
        Ok(())
    });
}

#[test]
#[cfg_attr(not(feature = "mpi"), ignore = "needs --features mpi")]
fn lanes_that_send_to_every_node_keep_the_order_of_the_tree() {
    in_job(&Launch::nodes(8, 2), |world| {
        for size in [6, 8] {
            let team = world.split_strided(0, 1, size)?;
            // Lone PEs exchange by recursive doubling, and a zero changes no sum.
            let lone = world.split_strided(0, 2, size / 2)?;
            let Some(team) = team else { continue };
            let mine = Vec::from_iter(
                (0..PERIOD).map(|at| lone.as_ref().map_or(0.0, |_| value(team.pe(), at))),
            );
            let results = |team: &Team<'_>| {
                let [mut below, mut all] = [mine.clone(), mine.clone()];
                team.exclusive_scan(Op::Sum, &mut below, &mine)?;
                team.reduce_in_place(Op::Sum, &mut all).map(|()| [below, all])
            };
            let got = results(&team)?;
            assert!(lone.as_ref().map(results).transpose()?.is_none_or(|want| got == want));
            assert_eq!(team.fcollect_value(team.pe())?, Vec::from_iter(0..size));
            let odd = if team.pe() == 3 { team.sync() } else { team.reduce(Op::Sum, 1).map(drop) };
            assert_error(odd, ErrorKind::Mismatch, &["PE 3 is in a barrier"]);
            if team.pe() != 5 {
                assert_error(team.sync(), ErrorKind::Mismatch, &["has destroyed"]);
            }
        }
        Ok(())
    });
}
