//! The `mpirun` that tests use.

/// Lets Open MPI run as root and with more ranks than cores. Other MPIs ignore these.
pub(crate) const ENVIRONMENT: [(&str, &str); 4] = [
    ("OMPI_ALLOW_RUN_AS_ROOT", "1"),
    ("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1"),
    ("OMPI_MCA_rmaps_base_oversubscribe", "1"),
    ("PRTE_MCA_rmaps_default_mapping_policy", "slot:oversubscribe"),
];

/// The command that starts `pes` ranks: the words of `HARNESS_MPIRUN`, or else `mpirun`.
pub fn mpirun(pes: usize) -> Vec<String> {
    let command = std::env::var("HARNESS_MPIRUN").unwrap_or_else(|_| "mpirun".into());
    command.split_whitespace().map(String::from).chain(["-n".into(), pes.to_string()]).collect()
}

/// Whether this runs under `scripts/test-hosts`, where [`mpirun`] spreads a job over several hosts.
pub fn on_test_hosts() -> bool {
    std::env::var_os("HARNESS_HOSTS").is_some()
}
