//! The proxy's copies on NVIDIA: a stream for each direction, with events that show how far it has come.

use std::collections::VecDeque;

use oxshmem_core::Result;

use super::driver::Cuda;
use super::sys::*;
use crate::backend::Gpu;
use crate::copier::{Copier, Direction};
use crate::library::call;
use crate::stream::{Event, Priority, Stream};

/// The longest copy to the GPU that CUDA's guide treats as short. Driver 580 draws the line at 24 KiB.
const SHORT_COPY_BYTES: usize = 64 << 10;

/// An event costs about as much as a copy of this length within GPUs, so shorter ones share theirs.
const SHARED_EVENT_BYTES: usize = 4 << 20;
const DIRECTIONS: usize = 3;

/// A stream, whose copies are numbered from 1 and complete in that order.
struct CopyStream {
    stream: Stream,
    started: usize,
    done: usize,
    /// The copy that `is_done` was last asked about.
    asked: usize,
    /// Each recorded event, after the copy with that number.
    events: VecDeque<(usize, Event)>,
    idle: Vec<Event>,
}

impl CopyStream {
    fn new(gpu: &Gpu) -> Result<Self> {
        let (stream, events) = (gpu.stream(Priority::High)?, VecDeque::new());
        Ok(Self { stream, started: 0, done: 0, asked: 0, events, idle: Vec::new() })
    }

    fn record(&mut self) -> Result<()> {
        let event = self.idle.pop().map_or_else(|| self.stream.gpu().event(), Ok)?;
        self.stream.record(&event)?;
        self.events.push_back((self.started, event));
        Ok(())
    }

    fn is_done(&mut self, copy: usize) -> Result<bool> {
        if copy > self.events.back().map_or(self.done, |(last, _)| *last) {
            self.record()?;
        }
        // A caller that goes through its copies in order needs the driver's answer only once.
        let asked = std::mem::replace(&mut self.asked, copy);
        if self.done < asked && asked < copy {
            return Ok(false);
        }
        while self.done < copy && self.events[0].1.is_done()? {
            let (last, event) = self.events.pop_front().expect("an event follows the copy");
            self.done = last;
            self.idle.push(event);
        }
        Ok(copy <= self.done)
    }
}

pub(super) struct StreamCopier {
    cuda: &'static Cuda,
    /// By [`Direction`].
    streams: [CopyStream; DIRECTIONS],
}

impl StreamCopier {
    pub fn new(cuda: &'static Cuda, gpu: &Gpu) -> Result<Self> {
        let stream = || CopyStream::new(gpu);
        Ok(Self { cuda, streams: [stream()?, stream()?, stream()?] })
    }

    /// The driver writes a short copy from the host into a hardware queue of kernels, where it could
    /// stand behind the kernel that waits for it. Any copy of two rows goes to a copy engine instead.
    ///
    /// # Safety
    /// As for [`Copier::start`], with two bytes or more.
    unsafe fn upload_as_rows(&self, to: usize, from: usize, bytes: usize) -> Result<()> {
        let stream = &self.streams[Direction::FromHost as usize].stream;
        let on = stream.gpu().enter()?;
        let two_rows = |offset: usize, width: usize| {
            let [from, to] = [from, to].map(|start| Rows {
                kind: CU_MEMORYTYPE_UNIFIED,
                address: start + offset,
                pitch: width,
                ..Rows::default()
            });
            let copy = RowCopy { from, to, width, height: 2 };
            // SAFETY: the rows lie in the ranges for which the caller vouches, and the stream is live.
            unsafe { call!(on, self.cuda.driver.copy_rows, &copy, stream.raw) }
        };
        two_rows(0, bytes / 2)?;
        if bytes % 2 == 1 { two_rows(bytes - 2, 1) } else { Ok(()) }
    }
}

impl Copier for StreamCopier {
    unsafe fn start(
        &mut self,
        direction: Direction,
        to: usize,
        from: usize,
        bytes: usize,
    ) -> Result<usize> {
        // SAFETY: passed on to the caller.
        unsafe {
            if direction == Direction::FromHost && (2..=SHORT_COPY_BYTES).contains(&bytes) {
                self.upload_as_rows(to, from, bytes)?;
            } else {
                self.streams[direction as usize].stream.copy(to, from, bytes)?;
            }
        }
        let stream = &mut self.streams[direction as usize];
        stream.started += 1;
        if direction != Direction::BetweenGpus || bytes >= SHARED_EVENT_BYTES {
            stream.record()?;
        }
        Ok(stream.started * DIRECTIONS + direction as usize)
    }

    fn is_done(&mut self, token: usize) -> Result<bool> {
        self.streams[token % DIRECTIONS].is_done(token / DIRECTIONS)
    }
}

impl Drop for StreamCopier {
    fn drop(&mut self) {
        for CopyStream { stream, .. } in &self.streams {
            // After a failure the GPU runs nothing more, so the memory is free to go either way.
            let _ = stream.synchronize();
        }
    }
}
