//! The doorbell within a node: an abstract Unix socket, whose name stands in the PE's mailbox.

use std::os::fd::{AsFd, BorrowedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use oxshmem_core::descriptors::StandardNumbers;
use oxshmem_core::system::random_word;
use oxshmem_core::{Result, error};

use super::ring::Ring;

pub struct NodeDoorbell {
    socket: UnixDatagram,
    own: SocketAddr,
    /// The node's PEs, ascending, each with its socket's name, or 0 while it has none.
    names: Vec<(usize, &'static AtomicU64)>,
}

fn address(name: u64) -> SocketAddr {
    SocketAddr::from_abstract_name(format!("oxshmem-doorbell-{name:x}")).expect("it is short")
}

impl NodeDoorbell {
    pub fn open(me: usize, names: Vec<(usize, &'static AtomicU64)>) -> Result<Self> {
        let _reserved = StandardNumbers::reserve();
        let name = random_word()?;
        let own = address(name);
        let socket = UnixDatagram::bind_addr(&own)
            .and_then(|socket| socket.set_nonblocking(true).map(|()| socket))
            .map_err(|why| error!(System, "opening the proxy's doorbell: {why}"))?;
        names.iter().filter(|(pe, _)| *pe == me).for_each(|(_, word)| word.store(name, Relaxed));
        Ok(Self { socket, own, names })
    }

    /// Rings `pe` if it is on this node, and gives whether it is.
    pub fn ring(&self, pe: usize) -> bool {
        let Ok(index) = self.names.binary_search_by_key(&pe, |(pe, _)| *pe) else { return false };
        self.send(Ring::Message, &address(self.names[index].1.load(Relaxed)));
        true
    }

    pub fn ring_own(&self) {
        self.send(Ring::Own, &self.own);
    }

    fn send(&self, ring: Ring, to: &SocketAddr) {
        // A socket that is full has been rung already, and one that is missing has no sleeper.
        let _ = self.socket.send_to_addr(&[ring as u8], to);
    }

    /// Takes one ring. Any other makes the next sleep return at once.
    pub fn take(&self) -> Option<Ring> {
        let mut ring = [0];
        self.socket.recv(&mut ring).ok()?;
        Some(if ring == [Ring::Own as u8] { Ring::Own } else { Ring::Message })
    }
}

impl AsFd for NodeDoorbell {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}
