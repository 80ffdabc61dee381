// Teams, and the round of messages on which every collective stands.
#ifndef OXSHMEM_TEAM_HPP
#define OXSHMEM_TEAM_HPP

#include "order.hpp"
#include "rma.hpp"

namespace oxshmem {

/// PEs that run collectives together, one at a time. The host makes it; pass it to a kernel by value.
/// Its fields are not public.
struct Team {
  u64 *rounds_;         // how many this PE has finished
  detail::Pair *cells_; // by parity of the round, sender and number
  char *staging_;       // `piece_` bytes for each member
  const int *members_;  // null if they are evenly spaced
  const u32 *levels_;   // this PE's steps in a meeting, as `levels.rs` lists them; null for one with all
  int start_, stride_, size_, rank_;
  u32 cells_each_, piece_;

  /// This PE's number in the team.
  OXSHMEM_INLINE int my_pe() const { return rank_; }
  /// How many PEs the team has.
  OXSHMEM_INLINE int n_pes() const { return size_; }
  /// The number in the job of the team's PE `member`, which exists.
  OXSHMEM_INLINE int world_pe(int member) const {
    return members_ ? members_[member] : start_ + member * stride_;
  }
};

/// The team of all PEs.
OXSHMEM_INLINE Team team_world(const Context &ctx) { return *static_cast<Team *>(ctx.state_->teams); }

/// The number in `to` of PE `pe` of `from`, or -1 if either team lacks it.
OXSHMEM_INLINE int translate_pe(const Team &from, int pe, const Team &to) {
  if (u32(pe) >= u32(from.size_)) return -1;
  for (int member = 0; member < to.size_; ++member)
    if (to.world_pe(member) == from.world_pe(pe)) return member;
  return -1;
}

namespace detail {

// What is wrong with a collective's arguments. From `OtherCall` on, another member disagrees. Its twin
// is in `refusal.rs`.
enum class Refusal : u8 {
  NoTeam, Root, ShortDest, ShortSource, OtherCall, OtherBytes, OtherForm, OtherRoot, OtherDest, OtherSource,
};

// Ends the job with a message that shows `given`, `limit` and the PE `other`, and this thread with it.
OXSHMEM_OUTLINE void refuse(State *state, u32 ring, Call call, Refusal why, u64 given, u64 limit, int other) {
  check(state, ring, call, given, limit, int(why) | other << 8, 0);
}

// The symmetric address of a range. Only a thread that `reports` has checked mode judge it.
OXSHMEM_OUTLINE u64 locate(State *state, u32 ring, Call call, u64 pointer, size_t bytes, bool reports) {
  u64 address = find(state, pointer, bytes);
  if (address == nowhere || (state->checked && reports)) {
    check(state, ring, call, pointer, bytes, state->pe);
    address = find(state, pointer, bytes);
  }
  return address;
}

// Every PE's copy of a symmetric range.
class Copies {
public:
  OXSHMEM_INLINE Copies(const Context &ctx, Call call, const void *at, size_t bytes, bool reports)
      : own(static_cast<char *>(const_cast<void *>(at))), address(nowhere) {
    if (bytes && !(is_near(ctx, at, bytes, ctx.pe_) && ctx.near_ == u32(ctx.pes_)))
      address = port::far(locate)(ctx.state_, ctx.ring_, call, u64(at), bytes, reports);
  }
  OXSHMEM_INLINE Route on(const Context &ctx, int pe) const {
    if (__builtin_expect(address == nowhere, 1)) return near_route(ctx, own, pe);
    return Route::of(resolve(ctx.state_, address, pe));
  }
  // Whether it lies in the host heap, where even `own` is reached only through the proxy.
  OXSHMEM_INLINE bool on_host(const Context &ctx) const {
    return __builtin_expect(address != nowhere, 0) && !bases_of(ctx.state_, address);
  }

