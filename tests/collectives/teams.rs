//! Splits, translation, the reuse of slots, and active sets.

use std::collections::HashSet;

use oxshmem::sys::{self, Addr, Group, Reducer};
use oxshmem::{ErrorKind, Op, Result, Team, World};
use rustix::process::{Resource, Rlimit, setrlimit};

use crate::common::{Launch, assert_error, by_every_route, in_job};

fn members(team: &Team<'_>) -> Vec<usize> {
    (0..).map_while(|pe| team.world_pe(pe)).collect()
}

#[test]
fn splits_nest_reverse_and_translate() {
    by_every_route(5, |world| {
        let me = world.pe();
        let even = world.split_strided(0, 2, 3)?;
        assert_eq!(even.as_ref().map(members), me.is_multiple_of(2).then_some(vec![0, 2, 4]));
        let reversed = world.split_strided(4, -1, 5)?.unwrap();
        assert_eq!(reversed.fcollect_value(me)?, [4, 3, 2, 1, 0]);
        if let Some(even) = even {
            let ends = even.split_strided(0, 2, 2)?;
            assert_eq!(ends.as_ref().map(members), (me != 2).then_some(vec![0, 4]));
            assert_eq!(
                [0, 1, 4, 5].map(|pe| reversed.translate(pe, &even)),
                [Some(2), None, Some(0), None]
            );
        }
        let (row, column) = world.split_2d(3)?;
        assert_eq!(row.fcollect_value(me)?, if me < 3 { vec![0, 1, 2] } else { vec![3, 4] });
        assert_eq!(column.fcollect_value(me)?, [vec![0, 3], vec![1, 4], vec![2]][me % 3]);
        assert_eq!(world.split_2d(99)?.0.pes(), 5);
        let near: Vec<usize> = (0..5).filter(|pe| world.is_on_node(*pe)).collect();
        assert_eq!(world.shared().fcollect_value(me)?, near);
        Ok(())
    });
}

#[test]
fn a_split_by_colour_takes_any_pes_in_any_order() {
    by_every_route(6, |world| {
        let (me, mut rng) = (world.pe(), fastrand::Rng::with_seed(3));
        // The first order makes each PE a node of its own, in a job of fewer nodes.
        let mut cases = vec![([0; 6], [0, 3, 1, 4, 2, usize::MAX])];
        cases.extend(
            (0..8).map(|_| ([0; 6].map(|_| rng.usize(..3)), [0; 6].map(|_| rng.usize(..4)))),
        );
        for (colours, keys) in cases {
            let team = world.split(colours[me], keys[me])?;
            let mut want: Vec<usize> = (0..6).filter(|pe| colours[*pe] == colours[me]).collect();
            want.sort_by_key(|pe| (keys[*pe], *pe));
            assert_eq!((members(&team), team.fcollect_value(me)?), (want.clone(), want.clone()));
            for pe in 0..6 {
                assert_eq!(world.translate(pe, &team), want.iter().position(|one| *one == pe));
            }
            let mut below = vec![0; 20_000];
            team.inclusive_scan(Op::Sum, &mut below, &vec![me; 20_000])?;
            assert!(below == vec![want[..=team.pe()].iter().sum::<usize>(); 20_000]);
            want.reverse();
            assert_eq!(members(&team.split(0, team.pes() - team.pe())?), want);
        }
        // SAFETY: the group only lists its members.
        let odd =
            unsafe { sys::group(world) }.split_by((me % 2 == 1).then_some(0), -(me as i64))?;
        let odd = odd.map(|group| group.members().iter().collect());
        assert_eq!(odd, (me % 2 == 1).then_some(vec![5, 3, 1]));
        Ok(())
    });
}

#[test]
fn slots_are_reused_and_start_clean() {
    by_every_route(3, |world| {
        let mut slots = HashSet::new();
        for round in 0..150 {
            if let Some(pair) = world.split_strided(round % 2, 1, 2)? {
                // SAFETY: it only reads the number.
                slots.insert(unsafe { sys::group(&pair) }.slot());
                // An odd or even number of rounds leaves either post stale.
                for _ in 0..round % 3 {
                    assert_eq!(pair.reduce(Op::Sum, round)?, 2 * round);
                }
            }
        }
        assert!(slots.len() < 32, "{slots:?}");
        Ok(())
    });
}

