//! Kinds of memory as types, and what can be the local side of a transfer.

use bytemuck::Pod;
use oxshmem_core::segment::MemoryKind;
use oxshmem_proxy::Local;

/// Seals the public traits: only this crate can name these.
pub(crate) mod sealed {
    pub trait Memory {}

    /// Memory that stays readable for as long as the value lives.
    pub trait Source<T> {
        /// Its start, and its length in elements.
        fn source(&self) -> (super::Local, usize);
    }

    /// Memory that stays writable for as long as the value lives.
    pub trait Sink<T> {
        /// Its start, and its length in elements.
        fn sink(&mut self) -> (super::Local, usize);
    }
}

/// The kind of memory behind a handle: [`Host`] or [`Device`].
pub trait Memory: sealed::Memory + Copy + Send + Sync + 'static {
    /// The same, as a value.
    const KIND: MemoryKind;
}

/// Marks a handle to host memory.
#[derive(Clone, Copy, Debug)]
pub enum Host {}

/// Marks a handle to GPU memory.
#[derive(Clone, Copy, Debug)]
pub enum Device {}

impl sealed::Memory for Host {}
impl Memory for Host {
    const KIND: MemoryKind = MemoryKind::Host;
}

impl sealed::Memory for Device {}
impl Memory for Device {
    const KIND: MemoryKind = MemoryKind::Gpu;
}

/// What a put can read: a reference to a slice, an array, a `Vec` or a GPU buffer, or this PE's copy
/// of an [`Array`](crate::Array), [`Atomics`](crate::Atomics) or a [`View`](crate::View).
pub trait Source<T>: sealed::Source<T> {}
impl<T, S: sealed::Source<T>> Source<T> for S {}

/// What a get can fill: a mutable reference to a slice, an array, a `Vec` or a GPU buffer, or this
/// PE's copy of an [`Array`](crate::Array), [`Atomics`](crate::Atomics) or a [`View`](crate::View).
pub trait Sink<T>: sealed::Sink<T> {}
impl<T, S: sealed::Sink<T>> Sink<T> for S {}

macro_rules! private_memory {
    ($([$($generics:tt)*] $type:ty),+) => {$(
        impl<T: Pod, $($generics)*> sealed::Source<T> for &$type {
            #[inline(always)]
            fn source(&self) -> (Local, usize) {
                (Local::host(self.as_ptr().cast_mut().cast()), self.len())
            }
        }

        impl<T: Pod, $($generics)*> sealed::Source<T> for &mut $type {
            #[inline(always)]
            fn source(&self) -> (Local, usize) {
                sealed::Source::source(&&**self)
            }
        }

        impl<T: Pod, $($generics)*> sealed::Sink<T> for &mut $type {
            #[inline(always)]
            fn sink(&mut self) -> (Local, usize) {
                (Local::host(self.as_mut_ptr().cast()), self.len())
            }
        }
    )+};
}

private_memory!([] [T], [const N: usize] [T; N], [] Vec<T>);
