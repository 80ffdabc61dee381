//! Builds the C programs in `c/` with `oshcc`, against a library laid out as it is installed, and
//! runs them as jobs.

mod faults;
#[cfg(feature = "gpu")]
mod gpu_choice;
#[cfg(feature = "gpu")]
mod gpu_runtime;
mod lifecycle;
#[cfg(feature = "gpu")]
mod skins;
mod tools;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use oxshmem_harness::{Launch, Outcome};

const MPI: bool = cfg!(feature = "mpi");
const CRATE: &str = env!("CARGO_MANIFEST_DIR");

#[track_caller]
fn succeed(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// The static library of this build. Cargo leaves it beside the test, and records the `OUT_DIR` that
/// tells it from those of other features.
fn archive() -> PathBuf {
    let folder = std::env::current_exe().unwrap().with_file_name("");
    let ours = |path: &PathBuf| {
        let name = path.file_name()?.to_str()?.strip_prefix("libshmem-")?.strip_suffix(".a")?;
        let record = fs::read_to_string(folder.join(format!("shmem-{name}.d"))).ok()?;
        record.contains(env!("OUT_DIR")).then(|| path.metadata().unwrap().modified().unwrap())
    };
    let paths = fs::read_dir(&folder).unwrap().map(|entry| entry.unwrap().path());
    paths.filter_map(|path| Some((ours(&path)?, path))).max().expect("cargo built libshmem.a").1
}

/// Its name has a space, and it has moved since it was laid out.
static PREFIX: LazyLock<PathBuf> = LazyLock::new(|| {
    let [first, prefix] =
        ["staged", "c api"].map(|name| Path::new(env!("CARGO_TARGET_TMPDIR")).join(name));
    // Each process of this program lays it out anew, and keeps it until it exits.
    let lock = fs::File::create(first.with_extension("lock")).unwrap();
    rustix::fs::flock(&lock, rustix::fs::FlockOperation::LockExclusive).unwrap();
    std::mem::forget(lock);
    _ = fs::remove_dir_all(&prefix);
    let mpicc = MPI.then_some(option_env!("MPICC").unwrap_or("mpicc"));
    let headers = Path::new(env!("OUT_DIR")).join("include");
    succeed(
        Command::new(format!("{CRATE}/assemble")).args([&first, &archive(), &headers]).args(mpicc),
    );
    fs::rename(first, &prefix).unwrap();
    prefix
});

fn build(source: &str, flags: &[&str]) -> PathBuf {
    let program = PREFIX.join(format!("{source}{}.out", flags.concat()));
    let wrapper = if source.ends_with(".c") { "bin/oshcc" } else { "bin/oshc++" };
    let mut command = Command::new(PREFIX.join(wrapper));
    command.args(["-Wall", "-Wextra", "-pedantic", "-Werror", "-pthread"]).args(flags);
    succeed(command.arg(format!("{CRATE}/tests/c/{source}")).arg("-o").arg(&program));
    program
}

fn run(launch: &Launch, program: &Path, case: &str) -> Outcome {
    launch.clone().env("LD_LIBRARY_PATH", "").start(program, [case]).finish()
}

/// Whether jobs start under a launcher that was named in place of the default one, Open MPI 4's.
fn under_another_launcher() -> bool {
    oxshmem_harness::mpirun(1)[0] != "mpirun"
}

#[track_caller]
fn passes(launch: &Launch, pes: usize, program: &Path, case: &str) -> Outcome {
    let outcome = run(launch, program, case);
    let passed = outcome.succeeded() && outcome.stdout.matches("passed").count() == pes;
    assert!(passed, "{program:?} {case}, {launch:?}: {outcome}");
    outcome
}

/// For a job of two PEs that needs `LD_LIBRARY_PATH`, which [`run`] empties.
#[cfg(feature = "gpu")]
#[track_caller]
fn passes_with_its_library_path(launch: &Launch, program: &Path) {
    let outcome = launch.start(program, ["all"]).finish();
    assert!(outcome.succeeded() && outcome.stdout.matches("passed").count() == 2, "{outcome}");
}

#[track_caller]
fn passes_by_every_route(pes: usize, program: &Path, case: &str) {
    Launch::routes(pes, MPI).iter().for_each(|launch| _ = passes(launch, pes, program, case));
}

static TEAMS: LazyLock<PathBuf> = LazyLock::new(|| build("teams.c", &["-O2"]));
static API: LazyLock<PathBuf> = LazyLock::new(|| build("api.c", &[]));

#[test]
fn every_typed_family_works() {
    let program = build("typed.c", &["-Wno-type-limits"]);
    passes_by_every_route(3, &program, "all");
    passes(&Launch::mapped(2).env("OXSHMEM_CHECK", "1"), 2, &program, "all");
}

#[test]
fn buffers_may_overlap() {
    passes_by_every_route(3, &build("overlap.c", &[]), "all");
}

#[test]
fn the_untyped_calls_work() {
    passes_by_every_route(3, &API, "calls");
    passes(&Launch::mapped(2).env("OXSHMEM_CHECK", "1"), 2, &API, "calls");
}

#[test]
fn optimized_programs_take_shortcuts_that_tools_still_see() {
    let wrap = "-Wl,--wrap=shmem_long_atomic_inc";
    let program = build("inline.c", &["-O2", wrap]);
    let (image, table) = (fs::read(&program).unwrap(), b"shmemx_shortcuts_v1");
    assert!(image.windows(table.len()).any(|name| name == table), "nothing was inlined");
    passes_by_every_route(2, &program, "all");
    for flags in [&["-xc++"][..], &["-fno-PIE", "-no-pie"], &["-static-libshmem"]] {
        let program = build("inline.c", &[&["-O2", wrap], flags].concat());
        passes(&Launch::mapped(2), 2, &program, "all");
    }
}

#[test]
fn threads_run_every_collective_at_once_each_with_its_own_psync_or_team() {
    passes_by_every_route(3, &TEAMS, "threads");
    run(&Launch::mapped(2), &TEAMS, "one_psync").assert_failed_with(&["two threads", "pSync"]);
}

#[test]
fn a_wide_sum_rounds_once() {
    passes_by_every_route(3, &TEAMS, "wide_sum");
    run(&Launch::mapped(1), &TEAMS, "wide_sum_of_integers").assert_failed_with(&["type is 6"]);
}

#[test]
fn the_limits_on_teams_and_contexts_are_named() {
    let stderr = passes(&Launch::mapped(2), 2, &TEAMS, "limits").stderr;
    for (line, count) in [
        ("shmem_team_split_strided: a PE has 4064 slots for teams", 1),
        ("shmem_team_split_2d: a PE has 4064 slots for teams", 1),
        ("shmem_ctx_create: a PE can have at most 3967 contexts", 2),
    ] {
        assert_eq!(stderr.matches(line).count(), count, "{stderr}");
    }
}

#[test]
fn a_destroyed_team_or_context_is_not_taken_for_a_new_one() {
    let (two, checked) = (Launch::mapped(2), Launch::mapped(2).env("OXSHMEM_CHECK", "1"));
    for (launch, case, call) in [
        (&two, "old_team", "shmem_team_sync: team"),
        (&two, "team_of_an_earlier_job", "shmem_team_sync: team"),
        (&two, "context_of_an_old_team", "shmem_ctx_long_p: ctx"),
        (&two, "old_context", "shmem_ctx_long_p: ctx"),
        (&checked, "very_old_context", "shmem_ctx_long_p: ctx"),
    ] {
        run(launch, &TEAMS, case).assert_failed_with(&[call, "destroyed"]);
    }
    for launch in Launch::routes(2, MPI) {
        run(&launch, &TEAMS, "destroyed_on_one_pe")
            .assert_failed_with(&["shmem_team_sync", "a team that PE 0 has destroyed"]);
    }
}

#[test]
#[cfg_attr(not(target_arch = "x86_64"), ignore = "counts instructions, which needs x86-64")]
fn no_call_costs_more_after_ten_times_as_many() {
    print!("{}", passes(&Launch::mapped(1), 1, &build("costs.c", &[]), "all").stdout);
}

#[test]
fn start_pes_finalizes_at_exit() {
    passes_by_every_route(2, &API, "never_finalized");
}

#[test]
fn global_exit_ends_every_pe_with_its_status() {
    for (case, status) in [("exit_0", 0), ("exit_7", 7)] {
        for launch in Launch::routes(2, MPI) {
            let outcome = run(&launch, &API, case);
            assert!(outcome.statuses.iter().all(|got| got.code() == Some(status)), "{outcome}");
            if under_another_launcher() && outcome.stdout.is_empty() {
                // Open MPI 5 may pass on a last line that has no end as an error.
                assert_eq!(outcome.stderr.matches("not yet flushed").count(), 1, "{outcome}");
            } else {
                assert_eq!(outcome.stdout, "not yet flushed", "{outcome}");
            }
        }
    }
}

#[test]
fn the_specifications_variables_are_obeyed() {
    let case = "limited_to_a_mebibyte";
    for prefix in ["SHMEM", "SMA"] {
        let size = format!("{prefix}_SYMMETRIC_SIZE");
        let launch = ["VERSION", "INFO", "DEBUG"]
            .iter()
            .fold(Launch::mapped(2).env(&size, "1.0M"), |launch, name| {
                launch.env(format!("{prefix}_{name}"), "1")
            });
        let outcome = passes(&launch, 2, &API, case);
        assert_eq!(outcome.stdout.matches("OpenSHMEM 1.6").count(), 1, "{outcome}");
        assert!(outcome.stdout.contains("OXSHMEM_STALL_SECONDS"), "{outcome}");
        assert!(outcome.stderr.contains(&size), "{outcome}");
        run(&Launch::mapped(2).env(&size, "abc"), &API, case).assert_failed_with(&[&size, "abc"]);
    }
}

#[test]
fn empty_variables_are_unset_and_sizes_that_disagree_are_named() {
    let names = ["SHMEM_VERSION", "SMA_INFO", "SHMEM_DEBUG", "SMA_SYMMETRIC_SIZE"];
    let launch = names.iter().fold(Launch::mapped(2), |launch, name| launch.env(name, ""));
    let warning = "SHMEM_SYMMETRIC_SIZE (1 MiB) holds, and OXSHMEM_HEAP_SIZE (1 GiB) is ignored";
    for (other, warnings) in [("1G", 1), ("1048576B", 0), ("", 0)] {
        let sizes =
            launch.clone().env("SHMEM_SYMMETRIC_SIZE", "1m").env("OXSHMEM_HEAP_SIZE", other);
        let outcome = passes(&sizes, 2, &API, "limited_to_a_mebibyte");
        assert_eq!(outcome.stdout, "passed\npassed\n");
        assert!(!outcome.stderr.contains("segments at"), "{outcome}");
        let count = |words| outcome.stderr.matches(words).count();
        assert_eq!((count("is ignored"), count(warning)), (warnings, warnings), "{outcome}");
    }
}

#[test]
fn globals_are_symmetric_however_the_program_is_linked() {
    let program = build("globals.c", &["-fPIE", "-pie"]);
    passes_by_every_route(2, &program, "all");
    passes_by_every_route(2, &program, "in_a_child");
    for flags in
        [&["-fno-PIE", "-no-pie"][..], &["-mcmodel=large", "-Wl,-z,norelro"], &["-static-libshmem"]]
    {
        passes(&Launch::mapped(2), 2, &build("globals.c", flags), "all");
    }
    let refusal = Command::new(PREFIX.join("bin/oshcc")).args(["-static", "x.c"]).output().unwrap();
    assert!(String::from_utf8_lossy(&refusal.stderr).contains("-static is not supported"));
}

#[test]
fn misuse_ends_the_job_and_names_the_call_the_argument_and_the_pe() {
    let program = build("misuse.c", &["-O2"]);
    for (case, words) in [
        ("stack_address", ["shmem_long_p", "dest", "not symmetric"]),
        ("peers_address", ["shmem_long_g", "source", "PE 1's copy"]),
        ("to_a_constant", ["shmem_long_p", "dest", "constant"]),
        ("past_the_end", ["shmem_putmem", "dest", "past the end"]),
        ("overflow", ["shmem_long_get", "nelems", "overflow"]),
        ("long_stride", ["shmem_long_iput", "dest", "past the end"]),
        ("null_source", ["shmem_long_put", "source", "null"]),
        ("pe_too_high", ["shmem_long_put", "pe is 2", "0 to 1"]),
        ("pe_negative", ["shmem_long_atomic_inc", "pe is -1", "0 to 1"]),
        ("misaligned", ["shmem_int_atomic_add", "dest", "aligned"]),
        ("bad_signal", ["shmem_long_put_signal", "sig_addr", "not symmetric"]),
        ("bad_signal_op", ["shmem_long_put_signal", "sig_op", "77"]),
        ("bad_comparison", ["shmem_long_test", "cmp", "77"]),
        ("dead_context", ["shmem_ctx_long_p", "ctx", "destroyed"]),
        ("bad_team", ["shmem_team_sync", "team", "destroyed"]),
        ("bad_free", ["shmem_free", "ptr", "heap"]),
        ("bad_root", ["shmem_long_broadcast", "PE_root is 2", "0 to 1"]),
        ("bad_set", ["shmem_barrier", "PE_size", "3"]),
        ("before_init", ["shmem_long_p", "before", "shmem_init"]),
        ("after_finalize", ["shmem_long_p", "after", "shmem_finalize"]),
    ] {
        run(&Launch::mapped(2), &program, case)
            .assert_failed_with(&[&words[..], &["PE 0"]].concat());
    }
    let impatient =
        Launch::mapped(2).env("OXSHMEM_STALL_SECONDS", "0.3").env("OXSHMEM_STALL_FATAL", "1");
    run(&impatient, &program, "deadlock")
        .assert_failed_with(&["in shmem_barrier_all", "in shmem_long_wait_until"]);
    let checked = Launch::mapped(2).env("OXSHMEM_CHECK", "1");
    run(&checked, &program, "past_the_block").assert_failed_with(&[
        "shmem_long_put",
        "dest",
        "8 bytes",
    ]);
}

#[test]
#[cfg(feature = "mpi")]
fn mpi_starts_and_ends_in_any_order() {
    let program = build("hybrid.c", &[]);
    for case in ["mpi_outside", "mpi_inside", "mpi_earlier", "mpi_later"] {
        for launch in [Launch::mpirun(2), Launch::nodes(2, 1)] {
            passes(&launch, 2, &program, case);
        }
    }
    passes(&Launch::nodes(4, 1), 4, &program, "from_communicator");
    run(&Launch::mapped(2), &program, "mpi_outside").assert_failed_with(&["MPI_Init", "--mpi"]);
}

#[test]
#[cfg(feature = "gpu")]
fn host_calls_take_the_gpu_heap() {
    let program = build("gpu_heap.c", &[]);
    for launch in Launch::routes(2, MPI) {
        let launch = oxshmem_gpu_tests::Card::Mock(64).prepare(launch, &[]);
        passes_with_its_library_path(&launch, &program);
        lifecycle::assert_both_passed(&launch.start(&program, ["never_finalized"]).finish());
    }
}

#[test]
#[cfg(feature = "gpu")]
#[ignore = "needs a GPU and the build tree"]
fn a_job_ends_at_exit_before_the_gpus_driver_on_card() {
    let program = build("gpu_heap.c", &["-O1"]);
    for launch in Launch::routes(2, MPI) {
        lifecycle::assert_both_passed(&launch.start(&program, ["never_finalized"]).finish());
    }
}

#[test]
#[cfg(feature = "gpu")]
#[ignore = "needs an NVIDIA GPU to itself, nvcc and the build tree"]
fn kernels_of_a_cuda_program_reach_other_pes_on_card() {
    for source in ["ring.hip", "first_launch.cu"] {
        let (program, lib) = (PREFIX.join(format!("{source}.out")), PREFIX.join("lib"));
        let mut nvcc = Command::new(std::env::var_os("OXSHMEM_NVCC").unwrap_or("nvcc".into()));
        nvcc.current_dir(&*PREFIX).args([
            "-std=c++17",
            "-arch=native",
            "-Iinclude",
            "-Llib",
            "-lshmem",
        ]);
        succeed(nvcc.args(["-x", "cu", &format!("{CRATE}/tests/c/{source}"), "-o"]).arg(&program));
        for launch in Launch::routes(2, MPI) {
            passes_with_its_library_path(&launch.env("LD_LIBRARY_PATH", &lib), &program);
        }
    }
}

#[test]
fn cxx_builds_with_the_wrapper_pkg_config_and_cmake() {
    let (source, launch) = (format!("{CRATE}/tests/c/ring.cpp"), Launch::mapped(2));
    passes(&launch, 2, &build("ring.cpp", &["-std=c++11"]), "all");

    let mut shell = Command::new("sh");
    shell.current_dir(&*PREFIX).env("PKG_CONFIG_PATH", PREFIX.join("lib/pkgconfig"));
    let line = r#"eval "c++ \"\$0\" $(pkg-config --cflags --libs oxshmem) -o configured""#;
    succeed(shell.args(["-c", line, &source]));
    passes(&launch, 2, &PREFIX.join("configured"), "all");

    let project = format!(
        "cmake_minimum_required(VERSION 3.16)\nproject(ring CXX)\nfind_package(oxshmem 0.1 REQUIRED)\n\
         add_executable(ring \"{source}\")\ntarget_link_libraries(ring oxshmem::shmem)\n\
         add_library(module MODULE \"{source}\")\ntarget_link_libraries(module oxshmem::shmem_static)\n\
         enable_language(C)\nadd_executable(unloads \"{CRATE}/tests/c/unloads.c\")\n\
         target_include_directories(unloads PRIVATE include)\ntarget_link_libraries(unloads dl pthread)\n"
    );
    fs::write(PREFIX.join("CMakeLists.txt"), project).unwrap();
    for args in [["-B", "cmake"], ["--build", "cmake"]] {
        succeed(
            Command::new("cmake")
                .current_dir(&*PREFIX)
                .env("CMAKE_PREFIX_PATH", &*PREFIX)
                .args(args),
        );
    }
    passes(&launch, 2, &PREFIX.join("cmake/ring"), "all");
    let launch = launch.env("MODULE", PREFIX.join("cmake/libmodule.so"));
    passes(&launch, 2, &PREFIX.join("cmake/unloads"), "all");
}
