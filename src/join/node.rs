//! Passing handles among the PEs of a node, through its leader.

use std::time::Duration;

use oxshmem_core::Result;
use oxshmem_core::backing::Handle;

use super::placement::Placement;
use super::rendezvous::{connect, socket_error};
use super::socket::Socket;

/// This PE's connections within its node.
#[derive(Debug)]
pub struct Node {
    /// In the leader, one for each other PE; elsewhere, the one to the leader.
    sockets: Vec<Socket>,
    rank: usize,
    size: usize,
}

impl Node {
    pub(super) fn connect(placement: &Placement, timeout: Duration) -> Result<Self> {
        Ok(Self {
            sockets: connect(placement, timeout)?,
            rank: placement.node_rank(),
            size: placement.node.len(),
        })
    }

    /// Gives every PE of the node the handle that the leader makes.
    pub fn broadcast(&self, make: impl FnOnce() -> Result<Handle>) -> Result<Handle> {
        if self.rank != 0 {
            return self.sockets[0].receive().map_err(socket_error);
        }
        let handle = make()?;
        self.sockets.iter().try_for_each(|socket| socket.send(&handle)).map_err(socket_error)?;
        Ok(handle)
    }

    /// Shows `mine` to every other PE of the node, and calls `each` with the index and handle of
    /// each of them. It goes on to the end after an error, so that no PE is left waiting, and holds
    /// one descriptor at a time.
    pub fn exchange(
        &self,
        mine: &Handle,
        mut each: impl FnMut(usize, Handle) -> Result<()>,
    ) -> Result<()> {
        let mut outcome = Ok(());
        let mut note = |result: Result<()>| {
            if outcome.is_ok() {
                outcome = result;
            }
        };
        let nothing = Handle::default();
        if self.rank == 0 {
            self.sockets.iter().for_each(|socket| note(socket.send(mine).map_err(socket_error)));
        } else {
            note(self.sockets[0].send(mine).map_err(socket_error));
        }
        for owner in (0..self.size).filter(|owner| *owner != self.rank) {
            let from = if self.rank == 0 { owner - 1 } else { 0 };
            let handle = self.sockets[from].receive().map_err(socket_error);
            for (_, socket) in self.sockets.iter().enumerate().filter(|(to, _)| *to != from) {
                note(socket.send(handle.as_ref().unwrap_or(&nothing)).map_err(socket_error));
            }
            note(handle.and_then(|handle| each(owner, handle)));
        }
        outcome
    }
}
