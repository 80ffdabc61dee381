// Runs lists of collectives back to back. Each block has its own team, list and arena.
#include <oxshmem.hpp>

using namespace oxshmem;

// Their twins are in `collectives/model.rs`. Places and counts are in elements.
enum class Kind : u64 {
  Barrier, Broadcast, Fcollect, Alltoall, Reduce, ReduceScatter, Inscan, Exscan, Collect, Alltoalls,
  Alltoallv,
};
struct Case { Kind kind; u64 dest, source, count, root, dest_stride, source_stride; };

// How many elements member `from` gives to member `to` when counts vary.
OXSHMEM_INLINE size_t varying(Case c, u64 from, u64 to) { return c.count * ((from + 2 * to + c.root) % 4) / 3; }

template <class T, class Op, class Scope>
OXSHMEM_INLINE void run(Context ctx, const Team *teams, const Case *cases, u32 count, T *arena,
                        size_t arena_len, u32 *failure, Scope scope) {
  u32 block = Grid{}.block();
  Team team = teams[block];
  u64 me = team.my_pe(), pes = team.n_pes();
  if (!pes) return;
  ctx = ctx.context(block), arena += block * arena_len;
  for (u32 i = 0; i < count; ++i) {
    Case c = cases[block * count + i];
    T *dest = arena + c.dest, *source = arena + c.source;
    size_t counts[8], expected = 0, total = 0;
    __shared__ size_t received[8];
    switch (c.kind) {
    case Kind::Barrier: barrier(ctx, team, scope); break;
    case Kind::Broadcast: broadcast(ctx, team, dest, source, c.count, c.root, scope); break;
    case Kind::Fcollect: fcollect(ctx, team, dest, source, c.count, scope); break;
    case Kind::Alltoall: alltoall(ctx, team, dest, source, c.count, scope); break;
    case Kind::Reduce: reduce(ctx, team, dest, source, c.count, Op{}, scope); break;
    case Kind::ReduceScatter: reduce_scatter(ctx, team, dest, source, c.count, Op{}, scope); break;
    case Kind::Inscan: inscan(ctx, team, dest, source, c.count, Op{}, scope); break;
    case Kind::Exscan: exscan(ctx, team, dest, source, c.count, Op{}, scope); break;
    case Kind::Collect:
      for (u64 pe = 0; pe < pes; ++pe) expected += varying(c, pe, 0);
      total = collect(ctx, team, dest, expected, source, varying(c, me, 0), scope);
      break;
    case Kind::Alltoalls:
      alltoalls(ctx, team, dest, source, c.dest_stride, c.source_stride, c.count, scope);
      break;
    case Kind::Alltoallv:
      for (u64 pe = 0; pe < pes; ++pe) counts[pe] = varying(c, me, pe), expected += varying(c, pe, me);
      total = alltoallv(ctx, team, dest, expected, received, source, counts, scope);
      for (u64 pe = 0; pe < pes; ++pe)
        if (received[pe] != varying(c, pe, me)) *failure = __LINE__;
    }
    if (total != expected) *failure = __LINE__;
  }
}

#define LIST(T) Context ctx, const Team *teams, const Case *cases, u32 count, T *arena, size_t len, u32 *failure
#define PASSED ctx, teams, cases, count, arena, len, failure

extern "C" __global__ void __launch_bounds__(256) sum_f32_in_blocks(LIST(float)) {
  run<float, Sum>(PASSED, Block{});
}

// Two lanes in three take part.
extern "C" __global__ void __launch_bounds__(256) max_u8_in_waves(LIST(u8)) {
  bool member = Block{}.rank() % 3;
  Wave lanes = Wave{}.where(member);
  if (member) run<u8, Max>(PASSED, lanes);
}

extern "C" __global__ void __launch_bounds__(256) sum_f16_in_threads(LIST(f16)) {
  run<f16, Sum>(PASSED, Thread{});
}

// Each round puts to the next PE, and expects the previous PE's put after the barrier. Then the team's
// count of rounds jumps to each wipe, up to where the stamps of its first, long message come round again.
extern "C" __global__ void __launch_bounds__(256) barriers(Context ctx, u64 *words, u32 rounds, u32 *failure) {
  Block block;
  Team world = team_world(ctx);
  u64 me = world.my_pe(), pes = world.n_pes(), rank = block.rank(), size = block.size();
  u64 *sums = words + 2 * size, *inputs = sums + size, first = *world.rounds_;
  auto sum = [&](u64 value) {
    inputs[rank] = value + me;
    reduce(ctx, world, sums, inputs, size, Sum{}, block);
    if (sums[rank] != pes * value + pes * (pes - 1) / 2) *failure = __LINE__;
  };
  if (translate_pe(world, me, world) != int(me) || translate_pe(world, pes, world) != -1) *failure = __LINE__;
  sum(1);
  for (u64 round = 1; round <= rounds; ++round) {
    u64 *word = words + round % 2 * size + rank;
    p(ctx, word, round, (me + 1) % pes);
    barrier_all(ctx, block);
    if (*word != round) *failure = __LINE__;
  }
  for (u64 goal = detail::wipe_period; goal <= 2 * detail::wipe_period; goal *= 2) {
    detail::lead(block, [&] { *world.rounds_ = goal - 2 - *world.rounds_ % 2; });
    u64 end = goal + (goal == detail::wipe_period ? 2 : first);
    while (*world.rounds_ != end) sync_all(ctx, block);
  }
  // PE 0 is early, and would take what the others sent a cycle ago.
  for (u64 start = port::nanoseconds(); me && port::nanoseconds() - start < 2'000'000;) port::spin();
  sum(1000);
}

extern "C" __global__ void misuse(Context ctx, Team team, u64 *dest, u64 *source, size_t room, int root) {
  broadcast(ctx, team, dest, source, 4, root);
  collect(ctx, team, dest, room, source, 4);
}
