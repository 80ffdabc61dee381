//! Tells isolated operations, which are sent at once, from the start of many, which are batched.

use std::time::{Duration, Instant};

/// After this long without a new batch, the next operations are taken to be isolated ones.
const IDLE_GAP: Duration = Duration::from_micros(100);
/// How many of those are sent at once: enough for data and a flag.
const UNBATCHED_OPERATIONS: u8 = 2;

/// Why an operation is sent at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Isolated {
    /// It follows a pause.
    AfterPause,
    /// It seems to answer a request that the program has waited for outside the library.
    Answer,
}

pub struct Isolation {
    /// When a host thread last opened a batch.
    last_opened: Instant,
    /// How long the last isolated operation took to send.
    pub send_time: Duration,
    /// Whether the proxy thread has served a request since the last batch was opened.
    pub thread_has_served: bool,
    /// Until then the program is streaming, and its pauses are its own work.
    pub streams_until: Instant,
    /// How many more operations are sent at once, and why.
    unbatched: (u8, Isolated),
}

impl Isolation {
    pub fn new(now: Instant) -> Self {
        Self {
            last_opened: now,
            send_time: Duration::ZERO,
            thread_has_served: false,
            streams_until: now,
            unbatched: (0, Isolated::AfterPause),
        }
    }

    /// A host thread has opened a batch. Gives why to send it now, if there is a reason.
    pub fn opened(&mut self, now: Instant) -> Option<Isolated> {
        let gap = now - std::mem::replace(&mut self.last_opened, now);
        // PEs that all send without pause would take each other's operations for answers, so an
        // answer must also have left the program idle for longer than a send takes.
        let answers = std::mem::take(&mut self.thread_has_served) && gap > 2 * self.send_time;
        if now < self.streams_until {
            return None;
        } else if answers {
            self.unbatched = (UNBATCHED_OPERATIONS, Isolated::Answer);
        } else if gap > IDLE_GAP {
            self.unbatched = (UNBATCHED_OPERATIONS, Isolated::AfterPause);
        }
        self.unbatched.0 = self.unbatched.0.checked_sub(1)?;
        Some(self.unbatched.1)
    }
}

#[cfg(test)]
mod tests {
    use super::Isolated::{AfterPause, Answer};
    use super::*;

    #[test]
    fn data_and_a_flag_leave_at_once_after_a_pause_or_a_request_but_a_stream_does_not() {
        let mut now = Instant::now();
        let mut isolation =
            Isolation { send_time: Duration::from_micros(5), ..Isolation::new(now) };
        for (gap, thread_has_served, expected) in [
            (500, false, Some(AfterPause)),
            (5, false, Some(AfterPause)),
            (5, false, None),
            (30, false, None),
            (30, true, Some(Answer)),
            (5, false, Some(Answer)),
            (6, true, None),
        ] {
            now += Duration::from_micros(gap);
            isolation.thread_has_served = thread_has_served;
            assert_eq!(isolation.opened(now), expected, "{gap} µs");
        }
        isolation.streams_until = now + 3 * IDLE_GAP;
        assert_eq!(isolation.opened(now + 2 * IDLE_GAP), None);
        assert_eq!(isolation.opened(now + 4 * IDLE_GAP), Some(AfterPause));
    }
}
