// Reductions and scans. Elements are combined in the team's order by every algorithm, so the result has
// the same bits on every member and in every run. `dest` and `source` are the same symmetric addresses
// on every member; on return `dest` is complete and `source` may be changed. They overlap only where a call
// says so; any other overlap ends the job.
#ifndef OXSHMEM_REDUCE_HPP
#define OXSHMEM_REDUCE_HPP

#include "gather.hpp"

namespace oxshmem {
namespace detail {

enum class Fold : u8 { Reduce, Scatter, Inclusive, Exclusive };

// A reduction or a scan that leaves `bytes` on each member.
struct Reduction {
  void *dest;
  const void *source;
  size_t bytes;
  Fold fold;

  OXSHMEM_INLINE bool scans() const { return fold == Fold::Inclusive || fold == Fold::Exclusive; }
  OXSHMEM_INLINE Call call() const {
    return scans() ? Call::Scan : fold == Fold::Reduce ? Call::Reduce : Call::ReduceScatter;
  }
  OXSHMEM_INLINE size_t read_at(u32 receiver) const { return fold == Fold::Scatter ? receiver * bytes : 0; }
  OXSHMEM_INLINE size_t source_bytes(const Team &team) const {
    return fold == Fold::Scatter ? for_all(team, bytes) : bytes;
  }
  OXSHMEM_INLINE Copies dests(const Context &ctx, bool reports) const {
    return {ctx, call(), dest, bytes, reports};
  }
  OXSHMEM_INLINE Copies sources(const Context &ctx, const Team &team, bool reports) const {
    return {ctx, call(), source, source_bytes(team), reports};
  }
};

// The reduction of one word over the members so far.
template <class Op> struct Total {
  u64 held;

  OXSHMEM_INLINE void add(Op op, u64 word, bool first) { held = first ? word : op(held, word); }
  OXSHMEM_INLINE u64 get(Op) const { return held; }
};

// Every member gets all the inputs, and combines them itself. One thread reads, combines and writes each
// word, so `dest` may be `source`.
template <class Op, class Scope>
OXSHMEM_INLINE void reduce_in_cells(const Context &ctx, const Team &team, Reduction job, Op op, Scope scope) {
  Round<Scope> round(ctx, team, job.call(), scope);
  u32 bytes = job.bytes, cells = bytes ? (bytes + 7) / 8 : 1, me = team.rank_, size = team.size_;
  u32 inputs = job.scans() ? me + (job.fold == Fold::Inclusive) : size;
  auto word_for = [&](u32 member, u32 cell) {
    const char *from = static_cast<const char *>(job.source) + job.read_at(member) + cell * 8;
    return bytes ? read_word<Op::align>(from, bytes - cell * 8) : 0;
  };
  // The first word is kept in a register, which saves most calls a second load.
  u64 first = scope.rank() < cells ? word_for(me, scope.rank()) : 0;
  auto own = [&](u32 cell) { return cell == scope.rank() ? first : word_for(me, cell); };
  if (__builtin_expect(team.levels_ && job.fold != Fold::Scatter, 0)) {
    port::outlined(forward_cells<Scope>)({round.saved(), static_cast<const char *>(job.source), bytes, -1}, scope);
  } else {
    OXSHMEM_NO_UNROLL
    for (u32 cell = scope.rank(); cell < cells; cell += scope.size()) {
      u64 word = own(cell);
      OXSHMEM_NO_UNROLL
      for (u32 step = 1; step < size; ++step) {
        u32 member = after_me(team, step);
        round.send(member, cell, job.fold == Fold::Scatter ? word_for(member, cell) : word);
      }
    }
  }
  OXSHMEM_NO_UNROLL
  for (u32 cell = scope.rank(); cell < cells; cell += scope.size()) {
    Total<Op> total{};
    total.add(op, op.identities(), true);
    OXSHMEM_NO_UNROLL
    for (u32 member = 0; member < size; ++member) {
      u64 word = member == me ? own(cell) : round.receive(member, cell);
      if (member < inputs) total.add(op, word, !member);
    }
    if (bytes) write_word<Op::align>(static_cast<char *>(job.dest) + cell * 8, bytes - cell * 8, total.get(op));
  }
  round.end();
}

// What a thread holds of one member's data: two aligned vectors `gap` bytes apart, or one word.
struct Vectors {
  u64 words[4];

