//! Runs a test as a job of several PEs, under plain `cargo test` or `cargo nextest`.
//!
//! ```
//! // #[test]
//! fn the_sum_counts_every_pe() {
//!     oxshmem::testing::run(4, |world| {
//!         assert_eq!(world.reduce(oxshmem::Op::Sum, 1)?, 4);
//!         Ok(())
//!     });
//! }
//! # the_sum_counts_every_pe();
//! ```
//!
//! The test program starts itself again as each PE, and there the same test runs up to the same call.
//! So a test may hold several jobs, one after another, but every PE repeats what the test does before
//! its job, and none does what comes after.

use std::ffi::{OsStr, OsString};
use std::time::Duration;

use oxshmem_core::Result;
use oxshmem_core::segment::MAX_PES;
use oxshmem_testing::Plan;

use crate::World;
use crate::monitor::RunningJob;

/// Runs `body` on each of `pes` PEs, on one node. [`Test`] has the other choices.
///
/// # Panics
/// If `body` fails or panics on any PE, with that PE's message; or after 60 seconds, with what each
/// PE waits for.
#[track_caller]
pub fn run(pes: usize, body: impl FnOnce(&World<'_>) -> Result<()>) {
    Test::new(pes).run(body);
}

/// The shape of a test's job. Each run of it is a job of its own, which meets no other.
///
/// ```no_run
/// use std::time::Duration;
///
/// let two_nodes = oxshmem::testing::Test::new(4).pes_per_node(2).timeout(Duration::from_secs(10));
/// two_nodes.run(|world| world.barrier());
/// ```
#[derive(Clone, Debug)]
#[must_use = "nothing starts until `run` is called"]
pub struct Test(pub(crate) Plan);

impl Test {
    /// A job of `pes` PEs on one node, with a time-out of 60 seconds.
    #[track_caller]
    pub fn new(pes: usize) -> Self {
        assert!((1..=MAX_PES).contains(&pes), "a job has 1 to {MAX_PES} PEs, and not {pes}");
        Self(Plan::new(pes, Duration::from_secs(60)))
    }

    /// Simulates nodes of `pes` consecutive PEs each, which reach the rest over loopback. That needs
    /// libfabric, or an MPI's [`launcher`](Self::launcher).
    #[track_caller]
    pub fn pes_per_node(self, pes: usize) -> Self {
        assert!(pes > 0, "a node has 1 PE or more");
        self.env("OXSHMEM_PES_PER_NODE", pes.to_string())
    }

    /// Replaces the time-out, which covers the whole job.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self(Plan { timeout, ..self.0 })
    }

    /// Sets a variable for every PE. They inherit the test's other variables.
    pub fn env(mut self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> Self {
        self.0.env.push((name.as_ref().into(), value.as_ref().into()));
        self
    }

    /// Has a command start the PEs, such as `["mpirun", "-n", "4"]`. It gets the program and its
    /// arguments after these words, and must start as many as the job has.
    pub fn launcher(self, command: impl IntoIterator<Item = impl Into<OsString>>) -> Self {
        Self(Plan { launcher: command.into_iter().map(Into::into).collect(), ..self.0 })
    }

    /// Runs `body` on every PE, as [`oxshmem::run`](crate::run) does. Call it from the test's own thread.
    ///
    /// # Panics
    /// If `body` fails or panics on any PE, with that PE's message; or at the time-out, with what each
    /// PE waits for.
    #[track_caller]
    pub fn run(&self, body: impl FnOnce(&World<'_>) -> Result<()>) {
        self.run_main(|| crate::run(body));
    }

    /// As [`run`](Self::run), for code that joins the job itself, such as a program's `main`.
    #[track_caller]
    pub fn run_main<E: std::fmt::Display>(&self, main: impl FnOnce() -> Result<(), E>) {
        let body = || {
            if let Err(error) = main() {
                eprintln!("Error: {error}");
                std::process::exit(1);
            }
        };
        self.0.run(body, |pid| RunningJob::find(Some(pid)).ok()?.first()?.report().ok());
    }
}
