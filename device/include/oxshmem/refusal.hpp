// Errors that a kernel finds in a call's arguments. The host turns each into a message, in `refusal.rs`.
#ifndef OXSHMEM_REFUSAL_HPP
#define OXSHMEM_REFUSAL_HPP

#include "route.hpp"

namespace oxshmem::detail {

// In those that start with `Other`, another member of the team disagrees.
enum class Refusal : u8 {
  NoTeam, Root, ShortDest, ShortSource, OtherCall, OtherBytes, OtherForm, OtherRoot, OtherDest, OtherSource,
  Overlap, StridedOverlap, HostOverlap, ReceivedOverlap, OtherArguments,
};

OXSHMEM_OUTLINE void report_refusal(State *state, u32 ring, Call call, Refusal why, u64 given, u64 limit, int other) {
  Command command = question({state, given, limit, ring, 0, int(why) | other << 8, call});
  port::keep_on_stack(command);
  send_name(state, ring);
  port::outlined(send)(state, ring, command);
  await_proxy(state, [&] { return port::load(&state->failed.word); });
}

// Ends the job with a message that shows `given`, `limit` and the PE `other`, and this thread with it.
[[noreturn]] OXSHMEM_INLINE void refuse(State *state, u32 ring, Call call, Refusal why, u64 given, u64 limit,
                                        int other) {
  port::outlined(report_refusal)(state, ring, call, why, given, limit, other);
  port::end_thread();
  __builtin_unreachable();
}

} // namespace oxshmem::detail

#endif
