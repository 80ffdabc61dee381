//! The symmetric heap on the CUDA driver's virtual memory, shared by file descriptor.

use std::ffi::c_int;
use std::fmt::Display;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};

use oxshmem_core::backing::{Backing, Chunk, Handle, Reach, Reservation};
use oxshmem_core::segment::MemoryKind;
use oxshmem_core::{Error, Result, error};

use super::driver::Cuda;
use super::nvml::{
    self, NVML_P2P_CAPS_INDEX_ATOMICS, NVML_P2P_CAPS_INDEX_READ, NVML_P2P_CAPS_INDEX_WRITE,
};
use super::sys::*;
use crate::library::call;
use crate::ranges::CHUNKS;
use crate::{Gpu, GpuInfo};

const FD: c_int = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;

#[derive(Clone)]
pub(super) struct VirtualMemory {
    cuda: &'static Cuda,
    gpu: Gpu,
    properties: AllocationProperties,
    granule: usize,
}

impl VirtualMemory {
    pub fn new(cuda: &'static Cuda, gpu: &Gpu) -> Result<Self> {
        let id = gpu.info().ordinal as c_int;
        if !cuda.supports(CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED, id) {
            return Err(error!(
                Unavailable,
                "{gpu:?} cannot share virtual memory between processes"
            ));
        }
        let rdma = cuda.supports(CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED, id);
        let properties = AllocationProperties {
            kind: CU_MEM_ALLOCATION_TYPE_PINNED,
            handle_types: FD,
            location: Location { kind: CU_MEM_LOCATION_TYPE_DEVICE, id },
            rdma_capable: rdma.into(),
            ..AllocationProperties::default()
        };
        let (on, mut granule, which) = (gpu.enter()?, 0, CU_MEM_ALLOC_GRANULARITY_RECOMMENDED);
        // SAFETY: the pointers are to locals.
        unsafe { call!(on, cuda.driver.granule, &mut granule, &properties, which) }?;
        Ok(Self { cuda, gpu: gpu.clone(), properties, granule })
    }

    fn visible(&self, uuid: &[u8]) -> Option<&GpuInfo> {
        self.cuda.gpus.iter().find(|gpu| gpu.uuid.as_bytes() == uuid)
    }

    /// Fails if this GPU cannot load and store the memory of `theirs`.
    fn visible_peer_has_atomics(&self, theirs: &GpuInfo) -> Result<bool> {
        let (on, mine) = (self.gpu.enter()?, self.gpu.info());
        let offers = |attribute| {
            let (mut value, from, to) = (0, mine.ordinal as c_int, theirs.ordinal as c_int);
            // SAFETY: the pointer is to a local.
            unsafe { call!(on, self.cuda.driver.peer_attribute, &mut value, attribute, from, to) }
                .map(|()| value != 0)
        };
        if !offers(CU_DEVICE_P2P_ATTRIBUTE_ACCESS_SUPPORTED)? {
            return Err(self.no_peer_access(theirs));
        }
        offers(CU_DEVICE_P2P_ATTRIBUTE_NATIVE_ATOMIC_SUPPORTED)
    }

    /// The same for a GPU that has no ordinal here, so that the driver cannot be asked. It maps one
    /// that only `CUDA_VISIBLE_DEVICES` hides, but not one outside this process's cgroup or container.
    fn hidden_peer_has_atomics(&self, identity: &Handle) -> Result<bool> {
        let theirs = String::from_utf8_lossy(&identity.bytes);
        let offers = |capability| nvml::offers(capability, &self.gpu.info().uuid, &theirs);
        if [NVML_P2P_CAPS_INDEX_READ, NVML_P2P_CAPS_INDEX_WRITE].map(offers).contains(&Some(false))
        {
            return Err(self.no_peer_access(&theirs));
        }
        let range = self.range(self.granule)?;
        // SAFETY: the range is new, and outlives the mapping.
        let trial = (self.open(identity, self.granule))
            .and_then(|chunk| unsafe { self.map(chunk, Some(range.address), None) });
        drop(trial.map_err(|why| {
            error!(
                Unavailable,
                "{theirs} is hidden from this process, and {why}; give every PE access to all of \
                 the job's GPUs on its node (with Slurm, use --gpus-per-node and --gpu-bind=none)"
            )
        })?);
        Ok(offers(NVML_P2P_CAPS_INDEX_ATOMICS) == Some(true))
    }

