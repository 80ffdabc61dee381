//! The same work in plain MPI. Rank 1 waits inside MPI, and answers a message with eight bytes
//! if that is its tag.

use std::ffi::c_int;
use std::ptr::null_mut;

use mpi::ffi::*;

use crate::waking;
use crate::work::{BULK_BYTES, MEDIUM_BYTES, WORDS};
use crate::work::{after_pauses, gigabytes_per_second, micros, quantile, report, scatter, time};

const ANSWER: c_int = 0;
const STOP: c_int = 1;
/// The tags of a packed message, which holds pairs of a word's index and a value to store or to add.
const PUTS: c_int = 2;
const ADDS: c_int = 3;
/// Asks for the port of a UDP echo.
const ECHO: c_int = 4;
const SIZES: [(&str, usize); 2] = [("64 KiB", MEDIUM_BYTES), ("4 MiB", BULK_BYTES)];

pub fn run() {
    let source: Vec<u64> = (0..BULK_BYTES as u64 / 8).collect();
    let (mut inbox, mut exposed) = (vec![0u64; source.len()], vec![0; source.len()]);
    let (mut stored, mut sums, mut adds) = (vec![0; WORDS], vec![0; WORDS], 0);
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
        let send = |words: &[u64], tag| {
            let bytes = size_of_val(words) as c_int;
            MPI_Send(words.as_ptr().cast(), bytes, byte, 1 - rank, tag, world)
        };
        // Gives the tag and the number of words.
        let receive = |inbox: &mut [u64]| {
            let (to, mut status, mut bytes) = (inbox.as_mut_ptr().cast(), std::mem::zeroed(), 0);
            MPI_Recv(to, BULK_BYTES as c_int, byte, 1 - rank, RSMPI_ANY_TAG, world, &mut status);
            MPI_Get_count(&status, byte, &mut bytes);
            (status.MPI_TAG, bytes as usize / 8)
        };
        if rank == 1 {
            loop {
                let (tag, len) = receive(&mut inbox);
                let pairs = inbox[..len].chunks_exact(2).map(|pair| (pair[0] as usize, pair[1]));
                match tag {
                    ANSWER => _ = send(&source[..1], ANSWER),
                    PUTS => pairs.for_each(|(at, value)| stored[at] = value),
                    ADDS => {
                        adds += pairs.len();
                        pairs.for_each(|(at, value)| sums[at] += value);
                    }
                    ECHO => waking::echo(|port| _ = send(&[port.into()], ANSWER)),
                    _ => break,
                }
            }
        } else {
            send(&[], ECHO);
            receive(&mut inbox);
            waking::measure(inbox[0] as u16);
            let mut ask = |len: usize| _ = (send(&source[..len / 8], ANSWER), receive(&mut inbox));
            report("MPI round trip", time(|| ask(8)));
            let mut times = after_pauses(|| micros(|| ask(8)));
            report("MPI round trip after a pause", quantile(&mut times, 0.5));
            // As with ours, a pass ends when the target has applied all of it.
            for (name, tag) in [("puts", PUTS), ("adds", ADDS)] {
                let rate = |batch: usize| {
                    let mut packed = vec![0; 2 * batch];
                    let micros = time(|| {
                        for first in (0..WORDS).step_by(batch) {
                            for (pair, step) in packed.chunks_exact_mut(2).zip(first..) {
                                let at = scatter(step) as u64;
                                pair.copy_from_slice(&[at, if tag == PUTS { at } else { 1 }]);
                            }
                            send(&packed, tag);
                        }
                        ask(8);
                    });
                    WORDS as f64 / micros
                };
                let best =
                    [1 << 10, 1 << 11, 1 << 13, 1 << 15].map(rate).into_iter().fold(0.0, f64::max);
                report(&format!("packed MPI_Send of {name}"), best);
            }
            for (name, len) in SIZES {
                report(&format!("MPI_Send {name}"), gigabytes_per_second(len, time(|| ask(len))));
            }
            if windowed {
                measure_puts(window, &source);
            }
            send(&[], STOP);
        }
        if windowed {
            MPI_Win_free(&mut window);
        }
        // MPICH over TCP can hang in its finalize while another rank still polls.
        std::thread::sleep(std::time::Duration::from_millis(50));
        MPI_Finalize();
        if rank == 1 {
            assert!(inbox == source && (!windowed || exposed == source));
            assert!(stored == source[..WORDS]);
            assert!(adds > 0 && sums.iter().all(|sum| *sum == (adds / WORDS) as u64));
        }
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
