//! Collectives whose arguments are wrong, or differ between the members.

use std::collections::HashSet;

use bytemuck::{Pod, Zeroable};
use oxshmem::gpu::{Gpu, Grid, Stream, TeamHandle};
use oxshmem::{Array, Device, Op, Result};
use oxshmem_gpu_tests::{Card, gpu_tests};
use oxshmem_harness::Launch;

use crate::in_kernels::IN_THREADS;
use crate::model::Kind;
use crate::{TEAMS, prepared};

gpu_tests! {
    "needs a GPU, and ends with kernels running":
    wrong_arguments_end_the_job_with_their_cause,
    an_overlap_that_is_not_in_place_ends_the_job,
    members_in_different_calls_are_shown,
    a_stream_s_members_compare_sizes_and_kinds_of_memory,
    checked_mode_shows_arguments_that_differ,
    checked_mode_tells_number_types_apart,
    checked_mode_knows_a_team_that_was_dropped,
}

type Words<'job> = Array<'job, u64, Device>;

/// Each PE calls `queue` with its number and 16 symmetric words. The job must fail with `words`.
fn refused(
    launch: Launch,
    words: &[&str],
    queue: impl Fn(Gpu<'_, '_>, &Stream<'_>, usize, &Words<'_>) -> Result<()>,
) {
    let body = || {
        oxshmem::run(|world| {
            let gpu = world.gpu()?;
            let (stream, data) = (gpu.stream()?, gpu.alloc(16)?);
            queue(gpu, &stream, world.pe(), &data)?;
            stream.synchronize()
        })
        .unwrap();
    };
    launch.inspect(body, |outcome| outcome.assert_failed_with(words));
}

fn wrong_arguments_end_the_job_with_their_cause(card: Card) {
    let causes = [
        "the root is 2, but the team has 2 PEs",
        "at least 8 elements arrive, but dest has room for 7",
        "this PE is not in the team",
        "is not an address in this PE's symmetric memory",
    ];
    let two = || prepared(card, Launch::mapped(2));
    for (fault, cause) in causes.into_iter().enumerate() {
        refused(two(), &[cause], |gpu, stream, _, data| {
            let private = gpu.buffer::<u64>(4)?;
            let team = if fault == 2 { TeamHandle::zeroed() } else { gpu.world_team().handle() };
            let source = if fault == 3 { private.as_ptr() } else { data.view(8..).as_ptr() };
            let (root, room) = (1 + i32::from(fault == 0), 8 - usize::from(fault == 1));
            let arguments = (gpu.context(), team, data, source, room, root);
            // SAFETY: the kernel checks these arguments before it uses them.
            unsafe {
                gpu.load(&TEAMS)?.kernel("misuse")?.launch(stream, Grid::new(1, 1), arguments)
            }
        });
    }
    refused(two(), &["come to at least 9, but source has 8"], |gpu, stream, _, data| {
        let (counts, received) = (gpu.buffer_from(&[4, 5])?, gpu.buffer(2)?);
        stream.alltoallv(&gpu.world_team(), data.view(..8), data.view(8..), &counts, &received)
    });
}

fn an_overlap_that_is_not_in_place_ends_the_job(card: Card) {
    // Both PEs give three elements from these places to a `dest` at 0.
    let cases = [
        (
            Kind::Fcollect,
            [0, 0],
            "collect in a kernel of PE 1 (block 0, thread 0): dest and source overlap",
        ),
        (Kind::Fcollect, [0, 20], "fcollect in place"),
        (Kind::Collect, [0, 20], "dest and source overlap on this PE or another"),
        (Kind::Collect, [1, 1], "dest starts 2 bytes before source"),
        (Kind::Reduce, [2, 2], "dest starts 4 bytes before source"),
        (Kind::Alltoalls, [5, 5], "strided elements of dest and source overlap"),
        (Kind::Alltoallv, [1, 1], "dest and source overlap"),
    ];
    for (kind, sources, cause) in cases {
        refused(prepared(card, Launch::mapped(2)), &[cause], |gpu, stream, me, data| {
            let team = gpu.buffer_from(&[gpu.world_team().handle()])?;
            let case = gpu.buffer_from(&[kind as usize, 0, sources[me], 3, 2, 1, 1])?;
            let failure = gpu.buffer::<u32>(1)?;
            let arguments = (gpu.context(), &team, &case, 1u32, data, 0usize, &failure);
            let kernel = gpu.load(&IN_THREADS)?.kernel("sum_f16_in_threads")?;
            // SAFETY: these are the kernel's arguments, and buffers outlive the stream's work.
            unsafe { kernel.launch(stream, Grid::new(1, 1), arguments) }
        });
    }
    refused(prepared(card, Launch::mapped(2)), &["received overlaps"], |gpu, stream, _, data| {
        let kernel = gpu.load(&TEAMS)?.kernel("counts_over_source")?;
        // SAFETY: these are the kernel's arguments.
        unsafe { kernel.launch(stream, Grid::new(1, 1), (gpu.context(), data)) }
    });
}

