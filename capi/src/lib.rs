//! The OpenSHMEM C library: it checks arguments, turns pointers and handles into those of
//! [`oxshmem::sys`], and calls that.
//!
//! `api.txt` lists the C functions, and `build/` makes a C stub for each. A stub tries its [inline
//! path](state::shortcut), if it has one, and then calls one of the `oxs_` entry points here with
//! its arguments and a [`Call`](call::Call). An entry point's contract is that of the C functions
//! in the specification. A panic in one aborts the process, which ends the job.

mod address;
mod atomics;
mod call;
mod collectives;
mod contexts;
mod environment;
mod exit;
mod globals;
#[cfg_attr(not(feature = "gpu"), path = "no_gpu.rs")]
mod gpu;
mod heap;
mod init;
mod join;
mod mpi;
mod reductions;
mod rma;
mod state;
mod teams;
mod waits;

/// Defines entry points.
macro_rules! entries {
    ($($(#[$attribute:meta])* fn $name:ident($($param:ident: $type:ty),* $(,)?) $(-> $result:ty)? $body:block)+) => {$(
        $(#[$attribute])*
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($param: $type),*) $(-> $result)? $body
    )+};
}
use entries;

// Cargo records this beside the library, and the tests find their build of it by that.
const _: &str = env!("OUT_DIR");
