//! Host memory from `memfd`, which `/dev/shm` does not limit and `kill -9` does not leave behind.

use std::ffi::c_void;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::ptr::with_exposed_provenance_mut as pointer;

use oxshmem_core::backing::{Backing, Chunk, Handle, Reservation};
use oxshmem_core::descriptors::StandardNumbers;
use oxshmem_core::segment::MemoryKind;
use oxshmem_core::size::Bytes;
use oxshmem_core::{Error, Result, error};
use parking_lot::Mutex;
use rustix::fs::{FallocateFlags, MemfdFlags};
use rustix::io::Errno;
use rustix::mm::{self, Advice, MapFlags, ProtFlags};
use rustix::process::{Resource, getrlimit};

use super::headroom::{Headroom, limits};

/// The size of a huge page, which the kernel may then use.
const GRANULE: usize = 2 << 20;

/// The backing of the host heap.
#[derive(Debug)]
pub struct Memfd {
    machine_pes: usize,
}

impl Memfd {
    /// A backing for one of `machine_pes` PEs that draw on this machine's memory together.
    pub fn new(machine_pes: usize) -> Self {
        Self { machine_pes }
    }
}

/// A sparse file of `bytes` in memory.
pub fn sparse_file(name: &str, bytes: usize) -> Result<OwnedFd> {
    // Passing this limit would raise SIGXFSZ.
    if getrlimit(Resource::Fsize).current.is_some_and(|most| most < bytes as u64) {
        return Err(error!(
            Limit,
            "{} of shared memory is above the limit on file size: raise `ulimit -f`",
            Bytes(bytes)
        ));
    }
    let _reserved = StandardNumbers::reserve();
    let file = rustix::fs::memfd_create(name, MemfdFlags::CLOEXEC)
        .map_err(|errno| refused("create", bytes, errno))?;
    rustix::fs::ftruncate(&file, bytes as u64).map_err(|errno| refused("create", bytes, errno))?;
    Ok(file)
}

fn refused(verb: &str, bytes: usize, errno: Errno) -> Error {
    let failed = format!("cannot {verb} {} of shared memory: {errno}", Bytes(bytes));
    match (errno, getrlimit(Resource::As).current) {
        (Errno::MFILE, _) => error!(Limit, "{failed}; raise `ulimit -n`"),
        (Errno::NOMEM, Some(most)) => {
            error!(OutOfMemory, "{failed}; raise `ulimit -v`, which is {}", Bytes(most as usize))
        }
        (Errno::NOMEM | Errno::NOSPC, _) => error!(OutOfMemory, "{failed}"),
        _ => error!(System, "{failed}"),
    }
}

/// A range of this process's addresses, unmapped on drop.
#[derive(Debug)]
pub struct Mapping {
    address: usize,
    bytes: usize,
    /// It lies in a reservation, which must not get a hole.
    reserved: bool,
    /// Kept only until it is exported.
    file: Mutex<Option<OwnedFd>>,
}

impl Mapping {
    /// Maps all of `file`, which has `bytes`, shared and writable.
    ///
    /// # Safety
    /// `at`, if given, starts `bytes` of a reservation that nothing uses.
    pub unsafe fn shared(file: BorrowedFd<'_>, bytes: usize, at: Option<usize>) -> Result<Self> {
        // SAFETY: the caller's promise.
        unsafe { Self::of_file(file, bytes, at, ProtFlags::READ | ProtFlags::WRITE) }
    }

    /// Maps all of `file`, which has `bytes`, shared and with no access yet.
    pub(crate) fn inaccessible(file: BorrowedFd<'_>, bytes: usize) -> Result<Self> {
        // SAFETY: the kernel picks the address.
        unsafe { Self::of_file(file, bytes, None, ProtFlags::empty()) }
    }

    /// # Safety
    /// As for [`shared`](Self::shared).
    unsafe fn of_file(
        file: BorrowedFd<'_>,
        bytes: usize,
        at: Option<usize>,
        access: ProtFlags,
    ) -> Result<Self> {
        let size =
            rustix::fs::fstat(file).map_err(|errno| refused("inspect", bytes, errno))?.st_size;
        if size as usize != bytes {
            return Err(error!(
                Mismatch,
                "a neighbour shared {size} bytes where {bytes} were expected"
            ));
        }
        let flags =
            MapFlags::SHARED | if at.is_some() { MapFlags::FIXED } else { MapFlags::empty() };
        // SAFETY: the kernel picks a free range, or the caller vouches for the one given.
        let start = unsafe { mm::mmap(pointer(at.unwrap_or(0)), bytes, access, flags, file, 0) };
        Ok(Self::new(start.map_err(|errno| refused("map", bytes, errno))?, bytes, at.is_some()))
    }

