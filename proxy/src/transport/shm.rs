//! The transport between PEs of one node, for GPU memory that a neighbour cannot map.
//!
//! Each PE owns a mailbox: a ring of records in shared memory. A sender appends under a lock that
//! it only ever tries, and queues the record if that fails or the ring is full. The owner copies
//! out every record, even a fragment that no receive has been started for. So no call waits.

use std::collections::VecDeque;
use std::ptr;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use bytemuck::{bytes_of, bytes_of_mut};
use oxshmem_core::Result;
use oxshmem_core::copy::copy;

use super::traits::{Buffers, Envelope, Transport};
use crate::host_memory::AtomicWord;
use crate::protocol::wire::{FRAGMENT_BYTES, malformed};

/// The shared memory that each PE's mailbox takes. It is touched only as far as it is used.
pub const MAILBOX_BYTES: usize = RING_START + RING_BYTES;
/// Room for the [`MailboxState`] and the [`doorbell_name`].
const RING_START: usize = 4096;
const RING_BYTES: usize = 1 << 20;
/// The most of a fragment that one record carries.
const PIECE_BYTES: usize = 64 << 10;

/// A record starts with four words: its kind, its sender, its length, and the sender's token for
/// the fragment, shifted left by 16 bits to make room for the tag.
type RecordHeader = [u64; 4];
const MESSAGE: u64 = 0;
const PIECE: u64 = 1;
const LAST_PIECE: u64 = 2;
/// Says that the fragment with this token has been received.
const RECEIVED: u64 = 3;

#[derive(Default)]
#[repr(C, align(128))]
struct CacheLine<T>(T);

/// The start of a mailbox.
#[derive(Default)]
#[repr(C)]
struct MailboxState<W = AtomicU64> {
    locked: CacheLine<W>,
    /// Bytes ever written. Released by the sender that holds the lock.
    written: CacheLine<W>,
    /// Bytes ever read. Released by the owner.
    read: CacheLine<W>,
}

impl<W: AtomicWord> MailboxState<W> {
    /// Calls `write` with the position of `len` free bytes and publishes them, unless the ring is full
    /// or in use. Gives whether it did.
    fn append(&self, len: usize, write: impl FnOnce(usize)) -> bool {
        if self.locked.0.swap(1, Acquire) != 0 {
            return false;
        }
        let position = self.written.0.load(Relaxed);
        let fits = position + len as u64 - self.read.0.load(Acquire) <= RING_BYTES as u64;
        if fits {
            write(position as usize);
            self.written.0.store(position + len as u64, Release);
        }
        self.locked.0.store(0, Release);
        fits
    }

    /// How many bytes have ever been published. Only the owner calls it.
    fn published(&self) -> u64 {
        self.written.0.load(Acquire)
    }

    /// Calls `read` with the position of the next `len` published bytes, and frees them. Only the owner
    /// calls it.
    fn take(&self, len: usize, read: impl FnOnce(usize)) {
        let position = self.read.0.load(Relaxed);
        read(position as usize);
        self.read.0.store(position + len as u64, Release);
    }
}

/// The word of a mailbox that names its owner's doorbell.
///
/// # Safety
/// The mailbox at `address` stays mapped while the result is used.
pub unsafe fn doorbell_name(address: usize) -> &'static AtomicU64 {
    // SAFETY: the caller's promise. The word lies between the `MailboxState` and the ring.
    unsafe { &*ptr::with_exposed_provenance(address + size_of::<MailboxState>()) }
}

/// The address of a mailbox that stays mapped.
#[derive(Clone, Copy)]
struct Mailbox(usize);

impl Mailbox {
    fn state(&self) -> &MailboxState {
        // SAFETY: `ShmTransport::new` was promised a mapping, and zero bytes are a valid `MailboxState`.
        unsafe { &*ptr::with_exposed_provenance(self.0) }
    }

    /// The one or two contiguous parts of the ring that `len` bytes at `position` occupy. Each is a
    /// pointer, an offset into those bytes, and a length.
    fn parts_at(self, position: usize, len: usize) -> [(*mut u8, usize, usize); 2] {
        let start = position % RING_BYTES;
        let first = len.min(RING_BYTES - start);
        let at = |offset| ptr::with_exposed_provenance_mut(self.0 + RING_START + offset);
        [(at(start), 0, first), (at(0), first, len - first)]
    }

    /// Appends a record, unless the ring is full or in use.
    ///
    /// # Safety
    /// `data` is readable for the length in `header`.
    unsafe fn push(self, header: RecordHeader, data: *const u8) -> bool {
        let parts =
            [(bytes_of(&header).as_ptr(), size_of_val(&header)), (data, header[2] as usize)];
        self.state().append(parts[0].1 + parts[1].1, |mut position| {
            for (from, len) in parts {
                for (to, offset, len) in self.parts_at(position, len) {
                    // SAFETY: this part is free and we hold the lock, and the caller vouches for
                    // the source.
                    unsafe { copy(to, from.add(offset), len) };
                }
                position += len;
            }
        })
    }

