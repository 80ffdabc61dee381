//! Ending a job that has failed: one thread in each PE watches its neighbours, so that no wait has to.

use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::thread::JoinHandle;
use std::time::Duration;

use oxshmem_core::Result;
use oxshmem_proxy::Network;
use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd, poll};

use super::{Control, Runtime};
use crate::join::{Node, Placement};

/// How long a PE lives on after another has failed, so that one with an error of its own, as after
/// a failed allocation, can return it.
const GRACE: Duration = Duration::from_millis(200);
const PERIOD: Timespec = Timespec { tv_sec: 0, tv_nsec: 100_000_000 };

/// Decides the node's exit status; true for the first caller, who alone should say why.
pub(super) fn decide(control: &Control, status: u8) -> bool {
    let verdict = &control.header().verdict;
    verdict.compare_exchange(0, u32::from(status) + 1, Ordering::AcqRel, Ordering::Acquire).is_ok()
}

/// Ends this process at once, with the node's status.
pub(super) fn leave(control: &Control) -> ! {
    let status = control.header().verdict.load(Ordering::Acquire).checked_sub(1).unwrap_or(1);
    // SAFETY: `_exit` is safe from any thread. Exit handlers could wait for PEs that are gone.
    unsafe { libc::_exit(status as i32) }
}

/// The watching thread, stopped on drop.
pub(super) struct Monitor {
    stop: Arc<OwnedFd>,
    thread: Option<JoinHandle<()>>,
}

impl Monitor {
    pub fn start(placement: &Placement, node: Arc<Node>, control: Arc<Control>) -> Result<Self> {
        let stop = Arc::new(eventfd(0, EventfdFlags::CLOEXEC).map_err(std::io::Error::from)?);
        let (stopped, pes) = (Arc::clone(&stop), placement.node.clone());
        let builder =
            std::thread::Builder::new().name("oxshmem-monitor".into()).stack_size(256 << 10);
        let thread = builder.spawn(move || watch(&stopped, &node, &control, &pes))?;
        Ok(Self { stop, thread: Some(thread) })
    }
}

impl Drop for Monitor {
    fn drop(&mut self) {
        if rustix::io::write(&self.stop, &1u64.to_ne_bytes()).is_ok() {
            let _ = self.thread.take().map(JoinHandle::join);
        }
    }
}

fn watch(stop: &OwnedFd, node: &Node, control: &Control, pes: &[usize]) {
    let mut links: Vec<_> = node.links().collect();
    let mut pause = PERIOD;
    loop {
        let failed = control.header().verdict.load(Ordering::Acquire) != 0;
        if failed {
            links.clear();
            pause.tv_nsec = GRACE.subsec_nanos().into();
        }
        let mut fds: Vec<_> =
            links.iter().map(|(_, _, fd)| PollFd::new(fd, PollFlags::RDHUP)).collect();
        let stop = stop.as_fd();
        fds.push(PollFd::new(&stop, PollFlags::IN));
        let _ = poll(&mut fds, Some(&pause));
        match fds.iter().rposition(|fd| !fd.revents().is_empty()) {
            Some(index) if index == links.len() => return,
            Some(index) => {
                let (index, pid, _) = links.remove(index);
                if !control.status(index).finished.load(Ordering::Acquire) && decide(control, 1) {
                    eprintln!(
                        "oxshmem: PE {} (process {pid}) ended while the job still needed it",
                        pes[index]
                    );
                }
            }
            None if failed => leave(control),
            None => {}
        }
    }
}

impl Runtime {
    /// Ends the job for every other PE, and leaves this process to report and exit by itself.
    pub fn fail(&self, why: impl std::fmt::Display) {
        Network::abandon();
        self.stop_kernels();
        self.monitor.lock().take();
        if decide(&self.control, 1) && self.pes() > 1 {
            eprintln!("oxshmem: PE {} ends the job: {why}", self.me());
        }
    }

    /// Ends the job, and this process with it.
    pub fn abort(&self, why: impl std::fmt::Display) -> ! {
        if decide(&self.control, 1) {
            eprintln!("oxshmem: PE {} ends the job: {why}", self.me());
        }
        leave(&self.control)
    }

    /// Ends every PE with `status`.
    pub fn exit(&self, status: u8) -> ! {
        Network::abandon();
        decide(&self.control, status);
        std::process::exit(status.into())
    }
}
