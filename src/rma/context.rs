//! A context's puts, gets, atomics, fence and quiet, on bytes.
//!
//! Each operation first tries the inline path of [`route`](super::route). Otherwise it goes out of
//! line, where it joins the proxy's open batch if it can, and else is checked and submitted.

use std::sync::atomic::{self, Ordering};

use oxshmem_core::Result;
use oxshmem_core::atomic::{Amo, AtomicOp, Width};
use oxshmem_core::copy::{self, copy};
use oxshmem_core::segment::Addr;
use oxshmem_proxy::{Local, RemoteOp, Ticket};

use super::route::{Place, by_mapping};
use crate::endpoint::{ContextTracker, Endpoint};
use crate::monitor::Traffic;

/// When a call returns.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Completion {
    /// When its source may be reused, or its result is there.
    Blocking,
    /// At once. The source may be reused, or the result is there, after the next quiet.
    Deferred,
}

/// A context: a sequence of operations with its own ordering and completion. Threads can share it.
///
/// Each `unsafe` method needs its symmetric ranges to be backed, its words to be aligned, and its
/// local memory to be valid until the operation completes. PEs are checked here.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub(crate) ep: &'a Endpoint,
    pub(crate) tracker: &'a ContextTracker,
}

#[allow(clippy::missing_safety_doc, reason = "the type states the one contract")]
impl Context<'_> {
    /// Copies `len` bytes to `pe`.
    #[inline(always)]
    #[track_caller]
    pub unsafe fn put(
        self,
        to: Place<'_>,
        from: Local,
        len: usize,
        pe: usize,
        when: Completion,
    ) -> Result<()> {
        // SAFETY: the caller vouches for both ranges.
        unsafe {
            match to.inline_with(self.ep, from, pe) {
                Some(target) => copy(target, from.ptr, len),
                None => {
                    return self.send(to.ep, pe, &RemoteOp::Put { to: to.addr(), from, len }, when);
                }
            }
        }
        Ok(())
    }

    /// Copies `len` bytes from `pe`.
    #[inline(always)]
    #[track_caller]
    pub unsafe fn get(
        self,
        to: Local,
        from: Place<'_>,
        len: usize,
        pe: usize,
        when: Completion,
    ) -> Result<()> {
        // SAFETY: the caller vouches for both ranges.
        unsafe {
            match from.inline_with(self.ep, to, pe) {
                Some(source) => copy(to.ptr, source, len),
                None => {
                    return self.send(
                        from.ep,
                        pe,
                        &RemoteOp::Get { to, from: from.addr(), len },
                        when,
                    );
                }
            }
        }
        if when == Completion::Blocking {
            copy::complete_loads();
        }
        Ok(())
    }

    /// Stores one value, which has no padding, on `pe`.
    #[inline(always)]
    #[track_caller]
    pub unsafe fn put_value<T: Copy>(self, to: Place<'_>, value: T, pe: usize) -> Result<()> {
        // SAFETY: the caller vouches for the place.
        unsafe {
            let Some(target) = to.inline(self.ep, pe) else {
                return self.send_value(to.ep, pe, to.addr(), value);
            };
            copy::write(target.cast(), value);
        }
        Ok(())
    }

    /// Loads one value, of a type that allows any bits, from `pe`.
    #[inline(always)]
    #[track_caller]
    pub unsafe fn get_value<T: Copy>(self, from: Place<'_>, pe: usize) -> Result<T> {
        // SAFETY: the caller vouches for the place, and a blocking get has filled `value`.
        unsafe {
            let Some(source) = from.inline(self.ep, pe) else {
                let mut value = std::mem::MaybeUninit::<T>::zeroed();
                let op = RemoteOp::Get {
                    to: Local::host(value.as_mut_ptr().cast()),
                    from: from.addr(),
                    len: size_of::<T>(),
                };
                return self
                    .send(from.ep, pe, &op, Completion::Blocking)
                    .map(|()| value.assume_init());
            };
            let value = copy::read(source.cast());
            copy::complete_loads();
            Ok(value)
        }
    }

    /// An atomic that fetches nothing.
    #[inline(always)]
    #[track_caller]
    pub unsafe fn atomic(self, at: Place<'_>, amo: Amo, pe: usize) -> Result<()> {
        // SAFETY: the caller vouches for the word.
        unsafe {
            let Some(word) = at.inline(self.ep, pe) else {
                return self.send_atomic(at.ep, pe, at.addr(), amo);
            };
            amo.apply(word);
        }
        Ok(())
    }

    /// An atomic that gives the word's old value.
    #[inline(always)]
    #[track_caller]
    pub unsafe fn fetch_atomic(self, at: Place<'_>, amo: Amo, pe: usize) -> Result<u64> {
        // SAFETY: the caller vouches for the word. The processor is little-endian, so a four-byte
        // result lands in the low half of `old`.
        unsafe {
            let Some(word) = at.inline(self.ep, pe) else {
                let mut old = 0u64;
                let op =
                    RemoteOp::Atomic { at: at.addr(), amo, result: Some((&raw mut old).cast()) };
                return self.send(at.ep, pe, &op, Completion::Blocking).map(|()| old);
            };
            Ok(amo.apply(word))
        }
    }

    /// An atomic whose old value is in `result`, which is host memory, after the next quiet.
    #[inline(always)]
    #[track_caller]
    pub unsafe fn fetch_atomic_deferred(
        self,
        at: Place<'_>,
        amo: Amo,
        result: *mut u8,
        pe: usize,
    ) -> Result<()> {
        // SAFETY: the caller vouches for the word and for `result`.
        unsafe {
            let Some(word) = at.inline(self.ep, pe) else {
                return self.send(
                    at.ep,
                    pe,
                    &RemoteOp::Atomic { at: at.addr(), amo, result: Some(result) },
                    Completion::Deferred,
                );
            };
            copy(result, amo.apply(word).to_le_bytes().as_ptr(), amo.width.bytes());
        }
        Ok(())
    }

    /// Copies `len` bytes to `pe`, then applies the signal's atomic there. The signal must belong to
    /// the same job as `to`.
    #[inline(always)]
    #[track_caller]
    pub unsafe fn put_signal(
        self,
        to: Place<'_>,
        from: Local,
        len: usize,
        (signal, amo): (Place<'_>, Amo),
        pe: usize,
        when: Completion,
    ) -> Result<()> {
        // SAFETY: the caller vouches for the ranges and the word. The atomic releases the data.
        unsafe {
            let (Some(target), Some(word)) =
                (to.inline_with(self.ep, from, pe), signal.inline(self.ep, pe))
            else {
                self.ep.check_same_job(signal.ep)?;
                let op =
                    RemoteOp::PutSignal { to: to.addr(), from, len, signal: signal.addr(), amo };
                return self.send(to.ep, pe, &op, when);
            };
            copy(target, from.ptr, len);
            amo.apply(word);
        }
        Ok(())
    }

    /// Reads this PE's copy of a word, with acquire ordering.
    #[inline(always)]
    #[track_caller]
    pub unsafe fn load_word(self, at: Place<'_>, width: Width) -> Result<u64> {
        let (amo, me) = (Amo::new(AtomicOp::Fetch, width, 0), self.ep.me());
        // SAFETY: the caller vouches for the word.
        unsafe {
            match at.mapped(me) {
                Some(word) => Ok(amo.apply(word)),
                None => self.fetch_atomic(at, amo, me),
            }
        }
    }

    /// Orders this context's earlier puts and atomics to each PE before its later ones to that PE.
    #[inline(always)]
    #[track_caller]
    pub fn fence(self) -> Result<()> {
        atomic::fence(Ordering::Release);
        if self.is_clean() { Ok(()) } else { self.fence_proxy() }
    }

    /// Waits until this context's earlier operations are complete and visible.
    #[inline(always)]
    #[track_caller]
    pub fn quiet(self) -> Result<()> {
        atomic::fence(Ordering::SeqCst);
        if self.is_clean() { Ok(()) } else { self.quiet_proxy() }
    }

    /// Like [`quiet`](Self::quiet), for the operations that went to `pes` alone.
    #[track_caller]
    pub fn quiet_pes(self, pes: &[usize]) -> Result<()> {
        pes.iter().try_for_each(|pe| self.ep.check_pe(*pe))?;
        atomic::fence(Ordering::SeqCst);
        if !self.is_clean() {
            let ticket = self.ep.proxy.quiet(Some(self.tracker.id), Some(pes))?;
            self.ep.complete(&ticket, || format!("a quiet of PEs {pes:?}"));
        }
        Ok(())
    }

    /// Whether nothing on this context is outstanding in the proxy.
    #[inline(always)]
    fn is_clean(self) -> bool {
        !self.tracker.dirty.load(Ordering::Acquire)
            && self.tracker.quieting.load(Ordering::Acquire) == 0
    }

    #[inline(never)]
    #[track_caller]
    fn fence_proxy(self) -> Result<()> {
        if self.tracker.proxied_on_node.load(Ordering::Relaxed) {
            return self.quiet_proxy();
        }
        self.ep.proxy.fence(self.tracker.id);
        Ok(())
    }

    #[inline(never)]
    #[track_caller]
    fn quiet_proxy(self) -> Result<()> {
        self.tracker.quieting.fetch_add(1, Ordering::AcqRel);
        self.tracker.dirty.swap(false, Ordering::AcqRel);
        let call = self.ep.proxy.call_quiet(self.tracker.id);
        let done = self.ep.wait_for(|| self.ep.proxy.outcome(&call), || "a quiet".into());
        self.tracker.quieting.fetch_sub(1, Ordering::Release);
        done
    }

    /// The slow path of every operation. `owner` is the endpoint of the job that the addresses
    /// belong to.
    #[inline(never)]
    #[track_caller]
    unsafe fn send(
        self,
        owner: &Endpoint,
        pe: usize,
        op: &RemoteOp,
        when: Completion,
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.send_inline(owner, pe, op, when) }
    }

    /// [`send`](Self::send), specialized for a put of one `T`.
    #[inline(never)]
    #[track_caller]
    unsafe fn send_value<T>(
        self,
        owner: &Endpoint,
        pe: usize,
        to: Addr,
        mut value: T,
    ) -> Result<()> {
        let op =
            RemoteOp::Put { to, from: Local::host((&raw mut value).cast()), len: size_of::<T>() };
        // SAFETY: a blocking put is done with `value` when it returns.
        unsafe { self.send_inline(owner, pe, &op, Completion::Blocking) }
    }

    /// [`send`](Self::send), specialized for an atomic that fetches nothing.
    #[inline(never)]
    #[track_caller]
    unsafe fn send_atomic(self, owner: &Endpoint, pe: usize, at: Addr, amo: Amo) -> Result<()> {
        let op = RemoteOp::Atomic { at, amo, result: None };
        // SAFETY: it has no local memory.
        unsafe { self.send_inline(owner, pe, &op, Completion::Deferred) }
    }

    /// Appends `op` to the proxy's open batch for `pe`, or else submits it.
    #[inline(always)]
    #[track_caller]
    unsafe fn send_inline(
        self,
        owner: &Endpoint,
        pe: usize,
        op: &RemoteOp,
        when: Completion,
    ) -> Result<()> {
        // SAFETY: the caller's promise. The PE needs no check: a batch for it is open only if an
        // earlier operation passed through `submit`.
        unsafe {
            let is_plain = std::ptr::eq(self.ep, owner) && !self.ep.observed;
            if !is_plain
                || waits_for_reply(op, when)
                || !self.ep.proxy.append(self.tracker.id, pe, op)
            {
                return self.submit(owner, pe, &{ *op }, when);
            }
        }
        self.tracker.dirty.store(true, Ordering::Release);
        Ok(())
    }

    /// Checks the job and the PE, and starts `op`.
    #[inline(never)]
    #[track_caller]
    unsafe fn submit(
        self,
        owner: &Endpoint,
        pe: usize,
        op: &RemoteOp,
        when: Completion,
    ) -> Result<()> {
        self.ep.check_same_job(owner)?;
        self.ep.check_pe(pe)?;
        if let RemoteOp::Put { from: local, .. }
        | RemoteOp::PutSignal { from: local, .. }
        | RemoteOp::Get { to: local, .. } = op
        {
            self.ep.check_reaches(local.kind)?;
        }
        // SAFETY: the caller keeps the type's contract.
        unsafe {
            match self.ep.observed.then(|| self.ep.monitor.traffic.as_ref()).flatten() {
                Some(traffic) => self.observe(traffic, pe, op, when),
                None => self.by_proxy(pe, op, when),
            }
        }
    }

    /// The route through the proxy.
    #[inline(always)]
    #[track_caller]
    unsafe fn by_proxy(self, pe: usize, op: &RemoteOp, when: Completion) -> Result<()> {
        if waits_for_reply(op, when) {
            // SAFETY: the caller's promise, and this waits for the outcome.
            let call = unsafe { self.ep.proxy.call(self.tracker.id, pe, *op) };
            return self.ep.wait_for(|| self.ep.proxy.outcome(&call), || describe(op, pe));
        }
        // SAFETY: the caller's promise.
        let ticket = unsafe { self.start_by_proxy(pe, op) }?;
        if when == Completion::Blocking {
            self.ep.complete(&ticket, || describe(op, pe));
        }
        Ok(())
    }

    /// Starts an operation of the library's own on a PE of the job. Unless it was mapped, gives a
    /// ticket for its local memory, which is free sooner than a quiet would tell.
    #[track_caller]
    pub(crate) unsafe fn start(self, pe: usize, op: &RemoteOp) -> Result<Option<Ticket>> {
        // SAFETY: the caller keeps the type's contract.
        unsafe {
            let Some(carry_out) = by_mapping(self.ep, *op, pe) else {
                return self.start_by_proxy(pe, op).map(Some);
            };
            carry_out();
        }
        Ok(None)
    }

    #[inline(always)]
    #[track_caller]
    unsafe fn start_by_proxy(self, pe: usize, op: &RemoteOp) -> Result<Ticket> {
        let Self { ep, tracker } = self;
        // SAFETY: the caller keeps the local memory valid until the ticket or a quiet is done.
        let submit = || unsafe { ep.proxy.submit(tracker.id, pe, op) }.transpose();
        let ticket: Ticket = match submit() {
            Some(ticket) => ticket,
            None => ep.wait_for(submit, || format!("room to send {}", describe(op, pe))),
        }?;
        if ep.placement.is_near(pe) {
            tracker.proxied_on_node.store(true, Ordering::Relaxed);
        }
        tracker.dirty.store(true, Ordering::Release);
        Ok(ticket)
    }

    /// Carries `op` out by the route that it would have taken, and records it if it is the program's.
    #[cold]
    #[track_caller]
    unsafe fn observe(
        self,
        traffic: &Traffic,
        pe: usize,
        op: &RemoteOp,
        when: Completion,
    ) -> Result<()> {
        let start = traffic.start();
        // SAFETY: the caller keeps the contract of `Context`.
        let proxied = unsafe {
            let proxied = by_mapping(self.ep, *op, pe).map(|carry_out| carry_out()).is_none();
            if proxied {
                self.by_proxy(pe, op, when)?;
            }
            proxied
        };
        // The library's own traffic is not recorded: that of collectives, and a view's access to
        // this PE's copy.
        let is_local = pe == self.ep.me() && std::ptr::eq(self.tracker, &self.ep.tracker);
        if !is_local && !self.tracker.belongs_to_a_team() {
            traffic.operation(op, pe, proxied, start);
        }
        Ok(())
    }

    /// The library's own context, on which operations keep their order.
    #[inline]
    pub(crate) fn ordered(ep: &Endpoint) -> Context<'_> {
        Context { ep, tracker: &ep.tracker }
    }
}

#[inline(always)]
fn waits_for_reply(op: &RemoteOp, when: Completion) -> bool {
    when == Completion::Blocking
        && matches!(op, RemoteOp::Get { .. } | RemoteOp::Atomic { result: Some(_), .. })
}

fn describe(op: &RemoteOp, pe: usize) -> String {
    match op {
        RemoteOp::Put { to, len, .. } | RemoteOp::PutSignal { to, len, .. } => {
            format!("a put of {len} bytes to {to} on PE {pe}")
        }
        RemoteOp::Get { from, len, .. } => format!("a get of {len} bytes from {from} on PE {pe}"),
        RemoteOp::Atomic { at, amo, .. } => format!("an atomic {:?} at {at} on PE {pe}", amo.op),
    }
}
