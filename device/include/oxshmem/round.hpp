// A round: the exchange of short messages from which every collective is built.
#ifndef OXSHMEM_ROUND_HPP
#define OXSHMEM_ROUND_HPP

#include "team.hpp"

namespace oxshmem::detail {

// A message travels in cells. A cell is two words, each with 4 bytes of data and its round's stamp, so it
// needs no fence. A stamp is a set bit, the low bits of the round's number, and the call. Numbers repeat
// after twice `wipe_period` rounds, so old stamps are cleared once in each period.
constexpr u32 call_bits = 5;
constexpr u64 wipe_period = u64(1) << (30 - call_bits);

// The most cells for each member that a scope uses. With few threads, a copy is faster for all but the
// shortest.
template <class Scope> constexpr u32 most_cells = ~0u;
template <> inline constexpr u32 most_cells<Wave> = 32;
template <> inline constexpr u32 most_cells<Thread> = 2;
template <class Scope> OXSHMEM_INLINE bool fits_cells(const Team &team, size_t bytes) {
  return bytes <= 8 * least(team.cells_each_, most_cells<Scope>);
}

// Waits for a cell from `pe` that has the round of `stamp`, and gives its data.
OXSHMEM_OUTLINE u64 await_cell(State *state, u32 ring, u32 fast_polls, const Pair *at, u32 stamp, int pe) {
  Call call = Call(stamp % (1 << call_bits));
  Pair cell = {};
  spin_until(state, fast_polls, {call, at, Cmp::Eq, stamp, ring}, [&](u64 &seen) {
    cell = port::load_pair(at), seen = cell.low >> 32;
    return seen >> call_bits == stamp >> call_bits && cell.high >> 32 == seen;
  });
  if (cell.low >> 32 != stamp)
    port::outlined(refuse)(state, ring, call, Refusal::OtherCall, 0, (cell.low >> 32) % (1 << call_bits), pe);
  return data_of(cell);
}

// The number of a round that another block has begun.
struct JoinedRound { u64 number; };

// In a round each member receives from every other, directly or forwarded, and reads all that it is sent. So
// no member gets two rounds ahead of another, and two sets of cells are enough. `Direct` says that every
// member's cells are on the fast route.
template <class Scope, bool Direct = false> class Round {
public:
  // A thread that `releases` issues that fence while the load of the round's number is in flight.
  OXSHMEM_INLINE Round(const Context &ctx, const Team &team, Call call, Scope scope, bool releases = false)
      : ctx_(ctx), team_(team), scope_(scope), call_(call) {
    if (!Direct && team.size_ <= 0) port::outlined(refuse)(ctx.state_, ctx.ring_, call, Refusal::NoTeam, 0, 0, 0);
    scope.sync();
    begin(*port::global(team.rounds_), releases);
  }

  OXSHMEM_INLINE Round(const Context &ctx, const Team &team, Call call, Scope scope, JoinedRound joined)
      : ctx_(ctx), team_(team), scope_(scope), call_(call), number_(joined.number) {}

  // Goes on to the next round without an `end`, which saves storing and loading its number.
  OXSHMEM_INLINE void next(bool releases) {
    scope_.sync();
    begin(number_ + 1, releases);
  }

  OXSHMEM_INLINE void send(u32 member, u32 cell, u64 data) const { send_as(team_.rank_, member, cell, data); }

  // Sends or forwards a cell of the member `origin`. Each member gets each such cell once in a round.
  OXSHMEM_INLINE void send_as(u32 origin, u32 member, u32 cell, u64 data) const {
    int pe = team_.world_pe(member);
    Pair words{u32(data) | stamp() << 32, data >> 32 | stamp() << 32};
    Pair *to = at(number_, origin, cell);
    Route fast = fast_route(ctx_, to, pe);
    if (Direct || is_fast(ctx_, to, pe))
      port::store_pair(fast.pointer<Pair>(), words);
    else
      port::outlined(offload_store)(ctx_.state_, ctx_.ring_, {ctx_, call_, to, sizeof(Pair), pe}, pe,
                                    words.low, words.high);
  }

  // A cell stays readable until this PE sends in its next round.
  OXSHMEM_INLINE u64 receive(u32 member, u32 cell) const {
    const Pair *from = at(number_, member, cell);
    // Poll in a tight loop first, for the lowest latency.
    OXSHMEM_NO_UNROLL
    for (u32 polls = Direct ? many_polls : fast_polls(ctx_); polls; --polls, port::spin())
      if (Pair cell = port::load_pair(from); __builtin_expect(has_stamp(cell, stamp()), 1)) return data_of(cell);
    return port::outlined(await_cell)(ctx_.state_, ctx_.ring_, fast_polls(ctx_), from, stamp(), team_.world_pe(member));
  }

  // Runs `f(member)` for each other member, shared among the threads.
  template <class F> OXSHMEM_INLINE void for_others(F f) const {
    OXSHMEM_NO_UNROLL
    for (u32 member = scope_.rank(); member < u32(team_.size_); member += scope_.size())
      if (member != u32(team_.rank_)) f(member);
  }

  // The two halves of a sync: sends every other member an empty cell, and waits for each one's.
  OXSHMEM_INLINE void notify_all() const {
    for_others([&](u32 member) { send(member, 0, 0); });
  }
  OXSHMEM_INLINE void await_all() const {
    for_others([&](u32 member) { receive(member, 0); });
  }

  OXSHMEM_INLINE void end() const {
    in_leader(scope_, [&] { *port::global(team_.rounds_) = number_ + 1; });
  }

private:
  OXSHMEM_INLINE void begin(u64 number, bool releases) {
    number_ = number;
    if (releases) port::release();
    if (__builtin_expect(number_ % wipe_period < 2 && number_ >= 2, 0)) wipe();
  }
  OXSHMEM_INLINE u64 stamp() const { return u32(number_) << call_bits | u32(call_) | 1u << 31; }
  OXSHMEM_INLINE Pair *at(u64 round, u32 sender, u32 cell) const {
    return team_.cells_ + ((u32(round) % 2 * team_.size_ + sender) * team_.cells_each_ + cell);
  }
  // Nobody writes the next round's cells before this PE has sent in this one.
  OXSHMEM_INLINE void wipe() const {
    OXSHMEM_NO_UNROLL
    for (u32 cell = scope_.rank(); cell < team_.size_ * team_.cells_each_; cell += scope_.size())
      port::store_pair(at(number_ + 1, 0, cell), {0, 0});
    port::release();
    scope_.sync();
  }

  const Context &ctx_;
  const Team &team_;
  Scope scope_;
  Call call_;
  u64 number_;
};

} // namespace oxshmem::detail

#endif
