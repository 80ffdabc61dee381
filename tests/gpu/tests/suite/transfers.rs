//! Puts and gets from kernels, against a model.

use bytemuck::{Pod, Zeroable};
use oxshmem::gpu::Grid;
use oxshmem::{Memory, Result, View};
use oxshmem_gpu_tests::{Card, gpu_tests};
use oxshmem_harness::Launch;

use crate::{Pe, TRANSFERS, body, by_both_routes, prepared};

gpu_tests! {
    any_alignment_and_length_in_every_scope,
    the_host_heap_is_symmetric_too,
    strides_leave_the_gaps_alone,
    transfers_to_oneself_may_overlap,
    strided_blocks_may_lie_in_each_others_gaps,
    stack_and_shared_memory_are_local_sides,
    pointers_exist_for_mapped_pes,
    a_flood_on_1024_contexts_loses_nothing,
    more_threads_than_cells_all_get_their_turn,
    a_long_copy_is_right_with_helpers_and_without,
}

gpu_tests! {
    "needs a GPU, and ends with kernels running":
    an_overlap_that_needs_a_spare_buffer_is_refused,
}

const PUT: u32 = 0;
const GET: u32 = 2;
const BYTES: usize = 220_000;
/// Three dimensions, and a last wave that is not full.
const GRID: Grid = Grid::xyz([1, 3, 1], [5, 7, 2]);

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
struct Case {
    remote: usize,
    local: usize,
    count: usize,
    remote_stride: isize,
    local_stride: isize,
    block: usize,
}

/// Cases that do not overlap and have gaps between them, the same on every PE.
fn cases(seed: u64, strided: bool) -> Vec<Case> {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut free = 0;
    let long = [140_000 + random.usize(..999), 32_768, 33_000, 4096];
    let lengths = (0..=18).chain([63, 64, 65, 80, 95, 96, 1000, 1120]).chain(long);
    let case = |length: usize| {
        let (count, block) = if strided { (length % 7, length % 41) } else { (length, 1) };
        let mut side = || {
            let stride = block + if strided { random.usize(..3) } else { 0 };
            // Half of them are aligned, which has paths of its own.
            let start = free + random.usize(..2) * random.usize(..32);
            let backwards = strided && random.bool();
            let stride = stride.cast_signed();
            let last = start + count * stride.cast_unsigned();
            if backwards { (last, -stride) } else { (start, stride) }
        };
        let ((remote, remote_stride), (local, local_stride)) = (side(), side());
        free += ((count + 1) * (block + 2 * usize::from(strided)) + 33).next_multiple_of(16);
        Case { remote, local, count, remote_stride, local_stride, block }
    };
    lengths.map(case).collect()
}

fn pattern<T: Pod>(pe: usize, side: u64) -> Vec<T> {
    let mut values = vec![T::zeroed(); BYTES / size_of::<T>()];
    fastrand::Rng::with_seed(2 * pe as u64 + side).fill(bytemuck::cast_slice_mut(&mut values));
    values
}

/// Runs `kernel` in each of `scopes` and each way, and compares every element with the model's.
fn against_model<T: Pod + PartialEq, K: Memory>(
    pe: &Pe<'_, '_>,
    kernel: &str,
    remote: View<'_, T, K>,
    scopes: impl IntoIterator<Item = u32>,
) -> Result<()> {
    let strided = kernel == "strided";
    let (in_heap, ordinary) = (pe.gpu.alloc::<T>(remote.len())?, pe.gpu.buffer::<T>(remote.len())?);
    let (own_remote, own_local) = (pattern::<T>(pe.me, 0), pattern::<T>(pe.me, 1));
    let (from_left, from_right) = (pattern::<T>(pe.left, 1), pattern::<T>(pe.right, 0));
    for scope in scopes {
        for way in (PUT..=GET + 1).step_by(if strided { 2 } else { 1 }) {
            let cases = cases((scope * 4 + way).into(), strided);
            let (list, count) = (pe.gpu.buffer_from(&cases)?, cases.len() as u32);
            let heap_is_local = (scope + way) % 2 == 1;
            remote.copy_from(&own_remote)?;
            let context = pe.gpu.context();
            let local = if heap_is_local {
                in_heap.view(..).copy_from(&own_local)?;
                pe.run(kernel, GRID, (context, remote, &in_heap, &list, count, scope, way))?;
                in_heap.to_vec()?
            } else {
                ordinary.write(0, &own_local)?;
                pe.run(kernel, GRID, (context, remote, &ordinary, &list, count, scope, way))?;
                ordinary.to_vec()?
            };
            let (mut model_remote, mut model_local) = (own_remote.clone(), own_local.clone());
            for case in cases {
                let (blocks, len) =
                    if strided { (case.count, case.block) } else { (1, case.count) };
                for block in 0..blocks.cast_signed() {
                    let there = case.remote.wrapping_add_signed(block * case.remote_stride);
                    let here = case.local.wrapping_add_signed(block * case.local_stride);
                    if way < GET {
                        model_remote[there..][..len].copy_from_slice(&from_left[here..][..len]);
                    } else {
                        model_local[here..][..len].copy_from_slice(&from_right[there..][..len]);
                    }
                }
            }
            for (found, model) in [(remote.to_vec()?, model_remote), (local, model_local)] {
                let wrong = || found.iter().zip(&model).position(|(a, b)| a != b);
                assert!(found == model, "scope {scope}, way {way}: element {:?}", wrong());
            }
        }
    }
    Ok(())
}

