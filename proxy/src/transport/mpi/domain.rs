//! The calls of the MPI transport that involve the whole job: agreeing on windows,
//! making them, and the last barrier.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use oxshmem_core::segment::Segment;
use oxshmem_core::settings::{Settings, Transport as Choice};
use oxshmem_core::{Error, Result, error};
use parking_lot::Mutex;

use super::calls::{Request, call};
use super::communicator::Communicator;
use super::window::WindowProxy;
use crate::transport::traits::{Bootstrap, Domain, Network, Pending, Registration};

pub struct MpiDomain {
    /// Gone after a clean shutdown, and leaked otherwise.
    network: Mutex<Option<Communicator>>,
    /// Whether bulk data moves through windows. Cleared if MPI fails to make them.
    windows: AtomicBool,
    /// Whether the user asked for windows, so that doing without is an error.
    windows_required: bool,
}

impl MpiDomain {
    /// Collective.
    pub fn open(network: Communicator) -> Result<Self> {
        let setting = Settings::from_env()?.transport.unwrap_or(Choice::Auto);
        let rdma = network.allgather(&[has_rdma().into()])?.iter().all(|has| *has == 1);
        let windows_required = setting == Choice::Windows;
        let windows = AtomicBool::new(windows_required || setting == Choice::Auto && rdma);
        Ok(Self { network: Mutex::new(Some(network)), windows, windows_required })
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
        self.windows.load(Relaxed)
    }

    unsafe fn register(&self, segment: &Segment) -> Result<Option<Arc<dyn Registration>>> {
        // SAFETY: the caller's promise.
        match self.with_network(|network| unsafe { WindowProxy::create(network, segment) }) {
            Ok(pool) => Ok(Some(Arc::new(pool))),
            Err(why) if self.windows_required => Err(error!(
                Unavailable,
                "OXSHMEM_TRANSPORT=windows, but this MPI cannot make them here ({why}): unset it"
            )),
            Err(_) => {
                self.windows.store(false, Relaxed);
                Ok(None)
            }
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
        self.network.lock().take();
    }
}

impl Drop for MpiDomain {
    fn drop(&mut self) {
        std::mem::forget(self.network.get_mut().take());
    }
}

/// Whether this host has a network card that can write memory by itself. Without one, MPI makes
/// windows out of messages, which is slower than sending them ourselves.
pub fn has_rdma() -> bool {
    let populated = |class| std::fs::read_dir(class).is_ok_and(|mut cards| cards.next().is_some());
    ["/sys/class/infiniband", "/sys/class/cxi"].into_iter().any(populated)
}
