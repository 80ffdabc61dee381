//! A small buffer for each PE, in which one thread sorts small things by where they are going.

use std::ptr::NonNull;

/// The free part of one bucket. Both dangle until it is opened.
#[derive(Clone, Copy, PartialEq)]
struct Cursor {
    at: NonNull<u8>,
    end: NonNull<u8>,
}

const CLOSED: Cursor = Cursor { at: NonNull::dangling(), end: NonNull::dangling() };

/// How many things a loop reads before it stores any. A load may have to wait for the addresses of all
/// earlier stores, and always does where speculative store bypass is off, as in many virtual machines.
/// A loop whose stores go where its loads say then runs one pass at a time.
pub(crate) const GROUP: usize = 4;

/// The next group of `things`, or the fewer with which it ends.
#[inline(always)]
pub(crate) fn next_group<X>(
    things: &mut impl Iterator<Item = X>,
) -> Result<[X; GROUP], [Option<X>; GROUP]> {
    let Some(a) = things.next() else { return Err([None, None, None, None]) };
    let Some(b) = things.next() else { return Err([Some(a), None, None, None]) };
    let Some(c) = things.next() else { return Err([Some(a), Some(b), None, None]) };
    let Some(d) = things.next() else { return Err([Some(a), Some(b), Some(c), None]) };
    Ok([a, b, c, d])
}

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

    /// Whether `pe`'s bucket is open, and has room for so many bytes.
    #[inline(always)]
    pub fn has_room(&self, pe: usize, bytes: usize) -> bool {
        let room = |Cursor { at, end }: &Cursor| end.addr().get() - at.addr().get();
        self.cursors.get(pe).is_some_and(|cursor| room(cursor) >= bytes)
    }

    /// The next `bytes` of `pe`'s bucket, unless that is closed, full, or does not exist.
    #[inline(always)]
    pub fn take(&mut self, pe: usize, bytes: usize) -> Option<&mut [u8]> {
        let cursor = self.cursors.get_mut(pe)?;
        let at = cursor.at;
        // An address and a length that are both below 2⁶³ cannot overflow.
        if bytes.cast_signed() <= 0 || at.addr().get() + bytes > cursor.end.addr().get() {
            return None;
        }
        // SAFETY: the bytes lie in the bucket, which is initialized and borrowed with `self`.
        unsafe {
            cursor.at = at.add(bytes);
            Some(std::slice::from_raw_parts_mut(at.as_ptr(), bytes))
        }
    }

    /// [`take`](Self::take) for a group of PEs and sizes, or nothing if any bucket lacks room for the
    /// whole group.
    #[inline(always)]
    pub fn take_group(&mut self, group: [(usize, usize); GROUP]) -> Option<[&mut [u8]; GROUP]> {
        let all = group.iter().fold(0, |sum: usize, (_, bytes)| sum.saturating_add(*bytes));
        if !group.iter().all(|(pe, _)| self.has_room(*pe, all)) {
            return None;
        }
        // SAFETY: each bucket exists, has room, is initialized, and is borrowed with `self`. A cursor
        // only advances, so the slices do not overlap.
        Some(group.map(|(pe, bytes)| unsafe {
            let cursor = self.cursors.get_unchecked_mut(pe);
            let at = cursor.at;
            cursor.at = at.add(bytes);
            std::slice::from_raw_parts_mut(at.as_ptr(), bytes)
        }))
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
