//! What a job costs before it does anything: the time from start to finish of an empty 2-PE job,
//! beside `mpirun` on an empty MPI program, and the resident memory of an idle PE.
//!
//! This program is also the PEs of both jobs. It needs the command, built beside it:
//! `cargo build --release && cargo bench -p oxshmem --features mpi --bench startup`.

use std::process::Command;
use std::time::{Duration, Instant};

const RUNS: usize = 11;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let args: Vec<String> = std::env::args().collect();
    match args.get(1).map(String::as_str) {
        Some("empty") => oxshmem::run(|_| Ok(()))?,
        Some("empty-mpi") => drop(mpi::initialize().ok_or("MPI was running")?),
        Some("idle") => oxshmem::run(|world| {
            world.barrier()?;
            let status = std::fs::read_to_string("/proc/self/status")?;
            let resident = status.lines().find_map(|line| line.strip_prefix("VmRSS:"));
            println!("idle PE {}: {} resident", world.pe(), resident.unwrap_or("?").trim());
            Ok(())
        })?,
        _ => compare()?,
    }
    Ok(())
}

fn compare() -> std::io::Result<()> {
    let this = std::env::current_exe()?;
    let oxshmem = this.with_file_name("../oxshmem");
    let job = |through_mpirun: bool, part: &str| {
        let mut command = Command::new(if through_mpirun { "mpirun".as_ref() } else { &*oxshmem });
        command.args((!through_mpirun).then_some("run")).args(["-n", "2"]);
        command.env("OMPI_ALLOW_RUN_AS_ROOT", "1").env("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1");
        let started = Instant::now();
        let status = command.arg(&this).arg(part).status();
        assert!(status.as_ref().is_ok_and(|status| status.success()), "{command:?}: {status:?}");
        started.elapsed()
    };
    let kinds = [
        ("mpirun, empty MPI program", true, "empty-mpi"),
        ("oxshmem run, empty job", false, "empty"),
        ("mpirun, empty job", true, "empty"),
    ];
    let rounds: Vec<_> =
        (0..RUNS).map(|_| kinds.map(|(_, mpirun, part)| job(mpirun, part))).collect();
    let median = |kind: usize| {
        let mut times: Vec<Duration> = rounds.iter().map(|round| round[kind]).collect();
        times.sort_unstable();
        times[RUNS / 2]
    };
    for (kind, (name, ..)) in kinds.iter().enumerate() {
        let ratio = median(kind).div_duration_f64(median(0));
        println!("{name:<28}{:>10.1?}{ratio:>8.3}", median(kind));
    }
    job(false, "idle");
    Ok(())
}
