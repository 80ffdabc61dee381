//! The state that the transport, the domain and the registrations share, and the transport itself.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use oxshmem_core::{Result, error};
use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};

use super::fragments::Fragments;
use super::packets::{Kind, Packet, Packets};
use super::queue::Task;
use crate::transport::traits::{Buffers, Envelope, Pending, Transport};

/// This PE's endpoint, and all that is under way on it.
pub struct Link {
    pub packets: Packets,
    fragments: Fragments,
    /// By PE, the bytes that it has sent for all-gathers, and that none has taken yet.
    pub gathered: BTreeMap<usize, Vec<u8>>,
    /// Messages that arrived during an all-gather, each with its sender.
    held: VecDeque<(usize, Vec<u8>)>,
    /// The last barrier is over, so nothing that is unfinished matters.
    pub is_ending: bool,
}

// SAFETY: with `FI_THREAD_DOMAIN` any thread may call libfabric, one at a time, and the pointers are to
// memory that callers keep valid until a task is done.
unsafe impl Send for Link {}

impl Link {
    /// Polls, and handles the transport's own packets up to the next message. If there is one, it
    /// replaces `message`, and this gives its sender.
    fn receive(&mut self, message: &mut Vec<u8>) -> Result<Option<usize>> {
        self.packets.poll()?;
        while let Some(Packet { from, kind, bytes }) = self.packets.receive()? {
            match kind {
                Kind::Message => {
                    self.packets.recycle(std::mem::replace(message, bytes));
                    return Ok(Some(from));
                }
                Kind::Gather => self.gathered.entry(from).or_default().extend_from_slice(&bytes),
                _ => self.fragments.handle(&mut self.packets, from, kind, &bytes)?,
            }
            self.packets.recycle(bytes);
        }
        Ok(None)
    }

    /// Makes progress outside the engine, and keeps that one's messages for it. They must not hold up
    /// the packets behind them, since the engine may not have started yet.
    pub fn poll_alone(&mut self) -> Result<()> {
        let mut message = Vec::new();
        while let Some(from) = self.receive(&mut message)? {
            self.held.push_back((from, std::mem::take(&mut message)));
        }
        self.packets.queue.retry();
        Ok(())
    }

    /// Gives the engine the buffers of finished sends, but for a few that the transport's own need.
    fn give_back(&mut self, spare: &mut Buffers) {
        const KEPT: usize = 8;
        let finished = &mut self.packets.queue.spare;
        if finished.len() > KEPT {
            finished.drain(KEPT..).for_each(|buffer| spare.give(buffer));
        }
    }
}

/// The link behind its lock, until it is closed.
#[derive(Clone)]
pub struct SharedLink(Arc<Mutex<Option<Link>>>);

impl SharedLink {
    pub fn new(packets: Packets) -> Self {
        let (fragments, gathered, held) = Default::default();
        let link = Link { packets, fragments, gathered, held, is_ending: false };
        Self(Arc::new(Mutex::new(Some(link))))
    }

    pub fn lock(&self) -> Result<MappedMutexGuard<'_, Link>> {
        MutexGuard::try_map(self.0.lock(), Option::as_mut)
            .map_err(|_| error!(Ended, "the job has ended"))
    }

    pub fn pending(&self, task: Task) -> Box<dyn Pending> {
        Box::new(PendingTask(self.clone(), task))
    }
}

struct PendingTask(SharedLink, Task);

impl Pending for PendingTask {
    fn is_done(&mut self) -> Result<bool> {
        Ok(self.0.lock()?.packets.queue.finish(self.1))
    }
}

impl Transport for SharedLink {
    fn send(&mut self, pe: usize, message: Vec<u8>, spare: &mut Buffers) -> Result<()> {
        let mut link = self.lock()?;
        link.packets.send(pe, Kind::Message, message);
        // A socket has usually taken it already. Until that is known, its sender would wake the proxy thread.
        let queue = &mut link.packets.queue;
        if queue.is_busy() && queue.endpoint.offer.uses_sockets() {
            queue.poll()?;
        }
        link.give_back(spare);
        Ok(())
    }

    fn has_costly_messages(&self) -> bool {
        self.lock().is_ok_and(|link| link.packets.queue.endpoint.offer.uses_sockets())
    }

    fn receive(&mut self, message: &mut Vec<u8>) -> Result<Option<usize>> {
        let mut link = self.lock()?;
        let Some((from, held)) = link.held.pop_front() else { return link.receive(message) };
        *message = held;
        Ok(Some(from))
    }

    fn advance(&mut self, spare: &mut Buffers) -> Result<bool> {
        let mut link = self.lock()?;
        link.packets.queue.retry();
        link.give_back(spare);
        Ok(link.packets.queue.is_busy() && !link.is_ending)
    }

    unsafe fn start_send(
        &mut self,
        to: Envelope,
        from: *mut u8,
        len: usize,
        synchronous: bool,
    ) -> Result<u64> {
        let Link { packets, fragments, .. } = &mut *self.lock()?;
        // SAFETY: the caller's promise.
        Ok(unsafe { fragments.send(packets, to, (from, len), synchronous) }.0 as u64)
    }

    unsafe fn start_receive(&mut self, to: *mut u8, from: Envelope, len: usize) -> Result<u64> {
        let Link { packets, fragments, .. } = &mut *self.lock()?;
        // SAFETY: the caller's promise.
        Ok(unsafe { fragments.receive(packets, from, (to, len)) }?.0 as u64)
    }

    fn has_arrived(&mut self, from: Envelope) -> Result<bool> {
        Ok(self.lock()?.fragments.has_arrived(from))
    }

    fn is_done(&mut self, token: u64) -> Result<bool> {
        Ok(self.lock()?.packets.queue.finish(Task(token as usize)))
    }

    fn outstanding(&self) -> Vec<String> {
        let Ok(link) = self.lock() else { return Vec::new() };
        let (queue, cause) = (&link.packets.queue, "it has no connection, or no room");
        let interface = &queue.endpoint.offer.interface;
        let line = |pe| format!("libfabric on {interface} takes nothing for PE {pe}: {cause}");
        queue.refused_pes().map(line).collect()
    }

    fn close(&mut self) -> Result<()> {
        if let Some(link) = self.0.lock().take() {
            link.packets.close();
        }
        Ok(())
    }
}
