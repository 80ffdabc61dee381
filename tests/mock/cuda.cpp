// One shared object that stands in for both the CUDA driver and NVML. A context is its GPU's ordinal plus 1.
#define NAME(cuda, hip) cuda
#include "calls.hpp"

constexpr Status CUDA_NOT_INITIALIZED = 3, CUDA_INVALID_DEVICE = 101, CUDA_INVALID_CONTEXT = 201;

static bool started, lazy;

// Whether the process may open the GPU's device file, which hiding it from CUDA alone does not prevent.
static bool permitted(int gpu) { return visible(gpu) || !getenv("MOCK_ISOLATED"); }

API Status cuInit(unsigned) {
  GPU_CALL;
  if (!started) lazy = strcmp(setting("CUDA_MODULE_LOADING", "LAZY"), "EAGER");
  return started = true, 0;
}
API Status cuGetErrorName(Status, const char **name) { return *name = "CUDA_ERROR", 0; }
API Status cuGetErrorString(Status, const char **text) { return *text = "the mock refuses", 0; }
API Status cuDriverGetVersion(int *version) { return *version = 13000, 0; }
API Status cuModuleGetLoadingMode(int *mode) { return *mode = lazy ? 2 : 1, 0; }
API Status cuDeviceGetCount(int *count) { return started ? (*count = machine().gpus.size(), 0) : CUDA_NOT_INITIALIZED; }
API Status cuDeviceGetUuid_v2(char *uuid, int device) { return memset(uuid, 0, 16), uuid[15] = machine().gpus.at(device), 0; }
API Status cuFuncGetAttribute(int *value, int, Kernel) { return *value = 48 << 10, 0; }
API Status cuFuncSetAttribute(Kernel, int, int) { return 0; }

// The compute capability is 0.0, for which oxshmem needs no images.
API Status cuDeviceGetAttribute(int *value, int which, int) {
  switch (which) {
  case 10: return *value = atoi(setting("MOCK_WAVE", "32")), 0;
  case 16: return *value = 8, 0;
  case 97: return *value = 64 << 10, 0;
  case 103: return *value = 1, 0;
  default: return *value = 0, 0;
  }
}

API Status cuDeviceGetP2PAttribute(int *value, int which, int from, int to) {
  if (from == to) return CUDA_INVALID_DEVICE;
  from = machine().gpus.at(from), to = machine().gpus.at(to);
  return *value = reaches(from, to) && (which == 2 || (which == 3 && has_atomics(from, to))), 0;
}

API Status cuDevicePrimaryCtxRetain(u64 *context, int device) { GPU_CALL; return *context = device + 1, 0; }
API Status cuDevicePrimaryCtxRelease_v2(int) { return 0; }
API Status cuCtxGetCurrent(u64 *context) { return started ? (*context = current_device + 1, 0) : CUDA_NOT_INITIALIZED; }
API Status cuCtxSetCurrent(u64 context) { return current_device = int(context) - 1, 0; }
static unsigned context_flags;
API Status cuCtxGetFlags(unsigned *flags) { return *flags = context_flags, current_device < 0 ? CUDA_INVALID_CONTEXT : 0; }
API Status cuCtxSetFlags(unsigned flags) { return context_flags = flags, current_device < 0 ? CUDA_INVALID_CONTEXT : 0; }
API Status cuCtxGetDevice(int *device) { return (*device = current_device) < 0 ? CUDA_INVALID_CONTEXT : 0; }

// Rows are contiguous wherever oxshmem uses them.
struct Rows { size_t x, y, kind; char *host, *address; size_t array, pitch; };
struct RowCopy { Rows from, to; size_t width, height; };

API Status cuMemcpyAsync(void *to, const void *from, size_t bytes, Stream *stream) {
  GPU_CALL;
  // The driver lets no other call through while cuMemFree waits for kernels.
  while (frees_waiting) usleep(1000);
  return enqueue(stream, [=] { memcpy(to, from, bytes); });
}
API Status cuMemcpy2DAsync_v2(const RowCopy *copy, Stream *stream) {
  RULE(copy->from.pitch == copy->width && copy->to.pitch == copy->width, "the mock copies contiguous rows");
  return cuMemcpyAsync(copy->to.address, copy->from.address, copy->width * copy->height, stream);
}
API Status cuMemsetD8Async(void *to, unsigned char byte, size_t bytes, Stream *stream) {
  GPU_CALL;
  return enqueue(stream, [=] { memset(to, byte, bytes); });
}

API Status cuMemHostAlloc(void **base, size_t bytes, unsigned) {
  LOCK;
  int fd = new_memory(bytes, CPU, FINE);
  return fd < 0 ? GPU_MEMORY : (map_block(base, fd, bytes, Origin::Pool), 0);
}
API Status cuMemFreeHost(void *base) {
  wait_for_device();
  LOCK;
  return unmap_block(base, Origin::Pool), 0;
}
API Status cuMemHostRegister_v2(char *base, size_t bytes, unsigned) {
  LOCK;
  return machine().blocks[base] = Block{bytes, Origin::Locked, CPU, -1}, 0;
}
API Status cuMemHostUnregister(char *base) {
  LOCK;
  return block_from(base, Origin::Locked), machine().blocks.erase(base), 0;
}
API Status cuMemHostGetDevicePointer_v2(void **device, void *host, unsigned) { return *device = host, 0; }

