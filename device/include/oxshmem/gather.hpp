// Collectives that move data. `dest` and `source` are the same symmetric addresses on every member. They
// overlap only where a call says that it works in place; any other overlap ends the job. Each member fills
// its own `dest`, so nobody need be ready beforehand; on return `dest` is complete and `source` may be changed.
#ifndef OXSHMEM_GATHER_HPP
#define OXSHMEM_GATHER_HPP

#include "operators.hpp"
#include "sync.hpp"

namespace oxshmem {
namespace detail {

OXSHMEM_INLINE void refuse_overlap(const Context &ctx, Call call, const void *dest, const void *source) {
  refuse(ctx.state_, ctx.ring_, call, Refusal::Overlap, u64(dest) - u64(source), 0, 0);
}

// Copies to this PE's host heap, by way of the team's staging area unless `from` is mapped.
template <class Scope>
OXSHMEM_INLINE void copy_to_host_heap(const Context &ctx, const Team &team, Route to, Route from, size_t bytes, int pe,
                                      Scope scope) {
  OXSHMEM_NO_UNROLL
  for (size_t at = 0, piece; at < bytes; at += piece) {
    piece = least<size_t>(bytes - at, team.piece_ * u32(team.size_));
    char *held = from.mapped() ? from.pointer<char>() + at : team.staging_;
    if (!from.mapped()) offload<blocking_get>(ctx, from.after(at), held, piece, pe, scope);
    scope.sync();
    offload<blocking_put>(ctx, to.after(at), held, piece, ctx.pe_, scope);
    scope.sync();
  }
}

// Starts reading `bytes` at `from` on `pe` into this PE's `to`. `quiet_proxy` completes it.
template <size_t Align, class Scope>
OXSHMEM_INLINE void read_part(const Context &ctx, const Team &team, Route to, Route from, size_t bytes, int pe,
                              Scope scope) {
  if (!bytes || (from.bits == to.bits && pe == ctx.pe_)) return;
  if (from.mapped() && to.mapped())
    copy<Align>(ctx, to.pointer<char>(), from.pointer<char>(), bytes, scope);
  else if (to.mapped())
    offload<0>(ctx, from, to.pointer<char>(), bytes, pe, scope);
  else
    copy_to_host_heap(ctx, team, to, from, bytes, pe, scope);
}

// A broadcast, an fcollect or an alltoall: parts of `bytes` each. An fcollect in place has `dest` as its
// `source`, and a call of its own, so that members that differ in this are told so.
struct Gather {
  void *dest;
  const void *source;
  size_t bytes;
  int root;
  Call call;
  u8 type; // a `data_type`

  OXSHMEM_INLINE bool gives(u32 member) const { return call != Call::Broadcast || member == u32(root); }
  // Only parts that every member needs are worth passing on.
  OXSHMEM_INLINE bool by_levels(const Team &team) const {
    return __builtin_expect(team.levels_ && call != Call::Alltoall, 0);
  }
  OXSHMEM_INLINE size_t read_at(u32 giver, u32 receiver) const {
    return call == Call::Alltoall ? receiver * bytes : call == Call::CollectInPlace ? giver * bytes : 0;
  }
  OXSHMEM_INLINE size_t write_at(u32 giver) const { return call == Call::Broadcast ? 0 : giver * bytes; }

