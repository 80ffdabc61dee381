//! Operations that are queued on streams, and replayed from graphs.

use oxshmem::gpu::{Gpu, Stream, Team};
use oxshmem::{Cmp, Device, ErrorKind, Heap, Memory, Op, Result, Strides, View, bf16, f16};
use oxshmem_gpu_tests::{Card, gpu_tests};

use crate::model::{Case, Element, KINDS, Kind, List, Script};
use crate::{BOTH_ROUTES, in_jobs, shapes};

gpu_tests! {
    a_graph_of_collectives_is_replayed,
    collectives_take_the_host_heap,
    gathers_work_in_place_on_either_heap,
    transfers_to_oneself_may_overlap,
    every_type_and_operation,
    a_ring_of_puts_gets_and_signals,
    strided_transfers_and_waits_on_several_words,
    bad_arguments_queue_nothing,
}

/// What this PE gives to each member in `case`, and then what it should be told that it has received.
fn counts(team: &Team<'_>, case: &Case) -> [Vec<usize>; 2] {
    let (me, members) = (team.pe(), 0..team.pes());
    let mut told = vec![0; team.pes()];
    match case.kind {
        Kind::Collect => told[0] = members.clone().map(|pe| case.varying(pe, 0)).sum(),
        Kind::Alltoallv => told = members.clone().map(|pe| case.varying(pe, me)).collect(),
        _ => {}
    }
    [members.map(|pe| case.varying(me, pe)).collect(), told]
}

