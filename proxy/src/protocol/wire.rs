//! The format of messages between PEs, which all have one byte order.
//!
//! A request is a [`MessageHeader`] and a sequence of commands. A command is 16 bytes: a code in
//! the top byte of a symmetric address, then a value or a length. A put of over eight bytes is
//! followed by its data, a compare-and-swap by its comparand, and an [`Each`] by its records, all padded
//! to a multiple of 16 bytes. A reply is a header and the bytes that the request fetched, in order.

use oxshmem_core::atomic::{Amo, AtomicOp, Width};
use oxshmem_core::copy::copy;
use oxshmem_core::segment::Addr;
use oxshmem_core::{Error, Result, error};

use super::each::{Each, EachOp};
use super::op::{ALL_CONTEXTS, ContextId, INLINE_BYTES, RemoteOp};

/// The size of a header, and of a command.
pub const UNIT: usize = 16;
/// The size of the longest message: under the 64 KiB beyond which Open MPI waits for the receiver.
pub const MESSAGE_BYTES: usize = 60 << 10;
/// Bulk data travels apart from its command, in fragments of this size.
pub const FRAGMENT_BYTES: usize = 1 << 20;
/// The size of its fragments if its command asks for long ones.
pub const LONG_FRAGMENT_BYTES: usize = 4 << 20;

/// Codes 1 to 8 are puts of that many bytes, held in the value.
const PUT: u8 = 9;
const GET: u8 = 10;
const BULK_PUT: u8 = 11;
const BULK_GET: u8 = 12;
/// Added to the length in either of those: its fragments are long.
const LONG_FRAGMENTS: u64 = 1 << 63;
/// Its value is, from the low end, 32 bits of count, 16 of element size, and the code of the operation.
const EACH: u8 = 13;
/// An atomic's code is this, plus [`FETCH`] and [`WIDE`] as needed, plus its [`AtomicOp`].
const ATOMIC: u8 = 0x40;
const FETCH: u8 = 0x20;
/// The atomic's word has eight bytes, not four.
const WIDE: u8 = 0x10;
/// Added to any code: the command need not wait for those before it.
const UNORDERED: u8 = 0x80;

/// Added to a message's kind: its sender is polling, and need not be woken.
const POLLING: u16 = 0x100;

/// What a message is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MessageKind {
    /// Commands that need no reply.
    NoReply = 1,
    /// Commands to reply to, once they and all before them are complete.
    WantsReply = 2,
    /// The reply to a `WantsReply`.
    Reply = 3,
}

/// The start of every message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MessageHeader {
    pub kind: MessageKind,
    pub context: ContextId,
    /// How many bytes the request fetches.
    pub fetched: usize,
    /// The credit that the origin has used on this context and target, up to the request's end. The
    /// reply echoes it, so the target need remember nothing between requests.
    pub position: u64,
}

impl MessageHeader {
    pub fn encode(self) -> [u8; UNIT] {
        let first =
            self.kind as u64 | u64::from(self.context.0) << 16 | (self.fetched as u64) << 32;
        bytemuck::cast([first, self.position])
    }

    /// Marks an encoded message as coming from a PE that is polling.
    pub fn mark_polling(message: &mut [u8]) {
        let first = message.first_chunk_mut().expect("a message has a header");
        *first = (u64::from_ne_bytes(*first) | u64::from(POLLING)).to_ne_bytes();
    }

    /// Whether a message has that mark.
    pub fn is_from_polling(message: &[u8]) -> bool {
        words(message).is_ok_and(|([first, _], _)| first as u16 & POLLING != 0)
    }

    /// Splits a message into its header and the rest.
    pub fn decode(message: &[u8]) -> Result<(Self, &[u8])> {
        let ([first, position], body) = words(message)?;
        let kind = match first as u16 & !POLLING {
            1 => MessageKind::NoReply,
            2 => MessageKind::WantsReply,
            3 => MessageKind::Reply,
            _ => return Err(malformed("an unknown kind")),
        };
        let (context, fetched) = (ContextId((first >> 16) as u16), (first >> 32) as usize);
        let most = if kind == MessageKind::NoReply { 0 } else { MESSAGE_BYTES - UNIT };
        if usize::from(context.0) >= ALL_CONTEXTS || fetched > most {
            return Err(malformed("a header out of range"));
        }
        Ok((Self { kind, context, fetched, position }, body))
    }
}