  OXSHMEM_INLINE size_t dest_bytes(const Team &team) const {
    return call == Call::Broadcast ? bytes : for_all(team, bytes);
  }
  OXSHMEM_INLINE size_t source_bytes(const Team &team) const {
    return call == Call::Alltoall || call == Call::CollectInPlace ? for_all(team, bytes) : bytes;
  }
  OXSHMEM_INLINE bool overwrites_source(const Team &team) const {
    bool in_place = dest == source && (call == Call::Broadcast || call == Call::CollectInPlace || team.size_ == 1);
    return overlap(dest, dest_bytes(team), source, source_bytes(team)) && !in_place;
  }
  OXSHMEM_INLINE Copies dests(const Context &ctx, const Team &team, bool reports) const {
    return {ctx, call, dest, dest_bytes(team), reports};
  }
  OXSHMEM_INLINE Copies sources(const Context &ctx, const Team &team, bool reports) const {
    return {ctx, call, source, source_bytes(team), reports};
  }
  // Whether the fast route holds the buffers and the cells of every PE. Checked mode has no fast route.
  OXSHMEM_INLINE bool is_direct(const Context &ctx, const Team &team) const {
    return ctx.fast_pes_ == u32(ctx.pes_) && team.size_ > 0 && !team.levels_ &&
           is_fast(ctx, dest, dest_bytes(team), ctx.pe_) && is_fast(ctx, source, source_bytes(team), ctx.pe_) &&
           is_fast(ctx, team.cells_, ctx.pe_);
  }
};

template <size_t Align, bool Direct, class Scope>
OXSHMEM_INLINE void gather_in_cells(const Context &ctx, const Team &team, Gather job, Scope scope) {
  Round<Scope, Direct> round(ctx, team, job.call, scope);
  u32 bytes = job.bytes, cells = bytes ? (bytes + 7) / 8 : 1, me = team.rank_;
  auto each = [&](auto f) {
    OXSHMEM_NO_UNROLL
    for (u32 i = scope.rank(); i < cells * team.size_; i += scope.size()) f(i / cells, i % cells);
  };
  auto store_word = [&](u32 giver, u32 cell, u64 word) {
    char *to = static_cast<char *>(job.dest) + job.write_at(giver) + cell * 8;
    if (bytes && job.gives(giver)) write_word<Align>(to, bytes - cell * 8, word);
  };
  auto word_for = [&](u32 member, u32 cell) {
    const char *from = static_cast<const char *>(job.source) + job.read_at(me, member) + cell * 8;
    return bytes && job.gives(me) ? read_word<Align>(from, bytes - cell * 8) : 0;
  };
  bool flat = Direct || !job.by_levels(team);
  if constexpr (!Direct)
    if (!flat) {
      const char *own = static_cast<const char *>(job.source) + job.read_at(me, me);
      int root = job.call == Call::Broadcast ? job.root : -1;
      port::outlined(forward_cells<Scope>)({round.saved(), own, bytes, root}, scope);
    }
  each([&](u32 member, u32 cell) {
    u64 word = flat || member == me ? word_for(member, cell) : 0;
    if (member == me)
      store_word(me, cell, word);
    else if (flat && (cell == 0 || job.gives(me)))
      round.send(member, cell, word);
  });
  each([&](u32 member, u32 cell) {
    if (member != me && ((flat && cell == 0) || job.gives(member)))
      store_word(member, cell, round.receive(member, cell));
  });
  round.end();
}

// The part of a long gather that lies between its two syncs.
template <size_t Align, class Scope>
OXSHMEM_INLINE void gather_copies(const Context &ctx, const Team &team, Gather job, Copies dests,
                                  Copies sources, Scope scope) {
  Route own = dests.on(ctx, ctx.pe_);
  OXSHMEM_NO_UNROLL
  for (u32 step = 1; step <= u32(team.size_); ++step) {
    u32 member = after_me(team, step);
    if (!job.gives(member)) continue;
    int pe = team.world_pe(member);
    Route from = sources.on(ctx, pe).after(job.read_at(member, team.rank_));
    read_part<Align>(ctx, team, own.after(job.write_at(member)), from, job.bytes, pe, scope);
  }
}

// The first sync and the reading of the other members' parts, by levels: each part is read from the member
// that forwards its cell. Both buffers are in the GPU heap.
template <size_t Align, class Scope>
OXSHMEM_INLINE void gather_by_levels(const Context &ctx, const Team &team, const Round<Scope> &round, Gather job,
                                     Copies dests, Copies sources, Scope scope) {
  run_steps(round.saved(), publishes(team, scope), scope, [&](Step step) {
    OXSHMEM_NO_UNROLL
    for (u32 i = step.first_new(); i < step.end_new(); ++i) {
      u32 member = team.levels_[i], holder = step.sender_of(member);
      if (!job.gives(member)) continue;
      int pe = team.world_pe(holder);
      size_t at = job.write_at(member);
      Route from = holder == member ? sources.on(ctx, pe).after(job.read_at(member, 0)) : dests.on(ctx, pe).after(at);
      read_part<Align>(ctx, team, Route{u64(dests.own + at), true}, from, job.bytes, pe, scope);
    }
    quiet(ctx, scope);
  });
}

// The same rounds as `gather`, for a job that `is_direct`. Without the other routes' values, its own fit in
// registers.
template <size_t Align, class Scope>
OXSHMEM_INLINE void gather_direct(const Context &ctx, const Team &team, Gather job, Scope scope) {
  if (fits_cells<Scope>(team, job.bytes)) return gather_in_cells<Align, true>(ctx, team, job, scope);
  Round<Scope, true> round(ctx, team, job.call, scope, publishes(team, scope));
  round.notify_all(), round.await_all();
  if (publishes(team, scope)) port::acquire();
  scope.sync();
  OXSHMEM_NO_UNROLL
  for (u32 step = 1; step <= u32(team.size_); ++step) {
    u32 member = after_me(team, step);
    // This PE's own part comes last and no other member needs it, so its copy overlaps the second sync.
    if (member == u32(team.rank_)) round.next(false), round.notify_all();
    char *to = port::global(static_cast<char *>(job.dest) + job.write_at(member));
    Route from = fast_route(ctx, job.source, team.world_pe(member)).after(job.read_at(member, team.rank_));
    if (job.gives(member) && from.bits != u64(to)) copy<Align>(ctx, to, from.pointer<char>(), job.bytes, scope);
  }
  round.await_all();
  round.end();
}

template <size_t Align, class Scope>
OXSHMEM_INLINE void gather(const Context &ctx, const Team &team, Gather job, Scope scope) {
  if (job.call == Call::Broadcast && u32(job.root) >= u32(team.size_) && team.size_ > 0)
    refuse(ctx.state_, ctx.ring_, job.call, Refusal::Root, job.root, team.size_, 0);
  bool overwrites = job.overwrites_source(team);
  if (__builtin_expect(job.is_direct(ctx, team) && !overwrites, 1)) return gather_direct<Align>(ctx, team, job, scope);
  bool reports = scope.rank() == 0;
  Copies dests = job.dests(ctx, team, reports), sources = job.sources(ctx, team, reports);
  if (overwrites) refuse_overlap(ctx, job.call, job.dest, job.source);
  u64 form = typed_form(0, job.type);
  compare_arguments(ctx, team, job.call, {job.bytes, form, u64(job.root), dests.address, sources.address}, scope);
  bool on_gpu = !dests.on_host(ctx) && !sources.on_host(ctx);
  if (fits_cells<Scope>(team, job.bytes) && on_gpu) return gather_in_cells<Align, false>(ctx, team, job, scope);
  Round<Scope> round(ctx, team, job.call, scope, publishes(team, scope));
  if (job.by_levels(team) && on_gpu) {
    gather_by_levels<Align>(ctx, team, round, job, dests, sources, scope);
    char *to = dests.own + job.write_at(team.rank_), *from = sources.own + job.read_at(team.rank_, 0);
    if (job.gives(team.rank_))
      read_part<Align>(ctx, team, {u64(to), true}, {u64(from), true}, job.bytes, ctx.pe_, scope);
  } else {
    await_members(round, team, publishes(team, scope), scope);
    scope.sync();
    gather_copies<Align>(ctx, team, job, dests, sources, scope);
    quiet_proxy(ctx, scope);
  }
  round.next(false);
  await_members(round, team, false, scope);
  round.end();
}

// A collect or an alltoallv. `dest` has `room` elements of `element` bytes, and `source` has `count`.
// A collect gives everyone all of them, and an alltoallv gives each member the next `counts[member]`.
struct Varying {
  void *dest;
  const void *source;
  size_t element, room, count;
  const size_t *counts;
  size_t *received;
  u8 type; // a `data_type`

