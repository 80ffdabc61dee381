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
const LONGEST_NAP: Duration = Duration::from_micros(1250);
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
    let mut turn = Turn::default();
    while !shared.stop.load(Acquire) {
        let was_busy = turn.busy;
        turn = shared.turn().unwrap_or(Turn { served: false, exchanged: false, ..turn });
        let (now, woken) = (Instant::now(), shared.woken.swap(false, Relaxed));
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
        } else if turn.exchanged || quiet < LINGER {
            // A yield would hand a computing program the core for its whole time slice.
            std::hint::spin_loop();
        } else if turn.awake || turn.busy && quiet < PERSIST {
            std::thread::yield_now();
        } else {
            std::thread::park_timeout((quiet / 4).clamp(SHORTEST_NAP, LONGEST_NAP));
        }
    }
}
