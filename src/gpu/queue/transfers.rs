//! Puts, gets, signals, waits and the quiet.

use oxshmem_core::{Result, error};
use oxshmem_device::{Grid, Vendor};

use super::launch::{ONE_WAVE, Queue};
use super::number::NumberType;
use crate::rma::Cmp;

/// The two ends of a transfer.
#[derive(Clone, Copy, Default)]
pub struct Data {
    /// This PE's address of the symmetric side.
    pub remote: usize,
    /// Where kernels find the other side.
    pub local: usize,
    /// The length, or in a strided transfer that of one block.
    pub bytes: usize,
    /// Whether it is a put.
    pub puts: bool,
}

/// As in `signal.hpp`.
#[derive(Clone, Copy, Default)]
#[repr(u8)]
#[allow(missing_docs, reason = "the names say it")]
pub enum Signal {
    #[default]
    Set,
    Add,
}

/// An update of a signal.
#[derive(Clone, Copy, Default)]
pub struct SignalUpdate {
    /// This PE's address of the signal; 0 for no update.
    pub word: usize,
    /// What is stored or added.
    pub value: u64,
    /// Which of the two.
    pub how: Signal,
}

/// As `Words` in `stream.hip`: the words of a wait, and what they are compared with.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct WaitWords {
    /// The address of the first.
    pub words: usize,
    /// The address of a value for each word, or 0.
    pub values: usize,
    /// The address of an `i32` for each word, which leaves it out unless it is 0; or 0.
    pub skip: usize,
    /// How many words there are.
    pub count: usize,
    /// The bits of the value for all words, if `values` is 0.
    pub value: u64,
    /// An integer of 2 bytes or more.
    pub number: NumberType,
    /// How each word is compared with its value.
    pub cmp: Cmp,
}

/// Up to this size, one block does a put and its signal sooner than two kernels would.
const ONE_BLOCK_BYTES: usize = 128 << 10;

impl Queue<'_> {
    fn target(self, pe: usize) -> Result<i32> {
        let pes = self.rt.pes();
        if pe >= pes {
            return Err(error!(InvalidPe, "there is no PE {pe} in a job of {pes}"));
        }
        Ok(pe as i32)
    }

    /// Queues a put or a get, and then the update of a signal on the same PE.
    ///
    /// # Safety
    /// The ranges are as [`Queue`] says.
    pub unsafe fn transfer(self, data: Data, update: SignalUpdate, pe: usize) -> Result<()> {
        let (Data { remote, local, bytes, puts }, SignalUpdate { word, value, how }) =
            (data, update);
        let target = self.target(pe)?;
        let grid = match word {
            0 => self.spread(bytes, 64),
            _ => Grid::new(1, bytes.div_ceil(16).next_multiple_of(32).clamp(32, 512) as u32),
        };
        // SAFETY: these are the kernel's arguments, and the caller vouches for the ranges.
        unsafe {
            if word != 0 && bytes > ONE_BLOCK_BYTES {
                self.transfer(data, SignalUpdate::default(), pe)?;
                return self.transfer(Data::default(), update, pe);
            }
            let kernel = &self.kernels().transfer;
            self.launch(
                kernel,
                grid,
                &[&remote, &local, &bytes, &target, &puts, &word, &value, &how],
            )
        }
    }

    /// Queues a put or a get of `count` blocks, whose starts lie these many bytes apart.
    ///
    /// # Safety
    /// The ranges are as [`Queue`] says.
    pub unsafe fn strided(
        self,
        Data { remote, local, bytes, puts }: Data,
        [remote_stride, local_stride]: [isize; 2],
        count: usize,
        pe: usize,
    ) -> Result<()> {
        let (pe, kernel) = (self.target(pe)?, &self.kernels().strided);
        if bytes == 0 || count == 0 {
            return Ok(());
        }
        let grid = self.spread(count.saturating_mul(bytes.next_multiple_of(16)), 16);
        // SAFETY: these are the kernel's arguments, and the caller vouches for the ranges.
        unsafe {
            self.launch(
                kernel,
                grid,
                &[&remote, &local, &remote_stride, &local_stride, &bytes, &count, &pe, &puts],
            )
        }
    }

    /// Queues a put of the low `bytes` of `value`, which are 1, 2, 4 or 8, to the aligned `word`.
    ///
    /// # Safety
    /// The word is as [`Queue`] says.
    pub unsafe fn store(self, word: usize, value: u64, bytes: usize, pe: usize) -> Result<()> {
        let (pe, bytes) = (self.target(pe)?, bytes as u32);
        // SAFETY: these are the kernel's arguments, and the caller vouches for the word.
        unsafe { self.launch(&self.kernels().store, ONE_WAVE, &[&word, &value, &bytes, &pe]) }
    }

    /// Holds the stream until this PE's signal at `word` compares so with `value`.
    ///
    /// # Safety
    /// The word is as [`Queue`] says.
    pub unsafe fn wait(self, word: usize, cmp: Cmp, value: u64) -> Result<()> {
        // SAFETY: these are the kernel's arguments, and the caller vouches for the word.
        unsafe { self.launch(&self.kernels().wait, ONE_WAVE, &[&word, &(cmp as u8), &value]) }
    }

    /// Holds the stream until each of this PE's `words` has compared so.
    ///
    /// # Safety
    /// The ranges are as [`Queue`] says.
    pub unsafe fn wait_all(self, words: WaitWords) -> Result<()> {
        if words.number.size() == 1 || words.number as u8 > NumberType::U64 as u8 {
            let number = words.number;
            return Err(error!(
                InvalidArgument,
                "a wait is for integers of 2 bytes or more, not {number:?}"
            ));
        }
        let grid = Grid::new(1, words.count.clamp(1, 256).next_multiple_of(32) as u32);
        // SAFETY: this is the kernel's argument, and the caller vouches for the ranges.
        unsafe { self.launch(&self.kernels().wait_all, grid, &[&words]) }
    }

    /// Holds the stream until its earlier operations, and those of its earlier kernels, are complete.
    pub fn quiet(self) -> Result<()> {
        // CUDA ends each kernel with a release at system scope. HIP may leave that out within a stream.
        if self.gpu.service.is_direct() && self.gpu.device.info().vendor == Vendor::Nvidia {
            return Ok(());
        }
        // SAFETY: the kernel takes only the context.
        unsafe { self.launch(&self.kernels().quiet, ONE_WAVE, &[]) }
    }
}