fn any_alignment_and_length_in_every_scope(card: Card) {
    by_both_routes(card, &TRANSFERS, |pe| {
        against_model(pe, "contiguous", pe.gpu.alloc::<u8>(BYTES)?.view(..), 0..5)
    });
}

fn the_host_heap_is_symmetric_too(card: Card) {
    by_both_routes(card, &TRANSFERS, |pe| {
        against_model(pe, "contiguous", pe.world.alloc::<u8>(BYTES)?.view(..), [0, 3])
    });
}

/// With waves of 32 lanes on the mock; the other tests have 64.
fn strides_leave_the_gaps_alone(card: Card) {
    by_both_routes(card.with_wave(32), &TRANSFERS, |pe| {
        against_model(pe, "strided", pe.gpu.alloc::<u32>(BYTES / 4)?.view(..), 0..4)
    });
}

impl Case {
    /// `count` blocks of `block` elements. Each side is its start and its stride.
    fn new(remote: (usize, isize), local: (usize, isize), count: usize, block: usize) -> Self {
        let ((remote, remote_stride), (local, local_stride)) = (remote, local);
        Self { remote, local, count, remote_stride, local_stride, block }
    }
}

/// Runs `cases` on a lone PE with one array as both sides, and compares that with a model in which
/// every source is read first.
fn within_one_array<T: Pod + PartialEq>(card: Card, kernel: &str, scopes: u32, cases: &[Case]) {
    prepared(card, Launch::mapped(1)).run(body(&TRANSFERS, |pe| {
        let (before, list) = (pattern::<T>(0, 0), pe.gpu.buffer_from(cases)?);
        let (data, count) = (pe.gpu.alloc::<T>(before.len())?, cases.len() as u32);
        for (scope, way) in (0..scopes).flat_map(|scope| [(scope, PUT), (scope, GET)]) {
            data.view(..).copy_from(&before)?;
            pe.run(kernel, GRID, (pe.gpu.context(), &data, &data, &list, count, scope, way))?;
            let mut model = before.clone();
            for case in cases {
                for block in 0..case.count.cast_signed() {
                    let there = case.remote.wrapping_add_signed(block * case.remote_stride);
                    let here = case.local.wrapping_add_signed(block * case.local_stride);
                    let (to, from) = if way == PUT { (there, here) } else { (here, there) };
                    model[to..][..case.block].copy_from_slice(&before[from..][..case.block]);
                }
            }
            let found = data.to_vec()?;
            let wrong = found.iter().zip(&model).position(|(a, b)| a != b);
            assert_eq!(wrong, None, "scope {scope}, way {way}");
        }
        Ok(())
    }));
}

fn transfers_to_oneself_may_overlap(card: Card) {
    let shapes =
        [(2, 1), (63, 5), (64, 16), (1001, 1000), (1200, 4), (3000, 0), (3001, 1), (40_000, 32)];
    let mut free = 0;
    let cases = shapes.map(|(bytes, shift)| {
        let case = Case::new((free + shift, 1), (free, 1), bytes, 1);
        free += (bytes + shift + 1).next_multiple_of(16);
        case
    });
    within_one_array::<u8>(card, "contiguous", 5, &cases);
}

fn strided_blocks_may_lie_in_each_others_gaps(card: Card) {
    let cases = [
        // Odd and even places, with the same stride, with another, and backwards.
        Case::new((1, 2), (0, 2), 100, 1),
        Case::new((1001, 2), (1000, 4), 100, 1),
        Case::new((2020, 40), (2360, -40), 10, 20),
        // The first row of a matrix and its first column, which share an element.
        Case::new((3000, 1), (3000, 9), 9, 1),
        // A single block may overlap in any way.
        Case::new((4001, 0), (4000, 0), 1, 300),
    ];
    within_one_array::<u32>(card, "strided", 4, &cases);
}

