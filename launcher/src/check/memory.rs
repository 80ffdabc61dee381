//! The symmetric memory that the tests of `oxshmem check` use, once on each heap.

use oxshmem::{Array, Atomics, Heap, Memory, Result};

use super::plan::{DATA_WORDS, LINE_WORDS, Update};

pub struct Arrays<'job, M> {
    /// Twice [`DATA_WORDS`], since a PE can be the third for two pairs at once.
    pub data: Array<'job, u64, M>,
    /// Flags that a put raises, and flags that a signal does.
    pub flags: Array<'job, u64, M>,
    pub signals: Atomics<'job, u64, M>,
    pub acks: Atomics<'job, u64, M>,
    /// A word for each [`Update`], which starts as zero and is used once on each PE.
    pub integers: Atomics<'job, u64, M>,
    pub float: Atomics<'job, f64, M>,
}

impl<'job, M: Memory> Arrays<'job, M> {
    /// Collective.
    pub fn new(heap: Heap<'_, 'job, M>) -> Result<Self> {
        let links = DATA_WORDS / LINE_WORDS;
        Ok(Self {
            data: heap.alloc(2 * DATA_WORDS)?,
            flags: heap.alloc(links)?,
            signals: heap.atomics(links)?,
            acks: heap.atomics(links)?,
            integers: heap.atomics(Update::ALL.len())?,
            float: heap.atomics(1)?,
        })
    }

    /// Whether the processor that owns this memory reaches `pe`'s copy by loads and stores.
    pub fn is_mapped(&self, pe: usize) -> bool {
        self.data.view(..).peer_ptr(pe).is_some()
    }
}
