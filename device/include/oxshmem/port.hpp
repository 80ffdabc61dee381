// All that differs between NVIDIA and AMD. It uses compiler builtins only.
//
// Loads, stores and atomics take global memory, and work at system scope. Atomics are relaxed.
#ifndef OXSHMEM_PORT_HPP
#define OXSHMEM_PORT_HPP

#include "types.hpp"

#if defined(__HIP__) && !defined(__launch_bounds__)
#if __has_include(<hip/hip_runtime.h>) && defined(__CLANG_HIP_RUNTIME_WRAPPER_INCLUDED__)
#include <hip/hip_runtime.h>
#else
#define __global__ __attribute__((global))
#define __device__ __attribute__((device))
#define __host__ __attribute__((host))
#define __shared__ __attribute__((shared))
#define __constant__ __attribute__((constant))
#define __launch_bounds__(threads) __attribute__((amdgpu_flat_work_group_size(1, threads)))
#endif
#elif !defined(__HIP__) && !defined(__CUDACC__)
#error "oxshmem.hpp is for kernels: compile this file with hipcc, clang -x hip or nvcc -x cu"
#endif

#define OXSHMEM_INLINE __device__ inline __attribute__((always_inline))
// With relocatable device code, nvcc compiles a function without regard to its callers, and a kernel then needs as
// many registers as the greediest of them. Any kernel can have 32.
#if defined(__CUDACC_RDC__) && defined(__local_maxnreg__)
#define OXSHMEM_FEW_REGISTERS_OUTLINED
#define OXSHMEM_OUTLINE __device__ inline __attribute__((noinline)) __local_maxnreg__(32)
#else
#define OXSHMEM_OUTLINE __device__ inline __attribute__((noinline))
#endif
#define OXSHMEM_UNROLL _Pragma("unroll")
#define OXSHMEM_NO_UNROLL _Pragma("unroll 1")

namespace oxshmem::port {

using detail::Pair;
using detail::Vector;

#ifdef __HIP__

#ifdef __GFX9__
constexpr u32 wave_size = 64;
#elif defined(__AMDGCN_WAVEFRONT_SIZE)
constexpr u32 wave_size = __AMDGCN_WAVEFRONT_SIZE;
#else
constexpr u32 wave_size = 32;
#endif
using Mask = u64;
// A peer may lie across PCIe, which has only add, swap and compare-and-swap.
#define OXSHMEM_HAS_ALL_ATOMICS 0

#define OXSHMEM_AXES(name, x, y, z)                                                                \
  OXSHMEM_INLINE u32 name(int axis) { return axis == 0 ? x() : axis == 1 ? y() : z(); }
OXSHMEM_AXES(thread_index, __builtin_amdgcn_workitem_id_x, __builtin_amdgcn_workitem_id_y,
             __builtin_amdgcn_workitem_id_z)
OXSHMEM_AXES(block_index, __builtin_amdgcn_workgroup_id_x, __builtin_amdgcn_workgroup_id_y,
             __builtin_amdgcn_workgroup_id_z)
OXSHMEM_AXES(block_extent, __builtin_amdgcn_workgroup_size_x, __builtin_amdgcn_workgroup_size_y,
             __builtin_amdgcn_workgroup_size_z)
OXSHMEM_AXES(grid_threads, __builtin_amdgcn_grid_size_x, __builtin_amdgcn_grid_size_y,
             __builtin_amdgcn_grid_size_z)
#undef OXSHMEM_AXES
OXSHMEM_INLINE u32 grid_extent(int axis) { return grid_threads(axis) / block_extent(axis); }
OXSHMEM_INLINE u32 thread_rank() {
  return thread_index(0) + block_extent(0) * (thread_index(1) + block_extent(1) * thread_index(2));
}

OXSHMEM_INLINE u32 lane() {
  u32 low = __builtin_amdgcn_mbcnt_lo(~0u, 0);
  return wave_size == 64 ? __builtin_amdgcn_mbcnt_hi(~0u, low) : low;
}
OXSHMEM_INLINE Mask ballot(Mask lanes, bool vote) {
#if __has_builtin(__builtin_amdgcn_ballot_w64) && defined(__GFX9__)
  return lanes & __builtin_amdgcn_ballot_w64(vote);
#else
  constexpr int not_equal = 33;
  return lanes & __builtin_amdgcn_uicmp(vote, 0, not_equal);
#endif
}
OXSHMEM_INLINE Mask active_lanes() { return ballot(~Mask(0) >> (64 - wave_size), true); }
OXSHMEM_INLINE u32 shuffle(Mask, u32 value, u32 from) {
  return __builtin_amdgcn_ds_bpermute(from << 2, value);
}
OXSHMEM_INLINE u32 count_lanes(Mask lanes) { return __builtin_popcountl(lanes); }
OXSHMEM_INLINE u32 first_lane(Mask lanes) { return __builtin_ctzl(lanes); }
OXSHMEM_INLINE void sync_lanes(Mask) {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "wavefront");
  __builtin_amdgcn_wave_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "wavefront");
}

