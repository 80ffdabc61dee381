//! What can be passed to a kernel.

use bytemuck::Pod;

use super::{Buffer, Context, Pinned};
use crate::{Array, Atom, Atomic, Atomics, Memory, View, Word};

/// One argument of a kernel. Numbers and a [`Context`] are passed as they are, and handles to memory as
/// pointers. A program implements it to pass a `#[repr(C)]` struct of its own.
pub trait Argument {
    /// What the kernel receives.
    type Value: Copy;

    /// That value.
    fn value(&self) -> Self::Value;
}

impl<A: Argument> Argument for &A {
    type Value = A::Value;

    fn value(&self) -> A::Value {
        (**self).value()
    }
}

macro_rules! arguments {
    ($([$($generics:tt)*] $type:ty => $value:ty, |$this:ident| $make:expr;)+) => {$(
        impl<$($generics)*> Argument for $type {
            type Value = $value;

            fn value(&self) -> $value {
                let $this = self;
                $make
            }
        }
    )+};
    ($($type:ty),+) => { arguments!($([] $type => $type, |value| *value;)+); };
}

arguments!(bool, u8, i8, u16, i16, u32, i32, u64, i64, usize, isize, f32, f64);
arguments!(half::f16, half::bf16, Context);
arguments! {
    [T] *const T => *const T, |pointer| *pointer;
    [T] *mut T => *mut T, |pointer| *pointer;
    [T: Pod] Buffer<'_, T> => *mut T, |buffer| buffer.as_ptr();
    [T: Pod] Pinned<'_, T> => *mut T, |pinned| pinned.device_ptr();
    [T: Pod, M: Memory] Array<'_, T, M> => *mut T, |array| array.as_ptr();
    [T: Pod, M: Memory] View<'_, T, M> => *mut T, |view| view.as_ptr();
    [T: Atom, M: Memory] Atomic<'_, T, M> => *mut T, |word| word.as_ptr();
    [T: Atom, M: Memory] Atomics<'_, T, M> => *mut T, |words| words.as_ptr();
    [T: Atom, M: Memory] Word<'_, T, M> => *mut T, |word| word.as_ptr();
}

/// All the arguments of a kernel: a tuple of up to 20, each an [`Argument`].
pub trait Arguments {
    /// Calls `launch` with the values.
    #[doc(hidden)]
    fn with<R>(&self, launch: impl FnOnce(&[&dyn oxshmem_device::Argument]) -> R) -> R;
}

macro_rules! tuples {
    ($($name:ident)*) => {
        impl<$($name: Argument),*> Arguments for ($($name,)*) {
            #[allow(non_snake_case, reason = "each value is named after its type")]
            fn with<R>(&self, launch: impl FnOnce(&[&dyn oxshmem_device::Argument]) -> R) -> R {
                let ($($name,)*) = self;
                launch(&[$(&$name.value()),*])
            }
        }
        tuples!(@shorter $($name)*);
    };
    (@shorter) => {};
    (@shorter $first:ident $($rest:ident)*) => { tuples!($($rest)*); };
}

tuples!(A B C D E F G H I J K L M N O P Q S T U);
