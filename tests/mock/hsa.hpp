// A mock of the HSA runtime: agents, pools, IPC handles, pinning and copies.
#pragma once

#include "hip.hpp"

constexpr Status HSA_ERROR = 0x1000, HSA_ARGUMENT = 0x1001, HSA_RESOURCES = 0x1008;
using Visitor = Status (*)(u64, void *);

inline u64 agent_of(int gpu) { return 0xa0 + 1 + gpu; }
inline int gpu_of(u64 agent) {
  int gpu = int(agent) - 0xa0 - 1;
  RULE(gpu == CPU || visible(gpu), "an agent that this process can see");
  return gpu;
}
// A pool's handle is its agent's, then its flags. Flags of 0 stand for the group segment.
inline int pool_owner(u64 pool) { return gpu_of(pool >> 8); }
inline Grain pool_grain(u64 pool) { return Grain(pool & 0xff); }

// The CPU's bit in `Block::access`.
constexpr int CPU_BIT = 31;
inline bool bar_is(const char *kind) { return !strcmp(setting("MOCK_BAR", ""), kind); }
inline bool may_access(int agent, int owner) { return agent == CPU ? !bar_is("small") : reaches(agent, owner); }

inline u32 access_for(const u64 *agents, size_t count, int owner) {
  u32 access = 0;
  for (size_t i = 0; i < count; i++) {
    int agent = gpu_of(agents[i]);
    RULE(may_access(agent, owner), "access only for agents that reach the memory");
    access |= 1u << (agent == CPU ? CPU_BIT : agent);
  }
  return access;
}

inline void check_heap_grain(Grain grain) {
  bool extended = !strcmp(setting("MOCK_POOLS", "extended"), "extended");
  RULE(grain == (extended ? EXTENDED : FINE), "shared memory comes from the most coherent pool");
}

API Status hsa_init() {
  MAY_FAIL(HSA_RESOURCES);
  return machine().gpus.empty() ? HSA_RESOURCES : 0;
}

API Status hsa_status_string(Status status, const char **text) {
  *text = status == HSA_RESOURCES ? "HSA_STATUS_ERROR_OUT_OF_RESOURCES: none left" : "HSA_STATUS_ERROR: refused";
  return 0;
}

API Status hsa_system_get_info(int which, void *value) {
  if (ROCM < 6 || (which != 0x204 && which != 0x205)) return HSA_ARGUMENT;
  *(bool *)value = !getenv("MOCK_OLD_DRIVER");
  return 0;
}

API Status hsa_iterate_agents(Visitor visit, void *data) {
  MAY_FAIL(HSA_ERROR);
  Status status = visit(agent_of(CPU), data);
  for (size_t i = machine().gpus.size(); !status && i--;) status = visit(agent_of(machine().gpus[i]), data);
  return status;
}

API Status hsa_agent_get_info(u64 agent, int which, void *value) {
  int gpu = gpu_of(agent);
  if (which == 0xA113) return ROCM < 6 ? HSA_ARGUMENT : (*(u64 *)value = agent_of(CPU), 0);
  MAY_FAIL(HSA_ERROR);
  switch (which) {
  case 0: return strncpy((char *)value, setting("MOCK_TARGET", "cpu"), 63), 0;
  case 17: return *(u32 *)value = gpu != CPU, 0;
  case 0xA006: return *(u32 *)value = pci_bus(gpu) << 8, 0;
  case 0xA00F: return *(u32 *)value = pci_domain(gpu), 0;
  case 0xA011: return snprintf((char *)value, 21, "GPU-%016x", 0xd0 + gpu), 0;
  default: return HSA_ARGUMENT;
  }
}

API Status hsa_amd_agent_iterate_memory_pools(u64 agent, Visitor visit, void *data) {
  MAY_FAIL(HSA_ERROR);
  const char *best = setting("MOCK_POOLS", "extended");
  bool cpu = gpu_of(agent) == CPU;
  Status status = visit(agent << 8 | COARSE, data) | visit(agent << 8 | (cpu ? KERNARG : 0), data);
  if (cpu || strcmp(best, "coarse")) status |= visit(agent << 8 | FINE, data);
  if (!cpu && !strcmp(best, "extended")) status |= visit(agent << 8 | EXTENDED, data);
  return status;
}

API Status hsa_amd_memory_pool_get_info(u64 pool, int which, void *value) {
  MAY_FAIL(HSA_ERROR);
  switch (which) {
  case 0: return *(u32 *)value = pool_grain(pool) ? 0 : 3, 0;
  case 1: return *(u32 *)value = pool_grain(pool), 0;
  case 5: return *(bool *)value = pool_grain(pool), 0;
  default: return HSA_ARGUMENT;
  }
}

struct Link {
  u32 speeds[4];
  bool atomics_32, atomics_64, coherent;
  u32 type, numa_distance;
};

