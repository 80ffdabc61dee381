//! Keeps Open MPI 5 on UCX over TCP from crashing when two PEs first put to each other.
//!
//! Open MPI gives the first window that a process uses the UCX worker which also receives for all
//! windows. When that worker first addresses a peer, UCX takes over the connection that the peer has
//! made, and loses its place in a put that is half received there. Later windows get workers of their own.
//! So a window of one word is used first, and then never again.

use std::mem::ManuallyDrop;
use std::sync::atomic::AtomicU64;

use oxshmem_core::Result;
use oxshmem_mpi::Win;

use super::communicator::Communicator;
use super::window;
use super::window_thread::{Access, WindowQueue};
use crate::transport::traits::Bootstrap;

/// Dropping it leaks it.
pub struct FirstWindow {
    window: Win,
    /// The window's word, and a place to read it to.
    words: ManuallyDrop<Vec<AtomicU64>>,
}

impl FirstWindow {
    /// Collective, before the windows' thread has done anything.
    pub fn create(network: &Communicator, queue: &WindowQueue) -> Result<Self> {
        let words = ManuallyDrop::new(vec![AtomicU64::new(0), AtomicU64::new(0)]);
        let ([word, local], rank) =
            ([0, 1].map(|at| words[at].as_ptr().cast()), network.rank() as _);
        // SAFETY: both words are kept until the window is freed.
        let (window, mut get) = unsafe {
            let window = window::create(network, word, 8)?;
            let access = Access { is_put: false, window, rank, offset: 0, local, len: 8 };
            (window, queue.push(vec![access])?)
        };
        while !get.is_done()? {
            std::thread::yield_now();
        }
        Ok(Self { window, words })
    }

    /// Collective.
    ///
    /// # Safety
    /// The windows' thread has ended.
    pub unsafe fn free(self) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { window::free(self.window) }.map(|()| drop(ManuallyDrop::into_inner(self.words)))
    }
}