/// Data that travels apart from its command.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bulk {
    pub len: usize,
    /// Whether its fragments have [`LONG_FRAGMENT_BYTES`]. Both its ends are then in host memory.
    pub has_long_fragments: bool,
}

impl Bulk {
    fn encode(self) -> u64 {
        self.len as u64 | if self.has_long_fragments { LONG_FRAGMENTS } else { 0 }
    }

    fn decode(value: u64) -> Result<Self> {
        match (value & !LONG_FRAGMENTS) as usize {
            0 => Err(malformed("a length out of range")),
            len => Ok(Self { len, has_long_fragments: value & LONG_FRAGMENTS != 0 }),
        }
    }
}

/// What a command does at its address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action<'a> {
    /// Stores these bytes.
    Put(&'a [u8]),
    /// Adds this many bytes to the reply.
    Get(usize),
    /// Receives data that the origin sends as fragments.
    BulkPut(Bulk),
    /// Sends data back as fragments.
    BulkGet(Bulk),
    /// With `fetch`, adds the old value to the reply.
    Atomic { amo: Amo, fetch: bool },
    /// Works on elements of the array that starts there.
    Each(Each<'a>),
}

/// One decoded command. Its address has not been checked against any segment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Command<'a> {
    pub at: Addr,
    pub action: Action<'a>,
    /// Whether it may overtake the commands before it.
    pub unordered: bool,
}

/// Where the bytes that a command fetches go.
#[derive(Clone, Copy)]
pub struct Fetch {
    pub to: *mut u8,
    pub len: usize,
}

/// What a [`Writer`] appends to.
pub trait Sink {
    fn unit(&mut self, unit: [u8; UNIT]);

    /// Appends `len` bytes, and zeros up to a whole unit.
    ///
    /// # Safety
    /// `from` is readable for `len` bytes, which is not 0.
    unsafe fn padded(&mut self, from: *const u8, len: usize);
}

impl Sink for Vec<u8> {
    #[inline(always)]
    fn unit(&mut self, unit: [u8; UNIT]) {
        self.extend_from_slice(&unit);
    }

    #[inline(always)]
    unsafe fn padded(&mut self, from: *const u8, len: usize) {
        let padded = len.next_multiple_of(UNIT);
        self.reserve(padded);
        // SAFETY: the caller vouches for the source. The room was just made, and all of it is written.
        unsafe {
            let to = self.as_mut_ptr().add(self.len());
            to.add(padded - UNIT).write_bytes(0, UNIT);
            copy(to, from, len);
            self.set_len(self.len() + padded);
        }
    }
}

/// Appends commands to a request.
pub struct Writer<'a, S = Vec<u8>>(pub &'a mut S);

