//! The `mpirun` that tests use.

/// The command that starts `pes` ranks: the words of `HARNESS_MPIRUN`, or else `mpirun`.
pub fn mpirun(pes: usize) -> Vec<String> {
    let command = std::env::var("HARNESS_MPIRUN").unwrap_or_else(|_| "mpirun".into());
    command.split_whitespace().map(String::from).chain(["-n".into(), pes.to_string()]).collect()
}

/// Whether this runs under `scripts/test-hosts`, where [`mpirun`] spreads a job over several hosts.
pub fn on_test_hosts() -> bool {
    std::env::var_os("HARNESS_HOSTS").is_some()
}
