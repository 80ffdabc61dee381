// The context: what a kernel knows of its job, and one stream of ordering and completion.
#ifndef OXSHMEM_CONTEXT_HPP
#define OXSHMEM_CONTEXT_HPP

#include "layout.hpp"
#include "port.hpp"

namespace oxshmem {

/// Pass it to a kernel by value. It stays valid while the heap grows. Its fields are not public.
struct Context {
  u32 version_;
  u32 ring_;
  int pe_, pes_;
  // The fast route, which needs no look-up: the first `backed_` bytes at `heap_`, on the `fast_pes_` PEs from
  // `first_fast_`, whose copies lie `stride_` apart. Any other access goes by the segment table.
  int first_fast_;
  u32 fast_pes_;
  u16 remote_; // whether the GPU heap of some PE is reached through the proxy, if only by atomics
  u16 helped_; // whether the proxy launches helpers for long copies
  u16 checked_;
  u16 segment_; // the fast route's, if all PEs that it misses are reached through the proxy; else 0
  u64 heap_, backed_;
  i64 stride_;
  detail::State *state_;

  /// This PE's number.
  OXSHMEM_INLINE int my_pe() const { return pe_; }
  /// How many PEs the job has.
  OXSHMEM_INLINE int n_pes() const { return pes_; }
  /// Context number `index`, for example a block's own. Any number will do; 0 is the one that the
  /// host gives. Threads that use the same number share their fences and quiets.
  OXSHMEM_INLINE Context context(u32 index) const {
    Context other = *this;
    other.ring_ = ring_ / detail::ring_count * detail::ring_count + index % detail::ring_count;
    return other;
  }
  /// The same context, for a header that wraps these calls in its own. Errors and stall reports then show
  /// the wrapper that the library knows by the number `name`.
  OXSHMEM_INLINE Context named(u32 name) const {
    Context other = *this;
    other.ring_ = name << detail::ring_bits | ring_ % detail::ring_count;
    return other;
  }
};

} // namespace oxshmem

// Each module of device code has one. The host finds it by name in a module that it loads, and through
// `linked.hpp` in those of the program. With relocatable device code several sources make one module: they
// share the variable under nvcc, and have one each under HIP, whose runtime registers no variable twice.
#if defined(OXSHMEM_STATIC_CONTEXT) || defined(__CLANG_RDC__)
static __constant__ oxshmem::Context oxshmem_default_context = {oxshmem::detail::abi_version};
#elif defined(__CUDACC_RDC__)
extern "C" {
__attribute__((used))
#ifndef __CUDACC_RTC__
__attribute__((visibility("hidden")))
#endif
inline __constant__ oxshmem::Context oxshmem_default_context = {oxshmem::detail::abi_version};
}
#else
extern "C" {
__attribute__((used))
__constant__ oxshmem::Context oxshmem_default_context = {oxshmem::detail::abi_version};
}
#endif

namespace oxshmem {

/// Context 0, which the host sets when it loads this module or opens the GPU.
static OXSHMEM_INLINE const Context &default_context() { return oxshmem_default_context; }

} // namespace oxshmem

#endif
