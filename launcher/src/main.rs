//! The `oxshmem` command: its subcommands, and how their results become an exit status.

mod run;

use std::io::Write;
use std::process::ExitCode;

use clap::Parser;

/// Starts, describes and measures jobs of the oxshmem PGAS library.
#[derive(Parser)]
#[command(name = "oxshmem", version)]
enum Cli {
    /// Start a program as a job of N PEs on this machine
    Run(run::Args),
    /// Run any command, such as mpirun, under a private NVIDIA MPS daemon
    Mps(run::MpsArgs),
    /// Bind one rank of mpirun and become its program
    #[command(hide = true)]
    Rank(run::RankArgs),
}

fn main() -> ExitCode {
    let status = match Cli::parse_from(run::accept_np(std::env::args_os().collect())) {
        Cli::Run(args) => args.run(),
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
