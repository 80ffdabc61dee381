//! Operations that are queued on streams, and replayed from graphs.

use oxshmem::gpu::{Gpu, Stream, Team};
use oxshmem::{Array, Cmp, Device, ErrorKind, Op, Result, bf16, f16};
use oxshmem_gpu_tests::{Card, gpu_tests};

use crate::model::{Case, Element, KINDS, Kind, Script};
use crate::{in_jobs, shapes};

gpu_tests! {
    a_graph_of_collectives_is_replayed,
    every_type_and_operation,
    a_ring_of_puts_gets_and_signals,
    bad_arguments_queue_nothing,
}

fn queue<T: Element>(
    stream: &Stream<'_>,
    team: &Team<'_>,
    op: Op,
    arena: &Array<'_, T, Device>,
    case: &Case,
) -> Result<()> {
    let (dest, source) = (arena.view(case.dest.clone()), arena.view(case.source.clone()));
    match case.kind {
        Kind::Broadcast => stream.broadcast(team, dest, source, case.root),
        Kind::Fcollect => stream.fcollect(team, dest, source),
        Kind::Alltoall => stream.alltoall(team, dest, source),
        Kind::Reduce => stream.reduce(team, op, dest, source),
        Kind::ReduceScatter => stream.reduce_scatter(team, op, dest, source),
        Kind::Inscan => stream.inclusive_scan(team, op, dest, source),
        Kind::Exscan => stream.exclusive_scan(team, op, dest, source),
        _ => stream.barrier(team),
    }
}

/// Captures one list, and runs it `times`.
fn replay<T: Element>(
    gpu: Gpu<'_, '_>,
    seed: u64,
    kinds: &[Kind],
    op: Op,
    len: usize,
    times: usize,
) -> Result<()> {
    let (team, stream, arena) = (gpu.world_team(), gpu.stream()?, gpu.alloc::<T>(len)?);
    let script = Script::<T>::new(seed, kinds, op, (team.pe(), team.pes()), len);
    let graph = stream.capture(|| {
        script.cases.iter().try_for_each(|case| queue(&stream, &team, op, &arena, case))
    })?;
    for _ in 0..times {
        arena.view(..).copy_from(&script.before)?;
        // SAFETY: all that was captured is alive.
        unsafe { graph.launch(&stream) }?;
        stream.synchronize()?;
        script.check(&arena.to_vec()?, &format!("{op:?} of {}", std::any::type_name::<T>()));
    }
    Ok(())
}

fn a_graph_of_collectives_is_replayed(card: Card) {
    in_jobs(card, shapes(card), |_, gpu| {
        let kinds = KINDS[..Kind::Collect as usize].repeat(card.pick(2, 4));
        replay::<f32>(gpu, 1, &kinds, Op::Sum, 400_000, 2)
    });
}

fn every_type_and_operation(card: Card) {
    const OPS: [Op; 7] = [Op::Sum, Op::Prod, Op::Min, Op::Max, Op::And, Op::Or, Op::Xor];
    fn all<T: Element>(gpu: Gpu<'_, '_>, ops: &[Op]) -> Result<()> {
        // Each starts from fresh data, since a float's identities could make a NaN in a second.
        let cases = ops.iter().flat_map(|op| [(*op, Kind::Reduce), (*op, Kind::Exscan)]);
        cases
            .zip(0..)
            .try_for_each(|((op, kind), seed)| replay::<T>(gpu, seed, &[kind], op, 1024, 1))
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

fn bad_arguments_queue_nothing(card: Card) {
    in_jobs(card, &[(2, 2)], |_, gpu| {
        let (stream, team, data) = (gpu.stream()?, gpu.world_team(), gpu.alloc::<f32>(16)?);
        let (a, b) = (data.view(..4), data.view(8..12));
        let refusals = [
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
