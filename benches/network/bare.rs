//! The same work in plain MPI. Rank 1 waits inside MPI, and answers each message with eight bytes.

use std::ffi::c_int;
use std::ptr::null_mut;

use mpi::ffi::*;

use super::{BULK_BYTES, MEDIUM_BYTES, gigabytes_per_second, report, scatter, time};

const WORK: c_int = 0;
const STOP: c_int = 1;
const SIZES: [(&str, usize); 2] = [("64 KiB", MEDIUM_BYTES), ("4 MiB", BULK_BYTES)];

pub fn run() {
    let source: Vec<u64> = (0..BULK_BYTES as u64 / 8).collect();
    let (mut inbox, mut exposed) = (vec![0; source.len()], vec![0; source.len()]);
    // SAFETY: every count is within its buffer, and the buffers outlive MPI. A failure is fatal, but
    // for that of making the window.
    unsafe {
        MPI_Init(null_mut(), null_mut());
        let (world, byte, mut rank, mut window) =
            (RSMPI_COMM_WORLD, RSMPI_UINT8_T, 0, RSMPI_WIN_NULL);
        MPI_Comm_rank(world, &mut rank);
        MPI_Comm_set_errhandler(world, RSMPI_ERRORS_RETURN);
        let (base, len) = (exposed.as_mut_ptr().cast(), BULK_BYTES as MPI_Aint);
        let windowed = MPI_Win_create(base, len, 1, RSMPI_INFO_NULL, world, &mut window) == 0;
        MPI_Comm_set_errhandler(world, RSMPI_ERRORS_ARE_FATAL);
        let send = |len: usize, tag| {
            MPI_Send(source.as_ptr().cast(), len as c_int, byte, 1 - rank, tag, world)
        };
        let mut receive = || {
            let (to, mut status) = (inbox.as_mut_ptr().cast(), std::mem::zeroed());
            MPI_Recv(to, BULK_BYTES as c_int, byte, 1 - rank, RSMPI_ANY_TAG, world, &mut status);
            status.MPI_TAG
        };
        if rank == 1 {
            while receive() == WORK {
                send(8, WORK);
            }
        } else {
            let mut exchange = |len| time(|| _ = (send(len, WORK), receive()));
            report("round trip", exchange(8));
            for (name, len) in SIZES {
                report(&format!("MPI_Send {name}"), gigabytes_per_second(len, exchange(len)));
            }
            if windowed {
                measure_puts(window, &source);
            }
            send(0, STOP);
        }
        if windowed {
            MPI_Win_free(&mut window);
        }
        // MPICH over TCP can hang in its finalize while another rank still polls.
        std::thread::sleep(std::time::Duration::from_millis(50));
        MPI_Finalize();
        assert!(rank == 0 || inbox == source && (!windowed || exposed == source));
    }
}

/// # Safety
/// Rank 1's side of the window is as long as `source`.
unsafe fn measure_puts(window: MPI_Win, source: &[u64]) {
    // SAFETY: the caller's promise, and `source` outlives each flush.
    unsafe {
        let put = |word: usize, len: usize| {
            let (from, count, at) =
                (source[word..].as_ptr().cast(), len as c_int, 8 * word as MPI_Aint);
            MPI_Put(from, count, RSMPI_UINT8_T, 1, at, count, RSMPI_UINT8_T, window);
        };
        MPI_Win_lock_all(MPI_MODE_NOCHECK as c_int, window);
        let rate = |batch: usize| {
            let micros = time(|| {
                (0..batch).for_each(|step| put(scatter(step), 8));
                MPI_Win_flush(1, window);
            });
            batch as f64 / micros
        };
        report("MPI_Put 8 B", [64, 1024, 8192].map(rate).into_iter().fold(0.0, f64::max));
        for (name, len) in SIZES {
            let micros = time(|| _ = (put(0, len), MPI_Win_flush(1, window)));
            report(&format!("MPI_Put {name}"), gigabytes_per_second(len, micros));
        }
        MPI_Win_unlock_all(window);
    }
}
