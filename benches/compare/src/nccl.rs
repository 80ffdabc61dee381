//! A sum on a stream against NCCL's, with each PE on a simulated node and all on one GPU.

use std::path::Path;
use std::process::Command;

use crate::error::Result;
use crate::jobs::{self, Job, Layout};
use crate::programs::{self, Mpi, Ours};
use crate::repository;
use crate::row::{Row, size};

/// Compiles `benches/peers/nccl.c` to `program`, with the NCCL in `home`.
pub fn build(home: &Path, mpi: &Mpi, program: &Path) -> Result<()> {
    let cuda = std::env::var_os("CUDA_HOME").unwrap_or_else(|| "/usr/local/cuda".into());
    let mut command = Command::new(&mpi.mpicc);
    command.env("OMPI_CC", "cc").arg("-O3").arg(repository::path("benches/peers/nccl.c"));
    for (root, libraries) in [(home, "lib"), (Path::new(&cuda), "lib64")] {
        command.arg("-I").arg(root.join("include")).arg("-L").arg(root.join(libraries));
        command.args(["-Xlinker", "-rpath", "-Xlinker"]).arg(root.join(libraries));
    }
    programs::output(command.args(["-l:libnccl.so.2", "-lcudart", "-o"]).arg(program)).map(drop)
}

/// A group of rows at two nodes and at four, by each of our transports. A sample has at most `calls`.
pub fn compare(ours: &Ours, peer: &Path, calls: &str, rounds: usize) -> Result<Vec<Row>> {
    let (oxshmem, program, mut rows) = (ours.get("oxshmem")?, ours.get("collectives")?, Vec::new());
    let transports = [("auto", ""), ("fabric", ", by libfabric")];
    let transports = &transports[..1 + usize::from(programs::has_libfabric())];
    for pes in [2, 4] {
        let mps =
            [&oxshmem.display().to_string(), "mps", "-n", &pes.to_string(), "--"].map(String::from);
        let launcher = mps.into_iter().chain(oxshmem_harness::mpirun(pes)).collect();
        let launch = Layout::TcpUnbound.launch(pes, launcher);
        let mut jobs = vec![Job::new(launch.clone(), peer, &["stream", calls])];
        jobs.extend(transports.iter().map(|(name, _)| {
            Job::new(launch.clone().env("OXSHMEM_TRANSPORT", name), program, &["stream", calls])
        }));
        let figures = jobs::medians(&jobs, rounds)?;
        for ((_, suffix), ours) in transports.iter().zip(&figures[1..]) {
            let group = format!("sum on a stream, {pes} PEs over loopback TCP{suffix}");
            for (name, value) in &ours.0 {
                let case = size(name.trim_start_matches("sum ").parse()?);
                rows.push(Row::new(
                    &group,
                    &case,
                    "us",
                    *value,
                    Some(("NCCL", figures[0].get(name)?)),
                ));
            }
        }
    }
    Ok(rows)
}
