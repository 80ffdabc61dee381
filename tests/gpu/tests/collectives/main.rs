//! Collectives in kernels, and operations on streams, against a sequential model.

mod across;
mod in_kernels;
mod levels;
mod misuse;
mod model;
mod on_streams;
#[path = "../../../../proxy/tests/rig/sends.rs"]
mod sends;
mod teams;
mod within_a_node;

use std::time::Duration;

use oxshmem::gpu::{Gpu, Image, include_kernels};
use oxshmem::{Result, World};
use oxshmem_gpu_tests::Card;
use oxshmem_harness::Launch;

static TEAMS: Image = include_kernels!("teams");
const SOURCES: [&str; 4] = [
    "tests/gpu/kernels/block_lists.hip",
    "tests/gpu/kernels/wave_lists.hip",
    "tests/gpu/kernels/thread_lists.hip",
    "tests/gpu/kernels/teams.hip",
];

fn prepared(card: Card, launch: Launch) -> Launch {
    card.prepare(launch, &SOURCES).timeout(Duration::from_secs(card.pick(100, 60)))
}

/// Runs `test` in a job of each shape: its PEs, and how many of them a node has.
fn in_jobs(
    card: Card,
    shapes: &[(usize, usize)],
    test: impl for<'j> Fn(&World<'j>, Gpu<'_, 'j>) -> Result<()>,
) {
    for &(pes, per_node) in shapes {
        let launch =
            if per_node == pes { Launch::mapped(pes) } else { Launch::nodes(pes, per_node) };
        prepared(card, launch).run(|| oxshmem::run(|world| test(world, world.gpu()?)).unwrap());
    }
}

/// One job by the mapped route, and one by both.
const BOTH_ROUTES: &[(usize, usize)] = &[(2, 2), (3, 2)];

/// The shapes in which every collective is run.
fn shapes(card: Card) -> &'static [(usize, usize)] {
    card.pick(BOTH_ROUTES, &[(2, 2), (3, 3), (4, 4), (2, 1), (4, 2)])
}
