//! Runs a test as a job of real processes, under a time-out.
//!
//! The test program starts itself again as each PE, with the name of the running test. There the
//! same test function runs up to the [`Launch`] that started it, whose closure is the PE's body. So
//! a test function may hold several launches, but what it does between them must be repeatable, and
//! it checks a launch's [`Outcome`] in the closure that it gives to [`Launch::inspect`].

mod cost;
mod mocks;
mod mpi;
mod process;

use std::cell::Cell;
use std::ffi::{OsStr, OsString};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

pub use cost::{Pass, assert_costs_stay_flat};
pub use mpi::{mpirun, on_test_hosts};
pub use process::{Outcome, Running};

/// Names the launch, counted within its test, whose PE this process is.
const CASE: &str = "HARNESS_CASE";

thread_local!(static LAUNCHES: Cell<usize> = const { Cell::new(0) });

/// What starts the PEs.
#[derive(Clone, Debug)]
enum Starter {
    /// One process a PE, with the variables that `oxshmem run` sets.
    Direct,
    /// This command, to which the program and its arguments are added.
    Through(Vec<OsString>),
}

/// One job to start.
#[derive(Clone, Debug)]
pub struct Launch {
    pes: usize,
    starter: Starter,
    env: Vec<(OsString, OsString)>,
    timeout: Duration,
}

impl Launch {
    /// A job of `pes` on one node, with no MPI.
    pub fn mapped(pes: usize) -> Self {
        Self { pes, starter: Starter::Direct, env: Vec::new(), timeout: Duration::from_secs(120) }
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
        Self {
            starter: Starter::Through(command.into_iter().map(Into::into).collect()),
            ..Self::mapped(pes)
        }
    }

    /// A job for each route: mapped, and with `mpi` also one PE a node and, from three PEs, two.
    /// Without `mpi` it reports those as skipped.
    /// [On test hosts](on_test_hosts), the one job that spans them.
    pub fn routes(pes: usize, mpi: bool) -> Vec<Self> {
        if mpi && on_test_hosts() {
            return vec![Self::mpirun(pes)];
        }
        if !mpi && pes > 1 && std::env::var_os(CASE).is_none() {
            let thread = std::thread::current();
            let test = thread.name().unwrap_or("a test");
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
        self.env.push((name.as_ref().into(), value.as_ref().into()));
        self
    }

    /// Replaces the time-out of two minutes.
    #[must_use]
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Runs `body` on every PE, and panics unless all of them return from it.
    #[track_caller]
    pub fn run(&self, body: impl FnOnce()) {
        self.inspect(body, |outcome| {
            assert!(outcome.succeeded(), "{self:?} failed: {outcome}");
            assert_eq!(outcome.stdout.matches(FINISHED).count(), self.pes, "{self:?}: {outcome}");
        });
    }

    /// Runs `body` on every PE, then `check` in the test's own process.
    pub fn inspect(&self, body: impl FnOnce(), check: impl FnOnce(Outcome)) {
        self.supervise(body, |running| check(running.finish()));
    }

    /// Runs `body` on every PE, and meanwhile `supervisor` in the test's own process.
    pub fn supervise(&self, body: impl FnOnce(), supervisor: impl FnOnce(Running)) {
        let case = LAUNCHES.replace(LAUNCHES.get() + 1).to_string();
        match std::env::var(CASE) {
            Ok(mine) if mine == case => {
                body();
                println!("{FINISHED}");
                std::process::exit(0);
            }
            Ok(_) => {}
            Err(_) => {
                let thread = std::thread::current();
                let test = thread.name().expect("a launch belongs on its test's thread");
                let program = std::env::current_exe().expect("the test program has a path");
                let args = [test, "--exact", "--nocapture", "--include-ignored", "--quiet"];
                supervisor(self.clone().env(CASE, case).start(program, args));
            }
        }
    }

    /// Starts another program as the job.
    pub fn start(
        &self,
        program: impl AsRef<OsStr>,
        args: impl IntoIterator<Item = impl AsRef<OsStr>>,
    ) -> Running {
        let mut line = wrapper();
        line.push(located(Path::new(&program)).into());
        line.extend(args.into_iter().map(|arg| arg.as_ref().into()));
        let (program, args) = line.split_first().expect("it holds the program");
        let mut commands = match &self.starter {
            Starter::Direct => {
                let token = format!("{:032x}", fastrand::u128(..));
                let pe = |rank: usize| {
                    let mut command = Command::new(program);
                    command.env("OXSHMEM_JOB", &token).env("OXSHMEM_RANK", rank.to_string());
                    command.env("OXSHMEM_SIZE", self.pes.to_string());
                    command
                };
                (0..self.pes).map(pe).collect()
            }
            Starter::Through(words) => {
                let mut command = Command::new(&words[0]);
                command.args(&words[1..]).arg(program).envs(mpi::ENVIRONMENT);
                vec![command]
            }
        };
        for command in &mut commands {
            command.args(args).envs(network_environment()).envs(self.env.iter().cloned());
        }
        Running::start(commands, if is_small_scale() { 10 * self.timeout } else { self.timeout })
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

/// Printed by each PE at the end of its body, so that a job in which nothing ran cannot pass.
const FINISHED: &str = "[body finished]";

/// A program that cargo built lies beside the test if the suite was packed for another machine.
fn located(program: &Path) -> PathBuf {
    let beside = || Some(std::env::current_exe().ok()?.with_file_name(program.file_name()?));
    let moved = program.is_absolute() && !program.exists();
    beside().filter(|beside| moved && beside.exists()).unwrap_or_else(|| program.into())
}
