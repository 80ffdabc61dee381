//! `oxshmem info`: what this machine and this build offer, and inside a job where each PE is.

#[cfg(feature = "gpu")]
mod gpu;
mod machine;
mod pes;

use oxshmem_core::Result;
use oxshmem_core::settings::Settings;

use crate::run;

/// The arguments of `oxshmem info`.
#[derive(clap::Args)]
pub struct Args {
    /// Start a job of N PEs and describe those too
    #[arg(short = 'n', long, value_name = "N", value_parser = run::pe_count)]
    pes: Option<usize>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    options: run::Options,
}

#[derive(serde::Serialize)]
struct Info {
    #[serde(flatten)]
    machine: machine::Machine,
    #[serde(skip_serializing_if = "Option::is_none")]
    job: Option<pes::Job>,
}

impl Args {
    pub fn run(self) -> Result<u8> {
        let job = match (run::is_pe(self.pes)?, self.pes) {
            (true, _) => match oxshmem::run(pes::Job::gather)? {
                None => return Ok(0),
                job => job,
            },
            (false, Some(pes)) => return run::as_job(pes, self.options),
            (false, None) => None,
        };
        let info = Info { machine: machine::Machine::read(), job };
        if self.json {
            crate::print_json(&info)?;
        } else {
            crate::print(&info.machine)?;
            info.job.map_or(Ok(()), crate::print)?;
        }
        // A malformed variable is an error, but only after the table that explains it.
        Settings::from_env().map(|_| 0)
    }
}

fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

/// Ascending numbers as Linux lists them, such as `0-3,8`.
fn ranges(numbers: &[usize]) -> String {
    let run = |run: &[usize]| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    };
    let runs: Vec<String> = numbers.chunk_by(|a, b| a + 1 == *b).map(run).collect();
    if runs.is_empty() { "-".into() } else { runs.join(",") }
}
