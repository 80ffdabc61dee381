// Long collectives on symmetric buffers, which members read and write where they lie, between two rounds of the team.
// In the first, one block says that this PE has come, and every block waits for the members. In the second, every block
// says that it has finished, and one waits for those of the members. So the blocks need not all be resident.
#include "node.hpp"

using namespace oxshmem;
using namespace oxshmem::detail;

namespace {

// As in `src/gpu/queue/mapped.rs`.
struct Start {
  u64 signature;
  bool synced; // whether a kernel before this one has made the first round
};

// Runs `work` on every block, of which all members have as many, and no more than cells. If it `stores` to other
// members, they see that afterwards. `meanwhile(round)` is for work that needs no other member, while a round is under way.
template <class Work, class Meanwhile>
OXSHMEM_INLINE void between_rounds(const Context &ctx, const Team &team, Call call, Start start, bool stores, Work work,
                                   Meanwhile meanwhile) {
  Block block;
  u32 index = port::block_index(0), blocks = port::grid_extent(0), ticket = 0;
  bool orders = publishes(team, block);
  u64 number = *port::global(team.rounds_) - start.synced;
  Round<Block> first(ctx, team, call, block, JoinedRound{number});
  if (!start.synced && index == 0)
    announce(Round<Block>(ctx, team, call, block, orders && kernels_need_release), start.signature);
  meanwhile(0);
  if (!start.synced) {
    await_signatures(ctx, team, first, call, start.signature);
    if (orders) port::acquire();
  }
  block.sync();
  if (block.rank() == 0) ticket = port::fetch_add(started_blocks(team), 1u);
  work();
  // The last to have started can end the rounds, since no other block still needs the first or its number.
  bool ends = block.once([&] { return ticket == blocks - 1; });
  if (ends) first.next(false);
  Round<Block> second(ctx, team, call, block, JoinedRound{number + 1});
  if (orders && stores) port::release();
  second.for_others([&](u32 member) { second.send(member, index, 0); });
  meanwhile(1);
  if (!ends) return;
  OXSHMEM_NO_UNROLL
  for (u32 i = blocks + block.rank(); i < team.size_ * blocks; i += block.size())
    second.receive(after_me(team, i / blocks), i % blocks);
  if (stores) port::acquire();
  if (block.rank() == 0) port::store(started_blocks(team), 0u);
  second.end();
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
OXSHMEM_INLINE void fold(const Context &ctx, const Team &team, const Reduction &job, RuntimeOp op, Start start, u32 size) {
  __shared__ char *dests[most_members], *sources[most_members];
  bool scatters = job.fold == Fold::Scatter;
  const char *source = static_cast<const char *>(job.source) + job.read_at(team.rank_);
  OXSHMEM_NO_UNROLL
  for (u32 member = Block{}.rank(); member < size; member += port::block_extent(0)) {
    sources[member] = copy_of(ctx, team, member, job.call(), source, job.bytes);
    dests[member] = scatters ? static_cast<char *>(job.dest) : copy_of(ctx, team, member, job.call(), job.dest, job.bytes);
  }
  i64 slice = i64(u32((job.bytes - 1) >> 10) / size + 1) << 10, first = scatters ? 0 : team.rank_ * slice;
  i64 end = scatters ? job.bytes : least<i64>(first + slice, job.bytes);
  between_rounds(ctx, team, job.call(), start, !scatters,
                [&] { fold_slice<B>(size, team.rank_, job.fold, op, dests, sources, first, end); }, [](u32) {});
}

// A wave's unit of copying: four vectors for each lane.
constexpr u32 tile_bytes = wave_size * 4 * sizeof(Vector);

// One part of a gather, in tiles.
struct Tiles {
  char *to, *from;

  OXSHMEM_INLINE void copy(u32 tile, i64 bytes) const {
    i64 at = tile * i64(tile_bytes) + port::lane() * sizeof(Vector);
    Batch<1, 4> batch;
    batch.each(4, 1, [&](Vector &value, u32 row, u32) { value = Part<true>{from, bytes}.read(at + row * tile_bytes / 4); });
    batch.each(4, 1, [&](Vector &value, u32 row, u32) { Part<true>{to, bytes}.write(at + row * tile_bytes / 4, value); });
  }
};

// Fills in each part that this PE copies, with its own last, and gives their number.
OXSHMEM_INLINE u32 find_parts(Tiles *parts, const Context &ctx, const Team &team, const Gather &job) {
  bool one = job.call == Call::Broadcast, in_place = job.dest == job.source;
  u32 count = one ? !(in_place && job.root == team.rank_) : team.size_ - in_place;
  OXSHMEM_NO_UNROLL
  for (u32 part = Block{}.rank(); part < count; part += port::block_extent(0)) {
    u32 member = one ? job.root : after_me(team, part + 1);
    parts[part] = {static_cast<char *>(job.dest) + job.write_at(member),
                   copy_of(ctx, team, member, job.call, job.source, job.source_bytes(team)) + job.read_at(member, team.rank_)};
  }
  Block{}.sync();
  return count;
}

} // namespace

// In both gathers waves take the parts in turn, so that all links carry data at once. Here parts have any alignment, and
// at least 64 bytes.
extern "C" __global__ void OXSHMEM_THREADS(1024)
oxshmem_direct_gather(Context ctx, Team team, Gather job, Start start) {
  __shared__ Tiles parts[most_members];
  u32 count = find_parts(parts, ctx, team, job);
  auto work = [&] {
    u32 rank = Grid{}.rank(), group = rank / tile_lanes, groups = Grid{}.size() / tile_lanes;
    OXSHMEM_NO_UNROLL
    for (u32 part = count ? group % count : 0; part < count; part += groups)
      copy_vectors<4, tile_lanes>(port::global(parts[part].to), port::global(parts[part].from), job.bytes,
                                  group / count * tile_lanes + rank % tile_lanes,
                                  ((groups - 1 - group % count) / count + 1) * tile_lanes);
  };
  between_rounds(ctx, team, job.call, start, false, work, [](u32) {});
}

// Each wave copies one tile of this PE's own part during each round.
extern "C" __global__ void OXSHMEM_THREADS(1024)
oxshmem_direct_gather_plain(Context ctx, Team team, Gather job, Start start) {
  __shared__ Tiles parts[most_members];
  u32 count = find_parts(parts, ctx, team, job), tiles = (job.bytes - 1) / tile_bytes + 1;
  u32 wave = u32(Grid{}.rank()) / wave_size, waves = u32(Grid{}.size()) / wave_size;
  bool has_own = job.call != Call::Broadcast && count == u32(team.size_);
  u32 shared = has_own ? tiles - least(tiles, 2 * waves) : tiles;
  auto work = [&] {
    u32 of_all = shared * count;
    OXSHMEM_NO_UNROLL
    for (u32 i = wave; i < of_all + (tiles - shared) * (count - 1); i += waves) {
      u32 among = i < of_all ? count : count - 1, index = i < of_all ? i : i - of_all;
      parts[index % among].copy(index / among + (i < of_all ? 0 : shared), job.bytes);
    }
  };
  between_rounds(ctx, team, job.call, start, false, work, [&](u32 round) {
    if (has_own) parts[count - 1].copy(shared + round * waves + wave, job.bytes);
  });
}

extern "C" __global__ void OXSHMEM_THREADS(1024)
oxshmem_direct_fold(Context ctx, Team team, Reduction job, RuntimeOp op, Start start) {
  fold<Batch<1, 1>>(ctx, team, job, op, start, team.size_);
}

extern "C" __global__ void OXSHMEM_THREADS(1024)
oxshmem_direct_fold_two(Context ctx, Team team, Reduction job, RuntimeOp op, Start start) {
  fold<Batch<2, 2>>(ctx, team, job, op, start, 2);
}

extern "C" __global__ void OXSHMEM_THREADS(1024)
oxshmem_direct_fold_many(Context ctx, Team team, Reduction job, RuntimeOp op, Start start) {
  fold<Batch<4, 1>>(ctx, team, job, op, start, team.size_);
}
