//! The one place that picks an operation's route.
//!
//! An operation is *mapped* if the CPU can carry it out by loads, stores and atomic instructions: the
//! target's copy is host memory that this process has mapped, and the local side is host memory too.
//! Everything else goes through the proxy. The `mapped` methods give the target's pointer, or `None`
//! for the proxy.
//!
//! The `inline` methods are the same test for the fast path. They also give `None` for another job's
//! context, which the slow path refuses, and while operations are counted or traced, when it asks again
//! through [`by_mapping`].

use std::sync::atomic::AtomicUsize;

use oxshmem_core::copy::{complete_loads, copy, load_entry};
use oxshmem_core::segment::{Addr, CHECK_JOB, MemoryKind, Segment};
use oxshmem_proxy::{Local, RemoteOp};

use crate::endpoint::Endpoint;

/// A symmetric address, with what it takes to reach it by a load or a store.
#[derive(Clone, Copy)]
pub struct Place<'a> {
    pub(crate) ep: &'a Endpoint,
    /// The segment's [table](Segment::inline_bases). Empty if no operation on it is inline.
    pub(crate) inline_bases: &'a [AtomicUsize],
    // These two stay apart, so that the inline path need not take the offset out of an `Addr`.
    pub(crate) segment: u8,
    pub(crate) offset: usize,
}

/// Whether the CPU may load and store memory of this kind.
#[inline(always)]
pub(crate) fn cpu_can_access(kind: MemoryKind) -> bool {
    kind == MemoryKind::Host
}

impl<'a> Place<'a> {
    /// The place `offset` bytes into one of the endpoint's segments.
    #[inline(always)]
    pub fn new(ep: &'a Endpoint, segment: &'a Segment, offset: usize) -> Self {
        let is_inline = cpu_can_access(segment.kind()) && !ep.observed;
        let inline_bases = if is_inline { segment.inline_bases() } else { &[] };
        Self { ep, inline_bases, segment: segment.id(), offset }
    }

    /// The place of an address in a segment that exists.
    #[inline]
    pub fn at(ep: &'a Endpoint, addr: Addr) -> Self {
        Self::new(ep, ep.segment(addr), addr.offset())
    }

    /// The address.
    #[inline(always)]
    pub fn addr(self) -> Addr {
        Addr::new(self.segment, self.offset)
    }

    /// The place `bytes` further on.
    #[inline(always)]
    #[must_use]
    pub fn after(self, bytes: usize) -> Self {
        Self { offset: self.offset + bytes, ..self }
    }

    /// Whether operations on the mapped copies of this place may skip the library's slow path.
    pub fn allows_inline(self) -> bool {
        !self.inline_bases.is_empty()
    }

    /// The pointer to `pe`'s copy, if an operation on it is mapped.
    #[inline(always)]
    pub fn mapped(self, pe: usize) -> Option<*mut u8> {
        match self.inline_base(pe) {
            0 => self.ep.observed.then(|| look_up(self.ep, self.addr(), pe))?,
            base => Some(std::ptr::with_exposed_provenance_mut(base + self.offset)),
        }
    }

    /// Like [`mapped`](Self::mapped), for a transfer to or from `local`.
    #[inline(always)]
    pub(crate) fn mapped_with(self, local: Local, pe: usize) -> Option<*mut u8> {
        self.mapped(pe).filter(|_| cpu_can_access(local.kind))
    }

    /// `issuer` is the context's endpoint. A process with one job never looks at it.
    #[inline(always)]
    pub(super) fn inline(self, issuer: &Endpoint, pe: usize) -> Option<*mut u8> {
        #[cold]
        #[inline]
        fn unlikely() {}
        let mut base = load_entry(self.inline_bases, pe)?;
        // One branch covers both a copy that is not mapped, and `CHECK_JOB`.
        if base.cast_signed() <= 0 {
            unlikely();
            if base == 0 || !std::ptr::eq(issuer, self.ep) {
                return None;
            }
            base &= !CHECK_JOB;
        }
        Some(std::ptr::with_exposed_provenance_mut(base + self.offset))
    }

    #[inline(always)]
    pub(super) fn inline_with(self, issuer: &Endpoint, local: Local, pe: usize) -> Option<*mut u8> {
        // With `Option::filter`, the compiler leaves a second test in the caller's loop.
        if cpu_can_access(local.kind) { self.inline(issuer, pe) } else { None }
    }

    /// Where `pe`'s copy of the segment starts, or 0 if it is not inline: for code that must not branch,
    /// and has checked the job.
    #[inline(always)]
    pub(super) fn inline_base(self, pe: usize) -> usize {
        load_entry(self.inline_bases, pe).unwrap_or(0) & !CHECK_JOB
    }
}

#[inline(never)]
fn look_up(ep: &Endpoint, addr: Addr, pe: usize) -> Option<*mut u8> {
    Some(ep.segment(addr))
        .filter(|segment| cpu_can_access(segment.kind()))?
        .mapped(addr.offset(), pe)
}

/// If `op` is mapped, a closure that carries it out.
///
/// # Safety
/// The contract of [`Context`](super::Context) holds when the result is called.
pub(super) unsafe fn by_mapping(ep: &Endpoint, op: RemoteOp, pe: usize) -> Option<impl FnOnce()> {
    let (data, word) = match op {
        RemoteOp::Put { to, from, len } if cpu_can_access(from.kind) => {
            (Some((look_up(ep, to, pe)?, from.ptr, len)), None)
        }
        RemoteOp::Get { to, from, len } if cpu_can_access(to.kind) => {
            (Some((to.ptr, look_up(ep, from, pe)?, len)), None)
        }
        RemoteOp::PutSignal { to, from, len, signal, amo } if cpu_can_access(from.kind) => {
            let word = (look_up(ep, signal, pe)?, amo, None);
            (Some((look_up(ep, to, pe)?, from.ptr, len)), Some(word))
        }
        RemoteOp::Atomic { at, amo, result } => (None, Some((look_up(ep, at, pe)?, amo, result))),
        _ => return None,
    };
    // SAFETY: the caller vouches for the ranges, the word and the place of its old value.
    Some(move || unsafe {
        if let Some((to, from, len)) = data {
            copy(to, from, len);
            complete_loads();
        }
        if let Some((word, amo, result)) = word {
            let old = amo.apply(word).to_le_bytes();
            result.into_iter().for_each(|to| copy(to, old.as_ptr(), amo.width.bytes()));
        }
    })
}
