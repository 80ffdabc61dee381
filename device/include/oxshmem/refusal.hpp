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

// Ends the job with a message that shows `given`, `limit` and the PE `other`, and this thread with it.
OXSHMEM_OUTLINE void refuse(State *state, u32 ring, Call call, Refusal why, u64 given, u64 limit, int other) {
  check(state, ring, call, given, limit, int(why) | other << 8, 0);
}

} // namespace oxshmem::detail

#endif
