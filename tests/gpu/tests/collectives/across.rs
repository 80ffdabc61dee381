//! Collectives on streams, for teams that span nodes.

use std::sync::atomic::Ordering::SeqCst;

use oxshmem::gpu::{Gpu, Team};
use oxshmem::{Number, Op, Result, bf16, f16};
use oxshmem_gpu_tests::{Card, gpu_tests};
use oxshmem_harness::Launch;

use crate::{in_jobs, prepared, sends};

gpu_tests! {
    every_method_has_the_defined_bits,
    bytes_cross_the_network_as_seldom_as_they_can,
    a_channel_takes_several_windows,
    teams_run_at_once_and_hand_on_their_memory,
}

/// The values repeat after this many, so that the model is quick.
const PERIOD: usize = 211;

fn value(rank: usize, index: usize) -> f32 {
    let mut rng = fastrand::Rng::with_seed((rank * PERIOD + index) as u64);
    // Ranks cancel, so that another order gives other bits in a narrow sum too.
    let large = [0.0, 3e4, -3e4][(rank + index) % 3] * (index % 2) as f32;
    if large == 0.0 { (rng.f32() - 0.5) * 10f32.powi(rng.i32(-3..2)) } else { large }
}

fn repeated<T: Copy>(period: &[T], len: usize) -> Vec<T> {
    let mut all = period.repeat(len / period.len() + 1);
    all.truncate(len);
    all
}

fn same<T: Number>(a: &[T], b: &[T]) -> bool {
    bytemuck::cast_slice::<T, u8>(a) == bytemuck::cast_slice(b)
}

/// A stream's team and the host's, which have the same members.
type Teams<'a, 'job> = (Gpu<'a, 'job>, &'a Team<'job>, &'a oxshmem::Team<'job>);

/// A `WideSum` must have the host's bits, and a `Sum` or a scan those of one member after another.
fn check_sums<T: Number>(
    (gpu, team, on_host): Teams<'_, '_>,
    (op, lens): (Op, &[usize]),
    narrow: fn(f32) -> T,
    widen: fn(T) -> f32,
) -> Result<()> {
    let (me, pes, stream) = (team.pe(), team.pes(), gpu.stream()?);
    let mine = Vec::from_iter((0..PERIOD).map(|index| narrow(value(me, index))));
    let from_left = |ranks: usize| {
        let add = |sum: f32, next: f32| {
            if op == Op::WideSum { sum + next } else { widen(narrow(sum + next)) }
        };
        let values = |index| (0..ranks).map(move |rank| widen(narrow(value(rank, index))));
        Vec::from_iter((0..PERIOD).map(|index| narrow(values(index).reduce(add).unwrap_or(0.0))))
    };
    let mut sums = from_left(pes);
    if op == Op::WideSum {
        on_host.reduce_into(op, &mut sums, &mine)?;
    }
    for &len in lens {
        let case = format!("{op:?} of {len} {}", std::any::type_name::<T>());
        let (each, want) = (len.div_ceil(pes), repeated(&sums, len + pes));
        let (all, part) = (gpu.buffer_from(&repeated(&mine, len))?, gpu.buffer::<T>(each)?);
        stream.reduce_scatter(team, op, &part, &gpu.buffer_from(&repeated(&mine, each * pes))?)?;
        let below = gpu.buffer::<T>(len)?;
        stream.exclusive_scan(team, op, &below, &all)?;
        stream.reduce(team, op, &all, &all)?;
        stream.synchronize()?;
        assert!(same(&all.to_vec()?, &want[..len]), "{case}");
        assert!(same(&part.to_vec()?, &want[me * each..][..each]), "{case}, scattered");
        assert!(same(&below.to_vec()?, &repeated(&from_left(me), len)), "{case}, scanned");
    }
    Ok(())
}

fn check_moves((gpu, team, _): Teams<'_, '_>, lens: &[usize]) -> Result<()> {
    let (me, pes, stream) = (team.pe(), team.pes(), gpu.stream()?);
    for &len in lens {
        let part = |from: usize, to: usize| {
            repeated(&Vec::from_iter((0..PERIOD).map(|at| (at + 31 * from + 7 * to) as u8)), len)
        };
        let all = |part: &dyn Fn(usize) -> Vec<u8>| Vec::from_iter((0..pes).map(part)).concat();
        let (one, many) =
            (gpu.buffer_from(&part(me, 0))?, gpu.buffer_from(&all(&|to| part(me, to)))?);
        let (joined, swapped) = (gpu.buffer::<u8>(len * pes)?, gpu.buffer::<u8>(len * pes)?);
        stream.fcollect(team, &joined, &one)?;
        stream.alltoall(team, &swapped, &many)?;
        stream.broadcast(team, &many, &many, pes - 2)?;
        stream.synchronize()?;
        assert!(joined.to_vec()? == all(&|from| part(from, 0)), "fcollect of {len}");
        assert!(swapped.to_vec()? == all(&|from| part(from, me)), "alltoall of {len}");
        assert!(many.to_vec()? == all(&|to| part(pes - 2, to)), "broadcast of {len}");
    }
    Ok(())
}

fn check_all(card: Card, teams: Teams<'_, '_>) -> Result<()> {
    let lens = [3, card.scaled(card.pick(40_001, 5_000_001))];
    check_sums(teams, (Op::WideSum, &lens), bf16::from_f32, bf16::to_f32)?;
    check_sums(teams, (Op::WideSum, &[PERIOD]), f16::from_f32, f16::to_f32)?;
    check_sums(teams, (Op::WideSum, &[PERIOD]), f32::from, f32::from)?;
    check_sums(teams, (Op::Sum, &[3, lens[1] / 2]), f32::from, f32::from)?;
    check_sums(teams, (Op::Sum, &[PERIOD]), bf16::from_f32, bf16::to_f32)?;
    check_moves(teams, &[3, lens[1] / 2])
}