// Waits until this wave's stores, and a write-back of the cache, have completed.
OXSHMEM_INLINE void await_stores() {
#if defined(__GFX12__)
  asm volatile("s_wait_storecnt 0x0" ::: "memory");
#elif defined(__GFX10__) || defined(__GFX11__)
  asm volatile("s_waitcnt_vscnt null, 0x0" ::: "memory");
#elif defined(__HIP_DEVICE_COMPILE__)
  asm volatile("s_waitcnt vmcnt(0)" ::: "memory");
#endif
}
// A write-back by one wave covers only those stores of the others that have reached the cache.
OXSHMEM_INLINE void sync_block() {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
  await_stores();
  __builtin_amdgcn_s_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
}
// Some compilers drop the wait after the write-back, which lets a flag overtake its data.
OXSHMEM_INLINE void release() {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "");
  await_stores();
}
OXSHMEM_INLINE void acquire() { __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, ""); }
OXSHMEM_INLINE void fence() { release(), acquire(); }
OXSHMEM_INLINE void full_fence() { fence(); }

template <class T> OXSHMEM_INLINE T *global(T *pointer) {
  return (T *)(__attribute__((address_space(1))) T *)u64(pointer);
}
template <class F> OXSHMEM_INLINE F *outlined(F *function) { return function; }
OXSHMEM_INLINE u64 compute_now(u64 value) { return value; }
template <class T> OXSHMEM_INLINE T *opaque(T *pointer) { return pointer; }
template <class T> OXSHMEM_INLINE void keep_on_stack(T &value) {
  asm volatile("" ::"v"((const __attribute__((address_space(5))) T *)&value) : "memory");
}

#define OXSHMEM_SYSTEM __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_SYSTEM
template <class W> OXSHMEM_INLINE W load(const W *at) { return __hip_atomic_load(at, OXSHMEM_SYSTEM); }
template <class W> OXSHMEM_INLINE W load_acquire(const W *at) {
  return __hip_atomic_load(at, __ATOMIC_ACQUIRE, __HIP_MEMORY_SCOPE_SYSTEM);
}
template <class W> OXSHMEM_INLINE void store(W *at, W value) {
  __hip_atomic_store(at, value, OXSHMEM_SYSTEM);
}
template <class W> OXSHMEM_INLINE void store_release(W *at, W value) {
  release();
  store(at, value);
}
OXSHMEM_INLINE Vector load_once(const Vector *at) { return *at; }
OXSHMEM_INLINE void store_whole(Vector *at, Vector value) { *at = value; }
// Each half is atomic; the whole need not be.
OXSHMEM_INLINE Pair load_pair(const Pair *at) { return {load(&at->low), load(&at->high)}; }
OXSHMEM_INLINE void store_pair(Pair *at, Pair value) {
  store(&at->low, value.low);
  store(&at->high, value.high);
}
template <class W> OXSHMEM_INLINE W fetch_add(W *at, W value) {
  return __hip_atomic_fetch_add(at, value, OXSHMEM_SYSTEM);
}
template <class W> OXSHMEM_INLINE W swap(W *at, W value) {
  return __hip_atomic_exchange(at, value, OXSHMEM_SYSTEM);
}
template <class W> OXSHMEM_INLINE W compare_swap(W *at, W expected, W value) {
  __hip_atomic_compare_exchange_strong(at, &expected, value, __ATOMIC_RELAXED, OXSHMEM_SYSTEM);
  return expected;
}
// For this GPU's own memory only.
OXSHMEM_INLINE void store_max(u64 *at, u64 value) { __hip_atomic_fetch_max(at, value, OXSHMEM_SYSTEM); }
#undef OXSHMEM_SYSTEM

