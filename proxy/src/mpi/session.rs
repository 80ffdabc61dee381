//! A proxy's use of its network: the thread level, the choice of transport, and the end.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use ::mpi::ffi;
use oxshmem_core::segment::Segment;
use oxshmem_core::settings::{Settings, Transport};
use oxshmem_core::{Result, error};
use parking_lot::Mutex;

use super::messages::Messages;
use super::{Access, Network, Request, WindowProxy, call};
use crate::link::Link;

pub struct Session {
    /// Gone after a clean shutdown, and leaked otherwise.
    network: Mutex<Option<Network>>,
    windows: AtomicBool,
    /// Whether the user asked for windows, so that doing without is an error.
    insist: bool,
}

impl Session {
    /// Collective.
    pub fn open(network: Network) -> Result<(Self, Box<dyn Link>)> {
        let mut level = 0;
        // SAFETY: a network shows that MPI is running.
        let threaded = unsafe {
            call!(MPI_Query_thread(&mut level))?;
            level >= ffi::RSMPI_THREAD_MULTIPLE
        };
        let wish = Settings::from_env()?.transport.unwrap_or(Transport::Auto);
        let ranks = network.allgather(&[threaded.into(), wish as u8, has_rdma().into()])?;
        let all = |field: usize, value: u8| ranks.chunks(3).all(|rank| rank[field] == value);
        if !all(0, 1) {
            return Err(error!(
                Launch,
                "PEs on other nodes are served by a thread, which needs MPI_THREAD_MULTIPLE: start MPI \
                 with MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &provided), or in Rust with \
                 mpi::initialize_with_threading(mpi::Threading::Multiple)"
            ));
        }
        if !all(1, wish as u8) {
            return Err(error!(Setting, "OXSHMEM_TRANSPORT must be the same on every PE"));
        }
        if !all(2, 1) {
            super::farewell::arrange(&network)?;
        }
        let insist = wish == Transport::Windows;
        let link = Box::new(Messages::new(network.comm)?);
        let windows = AtomicBool::new(insist || wish == Transport::Auto && all(2, 1));
        Ok((Self { network: Mutex::new(Some(network)), windows, insist }, link))
    }

    fn with_network<T>(&self, call: impl FnOnce(&Network) -> Result<T>) -> Result<T> {
        call(self.network.lock().as_ref().ok_or_else(|| error!(Ended, "the job has ended"))?)
    }

    pub fn wants_windows(&self) -> bool {
        self.windows.load(Relaxed)
    }

    /// Windows over what is backed of `segment`, or `None` on every PE if any cannot make them.
    /// Collective.
    ///
    /// # Safety
    /// The segment stays mapped until they are freed.
    pub unsafe fn windows(&self, segment: &Segment) -> Result<Option<WindowProxy>> {
        // SAFETY: the caller's promise.
        match self.with_network(|network| unsafe { WindowProxy::create(network, segment) }) {
            Ok(pool) => Ok(Some(pool)),
            Err(why) if self.insist => Err(error!(
                Unavailable,
                "OXSHMEM_TRANSPORT=windows, but this MPI cannot make them here ({why}): unset it"
            )),
            Err(_) => {
                self.windows.store(false, Relaxed);
                Ok(None)
            }
        }
    }

    /// Has `MPI_Finalize` start by calling `action`.
    pub fn before_finalize(&self, action: impl FnOnce() + Send + 'static) -> Result<()> {
        self.with_network(|network| network.before_finalize(Box::new(action)))
    }

    /// Enters a barrier that does not block.
    pub fn barrier(&self) -> Result<Access> {
        self.with_network(|network| {
            // SAFETY: the communicator is live.
            Request::start(|request| unsafe { call!(MPI_Ibarrier(network.comm, request)) })
        })
        .map(Access::from)
    }

    pub fn close(&self) {
        self.network.lock().take();
    }
}

impl Drop for Session {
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
