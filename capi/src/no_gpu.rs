//! The GPU extensions of a build without the `gpu` feature, which say so.

use std::ffi::c_int;

use oxshmem::Result;
use oxshmem::sys::{RawHeap, Runtime};
use oxshmem_core::error;

use crate::call::Call;
use crate::entries;
use crate::state::job::Job;

const NO_GPU: &str = "this libshmem was built without the gpu feature";

pub fn choose_if_announced(_: &Runtime) {}

pub fn heap(_: &Job) -> Result<&RawHeap> {
    Err(error!(Unavailable, "{NO_GPU}"))
}

pub fn forget_team(_: &Job, _: usize) {}

pub fn is_device_memory(_: &Job, _: *const u8) -> bool {
    false
}

/// Copies host memory to the caller's, which may be on the GPU.
///
/// # Safety
/// Both ranges are valid for `len` bytes.
pub unsafe fn store(_: &Job, to: *mut u8, from: *const u8, len: usize) -> Result<()> {
    // SAFETY: the caller vouches for both ranges.
    unsafe { to.copy_from(from, len) };
    Ok(())
}

entries! {
    fn oxs_gpu_announce(_call: &Call) {}

    fn oxs_gpu_add_source(_locate: usize, _call: &Call) {}

    fn oxs_gpu_remove_source(_locate: usize, _call: &Call) {}

    fn oxs_gpu_is_open(_call: &Call) -> c_int {
        0
    }

    fn oxs_gpu_users(_call: &Call) -> c_int {
        0
    }

    fn oxs_gpu_get_context(_context: *mut u8, _size: usize, call: &Call) -> c_int {
        call.status(heap(call.job()).map(drop))
    }

    fn oxs_gpu_keep_context(_variable: *mut u8, _size: usize, call: &Call) -> c_int {
        call.status(heap(call.job()).map(drop))
    }

    fn oxs_gpu_get_team(_team: usize, _device_team: *mut u8, _size: usize, call: &Call) -> c_int {
        call.status(heap(call.job()).map(drop))
    }
}

/// Defines entry points that end the job, and so need none of their arguments.
macro_rules! absent {
    ($($name:ident)+) => {
        entries! {$(
            fn $name() -> ! {
                crate::call::fail(&stringify!($name).replacen("oxs", "shmemx", 1), NO_GPU)
            }
        )+}
    };
}

absent! {
    oxs_gpu_open oxs_gpu_module_init oxs_gpu_module_finalize
    oxs_gpu_library_init oxs_gpu_library_finalize oxs_gpu_buffer_register
    oxs_gpu_buffer_unregister oxs_gpu_prepare_launch oxs_team_number oxs_team_of
    oxs_put_on_stream oxs_get_on_stream oxs_p_on_stream oxs_g_on_stream oxs_iput_on_stream
    oxs_iget_on_stream oxs_put_signal_on_stream oxs_quiet_on_stream oxs_wait_on_stream
    oxs_sync_on_stream oxs_barrier_on_stream oxs_broadcast_on_stream oxs_fcollect_on_stream
    oxs_alltoall_on_stream oxs_reduce_on_stream oxs_reduce_scatter_on_stream
}
