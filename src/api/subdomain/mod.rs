//! A PE's part of a grid: a plain slice, whose halos only its neighbours fill, and only while it asks.

mod halo;
#[cfg(feature = "ndarray")]
mod nd;
mod neighbours;

use std::fmt;
use std::ops::{Deref, DerefMut, Range};

use bytemuck::Pod;
use oxshmem_core::Result;

use crate::{Array, World};
use halo::{Halo, Region};
use neighbours::Neighbours;

/// This PE's part of a grid, for stencils. It dereferences to a plain slice, and
/// [`exchange`](Self::exchange) fills its halos by waiting for its neighbours alone.
///
/// The memory is symmetric, but there is no [`View`](crate::View) of it, so no PE can touch another's
/// outside an exchange. `D` is its shape, if it has one for `ndarray`. Dropping it waits for nobody.
///
/// ```
/// # oxshmem::run(|world| {
/// // Eight cells, with a halo of one at each end. The PEs form a ring.
/// let halos = [(0..1, 8..9, world.ring(1)), (9..10, 1..2, world.ring(-1))];
/// let mut cells = world.subdomain::<usize>(10, halos)?;
/// cells.fill(world.pe());
/// cells.exchange()?;
/// assert_eq!((cells[0], cells[9]), (world.ring(-1), world.ring(1)));
/// # Ok(()) }).unwrap();
/// ```
pub struct Subdomain<'job, T, D = ()> {
    array: Array<'job, T>,
    neighbours: Neighbours<'job>,
    shape: D,
}

impl<'job> World<'job> {
    /// **Collective.** Allocates a subdomain of `len` zeroed elements on every PE.
    ///
    /// Each of `halos` is a put that this PE makes in every exchange: `(dest, source, pe)` copies the
    /// range `source` of its own elements to the range `dest` of `pe`'s. PEs give different halos, or
    /// none.
    #[track_caller]
    pub fn subdomain<T: Pod>(
        &self,
        len: usize,
        halos: impl IntoIterator<Item = (Range<usize>, Range<usize>, usize)>,
    ) -> Result<Subdomain<'job, T>> {
        let halos = halos.into_iter().map(|(dest, source, pe)| {
            Halo::new::<T>(Region::of_range(dest, len)?, Region::of_range(source, len)?, pe)
        });
        Subdomain::new(self, (len, ()), halos.collect())
    }
}

impl<'job, T: Pod, D> Subdomain<'job, T, D> {
    /// Every halo lies within `len` elements.
    #[track_caller]
    fn new(
        world: &World<'job>,
        (len, shape): (usize, D),
        halos: Result<Vec<Halo>>,
    ) -> Result<Self> {
        let (rt, group) = (world.runtime(), world.group());
        let _held = group.hold()?;
        let halos = group.check(halos)?;
        group.check(halos.iter().try_for_each(|halo| rt.check_pe(halo.pe)))?;
        let array = world.alloc(len)?;
        let neighbours = Neighbours::find(world, array.allocation.addr, halos)?;
        Ok(Self { array, neighbours, shape })
    }

    /// Puts this PE's halos to its neighbours, and returns once theirs are here.
    ///
    /// It waits only for the PEs that this one puts to, and those that put to it. They call it as
    /// often, and exchange their subdomains in the same order. The puts are unordered, so a source that
    /// overlaps a destination has old or new values there: give the corners halos of their own.
    #[track_caller]
    pub fn exchange(&mut self) -> Result<()> {
        let allocation = &self.array.allocation;
        allocation.rt.check_running()?;
        // SAFETY: the halos lie in this allocation, and `&mut self` shows that no slice is alive.
        if let Err(error) = unsafe { self.neighbours.exchange(allocation) } {
            // A neighbour may still write, so there must be no slice again.
            allocation.rt.abort(error.context("in an exchange of halos"));
        }
        Ok(())
    }
}

impl<T: Pod, D> Deref for Subdomain<'_, T, D> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        // SAFETY: other PEs write it only during `exchange`, which takes `&mut self`.
        unsafe { self.array.as_slice() }
    }
}

impl<T: Pod, D> DerefMut for Subdomain<'_, T, D> {
    #[inline]
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: other PEs reach it only during `exchange`, whose own puts are done with it on return.
        unsafe { self.array.as_mut_slice() }
    }
}

impl<T, D: fmt::Debug> fmt::Debug for Subdomain<'_, T, D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Subdomain")
            .field("len", &self.array.len)
            .field("shape", &self.shape)
            .finish_non_exhaustive()
    }
}
