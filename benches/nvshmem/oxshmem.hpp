// Stands in for oxshmem's device header, so that the same kernels compile against NVSHMEM. Each call
// becomes the NVSHMEM call that fits it best.
#pragma once

#include <cuda_bf16.h>
#include <nvshmem.h>
#include <nvshmemx.h>

#define OXSHMEM_INLINE __device__ __forceinline__
#define OXSHMEM_NO_UNROLL _Pragma("unroll 1")

namespace oxshmem {

using u32 = uint32_t;
using u64 = uint64_t;
using bf16 = __nv_bfloat16;

namespace port {
OXSHMEM_INLINE u64 nanoseconds() {
  u64 now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  return now;
}
} // namespace port

struct Context {
  int pe, pes;
  OXSHMEM_INLINE int my_pe() const { return pe; }
  OXSHMEM_INLINE int n_pes() const { return pes; }
  OXSHMEM_INLINE Context context(u32) const { return *this; }
};
struct Team { nvshmem_team_t id; };
struct Sum {};
enum class Cmp { Ge = NVSHMEM_CMP_GE };
enum class Signal { Set = NVSHMEM_SIGNAL_SET };

constexpr u32 wave_size = 32;

struct Thread {};
struct Wave {};
struct Block {
  OXSHMEM_INLINE u32 rank() const { return threadIdx.x; }
  OXSHMEM_INLINE u32 size() const { return blockDim.x; }
  OXSHMEM_INLINE void sync() const { __syncthreads(); }
};
struct Grid {
  OXSHMEM_INLINE u32 block() const { return blockIdx.x; }
  OXSHMEM_INLINE u32 blocks() const { return gridDim.x; }
  OXSHMEM_INLINE size_t rank() const { return size_t(blockIdx.x) * blockDim.x + threadIdx.x; }
  OXSHMEM_INLINE size_t size() const { return size_t(gridDim.x) * blockDim.x; }
  // NVSHMEM has no grid scope, so each block takes an aligned slice.
  template <class F> OXSHMEM_INLINE void share(size_t bytes, F f) const {
    size_t slice = (u32((bytes - 1) / 512) / gridDim.x + size_t(1)) * 512, at = blockIdx.x * slice;
    if (at < bytes) f(at, min(slice, bytes - at));
  }
};

template <class F> OXSHMEM_INLINE void lead(F f) {
  __syncthreads();
  if (threadIdx.x == 0) f();
  __syncthreads();
}

OXSHMEM_INLINE void p(Context, u64 *dest, u64 value, int pe) { nvshmem_uint64_p(dest, value, pe); }
OXSHMEM_INLINE u64 g(Context, const u64 *source, int pe) { return nvshmem_uint64_g(source, pe); }
OXSHMEM_INLINE void quiet(Context) { nvshmem_quiet(); }
OXSHMEM_INLINE void quiet(Context, Block) { lead([] { nvshmem_quiet(); }); }

template <class T> OXSHMEM_INLINE void put_nbi(Context, T *dest, const T *source, size_t count, int pe, Block) {
  nvshmemx_putmem_nbi_block(dest, source, count * sizeof(T), pe);
}
OXSHMEM_INLINE void put_nbi(Context, u64 *dest, const u64 *source, size_t count, int pe) {
  nvshmem_uint64_put_nbi(dest, source, count, pe);
}
OXSHMEM_INLINE void get(Context, char *dest, const char *source, size_t bytes, int pe, Block) {
  nvshmemx_getmem_block(dest, source, bytes, pe);
}
OXSHMEM_INLINE void put_nbi(Context, char *dest, const char *source, size_t bytes, int pe, Grid grid) {
  grid.share(bytes, [&](size_t at, size_t n) { nvshmemx_putmem_nbi_block(dest + at, source + at, n, pe); });
}
OXSHMEM_INLINE void get_nbi(Context, char *dest, const char *source, size_t bytes, int pe, Grid grid) {
  grid.share(bytes, [&](size_t at, size_t n) { nvshmemx_getmem_nbi_block(dest + at, source + at, n, pe); });
}

OXSHMEM_INLINE void put_signal(Context, u64 *dest, const u64 *source, size_t count, u64 *word, u64 value,
                               Signal how, int pe, Thread) {
  nvshmem_uint64_put_signal(dest, source, count, word, value, int(how), pe);
}
template <class T>
OXSHMEM_INLINE void put_signal(Context, T *dest, const T *source, size_t count, u64 *word, u64 value,
                               Signal how, int pe, Block) {
  nvshmemx_putmem_signal_nbi_block(dest, source, count * sizeof(T), word, value, int(how), pe);
}
OXSHMEM_INLINE void put_signal(Context, float *dest, const float *source, size_t count, u64 *word, u64 value,
                               Signal how, int pe, Wave) {
  nvshmemx_putmem_signal_nbi_warp(dest, source, count * sizeof(float), word, value, int(how), pe);
}
OXSHMEM_INLINE void signal_set(Context, u64 *word, u64 value, int pe) {
  nvshmemx_signal_op(word, value, NVSHMEM_SIGNAL_SET, pe);
}
OXSHMEM_INLINE u64 signal_wait_until(Context, u64 *word, Cmp cmp, u64 value, Thread = {}) {
  return nvshmem_signal_wait_until(word, int(cmp), value);
}
OXSHMEM_INLINE void signal_wait_until(Context ctx, u64 *word, Cmp cmp, u64 value, Wave) {
  if (threadIdx.x % wave_size == 0) signal_wait_until(ctx, word, cmp, value);
  __syncwarp();
}
OXSHMEM_INLINE u64 signal_wait_until(Context ctx, u64 *word, Cmp cmp, u64 value, Block) {
  __shared__ u64 seen;
  lead([&] { seen = signal_wait_until(ctx, word, cmp, value); });
  return seen;
}
OXSHMEM_INLINE void wait_until_all(Context ctx, u64 *words, u32 count, const int *, Cmp cmp, u64 value, Block) {
  for (u32 i = threadIdx.x; i < count; i += blockDim.x) signal_wait_until(ctx, words + i, cmp, value);
  __syncthreads();
}

OXSHMEM_INLINE u64 atomic_fetch_add(Context, u64 *at, u64 value, int pe) {
  return nvshmem_uint64_atomic_fetch_add(at, value, pe);
}
OXSHMEM_INLINE void atomic_add(Context, u64 *at, u64 value, int pe) { nvshmem_uint64_atomic_add(at, value, pe); }
OXSHMEM_INLINE u64 atomic_swap(Context, u64 *at, u64 value, int pe) {
  return nvshmem_uint64_atomic_swap(at, value, pe);
}
OXSHMEM_INLINE u64 atomic_compare_swap(Context, u64 *at, u64 expected, u64 value, int pe) {
  return nvshmem_uint64_atomic_compare_swap(at, expected, value, pe);
}

OXSHMEM_INLINE void barrier(Context, Team team, Block) { nvshmemx_barrier_block(team.id); }
OXSHMEM_INLINE void broadcast(Context, Team team, float *dest, const float *source, size_t count, int root, Block) {
  nvshmemx_float_broadcast_block(team.id, dest, source, count, root);
}
OXSHMEM_INLINE void fcollect(Context, Team team, float *dest, const float *source, size_t count, Block) {
  nvshmemx_float_fcollect_block(team.id, dest, source, count);
}
OXSHMEM_INLINE void alltoall(Context, Team team, float *dest, const float *source, size_t count, Block) {
  nvshmemx_float_alltoall_block(team.id, dest, source, count);
}
OXSHMEM_INLINE void reduce(Context, Team team, float *dest, const float *source, size_t count, Sum, Block) {
  nvshmemx_float_sum_reduce_block(team.id, dest, source, count);
}

} // namespace oxshmem
