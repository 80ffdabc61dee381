//! A collective's destination or source: host or GPU memory, symmetric or private.

use std::ops::Range;

use oxshmem_core::Result;
use oxshmem_core::segment::Addr;
use oxshmem_proxy::Local;

/// A place in a destination or a source.
#[derive(Clone, Copy)]
pub(super) struct Operand {
    pub ptr: *mut u8,
    /// It is GPU memory, which only the proxy can copy.
    pub gpu: bool,
    /// How other members name it, if they can.
    pub addr: Option<Addr>,
}

impl Operand {
    #[inline(always)]
    pub fn private(ptr: *mut u8) -> Self {
        Self { ptr, gpu: false, addr: None }
    }

    /// It wraps, since the place of an empty piece is never used.
    #[inline(always)]
    pub fn after(self, bytes: usize) -> Self {
        let addr = self.addr.map(|addr| Addr(addr.0.wrapping_add(bytes as u64)));
        Self { ptr: self.ptr.wrapping_add(bytes), addr, ..self }
    }

    /// Its address, if the other members of the node can load and store it.
    pub fn on_host(self) -> Option<Addr> {
        self.addr.filter(|_| !self.gpu)
    }

    pub fn local(self) -> Local {
        if self.gpu { Local::gpu(self.ptr) } else { Local::host(self.ptr) }
    }
}

#[inline(always)]
pub(super) fn overlap(a: Operand, a_len: usize, b: Operand, b_len: usize) -> bool {
    a_len > 0
        && b_len > 0
        && a.ptr.addr() < b.ptr.addr() + b_len
        && b.ptr.addr() < a.ptr.addr() + a_len
}

/// `0..all` in steps of `step`. There is at least one, since even an empty collective synchronizes.
#[inline]
pub(super) fn windows(all: usize, step: usize) -> impl Iterator<Item = Range<usize>> {
    let after = move |start: usize| start..all.min(start + step);
    std::iter::successors(Some(after(0)), move |last| (last.end < all).then(|| after(last.end)))
}

/// The part of `range` that lies in `window`.
#[inline]
pub(super) fn common(range: &Range<usize>, window: &Range<usize>) -> Range<usize> {
    range.start.clamp(window.start, window.end)..range.end.clamp(window.start, window.end)
}

/// One side of an exchange.
#[derive(Clone, Copy)]
pub(super) struct Blocks<F> {
    pub buffer: Operand,
    /// Where a rank's block starts in the buffer, and its size without gaps.
    pub block: F,
    /// The size of an element and the distance to the next, in bytes, if there are gaps.
    pub gaps: Option<(usize, usize)>,
}

impl<F: Fn(usize) -> (usize, usize)> Blocks<F> {
    /// Blocks with no gaps in them.
    #[inline]
    pub fn packed(buffer: Operand, block: F) -> Self {
        Self { buffer, block, gaps: None }
    }

    /// Calls `each` with every run of `rank`'s block that lies in `window`, and the run's offset there.
    #[inline]
    pub fn runs(
        &self,
        rank: usize,
        window: &Range<usize>,
        mut each: impl FnMut(Operand, usize, usize) -> Result<()>,
    ) -> Result<()> {
        let (start, len) = (self.block)(rank);
        let len = common(&(0..len), window).len();
        let Some((element, stride)) = self.gaps else {
            return each(self.buffer.after(start + window.start), 0, len);
        };
        let first = self.buffer.after(start + window.start / element * stride);
        (0..len / element).try_for_each(|i| each(first.after(i * stride), i * element, element))
    }
}

/// Share number `index` of `len` bytes that are cut into `shares`, at multiples of `unit`.
#[inline]
pub(super) fn slice(len: usize, unit: usize, shares: usize, index: usize) -> Range<usize> {
    let each = len.div_ceil(shares).next_multiple_of(unit);
    common(&(index * each..(index + 1) * each), &(0..len))
}
