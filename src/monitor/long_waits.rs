//! The list of this process's long waits, from which stall reports are made.
//!
//! A waiting thread adds itself after some tens of milliseconds, and the monitor thread reads the
//! list.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

struct Wait {
    number: u64,
    thread: i32,
    since: Instant,
    /// Its latest description, and when it gave that.
    what: String,
    described: Instant,
}

/// The list.
#[derive(Default)]
pub(crate) struct LongWaits {
    waits: Mutex<Vec<Wait>>,
    next: AtomicU64,
    /// How many waits are under way that will end by a time-out, if by nothing else.
    timed: AtomicU64,
}

/// While it lives, the process does not count as blocked.
pub(crate) struct Timed<'a>(&'a LongWaits);

impl Drop for Timed<'_> {
    fn drop(&mut self) {
        self.0.timed.fetch_sub(1, Relaxed);
    }
}

/// One wait's place in the list, which it leaves when this is dropped.
pub(crate) struct Entry<'a> {
    list: &'a LongWaits,
    number: u64,
}

impl LongWaits {
    pub fn enter(&self, since: Instant) -> Entry<'_> {
        let number = self.next.fetch_add(1, Relaxed);
        let thread = rustix::thread::gettid().as_raw_nonzero().get();
        self.waits.lock().push(Wait {
            number,
            thread,
            since,
            what: String::new(),
            described: since,
        });
        Entry { list: self, number }
    }

    pub fn enter_timed(&self) -> Timed<'_> {
        self.timed.fetch_add(1, Relaxed);
        Timed(self)
    }

    pub(super) fn describe(&self) -> Vec<(Duration, String)> {
        self.waits.lock().iter().map(|wait| (wait.since.elapsed(), wait.what.clone())).collect()
    }

    pub(super) fn ages(&self) -> Vec<Duration> {
        self.waits.lock().iter().map(|wait| wait.since.elapsed()).collect()
    }

    /// The waiting threads, if there are any, and each has waited for `age` and was still doing so at
    /// most `ago`, with no time-out.
    pub(super) fn threads_if_all_last(&self, age: Duration, ago: Duration) -> Option<Vec<i32>> {
        let lasts = |wait: &Wait| wait.since.elapsed() >= age && wait.described.elapsed() <= ago;
        let waits = self.waits.lock();
        (!waits.is_empty() && self.timed.load(Relaxed) == 0 && waits.iter().all(lasts))
            .then(|| waits.iter().map(|wait| wait.thread).collect())
    }
}

impl Entry<'_> {
    pub fn describe(&self, what: String) {
        if let Some(wait) =
            self.list.waits.lock().iter_mut().find(|wait| wait.number == self.number)
        {
            (wait.what, wait.described) = (what, Instant::now());
        }
    }
}

impl Drop for Entry<'_> {
    fn drop(&mut self) {
        self.list.waits.lock().retain(|wait| wait.number != self.number);
    }
}
