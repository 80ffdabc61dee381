// A team's sync and barrier, and checked mode's comparison of the members' arguments.
#ifndef OXSHMEM_SYNC_HPP
#define OXSHMEM_SYNC_HPP

#include "levels.hpp"
#include "order.hpp"

namespace oxshmem {
namespace detail {

// Whether this thread sends or receives in a sync, and so must release and acquire if the sync is to make the
// members' earlier stores visible.
template <class Scope> OXSHMEM_INLINE bool publishes(const Team &team, Scope scope) {
  return scope.rank() < u32(team.size_);
}

// In checked mode, ends the job if the team has been dropped.
OXSHMEM_INLINE void check_team(const SavedRound &round) {
  State *state = round.routes.state;
  if (state->checked)
    port::outlined(locate)(state, round.routes.ring, round.call, u64(round.team.cells_), sizeof(Pair), true);
}

// Waits for the cells of the members `first`, `first + step` and so on.
OXSHMEM_OUTLINE void await_flags(const SavedRound &round, u32 first, u32 step) {
  OXSHMEM_NO_UNROLL
  for (u32 member = first; member < u32(round.team.size_); member += step)
    if (member != u32(round.team.rank_)) round.receive(member, 0);
}

OXSHMEM_OUTLINE void sync_by_levels(const SavedRound &round, bool orders, Wave lanes) {
  run_steps(round, orders, lanes, [](Step) {});
}

// The sync of any team, by any route.
OXSHMEM_OUTLINE void sync_slowly(const SavedRound &round, bool orders, Wave lanes) {
  if (lanes.rank() == 0) check_team(round);
  if (round.team.levels_) return port::outlined(sync_by_levels)(round, orders, lanes);
  OXSHMEM_NO_UNROLL
  for (u32 member = lanes.rank(); member < u32(round.team.size_); member += lanes.size())
    if (member != u32(round.team.rank_)) round.send(member, 0, 0);
  port::outlined(await_flags)(round, lanes.rank(), lanes.size());
  if (orders) port::acquire();
}

// Waits for every member. A thread that `orders` has begun the round with a release, and ends with an
// acquire. What is not done at once is left to one call, during which the team then takes no registers.
template <class Scope>
OXSHMEM_INLINE void await_members(const Round<Scope> &round, const Team &team, bool orders, Scope scope) {
  if (__builtin_expect(!round.is_direct(), 0))
    return in_first_wave(scope, [&](Wave lanes) { port::outlined(sync_slowly)(round.saved(), orders, lanes); });
  round.for_others([&](u32 member) { round.template send<true>(member, 0, 0); });
  u32 member = scope.rank();
  OXSHMEM_NO_UNROLL
  for (u64 data; member < u32(team.size_) && (member == u32(team.rank_) || round.try_receive(member, 0, data));)
    member += scope.size();
  if (__builtin_expect(member < u32(team.size_), 0)) port::outlined(await_flags)(round.saved(), member, scope.size());
  if (orders) port::acquire();
}

// Waits for every member. If they `publish`, each then sees what the others stored before.
template <class Scope>
OXSHMEM_INLINE void sync_team(const Context &ctx, const Team &team, Call call, bool publish, Scope given) {
  auto scope = ranked(given);
  bool orders = publish && publishes(team, scope);
  Round<decltype(scope)> round(ctx, team, call, scope, orders);
  await_members(round, team, orders, scope);
  round.end();
}

// The arguments that all members give alike, in the order of their `Refusal`. `form` tells a call's variants, types
// and operations apart.
struct CallArguments { u64 bytes, form, root, dest, source; };

// A form has the elements' `number_type` in its top byte. A type of 0 goes with any other.
OXSHMEM_INLINE u64 typed_form(u64 form, u8 type) { return form << 8 >> 8 | u64(type) << 56; }

// One round in which the members compare the argument that `why` names.
OXSHMEM_OUTLINE void compare_argument(const SavedRound &round, Refusal why, u64 mine, Wave lanes) {
  OXSHMEM_NO_UNROLL
  for (u32 member = lanes.rank(); member < u32(round.team.size_); member += lanes.size())
    if (member != u32(round.team.rank_)) round.send(member, 0, mine);
  OXSHMEM_NO_UNROLL
  for (u32 member = lanes.rank(); member < u32(round.team.size_); member += lanes.size()) {
    u64 theirs = member == u32(round.team.rank_) ? mine : round.receive(member, 0);
    bool any_type = why == Refusal::OtherForm && !(mine >> 56 && theirs >> 56);
    if ((theirs ^ mine) << (any_type ? 8 : 0))
      refuse(round.routes.state, round.routes.ring, round.call, why, mine, theirs, round.team.world_pe(member));
  }
}

OXSHMEM_OUTLINE void compare_each_argument(SavedRound &&round, CallArguments arguments, Wave lanes) {
  if (lanes.rank() == 0 && round.team.size_ > 0) check_team(round);
  OXSHMEM_NO_UNROLL
  for (u32 i = 0; i < sizeof arguments / sizeof(u64); ++i) {
    round.number = Round<Wave>(round.routes.context(), round.team, round.call, lanes).saved().number;
    u64 mine = reinterpret_cast<const Alias<u64> *>(&arguments)[i].word;
    port::outlined(compare_argument)(round, Refusal(u32(Refusal::OtherBytes) + i), mine, lanes);
    resume(round, lanes, [](const Round<Wave> &resumed) { resumed.end(); });
  }
}

// In checked mode, compares the members' arguments.
template <class Scope>
OXSHMEM_INLINE void compare_arguments(const Context &ctx, const Team &team, Call call, CallArguments arguments,
                                      Scope scope) {
  if (__builtin_expect(!ctx.checked_, 1)) return;
  in_first_wave(scope, [&](Wave lanes) {
    port::outlined(compare_each_argument)({team, 0, {ctx, team}, call}, arguments, lanes);
  });
}

// Completes what the context has given the proxy. For mapped operations, a sync is enough.
template <class Scope> OXSHMEM_INLINE void quiet_proxy(const Context &ctx, Scope scope) {
  if (ctx.remote_) quiet(ctx, scope);
}

} // namespace detail

/// Waits until every member has called it. What each stored before is then visible to all.
template <class Scope = Thread>
OXSHMEM_INLINE void sync(const Context &ctx, const Team &team, Scope scope = {}) {
  detail::sync_team(ctx, team, detail::Call::Sync, true, scope);
}

/// A `sync` that first completes the context's puts, gets and atomics.
template <class Scope = Thread>
OXSHMEM_INLINE void barrier(const Context &ctx, const Team &team, Scope scope = {}) {
  detail::quiet_proxy(ctx, scope);
  detail::sync_team(ctx, team, detail::Call::Barrier, true, scope);
}

/// A `sync` of the world.
template <class Scope = Thread> OXSHMEM_INLINE void sync_all(const Context &ctx, Scope scope = {}) {
  sync(ctx, team_world(ctx), scope);
}

/// A `barrier` of the world.
template <class Scope = Thread> OXSHMEM_INLINE void barrier_all(const Context &ctx, Scope scope = {}) {
  detail::quiet_proxy(ctx, scope);
  detail::sync_team(ctx, team_world(ctx), detail::Call::Barrier, true, scope);
}

} // namespace oxshmem

#endif
