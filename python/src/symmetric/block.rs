//! GPU memory that one process allocates alone, and that those of any group may map later.

use std::collections::BTreeMap;
use std::sync::Arc;

use oxshmem::Result;
use oxshmem_core::backing::{Backing, Chunk, Reservation};
use oxshmem_device::{Function, Gpu, kernels};
use parking_lot::Mutex;

/// Each reserved range has room for this many times the GPU's memory.
const RANGE_FACTOR: usize = 4;

/// A reserved range, and what is unused of it.
type Addresses = (Arc<dyn Reservation>, std::ops::Range<usize>);

/// A GPU on which blocks are allocated. It stays open until the process ends.
pub struct Card {
    pub gpu: Gpu,
    pub backing: Box<dyn Backing>,
    /// It is loaded early, since loading could wait for a kernel that waits.
    pub handshake: Function,
    addresses: Mutex<Option<Addresses>>,
}

/// A block of this process or of another. Fields drop in order.
pub struct Mapping {
    pub chunk: Box<dyn Chunk>,
    pub bytes: usize,
    _range: Option<Arc<dyn Reservation>>,
}

impl Card {
    pub fn open(ordinal: usize) -> Result<&'static Self> {
        static OPEN: Mutex<BTreeMap<usize, &'static Card>> = Mutex::new(BTreeMap::new());
        let mut open = OPEN.lock();
        if let Some(card) = open.get(&ordinal) {
            return Ok(card);
        }
        let gpu = Gpu::open(ordinal)?;
        let backing = gpu.backing()?;
        let handshake = gpu.load(&kernels::PADS)?.function("oxshmem_handshake")?;
        let card =
            Box::leak(Box::new(Self { gpu, backing, handshake, addresses: Mutex::new(None) }));
        Ok(*open.entry(ordinal).or_insert(card))
    }

    /// A new block of at least `bytes`, with any contents.
    pub fn create(&self, bytes: usize) -> Result<Mapping> {
        self.backing.admit(bytes, 0)?;
        let bytes = bytes.max(1).next_multiple_of(self.backing.granule());
        // SAFETY: `map` gives an unused place.
        self.gpu.while_current(|| self.map(bytes, |at| unsafe { self.backing.create(bytes, at) }))
    }

    /// Has `make` map `bytes` at an unused place, if the backing takes one.
    ///
    /// Places only rise. PyTorch's pools take the lowest of equal free blocks, which must be the same
    /// block on every rank.
    pub fn map(
        &self,
        bytes: usize,
        make: impl FnOnce(Option<usize>) -> Result<Box<dyn Chunk>>,
    ) -> Result<Mapping> {
        let mut addresses = self.addresses.lock();
        if addresses.as_ref().is_none_or(|(_, unused)| unused.len() < bytes) {
            let room = (RANGE_FACTOR * self.backing.capacity()).max(bytes);
            let room = room.next_multiple_of(self.backing.granule());
            *addresses = self.backing.reserve(room)?.map(|range| {
                let start = range.address();
                (Arc::from(range), start..start + room)
            });
        }
        let chunk = make(addresses.as_ref().map(|(_, unused)| unused.start))?;
        let _range = addresses.as_mut().map(|(range, unused)| {
            unused.start += bytes;
            Arc::clone(range)
        });
        Ok(Mapping { chunk, bytes, _range })
    }
}
