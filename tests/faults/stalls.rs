//! Stall reports: one for the job, with every PE's part.

use std::time::Duration;

use oxshmem::sys::RunningJob;
use oxshmem::{Cmp, Result, World};
use rustix::process::Signal;

use crate::common::Launch;
use crate::{compute_for_ever, launches, messages, send};

const WAIT_LINE: u32 = line!() + 8;

/// PEs 0 and 1 are in a barrier, PE 2 waits for a word, and PE 3 computes.
fn deadlock(world: &World<'_>) -> Result<()> {
    let word = world.atomic(4u64)?;
    println!("[ready]");
    match world.pe() {
        0 | 1 => world.barrier(),
        2 => word.wait_until(Cmp::Ge, 5).map(drop),
        _ => compute_for_ever(),
    }
}

#[track_caller]
fn assert_describes_the_deadlock(report: &str) {
    let has_line =
        |words: &[&str]| report.lines().any(|line| words.iter().all(|w| line.contains(w)));
    let at = format!("(at {}:{WAIT_LINE}:", file!());
    assert!(has_line(&["PE 2 has waited", "the word at 0x", ">= 5; it is 4", &at]), "{report}");
    assert!(
        has_line(&["waited", "barrier", &format!("{}:{}:", file!(), WAIT_LINE - 1)]),
        "{report}"
    );
    assert!(has_line(&["PE 3 is not waiting in oxshmem (process "]), "{report}");
}

#[test]
fn a_fatal_stall_gives_one_report_for_the_whole_job() {
    for launch in launches(4) {
        // Longer than any wait of the job's start, on a busy machine too.
        let launch = launch.env("OXSHMEM_STALL_SECONDS", "1.5").env("OXSHMEM_STALL_FATAL", "1");
        launch.inspect(
            || oxshmem::run(deadlock).unwrap(),
            |outcome| {
                outcome.assert_failed_with(&["stall report", "OXSHMEM_STALL_FATAL ends the job"]);
                assert_eq!(messages(&outcome.stderr).len(), 1, "{outcome}");
                assert_describes_the_deadlock(&outcome.stderr);
            },
        );
    }
}

#[test]
fn the_job_goes_on_and_each_stall_is_reported_once() {
    let body = |world: &World<'_>| {
        for late in [2, 0] {
            if world.pe() == late {
                std::thread::sleep(Duration::from_millis(2500));
            }
            world.barrier()?;
        }
        Ok(())
    };
    // One node, and the most nodes.
    for launch in launches(3).into_iter().take(2) {
        launch.env("OXSHMEM_STALL_SECONDS", "1").inspect(
            || oxshmem::run(body).unwrap(),
            |outcome| {
                assert!(outcome.succeeded(), "{outcome}");
                for late in [2, 0] {
                    let line = format!("PE {late} is not waiting");
                    assert_eq!(outcome.stderr.matches(&line).count(), 1, "{outcome}");
                }
            },
        );
    }
}

#[test]
fn time_spent_suspended_is_no_stall() {
    let body = |world: &World<'_>| {
        println!("[ready]");
        if world.pe() == 0 {
            // The first ends during the suspension.
            [3000, 300].into_iter().for_each(|ms| std::thread::sleep(Duration::from_millis(ms)));
        }
        world.barrier()
    };
    Launch::mapped(2).env("OXSHMEM_STALL_SECONDS", "3").env("OXSHMEM_STALL_FATAL", "1").supervise(
        || oxshmem::run(body).unwrap(),
        |mut job| {
            job.wait_for(|job| job.stdout().matches("[ready]").count() == 2);
            for (signal, ms) in [(Signal::STOP, 200), (Signal::CONT, 3500)] {
                std::thread::sleep(Duration::from_millis(ms));
                job.pids().into_iter().for_each(|pid| send(pid, signal));
            }
            let outcome = job.finish();
            assert!(outcome.succeeded() && outcome.stderr.is_empty(), "{outcome}");
        },
    );
}

#[test]
fn a_running_job_reports_on_request() {
    for launch in launches(4) {
        launch.supervise(
            || oxshmem::run(deadlock).unwrap(),
            |mut job| {
                job.wait_for(|job| job.stdout().matches("[ready]").count() == 4);
                let found = RunningJob::find(Some(job.pids()[0])).unwrap();
                assert_eq!(found.len(), 1);
                let mut report = String::new();
                job.wait_for(|_| {
                    report = found[0].report().unwrap();
                    report.matches("is not waiting").count() == 1
                });
                assert_describes_the_deadlock(&report);
                assert!(messages(&job.stderr()).is_empty());
            },
        );
    }
}

#[test]
fn a_stopped_pe_is_named_even_if_it_is_the_first() {
    Launch::mapped(4).supervise(
        || oxshmem::run(deadlock).unwrap(),
        |mut job| {
            job.wait_for(|job| job.stdout().matches("[ready]").count() == 4);
            let first = job.pids()[0];
            send(first, Signal::STOP);
            let stat = || std::fs::read_to_string(format!("/proc/{first}/stat")).unwrap();
            job.wait_for(|_| stat().contains(") T "));
            let report = RunningJob::find(Some(first)).unwrap()[0].report().unwrap();
            send(first, Signal::KILL);
            assert!(
                report.contains(&format!("PE 0 does not answer: process {first} on")),
                "{report}"
            );
            assert!(report.contains("is stopped by a signal"), "{report}");
        },
    );
}

#[cfg(feature = "mpi")]
#[test]
fn a_report_shows_what_the_proxy_has_outstanding() {
    let body = |world: &World<'_>| {
        let (word, ctx) = (world.atomic(0u64)?, world.ctx()?);
        if world.pe() == 1 {
            // The last flag of the allocation's barrier has to leave first.
            std::thread::sleep(Duration::from_millis(300));
            send(std::process::id(), Signal::STOP);
        }
        loop {
            ctx.atomic_fetch_inc(&word, 1)?;
        }
    };
    Launch::nodes(2, 1)
        .env("OXSHMEM_STALL_SECONDS", "1.5")
        .env("OXSHMEM_STALL_FATAL", "1")
        .inspect(
            || oxshmem::run::<()>(body).unwrap(),
            |outcome| {
                outcome.assert_failed_with(&[
                    "for an atomic Add at",
                    "PE 1 does not answer: it is on another node",
                    "PE 0: to PE 1 on context",
                ]);
            },
        );
}