    fn no_peer_access(&self, theirs: &impl Display) -> Error {
        let (mine, fix) = (self.gpu.info(), "choose other GPUs (see nvidia-smi topo -p2p r)");
        error!(Unavailable, "{mine} has no peer access to {theirs}; {fix}")
    }

    fn range(&self, bytes: usize) -> Result<Range> {
        let (on, mut address) = (self.gpu.enter()?, 0);
        // SAFETY: the pointer is to a local.
        unsafe { call!(on, self.cuda.driver.reserve, &mut address, bytes, self.granule, 0, 0) }
            .map_err(|why| why.context(format_args!("reserving {bytes} bytes of addresses")))?;
        Ok(Range { memory: self.clone(), address, bytes })
    }

    /// New memory, not yet mapped.
    fn allocate(&self, bytes: usize) -> Result<Mapping> {
        let (on, gpu, mut handle) = (self.gpu.enter()?, &self.gpu, 0);
        // SAFETY: the pointers are to a local and a field.
        unsafe { call!(on, self.cuda.driver.create, &mut handle, bytes, &self.properties, 0) }
            .map_err(|why| why.context(format_args!("allocating {bytes} bytes on {gpu:?}")))?;
        Ok(Mapping { memory: self.clone(), handle, address: 0, bytes })
    }

    /// A neighbour's memory, not yet mapped.
    fn open(&self, exported: &Handle, bytes: usize) -> Result<Mapping> {
        let fd = (exported.fd.as_ref())
            .ok_or_else(|| error!(Transport, "a GPU chunk came with no descriptor"))?;
        let (on, mut handle) = (self.gpu.enter()?, 0);
        // SAFETY: the descriptor is open, and the pointer is to a local.
        unsafe { call!(on, self.cuda.driver.import, &mut handle, fd.as_raw_fd() as usize, FD) }?;
        Ok(Mapping { memory: self.clone(), handle, address: 0, bytes })
    }

    /// The memory that the program has mapped at `buffer`, not yet mapped by us.
    fn retain(&self, buffer: usize, bytes: usize) -> Result<Mapping> {
        let (on, driver) = (self.gpu.enter()?, &self.cuda.driver);
        let (mut handle, mut start, mut len) = (0, 0, 0);
        // SAFETY: the pointer is to a local.
        unsafe { call!(on, driver.retain, &mut handle, buffer) }
            .map_err(|why| why.context("it must come from cuMemCreate and cuMemMap"))?;
        let memory = Mapping { memory: self.clone(), handle, address: 0, bytes };
        // SAFETY: the pointers are to locals.
        unsafe { call!(on, driver.address_range, &mut start, &mut len, buffer) }?;
        if (start, len) != (buffer, bytes) {
            return Err(error!(
                InvalidArgument,
                "give the whole of one mapping, which has {len} bytes at {start:#x}"
            ));
        }
        Ok(memory)
    }

    /// # Safety
    /// `at` is an unused part of a reservation.
    unsafe fn map(
        &self,
        mut chunk: Mapping,
        at: Option<usize>,
        owner: Option<usize>,
    ) -> Result<Box<dyn Chunk>> {
        let Mapping { handle, bytes, .. } = chunk;
        let at = at.expect("a backing that reserves is given an address");
        let (on, driver) = (self.gpu.enter()?, &self.cuda.driver);
        let access = Access {
            location: self.properties.location,
            flags: CU_MEM_ACCESS_FLAGS_PROT_READWRITE,
        };
        // SAFETY: the handle is live, and the caller vouches for the range.
        unsafe {
            call!(on, driver.map, at, bytes, 0, handle, 0)?;
            chunk.address = at;
            call!(on, driver.set_access, at, bytes, &access, 1)?;
        }
        CHUNKS.insert(at, bytes, owner);
        Ok(Box::new(chunk))
    }
}

