//! Starts a job on this machine: directly, or through `mpirun` if some PEs must count as remote.

use std::ffi::OsString;

use oxshmem::sys::Identity;
use oxshmem_core::settings::Settings;
use oxshmem_core::{Result, error};

use super::mps::Mps;
use super::options::Options;
use super::supervisor::Plan;
use super::{cores, foreground, mpirun, program};

/// A job to start.
pub struct Job {
    pub pes: usize,
    pub options: Options,
    /// The program and its arguments.
    pub command: Vec<OsString>,
    /// Variables for every PE.
    pub env: Vec<(&'static str, OsString)>,
}

impl Job {
    /// Runs the job to its end, and returns its exit status. The caller has only one thread.
    pub fn run(mut self) -> Result<u8> {
        let settings = Settings::from_env()?;
        let path = match program::find(&self.command[0]) {
            Ok(path) => path,
            Err(status) => return Ok(status),
        };
        if let (true, Some(gpu)) = (self.options.gpus.is_empty(), settings.gpu) {
            self.options.gpus.push(gpu);
        }
        let mps = Mps::prepare(self.options.mps, self.pes, &self.options.gpus, &path)?;
        self.env.extend(mps.iter().flat_map(Mps::environment));
        let has_nodes = settings.pes_per_node.is_some_and(|per_node| per_node < self.pes);
        let mut plan = if self.options.mpi || has_nodes && self.options.has_mpi_for(&path) {
            mpirun::plan(self.pes, &self.options, &self.command, &path)?
        } else {
            self.direct()?
        };
        for command in &mut plan.commands {
            command.envs(self.env.iter().cloned());
        }
        foreground::run(plan, mps)
    }

    fn direct(&self) -> Result<Plan> {
        let (token, size) = (oxshmem_core::system::random_token()?, self.pes.to_string());
        let places = self.options.places(self.pes);
        let pe = |(rank, place): (usize, &cores::Place)| {
            let mut command = program::command(&self.command);
            command.env("OXSHMEM_JOB", &token).env("OXSHMEM_SIZE", &size);
            command.env("OXSHMEM_RANK", rank.to_string());
            place.apply(&mut command);
            command
        };
        let commands = places.iter().enumerate().map(pe).collect();
        Ok(Plan { commands, are_pes: true, grace: self.options.grace })
    }
}

/// Whether this process is one PE of a job, as opposed to a command that may start `wanted` PEs.
pub fn is_pe(wanted: Option<usize>) -> Result<bool> {
    let Some(identity) = Identity::detect()? else { return Ok(false) };
    match (identity.rank_and_size.map(|(_, pes)| pes), wanted) {
        (Some(pes), Some(wanted)) if pes == wanted => Ok(true),
        // Such as a shell that srun started.
        (Some(1), Some(_)) => Ok(false),
        (Some(pes), Some(wanted)) => Err(error!(
            InvalidArgument,
            "-n {wanted} was given, but {} has started {pes} PEs already: leave -n out",
            identity.launcher
        )),
        _ => Ok(true),
    }
}

/// Runs this same command line as a job.
pub fn as_job(pes: usize, options: Options) -> Result<u8> {
    let program = std::env::current_exe()?.into();
    let command = std::iter::once(program).chain(std::env::args_os().skip(1)).collect();
    Job { pes, options, command, env: Vec::new() }.run()
}
