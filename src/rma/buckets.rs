//! A small buffer for each PE, in which one thread sorts small things by where they are going.

use std::ops::Range;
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

/// A thing that has its entry in a bucket. Dropping it packs it, so that no entry stays stale after a panic.
struct Unpacked<X, F: Fn(&X, &mut [u8])> {
    thing: X,
    entry: NonNull<[u8]>,
    pack: F,
}

impl<X, F: Fn(&X, &mut [u8])> Unpacked<X, F> {
    #[inline(always)]
    fn pack(&mut self) {
        // SAFETY: the entry is initialized, and its buckets are borrowed by the call that made this.
        (self.pack)(&self.thing, unsafe { self.entry.as_mut() });
    }
}

impl<X, F: Fn(&X, &mut [u8])> Drop for Unpacked<X, F> {
    #[inline(always)]
    fn drop(&mut self) {
        self.pack();
    }
}

/// The buckets. Each takes nothing until it is opened, so that finding those in use costs nothing for the
/// others. The default has none.
#[derive(Default)]
pub(crate) struct Buckets {
    cursors: Box<[Cursor]>,
    /// Where each open bucket starts.
    starts: Box<[NonNull<u8>]>,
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
        Self { cursors, starts: vec![CLOSED.at; pes].into(), memory, capacity, open: Vec::new() }
    }

    /// Where their memory starts.
    pub fn address(&self) -> usize {
        self.memory.as_ptr().addr()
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
        pack: impl Fn(&X, &mut [u8]),
    ) -> Option<X> {
        let cursors = &mut self.cursors[..];
        let mut find = |thing: &X| {
            let (pe, bytes) = place(thing);
            cursors.get_mut(pe)?.advance(bytes)
        };
        let first = things.next()?;
        let Some(entry) = find(&first) else { return Some(first) };
        let mut held = Unpacked { thing: first, entry, pack };
        loop {
            let next = things.next()?;
            let Some(entry) = find(&next) else { return Some(next) };
            held.pack();
            held.entry = entry;
            held.thing = next;
        }
    }

    /// What `pe`'s bucket holds.
    pub fn filled(&self, pe: usize) -> &[u8] {
        let (cursor, start) = (self.cursors[pe], self.starts[pe]);
        if cursor == CLOSED {
            return bytemuck::cast_slice::<u128, u8>(&[]);
        }
        // SAFETY: an open bucket's cursor has come from its start.
        unsafe { std::slice::from_raw_parts(start.as_ptr(), cursor.at.offset_from_unsigned(start)) }
    }

    /// Opens `pe`'s bucket, empty, in its own share of the memory. That starts at a multiple of 16.
    pub fn reset(&mut self, pe: usize) {
        self.open_in(pe, pe * self.capacity..(pe + 1) * self.capacity);
    }

    /// Opens it in these bytes of the memory instead.
    pub fn open_in(&mut self, pe: usize, bytes: Range<usize>) {
        assert!(bytes.start <= bytes.end && bytes.end <= self.memory.len() * 16);
        if self.cursors[pe] == CLOSED {
            self.open.push(pe);
        }
        let memory = self.memory.as_mut_ptr().cast::<u8>();
        let [at, end] = [bytes.start, bytes.end]
            .map(|offset| NonNull::new(memory.wrapping_add(offset)).expect("it is in a vector"));
        (self.cursors[pe], self.starts[pe]) = (Cursor { at, end }, at);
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
