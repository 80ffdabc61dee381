//! A process group's time-out, for collectives on a stream. Their caller has long gone on, so as with
//! NCCL it ends the job.

use std::sync::{Arc, Weak};
use std::time::Duration;

use oxshmem::sys::Runtime;
use parking_lot::Mutex;

const PERIOD: Duration = Duration::from_millis(250);

/// A time-out, which the program may change.
pub type Limit = Arc<Mutex<Option<Duration>>>;

/// Watches the waits of the job's kernels until it ends. That takes no call to the driver, which a
/// stuck kernel may block, and it covers graphs.
pub fn start(rt: Weak<Runtime>, limit: Limit) -> std::io::Result<()> {
    let watch = move || {
        while let Some(rt) = rt.upgrade().filter(|rt| !rt.has_ended()) {
            let waits = rt.gpu().map_or(Vec::new(), |gpu| gpu.service.waits());
            if let Some(limit) = *limit.lock()
                && let Some(wait) = waits.iter().find(|wait| wait.waited > limit)
            {
                rt.abort(format_args!(
                    "a collective on a stream timed out after {limit:?}: {wait}"
                ));
            }
            drop(rt);
            std::thread::sleep(PERIOD);
        }
    };
    std::thread::Builder::new().name("oxshmem-watch".into()).spawn(watch).map(drop)
}
