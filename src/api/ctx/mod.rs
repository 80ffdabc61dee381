//! Contexts: puts, gets and signals, and their ordering and completion.

mod atomics;
mod batches;
mod fetching;
mod numbering;
mod scope;
mod strided;

use std::fmt;
use std::marker::PhantomData;
use std::panic::UnwindSafe;
use std::sync::Arc;

use bytemuck::Pod;
use oxshmem_core::Result;

use numbering::Numbering;
use oxshmem_core::atomic::AtomicOp;
pub use scope::Scope;
pub use strided::Strides;
pub(crate) use strided::extent;

use crate::api::atomic::amo;
use crate::rma::{Completion, Context};
use crate::runtime::OwnedContext;
use crate::{Memory, Sink, Source, Team, View, Word};

/// A stream of operations on other PEs' memory, with its own ordering and completion. Each thread
/// uses its own, from [`World::ctx`](crate::World::ctx) or [`Team::ctx`], and numbers PEs as that team does.
///
/// A put returns when its source may be reused; it is complete after [`quiet`](Self::quiet) or a
/// barrier. A get, or an atomic that fetches, returns with its result. Dropping a context completes it.
pub struct Ctx<'job> {
    pub(crate) raw: OwnedContext,
    /// The PEs of its team, unless that is the world.
    members: Option<Arc<[u32]>>,
    marker: PhantomData<(&'job (), dyn MakeOneCtxPerThread)>,
}

/// Keeps a context from being `Sync`. The compiler's message for a shared one quotes this name.
trait MakeOneCtxPerThread: Send + Unpin + UnwindSafe {}

impl<'job> Team<'job> {
    /// Makes a context that numbers PEs as this team does. It may outlive the team. This is not
    /// collective.
    pub fn ctx(&self) -> Result<Ctx<'job>> {
        let (rt, group) = (self.runtime(), self.group());
        let members = (group.slot() != rt.world().slot()).then(|| group.members().share());
        Ok(Ctx { raw: OwnedContext::new(Arc::clone(rt))?, members, marker: PhantomData })
    }
}