  OXSHMEM_INLINE static Vectors read(const char *at, size_t gap) {
    Pair a = bit_cast<Pair>(*reinterpret_cast<const Vector *>(at));
    Pair b = bit_cast<Pair>(*reinterpret_cast<const Vector *>(at + gap));
    return {{a.low, a.high, b.low, b.high}};
  }
  OXSHMEM_INLINE void write(char *at, size_t gap) const {
    *reinterpret_cast<Vector *>(at) = bit_cast<Vector>(Pair{words[0], words[1]});
    *reinterpret_cast<Vector *>(at + gap) = bit_cast<Vector>(Pair{words[2], words[3]});
  }
};
template <size_t Align> struct Word {
  u64 words[1];

  OXSHMEM_INLINE static Word read(const char *at, size_t left) { return {{read_word<Align>(at, left)}}; }
  OXSHMEM_INLINE void write(char *at, size_t left) const { write_word<Align>(at, left, words[0]); }
};

// Combines `bytes` at `from(member)` of every member, and stores to each `to(member)` that is not null.
template <class Op, class From, class To, class Scope>
OXSHMEM_INLINE void fold_range(const Team &team, Fold fold, size_t bytes, bool aligned, From from, To to,
                               Op op, Scope scope) {
  auto column = [&](auto result, size_t at, size_t shape) {
    constexpr u32 words = sizeof result / 8;
    Total<Op> totals[words] = {};
    for (Total<Op> &total : totals) total.add(op, op.identities(), true);
    auto write = [&](char *dest) {
      OXSHMEM_UNROLL
      for (u32 i = 0; i < words; ++i) result.words[i] = totals[i].get(op);
      result.write(dest + at, shape);
    };
    OXSHMEM_NO_UNROLL
    for (u32 member = 0; member < u32(team.size_); ++member) {
      auto next = result.read(from(member) + at, shape);
      if (fold == Fold::Exclusive) write(to(member));
      OXSHMEM_UNROLL
      for (u32 i = 0; i < words; ++i) totals[i].add(op, next.words[i], !member);
      if (fold == Fold::Inclusive) write(to(member));
    }
    u32 receivers = fold == Fold::Reduce ? team.size_ : fold == Fold::Scatter;
    OXSHMEM_NO_UNROLL
    for (u32 step = 0; step < receivers; ++step)
      if (char *dest = to(after_me(team, step))) write(dest);
  };
  // Each 32 threads take a tile of two rows. After the last whole one, a thread's vectors are neighbours.
  constexpr size_t row = tile_lanes * sizeof(Vector), both = sizeof(Vectors);
  size_t columns = aligned ? bytes / both : 0;
  OXSHMEM_NO_UNROLL
  for (size_t i = scope.rank(); i < columns; i += scope.size()) {
    bool tiled = (i | (tile_lanes - 1)) < columns;
    column(Vectors{}, i * both - (tiled ? i % tile_lanes * sizeof(Vector) : 0), tiled ? row : sizeof(Vector));
  }
  OXSHMEM_NO_UNROLL
  for (size_t at = columns * both + scope.rank() * size_t(8); at < bytes; at += scope.size() * size_t(8))
    column(Word<Op::align>{}, at, bytes - at);
}

// The `bytes` at a symmetric `address` on each member, for those that pass through the team's staging area.
struct StagedPiece {
  Team team;
  State *state;
  u64 address;
  char *local; // the same for all; or null, and each member has its place in the staging area
  u32 ring, bytes;
  u32 members; // how many, from this PE on
};

// Starts the gets or puts of those that are not mapped.
template <class Scope> OXSHMEM_OUTLINE void move_staged(const StagedPiece &piece, u32 how, Scope scope) {
  const Team &team = piece.team;
  WaveGroup group(scope, how);
  port::keep_on_stack(group);
  OXSHMEM_NO_UNROLL
  for (u32 step = 0; step < piece.members; ++step) {
    u32 member = after_me(team, step);
    int pe = team.world_pe(member);
    u64 route = resolve(piece.state, piece.address, pe);
    char *local = piece.local ? piece.local : team.staging_ + member * team.piece_;
    if (route & Route::proxied)
      port::outlined(offload_transfer)(piece.state, piece.ring, route, pe, local, piece.bytes, group);
  }
}

// The part of a long reduction that lies between its two syncs. Each member combines one slice for all, and
// no other touches that slice. Copies that are not mapped pass through the team's staging area in pieces.
template <class Op, class Scope>
OXSHMEM_INLINE void reduce_slice(const Context &ctx, const Team &team, Reduction job, Copies dests,
                                 Copies sources, Op op, Scope scope) {
  size_t at = 0, end = job.bytes, skip = job.read_at(team.rank_);
  if (job.fold != Fold::Scatter) {
    // Slices are whole tiles, unless that would leave members idle.
    u32 unit = job.bytes >> 10 < u32(team.size_) ? 5 : 10;
    size_t slice = size_t(u32((job.bytes - 1) >> unit) / u32(team.size_) + 1) << unit;
    at = team.rank_ * slice, end = least(at + slice, end);
  }
  u32 me = team.rank_;
  bool aligned = (u64(dests.own) | u64(sources.own + skip)) % sizeof(Vector) == 0;
  bool stages = ctx.remote_ || dests.on_host(ctx) || sources.on_host(ctx);
  auto staged = [&](u32 member) { return port::global(team.staging_) + member * team.piece_; };
  auto reach = [&](Copies copies, u32 member, size_t offset, char *otherwise) {
    Route route = copies.on(ctx, team.world_pe(member));
    return route.mapped() ? route.pointer<char>() + offset : otherwise;
  };
  auto move_unmapped = [&](Copies copies, size_t offset, u32 bytes, u32 members, char *local, u32 how) {
    if (copies.address == no_address) return;
    StagedPiece piece{team, ctx.state_, copies.address + offset, local, ctx.ring_, bytes, members};
    port::outlined(move_staged<Scope>)(piece, how, scope);
  };
  OXSHMEM_NO_UNROLL
  for (size_t bytes; at < end; at += bytes) {
    bytes = stages ? least<size_t>(end - at, team.piece_) : end - at;
    if (stages) {
      move_unmapped(sources, skip + at, bytes, team.size_, nullptr, 0);
      quiet(ctx, scope);
    }
    auto from = [&](u32 member) { return reach(sources, member, skip + at, staged(member)); };
    auto to = [&](u32 member) {
      return reach(dests, member, at, job.scans() || member == me ? staged(member) : nullptr);
    };
    fold_range(team, job.fold, bytes, aligned, from, to, op, scope);
    if (!stages) break;
    scope.sync();
    u32 receivers = job.fold == Fold::Scatter ? 1 : team.size_;
    move_unmapped(dests, at, bytes, receivers, job.scans() ? nullptr : to(me), transfer_puts);
    // The next piece must not overwrite a staged result that is still being sent.
    if (job.scans() || dests.on_host(ctx) || at + bytes == end) quiet(ctx, scope);
  }
}

template <class Op, class Scope>
OXSHMEM_INLINE void reduce(const Context &ctx, const Team &team, Reduction job, Op op, Scope scope) {
  bool reports = scope.rank() == 0;
  Copies dests = job.dests(ctx, reports), sources = job.sources(ctx, team, reports);
  bool in_place = dests.own == sources.own + job.read_at(team.rank_);
  if (overlap(job.dest, job.bytes, job.source, job.source_bytes(team)) && !in_place)
    refuse_overlap(ctx, job.call(), job.dest, job.source);
  // In place, a reduce_scatter's `dest` differs between the members.
  u64 dest = in_place ? sources.address : dests.address;
  u64 form = typed_form(op.form() << 8 | u8(job.fold), op.type());
  compare_arguments(ctx, team, job.call(), {job.bytes, form, 0, dest, sources.address}, scope);
  if (fits_cells<Scope>(team, job.bytes) && !dests.on_host(ctx) && !sources.on_host(ctx))
    return reduce_in_cells(ctx, team, job, op, scope);
  bool orders = publishes(team, scope);
  Round<Scope> round(ctx, team, job.call(), scope, orders);
  await_members(round, team, orders, scope);
  scope.sync();
  reduce_slice(ctx, team, job, dests, sources, op, scope);
  orders &= job.fold != Fold::Scatter;
  round.next(orders);
  await_members(round, team, orders, scope);
  round.end();
}

} // namespace detail

#define OXSHMEM_REDUCTION(name, fold)                                                              \
  template <class T, class Op, class Scope = Thread>                                               \
  OXSHMEM_INLINE void name(const Context &ctx, const Team &team, T *dest, const T *source,         \
                           size_t count, Op op, Scope scope = {}) {                                \
    detail::reduce(ctx, team, {dest, source, detail::bytes_of<T>(count), detail::Fold::fold},      \
                   detail::Packed<T, Op>{op}, scope);                                              \
  }

/// Combines the members' `count` elements with `op`, such as `Sum{}`, and gives every member the result.
/// `dest` may be `source`.
OXSHMEM_REDUCTION(reduce, Reduce)

/// A `reduce` of `count` elements for each member, of which each gets only its own part. `dest` may be
/// that part of `source`.
OXSHMEM_REDUCTION(reduce_scatter, Scatter)

/// Gives each member the reduction over the members up to itself. `dest` may be `source`.
OXSHMEM_REDUCTION(inscan, Inclusive)

/// Gives each member the reduction over the members before it, and the first the identity of `op`
/// (zeros for a function of the caller). `dest` may be `source`.
OXSHMEM_REDUCTION(exscan, Exclusive)

#undef OXSHMEM_REDUCTION

} // namespace oxshmem

#endif
