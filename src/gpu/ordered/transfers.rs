//! Put, get, signal and quiet on a stream.

use bytemuck::Pod;
use oxshmem_core::Result;

use crate::api::memory::sealed::Source;
use crate::gpu::queue::{Data, Signal, SignalUpdate};
use crate::gpu::{Buffer, Stream};
use crate::rma::Place;
use crate::{Array, Device, Memory, Strides, View, Word};

/// The local side of a stream's put or get: a [`Buffer`], or this PE's copy of GPU heap memory.
pub trait OnGpu<T>: Source<T> + sealed::OfJob {}
impl<T: Pod> OnGpu<T> for &Buffer<'_, T> {}
impl<T: Pod> OnGpu<T> for &Array<'_, T, Device> {}
impl<T: Pod> OnGpu<T> for View<'_, T, Device> {}

mod sealed {
    pub trait OfJob {
        /// Refuses a stream of another job, which the memory would not wait for before it is freed.
        fn check_job(&self, stream: &super::Stream<'_>) -> super::Result<()>;
    }
}

impl<T> sealed::OfJob for &Buffer<'_, T> {
    fn check_job(&self, stream: &Stream<'_>) -> Result<()> {
        stream.rt.check_same_job(&self.memory.rt)
    }
}

impl<T> sealed::OfJob for &Array<'_, T, Device> {
    fn check_job(&self, stream: &Stream<'_>) -> Result<()> {
        stream.check_owns(self.allocation.place())
    }
}

impl<T> sealed::OfJob for View<'_, T, Device> {
    fn check_job(&self, stream: &Stream<'_>) -> Result<()> {
        stream.check_owns(self.place)
    }
}

impl Stream<'_> {
    /// Queues a put of `source` to `dest` on `pe`. Later work on the stream may change `source`; the
    /// data has arrived after a [`quiet`](Self::quiet), a barrier or a `synchronize`. The two sides of
    /// a put or a get to this PE may overlap.
    pub fn put<'a, T: Pod, M: Memory>(
        &self,
        dest: impl Into<View<'a, T, M>>,
        source: impl OnGpu<T>,
        pe: usize,
    ) -> Result<()> {
        self.transfer(self.data(dest.into(), source, true)?, SignalUpdate::default(), pe)
    }

    /// Queues a get of `source` on `pe` into `dest`, which later work on the stream finds there.
    pub fn get<'a, T: Pod, M: Memory>(
        &self,
        dest: impl OnGpu<T>,
        source: impl Into<View<'a, T, M>>,
        pe: usize,
    ) -> Result<()> {
        self.transfer(self.data(source.into(), dest, false)?, SignalUpdate::default(), pe)
    }

    /// Queues a put of evenly spaced parts of `source` to `dest` on `pe`. The gaps stay as they are.
    /// If parts of the two sides overlap, the job ends.
    pub fn put_strided<'a, T: Pod, M: Memory>(
        &self,
        dest: impl Into<View<'a, T, M>>,
        source: impl OnGpu<T>,
        strides: Strides,
        pe: usize,
    ) -> Result<()> {
        self.strided(dest.into(), source, (strides, true), pe)
    }

    /// Like [`put_strided`](Self::put_strided), for a get.
    pub fn get_strided<'a, T: Pod, M: Memory>(
        &self,
        dest: impl OnGpu<T>,
        source: impl Into<View<'a, T, M>>,
        strides: Strides,
        pe: usize,
    ) -> Result<()> {
        self.strided(source.into(), dest, (strides, false), pe)
    }

    /// Queues a put, and then the setting of `signal` on the same PE to `value`.
    pub fn put_signal<'a, T: Pod, M: Memory, S: Memory>(
        &self,
        dest: impl Into<View<'a, T, M>>,
        source: impl OnGpu<T>,
        signal: impl Into<Word<'a, u64, S>>,
        value: u64,
        pe: usize,
    ) -> Result<()> {
        self.transfer(
            self.data(dest.into(), source, true)?,
            self.update(signal.into(), value, Signal::Set)?,
            pe,
        )
    }

    /// Queues a put, and then the addition of `value` to `signal` on the same PE.
    pub fn put_signal_add<'a, T: Pod, M: Memory, S: Memory>(
        &self,
        dest: impl Into<View<'a, T, M>>,
        source: impl OnGpu<T>,
        signal: impl Into<Word<'a, u64, S>>,
        value: u64,
        pe: usize,
    ) -> Result<()> {
        self.transfer(
            self.data(dest.into(), source, true)?,
            self.update(signal.into(), value, Signal::Add)?,
            pe,
        )
    }

    /// Queues the setting of `signal` on `pe`, after the stream's earlier puts to that PE.
    pub fn signal_set<'a, S: Memory>(
        &self,
        signal: impl Into<Word<'a, u64, S>>,
        value: u64,
        pe: usize,
    ) -> Result<()> {
        self.transfer(Data::default(), self.update(signal.into(), value, Signal::Set)?, pe)
    }

    /// Queues an addition to `signal` on `pe`, after the stream's earlier puts to that PE.
    pub fn signal_add<'a, S: Memory>(
        &self,
        signal: impl Into<Word<'a, u64, S>>,
        value: u64,
        pe: usize,
    ) -> Result<()> {
        self.transfer(Data::default(), self.update(signal.into(), value, Signal::Add)?, pe)
    }

    /// Holds the stream until its earlier operations, and those of its earlier kernels, are complete.
    pub fn quiet(&self) -> Result<()> {
        self.queue(|queue| queue.quiet())
    }

    /// Refuses a handle of another job.
    pub(super) fn check_owns(&self, place: Place<'_>) -> Result<()> {
        self.rt.check_same_job(place.ep)
    }

    fn data<T: Pod, M: Memory>(
        &self,
        remote: View<'_, T, M>,
        local: impl OnGpu<T>,
        puts: bool,
    ) -> Result<Data> {
        self.check_owns(remote.place).and(local.check_job(self))?;
        let (local, len) = local.source();
        Ok(Data {
            remote: remote.as_ptr().addr(),
            local: local.ptr.addr(),
            bytes: remote.bytes_for(len)?,
            puts,
        })
    }

    fn update<S: Memory>(
        &self,
        word: Word<'_, u64, S>,
        value: u64,
        how: Signal,
    ) -> Result<SignalUpdate> {
        self.check_owns(word.place).map(|()| SignalUpdate {
            word: word.as_ptr().addr(),
            value,
            how,
        })
    }

    fn transfer(&self, data: Data, update: SignalUpdate, pe: usize) -> Result<()> {
        // SAFETY: the ranges were made from live handles of equal lengths.
        self.queue(|queue| unsafe { queue.transfer(data, update, pe) })
    }

    fn strided<T: Pod, M: Memory>(
        &self,
        remote: View<'_, T, M>,
        local: impl OnGpu<T>,
        (strides, puts): (Strides, bool),
        pe: usize,
    ) -> Result<()> {
        self.check_owns(remote.place).and(local.check_job(self))?;
        let (local, len) = local.source();
        let (bytes, steps) = match puts {
            true => strides.bytes::<T>(remote.len(), len)?,
            false => {
                strides.bytes::<T>(len, remote.len()).map(|(bytes, [a, b])| (bytes, [b, a]))?
            }
        };
        let data = Data { remote: remote.as_ptr().addr(), local: local.ptr.addr(), bytes, puts };
        // SAFETY: every block lies in its handle's range.
        self.queue(|queue| unsafe { queue.strided(data, steps, strides.count, pe) })
    }
}
