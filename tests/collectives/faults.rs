//! Bad arguments and mismatched calls: an error on every member, and the team still works.

use oxshmem::ErrorKind::{InvalidArgument, InvalidPe, Mismatch, OutOfBounds};
use oxshmem::{Op, Result, World};

use crate::common::{Launch, assert_error, by_every_route, in_job};

#[test]
fn one_members_bad_argument_fails_the_call_on_all() {
    by_every_route(3, |world| {
        let odd = world.pe() == 1;
        let (mut dest, source) = ([9u32; 6], [1u32; 6]);
        let room = if odd { 5 } else { 6 };
        let short = ["on PE 1", "has 5 elements, and needs 6"];
        assert_error(
            world.broadcast(&mut dest, &source, if odd { 3 } else { 0 }),
            InvalidPe,
            &["on PE 1", "root", "3 PEs"],
        );
        assert_error(world.broadcast(&mut dest[..room], &source, 0), OutOfBounds, &short);
        assert_error(world.fcollect(&mut dest[..room], &source[..2]), OutOfBounds, &short);
        assert_error(world.alltoall(&mut dest[..room], &source), OutOfBounds, &short);
        assert_error(world.reduce_into(Op::Sum, &mut dest[..room], &source), OutOfBounds, &short);
        assert_error(
            world.inclusive_scan(Op::Sum, &mut dest[..room], &source),
            OutOfBounds,
            &short,
        );
        assert_error(
            world.collect(&mut dest[..room], &source[..2]),
            OutOfBounds,
            &["24 bytes", "PE 1 has room for 20"],
        );
        assert_error(
            world.alltoallv(&mut dest[..room], &source, &[2; 3]),
            OutOfBounds,
            &["on PE 1", "room for 20"],
        );
        assert_error(
            world.alltoallv(&mut dest, &source, &[usize::MAX; 3]),
            OutOfBounds,
            &["source"],
        );
        assert_error(
            world.alltoallv(&mut dest, &source, &[1; 2]),
            InvalidArgument,
            &["each of 3 PEs"],
        );
        assert_error(
            world.reduce_scatter(Op::Sum, &mut dest, &source[..room]),
            InvalidArgument,
            &["no multiple"],
        );
        assert_error(
            world.alltoall_strided(&mut dest, &source, 3, 1, 1),
            OutOfBounds,
            &["needs 7"],
        );
        assert_error(
            world.alltoall_strided(&mut dest, &source, 0, 1, 1),
            InvalidArgument,
            &["strides"],
        );
        assert_error(world.reduce(Op::Xor, 1.0f32), InvalidArgument, &["Xor", "f32"]);
        assert_error(
            world.split_strided(1, 2, if odd { 2 } else { 1 }),
            InvalidPe,
            &["reaches PE 3", "has 3 PEs"],
        );
        assert_error(world.split_strided(1, -1, 3), InvalidPe, &["reaches PE -1"]);
        assert_error(world.split_strided(0, isize::MIN, usize::MAX), InvalidPe, &["reaches"]);
        assert_error(world.split_strided(0, 0, 2), InvalidArgument, &["stride 0"]);
        assert_error(world.split_strided(0, 1, 0), InvalidArgument, &["size 0"]);
        assert_error(world.split_2d(0), InvalidArgument, &["rows"]);
        assert_eq!((dest, world.reduce(Op::Sum, 1)?), ([9; 6], 3));
        Ok(())
    });
}

#[test]
fn calls_that_disagree_show_both_sides() {
    by_every_route(5, |world| {
        let (odd, mut buffer) = (world.pe() == 3, vec![7u32; 40_000]);
        let call = if odd { world.barrier() } else { world.broadcast_in_place(&mut buffer, 0) };
        assert_error(
            call,
            Mismatch,
            &["PE 0 is in a broadcast of 160000 bytes from root 0", "PE 3 is in a barrier"],
        );
        let call = world.reduce_in_place(Op::Sum, &mut buffer[..if odd { 40_000 } else { 1 }]);
        assert_error(
            call,
            Mismatch,
            &["of 1 elements by Sum of u32", "PE 3 is in a reduction of 40000"],
        );
        let call = if odd {
            world.reduce(Op::Max, 1f32).map(drop)
        } else {
            world.reduce(Op::Max, 1i32).map(drop)
        };
        assert_error(call, Mismatch, &["Max of i32", "Max of f32"]);
        assert_error(world.broadcast_value(1u8, usize::from(odd)), Mismatch, &["root 0", "root 1"]);
        assert_error(
            world.split_strided(4, -1, 2 + usize::from(odd)),
            Mismatch,
            &["start 4, stride -1 and size 3"],
        );
        assert!(buffer.iter().all(|value| *value == 7));
        assert_eq!(world.reduce(Op::Sum, 1)?, 5);
        Ok(())
    });
}