fn queue<T: Element, M: Memory>(
    (stream, team, op): (&Stream<'_>, &Team<'_>, Op),
    arena: View<'_, T, M>,
    case: &Case,
    [given, told]: [View<'_, usize, Device>; 2],
) -> Result<()> {
    let [dest, source] = case.buffers(team.pe()).map(|range| arena.view(range));
    match case.kind {
        Kind::Barrier => stream.barrier(team),
        Kind::Broadcast => stream.broadcast(team, dest, source, case.root),
        Kind::Fcollect => stream.fcollect(team, dest, source),
        Kind::Alltoall => stream.alltoall(team, dest, source),
        Kind::Reduce => stream.reduce(team, op, dest, source),
        Kind::ReduceScatter => stream.reduce_scatter(team, op, dest, source),
        Kind::Inscan => stream.inclusive_scan(team, op, dest, source),
        Kind::Exscan => stream.exclusive_scan(team, op, dest, source),
        Kind::Collect => stream.collect(team, dest, source, told.view(..1)),
        Kind::Alltoalls => stream.alltoall_strided(
            team,
            dest,
            source,
            case.strides[0],
            case.strides[1],
            case.count,
        ),
        Kind::Alltoallv => stream.alltoallv(team, dest, source, given, told),
    }
}

/// Captures one list on an arena in `heap`, and runs it `times`.
fn replay<T: Element, M: Memory>(
    (gpu, heap): (Gpu<'_, '_>, Heap<'_, '_, M>),
    seed: u64,
    list: List<'_>,
    op: Op,
    len: usize,
    times: usize,
) -> Result<()> {
    let (team, stream, arena) = (gpu.world_team(), gpu.stream()?, heap.alloc::<T>(len)?);
    let script = Script::<T>::new(seed, list, op, (team.pe(), team.pes()), len);
    let lists = [0, 1].map(|list| {
        Vec::from_iter(script.cases.iter().flat_map(|case| counts(&team, case)[list].clone()))
    });
    let (given, told) = (gpu.alloc(lists[0].len())?, gpu.alloc(lists[1].len())?);
    given.view(..).copy_from(&lists[0])?;
    let graph = stream.capture(|| {
        script.cases.iter().enumerate().try_for_each(|(index, case)| {
            let own =
                [&given, &told].map(|list| list.view(index * team.pes()..).view(..team.pes()));
            queue((&stream, &team, op), arena.view(..), case, own)
        })
    })?;
    for _ in 0..times {
        arena.view(..).copy_from(&script.before)?;
        // SAFETY: all that was captured is alive.
        unsafe { graph.launch(&stream) }?;
        stream.synchronize()?;
        script.check(&arena.to_vec()?, &format!("{op:?} of {}", std::any::type_name::<T>()));
        assert_eq!(told.to_vec()?, lists[1]);
    }
    Ok(())
}

fn a_graph_of_collectives_is_replayed(card: Card) {
    in_jobs(card, shapes(card), |_, gpu| {
        replay::<f32, _>(
            (gpu, *gpu),
            1,
            List::Random(&KINDS.repeat(card.scaled(card.pick(2, 4)))),
            Op::Sum,
            card.scaled(400_000),
            2,
        )
    });
}

/// The longest parts fill the staging area more than once.
fn collectives_take_the_host_heap(card: Card) {
    in_jobs(card, BOTH_ROUTES, |world, gpu| {
        replay::<u64, _>(
            (gpu, world.heap()),
            2,
            List::Random(&KINDS.repeat(card.scaled(2))),
            Op::Sum,
            card.scaled(400_000),
            1,
        )
    });
}

/// In cells, by one block and by a grid.
fn gathers_work_in_place_on_either_heap(card: Card) {
    in_jobs(card, BOTH_ROUTES, |world, gpu| {
        let long = card.pick(if world.pes() == 2 { 17_000 } else { 900 }, 17_000);
        replay::<u64, _>((gpu, *gpu), 3, List::InPlace(&[1, 601, long]), Op::Sum, 160_000, 1)?;
        replay::<u64, _>((gpu, world.heap()), 4, List::InPlace(&[1, 601]), Op::Sum, 6000, 1)
    });
}

fn transfers_to_oneself_may_overlap(card: Card) {
    in_jobs(card, &[(1, 1)], |_, gpu| {
        let (stream, data, signal) = (gpu.stream()?, gpu.alloc::<u32>(43_000)?, gpu.atomic(0u64)?);
        let mut model = Vec::from_iter(0..data.len() as u32);
        data.view(..).copy_from(&model)?;
        for len in [3, 40_000] {
            for (to, from) in [(1, 0), (0, 1), (4, 0), (4, 8), (2, 2), (3000, 0)] {
                let (dest, source) = (data.view(to..to + len), data.view(from..from + len));
                stream.put(dest, source, 0)?;
                stream.get(dest, source, 0)?;
                stream.put_signal(dest, source, &signal, 1, 0)?;
                stream.synchronize()?;
                (0..3).for_each(|_| model.copy_within(from..from + len, to));
                assert!(data.to_vec()? == model, "{len} elements from {from} to {to}");
            }
        }
        Ok(())
    });
}

fn every_type_and_operation(card: Card) {
    const OPS: [Op; 7] = [Op::Sum, Op::Prod, Op::Min, Op::Max, Op::And, Op::Or, Op::Xor];
    fn all<T: Element>(gpu: Gpu<'_, '_>, ops: &[Op]) -> Result<()> {
        // Each starts from fresh data, since a float's identities could make a NaN in a second.
        let cases = ops.iter().flat_map(|op| [(*op, Kind::Reduce), (*op, Kind::Exscan)]);
        cases.zip(0..).try_for_each(|((op, kind), seed)| {
            replay::<T, _>((gpu, *gpu), seed, List::Random(&[kind]), op, 1024, 1)
        })
    }
    in_jobs(card, &[(3, 3)], |_, gpu| {
        let integers = [
            all::<i8>, all::<u8>, all::<i16>, all::<u16>, all::<i32>, all::<u32>, all::<i64>,
            all::<u64>,
        ];
        integers.into_iter().try_for_each(|all| all(gpu, &OPS))?;
        [all::<f16>, all::<bf16>, all::<f32>, all::<f64>]
            .into_iter()
            .try_for_each(|all| all(gpu, &OPS[..4]))
    });
}

fn a_ring_of_puts_gets_and_signals(card: Card) {
    in_jobs(card, shapes(card), |world, gpu| {
        let (left, right, stream, team) =
            (world.ring(-1), world.ring(1), gpu.stream()?, gpu.world_team());
        let values =
            |pe: usize, len: usize| Vec::from_iter((0..len).map(|i| (i % 251 + pe * 3 + 1) as u8));
        for len in [1, 4099, 300_001] {
            let (first, second, on_host) =
                (gpu.alloc::<u8>(len + 2)?, gpu.alloc::<u8>(len)?, world.alloc::<u8>(len)?);
            let (arrived, inner) = (gpu.atomic(0u64)?, first.view(1..=len));
            let (mine, back) = (gpu.buffer_from(&values(world.pe(), len))?, gpu.buffer::<u8>(len)?);
            // Each step uses what the one before it has waited for, with no help from the host.
            stream.put_signal(inner, &mine, &arrived, 1, right)?;
            stream.wait_until(&arrived, Cmp::Ge, 1)?;
            stream.put(&second, inner, right)?;
            stream.signal_add(&arrived, 2, right)?;
            stream.wait_until(&arrived, Cmp::Eq, 3)?;
            stream.put(&on_host, &second, left)?;
            stream.barrier(&team)?;
            stream.get(&back, &on_host, right)?;
            stream.quiet()?;
            stream.sync(&team)?;
            stream.synchronize()?;
            assert_eq!(first.to_vec()?, [vec![0], values(left, len), vec![0]].concat());
            assert_eq!(second.to_vec()?, values(world.ring(-2), len));
            assert_eq!(back.to_vec()?, values(world.pe(), len));
        }
        Ok(())
    });
}

fn strided_transfers_and_waits_on_several_words(card: Card) {
    in_jobs(card, BOTH_ROUTES, |world, gpu| {
        let (stream, left, right) = (gpu.stream()?, world.ring(-1), world.ring(1));
        let values = |pe: usize| Vec::from_iter((0..4000).map(|at| (pe * 4000 + at) as u16));
        let (own, arrived) = (gpu.buffer_from(&values(world.pe()))?, gpu.atomics::<u64>(2)?);
        // Blocks of 2, 4, 8 and 16 bytes, and long ones.
        for (round, block) in (1..).zip([1, 2, 4, 8, 100]) {
            let (inbox, back, count) =
                (gpu.alloc::<u16>(6000)?, gpu.buffer::<u16>(2000)?, 2000 / block);
            let strides =
                |dest, source| Strides::new(count, dest * block, source * block).blocks_of(block);
            let wanted = gpu.buffer_from(&[round, 2 * round])?;
            stream.put_strided(&inbox, &own, strides(3, 2), right)?;
            stream.signal_add(arrived.at(1), 2, right)?;
            stream.signal_add(arrived.at(0), 1, right)?;
            stream.wait_until_each(&arrived, Cmp::Ge, &wanted)?;
            stream.wait_until_all(&arrived, Cmp::Ge, round)?;
            stream.get_strided(&back, &inbox, strides(1, 3), world.pe())?;
            stream.synchronize()?;
            let sent = values(left);
            let blocks = || sent.chunks(block).step_by(2);
            assert_eq!(back.to_vec()?, blocks().collect::<Vec<_>>().concat());
            let spaced = blocks().flat_map(|data| [data, &vec![0; 2 * block]].concat());
            assert_eq!(inbox.to_vec()?, Vec::from_iter(spaced));
        }
        Ok(())
    });
}

fn bad_arguments_queue_nothing(card: Card) {
    in_jobs(card, &[(2, 2)], |_, gpu| {
        let (stream, team, data) = (gpu.stream()?, gpu.world_team(), gpu.alloc::<f32>(16)?);
        let (a, b, one) = (data.view(..4), data.view(8..12), gpu.buffer(1)?);
        let words = gpu.alloc::<usize>(8)?;
        let (low, high, middle) = (words.view(..4), words.view(4..), words.view(1..3));
        let refusals = [
            (stream.fcollect(&team, low, middle), ErrorKind::InvalidArgument, "own part"),
            (
                stream.reduce_scatter(&team, Op::Sum, middle, low),
                ErrorKind::InvalidArgument,
                "own part",
            ),
            (
                stream.collect(&team, low, words.view(3..5), &one),
                ErrorKind::InvalidArgument,
                "overlap",
            ),
            (
                stream.collect(&team, low, high, low.view(..1)),
                ErrorKind::InvalidArgument,
                "total overlaps",
            ),
            (
                stream.alltoallv(&team, high, low, middle, middle),
                ErrorKind::InvalidArgument,
                "received overlaps",
            ),
            (stream.put_strided(a, b, Strides::new(3, 2, 1), 1), ErrorKind::OutOfBounds, "need 5"),
            (stream.put(a, b, 2), ErrorKind::InvalidPe, "no PE 2"),
            (stream.get(a, data.view(4..), 1), ErrorKind::OutOfBounds, "4 elements"),
            (stream.broadcast(&team, a, b, 2), ErrorKind::InvalidPe, "the root is 2"),
            (stream.fcollect(&team, a, b), ErrorKind::OutOfBounds, "dest has 4"),
            (
                stream.alltoall(&team, a.view(1..), b.view(1..)),
                ErrorKind::OutOfBounds,
                "dest has 3",
            ),
            (stream.alltoall(&team, a, a), ErrorKind::InvalidArgument, "overlap"),
            (
                stream.reduce(&team, Op::Sum, a, data.view(1..5)),
                ErrorKind::InvalidArgument,
                "overlap",
            ),
            (stream.reduce(&team, Op::Xor, a, b), ErrorKind::InvalidArgument, "f32 has no Xor"),
            (stream.alltoall_strided(&team, a, b, 1, 2, 2), ErrorKind::OutOfBounds, "source has 4"),
            (stream.alltoallv(&team, a, b, &one, &one), ErrorKind::OutOfBounds, "counts has 1"),
        ];
        for (outcome, kind, cause) in refusals {
            let error = outcome.unwrap_err();
            assert!(error.kind() == kind && error.to_string().contains(cause), "{error}");
        }
        a.copy_from(&[1.0; 4])?;
        stream.reduce(&team, Op::Sum, b, a)?;
        stream.synchronize()?;
        assert_eq!(b.to_vec()?, [2.0; 4]);
        Ok(())
    });
}