  char *own;
  u64 address; // `nowhere` for an empty range, and for one that the fast route holds on every PE
};

// The first 8 bytes at `at`, or all that are `left`. Both are multiples of `Align`.
template <size_t Align> OXSHMEM_INLINE u64 read_word(const char *at, size_t left) {
  using Piece = typename Unsigned<Align>::type;
  if ((Align == 8 && left) || (left >= 8 && u64(at) % 8 == 0)) return reinterpret_cast<const Alias<u64> *>(at)->word;
  u64 word = 0;
  OXSHMEM_UNROLL
  for (u32 i = 0; i < 8; i += Align)
    if (i < left) word |= u64(reinterpret_cast<const Alias<Piece> *>(at + i)->word) << i * 8;
  return word;
}

template <size_t Align> OXSHMEM_INLINE void write_word(char *at, size_t left, u64 word) {
  using Piece = typename Unsigned<Align>::type;
  if ((Align == 8 && left) || (left >= 8 && u64(at) % 8 == 0)) {
    reinterpret_cast<Alias<u64> *>(at)->word = word;
    return;
  }
  OXSHMEM_UNROLL
  for (u32 i = 0; i < 8; i += Align)
    if (i < left) reinterpret_cast<Alias<Piece> *>(at + i)->word = Piece(word >> i * 8);
}

template <class T> constexpr size_t align_of = alignof(T) < 8 ? alignof(T) : 8;

// A cell is two words, each with 4 bytes of data under its round's stamp, so it needs no fence.
// A stamp is a set bit, the round's low bits and the call. Rounds repeat after twice this many, and old
// stamps are wiped after each this many.
constexpr u32 call_bits = 5;
constexpr u64 wipe_period = u64(1) << (30 - call_bits);

// Whether so many bytes for each member travel in cells. Fewer threads are sooner done by copying.
template <class Scope> constexpr u32 most_cells = 512;
template <> inline constexpr u32 most_cells<Wave> = 32;
template <> inline constexpr u32 most_cells<Thread> = 2;
template <class Scope> OXSHMEM_INLINE bool fits_cells(const Team &team, size_t bytes) {
  return bytes <= 8 * least(team.cells_each_, most_cells<Scope>);
}

// One exchange, in which each member hears from every other, if only by way of a third, and receives all
// that it is sent. So nobody gets two rounds ahead, and two sets of cells are enough.
template <class Scope> class Round {
public:
  // A thread that `releases` does so while the round's number is on its way from memory.
  OXSHMEM_INLINE Round(const Context &ctx, const Team &team, Call call, Scope scope, bool releases = false)
      : ctx_(ctx), team_(team), scope_(scope), call_(call) {
    if (team.size_ <= 0) port::far(refuse)(ctx.state_, ctx.ring_, call, Refusal::NoTeam, 0, 0, 0);
    scope.sync();
    number_ = *port::global(team.rounds_);
    if (releases) port::release();
    if (__builtin_expect(number_ % wipe_period < 2 && number_ >= 2, 0)) wipe();
  }

  OXSHMEM_INLINE void send(u32 member, u32 cell, u64 data) const {
    int pe = team_.world_pe(member);
    Pair words{u32(data) | stamp() << 32, data >> 32 | stamp() << 32};
    Pair *to = at(number_, team_.rank_, cell);
    Route near = near_route(ctx_, to, pe);
    if (is_near(ctx_, to, pe))
      port::store_pair(near.pointer<Pair>(), words);
    else
      port::far(offload_store)(ctx_.state_, ctx_.ring_, {ctx_, call_, to, sizeof(Pair), pe}, pe, words.low, words.high);
  }

  // A cell stays readable until this PE sends in its next round.
  OXSHMEM_INLINE u64 receive(u32 member, u32 cell) const {
    const Pair *from = at(number_, member, cell);
    u64 low = 0, high = 0;
    spin_until(ctx_.state_, patience(ctx_), {call_, from, Cmp::Eq, stamp()}, [&](u64 &seen) {
      Pair words = port::load_pair(from);
      low = words.low, high = words.high, seen = low >> 32;
      return seen >> call_bits == stamp() >> call_bits && high >> 32 == seen;
    });
    if (__builtin_expect(low >> 32 != stamp(), 0))
      port::far(refuse)(ctx_.state_, ctx_.ring_, call_, Refusal::OtherCall, 0,
                        (low >> 32) % (1 << call_bits), team_.world_pe(member));
    return u32(low) | high << 32;
  }

  // Runs `f(member)` for each other member, shared among the threads.
  template <class F> OXSHMEM_INLINE void for_others(F f) const {
    OXSHMEM_NO_UNROLL
    for (u32 member = scope_.rank(); member < u32(team_.size_); member += scope_.size())
      if (member != u32(team_.rank_)) f(member);
  }

  OXSHMEM_INLINE void end() const {
    lead(scope_, [&] { *port::global(team_.rounds_) = number_ + 1; });
  }

private:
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

// The member `step` places after this PE, so that the members do not all start at the same one.
OXSHMEM_INLINE u32 after_me(const Team &team, u32 step) {
  u32 member = team.rank_ + step;
  return member < u32(team.size_) ? member : member - team.size_;
}

// A meeting in the steps that start at `step`. A thread that `orders` has released already.
template <class Scope>
OXSHMEM_INLINE void climb(const Round<Scope> &round, const u32 *step, bool orders, Scope scope) {
  OXSHMEM_NO_UNROLL
  for (u32 left = *step++; left; --left) {
    u32 sends = step[0], receives = step[1];
    step += 2;
    OXSHMEM_NO_UNROLL
    for (u32 i = scope.rank(); i < sends; i += scope.size()) round.send(step[i], 0, 0);
    step += sends;
    OXSHMEM_NO_UNROLL
    for (u32 i = scope.rank(); i < receives; i += scope.size()) round.receive(step[i], 0);
    step += receives;
    if (orders) port::acquire();
    scope.sync();
    if (orders && left > 1) port::release();
  }
}

// Waits for every member. If they `publish`, each then sees what the others stored before. All threads
// run `meanwhile` once this PE has said that it is here.
template <class Scope, class F>
OXSHMEM_INLINE void meet(const Context &ctx, const Team &team, Call call, bool publish, Scope scope, F meanwhile) {
  bool orders = publish && scope.rank() < u32(team.size_), flat = __builtin_expect(!team.levels_, 1);
  Round<Scope> round(ctx, team, call, scope, orders);
  if (flat)
    round.for_others([&](u32 member) { round.send(member, 0, 0); });
  else
    climb(round, team.levels_, orders, scope);
  meanwhile();
  if (flat) round.for_others([&](u32 member) { round.receive(member, 0); });
  if (orders) port::acquire();
  round.end();
}
template <class Scope>
OXSHMEM_INLINE void meet(const Context &ctx, const Team &team, Call call, bool publish, Scope scope) {
  meet(ctx, team, call, publish, scope, [] {});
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
  if (ctx.remote_) quiet(ctx, together(scope));
}

// The size of one part for each member, or one too large for any heap if that overflows.
OXSHMEM_INLINE size_t for_all(const Team &team, size_t bytes) {
  return bytes >> offset_bits ? ~size_t(0) : bytes * u32(team.size_);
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
