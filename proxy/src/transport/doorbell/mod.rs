//! Wakes a proxy thread that sleeps.
//!
//! Neither MPI nor shared memory has a way to sleep until a message comes. So the thread sleeps on
//! datagram sockets, and a sender *rings* it with a datagram: over a Unix socket within the node
//! (`node.rs`), and over UDP beyond it (`network.rs`). `policy.rs` decides when. A ring carries no
//! message and may be lost, so the thread has a timer too.

mod network;
mod node;
mod policy;
mod ring;

use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicU64};
use std::time::{Duration, Instant};

pub use network::NetworkDoorbell;
use node::NodeDoorbell;
use oxshmem_core::Result;
use policy::Policy;
pub use policy::Request;
pub use ring::Ring;
use rustix::event::{PollFd, PollFlags, poll};

/// How soon the proxy thread finds a message that no ring announces.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ThreadState {
    Spins,
    SleepsBriefly,
    SleepsLong,
}

/// The program counts as polling once its own polls have found so many requests in a row.
const FOUND_IN_A_ROW: u8 = 3;
/// If a message leaves this long after its ring, the target may have gone back to sleep.
const SLOW_SEND: Duration = Duration::from_micros(40);

/// One PE's sockets, on which its proxy thread sleeps and from which it rings others.
pub struct Doorbell {
    node: NodeDoorbell,
    network: Option<NetworkDoorbell>,
    /// A [`ThreadState`].
    thread: AtomicU8,
}

impl Doorbell {
    /// `names` has each PE of the node, ascending, with the shared word for its socket's name.
    pub fn open(
        me: usize,
        names: Vec<(usize, &'static AtomicU64)>,
        network: Option<NetworkDoorbell>,
    ) -> Result<Self> {
        let thread = AtomicU8::new(ThreadState::SleepsBriefly as u8);
        Ok(Self { node: NodeDoorbell::open(me, names)?, network, thread })
    }

    pub fn set_thread_state(&self, state: ThreadState) {
        self.thread.store(state as u8, Relaxed);
    }

    pub fn thread_is(&self, state: ThreadState) -> bool {
        self.thread.load(Relaxed) == state as u8
    }

    /// Wakes this PE's own thread.
    pub fn ring_own(&self) {
        self.node.ring_own();
    }

    fn ring(&self, pe: usize, ring: Ring) {
        if !self.node.ring(pe) {
            self.network.iter().for_each(|network| network.ring(pe, ring));
        }
    }

    /// Whether other PEs' rings get here. A firewall may drop them.
    pub fn is_reachable(&self) -> bool {
        self.network.as_ref().is_none_or(NetworkDoorbell::has_rung)
    }

    /// Sleeps until a ring or the timeout, and gives the ring that asks for the most.
    pub fn sleep(&self, timeout: Duration) -> Option<Ring> {
        let node = self.node.as_fd();
        let network = self.network.as_ref().map_or(node, AsFd::as_fd);
        let mut sockets = [node, network].map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN));
        let count = 1 + usize::from(self.network.is_some());
        // Unit tests take the long timer away, so that a missing ring fails them.
        let timeout =
            Some(timeout).filter(|_| !cfg!(test) || !self.thread_is(ThreadState::SleepsLong));
        // An interrupted sleep is only a short one.
        let _ = poll(&mut sockets[..count], timeout.and_then(|time| time.try_into().ok()).as_ref());
        let [from_node, from_network] = sockets.map(|socket| !socket.revents().is_empty());
        let network = self.network.as_ref().filter(|_| from_network);
        from_node.then(|| self.node.take()).flatten().max(network.and_then(NetworkDoorbell::take))
    }
}

/// The sender's side: rings the PEs that the [`Policy`] picks.
pub struct Ringer {
    doorbell: Arc<Doorbell>,
    policy: Policy,
    /// How many requests in a row the program's polls have found, and not the proxy thread's.
    pub found_by_program: u8,
}

impl Ringer {
    pub fn new(doorbell: Arc<Doorbell>, pes: usize) -> Self {
        Self { doorbell, policy: Policy::new(pes, Instant::now()), found_by_program: 0 }
    }

    /// Whether to tell other PEs that they need not ring this one.
    pub fn is_polling(&self) -> bool {
        // The program may stop at any moment, and then the thread's timer must be short.
        self.doorbell.thread_is(ThreadState::Spins)
            || self.doorbell.thread_is(ThreadState::SleepsBriefly)
                && self.found_by_program >= FOUND_IN_A_ROW
    }

    /// A request is about to be sent to `pe`. Gives when it rang, if it did.
    pub fn requesting(&mut self, pe: usize, request: Request) -> Option<Instant> {
        let now = Instant::now();
        self.policy.requested(pe, request, now).then(|| {
            self.doorbell.ring(pe, Ring::Message);
            now
        })
    }

    /// The request for which `pe` was `rung` has been sent.
    pub fn sent(&self, pe: usize, rung: Instant) {
        if rung.elapsed() > SLOW_SEND {
            self.doorbell.ring(pe, Ring::Message);
        }
    }

    /// A message has come from `pe`. It says whether that PE is polling.
    pub fn heard(&mut self, pe: usize, is_polling: bool, is_reply: bool) {
        self.policy.heard(pe, is_polling, is_reply);
    }

    /// At the start of a poll that is to ring nobody.
    pub fn begin_poll(&mut self, now: Instant) {
        self.policy.now = now;
    }

    /// At the start of any other poll: rings the PEs whose replies are overdue.
    #[inline]
    pub fn ring_overdue(&mut self, now: Instant) {
        self.policy.overdue(now, |pe| self.doorbell.ring(pe, Ring::Message));
    }

    /// A transfer by RMA needs `pe` to poll.
    pub fn keep_polling(&mut self, pe: usize) {
        if self.policy.needs_polling(pe) {
            self.doorbell.ring(pe, Ring::Rma);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ring_within_the_node_wakes_its_target_alone() {
        static NAMES: [AtomicU64; 2] = [const { AtomicU64::new(0) }; 2];
        let open = |me| Doorbell::open(me, vec![(4, &NAMES[0]), (6, &NAMES[1])], None).unwrap();
        let [first, second] = [4, 6].map(open);
        first.ring(6, Ring::Message);
        second.ring_own();
        let rings = [&first, &second, &second, &second].map(|pe| pe.sleep(Duration::ZERO));
        assert_eq!(rings, [None, Some(Ring::Message), Some(Ring::Own), None]);
    }
}
