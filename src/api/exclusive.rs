//! Phases in which each PE has its own copy of some arrays as plain slices.

use bytemuck::Pod;
use oxshmem_core::Result;
use oxshmem_core::segment::Addr;

use super::array::Allocation;
use super::last_panic;
use crate::bootstrap::hash;
use crate::collectives::{CallKind, Tag};
use crate::runtime::Runtime;
use crate::{Array, Atom, Atomics, Host, World};

mod sealed {
    pub trait Arrays {
        /// Adds every array's address, and refuses an array of another job. Generic code outside
        /// the crate can call this, so it must not lend out the runtime.
        fn list(&self, world: &super::World<'_>, into: &mut Vec<super::Addr>) -> super::Result<()>;
    }
}

/// What [`World::exclusive`] takes: `&mut` of a host [`Array`] or [`Atomics`]; or a tuple of two to
/// eight, an array or a `Vec` of such things, which nest.
pub trait Exclusive: sealed::Arrays {
    /// The matching mutable slices.
    type Slices<'a>;

    /// # Safety
    /// Nothing else touches the arrays during `'a`, which they outlive.
    #[doc(hidden)]
    unsafe fn slices<'a>(&mut self) -> Self::Slices<'a>;
}

impl<T: Pod> sealed::Arrays for &mut Array<'_, T, Host> {
    fn list(&self, world: &World<'_>, into: &mut Vec<Addr>) -> Result<()> {
        list(&self.allocation, world, into)
    }
}

impl<T: Pod> Exclusive for &mut Array<'_, T, Host> {
    type Slices<'a> = &'a mut [T];

    unsafe fn slices<'a>(&mut self) -> &'a mut [T] {
        // SAFETY: the copy is aligned and initialized, and the caller rules out everyone else.
        unsafe { std::slice::from_raw_parts_mut(self.as_ptr(), self.len()) }
    }
}

impl<T: Atom> sealed::Arrays for &mut Atomics<'_, T, Host> {
    fn list(&self, world: &World<'_>, into: &mut Vec<Addr>) -> Result<()> {
        list(&self.0.allocation, world, into)
    }
}

impl<T: Atom> Exclusive for &mut Atomics<'_, T, Host> {
    type Slices<'a> = &'a mut [T];

    unsafe fn slices<'a>(&mut self) -> &'a mut [T] {
        // SAFETY: the caller's promise.
        unsafe { (&mut self.0).slices() }
    }
}

fn list(allocation: &Allocation, world: &World<'_>, into: &mut Vec<Addr>) -> Result<()> {
    into.push(allocation.addr);
    world.runtime().check_same_job(&allocation.rt)
}

impl<A: Exclusive, const N: usize> sealed::Arrays for [A; N] {
    fn list(&self, world: &World<'_>, into: &mut Vec<Addr>) -> Result<()> {
        self.iter().try_for_each(|arrays| arrays.list(world, into))
    }
}

impl<A: Exclusive, const N: usize> Exclusive for [A; N] {
    type Slices<'a> = [A::Slices<'a>; N];

    unsafe fn slices<'a>(&mut self) -> Self::Slices<'a> {
        // SAFETY: the caller's promise covers each part.
        self.each_mut().map(|arrays| unsafe { arrays.slices() })
    }
}

impl<A: Exclusive> sealed::Arrays for Vec<A> {
    fn list(&self, world: &World<'_>, into: &mut Vec<Addr>) -> Result<()> {
        self.iter().try_for_each(|arrays| arrays.list(world, into))
    }
}

impl<A: Exclusive> Exclusive for Vec<A> {
    type Slices<'a> = Vec<A::Slices<'a>>;

    unsafe fn slices<'a>(&mut self) -> Self::Slices<'a> {
        // SAFETY: the caller's promise covers each part.
        self.iter_mut().map(|arrays| unsafe { arrays.slices() }).collect()
    }
}

macro_rules! tuples {
    ($(($($name:ident $index:tt),+))+) => {$(
        impl<$($name: Exclusive),+> sealed::Arrays for ($($name,)+) {
            fn list(&self, world: &World<'_>, into: &mut Vec<Addr>) -> Result<()> {
                $(self.$index.list(world, into)?;)+
                Ok(())
            }
        }

        impl<$($name: Exclusive),+> Exclusive for ($($name,)+) {
            type Slices<'a> = ($($name::Slices<'a>,)+);

            unsafe fn slices<'a>(&mut self) -> Self::Slices<'a> {
                // SAFETY: the caller's promise covers each part.
                unsafe { ($(self.$index.slices(),)+) }
            }
        }
    )+};
}

tuples! {
    (A 0, B 1)
    (A 0, B 1, C 2)
    (A 0, B 1, C 2, D 3)
    (A 0, B 1, C 2, D 3, E 4)
    (A 0, B 1, C 2, D 3, E 4, F 5)
    (A 0, B 1, C 2, D 3, E 4, F 5, G 6)
    (A 0, B 1, C 2, D 3, E 4, F 5, G 6, H 7)
}

impl World<'_> {
    /// **Collective.** Gives `body` this PE's copy of `arrays` as plain mutable slices.
    ///
    /// It is a barrier on entry and on exit. In between, every PE has given up its views of these
    /// arrays and all traffic has landed, so nobody else can touch them. `body` may use contexts and
    /// other threads. A collective call from its own thread, or from any thread on the world, is an
    /// error. A panic in it ends the process at once.
    ///
    /// A [`Subdomain`](crate::Subdomain) is a slice with no barrier.
    #[track_caller]
    pub fn exclusive<A: Exclusive, R>(
        &self,
        mut arrays: A,
        body: impl for<'a> FnOnce(A::Slices<'a>) -> R,
    ) -> Result<R> {
        /// A PE that left early could reach into a slice that another still holds.
        struct Phase<'a>(&'a Runtime);

        impl Drop for Phase<'_> {
            fn drop(&mut self) {
                self.0.abort(format_args!("in an exclusive phase, {}", last_panic::describe()));
            }
        }

        let rt = &**self.runtime();
        let (world, mut addresses) = (rt.world(), Vec::new());
        let _held = world.hold()?;
        world.check(arrays.list(self, &mut addresses))?;
        rt.drain_gpu()?;
        let first = addresses.first().map_or(0, |addr| addr.0);
        world.barrier_as(Tag::new(CallKind::Exclusive, first, hash(&addresses)))?;
        let phase = Phase(rt);
        // SAFETY: the tag shows that every PE holds these same arrays by `&mut`, with nothing in
        // flight; none gives them up before the second barrier, which no other thread can make
        // while this one holds the world; and `body` cannot keep the slices.
        let value = rt.in_exclusive_phase(|| body(unsafe { arrays.slices() }));
        std::mem::forget(phase);
        if let Err(error) = world.barrier_as(Tag::new(CallKind::ExclusiveEnd, 0, 0)) {
            rt.abort(error);
        }
        Ok(value)
    }
}
