//! The thread that makes every put and get on MPI's windows.
//!
//! Only `MPI_Win_flush` shows that a put has arrived, and it blocks: where MPI makes windows out of
//! messages, until the target polls. Meanwhile MPI may hold a lock that other calls on the window need.
//! So the engine makes none of these calls. It queues them here, and goes on serving.

use std::ffi::c_int;
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, OnceLock};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use oxshmem_core::{Result, error};
use oxshmem_mpi::Win;
use parking_lot::Mutex;

use super::calls::{byte, call};
use crate::protocol::wire::FRAGMENT_BYTES;
use crate::transport::traits::Pending;

/// A put or a get within one window.
pub struct Access {
    pub is_put: bool,
    pub window: Win,
    pub rank: c_int,
    pub offset: usize,
    pub local: *mut u8,
    pub len: usize,
}

// SAFETY: whoever queues it keeps its memory valid, and the thread level is `MPI_THREAD_MULTIPLE`.
unsafe impl Send for Access {}

/// Accesses that complete together, and the place for their outcome.
type Task = (Vec<Access>, Arc<OnceLock<Result<()>>>);

/// The way to the thread, which ends when the last of these is dropped.
#[derive(Clone)]
pub struct WindowQueue {
    tasks: Sender<Task>,
    busy_since: Arc<Mutex<Option<Instant>>>,
}

impl WindowQueue {
    /// Starts the thread.
    pub fn start() -> Result<(Self, JoinHandle<()>)> {
        let ((tasks, queued), busy_since) = (mpsc::channel(), Arc::default());
        let queue = Self { tasks, busy_since: Arc::clone(&busy_since) };
        let builder = std::thread::Builder::new().name("oxshmem-windows".into());
        let thread = builder.spawn(move || serve(&queued, &busy_since));
        Ok((queue, thread.map_err(|why| error!(System, "starting the windows' thread: {why}"))?))
    }

    /// Queues `accesses`. They are done when complete at both ends.
    ///
    /// # Safety
    /// Their windows and their local memory are valid until then, and they lie within the windows.
    pub unsafe fn push(&self, accesses: Vec<Access>) -> Result<Box<dyn Pending>> {
        let outcome = Arc::default();
        let sent = self.tasks.send((accesses, Arc::clone(&outcome)));
        sent.map_err(|_| error!(Transport, "the windows' thread has ended"))?;
        Ok(Box::new(Outcome(outcome)))
    }

    /// How long the thread has been in its current calls to MPI.
    pub fn busy_for(&self) -> Duration {
        self.busy_since.lock().map_or(Duration::ZERO, |since| since.elapsed())
    }
}

struct Outcome(Arc<OnceLock<Result<()>>>);

impl Pending for Outcome {
    fn is_done(&mut self) -> Result<bool> {
        Ok(self.0.get().cloned().transpose()?.is_some())
    }
}

fn serve(queued: &Receiver<Task>, busy_since: &Mutex<Option<Instant>>) {
    oxshmem_core::signals::block_in_this_thread();
    let bytes = |(accesses, _): &Task| accesses.iter().map(|access| access.len).sum::<usize>();
    while let Ok(first) = queued.recv() {
        // Short tasks share a flush. A long one goes alone, so that the engine can queue another while
        // the next is under way.
        let (mut total, mut batch) = (bytes(&first), vec![first]);
        while total < FRAGMENT_BYTES
            && let Ok(task) = queued.try_recv()
        {
            total += bytes(&task);
            batch.push(task);
        }
        *busy_since.lock() = Some(Instant::now());
        // SAFETY: `push` was promised this.
        let result = unsafe { complete(batch.iter().flat_map(|(accesses, _)| accesses)) };
        *busy_since.lock() = None;
        batch.into_iter().for_each(|(_, outcome)| _ = outcome.set(result.clone()));
    }
}

/// Makes the accesses on the calling thread, and waits for them.
///
/// # Safety
/// As for [`WindowQueue::push`].
pub unsafe fn complete<'a>(accesses: impl IntoIterator<Item = &'a Access>) -> Result<()> {
    let mut targets = Vec::new();
    for &Access { is_put, window, rank, offset, local, len } in accesses {
        let (local, at, count) = (local.cast(), offset as isize, len as c_int);
        // SAFETY: the caller's promise.
        unsafe {
            if is_put {
                call!(MPI_Put(local, count, byte(), rank, at, count, byte(), window))
            } else {
                call!(MPI_Get(local, count, byte(), rank, at, count, byte(), window))
            }
        }?;
        if !targets.contains(&(rank, window)) {
            targets.push((rank, window));
        }
    }
    // SAFETY: the caller's promise.
    targets.into_iter().try_for_each(|(rank, window)| unsafe { call!(MPI_Win_flush(rank, window)) })
}
