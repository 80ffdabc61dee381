//! A team's collectives whose blocks differ in length, most of which size their own result.

use bytemuck::Pod;
use oxshmem_core::segment::MemoryKind;
use oxshmem_core::{Result, error};

use super::Extent;
use crate::collectives::{Element, Pattern, Room};
use crate::{Sink, Source, Team};

impl Team<'_> {
    /// **Collective.** Sends the next `counts[j]` elements of `source` to each PE `j`. What arrives is
    /// packed by PE in `dest`; gives how many elements came from each.
    #[track_caller]
    pub fn alltoallv<T: Pod>(
        &self,
        mut dest: impl Sink<T>,
        source: impl Source<T>,
        counts: &[usize],
    ) -> Result<Vec<usize>> {
        let (to, len) = dest.sink();
        let room = (Room::Given(to.ptr, len * size_of::<T>()), to.kind);
        // SAFETY: this is the destination's size.
        unsafe { self.exchange::<T>(Pattern::Alltoall, room, source.source(), counts) }
    }

    /// **Collective.** As [`alltoallv`](Self::alltoallv), into a new vector of the right length. Gives
    /// that, and how many elements came from each PE.
    #[track_caller]
    pub fn alltoallv_vec<T: Pod>(
        &self,
        source: impl Source<T>,
        counts: &[usize],
    ) -> Result<(Vec<T>, Vec<usize>)> {
        self.exchange_to_vec(Pattern::Alltoall, source.source(), counts)
    }

    /// **Collective.** Gives `root` the members' `source`, of any lengths, joined by PE. The others get
    /// an empty vector. It is `MPI_Gather` and `MPI_Gatherv`.
    #[track_caller]
    pub fn gather<T: Pod>(&self, source: impl Source<T>, root: usize) -> Result<Vec<T>> {
        let source = source.source();
        let counts =
            Vec::from_iter((0..self.pes()).map(|pe| if pe == root { source.1 } else { 0 }));
        self.exchange_to_vec(Pattern::Gather(root), source, &counts).map(|(all, _)| all)
    }

    /// **Collective.** Cuts `root`'s `source` into equal blocks, and gives each member its own. The
    /// others' `source` is not looked at.
    #[track_caller]
    pub fn scatter<T: Pod>(&self, source: impl Source<T>, root: usize) -> Result<Vec<T>> {
        let count = if self.pe() == root { self.block("a scatter", source.source())? } else { 0 };
        self.scatterv(source, &vec![count; self.pes()], root)
    }

    /// **Collective.** Gives each PE `j` the next `counts[j]` elements of `root`'s `source`. The others'
    /// `source` and `counts` are not looked at.
    #[track_caller]
    pub fn scatterv<T: Pod>(
        &self,
        source: impl Source<T>,
        counts: &[usize],
        root: usize,
    ) -> Result<Vec<T>> {
        let counts = if self.pe() == root { counts } else { &vec![0; self.pes()] };
        self.exchange_to_vec(Pattern::Scatter(root), source.source(), counts).map(|(mine, _)| mine)
    }

    #[track_caller]
    fn exchange_to_vec<T: Pod>(
        &self,
        pattern: Pattern,
        source: Extent,
        counts: &[usize],
    ) -> Result<(Vec<T>, Vec<usize>)> {
        let (mut values, mut len, size) = (Vec::<T>::new(), 0, size_of::<T>().max(1));
        let mut make = |bytes: usize| {
            if bytes != bytes / size * size_of::<T>() {
                return Err(error!(
                    Mismatch,
                    "{bytes} bytes arrive, which are no whole elements of {size}: use one type on every PE"
                ));
            }
            len = bytes / size;
            let reserved = values.try_reserve_exact(len).map(|()| values.as_mut_ptr().cast());
            reserved.map_err(|_| {
                error!(OutOfMemory, "there is no memory for the {bytes} bytes that arrive")
            })
        };
        // SAFETY: `make` gives room for all the bytes, and a call that succeeds has written them.
        unsafe {
            let room = (Room::Made(&mut make), MemoryKind::Host);
            let received = self.exchange::<T>(pattern, room, source, counts)?;
            values.set_len(len);
            Ok((values, received))
        }
    }

    /// # Safety
    /// `room` has its size, in this kind of memory.
    #[track_caller]
    unsafe fn exchange<T: Pod>(
        &self,
        pattern: Pattern,
        (room, kind): (Room<'_>, MemoryKind),
        source: Extent,
        counts: &[usize],
    ) -> Result<Vec<usize>> {
        let call = if pattern == Pattern::Alltoall { "an alltoallv" } else { "a scatter" };
        let needed = counts.iter().fold(0, |sum, count| count.saturating_add(sum));
        self.holds(format_args!("the source of {call}"), source, needed)?;
        let sends: Vec<usize> = counts.iter().map(|count| count * size_of::<T>()).collect();
        let group = self.group().on(kind, source.0.kind).of(Element::of::<T>());
        // SAFETY: the source holds all that is sent, and the caller vouches for the room.
        let received = unsafe { group.exchange_uneven(pattern, room, source.0.ptr, &sends) }?;
        Ok(received.into_iter().map(|bytes| bytes / size_of::<T>().max(1)).collect())
    }
}
