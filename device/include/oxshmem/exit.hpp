// Ending the job from a kernel.
#ifndef OXSHMEM_EXIT_HPP
#define OXSHMEM_EXIT_HPP

#include "ring.hpp"

namespace oxshmem {
namespace detail {

// The thread stays until its process has gone. If its kernel ended, the host would go on with the program.
OXSHMEM_OUTLINE void exit_job(State *state, u32 ring, int status) {
  constexpr u64 longest_stay = 20'000'000'000;
  port::outlined(send)(state, ring, {Kind::Exit, 0, 0, u8(status)});
  OXSHMEM_NO_UNROLL
  for (u64 began = port::nanoseconds(); port::nanoseconds() - began < longest_stay; port::spin()) port::short_sleep();
}

} // namespace detail

/// Ends every PE's process with `status`. Each flushes the host's output, and none runs exit handlers. Any
/// number of threads may call it.
[[noreturn]] OXSHMEM_INLINE void global_exit(const Context &ctx, int status) {
  port::outlined(detail::exit_job)(ctx.state_, ctx.ring_, status);
  port::trap();
  __builtin_unreachable();
}

} // namespace oxshmem

#endif