/// The kibibytes of the control segment that this process may access, and that it has touched.
fn control_memory() -> [usize; 2] {
    let (mut counted, mut sums) = (false, [0; 2]);
    for line in std::fs::read_to_string("/proc/self/smaps").unwrap().lines() {
        match line.split_whitespace().collect::<Vec<_>>()[..] {
            ["Size:", size, _] if counted => sums[0] += size.parse::<usize>().unwrap(),
            ["Rss:", size, _] if counted => sums[1] += size.parse::<usize>().unwrap(),
            [first, access, ..] if !first.ends_with(':') => {
                counted = access == "rw-s" && line.contains("oxshmem-control")
            }
            _ => {}
        }
    }
    sums
}

#[test]
fn thousands_of_teams_cost_nothing_until_made_and_the_limit_is_named() {
    const MOST: usize = 4064;
    by_every_route(2, |world| {
        let [accessible, touched] = control_memory();
        assert!(accessible < 64 << 10 && touched < 1 << 10, "{accessible} and {touched} KiB");
        let split = || world.split_strided(0, 1, 2).map(Option::unwrap);
        let mut teams = (0..MOST).map(|_| split()).collect::<Result<Vec<_>>>()?;
        assert_error(split(), ErrorKind::Limit, &["4064", "destroy"]);
        for (index, team) in teams.iter().enumerate().rev().step_by(31) {
            assert_eq!(team.reduce(Op::Sum, index)?, 2 * index);
        }
        // Active sets have slots of their own.
        // SAFETY: the group only synchronizes.
        unsafe { sys::group(world) }.active_set(0, 1, 2, Addr(0))?.sync()?;
        // A slot comes back once all members have left it, and then at once.
        let left = teams.split_off(MOST - 100);
        let kept = (world.pe() == 1).then_some(left);
        assert_error(split(), ErrorKind::Limit, &["on all its members"]);
        drop(kept);
        for _ in 0..100 {
            teams.push(split()?);
        }
        teams[MOST - 100..].iter().try_for_each(Team::sync)
    });
}

#[test]
fn a_low_limit_on_addresses_leaves_fewer_teams_and_is_named() {
    Launch::mapped(2).run(|| {
        let most = Some(1 << 30);
        setrlimit(Resource::As, Rlimit { current: most, maximum: most }).unwrap();
        let body = |world: &World<'_>| {
            let teams: Vec<_> = (0..).map_while(|_| world.split_strided(0, 1, 2).ok()).collect();
            assert!((96..1000).contains(&teams.len()), "{}", teams.len());
            let words = [&format!("{} slots", teams.len()), "ulimit -v"];
            assert_error(world.split_strided(0, 1, 2), ErrorKind::Limit, &words);
            Ok(())
        };
        oxshmem::run(body).unwrap();
    });
}

/// Each PE in turn drops a team early, and makes another with a PE that was not in it.
#[test]
fn a_team_that_one_member_dropped_fails_and_disturbs_no_other() {
    let job = |world: &World<'_>| {
        let (me, outsider) = (world.pe(), world.pes() - 1);
        for early in 0..outsider {
            let mut old = world.split_strided(0, 1, outsider)?;
            old.take_if(|_| me == early);
            let new = world.split_strided(early, (outsider - early) as isize, 2)?;
            if let Some(old) = &old {
                let words = [&format!("a team that PE {early} has destroyed"), "a reduction"];
                assert_error(old.reduce(Op::Sum, 10), ErrorKind::Mismatch, &words);
                if early == 0 {
                    assert_error(old.sync(), ErrorKind::Mismatch, &words[..1]);
                }
            }
            // By now all that was sent on the old team has arrived.
            world.barrier()?;
            if let Some(new) = new {
                assert_eq!(new.reduce(Op::Sum, if me == early { 1 } else { 100 })?, 101);
            }
        }
        Ok(())
    };
    in_job(&Launch::mapped(3), job);
    if cfg!(feature = "mpi") {
        in_job(&Launch::nodes(3, 1), job);
        in_job(&Launch::nodes(6, 2), job);
    }
}

#[test]
fn threads_split_and_reduce_on_their_own_teams_at_once() {
    by_every_route(2, |world| {
        let teams: Vec<_> =
            (0..3).map(|_| world.split_strided(0, 1, 2).unwrap().unwrap()).collect();
        std::thread::scope(|scope| {
            for (index, team) in teams.into_iter().enumerate() {
                scope.spawn(move || {
                    for round in 0..30 {
                        let child = team.split_strided(1, -1, 2).unwrap().unwrap();
                        assert_eq!(
                            child.reduce(Op::Sum, index * 100 + round).unwrap(),
                            2 * (index * 100 + round)
                        );
                    }
                });
            }
        });
        Ok(())
    });
}

