// One shared object that stands in for both the HSA runtime and HIP, as of version ROCM.
#include "hip.hpp"
#include "hsa.hpp"
#if ROCM >= 6
#include "vmem.hpp"
#endif

__attribute__((destructor)) static void report_leaks() {
  if (!getenv("DOUBLE_LEAKS")) return;
  LOCK;
  for (auto &[base, block] : machine().blocks) dprintf(2, "double: leaked %zu bytes at %p\n", block.bytes, base);
  for (auto &[kind, count] : machine().handles)
    if (count) dprintf(2, "double: leaked %d of: %s\n", count, kind.data());
  dprintf(2, "double: checked for leaks\n");
}