impl Ctx<'_> {
    #[inline(always)]
    pub(crate) fn numbering(&self) -> Numbering<'_> {
        Numbering(self.members.as_deref())
    }

    /// Copies `source` to `pe`'s copy of `dest`, which has the same length.
    #[inline(always)]
    #[track_caller]
    pub fn put<'a, T: Pod, M: Memory>(
        &self,
        dest: impl Into<View<'a, T, M>>,
        source: impl Source<T>,
        pe: usize,
    ) -> Result<()> {
        let pe = self.numbering().world_pe(pe)?;
        // SAFETY: a blocking put is done with `source` on return.
        unsafe { put(self.raw.get(), dest.into(), source, pe, Completion::Blocking) }
    }

    /// Copies `pe`'s copy of `source` to `dest`, which has the same length.
    #[inline(always)]
    #[track_caller]
    pub fn get<'a, T: Pod, M: Memory>(
        &self,
        dest: impl Sink<T>,
        source: impl Into<View<'a, T, M>>,
        pe: usize,
    ) -> Result<()> {
        let pe = self.numbering().world_pe(pe)?;
        // SAFETY: a blocking get is done with `dest` on return.
        unsafe { get(self.raw.get(), dest, source.into(), pe, Completion::Blocking) }
    }

    /// Stores `value` at `index` of `pe`'s copy of `dest`: OpenSHMEM's `shmem_p`.
    #[inline(always)]
    #[track_caller]
    pub fn put_value<'a, T: Pod, M: Memory>(
        &self,
        dest: impl Into<View<'a, T, M>>,
        index: usize,
        value: T,
        pe: usize,
    ) -> Result<()> {
        let pe = self.numbering().world_pe(pe)?;
        // SAFETY: the element lies in a live allocation, and a `T` has no padding.
        unsafe { self.raw.get().put_value(dest.into().element(index)?, value, pe) }
    }

    /// Loads the element at `index` of `pe`'s copy of `source`: OpenSHMEM's `shmem_g`.
    #[inline(always)]
    #[track_caller]
    pub fn get_value<'a, T: Pod, M: Memory>(
        &self,
        source: impl Into<View<'a, T, M>>,
        index: usize,
        pe: usize,
    ) -> Result<T> {
        let pe = self.numbering().world_pe(pe)?;
        // SAFETY: the element lies in a live allocation, and any bits are a valid `T`.
        unsafe { self.raw.get().get_value(source.into().element(index)?, pe) }
    }

    /// Puts, then sets `signal` on `pe` to `value`. Whoever sees the value there sees the data.
    #[inline(always)]
    #[track_caller]
    pub fn put_signal<'a, T: Pod, M: Memory, S: Memory>(
        &self,
        dest: impl Into<View<'a, T, M>>,
        source: impl Source<T>,
        signal: impl Into<Word<'a, u64, S>>,
        value: u64,
        pe: usize,
    ) -> Result<()> {
        let pe = self.numbering().world_pe(pe)?;
        let signal = (signal.into(), AtomicOp::Set, value);
        // SAFETY: a blocking put is done with `source` on return.
        unsafe { put_signal(self.raw.get(), dest.into(), source, signal, pe, Completion::Blocking) }
    }

    /// Puts, then adds `value` to `signal` on `pe`. Whoever sees the sum there sees the data.
    #[inline(always)]
    #[track_caller]
    pub fn put_signal_add<'a, T: Pod, M: Memory, S: Memory>(
        &self,
        dest: impl Into<View<'a, T, M>>,
        source: impl Source<T>,
        signal: impl Into<Word<'a, u64, S>>,
        value: u64,
        pe: usize,
    ) -> Result<()> {
        let pe = self.numbering().world_pe(pe)?;
        let signal = (signal.into(), AtomicOp::Add, value);
        // SAFETY: a blocking put is done with `source` on return.
        unsafe { put_signal(self.raw.get(), dest.into(), source, signal, pe, Completion::Blocking) }
    }

    /// Makes this context's earlier puts and atomics to each PE take effect before its later ones to
    /// that PE. It waits for no other node.
    #[inline(always)]
    #[track_caller]
    pub fn fence(&self) -> Result<()> {
        self.raw.get().fence()
    }

    /// Waits until all of this context's operations are complete, and visible to every PE.
    #[inline(always)]
    #[track_caller]
    pub fn quiet(&self) -> Result<()> {
        self.raw.get().quiet()
    }

    /// Waits until this context's operations on `pes` are complete.
    #[track_caller]
    pub fn quiet_pes(&self, pes: &[usize]) -> Result<()> {
        let pes: Result<Vec<_>> = pes.iter().map(|pe| self.numbering().world_pe(*pe)).collect();
        self.raw.get().quiet_pes(&pes?)
    }
}

impl fmt::Debug for Ctx<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Ctx").finish_non_exhaustive()
    }
}

/// # Safety
/// The memory that `source` borrows stays valid until the put completes.
#[inline(always)]
#[track_caller]
unsafe fn put<T: Pod, M: Memory>(
    ctx: Context<'_>,
    dest: View<'_, T, M>,
    source: impl Source<T>,
    pe: usize,
    when: Completion,
) -> Result<()> {
    let (from, len) = source.source();
    // SAFETY: both sides have this length.
    unsafe { ctx.put(dest.place, from, dest.bytes_for(len)?, pe, when) }
}

/// # Safety
/// The memory that `dest` borrows stays valid and unused until the get completes.
#[inline(always)]
#[track_caller]
unsafe fn get<T: Pod, M: Memory>(
    ctx: Context<'_>,
    mut dest: impl Sink<T>,
    source: View<'_, T, M>,
    pe: usize,
    when: Completion,
) -> Result<()> {
    let (to, len) = dest.sink();
    // SAFETY: both sides have this length.
    unsafe { ctx.get(to, source.place, source.bytes_for(len)?, pe, when) }
}

/// # Safety
/// As for [`put`].
#[inline(always)]
#[track_caller]
unsafe fn put_signal<T: Pod, M: Memory, S: Memory>(
    ctx: Context<'_>,
    dest: View<'_, T, M>,
    source: impl Source<T>,
    (signal, op, value): (Word<'_, u64, S>, AtomicOp, u64),
    pe: usize,
    when: Completion,
) -> Result<()> {
    let (from, len) = source.source();
    // SAFETY: both sides have this length, and the signal is a live word.
    unsafe {
        ctx.put_signal(
            dest.place,
            from,
            dest.bytes_for(len)?,
            (signal.place, amo(op, value)),
            pe,
            when,
        )
    }
}
