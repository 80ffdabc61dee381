//! Fills the table from the `mpi` crate.

use std::ffi::{c_char, c_int, c_void};
use std::mem::{transmute, transmute_copy, zeroed};
use std::ptr::null_mut;

use mpi::ffi;

use crate::table::{
    Comm, Datatype, Errhandler, Info, Op, Request, Status, Table, Win, with_contents,
};

/// A type of the table's, whose first bytes hold a value of this MPI's type `Native`.
trait Holds: Sized {
    type Native;

    fn native(self) -> Self::Native {
        const { assert!(size_of::<Self::Native>() <= size_of::<Self>()) };
        // SAFETY: it is no longer than `self`, and is made of integers and pointers.
        unsafe { transmute_copy(&self) }
    }

    fn holding(value: Self::Native) -> Self {
        const { assert!(size_of::<Self::Native>() <= size_of::<Self>()) };
        // SAFETY: as above.
        unsafe {
            let mut holder: Self = zeroed();
            (&raw mut holder).cast::<Self::Native>().write_unaligned(value);
            holder
        }
    }
}

macro_rules! holds {
    ($($type:ty => $native:ty),+) => {$(
        impl Holds for $type {
            type Native = $native;
        }
    )+};
}

holds! {
    c_char => c_char, c_int => c_int, c_void => c_void, u32 => u32, isize => ffi::MPI_Aint,
    Comm => ffi::MPI_Comm, Datatype => ffi::MPI_Datatype, Errhandler => ffi::MPI_Errhandler,
    Info => ffi::MPI_Info, Op => ffi::MPI_Op, Request => ffi::MPI_Request,
    Status => ffi::MPI_Status, Win => ffi::MPI_Win
}

impl<T: Holds> Holds for *const T {
    type Native = *const T::Native;
}

impl<T: Holds> Holds for *mut T {
    type Native = *mut T::Native;
}

macro_rules! bind {
    (
        constants { $($constant:ident: $type:ty = $native:ident;)+ }
        $($function:ident($($name:ident: $parameter:ty),*);)+
    ) => {
        /// The table of the MPI that this was compiled for.
        #[allow(non_snake_case, unused_unsafe)]
        pub fn linked() -> Table {
            $(unsafe extern "C" fn $function($($name: $parameter),*) -> c_int {
                // SAFETY: the caller keeps the standard's rules.
                unsafe { ffi::$function($($name.native()),*) }
            })+
            Table {
                // SAFETY: a constant.
                $($constant: <$type>::holding(unsafe { ffi::$native }),)+
                $($function,)+
                source,
                read_comm,
                before_finalize,
            }
        }
    };
}

with_contents!(bind);

extern "C" fn source(status: &Status) -> c_int {
    status.native().MPI_SOURCE
}

unsafe extern "C" fn read_comm(comm: *const c_void) -> Comm {
    // SAFETY: the caller gives the address of one.
    Comm::holding(unsafe { comm.cast::<ffi::MPI_Comm>().read() })
}

/// It uses an attribute of `MPI_COMM_SELF`, whose destructor MPI runs while all of it still works.
unsafe extern "C" fn before_finalize(action: extern "C" fn()) -> c_int {
    unsafe extern "C" fn delete(
        _: ffi::MPI_Comm,
        _: c_int,
        action: *mut c_void,
        _: *mut c_void,
    ) -> c_int {
        // SAFETY: the attribute's value is the action.
        unsafe { transmute::<*mut c_void, extern "C" fn()>(action)() };
        0
    }
    unsafe extern "C" fn no_copy(
        _: ffi::MPI_Comm,
        _: c_int,
        _: *mut c_void,
        _: *mut c_void,
        _: *mut c_void,
        copied: *mut c_int,
    ) -> c_int {
        // SAFETY: MPI gives a place for the answer.
        unsafe { *copied = 0 };
        0
    }
    let mut key = 0;
    // SAFETY: MPI is running.
    unsafe {
        match ffi::MPI_Comm_create_keyval(Some(no_copy), Some(delete), &mut key, null_mut()) {
            0 => ffi::MPI_Comm_set_attr(ffi::RSMPI_COMM_SELF, key, action as *mut c_void),
            code => code,
        }
    }
}
