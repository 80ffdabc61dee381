//! The jobs that this process holds.
//!
//! A context must refuse another job's memory. That test would double the time of a small mapped get,
//! so it lies on a branch that only a process which has held two jobs at once takes.

use std::sync::{Arc, Weak};

use oxshmem_core::segment::Segments;
use parking_lot::Mutex;

static JOBS: Mutex<Vec<Weak<Segments>>> = Mutex::new(Vec::new());

/// The empty table of a job that joins. Every handle of a job keeps its table alive.
pub(super) fn new_segments() -> Arc<Segments> {
    let (segments, mut jobs) = (Arc::new(Segments::default()), JOBS.lock());
    jobs.retain(|job| job.strong_count() > 0);
    jobs.push(Arc::downgrade(&segments));
    if jobs.len() > 1 {
        // Whoever has handles of two jobs got one of them after this, and so sees the marks.
        jobs.iter().filter_map(Weak::upgrade).for_each(|job| job.require_job_check());
    }
    segments
}
