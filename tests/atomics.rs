//! Atomics, waits and tests on the host heap, by every route.

mod common;

use common::by_every_route;
use oxshmem::Cmp;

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