    /// Takes the next bytes, at most [`PIECE_BYTES`]. Only the owner calls it.
    fn pop(self, into: &mut [u8]) {
        self.state().take(into.len(), |position| {
            for (from, offset, len) in self.parts_at(position, into.len()) {
                // SAFETY: this part lies in the ring, and the two parts add up to `into`.
                unsafe { copy(into[offset..].as_mut_ptr(), from, len) };
            }
        });
    }
}

/// A send or a receive that is under way, and its memory in this process.
struct LocalFragment {
    token: u64,
    envelope: Envelope,
    at: *mut u8,
    len: usize,
}

/// A PE of this node, and what waits for room in its mailbox.
struct Neighbour {
    pe: usize,
    mailbox: Mailbox,
    /// Messages and [`RECEIVED`] records, as kind, token and content. They go before `fragments`.
    records: VecDeque<(u64, u64, Vec<u8>)>,
    fragments: VecDeque<LocalFragment>,
    /// The pieces that have arrived so far of the fragment that it is sending here.
    partial: Vec<u8>,
}

pub struct ShmTransport {
    me: usize,
    mine: Mailbox,
    neighbours: Vec<Neighbour>,
    /// Whether any neighbour's queues may hold something.
    backlog: bool,
    /// The last token that was given out.
    tokens: u64,
    /// Receives whose fragments have not arrived, oldest first.
    receives: Vec<LocalFragment>,
    /// Whole fragments that no receive has been started for, with their senders' tokens. A send is
    /// done only on [`RECEIVED`], which bounds their number.
    arrived: Vec<(Envelope, u64, Vec<u8>)>,
    /// The tokens that are done, and have not been asked for since.
    finished: Vec<u64>,
}

// SAFETY: its pointers are to memory that stays valid until the transfer is done, on any thread.
unsafe impl Send for ShmTransport {}

impl ShmTransport {
    /// # Safety
    /// `addresses` has the mailbox of each PE of `node`: [`MAILBOX_BYTES`] that began as zeros and
    /// stay mapped while this is used.
    pub unsafe fn new(me: usize, node: &[usize], addresses: &[usize]) -> Self {
        let neighbour = |(&pe, &address)| Neighbour {
            pe,
            mailbox: Mailbox(address),
            records: VecDeque::new(),
            fragments: VecDeque::new(),
            partial: Vec::new(),
        };
        Self {
            me,
            mine: Mailbox(addresses[node.partition_point(|pe| *pe < me)]),
            neighbours: node.iter().zip(addresses).map(neighbour).collect(),
            backlog: false,
            tokens: 0,
            receives: Vec::new(),
            arrived: Vec::new(),
            finished: Vec::new(),
        }
    }

    fn neighbour(&mut self, pe: usize) -> Result<&mut Neighbour> {
        let index = self.neighbours.binary_search_by_key(&pe, |neighbour| neighbour.pe);
        Ok(&mut self.neighbours[index.map_err(|_| malformed("a sender from another node"))?])
    }

    fn fragment(&mut self, envelope: Envelope, at: *mut u8, len: usize) -> LocalFragment {
        self.tokens += 1;
        LocalFragment { token: self.tokens, envelope, at, len }
    }

    /// Completes the oldest receive on `envelope`, if its fragment is here.
    fn deliver(&mut self, envelope: Envelope) -> Result<()> {
        let receives = self.receives.iter().position(|fragment| fragment.envelope == envelope);
        let arrived = self.arrived.iter().position(|fragment| fragment.0 == envelope);
        let (Some(receives), Some(arrived)) = (receives, arrived) else { return Ok(()) };
        let (to, (_, token, data)) = (self.receives.remove(receives), self.arrived.remove(arrived));
        if data.len() != to.len {
            return Err(malformed("a fragment of the wrong length"));
        }
        // SAFETY: `start_receive` was promised this much room.
        unsafe { copy(to.at, data.as_ptr(), to.len) };
        self.finished.push(to.token);
        self.neighbour(envelope.pe)?.records.push_back((RECEIVED, token, Vec::new()));
        self.backlog = true;
        Ok(())
    }
}

impl Neighbour {
    /// Moves what fits into its mailbox, and gives whether anything is left.
    fn push(&mut self, me: u64, spare: &mut Buffers) -> bool {
        while let Some((kind, token, data)) = self.records.pop_front() {
            // SAFETY: the length is the vector's own.
            if !unsafe {
                self.mailbox.push([kind, me, data.len() as u64, token << 16], data.as_ptr())
            } {
                self.records.push_front((kind, token, data));
                return true;
            }
            spare.give(data);
        }
        while let Some(LocalFragment { token, envelope, at, len }) = self.fragments.front_mut() {
            let piece = PIECE_BYTES.min(*len);
            let kind = if piece == *len { LAST_PIECE } else { PIECE };
            let header = [kind, me, piece as u64, *token << 16 | u64::from(envelope.tag)];
            // SAFETY: `start_send` was promised that the fragment stays readable.
            if !unsafe { self.mailbox.push(header, *at) } {
                return true;
            }
            (*at, *len) = (at.wrapping_add(piece), *len - piece);
            if kind == LAST_PIECE {
                self.fragments.pop_front();
            }
        }
        false
    }
}

