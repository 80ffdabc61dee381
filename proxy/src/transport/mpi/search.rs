//! Where to look for the MPI library that suits this process's launcher, and for the plug-ins.

use std::ffi::{CStr, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use oxshmem_core::settings::is_set;

/// A family of MPIs whose programs run on each other's libraries.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Abi {
    OpenMpi,
    Mpich,
}

impl Abi {
    pub fn name(self) -> &'static str {
        match self {
            Self::OpenMpi => "Open MPI",
            Self::Mpich => "the MPICH family",
        }
    }

    pub fn plugin(self) -> &'static str {
        match self {
            Self::OpenMpi => "liboxshmem_openmpi.so",
            Self::Mpich => "liboxshmem_mpich.so",
        }
    }

    pub fn libraries(self) -> &'static [&'static str] {
        match self {
            Self::OpenMpi => &["libmpi.so.40"],
            Self::Mpich => &["libmpi.so.12", "libmpich.so.12", "libmpi_cray.so.12"],
        }
    }

    /// The family of the launcher, or of its daemon, that has this file name.
    fn of_launcher(program: &Path) -> Option<Self> {
        match program.file_name()?.to_str()? {
            "orterun" | "orted" | "prterun" | "prte" | "prted" => Some(Self::OpenMpi),
            "hydra_pmi_proxy" | "mpiexec.hydra" => Some(Self::Mpich),
            _ => None,
        }
    }
}

/// The families that can run under this process's launcher, and the folders that may hold a library,
/// each with the likeliest first. The last folder is empty, which leaves it to the dynamic loader.
pub fn for_launcher() -> (&'static [Abi], Vec<PathBuf>) {
    let launcher = ancestors().find_map(|program| Some((Abi::of_launcher(&program)?, program)));
    // Under Slurm, and in a container, only the variables show the launcher.
    let abis: &[Abi] = match launcher {
        Some((Abi::OpenMpi, _)) => &[Abi::OpenMpi],
        Some((Abi::Mpich, _)) => &[Abi::Mpich],
        None if is_set("OMPI_COMM_WORLD_RANK") => &[Abi::OpenMpi],
        None if is_set("MPI_LOCALNRANKS") => &[Abi::Mpich],
        None if is_set("PMI_RANK") || is_set("PMI_PORT") => &[Abi::Mpich, Abi::OpenMpi],
        None => &[Abi::OpenMpi, Abi::Mpich],
    };
    let cray = folders_in("CRAY_MPICH_DIR").into_iter().map(|root| root.join("lib-abi-mpich"));
    let folders = (launcher.iter().flat_map(|(_, program)| installed_with(program)))
        .chain(folders_in("LD_LIBRARY_PATH"))
        .chain(cray)
        .chain(on_path("mpiexec").iter().flat_map(|program| installed_with(program)))
        .chain([PathBuf::new()])
        .collect();
    (abis, folders)
}

/// The folders that may hold the plug-ins: that of the file with this code, as for `libshmem.so` or an
/// extension module; the `lib` beside it, as for the command; the loader's, which has the run path of a
/// program with `libshmem.a`; and that of the installed command, for a Rust program.
pub fn for_plugins() -> Vec<PathBuf> {
    let lib_beside = |file: &Path| Some(file.parent()?.parent()?.join("lib"));
    let this = this_file();
    let here = this.as_deref().and_then(Path::parent).map(Path::to_owned);
    let installed = on_path("oxshmem").as_deref().and_then(lib_beside);
    [here, this.as_deref().and_then(lib_beside), Some(PathBuf::new()), installed]
        .into_iter()
        .flatten()
        .collect()
}

/// The shared library or the program that holds this code.
fn this_file() -> Option<PathBuf> {
    // SAFETY: both calls only fill in `info`, whose name lives as long as its file is loaded.
    let (name, is_program) = unsafe {
        let mut info = std::mem::zeroed::<libc::Dl_info>();
        libc::dladdr(libc::getauxval(libc::AT_PHDR) as _, &mut info);
        let program = info.dli_fbase;
        (libc::dladdr(this_file as _, &mut info) != 0).then_some(())?;
        (CStr::from_ptr(info.dli_fname), info.dli_fbase == program)
    };
    // For the program, the name is only its first argument.
    let file =
        if is_program { "/proc/self/exe".as_ref() } else { OsStr::from_bytes(name.to_bytes()) };
    Path::new(file).canonicalize().ok()
}

/// The programs of this process's parent, of its parent, and so on, as far as this user may see them.
fn ancestors() -> impl Iterator<Item = PathBuf> {
    let parent = |pid: &u32| {
        let status = std::fs::read(format!("/proc/{pid}/status")).ok()?;
        let status = String::from_utf8_lossy(&status);
        status.lines().find_map(|line| line.strip_prefix("PPid:"))?.trim().parse().ok()
    };
    std::iter::successors(Some(std::os::unix::process::parent_id()), parent)
        .filter_map(|pid| std::fs::read_link(format!("/proc/{pid}/exe")).ok())
}

/// The library folders of the prefix that `program` is installed in.
fn installed_with(program: &Path) -> Vec<PathBuf> {
    let Some(prefix) = program.ancestors().nth(2) else { return Vec::new() };
    let multiarch = format!("lib/{}-linux-gnu", std::env::consts::ARCH);
    ["lib/release", "lib64", "lib", &multiarch].map(|folder| prefix.join(folder)).into()
}

fn on_path(name: &str) -> Option<PathBuf> {
    folders_in("PATH").into_iter().find_map(|folder| folder.join(name).canonicalize().ok())
}

/// Leaves out relative folders, which would load code from wherever the job happens to run.
fn folders_in(variable: &str) -> Vec<PathBuf> {
    let list = std::env::var_os(variable).unwrap_or_default();
    std::env::split_paths(&list).filter(|folder| folder.is_absolute()).collect()
}
