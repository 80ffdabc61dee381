//! Atomics, waits and tests on the host heap, by every route.

mod common;

use std::panic::AssertUnwindSafe;

use common::{assert_error, by_every_route};
use oxshmem::{Cmp, ErrorKind};

#[test]
fn every_operation_gives_the_old_value_and_spares_the_next_word() {
    by_every_route(2, |world| {
        let (ctx, pe) = (world.ctx()?, world.ring(1));
        macro_rules! integers {
            ($($type:ty),+) => {$({
                let words = world.atomics::<$type>(3)?;
                let word = words.at(1);
                ctx.atomic_set(word, <$type>::MAX, pe)?;
                ctx.fence()?;
                assert_eq!(ctx.atomic_fetch_inc(word, pe)?, <$type>::MAX);
                assert_eq!(ctx.atomic_swap(word, 12, pe)?, <$type>::MIN);
                assert_eq!(ctx.atomic_compare_swap(word, 11, 99, pe)?, 12);
                assert_eq!(ctx.atomic_compare_swap(word, 12, 0b1100, pe)?, 12);
                assert_eq!(ctx.atomic_fetch_and(word, 0b1010, pe)?, 0b1100);
                assert_eq!(ctx.atomic_fetch_or(word, 0b1011, pe)?, 0b1000);
                assert_eq!(ctx.atomic_fetch_xor(word, 0b0110, pe)?, 0b1011);
                assert_eq!(ctx.atomic_fetch_add(word, !0, pe)?, 0b1101);
                ctx.atomic_and(word, 0b0111, pe)?;
                ctx.fence()?;
                ctx.atomic_or(word, 0b10100, pe)?;
                ctx.fence()?;
                ctx.atomic_xor(word, 0b00110, pe)?;
                ctx.fence()?;
                ctx.atomic_add(word, 100, pe)?;
                ctx.atomic_inc(word, pe)?;
                ctx.quiet()?;
                assert_eq!(ctx.atomic_fetch(word, pe)?, 119);
                world.barrier()?;
                assert_eq!(words.to_vec()?, [0, 119, 0]);
            })+};
        }
        integers!(u32, i32, u64, i64, usize, isize);

        let (single, double) = (world.atomic(1.5f32)?, world.atomic(-0.25f64)?);
        assert_eq!(ctx.atomic_fetch_add(&single, 2.0, pe)?, 1.5);
        assert_eq!(ctx.atomic_swap(&single, 7.0, pe)?, 3.5);
        assert_eq!(ctx.atomic_fetch_add(&double, 1.0, pe)?, -0.25);
        world.barrier()?;
        assert_eq!((single.load()?, double.load()?), (7.0, 0.75));
        Ok(())
    });
}

#[test]
fn one_word_stays_exact_under_threads_of_every_pe() {
    by_every_route(4, |world| {
        let (counter, sum) = (world.atomic(0u64)?, world.atomic(0f64)?);
        let tickets = world.atomics::<u32>(4 * 2 * 50 + 1)?;
        let contexts = [world.ctx()?, world.ctx()?];
        std::thread::scope(|threads| {
            for ctx in contexts {
                let (counter, sum, tickets) = (&counter, &sum, &tickets);
                threads.spawn(move || {
                    for round in 0..5000 {
                        ctx.atomic_add(counter, 3, 0).unwrap();
                        ctx.atomic_add(sum, 0.5, 0).unwrap();
                        if round % 100 == 0 {
                            let ticket = ctx.atomic_fetch_inc(tickets.at(400), 0).unwrap();
                            ctx.atomic_inc(tickets.at(ticket as usize), 0).unwrap();
                        }
                    }
                });
            }
        });
        world.barrier()?;
        if world.pe() == 0 {
            assert_eq!((counter.load()?, sum.load()?), (3 * 40_000, 20_000.0));
            assert_eq!(tickets.to_vec()?[..400], [1; 400]);
        }
        Ok(())
    });
}

#[test]
fn a_pe_that_polls_its_own_word_with_fetches_sees_increments() {
    by_every_route(2, |world| {
        let (word, ctx) = (world.atomic(0i64)?, world.ctx()?);
        if world.pe() == 0 {
            while ctx.atomic_fetch(&word, 0)? < 100 {}
            assert_eq!(word.load()?, 100);
        } else {
            (0..100).try_for_each(|_| ctx.atomic_inc(&word, 0))?;
        }
        Ok(())
    });
}

#[test]
fn comparisons_follow_the_words_type() {
    by_every_route(2, |world| {
        let (word, ctx) = (world.atomic(1i32)?, world.ctx()?);
        ctx.atomic_set(&word, -5, world.ring(1))?;
        assert_eq!(word.wait_until(Cmp::Lt, 0)?, -5);
        let all = [Cmp::Eq, Cmp::Ne, Cmp::Gt, Cmp::Ge, Cmp::Lt, Cmp::Le];
        let tests = |value| all.map(|cmp| word.test(cmp, value).unwrap());
        assert_eq!(tests(-5), [true, false, false, true, false, true]);
        assert_eq!(tests(3), [false, true, false, false, true, true]);
        Ok(())
    });
}