impl Transport for ShmTransport {
    fn send(&mut self, pe: usize, message: Vec<u8>, spare: &mut Buffers) -> Result<()> {
        let me = self.me as u64;
        let neighbour = self.neighbour(pe)?;
        neighbour.records.push_back((MESSAGE, 0, message));
        self.backlog |= neighbour.push(me, spare);
        Ok(())
    }

    fn receive(&mut self, message: &mut Vec<u8>) -> Result<Option<usize>> {
        let mailbox = self.mine;
        let written = mailbox.state().published();
        while mailbox.state().read.0.load(Relaxed) < written {
            let mut header = RecordHeader::default();
            mailbox.pop(bytes_of_mut(&mut header));
            let (kind, pe, len, token) =
                (header[0], header[1] as usize, header[2] as usize, header[3]);
            let partial = &mut self.neighbour(pe)?.partial;
            match kind {
                MESSAGE if len <= PIECE_BYTES => {
                    message.resize(len, 0);
                    mailbox.pop(message);
                    return Ok(Some(pe));
                }
                PIECE | LAST_PIECE if len <= PIECE_BYTES && partial.len() < FRAGMENT_BYTES => {
                    let start = partial.len();
                    partial.resize(start + len, 0);
                    mailbox.pop(&mut partial[start..]);
                    if kind == LAST_PIECE {
                        let (envelope, data) =
                            (Envelope { pe, tag: token as u16 }, std::mem::take(partial));
                        self.arrived.push((envelope, token >> 16, data));
                        self.deliver(envelope)?;
                    }
                }
                RECEIVED => self.finished.push(token >> 16),
                _ => return Err(malformed("a record header out of range")),
            }
        }
        Ok(None)
    }

    fn advance(&mut self, spare: &mut Buffers) -> Result<bool> {
        if std::mem::take(&mut self.backlog) {
            for neighbour in &mut self.neighbours {
                self.backlog |= neighbour.push(self.me as u64, spare);
            }
        }
        Ok(self.backlog)
    }

    unsafe fn start_send(
        &mut self,
        to: Envelope,
        from: *mut u8,
        len: usize,
        _: bool,
    ) -> Result<u64> {
        let fragment = self.fragment(to, from, len);
        self.neighbour(to.pe)?.fragments.push_back(fragment);
        self.backlog = true;
        Ok(self.tokens)
    }

    unsafe fn start_receive(&mut self, to: *mut u8, from: Envelope, len: usize) -> Result<u64> {
        let fragment = self.fragment(from, to, len);
        self.receives.push(fragment);
        self.deliver(from)?;
        Ok(self.tokens)
    }

    fn has_arrived(&mut self, from: Envelope) -> Result<bool> {
        Ok(self.arrived.iter().any(|fragment| fragment.0 == from))
    }

    fn is_done(&mut self, token: u64) -> Result<bool> {
        let index = self.finished.iter().position(|finished| *finished == token);
        Ok(index.map(|index| self.finished.swap_remove(index)).is_some())
    }
}

#[cfg(test)]
mod tests {
    use loom::cell::UnsafeCell;
    use loom::sync::Arc;
    use loom::sync::atomic::AtomicU64;

    use super::{MailboxState, RING_BYTES};

    /// Each sender tries to append its records of `len` bytes, each modelled by one cell, while the
    /// owner takes them. Loom fails if two accesses to a cell are unordered.
    fn exchange(len: usize, senders: &'static [&'static [u64]]) {
        let mut model = loom::model::Builder::new();
        model.preemption_bound = Some(2);
        model.check(move || {
            let shared = Arc::<(MailboxState<AtomicU64>, [UnsafeCell<u64>; 2])>::default();
            let index = move |position: usize| position % RING_BYTES / len;
            let senders = Vec::from_iter(senders.iter().map(|values| {
                let shared = shared.clone();
                let send = move |value: &u64| {
                    loom::thread::yield_now();
                    // SAFETY: loom checks each access.
                    let write = |at| shared.1[index(at)].with_mut(|to| unsafe { *to = *value });
                    shared.0.append(len, write)
                };
                loom::thread::spawn(move || values.iter().copied().filter(send).sum::<u64>())
            }));
            let ((state, cells), mut taken, mut sum) = (&*shared, 0, 0);
            let mut take_all = || {
                while taken < state.published() {
                    // SAFETY: as above.
                    state.take(len, |at| sum += cells[index(at)].with(|from| unsafe { *from }));
                    taken += len as u64;
                }
            };
            // The first sender to get the lock finds room.
            while state.published() == 0 {
                loom::thread::yield_now();
            }
            take_all();
            let sent: u64 = senders.into_iter().map(|sender| sender.join().unwrap()).sum();
            take_all();
            assert_eq!(sum, sent);
        });
    }

    #[test]
    fn two_senders_lose_nothing() {
        exchange(RING_BYTES / 2, &[&[1], &[2]]);
    }

    #[test]
    fn a_record_is_read_before_its_room_is_reused() {
        exchange(RING_BYTES, &[&[1, 2]]);
    }
}
