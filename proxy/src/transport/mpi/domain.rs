//! The calls of the MPI transport that involve the whole job: agreeing on windows,
//! making them, and the last barrier.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::thread::JoinHandle;

use oxshmem_core::segment::Segment;
use oxshmem_core::settings::{Settings, Transport as Choice};
use oxshmem_core::{Error, Result, error};
use parking_lot::Mutex;

use super::calls::{Request, call};
use super::communicator::Communicator;
use super::first_window::FirstWindow;
use super::window::{self, WindowProxy};
use super::window_thread::WindowQueue;
use super::window_trial::windows_pay;
use crate::transport::traits::{Bootstrap, Domain, Network, Pending, Registration};

pub struct MpiDomain {
    /// Gone after a clean shutdown, and leaked otherwise.
    network: Mutex<Option<Communicator>>,
    /// Whether bulk data moves through windows.
    uses_windows: bool,
    /// Whether the user asked for windows, so that doing without is an error.
    windows_required: bool,
    /// Present if it uses them, until the shutdown.
    windows: Mutex<Option<Windows>>,
}

struct Windows {
    queue: WindowQueue,
    thread: JoinHandle<()>,
    first: FirstWindow,
    by_segment: BTreeMap<u8, WindowProxy>,
}

impl Windows {
    /// Collective.
    fn start(network: &Communicator) -> Result<Self> {
        let (queue, thread) = WindowQueue::start()?;
        let first = FirstWindow::create(network, &queue)?;
        Ok(Self { queue, thread, first, by_segment: BTreeMap::new() })
    }

    /// Ends the thread, and frees the windows. Collective, when no registration is left.
    fn close(self) -> Result<()> {
        let windows =
            Vec::from_iter(self.by_segment.into_values().flat_map(WindowProxy::into_windows));
        drop(self.queue);
        // A panic on it has been reported, and has nothing to add here.
        _ = self.thread.join();
        // SAFETY: only that thread used them.
        windows.into_iter().try_for_each(|window| unsafe { window::free(window) })?;
        // SAFETY: as above.
        unsafe { self.first.free() }
    }
}

fn refusal(why: Error) -> Error {
    error!(Unavailable, "this MPI cannot make windows here ({why}): set OXSHMEM_TRANSPORT=messages")
}

impl MpiDomain {
    /// Collective.
    pub fn open(network: Communicator) -> Result<Self> {
        let setting = Settings::from_env()?.transport.unwrap_or(Choice::Auto);
        let has_cards = !network.allgather(&[has_rdma().into()])?.contains(&0);
        let windows_required = setting == Choice::Windows;
        let tries = setting == Choice::Auto && has_cards && network.size() > 1;
        let uses_windows = windows_required || tries && windows_pay(&network)?;
        let windows = Mutex::new(
            uses_windows.then(|| Windows::start(&network)).transpose().map_err(refusal)?,
        );
        Ok(Self { network: Mutex::new(Some(network)), uses_windows, windows_required, windows })
    }

    fn with_network<T>(&self, call: impl FnOnce(&Communicator) -> Result<T>) -> Result<T> {
        call(self.network.lock().as_ref().ok_or_else(|| error!(Ended, "the job has ended"))?)
    }
}

impl Domain for MpiDomain {
    fn name(&self) -> &'static str {
        if self.uses_rma() { "MPI messages and windows" } else { "MPI messages" }
    }

    fn uses_rma(&self) -> bool {
        self.uses_windows
    }

    /// With `auto`, a growth that gets no window is reached by messages, until a later one gets a
    /// window for both.
    unsafe fn register(&self, segment: &Segment) -> Result<Option<Arc<dyn Registration>>> {
        let mut windows = self.windows.lock();
        let Some(Windows { queue, by_segment, .. }) = &mut *windows else { return Ok(None) };
        let none = || WindowProxy::new(queue.clone(), !self.windows_required);
        let proxy = by_segment.entry(segment.id()).or_insert_with(none);
        // SAFETY: the caller's promise.
        match self.with_network(|network| unsafe { proxy.extend(network, segment) }) {
            Err(why) if self.windows_required => Err(refusal(why)),
            _ => Ok(Some(Arc::new(proxy.clone()))),
        }
    }

    fn on_finalize(&self, report: Box<dyn FnOnce(Error) + Send>) -> Result<()> {
        self.with_network(|network| network.on_finalize(report))
    }

    fn start_barrier(&self) -> Result<Box<dyn Pending>> {
        let barrier = self.with_network(|network| {
            // SAFETY: the communicator is live.
            Request::start(|request| unsafe { call!(MPI_Ibarrier(network.comm, request)) })
        })?;
        Ok(Box::new(barrier))
    }

    fn close(&self) {
        // Every operation is complete, so an error could do the job no harm.
        _ = self.windows.lock().take().map(Windows::close);
        self.network.lock().take();
    }
}

impl Drop for MpiDomain {
    fn drop(&mut self) {
        std::mem::forget(self.network.get_mut().take());
    }
}

/// Whether this host has a network card that can write memory by itself. MPI need not use it.
pub fn has_rdma() -> bool {
    let populated = |class| std::fs::read_dir(class).is_ok_and(|mut cards| cards.next().is_some());
    ["/sys/class/infiniband", "/sys/class/cxi"].into_iter().any(populated)
}
