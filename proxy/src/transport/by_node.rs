//! Picks the transport that reaches a PE: shared memory on this node, and the network beyond it.

use std::sync::atomic::Ordering::{Acquire, Release};

use oxshmem_core::{Result, error};

use super::doorbell::{Request, Ringer};
use super::traits::{Buffers, Transport};
use crate::host_memory;
use crate::protocol::wire::MessageHeader;

/// The transports of one PE.
pub struct Transports {
    /// The PEs of this node, ascending.
    pub node: Vec<usize>,
    pub shm: Box<dyn Transport>,
    /// Present if there are other nodes.
    pub network: Option<Box<dyn Transport>>,
    pub spare: Buffers,
    /// Present once the proxy thread runs.
    pub ringer: Option<Ringer>,
}

impl Transports {
    pub fn new(
        node: Vec<usize>,
        shm: Box<dyn Transport>,
        network: Option<Box<dyn Transport>>,
    ) -> Self {
        Self { node, shm, network, spare: Buffers::default(), ringer: None }
    }

    /// Continues the sends that are under way. Gives whether any needs another call.
    pub fn advance(&mut self) -> Result<bool> {
        let mut transports = self.network.iter_mut().chain([&mut self.shm]);
        transports.try_fold(false, |busy, transport| Ok(busy | transport.advance(&mut self.spare)?))
    }

    /// The transport that reaches `pe`, and the spare buffers.
    pub fn to(&mut self, pe: usize) -> Result<(&mut dyn Transport, &mut Buffers)> {
        let transport = match &mut self.network {
            _ if self.node.binary_search(&pe).is_ok() => &mut self.shm,
            Some(network) => network,
            None => {
                return Err(error!(Transport, "PE {pe} is on another node, and there is no MPI"));
            }
        };
        Ok((&mut **transport, &mut self.spare))
    }

    /// Sends a message. Whoever receives it sees this thread's earlier stores, so an
    /// acknowledgement means that the puts before it are visible to every PE. A transport need not
    /// promise that itself.
    pub fn send(&mut self, pe: usize, mut message: Vec<u8>) -> Result<()> {
        if self.ringer.as_ref().is_some_and(Ringer::is_polling) {
            MessageHeader::mark_polling(&mut message);
        }
        let (transport, spare) = self.to(pe)?;
        host_memory::fence(Release);
        transport.send(pe, message, spare)
    }

    /// Sends a request, and wakes its target if need be. The ring goes first, since waking takes
    /// longer than sending.
    pub fn send_request(&mut self, pe: usize, message: Vec<u8>, request: Request) -> Result<()> {
        let rung = self.ringer.as_mut().and_then(|ringer| ringer.requesting(pe, request));
        self.send(pe, message)?;
        self.ringer.iter().zip(rung).for_each(|(ringer, rung)| ringer.sent(pe, rung));
        Ok(())
    }

    /// Replaces `message` with the next from this node, if `from_node`, or else from the network.
    /// Gives its sender.
    #[inline]
    pub fn receive(&mut self, from_node: bool, message: &mut Vec<u8>) -> Result<Option<usize>> {
        let transport = if from_node { Some(&mut self.shm) } else { self.network.as_mut() };
        let sender = transport.map_or(Ok(None), |transport| transport.receive(message))?;
        // Pairs with the fence in `send`.
        Ok(sender.inspect(|_| host_memory::fence(Acquire)))
    }
}
