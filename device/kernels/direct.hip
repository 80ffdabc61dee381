// Long collectives on symmetric buffers, which members read and write where they lie, between two syncs of the team.
// Every block waits for the first sync, and the last to finish makes the second. So no block waits for another to
// finish, and the members' grids may differ.
#include "node.hpp"

using namespace oxshmem;
using namespace oxshmem::detail;

namespace {

// Runs `work` on every block. If the call is `synced`, a kernel before this one has made the first sync. If the
// work `stores` to other members, they see that afterwards.
template <class Work>
OXSHMEM_INLINE void between_syncs(const Context &ctx, const Team &team, Call call, bool synced, bool stores, Work work) {
  Block block;
  bool orders = publishes(team, block);
  Round<Block> round(ctx, team, call, block, JoinedRound{*port::global(team.rounds_) - synced});
  if (!synced) {
    if (port::block_index(0) == 0) Round<Block>(ctx, team, call, block, orders).notify_all();
    round.await_all();
    if (orders) port::acquire();
  }
  block.sync();
  work();
  bool last = block.once([&] {
    if (stores) port::release();
    if (port::fetch_add(finished_blocks(team), 1u) != port::grid_extent(0) - 1) return false;
    port::store(finished_blocks(team), 0u);
    if (stores) port::acquire();
    return true;
  });
  if (!last) return;
  round.next(orders && stores);
  round.notify_all(), round.await_all();
  if (orders && stores) port::acquire();
  round.end();
}

// Combines the bytes from `start` to `end` of every member's source.
template <class B>
OXSHMEM_INLINE void fold_slice(u32 size, u32 me, Fold fold, RuntimeOp op, char *const *dests, char *const *sources,
                               i64 start, i64 end) {
  using Part = detail::Part<B::plain>;
  u32 pitch = port::block_extent(0) * 16;
  OXSHMEM_NO_UNROLL
  for (i64 at = start + port::block_index(0) * B::rows * pitch + Block{}.rank() * 16; at < end;
       at += port::grid_extent(0) * B::rows * pitch) {
    auto write = [&](u32 member, u32 row, Vector value) { Part{dests[member], end}.write(at + row * pitch, value); };
    Partial<B::plain> results[B::rows];
    OXSHMEM_NO_UNROLL
    for (u32 first = 0; first < size; first += B::members) {
      B batch;
      batch.each(B::rows, size - first, [&](Vector &value, u32 row, u32 column) {
        value = Part{sources[first + column], end}.read(at + row * pitch);
      });
      if (!B::plain && fold == Fold::Exclusive)
        write(first, 0, first ? results[0].rounded(op) : bit_cast<Vector>(Pair{op.identity, op.identity}));
      OXSHMEM_UNROLL
      for (u32 row = 0; row < B::rows; ++row) results[row].add(op, batch.values[row], size - first, !first);
      if (!B::plain && fold == Fold::Inclusive) write(first, 0, results[0].rounded(op));
    }
    OXSHMEM_UNROLL
    for (u32 row = 0; row < B::rows; ++row) {
      Vector value = results[row].rounded(op);
      if (fold == Fold::Scatter) write(me, row, value);
      if (fold != Fold::Reduce) continue;
      OXSHMEM_NO_UNROLL
      for (u32 member = me + 1; member <= me + size; ++member) write(member < size ? member : member - size, row, value);
    }
  }
}

// Each member combines one slice for all, and no other touches that slice.
template <class B>
OXSHMEM_INLINE void fold(const Context &ctx, const Team &team, const Reduction &job, RuntimeOp op, bool synced, u32 size) {
  __shared__ char *dests[most_members], *sources[most_members];
  bool scatters = job.fold == Fold::Scatter;
  const char *source = static_cast<const char *>(job.source) + job.read_at(team.rank_);
  OXSHMEM_NO_UNROLL
  for (u32 member = Block{}.rank(); member < size; member += port::block_extent(0)) {
    sources[member] = copy_of(ctx, team, member, job.call(), source, job.bytes);
    dests[member] = scatters ? static_cast<char *>(job.dest) : copy_of(ctx, team, member, job.call(), job.dest, job.bytes);
  }
  i64 slice = i64(u32((job.bytes - 1) >> 10) / size + 1) << 10, start = scatters ? 0 : team.rank_ * slice;
  i64 end = scatters ? job.bytes : least<i64>(start + slice, job.bytes);
  between_syncs(ctx, team, job.call(), synced, !scatters,
                [&] { fold_slice<B>(size, team.rank_, job.fold, op, dests, sources, start, end); });
}

} // namespace

// Parts have at least 64 bytes. Waves take the parts in turn, so that all links carry data at once.
extern "C" __global__ void __launch_bounds__(1024)
oxshmem_direct_gather(Context ctx, Team team, Gather job, bool synced) {
  __shared__ char *sources[most_members];
  OXSHMEM_NO_UNROLL
  for (u32 member = Block{}.rank(); member < u32(team.size_); member += port::block_extent(0))
    sources[member] = copy_of(ctx, team, member, job.call, job.source, job.source_bytes(team));
  between_syncs(ctx, team, job.call, synced, false, [&] {
    bool one = job.call == Call::Broadcast;
    u32 parts = one ? 1 : team.size_ - (job.call == Call::CollectInPlace);
    u32 rank = Grid{}.rank(), tile = rank / tile_lanes, tiles = Grid{}.size() / tile_lanes;
    OXSHMEM_NO_UNROLL
    for (u32 part = parts ? tile % parts : 0; part < parts; part += tiles) {
      u32 member = one ? job.root : after_me(team, part + 1), sharers = (tiles - 1 - tile % parts) / parts + 1;
      char *to = port::global(static_cast<char *>(job.dest)) + job.write_at(member);
      const char *from = port::global(sources[member]) + job.read_at(member, team.rank_);
      if (to != from)
        copy_vectors<4, tile_lanes>(to, from, job.bytes, tile / parts * tile_lanes + rank % tile_lanes, sharers * tile_lanes);
    }
  });
}

extern "C" __global__ void __launch_bounds__(1024)
oxshmem_direct_fold(Context ctx, Team team, Reduction job, RuntimeOp op, bool synced) {
  fold<Batch<1, 1>>(ctx, team, job, op, synced, team.size_);
}

extern "C" __global__ void __launch_bounds__(1024)
oxshmem_direct_fold_two(Context ctx, Team team, Reduction job, RuntimeOp op, bool synced) {
  fold<Batch<2, 2>>(ctx, team, job, op, synced, 2);
}

extern "C" __global__ void __launch_bounds__(1024)
oxshmem_direct_fold_many(Context ctx, Team team, Reduction job, RuntimeOp op, bool synced) {
  fold<Batch<4, 1>>(ctx, team, job, op, synced, team.size_);
}
