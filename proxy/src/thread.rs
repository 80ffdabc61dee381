//! The proxy thread, which serves requests while the program does something else.
//!
//! MPI has no wait that sleeps, so the thread polls: without pause just after work, then between naps
//! that grow. It often shares a core with the program, and stands back while that drives progress.

use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::time::{Duration, Instant};

use crate::proxy::Shared;

/// How long it polls after serving a request, in case another follows.
const LINGER: Duration = Duration::from_micros(100);
/// The same while a transfer is under way, most of whose progress MPI does not show.
const PERSIST: Duration = Duration::from_millis(5);
const SHORTEST_NAP: Duration = Duration::from_micros(50);
const LONGEST_NAP: Duration = Duration::from_millis(1);
/// This many turns by the program between two looks mean that it is driving.
const DRIVING: u32 = 16;

pub fn run(shared: &Shared) {
    let mut last_work = Instant::now();
    let mut seen = 0;
    while !shared.stop.load(Acquire) {
        let turn = shared.turn().unwrap_or_default();
        let turns = shared.driven.load(Relaxed);
        let driven = turns.wrapping_sub(seen) >= DRIVING;
        let now = Instant::now();
        if turn.served {
            last_work = now;
        }
        let quiet = now - last_work;
        if shared.woken.swap(false, Relaxed) {
            (seen, last_work) = (turns, now);
        } else if driven {
            seen = turns;
            std::thread::park_timeout(LONGEST_NAP);
        } else if turn.served || turn.exchanged || quiet < LINGER {
            std::hint::spin_loop();
        } else if turn.awake || turn.busy && quiet < PERSIST {
            std::thread::yield_now();
        } else {
            seen = turns;
            std::thread::park_timeout((quiet / 4).clamp(SHORTEST_NAP, LONGEST_NAP));
        }
    }
}
