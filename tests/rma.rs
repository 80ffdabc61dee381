//! Puts, gets, signals and their ordering on the host heap, by every route.

mod common;

use common::{Launch, assert_error, by_every_route, in_job, pattern};
use oxshmem::{Cmp, ErrorKind};

#[test]
fn puts_and_gets_move_exactly_their_bytes_at_any_length_and_offset() {
    by_every_route(3, |world| {
        const ROOM: usize = (3 << 20) + 128;
        let array = world.alloc::<u8>(ROOM)?;
        let ctx = world.ctx()?;
        let (left, right) = (world.ring(-1), world.ring(1));
        let lengths = [0, 1, 2, 3, 4, 7, 8, 9, 16, 17, 100, 4096, 8193, 70_001, (3 << 20) + 1];
        for (round, len) in lengths.into_iter().enumerate() {
            let at = [32, 33, 48, 39][round % 4];
            let guarded = array.view(at - 32..at + len + 32);
            guarded.copy_from(&vec![0xee; len + 64])?;
            world.barrier()?;
            ctx.put(array.view(at..at + len), &pattern(world.pe() + round, len), right)?;
            world.barrier()?;
            let want = |pe| [vec![0xee; 32], pattern(pe + round, len), vec![0xee; 32]].concat();
            assert!(guarded.to_vec()? == want(left), "put of {len} bytes");
            let mut got = vec![0xee; len + 64];
            ctx.get(&mut got[32..32 + len], array.view(at..at + len), right)?;
            assert!(got == want(world.pe()), "get of {len} bytes");
            world.barrier()?;
        }
        Ok(())
    });
}

#[test]
fn elements_of_any_plain_type_reach_every_pe_and_the_caller_itself() {
    by_every_route(3, |world| {
        let (shorts, triples) = (world.alloc::<i16>(3)?, world.alloc::<[f64; 3]>(3)?);
        let (ctx, me) = (world.ctx()?, world.pe());
        for pe in 0..3 {
            ctx.put_value(&shorts, me, -(10 * me as i16) - pe as i16, pe)?;
            ctx.put_value(&triples, me, [me as f64, pe as f64, 0.5], pe)?;
        }
        world.barrier()?;
        for (pe, from) in (0..3).flat_map(|pe| (0..3).map(move |from| (pe, from))) {
            assert_eq!(ctx.get_value(&shorts, from, pe)?, -(10 * from as i16) - pe as i16);
            assert_eq!(ctx.get_value(&triples, from, pe)?, [from as f64, pe as f64, 0.5]);
        }
        Ok(())
    });
}

#[test]
fn non_blocking_operations_are_complete_when_their_scope_ends() {
    by_every_route(2, |world| {
        const PART: usize = 100_000;
        let (array, copy) = (world.alloc::<u8>(8 * PART)?, world.alloc::<u8>(PART)?);
        let (ctx, other) = (world.ctx()?, world.ring(1));
        let sent = pattern(world.pe(), 8 * PART);
        let part = |i: usize| array.view(i * PART..(i + 1) * PART);
        ctx.nbi(|scope| {
            sent.chunks(PART)
                .enumerate()
                .try_for_each(|(i, bytes)| scope.put(part(i), bytes, other))
        })?;
        let mut back = vec![0; 8 * PART];
        ctx.nbi(|scope| {
            scope.get(&copy, part(3), other)?;
            back.chunks_mut(PART)
                .enumerate()
                .try_for_each(|(i, bytes)| scope.get(bytes, part(i), other))
        })?;
        assert!(back == sent && copy.to_vec()? == sent[3 * PART..4 * PART]);
        Ok(())
    });
}

#[test]
fn data_arrives_before_its_signal_and_before_what_follows_a_fence() {
    by_every_route(2, |world| {
        let inbox = world.alloc::<u32>(40_000)?;
        let (signal, taken) = (world.atomic(0u64)?, world.atomic(0u32)?);
        let (ctx, other) = (world.ctx()?, world.ring(1));
        for round in 1..=120u32 {
            let len = [1, 500, 40_000][round as usize / 4 % 3];
            let (view, data, value) = (inbox.view(..len), vec![round; len], u64::from(round));
            match round % 4 {
                0 => ctx.put_signal(view, &data, &signal, value, other)?,
                1 => ctx.put_signal_add(view, &data, &signal, 1, other)?,
                2 => ctx.nbi(|scope| scope.put_signal(view, &data, &signal, value, other))?,
                _ => {
                    ctx.put(view, &data, other)?;
                    ctx.fence()?;
                    ctx.atomic_set(&signal, value, other)?;
                }
            }
            assert_eq!(signal.wait_until(Cmp::Ge, value)?, value);
            assert!(view.to_vec()? == data, "round {round}");
            ctx.atomic_set(&taken, round, other)?;
            taken.wait_until(Cmp::Ge, round)?;
        }
        Ok(())
    });
}