  OXSHMEM_INLINE Call call() const { return counts ? Call::Alltoall : Call::Collect; }
};

// Gives how many elements came.
template <size_t Align, class Scope>
OXSHMEM_INLINE size_t gather_varying(const Context &ctx, const Team &team, Varying job, Scope scope) {
  Call call = job.call();
  compare_arguments(ctx, team, call, {0, typed_form(job.element << 8 | 1, job.type), 0, 0, 0}, scope);
  u32 me = team.rank_, size = team.size_;
  Round<Scope> round(ctx, team, call, scope, scope.rank() < size);
  // The start and the count of what a member is to read here. A collect has no start to send. It sends how
  // far `source` lies after `dest`, which shows the reader whether that is the part's own place.
  u64 source_at = u64(job.source) - u64(job.dest);
  Pair own = {}, its = {};
  OXSHMEM_NO_UNROLL
  for (u32 member = 0; member < size; ++member) {
    its = job.counts ? Pair{its.low + its.high, job.counts[member]} : Pair{0, job.count};
    if (its.high > job.count - its.low)
      refuse(ctx.state_, ctx.ring_, call, Refusal::ShortSource, its.low + its.high, job.count, 0);
    if (member == me)
      own = {job.counts ? its.low : source_at, its.high};
    else if (member % scope.size() == scope.rank())
      round.send(member, 0, job.counts ? its.low : source_at), round.send(member, 1, its.high);
  }
  size_t given = times(its.low + its.high, job.element);
  auto keep_received_from = [&](const void *at, size_t bytes) {
    if (job.received && bytes && overlap(job.received, size * sizeof(size_t), at, bytes))
      refuse(ctx.state_, ctx.ring_, call, Refusal::ReceivedOverlap, 0, 0, 0);
  };
  keep_received_from(job.source, given);
  round.for_others([&](u32 member) { round.receive(member, 0), round.receive(member, 1); });
  if (scope.rank() < size) port::acquire();
  round.end();
  size_t total = 0;
  bool were_in_place = false;
  OXSHMEM_NO_UNROLL
  for (u32 member = 0; member < size; ++member) {
    size_t start = member == me ? own.low : round.receive(member, 0);
    size_t count = member == me ? own.high : round.receive(member, 1), bytes = times(count, job.element);
    if (count > job.room - total)
      refuse(ctx.state_, ctx.ring_, call, Refusal::ShortDest, total + count, job.room, 0);
    int pe = team.world_pe(member);
    Copies to(ctx, call, static_cast<char *>(job.dest) + total * job.element, bytes, scope.rank() == 0);
    bool in_place = job.counts ? size == 1 && !source_at : start == total * job.element;
    const char *part = static_cast<const char *>(job.source) + (job.counts ? start * job.element : 0);
    Copies from(ctx, call, in_place ? to.own : part, bytes, scope.rank() == 0);
    if (bytes) {
      bool overwrites = given && overlap(to.own, bytes, job.source, given) && !(in_place && member == me);
      if (overwrites || (total && in_place != were_in_place)) refuse_overlap(ctx, call, job.dest, job.source);
      were_in_place = in_place;
    }
    keep_received_from(to.own, bytes);
    read_part<Align>(ctx, team, to.on(ctx, ctx.pe_), from.on(ctx, pe), bytes, pe, scope);
    if (job.received && scope.rank() == 0) job.received[member] = count;
    total += count;
  }
  quiet_proxy(ctx, scope);
  sync_team(ctx, team, call, false, scope);
  return total;
}

// An alltoall of `count` elements of `element` bytes for each member. The strides are in bytes.
struct Strided {
  char *dest;
  const char *source;
  size_t element, count;
  i64 dest_stride, source_stride;
  u8 type; // a `data_type`
};

// Each thread moves whole elements, in pieces of `Align` bytes.
template <size_t Align, class Scope>
OXSHMEM_INLINE void gather_strided(const Context &ctx, const Team &team, Strided job, Scope scope) {
  using Piece = typename Unsigned<Align>::type;
  constexpr Call call = Call::Alltoall;
  StridedBlocks elements{job.dest - job.source, job.dest_stride, job.source_stride, job.element,
                         job.count * u32(team.size_)};
  require_apart(ctx, call, elements, team.size_ == 1, scope);
  u64 form = typed_form(u64(job.source_stride) << 8 | 2, job.type);
  compare_arguments(ctx, team, call, {job.count * job.element, form, 0, 0, 0}, scope);
  sync_team(ctx, team, call, true, scope);
  OXSHMEM_NO_UNROLL
  for (size_t i = scope.rank(); i < job.count * u32(team.size_); i += scope.size()) {
    size_t member = i / job.count, mine = team.rank_ * job.count + i % job.count;
    int pe = team.world_pe(member);
    auto *to = reinterpret_cast<Piece *>(job.dest + i64(i) * job.dest_stride);
    auto *from = reinterpret_cast<const Piece *>(job.source + i64(mine) * job.source_stride);
    OXSHMEM_NO_UNROLL
    for (size_t at = 0; at < job.element / Align; ++at)
      put_word(ctx, to + at, get_word(ctx, from + at, pe, call), ctx.pe_, call);
  }
  sync_team(ctx, team, call, false, scope);
}

} // namespace detail

/// Copies `count` elements from `source` on the team's PE `root` to `dest` on every member, the root
/// too. `dest` may be `source`.
template <class T, class Scope = Thread>
OXSHMEM_INLINE void broadcast(const Context &ctx, const Team &team, T *dest, const T *source,
                              size_t count, int root, Scope scope = {}) {
  using namespace detail;
  gather<align_of<T>>(ctx, team, {dest, source, bytes_of<T>(count), root, Call::Broadcast, data_type<T>}, scope);
}

/// Joins every member's `count` elements in `dest`, in the team's order. In place, every member's `source`
/// is its own part of `dest`.
template <class T, class Scope = Thread>
OXSHMEM_INLINE void fcollect(const Context &ctx, const Team &team, T *dest, const T *source,
                             size_t count, Scope scope = {}) {
  using namespace detail;
  bool in_place = count && source == dest + team.rank_ * count;
  Call call = in_place ? Call::CollectInPlace : Call::Collect;
  gather<align_of<T>>(ctx, team, {dest, in_place ? dest : source, bytes_of<T>(count), 0, call, data_type<T>}, scope);
}

/// An `fcollect` in which each member has its own `count`. `dest` has `room` elements. Gives the total.
template <class T, class Scope = Thread>
OXSHMEM_INLINE size_t collect(const Context &ctx, const Team &team, T *dest, size_t room,
                              const T *source, size_t count, Scope scope = {}) {
  using namespace detail;
  Varying job{dest, source, sizeof(T), room, count, nullptr, nullptr, data_type<T>};
  return gather_varying<align_of<T>>(ctx, team, job, scope);
}

/// Part `j` of member `i`'s `source` becomes part `i` of member `j`'s `dest`. Each has `count` elements.
template <class T, class Scope = Thread>
OXSHMEM_INLINE void alltoall(const Context &ctx, const Team &team, T *dest, const T *source,
                             size_t count, Scope scope = {}) {
  using namespace detail;
  gather<align_of<T>>(ctx, team, {dest, source, bytes_of<T>(count), 0, Call::Alltoall, data_type<T>}, scope);
}

/// An `alltoall` whose elements lie the given strides apart. The gaps are untouched.
template <class T, class Scope = Thread>
OXSHMEM_INLINE void alltoalls(const Context &ctx, const Team &team, T *dest, const T *source,
                              i64 dest_stride, i64 source_stride, size_t count, Scope scope = {}) {
  using namespace detail;
  constexpr i64 size = sizeof(T);
  Strided job{reinterpret_cast<char *>(dest), reinterpret_cast<const char *>(source), sizeof(T), count,
              dest_stride * size, source_stride * size, data_type<T>};
  gather_strided<align_of<T>>(ctx, team, job, scope);
}

/// An `alltoall` in which member `j` is given `counts[j]` elements. The parts are packed in the team's
/// order on both sides. `dest` has `room` elements; `received`, unless null, gets the count from each
/// member, and lies outside both buffers. Gives their total.
template <class T, class Scope = Thread>
OXSHMEM_INLINE size_t alltoallv(const Context &ctx, const Team &team, T *dest, size_t room,
                                size_t *received, const T *source, const size_t *counts,
                                Scope scope = {}) {
  using namespace detail;
  Varying job{dest, source, sizeof(T), room, ~size_t(0), counts, received, data_type<T>};
  return gather_varying<align_of<T>>(ctx, team, job, scope);
}

} // namespace oxshmem

#endif
