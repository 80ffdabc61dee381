//! The specification's environment variables, and those of rocSHMEM and NVSHMEM that have a meaning here.

use std::ffi::{CStr, c_char};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use oxshmem::Result;
use oxshmem::sys::{HeapLimit, Runtime, print_message};
use oxshmem_core::settings::{self, VARIABLES, read};
use oxshmem_core::size;

use crate::call::Call;
use crate::entries;

pub const VERSION: (i32, i32) = (1, 6);
pub const VENDOR: &str = concat!("oxshmem ", env!("CARGO_PKG_VERSION"));

const HELP: [(&str, &str); 4] = [
    ("SHMEM_VERSION", "Print the library's version at the start."),
    ("SHMEM_INFO", "Print this text at the start."),
    (
        "SHMEM_SYMMETRIC_SIZE",
        "The most that the heap may hold on each PE, such as 1.5G. Default: as memory allows.",
    ),
    (
        "SHMEM_DEBUG",
        "Have each PE print its place in the job and its symmetric memory at the start.",
    ),
];

/// The default that rocSHMEM documents.
const ROCSHMEM_TEAMS: usize = 40;

/// Whether the program was written for that library.
static FOR_ROCSHMEM: AtomicBool = AtomicBool::new(false);
static FOR_NVSHMEM: AtomicBool = AtomicBool::new(false);

/// Whether `SHMEM_name`, or its deprecated form `SMA_name`, is set to anything but the empty string.
fn is_set(name: &str) -> bool {
    ["SHMEM", "SMA"].iter().any(|prefix| settings::is_set(&format!("{prefix}_{name}")))
}

/// The same, or NVSHMEM's switch of that name is on.
fn is_asked_for(name: &str) -> bool {
    let is_on = || matches!(read(&format!("NVSHMEM_{name}"), settings::switch), Ok(Some(true)));
    is_set(name) || FOR_NVSHMEM.load(Relaxed) && is_on()
}

/// The variables that limit the heap. The first that is set holds.
fn heap_sizes() -> impl Iterator<Item = &'static str> {
    let ours = ["SHMEM_SYMMETRIC_SIZE", "SMA_SYMMETRIC_SIZE", "OXSHMEM_HEAP_SIZE"];
    FOR_ROCSHMEM.load(Relaxed).then_some("ROCSHMEM_HEAP_SIZE").into_iter().chain(ours)
}

entries! {
    fn oxs_read_variables_of(library: *const c_char, call: &Call) {
        // SAFETY: the caller gives a string.
        match &*unsafe { CStr::from_ptr(call.non_null(library, "library")) }.to_string_lossy() {
            "ROCSHMEM" => FOR_ROCSHMEM.store(true, Relaxed),
            "NVSHMEM" => {
                // NVSHMEM's heap grows past this size, so it is only checked.
                call.ok(read("NVSHMEM_SYMMETRIC_SIZE", size::parse));
                FOR_NVSHMEM.store(true, Relaxed);
            }
            other => call.fail(format_args!("library is {other:?}, not ROCSHMEM or NVSHMEM")),
        }
    }
}

pub fn heap_limit() -> Result<Option<HeapLimit>> {
    for variable in heap_sizes() {
        if let Some(bytes) = read(variable, size::parse)? {
            return Ok(Some(HeapLimit { bytes, variable }));
        }
    }
    Ok(None)
}

/// How many teams the program can make, if its library says so.
pub fn team_limit() -> Result<Option<usize>> {
    if FOR_ROCSHMEM.load(Relaxed) {
        return Ok(read("ROCSHMEM_MAX_NUM_TEAMS", settings::number)?.or(Some(ROCSHMEM_TEAMS)));
    }
    if FOR_NVSHMEM.load(Relaxed) { read("NVSHMEM_MAX_TEAMS", settings::number) } else { Ok(None) }
}

/// Says which heap size holds, if the variables give several.
fn warn_of_overruled_sizes() {
    let mut given = heap_sizes().filter_map(|name| Some((name, read(name, size::parse).ok()??)));
    let Some((holds, bytes)) = given.next() else { return };
    for (name, other) in given.filter(|(_, other)| *other != bytes) {
        let (bytes, other) = (size::Bytes(bytes), size::Bytes(other));
        print_message(&format!(
            "warning: {holds} ({bytes}) holds, and {name} ({other}) is ignored: unset one"
        ));
    }
}

/// Prints what the variables ask for.
pub fn print_requested_info(rt: &Runtime) {
    if rt.me() == 0 {
        warn_of_overruled_sizes();
    }
    if rt.me() == 0 && (is_asked_for("VERSION") || is_asked_for("INFO")) {
        println!("{VENDOR}, OpenSHMEM {}.{}", VERSION.0, VERSION.1);
    }
    if rt.me() == 0 && is_asked_for("INFO") {
        for (name, help) in HELP.into_iter().chain(VARIABLES.iter().map(|row| (row.name, row.help)))
        {
            let value = std::env::var(name).map(|value| format!("={value}")).unwrap_or_default();
            println!("  {name}{value}\n      {help}");
        }
    }
    if is_set("DEBUG") {
        let (me, place) = (rt.me(), &rt.placement);
        let range = |s: &oxshmem::sys::Segment| {
            format!("{:#x} ({})", s.bases()[me], size::Bytes(s.backed()))
        };
        let line = format!(
            "PE {me} of {}, process {}, started by {}; its node has PEs {:?}; segments at {}",
            rt.pes(),
            std::process::id(),
            place.launcher,
            place.node,
            rt.segments.iter().skip(1).map(range).collect::<Vec<_>>().join(", "),
        );
        print_message(&line);
    }
}
