//! The contexts and teams that a program passes to its kernels, and those of modules that it loads.

use std::ffi::{c_int, c_void};

use bytemuck::{Pod, Zeroable};
use oxshmem::Result;
use oxshmem::gpu::{Context, TeamHandle};
use oxshmem_core::error;
use oxshmem_device::Global;

use super::open::{device, expect_launches, open, open_for_one};
use crate::call::Call;
use crate::entries;
use crate::state::job::{self, Job};

fn check_size<T>(size: usize) -> Result<()> {
    if size == size_of::<T>() {
        return Ok(());
    }
    Err(error!(
        Mismatch,
        "size is {size}, not {}: compile with this library's own oxshmem.hpp",
        size_of::<T>()
    ))
}

/// # Safety
/// `to` is null or has `size` bytes.
unsafe fn write_result<T: Pod>(
    call: &Call,
    (to, name): (*mut u8, &str),
    size: usize,
    value: Result<T>,
) -> c_int {
    // SAFETY: the caller's promise.
    let write = |value: T| unsafe { call.non_null(to, name).cast::<T>().write_unaligned(value) };
    call.status(check_size::<T>(size).and(value).map(write))
}

/// Keeps the default context of a module up to date, if it has one. `find` gives the module that
/// `handle` stands for.
///
/// # Safety
/// The program keeps that module loaded until it has finalized `handle` or the job.
unsafe fn init_module(
    job: &Job,
    handle: usize,
    find: impl FnOnce() -> Result<usize>,
) -> Result<()> {
    let (gpu, modules) = (job.owner.open_gpu()?, &mut *job.gpu.modules.lock());
    modules.remove(&handle).inspect(|address| gpu.service.forget_default(*address));
    gpu.device.while_current(|| {
        // SAFETY: the caller's promise.
        let found = unsafe { gpu.device.global_in(find()?, "oxshmem_default_context") }?;
        let Some(default) = found else { return Ok(()) };
        let address = default.address();
        gpu.service.keep_default(&gpu.device, default).map(|()| _ = modules.insert(handle, address))
    })
}

/// After the job's end there is nothing left to undo.
fn finalize_module(handle: *mut c_void) -> c_int {
    let Some((job, gpu)) = job::current().and_then(|job| Some((job, job.rt.gpu()?))) else {
        return 0;
    };
    job.gpu
        .modules
        .lock()
        .remove(&handle.addr())
        .inspect(|address| gpu.service.forget_default(*address));
    0
}

entries! {
    fn oxs_gpu_get_context(context: *mut u8, size: usize, call: &Call) -> c_int {
        let value = open(call.job(), false).and_then(|rt| {
            let gpu = rt.open_gpu()?;
            expect_launches(call, &gpu.device).map(|()| gpu.service.context())
        });
        // SAFETY: the caller's promise.
        unsafe { write_result(call, (context, "context"), size, value) }
    }

    fn oxs_gpu_keep_context(variable: *mut u8, size: usize, call: &Call) -> c_int {
        let address = call.non_null(variable, "device_variable").addr();
        call.status(open(call.job(), false).and_then(|rt| rt.open_gpu()).and_then(|gpu| {
            check_size::<Context>(size)?;
            gpu.service.forget_default(address);
            // SAFETY: the program's kernels stay loaded until it exits.
            gpu.service.keep_default(&gpu.device, unsafe { Global::from_raw(&gpu.device, address, size) })
        }))
    }

    fn oxs_gpu_get_team(team: usize, device_team: *mut u8, size: usize, call: &Call) -> c_int {
        let (job, team) = (call.job(), call.team(team));
        let made = open(job, false).and_then(|rt| oxshmem::sys::create_team(rt, team.map(|team| &team.group)));
        let handle = made.map(|(handle, scratch)| {
            team.inspect(|team| team.kernel_scratch.lock().push(scratch));
            handle.unwrap_or(TeamHandle::zeroed())
        });
        // SAFETY: the caller's promise.
        unsafe { write_result(call, (device_team, "device_team"), size, handle) }
    }

    fn oxs_gpu_module_init(module: *mut c_void, call: &Call) -> c_int {
        let module = call.non_null(module, "module").expose_provenance();
        // SAFETY: the caller's promise.
        call.status(unsafe { init_module(open_for_one(call), module, || Ok(module)) })
    }

    fn oxs_gpu_library_init(library: *mut c_void, call: &Call) -> c_int {
        let (job, library) = (open_for_one(call), call.non_null(library, "library").expose_provenance());
        // SAFETY: the caller's promise.
        call.status(unsafe { init_module(job, library, || device(job).module_of_library(library)) })
    }

    fn oxs_gpu_module_finalize(module: *mut c_void, _call: &Call) -> c_int {
        finalize_module(module)
    }

    fn oxs_gpu_library_finalize(library: *mut c_void, _call: &Call) -> c_int {
        finalize_module(library)
    }
}
