//! What a job keeps for the GPU extensions.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicBool;

use oxshmem::sys::TeamNumber;
use oxshmem_device::{Registration, Stream};
use parking_lot::Mutex;

#[derive(Default)]
pub struct GpuState {
    /// Whether the job has set scratch aside for teams with numbers.
    pub has_numbers: AtomicBool,
    /// Whether the program has given `SHMEMX_GPU_SYNC_MEMOPS`.
    pub syncs_memops: AtomicBool,
    /// By number, the team's handle.
    pub numbers: Mutex<BTreeMap<usize, (usize, TeamNumber)>>,
    /// By the handle of a module or library that the program has loaded, its default context's address.
    pub modules: Mutex<BTreeMap<usize, usize>>,
    /// By its start, where a registered buffer ends, and its pinning if it needed that.
    pub buffers: Mutex<BTreeMap<usize, (usize, Option<Registration>)>>,
    /// The streams of blocking calls that no thread is using.
    pub idle_streams: Mutex<Vec<Stream>>,
}
