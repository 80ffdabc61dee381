//! Loads the process's one MPI library, and the plug-in through which it is called.
//!
//! The library is the program's own if it has one, or else the one that `OXSHMEM_MPI_LIBRARY` names,
//! or else the launcher's. With the feature `mpi` it is linked, and so is the plug-in's code.

use std::ffi::{CStr, OsStr, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use libloading::os::unix::{self, RTLD_GLOBAL, RTLD_LAZY, RTLD_NOW};
use oxshmem_core::settings::Settings;
use oxshmem_core::{Result, error};
use oxshmem_mpi::{ENTRY_POINT, Table};

use super::search::{self, Abi};

const GET_PLUGIN: &str = "run scripts/install with MPICC naming the MPI's compiler, or build a Rust \
                          program with `--features mpi`";

static LIBRARY: OnceLock<Library> = OnceLock::new();
static TABLE: OnceLock<Table> = OnceLock::new();

/// An MPI library that is loaded, and is never unloaded.
pub struct Library {
    path: PathBuf,
    /// `None` for one that has no plug-in, such as that of the standard ABI.
    abi: Option<Abi>,
    handle: unix::Library,
}

impl Library {
    /// The process's MPI library, which this loads if there is none yet.
    pub fn load() -> Result<&'static Self> {
        if let Some(library) = Self::in_process() {
            return Ok(library);
        }
        let library = Self::open(&Self::locate()?, 0).map_err(|why| {
            error!(
                Unavailable,
                "{why}: set OXSHMEM_MPI_LIBRARY to the file of an MPI library that works"
            )
        })?;
        Ok(LIBRARY.get_or_init(|| library))
    }

    /// The file that [`load`](Self::load) would give, or its name if the dynamic loader is to find it.
    pub fn locate() -> Result<PathBuf> {
        let loaded = Self::in_process().map(|library| library.path.clone());
        loaded.or(Settings::from_env()?.mpi_library).map_or_else(of_launcher, Ok)
    }

    /// The one that is loaded already, by the program or by [`load`](Self::load).
    pub fn in_process() -> Option<&'static Self> {
        LIBRARY.get().or_else(|| {
            let open = |path: &PathBuf| Self::open(path, libc::RTLD_NOLOAD).ok();
            let library = loaded_files("libmpi").iter().find_map(open)?;
            Some(LIBRARY.get_or_init(|| library))
        })
    }

    fn open(path: &Path, flags: c_int) -> Result<Self, String> {
        // SAFETY: the user, the launcher or the program has chosen this as the MPI to run. The
        // plug-in, and Open MPI's own components, need its symbols to be global.
        let handle = unsafe {
            unix::Library::open(Some(path), flags | RTLD_LAZY | RTLD_GLOBAL | libc::RTLD_NODELETE)
        };
        let handle = handle.map_err(|why| why.to_string())?;
        let mut library = Self { path: path.into(), abi: None, handle };
        let has = |name| !library.symbol(name).is_null();
        if !has(c"PMPI_Initialized") {
            return Err(format!("{} is no MPI library", path.display()));
        }
        // That of the standard ABI may wrap a library of either family.
        let is_standard = starts_with(path, "libmpi_abi");
        library.abi = [(Abi::OpenMpi, c"ompi_mpi_comm_world"), (Abi::Mpich, c"MPIR_Dup_fn")]
            .into_iter()
            .find_map(|(abi, name)| (!is_standard && has(name)).then_some(abi));
        Ok(library)
    }

    /// The address of one of its symbols, or null.
    pub fn symbol(&self, name: &CStr) -> *mut c_void {
        // SAFETY: the address is not used here.
        let symbol = unsafe { self.handle.get::<*mut c_void>(name.to_bytes_with_nul()) };
        symbol.map_or(std::ptr::null_mut(), unix::Symbol::into_raw)
    }

    /// Whether it is Open MPI or of the MPICH family.
    pub fn has_known_abi(&self) -> bool {
        self.abi.is_some()
    }

    /// Whether `MPI_Init` has been called, which can be asked with no plug-in.
    pub(super) fn has_started(&self) -> bool {
        type Question = unsafe extern "C" fn(*mut c_int) -> c_int;
        let mut answer = 0;
        // SAFETY: it has this signature in every MPI, and may be called at any time.
        _ = unsafe { self.handle.get::<Question>(b"PMPI_Initialized").map(|ask| ask(&mut answer)) };
        answer != 0
    }

    fn load_plugin(&self) -> Result<Table> {
        let path = self.path.display();
        let abi = self.abi.ok_or_else(|| {
            error!(
                Unavailable,
                "{path} has neither Open MPI's ABI nor MPICH's: use a library that has, or build \
                 with `--features mpi`"
            )
        })?;
        let file = plugin(abi).ok_or_else(|| {
            error!(
                Unavailable,
                "{path} needs oxshmem's plug-in for {}, and there is no {}: {GET_PLUGIN}",
                abi.name(),
                abi.plugin()
            )
        })?;
        // SAFETY: the plug-in is ours, and the name of its entry point vouches for the table's layout.
        let table = unsafe {
            unix::Library::open(Some(&file), RTLD_NOW | libc::RTLD_NODELETE).and_then(|plugin| {
                Ok(plugin.get::<extern "C" fn() -> Table>(ENTRY_POINT.as_bytes())?())
            })
        };
        table.map_err(|why| error!(Unavailable, "{why}: run scripts/install again, with {path}"))
    }
}

