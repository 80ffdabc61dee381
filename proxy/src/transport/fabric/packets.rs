//! Ordered packets between PEs, which carry the engine's messages and the transport's own.
//!
//! Each PE keeps receives posted that match one random tag, which only the job knows. libfabric
//! matches a peer's sends in order, but may complete them in any, so the receives are read in the order
//! of their posting. A packet ends in a [`Trailer`], which leaves a message where the engine wrote it.

use std::collections::{BTreeMap, VecDeque};

use bytemuck::{Pod, Zeroable};
use oxshmem_core::{Result, error};

use super::endpoint::{Found, Verb};
use super::queue::{ANY_PE, Operation, Queue, Task};
use super::strangers::Sweeper;
use crate::protocol::wire::malformed;

/// The most that a packet holds, apart from its trailer.
pub const PACKET_BYTES: usize = (64 << 10) + 64;
/// The memory for posted receives, for all peers together.
const POSTED_BYTES: usize = 1 << 20;

/// What a packet holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// The start of the sender's next packet, where sends are too short for all of it.
    Part,
    /// A message of the engine.
    Message,
    /// A short fragment.
    Fragment,
    /// The sender has a long fragment.
    Request,
    /// The sender is ready to receive a long fragment.
    Grant,
    /// Bytes of an all-gather.
    Gather,
}

const KINDS: [Kind; 6] =
    [Kind::Part, Kind::Message, Kind::Fragment, Kind::Request, Kind::Grant, Kind::Gather];

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Trailer {
    from: u32,
    /// Counts the sends from that PE to this one. A provider may replace a broken connection without
    /// a word, and lose what was in it.
    sequence: u16,
    kind: u16,
}

pub struct Packet {
    pub from: usize,
    pub kind: Kind,
    pub bytes: Vec<u8>,
}

pub struct Packets {
    pub queue: Queue,
    pub me: usize,
    /// The length of each posted receive, and so of the longest send.
    receive_bytes: usize,
    posted: VecDeque<(Task, Vec<u8>)>,
    /// Buffers to post at the next poll. Posting one at once would delay the reply to its message.
    unposted: Vec<Vec<u8>>,
    /// By PE, the next sequence numbers.
    sent: Vec<u16>,
    received: Vec<u16>,
    /// By PE, the parts so far of its next packet.
    partial: BTreeMap<usize, Vec<u8>>,
    sweeper: Option<Sweeper>,
}

impl Packets {
    pub fn new(queue: Queue, me: usize) -> Self {
        let receive_bytes =
            queue.endpoint.offer.send_bytes().min(PACKET_BYTES + size_of::<Trailer>());
        Self {
            me,
            receive_bytes,
            posted: VecDeque::new(),
            unposted: vec![Vec::new(); POSTED_BYTES / receive_bytes],
            sent: vec![0; queue.peers.len()],
            received: vec![0; queue.peers.len()],
            partial: BTreeMap::new(),
            sweeper: queue.endpoint.offer.is_layered().then(Sweeper::default),
            queue,
        }
    }

    /// The sequence number of the next send to `pe`.
    pub fn next_sequence(&self, pe: usize) -> u16 {
        self.sent[pe]
    }

    /// A buffer that holds `parts`, one after another.
    pub fn buffer(&mut self, parts: &[&[u8]]) -> Vec<u8> {
        let mut buffer = self.queue.spare.pop().unwrap_or_default();
        buffer.clear();
        buffer.reserve(parts.iter().map(|part| part.len()).sum::<usize>() + size_of::<Trailer>());
        parts.iter().for_each(|part| buffer.extend_from_slice(part));
        buffer
    }

    /// Sends at most [`PACKET_BYTES`].
    pub fn send(&mut self, pe: usize, kind: Kind, bytes: Vec<u8>) {
        self.send_in_task(pe, kind, bytes, (None, false));
    }