    /// Like [`inaccessible`](Self::inaccessible), at an address that suits huge pages. The second mapping
    /// reserves the range, and must outlive the first.
    #[cfg(feature = "gpu")]
    pub(crate) fn inaccessible_and_aligned(
        file: BorrowedFd<'_>,
        bytes: usize,
    ) -> Result<[Self; 2]> {
        let reserved = Self::reserve(bytes)?;
        let at = Some(Reservation::address(&reserved));
        // SAFETY: nothing uses the reservation yet.
        Ok([unsafe { Self::of_file(file, bytes, at, ProtFlags::empty()) }?, reserved])
    }

    /// Reserves `bytes` that start at a multiple of the granule.
    fn reserve(bytes: usize) -> Result<Self> {
        let bytes = bytes + GRANULE;
        // SAFETY: the kernel picks the range.
        let start = unsafe { map_nothing(0, bytes, MapFlags::empty()) };
        Ok(Self::new(start.map_err(|errno| refused("reserve", bytes, errno))?, bytes, false))
    }

    fn new(start: *mut c_void, bytes: usize, reserved: bool) -> Self {
        Self { address: start.expose_provenance(), bytes, reserved, file: Mutex::new(None) }
    }

    /// Its first address.
    pub fn start(&self) -> usize {
        self.address
    }
}

/// Maps addresses that fault when touched and cost no memory.
unsafe fn map_nothing(at: usize, bytes: usize, flags: MapFlags) -> Result<*mut c_void, Errno> {
    // SAFETY: the caller owns the range if `flags` fixes it.
    unsafe {
        mm::mmap_anonymous(
            pointer(at),
            bytes,
            ProtFlags::empty(),
            MapFlags::PRIVATE | MapFlags::NORESERVE | flags,
        )
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: the range is this value's own, and its users hold the value alive.
        let _ = unsafe {
            if self.reserved {
                map_nothing(self.address, self.bytes, MapFlags::FIXED).map(drop)
            } else {
                mm::munmap(pointer(self.address), self.bytes)
            }
        };
    }
}

impl Reservation for Mapping {
    fn address(&self) -> usize {
        self.address.next_multiple_of(GRANULE)
    }
}

impl Chunk for Mapping {
    fn address(&self) -> usize {
        self.address
    }

    fn export(&self) -> Result<Handle> {
        Ok(Handle { bytes: Vec::new(), fd: self.file.lock().take() })
    }
}

/// Maps a chunk of the heap.
unsafe fn map_chunk(file: &OwnedFd, bytes: usize, at: Option<usize>) -> Result<Mapping> {
    // SAFETY: the caller vouches for `at`; the advice changes no content, and may be refused.
    unsafe {
        let mapping = Mapping::shared(file.as_fd(), bytes, at)?;
        let _ = mm::madvise(pointer(mapping.address), bytes, Advice::LinuxHugepage);
        Ok(mapping)
    }
}

/// `madvise`, through the C library: MPIs intercept it there, to drop the registrations that they
/// have cached for pages that go away.
///
/// # Safety
/// If the advice changes the range's content, nothing uses that.
unsafe fn advise(address: usize, bytes: usize, advice: libc::c_int) -> Result<(), Errno> {
    // SAFETY: the caller's promise.
    match unsafe { libc::madvise(pointer(address), bytes, advice) } {
        0 => Ok(()),
        _ => Err(Errno::from_io_error(&std::io::Error::last_os_error()).unwrap_or(Errno::INVAL)),
    }
}

/// Takes the pages of the `bytes` at `address` now, which turns a later SIGBUS into an error.
/// `allocate` takes those at an offset and a length.
pub(crate) fn take_pages(
    address: usize,
    bytes: usize,
    allocate: impl Fn(usize, usize) -> Result<(), Errno>,
) -> Result<()> {
    const MADV_COLLAPSE: libc::c_int = 25;
    let allocate = |offset, len| rustix::io::retry_on_intr(|| allocate(offset, len));
    // A signal undoes a whole call, so each call is short.
    let mut huge = true;
    for offset in (0..bytes).step_by(GRANULE) {
        // From Linux 6.1 a granule with one small page can get a huge one, even where shared memory
        // gets none by default, and that is quicker than taking 512 small ones. A failed search for a
        // huge page is slow, so the first is the last.
        // SAFETY: the advice changes no content.
        let collapse = |()| unsafe { advise(address + offset, GRANULE, MADV_COLLAPSE) };
        huge = huge && allocate(offset, 1).and_then(collapse).is_ok();
        allocate(offset, GRANULE).map_err(|errno| refused("allocate", bytes, errno))?;
    }
    Ok(())
}

