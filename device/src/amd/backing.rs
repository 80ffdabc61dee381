//! The symmetric heap on HSA: on IPC handles, or on virtual memory.

use std::fmt::Display;

use oxshmem_core::backing::{Backing, Chunk, Handle, Reach, Reservation};
use oxshmem_core::segment::MemoryKind;
use oxshmem_core::{Result, error};

use super::hsa::{HsaGpu, Undo};
use super::ipc_mode::{self, IpcMode};
use super::rocm::Rocm;
use super::sys::{Agent, HSA_AMD_LINK_INFO_TYPE_XGMI, IpcHandle, Pool};
use super::vmem::Vmem;
use crate::backend::Gpu;
use crate::library::call;
use crate::ranges::CHUNKS;

/// Smaller allocations share a block with others, which an IPC handle would expose whole.
const GRANULE: usize = 2 << 20;

/// The chips into whose memory a peer's stores need no HDP flush, whatever the link. RCCL has the same.
const NO_HDP_FLUSH: [&str; 3] = ["gfx90a", "gfx942", "gfx950"];

pub(super) struct Heap {
    rocm: &'static Rocm,
    agent: &'static HsaGpu,
    gpu: Gpu,
    pool: Pool,
    /// This GPU, and every other that can reach its memory; and the CPU, if it is to.
    agents: Vec<Agent>,
    vmem: Option<Vmem>,
    ipc_mode: IpcMode,
}

impl Heap {
    pub fn new(
        rocm: &'static Rocm,
        agent: &'static HsaGpu,
        gpu: &Gpu,
        cpu_access: bool,
    ) -> Result<Self> {
        let (hsa, pool) = (&rocm.hsa, agent.heap_pool()?);
        let mut agents = vec![agent.agent];
        for other in hsa.gpus.iter().filter(|other| other.agent != agent.agent) {
            if hsa.reaches(other.agent, pool)? {
                agents.push(other.agent);
            }
        }
        // It takes a large BAR, or a coherent link to the CPU.
        if cpu_access && hsa.reaches(agent.cpu, pool)? {
            agents.push(agent.cpu);
        }
        let vmem = rocm.virtual_heap.then(|| Vmem::new(hsa)).transpose()?;
        let ipc_mode = IpcMode::of_this_process(rocm.version);
        Ok(Self { rocm, agent, gpu: gpu.clone(), pool, agents, vmem, ipc_mode })
    }

    fn heap_kind(&self) -> &'static str {
        if self.vmem.is_some() { "vmem" } else { "ipc" }
    }

    /// Fails unless a neighbour with this kind of heap and this IPC mode can share chunks with us.
    fn check_settings(&self, kind: &str, ipc_mode: IpcMode) -> Result<()> {
        let differ = |variable: &str, mine: &dyn Display, theirs: &dyn Display| {
            let fix = "make them agree";
            Err(error!(
                Mismatch,
                "{variable} is {mine} on this PE, and {theirs} on its neighbour; {fix}"
            ))
        };
        if kind != self.heap_kind() {
            return differ("OXSHMEM_AMD_HEAP", &self.heap_kind(), &kind);
        }
        if self.vmem.is_none() && self.ipc_mode.contradicts(ipc_mode) {
            return differ(ipc_mode::VARIABLE, &self.ipc_mode, &ipc_mode);
        }
        Ok(())
    }

    /// What this GPU's kernels can do with the heap of another.
    fn reach(&self, theirs: &HsaGpu) -> Result<Reach> {
        let (hsa, gpu, pci, pool) = (&self.rocm.hsa, &self.gpu, &theirs.pci, theirs.heap_pool()?);
        let hive = "choose GPUs of one XGMI hive (see rocm-smi --showtopo)";
        if !hsa.reaches(self.agent.agent, pool)? {
            return Err(error!(
                Unavailable,
                "{gpu:?} has no peer access to the GPU at {pci}; {hive}, or turn on large BAR and set \
                 HSA_FORCE_FINE_GRAIN_PCIE=1"
            ));
        }
        let link = hsa.link(self.agent.agent, pool)?;
        // Such stores can rest in the target's host data path until it is flushed, which no fence in
        // a kernel does. The target's own copy engines do.
        if link.kind != HSA_AMD_LINK_INFO_TYPE_XGMI && !NO_HDP_FLUSH.contains(&&*theirs.target) {
            return Err(error!(
                Unavailable,
                "stores across PCIe into the {} at {pci} would need an HDP flush; {hive}",
                theirs.target
            ));
        }
        Ok(if link.atomics_32 != 0 && link.atomics_64 != 0 {
            Reach::Full
        } else {
            Reach::NoAtomics
        })
    }

    fn chunk(
        &self,
        (address, undo): (usize, Vec<Undo<'static>>),
        bytes: usize,
        owner: &str,
    ) -> Box<dyn Chunk> {
        CHUNKS.insert(address, bytes, self.rocm.ordinal_at(owner));
        Box::new(Mapping {
            rocm: self.rocm,
            agent: self.agent,
            vmem: self.vmem,
            address,
            bytes,
            _undo: undo,
        })
    }
}

// SAFETY: chunks are mapped whole with this GPU's access, at `at` if the backing reserves, and an
// import maps the exported memory.
unsafe impl Backing for Heap {
    fn kind(&self) -> MemoryKind {
        MemoryKind::Gpu
    }

    fn granule(&self) -> usize {
        GRANULE
    }

