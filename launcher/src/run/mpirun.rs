//! Hands a job with remote PEs to `mpirun`, since MPI cannot start under another launcher.
//!
//! `mpirun` starts `oxshmem rank`, which binds as `oxshmem run` would and then becomes the program.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use oxshmem_core::settings::{number, read};
use oxshmem_core::{Result, error};

use super::options::{Bind, Options, pe_count};
use super::program;
use super::supervisor::Plan;
use crate::print::say;

/// Lets Open MPI 4 and 5 run as root and with more ranks than cores, and leaves binding to us. Other
/// MPIs do all that by default.
const DEFAULTS: [(&str, &str); 6] = [
    ("OMPI_ALLOW_RUN_AS_ROOT", "1"),
    ("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1"),
    ("OMPI_MCA_rmaps_base_oversubscribe", "1"),
    ("OMPI_MCA_hwloc_base_binding_policy", "none"),
    ("PRTE_MCA_rmaps_default_mapping_policy", ":oversubscribe"),
    ("PRTE_MCA_hwloc_default_binding_policy", "none"),
];

/// Goes before each of the program's words, so that `mpirun` takes none, such as `:`, for its own.
const QUOTE: &str = "=";

/// Starts `pes` of the command `words`, whose first is the file `program`.
pub fn plan(pes: usize, options: &Options, words: &[OsString], program: &Path) -> Result<Plan> {
    let (this, pes) = (std::env::current_exe()?, pes.to_string());
    let mpirun = match &options.mpirun {
        Some(given) => program::locate(given).ok_or_else(|| {
            error!(Launch, "--mpirun {}: there is no such program", given.display())
        })?,
        None => matching(linked_mpi(program).or_else(default_mpi).as_deref())?,
    };
    let mut command = Command::new(mpirun);
    command.args(["-n", &pes]).arg(this).args(["rank", "--pes", &pes]);
    command.args((options.bind == Bind::None).then_some("--bind=none"));
    command.args(options.gpus.iter().map(|gpu| format!("--gpus={gpu}")));
    command.args(words.iter().map(|word| OsString::from_iter([OsStr::new(QUOTE), word])));
    command.envs(DEFAULTS.into_iter().filter(|(name, _)| !oxshmem_core::settings::is_set(name)));
    // Those of an outer job would hide the ranks that mpirun gives.
    command.env_remove("OXSHMEM_RANK").env_remove("OXSHMEM_SIZE").env_remove("OXSHMEM_JOB");
    Ok(Plan::launcher(command, options.grace))
}

impl Options {
    /// Whether simulated nodes of `program` can use MPI. Otherwise they use libfabric.
    pub(super) fn has_mpi_for(&self, program: &Path) -> bool {
        self.mpirun.is_some() || linked_mpi(program).is_some() || default_mpi().is_some()
    }

    /// Why this command could not start itself through `mpirun`, if the user has named none.
    pub fn why_no_mpirun(&self) -> Option<String> {
        matching(default_mpi().as_deref())
            .err()
            .filter(|_| self.mpirun.is_none())
            .map(|why| why.to_string())
    }
}

/// The MPI library that this command would use. Links are resolved, since Open MPI's launcher fails
/// when it is started as `/bin/mpirun`.
fn default_mpi() -> Option<PathBuf> {
    let library = oxshmem_proxy::mpi::Library::locate().ok()?;
    Some(library.canonicalize().unwrap_or(library))
}

/// The MPI library that the program links.
fn linked_mpi(program: &Path) -> Option<PathBuf> {
    let listing = Command::new("ldd").arg("--").arg(program).output().ok()?.stdout;
    String::from_utf8_lossy(&listing).lines().find_map(|line| {
        let (name, rest) = line.trim().split_once(" => ")?;
        let is_mpi = name.starts_with("libmpi.so") || name.starts_with("libmpich.so");
        std::fs::canonicalize(rest.rsplit_once(" (").filter(|_| is_mpi)?.0).ok()
    })
}

/// The launcher installed with a library. A distribution that has several MPIs gives each a suffix.
fn matching(library: Option<&Path>) -> Result<PathBuf> {
    let file = library.and_then(Path::file_name).unwrap_or_default().to_string_lossy();
    let is_mpich = file.starts_with("libmpich") || file.starts_with("libmpi.so.12");
    let names = [if is_mpich { "mpiexec.hydra" } else { "mpirun.openmpi" }, "mpirun", "mpiexec"];
    let beside = library.iter().flat_map(|library| library.ancestors().skip(2));
    let mut candidates = beside.flat_map(|prefix| names.map(|name| prefix.join("bin").join(name)));
    let on_path = || names[usize::from(library.is_none())..].iter().find_map(program::locate);
    candidates.find(|path| program::is_executable(path)).or_else(on_path).ok_or_else(|| {
        error!(
            Launch,
            "this job needs MPI's mpirun, and none was found: install an MPI, or name its launcher \
             with --mpirun"
        )
    })
}

/// The arguments of `oxshmem rank`.
#[derive(clap::Args)]
pub struct RankArgs {
    #[arg(long, value_parser = pe_count)]
    pes: usize,
    #[command(flatten)]
    options: Options,
    #[arg(required = true)]
    quoted: Vec<OsString>,
}

impl RankArgs {
    pub fn run(self) -> Result<u8> {
        let unquote = |word: &OsString| {
            let bytes = word.as_bytes();
            OsStr::from_bytes(bytes.strip_prefix(QUOTE.as_bytes()).unwrap_or(bytes)).to_owned()
        };
        let mut command = program::command(&self.quoted.iter().map(unquote).collect::<Vec<_>>());
        let rank = read("OMPI_COMM_WORLD_RANK", number)?.or(read("PMI_RANK", number)?);
        let places = self.options.places(self.pes);
        if let Some(place) = rank.and_then(|rank| places.get(rank)) {
            place.apply(&mut command);
        }
        let why = command.exec();
        say(format_args!("cannot run {}: {why}", command.get_program().display()));
        Ok(program::CANNOT_RUN)
    }
}
