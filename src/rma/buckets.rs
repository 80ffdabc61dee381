//! A small buffer for each PE, in which one thread sorts small things by where they are going.

use std::ptr::NonNull;

/// The free part of one bucket. Both dangle until it is opened.
#[derive(Clone, Copy, PartialEq)]
struct Cursor {
    at: NonNull<u8>,
    end: NonNull<u8>,
}

impl Cursor {
    /// Takes the next `bytes`, if there are so many.
    #[inline(always)]
    fn advance(&mut self, bytes: usize) -> Option<NonNull<[u8]>> {
        let at = self.at;
        // An address and a length that are both below 2⁶³ cannot overflow.
        if bytes.cast_signed() <= 0 || at.addr().get() + bytes > self.end.addr().get() {
            return None;
        }
        // SAFETY: that is at most the bucket's end.
        self.at = unsafe { at.add(bytes) };
        Some(NonNull::slice_from_raw_parts(at, bytes))
    }
}

const CLOSED: Cursor = Cursor { at: NonNull::dangling(), end: NonNull::dangling() };

/// The buckets. Each starts at a multiple of 16 bytes, and takes nothing until it is opened, so that
/// finding those in use costs nothing for the others. The default has none.
#[derive(Default)]
pub(crate) struct Buckets {
    cursors: Box<[Cursor]>,
    /// Zeroed by the system, so a bucket that is never used takes no page.
    memory: Vec<u128>,
    capacity: usize,
    open: Vec<usize>,
}

// SAFETY: the cursors point into `memory`, which it owns.
unsafe impl Send for Buckets {}
// SAFETY: as above, and `&self` only reads.
unsafe impl Sync for Buckets {}

impl Buckets {
    /// Makes `pes` buckets of `capacity` bytes, which is a multiple of 16.
    pub fn new(pes: usize, capacity: usize) -> Self {
        assert!(capacity.is_multiple_of(16));
        let (cursors, memory) = (vec![CLOSED; pes].into(), vec![0; pes * capacity / 16]);
        Self { cursors, memory, capacity, open: Vec::new() }
    }

    /// How many there are.
    pub fn pes(&self) -> usize {
        self.cursors.len()
    }

    /// The next `bytes` of `pe`'s bucket, unless that is closed, full, or does not exist.
    #[inline(always)]
    pub fn take(&mut self, pe: usize, bytes: usize) -> Option<&mut [u8]> {
        // SAFETY: it lies in the bucket, which is initialized and borrowed with `self`.
        self.cursors.get_mut(pe)?.advance(bytes).map(|mut entry| unsafe { entry.as_mut() })
    }

    /// Sorts `things` into their buckets until one finds no room, and gives that. `place` gives a thing's
    /// PE and size, and `pack` fills its entry.
    ///
    /// Each is packed only after the next has found its place. A load may wait for the addresses of all
    /// earlier stores, and always does where speculative store bypass is off, as in many virtual
    /// machines. An entry's address comes from two loads in a row, which every pass would else wait for.
    #[inline(always)]
    pub fn sort<X>(
        &mut self,
        things: &mut impl Iterator<Item = X>,
        place: impl Fn(&X) -> (usize, usize),
        pack: impl Fn(X, &mut [u8]),
    ) -> Option<X> {
        let cursors = &mut self.cursors[..];
        let mut find = |thing: &X| {
            let (pe, bytes) = place(thing);
            cursors.get_mut(pe)?.advance(bytes)
        };
        // SAFETY: an entry lies in a bucket, which is initialized and borrowed with `self`.
        let pack = |(thing, mut entry): (X, NonNull<[u8]>)| pack(thing, unsafe { entry.as_mut() });
        let first = things.next()?;
        let Some(entry) = find(&first) else { return Some(first) };
        let mut held = (first, entry);
        let left = loop {
            let Some(next) = things.next() else { break None };
            let Some(entry) = find(&next) else { break Some(next) };
            pack(std::mem::replace(&mut held, (next, entry)));
        };
        pack(held);
        left
    }

    /// What `pe`'s bucket holds.
    pub fn filled(&self, pe: usize) -> &[u8] {
        let cursor @ Cursor { at, end } = self.cursors[pe];
        if cursor == CLOSED {
            return bytemuck::cast_slice::<u128, u8>(&[]);
        }
        let len = self.capacity - (end.addr().get() - at.addr().get());
        // SAFETY: an open bucket is the `capacity` bytes before its end.
        unsafe { std::slice::from_raw_parts(end.sub(self.capacity).as_ptr(), len) }
    }

    /// Opens `pe`'s bucket, empty.
    pub fn reset(&mut self, pe: usize) {
        if self.cursors[pe] == CLOSED {
            self.open.push(pe);
        }
        let at = self.memory.as_mut_ptr().cast::<u8>().wrapping_add(pe * self.capacity);
        let [at, end] = [at, at.wrapping_add(self.capacity)]
            .map(|pointer| NonNull::new(pointer).expect("it points into a vector"));
        self.cursors[pe] = Cursor { at, end };
    }

    /// Gives `each` the PE and the content of every bucket that has any, and closes them all.
    pub fn drain<E>(
        &mut self,
        mut each: impl FnMut(usize, &[u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        while let Some(&pe) = self.open.last() {
            if let filled @ [_, ..] = self.filled(pe) {
                each(pe, filled)?;
            }
            self.cursors[pe] = CLOSED;
            self.open.pop();
        }
        Ok(())
    }
}
