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
template <> inline constexpr u32 most_cells<Wave> = 128;
template <> inline constexpr u32 most_cells<Thread> = 4;
template <class Scope> OXSHMEM_INLINE bool fits_cells(const Team &team, size_t bytes) {
  return bytes <= 8 * least(team.cells_each_, most_cells<Scope>);
}

// Waits for a cell that has the round of `stamp`.
OXSHMEM_OUTLINE void await_round(State *state, u32 ring, u32 fast_polls, const Pair *at, u32 stamp) {
  spin_until(state, fast_polls, {Call(stamp % (1 << call_bits)), at, Cmp::Eq, stamp, ring}, [&](u64 &seen) {
    Pair cell = port::load_pair(at);
    seen = cell.low >> 32;
    return u32(seen) >> call_bits == stamp >> call_bits && cell.high >> 32 == cell.low >> 32;
  });
}

// The same for one from `pe`, which must be of the same call. Gives its data.
OXSHMEM_OUTLINE u64 await_cell(State *state, u32 ring, u32 fast_polls, const Pair *at, u32 stamp, int pe) {
  port::outlined(await_round)(state, ring, fast_polls, at, stamp);
  Pair cell = port::load_pair(at);
  if (u32 theirs = cell.low >> 32; theirs != stamp)
    refuse(state, ring, Call(stamp % (1 << call_bits)), Refusal::OtherCall, 0, theirs % (1 << call_bits), pe);
  return data_of(cell);
}

// The number of a round that another block has begun.
struct JoinedRound { u64 number; };

// Cells lie in the GPU heap, and in the segment table since before their team was made.
OXSHMEM_OUTLINE void offload_cell(State *state, u32 ring, u32 pe, const Pair *at, u64 low, u64 high) {
  Route to = Route::of(resolve(state, find(state, u64(at), sizeof(Pair)), pe));
  if (to.mapped()) return port::store_pair(to.pointer<Pair>(), {low, high});
  port::outlined(send)(state, ring, {Kind::PutInline, to.address(), pe, sizeof(Pair), low, high});
}

template <bool Direct = false> OXSHMEM_INLINE bool try_put_cell(const Context &ctx, Pair *to, int pe, Pair words) {
  Route fast = fast_route(ctx, to, pe);
  if (!Direct && !is_fast(ctx, to, pe)) return false;
  return port::store_pair(fast.pointer<Pair>(), words), true;
}
template <bool Direct> OXSHMEM_INLINE void put_cell(const Context &ctx, Pair *to, int pe, Pair words) {
  if (!try_put_cell<Direct>(ctx, to, pe, words))
    port::outlined(offload_cell)(ctx.state_, ctx.ring_, pe, to, words.low, words.high);
}

// A round that has begun, on the stack, for the parts of collectives that are out of line. It sends and receives
// as a `Round` does, by calls.
struct SavedRound {
  Context ctx;
  Team team;
  u64 number;
  Call call;

  OXSHMEM_INLINE void send(u32 member, u32 cell, u64 data) const { send_as(team.rank_, member, cell, data); }
  OXSHMEM_INLINE void send_as(u32 origin, u32 member, u32 cell, u64 data) const;
  OXSHMEM_INLINE u64 receive(u32 member, u32 cell) const;
};

