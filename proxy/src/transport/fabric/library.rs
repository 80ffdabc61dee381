//! Loads libfabric, and binds the few functions that it exports.

use std::ffi::{CStr, c_char, c_int};
use std::sync::LazyLock;

use libloading::os::unix;
use oxshmem_core::{Result, error};

use super::sys::{Context, fi_fabric_attr, fi_info, fid_fabric};

/// The oldest interface that has all we use, and the newest whose structures `sys.rs` follows.
const OLDEST: u32 = version(1, 9);
const NEWEST: u32 = version(1, 20);
/// The first that registers a dma-buf.
pub const WITH_DMABUF: u32 = version(1, 20);

const fn version(major: u32, minor: u32) -> u32 {
    major << 16 | minor
}

type Text = *const c_char;

/// It stays loaded until the process ends.
pub struct Library {
    pub version: u32,
    pub getinfo:
        unsafe extern "C" fn(u32, Text, Text, u64, *const fi_info, *mut *mut fi_info) -> c_int,
    pub dupinfo: unsafe extern "C" fn(*const fi_info) -> *mut fi_info,
    pub freeinfo: unsafe extern "C" fn(*mut fi_info),
    pub fabric: unsafe extern "C" fn(*mut fi_fabric_attr, *mut *mut fid_fabric, Context) -> c_int,
    strerror: unsafe extern "C" fn(c_int) -> Text,
}

impl Library {
    pub fn get() -> Result<&'static Self> {
        static LIBRARY: LazyLock<Result<Library>> = LazyLock::new(Library::load);
        LIBRARY.as_ref().map_err(Clone::clone)
    }

    fn load() -> Result<Self> {
        let fix = "install libfabric 1.9 or later (libfabric1 in Debian and Ubuntu, libfabric in \
                   Red Hat and conda-forge), or add its folder to LD_LIBRARY_PATH";
        let library = keeping_signal_handlers(Self::bind).map_err(|why| {
            error!(Unavailable, "PEs on other nodes need libfabric: {why}; {fix}")
        })?;
        if library.version < OLDEST {
            return Err(error!(Unavailable, "{} is too old: {fix}", library.name()));
        }
        Ok(library)
    }

    fn bind() -> Result<Self, libloading::Error> {
        // SAFETY: its initializers ask nothing of us, it is never unloaded, and each type follows its
        // header.
        unsafe {
            let library = Box::leak(Box::new(unix::Library::new("libfabric.so.1")?));
            Ok(Self {
                version: library.get::<unsafe extern "C" fn() -> u32>(b"fi_version")?(),
                getinfo: *library.get(b"fi_getinfo")?,
                dupinfo: *library.get(b"fi_dupinfo")?,
                freeinfo: *library.get(b"fi_freeinfo")?,
                fabric: *library.get(b"fi_fabric")?,
                strerror: *library.get(b"fi_strerror")?,
            })
        }
    }

    pub fn name(&self) -> String {
        format!("libfabric {}.{}", self.version >> 16, self.version & 0xffff)
    }

    /// The version of the interface to ask for.
    pub fn interface(&self) -> u32 {
        self.version.min(NEWEST)
    }

    /// What an error number, of either sign, means.
    pub fn describe(&self, code: c_int) -> String {
        // SAFETY: it gives a static string for any number.
        unsafe { text((self.strerror)(code.abs())) }
    }

    /// Turns the status of `call` into a result.
    pub fn check(&self, call: &str, status: c_int) -> Result<()> {
        match status {
            0.. => Ok(()),
            _ => Err(error!(Transport, "libfabric's {call} failed: {}", self.describe(status))),
        }
    }
}

/// # Safety
/// `pointer` is null or a C string.
pub unsafe fn text(pointer: Text) -> String {
    if pointer.is_null() {
        return String::new();
    }
    // SAFETY: the caller's promise.
    unsafe { CStr::from_ptr(pointer) }.to_string_lossy().into_owned()
}

/// Debian's libfabric links the PSM libraries. As they load, they replace the program's handlers
/// with ones that write a file and exit with status 1.
fn keeping_signal_handlers<T>(load: impl FnOnce() -> T) -> T {
    use libc::{SIGABRT, SIGBUS, SIGILL, SIGINT, SIGSEGV, SIGTERM, sigaction};
    // SAFETY: each action is put back as it was read.
    unsafe {
        let saved = [SIGSEGV, SIGBUS, SIGILL, SIGABRT, SIGINT, SIGTERM].map(|signal| {
            let mut action = std::mem::zeroed();
            sigaction(signal, std::ptr::null(), &mut action);
            (signal, action)
        });
        let loaded = load();
        for (signal, action) in saved {
            sigaction(signal, &action, std::ptr::null_mut());
        }
        loaded
    }
}
