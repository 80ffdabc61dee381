//! Matches the sends of bulk fragments with their receives.
//!
//! A short fragment travels in a packet, and is copied at both ends. For a long one the sender sends a
//! request, the receiver posts its memory and sends a grant, and the data then goes straight there.
//! So libfabric never holds a fragment that nobody has asked for: `tcp` stops reading a connection
//! after a few such, and the messages behind them would never arrive.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, VecDeque};

use oxshmem_core::Result;

use super::endpoint::Verb;
use super::packets::{Kind, PACKET_BYTES, Packets};
use super::queue::{ANY_PE, Operation, Task};
use crate::protocol::wire::malformed;
use crate::transport::traits::Envelope;

/// The start of each of these packets: an envelope's tag or the receiver's task, the sender's task,
/// and the fragment's length.
type Header = [u64; 3];

/// One end of a fragment, which waits at the receiver for the other.
enum Unmatched {
    Receive(Receive),
    /// A copy of a short fragment.
    Data(Vec<u8>),
    /// The sender's task, and the length.
    Request(u64, usize),
}

struct Receive {
    to: *mut u8,
    len: usize,
    task: Task,
}

#[derive(Default)]
pub struct Fragments {
    /// By PE and envelope, in order: receives, or else what has arrived. No queue is empty.
    unmatched: BTreeMap<(usize, u16), VecDeque<Unmatched>>,
    /// The sources of the sends that wait for a grant.
    requested: BTreeMap<Task, (*mut u8, usize)>,
}

impl Fragments {
    /// # Safety
    /// `from` is readable for `len` bytes until the task is done.
    pub unsafe fn send(
        &mut self,
        packets: &mut Packets,
        to: Envelope,
        (from, len): (*mut u8, usize),
        synchronous: bool,
    ) -> Task {
        let task = packets.queue.new_task();
        let header: Header = [to.tag.into(), task.0 as u64, len as u64];
        let mut packet = packets.buffer(&[bytemuck::bytes_of(&header)]);
        if synchronous || packet.len() + len > PACKET_BYTES {
            self.requested.insert(task, (from, len));
            packets.send(to.pe, Kind::Request, packet);
            return task;
        }
        packet.reserve(len + size_of::<Header>());
        // SAFETY: the caller's promise, and the room was just made.
        unsafe {
            oxshmem_core::copy::copy(packet.as_mut_ptr().add(packet.len()), from, len);
            packet.set_len(packet.len() + len);
        }
        packets.send(to.pe, Kind::Fragment, packet);
        packets.queue.seal(task);
        task
    }

    /// # Safety
    /// `to` is writable for `len` bytes until the task is done.
    pub unsafe fn receive(
        &mut self,
        packets: &mut Packets,
        from: Envelope,
        (to, len): (*mut u8, usize),
    ) -> Result<Task> {
        let (task, key) = (packets.queue.new_task(), (from.pe, from.tag));
        let receive = Receive { to, len, task };
        match self.take(key, false) {
            Some(Unmatched::Data(data)) => receive.fill(packets, &data)?,
            Some(Unmatched::Request(theirs, len)) => {
                receive.grant(packets, from.pe, theirs, len)?
            }
            _ => self.unmatched.entry(key).or_default().push_back(Unmatched::Receive(receive)),
        }
        Ok(task)
    }

    pub fn has_arrived(&self, from: Envelope) -> bool {
        let first = self.unmatched.get(&(from.pe, from.tag)).and_then(VecDeque::front);
        first.is_some_and(|first| !matches!(first, Unmatched::Receive(_)))
    }

    /// Takes in a fragment, a request or a grant from `pe`.
    pub fn handle(
        &mut self,
        packets: &mut Packets,
        pe: usize,
        kind: Kind,
        bytes: &[u8],
    ) -> Result<()> {
        let (header, data) = (bytes.split_at_checked(size_of::<Header>()))
            .ok_or_else(|| malformed("a fragment without a header"))?;
        let [first, sender, len]: Header = bytemuck::pod_read_unaligned(header);
        if kind == Kind::Grant {
            let task = Task(sender as usize);
            let from = self.requested.remove(&task).ok_or_else(|| malformed("an unknown grant"))?;
            let tag = data_tag(packets, pe, first);
            // SAFETY: `send` was promised the source.
            unsafe { move_data(packets, Verb::Send { tag, delivered: false }, pe, from, task) };
            return Ok(());
        }
        let (key, len) = ((pe, first as u16), len as usize);
        let arrival = match (self.take(key, true), kind) {
            (Some(Unmatched::Receive(to)), Kind::Fragment) => return to.fill(packets, data),
            (Some(Unmatched::Receive(to)), _) => return to.grant(packets, pe, sender, len),
            (_, Kind::Fragment) => Unmatched::Data(data.to_vec()),
            _ => Unmatched::Request(sender, len),
        };
        self.unmatched.entry(key).or_default().push_back(arrival);
        Ok(())
    }

    /// Takes the oldest that waits under `key`, if that is a `receive`, or else an arrival.
    fn take(&mut self, key: (usize, u16), receive: bool) -> Option<Unmatched> {
        let Entry::Occupied(mut entry) = self.unmatched.entry(key) else { return None };
        match entry.get() {
            queue if matches!(queue[0], Unmatched::Receive(_)) != receive => None,
            queue if queue.len() == 1 => entry.remove().pop_front(),
            _ => entry.get_mut().pop_front(),
        }
    }
}

impl Receive {
    fn check(&self, len: usize) -> Result<()> {
        if len == self.len { Ok(()) } else { Err(malformed("a fragment of the wrong length")) }
    }

    fn fill(self, packets: &mut Packets, data: &[u8]) -> Result<()> {
        self.check(data.len())?;
        // SAFETY: `Fragments::receive` was promised the destination.
        unsafe { oxshmem_core::copy::copy(self.to, data.as_ptr(), self.len) };
        packets.queue.seal(self.task);
        Ok(())
    }

    fn grant(self, packets: &mut Packets, pe: usize, sender: u64, len: usize) -> Result<()> {
        self.check(len)?;
        let header: Header = [self.task.0 as u64, sender, len as u64];
        let tag = data_tag(packets, packets.me, header[0]);
        // SAFETY: `Fragments::receive` was promised the destination.
        unsafe { move_data(packets, Verb::Receive { tag }, ANY_PE, (self.to, len), self.task) };
        let packet = packets.buffer(&[bytemuck::bytes_of(&header)]);
        packets.send(pe, Kind::Grant, packet);
        Ok(())
    }
}

/// The tag of the data for a task of `receiver`. It is as hard to guess as that PE's own.
fn data_tag(packets: &Packets, receiver: usize, task: u64) -> u64 {
    packets.queue.peers[receiver].tag ^ task.wrapping_add(1)
}

/// Sends or receives a long fragment, in as many pieces as the provider needs, and seals `task`.
///
/// # Safety
/// The memory is valid until the task is done.
unsafe fn move_data(
    packets: &mut Packets,
    verb: Verb,
    pe: usize,
    (start, len): (*mut u8, usize),
    task: Task,
) {
    let most = packets.queue.endpoint.offer.send_bytes();
    for offset in (0..len).step_by(most) {
        let piece = (start.wrapping_add(offset), most.min(len - offset));
        // SAFETY: the caller's promise.
        unsafe { packets.queue.start(Operation::new(verb, pe, piece, Some(task))) };
    }
    packets.queue.seal(task);
}
