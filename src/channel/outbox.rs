//! The sending ends of a PE's links. A run is always accepted, and waits here until its ring has room.

use std::sync::Arc;

use oxshmem_core::Result;

use super::memory::Memory;
use super::plan::Plan;
use super::pressure::Pressure;
use super::ring::{Content, HEADER, Header, Ring};

/// After so many bytes of new runs a PE must receive, and after so many sent or received
/// it polls the network.
const RECEIVE_AFTER: usize = 12 << 10;
const POLL_AFTER: usize = 192 << 10;

struct Link {
    ring: Ring,
    position: u64,
    /// The credit word, as last read.
    credit: u64,
    /// Pieces that are not yet in the ring, from `sent` on.
    waiting: Vec<u8>,
    sent: usize,
    /// It holds back up to this much, to send it in one message. 0 within a node.
    batch: usize,
}

impl Link {
    fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    /// How much more is waiting than it means to hold back.
    fn backlog(&self) -> usize {
        (self.waiting.len() - self.sent).saturating_sub(self.batch.saturating_sub(self.ring.piece))
    }

    /// Takes `size` bytes of the ring if it has them, and gives where they lie.
    fn reserve(&mut self, memory: &Memory, size: usize) -> Option<usize> {
        let (ring, end) = (&self.ring, self.ring.after(self.position, size));
        if end - self.credit > ring.bytes as u64 {
            self.credit = memory.load(ring.credit_word);
        }
        let fits = end - self.credit <= ring.bytes as u64;
        fits.then(|| ring.offset(std::mem::replace(&mut self.position, end)))
    }

    /// Copies a piece straight to the ring of a neighbour, if it can. Gives whether it did.
    fn write(&mut self, memory: &Memory, header: &Header, data: &[u8]) -> Result<bool> {
        let is_direct = self.batch == 0 && self.is_empty();
        let Some(at) = is_direct.then(|| self.reserve(memory, header.size())).flatten() else {
            return Ok(false);
        };
        let Ring { peer, position_word, .. } = self.ring;
        memory.put(at, bytemuck::bytes_of(header), peer)?;
        memory.put(at + HEADER, data, peer)?;
        memory.signal(position_word, self.position, peer).map(|()| true)
    }

    /// The most that it holds while its receiver keeps up.
    fn usual_size(&self) -> usize {
        self.batch + self.ring.piece
    }

    fn hold(&mut self, header: &Header, data: &[u8]) {
        if self.waiting.capacity() == 0 {
            self.waiting.reserve_exact(self.usual_size());
        }
        let end = self.waiting.len() + header.size();
        self.waiting.extend_from_slice(bytemuck::bytes_of(header));
        self.waiting.extend_from_slice(data);
        self.waiting.resize(end, 0);
    }

    /// Moves what is waiting to the ring, as far as that has room. Gives whether anything moved.
    fn push(&mut self, memory: &Memory) -> Result<bool> {
        let before = self.position;
        while let Some(header) = self.waiting.get(self.sent..self.sent + HEADER) {
            let size = bytemuck::pod_read_unaligned::<Header>(header).size();
            let Some(at) = self.reserve(memory, size) else { break };
            memory.put(at, &self.waiting[self.sent..][..size], self.ring.peer)?;
            self.sent += size;
        }
        if self.position == before {
            return Ok(false);
        }
        if 2 * self.sent >= self.waiting.len() {
            self.waiting.drain(..std::mem::take(&mut self.sent));
            if self.is_empty() {
                self.waiting.shrink_to(self.usual_size());
            }
        }
        memory.signal(self.ring.position_word, self.position, self.ring.peer).map(|()| true)
    }
}

