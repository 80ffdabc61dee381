//! `oxshmem::testing`: what a test's job is, and what the test says when that fails.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use oxshmem::testing::{self, Test};
use oxshmem::{Cmp, Result};
use oxshmem_harness::{Launch, is_pe};
use rustix::process::Signal;

use crate::{compute_for_ever, exchange, rank, send};

/// Asserts that `job` panics, with the first of `words` in its first line and the rest anywhere.
#[track_caller]
fn assert_fails(words: &[&str], job: impl FnOnce()) {
    let outcome = catch_unwind(AssertUnwindSafe(job));
    if !is_pe() {
        let message = *outcome.unwrap_err().downcast::<String>().unwrap();
        assert!(message.lines().next().unwrap().contains(words[0]), "{message}");
        assert!(words.iter().all(|word| message.contains(word)), "{words:?}: {message}");
        assert!(!message.contains("running 1 test") && !message.contains("[body"), "{message}");
    }
}

#[test]
fn each_job_of_a_test_has_its_own_pes_nodes_and_variables() {
    for (pes, per_node) in [(1, 1), (3, 3), (3, 2)] {
        Test::new(pes).pes_per_node(per_node).env("SIZE", pes.to_string()).run(|world| {
            assert_eq!(std::env::var("SIZE"), Ok(world.pes().to_string()));
            let on_node = if world.pe() < per_node { per_node } else { 1 };
            assert_eq!((world.pes(), world.shared().pes()), (pes, on_node));
            exchange(world)
        });
    }
}

#[test]
fn a_failure_shows_the_failing_pes_own_message() {
    assert_fails(&["PE 2 ends the job: it panicked at", "left: 2", "PE 1 was here"], || {
        testing::run(3, |world| {
            println!("PE {} was here", world.pe());
            world.barrier()?;
            assert_ne!(world.pe(), 2);
            world.barrier()
        })
    });
    assert_fails(&["PE 1 ends the job", "no PE 2"], || {
        testing::run(2, |world| world.ctx()?.atomic_inc(&world.atomic(0u32)?, world.pe() + 1))
    });
    // PE 0 would wait a minute for it to join.
    let main =
        || if rank() == 1 { Err("no input") } else { oxshmem::run(exchange).or(Err("no job")) };
    assert_fails(&["PE 1 ended with exit status: 1", "Error: no input"], || {
        Test::new(2).timeout(Duration::from_secs(50)).run_main(main)
    });
}

#[test]
fn a_pe_that_leaves_while_another_waits_fails_the_test_before_its_time_out() {
    assert_fails(&["PE 1 is leaving the job", "to be == 1"], || {
        testing::run(2, |world| {
            let never = world.atomic(0u32)?;
            if world.pe() == 0 { never.wait_until(Cmp::Eq, 1).map(drop) } else { Ok(()) }
        })
    });
}

#[test]
#[should_panic(expected = "no room")]
fn a_test_can_expect_a_panic() {
    testing::run(1, |_| panic!("no room"));
}

#[test]
fn a_job_whose_body_did_not_run_to_its_end_fails() {
    assert_fails(&["2 PEs failed: 1 reached the end"], || {
        let main = || -> Result<()> { if rank() == 1 { std::process::exit(0) } else { Ok(()) } };
        Test::new(2).run_main(main)
    });
    assert_fails(&["PE 0 ended with exit status: 101", "cannot start a job"], || {
        testing::run(1, |world| {
            testing::run(1, exchange);
            world.barrier()
        })
    });
    assert_fails(&["cannot run no-such-mpirun"], || {
        Test::new(1).launcher(["no-such-mpirun"]).run(exchange)
    });
    assert_fails(&["PEs, and not 0"], || testing::run(0, exchange));
}

#[test]
fn a_time_out_says_what_each_pe_waits_for() {
    assert_fails(&["timed out after 5s", "PE 0", "PE 1", "a barrier", "runner.rs"], || {
        Test::new(2).timeout(Duration::from_secs(5)).run(|world| {
            let never = world.atomic(0u32)?;
            if world.pe() == 0 { world.barrier() } else { never.wait_until(Cmp::Eq, 1).map(drop) }
        })
    });
}

/// Starts this program's tests whose names hold `filter`, as each process of `launch`.
fn start_tests(launch: &Launch, filter: &str) -> oxshmem_harness::Running {
    launch.start(std::env::current_exe().unwrap(), [filter, "--test-threads=3"])
}

#[test]
fn pes_end_when_their_test_is_killed() {
    const FILE: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/killed-test");
    if std::env::var_os("TO_BE_KILLED").is_some() {
        return testing::run(1, |_| {
            std::fs::write(FILE, std::process::id().to_string())?;
            compute_for_ever()
        });
    }
    _ = std::fs::remove_file(FILE);
    let launch = Launch::mapped(1).env("TO_BE_KILLED", "1");
    let (mut test, mut pe) = (start_tests(&launch, "pes_end_when_their_test"), String::new());
    test.wait_for(|_| std::fs::read_to_string(FILE).map(|pid| pe = pid).is_ok() && !pe.is_empty());
    send(test.pids()[0], Signal::KILL);
    // A zombie has no program.
    test.wait_for(|_| std::fs::read_link(format!("/proc/{pe}/exe")).is_err());
}

#[test]
fn tests_that_a_launcher_starts_keep_their_jobs_apart() {
    let outcome = start_tests(&Launch::mapped(2), "runner::launched::").finish();
    assert!(outcome.succeeded() && outcome.stdout.matches("3 passed").count() == 2, "{outcome}");
}

/// These pass alone too.
mod launched {
    use super::*;

    /// Each rank comes to another test's job first.
    fn join_late_on(late: usize) {
        if std::env::var("OXSHMEM_RANK") == Ok(late.to_string()) {
            std::thread::sleep(Duration::from_millis(300));
        }
        assert_eq!(oxshmem::run(|world| world.broadcast_value(late, 0)), Ok(late));
    }

    #[test]
    fn one_joins_by_itself() {
        join_late_on(0);
    }

    #[test]
    fn another_joins_by_itself() {
        join_late_on(1);
    }

    #[test]
    fn a_third_has_a_job_of_its_own() {
        testing::run(3, |world| exchange(world).map(|()| assert_eq!(world.pes(), 3)));
    }
}
