//! The `oxshmem` command: its subcommands, and how their results become an exit status.

mod bench;
mod info;
mod report;
mod run;

use std::io::Write;
use std::process::ExitCode;

use clap::Parser;
use oxshmem_core::{Result, error};

/// Starts, describes and measures jobs of the oxshmem PGAS library.
#[derive(Parser)]
#[command(name = "oxshmem", version)]
enum Cli {
    /// Start a program as a job of N PEs on this machine
    Run(run::Args),
    /// Measure latency, bandwidth and collectives, each beside its bare limit
    Bench(bench::Args),
    /// Describe this machine and build; inside a job, also each PE
    Info(info::Args),
    /// Print what the PEs of a running job are waiting for
    Report(report::Args),
    /// Run any command, such as mpirun, under a private NVIDIA MPS daemon
    Mps(run::MpsArgs),
    /// Bind one rank of mpirun and become its program
    #[command(hide = true)]
    Rank(run::RankArgs),
}

fn main() -> ExitCode {
    let status = match Cli::parse_from(run::accept_np(std::env::args_os().collect())) {
        Cli::Run(args) => args.run(),
        Cli::Bench(args) => args.run(),
        Cli::Info(args) => args.run(),
        Cli::Report(args) => args.run(),
        Cli::Mps(args) => args.run(),
        Cli::Rank(args) => args.run(),
    };
    ExitCode::from(status.unwrap_or_else(|error| {
        say(error);
        1
    }))
}

/// Writes one of the command's own messages, in one piece. A closed standard error is no reason to
/// stop cleaning up.
fn say(message: impl std::fmt::Display) {
    let _ = std::io::stderr().write_all(format!("oxshmem: {message}\n").as_bytes());
}

/// Writes to standard output. A reader that has left, as `head` does, is no error.
fn print(text: impl std::fmt::Display) -> Result<()> {
    match std::io::stdout().write_all(text.to_string().as_bytes()) {
        Err(why) if why.kind() != std::io::ErrorKind::BrokenPipe => {
            Err(error!(System, "cannot write the output: {why}"))
        }
        _ => Ok(()),
    }
}

fn print_json(value: &impl serde::Serialize) -> Result<()> {
    print(serde_json::to_string_pretty(value).map_err(std::io::Error::from)? + "\n")
}
