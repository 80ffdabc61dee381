//! A world that threads share, and exclusive phases on any number of arrays.

use std::sync::mpsc;

use oxshmem::ErrorKind::InvalidArgument;
use oxshmem::testing;
use oxshmem::{Cmp, Op, Result};

use crate::common::{assert_error, by_every_route};

#[test]
fn threads_and_exclusive_phases_use_the_world_and_make_contexts() {
    by_every_route(3, |world| {
        let (mut mine, inbox) = (world.alloc::<usize>(4)?, world.alloc::<usize>(4)?);
        let ctx = world.ctx()?;
        world.exclusive(&mut mine, |mine| {
            mine.fill(world.pe() * 10 + world.pes());
            ctx.put(inbox.view(..1), &mine[..1], world.ring(1))?;
            std::thread::scope(|scope| {
                let (inbox, mine) = (&inbox, &*mine);
                let put = |i| move || world.ctx()?.put_value(inbox, i, mine[i] + i, world.ring(1));
                let threads = [1, 2, 3].map(|i| scope.spawn(put(i)));
                threads.into_iter().try_for_each(|thread| thread.join().unwrap())
            })
        })??;
        let first = world.ring(-1) * 10 + 3;
        assert_eq!(inbox.to_vec()?, [first, first + 1, first + 2, first + 3]);
        Ok(())
    });
}

/// If another thread could end the phase, or start a second one, a PE could leave the first while
/// another still holds its slices.
#[test]
fn no_thread_makes_a_collective_on_the_world_during_a_phase() {
    testing::run(2, |world| {
        let (mut first, mut second) = (world.alloc::<u8>(1)?, world.alloc::<u8>(1)?);
        world.exclusive(&mut first, |_| {
            let mut refused = |words: &str| {
                assert_error(world.barrier(), InvalidArgument, &[words]);
                assert_error(world.alloc::<u8>(1), InvalidArgument, &[words]);
                assert_error(world.exclusive(&mut second, |_| ()), InvalidArgument, &[words]);
            };
            if world.pe() == 0 {
                refused("inside `exclusive`");
                std::thread::scope(|scope| scope.spawn(|| refused("two threads")).join().unwrap());
            }
        })?;
        assert_eq!(world.reduce(Op::Sum, 1)?, 2);
        Ok(())
    });
}

#[test]
fn a_second_thread_in_a_collective_is_refused_and_the_first_goes_on() {
    testing::run(2, |world| {
        let go = world.atomic(0u32)?;
        if world.pe() == 1 {
            go.wait_until(Cmp::Eq, 1)?;
            return world.sync();
        }
        let (sender, outcomes) = mpsc::channel();
        std::thread::scope(|scope| {
            for sender in [sender.clone(), sender] {
                scope.spawn(move || sender.send(world.sync()));
            }
            assert_error(outcomes.recv().unwrap(), InvalidArgument, &["two threads"]);
            world.ctx()?.atomic_set(&go, 1, 1).and(outcomes.recv().unwrap())
        })
    });
}

/// One thread's barriers would fall between the steps of another's allocations, if they could.
#[test]
fn allocations_stay_alike_while_another_thread_tries_collectives() {
    testing::run(2, |world| {
        fn until_admitted<T>(call: impl Fn() -> Result<T>) -> Result<T> {
            loop {
                match call() {
                    Err(error) if error.kind() == InvalidArgument => std::thread::yield_now(),
                    outcome => return outcome,
                }
            }
        }
        // Every PE admits the same number of calls, and calls that differ fail on both.
        let arrays = std::thread::scope(|scope| {
            scope.spawn(|| (0..100).for_each(|_| drop(until_admitted(|| world.sync()))));
            Vec::from_iter((0..100).filter_map(|_| until_admitted(|| world.alloc::<u8>(1)).ok()))
        });
        assert_eq!(world.fcollect_value(arrays.len())?, [arrays.len(); 2]);
        let (last, ctx) = (world.alloc::<u8>(1)?, world.ctx()?);
        ctx.put(&last, &[7], world.ring(1))?;
        world.barrier()?;
        assert_eq!(last.to_vec()?, [7]);
        Ok(())
    });
}

#[test]
fn a_phase_takes_any_number_of_arrays_and_atomics() {
    by_every_route(2, |world| {
        let mut many = (0..20).map(|_| world.alloc::<usize>(1)).collect::<Result<Vec<_>>>()?;
        let (mut a, mut b) = (world.alloc::<u8>(1)?, world.alloc::<u8>(2)?);
        let (mut counts, ctx) = (world.atomics::<u64>(2)?, world.ctx()?);
        ctx.atomic_add(counts.at(1), 5, world.ring(1))?;
        let arrays = (Vec::from_iter(&mut many), [&mut a, &mut b], &mut counts);
        world.exclusive(arrays, |(many, [a, b], counts)| {
            many.into_iter().enumerate().for_each(|(index, one)| one[0] = index);
            (a[0], b[1], counts[0]) = (1, 2, counts[1] + 1);
        })?;
        assert!(many.iter().map(|one| one.view(..).load(0)).eq(0..20));
        assert_eq!((a.to_vec()?, b.to_vec()?, counts.to_vec()?), (vec![1], vec![0, 2], vec![6, 5]));
        let fewer = Vec::from_iter(&mut many[..20 * world.pe()]);
        let refused = world.exclusive(fewer, |_| panic!("another PE still has its views"));
        assert_error::<()>(refused, oxshmem::ErrorKind::Mismatch, &["exclusive phase"]);
        Ok(())
    });
}
