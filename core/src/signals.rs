//! The library's dealings with signals, of which it handles none.

/// Blocks every signal but faults in the calling thread. A handler that ran there could wait for a
/// lock that the thread holds, and a program that blocks a signal expects no thread to take it.
pub fn leave_to_the_program() {
    // SAFETY: the set is filled before it is read, and only this thread's mask changes.
    unsafe {
        let mut signals = std::mem::zeroed();
        libc::sigfillset(&mut signals);
        for fault in [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE] {
            libc::sigdelset(&mut signals, fault);
        }
        libc::pthread_sigmask(libc::SIG_BLOCK, &signals, std::ptr::null_mut());
    }
}

/// What a PE sends `oxshmem run` once the job's end has been explained, so that the launcher does not
/// go on to blame whichever PE exits first. Any other process ignores this signal.
pub const EXPLAINED: i32 = libc::SIGURG;