    fn capacity(&self) -> usize {
        self.gpu.info().memory_bytes
    }

    fn identity(&self) -> Result<Handle> {
        let words = [&*self.agent.pci, self.heap_kind(), self.ipc_mode.code()];
        Ok(Handle { bytes: words.join(" ").into(), fd: None })
    }

    fn reaches(&self, identity: &Handle) -> Result<Reach> {
        let identity = String::from_utf8_lossy(&identity.bytes);
        let [pci, kind, ipc_mode] = identity.split(' ').collect::<Vec<_>>()[..] else {
            let fix = "set OXSHMEM_GPU_VENDOR";
            return Err(error!(
                Mismatch,
                "this PE has an AMD GPU, and its neighbour has not; {fix}"
            ));
        };
        self.check_settings(kind, IpcMode::from_code(ipc_mode))?;
        let theirs = self.rocm.hsa.gpu_at(pci).ok_or_else(|| {
            error!(
                Unavailable,
                "the GPU at {pci} is hidden from this process; let every PE see all of the job's \
                 GPUs on its node (unset ROCR_VISIBLE_DEVICES; with Slurm, use --gpus-per-node and \
                 --gpu-bind=none)"
            )
        })?;
        if theirs.agent == self.agent.agent { Ok(Reach::Full) } else { self.reach(theirs) }
    }

    fn reserve(&self, bytes: usize) -> Result<Option<Box<dyn Reservation>>> {
        let reserved = self.vmem.map(|vmem| vmem.reserve(bytes, GRANULE)).transpose();
        reserved.map_err(|why| why.context(format_args!("reserving {bytes} bytes of addresses")))
    }

    unsafe fn create(&self, bytes: usize, at: Option<usize>) -> Result<Box<dyn Chunk>> {
        let made = match self.vmem.zip(at) {
            Some((vmem, at)) => (vmem.create(self.pool, bytes))
                // SAFETY: the caller vouches for `at`.
                .and_then(|memory| unsafe { vmem.map(memory, at, bytes, &self.agents) })
                .map(|undo| (at, undo)),
            None => (self.rocm.hsa.allocate(self.pool, bytes, &self.agents))
                .map(|(address, free)| (address, vec![free])),
        };
        let gpu = &self.gpu;
        let made =
            made.map_err(|why| why.context(format_args!("allocating {bytes} bytes on {gpu:?}")));
        Ok(self.chunk(made?, bytes, &self.agent.pci))
    }

    unsafe fn import(
        &self,
        handle: Handle,
        bytes: usize,
        at: Option<usize>,
    ) -> Result<Box<dyn Chunk>> {
        let malformed = || error!(Transport, "a GPU chunk came with a malformed handle");
        let (ipc, owner) =
            handle.bytes.split_at_checked(size_of::<IpcHandle>()).ok_or_else(malformed)?;
        let (hsa, mine) = (&self.rocm.hsa, &self.agents[..1]);
        let mapped = if let Some((vmem, at)) = self.vmem.zip(at) {
            let memory = vmem.import(handle.fd.as_ref().ok_or_else(malformed)?)?;
            // SAFETY: the caller vouches for `at`.
            (at, unsafe { vmem.map(memory, at, bytes, mine) }?)
        } else {
            let (ipc, mut address): (IpcHandle, _) = (bytemuck::pod_read_unaligned(ipc), 0);
            // SAFETY: the pointers are to locals and a slice, and the mapping is detached once.
            unsafe {
                call!(hsa, hsa.calls.ipc_attach, &ipc, bytes, 1, mine.as_ptr(), &mut address)
                    .map_err(|why| self.ipc_mode.explain(why))?;
                (address, vec![Undo::new(move || (hsa.calls.ipc_detach.function)(address))])
            }
        };
        Ok(self.chunk(mapped, bytes, &String::from_utf8_lossy(owner)))
    }

    unsafe fn adopt(&self, buffer: usize, bytes: usize, at: usize) -> Result<Box<dyn Chunk>> {
        let vmem = self.vmem.expect("only a backing that reserves is given an address");
        let memory = (vmem.retain(buffer))
            .map_err(|why| why.context("it must come from hipMemCreate and hipMemMap"))?;
        // SAFETY: the caller vouches for `at`.
        let undo = unsafe { vmem.map(memory, at, bytes, &self.agents) }?;
        Ok(self.chunk((at, undo), bytes, &self.agent.pci))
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

struct Mapping {
    rocm: &'static Rocm,
    agent: &'static HsaGpu,
    vmem: Option<Vmem>,
    address: usize,
    bytes: usize,
    _undo: Vec<Undo<'static>>,
}

impl Chunk for Mapping {
    fn address(&self) -> usize {
        self.address
    }

    /// An IPC handle, which is blank beside a descriptor, and then the owner's PCI address.
    fn export(&self) -> Result<Handle> {
        let (hsa, mut ipc) = (&self.rocm.hsa, IpcHandle::default());
        let fd = self.vmem.map(|vmem| vmem.export(self.address)).transpose()?;
        if fd.is_none() {
            // SAFETY: this is the whole of one allocation, and the pointer is to a local.
            unsafe { call!(hsa, hsa.calls.ipc_create, self.address, self.bytes, &mut ipc) }?;
        }
        Ok(Handle { bytes: [bytemuck::bytes_of(&ipc), self.agent.pci.as_bytes()].concat(), fd })
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        CHUNKS.remove(self.address);
    }
}
