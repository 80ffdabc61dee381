//! Fair locks among all the PEs of a job.

use std::fmt;

use oxshmem_core::Result;
use oxshmem_core::segment::Addr;

use crate::endpoint::Caller;
use crate::{Atomic, Ctx, Heap, Host, Memory, Word, World};

/// One lock for the whole job, which a [`Ctx`] takes. Those who wait get it in the order in which
/// they came, be they PEs, threads or, in GPU memory, kernels. It is not reentrant.
#[derive(Debug)]
pub struct Lock<'job, M: Memory = Host>(Atomic<'job, u64, M>);

impl<M: Memory> Lock<'_, M> {
    /// The address of this PE's copy, which is how kernels name the lock.
    pub fn as_ptr(&self) -> *mut u64 {
        self.0.as_ptr()
    }

    fn addr(&self, ctx: &Ctx<'_>) -> Result<Addr> {
        let place = Word::from(&self.0).place;
        ctx.raw.get().ep.check_same_job(place.ep).map(|()| place.addr())
    }
}

impl<'job, M: Memory> Heap<'_, 'job, M> {
    /// Allocates a lock, which starts free.
    #[track_caller]
    pub fn alloc_lock(&self) -> Result<Lock<'job, M>> {
        self.atomics(1).map(|words| Lock(Atomic(words)))
    }
}

impl<'job> World<'job> {
    /// **Collective.** Allocates a lock in host memory, which starts free.
    #[track_caller]
    pub fn alloc_lock(&self) -> Result<Lock<'job>> {
        self.heap().alloc_lock()
    }
}

/// Holds a [`Lock`]. Dropping it completes its context's operations, then releases the lock.
#[must_use = "dropping it releases the lock"]
pub struct LockGuard<'a> {
    ctx: &'a Ctx<'a>,
    at: Addr,
}

impl LockGuard<'_> {
    /// Releases the lock as dropping does, and reports a failure.
    #[track_caller]
    pub fn unlock(self) -> Result<()> {
        let guard = std::mem::ManuallyDrop::new(self);
        guard.ctx.raw.get().unlock(guard.at)
    }
}

impl Drop for LockGuard<'_> {
    fn drop(&mut self) {
        let _named = Caller::enter("the drop of a lock's guard");
        // It fails only once the job has ended, and then nobody waits.
        let _ = self.ctx.raw.get().unlock(self.at);
    }
}

impl fmt::Debug for LockGuard<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LockGuard").finish_non_exhaustive()
    }
}

impl Ctx<'_> {
    /// Waits for `lock`, and takes it.
    #[track_caller]
    pub fn lock<'a, M: Memory>(&'a self, lock: &'a Lock<'_, M>) -> Result<LockGuard<'a>> {
        let at = lock.addr(self)?;
        self.raw.get().lock(at).map(|()| LockGuard { ctx: self, at })
    }

    /// Takes `lock` if it is free.
    #[track_caller]
    pub fn try_lock<'a, M: Memory>(
        &'a self,
        lock: &'a Lock<'_, M>,
    ) -> Result<Option<LockGuard<'a>>> {
        let at = lock.addr(self)?;
        Ok(self.raw.get().try_lock(at)?.then(|| LockGuard { ctx: self, at }))
    }

    /// The PE that holds `lock`, by its number in the world. `None` if it is free, changing hands, or
    /// held by a kernel.
    #[track_caller]
    pub fn lock_holder<M: Memory>(&self, lock: &Lock<'_, M>) -> Result<Option<usize>> {
        self.raw.get().lock_holder(lock.addr(self)?)
    }
}
