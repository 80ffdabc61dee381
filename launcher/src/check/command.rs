//! The command line of `oxshmem check`. Under a launcher this process is one PE. Otherwise it starts
//! a job for each route, as a child process, and joins their results in one report.

use std::process::{Command, Stdio};
use std::time::Duration;

use oxshmem_core::Result;
use oxshmem_core::settings::{self, Settings};

use super::job;
use super::report::Report;
use super::results::{Failure, Results};
use super::watchdog::{Progress, Watchdog};
use crate::print::{print, print_json, say};
use crate::{info, run};

/// Why no job can use MPI, if none can.
fn why_no_mpi() -> Option<String> {
    oxshmem_proxy::mpi::load().err().map(|why| why.to_string())
}

/// The arguments of `oxshmem check`.
#[derive(clap::Args)]
pub struct Args {
    /// How many PEs to start [default: one for each GPU, and at least 2]
    #[arg(short = 'n', long, value_name = "N", value_parser = two_or_more)]
    pes: Option<usize>,
    /// About how long each job tests. However short, every test runs once between every pair
    #[arg(long, value_name = "SECONDS", value_parser = settings::seconds, default_value = "15")]
    time: Duration,
    /// How long one wait may last before the check fails
    #[arg(long, value_name = "SECONDS", value_parser = settings::seconds, default_value = "20")]
    timeout: Duration,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    /// Run one job of N PEs, and print its results on one line for the command that started it
    #[arg(long, value_name = "N", hide = true)]
    child_job: Option<usize>,
    #[command(flatten)]
    options: run::Options,
}

fn two_or_more(text: &str) -> Result<usize, String> {
    Some(run::pe_count(text)?)
        .filter(|pes| *pes >= 2)
        .ok_or_else(|| "the check is between PEs, and needs two or more".into())
}

impl Args {
    pub fn run(self) -> Result<u8> {
        let settings = Settings::from_env()?;
        match (run::is_pe(self.child_job.or(self.pes))?, self.child_job) {
            (true, _) => self.run_as_pe(),
            (false, Some(pes)) => run::as_job(pes, self.options),
            (false, None) => {
                let pes =
                    self.pes.unwrap_or_else(|| self.options.gpus_of(info::gpu_count()).max(2));
                let no_second_job = why_no_mpi().or_else(|| match settings.pes_per_node {
                    Some(_) => Some("OXSHMEM_PES_PER_NODE puts all PEs on one node".into()),
                    None => self.options.why_no_mpirun(),
                });
                let mut jobs = vec![child_job(pes, None)?];
                if no_second_job.is_none() {
                    jobs.push(child_job(pes, Some(("OXSHMEM_PES_PER_NODE", "1")))?);
                }
                publish(&Report::new(jobs, &no_second_job.unwrap_or_default()), self.json)
            }
        }
    }

    fn run_as_pe(self) -> Result<u8> {
        let (is_child, json) = (self.child_job.is_some(), self.json);
        // PE 0 reports for all. Gives the exit status.
        let conclude = move |progress: &Progress| match progress.pe {
            Some(0) if is_child => {
                let line =
                    serde_json::to_string(&progress.results).map_err(std::io::Error::from)?;
                print(line + "\n").map(|()| 0)
            }
            Some(0) => {
                let one_node = "all PEs are on one node: use several, or OXSHMEM_PES_PER_NODE=1";
                let why = why_no_mpi().unwrap_or(one_node.into());
                publish(&Report::new(vec![progress.results.clone()], &why), json)
            }
            _ => Ok(0),
        };
        // A step may take its share of the time, which is at most the time-out, and then time out.
        let watchdog = Watchdog::start(self.timeout.saturating_mul(3), move |progress, failure| {
            say(format_args!("check FAILED: {failure}"));
            let _ = conclude(progress);
            // The first PE to exit ends the job, so leave the others time to name their pairs.
            std::thread::sleep(Duration::from_secs(if progress.pe == Some(0) { 1 } else { 5 }));
            // SAFETY: it ends the process. Exit handlers could wait for what has hung.
            unsafe { libc::_exit(1) }
        });
        oxshmem::run(|world| {
            job::run(world, &watchdog, self.time, self.timeout).inspect_err(|why| {
                // An error ends the job, and with it this process, so report first.
                let mut progress = watchdog.progress();
                let failure = progress.abort(format!("the error \"{why}\""));
                say(format_args!("check FAILED: {failure}"));
                let _ = conclude(&progress);
            })
        })?;
        conclude(&watchdog.progress())
    }
}

/// Runs this command line again as one job, with one more variable, and reads its results.
fn child_job(pes: usize, variable: Option<(&str, &str)>) -> Result<Results> {
    let mut command = Command::new(std::env::current_exe()?);
    command.args(["check", &format!("--child-job={pes}")]).args(std::env::args_os().skip(2));
    command.envs(variable).stdin(Stdio::null()).stderr(Stdio::inherit());
    let output = run::end_with_parent(&mut command, rustix::process::Signal::TERM).output()?;
    // MPI and the GPU's runtime may print too.
    let text = String::from_utf8_lossy(&output.stdout);
    let mut found = None;
    for line in text.lines() {
        match serde_json::from_str::<Results>(line) {
            Ok(results) => found = Some(results),
            Err(_) => say(line),
        }
    }
    let ended_well = found.is_some() && output.status.success();
    let mut results = found.unwrap_or_default();
    if !ended_well && results.failures.is_empty() {
        let with =
            variable.map(|(name, value)| format!(" with {name}={value}")).unwrap_or_default();
        results.fail(Failure {
            seen: format!("{}, after the messages above", output.status),
            ..Failure::unfinished(format!("a job of {pes} PEs{with}"), None, None)
        });
    }
    Ok(results)
}

/// Prints the report, and gives the exit status.
fn publish(report: &Report, json: bool) -> Result<u8> {
    if json { print_json(report) } else { print(report) }.map(|()| u8::from(!report.passed))
}
