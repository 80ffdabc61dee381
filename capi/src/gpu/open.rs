//! Choosing the GPU, and opening its heap.

use std::ffi::c_int;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use oxshmem::sys::{RawHeap, Runtime, enable_team_numbers, print_message};
use oxshmem::{MemoryKind, Result};
use oxshmem_device::Gpu;

use super::{names, sources};
use crate::call::Call;
use crate::state::job::{self, Job};
use crate::state::shortcut;
use crate::{entries, exit};

/// The `SHMEMX_GPU_` flags.
const IF_CHOSEN: c_int = 1;
const CPU_ACCESS: c_int = 2;
const SYNC_MEMOPS: c_int = 4;

/// Whether the program has said that it uses a GPU.
static ANNOUNCED: AtomicBool = AtomicBool::new(false);

/// Makes this PE's GPU current, before the program's runtime settles on GPU 0.
pub fn choose_if_announced(rt: &Runtime) {
    if ANNOUNCED.load(Relaxed) {
        // A program may go on without a GPU. If it opens the GPU heap, the error comes again.
        _ = rt.choose_gpu();
    }
}

/// The calling thread is about to launch kernels, which must run on the heap's GPU.
pub fn expect_launches(call: &Call, gpu: &Gpu) -> Result<()> {
    static WARNED: AtomicBool = AtomicBool::new(false);
    let (current, heap) = (gpu.make_default()?, gpu.info().ordinal);
    if current != heap && !WARNED.swap(true, Relaxed) {
        print_message(&format!(
            "warning: {} on PE {}: GPU {current} is current, but the GPU heap is on GPU \
             {heap}, and kernels that use it must run there; call cudaSetDevice or hipSetDevice \
             before the heap opens, and launch on the same GPU",
            call.name(),
            call.job().rt.me()
        ));
    }
    Ok(())
}

fn sync_memops_if_asked(job: &Job) -> Result<()> {
    let gpu = job.rt.gpu().filter(|_| job.gpu.syncs_memops.load(Relaxed));
    gpu.map_or(Ok(()), |gpu| gpu.device.complete_synchronous_copies())
}

/// Collective the first time: the runtime, with its GPU open and every source file's context set.
pub fn open(job: &Job, cpu_access: bool) -> Result<&Arc<Runtime>> {
    if job.rt.gpu().is_none() {
        shortcut::expect_a_gpu();
        names::install();
        job.owner.open_gpu_with(cpu_access)?;
        exit::arrange_for_gpu();
        sources::start_job();
        sync_memops_if_asked(job)?;
    }
    job.owner.open_gpu()?;
    sources::set_contexts(job.rt).map(|()| &job.owner)
}

/// Like [`open`], and teams' numbers work too. A failure ends the job.
#[inline]
pub fn open_with_numbers(call: &Call, cpu_access: bool) -> &'static Job {
    let job = call.job();
    let rt = call.wait(|| open(job, cpu_access));
    if !job.gpu.has_numbers.load(Acquire) {
        call.wait(|| enable_team_numbers(rt));
        job.gpu.has_numbers.store(true, Release);
    }
    job
}

/// For a call that one PE may make alone, once the GPU is open.
#[inline]
pub fn open_for_one(call: &Call) -> &'static Job {
    let job = call.job();
    if job.rt.gpu().is_none() {
        return open_with_numbers(call, false);
    }
    call.ok(sources::set_contexts(job.rt));
    job
}

/// The device of a job whose GPU is open.
pub fn device(job: &Job) -> &Gpu {
    &job.rt.gpu().expect("the caller has opened it").device
}

pub fn heap(job: &Job) -> Result<&RawHeap> {
    open(job, false)?;
    Ok(job.rt.heap(MemoryKind::Gpu).expect("it opens with the GPU"))
}

entries! {
    fn oxs_gpu_announce(_call: &Call) {
        ANNOUNCED.store(true, Relaxed);
        oxshmem_device::set_cuda_defaults();
    }

    fn oxs_gpu_open(flags: c_int, call: &Call) -> c_int {
        if flags & !(IF_CHOSEN | CPU_ACCESS | SYNC_MEMOPS) != 0 {
            call.fail(format_args!("flags is {flags}, which has bits of no SHMEMX_GPU_ constant"))
        }
        // A program's clean-up may come after the job has ended.
        if exit::skips_clean_up() {
            return 0;
        }
        let (job, rt) = (call.job(), call.job().rt);
        if flags & SYNC_MEMOPS != 0 {
            job.gpu.syncs_memops.store(true, Relaxed);
            call.ok(sync_memops_if_asked(job));
        }
        if flags & IF_CHOSEN != 0 && rt.gpu().is_none() && !call.wait(|| rt.gpus_are_selected()) {
            return 0;
        }
        open_with_numbers(call, flags & CPU_ACCESS != 0);
        1
    }

    fn oxs_gpu_is_open(_call: &Call) -> c_int {
        job::current().is_some_and(|job| job.rt.gpu().is_some()).into()
    }

    fn oxs_gpu_users(_call: &Call) -> c_int {
        job::current().and_then(|job| job.rt.gpu()).map_or(0, |gpu| gpu.users as c_int)
    }

    fn oxs_gpu_prepare_launch(call: &Call) {
        let job = open_for_one(call);
        call.ok(expect_launches(call, device(job)));
        job.rt.gpu().inspect(|gpu| gpu.service.expect_requests(&job.rt.proxy));
    }
}
