//! A small buffer for each PE, in which one thread sorts small things by where they are going.

use std::ptr::null_mut;

/// The free part of one bucket. Both are null until it is opened.
#[derive(Clone, Copy)]
struct Cursor {
    at: *mut u8,
    end: *mut u8,
}

const CLOSED: Cursor = Cursor { at: null_mut(), end: null_mut() };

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
        let cursor = self.cursors.get_mut(pe)?;
        let at = cursor.at;
        if bytes == 0 || cursor.end.addr() - at.addr() < bytes {
            return None;
        }
        // SAFETY: the bytes lie in the bucket, which is initialized and borrowed with `self`.
        unsafe {
            cursor.at = at.add(bytes);
            Some(std::slice::from_raw_parts_mut(at, bytes))
        }
    }

    /// What `pe`'s bucket holds.
    pub fn filled(&self, pe: usize) -> &[u8] {
        let Cursor { at, end } = self.cursors[pe];
        if end.is_null() {
            return bytemuck::cast_slice::<u128, u8>(&[]);
        }
        let len = self.capacity - (end.addr() - at.addr());
        // SAFETY: an open bucket is the `capacity` bytes before its end.
        unsafe { std::slice::from_raw_parts(end.sub(self.capacity), len) }
    }

    /// Opens `pe`'s bucket, empty.
    pub fn reset(&mut self, pe: usize) {
        if self.cursors[pe].end.is_null() {
            self.open.push(pe);
        }
        let at = self.memory.as_mut_ptr().cast::<u8>().wrapping_add(pe * self.capacity);
        self.cursors[pe] = Cursor { at, end: at.wrapping_add(self.capacity) };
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
