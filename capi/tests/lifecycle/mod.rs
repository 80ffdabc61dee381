//! The start and the end of a job leave the program its descriptors, exit handlers, output and errors.

use std::path::PathBuf;
use std::sync::LazyLock;

use oxshmem_harness::{Launch, Outcome};

use crate::{MPI, build, passes, passes_by_every_route, run};

static PROGRAM: LazyLock<PathBuf> = LazyLock::new(|| build("lifecycle.c", &[]));

/// Runs `script` as each PE, with `arguments` as `$0` and on.
fn in_shell(launch: &Launch, script: &str, arguments: &[&std::path::Path]) -> Outcome {
    let words = ["-c".as_ref(), script.as_ref()].into_iter().chain(arguments.iter().copied());
    launch.clone().env("LD_LIBRARY_PATH", "").start("sh", words).finish()
}

#[track_caller]
pub fn assert_both_passed(outcome: &Outcome) {
    assert!(outcome.succeeded() && outcome.stdout.matches("passed").count() == 2, "{outcome}");
}

#[test]
fn closed_standard_streams_stay_closed() {
    for launch in Launch::routes(2, MPI) {
        assert_both_passed(&in_shell(&launch, r#"exec "$0" closed_streams <&-"#, &[&PROGRAM]));
    }
}

#[test]
fn a_program_may_close_every_descriptor_before_it_joins() {
    passes(&Launch::mapped(2), 2, &PROGRAM, "closes_what_it_inherited");
}

#[test]
fn a_unique_id_or_an_all_gather_joins_processes_that_no_launcher_knows() {
    let launch = Launch::mapped(1);
    let outcome = run(&launch, &build("join.c", &[]), "one_job_after_another");
    assert_both_passed(&outcome);
    assert!(
        outcome.stderr.contains("no unique id") && outcome.stderr.contains("returned 5"),
        "{outcome}"
    );
}

#[test]
fn exit_handlers_have_the_job_whenever_they_were_registered() {
    let linked_in = build("lifecycle.c", &["-static-libshmem"]);
    for case in ["handlers_before_init", "handler_that_does_not_finalize"] {
        passes_by_every_route(2, &PROGRAM, case);
        passes(&Launch::routes(2, MPI).pop().unwrap(), 2, &linked_in, case);
    }
}

#[test]
fn a_pe_that_cleans_up_after_an_error_ends_the_job() {
    let cases = ["finalizes_first", "frees_first", "barrier_in_a_handler", "exits_with_0"];
    let runs = cases.map(|case| (Launch::mapped(2), case)).into_iter();
    let across = cases[..2].iter().filter(|_| MPI).map(|case| (Launch::nodes(2, 1), *case));
    for (launch, case) in runs.chain(across) {
        let outcome = run(&launch, &PROGRAM, case);
        outcome.assert_failed_with(&["no input", "PE 1 is leaving", "in shmem_long_wait_until"]);
        assert!(outcome.statuses.iter().all(|status| !status.success()), "{case}: {outcome}");
    }
    for case in ["finalizes_beside_a_barrier", "frees_beside_a_barrier"] {
        let outcome = run(&Launch::mapped(2), &PROGRAM, case);
        outcome.assert_failed_with(&["no input", "PE 0 is in a barrier"]);
        assert!(outcome.statuses.iter().all(|status| !status.success()), "{case}: {outcome}");
    }
}

#[test]
fn global_exit_is_a_normal_exit_of_its_caller() {
    for launch in Launch::routes(2, MPI) {
        let outcome = run(&launch, &PROGRAM, "global_exit_runs_handlers");
        assert!(outcome.succeeded() && outcome.stdout == "cleaned up\n", "{outcome}");
    }
}

#[test]
fn cxx_streams_are_flushed_when_a_job_is_ended() {
    let program = build("streams.cpp", &[]);
    let has_all =
        |outcome: &Outcome| (0..2).all(|pe| outcome.stdout.contains(&format!("PE {pe} printed")));
    for launch in Launch::routes(2, MPI) {
        let outcome = run(&launch, &program, "exit");
        let has_static = outcome.stdout.contains("a static stream");
        assert!(outcome.succeeded() && has_all(&outcome) && has_static, "{outcome}");
    }
    let outcome = run(&Launch::mapped(2), &program, "misuse");
    assert!(!outcome.succeeded() && has_all(&outcome), "{outcome}");
}

#[test]
fn two_programs_share_the_heap_and_nothing_else() {
    let both = |launch: &Launch, programs: [&PathBuf; 2], case: &str| {
        let rank = "${OXSHMEM_RANK:-${OMPI_COMM_WORLD_RANK:-$PMI_RANK}}";
        let script = format!(r#"[ {rank} = 0 ] && exec "$0" {case}; exec "$1" {case}"#);
        in_shell(launch, &script, &[programs[0], programs[1]])
    };
    let (other, mapped) = (build("lifecycle.c", &["-DOTHER"]), Launch::mapped(2));
    for launch in Launch::routes(2, MPI) {
        assert_both_passed(&both(&launch, [&PROGRAM, &other], "two_programs"));
    }
    for case in ["anothers_variable", "anothers_constant"] {
        both(&mapped, [&PROGRAM, &other], case).assert_failed_with(&["different programs"]);
    }
    let [one, other] =
        ["-DONE", "-DOTHER"].map(|which| build("lifecycle.c", &[which, "-Wl,--build-id=none"]));
    assert_both_passed(&both(&mapped, [&one, &other], "two_programs"));
    assert_both_passed(&both(&mapped, [&one, &one], "anothers_variable"));
}