// Bits `shift` to `shift + 32` of `high:low`.
OXSHMEM_INLINE u32 funnel(u32 low, u32 high, u32 shift) {
  return __builtin_amdgcn_alignbit(high, low, shift);
}
OXSHMEM_INLINE u64 nanoseconds() {
#if defined(__GFX11__) || defined(__GFX12__)
  constexpr int real_time = 0x83;
  return 10 * __builtin_amdgcn_s_sendmsg_rtnl(real_time);
#elif defined(__gfx908__) || defined(__gfx90a__)
  return 40 * __builtin_amdgcn_s_memrealtime();
#else
  return 10 * __builtin_amdgcn_s_memrealtime();
#endif
}
OXSHMEM_INLINE void short_sleep() { __builtin_amdgcn_s_sleep(8); }
OXSHMEM_INLINE void end_thread() { __builtin_amdgcn_endpgm(); }
OXSHMEM_INLINE void trap() { __builtin_trap(); }

#else

constexpr u32 wave_size = 32;
using Mask = u32;
#define OXSHMEM_HAS_ALL_ATOMICS 1

#define OXSHMEM_AXES(name, v)                                                                      \
  OXSHMEM_INLINE u32 name(int axis) { return axis == 0 ? v.x : axis == 1 ? v.y : v.z; }
OXSHMEM_AXES(block_index, blockIdx)
OXSHMEM_AXES(block_extent, blockDim)
OXSHMEM_AXES(grid_extent, gridDim)
#undef OXSHMEM_AXES
// As one instruction to the compiler, which would otherwise read three slow registers at every use.
OXSHMEM_INLINE u32 thread_rank() {
  u32 rank;
  asm("{ .reg .u32 x, y, z, width, height;"
      "mov.u32 x, %%tid.x; mov.u32 y, %%tid.y; mov.u32 z, %%tid.z;"
      "mov.u32 width, %%ntid.x; mov.u32 height, %%ntid.y;"
      "mad.lo.u32 y, z, height, y; mad.lo.u32 %0, y, width, x; }"
      : "=r"(rank));
  return rank;
}

OXSHMEM_INLINE u32 lane() {
  u32 lane;
  asm("mov.u32 %0, %%laneid;" : "=r"(lane));
  return lane;
}
OXSHMEM_INLINE Mask ballot(Mask lanes, bool vote) { return __ballot_sync(lanes, vote); }
OXSHMEM_INLINE Mask active_lanes() { return __activemask(); }
OXSHMEM_INLINE u32 shuffle(Mask lanes, u32 value, u32 from) { return __shfl_sync(lanes, value, from); }
OXSHMEM_INLINE u32 count_lanes(Mask lanes) { return __popc(lanes); }
OXSHMEM_INLINE u32 first_lane(Mask lanes) { return __ffs(lanes) - 1; }
OXSHMEM_INLINE void sync_lanes(Mask lanes) { __syncwarp(lanes); }
OXSHMEM_INLINE void sync_block() { __syncthreads(); }
#define OXSHMEM_HAS_BLOCK_VOTE
OXSHMEM_INLINE bool sync_block_any(bool vote) { return __syncthreads_or(vote); }

