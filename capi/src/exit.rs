//! The end of a job: by `shmem_finalize`, by `shmem_global_exit`, or at the process's exit.

use std::ffi::{c_int, c_void};
use std::fmt::Display;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI32};

use oxshmem::sys::{Leaving, buffered_output, fail_at_exit, mpi};

use crate::call::{self, Call};
use crate::entries;
use crate::state::job::{self, Job};

/// What the program has given to `exit`.
static STATUS: AtomicI32 = AtomicI32::new(0);
/// Whether the exit handlers run for `shmem_global_exit`.
static IS_GLOBAL: AtomicBool = AtomicBool::new(false);
/// Whether the program has left it to its exit to finalize.
static ENDED_BY_EXIT: AtomicBool = AtomicBool::new(false);
/// Whether an exit handler is to end the job, before a GPU's driver ends.
static ENDS_BEFORE_GPU: AtomicBool = AtomicBool::new(false);

unsafe extern "C" {
    fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
}

/// `exit` drops its thread's variables before it calls any handler.
struct ExitBegins;

impl Drop for ExitBegins {
    fn drop(&mut self) {
        job::current().inspect(|job| std::mem::forget(job.rt.leave(Leaving::ByCall)));
        arrange_for_mpi();
    }
}

/// Has a job that has just started end at the process's exit.
pub fn arrange() {
    extern "C" fn note_status(status: c_int, _: *mut c_void) {
        STATUS.store(status, Relaxed);
    }
    thread_local!(static EXIT_BEGINS: ExitBegins = const { ExitBegins });
    // Any other thread may end long before the process does.
    if rustix::thread::gettid() == rustix::process::getpid() {
        _ = EXIT_BEGINS.try_with(|_| ());
    }
    // Naming the destructor draws it out of a static library.
    std::hint::black_box(&DESTRUCTOR);
    // SAFETY: the library is never unloaded.
    unsafe { on_exit(note_status, std::ptr::null_mut()) };
    arrange_for_mpi();
}

/// MPI must be finalized before CUDA ends, whoever started that. It waits for the job's end if the job
/// spans nodes, or has started it.
fn arrange_for_mpi() {
    let spans_nodes = job::current().is_some_and(|job| job.rt.placement.node.len() < job.rt.pes());
    let waits = || mpi::is_ours() || spans_nodes && mpi::is_initialized();
    if !ENDS_BEFORE_GPU.load(Relaxed) && waits() && mpi::cuda_is_running() {
        arrange_for_gpu();
    }
}

/// Has the job and its MPI end at exit before a GPU's driver does. That has been started, and so has
/// registered its own exit handlers, which run before any destructor.
pub fn arrange_for_gpu() {
    extern "C" fn handler(status: c_int, _: *mut c_void) {
        end_job(status);
        crate::mpi::end_linked(status);
        mpi::finalize_unless_shared();
    }
    ENDS_BEFORE_GPU.store(true, Relaxed);
    // SAFETY: the library is never unloaded.
    unsafe { on_exit(handler, std::ptr::null_mut()) };
}

/// This is a destructor and no exit handler, since the program's own handlers and destructors may
/// still use the job, whenever they were registered.
#[used]
#[unsafe(link_section = ".fini_array.00101")]
static DESTRUCTOR: extern "C" fn() = {
    extern "C" fn destruct() {
        end_job(STATUS.load(Relaxed));
        crate::mpi::end_linked(STATUS.load(Relaxed));
        mpi::finalize();
    }
    destruct
};

/// Programs that use `start_pes` never finalize, and neither do many others. One that fails must not
/// wait, so its exit ends the job.
fn end_job(status: c_int) {
    let Some(job) = job::current() else { return };
    if IS_GLOBAL.load(Relaxed) {
        job.rt.exit(status as _)
    }
    if status == 0 && !job.rt.has_ended() {
        ENDED_BY_EXIT.store(true, Relaxed);
        match close(job, "exit") {
            // Other threads may still read the heap.
            Some(closed) => job::keep(closed),
            None => job.rt.exit(1),
        }
    }
}

/// Whether the job has ended in a way that the program's clean-up need not expect: by a failure, by
/// `shmem_global_exit`, or at exit. Its calls that free and synchronize then do nothing.
#[inline(always)]
pub fn skips_clean_up() -> bool {
    job::current().map_or_else(|| ENDED_BY_EXIT.load(Relaxed), |job| job.rt.has_ended())
}

/// Gives `None` if the job has failed, and the reason has been printed. The program then goes on, since
/// it may have an error of its own to report.
pub fn close(job: &Job, name: &str) -> Option<Box<Job>> {
    // A neighbour that fails later ends this process, and would take its output along.
    buffered_output::flush_standard();
    // SAFETY: a program makes no call beside its last shmem_finalize or its exit.
    match unsafe { job.close() } {
        Ok(closed) => {
            crate::mpi::job_ended();
            arrange_for_mpi();
            return Some(closed);
        }
        Err(_) if job.rt.pes() > 1 && job.rt.has_failed() => fail_at_exit(),
        Err(error) => call::fail(name, error),
    }
    None
}

/// Fails the job, and lets the program go on for a moment, with its clean-up skipped.
#[cold]
pub fn soon(job: &Job, call: &Call, why: impl Display) {
    buffered_output::flush_standard();
    job.rt.abandon_and_fail_soon(format_args!("{}: {why}", call.name()));
}

entries! {
    fn oxs_global_exit(status: c_int, call: &Call) -> ! {
        let job = call.job();
        if IS_GLOBAL.swap(true, Relaxed) {
            job.rt.exit(status as _)
        }
        // First, in case a handler outlasts the launcher's patience.
        buffered_output::flush_standard();
        job.rt.announce_exit(status as _);
        // SAFETY: only one thread gets here, and the specification asks for a normal termination.
        unsafe { libc::exit(status) }
    }
}
