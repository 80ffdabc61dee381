//! Builds our programs with cargo, and the peers' with each MPI that is installed and with NVSHMEM.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use serde_json::Value;

use crate::error::Result;
use crate::repository;

/// The standard output of a command that must succeed.
pub fn output(command: &mut Command) -> Result<String> {
    let output = command.stderr(Stdio::inherit()).output();
    let output = output.map_err(|why| format!("{command:?}: {why}"))?;
    if !output.status.success() {
        return Err(format!("{command:?}: {}", output.status).into());
    }
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

/// The command, the examples and the benchmarks, by name.
pub struct Ours(HashMap<String, PathBuf>);

impl Ours {
    pub fn build(with_mpi: bool, with_streams: bool, optimized: bool) -> Result<Self> {
        let mut cargo = Command::new(env!("CARGO"));
        cargo.current_dir(repository::path(""));
        cargo.args(["build", "--message-format=json-render-diagnostics", "--workspace"]);
        cargo.args(["--bin=oxshmem", "--example=gups", "--example=bucket_sort"]);
        cargo.args(["--bench=collectives", "--bench=irregular"]);
        cargo.args(optimized.then_some("--release"));
        if with_mpi {
            cargo.args(["--all-features", "--bench=network", "--bench=startup"]);
        }
        cargo.args(with_streams.then_some("--bench=streams"));
        if nvshmem_home().is_some() {
            cargo.args(["--bin=jacobi", "--bin=experts"]);
        } else if !with_streams && home("NCCL_HOME").is_none() {
            cargo.env("OXSHMEM_GPU_TARGETS", "none");
        }
        let executable = |line: &str| {
            let message: Value = serde_json::from_str(line).ok()?;
            Some((
                message["target"]["name"].as_str()?.into(),
                message["executable"].as_str()?.into(),
            ))
        };
        Ok(Self(output(&mut cargo)?.lines().filter_map(executable).collect()))
    }

    /// Programs that were built elsewhere.
    pub fn in_folder(folder: &Path) -> Result<Self> {
        let files = std::path::absolute(folder).and_then(std::fs::read_dir);
        let files = files.map_err(|why| format!("{}: {why}", folder.display()))?.flatten();
        Ok(Self(
            files.map(|file| (file.file_name().to_string_lossy().into(), file.path())).collect(),
        ))
    }

    pub fn get(&self, name: &str) -> Result<&Path> {
        Ok(self.0.get(name).ok_or_else(|| format!("{name} is not among our programs"))?)
    }
}

/// The folder that `variable` names.
pub fn home(variable: &str) -> Option<PathBuf> {
    std::env::var_os(variable).filter(|home| !home.is_empty()).map(PathBuf::from)
}

pub fn nvshmem_home() -> Option<PathBuf> {
    home("NVSHMEM_HOME")
}

/// An installed MPI.
pub struct Mpi {
    /// Such as `Open MPI 4.1.4`.
    pub name: String,
    pub mpicc: PathBuf,
    pub mpirun: PathBuf,
}

impl Mpi {
    /// The default MPI, the Open MPI 5 of `scripts/install-tools`, and Debian's MPICH.
    pub fn installed() -> Vec<Self> {
        let tools = PathBuf::from(std::env::var_os("OXSHMEM_TOOLS").unwrap_or_default());
        let candidates = [
            ("mpicc".into(), "mpirun".into()),
            (tools.join("ompi5/bin/mpicc"), tools.join("ompi5/bin/mpirun")),
            ("mpicc.mpich".into(), "mpiexec.hydra".into()),
        ];
        let mut found: Vec<Self> = Vec::new();
        for (mpicc, mpirun) in candidates {
            match Self::name(&mpirun) {
                None => eprintln!("compare: skipping {}, which is not installed", mpirun.display()),
                Some(name) if found.iter().any(|other| other.name == name) => {}
                Some(name) => found.push(Self { name, mpicc, mpirun }),
            }
        }
        found
    }

    fn name(mpirun: &Path) -> Option<String> {
        let text = output(Command::new(mpirun).arg("--version")).ok()?;
        let version = text.split_whitespace().find(|word| word.starts_with(char::is_numeric))?;
        Some(format!("{} {version}", if text.contains("HYDRA") { "MPICH" } else { "Open MPI" }))
    }

    /// The compiler of its OpenSHMEM, if that is the default MPI's and not our own `oshcc`.
    pub fn oshcc(&self) -> Option<PathBuf> {
        let version = Command::new("oshcc").arg("--showme:version").output().ok()?;
        String::from_utf8_lossy(&version.stdout)
            .contains(&self.name.replace("MPI", "SHMEM"))
            .then(|| "oshcc".into())
    }
}

/// Compiles `benches/peers/NAME.c` to `program`.
pub fn peer(compiler: &Path, name: &str, defines: &[&str], program: &Path) -> Result<()> {
    let mut command = Command::new(compiler);
    // Open MPI from conda-forge would look for conda's compiler.
    command.env("OMPI_CC", "cc").arg("-O3").args(defines.iter().map(|name| format!("-D{name}")));
    command.arg(repository::path(&format!("benches/peers/{name}.c")));
    command.args((name == "fabric").then_some("-lfabric"));
    output(command.arg("-o").arg(program)).map(drop)
}

/// Whether the compiler finds libfabric's headers.
pub fn has_libfabric() -> bool {
    let found = Command::new("cc").args(["-E", "-include", "rdma/fabric.h", "-xc", "-"]).output();
    found.is_ok_and(|found| found.status.success())
}

/// Compiles `benches/nvshmem/peer.cu` to `program`, with the NVSHMEM in `home`.
pub fn nvshmem_peer(home: &Path, mpi: &Mpi, program: &Path) -> Result<()> {
    let shown = output(Command::new(&mpi.mpicc).arg("-show"))?;
    let is_path_or_library =
        |word: &&str| ["-I", "-L", "-l"].iter().any(|flag| word.starts_with(flag));
    let mut nvcc = Command::new("nvcc");
    nvcc.args(["-std=c++17", "-O3", "-arch=native", "-rdc=true", "-maxrregcount=64"]);
    nvcc.args(["-DOMPI_SKIP_MPICXX", "-I"]).arg(repository::path("benches/nvshmem"));
    nvcc.arg("-I").arg(home.join("include")).arg(repository::path("benches/nvshmem/peer.cu"));
    nvcc.args(shown.split_whitespace().filter(is_path_or_library));
    nvcc.arg("-L").arg(home.join("lib")).args(["-l:libnvshmem_host.so.3", "-lnvshmem_device"]);
    nvcc.args(["-Xlinker", "-rpath", "-Xlinker"]).arg(home.join("lib"));
    output(nvcc.arg("-o").arg(program)).map(drop)
}