OXSHMEM_INLINE void fence() { asm volatile("fence.acq_rel.sys;" ::: "memory"); }
OXSHMEM_INLINE void full_fence() { asm volatile("fence.sc.sys;" ::: "memory"); }
#if __CUDA_ARCH__ >= 900 && __CUDACC_VER_MAJOR__ >= 13
OXSHMEM_INLINE void release() { asm volatile("fence.release.sys;" ::: "memory"); }
OXSHMEM_INLINE void acquire() { asm volatile("fence.acquire.sys;" ::: "memory"); }
#else
OXSHMEM_INLINE void release() { fence(); }
OXSHMEM_INLINE void acquire() { fence(); }
#endif

// Tells the compiler that `pointer` is in global memory, which has the cheaper instructions.
template <class T> OXSHMEM_INLINE T *global(T *pointer) {
  size_t bits = size_t(pointer);
  // Without this, nvcc 13.0 never finishes a kernel that has loaded the pointer from memory.
  asm("" : "+l"(bits));
  return static_cast<T *>(__cvta_global_to_generic(bits));
}

// Takes the function's address, which makes calls to it save registers on the stack. Otherwise each
// callee's registers are added to its caller's, and a kernel pays for the deepest path, taken or not.
// The call itself must stay direct: the stack that an indirect call needs is not reserved.
template <class F> OXSHMEM_INLINE F *outlined(F *function) {
  asm volatile("{ .reg .b64 unused; mov.b64 unused, %0; }" ::"l"(function));
  return function;
}

// Has `value` computed here, beside the test for a branch, and not after that branch.
OXSHMEM_INLINE u64 compute_now(u64 value) {
  asm volatile("" : "+l"(value));
  return value;
}

// The same pointer, of which the compiler then knows nothing.
template <class T> OXSHMEM_INLINE T *opaque(T *pointer) { return reinterpret_cast<T *>(compute_now(u64(pointer))); }

// Has `value` loaded from the stack after each call, and not held in registers during it.
template <class T> OXSHMEM_INLINE void keep_on_stack(T &value) { asm volatile("" ::"l"(&value) : "memory"); }

// `R` is the type of the register that holds a `W`, and `r` its constraint.
#define OXSHMEM_ACCESS(W, R, type, r)                                                              \
  OXSHMEM_INLINE W load(const W *at) {                                                             \
    R v;                                                                                           \
    asm volatile("ld.relaxed.sys.global." type " %0, [%1];" : "=" r(v) : "l"(at) : "memory");      \
    return v;                                                                                      \
  }                                                                                                \
  OXSHMEM_INLINE W load_acquire(const W *at) {                                                     \
    R v;                                                                                           \
    asm volatile("ld.acquire.sys.global." type " %0, [%1];" : "=" r(v) : "l"(at) : "memory");      \
    return v;                                                                                      \
  }                                                                                                \
  OXSHMEM_INLINE void store(W *at, W v) {                                                          \
    asm volatile("st.relaxed.sys.global." type " [%0], %1;" ::"l"(at), r(R(v)) : "memory");        \
  }                                                                                                \
  OXSHMEM_INLINE void store_release(W *at, W v) {                                                  \
    asm volatile("st.release.sys.global." type " [%0], %1;" ::"l"(at), r(R(v)) : "memory");        \
  }
OXSHMEM_ACCESS(u8, u16, "u8", "h")
OXSHMEM_ACCESS(u16, u16, "u16", "h")
OXSHMEM_ACCESS(u32, u32, "u32", "r")
OXSHMEM_ACCESS(u64, u64, "u64", "l")
#undef OXSHMEM_ACCESS

