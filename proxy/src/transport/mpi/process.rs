//! The start and finalization of MPI, which happen once in a process.

use std::ffi::c_int;
use std::ptr::null_mut;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize};

use libloading::os::unix::{Library, RTLD_LAZY};
use oxshmem_core::{Result, error};
use oxshmem_mpi::Table;
use parking_lot::Mutex;

use super::calls::{call, version};
use super::library::{if_present, load, table};

/// The process that must finalize MPI at its exit, or 0. A forked child must not.
static OWNER: AtomicU32 = AtomicU32::new(0);
/// How many communicators have not been freed. While there is one, finalizing could wait for ever.
static USERS: AtomicUsize = AtomicUsize::new(0);
/// Set by [`abandon`].
static ABANDONED: AtomicBool = AtomicBool::new(false);
/// Set by [`leave_finalizing_to_caller`].
static CALLER_FINALIZES: AtomicBool = AtomicBool::new(false);
/// Set by [`share_with_program`].
static SHARED: AtomicBool = AtomicBool::new(false);
/// What [`before_finalize`] has been given.
static ACTIONS: Mutex<Vec<Action>> = Mutex::new(Vec::new());

type Action = Box<dyn FnOnce() + Send>;

/// Loads MPI, and starts it unless it is running. Collective.
pub(super) fn initialize() -> Result<()> {
    extern "C" fn at_exit() {
        if !CALLER_FINALIZES.load(SeqCst) {
            finalize();
        }
    }
    thread_local!(static EXIT_BEGINS: ExitBegins = const { ExitBegins });
    static STARTING: Mutex<()> = Mutex::new(());
    let _alone = STARTING.lock();
    let level = load()?.thread_multiple;
    if is_finalized() {
        return Err(error!(Launch, "MPI cannot start again: call MPI_Finalize after the last job"));
    }
    // SAFETY: MPI is started at most once.
    unsafe {
        if !is_initialized() {
            call!(MPI_Init_thread(null_mut(), null_mut(), level, &mut 0))?;
            OWNER.store(std::process::id(), SeqCst);
            libc::atexit(at_exit);
            _ = EXIT_BEGINS.try_with(|_| ());
        }
    }
    Ok(())
}

fn ask(question: fn(&Table) -> unsafe extern "C" fn(*mut c_int) -> c_int) -> bool {
    let mut answer = 0;
    // SAFETY: both questions may be asked at any time.
    if_present().map(|table| unsafe { question(table)(&mut answer) });
    answer != 0
}

/// Whether MPI has been started, by anyone, and not finalized.
pub fn is_initialized() -> bool {
    ask(|table| table.MPI_Initialized) && !is_finalized()
}

pub(super) fn is_finalized() -> bool {
    ask(|table| table.MPI_Finalized)
}

/// This process's rank in `MPI_COMM_WORLD`, and its size, if MPI is running.
pub fn rank_and_size() -> Option<(usize, usize)> {
    let (world, mut rank, mut size) = (is_initialized().then(table)?.comm_world, 0, 0);
    // SAFETY: MPI is running.
    unsafe { call!(MPI_Comm_rank(world, &mut rank)).and(call!(MPI_Comm_size(world, &mut size))) }
        .ok()?;
    Some((rank as usize, size as usize))
}

/// Keeps MPI from being finalized at exit, after a failure: the other ranks may never join in.
pub fn abandon() {
    ABANDONED.store(true, SeqCst);
}

/// For a caller that ends its job after the exit handlers have run, and then calls [`finalize`].
pub fn leave_finalizing_to_caller() {
    CALLER_FINALIZES.store(true, SeqCst);
}

/// The program has begun to use the MPI that this library started, and so its exit handlers may.
pub fn share_with_program() {
    SHARED.store(true, SeqCst);
}

/// Whether this library has started MPI in this process, and it is still running.
pub fn is_ours() -> bool {
    OWNER.load(SeqCst) == std::process::id() && !is_finalized()
}

/// [`finalize`], for an exit handler that may come before the program's own.
pub fn finalize_unless_shared() {
    if !SHARED.load(SeqCst) {
        finalize();
    }
}

/// At the process's exit: finalizes an MPI that this library started, if every job ended cleanly.
pub fn finalize() {
    let clean = USERS.load(SeqCst) == 0 && !ABANDONED.load(SeqCst);
    if clean && is_ours() {
        // SAFETY: we started MPI, and nothing of ours uses it any more.
        _ = unsafe { call!(MPI_Finalize()) };
    }
}

/// Counts a new communicator.
pub(super) fn add_user() {
    USERS.fetch_add(1, SeqCst);
}

/// Counts a communicator that has been freed.
pub(super) fn remove_user() {
    if USERS.fetch_sub(1, SeqCst) == 1 {
        finalize_before_cuda_ends();
    }
}

/// A CUDA-aware MPI calls CUDA as it is finalized, and CUDA ends in an exit handler of its own.
/// Handlers run newest first, so one that is registered now comes before it, even during the exit.
fn finalize_before_cuda_ends() {
    extern "C" fn handler() {
        finalize_unless_shared();
    }
    if !CALLER_FINALIZES.load(SeqCst) && is_ours() && cuda_is_running() {
        // SAFETY: the library is never unloaded.
        unsafe { libc::atexit(handler) };
    }
}

/// `exit` drops its thread's variables before it calls any handler, so this sees a CUDA that was started
/// after the last job.
struct ExitBegins;

impl Drop for ExitBegins {
    fn drop(&mut self) {
        finalize_before_cuda_ends();
    }
}

/// Whether anything in this process has started CUDA: the program, MPI or this library.
pub fn cuda_is_running() -> bool {
    // SAFETY: nothing is loaded. The call has this signature, and does not start the driver.
    unsafe {
        Library::open(Some("libcuda.so.1"), libc::RTLD_NOLOAD | RTLD_LAZY).is_ok_and(|driver| {
            let count =
                driver.get::<unsafe extern "C" fn(*mut c_int) -> c_int>(b"cuDeviceGetCount");
            count.is_ok_and(|count| count(&mut 0) == 0)
        })
    }
}

/// The name and version of the MPI that a job would use, which this loads and does not start.
pub fn library() -> Option<String> {
    let text = load().ok().and_then(|_| version())?;
    let words = text.split([',', '\n']).next()?.split_whitespace();
    Some(words.filter(|word| *word != "Version:").collect::<Vec<_>>().join(" "))
}

/// Has the launcher end every rank of the running MPI, if there is one, with `status`.
pub fn abort(status: i32) {
    if is_initialized() {
        // SAFETY: MPI is running.
        _ = unsafe { call!(MPI_Abort(table().comm_world, status)) };
    }
}

/// Has `MPI_Finalize`, whoever calls it, start by calling `action`, and then those given before it.
/// MPI is running.
pub(super) fn before_finalize(action: Action) -> Result<()> {
    extern "C" fn run() {
        let actions = std::mem::take(&mut *ACTIONS.lock());
        actions.into_iter().rev().for_each(|action| action());
    }
    let mut actions = ACTIONS.lock();
    if actions.is_empty() {
        // SAFETY: MPI is running.
        unsafe { call!(before_finalize(run)) }?;
    }
    actions.push(action);
    Ok(())
}
