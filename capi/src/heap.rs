//! `shmem_malloc` and the other allocation calls, on the host heap and the GPU heap.

use std::ffi::{c_int, c_long};
use std::ptr::{null_mut, with_exposed_provenance_mut};

use oxshmem::sys::{Addr, RawHeap, print_message};
use oxshmem::{ErrorKind, MemoryKind, Result};

use crate::call::Call;
use crate::state::job::Job;
use crate::{entries, exit, gpu};

/// Enough for any type.
const ALIGN: usize = align_of::<libc::max_align_t>();
/// What programs for other libraries count on in the GPU heap.
const GPU_ALIGN: usize = 512;

impl Job {
    /// An allocation's address, or null on every PE if it failed.
    fn allocated(&self, call: &Call, result: Result<Addr>) -> *mut u8 {
        self.ranges.refresh(self.rt);
        match result {
            Ok(addr) => with_exposed_provenance_mut(self.rt.local_address(addr)),
            Err(error)
                if matches!(
                    error.kind(),
                    ErrorKind::Mismatch | ErrorKind::Transport | ErrorKind::Ended
                ) =>
            {
                call.fail(error)
            }
            Err(error) => {
                if self.rt.me() == 0 {
                    print_message(&format!("warning: {} returns NULL: {error}", call.name()));
                }
                null_mut()
            }
        }
    }

    fn address_of(&self, ptr: *const u8) -> Option<Addr> {
        self.locate(ptr).map(|(segment, offset)| Addr::new(segment.id(), offset))
    }

    /// The heap and the address of the allocation that starts at `ptr`.
    fn allocation(&self, call: &Call, ptr: *mut u8) -> (&RawHeap, Addr) {
        let found = self.address_of(ptr).and_then(|addr| {
            let heap = self.rt.heap(self.rt.segment(addr).kind())?;
            (heap.find(addr)?.0 == addr).then_some((heap, addr))
        });
        found.unwrap_or_else(|| {
            call.fail(format_args!(
                "ptr is {ptr:p}, where no live allocation of the symmetric heap starts: it was \
                 freed before, or never allocated"
            ))
        })
    }
}

fn host(job: &Job) -> Result<&RawHeap> {
    Ok(job.rt.heap(MemoryKind::Host).expect("it is always open"))
}

fn allocate(
    call: &Call,
    heap: fn(&Job) -> Result<&RawHeap>,
    size: usize,
    align: usize,
    zeroed: bool,
) -> *mut u8 {
    let job = call.job();
    if size == 0 {
        return null_mut();
    }
    job.allocated(call, call.waiting(|| heap(job)?.alloc(&job.rt.world(), size, align, zeroed)))
}

fn free(call: &Call, ptr: *mut u8) {
    if exit::skips_clean_up() {
        return;
    }
    let job = call.job();
    if !ptr.is_null() {
        let (heap, addr) = job.allocation(call, ptr);
        // SAFETY: a C program has no handles of the safe API.
        let free = || call.waiting(|| unsafe { heap.free(&job.rt.world(), addr) });
        // If this PE alone is cleaning up, it may have an error to report afterwards.
        match job.rt.clean_up(free) {
            Some(Err(error)) if error.kind() == ErrorKind::Mismatch => exit::soon(job, call, error),
            Some(freed) => call.ok(freed),
            None => exit::soon(job, call, "a deadlock"),
        }
    }
}

entries! {
    fn oxs_malloc(size: usize, call: &Call) -> *mut u8 {
        allocate(call, host, size, ALIGN, false)
    }

    /// All of the heap serves atomics and signals equally well.
    fn oxs_malloc_with_hints(size: usize, _hints: c_long, call: &Call) -> *mut u8 {
        allocate(call, host, size, ALIGN, false)
    }

    fn oxs_calloc(count: usize, size: usize, call: &Call) -> *mut u8 {
        allocate(call, host, count.saturating_mul(size), ALIGN, true)
    }

    fn oxs_align(alignment: usize, size: usize, call: &Call) -> *mut u8 {
        allocate(call, host, size, alignment, false)
    }

    fn oxs_gpu_malloc(size: usize, call: &Call) -> *mut u8 {
        allocate(call, gpu::heap, size, GPU_ALIGN, false)
    }

    fn oxs_gpu_calloc(count: usize, size: usize, call: &Call) -> *mut u8 {
        allocate(call, gpu::heap, count.saturating_mul(size), GPU_ALIGN, true)
    }

    fn oxs_gpu_align(alignment: usize, size: usize, call: &Call) -> *mut u8 {
        allocate(call, gpu::heap, size, alignment, false)
    }

    fn oxs_gpu_register_symmetric(buffer: *mut u8, size: usize, preferred: *const u8, call: &Call) -> *mut u8 {
        let job = call.job();
        let adopt = || gpu::heap(job)?.adopt(&job.rt.world(), buffer.addr(), size, job.address_of(preferred));
        job.allocated(call, call.waiting(adopt))
    }

    fn oxs_gpu_unregister_symmetric(ptr: *mut u8, call: &Call) -> c_int {
        if exit::skips_clean_up() {
            return 0;
        }
        let job = call.job();
        let addr = job.address_of(ptr).unwrap_or(Addr(0));
        // SAFETY: a C program has no handles of the safe API, and vouches for its own pointers.
        call.status(call.waiting(|| unsafe { gpu::heap(job)?.disown(&job.rt.world(), addr) }))
    }

    fn oxs_realloc(ptr: *mut u8, size: usize, call: &Call) -> *mut u8 {
        if ptr.is_null() || size == 0 {
            free(call, ptr);
            return allocate(call, host, size, ALIGN, false);
        }
        let job = call.job();
        let (heap, addr) = job.allocation(call, ptr);
        // SAFETY: a C program has no handles of the safe API.
        let resize = || unsafe { heap.resize(&job.rt.world(), addr, size, ALIGN) };
        job.allocated(call, call.waiting(resize))
    }

    fn oxs_free(ptr: *mut u8, call: &Call) {
        free(call, ptr);
    }
}