#[test]
fn scattered_updates_agree_with_a_model() {
    by_every_route(3, |world| {
        let (ctx, me, pes) = (world.ctx()?, world.pe(), world.pes());
        macro_rules! check {
            ($type:ty, $each:ident, $start:expr, $model:expr) => {{
                let words = world.atomics::<$type>(501)?;
                ctx.atomic_set_each(&words, (0..501).map(|index| (index, $start, world.ring(1))))?;
                let mut expected = vec![$start; 501];
                // The last fills more messages than a stream has credit for.
                for count in [0, 1, 63, 64, 65, 128, 120_000] {
                    let updates = |seed: usize| {
                        let mut random = fastrand::Rng::with_seed((seed + count) as u64);
                        (0..count).map(move |_| {
                            (random.usize(..501), random.u8(..) as $type, random.usize(..pes))
                        })
                    };
                    world.barrier()?;
                    ctx.$each(&words, updates(me))?;
                    ctx.quiet()?;
                    world.sync()?;
                    for (index, value, _) in
                        (0..pes).flat_map(updates).filter(|update| update.2 == me)
                    {
                        expected[index] = $model(expected[index], value);
                    }
                    assert_eq!(words.to_vec()?, expected, "{} of {count}", stringify!($each));
                }
            }};
        }
        check!(u64, atomic_xor_each, 7, std::ops::BitXor::bitxor);
        check!(i32, atomic_add_each, i32::MAX, i32::wrapping_add);
        check!(f64, atomic_add_each, 0.5, std::ops::Add::add);
        check!(u32, atomic_and_each, !0, std::ops::BitAnd::bitand);
        check!(usize, atomic_or_each, 1 << 40, std::ops::BitOr::bitor);
        Ok(())
    });
}

#[test]
fn scattered_updates_stop_at_the_first_wrong_one() {
    by_every_route(2, |world| {
        let (words, ctx) = (world.atomics::<u64>(2)?, world.ctx()?);
        for before in [0, 63, 64, 100] {
            let with =
                |wrong| (0..before).map(|i| (0, 1, i % 2)).chain([wrong, (1, 1, 0), (1, 1, 1)]);
            assert_error(
                ctx.atomic_add_each(&words, with((2, 1, 0))),
                ErrorKind::OutOfBounds,
                &["index 2"],
            );
            assert_error(
                ctx.atomic_add_each(&words, with((1, 1, 2))),
                ErrorKind::InvalidPe,
                &["no PE 2"],
            );
        }
        world.barrier()?;
        assert_eq!(words.to_vec()?, [4 * [32 + 32 + 50, 31 + 32 + 50][world.pe()], 0]);
        Ok(())
    });
}

#[test]
fn scattered_fetches_give_each_old_value_in_its_place() {
    by_every_route(3, |world| {
        const EACH: usize = 5000;
        let (ctx, me, pes) = (world.ctx()?, world.pe(), world.pes());
        // Every PE takes tickets from three counters on every PE.
        let counters = world.atomics::<u32>(3)?;
        let places = || (0..3 * pes * EACH).map(|number| (number % 3, number / 3 % pes));
        let mut tickets = vec![0; 3 * pes * EACH];
        ctx.atomic_fetch_add_each(&mut tickets, &counters, places().map(|(at, pe)| (at, 1, pe)))?;
        let marks = world.atomics::<i64>(3 * pes * EACH)?;
        let marked =
            || places().zip(&tickets).map(|((at, pe), ticket)| (3 * *ticket as usize + at, pe));

        // No ticket is given twice, so each finds its mark unset.
        let (mut old, mark) = (vec![9; tickets.len()], -1 - me as i64);
        ctx.atomic_compare_swap_each(&mut old, &marks, marked().map(|(at, pe)| (at, 0, mark, pe)))?;
        assert!(old.iter().all(|old| *old == 0));
        ctx.atomic_compare_swap_each(&mut old, &marks, marked().map(|(at, pe)| (at, 0, 5, pe)))?;
        assert!(old.iter().all(|old| *old == mark));
        ctx.atomic_swap_each(
            &mut old,
            &marks,
            marked().map(|(at, pe)| (at, (at * pes + pe) as i64, pe)),
        )?;
        assert!(old.iter().all(|old| *old == mark));
        ctx.atomic_fetch_each(&mut old, &marks, marked())?;
        assert!(old.into_iter().eq(marked().map(|(at, pe)| (at * pes + pe) as i64)));
        Ok(())
    });
}

#[test]
fn nothing_writes_a_batchs_results_once_its_iterator_has_panicked() {
    by_every_route(2, |world| {
        const ITEMS: usize = 100_000;
        let (ctx, counters) = (world.ctx()?, world.atomics::<u64>(2)?);
        let mut olds = vec![u64::MAX; ITEMS + 1];
        let items = (0..).map(|number| match number {
            ITEMS => std::panic::resume_unwind(Box::new(())),
            _ => (world.pe(), 1, world.ring(1)),
        });
        let batch = AssertUnwindSafe(|| ctx.atomic_fetch_add_each(&mut olds, &counters, items));
        assert!(std::panic::catch_unwind(batch).is_err());

        // Each add that was sent has its result there already.
        let found = olds.clone();
        let sent = ctx.atomic_fetch(counters.at(world.pe()), world.ring(1))? as usize;
        assert!(sent > 0 && found[..sent].iter().copied().eq(0..sent as u64));
        assert!(olds == found && olds[sent..].iter().all(|old| *old == u64::MAX));
        Ok(())
    });
}
