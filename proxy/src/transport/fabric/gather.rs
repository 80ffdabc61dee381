//! An all-gather over the transport, for the keys of registrations and as a barrier.
//!
//! It is Bruck's algorithm: in each round a PE sends what it has to the one at some distance below it,
//! and that distance doubles. PEs make their all-gathers in one order, and one at a time.

use std::time::{Duration, Instant};

use oxshmem_core::Result;

use super::link::SharedLink;
use super::packets::{Kind, PACKET_BYTES};
use super::queue::Task;
use crate::transport::traits::Pending;

/// How long the last barrier waits to learn that its own packets have arrived. The news can be lost as
/// their receiver closes.
const LINGER: Duration = Duration::from_secs(10);

pub struct Gather {
    link: SharedLink,
    /// The length of each PE's bytes.
    each: usize,
    /// Those of this PE, and of the PEs above it so far.
    bytes: Vec<u8>,
    /// Whether this round's packets have been sent.
    has_sent: bool,
    sends: Task,
    /// The endpoint closes next, so its packets must have arrived, and not just left.
    is_last: bool,
    /// When the last round ended.
    received_at: Option<Instant>,
}

impl Gather {
    /// `mine` is not empty, and as long on every PE.
    pub fn new(link: &SharedLink, mine: &[u8], is_last: bool) -> Result<Self> {
        Ok(Self {
            link: link.clone(),
            each: mine.len(),
            bytes: mine.to_vec(),
            has_sent: false,
            sends: link.lock()?.packets.queue.new_task(),
            is_last,
            received_at: None,
        })
    }

    /// Polls until it is done, and gives every PE's bytes in their order. After `limit`, it gives a
    /// PE that it has not heard from.
    pub fn wait(mut self, limit: Duration) -> Result<Result<Vec<u8>, usize>> {
        let started = Instant::now();
        loop {
            let done = self.is_done()?;
            let mut link = self.link.lock()?;
            let (me, pes) = (link.packets.me, link.packets.queue.peers.len());
            if done {
                self.bytes.rotate_right(me * self.each);
                return Ok(Ok(self.bytes));
            }
            if started.elapsed() > limit {
                let (have, below) = (self.bytes.len() / self.each, pes - 1);
                return Ok(Err((me + if have < pes { have } else { below }) % pes));
            }
            link.poll_alone()?;
            drop(link);
            match started.elapsed() {
                waited if waited < Duration::from_millis(2) => std::thread::yield_now(),
                _ => std::thread::sleep(Duration::from_micros(200)),
            }
        }
    }
}

impl Pending for Gather {
    fn is_done(&mut self) -> Result<bool> {
        let link = &mut *self.link.lock()?;
        let (me, pes) = (link.packets.me, link.packets.queue.peers.len());
        while self.bytes.len() < pes * self.each {
            let distance = self.bytes.len() / self.each;
            let len = distance.min(pes - distance) * self.each;
            if !std::mem::replace(&mut self.has_sent, true) {
                for part in self.bytes[..len].chunks(PACKET_BYTES) {
                    let (to, packet) = ((me + pes - distance) % pes, link.packets.buffer(&[part]));
                    let task = (Some(self.sends), self.is_last);
                    link.packets.send_in_task(to, Kind::Gather, packet, task);
                }
            }
            let arrived = link.gathered.get_mut(&((me + distance) % pes));
            let Some(arrived) = arrived.filter(|arrived| arrived.len() >= len) else {
                return Ok(false);
            };
            self.bytes.extend(arrived.drain(..len));
            self.has_sent = false;
        }
        let received_at = self.received_at.get_or_insert_with(|| {
            link.packets.queue.seal(self.sends);
            Instant::now()
        });
        let done =
            link.packets.queue.finish(self.sends) || self.is_last && received_at.elapsed() > LINGER;
        link.is_ending = done && self.is_last;
        Ok(done)
    }
}