fn members_in_different_calls_are_shown(card: Card) {
    let words = ["in a kernel of PE", "reduce", "barrier", "the same calls in the same order"];
    // By levels, the odd one is the first of its node, or is not.
    for (launch, odd) in
        [(Launch::mapped(2), 0), (Launch::nodes(5, 2), 4), (Launch::nodes(5, 2), 3)]
    {
        refused(prepared(card, launch), &words, |gpu, stream, me, data| match me == odd {
            true => stream.barrier(&gpu.world_team()),
            false => stream.reduce(&gpu.world_team(), Op::Sum, data, data),
        });
    }
}

fn a_stream_s_members_compare_sizes_and_kinds_of_memory(card: Card) {
    let (two, words) = (|| prepared(card, Launch::mapped(2)), ["reduce in", "gave another size"]);
    refused(two(), &words, |gpu, stream, me, data| {
        stream.reduce(&gpu.world_team(), Op::Sum, data.view(..=4 * me), data.view(..=4 * me))
    });
    refused(two(), &words, |gpu, stream, me, _| {
        let (symmetric, own) = (gpu.alloc::<u64>(1 << 20)?, gpu.buffer::<u64>(1 << 20)?);
        match me {
            0 => stream.reduce(&gpu.world_team(), Op::Sum, &symmetric, &symmetric),
            _ => stream.reduce(&gpu.world_team(), Op::Sum, &own, &own),
        }
    });
}

fn checked_mode_knows_a_team_that_was_dropped(card: Card) {
    let body = || {
        oxshmem::run(|world| {
            let gpu = world.gpu()?;
            let (stream, data) = (gpu.stream()?, gpu.alloc::<u64>(16)?);
            let make = || gpu.team(Some(world)).map(|team| team.unwrap().handle());
            // Each is dropped at once, and their memory is still reused in the end.
            let handles = (0..40).map(|_| make()).collect::<Result<Vec<_>>>()?;
            let distinct: HashSet<_> = handles.iter().map(bytemuck::bytes_of).collect();
            assert!(distinct.len() < 20);
            let _newer = gpu.team(Some(world))?;
            let arguments = (gpu.context(), handles[39], &data, data.view(8..).as_ptr(), 8usize, 0);
            // SAFETY: checked mode refuses the team before the kernel writes to it.
            unsafe {
                gpu.load(&TEAMS)?.kernel("misuse")?.launch(&stream, Grid::new(1, 1), arguments)
            }?;
            stream.synchronize()
        })
        .unwrap();
    };
    prepared(card, Launch::mapped(2)).env("OXSHMEM_CHECK", "1").inspect(body, |outcome| {
        outcome.assert_failed_with(&["broadcast in a kernel", "the team was destroyed"]);
    });
}

fn checked_mode_tells_number_types_apart(card: Card) {
    fn broadcast<T: Pod>(gpu: Gpu<'_, '_>, stream: &Stream<'_>) -> Result<()> {
        let data = gpu.alloc_aligned::<T>(8 / size_of::<T>(), 8)?;
        stream.broadcast(&gpu.world_team(), &data, &data, 0).and(stream.synchronize())
    }
    let launch = prepared(card, Launch::mapped(2)).env("OXSHMEM_CHECK", "1");
    refused(launch, &["broadcast in", "the type is", "f64", "u64"], |gpu, stream, me, _| {
        // Bytes go with any type.
        [broadcast::<u8>, broadcast::<i32>][me](gpu, stream)?;
        let (team, data) = (gpu.world_team(), gpu.alloc::<f64>(8)?);
        let (dest, source) = (data.view(..4), data.view(4..));
        if me == 1 {
            return stream.broadcast(&team, dest, source, 0);
        }
        let arguments = (gpu.context(), &team, dest, source, 4usize, 0);
        // SAFETY: these are the kernel's arguments, except that it takes the elements for `u64`.
        unsafe { gpu.load(&TEAMS)?.kernel("misuse")?.launch(stream, Grid::new(1, 1), arguments) }
    });
}

fn checked_mode_shows_arguments_that_differ(card: Card) {
    let two = || prepared(card, Launch::mapped(2)).env("OXSHMEM_CHECK", "1");
    refused(two(), &["the size is", "8 bytes", "16 bytes"], |gpu, stream, me, data| {
        stream.reduce(&gpu.world_team(), Op::Sum, data.view(..=me), data.view(..=me))
    });
    refused(two(), &["reduce in", "operation"], |gpu, stream, me, data| {
        stream.reduce(&gpu.world_team(), [Op::Sum, Op::Max][me], data, data)
    });
    refused(two(), &["broadcast in", "the root is"], |gpu, stream, me, data| {
        stream.broadcast(&gpu.world_team(), data, data, me)
    });
    refused(two(), &["the source is segment"], |gpu, stream, me, data| {
        stream.broadcast(&gpu.world_team(), data.view(..1), data.view(me + 1..me + 2), 0)
    });
}