impl<S: Sink> Writer<'_, S> {
    #[inline(always)]
    fn command(&mut self, code: u8, unordered: bool, at: Addr, value: u64) {
        let code = code | if unordered { UNORDERED } else { 0 };
        self.0.unit(bytemuck::cast([at.0 & (u64::MAX >> 8) | u64::from(code) << 56, value]));
    }

    /// Appends an operation whose data travels in the request or its reply. Gives what it fetches.
    ///
    /// # Safety
    /// A source is readable host memory, of up to [`INLINE_BYTES`]. Only a signal's may be empty.
    #[inline(always)]
    pub unsafe fn inline(&mut self, op: &RemoteOp, unordered: bool) -> Option<Fetch> {
        match *op {
            RemoteOp::Put { to, from, len } => {
                // SAFETY: the caller's promise.
                unsafe { self.put(to, from.ptr, len, unordered) };
                None
            }
            RemoteOp::PutSignal { to, from, len, signal, amo } => {
                if len > 0 {
                    // SAFETY: the caller's promise.
                    unsafe { self.put(to, from.ptr, len, unordered) };
                }
                self.atomic(signal, amo, false, false);
                None
            }
            RemoteOp::Get { to, from, len } => {
                self.get(from, len, unordered);
                Some(Fetch { to: to.ptr, len })
            }
            RemoteOp::Atomic { at, amo, result } => {
                self.atomic(at, amo, result.is_some(), unordered);
                result.map(|to| Fetch { to, len: amo.width.bytes() })
            }
        }
    }

    /// # Safety
    /// `from` is readable for `len` bytes, which is from 1 to [`INLINE_BYTES`].
    #[inline(always)]
    pub unsafe fn put(&mut self, to: Addr, from: *const u8, len: usize, unordered: bool) {
        if len <= 8 {
            let mut value = 0u64;
            // SAFETY: the caller vouches for the source, and `value` holds eight bytes.
            unsafe { copy((&raw mut value).cast(), from, len) };
            return self.command(len as u8, unordered, to, value);
        }
        self.command(PUT, unordered, to, len as u64);
        // SAFETY: the caller vouches for the source.
        unsafe { self.0.padded(from, len) };
    }

    /// Appends an unordered put of eight bytes.
    #[inline(always)]
    pub fn unordered_word(&mut self, to: Addr, value: u64) {
        self.command(8, true, to, value);
    }

    #[inline(always)]
    pub fn atomic(&mut self, at: Addr, amo: Amo, fetch: bool, unordered: bool) {
        self.command(atomic_code(amo.op, amo.width, fetch), unordered, at, amo.operand);
        if amo.op == AtomicOp::CompareSwap {
            self.0.unit(bytemuck::cast([amo.comparand, 0]));
        }
    }

    #[inline(always)]
    pub fn get(&mut self, from: Addr, len: usize, unordered: bool) {
        self.command(GET, unordered, from, len as u64);
    }

    pub fn bulk_put(&mut self, to: Addr, bulk: Bulk, unordered: bool) {
        self.command(BULK_PUT, unordered, to, bulk.encode());
    }

    pub fn bulk_get(&mut self, from: Addr, bulk: Bulk, unordered: bool) {
        self.command(BULK_GET, unordered, from, bulk.encode());
    }
}

impl Writer<'_> {
    pub fn each(&mut self, array: Addr, each: Each<'_>, unordered: bool) {
        let code = match each.op {
            EachOp::Put(_) => PUT,
            EachOp::Get(_) => GET,
            EachOp::Atomic { op, width, fetch } => atomic_code(op, width, fetch),
        };
        let value = each.count() | each.op.element_bytes() << 32 | usize::from(code) << 48;
        self.command(EACH, unordered, array, value as u64);
        self.0.extend_from_slice(each.records);
        self.0.resize(self.0.len().next_multiple_of(UNIT), 0);
    }
}

#[inline(always)]
fn atomic_code(op: AtomicOp, width: Width, fetch: bool) -> u8 {
    let wide = if width == Width::Eight { WIDE } else { 0 };
    ATOMIC | wide | if fetch { FETCH } else { 0 } | op as u8
}

#[inline(always)]
fn decode_atomic(code: u8) -> Result<(AtomicOp, Width, bool)> {
    let op = AtomicOp::from_code(code & 0xf).ok_or_else(|| malformed("an unknown atomic"))?;
    Ok((op, if code & WIDE == 0 { Width::Four } else { Width::Eight }, code & FETCH != 0))
}

/// Takes the records of an `EACH` with this value off `rest`.
fn decode_each<'a>(value: u64, rest: &mut &'a [u8]) -> Result<Each<'a>> {
    let (count, bytes) = (value as u32 as usize, usize::from((value >> 32) as u16));
    let op = match (value >> 48) as u8 {
        PUT => EachOp::Put(bytes),
        GET => EachOp::Get(bytes),
        code @ ATOMIC.. => {
            decode_atomic(code).map(|(op, width, fetch)| EachOp::Atomic { op, width, fetch })?
        }
        _ => return Err(malformed("an unknown command")),
    };
    if bytes == 0 || !(1..=op.most_records()).contains(&count) {
        return Err(malformed("a length out of range"));
    }
    let len = count * op.record_bytes();
    let padded = rest.split_off(..len.next_multiple_of(UNIT)).ok_or_else(cut_short)?;
    Ok(Each { op, records: &padded[..len] })
}

