//! Runs a packed suite: the benchmarks, `oxshmem check`, and the tests, several at once where they may.

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, Stdio};
use std::sync::Mutex;
use std::time::Instant;

use anyhow::{Result, ensure};
use clap::ValueEnum;
use regex::Regex;

use crate::suite::{self, Group, Test, output};

#[derive(clap::Args)]
pub struct Options {
    /// Run only the tests that match this regular expression, and no benchmarks
    filter: Option<Regex>,
    /// A command to run each PE under, such as an emulator; it is split at spaces
    #[arg(long, value_name = "COMMAND", default_value = "", hide_default_value = true)]
    under: String,
    /// How much work the tests do
    #[arg(long, value_enum, default_value_t = Scale::Full)]
    scale: Scale,
    /// Run only this group, and print no totals: how this program starts itself under MPS
    #[arg(long, value_enum, hide = true)]
    group: Option<Group>,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Scale {
    /// For a card
    Full,
    /// For an emulator: small sizes, time-outs ten times as long, and no benchmarks
    Small,
}

/// The words that open a line of results, padded alike.
const PASSED: &str = "ok      ";
const SKIPPED: &str = "skipped ";
const FAILED: &str = "FAILED  ";

struct Runner<'a> {
    folder: PathBuf,
    options: &'a Options,
    is_nvidia: bool,
    sanitizes: bool,
}

impl Runner<'_> {
    fn why_skipped(&self, test: &Test, program: &Path) -> Option<&'static str> {
        let other_vendor = if self.is_nvidia { "an AMD GPU" } else { "an NVIDIA GPU" };
        if !program.exists() {
            Some("It needs the build tree.")
        } else if test.needs.starts_with(other_vendor) {
            Some("It needs the other vendor's GPU.")
        } else if self.sanitizes && test.name.contains("allocated_later") {
            Some("The sanitizer knows only the memory that was there at the launch.")
        } else {
            None
        }
    }

    fn command(&self, test: &Test, program: &Path) -> Command {
        let is_small = self.options.scale == Scale::Small;
        let mut command = Command::new("timeout");
        command.args(["--foreground", if is_small { "6000" } else { "600" }]);
        if self.sanitizes {
            // Some tests make the driver refuse a call, which is no fault in memory.
            command.args(["compute-sanitizer", "--target-processes", "all"]);
            command.args(["--report-api-errors", "no", "--error-exitcode", "9"]);
            if test.name.starts_with("queues::") {
                // Under the sanitizer, launches take up copy queues too, and this test would hold all.
                command.env("CUDA_DEVICE_MAX_COPY_CONNECTIONS", "32");
            }
        }
        command.arg(program).args(["--ignored", "--exact", &test.name]).stdin(Stdio::null());
        command.env("HARNESS_UNDER", &self.options.under);
        command.env("HARNESS_SCALE", if is_small { "small" } else { "full" });
        // Jobs that run at once must not all be bound to the first cores.
        command.env("OMPI_MCA_hwloc_base_binding_policy", "none");
        command.env("PRTE_MCA_hwloc_default_binding_policy", "none");
        if test.group() == Group::Abrupt {
            // No MPS daemon listens there.
            command.env("CUDA_MPS_PIPE_DIRECTORY", self.folder.join("tests"));
        }
        command
    }

    /// Prints the test's result, and under it, indented, why it did not pass.
    fn run_test(&self, test: &Test) -> Result<()> {
        let (program, start) = (self.folder.join("tests").join(&test.program), Instant::now());
        let (verdict, details) = match self.why_skipped(test, &program) {
            Some(why) => (SKIPPED, why.into()),
            None => match self.command(test, &program).output()? {
                ended if ended.status.success() => (PASSED, Vec::new()),
                ended => (FAILED, [ended.stdout, ended.stderr].concat()),
            },
        };
        let details = String::from_utf8_lossy(&details);
        let details: String = details.lines().map(|line| format!("    {line}\n")).collect();
        print!("{verdict}{} ({} s)\n{details}", test.name, start.elapsed().as_secs());
        Ok(())
    }

    fn run_group(&self, group: Group) -> Result<()> {
        let chosen =
            |test: &Test| self.options.filter.as_ref().is_none_or(|f| f.is_match(&test.name));
        let tests = suite::load(&self.folder)?;
        let queue = Mutex::new(tests.iter().filter(|test| test.group() == group && chosen(test)));
        let next = || queue.lock().expect("taking a test does not panic").next();
        let cores = std::thread::available_parallelism()?.get();
        let at_once = if group == Group::Alone { 1 } else { (cores / 3 + 1).min(8) };
        std::thread::scope(|scope| {
            let work = || std::iter::from_fn(next).try_for_each(|test| self.run_test(test));
            let workers: Vec<_> = (0..at_once).map(|_| scope.spawn(work)).collect();
            workers
                .into_iter()
                .try_for_each(|worker| worker.join().expect("a worker does not panic"))
        })
    }

    /// Runs a group in a process of its own, and gives its lines of results. On NVIDIA that process is
    /// under an MPS daemon, without which the kernels of different PEs take turns of milliseconds.
    fn results_of(&self, group: Group) -> Result<Vec<String>> {
        let this = std::env::current_exe()?;
        let mut command = Command::new(&this);
        if self.is_nvidia && group != Group::Abrupt {
            command = Command::new(self.folder.join("oxshmem"));
            command.args(["mps", "--"]).arg(this);
        }
        let Options { filter, under, scale, .. } = self.options;
        command.arg("--run").arg(&self.folder).arg(format!("--under={under}"));
        command.args(["--scale", &name(scale), "--group", &name(&group), "--"]);
        let mut child =
            command.args(filter.iter().map(Regex::as_str)).stdout(Stdio::piped()).spawn()?;
        let lines = BufReader::new(child.stdout.take().expect("it is piped")).lines();
        let lines =
            lines.map(|line| line.inspect(|line| println!("{line}"))).collect::<Result<_, _>>()?;
        ensure!(child.wait()?.success(), "the tests of the group {group:?} could not be run");
        Ok(lines)
    }

    /// Runs the benchmarks, which check their data, and `oxshmem check`. Gives their lines of results.
    fn run_commands(&self) -> Result<Vec<String>> {
        const BENCH: &str = "bench all -n 2 --heap gpu --samples 7 --sample-time 0.001";
        let oxshmem = self.folder.join("oxshmem");
        let has_mpi = output(Command::new("ldd").arg(&oxshmem))?.contains("libmpi");
        let mut commands = vec![("oxshmem check", "check", ""), ("benchmarks", BENCH, "")];
        commands.extend(has_mpi.then_some(("benchmarks through the proxy", BENCH, "1")));
        let run = |(what, arguments, per_node): (&str, &str, &str)| {
            let mut command = Command::new("timeout");
            command.args(["--foreground", "300"]).arg(&oxshmem).args(arguments.split(' '));
            command.envs([("OXSHMEM_STALL_SECONDS", "10"), ("OXSHMEM_STALL_FATAL", "1")]);
            let passed = command.env("OXSHMEM_PES_PER_NODE", per_node).status()?.success();
            let line = format!("{}{what}", if passed { PASSED } else { FAILED });
            println!("{line}");
            Ok(line)
        };
        commands.into_iter().map(run).collect()
    }
}

