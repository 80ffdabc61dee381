//! The start and finalization of MPI, which happen once in a process.

use std::ffi::{c_int, c_void};
use std::ptr::null_mut;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize};

use ::mpi::ffi;
use oxshmem_core::{Result, error};
use parking_lot::Mutex;

use super::calls::{call, version};

/// The process that must finalize MPI at its exit, or 0. A forked child must not.
static OWNER: AtomicU32 = AtomicU32::new(0);
/// How many networks have not ended cleanly. While there is one, finalizing could wait for ever.
pub(super) static LIVE: AtomicUsize = AtomicUsize::new(0);
/// Set by [`abandon`].
static ABANDONED: AtomicBool = AtomicBool::new(false);
/// Set by [`leave_finalizing_to_caller`].
static CALLER_FINALIZES: AtomicBool = AtomicBool::new(false);
/// What [`before_finalize`] has been given.
static ACTIONS: Mutex<Vec<Action>> = Mutex::new(Vec::new());

type Action = Box<dyn FnOnce() + Send>;

/// Starts MPI unless it is running. Collective.
pub(super) fn initialize() -> Result<()> {
    static STARTING: Mutex<()> = Mutex::new(());
    let _alone = STARTING.lock();
    if is_finalized() {
        return Err(error!(Launch, "MPI cannot start again: call MPI_Finalize after the last job"));
    }
    // SAFETY: MPI is started at most once.
    unsafe {
        if !is_initialized() {
            call!(MPI_Init_thread(null_mut(), null_mut(), ffi::RSMPI_THREAD_MULTIPLE, &mut 0))?;
            OWNER.store(std::process::id(), SeqCst);
            libc::atexit(finalize_at_exit);
        }
    }
    Ok(())
}

/// Whether MPI has been started, by anyone, and not finalized.
pub fn is_initialized() -> bool {
    let mut started = 0;
    // SAFETY: this may be called at any time.
    unsafe { ffi::MPI_Initialized(&mut started) };
    started != 0 && !is_finalized()
}

/// Whether this library started MPI, and is the one to finalize it.
fn owns_mpi() -> bool {
    OWNER.load(SeqCst) == std::process::id()
}

/// Keeps MPI from being finalized at exit: after a failure, when the other ranks may never join in.
pub fn abandon() {
    ABANDONED.store(true, SeqCst);
}

/// For a caller that ends its job after the exit handlers have run, and then calls
/// [`finalize`].
pub fn leave_finalizing_to_caller() {
    CALLER_FINALIZES.store(true, SeqCst);
}

/// At the process's exit: finalizes an MPI that this library started, if every job ended cleanly.
pub fn finalize() {
    let clean = LIVE.load(SeqCst) == 0 && !ABANDONED.load(SeqCst);
    if clean && owns_mpi() && !is_finalized() {
        // SAFETY: we started MPI, and nothing of ours uses it any more.
        unsafe { ffi::MPI_Finalize() };
    }
}

/// MPI's name and version, without starting it.
pub fn library() -> Option<String> {
    let text = version()?;
    let words = text.split([',', '\n']).next()?.split_whitespace();
    Some(words.filter(|word| *word != "Version:").collect::<Vec<_>>().join(" "))
}

/// Has the launcher end every rank of the running MPI, if there is one, with `status`.
pub fn abort(status: i32) {
    if is_initialized() {
        // SAFETY: MPI is running.
        unsafe { ffi::MPI_Abort(ffi::RSMPI_COMM_WORLD, status) };
    }
}

/// Has `MPI_Finalize`, whoever calls it, start by calling `action`, and then those given before
/// it. This uses an attribute of `MPI_COMM_SELF`, whose destructor MPI runs while all of it
/// still works.
pub(super) fn before_finalize(action: Action) -> Result<()> {
    unsafe extern "C" fn run(_: ffi::MPI_Comm, _: c_int, _: *mut c_void, _: *mut c_void) -> c_int {
        let actions = std::mem::take(&mut *ACTIONS.lock());
        actions.into_iter().rev().for_each(|action| action());
        0
    }
    unsafe extern "C" fn no_copy(
        _: ffi::MPI_Comm,
        _: c_int,
        _: *mut c_void,
        _: *mut c_void,
        _: *mut c_void,
        copied: *mut c_int,
    ) -> c_int {
        // SAFETY: MPI gives a place for the answer.
        unsafe { *copied = 0 };
        0
    }
    let (mut actions, mut key) = (ACTIONS.lock(), 0);
    if actions.is_empty() {
        // SAFETY: a network shows that MPI is running, and `run` reads none of its arguments.
        unsafe {
            call!(MPI_Comm_create_keyval(Some(no_copy), Some(run), &mut key, null_mut()))?;
            call!(MPI_Comm_set_attr(ffi::RSMPI_COMM_SELF, key, null_mut()))?;
        }
    }
    actions.push(action);
    Ok(())
}

pub(super) fn is_finalized() -> bool {
    let mut finalized = 0;
    // SAFETY: this may be called at any time.
    unsafe { ffi::MPI_Finalized(&mut finalized) };
    finalized != 0
}

extern "C" fn finalize_at_exit() {
    if !CALLER_FINALIZES.load(SeqCst) {
        finalize();
    }
}