/// The sending ends.
pub struct Outbox {
    memory: Arc<Memory>,
    links: Vec<Link>,
    routes: Box<[u32]>,
    payload: usize,
    pressure: Pressure,
    /// The number of the exchange that is under way, wrapping.
    pub(super) exchange: u8,
    /// How many pieces have started here.
    pub(super) sent: u64,
    /// The bytes posted since this PE last received.
    pub(super) since_receiving: usize,
    /// The bytes posted or received since it last polled the network.
    pub(super) since_polling: usize,
}

impl Outbox {
    pub(super) fn new(memory: Arc<Memory>, plan: &Plan) -> Self {
        let link = |(index, &ring)| {
            let batch = if index < plan.near { 0 } else { plan.batch };
            Link { ring, position: 0, credit: 0, waiting: Vec::new(), sent: 0, batch }
        };
        Self {
            memory,
            links: plan.outgoing.iter().enumerate().map(link).collect(),
            routes: plan.routes.clone(),
            payload: plan.payload,
            pressure: Pressure::new(plan),
            exchange: 0,
            sent: 0,
            since_receiving: 0,
            since_polling: 0,
        }
    }

    /// The longest run that travels in one piece.
    pub fn payload(&self) -> usize {
        self.payload
    }

    /// Refuses a PE that the job does not have.
    pub fn check_pe(&self, pe: usize) -> Result<()> {
        self.memory.ep().check_pe(pe)
    }

    /// Whether this PE has sent so much that it must receive before it sends new items.
    pub fn is_due_to_receive(&self) -> bool {
        self.since_receiving >= RECEIVE_AFTER
    }

    /// Whether a run of new items may be posted to `pe` now. If not, serve the port until it may.
    pub fn has_room(&self, pe: usize) -> bool {
        !self.is_due_to_receive()
            && self.links[self.routes[pe] as usize].backlog() == 0
            && !Pressure::stops_new_items(&self.memory)
    }

    /// Sends a run, which is not empty, to `pe`, after those posted before it. It never waits for `pe`.
    pub fn post(&mut self, content: Content, run: &[u8], pe: usize) -> Result<()> {
        let (memory, link) = (&*self.memory, &mut self.links[self.routes[pe] as usize]);
        let mut pieces = run.chunks(self.payload);
        while let Some(data) = pieces.next() {
            let header = Header {
                from: memory.ep().me() as u32,
                to: pe as u32,
                len: data.len() as u32,
                content,
                exchange: self.exchange,
                continued: u8::from(pieces.len() > 0),
            };
            self.sent += 1;
            if !link.write(memory, &header, data)? {
                link.hold(&header, data);
                if link.backlog() > 0 {
                    link.push(memory)?;
                }
            }
        }
        self.since_receiving += run.len();
        self.since_polling += run.len();
        Ok(())
    }

    /// Passes on a piece for a neighbour, if its ring has room. Gives whether it had.
    pub(super) fn forward(&mut self, header: &Header, data: &[u8]) -> Result<bool> {
        self.links[self.routes[header.to as usize] as usize].write(&self.memory, header, data)
    }

    /// Sends what has found room since, before this PE receives. Gives whether anything moved.
    pub(super) fn advance(&mut self) -> Result<bool> {
        if self.since_polling >= POLL_AFTER {
            self.since_polling = 0;
            self.memory.ep().proxy.catch_up();
        }
        let (mut moved, mut backlog) = (false, 0);
        for link in self.links.iter_mut().filter(|link| link.backlog() > 0) {
            moved |= link.push(&self.memory)?;
            backlog += link.backlog();
        }
        self.pressure.update(&self.memory, backlog).map(|()| moved)
    }

    /// Sends what is held back for larger messages too. Gives whether anything moved.
    pub fn flush(&mut self) -> Result<bool> {
        let mut waiting = self.links.iter_mut().filter(|link| !link.is_empty());
        waiting.try_fold(false, |moved, link| Ok(moved | link.push(&self.memory)?))
    }

    pub(super) fn end_exchange(&mut self) -> Result<()> {
        self.exchange = self.exchange.wrapping_add(1);
        self.pressure.clear(&self.memory)
    }
}
