//! The copies that a collective makes between its buffers, its scratch area and other members.

use oxshmem_core::Result;
use oxshmem_core::atomic::{Amo, AtomicOp, Width};
use oxshmem_core::copy::copy;
use oxshmem_core::segment::{Addr, MemoryKind};
use oxshmem_proxy::Local;

use super::buffer::Operand;
use super::round::Collective;
use crate::rma::{Completion, Context, Place, cpu_can_access};

impl Collective<'_> {
    /// Finds where the caller's buffers lie.
    #[inline(always)]
    #[track_caller]
    pub(super) fn buffers(
        &mut self,
        dest: *mut u8,
        source: *const u8,
    ) -> Result<(Operand, Operand)> {
        let locate = |ptr: *mut u8, private: MemoryKind| {
            let found = self.ep.segments.find(ptr.addr(), self.ep.me());
            let gpu = !cpu_can_access(found.map_or(private, |(segment, _)| segment.kind()));
            Operand {
                ptr,
                gpu,
                addr: found.map(|(segment, offset)| Addr::new(segment.id(), offset)),
            }
        };
        let (dest, source) =
            (locate(dest, self.private[0]), locate(source.cast_mut(), self.private[1]));
        if dest.gpu || source.gpu {
            if let Err(error) = self.ep.check_reaches(MemoryKind::Gpu) {
                return Err(self.refuse(error));
            }
            // The host writes even its own GPU memory through the proxy.
            self.ep.quiet_all()?;
        }
        Ok((dest, source))
    }

    pub(super) fn context(&self) -> Context<'_> {
        Context { ep: self.ep, tracker: &self.state.tracker }
    }

    /// Waits for the transfers that have been started. Every round does.
    #[inline(always)]
    #[track_caller]
    pub(super) fn complete(&mut self) -> Result<()> {
        if std::mem::take(&mut self.pending) { self.context().quiet() } else { Ok(()) }
    }

    /// Starts copying from a buffer `to` this member's area.
    ///
    /// # Safety
    /// Both have `len` bytes.
    #[inline(always)]
    pub(super) unsafe fn load(&mut self, to: *mut u8, from: Operand, len: usize) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            if from.gpu {
                return self.transfer(to, from, len, true);
            }
            copy(to, from.ptr, len);
        }
        Ok(())
    }

    /// Starts copying to a buffer `from` the area of a member of this node.
    ///
    /// # Safety
    /// Both have `len` bytes.
    #[inline(always)]
    pub(super) unsafe fn store(&mut self, to: Operand, from: *const u8, len: usize) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            if to.gpu {
                return self.transfer(from, to, len, false);
            }
            copy(to.ptr, from, len);
        }
        Ok(())
    }

    /// The proxy needs one symmetric side, and the GPU's may be private, so the area is that side.
    #[inline(never)]
    unsafe fn transfer(
        &mut self,
        scratch: *const u8,
        buffer: Operand,
        len: usize,
        inward: bool,
    ) -> Result<()> {
        let owned = |seat: usize| {
            let pe = self.pe(self.state.levels.rank_in(seat));
            Some((pe, self.ep.segments.find(scratch.addr(), pe)?))
        };
        let (pe, (segment, offset)) = self
            .state
            .levels
            .node
            .clone()
            .find_map(owned)
            .expect("scratch lies in an area of this node");
        let place = Place::at(self.ep, Addr::new(segment.id(), offset));
        self.pending = true;
        // SAFETY: the caller's promise, and the collective completes the transfer before it ends.
        unsafe {
            match inward {
                true => self.context().put(place, buffer.local(), len, pe, Completion::Deferred),
                false => self.context().get(buffer.local(), place, len, pe, Completion::Deferred),
            }
        }
    }

    /// Starts copying from any member's symmetric memory.
    ///
    /// # Safety
    /// Both have `len` bytes.
    #[inline]
    pub(super) unsafe fn pull(
        &mut self,
        to: Operand,
        from: Addr,
        len: usize,
        rank: usize,
    ) -> Result<()> {
        if len == 0 {
            return Ok(());
        }
        let (from, pe) = (Place::at(self.ep, from), self.pe(rank));
        self.pending |= from.mapped_with(to.local(), pe).is_none();
        // SAFETY: the caller's promise, and the collective completes the transfer before it ends.
        unsafe { self.context().get(to.local(), from, len, pe, Completion::Deferred) }
    }

    /// Starts copying to any member's symmetric memory.
    ///
    /// # Safety
    /// Both have `len` bytes.
    pub(super) unsafe fn push(
        &mut self,
        to: Addr,
        from: Operand,
        len: usize,
        rank: usize,
    ) -> Result<()> {
        self.pending = true;
        // SAFETY: the caller's promise, and the collective completes the transfer before it ends.
        unsafe {
            self.context().put(
                Place::at(self.ep, to),
                from.local(),
                len,
                self.pe(rank),
                Completion::Deferred,
            )
        }
    }

    /// Copies to a member's area, and then sets its `stamp` to this round.
    ///
    /// # Safety
    /// Both have `len` bytes, and `stamp` is a word.
    #[track_caller]
    pub(super) unsafe fn put_signal(
        &self,
        to: Addr,
        from: *mut u8,
        len: usize,
        stamp: Addr,
        rank: usize,
    ) -> Result<()> {
        let signal =
            (Place::at(self.ep, stamp), Amo::new(AtomicOp::Set, Width::Eight, self.round.into()));
        // SAFETY: the caller's promise.
        unsafe {
            self.context().put_signal(
                Place::at(self.ep, to),
                Local::host(from),
                len,
                signal,
                self.pe(rank),
                Completion::Blocking,
            )
        }
    }
}
