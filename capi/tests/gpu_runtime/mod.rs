//! The GPU extensions of `shmemx.h`, from a program of two source files that loads a shared library.

use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;
use std::time::Duration;

use oxshmem_gpu_tests::{Card, gpu_tests};
use oxshmem_harness::{Launch, Outcome};

use crate::{CRATE, MPI, PREFIX, succeed};

gpu_tests! {
    "needs an NVIDIA GPU to itself, nvcc and the build tree":
    the_gpu_is_chosen_after_the_start,
    kernels_find_their_state_in_every_source,
    teams_and_streams_work_by_both_routes,
    the_cpu_loads_and_stores_a_pinned_heap,
}
gpu_tests! {
    "needs an NVIDIA GPU, nvcc and the build tree, and ends with kernels running":
    a_kernel_ends_the_job,
    reports_name_the_call_on_a_stream,
}

/// The program, and its library.
type Built = [PathBuf; 2];

/// `compiler` takes the sources, and `shared` has the flags for a library.
fn build(name: &str, compiler: impl Fn() -> Command, shared: &[&str], more: &[&str]) -> Built {
    let [program, library] = ["out", "so"].map(|kind| PREFIX.join(format!("gpu_{name}.{kind}")));
    let compile = |output: &PathBuf, greet: &str, words: &[&str]| {
        let mut command = compiler();
        command.current_dir(format!("{CRATE}/tests/c")).arg(format!("-DGREET=greet_from_{greet}"));
        succeed(command.arg("gpu_library.hip").args(words).args(["-ldl", "-o"]).arg(output));
    };
    compile(&library, "library", shared);
    compile(&program, "source", &[&["gpu_runtime.hip"], more].concat());
    [program, library]
}

static EMULATED: LazyLock<Built> = LazyLock::new(|| {
    let compiler = || {
        let mut command = Command::new(PREFIX.join("bin/oshc++"));
        command.args([
            "-std=c++17",
            "-O1",
            "-pthread",
            "-DOXSHMEM_STATIC_CONTEXT",
            "-DEMULATED_WAVE=64",
        ]);
        command.args(["-include", "../../../tests/gpu/emulation/port.hpp"]);
        command.args(["-include", "mock/cuda_runtime.h", "-x", "c++"]);
        command
    };
    build(
        "emulated",
        compiler,
        &["-shared", "-fPIC"],
        &["-rdynamic", "../../../tests/gpu/emulation/grid.cpp"],
    )
});

fn with_nvcc(rdc: bool) -> Built {
    let compiler = || {
        let mut nvcc = Command::new(std::env::var_os("OXSHMEM_NVCC").unwrap_or("nvcc".into()));
        nvcc.args(["-std=c++17", "-arch=native", &format!("-rdc={rdc}"), "-x", "cu", "-lshmem"]);
        nvcc.env("CPATH", PREFIX.join("include")).env("LIBRARY_PATH", PREFIX.join("lib"));
        nvcc
    };
    build(&format!("rdc_{rdc}"), compiler, &["-shared", "-Xcompiler=-fPIC"], &[])
}

static WHOLE: LazyLock<Built> = LazyLock::new(|| with_nvcc(false));

fn run_built(card: Card, [program, library]: &Built, launch: Launch, case: &str) -> Outcome {
    let launch = launch.env("LIBRARY", library).timeout(Duration::from_secs(100));
    let launch = match card {
        Card::Real => launch.env("LD_LIBRARY_PATH", PREFIX.join("lib")),
        mock => mock.prepare(launch, &[]),
    };
    launch.start(program, [case]).finish()
}

fn run(card: Card, launch: Launch, case: &str) -> Outcome {
    run_built(card, if card == Card::Real { &WHOLE } else { &EMULATED }, launch, case)
}

#[track_caller]
fn assert_passed(outcome: &Outcome, pes: usize) {
    assert!(outcome.succeeded() && outcome.stdout.matches("passed").count() == pes, "{outcome}");
}

fn the_gpu_is_chosen_after_the_start(card: Card) {
    assert_passed(&run(card, Launch::mapped(3), "opens_late"), 3);
    if card != Card::Real {
        let launch = card.prepare(Launch::mapped(3), &[]).on_cuda_mock();
        assert_passed(&launch.start(&EMULATED[0], ["opens_late"]).finish(), 3);
    }
}

fn kernels_find_their_state_in_every_source(card: Card) {
    let case = "kernels_find_their_state";
    Launch::routes(2, MPI)
        .into_iter()
        .for_each(|launch| assert_passed(&run(card, launch, case), 2));
    if card == Card::Real {
        assert_passed(&run_built(card, &with_nvcc(true), Launch::mapped(2), case), 2);
    }
}

fn teams_and_streams_work_by_both_routes(card: Card) {
    for launch in Launch::routes(3, MPI) {
        // The scratch of teams does not count against the heap's size.
        let launch = launch.env("OXSHMEM_GPU_TEAMS", "3").env("OXSHMEM_HEAP_SIZE", "4k");
        for case in ["teams_have_numbers", "streams_transfer", "streams_run_collectives"] {
            assert_passed(&run(card, launch.clone(), case), 3);
        }
    }
}

fn the_cpu_loads_and_stores_a_pinned_heap(card: Card) {
    let launch = Launch::mapped(3).env("OXSHMEM_GPU_HEAP", "pinned").env("OXSHMEM_GPU_TEAMS", "1");
    for case in ["the_cpu_uses_the_heap", "streams_run_collectives"] {
        assert_passed(&run(card, launch.clone(), case), 3);
    }
}

#[test]
fn the_cpu_gets_access_to_an_amd_heap_if_the_card_allows() {
    let on = |bar, case| run(Card::Mock(64), Launch::mapped(3).env("MOCK_BAR", bar), case);
    assert_passed(&on("used", "the_cpu_uses_the_heap"), 3);
    assert_passed(&on("small", "the_cpu_uses_the_heap"), 3);
    on("used", "streams_transfer").assert_failed_with(&["the CPU has access"]);
}

fn a_kernel_ends_the_job(card: Card) {
    let outcome = run(card, Launch::mapped(2), "exits_in_a_kernel");
    let printed = outcome.stdout.matches("was here").count() == 2;
    assert!(
        outcome.statuses.iter().all(|status| status.code() == Some(7))
            && printed
            && !outcome.stdout.contains("went on"),
        "{outcome}"
    );
}

fn reports_name_the_call_on_a_stream(card: Card) {
    let alone = Launch::mapped(1).env("OXSHMEM_STALL_SECONDS", "1").env("OXSHMEM_STALL_FATAL", "1");
    for (case, words) in [
        ("waits_on_a_stream", ["in shmemx_wait_on_stream for the word", "> 6; it is 4"]),
        ("overlaps_on_a_stream", ["shmemx_iput_on_stream in a kernel of PE 0", "overlap"]),
        ("uses_a_destroyed_team", ["shmemx_barrier_on_stream", "team is 16, which was destroyed"]),
    ] {
        let launch = if case.starts_with("waits") { alone.clone() } else { Launch::mapped(1) };
        run(card, launch, case).assert_failed_with(&words);
    }
}