fn an_overlap_that_needs_a_spare_buffer_is_refused(card: Card) {
    let strided = "strided elements of dest and source overlap";
    for (kernel, way, case, words) in [
        // The last blocks of both sides share one element.
        ("strided", PUT, Case::new((0, 8), (162, -8), 11, 3), ["put in", strided]),
        ("strided", GET, Case::new((0, 1), (99, 2), 100, 1), ["get in", strided]),
        (
            "contiguous",
            PUT,
            Case::new((1, 1), (0, 1), 100, 1),
            ["put in", "overlap in the host heap"],
        ),
    ] {
        let misuse = body(&TRANSFERS, |pe| {
            let (on_gpu, on_host) = (pe.gpu.alloc::<u32>(300)?, pe.world.alloc::<u32>(300)?);
            let data = if kernel == "strided" { on_gpu.as_ptr() } else { on_host.as_ptr() };
            let list = pe.gpu.buffer_from(&[case])?;
            pe.run(kernel, GRID, (pe.gpu.context(), data, data, &list, 1u32, 3u32, way))
        });
        prepared(card, Launch::mapped(1))
            .inspect(misuse, |outcome| outcome.assert_failed_with(&words));
    }
}

fn stack_and_shared_memory_are_local_sides(card: Card) {
    by_both_routes(card, &TRANSFERS, |pe| {
        let threads = card.scaled(pe.sized(70, 1024)) as u32;
        let area = pe.gpu.alloc::<u8>(4096 * threads as usize)?;
        pe.run("stack_and_shared", Grid::new(1, threads), (&area, &pe.failure))
    });
}

/// The grid leaves room on a card that the PEs share, where each target must run to drain its inbox.
fn a_flood_on_1024_contexts_loses_nothing(card: Card) {
    by_both_routes(card, &TRANSFERS, |pe| {
        let count: usize = pe.sized(1 << 17, 1 << 20);
        let words = pe.gpu.alloc::<u64>(count)?;
        pe.run(
            "flood",
            pe.sized(Grid::new(4, 64), Grid::new(48, 256)),
            (pe.gpu.context(), &words, count),
        )?;
        let words = words.to_vec()?;
        assert_eq!((0..count).find(|i| words[i * 7919 % count] != !(*i as u64)), None);
        Ok(())
    });
}

fn more_threads_than_cells_all_get_their_turn(card: Card) {
    prepared(card.with_wave(32), Launch::nodes(2, 1)).run(body(&TRANSFERS, |pe| {
        let words = pe.gpu.alloc::<u64>(5 * 12 * 256)?;
        let arguments = (pe.gpu.context(), &words, pe.sized(1u32, 10), &pe.failure);
        pe.run("scramble", Grid::new(12, 256), arguments)
    }));
}

/// Two blocks contend for the helpers. Rounds go on until helpers have taken part, or the job times out.
fn a_long_copy_is_right_with_helpers_and_without(card: Card) {
    for (helpers, absent) in [("all", 0u32), ("3", 1), ("", 0)] {
        let wanted = !helpers.is_empty() && absent == 0;
        let launch = prepared(card, Launch::mapped(2)).env("OXSHMEM_GPU_HELPERS", helpers);
        launch.run(body(&TRANSFERS, |pe| {
            let (pitch, rounds): (u32, u32) = pe.sized((2_200_000, 2), (5_000_000, 12));
            let remote = pe.gpu.alloc::<u8>(2 * pitch as usize)?;
            let (local, helped) = (pe.gpu.buffer::<u8>(remote.len())?, pe.gpu.buffer::<u64>(1)?);
            for round in 0u32.. {
                let threads = [70, pe.sized(128, 1024)][round as usize % 2];
                let context = pe.gpu.context();
                let arguments =
                    (context, &remote, &local, pitch, round, absent, &helped, &pe.failure);
                pe.start("long_copies", Grid::new(2, threads), arguments)?;
                pe.stream.synchronize()?;
                assert_eq!(pe.failure.to_vec()?, [0], "round {round} failed at this line");
                let was_helped = helped.to_vec()? != [0];
                assert!(!was_helped || wanted);
                if round + 1 >= rounds && was_helped == wanted {
                    break;
                }
            }
            pe.world.barrier()
        }));
    }
}

fn pointers_exist_for_mapped_pes(card: Card) {
    prepared(card, Launch::nodes(3, 2)).run(body(&TRANSFERS, |pe| {
        let (words, mapped) = (pe.gpu.alloc::<u32>(3)?, pe.gpu.buffer::<u32>(3)?);
        pe.run("pointers", Grid::new(1, 1), (pe.gpu.context(), &words, &mapped))?;
        let node = if pe.me < 2 { [1, 1, 0] } else { [0, 0, 1] };
        assert_eq!((mapped.to_vec()?, words.to_vec()?), (node.into(), node.into()));
        Ok(())
    }));
}
