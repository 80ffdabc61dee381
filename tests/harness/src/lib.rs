//! The jobs of this project's tests: by each route, on test hosts, on mocks and under an emulator.
//!
//! A [`Launch`] is a plan for the runner behind `oxshmem::testing`, and `docs/testing.md` has its rules.
//! Beyond that, a test may look at a job's [`Outcome`], in the closure that it gives to
//! [`Launch::inspect`], or start another program as the job.

mod cost;
mod mocks;
mod mpi;

use std::ffi::{OsStr, OsString};
use std::io::Write;
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::time::Duration;

use oxshmem_testing::{Plan, test_name};

pub use cost::{Pass, assert_costs_stay_flat};
pub use mpi::{mpirun, on_test_hosts};
pub use oxshmem_testing::{Outcome, Running, is_pe};

/// One job to start.
#[derive(Clone, Debug)]
pub struct Launch(Plan);

impl Deref for Launch {
    type Target = Plan;

    fn deref(&self) -> &Plan {
        &self.0
    }
}

impl Launch {
    /// A job of `pes` on one node, with no MPI.
    pub fn mapped(pes: usize) -> Self {
        let env = network_environment().map(|(name, value)| (name.into(), value.into())).collect();
        let plan = Plan { wrapper: wrapper(), env, ..Plan::new(pes, Duration::ZERO) };
        Self(plan).timeout(Duration::from_secs(120))
    }

    /// A job of `pes` on one node, under [`mpirun`].
    pub fn mpirun(pes: usize) -> Self {
        Self::through(pes, mpirun(pes))
    }

    /// A job under [`mpirun`] in which each `per_node` PEs count as a node.
    pub fn nodes(pes: usize, per_node: usize) -> Self {
        Self::mpirun(pes).env("OXSHMEM_PES_PER_NODE", per_node.to_string())
    }

    /// A job that spans nodes: [test hosts](on_test_hosts), or else simulated nodes of one or two PEs.
    pub fn across(pes: usize) -> Self {
        if on_test_hosts() { Self::mpirun(pes) } else { Self::nodes(pes, pes.div_ceil(2).min(2)) }
    }

    /// A job of `pes` that `command` starts, given the program and its arguments.
    pub fn through(pes: usize, command: impl IntoIterator<Item = impl Into<OsString>>) -> Self {
        Self(Plan {
            launcher: command.into_iter().map(Into::into).collect(),
            ..Self::mapped(pes).0
        })
    }

    /// A job for each route: mapped, and with `mpi` also one PE a node and, from three PEs, two.
    /// Without `mpi` it reports those as skipped.
    /// [On test hosts](on_test_hosts), the one job that spans them.
    pub fn routes(pes: usize, mpi: bool) -> Vec<Self> {
        if mpi && on_test_hosts() {
            return vec![Self::mpirun(pes)];
        }
        if !mpi && pes > 1 && !is_pe() {
            let test = test_name().unwrap_or_else(|| "a test".into());
            let line =
                format!("SKIPPED: the routes between nodes of {test}, which need --features mpi\n");
            // Not `eprint!`, whose output is hidden when the test passes.
            std::io::stderr().write_all(line.as_bytes()).expect("standard error is open");
        }
        let per_node = [1, 2].into_iter().filter(|per_node| mpi && *per_node < pes);
        std::iter::once(Self::mapped(pes)).chain(per_node.map(|k| Self::nodes(pes, k))).collect()
    }

    /// Sets a variable for every PE.
    #[must_use]
    pub fn env(mut self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> Self {
        self.0.env.push((name.as_ref().into(), value.as_ref().into()));
        self
    }

    /// Replaces the time-out of two minutes.
    #[must_use]
    pub fn timeout(self, timeout: Duration) -> Self {
        Self(Plan { timeout: if is_small_scale() { 10 * timeout } else { timeout }, ..self.0 })
    }

    /// Runs `body` on every PE, and panics unless all of them return from it.
    #[track_caller]
    pub fn run(&self, body: impl FnOnce()) {
        self.0.run(body, |_| None);
    }

    /// Runs `body` on every PE, then `check` in the test's own process.
    pub fn inspect(&self, body: impl FnOnce(), check: impl FnOnce(Outcome)) {
        self.supervise(body, |running| check(running.finish()));
    }

    /// Runs `body` on every PE, and meanwhile `supervisor` in the test's own process.
    pub fn supervise(&self, body: impl FnOnce(), supervisor: impl FnOnce(Running)) {
        if let Some(running) = self.0.rerun(body) {
            supervisor(running);
        }
    }

    /// Starts another program as the job.
    pub fn start(
        &self,
        program: impl AsRef<OsStr>,
        args: impl IntoIterator<Item = impl AsRef<OsStr>>,
    ) -> Running {
        let mut line = vec![located(Path::new(&program)).into()];
        line.extend(args.into_iter().map(|arg| arg.as_ref().into()));
        Running::start(self.commands(&line), self.timeout)
    }
}

/// Keeps jobs to TCP, on loopback or the test hosts' own network, unless the caller chooses otherwise.
fn network_environment() -> impl Iterator<Item = (&'static str, &'static str)> {
    let interface = if on_test_hosts() { "eth0" } else { "lo" };
    let variables = [("FI_PROVIDER", "tcp,net"), ("OXSHMEM_INTERFACE", interface)];
    variables.into_iter().filter(|(name, _)| std::env::var_os(name).is_none())
}

/// The words of `HARNESS_UNDER`: a command that each PE runs under, such as an emulator.
fn wrapper() -> Vec<OsString> {
    std::env::var("HARNESS_UNDER").unwrap_or_default().split_whitespace().map(Into::into).collect()
}

/// Whether `HARNESS_SCALE` is `small`: the machine is slow, so tests do little and wait ten times as long.
pub fn is_small_scale() -> bool {
    std::env::var_os("HARNESS_SCALE").is_some_and(|scale| scale == "small")
}

/// A program that cargo built lies beside the test if the suite was packed for another machine.
fn located(program: &Path) -> PathBuf {
    let beside = || Some(std::env::current_exe().ok()?.with_file_name(program.file_name()?));
    let moved = program.is_absolute() && !program.exists();
    beside().filter(|beside| moved && beside.exists()).unwrap_or_else(|| program.into())
}
