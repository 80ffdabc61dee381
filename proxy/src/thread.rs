//! The proxy thread, which serves requests while the program does something else.
//!
//! MPI has no wait that sleeps, so the thread polls: without pause just after work, then between naps
//! that grow. It often shares a core with the program, and stands back while that drives progress.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::time::{Duration, Instant};

use oxshmem_core::error;

use crate::engine::Turn;
use crate::proxy::Shared;

/// How long it polls after serving a request, in case another follows.
const LINGER: Duration = Duration::from_micros(100);
/// The same while a transfer is under way, most of whose progress MPI does not show.
const PERSIST: Duration = Duration::from_millis(5);
const SHORTEST_NAP: Duration = Duration::from_micros(50);
/// Short enough to answer within 2 ms, and long enough to take under 2% of a core.
const LONGEST_NAP: Duration = Duration::from_micros(1500);
/// It sends the program's open batches no more often than this, or it would cut each one short.
const PATIENCE: Duration = Duration::from_micros(250);
/// How long it leaves the engine to a thread that asked for it, while a kernel may be waiting too.
const COURTESY: Duration = Duration::from_micros(10);
/// The program is driving if it has taken this many turns, at this pace or faster.
const DRIVING_TURNS: u32 = 16;
const DRIVING_PACE: Duration = Duration::from_micros(20);

pub fn run(shared: &Shared) {
    oxshmem_core::signals::leave_to_the_program();
    if catch_unwind(AssertUnwindSafe(|| serve(shared))).is_err() {
        shared.fail(error!(Transport, "the proxy thread panicked"));
    }
}

fn serve(shared: &Shared) {
    let mut last_work = Instant::now();
    let (mut seen, mut seen_at) = (0, last_work);
    let (mut turn, mut flushed) = (Turn::default(), last_work);
    while !shared.stop.load(Acquire) {
        let (was_busy, patient) = (turn.busy, flushed.elapsed() < PATIENCE);
        let taken = shared.turn(patient);
        let (now, woken) = (Instant::now(), shared.woken.swap(false, Relaxed));
        if taken.is_some() && !patient {
            flushed = now;
        }
        turn = taken.unwrap_or(Turn { served: false, ..turn });
        if turn.served || turn.busy && !was_busy || woken {
            last_work = now;
        }
        let (quiet, turns) = (now - last_work, shared.driven.load(Relaxed).wrapping_sub(seen));
        let driven = turns >= DRIVING_TURNS && now - seen_at < DRIVING_PACE * turns && !woken;
        if turns >= DRIVING_TURNS || now - seen_at > LONGEST_NAP {
            (seen, seen_at) = (seen.wrapping_add(turns), now);
        }
        if driven {
            std::thread::park_timeout(LONGEST_NAP);
        } else if shared.wanted.swap(false, Relaxed) {
            // Polling without pause would take the lock back before a waiting thread could wake.
            while turn.awake && now.elapsed() < COURTESY {
                std::thread::yield_now();
            }
            if !turn.awake {
                std::thread::park_timeout(SHORTEST_NAP);
            }
        } else if quiet < LINGER {
            // A yield would hand a computing program the core for its whole time slice.
            std::hint::spin_loop();
        } else if turn.awake || turn.busy && quiet < PERSIST {
            std::thread::yield_now();
        } else {
            std::thread::park_timeout((quiet / 4).clamp(SHORTEST_NAP, LONGEST_NAP));
        }
    }
}
