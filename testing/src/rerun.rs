//! Runs the current test again, as each PE of a job.

use std::cell::Cell;
use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use rustix::process::{Signal, set_parent_process_death_signal};

use crate::{Plan, Running};

/// Names the job, counted within its test, whose PE this process is.
const CASE: &str = "OXSHMEM_TEST_CASE";

/// Printed by each PE at the end of its body, so that a job in which nothing ran cannot pass.
pub(crate) const FINISHED: &str = "[body finished]";

/// Whether this process is a PE that a test has started.
pub fn is_pe() -> bool {
    std::env::var_os(CASE).is_some()
}

/// The name of this thread, which libtest makes that of its test. The main thread has none.
pub fn test_name() -> Option<String> {
    std::thread::current().name().filter(|name| *name != "main").map(Into::into)
}

/// The test that this thread runs, if cargo built the program as a test and no other test started it.
pub fn own_test() -> Option<String> {
    let is_test = std::env::current_exe().ok()?.parent()?.ends_with("deps");
    // Last, since asking for the name of a C program's thread leaks a handle.
    (is_test && !is_pe()).then(test_name)?
}

impl Plan {
    /// In the test's own process, starts the job. In a PE of that job, runs `body` and exits. In a PE
    /// of one of the test's later jobs, does nothing.
    #[track_caller]
    pub fn rerun(&self, body: impl FnOnce()) -> Option<Running> {
        static IN_BODY: AtomicBool = AtomicBool::new(false);
        thread_local!(static JOBS: Cell<usize> = const { Cell::new(0) });

        assert!(!IN_BODY.load(Relaxed), "a test's PE cannot start a job of tests itself");
        let case = JOBS.replace(JOBS.get() + 1).to_string();
        match std::env::var(CASE) {
            Err(_) => Some(self.start_pes(&case)),
            Ok(mine) if mine != case => None,
            Ok(_) => {
                IN_BODY.store(true, Relaxed);
                // libtest would take a panic for a success under `#[should_panic]`.
                if catch_unwind(AssertUnwindSafe(body)).is_err() {
                    std::process::exit(101);
                }
                println!("{FINISHED}");
                std::process::exit(0)
            }
        }
    }

    #[track_caller]
    fn start_pes(&self, case: &str) -> Running {
        let mut program =
            vec![std::env::current_exe().expect("the test program has a path").into()];
        if let Some(test) = test_name() {
            let words = ["--exact", "--nocapture", "--include-ignored", "--quiet", &test];
            program.extend(words.map(OsString::from));
        } else {
            // A documentation test, or one with a `main` of its own.
            let is_main = std::thread::current().name().is_some();
            assert!(is_main, "start a test's job from the test's own thread");
            program.extend(std::env::args_os().skip(1));
        }
        // PEs have process groups of their own, so Ctrl-C or a test runner's kill reaches only the test.
        let signal = if self.launcher.is_empty() { Signal::KILL } else { Signal::TERM };
        // With more threads libtest waits with a time-out, and a deadlocked PE seems able to go on.
        let own = [(CASE, case), ("RUST_TEST_THREADS", "1")];
        let own = own.into_iter().map(|(name, value)| (name.into(), value.into()));
        let plan = Self { env: own.chain(self.env.iter().cloned()).collect(), ..self.clone() };
        let mut commands = plan.commands(&program);
        for command in &mut commands {
            let follow_test = move || Ok(set_parent_process_death_signal(Some(signal))?);
            // SAFETY: the hook makes one system call, which is safe between `fork` and `exec`.
            unsafe { command.pre_exec(follow_test) };
        }
        Running::start(commands, self.timeout)
    }
}
