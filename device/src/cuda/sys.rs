//! The CUDA driver's own symbols, constants and structures.

use std::ffi::{c_char, c_int, c_uint};

use crate::calls::Raw;
use crate::library::{constants, symbols};

constants! {
    CUDA_ERROR_NOT_INITIALIZED: u32 = 3;
    CU_DEVICE_ATTRIBUTE_WARP_SIZE: c_int = 10;
    CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: c_int = 16;
    CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: c_int = 75;
    CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: c_int = 76;
    CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN: c_int = 97;
    CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED: c_int = 103;
    CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED: c_int = 110;
    CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED: c_int = 124;
    CU_DEVICE_P2P_ATTRIBUTE_ACCESS_SUPPORTED: c_int = 2;
    CU_DEVICE_P2P_ATTRIBUTE_NATIVE_ATOMIC_SUPPORTED: c_int = 3;
    CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES: c_int = 8;
    CU_CTX_SYNC_MEMOPS: c_uint = 0x80;
    CU_MEMHOSTALLOC_PORTABLE: c_uint = 1;
    CU_MEMHOSTALLOC_DEVICEMAP: c_uint = 2;
    CU_MEMHOSTREGISTER_PORTABLE: c_uint = 1;
    CU_MEMHOSTREGISTER_DEVICEMAP: c_uint = 2;
    CU_MEMORYTYPE_HOST: usize = 1;
    CU_MEMORYTYPE_UNIFIED: c_int = 4;
    CU_MEM_ACCESS_FLAGS_PROT_READWRITE: c_int = 3;
    CU_MEM_ALLOCATION_TYPE_PINNED: c_int = 1;
    CU_MEM_ALLOC_GRANULARITY_RECOMMENDED: c_int = 1;
    CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR: c_int = 1;
    CU_MEM_LOCATION_TYPE_DEVICE: c_int = 1;
    CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD: c_int = 1;
    CU_MODULE_LAZY_LOADING: c_int = 2;
    CU_POINTER_ATTRIBUTE_MEMORY_TYPE: c_int = 2;
    CU_POINTER_ATTRIBUTE_DEVICE_POINTER: c_int = 3;
    CU_POINTER_ATTRIBUTE_IS_MANAGED: c_int = 8;
    CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL: c_int = 9;
    CU_POINTER_ATTRIBUTE_RANGE_START_ADDR: c_int = 11;
    CU_POINTER_ATTRIBUTE_RANGE_SIZE: c_int = 12;
}

/// `CUmemLocation`.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub(crate) struct Location {
    pub kind: c_int,
    pub id: c_int,
}

/// `CUmemAllocationProp`.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub(crate) struct AllocationProperties {
    pub kind: c_int,
    pub handle_types: c_int,
    pub location: Location,
    pub win32_metadata: usize,
    pub compression: u8,
    pub rdma_capable: u8,
    pub usage: u16,
    pub reserved: [u8; 4],
}

/// `CUmemAccessDesc`.
#[repr(C)]
pub(crate) struct Access {
    pub location: Location,
    pub flags: c_int,
}

/// The source's or the destination's fields of a [`RowCopy`].
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub(crate) struct Rows {
    pub x: usize,
    pub y: usize,
    pub kind: c_int,
    pub host: usize,
    pub address: usize,
    pub array: Raw,
    pub pitch: usize,
}

/// `CUDA_MEMCPY2D`.
#[repr(C)]
pub(crate) struct RowCopy {
    pub from: Rows,
    pub to: Rows,
    pub width: usize,
    pub height: usize,
}

symbols! {
    /// The calls that HIP lacks, or that we do not make through it.
    CudaCalls {
        error_name = "cuGetErrorName" (u32, *mut *const c_char);
        error_text = "cuGetErrorString" (u32, *mut *const c_char);
        attribute = "cuDeviceGetAttribute" (*mut c_int, c_int, c_int);
        peer_attribute = "cuDeviceGetP2PAttribute" (*mut c_int, c_int, c_int, c_int);
        uuid = "cuDeviceGetUuid_v2" (*mut [u8; 16], c_int);
        retain_context = "cuDevicePrimaryCtxRetain" (*mut Raw, c_int);
        release_context = "cuDevicePrimaryCtxRelease_v2" (c_int);
        current = "cuCtxGetCurrent" (*mut Raw);
        set_current = "cuCtxSetCurrent" (Raw);
        current_device = "cuCtxGetDevice" (*mut c_int);
        copy = "cuMemcpyAsync" (usize, usize, usize, Raw);
        fill = "cuMemsetD8Async" (usize, u8, usize, Raw);
        copy_rows = "cuMemcpy2DAsync_v2" (*const RowCopy, Raw);
        alloc_pinned = "cuMemHostAlloc" (*mut usize, usize, c_uint);
        free_pinned = "cuMemFreeHost" (usize);
        register = "cuMemHostRegister_v2" (usize, usize, c_uint);
        deregister = "cuMemHostUnregister" (usize);
        device_pointer = "cuMemHostGetDevicePointer_v2" (*mut usize, usize, c_uint);
        pointer_attributes = "cuPointerGetAttributes" (c_uint, *const c_int, *const *mut usize, usize);
        function_attribute = "cuFuncGetAttribute" (*mut c_int, c_int, Raw);
        set_function_attribute = "cuFuncSetAttribute" (Raw, c_int, c_int);
        granule = "cuMemGetAllocationGranularity" (*mut usize, *const AllocationProperties, c_int);
        reserve = "cuMemAddressReserve" (*mut usize, usize, usize, usize, u64);
        unreserve = "cuMemAddressFree" (usize, usize);
        create = "cuMemCreate" (*mut u64, usize, *const AllocationProperties, u64);
        retain = "cuMemRetainAllocationHandle" (*mut u64, usize);
        address_range = "cuMemGetAddressRange_v2" (*mut usize, *mut usize, usize);
        release = "cuMemRelease" (u64);
        export = "cuMemExportToShareableHandle" (*mut c_int, u64, c_int, u64);
        import = "cuMemImportFromShareableHandle" (*mut u64, usize, c_int);
        map = "cuMemMap" (usize, usize, usize, u64, u64);
        unmap = "cuMemUnmap" (usize, usize);
        set_access = "cuMemSetAccess" (usize, usize, *const Access, usize);
    }
    optional {
        export_range = "cuMemGetHandleForAddressRange" (*mut c_int, usize, usize, c_int, u64);
        loading_mode = "cuModuleGetLoadingMode" (*mut c_int);
        function_count = "cuModuleGetFunctionCount" (*mut c_uint, Raw);
        functions = "cuModuleEnumerateFunctions" (*mut Raw, c_uint, Raw);
        library_module = "cuLibraryGetModule" (*mut Raw, Raw);
        load_function = "cuFuncLoad" (Raw);
        context_flags = "cuCtxGetFlags" (*mut c_uint);
        set_context_flags = "cuCtxSetFlags" (c_uint);
    }
}
