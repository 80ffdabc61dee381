//! A channel's symmetric memory, and the context through which it reaches the other PEs' copies.

use std::sync::atomic::{AtomicU64, Ordering};

use oxshmem_core::Result;
use oxshmem_core::atomic::{Amo, AtomicOp, Width};
use oxshmem_core::segment::Addr;
use oxshmem_proxy::{INLINE_BYTES, Local};

use crate::endpoint::Endpoint;
use crate::rma::{Completion, Place};
use crate::runtime::OwnedContext;

pub struct Memory {
    ctx: OwnedContext,
    addr: Addr,
    /// The address of this PE's copy.
    local: usize,
    len: usize,
}

impl Memory {
    /// # Safety
    /// While it lives, `len` bytes of host memory are allocated at `addr`, aligned to 16.
    pub unsafe fn new(ctx: OwnedContext, addr: Addr, len: usize) -> Self {
        let local = ctx.get().ep.local_address(addr);
        Self { ctx, addr, local, len }
    }

    pub fn ep(&self) -> &Endpoint {
        self.ctx.get().ep
    }

    fn place(&self, offset: usize, len: usize) -> Place<'_> {
        assert!(offset + len <= self.len);
        Place::at(self.ep(), self.addr.after(offset))
    }

    /// Reads one of this PE's words. What was put before it was signalled is visible after.
    #[inline]
    pub fn load(&self, word: usize) -> u64 {
        assert!(word < self.len / 8);
        let word = std::ptr::with_exposed_provenance_mut(self.local + 8 * word);
        // SAFETY: the word is aligned and allocated, and only atomics write it.
        unsafe { AtomicU64::from_ptr(word) }.load(Ordering::Acquire)
    }

    /// Some of this PE's bytes.
    ///
    /// # Safety
    /// Nothing writes them while the slice lives.
    pub unsafe fn bytes(&self, offset: usize, len: usize) -> &[u8] {
        assert!(offset + len <= self.len);
        let start = std::ptr::with_exposed_provenance(self.local + offset);
        // SAFETY: they are allocated and initialized, and the caller rules out writers.
        unsafe { std::slice::from_raw_parts(start, len) }
    }

    /// Adds to one of `pe`'s words, wrapping. Between nodes that leaves with the proxy's next poll.
    pub fn add(&self, word: usize, value: u64, pe: usize) -> Result<()> {
        let amo = Amo::new(AtomicOp::Add, Width::Eight, value);
        // SAFETY: the word is aligned and allocated.
        unsafe { self.ctx.get().atomic(self.place(8 * word, 8), amo, pe) }
    }

    /// Copies `data` to `pe`. Longer puts would each be a transfer of their own, to be waited for.
    pub fn put(&self, offset: usize, data: &[u8], pe: usize) -> Result<()> {
        let most = if self.ep().placement.is_near(pe) { usize::MAX } else { INLINE_BYTES };
        data.chunks(most).enumerate().try_for_each(|(index, part)| {
            let (to, from) = (self.place(offset + index * most, part.len()), source(part));
            // SAFETY: the range is allocated, and a blocking put is done with `part` on return.
            unsafe { self.ctx.get().put(to, from, part.len(), pe, Completion::Blocking) }
        })
    }

    /// Sets one of `pe`'s words after the puts so far, and sends all that at once.
    pub fn signal(&self, word: usize, value: u64, pe: usize) -> Result<()> {
        let (ctx, word) = (self.ctx.get(), self.place(8 * word, 8));
        if !self.ep().placement.is_near(pe) {
            ctx.fence()?;
        }
        let signal = (word, Amo::new(AtomicOp::Set, Width::Eight, value));
        // SAFETY: the word is aligned and allocated, and the put is empty.
        unsafe { ctx.put_signal(word, source(&[]), 0, signal, pe, Completion::Blocking) }
    }
}

fn source(bytes: &[u8]) -> Local {
    Local::host(bytes.as_ptr().cast_mut())
}
