// Collectives that move data. `dest` and `source` are the same addresses of the GPU heap on every
// member, and do not overlap. Each member fills its own `dest`, so nobody need be ready beforehand; on
// return `dest` is complete and `source` may be changed.
#ifndef OXSHMEM_GATHER_HPP
#define OXSHMEM_GATHER_HPP

#include "team.hpp"

namespace oxshmem {
namespace detail {

// Starts reading `bytes` at `from` on `pe`. `settle` completes it.
template <size_t Align, class Scope>
OXSHMEM_INLINE void fetch(const Context &ctx, char *to, Route from, size_t bytes, int pe, Scope scope) {
  if (!bytes || from.bits == u64(to)) return;
  if (from.mapped())
    copy<Align>(to, from.pointer<char>(), bytes, scope);
  else
    offload<0>(ctx, from, to, bytes, pe, scope);
}

// A broadcast, an fcollect or an alltoall: parts of `bytes` each.
struct Gather {
  void *dest;
  const void *source;
  size_t bytes;
  int root;
  Call call;

  OXSHMEM_INLINE bool gives(u32 member) const { return call != Call::Broadcast || member == u32(root); }
  OXSHMEM_INLINE size_t read_at(u32 receiver) const { return call == Call::Alltoall ? receiver * bytes : 0; }
  OXSHMEM_INLINE size_t write_at(u32 giver) const { return call == Call::Broadcast ? 0 : giver * bytes; }