#[test]
fn number_types_must_agree_and_plain_data_goes_with_any() {
    fn every_call<T: bytemuck::Pod>(world: &World<'_>) -> [Result<()>; 7] {
        let (len, pes) = (8 / size_of::<T>(), world.pes());
        let (mut dest, source) = (vec![T::zeroed(); len * pes], vec![T::zeroed(); len * pes]);
        [
            world.broadcast(&mut dest, &source, 0),
            world.fcollect(&mut dest, &source[..len]),
            world.collect(&mut dest, &source[..len]).map(drop),
            world.alltoall(&mut dest, &source),
            world.alltoallv(&mut dest, &source, &vec![len; pes]).map(drop),
            world.alloc::<T>(len).map(drop),
            world.alltoall_strided(&mut dest, &source, 1, 1, len),
        ]
    }
    by_every_route(4, |world| {
        type Calls = fn(&World<'_>) -> [Result<()>; 7];
        let data: Calls = every_call::<[u64; 1]>;
        for (second, name) in
            [(every_call::<u64> as Calls, "(as u64)"), (every_call::<i64>, "(as i64)")]
        {
            for outcome in [data, every_call::<f64>, data, second][world.pe()](world) {
                assert_error(outcome, Mismatch, &["PE 1 is in", "(as f64)", "PE 3 is in", name]);
            }
        }
        let alike = [data, every_call::<u64>, every_call::<usize>, data][world.pe()];
        alike(world).into_iter().collect::<Result<()>>()?;
        let value = match world.pe() {
            1 => f64::from_ne_bytes({
                let mut bytes = 2.5f64.to_ne_bytes();
                world.broadcast_in_place(&mut bytes, 1).map(|()| bytes)?
            }),
            _ => world.broadcast_value(0.0, 1)?,
        };
        assert_eq!(value, 2.5);
        Ok(())
    });
}

#[test]
fn a_collective_inside_an_exclusive_phase_is_refused_on_that_thread_alone() {
    in_job(&Launch::mapped(2), |world| {
        let (mut array, mut team) = (world.alloc::<u8>(1)?, world.shared());
        let (team, me) = (&mut team, world.pe());
        let sum = world.exclusive(&mut array, move |_| {
            if me == 0 {
                assert_error(team.barrier(), InvalidArgument, &["inside `exclusive`"]);
            }
            std::thread::scope(|scope| scope.spawn(move || team.reduce(Op::Sum, 1)).join().unwrap())
        })?;
        assert_eq!((sum?, world.shared().reduce(Op::Sum, 2)?), (2, 4));
        Ok(())
    });
}

#[test]
fn a_stall_names_the_holder_of_a_lock_and_those_missing_from_a_collective() {
    let body = || {
        oxshmem::run(|world| {
            let (lock, ctx) = (world.alloc_lock()?, world.ctx()?);
            let held = (world.pe() == 2).then(|| ctx.lock(&lock)).transpose()?;
            world.barrier()?;
            match world.pe() {
                2 => std::thread::sleep(std::time::Duration::from_secs(3)),
                1 => drop(ctx.lock(&lock)?),
                _ => {}
            }
            drop(held);
            world.reduce(Op::Sum, 1u8).map(drop)
        })
        .unwrap();
    };
    Launch::mapped(3).env("OXSHMEM_STALL_SECONDS", "1").inspect(body, |outcome| {
        assert!(outcome.succeeded(), "{outcome}");
        for words in ["which PE 2 holds", "PEs 1, 2 in a reduction", "faults.rs"] {
            assert!(outcome.stderr.contains(words), "no {words:?} in: {outcome}");
        }
    });
}

/// PE 0 waits in the job's end meanwhile, which with an endless wait would be a deadlock.
#[test]
fn a_wait_with_a_time_out_is_no_deadlock() {
    in_job(&Launch::mapped(2), |world| {
        let (never, timeout) = (world.atomic(0u32)?, std::time::Duration::from_millis(1500));
        if world.pe() == 1 {
            let started = std::time::Instant::now();
            let waited = never.wait_until_timeout(oxshmem::Cmp::Eq, 1, timeout);
            assert_error(waited, oxshmem::ErrorKind::TimedOut, &["after 1.5s"]);
            assert!(started.elapsed() >= timeout);
        }
        Ok(())
    });
}
