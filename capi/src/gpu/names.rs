//! The numbers that kernels carry in place of the name of the call that the user wrote.
//!
//! Calls in kernels have theirs from the headers' table. A call on a stream gets one at its first use.

use std::collections::BTreeMap;
use std::ffi::{CStr, c_char};

use parking_lot::RwLock;

/// The numbers from here on are those of calls on streams.
const FIRST_ON_STREAMS: u32 = 1 << 19;

/// The names are copies, since the library that made a call may be unloaded.
static ON_STREAMS: RwLock<BTreeMap<&'static str, u32>> = RwLock::new(BTreeMap::new());

unsafe extern "C" {
    safe fn oxs_kernel_call_name(number: u32) -> *const c_char;
}

/// The number of a call on a stream.
pub fn number_of(name: &str) -> u32 {
    if let Some(number) = ON_STREAMS.read().get(name) {
        return *number;
    }
    let known = &mut *ON_STREAMS.write();
    let next = FIRST_ON_STREAMS + known.len() as u32;
    *known.entry(name.to_owned().leak()).or_insert(next)
}

fn name_of(number: u32) -> Option<&'static str> {
    if number >= FIRST_ON_STREAMS {
        return ON_STREAMS
            .read()
            .iter()
            .find(|(_, known)| **known == number)
            .map(|(name, _)| *name);
    }
    let name = Some(oxs_kernel_call_name(number)).filter(|name| !name.is_null())?;
    // SAFETY: the table holds string literals.
    unsafe { CStr::from_ptr(name) }.to_str().ok()
}

/// Has errors and stall reports show these names.
pub fn install() {
    oxshmem_proxy::gpu::name_wrappers(name_of);
}