// SAFETY: chunks are mapped whole at `at` with this GPU's access, and an import maps the same handle.
unsafe impl Backing for VirtualMemory {
    fn kind(&self) -> MemoryKind {
        MemoryKind::Gpu
    }

    fn granule(&self) -> usize {
        self.granule
    }

    fn capacity(&self) -> usize {
        self.gpu.info().memory_bytes
    }

    /// The GPU's UUID, and one granule, which lives as long as its descriptor.
    fn identity(&self) -> Result<Handle> {
        self.allocate(self.granule)?.export()
    }

    fn reaches(&self, identity: &Handle) -> Result<Reach> {
        let has_atomics = match self.visible(&identity.bytes) {
            Some(theirs) if theirs == self.gpu.info() => true,
            Some(theirs) => self.visible_peer_has_atomics(theirs)?,
            None => self.hidden_peer_has_atomics(identity)?,
        };
        Ok(if has_atomics { Reach::Full } else { Reach::NoAtomics })
    }

    fn reserve(&self, bytes: usize) -> Result<Option<Box<dyn Reservation>>> {
        Ok(Some(Box::new(self.range(bytes)?)))
    }

    unsafe fn create(&self, bytes: usize, at: Option<usize>) -> Result<Box<dyn Chunk>> {
        // SAFETY: the caller vouches for `at`.
        unsafe { self.map(self.allocate(bytes)?, at, Some(self.gpu.info().ordinal)) }
    }

    unsafe fn import(
        &self,
        handle: Handle,
        bytes: usize,
        at: Option<usize>,
    ) -> Result<Box<dyn Chunk>> {
        let owner = self.visible(&handle.bytes).map(|gpu| gpu.ordinal);
        // SAFETY: the caller vouches for `at`.
        unsafe { self.map(self.open(&handle, bytes)?, at, owner) }
    }

    unsafe fn adopt(&self, buffer: usize, bytes: usize, at: usize) -> Result<Box<dyn Chunk>> {
        // SAFETY: the caller vouches for `at`.
        unsafe { self.map(self.retain(buffer, bytes)?, Some(at), Some(self.gpu.info().ordinal)) }
    }

    unsafe fn zero(&self, address: usize, bytes: usize) -> Result<()> {
        // SAFETY: passed on to the caller.
        unsafe { self.gpu.fill(address, 0, bytes) }
    }

    unsafe fn copy(&self, to: usize, from: usize, bytes: usize) -> Result<()> {
        // SAFETY: passed on to the caller.
        unsafe { self.gpu.copy(to, from, bytes) }
    }
}

struct Range {
    memory: VirtualMemory,
    address: usize,
    bytes: usize,
}

impl Reservation for Range {
    fn address(&self) -> usize {
        self.address
    }
}

impl Drop for Range {
    fn drop(&mut self) {
        let VirtualMemory { cuda, gpu, .. } = &self.memory;
        // SAFETY: the range is ours, and its chunks have been dropped.
        gpu.release(|on| unsafe { call!(on, cuda.driver.unreserve, self.address, self.bytes) });
    }
}

struct Mapping {
    memory: VirtualMemory,
    handle: u64,
    /// Zero until it is mapped.
    address: usize,
    bytes: usize,
}

impl Chunk for Mapping {
    fn address(&self) -> usize {
        self.address
    }

    fn export(&self) -> Result<Handle> {
        let (on, mut fd) = (self.memory.gpu.enter()?, -1);
        // SAFETY: the handle is live, the pointer is to a local, and the new descriptor is ours.
        unsafe {
            call!(on, self.memory.cuda.driver.export, &mut fd, self.handle, FD, 0)?;
            Ok(Handle {
                bytes: self.memory.gpu.info().uuid.clone().into(),
                fd: Some(OwnedFd::from_raw_fd(fd)),
            })
        }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        let VirtualMemory { cuda, gpu, .. } = &self.memory;
        if self.address != 0 {
            CHUNKS.remove(self.address);
            // SAFETY: the mapping is ours.
            gpu.release(|on| unsafe { call!(on, cuda.driver.unmap, self.address, self.bytes) });
        }
        // SAFETY: the handle is ours.
        gpu.release(|on| unsafe { call!(on, cuda.driver.release, self.handle) });
    }
}