API Status cuPointerGetAttributes(unsigned count, const int *which, size_t **values, char *pointer) {
  LOCK;
  auto *found = block_at(pointer);
  if (!found) return 0;
  auto &[base, block] = *found;
  auto &gpus = machine().gpus;
  size_t ordinal = std::find(gpus.begin(), gpus.end(), block.owner) - gpus.begin();
  std::map<int, size_t> known{
      {2, block.owner == CPU ? 1 : 2}, {3, size_t(pointer)}, {8, 0}, {9, ordinal}, {11, size_t(base)}, {12, block.bytes}};
  for (unsigned i = 0; i < count; i++) *values[i] = known.at(which[i]);
  return 0;
}

// A handle of virtual memory is a descriptor.
struct Location { int kind, device; };
struct Properties { int kind, handle_types; Location location; };
struct Access { Location location; int flags; };

static int owner_of(int fd) {
  Trailer trailer;
  RULE(pread(fd, &trailer, sizeof trailer, lseek(fd, 0, SEEK_END) - sizeof trailer) > 0, "a descriptor of GPU memory");
  return trailer.owner;
}
static char *unbacked(char *at, size_t bytes) {
  return (char *)mmap(at, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | (at ? MAP_FIXED : 0), -1, 0);
}

API Status cuMemGetAllocationGranularity(size_t *granule, const Properties *, int) { return *granule = GRANULE, 0; }
API Status cuMemAddressReserve(char **base, size_t bytes, size_t, size_t, u64) {
  char *start = unbacked(nullptr, bytes + GRANULE);
  if (start == MAP_FAILED) return GPU_MEMORY;
  return *base = start + -uintptr_t(start) % GRANULE, tally("reservation", 1), 0;
}
API Status cuMemAddressFree(char *base, size_t bytes) {
  LOCK;
  auto first = machine().blocks.lower_bound(base);
  RULE(first == machine().blocks.end() || first->first >= base + bytes, "unmap before freeing addresses");
  munmap(base, bytes);
  RELEASED("reservation");
}
API Status cuMemCreate(u64 *handle, size_t bytes, const Properties *properties, u64) {
  MAY_FAIL(GPU_MEMORY);
  RULE(bytes && bytes % GRANULE == 0 && properties->handle_types == 1, "whole granules, shared by descriptor");
  int fd = new_memory(bytes, machine().gpus.at(properties->location.device), FINE);
  return fd < 0 ? GPU_MEMORY : (*handle = fd, tally("memory handle", 1), 0);
}
API Status cuMemRelease(u64 handle) { close(handle); RELEASED("memory handle"); }
API Status cuMemRetainAllocationHandle(u64 *handle, char *at) {
  LOCK;
  auto *found = block_at(at);
  if (!found || found->second.origin != Origin::Virtual) return GPU_VALUE;
  return *handle = fcntl(found->second.handle, F_DUPFD_CLOEXEC, 0), tally("memory handle", 1), 0;
}
API Status cuMemGetAddressRange_v2(char **base, size_t *bytes, char *at) {
  LOCK;
  auto *found = block_at(at);
  if (!found) return GPU_VALUE;
  return *base = found->first, *bytes = found->second.bytes, 0;
}
API Status cuMemExportToShareableHandle(int *fd, u64 handle, int, u64) {
  GPU_CALL;
  return *fd = fcntl(handle, F_DUPFD_CLOEXEC, 0), 0;
}
API Status cuMemImportFromShareableHandle(u64 *handle, size_t fd, int) {
  GPU_CALL;
  if (!permitted(owner_of(fd))) return CUDA_INVALID_DEVICE;
  return *handle = fcntl(fd, F_DUPFD_CLOEXEC, 0), tally("memory handle", 1), 0;
}
API Status cuMemMap(char *at, size_t bytes, size_t, u64 handle, u64) {
  GPU_CALL;
  LOCK;
  RULE(uintptr_t(at) % GRANULE == 0 && !block_at(at) && !block_at(at + bytes - 1), "map unused granules");
  mmap(at, bytes, PROT_NONE, MAP_SHARED | MAP_FIXED, handle, 0);
  return machine().blocks[at] = Block{bytes, Origin::Virtual, owner_of(handle), -1, nullptr, 0, handle}, 0;
}
API Status cuMemUnmap(char *at, size_t bytes) {
  LOCK;
  RULE(bytes == block_from(at, Origin::Virtual).bytes, "unmap exactly what was mapped");
  return machine().blocks.erase(at), unbacked(at, bytes), 0;
}
API Status cuMemSetAccess(char *at, size_t bytes, const Access *access, size_t) {
  GPU_CALL;
  LOCK;
  if (!reaches(machine().gpus.at(access->location.device), block_from(at, Origin::Virtual).owner)) return CUDA_INVALID_DEVICE;
  return mprotect(at, bytes, PROT_READ | PROT_WRITE), 0;
}

// NVML names a GPU by its physical number, which is also the last digit of its UUID.
constexpr Status NVML_NOT_FOUND = 6, NVML_DRIVER_NOT_LOADED = 9;

API Status nvmlInit_v2() { MAY_FAIL(NVML_DRIVER_NOT_LOADED); return 0; }
API Status nvmlDeviceGetHandleByUUID(const char *uuid, u64 *gpu) {
  RULE(strlen(uuid) == 40 && !strncmp(uuid, "GPU-", 4), "a UUID as nvidia-smi prints it");
  return permitted(*gpu = uuid[39] - '0') ? 0 : NVML_NOT_FOUND;
}
API Status nvmlDeviceGetP2PStatus(u64 from, u64 to, int which, int *status) {
  bool offered = reaches(from, to) && (which < 2 || (which == 3 && has_atomics(from, to)));
  return *status = offered ? 0 : 5, 0;
}