/// Takes the first command off `body`.
#[inline(always)]
pub fn decode<'a>(body: &mut &'a [u8]) -> Result<Command<'a>> {
    let ([first, value], mut rest) = words(body)?;
    let code = (first >> 56) as u8;
    let len = |most: usize| {
        let len = usize::try_from(value).ok().filter(|len| (1..=most).contains(len));
        len.ok_or_else(|| malformed("a length out of range"))
    };
    let action = match code & !UNORDERED {
        len @ 1..=8 => Action::Put(&body[8..][..usize::from(len)]),
        PUT => {
            let len = len(INLINE_BYTES)?;
            let data;
            (data, rest) =
                rest.split_at_checked(len.next_multiple_of(UNIT)).ok_or_else(cut_short)?;
            Action::Put(&data[..len])
        }
        GET => Action::Get(len(INLINE_BYTES)?),
        BULK_PUT => Action::BulkPut(Bulk::decode(value)?),
        BULK_GET => Action::BulkGet(Bulk::decode(value)?),
        EACH => Action::Each(decode_each(value, &mut rest)?),
        ATOMIC.. => {
            let (op, width, fetch) = decode_atomic(code)?;
            let mut amo = Amo::new(op, width, value);
            if op == AtomicOp::CompareSwap {
                ([amo.comparand, _], rest) = words(rest)?;
            }
            Action::Atomic { amo, fetch }
        }
        _ => return Err(malformed("an unknown command")),
    };
    *body = rest;
    Ok(Command { at: Addr(first & (u64::MAX >> 8)), action, unordered: code & UNORDERED != 0 })
}

/// Takes off the front of `body` all consecutive unordered puts of aligned 8-byte words in the
/// first `backed` bytes of `segment`, and gives their offsets and values. Most of what kernels send
/// is such puts, and this is faster than [`decode`].
#[inline]
pub fn take_word_puts<'a>(
    body: &mut &'a [u8],
    segment: u8,
    backed: usize,
) -> impl ExactSizeIterator<Item = (usize, u64)> + Clone + use<'a> {
    take_words(body, UNORDERED | 8, u64::MAX, segment, backed)
}

/// Like [`take_word_puts`], for 8-byte atomics that do `op` and fetch nothing, ordered or not.
#[inline]
pub fn take_updates<'a>(
    body: &mut &'a [u8],
    op: AtomicOp,
    segment: u8,
    backed: usize,
) -> impl ExactSizeIterator<Item = (usize, u64)> + Clone + use<'a> {
    // A compare-and-swap is longer than one unit, so none is taken.
    let backed = if op == AtomicOp::CompareSwap { 0 } else { backed };
    take_words(body, ATOMIC | WIDE | op as u8, !(u64::from(UNORDERED) << 56), segment, backed)
}

#[inline(always)]
fn take_words<'a>(
    body: &mut &'a [u8],
    code: u8,
    mask: u64,
    segment: u8,
    backed: usize,
) -> impl ExactSizeIterator<Item = (usize, u64)> + Clone + use<'a> {
    let start = Addr::new(segment, 0).0 | u64::from(code) << 56;
    let unpack = move |unit: &[u8; UNIT]| {
        let [first, value]: [u64; 2] = bytemuck::cast(*unit);
        ((first & mask).wrapping_sub(start) as usize, value)
    };
    let units = body.as_chunks::<UNIT>().0;
    let inside = |(offset, _): &(usize, u64)| offset.is_multiple_of(8) && offset / 8 < backed / 8;
    let count = units.iter().map(unpack).take_while(inside).count();
    *body = &body[count * UNIT..];
    units[..count].iter().map(unpack)
}

#[inline(always)]
fn words(bytes: &[u8]) -> Result<([u64; 2], &[u8])> {
    let (unit, rest) = bytes.split_first_chunk::<UNIT>().ok_or_else(cut_short)?;
    Ok((bytemuck::cast(*unit), rest))
}

#[cold]
fn cut_short() -> Error {
    malformed("a missing end")
}

/// The error for a message that has `what` wrong with it.
#[cold]
pub fn malformed(what: &str) -> Error {
    error!(Transport, "a message has {what}; check that every PE runs the same build of oxshmem")
}