fn every_method_has_the_defined_bits(card: Card) {
    in_jobs(card, &[(5, 1)], |world, gpu| check_all(card, (gpu, &gpu.world_team(), world)));
    // Nodes of three, three and two, and then the same PEs in an order that mixes them.
    in_jobs(card, &[(8, 3)], |world, gpu| {
        check_all(card, (gpu, &gpu.world_team(), world))?;
        let mixed = world.split(0, world.pe() % 3 / 2)?;
        check_all(card, (gpu, &gpu.team(Some(&mixed))?.unwrap(), &mixed))
    });
    let by_fabric =
        Launch::nodes(3, 2).env("OXSHMEM_TRANSPORT", "fabric").env("OXSHMEM_CHECK", "1");
    prepared(card, by_fabric).run(|| {
        oxshmem::run(|world| check_all(card, (world.gpu()?, &world.gpu()?.world_team(), world)))
            .unwrap();
    });
}

fn a_channel_takes_several_windows(card: Card) {
    let launch = Launch::nodes(3, 2).env("OXSHMEM_GPU_COLLECTIVE_BLOCKS", "3");
    let job = || {
        oxshmem::run(|world| {
            let (gpu, len) = (world.gpu()?, card.scaled(400_001));
            let (team, stream) = (gpu.world_team(), gpu.stream()?);
            let period = |times: u64| Vec::from_iter((0..PERIOD as u64).map(|index| times * index));
            let values = gpu.buffer_from(&repeated(&period(world.pe() as u64 + 1), len))?;
            stream.reduce(&team, Op::Sum, &values, &values)?;
            stream.synchronize()?;
            assert!(same(&values.to_vec()?, &repeated(&period(6), len)));
            Ok(())
        })
        .unwrap();
    };
    prepared(card, launch.clone()).run(job);
    if card != Card::Real {
        // Each PE then counts as a node.
        prepared(card, launch.env("MOCK_UNREACHABLE", "1")).run(job);
    }
}

fn bytes_cross_the_network_as_seldom_as_they_can(card: Card) {
    const PART: usize = 48 << 10;
    in_jobs(card, &[(6, 2)], |world, gpu| {
        let (mixed, stream) = (world.split(0, world.pe() % 2)?, gpu.stream()?);
        let (team, mixed) = (gpu.world_team(), gpu.team(Some(&mixed))?.unwrap());
        let [one, all, other] = [1, 6, 6].map(|parts| gpu.buffer::<f32>(parts * PART / 4).unwrap());
        // All PEs' messages, and their bytes in parts.
        let traffic = |call: &dyn Fn() -> Result<()>| {
            let counts = || [sends::count(), sends::BYTES.load(SeqCst)];
            world.barrier()?;
            let before = counts();
            call().and_then(|()| stream.synchronize())?;
            let mut sent = [0, 1].map(|index| counts()[index] - before[index]);
            world.reduce_in_place(Op::Sum, &mut sent[..])?;
            Result::<_>::Ok((sent[0], (sent[1] + PART / 2) / PART))
        };
        // A PE may still be sending when its own stream is done, so these are upper bounds.
        for team in [&team, &mixed] {
            assert!(traffic(&|| stream.reduce(team, Op::WideSum, &all, &all))?.1 <= 2 * 2 * 6);
            assert!(traffic(&|| stream.reduce_scatter(team, Op::WideSum, &one, &all))?.1 <= 2 * 6);
            assert!(traffic(&|| stream.fcollect(team, &all, &one))?.1 <= 2 * 6);
            assert!(traffic(&|| stream.broadcast(team, &all, &all, 3))?.1 <= 2 * 6);
            assert!(traffic(&|| stream.alltoall(team, &other, &all))?.1 <= 6 * 4);
            let (to, from) = (gpu.buffer::<u64>(6)?, gpu.buffer::<u64>(6)?);
            let (messages, _) =
                traffic(&|| (0..10).try_for_each(|_| stream.alltoall(team, &to, &from)))?;
            // One for each pair of nodes, and the proxy's few acknowledgements.
            assert!((50..90).contains(&messages), "{messages}");
        }
        let (_, parts) = traffic(&|| stream.reduce(&team, Op::Sum, &all, &all))?;
        assert!((12..=2 * 2 * 6).contains(&parts), "{parts}");
        Ok(())
    });
}

fn teams_run_at_once_and_hand_on_their_memory(card: Card) {
    in_jobs(card, &[(3, 1)], |world, gpu| {
        gpu.enable_team_numbers()?;
        let (streams, me) = ([gpu.stream()?, gpu.stream()?], world.pe());
        for round in 1..4 {
            let teams = [gpu.team(Some(world))?.unwrap(), gpu.numbered_team(world)?];
            let values = [0, 1].map(|team| gpu.buffer_from(&vec![round + team; 9000]).unwrap());
            // The PEs queue them in different orders, and an odd number leaves each link in mid-cycle.
            for team in [me % 2, 1 - me % 2] {
                streams[team].reduce(&teams[team], Op::Sum, &values[team], &values[team])?;
            }
            for team in 0..2 {
                streams[team].synchronize()?;
                assert!(values[team].to_vec()? == vec![3 * (round + team); 9000]);
            }
        }
        Ok(())
    });
}
