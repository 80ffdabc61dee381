//! Keeps `MPI_Finalize` from hanging in MPICH on UCX over TCP.
//!
//! There a rank closes each connection that it has sent on, waits for the peer to confirm, and then
//! stops polling. A peer that still needs a confirmation from it waits for ever. That cannot happen if
//! every rank has sent to every other, and none polls between another's closing and its own.

use std::ffi::{c_int, c_void};
use std::ptr::null_mut;
use std::sync::Once;
use std::time::{Duration, Instant};

use ::mpi::ffi;
use oxshmem_core::Result;

use super::{Network, Request, byte, call};

/// Long enough for every rank to leave the exchange.
const PAUSE: Duration = Duration::from_millis(50);

/// Makes `MPI_Finalize` start with the exchange, whoever calls it, if this MPI needs that and the
/// network holds all its ranks. Collective.
pub(super) fn arrange(network: &Network) -> Result<()> {
    static ARRANGED: Once = Once::new();
    let (mut world, mut result) = (0, Ok(()));
    // SAFETY: a network shows that MPI is running.
    unsafe { call!(MPI_Comm_size(ffi::RSMPI_COMM_WORLD, &mut world)) }?;
    let affected = super::version().is_some_and(|text| text.contains("ch4:ucx"));
    if affected && world as usize == network.size() {
        // SAFETY: the copy is never dropped, so it outlives the attribute. MPI deletes the attributes
        // of `MPI_COMM_SELF` before it finalizes anything else.
        ARRANGED.call_once(|| unsafe {
            let (copy, mut key) = (Box::into_raw(Box::new(ffi::RSMPI_COMM_NULL)), 0);
            result = call!(MPI_Comm_dup(network.comm, copy))
                .and_then(|()| {
                    call!(MPI_Comm_create_keyval(None, Some(hook), &mut key, null_mut()))
                })
                .and_then(|()| call!(MPI_Comm_set_attr(ffi::RSMPI_COMM_SELF, key, copy.cast())));
        });
    }
    result
}

unsafe extern "C" fn hook(_: ffi::MPI_Comm, _: c_int, comm: *mut c_void, _: *mut c_void) -> c_int {
    // SAFETY: the attribute's value is the communicator that `arrange` made.
    c_int::from(unsafe { exchange(*comm.cast()) }.is_err())
}

/// # Safety
/// `comm` is live, and is not used afterwards.
unsafe fn exchange(mut comm: ffi::MPI_Comm) -> Result<()> {
    let finish = |requests: Result<Vec<Request>>| {
        for mut request in requests? {
            while !request.is_done()? {
                std::thread::yield_now();
            }
        }
        Ok(()) as Result<()>
    };
    let mut size = 0;
    // SAFETY: the caller's promise; the messages are empty, so they need no buffers.
    unsafe {
        call!(MPI_Comm_size(comm, &mut size))?;
        finish(Request::start(|r| call!(MPI_Ibarrier(comm, r))).map(|request| vec![request]))?;
        let start = Instant::now();
        let both = |rank| {
            [
                Request::start(|r| call!(MPI_Irecv(null_mut(), 0, byte(), rank, 0, comm, r))),
                Request::start(|r| call!(MPI_Isend(null_mut(), 0, byte(), rank, 0, comm, r))),
            ]
        };
        finish((0..size).flat_map(both).collect())?;
        // A slow exchange shows a busy machine, on which ranks leave it further apart.
        std::thread::sleep(PAUSE + (4 * start.elapsed()).min(20 * PAUSE));
        call!(MPI_Comm_free(&mut comm))
    }
}
