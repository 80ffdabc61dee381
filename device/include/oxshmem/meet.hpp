// Meetings of a team: syncs, barriers, and the comparison of arguments.
#ifndef OXSHMEM_MEET_HPP
#define OXSHMEM_MEET_HPP

#include "levels.hpp"
#include "order.hpp"

namespace oxshmem {
namespace detail {

// Whether this thread is one of those that release and acquire, in a meeting after which each member
// sees what the others stored before.
template <class Scope> OXSHMEM_INLINE bool publishes(const Team &team, Scope scope) {
  return scope.rank() < u32(team.size_);
}

// Waits for every member, in a round that a thread that `orders` began with a release.
template <class Scope>
OXSHMEM_INLINE void attend(const Round<Scope> &round, const Team &team, bool orders, Scope scope) {
  if (__builtin_expect(!team.levels_, 1))
    round.greet(), round.hear();
  else
    climb(round, team, orders, scope, [](Step) {});
  if (orders) port::acquire();
}

// Waits for every member. If they `publish`, each then sees what the others stored before.
template <class Scope>
OXSHMEM_INLINE void meet(const Context &ctx, const Team &team, Call call, bool publish, Scope scope) {
  bool orders = publish && publishes(team, scope);
  Round<Scope> round(ctx, team, call, scope, orders);
  attend(round, team, orders, scope);
  round.end();
}

// The arguments that all members give alike. `form` tells a call's variants, types and operations apart.
struct Terms { u64 bytes, form, root, dest, source; };

// In checked mode, compares the members' terms, one in each round. Out of line, its registers would
// count in every kernel of the source file.
template <class Scope>
OXSHMEM_INLINE void agree(const Context &ctx, const Team &team, Call call, Terms terms, Scope scope) {
  if (__builtin_expect(!ctx.checked_, 1)) return;
  OXSHMEM_NO_UNROLL
  for (u32 why = u32(Refusal::OtherBytes); why <= u32(Refusal::OtherSource); ++why) {
    u64 mine = terms.bytes;
    terms = {terms.form, terms.root, terms.dest, terms.source, 0};
    Round<Scope> round(ctx, team, call, scope);
    round.for_others([&](u32 member) { round.send(member, 0, mine); });
    round.for_others([&](u32 member) {
      u64 theirs = round.receive(member, 0);
      if (theirs != mine) port::far(refuse)(ctx.state_, ctx.ring_, call, Refusal(why), mine, theirs, team.world_pe(member));
    });
    round.end();
  }
}

// Completes what the context has given the proxy. Other operations need no more than a `meet`.
template <class Scope> OXSHMEM_INLINE void settle(const Context &ctx, Scope scope) {
  if (ctx.remote_) quiet(ctx, scope);
}

} // namespace detail

/// Waits until every member has called it. What each stored before is then visible to all.
template <class Scope = Thread>
OXSHMEM_INLINE void sync(const Context &ctx, const Team &team, Scope scope = {}) {
  detail::meet(ctx, team, detail::Call::Sync, true, scope);
}

/// A `sync` that first completes the context's puts, gets and atomics.
template <class Scope = Thread>
OXSHMEM_INLINE void barrier(const Context &ctx, const Team &team, Scope scope = {}) {
  detail::settle(ctx, scope);
  detail::meet(ctx, team, detail::Call::Barrier, true, scope);
}

/// A `sync` of the world.
template <class Scope = Thread> OXSHMEM_INLINE void sync_all(const Context &ctx, Scope scope = {}) {
  sync(ctx, team_world(ctx), scope);
}

/// A `barrier` of the world.
template <class Scope = Thread> OXSHMEM_INLINE void barrier_all(const Context &ctx, Scope scope = {}) {
  barrier(ctx, team_world(ctx), scope);
}

} // namespace oxshmem

#endif
