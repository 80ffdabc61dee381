//! The source files whose kernels are linked into the program or one of its libraries.
//!
//! Each adds itself as it is loaded, by `linked.hpp`, with a function that finds its default context.
//! That context is set when the GPU opens, and kept up to date until the file's library is unloaded.

use std::collections::BTreeMap;
use std::ffi::c_void;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};

use oxshmem::Result;
use oxshmem::gpu::Context;
use oxshmem::sys::Runtime;
use oxshmem_device::Global;
use parking_lot::Mutex;

use crate::call::Call;
use crate::entries;
use crate::state::job;

/// Gives the context's address on the current GPU, or null if the runtime has no code for it.
type Locate = unsafe extern "C" fn() -> *mut c_void;

#[derive(Clone, Copy, PartialEq)]
enum Status {
    Unset,
    Set {
        address: usize,
    },
    /// The file was not compiled for this GPU, so none of its kernels can run.
    Absent,
}

/// By the address of each one's `LinkedSource`.
static SOURCES: Mutex<BTreeMap<usize, (Locate, Status)>> = Mutex::new(BTreeMap::new());
static ANY_UNSET: AtomicBool = AtomicBool::new(false);

/// Call it when a job has opened its GPU.
pub fn start_job() {
    SOURCES.lock().values_mut().for_each(|(_, status)| *status = Status::Unset);
    ANY_UNSET.store(true, Release);
}

/// Sets the contexts that are not set yet, if the GPU is open.
#[inline]
pub fn set_contexts(rt: &Runtime) -> Result<()> {
    if ANY_UNSET.load(Acquire) { set_unset(rt, Status::Absent) } else { Ok(()) }
}

/// A file that its runtime does not know becomes `unknown`.
fn set_unset(rt: &Runtime, unknown: Status) -> Result<()> {
    let Some(gpu) = rt.gpu().filter(|_| !rt.has_ended()) else { return Ok(()) };
    let sources = &mut *SOURCES.lock();
    gpu.device.while_current(|| {
        for (locate, status) in sources.values_mut().filter(|(_, status)| *status == Status::Unset)
        {
            // SAFETY: a file is removed before it is unloaded.
            let address = unsafe { locate() }.expose_provenance();
            if address == 0 {
                *status = unknown;
                continue;
            }
            // SAFETY: the variable stays until its file is removed, which forgets it.
            let default = unsafe { Global::from_raw(&gpu.device, address, size_of::<Context>()) };
            gpu.service.keep_default(&gpu.device, default)?;
            *status = Status::Set { address };
        }
        Ok(())
    })?;
    ANY_UNSET.store(sources.values().any(|(_, status)| *status == Status::Unset), Release);
    Ok(())
}

entries! {
    fn oxs_gpu_add_source(source: *const Locate, call: &Call) {
        // SAFETY: a `LinkedSource` starts with its function.
        let locate = unsafe { call.non_null(source, "source").read() };
        oxshmem_device::set_cuda_defaults();
        SOURCES.lock().insert(source.addr(), (locate, Status::Unset));
        ANY_UNSET.store(true, Release);
        // A library that is loaded late may not have told its runtime of its code yet. The next call
        // that uses the GPU then tries again.
        job::current().inspect(|job| call.ok(set_unset(job.rt, Status::Unset)));
    }

    fn oxs_gpu_remove_source(source: *const Locate, _call: &Call) {
        let removed = SOURCES.lock().remove(&source.addr());
        if let Some(((_, Status::Set { address }), gpu)) = removed.zip(job::current().and_then(|job| job.rt.gpu())) {
            gpu.service.forget_default(address);
        }
    }
}
