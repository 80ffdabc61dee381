// Transfers and collectives on rectangles of strided arrays. Counts and strides are in elements.
#ifndef OXSHMEM_TILE_HPP
#define OXSHMEM_TILE_HPP

#include "sync.hpp"

namespace oxshmem {

/// Where a rectangle lies: element `(i, j)` is `first[i * row_stride + j * column_stride]`.
template <class T> struct Tile {
  T *first;
  i64 row_stride, column_stride;

  OXSHMEM_INLINE T *at(size_t i, size_t j) const { return first + i64(i) * row_stride + i64(j) * column_stride; }
};

/// The size of a rectangle.
struct Extent { size_t rows, columns; };

namespace detail {

// Moves whole rows or whole columns where both sides have them contiguous, and otherwise single elements.
template <u32 How, class T, class Scope>
OXSHMEM_INLINE void move_tile(const Context &ctx, Tile<T> remote, Tile<T> local, Extent extent, int pe, Scope scope) {
  if (remote.row_stride == 1 && local.row_stride == 1) {
    remote = {remote.first, remote.column_stride, 1}, local = {local.first, local.column_stride, 1};
    extent = {extent.columns, extent.rows};
  }
  size_t block = remote.column_stride == 1 && local.column_stride == 1 ? extent.columns : 1;
  OXSHMEM_NO_UNROLL
  for (size_t column = 0; column < extent.columns; column += block)
    strided<How>(ctx, remote.at(0, column), local.at(0, column), remote.row_stride, local.row_stride, block, extent.rows,
                 pe, scope);
}

OXSHMEM_INLINE void require_root(const Context &ctx, const Team &team, Call call, int root) {
  if (u32(root) >= u32(team.size_)) refuse(ctx.state_, ctx.ring_, call, Refusal::Root, root, team.size_, 0);
}

} // namespace detail

/// Copies a rectangle to `dest` on `pe`. On return, `source` may be reused.
template <class T, class Scope = Thread>
OXSHMEM_INLINE void put_tile(const Context &ctx, Tile<T> dest, Tile<T> source, Extent extent, int pe, Scope scope = {}) {
  detail::move_tile<detail::blocking_put>(ctx, dest, source, extent, pe, scope);
}

/// Copies a rectangle from `source` on `pe`.
template <class T, class Scope = Thread>
OXSHMEM_INLINE void get_tile(const Context &ctx, Tile<T> dest, Tile<T> source, Extent extent, int pe, Scope scope = {}) {
  detail::move_tile<detail::blocking_get>(ctx, source, dest, extent, pe, scope);
}

/// Copies the rectangle `source` of the team's PE `root` to `dest` on every other member.
template <class T, class Scope = Thread>
OXSHMEM_INLINE void broadcast_tile(const Context &ctx, const Team &team, Tile<T> dest, Tile<T> source, Extent extent,
                                   int root, Scope scope = {}) {
  using namespace detail;
  sync_team(ctx, team, Call::Broadcast, true, scope);
  require_root(ctx, team, Call::Broadcast, root);
  if (root != team.rank_) get_tile(ctx, dest, source, extent, team.world_pe(root), scope);
  sync_team(ctx, team, Call::Broadcast, true, scope);
}

/// Stacks every member's rectangle `source` in `dest`, each below the last, in the team's order.
template <class T, class Scope = Thread>
OXSHMEM_INLINE void fcollect_tile(const Context &ctx, const Team &team, Tile<T> dest, Tile<T> source, Extent extent,
                                  Scope scope = {}) {
  using namespace detail;
  sync_team(ctx, team, Call::Collect, true, scope);
  OXSHMEM_NO_UNROLL
  for (u32 step = 1; step <= u32(team.size_); ++step) {
    u32 member = after_me(team, step);
    Tile<T> part{dest.at(member * extent.rows, 0), dest.row_stride, dest.column_stride};
    get_tile(ctx, part, source, extent, team.world_pe(member), scope);
  }
  sync_team(ctx, team, Call::Collect, true, scope);
}

/// Combines every member's rectangle `source`, in the team's order, in `dest` on the team's PE `root` alone.
template <class T, class Op, class Scope = Thread>
OXSHMEM_INLINE void reduce_tile(const Context &ctx, const Team &team, Tile<T> dest, Tile<T> source, Extent extent, Op op,
                                int root, Scope scope = {}) {
  using namespace detail;
  sync_team(ctx, team, Call::Reduce, true, scope);
  require_root(ctx, team, Call::Reduce, root);
  OXSHMEM_NO_UNROLL
  for (size_t at = scope.rank(); root == team.rank_ && at < extent.rows * extent.columns; at += scope.size()) {
    size_t i = at / extent.columns, j = at % extent.columns;
    T result = g(ctx, source.at(i, j), team.world_pe(0));
    OXSHMEM_NO_UNROLL
    for (int member = 1; member < team.size_; ++member) result = op(result, g(ctx, source.at(i, j), team.world_pe(member)));
    *dest.at(i, j) = result;
  }
  sync_team(ctx, team, Call::Reduce, true, scope);
}

} // namespace oxshmem

#endif