  // Checks the arguments, and gives the sources.
  OXSHMEM_INLINE Copies sources(const Context &ctx, const Team &team, bool reports) const {
    if (call == Call::Broadcast && u32(root) >= u32(team.size_) && team.size_ > 0)
      port::far(refuse)(ctx.state_, ctx.ring_, call, Refusal::Root, root, team.size_);
    Copies(ctx, call, dest, call == Call::Broadcast ? bytes : for_all(team, bytes), reports);
    return {ctx, call, source, call == Call::Alltoall ? for_all(team, bytes) : bytes, reports};
  }
};

template <size_t Align, class Scope>
OXSHMEM_INLINE void gather_in_cells(const Context &ctx, const Team &team, Gather job, Scope scope) {
  Round<Scope> round(ctx, team, job.call, scope);
  u32 bytes = job.bytes, cells = bytes ? (bytes + 7) / 8 : 1, me = team.rank_;
  auto each = [&](auto f) {
    OXSHMEM_NO_UNROLL
    for (u32 i = scope.rank(); i < cells * team.size_; i += scope.size()) f(i / cells, i % cells);
  };
  auto put_away = [&](u32 giver, u32 cell, u64 word) {
    char *to = static_cast<char *>(job.dest) + job.write_at(giver) + cell * 8;
    if (bytes && job.gives(giver)) write_word<Align>(to, bytes - cell * 8, word);
  };
  each([&](u32 member, u32 cell) {
    const char *from = static_cast<const char *>(job.source) + job.read_at(member) + cell * 8;
    u64 word = bytes && job.gives(me) ? read_word<Align>(from, bytes - cell * 8) : 0;
    if (member == me)
      put_away(me, cell, word);
    else if (cell == 0 || job.gives(me))
      round.send(member, cell, word);
  });
  each([&](u32 member, u32 cell) {
    if (member != me && (cell == 0 || job.gives(member))) put_away(member, cell, round.receive(member, cell));
  });
  round.end();
}

// The part of a long gather that lies between its two meetings.
template <size_t Align, class Scope>
OXSHMEM_INLINE void gather_copies(const Context &ctx, const Team &team, Gather job, Copies sources,
                                  Scope scope) {
  OXSHMEM_NO_UNROLL
  for (u32 step = 0; step < u32(team.size_); ++step) {
    u32 member = after_me(team, step);
    if (!job.gives(member)) continue;
    int pe = team.world_pe(member);
    char *to = static_cast<char *>(job.dest) + job.write_at(member);
    fetch<Align>(ctx, to, sources.on(ctx, pe).after(job.read_at(team.rank_)), job.bytes, pe, scope);
  }
  settle(ctx, scope);
}

template <size_t Align, class Scope>
OXSHMEM_INLINE void gather(const Context &ctx, const Team &team, Gather job, Scope scope) {
  Copies sources = job.sources(ctx, team, scope.rank() == 0);
  if (fits_cells<Scope>(team, job.bytes)) return gather_in_cells<Align>(ctx, team, job, scope);
  meet(ctx, team, job.call, true, scope);
  gather_copies<Align>(ctx, team, job, sources, scope);
  meet(ctx, team, job.call, false, scope);
}

// A gather whose parts differ: `part(member)`, called in rising order by every thread, gives the start
// and the count of what that member is to read here. Gives how many elements came.
template <class T, class Part, class Scope>
OXSHMEM_INLINE size_t gather_parts(const Context &ctx, const Team &team, Call call, T *dest, size_t room,
                                   size_t *counts, const T *source, Part part, Scope scope) {
  Round<Scope> round(ctx, team, call, scope);
  u32 me = team.rank_, size = team.size_;
  Pair own = {};
  if (scope.rank() < size) port::release();
  OXSHMEM_NO_UNROLL
  for (u32 member = 0; member < size; ++member) {
    Pair its = part(member);
    if (member == me)
      own = its;
    else if (member % scope.size() == scope.rank())
      round.send(member, 0, its.low), round.send(member, 1, its.high);
  }
  round.for_others([&](u32 member) { round.receive(member, 0), round.receive(member, 1); });
  if (scope.rank() < size) port::acquire();
  round.end();
  size_t total = 0;
  OXSHMEM_NO_UNROLL
  for (u32 member = 0; member < size; ++member) {
    size_t start = member == me ? own.low : round.receive(member, 0);
    size_t count = member == me ? own.high : round.receive(member, 1), bytes = bytes_of<T>(count);
    if (count > room - total)
      port::far(refuse)(ctx.state_, ctx.ring_, call, Refusal::TooShort, total + count, room);
    int pe = team.world_pe(member);
    Copies to(ctx, call, dest + total, bytes, scope.rank() == 0);
    Copies from(ctx, call, source + start, bytes, scope.rank() == 0);
    fetch<align_of<T>>(ctx, to.own, from.on(ctx, pe), bytes, pe, scope);
    if (counts && scope.rank() == 0) counts[member] = count;
    total += count;
  }
  settle(ctx, scope);
  meet(ctx, team, call, false, scope);
  return total;
}

} // namespace detail

/// Copies `count` elements from `source` on the team's PE `root` to `dest` on every member, the root
/// too. `dest` may be `source`.
template <class T, class Scope = Thread>
OXSHMEM_INLINE void broadcast(const Context &ctx, const Team &team, T *dest, const T *source,
                              size_t count, int root, Scope scope = {}) {
  using namespace detail;
  gather<align_of<T>>(ctx, team, {dest, source, bytes_of<T>(count), root, Call::Broadcast}, scope);
}

/// Joins every member's `count` elements in `dest`, in the team's order.
template <class T, class Scope = Thread>
OXSHMEM_INLINE void fcollect(const Context &ctx, const Team &team, T *dest, const T *source,
                             size_t count, Scope scope = {}) {
  using namespace detail;
  gather<align_of<T>>(ctx, team, {dest, source, bytes_of<T>(count), 0, Call::Collect}, scope);
}

/// An `fcollect` in which each member has its own `count`. `dest` has `room` elements. Gives the total.
template <class T, class Scope = Thread>
OXSHMEM_INLINE size_t collect(const Context &ctx, const Team &team, T *dest, size_t room,
                              const T *source, size_t count, Scope scope = {}) {
  using namespace detail;
  auto part = [&](u32) { return Pair{0, count}; };
  return gather_parts(ctx, team, Call::Collect, dest, room, nullptr, source, part, scope);
}

/// Part `j` of member `i`'s `source` becomes part `i` of member `j`'s `dest`. Each has `count` elements.
template <class T, class Scope = Thread>
OXSHMEM_INLINE void alltoall(const Context &ctx, const Team &team, T *dest, const T *source,
                             size_t count, Scope scope = {}) {
  using namespace detail;
  gather<align_of<T>>(ctx, team, {dest, source, bytes_of<T>(count), 0, Call::Alltoall}, scope);
}

/// An `alltoall` whose elements lie the given strides apart. The gaps are untouched.
template <class T, class Scope = Thread>
OXSHMEM_INLINE void alltoalls(const Context &ctx, const Team &team, T *dest, const T *source,
                              i64 dest_stride, i64 source_stride, size_t count, Scope scope = {}) {
  using namespace detail;
  meet(ctx, team, Call::Alltoall, true, scope);
  OXSHMEM_NO_UNROLL
  for (u32 step = 0; step < u32(team.size_); ++step) {
    u32 member = after_me(team, step);
    T *to = dest + i64(member * count) * dest_stride;
    const T *from = source + i64(team.rank_ * count) * source_stride;
    if (count) Copies(ctx, Call::Alltoall, to + i64(count - 1) * dest_stride, sizeof(T), scope.rank() == 0);
    iget(ctx, to, from, dest_stride, source_stride, count, team.world_pe(member), scope);
  }
  meet(ctx, team, Call::Alltoall, false, scope);
}

/// An `alltoall` in which member `j` is given `counts[j]` elements. The parts are packed in the team's
/// order on both sides. `dest` has `room` elements; `received`, unless null, gets the count from each
/// member, and is not `counts`. Gives their total.
template <class T, class Scope = Thread>
OXSHMEM_INLINE size_t alltoallv(const Context &ctx, const Team &team, T *dest, size_t room,
                                size_t *received, const T *source, const size_t *counts,
                                Scope scope = {}) {
  using namespace detail;
  size_t end = 0;
  auto part = [&](u32 member) {
    size_t start = end;
    end += counts[member];
    return Pair{start, end - start};
  };
  return gather_parts(ctx, team, Call::Alltoall, dest, room, received, source, part, scope);
}

} // namespace oxshmem

#endif
