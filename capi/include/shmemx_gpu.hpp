// For HIP and CUDA programs: OpenSHMEM on the host, oxshmem.hpp in kernels, and what joins the two.
// Each function opens the GPU heap if it is not open, which is collective, and ends the job on failure.
#ifndef OXSHMEM_SHMEMX_GPU_HPP
#define OXSHMEM_SHMEMX_GPU_HPP

#include <cstdio>

#ifdef __HIP__
#include <hip/hip_runtime.h>
#else
#include <cuda_runtime.h>
#endif

#define OXSHMEM_STATIC_CONTEXT
#include "oxshmem.hpp"
#include "oxshmem/linked.hpp"
#include "shmemx.h"

// So that shmem_init selects this PE's GPU before the program's first allocation.
__attribute__((constructor)) static void oxshmem_announce_gpu() { shmemx_gpu_announce(); }

/// The context to pass to kernels. It stays valid while the heap grows.
inline oxshmem::Context shmemx_gpu_context() {
  oxshmem::Context context;
  if (shmemx_gpu_get_context(&context, sizeof context)) shmem_global_exit(1);
  return context;
}

/// Collective over the whole job: a new team for kernels, with the PEs of `team`. PEs give teams that
/// do not overlap, or SHMEM_TEAM_INVALID. It lasts until `team` is destroyed.
inline oxshmem::Team shmemx_gpu_team(shmem_team_t team) {
  oxshmem::Team device_team;
  if (shmemx_gpu_get_team(team, &device_team, sizeof device_team)) shmem_global_exit(1);
  return device_team;
}

/// Opens the GPU heap, which makes oxshmem::default_context() work, and checks that this source file's
/// kernels were compiled for the GPU.
static inline void shmemx_gpu_register() {
  void *variable = nullptr;
#ifdef __HIP__
  int error = hipGetSymbolAddress(&variable, HIP_SYMBOL(oxshmem_default_context));
#else
  int error = cudaGetSymbolAddress(&variable, oxshmem_default_context);
#endif
  if (error)
    std::fprintf(stderr, "shmemx_gpu_register: cannot load this file's kernels (error %d): "
                         "were they compiled for this GPU?\n", error);
  if (error || shmemx_gpu_keep_context(variable, sizeof(oxshmem::Context))) shmem_global_exit(1);
}

#endif
