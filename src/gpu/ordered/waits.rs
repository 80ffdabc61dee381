//! Waits on a stream, for one word or several.

use oxshmem_core::{Result, error};

use super::OnGpu;
use crate::gpu::Stream;
use crate::gpu::queue::{NumberType, WaitWords};
use crate::{Atomics, Cmp, Integer, Memory, Number, Word};

impl Stream<'_> {
    /// Holds the stream until this PE's copy of `signal` compares so with `value`.
    pub fn wait_until<'a, S: Memory>(
        &self,
        signal: impl Into<Word<'a, u64, S>>,
        cmp: Cmp,
        value: u64,
    ) -> Result<()> {
        let signal = signal.into();
        self.check_owns(signal.place)?;
        // SAFETY: the word is in a heap.
        self.queue(|queue| unsafe { queue.wait(signal.as_ptr().addr(), cmp, value) })
    }

    /// Holds the stream until each of this PE's `words` has compared so with `value`.
    pub fn wait_until_all<T: Integer + Number, M: Memory>(
        &self,
        words: &Atomics<'_, T, M>,
        cmp: Cmp,
        value: T,
    ) -> Result<()> {
        let mut bits = [0; 8];
        bits[..size_of::<T>()].copy_from_slice(bytemuck::bytes_of(&value));
        self.wait_all(words, cmp, (u64::from_le_bytes(bits), 0))
    }

    /// Like [`wait_until_all`](Self::wait_until_all), with a value for each word. The values are read
    /// when the stream comes here, so a kernel can make them.
    pub fn wait_until_each<T: Integer + Number, M: Memory>(
        &self,
        words: &Atomics<'_, T, M>,
        cmp: Cmp,
        values: impl OnGpu<T>,
    ) -> Result<()> {
        values.check_job(self)?;
        let ((values, len), count) = (values.source(), words.len());
        if len != count {
            return Err(error!(OutOfBounds, "there are {len} values for {count} words"));
        }
        self.wait_all(words, cmp, (0, values.ptr.addr()))
    }

    fn wait_all<T: Integer + Number, M: Memory>(
        &self,
        words: &Atomics<'_, T, M>,
        cmp: Cmp,
        (value, values): (u64, usize),
    ) -> Result<()> {
        self.check_owns(words.0.allocation.place())?;
        let (number, count) = (NumberType::of::<T>(), words.len());
        let words =
            WaitWords { words: words.as_ptr().addr(), values, skip: 0, count, value, number, cmp };
        // SAFETY: the words are in a heap, and there is a value for each.
        self.queue(|queue| unsafe { queue.wait_all(words) })
    }
}
