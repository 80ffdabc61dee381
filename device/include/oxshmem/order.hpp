// Fence and quiet. Both cover what any thread did on the context before, provided that the caller has
// synchronized with that thread.
#ifndef OXSHMEM_ORDER_HPP
#define OXSHMEM_ORDER_HPP

#include "route.hpp"

namespace oxshmem {
namespace detail {

OXSHMEM_OUTLINE void offload_fence(State *state, u32 ring) {
  if (has_pending(state, ring)) port::outlined(send)(state, ring, {Kind::Fence, 0, 0});
}

OXSHMEM_OUTLINE void offload_quiet(State *state, u32 ring) {
  if (has_pending(state, ring)) port::outlined(request)(state, ring, {Kind::Quiet, 0, every_pe});
}

OXSHMEM_OUTLINE void offload_quiet_pe(State *state, u32 ring, int pe) {
  if (u32(pe) >= u32(state->pes)) return port::outlined(check)({state, 0, 0, ring, 1, pe, Call::Quiet});
  if (state->places[pe] < 0 && has_pending(state, ring))
    port::outlined(request)(state, ring, {Kind::Quiet, 0, u32(pe)});
}

// Gives a bit for each ring that may hold commands that are not complete.
OXSHMEM_OUTLINE u32 pending_rings(State *state) {
  u32 rings = 0;
  OXSHMEM_NO_UNROLL
  for (u32 first = 0; first < ring_count; first += 4) {
    OXSHMEM_UNROLL
    for (u32 i = 0; i < 4; ++i) rings |= u32(has_pending(state, first + i)) << (first + i);
  }
  return rings;
}

template <class F> OXSHMEM_INLINE void for_pending_rings(const Context &ctx, F f) {
  if (!ctx.remote_) return;
  OXSHMEM_NO_UNROLL
  for (u32 rings = port::outlined(pending_rings)(ctx.state_); rings; rings &= rings - 1) f(port::first_lane(rings));
}

} // namespace detail

/// Earlier puts and atomics reach each PE before later ones to that PE. It waits for no round trip.
template <class Scope = Thread> OXSHMEM_INLINE void fence(const Context &ctx, Scope scope = {}) {
  detail::in_leader(scope, [&] {
    port::fence();
    if (ctx.remote_) port::outlined(detail::offload_fence)(ctx.state_, ctx.ring_);
  });
}

/// Waits until earlier operations are complete, and their data visible everywhere.
template <class Scope = Thread> OXSHMEM_INLINE void quiet(const Context &ctx, Scope scope = {}) {
  detail::in_leader(scope, [&] {
    if (ctx.remote_) port::outlined(detail::offload_quiet)(ctx.state_, ctx.ring_);
    port::full_fence();
  });
}

/// A `fence` on each context. It orders no operation against one of another context.
template <class Scope = Thread> OXSHMEM_INLINE void fence_all(const Context &ctx, Scope scope = {}) {
  using namespace detail;
  in_leader(scope, [&] {
    port::fence();
    for_pending_rings(ctx, [&](u32 ring) { port::outlined(send)(ctx.state_, ring, {Kind::Fence, 0, 0}); });
  });
}

/// A `quiet` on each context.
template <class Scope = Thread> OXSHMEM_INLINE void quiet_all(const Context &ctx, Scope scope = {}) {
  using namespace detail;
  in_leader(scope, [&] {
    for_pending_rings(ctx, [&](u32 ring) { port::outlined(request)(ctx.state_, ring, {Kind::Quiet, 0, every_pe}); });
    port::full_fence();
  });
}

/// A quiet for the `count` PEs at `pes` only.
template <class Scope = Thread>
OXSHMEM_INLINE void pe_quiet(const Context &ctx, const int *pes, size_t count, Scope scope = {}) {
  detail::in_leader(scope, [&] {
    for (size_t i = 0; i < count; ++i)
      if (!detail::is_fast_pe(ctx, pes[i]))
        port::outlined(detail::offload_quiet_pe)(ctx.state_, ctx.ring_, pes[i]);
    port::full_fence();
  });
}

} // namespace oxshmem

#endif
