//! Keeps `MPI_Finalize` from hanging in MPICH on UCX over TCP.
//!
//! In `MPI_Finalize` a rank closes each connection that it has sent on, waits for the peer to
//! confirm, and then stops polling. A peer that still needs a confirmation from it waits for ever.
//! That cannot happen if every rank has sent to every other, and none polls between another's
//! closing and its own. So all ranks exchange empty messages first, and then sleep until all have
//! stopped polling.

use std::ptr::null_mut;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use oxshmem_core::Result;

use super::calls::{Request, byte, call, version};
use super::communicator::Communicator;
use super::library::table;
use crate::transport::traits::{Bootstrap, Pending};

/// Long enough for every rank to leave the exchange.
const PAUSE: Duration = Duration::from_millis(50);
/// MPI may use TCP in spite of RDMA cards. A job with more ranks is trusted not to, since its exchange
/// would be slow.
const MOST_RANKS_WITH_CARDS: usize = 128;

/// Makes `MPI_Finalize` start with the exchange, whoever calls it, if this MPI needs that and the
/// network holds all its ranks. Collective.
pub(super) fn arrange(network: &Communicator, has_cards: bool) -> Result<()> {
    static ARRANGED: AtomicBool = AtomicBool::new(false);
    let mut world = 0;
    // SAFETY: a network shows that MPI is running.
    unsafe { call!(MPI_Comm_size(table().comm_world, &mut world)) }?;
    let affected = version().is_some_and(|text| text.contains("ch4:ucx"))
        && (!has_cards || network.size() <= MOST_RANKS_WITH_CARDS);
    if !affected || world as usize != network.size() || ARRANGED.swap(true, Relaxed) {
        return Ok(());
    }
    // An error is left for `MPI_Finalize` to meet and report.
    super::process::before_finalize(Box::new(|| _ = exchange()))
}

fn exchange() -> Result<()> {
    // SAFETY: MPI is running, and the messages are empty, so they need no buffers.
    unsafe {
        let (mut comm, mut size) = (table().comm_null, 0);
        call!(MPI_Comm_dup(table().comm_world, &mut comm))?;
        call!(MPI_Comm_size(comm, &mut size))?;
        let start = Instant::now();
        let both = |rank| {
            [
                Request::start(|r| call!(MPI_Irecv(null_mut(), 0, byte(), rank, 0, comm, r))),
                Request::start(|r| call!(MPI_Isend(null_mut(), 0, byte(), rank, 0, comm, r))),
            ]
        };
        for mut request in (0..size).flat_map(both).collect::<Result<Vec<_>>>()? {
            while !request.is_done()? {
                std::thread::yield_now();
            }
        }
        // A slow exchange shows a busy machine, on which ranks leave it further apart.
        std::thread::sleep(PAUSE + (4 * start.elapsed()).min(20 * PAUSE));
        call!(MPI_Comm_free(&mut comm))
    }
}
