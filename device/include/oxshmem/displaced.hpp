// Alltoalls in which each member puts its parts, so that `source` is any memory that the caller can address.
// `dest` is symmetric, and does not overlap it.
#ifndef OXSHMEM_DISPLACED_HPP
#define OXSHMEM_DISPLACED_HPP

#include "sync.hpp"

namespace oxshmem {
namespace detail {

// Some elements of a buffer.
struct Part { size_t start, count; };

// `room(member)` is the part of `dest` that a member may fill, and `given(member)` its part of `source`.
template <class T, class Room, class Given, class Scope>
OXSHMEM_INLINE void put_parts(const Context &ctx, const Team &team, T *dest, Room room, const T *source, Given given,
                              Scope scope) {
  // The first round tells each member where its part goes, and that it may put it there.
  bool orders = publishes(team, scope);
  Round<Scope> round(ctx, team, Call::Alltoall, scope, orders);
  round.for_others([&](u32 member) { round.send(member, 0, room(member).start), round.send(member, 1, room(member).count); });
  round.for_others([&](u32 member) { round.receive(member, 0), round.receive(member, 1); });
  if (orders) port::acquire();
  scope.sync();
  OXSHMEM_NO_UNROLL
  for (u32 step = 1; step <= u32(team.size_); ++step) {
    u32 member = after_me(team, step);
    Part to = member == u32(team.rank_) ? room(member) : Part{round.receive(member, 0), round.receive(member, 1)};
    Part from = given(member);
    if (from.count > to.count)
      refuse(ctx.state_, ctx.ring_, Call::Alltoall, Refusal::ShortDest, from.count, to.count, 0);
    put_nbi(ctx, dest + to.start, source + from.start, from.count, team.world_pe(member), scope);
  }
  round.end();
  quiet_proxy(ctx, scope);
  sync_team(ctx, team, Call::Alltoall, true, scope);
}

} // namespace detail

/// Member `j` is given the `source_counts[j]` elements at `source + source_starts[j]`. What it gives this PE
/// goes to `dest + dest_starts[j]`, where `dest_counts[j]` elements fit.
template <class T, class Scope = Thread>
OXSHMEM_INLINE void alltoall_displaced(const Context &ctx, const Team &team, T *dest, const size_t *dest_counts,
                                       const size_t *dest_starts, const T *source, const size_t *source_counts,
                                       const size_t *source_starts, Scope scope = {}) {
  using namespace detail;
  put_parts(ctx, team, dest, [&](u32 member) { return Part{dest_starts[member], dest_counts[member]}; },
            source, [&](u32 member) { return Part{source_starts[member], source_counts[member]}; }, scope);
}

/// An `alltoall`, which is slower than that one for short parts.
template <class T, class Scope = Thread>
OXSHMEM_INLINE void alltoall_by_puts(const Context &ctx, const Team &team, T *dest, const T *source, size_t count,
                                     Scope scope = {}) {
  auto part = [&](u32 member) { return detail::Part{member * count, count}; };
  detail::put_parts(ctx, team, dest, part, source, part, scope);
}

} // namespace oxshmem

#endif
