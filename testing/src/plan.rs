//! The description of a job, and the commands that start it.

use std::ffi::OsString;
use std::process::Command;
use std::time::Duration;

use oxshmem_core::system::random_token;

/// Lets Open MPI run as root and with more ranks than cores. Other MPIs ignore these.
const LAUNCHER_DEFAULTS: [(&str, &str); 4] = [
    ("OMPI_ALLOW_RUN_AS_ROOT", "1"),
    ("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1"),
    ("OMPI_MCA_rmaps_base_oversubscribe", "1"),
    ("PRTE_MCA_rmaps_default_mapping_policy", "slot:oversubscribe"),
];

/// Keeps simulated nodes on loopback.
const DIRECT_DEFAULTS: [(&str, &str); 2] =
    [("FI_PROVIDER", "tcp,net"), ("OXSHMEM_INTERFACE", "lo")];

/// One job to start.
#[derive(Clone, Debug)]
pub struct Plan {
    /// How many PEs it has.
    pub pes: usize,
    /// A command that starts them all, given the program and its arguments. If it is empty, each is
    /// started directly, with the variables that `oxshmem run` sets.
    pub launcher: Vec<OsString>,
    /// A command that each PE runs under, such as an emulator.
    pub wrapper: Vec<OsString>,
    /// Variables for every PE. Of two with one name the later counts.
    pub env: Vec<(OsString, OsString)>,
    /// How long it may take.
    pub timeout: Duration,
}

impl Plan {
    /// A job of `pes` that are started directly.
    pub fn new(pes: usize, timeout: Duration) -> Self {
        Self { pes, launcher: Vec::new(), wrapper: Vec::new(), env: Vec::new(), timeout }
    }

    /// What starts `program`, which is a path and its arguments, as this job.
    pub fn commands(&self, program: &[OsString]) -> Vec<Command> {
        let line = [&self.launcher, &self.wrapper, program].concat();
        let command = |defaults: &[(&str, &str)]| {
            let mut command = Command::new(&line[0]);
            let is_blank = |name| std::env::var(name).unwrap_or_default().trim().is_empty();
            command
                .args(&line[1..])
                .envs(defaults.iter().copied().filter(|(name, _)| is_blank(*name)));
            // The test itself may be a rank of some job, whose variables would hide this one's.
            for name in ["OXSHMEM_RANK", "OXSHMEM_SIZE", "OXSHMEM_ADDRESS"] {
                command.env_remove(name);
            }
            command
        };
        let mut commands = if self.launcher.is_empty() {
            let (token, size) =
                (random_token().expect("the system gives random bytes"), self.pes.to_string());
            let pe = |rank: usize| {
                let mut command = command(&DIRECT_DEFAULTS);
                command.env("OXSHMEM_JOB", &token).env("OXSHMEM_SIZE", &size);
                command.env("OXSHMEM_RANK", rank.to_string());
                command
            };
            (0..self.pes).map(pe).collect()
        } else {
            vec![command(&LAUNCHER_DEFAULTS)]
        };
        for command in &mut commands {
            command.envs(self.env.iter().cloned());
        }
        commands
    }
}