/// The table of the process's MPI, which this loads if there is none yet.
pub fn load() -> Result<&'static Table> {
    if let Some(table) = TABLE.get() {
        return Ok(table);
    }
    #[cfg(feature = "mpi")]
    let linked = Some(oxshmem_mpi::linked());
    #[cfg(not(feature = "mpi"))]
    let linked = None;
    let table = linked.map_or_else(through_plugin, Ok)?;
    Ok(TABLE.get_or_init(|| table))
}

fn through_plugin() -> Result<Table> {
    // Loading an MPI runs its constructors, so none is loaded in vain.
    if [Abi::OpenMpi, Abi::Mpich].into_iter().all(|abi| plugin(abi).is_none()) {
        return Err(error!(Unavailable, "oxshmem has no plug-in for any MPI: {GET_PLUGIN}"));
    }
    Library::load()?.load_plugin()
}

/// The table, if the process has an MPI already. It loads no other.
pub fn if_present() -> Option<&'static Table> {
    let has_library = || cfg!(feature = "mpi") || Library::in_process().is_some();
    TABLE.get().or_else(|| has_library().then(load)?.ok())
}

/// The table, for code that runs only after [`load`] has succeeded.
#[inline]
pub fn table() -> &'static Table {
    TABLE.get().expect("MPI is loaded before it is called")
}

fn of_launcher() -> Result<PathBuf> {
    let (possible, folders) = search::for_launcher();
    let mut abis = Vec::from_iter(possible.iter().copied().filter(|abi| plugin(*abi).is_some()));
    // The missing plug-in is reported once there is a library that needs it.
    if abis.is_empty() {
        abis = possible.into();
    }
    let names = Vec::from_iter(abis.iter().flat_map(|abi| abi.libraries().iter().copied()));
    let mut paths = folders.iter().flat_map(|folder| names.iter().map(|name| folder.join(name)));
    paths.find(|path| exists(path)).ok_or_else(|| {
        error!(
            Unavailable,
            "no MPI library was found ({}): put its folder in LD_LIBRARY_PATH, or name it with \
             OXSHMEM_MPI_LIBRARY",
            names.join(", ")
        )
    })
}

fn plugin(abi: Abi) -> Option<PathBuf> {
    search::for_plugins().iter().map(|folder| folder.join(abi.plugin())).find(|path| exists(path))
}

/// Whether the dynamic loader would find this file or name. Told not to load a library that it has
/// found, it fails without an error.
fn exists(path: &Path) -> bool {
    // SAFETY: nothing is loaded, so no code runs.
    let opened = unsafe { unix::Library::open(Some(path), libc::RTLD_NOLOAD | RTLD_LAZY) };
    matches!(opened, Ok(_) | Err(libloading::Error::DlOpenUnknown))
}

fn starts_with(path: &Path, prefix: &str) -> bool {
    path.file_name().is_some_and(|name| name.as_bytes().starts_with(prefix.as_bytes()))
}

/// The shared libraries of this process whose file names start with `prefix`, in the order of loading.
fn loaded_files(prefix: &str) -> Vec<PathBuf> {
    unsafe extern "C" fn add(info: *mut libc::dl_phdr_info, _: usize, all: *mut c_void) -> c_int {
        // SAFETY: the loader gives a library's name, and `all` is the list below.
        unsafe {
            let name = CStr::from_ptr((*info).dlpi_name).to_bytes();
            (*all.cast::<Vec<PathBuf>>()).push(OsStr::from_bytes(name).into());
        }
        0
    }
    let mut all = Vec::<PathBuf>::new();
    // SAFETY: `add` is given the list that it expects.
    unsafe { libc::dl_iterate_phdr(Some(add), (&raw mut all).cast()) };
    all.retain(|path| starts_with(path, prefix));
    all
}
