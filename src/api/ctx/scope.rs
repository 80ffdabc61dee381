//! Non-blocking operations, whose buffers stay borrowed until they complete.

use std::cell::Cell;
use std::fmt;
use std::marker::PhantomData;

use bytemuck::Pod;
use oxshmem_core::Result;
use oxshmem_core::atomic::AtomicOp;

use super::{Numbering, get, put, put_signal};
use crate::rma::{Completion, Context};
use crate::{Ctx, Memory, Sink, Source, View, Word};

/// Starts operations that return at once, and are complete when [`Ctx::nbi`] returns. Their buffers
/// are borrowed for `'env`, which outlasts that call, as in [`std::thread::scope`].
pub struct Scope<'ctx, 'env> {
    pub(crate) raw: Context<'ctx>,
    pub(crate) numbering: Numbering<'ctx>,
    /// Invariant, so that `'env` cannot shrink to fit a buffer made inside; and not `Sync`.
    marker: PhantomData<Cell<&'env ()>>,
}

impl Ctx<'_> {
    /// Runs `body`, which may start non-blocking operations, then completes the context.
    #[inline]
    #[track_caller]
    pub fn nbi<'env, R>(&self, body: impl FnOnce(&Scope<'_, 'env>) -> Result<R>) -> Result<R> {
        /// Completes the operations even in a panic, before their buffers are dropped.
        struct Guard<'a>(Context<'a>);

        impl Drop for Guard<'_> {
            #[inline]
            fn drop(&mut self) {
                // A quiet fails only once the proxy is gone, and then nothing touches the buffers.
                let _ = self.0.quiet();
            }
        }

        let guard = Guard(self.raw.get());
        let value =
            body(&Scope { raw: guard.0, numbering: self.numbering(), marker: PhantomData })?;
        let quieted = guard.0.quiet();
        std::mem::forget(guard);
        quieted.map(|()| value)
    }
}

impl<'env> Scope<'_, 'env> {
    /// Starts a [`Ctx::put`].
    #[inline(always)]
    #[track_caller]
    pub fn put<'a, T: Pod, M: Memory>(
        &self,
        dest: impl Into<View<'a, T, M>>,
        source: impl Source<T> + 'env,
        pe: usize,
    ) -> Result<()> {
        let pe = self.numbering.world_pe(pe)?;
        // SAFETY: the borrow outlasts the scope, which ends in a quiet.
        unsafe { put(self.raw, dest.into(), source, pe, Completion::Deferred) }
    }

    /// Starts a [`Ctx::get`].
    #[inline(always)]
    #[track_caller]
    pub fn get<'a, T: Pod, M: Memory>(
        &self,
        dest: impl Sink<T> + 'env,
        source: impl Into<View<'a, T, M>>,
        pe: usize,
    ) -> Result<()> {
        let pe = self.numbering.world_pe(pe)?;
        // SAFETY: the borrow outlasts the scope, which ends in a quiet.
        unsafe { get(self.raw, dest, source.into(), pe, Completion::Deferred) }
    }

    /// Starts a [`Ctx::put_signal`].
    #[inline(always)]
    #[track_caller]
    pub fn put_signal<'a, T: Pod, M: Memory, S: Memory>(
        &self,
        dest: impl Into<View<'a, T, M>>,
        source: impl Source<T> + 'env,
        signal: impl Into<Word<'a, u64, S>>,
        value: u64,
        pe: usize,
    ) -> Result<()> {
        let pe = self.numbering.world_pe(pe)?;
        // SAFETY: the borrow outlasts the scope, which ends in a quiet.
        unsafe {
            put_signal(
                self.raw,
                dest.into(),
                source,
                (signal.into(), AtomicOp::Set, value),
                pe,
                Completion::Deferred,
            )
        }
    }

    /// Starts a [`Ctx::put_signal_add`].
    #[inline(always)]
    #[track_caller]
    pub fn put_signal_add<'a, T: Pod, M: Memory, S: Memory>(
        &self,
        dest: impl Into<View<'a, T, M>>,
        source: impl Source<T> + 'env,
        signal: impl Into<Word<'a, u64, S>>,
        value: u64,
        pe: usize,
    ) -> Result<()> {
        let pe = self.numbering.world_pe(pe)?;
        // SAFETY: the borrow outlasts the scope, which ends in a quiet.
        unsafe {
            put_signal(
                self.raw,
                dest.into(),
                source,
                (signal.into(), AtomicOp::Add, value),
                pe,
                Completion::Deferred,
            )
        }
    }
}

impl fmt::Debug for Scope<'_, '_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scope").finish_non_exhaustive()
    }
}
