//! Shared libraries loaded at run time, and the macros that declare what is bound from them.

use std::ffi::{CStr, c_char};

use libloading::os::unix;
use oxshmem_core::{Result, error};

/// A library that stays loaded until the process ends: GPU runtimes do not survive unloading.
#[derive(Debug)]
pub(crate) struct Library {
    name: String,
    library: &'static unix::Library,
}

impl Library {
    /// Takes one of `names` that the program has loaded already, else the first that loads.
    pub fn open(names: &[&str], fix: &str) -> Result<Self> {
        let mut failures = Vec::new();
        for flags in [libc::RTLD_NOLOAD, 0] {
            failures.clear();
            for &name in names {
                // SAFETY: a vendor's runtime has no initializer that makes demands on its loader.
                match unsafe { unix::Library::open(Some(name), flags | unix::RTLD_LAZY) } {
                    Ok(library) => {
                        return Ok(Self {
                            name: name.into(),
                            library: Box::leak(Box::new(library)),
                        });
                    }
                    Err(failure) => failures.push((name, failure.to_string())),
                }
            }
        }
        // A library that is present, but lacks one of its own, says more than one that is absent.
        let telling = failures.iter().find(|(name, failure)| !failure.starts_with(name));
        let why = telling.or(failures.last()).map_or("", |(_, failure)| failure);
        Err(error!(Unavailable, "{why}; {fix}"))
    }

    /// The symbol's address, if the library has it.
    ///
    /// # Safety
    /// `T` is the symbol's function pointer type.
    pub unsafe fn optional<T: Copy>(&self, name: &'static str) -> Option<Symbol<T>> {
        // SAFETY: the caller vouches for the type, and the library is never unloaded.
        let symbol = unsafe { self.library.get::<T>(name.as_bytes()) }.ok()?;
        Some(Symbol { name, function: *symbol })
    }

    /// Like [`Library::optional`], with an error that names a missing symbol.
    ///
    /// # Safety
    /// As for [`Library::optional`].
    pub unsafe fn required<T: Copy>(&self, name: &'static str) -> Result<Symbol<T>> {
        // SAFETY: passed on to the caller.
        unsafe { self.optional(name) }.ok_or_else(|| {
            error!(Unavailable, "{} lacks the symbol {name}; install a newer version", self.name)
        })
    }
}

/// A bound function, with its name for error messages.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Symbol<T> {
    pub name: &'static str,
    pub function: T,
}

/// What a table binds, for the tests that compare it with the vendor's headers.
#[cfg(test)]
#[derive(Debug)]
pub(crate) struct Declared {
    /// One name, or CUDA's and then HIP's.
    pub names: &'static [&'static str],
    pub required: bool,
    /// The size of each argument.
    pub arguments: &'static [usize],
}

/// Declares a table of functions that return a status. A row with two names has CUDA's, then HIP's,
/// and `bind` takes the column to use.
macro_rules! symbols {
    (
        $(#[$doc:meta])* $table:ident {
            $($field:ident = $($name:literal)|+ ($($argument:ty),*);)*
        }
        optional {
            $($extra:ident = $($extra_name:literal)|+ ($($extra_argument:ty),*);)*
        }
    ) => {
        $(#[$doc])*
        #[derive(Debug)]
        pub(crate) struct $table {
            $(pub $field: $crate::library::Symbol<unsafe extern "C" fn($($argument),*) -> u32>,)*
            $(pub $extra: Option<
                $crate::library::Symbol<unsafe extern "C" fn($($extra_argument),*) -> u32>,
            >,)*
        }

        impl $table {
            #[cfg(test)]
            pub const DECLARED: &[$crate::library::Declared] = &[
                $($crate::library::Declared {
                    names: &[$($name),+],
                    required: true,
                    arguments: &[$(size_of::<$argument>()),*],
                },)*
                $($crate::library::Declared {
                    names: &[$($extra_name),+],
                    required: false,
                    arguments: &[$(size_of::<$extra_argument>()),*],
                },)*
            ];

            pub fn bind(
                library: &$crate::library::Library,
                column: usize,
            ) -> oxshmem_core::Result<Self> {
                // SAFETY: each row's type follows the vendor's header, which a test compares.
                unsafe {
                    Ok(Self {
                        $($field: library.required([$($name),+][column])?,)*
                        $($extra: library.optional([$($extra_name),+][column]),)*
                    })
                }
            }
        }
    };
}

/// Declares constants under their C names, and lists them for the tests.
macro_rules! constants {
    ($($name:ident: $type:ty = $value:expr;)+) => {
        $(#[allow(non_upper_case_globals)] pub(crate) const $name: $type = $value;)+

        #[cfg(test)]
        pub(crate) const CONSTANTS: &[(&str, i64)] = &[$((stringify!($name), $name as i64)),+];
    };
}

/// Calls a [`Symbol`] and turns its status into a `Result`, by the `check` method of `$judge`.
macro_rules! call {
    ($judge:expr, $symbol:expr $(, $argument:expr)* $(,)?) => {{
        let symbol = &$symbol;
        $judge.check(symbol.name, (symbol.function)($($argument),*))
    }};
}

pub(crate) use {call, constants, symbols};

/// The text before the first zero byte.
pub(crate) fn text(bytes: &[u8]) -> String {
    let end = bytes.iter().position(|byte| *byte == 0).unwrap_or(bytes.len());
    String::from_utf8_lossy(&bytes[..end]).trim().to_owned()
}

/// A runtime's own description of a status.
///
/// # Safety
/// `pointer` is null or points to a C string.
pub(crate) unsafe fn description(pointer: *const c_char) -> String {
    if pointer.is_null() {
        return "unknown error".into();
    }
    // SAFETY: the caller vouches for the pointer.
    unsafe { CStr::from_ptr(pointer) }.to_string_lossy().into_owned()
}