// A plain load from any memory, of data that the caches may drop first.
OXSHMEM_INLINE Vector load_once(const Vector *at) {
  Vector v;
  asm volatile("ld.cs.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w) : "l"(at) : "memory");
  return v;
}
// A plain store to any memory. The compiler may split that of a vector made from words, and so halve a copy's speed.
OXSHMEM_INLINE void store_whole(Vector *at, Vector v) {
  asm volatile("st.v4.u32 [%0], {%1, %2, %3, %4};" ::"l"(at), "r"(v.x), "r"(v.y), "r"(v.z), "r"(v.w) : "memory");
}

OXSHMEM_INLINE Pair load_pair(const Pair *at) {
  Pair v;
  asm volatile("ld.relaxed.sys.global.v2.u64 {%0, %1}, [%2];"
               : "=l"(v.low), "=l"(v.high)
               : "l"(at)
               : "memory");
  return v;
}
OXSHMEM_INLINE void store_pair(Pair *at, Pair v) {
  asm volatile("st.relaxed.sys.global.v2.u64 [%0], {%1, %2};" ::"l"(at), "l"(v.low), "l"(v.high)
               : "memory");
}

#define OXSHMEM_ATOMIC(name, W, op, r)                                                             \
  OXSHMEM_INLINE W name(W *at, W v) {                                                              \
    asm volatile("atom.relaxed.sys.global." op " %0, [%1], %0;" : "+" r(v) : "l"(at) : "memory");  \
    return v;                                                                                      \
  }
#define OXSHMEM_ATOMICS(W, F, bits, r, f)                                                          \
  OXSHMEM_ATOMIC(fetch_add, W, "add.u" bits, r)                                                    \
  OXSHMEM_ATOMIC(fetch_add, F, "add.f" bits, f)                                                    \
  OXSHMEM_ATOMIC(fetch_and, W, "and.b" bits, r)                                                    \
  OXSHMEM_ATOMIC(fetch_or, W, "or.b" bits, r)                                                      \
  OXSHMEM_ATOMIC(fetch_xor, W, "xor.b" bits, r)                                                    \
  OXSHMEM_ATOMIC(swap, W, "exch.b" bits, r)                                                        \
  OXSHMEM_INLINE W compare_swap(W *at, W expected, W v) {                                          \
    asm volatile("atom.relaxed.sys.global.cas.b" bits " %0, [%1], %2, %0;"                         \
                 : "+" r(v)                                                                        \
                 : "l"(at), r(expected)                                                            \
                 : "memory");                                                                      \
    return v;                                                                                      \
  }
OXSHMEM_ATOMICS(u32, float, "32", "r", "f")
OXSHMEM_ATOMICS(u64, double, "64", "l", "d")
#undef OXSHMEM_ATOMICS
#undef OXSHMEM_ATOMIC
OXSHMEM_INLINE void store_max(u64 *at, u64 v) {
  asm volatile("red.relaxed.sys.global.max.u64 [%0], %1;" ::"l"(at), "l"(v) : "memory");
}

OXSHMEM_INLINE u32 funnel(u32 low, u32 high, u32 shift) { return __funnelshift_r(low, high, shift); }
OXSHMEM_INLINE u64 nanoseconds() {
  u64 now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  return now;
}
#define OXSHMEM_HAS_CYCLES
OXSHMEM_INLINE u32 cycles() {
  u32 now;
  asm volatile("mov.u32 %0, %%clock;" : "=r"(now));
  return now;
}
OXSHMEM_INLINE void short_sleep() { __nanosleep(200); }
OXSHMEM_INLINE void end_thread() { asm volatile("exit;" ::: "memory"); }
OXSHMEM_INLINE void trap() { __trap(); }

#endif

// Marks one turn of a loop that waits. A GPU needs nothing there.
OXSHMEM_INLINE void spin() {}

} // namespace oxshmem::port

#endif
