//! The names under which errors and stall reports show a kernel's calls.

use std::sync::OnceLock;

/// The names of `Call`, from number 1.
pub const CALLS: [&str; 22] = [
    "put",
    "get",
    "atomic",
    "signal",
    "signal_wait_until",
    "wait_until",
    "test",
    "fence",
    "quiet",
    "ptr",
    "set_lock",
    "clear_lock",
    "sync",
    "barrier",
    "broadcast",
    "collect",
    "alltoall",
    "reduce",
    "reduce_scatter",
    "scan",
    "a wait for the proxy",
    "fcollect in place",
];

pub fn call_name(code: u8) -> &'static str {
    CALLS.get(usize::from(code).wrapping_sub(1)).unwrap_or(&"an unknown call")
}

static WRAPPERS: OnceLock<fn(u32) -> Option<&'static str>> = OnceLock::new();

/// Sets the function that knows the numbers which kernels give to `Context::named`. The first holds.
pub fn name_wrappers(name_of: fn(u32) -> Option<&'static str>) {
    WRAPPERS.get_or_init(|| name_of);
}

/// The call that the user wrote: the wrapper with the number `wrapper`, or else our own call `code`.
pub fn written_name(wrapper: u32, code: u8) -> &'static str {
    let name_of = WRAPPERS.get().filter(|_| wrapper != 0);
    name_of.and_then(|name_of| name_of(wrapper)).unwrap_or_else(|| call_name(code))
}