fn name(value: &impl ValueEnum) -> String {
    value.to_possible_value().expect("no value is hidden").get_name().into()
}

pub fn run(folder: &Path, options: &Options) -> Result<ExitCode> {
    suite::load(folder)?;
    let folder = folder.canonicalize()?;
    let mut info = Command::new("env");
    info.args(options.under.split_whitespace()).arg(folder.join("oxshmem")).arg("info");
    let machine = output(&mut info)?;
    let found = |pattern| Regex::new(pattern).expect("it is well-formed").is_match(&machine);
    let sanitizes = std::env::var_os("SANITIZE").is_some_and(|value| value == "1");
    let runner = Runner { folder, options, is_nvidia: found("CUDA driver [0-9]"), sanitizes };
    if let Some(group) = options.group {
        return runner.run_group(group).map(|()| ExitCode::SUCCESS);
    }
    print!("{machine}");
    ensure!(found(r"GPU [0-9]+ \("), "no GPU was found; see above");

    let is_plain = options.scale == Scale::Full && options.under.is_empty() && !sanitizes;
    let mut lines =
        if is_plain && options.filter.is_none() { runner.run_commands()? } else { Vec::new() };
    for group in Group::value_variants() {
        lines.extend(runner.results_of(*group)?);
    }
    let with = |verdict| lines.iter().filter(move |line| line.starts_with(verdict));
    with(FAILED).for_each(|line| println!("{line}"));
    let [passed, skipped, failed] = [PASSED, SKIPPED, FAILED].map(|verdict| with(verdict).count());
    println!("test-gpu: {passed} passed, {skipped} skipped, {failed} failed");
    Ok(if passed > 0 && failed == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
