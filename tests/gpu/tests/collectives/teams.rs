//! Many teams at once, and a team that only some members have dropped.

use oxshmem::{ErrorKind, Op, Result};
use oxshmem_gpu_tests::{Card, gpu_tests};
use oxshmem_harness::Launch;

use crate::{BOTH_ROUTES, in_jobs, prepared};

gpu_tests! {
    "needs a GPU":
    many_teams_work_at_once,
    members_alone_agree_on_a_number,
    teams_are_small_and_a_full_heap_is_named,
    a_team_keeps_its_memory_until_every_member_has_dropped_it,
}

fn many_teams_work_at_once(card: Card) {
    in_jobs(card, &[(2, 2)], |world, gpu| {
        let (stream, data) = (gpu.stream()?, gpu.alloc::<u64>(1)?);
        let make = |_| {
            let members = world.split_strided(0, 1, 2)?;
            Ok((gpu.team(members.as_ref())?.unwrap(), members))
        };
        let teams = (0..card.pick(130, 4064)).map(make).collect::<Result<Vec<_>>>()?;
        for (index, (team, _)) in teams.iter().enumerate().rev().step_by(43) {
            data.view(..).copy_from(&[index as u64])?;
            stream.reduce(team, Op::Sum, &data, &data)?;
            stream.synchronize()?;
            assert_eq!(data.to_vec()?, [2 * index as u64]);
        }
        Ok(())
    });
}

fn members_alone_agree_on_a_number(card: Card) {
    in_jobs(card, &[(3, 3)], |world, gpu| {
        let early = gpu.numbered_team(world).unwrap_err();
        assert!(early.to_string().contains("enable_team_numbers"), "{early}");
        gpu.enable_team_numbers()?;
        let (stream, data) = (gpu.stream()?, gpu.alloc::<u64>(1)?);
        let pair =
            world.split_strided(2, -1, 2)?.map(|pair| gpu.numbered_team(&pair)).transpose()?;
        let all = gpu.numbered_team(world)?;
        assert_eq!((gpu.world_team().number(), all.number()), (Some(0), Some(17)));
        data.view(..).copy_from(&[world.pe() as u64])?;
        pair.iter().try_for_each(|pair| stream.broadcast(pair, &data, &data, 0))?;
        stream.reduce(&all, Op::Sum, &data, &data)?;
        stream.synchronize()?;
        assert_eq!(data.to_vec()?, [4]);
        drop(pair);
        assert_eq!(gpu.numbered_team(world)?.number(), Some(16));
        Ok(())
    });
}

fn teams_are_small_and_a_full_heap_is_named(card: Card) {
    prepared(card, Launch::mapped(2)).env("OXSHMEM_HEAP_SIZE", "4m").run(|| {
        oxshmem::run(|world| {
            let (gpu, data) = (world.gpu()?, world.alloc::<u32>(100_000)?);
            let mut teams = Vec::from_iter((0..).map_while(|_| gpu.team(Some(world)).ok()?));
            assert_eq!(teams.len(), 4096 / 129);
            let error = gpu.team(Some(world)).unwrap_err();
            let words = ["another GPU team", "OXSHMEM_HEAP_SIZE"];
            let is_named = words.iter().all(|word| error.to_string().contains(word));
            assert!(error.kind() == ErrorKind::OutOfMemory && is_named, "{error}");
            teams.pop();
            // The host heap passes through the team's short staging area, in several pieces.
            let (team, stream) = (gpu.team(Some(world))?.unwrap(), gpu.stream()?);
            data.view(..).copy_from(&Vec::from_iter(0..100_000))?;
            stream.reduce(&team, Op::Sum, &data, &data)?;
            stream.synchronize()?;
            assert!(data.view(..).iter().eq((0..100_000).map(|value| 2 * value)));
            Ok(())
        })
        .unwrap();
    });
}

fn a_team_keeps_its_memory_until_every_member_has_dropped_it(card: Card) {
    in_jobs(card, BOTH_ROUTES, |world, gpu| {
        let mut old = gpu.team(Some(world))?;
        let handle = old.as_ref().unwrap().handle();
        let is_reused = || -> Result<bool> {
            let new = gpu.team(Some(world))?.unwrap().handle();
            Ok(bytemuck::bytes_of(&new) == bytemuck::bytes_of(&handle))
        };
        old.take_if(|_| world.pe() != 1);
        assert!(!is_reused()?);
        drop(old);
        assert!(is_reused()?);
        Ok(())
    });
}
