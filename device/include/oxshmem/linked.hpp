// For kernels that are linked into a program or a shared library that uses the C library: has this source
// file's `default_context()` set when the GPU heap opens.
#ifndef OXSHMEM_LINKED_HPP
#define OXSHMEM_LINKED_HPP

#include "context.hpp"

// A run-time compiler makes no host code, and its modules are given to `shmemx_gpu_module_init`.
#if !defined(__CUDACC_RTC__) && !defined(__HIPCC_RTC__)

#ifdef __HIP__
#include <hip/hip_runtime.h>
#endif

extern "C" {
void shmemx_gpu_add_source(const void *source);
void shmemx_gpu_remove_source(const void *source);
}

namespace oxshmem::detail {

// Only the program's own runtime knows where it has put the variable. A failure must not stay behind as
// that runtime's last error.
static void *locate_default_context() {
  void *address = nullptr;
#if defined(OXSHMEM_EMULATED)
  address = &oxshmem_default_context;
#elif defined(__HIP__)
  if (hipGetSymbolAddress(&address, HIP_SYMBOL(oxshmem_default_context))) address = nullptr, (void)hipGetLastError();
#else
  if (cudaGetSymbolAddress(&address, oxshmem_default_context)) address = nullptr, (void)cudaGetLastError();
#endif
  return address;
}

// The library reads the function from it.
struct LinkedSource {
  void *(*locate)();

  explicit LinkedSource(void *(*function)()) : locate(function) { shmemx_gpu_add_source(this); }
  ~LinkedSource() { shmemx_gpu_remove_source(this); }
};

// Not in an unnamed namespace, which nvcc names after the file: one source may be compiled twice.
static LinkedSource linked_source(locate_default_context);

} // namespace oxshmem::detail

#endif
#endif