#[test]
fn a_teams_context_takes_the_teams_numbers_in_every_call() {
    by_every_route(3, |world| {
        let (data, words) = (world.alloc::<usize>(8)?, world.atomics::<u64>(6)?);
        // No PE has the same number in the team as in the world.
        let team = world.split(0, world.ring(1))?;
        let (ctx, next, me) = (team.ctx()?, team.ring(1), world.pe());
        drop(team);
        let (one, strides) = (|i: usize| data.view(i..=i), oxshmem::Strides::new(1, 1, 1));
        ctx.put(one(0), &[me], next)?;
        ctx.put_value(&data, 1, me, next)?;
        ctx.put_signal(one(2), &[me], words.at(0), me as u64, next)?;
        ctx.put_signal_add(one(3), &[me], words.at(1), me as u64, next)?;
        ctx.put_strided(one(4), &[me], strides, next)?;
        let source = [me];
        ctx.nbi(|scope| {
            scope.put(one(5), &source, next)?;
            scope.put_signal(one(6), &source, words.at(2), me as u64, next)?;
            scope.put_signal_add(one(7), &source, words.at(3), me as u64, next)
        })?;
        ctx.atomic_add(words.at(4), me as u64, next)?;
        ctx.atomic_add_each(&words, [(5, me as u64, next)])?;
        ctx.quiet_pes(&[next])?;
        world.sync()?;
        let left = world.ring(-1);
        assert_eq!((data.to_vec()?, words.to_vec()?), (vec![left; 8], vec![left as u64; 6]));

        let (mut got, mut old) = ([9; 3], 9);
        ctx.get(&mut got[..1], one(0), next)?;
        ctx.get_strided(&mut got[1..2], one(0), strides, next)?;
        ctx.nbi(|scope| {
            scope.get(&mut got[2..], one(0), next)?;
            scope.atomic_fetch(&mut old, words.at(0), next)
        })?;
        let fetched = (ctx.get_value(&data, 0, next)?, ctx.atomic_fetch(words.at(0), next)?);
        assert_eq!((got, old, fetched), ([me; 3], me as u64, (me, me as u64)));

        let alone = world.split(me, 0)?.ctx()?;
        let outside = ["no PE 1", "team has PEs 0 to 0"];
        assert_error(alone.put_value(&data, 0, 0, 1), ErrorKind::InvalidPe, &outside);
        let updates = [(0, 10, 0), (0, 100, 1), (0, 100, 0)];
        assert_error(alone.atomic_add_each(&words, updates), ErrorKind::InvalidPe, &outside);
        assert_eq!(words.at(0).load()?, left as u64 + 10);
        Ok(())
    });
}

#[test]
fn active_sets_form_among_their_members_alone() {
    by_every_route(7, |world| {
        // SAFETY: the groups reduce private values.
        let all = unsafe { sys::group(world) };
        // Nothing separates the calls, and all give one pSync.
        for (start, stride, size) in (0..7).flat_map(|start| {
            (1..7).flat_map(move |stride| (1..8).map(move |size| (start, stride, size)))
        }) {
            let pes: Vec<usize> = (0..size).map(|i| start + i * stride).collect();
            for _ in (0..2).filter(|_| pes[size - 1] < 7 && pes.contains(&world.pe())) {
                let set = all.active_set(start, stride as isize, size, Addr(0))?;
                assert_eq!(sum(&set, world.pe())?, pes.iter().sum());
            }
        }
        let outside = all.active_set(world.ring(1), 1, 1, Addr(0));
        assert_error(outside.map(drop), ErrorKind::InvalidPe, &["is not in the active set"]);
        Ok(())
    });
}

fn sum(group: &Group<'_>, mut value: usize) -> Result<usize> {
    let at = (&raw mut value).cast();
    // SAFETY: it is one element.
    unsafe { group.reduce(at, at, 1, Reducer::of::<usize>(Op::Sum)?) }.map(|()| value)
}

#[test]
fn threads_form_more_active_sets_than_a_pe_keeps() {
    by_every_route(3, |world| {
        // SAFETY: the groups reduce private values.
        let all = unsafe { sys::group(world) };
        // PE 0 runs out of room before the others do.
        for psync in (0..480).filter(|_| world.pe() == 0) {
            all.active_set(0, 1, 1, Addr(psync))?;
        }
        std::thread::scope(|scope| {
            for thread in 0..3 {
                scope.spawn(move || {
                    for psync in (0..30).map(|round| 100 * thread + round % 15) {
                        let set = all.active_set(0, 1, 3, Addr(psync as u64)).unwrap();
                        assert_eq!(sum(&set, psync).unwrap(), 3 * psync);
                    }
                });
            }
        });
        Ok(())
    });
}
