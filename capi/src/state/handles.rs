//! Handles are numbers, so that a stale or wild one is an error and not a crash.
//!
//! A handle is an index in its table under a serial number that the process never gives out again.
//! A *short* handle is the index alone, for the handles that `shmem.h` names and those that its
//! inline paths take. Short handles are reused in turn, as late as possible.

use std::collections::VecDeque;
use std::ops::Range;
use std::ptr::null_mut;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicUsize};

use parking_lot::Mutex;

/// `SHMEM_TEAM_INVALID` and `SHMEM_CTX_INVALID`.
pub const INVALID: usize = 0;

/// The low bits of a handle, which hold its index.
const INDEX_BITS: u32 = 16;
static NEXT_SERIAL: AtomicUsize = AtomicUsize::new(1);

#[inline(always)]
fn index_of(handle: usize) -> usize {
    handle % (1 << INDEX_BITS)
}

/// Values by handle. Readers take no lock.
pub struct Handles<T> {
    /// Each is null, or a box with a handle and its value.
    entries: Box<[AtomicPtr<(usize, T)>]>,
    free: Mutex<FreeIndices>,
}

struct FreeIndices {
    short: VecDeque<usize>,
    /// The others that have been used.
    others: Vec<usize>,
    /// This one and all above have never been used.
    unused: usize,
}

impl<T> Handles<T> {
    /// A table for the `short` handles, and for `most` others.
    pub fn new(short: Range<usize>, most: usize) -> Self {
        assert!(short.start > INVALID && short.end + most <= 1 << INDEX_BITS);
        // The allocator gives zeros without touching them.
        let zeros = Box::into_raw(vec![0usize; short.end + most].into_boxed_slice());
        Self {
            // SAFETY: an atomic pointer has the layout of a `usize`, and zero is null.
            entries: unsafe { Box::from_raw(zeros as *mut [AtomicPtr<_>]) },
            free: Mutex::new(FreeIndices {
                unused: short.end,
                short: short.collect(),
                others: Vec::new(),
            }),
        }
    }

    /// Gives `value` a handle, which is short if that is wanted and one is free. The table must have
    /// room.
    pub fn insert(&self, value: T, wants_short: bool) -> usize {
        let free = &mut *self.free.lock();
        let short = if wants_short { free.short.pop_front() } else { None };
        let handle = short.unwrap_or_else(|| {
            let index = free.others.pop().unwrap_or(free.unused);
            free.unused = free.unused.max(index + 1);
            NEXT_SERIAL.fetch_add(1, Relaxed) << INDEX_BITS | index
        });
        self.entries[index_of(handle)].store(Box::into_raw(Box::new((handle, value))), Release);
        handle
    }

    #[inline(always)]
    pub fn get(&self, handle: usize) -> Option<&T> {
        // SAFETY: an entry holds null or a box, which `remove` takes only when nobody uses it.
        let (own, value) = unsafe { self.entries.get(index_of(handle))?.load(Acquire).as_ref() }?;
        (*own == handle).then_some(value)
    }

    /// Drops a handle's value.
    ///
    /// # Safety
    /// Nothing else uses it.
    pub unsafe fn remove(&self, handle: usize) {
        if self.get(handle).is_none() {
            return;
        }
        let index = index_of(handle);
        // SAFETY: the entry held this box, and no longer does.
        let entry = unsafe { Box::from_raw(self.entries[index].swap(null_mut(), Acquire)) };
        let mut free = self.free.lock();
        if index == handle {
            free.short.push_back(index)
        } else {
            free.others.push(index)
        }
        // The drop may wait. It also frees a slot or a context id, whose next user needs an index.
        drop(free);
        drop(entry);
    }

    /// Drops every value, the highest index first. The table takes no more.
    ///
    /// # Safety
    /// Nothing else uses them.
    pub unsafe fn clear(&self) {
        let used = &self.entries[..self.free.lock().unused];
        let entries = used.iter().rev().map(|entry| entry.swap(null_mut(), Acquire));
        // SAFETY: the entry held this box, and no longer does.
        entries
            .filter(|entry| !entry.is_null())
            .for_each(|entry| drop(unsafe { Box::from_raw(entry) }));
    }
}
