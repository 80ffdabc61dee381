//! One PE leaves early by way of the job's orderly end: after an error, or because it is done.

use std::sync::mpsc;
use std::time::Duration;

use oxshmem::{Cmp, Job, Result};

use crate::common::Launch;
use crate::{launches, messages};

/// Several times what it takes to end a deadlocked job.
const LONG: Duration = Duration::from_millis(1500);

/// PE 1 returns early, as `?` does, while PE 0 waits for a word beside an idle thread and PE 2 for a lock.
fn pe_1_returns_early(outcome: std::io::Result<()>) -> Result<(), Box<dyn std::error::Error>> {
    let job = Job::join()?;
    let (never, lock, ctx) = (job.atomic(0u64)?, job.alloc_lock()?, job.ctx()?);
    let _held = (job.pe() == 0).then(|| ctx.lock(&lock)).transpose()?;
    job.barrier()?;
    match job.pe() {
        0 => {
            std::thread::spawn(crate::compute_for_ever);
            never.wait_until(Cmp::Eq, 1)?;
        }
        1 => return Ok(outcome?),
        _ => drop(ctx.lock(&lock)?),
    }
    Ok(job.finish()?)
}

#[test]
fn an_early_return_shows_its_error_and_ends_the_job() {
    for launch in launches(3) {
        let body = || {
            let error = pe_1_returns_early(Err(std::io::Error::other("no input"))).unwrap_err();
            let line = format!("the error was: {error}\n");
            eprint!("{line}");
            std::process::exit(3);
        };
        launch.inspect(body, |outcome| {
            outcome.assert_failed_with(&["the error was: no input", "to be == 1", "PE 0 holds"]);
            let [message] = messages(&outcome.stderr)[..] else { panic!("{outcome}") };
            assert!(message.starts_with("oxshmem: PE 1 is leaving the job"), "{outcome}");
            assert!(outcome.statuses.iter().any(|status| status.code() == Some(3)), "{outcome}");
        });
    }
}

#[test]
fn an_early_return_fails_on_every_pe_even_with_no_error_and_beside_a_timer() {
    Launch::mapped(3).env("RUST_TEST_THREADS", "2").timeout(Duration::from_secs(40)).inspect(
        || pe_1_returns_early(Ok(())).unwrap(),
        |outcome| assert!(outcome.statuses.iter().all(|pe| pe.code() == Some(1)), "{outcome}"),
    );
}

#[test]
fn a_pe_that_is_done_waits_for_those_that_still_work() {
    for launch in Launch::routes(3, cfg!(feature = "mpi")).into_iter().take(2) {
        launch.run(|| {
            let job = Job::join().unwrap();
            let (flag, result) = (job.atomic(0u64).unwrap(), job.alloc::<u64>(1).unwrap());
            let (me, ctx) = (job.pe(), job.ctx().unwrap());
            if me == 0 {
                flag.wait_until(Cmp::Eq, 1).unwrap();
                ctx.put_value(&result, 0, 7, 1).unwrap();
            } else if me == 2 {
                // First this PE does not wait at all. Then it does, but for a thread of its own.
                std::thread::sleep(LONG);
                std::thread::scope(|threads| {
                    let (flag, (_sender, silent)) = (&flag, mpsc::channel::<()>());
                    threads.spawn(move || {
                        silent.recv_timeout(LONG).unwrap_err();
                        ctx.atomic_set(flag, 1, 2).and(ctx.atomic_set(flag, 1, 0)).unwrap();
                    });
                    flag.wait_until(Cmp::Eq, 1).unwrap();
                });
            }
            job.finish().unwrap();
            assert_eq!(result.to_vec().unwrap(), [if me == 1 { 7 } else { 0 }]);
        });
    }
}

/// A test harness holds back what a panic prints, as this hook does.
#[test]
fn a_panic_that_prints_nothing_is_in_the_jobs_message() {
    for is_exclusive in [false, true] {
        let body = || {
            std::panic::set_hook(Box::new(|_| {}));
            let job = Job::join().unwrap();
            let (mut array, me) = (job.alloc::<u8>(1).unwrap(), job.pe());
            let check = move || assert!(me == 0, "PE {me} has the wrong sum");
            if is_exclusive {
                job.exclusive(&mut array, |_| check()).unwrap()
            } else {
                check()
            }
            job.barrier().unwrap();
        };
        let words = ["oxshmem: PE 1 ends the job", "leaving.rs", "PE 1 has the wrong sum"];
        Launch::mapped(2).inspect(body, |outcome| outcome.assert_failed_with(&words));
    }
}

#[cfg(feature = "mpi")]
#[test]
fn a_thread_in_nbi_gets_an_error_once_the_job_has_finished() {
    Launch::across(2).run(|| {
        let job = Job::join().unwrap();
        let (data, ctx, other) =
            (job.alloc::<u8>(1 << 20).unwrap(), job.ctx().unwrap(), job.ring(1));
        let (started, has_started) = mpsc::channel();
        let worker = std::thread::spawn(move || -> Result<()> {
            let mut buffer = vec![0; data.len()];
            loop {
                ctx.nbi(|scope| scope.get(&mut buffer, &data, other))?;
                _ = started.send(());
            }
        });
        has_started.recv().unwrap();
        job.finish().unwrap();
        crate::common::assert_error(
            worker.join().unwrap(),
            oxshmem::ErrorKind::Ended,
            &["the job has ended"],
        );
    });
}