#[test]
fn a_fence_orders_two_puts() {
    by_every_route(2, common::assert_a_fence_orders_two_puts);
}

#[test]
fn a_quiet_makes_a_put_visible_to_a_third_pe() {
    by_every_route(3, |world| {
        let (data, told) = (world.alloc::<u8>(1 << 20)?, world.atomic(0usize)?);
        let ctx = world.ctx()?;
        for round in 1..=6 {
            if world.pe() == 0 {
                ctx.put(&data, &pattern(round, 1 << 20), 2)?;
                if round % 2 == 0 { ctx.quiet() } else { ctx.quiet_pes(&[2]) }?;
                ctx.atomic_set(&told, round, 1)?;
            } else if world.pe() == 1 {
                told.wait_until(Cmp::Eq, round)?;
                assert_eq!(
                    ctx.get_value(&data, (1 << 20) - 1, 2)?,
                    pattern(round, 1 << 20)[(1 << 20) - 1]
                );
            }
            world.barrier()?;
        }
        Ok(())
    });
}

#[test]
fn an_exclusive_phase_sees_every_contexts_puts_and_publishes_its_writes() {
    by_every_route(3, |world| {
        let (mut inbox, mut doubled) = (world.alloc::<u64>(50_000)?, world.alloc::<u64>(50_000)?);
        let ctx = world.ctx()?;
        ctx.put(&inbox, &vec![world.pe() as u64 + 1; 50_000], world.ring(1))?;
        let sum = world.exclusive((&mut inbox, &mut doubled), |(inbox, doubled)| {
            doubled.iter_mut().zip(&*inbox).for_each(|(twice, value)| *twice = 2 * value);
            inbox.iter().sum::<u64>()
        })?;
        assert_eq!(sum, 50_000 * (world.ring(-1) as u64 + 1));
        assert_eq!(ctx.get_value(&doubled, 49_999, world.ring(1))?, 2 * (world.pe() as u64 + 1));

        let either = if world.pe() == 1 { &mut inbox } else { &mut doubled };
        let refused = world.exclusive(either, |_| panic!("another PE still has its views"));
        assert_error::<()>(refused, ErrorKind::Mismatch, &["exclusive phase", "PE 1"]);
        Ok(())
    });
}

#[test]
fn bad_arguments_give_errors_that_name_them_and_write_nothing() {
    by_every_route(2, |world| {
        let (array, word, ctx) = (world.alloc::<u32>(4)?, world.atomic(0u64)?, world.ctx()?);
        let other = world.ring(1);
        for pe in [2, usize::MAX] {
            let words = [&format!("no PE {pe}")[..], "0 to 1"];
            assert_error(ctx.put(&array, &[1; 4], pe), ErrorKind::InvalidPe, &words);
            assert_error(ctx.get(&mut [0; 4], &array, pe), ErrorKind::InvalidPe, &words);
            assert_error(ctx.put_value(&array, 0, 1, pe), ErrorKind::InvalidPe, &words);
            assert_error(ctx.get_value(&array, 0, pe), ErrorKind::InvalidPe, &words);
            assert_error(ctx.atomic_add(&word, 1, pe), ErrorKind::InvalidPe, &words);
            assert_error(
                ctx.put_signal(&array, &[1; 4], &word, 1, pe),
                ErrorKind::InvalidPe,
                &words,
            );
            assert_error(ctx.quiet_pes(&[0, pe]), ErrorKind::InvalidPe, &words);
        }
        assert_error(ctx.put(&array, &[1; 5], other), ErrorKind::OutOfBounds, &["5 elements", "4"]);
        assert_error(ctx.get(&mut [0; 3], &array, other), ErrorKind::OutOfBounds, &["3 elements"]);
        assert_error(ctx.put_value(&array, 4, 1, other), ErrorKind::OutOfBounds, &["index 4"]);
        assert_error(array.try_view(2..5), ErrorKind::OutOfBounds, &["2..5", "4"]);
        assert_error(array.try_view(1..=usize::MAX), ErrorKind::OutOfBounds, &[]);
        assert_error(array.view(1..3).try_view(3..), ErrorKind::OutOfBounds, &["3..2"]);
        assert_error(world.atomics::<u32>(2)?.try_at(2), ErrorKind::OutOfBounds, &["index 2"]);
        world.barrier()?;
        assert_eq!((array.to_vec()?, word.load()?), (vec![0; 4], 0));
        Ok(())
    });
}

