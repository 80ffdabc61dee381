//! `oxshmem info`, alone and inside a job.

use serde_json::json;

use super::*;

#[test]
fn it_describes_the_machine_and_the_settings() {
    let mut command = oxshmem("info --json");
    command.env("OXSHMEM_HEAP_SIZE", "3.1M");
    let info = json(command);
    let cpus: usize = stdout(shell("nproc")).trim().parse().unwrap();
    assert_eq!(info["cpu"]["cpus"].as_array().unwrap().len(), cpus);
    assert_eq!(info["mpi"]["library"].is_string(), cfg!(feature = "mpi"));
    assert_eq!(info["gpu"]["runtimes"].is_array(), cfg!(feature = "gpu"));
    let mut settings = info["settings"].as_array().unwrap().iter();
    assert!(settings.any(|one| one["name"] == "OXSHMEM_HEAP_SIZE" && one["value"] == "3.1M"));
    assert!(info.get("job").is_none());
    assert!(stdout(shell("ulimit -n 123; \"$0\" info")).contains("-n 123,"));
    finish(shell("OXSHMEM_CHECK=maybe \"$0\" info")).assert_failed_with(&["OXSHMEM_CHECK"]);
}

#[test]
fn inside_a_job_it_shows_each_pe_once() {
    let info = json(shell("\"$0\" run -n 2 \"$0\" info --json"));
    assert_eq!(info["job"]["launcher"], "oxshmem run");
    assert_eq!(info["job"]["pes"][1]["pe"], 1);
    assert_eq!(info["job"]["pes"][1]["mapped"], json!([0, 1]));
}

#[test]
#[cfg_attr(not(feature = "mpi"), ignore = "needs the mpi feature")]
fn it_shows_which_pes_go_through_the_proxy() {
    let table = stdout(shell("OXSHMEM_PES_PER_NODE=2 \"$0\" info -n 3"));
    assert_eq!(table.matches("mapped 0-1; proxy 2").count(), 2, "{table}");
    assert_eq!(table.matches("mapped 2; proxy 0-1").count(), 1, "{table}");
}
