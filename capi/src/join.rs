//! Starting a job by a unique id, or through the program's own all-gather.

use std::ffi::{c_int, c_void};

use oxshmem::sys::JoinMethod;
use oxshmem::{Result, UniqueId};
use oxshmem_core::error;

use crate::call::Call;
use crate::entries;
use crate::init::initialize;
use crate::state::job;

type Id = [u8; UniqueId::BYTES];
type AllGather = unsafe extern "C" fn(*const u8, *mut u8, usize, *mut c_void) -> c_int;

/// Starts a job as `rank` of `size`, in the way that `method` makes of those.
fn start(
    call: &Call,
    (rank, size): (c_int, c_int),
    method: impl FnOnce(usize, usize) -> Result<JoinMethod>,
) -> c_int {
    if job::current().is_some() {
        call.fail("a job is running already: finalize it first")
    }
    if !(0..size).contains(&rank) {
        return call.status(Err(error!(
            InvalidPe,
            "rank is {rank}, and size is {size}: ranks go from 0 to size - 1"
        )));
    }
    call.status(initialize(call, || method(rank as usize, size as usize)))
}

entries! {
    fn oxs_get_uniqueid(id: *mut Id, call: &Call) -> c_int {
        call.non_null(id, "id");
        // The id's thread must not run while the variables move: see `initialize`.
        if job::current().is_none() && !job::is_forked_child() {
            _ = crate::globals::regions();
        }
        // SAFETY: the caller gives room for an id.
        call.status(UniqueId::new().map(|made| unsafe { id.write(made.to_bytes()) }))
    }

    fn oxs_init_uniqueid(rank: c_int, size: c_int, id: *const Id, call: &Call) -> c_int {
        // SAFETY: the caller gives an id.
        let id = UniqueId::from_bytes(unsafe { &*call.non_null(id, "id") });
        start(call, (rank, size), |rank, size| Ok(JoinMethod::Id { rank, size, id: id? }))
    }

    fn oxs_init_allgather(rank: c_int, size: c_int, allgather: Option<AllGather>, argument: *mut c_void, call: &Call) -> c_int {
        let allgather = allgather.unwrap_or_else(|| call.fail("allgather is null"));
        start(call, (rank, size), |rank, size| {
            JoinMethod::from_allgather(rank, size, |mine| {
                let mut all = vec![0; size * mine.len()];
                // SAFETY: the buffers have the lengths that the function is promised.
                match unsafe { allgather(mine.as_ptr(), all.as_mut_ptr(), mine.len(), argument) } {
                    0 => Ok(all),
                    status => Err(error!(Launch, "the program's all-gather returned {status}")),
                }
            })
        })
    }
}
