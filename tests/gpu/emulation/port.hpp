// Replaces the device header's portability layer, so that kernels compile for the CPU. It is given
// to the compiler with `-include`, and takes that header's guard.
#ifndef OXSHMEM_PORT_HPP
#define OXSHMEM_PORT_HPP

#include <oxshmem/types.hpp>

#include "grid.hpp"

// The build finds kernels by this attribute.
#define __global__ __attribute__((noclone))
#define __device__
#define __host__
// All sources share one default context, since the runtime's mock cannot tell modules apart.
#define __constant__ __attribute__((weak))
#define __forceinline__ inline
#define __launch_bounds__(...)
// A block's threads are fibres of one CPU thread.
#define __shared__ static thread_local
#define threadIdx (emulation::place().thread)
#define blockIdx (emulation::place().block)
#define blockDim (emulation::place().block_extent)
#define gridDim (emulation::place().grid_extent)
inline void __syncthreads() { emulation::sync_block(); }

#define OXSHMEM_EMULATED 1
#define OXSHMEM_INLINE inline
#define OXSHMEM_OUTLINE inline __attribute__((noinline))
#define OXSHMEM_UNROLL
#define OXSHMEM_NO_UNROLL
// As on AMD, whose way of making the other atomics would otherwise never run.
#define OXSHMEM_HAS_ALL_ATOMICS 0

// The runtime's mock may set it, to see each word that a kernel reads, modifies and writes.
extern "C" {
__attribute__((weak)) void (*cpu_atomic_observer)(const void *);
}

namespace oxshmem::port {

using detail::Pair;

constexpr u32 wave_size = EMULATED_WAVE;
using Mask = u64;

inline u32 along(emulation::Dim dim, int axis) { return axis == 0 ? dim.x : axis == 1 ? dim.y : dim.z; }
inline u32 thread_rank() { return threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z); }
inline u32 block_index(int axis) { return along(blockIdx, axis); }
inline u32 block_extent(int axis) { return along(blockDim, axis); }
inline u32 grid_extent(int axis) { return along(gridDim, axis); }

inline u32 lane() { return emulation::place().lane; }
inline Mask ballot(Mask lanes, bool vote) { return emulation::meet(lanes, vote, lane()).votes; }
inline __attribute__((always_inline)) Mask active_lanes() { return emulation::converge(); }
inline u32 shuffle(Mask lanes, u32 value, u32 from) { return emulation::meet(lanes, value, from).value; }
inline u32 count_lanes(Mask lanes) { return __builtin_popcountl(lanes); }
inline u32 first_lane(Mask lanes) { return __builtin_ctzl(lanes); }
inline void sync_lanes(Mask lanes) { ballot(lanes, false); }
inline void sync_block() { emulation::sync_block(); }

inline void release() { __atomic_thread_fence(__ATOMIC_RELEASE); }
inline void acquire() { __atomic_thread_fence(__ATOMIC_ACQUIRE); }
inline void fence() { __atomic_thread_fence(__ATOMIC_ACQ_REL); }
inline void full_fence() { __atomic_thread_fence(__ATOMIC_SEQ_CST); }
template <class T> T *global(T *pointer) { return pointer; }
template <class F> F *outlined(F *function) { return function; }
inline u64 compute_now(u64 value) { return value; }
template <class T> T *opaque(T *pointer) { return pointer; }
template <class T> void keep_on_stack(T &) {}

// A GPU faults on a misaligned word, where a CPU would let it pass.
template <class W> W *aligned(W *at) {
  if (u64(at) % sizeof(W)) emulation::fail("misaligned address");
  return at;
}
template <class W> W load(const W *at) { return __atomic_load_n(aligned(at), __ATOMIC_RELAXED); }
template <class W> W load_acquire(const W *at) {
  emulation::polled();
  return __atomic_load_n(aligned(at), __ATOMIC_ACQUIRE);
}
template <class W> void store(W *at, W value) { __atomic_store_n(aligned(at), value, __ATOMIC_RELAXED); }
template <class W> void store_release(W *at, W value) { release(), store(at, value); }
inline detail::Vector load_once(const detail::Vector *at) { return *aligned(at); }
inline void store_whole(detail::Vector *at, detail::Vector value) { *aligned(at) = value; }
inline Pair load_pair(const Pair *at) { return {load(&aligned(at)->low), load(&at->high)}; }
inline void store_pair(Pair *at, Pair value) {
  store(&aligned(at)->low, value.low);
  emulation::tear();
  store(&at->high, value.high);
}
template <class W> W *observed(W *at) {
  if (cpu_atomic_observer) cpu_atomic_observer(at);
  return aligned(at);
}
template <class W> W fetch_add(W *at, W value) {
  return __atomic_fetch_add(observed(at), value, __ATOMIC_RELAXED);
}
template <class W> W swap(W *at, W value) {
  return __atomic_exchange_n(observed(at), value, __ATOMIC_RELAXED);
}
template <class W> W compare_swap(W *at, W expected, W value) {
  __atomic_compare_exchange_n(observed(at), &expected, value, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED);
  return expected;
}
inline void store_max(u64 *at, u64 value) {
  for (u64 old = load(at); old < value;) old = compare_swap(at, old, value) == old ? value : load(at);
}

inline u32 funnel(u32 low, u32 high, u32 shift) { return u32((u64(high) << 32 | low) >> shift); }
inline u64 nanoseconds() { return emulation::nanoseconds(); }
inline void spin() { emulation::spin(); }
inline void short_sleep() { emulation::short_sleep(); }
inline void end_thread() { emulation::end_thread(); }
inline void trap() { emulation::fail("trap"); }

} // namespace oxshmem::port

#endif
