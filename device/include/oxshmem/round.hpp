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

template <bool Direct> OXSHMEM_INLINE void put_cell(const Context &ctx, Pair *to, int pe, Pair words) {
  Route fast = fast_route(ctx, to, pe);
  if (Direct || is_fast(ctx, to, pe))
    port::store_pair(fast.pointer<Pair>(), words);
  else
    port::outlined(offload_cell)(ctx.state_, ctx.ring_, pe, to, words.low, words.high);
}

// What out-of-line code needs of a context to reach a team's cells.
struct CellRoutes {
  State *state;
  i64 stride;
  u32 ring, fast_pes;
  int pe, first_fast;
  u16 remote;

  OXSHMEM_INLINE CellRoutes(const Context &ctx, const Team &team)
      : state(ctx.state_), stride(ctx.stride_), ring(ctx.ring_),
        fast_pes(u64(team.cells_) - ctx.heap_ < ctx.backed_ ? ctx.fast_pes_ : 0), pe(ctx.pe_),
        first_fast(ctx.first_fast_), remote(ctx.remote_) {}
  OXSHMEM_INLINE Context context() const {
    Context ctx = {};
    ctx.state_ = state, ctx.stride_ = stride, ctx.ring_ = ring, ctx.fast_pes_ = fast_pes, ctx.pe_ = pe;
    ctx.first_fast_ = first_fast, ctx.remote_ = remote, ctx.backed_ = ~u64(0);
    return ctx;
  }
};

// A round that has begun, on the stack, for the parts of collectives that are out of line. It sends and receives
// as a `Round` does, by calls.
struct SavedRound {
  Team team;
  u64 number;
  CellRoutes routes;
  Call call;

  OXSHMEM_INLINE void send(u32 member, u32 cell, u64 data) const { send_as(team.rank_, member, cell, data); }
  // Sends or forwards a cell of the member `origin`. Each member gets each such cell once in a round.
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
    // These two lie in different sectors of the cache, so a team from the table is loaded in one trip.
    if (!Direct && ((team.size_ <= 0) | !team.rounds_)) refuse(ctx.state_, ctx.ring_, call, Refusal::NoTeam, 0, 0, 0);
    scope.sync();
    begin(*port::global(team.rounds_), releases);
  }

  OXSHMEM_INLINE Round(const Context &ctx, const Team &team, Call call, Scope scope, JoinedRound joined)
      : ctx_(ctx), team_(team), scope_(scope), call_(call), number_(joined.number) {}

  // Its team has no staging area, which would only hold registers until here.
  OXSHMEM_INLINE SavedRound saved() const {
    const Team &t = team_;
    return {{t.rounds_, t.cells_, nullptr, t.members_, t.levels_, t.start_, t.stride_, t.size_, t.rank_,
             t.cells_each_, 0},
            number_, {ctx_, t}, call_};
  }

  // Goes on to the next round without an `end`, which saves storing and loading its number.
  OXSHMEM_INLINE void next(bool releases) {
    scope_.sync();
    begin(number_ + 1, releases);
  }

  // Whether the members are evenly spaced, and each is sent to by the fast route.
  OXSHMEM_INLINE bool is_direct() const {
    return !team_.members_ && !team_.levels_ && is_fast(ctx_, team_.cells_, team_.start_) &&
           is_fast_pe(ctx_, team_.start_ + (team_.size_ - 1) * team_.stride_);
  }

  template <bool Fast = Direct> OXSHMEM_INLINE void send(u32 member, u32 cell, u64 data) const {
    put_cell<Fast>(ctx_, place(team_.rank_, cell), team_.world_pe(member), stamped(data));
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
      if (Pair cell = port::load_pair(from); __builtin_expect(has_stamp(cell, stamp()), 1))
        return data = data_of(cell), true;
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

// Runs `f(round)` with the `Round` that was saved.
template <class Scope, class F> OXSHMEM_INLINE auto resume(const SavedRound &saved, Scope scope, F f) {
  Context ctx = saved.routes.context();
  return f(Round<Scope>(ctx, saved.team, saved.call, scope, JoinedRound{saved.number}));
}

OXSHMEM_OUTLINE void put_stamped(const SavedRound &saved, Pair *to, int pe, u64 low, u64 high) {
  put_cell<false>(saved.routes.context(), to, pe, {low, high});
}
OXSHMEM_OUTLINE void send_cell(const SavedRound &saved, u32 origin, u32 member, u32 cell, u64 data) {
  resume(saved, Thread{}, [&](const Round<Thread> &round) {
    Pair words = round.stamped(data);
    port::outlined(put_stamped)(saved, round.place(origin, cell), saved.team.world_pe(member), words.low, words.high);
  });
}
OXSHMEM_OUTLINE u64 receive_cell(const SavedRound &saved, u32 member, u32 cell) {
  return resume(saved, Thread{}, [&](const Round<Thread> &round) { return round.receive(member, cell); });
}
OXSHMEM_INLINE void SavedRound::send_as(u32 origin, u32 member, u32 cell, u64 data) const {
  port::outlined(send_cell)(*this, origin, member, cell, data);
}
OXSHMEM_INLINE u64 SavedRound::receive(u32 member, u32 cell) const {
  return port::outlined(receive_cell)(*this, member, cell);
}

} // namespace oxshmem::detail

#endif
