//! AMD GPUs: HSA for memory, and HIP for streams and kernels. This file loads both, and finds GPUs.

mod backing;
mod device;
mod hsa;
pub(crate) mod sys;
mod vmem;

use std::ffi::c_int;
use std::sync::OnceLock;

use oxshmem_core::{Error, Result, error, settings};

use crate::backend::{Backend, Runtime, status_error};
use crate::calls::{Calls, HIP, Raw};
use crate::library::{Library, Symbol, call, description};
use crate::{GpuInfo, Vendor};
use hsa::Hsa;
use sys::*;

const INSTALL: &str = "install ROCm 5, 6 or 7, and put its lib folder in LD_LIBRARY_PATH";
const HIP_NAMES: [&str; 4] =
    ["libamdhip64.so.7", "libamdhip64.so.6", "libamdhip64.so.5", "libamdhip64.so"];

struct Rocm {
    hsa: Hsa,
    calls: Calls,
    hip: HipCalls,
    error_name: Symbol<ErrorName>,
    version: c_int,
    gpus: Vec<GpuInfo>,
    /// Whether heaps are on virtual memory, and not on IPC handles.
    virtual_heap: bool,
    /// The failure of work that a stream ran on HSA. Like a kernel's fault, it fails all later calls.
    fault: OnceLock<Error>,
}

pub(crate) fn runtime() -> Result<&'static dyn Runtime> {
    static ROCM: OnceLock<Result<Rocm>> = OnceLock::new();
    Ok(ROCM.get_or_init(Rocm::load).as_ref().map_err(Clone::clone)?)
}

fn none_usable(why: impl std::fmt::Display) -> Error {
    error!(
        Unavailable,
        "{why}; check rocminfo, your access to /dev/kfd (group render), and ROCR_VISIBLE_DEVICES"
    )
}

impl Rocm {
    fn load() -> Result<Self> {
        // HIP first: it brings in the HSA runtime of its own version.
        let library = Library::open(&HIP_NAMES, INSTALL)?;
        let mut rocm = Self {
            calls: Calls::bind(&library, HIP)?,
            hip: HipCalls::bind(&library, 0)?,
            // SAFETY: the type follows the header, which a test compares.
            error_name: unsafe { library.required(ERROR_NAME) }?,
            hsa: Hsa::load()?,
            version: 0,
            gpus: Vec::new(),
            virtual_heap: settings::read("OXSHMEM_AMD_HEAP", settings::amd_heap)?.unwrap_or(false),
            fault: OnceLock::new(),
        };
        let (version, count) = rocm.start().map_err(none_usable)?;
        rocm.gpus = (0..count).map(|device| rocm.gpu_info(device)).collect::<Result<_>>()?;
        Ok(Self { version, ..rocm })
    }

    fn gpu_info(&self, device: c_int) -> Result<GpuInfo> {
        let (name, pci, memory_bytes) = self.basics(device)?;
        let agent = self.hsa.gpu_at(&pci).ok_or_else(|| {
            error!(Unavailable, "HSA has no agent for HIP's GPU at {pci}; use both from one ROCm")
        })?;
        let attribute = |attribute| {
            let mut value = 0;
            // SAFETY: the pointer is to a local.
            let read = unsafe { call!(self, self.hip.attribute, &mut value, attribute, device) };
            read.map(|()| value.cast_unsigned())
        };
        Ok(GpuInfo {
            vendor: Vendor::Amd,
            ordinal: device as usize,
            name,
            target: agent.target.clone(),
            uuid: agent.uuid.clone(),
            pci,
            wave_size: attribute(hipDeviceAttributeWarpSize)?,
            multiprocessors: attribute(hipDeviceAttributeMultiprocessorCount)?,
            max_shared_bytes: attribute(hipDeviceAttributeMaxSharedMemoryPerBlock)?,
            memory_bytes,
        })
    }

    /// HIP's number for the GPU at this PCI address.
    fn ordinal_at(&self, pci: &str) -> Option<usize> {
        self.gpus.iter().position(|gpu| gpu.pci == pci)
    }

    fn dmabuf(
        &self,
    ) -> Result<Symbol<unsafe extern "C" fn(usize, usize, *mut c_int, *mut u64) -> u32>> {
        let offered = self.hsa.calls.export_dmabuf;
        offered.filter(|_| self.hsa.supports(HSA_AMD_SYSTEM_INFO_DMABUF_SUPPORTED)).ok_or_else(
            || {
                error!(
                    Unavailable,
                    "dma-buf export: it needs ROCm 5.6 or later, and its kernel driver"
                )
            },
        )
    }
}

impl Runtime for Rocm {
    fn calls(&self) -> &Calls {
        &self.calls
    }

    fn check(&self, call: &str, status: u32) -> Result<()> {
        if status == 0 {
            return self.fault.get().cloned().map_or(Ok(()), Err);
        }
        // SAFETY: the runtime gives a static string.
        let name = unsafe { description((self.error_name.function)(status)) };
        Err(status_error(call, status, &name))
    }

    fn version(&self) -> String {
        format!("ROCm, HIP {}.{}", self.version / 10_000_000, self.version / 100_000 % 100)
    }

    fn gpus(&self) -> &[GpuInfo] {
        &self.gpus
    }

    fn features_off(&self) -> Vec<String> {
        let vmem = self.hsa.vmem.as_ref().err().map(|why| format!("virtual memory: {why}"));
        let heaps = self.hsa.gpus.iter().filter_map(|gpu| backing::heap_pool(gpu).err());
        let others = self.dmabuf().err().into_iter().chain(heaps);
        vmem.into_iter().chain(others.map(|why| why.to_string())).collect()
    }

    /// HIP's device is 0 until the program sets it, so 0 counts only once it is in use.
    fn selected(&self) -> Result<Option<usize>> {
        let (device, mut flags, mut active) = (self.current()?, 0, 0);
        // SAFETY: the pointers are to locals. Runtimes that cannot tell leave `active` at 0.
        unsafe { (self.hip.context_state.function)(0, &mut flags, &mut active) };
        Ok(Some(device).filter(|device| *device != 0 || (active != 0 && !device::first_opened())))
    }

    fn current(&self) -> Result<Raw> {
        let mut device = 0;
        // SAFETY: the pointer is to a local.
        unsafe { call!(self, self.hip.current, &mut device) }.map(|()| device as Raw)
    }

    fn set_current(&self, context: Raw) -> Result<()> {
        // SAFETY: the call takes only a number.
        unsafe { call!(self, self.hip.set_current, context as c_int) }
    }

    fn open(&'static self, ordinal: usize) -> Result<Box<dyn Backend>> {
        Ok(Box::new(device::Device::open(self, ordinal)))
    }
}
