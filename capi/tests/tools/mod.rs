//! A correct program runs clean under the tools with which users look for their own faults.

use std::io::Write;
use std::path::Path;
use std::process::Command;

use oxshmem_harness::{Launch, Outcome};

use crate::build;
use crate::lifecycle::assert_both_passed;

/// Runs a case of `correct.c`, each PE behind the words of `tool`.
fn run_under(launch: &Launch, tool: &[&str], program: &Path, case: &str) -> Outcome {
    let words = tool[1..].iter().map(Path::new).chain([program, case.as_ref()]);
    launch.clone().env("LD_LIBRARY_PATH", "").start(tool[0], words).finish()
}

/// The program must pass in silence, and the tool must still find the fault that the case `wrong` has.
#[track_caller]
fn finds_only(tool: &[&str], program: &Path, (wrong, report): (&str, &str)) {
    let outcome = run_under(&Launch::mapped(2), tool, program, "all");
    assert_both_passed(&outcome);
    // The leak sanitizer says this in the child of any process that has threads.
    assert!(outcome.stderr.lines().all(|line| line.contains("was not suspended")), "{outcome}");
    run_under(&Launch::mapped(1), tool, program, wrong).assert_failed_with(&[report]);
}

/// GCC 12's sanitizers cannot start under the widest randomization of addresses.
const FIXED_ADDRESSES: &[&str] = &["setarch", "-R"];

#[test]
fn valgrind_finds_only_the_programs_faults() {
    if Command::new("valgrind").arg("--version").output().is_err() {
        // Not `eprint!`, whose output is hidden when the test passes.
        return writeln!(std::io::stderr(), "SKIPPED: the test that needs Valgrind").unwrap();
    }
    let tool = ["valgrind", "--quiet", "--error-exitcode=9", "--leak-check=full"];
    finds_only(&tool, &build("correct.c", &[]), ("leaks", "definitely lost"));
}

#[test]
fn the_address_sanitizer_finds_only_the_programs_faults() {
    let program = build("correct.c", &["-fsanitize=address,undefined"]);
    finds_only(FIXED_ADDRESSES, &program, ("leaks", "LeakSanitizer"));
}

#[test]
fn the_thread_sanitizer_finds_only_the_programs_faults() {
    let program = build("correct.c", &["-fsanitize=thread"]);
    finds_only(FIXED_ADDRESSES, &program, ("races", "data race"));
}

#[test]
#[cfg(feature = "mpi")]
fn an_mpi_profiler_sees_the_start_and_the_end_wherever_it_is_loaded() {
    let profiler = build("profiler.c", &["-shared", "-fPIC"]);
    let (program, library) = (build("hybrid.c", &["-O1"]), crate::PREFIX.join("lib"));
    // The loader splits this list at spaces, which the prefix has.
    let launch = Launch::nodes(2, 1)
        .env("LD_LIBRARY_PATH", std::env::join_paths([&*crate::PREFIX, &library]).unwrap());
    let name = profiler.file_name().unwrap().display();
    for (before, case) in [
        ("", "mpi_outside"),
        ("", "mpi_inside"),
        ("", "mpi_earlier"),
        ("", "without_mpi"),
        ("libshmem.so ", "mpi_earlier"),
    ] {
        let preload = format!("LD_PRELOAD={before}{name}");
        let outcome = launch.start("env", [preload.as_ref(), &*program, case.as_ref()]).finish();
        assert_both_passed(&outcome);
        assert_eq!(outcome.stdout.matches("profile written").count(), 2, "{case}: {outcome}");
    }
}

#[test]
#[cfg(feature = "mpi")]
fn mpi_ends_before_cuda_whenever_that_started() {
    let driver =
        build("cuda_aware.c", &["-shared", "-fPIC", "-DDRIVER", "-Wl,-soname,libcuda.so.1"]);
    let program = build("cuda_aware.c", &[]);
    let launch = Launch::nodes(2, 1).env("LD_LIBRARY_PATH", &*crate::PREFIX);
    let preload = format!("LD_PRELOAD={}", driver.file_name().unwrap().display());
    for case in ["before_the_job", "during_the_job", "never_finalized", "after_the_job"] {
        let outcome = launch.start("env", [preload.as_ref(), &*program, case.as_ref()]).finish();
        assert_both_passed(&outcome);
        assert_eq!(outcome.stdout.matches("MPI ends, with CUDA").count(), 2, "{case}: {outcome}");
    }
}