// In a round each member receives from every other, directly or forwarded, and reads all that it is sent. So
// no member gets two rounds ahead of another, and two sets of cells are enough. `Direct` says that every
// member's cells are on the fast route.
template <class Scope, bool Direct = false> class Round {
public:
  // A thread that `releases` issues that fence while the load of the round's number is in flight.
  OXSHMEM_INLINE Round(const Context &ctx, const Team &team, Call call, Scope scope, bool releases = false)
      : ctx_(ctx), team_(team), scope_(scope), call_(call) {
    if (!Direct && team.size_ <= 0) refuse(ctx.state_, ctx.ring_, call, Refusal::NoTeam, 0, 0, 0);
    scope.sync();
    begin(*port::global(team.rounds_), releases);
  }

  OXSHMEM_INLINE Round(const Context &ctx, const Team &team, Call call, Scope scope, JoinedRound joined)
      : ctx_(ctx), team_(team), scope_(scope), call_(call), number_(joined.number) {}
  OXSHMEM_INLINE Round(const SavedRound &saved, Scope scope)
      : ctx_(saved.ctx), team_(saved.team), scope_(scope), call_(saved.call), number_(saved.number) {}
  // Its team has no staging area, which would only hold registers until here.
  OXSHMEM_INLINE SavedRound saved() const {
    SavedRound copy{ctx_, team_, number_, call_};
    copy.team.staging_ = nullptr, copy.team.piece_ = 0;
    return copy;
  }

  // Goes on to the next round without an `end`, which saves storing and loading its number.
  OXSHMEM_INLINE void next(bool releases) {
    scope_.sync();
    begin(number_ + 1, releases);
  }

  OXSHMEM_INLINE void send(u32 member, u32 cell, u64 data) const { send_as(team_.rank_, member, cell, data); }

  // Sends or forwards a cell of the member `origin`. Each member gets each such cell once in a round.
  OXSHMEM_INLINE void send_as(u32 origin, u32 member, u32 cell, u64 data) const {
    put_cell<Direct>(ctx_, place(origin, cell), team_.world_pe(member), stamped(data));
  }
  // Sends an empty cell if the fast route can, and gives whether it could.
  OXSHMEM_INLINE bool try_notify(u32 member) const {
    return try_put_cell(ctx_, place(team_.rank_, 0), team_.world_pe(member), stamped(0));
  }
  OXSHMEM_INLINE Pair *place(u32 origin, u32 cell) const { return at(number_, origin, cell); }
  OXSHMEM_INLINE Pair stamped(u64 data) const { return {u32(data) | stamp() << 32, data >> 32 | stamp() << 32}; }

  // A cell stays readable until this PE sends in its next round.
  OXSHMEM_INLINE u64 receive(u32 member, u32 cell) const {
    if (u64 data; __builtin_expect(try_receive(member, cell, data), 1)) return data;
    return port::outlined(await_cell)(ctx_.state_, ctx_.ring_, fast_polls(ctx_), place(member, cell), stamp(),
                                      team_.world_pe(member));
  }
  // Polls in a tight loop, for the lowest latency, and gives whether the cell came.
  OXSHMEM_INLINE bool try_receive(u32 member, u32 cell, u64 &data) const {
    const Pair *from = place(member, cell);
    OXSHMEM_NO_UNROLL
    for (u32 polls = Direct ? many_polls : fast_polls(ctx_); polls; --polls, port::spin())
      if (Pair cell = port::load_pair(from); __builtin_expect(has_stamp(cell, stamp()), 1)) return data = data_of(cell), true;
    return false;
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

OXSHMEM_OUTLINE void put_stamped(const SavedRound &saved, Pair *to, int pe, u64 low, u64 high) {
  put_cell<false>(saved.ctx, to, pe, {low, high});
}
OXSHMEM_OUTLINE void send_cell(const SavedRound &saved, u32 origin, u32 member, u32 cell, u64 data) {
  Round<Thread> round(saved, {});
  Pair words = round.stamped(data);
  port::outlined(put_stamped)(saved, round.place(origin, cell), saved.team.world_pe(member), words.low, words.high);
}
OXSHMEM_OUTLINE u64 receive_cell(const SavedRound &saved, u32 member, u32 cell) {
  return Round<Thread>(saved, {}).receive(member, cell);
}
OXSHMEM_INLINE void SavedRound::send_as(u32 origin, u32 member, u32 cell, u64 data) const {
  port::outlined(send_cell)(*this, origin, member, cell, data);
}
OXSHMEM_INLINE u64 SavedRound::receive(u32 member, u32 cell) const {
  return port::outlined(receive_cell)(*this, member, cell);
}

} // namespace oxshmem::detail

#endif
