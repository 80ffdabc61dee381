//! A client of PMIx, which Open MPI's `mpirun`, `srun --mpi=pmix`, PALS and `jsrun` serve. It loads
//! `libpmix`, and uses only what version 2 of the standard has fixed.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::ptr::{null, null_mut};

use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_NOW};
use oxshmem_core::{Result, error};

use super::identity::text;
use super::store::{KEY, Store};

const STRING: u16 = 3;
const UINT32: u16 = 14;
/// The scope of a value that every process may get.
const GLOBAL: u8 = 3;
/// The rank that stands for the whole job.
const WILDCARD: u32 = u32::MAX - 1;

/// `pmix_proc_t`.
#[derive(Clone, Copy)]
#[repr(C)]
struct Process {
    namespace: [c_char; 256],
    rank: u32,
}

/// `pmix_value_t`.
#[repr(C)]
struct Value {
    kind: u16,
    data: Data,
}

#[repr(C)]
union Data {
    string: *const c_char,
    uint32: u32,
    _largest: [usize; 3],
}

/// The functions. Each ends with a list of options, which is always empty here.
#[derive(Clone, Copy)]
struct Calls {
    init: unsafe extern "C" fn(*mut Process, *mut c_void, usize) -> c_int,
    put: unsafe extern "C" fn(u8, *const c_char, *mut Value) -> c_int,
    commit: unsafe extern "C" fn() -> c_int,
    fence: unsafe extern "C" fn(*const Process, usize, *const c_void, usize) -> c_int,
    get: unsafe extern "C" fn(
        *const Process,
        *const c_char,
        *const c_void,
        usize,
        *mut *mut Value,
    ) -> c_int,
    finalize: unsafe extern "C" fn(*const c_void, usize) -> c_int,
}

impl Calls {
    fn load() -> Result<Self, libloading::Error> {
        // SAFETY: the types are those of `pmix.h`, and the library stays loaded. Its plug-ins need its
        // symbols to be global.
        unsafe {
            let library = Library::open(Some("libpmix.so.2"), RTLD_NOW | RTLD_GLOBAL)?;
            let library = std::mem::ManuallyDrop::new(library);
            Ok(Self {
                init: *library.get(b"PMIx_Init")?,
                put: *library.get(b"PMIx_Put")?,
                commit: *library.get(b"PMIx_Commit")?,
                fence: *library.get(b"PMIx_Fence")?,
                get: *library.get(b"PMIx_Get")?,
                finalize: *library.get(b"PMIx_Finalize")?,
            })
        }
    }
}

/// A connection to the launcher.
pub struct Pmix {
    calls: Calls,
    me: Process,
    size: usize,
}

impl Pmix {
    /// Whether the launcher serves it.
    pub fn is_offered() -> bool {
        text("PMIX_RANK").is_some()
    }

    pub fn open() -> Result<Self> {
        let calls =
            Calls::load().map_err(|why| error!(Unavailable, "PMIx cannot be loaded ({why})"))?;
        let mut pmix = Self { calls, me: Process { namespace: [0; 256], rank: 0 }, size: 0 };
        // SAFETY: it fills in the process.
        check("PMIx_Init", unsafe { (calls.init)(&mut pmix.me, null_mut(), 0) })?;
        // SAFETY: `get` has checked the kind.
        pmix.size = unsafe { pmix.get(WILDCARD, c"pmix.job.size", UINT32)?.uint32 } as usize;
        Ok(pmix)
    }

    /// The data of a value. A string is the caller's to free.
    fn get(&self, rank: u32, key: &CStr, kind: u16) -> Result<Data> {
        let mut found = null_mut();
        // SAFETY: on success, the library has made the value with `malloc`, for the caller.
        let value = unsafe {
            let owner = Process { rank, ..self.me };
            check("PMIx_Get", (self.calls.get)(&owner, key.as_ptr(), null(), 0, &mut found))?;
            let value = (!found.is_null()).then(|| found.read());
            libc::free(found.cast());
            value
        };
        let data = value.filter(|value| value.kind == kind).map(|value| value.data);
        data.ok_or_else(|| error!(Launch, "PMIx gives a value of another type for {key:?}"))
    }
}

impl Store for Pmix {
    fn place(&self) -> (usize, usize) {
        (self.me.rank as usize, self.size)
    }

    fn broadcast(self: Box<Self>, value: Option<String>) -> Result<String> {
        let calls = self.calls;
        // SAFETY: the library is initialized, copies what is put, and ends a string that it gives.
        unsafe {
            if let Some(text) = value.and_then(|value| CString::new(value).ok()) {
                let mut value = Value { kind: STRING, data: Data { string: text.as_ptr() } };
                check("PMIx_Put", (calls.put)(GLOBAL, KEY.as_ptr(), &mut value))?;
            }
            check("PMIx_Commit", (calls.commit)())?;
            let fence = || check("PMIx_Fence", (calls.fence)(null(), 0, null(), 0));
            fence()?;
            let string = self.get(0, KEY, STRING)?.string;
            let got =
                (!string.is_null()).then(|| CStr::from_ptr(string).to_string_lossy().into_owned());
            libc::free(string.cast_mut().cast());
            // A get asks rank 0's server, which may forget a rank that has finalized.
            fence()?;
            check("PMIx_Finalize", (calls.finalize)(null(), 0))?;
            Ok(got.unwrap_or_default())
        }
    }
}

fn check(function: &str, status: c_int) -> Result<()> {
    if status == 0 { Ok(()) } else { Err(error!(Launch, "{function} fails with status {status}")) }
}