inline bool across_pcie(int gpu, int owner) {
  return owner != CPU && gpu != owner && (listed("MOCK_PCIE", gpu) || listed("MOCK_PCIE", owner));
}

API Status hsa_amd_agent_memory_pool_get_info(u64 agent, u64 pool, int which, void *value) {
  MAY_FAIL(HSA_ERROR);
  bool atomics = !listed("MOCK_NO_ATOMICS", gpu_of(agent)) && !listed("MOCK_NO_ATOMICS", pool_owner(pool));
  u32 type = across_pcie(gpu_of(agent), pool_owner(pool)) ? 2 : 4;
  if (which == 2) return *(Link *)value = {{}, atomics, atomics, true, type, 15}, 0;
  if (which != 0) return HSA_ARGUMENT;
  return *(u32 *)value = may_access(gpu_of(agent), pool_owner(pool)) ? 2 : 0, 0;
}

API Status hsa_amd_memory_pool_allocate(u64 pool, size_t bytes, u32, void **base) {
  MAY_FAIL(HSA_RESOURCES);
  LOCK;
  RULE(bytes, "an allocation is not empty");
  RULE(pool_owner(pool) != CPU || pool_grain(pool) == FINE, "pinned memory is fine-grained and cached");
  int fd = new_memory(bytes, pool_owner(pool), pool_grain(pool));
  return fd < 0 ? HSA_RESOURCES : (map_block(base, fd, bytes, Origin::Pool), 0);
}

// Calls that release do so even when they are made to fail, so that any leak is the caller's.
API Status hsa_amd_memory_pool_free(void *base) {
  LOCK;
  RULE(!block_from(base, Origin::Pool).trailer->attached, "all detach before the owner frees");
  unmap_block(base, Origin::Pool);
  MAY_FAIL(HSA_ERROR);
  return 0;
}

API Status hsa_amd_agents_allow_access(u32 count, const u64 *agents, const u32 *flags, void *base) {
  MAY_FAIL(HSA_ERROR);
  LOCK;
  RULE(count && !flags, "some agents, and no flags");
  Block &block = block_from(base, Origin::Pool);
  return block.access |= access_for(agents, count, block.owner), 0;
}

inline std::multimap<char *, size_t> &locks = *new std::multimap<char *, size_t>;

API Status hsa_amd_memory_lock_to_pool(char *host, size_t bytes, const u64 *agents, int count, u64 pool, u32,
                                       void **device) {
  MAY_FAIL(HSA_RESOURCES);
  LOCK;
  RULE(bytes && pool_owner(pool) == CPU && pool_grain(pool) == FINE, "pin to a CPU's fine-grained pool");
  char *first = host - uintptr_t(host) % PAGE;
  if (msync(first, host + bytes - first, MS_ASYNC)) return HSA_ERROR;
  locks.emplace(host, bytes);
  machine().blocks.emplace(host, Block{bytes, Origin::Locked, CPU, -1, nullptr, access_for(agents, count, CPU), 0});
  return *device = host, 0;
}

API Status hsa_amd_memory_unlock(char *host) {
  LOCK;
  RULE(locks.count(host), "unlock what was locked");
  locks.erase(locks.find(host));
  if (!locks.count(host)) machine().blocks.erase(host);
  MAY_FAIL(HSA_ERROR);
  return 0;
}

struct PointerInfo {
  u32 size, type;
  void *agent_base, *host_base;
  size_t bytes;
  void *user_data;
  u64 owner;
};

API Status hsa_amd_pointer_info(void *pointer, PointerInfo *info, void *, void *, void *) {
  MAY_FAIL(HSA_ERROR);
  LOCK;
  RULE(info->size >= sizeof *info, "set the size first");
  auto *found = block_at(pointer);
  if (!found || found->second.origin == Origin::Virtual) return info->type = 0, 0;
  Block &block = found->second;
  // A driver with SVM, as most are, keeps no record of pinned memory.
  if (block.origin == Origin::Locked && strcmp(setting("HSA_USE_SVM", "1"), "0")) return info->type = 0, 0;
  // Managed memory is unknown before ROCm 7, and then a reserved range with no owner.
  if (block.origin == Origin::Managed) return *info = {sizeof *info, ROCM < 7 ? 0u : 5u, nullptr, found->first, block.bytes}, 0;
  u32 type = block.origin == Origin::Locked ? 2 : block.origin == Origin::Attached ? 4 : 1;
  *info = {sizeof *info, type, found->first, block.owner == CPU ? found->first : nullptr, block.bytes, nullptr,
           agent_of(block.owner)};
  return 0;
}

struct IpcHandle {
  u32 pid, fd, owner, legacy;
  u64 bytes, unused;
};
inline u32 legacy_mode() { return *setting("HSA_ENABLE_IPC_MODE_LEGACY", ROCM < 7 ? "1" : "0"); }

