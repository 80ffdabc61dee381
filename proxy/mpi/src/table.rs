//! The table of MPI's functions and constants, and the types in it.

use std::ffi::{c_char, c_int, c_void};

/// A plug-in's `extern "C" fn() -> Table`. The number rises whenever the table changes.
pub const ENTRY_POINT: &str = "oxshmem_mpi_table_1";

macro_rules! handles {
    ($($name:ident)+) => {$(
        #[doc = concat!("An `MPI_", stringify!($name), "` in its first bytes, and then zeros.")]
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        #[repr(transparent)]
        pub struct $name(usize);
    )+};
}

handles!(Comm Datatype Errhandler Info Op Request Win);

/// Room for an `MPI_Status`.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Status([u64; 4]);

/// Gives `$then` the constants, each with its name in the `mpi` crate, and the functions.
macro_rules! with_contents {
    ($then:ident) => {
        $then! {
            constants {
                any_source: c_int = RSMPI_ANY_SOURCE;
                byte: Datatype = RSMPI_UINT8_T;
                comm_null: Comm = RSMPI_COMM_NULL;
                comm_world: Comm = RSMPI_COMM_WORLD;
                errors_return: Errhandler = RSMPI_ERRORS_RETURN;
                info_null: Info = RSMPI_INFO_NULL;
                mode_nocheck: u32 = MPI_MODE_NOCHECK;
                sum: Op = RSMPI_SUM;
                thread_multiple: c_int = RSMPI_THREAD_MULTIPLE;
                uint64: Datatype = RSMPI_UINT64_T;
            }
            MPI_Abort(comm: Comm, status: c_int);
            MPI_Allgather(from: *const c_void, count: c_int, datatype: Datatype, to: *mut c_void,
                to_count: c_int, to_datatype: Datatype, comm: Comm);
            MPI_Allreduce(from: *const c_void, to: *mut c_void, count: c_int, datatype: Datatype,
                op: Op, comm: Comm);
            MPI_Alltoall(from: *const c_void, count: c_int, datatype: Datatype, to: *mut c_void,
                to_count: c_int, to_datatype: Datatype, comm: Comm);
            MPI_Barrier(comm: Comm);
            MPI_Bcast(data: *mut c_void, count: c_int, datatype: Datatype, root: c_int, comm: Comm);
            MPI_Cancel(request: *mut Request);
            MPI_Comm_dup(comm: Comm, copy: *mut Comm);
            MPI_Comm_free(comm: *mut Comm);
            MPI_Comm_rank(comm: Comm, rank: *mut c_int);
            MPI_Comm_set_errhandler(comm: Comm, handler: Errhandler);
            MPI_Comm_size(comm: Comm, size: *mut c_int);
            MPI_Comm_test_inter(comm: Comm, inter: *mut c_int);
            MPI_Error_string(code: c_int, text: *mut c_char, len: *mut c_int);
            MPI_Finalize();
            MPI_Finalized(finalized: *mut c_int);
            MPI_Get(to: *mut c_void, count: c_int, datatype: Datatype, rank: c_int, offset: isize,
                target_count: c_int, target_datatype: Datatype, window: Win);
            MPI_Get_count(status: *const Status, datatype: Datatype, count: *mut c_int);
            MPI_Get_library_version(text: *mut c_char, len: *mut c_int);
            MPI_Ibarrier(comm: Comm, request: *mut Request);
            MPI_Init_thread(argc: *mut c_int, argv: *mut *mut *mut c_char, required: c_int,
                provided: *mut c_int);
            MPI_Initialized(initialized: *mut c_int);
            MPI_Iprobe(rank: c_int, tag: c_int, comm: Comm, found: *mut c_int, status: *mut Status);
            MPI_Irecv(to: *mut c_void, count: c_int, datatype: Datatype, rank: c_int, tag: c_int,
                comm: Comm, request: *mut Request);
            MPI_Is_thread_main(is_main: *mut c_int);
            MPI_Isend(from: *const c_void, count: c_int, datatype: Datatype, rank: c_int, tag: c_int,
                comm: Comm, request: *mut Request);
            MPI_Issend(from: *const c_void, count: c_int, datatype: Datatype, rank: c_int, tag: c_int,
                comm: Comm, request: *mut Request);
            MPI_Put(from: *const c_void, count: c_int, datatype: Datatype, rank: c_int, offset: isize,
                target_count: c_int, target_datatype: Datatype, window: Win);
            MPI_Query_thread(level: *mut c_int);
            MPI_Recv(to: *mut c_void, count: c_int, datatype: Datatype, rank: c_int, tag: c_int,
                comm: Comm, status: *mut Status);
            MPI_Send(from: *const c_void, count: c_int, datatype: Datatype, rank: c_int, tag: c_int,
                comm: Comm);
            MPI_Test(request: *mut Request, done: *mut c_int, status: *mut Status);
            MPI_Wait(request: *mut Request, status: *mut Status);
            MPI_Win_create(base: *mut c_void, len: isize, unit: c_int, info: Info, comm: Comm,
                window: *mut Win);
            MPI_Win_flush(rank: c_int, window: Win);
            MPI_Win_free(window: *mut Win);
            MPI_Win_lock_all(assertions: c_int, window: Win);
            MPI_Win_set_errhandler(window: Win, handler: Errhandler);
            MPI_Win_unlock_all(window: Win);
        }
    };
}
#[cfg(feature = "mpi")]
pub(crate) use with_contents;

macro_rules! declare {
    (
        constants { $($constant:ident: $type:ty = $native:ident;)+ }
        $($function:ident($($name:ident: $parameter:ty),*);)+
    ) => {
        /// One MPI's constants and functions. Each is as in the standard.
        #[allow(missing_docs, non_snake_case)]
        #[repr(C)]
        pub struct Table {
            $(pub $constant: $type,)+
            $(pub $function: unsafe extern "C" fn($($name: $parameter),*) -> c_int,)+
            /// The `MPI_SOURCE` of a status.
            pub source: extern "C" fn(status: &Status) -> c_int,
            /// Reads an `MPI_Comm` of the program's.
            pub read_comm: unsafe extern "C" fn(comm: *const c_void) -> Comm,
            /// Has `MPI_Finalize`, whoever calls it, start by calling `action`. MPI is running.
            pub before_finalize: unsafe extern "C" fn(action: extern "C" fn()) -> c_int,
        }
    };
}

with_contents!(declare);