// SAFETY: chunks are shared, writable mappings of whole files whose pages are allocated, unless
// they were discarded.
unsafe impl Backing for Memfd {
    fn kind(&self) -> MemoryKind {
        MemoryKind::Host
    }

    fn granule(&self) -> usize {
        GRANULE
    }

    fn capacity(&self) -> usize {
        let info = rustix::system::sysinfo();
        info.totalram as usize * info.mem_unit as usize / self.machine_pes
    }

    fn reserve(&self, bytes: usize) -> Result<Option<Box<dyn Reservation>>> {
        Ok(Some(Box::new(Mapping::reserve(bytes)?)))
    }

    fn admit(&self, bytes: usize, held: usize) -> Result<()> {
        let [more, heaps] = [bytes, bytes + held].map(|n| n.saturating_mul(self.machine_pes));
        let spare = |room: &Headroom| room.bytes.saturating_sub(room.reserve(heaps));
        match limits().min_by_key(spare).filter(|room| more > spare(room)) {
            None => Ok(()),
            Some(room) => Err(error!(
                OutOfMemory,
                "{} more for each of this machine's {} PEs does not fit in the {} left of {}, less \
                 a reserve of {}",
                Bytes(bytes),
                self.machine_pes,
                Bytes(room.bytes),
                room.limit,
                Bytes(room.reserve(heaps))
            )),
        }
    }

    unsafe fn create(&self, bytes: usize, at: Option<usize>) -> Result<Box<dyn Chunk>> {
        let file = sparse_file("oxshmem-heap", bytes)?;
        // SAFETY: the caller vouches for `at`.
        let mapping = unsafe { map_chunk(&file, bytes, at) }?;
        take_pages(mapping.address, bytes, |offset, len| {
            rustix::fs::fallocate(&file, FallocateFlags::empty(), offset as u64, len as u64)
        })?;
        *mapping.file.lock() = Some(file);
        Ok(Box::new(mapping))
    }

    unsafe fn import(
        &self,
        handle: Handle,
        bytes: usize,
        at: Option<usize>,
    ) -> Result<Box<dyn Chunk>> {
        let file = handle.fd.ok_or_else(|| {
            error!(Limit, "a neighbour's memory came without its descriptor: raise `ulimit -n`")
        })?;
        // SAFETY: the caller vouches for `at`.
        Ok(Box::new(unsafe { map_chunk(&file, bytes, at) }?))
    }

    /// A chunk keeps no descriptor, so a refill needs the advice that came with Linux 5.14.
    fn can_discard(&self) -> bool {
        // SAFETY: with no length, it only tells whether the kernel knows the advice.
        unsafe { advise(0, 0, libc::MADV_POPULATE_WRITE) }.is_ok()
    }

    unsafe fn discard(&self, address: usize, bytes: usize, own: bool) {
        let advice = if own { libc::MADV_REMOVE } else { libc::MADV_DONTNEED };
        // SAFETY: the caller's promise. If it is refused, as for locked pages, they only stay.
        let _ = unsafe { advise(address, bytes, advice) };
    }

    unsafe fn refill(&self, address: usize, bytes: usize) -> Result<()> {
        take_pages(address, bytes, |offset, len| {
            // SAFETY: the advice changes no content.
            let taken = unsafe { advise(address + offset, len, libc::MADV_POPULATE_WRITE) };
            // This is its word for an access that would have raised SIGBUS.
            taken.map_err(|errno| if errno == Errno::FAULT { Errno::NOMEM } else { errno })
        })
    }

    unsafe fn zero(&self, address: usize, bytes: usize) -> Result<()> {
        // SAFETY: the range is ours, and no PE has a handle to it yet.
        unsafe { pointer::<u8>(address).write_bytes(0, bytes) };
        Ok(())
    }

    unsafe fn copy(&self, to: usize, from: usize, bytes: usize) -> Result<()> {
        // SAFETY: both ranges are ours.
        unsafe { oxshmem_core::copy::copy(pointer(to), pointer::<u8>(from), bytes) };
        Ok(())
    }
}