API Status hsa_amd_ipc_memory_create(void *base, size_t bytes, IpcHandle *out) {
  MAY_FAIL(HSA_ERROR);
  LOCK;
  Block &block = block_from(base, Origin::Pool);
  RULE(bytes == block.bytes, "share the full length");
  RULE(!bar_is("used") || block.access >> CPU_BIT, "the CPU has access to the heap");
  check_heap_grain(block.trailer->grain);
  IpcHandle handle{u32(getpid()), u32(block.fd), u32(block.owner), legacy_mode(), bytes, 0};
  return memcpy(out, &handle, sizeof handle), 0;
}

API Status hsa_amd_ipc_memory_attach(const void *in, size_t bytes, u32 count, const u64 *agents, void **base) {
  MAY_FAIL(HSA_ERROR);
  LOCK;
  IpcHandle handle;
  memcpy(&handle, in, sizeof handle);
  RULE(bytes == handle.bytes, "attach the full length");
  if (handle.legacy != legacy_mode()) return HSA_ARGUMENT;
  RULE(visible(handle.owner), "the owner is visible");
  char path[64];
  snprintf(path, sizeof path, "/proc/%u/fd/%u", handle.pid, handle.fd);
  int fd = open(path, O_RDWR | O_CLOEXEC);
  if (fd < 0) return HSA_ARGUMENT;
  Block &block = map_block(base, fd, bytes, Origin::Attached);
  block.access = access_for(agents, count, block.owner);
  RULE(!across_pcie(gpu_of(*agents), block.owner), "stores into a peer across PCIe need an HDP flush");
  return block.trailer->attached++, 0;
}

API Status hsa_amd_ipc_memory_detach(void *base) {
  LOCK;
  block_from(base, Origin::Attached).trailer->attached--;
  unmap_block(base, Origin::Attached);
  MAY_FAIL(HSA_ERROR);
  return 0;
}

// A copy happens only once its signal has been read twice, so that a caller must wait for it.
struct Signal {
  int64_t value;
  void *to = nullptr, *from = nullptr;
  size_t bytes = 0;
  bool by_kernel = false;
  int reads = 0;
};

API Status hsa_signal_create(int64_t value, u32, const u64 *, Signal **signal) {
  MAY_FAIL(HSA_RESOURCES);
  return tally("signal", 1), *signal = new Signal{value}, 0;
}

API Status hsa_signal_destroy(Signal *signal) {
  RULE(!signal->bytes, "a signal outlives its copy");
  tally("signal", -1), delete signal;
  MAY_FAIL(HSA_ERROR);
  return 0;
}

API void hsa_signal_store_screlease(Signal *signal, int64_t value) {
  RULE(!signal->bytes, "a signal serves one copy at a time: without PCIe atomics, an engine overwrites it");
  signal->value = value;
}

API Status hsa_amd_memory_async_copy(void *to, u64 to_agent, void *from, u64 from_agent, size_t bytes, u32 count,
                                     const u64 *dependencies, Signal *signal) {
  MAY_FAIL(HSA_ERROR);
  LOCK;
  RULE(bytes, "a copy of nothing never completes");
  RULE(!count && !dependencies, "no dependencies means a null pointer");
  RULE(signal->value == 1, "the signal starts at 1");
  RULE(u64(to) + bytes <= u64(from) || u64(from) + bytes <= u64(to), "the two ranges do not overlap");
  int copier = gpu_of(from_agent) == CPU ? gpu_of(to_agent) : gpu_of(from_agent);
  Block *target = copy_end(to, bytes, copier), *source = copy_end(from, bytes, copier);
  RULE(target && source, "both ends are known to the runtime");
  bool one_agent = to_agent == from_agent;
  RULE(!one_agent || target->owner == source->owner, "a copy between two GPUs names both, to get their link's engine");
  return *signal = {1, to, from, bytes, one_agent && bytes >= 1 << 20}, 0;
}

API int64_t hsa_signal_load_scacquire(Signal *signal) {
  if (!signal->bytes || !signal->reads++ || signal->bytes == size_t(atol(setting("MOCK_STUCK_COPY", "0"))))
    return signal->value;
  if (signal->by_kernel && getenv("MOCK_FULL") && !device_passed(false)) return signal->value;
  bool fails = planted(__func__);
  if (!fails) memcpy(signal->to, signal->from, signal->bytes);
  signal->bytes = 0;
  return signal->value = fails ? -1 : 0;
}

#if ROCM >= 6
API Status hsa_amd_portable_export_dmabuf(char *pointer, size_t bytes, int *fd, u64 *offset) {
  MAY_FAIL(HSA_ERROR);
  LOCK;
  Block *block = copy_end(pointer, bytes, CPU);
  RULE(block && block->owner != CPU && block->origin != Origin::Virtual, "export a GPU's pool memory");
  *offset = pointer - block_at(pointer)->first;
  return *fd = fcntl(block->fd, F_DUPFD_CLOEXEC, 0), 0;
}
#endif
