//! What a kind of memory must offer to carry a symmetric heap.
//!
//! A heap grows in chunks. Each PE creates its own and exports a handle to it, and its neighbours,
//! the other PEs of its node, import that.

use std::os::fd::OwnedFd;

use crate::segment::MemoryKind;
use crate::{Result, error};

/// What another process on the node needs in order to import a chunk.
#[derive(Debug, Default)]
pub struct Handle {
    /// At most [`Handle::MAX_BYTES`], whose meaning is up to the backing.
    pub bytes: Vec<u8>,
    /// A descriptor, for backings that share by one.
    pub fd: Option<OwnedFd>,
}

impl Handle {
    /// The most that `bytes`, or a backing's identity, can hold.
    pub const MAX_BYTES: usize = 256;
}

/// What this PE's processor can do with a neighbour's chunks, once they are imported.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reach {
    /// Loads, stores and atomics.
    Full,
    /// Loads and stores. Its read-modify-writes are sent to the neighbour, which executes them.
    NoAtomics,
}

/// A range of addresses with nothing behind it. Dropped after every chunk that is mapped in it.
pub trait Reservation: Send + Sync {
    /// Its first address, a multiple of the backing's granule.
    fn address(&self) -> usize;
}

/// Mapped memory. Dropping it unmaps it and releases its handle. Importers drop theirs before the
/// owner does.
pub trait Chunk: Send + Sync {
    /// Its first address, a multiple of 4,096 at least.
    fn address(&self) -> usize;

    /// A handle for the other processes of the node. Called on chunks that are not imports.
    fn export(&self) -> Result<Handle>;
}

/// A source of memory that processes of one node can share.
///
/// # Safety
/// A chunk's whole length must be readable and writable by its kind of processor until it is
/// dropped, except where it is discarded. It must lie at `at` when that is given, an import must
/// alias the exported chunk, and an adopted chunk its buffer.
pub unsafe trait Backing: Send + Sync {
    /// The kind of memory that it gives.
    fn kind(&self) -> MemoryKind;

    /// A power of two that divides every size and every chosen address.
    fn granule(&self) -> usize;

    /// The most that one PE could ever hold, which sizes its slot in the reserved range.
    fn capacity(&self) -> usize;

    /// Names this PE's memory to its neighbours, for [`Backing::reaches`]. It may bring the
    /// descriptor of a small allocation, for a trial import.
    fn identity(&self) -> Result<Handle> {
        Ok(Handle::default())
    }

    /// What works on imported chunks of the neighbour with this identity. An error of kind
    /// `Unavailable` names the cause and the fix, and sends that neighbour's traffic through the
    /// proxy; any other error fails the heap.
    fn reaches(&self, _identity: &Handle) -> Result<Reach> {
        Ok(Reach::Full)
    }

    /// Reserves addresses, or gives `None` if this backing cannot choose where chunks map.
    fn reserve(&self, bytes: usize) -> Result<Option<Box<dyn Reservation>>>;

    /// Refuses `bytes` more, for a heap that has `held`, if `create` or `refill` would accept them
    /// although the machine cannot spare the memory. Every PE asks before any of them takes it.
    fn admit(&self, _bytes: usize, _held: usize) -> Result<()> {
        Ok(())
    }

    /// Creates and maps a chunk, whose content is unspecified.
    ///
    /// # Safety
    /// `at` is given exactly when the backing reserves, and then is an unused part of a reservation.
    unsafe fn create(&self, bytes: usize, at: Option<usize>) -> Result<Box<dyn Chunk>>;

    /// Maps a neighbour's chunk of `bytes`.
    ///
    /// # Safety
    /// As for [`Backing::create`].
    unsafe fn import(
        &self,
        handle: Handle,
        bytes: usize,
        at: Option<usize>,
    ) -> Result<Box<dyn Chunk>>;

    /// Maps the program's own `buffer` a second time, as a chunk.
    ///
    /// # Safety
    /// `at` is an unused part of a reservation.
    unsafe fn adopt(&self, _buffer: usize, _bytes: usize, _at: usize) -> Result<Box<dyn Chunk>> {
        Err(error!(Unavailable, "a heap in host memory cannot; unset OXSHMEM_GPU_HEAP"))
    }

    /// Whether [`Backing::discard`] and [`Backing::refill`] work.
    fn can_discard(&self) -> bool {
        false
    }

    /// Gives the memory behind a range of this PE's `own` chunks back to the system. Of imported
    /// chunks, notes that their owner does so. The range may span chunks that are adjacent.
    ///
    /// # Safety
    /// The range is whole granules of mapped chunks, which nothing uses until their owner refills them.
    unsafe fn discard(&self, _address: usize, _bytes: usize, _own: bool) {}

    /// Puts memory, whose content is unspecified, behind a range that was discarded.
    ///
    /// # Safety
    /// The range is whole granules of this PE's own chunks.
    unsafe fn refill(&self, _address: usize, _bytes: usize) -> Result<()> {
        Ok(())
    }

    /// Zeroes a range, which may span chunks that are adjacent, and waits for that.
    ///
    /// # Safety
    /// The range lies in this PE's own chunks.
    unsafe fn zero(&self, address: usize, bytes: usize) -> Result<()>;

    /// Copies between two ranges that do not overlap, and waits for that.
    ///
    /// # Safety
    /// Both ranges lie in this PE's own chunks.
    unsafe fn copy(&self, to: usize, from: usize, bytes: usize) -> Result<()>;
}
