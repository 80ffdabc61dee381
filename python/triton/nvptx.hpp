// What the device header uses of CUDA's own headers, by Clang's builtins. Clang then needs no toolkit.
#define __CUDACC__
#define __host__ __attribute__((host))
#define __device__ __attribute__((device))
#define __global__ __attribute__((global))
#define __shared__ __attribute__((shared))
#define __constant__ __attribute__((constant))

#include <__clang_cuda_builtin_vars.h>

#define __activemask __nvvm_activemask
#define __ballot_sync __nvvm_vote_ballot_sync
#define __shfl_sync(lanes, value, from) __nvvm_shfl_sync_idx_i32(lanes, value, from, 31)
#define __syncwarp __nvvm_bar_warp_sync
#define __syncthreads_or __nvvm_bar0_or
#define __popc __builtin_popcount
#define __ffs __builtin_ffs
#define __funnelshift_r(low, high, shift) unsigned((u64(high) << 32 | (low)) >> ((shift) & 31))
#define __nanosleep(time) asm volatile("nanosleep.u32 %0;" ::"r"(time))
#define __trap __builtin_trap
#define __cvta_global_to_generic(bits) (void *)(__attribute__((address_space(1))) void *)(bits)
