//! Batches of puts and gets of single elements at scattered places.

use bytemuck::Pod;
use oxshmem_core::Result;
use oxshmem_proxy::EachOp;

use crate::{Ctx, Memory, View};

impl Ctx<'_> {
    /// [`put_value`](Self::put_value) for each `(index, value, pe)` of `puts`, which is faster where the
    /// elements are scattered. The puts are as unordered as separate calls, and `puts` is read ahead of them.
    ///
    /// At a wrong index or PE it gives an error, having issued every put before that one and none after.
    #[inline]
    #[track_caller]
    pub fn put_each<'a, T: Pod, M: Memory>(
        &self,
        dest: impl Into<View<'a, T, M>>,
        puts: impl IntoIterator<Item = (usize, T, usize)>,
    ) -> Result<()> {
        // SAFETY: a put's operand is an element, and it fetches nothing.
        unsafe { self.each::<T, M, T, ()>(dest.into(), EachOp::Put(size_of::<T>()), puts, None) }
    }

    /// [`get_value`](Self::get_value) for each `(index, pe)` of `places`, into `dest`, which is as long.
    /// Between nodes the gets travel together, and the call waits once for all.
    ///
    /// At a wrong index or PE it gives an error, having made every get before that one and none after.
    #[inline]
    #[track_caller]
    pub fn get_each<'a, T: Pod, M: Memory>(
        &self,
        dest: &mut [T],
        source: impl Into<View<'a, T, M>>,
        places: impl IntoIterator<Item = (usize, usize)>,
    ) -> Result<()> {
        let gets = places.into_iter().map(|(index, pe)| (index, (), pe));
        // SAFETY: a get has no operand, and fetches an element.
        unsafe { self.each(source.into(), EachOp::Get(size_of::<T>()), gets, Some(dest)) }
    }

    /// Does `op` for each index, operand and PE.
    ///
    /// # Safety
    /// `op` works on a `T`, which is a word if it is an atomic. `V` has the size of its operand, and `R`
    /// of what it fetches; there are `results` if it fetches.
    #[inline(always)]
    #[track_caller]
    pub(super) unsafe fn each<T: Pod, M: Memory, V: Pod, R: Pod>(
        &self,
        array: View<'_, T, M>,
        op: EachOp,
        operations: impl IntoIterator<Item = (usize, V, usize)>,
        results: Option<&mut [R]>,
    ) -> Result<()> {
        let (numbering, mut outcome) = (self.numbering(), Ok(()));
        let wrong_pe = &mut outcome;
        let operations = operations.into_iter().map_while(move |(index, operand, pe)| {
            Some((index, operand, numbering.world_pe_or(pe, wrong_pe)?))
        });
        // SAFETY: a view is aligned and lies in a live allocation, and the caller vouches for the rest.
        let done =
            unsafe { self.raw.get().each((array.place, array.len()), op, operations, results) };
        outcome.and(done)
    }
}