#[test]
fn contexts_are_limited_and_reused() {
    in_job(&Launch::mapped(1), |world| {
        for _ in 0..2 {
            let held: Vec<_> = std::iter::from_fn(|| world.ctx().ok()).take(100_000).collect();
            assert!(held.len() >= 1024);
            assert_error(world.ctx(), ErrorKind::Limit, &[&format!("{} contexts", held.len())]);
        }
        Ok(())
    });
}

/// A dependency such as serde_json lets integers be compared with more types, so that this line, here
/// and in every user's program, no longer compiles.
#[test]
fn linking_the_library_leaves_type_inference_alone() {
    assert_eq!(6usize, [1, 2, 3].iter().sum());
}

#[test]
fn batches_of_puts_and_gets_agree_with_a_model() {
    fn check<T: oxshmem::Pod + PartialEq>(
        world: &oxshmem::World<'_>,
        counts: &[usize],
        value: impl Fn(usize, usize) -> T,
    ) -> oxshmem::Result<()> {
        let (ctx, me, pes) = (world.ctx()?, world.pe(), world.pes());
        let whole = world.alloc::<T>(1003)?;
        let array = whole.view(2..1002);
        let mine = (0..1000).filter(|index| index % pes == me);
        let puts = mine.flat_map(|index| (0..pes).map(move |pe| (index, pe)));
        ctx.put_each(array, puts.map(|(index, pe)| (index, value(index, pe), pe)))?;
        world.barrier()?;
        let expected = (0..1000).map(|index| value(index, me));
        assert!(
            whole
                .view(..)
                .iter()
                .eq([T::zeroed(); 2].into_iter().chain(expected).chain([T::zeroed()]))
        );
        for &count in counts {
            let mut random = fastrand::Rng::with_seed((me + count) as u64);
            // In the last third, one PE gets nearly all.
            let place = |number| {
                let is_spread = number < count / 3 * 2 || number % 100 == 0;
                (random.usize(..1000), if is_spread { random.usize(..pes) } else { pes - 1 })
            };
            let places = Vec::from_iter((0..count).map(place));
            let mut got = vec![T::zeroed(); count];
            ctx.get_each(&mut got, array, places.iter().copied())?;
            assert!(
                got.into_iter().eq(places.iter().map(|&(index, pe)| value(index, pe))),
                "{count}"
            );
        }
        Ok(())
    }

    by_every_route(3, |world| {
        check(world, &[0, 1, 65, 16_384, 250_000], |index, pe| (index << 8 | pe) as u64)?;
        check(world, &[1000], |index, pe| (index << 8 | pe) as u32)?;
        check(world, &[50_000], |index, pe| [index as u8, 1, pe as u8])?;
        check(world, &[9000], |index, pe| [index as u64 + 1000 * pe as u64; 8])?;
        check(world, &[500], |index, pe| [index as u64 + 1000 * pe as u64; 9])?;
        check(world, &[3], |_, _| ())?;

        // The batch waits at its target for the long put before it.
        let (ctx, next) = (world.ctx()?, world.ring(1));
        let (array, long) = (world.alloc::<u64>(1 << 19)?, vec![7; 1 << 19]);
        let (last, mut got) = (array.len() - 1, [0; 2]);
        ctx.nbi(|scope| {
            scope.put(&array, &long, next)?;
            ctx.fence()?;
            ctx.put_each(&array, [(last, 8, next)])?;
            ctx.fence()?;
            ctx.get_each(&mut got, &array, [(last, next), (last - 1, next)])
        })?;
        assert_eq!(got, [8, 7]);

        for (second, kind, words) in [
            (Some((last + 1, next)), ErrorKind::OutOfBounds, "index 524288"),
            (Some((0, 3)), ErrorKind::InvalidPe, "no PE 3"),
            (None, ErrorKind::OutOfBounds, "2 results, and the iterator has 1 "),
        ] {
            got = [0; 2];
            let places = [(last, next)].into_iter().chain(second);
            assert_error(ctx.get_each(&mut got, &array, places), kind, &[words]);
            assert_eq!(got, [8, 0]);
        }
        let too_many = ctx.get_each(&mut got, &array, [(0, next); 3]);
        assert_error(too_many, ErrorKind::OutOfBounds, &["more than 2"]);
        Ok(())
    });
}