    /// [`Self::send`], as part of a task, which with `true` waits until `pe` has the packet.
    pub fn send_in_task(
        &mut self,
        pe: usize,
        kind: Kind,
        bytes: Vec<u8>,
        (task, delivered): (Option<Task>, bool),
    ) {
        let room = self.receive_bytes - size_of::<Trailer>();
        let send = |this: &mut Self, kind: Kind, mut bytes: Vec<u8>| {
            let (from, sequence) = (this.me as u32, this.next_sequence(pe));
            this.sent[pe] = sequence.wrapping_add(1);
            bytes.extend_from_slice(bytemuck::bytes_of(&Trailer {
                from,
                sequence,
                kind: kind as u16,
            }));
            this.queue.send(pe, bytes, task, delivered);
        };
        if bytes.len() <= room {
            return send(self, kind, bytes);
        }
        let mut parts = bytes.chunks(room);
        while let Some(part) = parts.next() {
            let part = self.buffer(&[part]);
            send(self, if parts.len() == 0 { kind } else { Kind::Part }, part);
        }
        self.queue.spare.push(bytes);
    }

    /// Posts receives, and polls unless a packet has already arrived.
    pub fn poll(&mut self) -> Result<()> {
        let tag = self.queue.peers[self.me].tag;
        while let Some(mut buffer) = self.unposted.pop() {
            buffer.clear();
            buffer.reserve_exact(self.receive_bytes);
            let task = self.queue.new_task();
            let to = (buffer.as_mut_ptr(), self.receive_bytes);
            // SAFETY: the buffer has that capacity, and is kept beside the task.
            unsafe {
                self.queue.start(Operation::new(Verb::Receive { tag }, ANY_PE, to, Some(task)))
            };
            self.queue.seal(task);
            self.posted.push_back((task, buffer));
        }
        if let Some(sweeper) = &mut self.sweeper {
            sweeper.advance(&mut self.queue, tag);
        }
        let has_packet = self.posted.front().and_then(|(task, _)| self.queue.outcome(*task));
        if has_packet.is_some() { Ok(()) } else { self.queue.poll() }
    }

    /// The next packet that has arrived whole. The caller gives a buffer in exchange, through
    /// [`Self::recycle`].
    pub fn receive(&mut self) -> Result<Option<Packet>> {
        while let Some((task, buffer)) = self.posted.front_mut() {
            let Some(Found { len, .. }) = self.queue.outcome(*task) else { break };
            // SAFETY: libfabric has written this many bytes into the buffer.
            unsafe { buffer.set_len(len.min(self.receive_bytes)) };
            let (body, trailer) =
                buffer.split_last_chunk().ok_or_else(|| malformed("no trailer"))?;
            let Trailer { from, sequence, kind } = bytemuck::cast::<[u8; 8], _>(*trailer);
            let (from, len) = (from as usize, body.len());
            let (Some(&kind), Some(expected)) =
                (KINDS.get(usize::from(kind)), self.received.get_mut(from))
            else {
                return Err(malformed("a trailer out of range"));
            };
            if sequence != *expected {
                let cause = "its connection to this PE broke";
                return Err(error!(Transport, "a message from PE {from} was lost: {cause}"));
            }
            *expected = sequence.wrapping_add(1);
            self.queue.finish(*task);
            let (_, mut bytes) = self.posted.pop_front().expect("it has a front");
            bytes.truncate(len);
            if let Some(mut whole) = self.partial.remove(&from) {
                whole.extend_from_slice(&bytes);
                if kind == Kind::Part {
                    self.recycle(std::mem::replace(&mut bytes, whole));
                } else {
                    self.queue.spare.push(std::mem::replace(&mut bytes, whole));
                }
            } else if kind == Kind::Part {
                let other = self.buffer(&[]);
                self.recycle(other);
            }
            if kind != Kind::Part {
                return Ok(Some(Packet { from, kind, bytes }));
            }
            self.partial.insert(from, bytes);
        }
        Ok(None)
    }

    /// Takes a buffer to post in the place of a packet's.
    pub fn recycle(&mut self, buffer: Vec<u8>) {
        self.unposted.push(buffer);
    }

    pub fn close(self) {
        // The posted buffers outlive this call.
        self.queue.close();
    }
}
