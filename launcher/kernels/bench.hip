// The kernels of `oxshmem bench --heap gpu`. They use the public calls only, so that the comparison with
// NVSHMEM can compile this same file.
#include "work.hpp"

extern "C" __global__ void fill(Context ctx, float *source, size_t count) {
  for (size_t i = Grid{}.rank(); i < count; i += Grid{}.size()) source[i] = number(ctx.my_pe(), i);
}

// `dest` should hold `parts` parts: that of PE `peer + i`, from byte `offset` of its source. With no
// parts, it should hold the sum of all sources.
extern "C" __global__ void verify(Context ctx, Team, Work work, u32 parts, size_t offset) {
  for (size_t at = Grid{}.rank(); at < work.bytes; at += Grid{}.size()) {
    auto expect = [&](u32 part, float value) {
      char byte = char(__builtin_bit_cast(u32, value) >> (offset + at) % 4 * 8);
      if (work.dest[part * work.bytes + at] != byte) work.result[1] = 1;
    };
    float sum = 0;
    for (int pe = 0; !parts && pe < ctx.n_pes(); ++pe) sum += number(pe, (offset + at) / 4);
    if (!parts) expect(0, sum);
    for (u32 part = 0; part < parts; ++part) expect(part, number(work.peer + part, (offset + at) / 4));
  }
}

extern "C" __global__ void put_word(Context ctx, Team, Work work) {
  u64 word = word_of(ctx.my_pe(), 0);
  timed(work, [&](u64) { p(ctx, reinterpret_cast<u64 *>(work.dest), word, work.peer), quiet(ctx); });
}

extern "C" __global__ void __launch_bounds__(1024) put_block(Context ctx, Team, Work work) {
  timed(work, [&](u64) {
    put_nbi(ctx, work.dest, work.source, work.bytes, work.peer, Block{});
    quiet(ctx, Block{});
  });
}

extern "C" __global__ void get_word(Context ctx, Team, Work work) {
  u64 word = 0;
  // Each address depends on the word before, whose top bit is clear.
  timed(work, [&](u64 round) {
    word = g(ctx, reinterpret_cast<u64 *>(work.source + read_at(work, round)) + (word >> 63), work.peer);
  });
  *reinterpret_cast<u64 *>(work.dest) = word;
}

extern "C" __global__ void __launch_bounds__(1024) get_block(Context ctx, Team, Work work) {
  timed(work, [&](u64 round) {
    get(ctx, work.dest, work.source + read_at(work, round), work.bytes, work.peer, Block{});
  });
}

template <class T, class Scope>
OXSHMEM_INLINE void bounce(const Context &ctx, const Work &work, const T *source, size_t count, Scope scope) {
  bool serves = ctx.my_pe() < work.peer;
  timed(work, [&](u64 round) {
    u64 *flag = work.flags + place_of(round);
    if (!serves) signal_wait_until(ctx, flag, Cmp::Ge, round, scope);
    put_signal(ctx, reinterpret_cast<T *>(work.dest), source, count, flag, round, Signal::Set, work.peer, scope);
    if (serves) signal_wait_until(ctx, flag, Cmp::Ge, round, scope);
  });
}

extern "C" __global__ void ping_pong_word(Context ctx, Team, Work work) {
  bounce(ctx, work, own_word(ctx), 1, Thread{});
}

extern "C" __global__ void __launch_bounds__(1024) ping_pong_block(Context ctx, Team, Work work) {
  bounce(ctx, work, work.source, work.bytes, Block{});
}

// The host times this one, the next two and their completion.
extern "C" __global__ void __launch_bounds__(256) put_grid(Context ctx, Team, Work work) {
  put_nbi(ctx, work.dest, work.source, work.bytes, work.peer, Grid{});
}

extern "C" __global__ void __launch_bounds__(256) get_grid(Context ctx, Team, Work work) {
  get_nbi(ctx, work.dest, work.source, work.bytes, work.peer, Grid{});
}

extern "C" __global__ void __launch_bounds__(256) put_scattered(Context ctx, Team, Work work, u32 slots) {
  Context own = ctx.context(Grid{}.block());
  if (work.bytes == 8)
    scatter(work, slots, [&](size_t at) {
      p(own, reinterpret_cast<u64 *>(work.dest + at), word_of(ctx.my_pe(), at / 8), work.peer);
    });
  else
    scatter(work, slots, [&](size_t at) {
      put_nbi(own, reinterpret_cast<u64 *>(work.dest + at), reinterpret_cast<u64 *>(work.source + at),
              work.bytes / 8, work.peer);
    });
}

extern "C" __global__ void fetch_add(Context ctx, Team, Work work) {
  timed_atomic(work, true, [&](u32 at, u64) { return atomic_fetch_add(ctx, work.flags + at, 1, work.peer); });
}

extern "C" __global__ void swap(Context ctx, Team, Work work) {
  timed_atomic(work, true, [&](u32 at, u64 old) { return atomic_swap(ctx, work.flags + at, old + 1, work.peer); });
}

extern "C" __global__ void compare_swap(Context ctx, Team, Work work) {
  timed_atomic(work, true,
               [&](u32 at, u64 old) { return atomic_compare_swap(ctx, work.flags + at, old, old + 1, work.peer); });
}

extern "C" __global__ void add(Context ctx, Team, Work work) {
  timed_atomic(work, false, [&](u32 at, u64) { return atomic_add(ctx, work.flags + at, 1, work.peer), quiet(ctx), 0ul; });
}

extern "C" __global__ void __launch_bounds__(1024) team_barrier(Context ctx, Team team, Work work) {
  timed(work, [&](u64) { barrier(ctx, team, Block{}); });
}

extern "C" __global__ void __launch_bounds__(1024) team_broadcast(Context ctx, Team team, Work work) {
  auto *dest = reinterpret_cast<float *>(work.dest), *source = reinterpret_cast<float *>(work.source);
  timed(work, [&](u64) { broadcast(ctx, team, dest, source, work.bytes / 4, 0, Block{}); });
}

extern "C" __global__ void __launch_bounds__(1024) team_fcollect(Context ctx, Team team, Work work) {
  auto *dest = reinterpret_cast<float *>(work.dest), *source = reinterpret_cast<float *>(work.source);
  timed(work, [&](u64) { fcollect(ctx, team, dest, source, work.bytes / 4, Block{}); });
}

extern "C" __global__ void __launch_bounds__(1024) team_alltoall(Context ctx, Team team, Work work) {
  auto *dest = reinterpret_cast<float *>(work.dest), *source = reinterpret_cast<float *>(work.source);
  timed(work, [&](u64) { alltoall(ctx, team, dest, source, work.bytes / 4, Block{}); });
}

extern "C" __global__ void __launch_bounds__(1024) team_reduce(Context ctx, Team team, Work work) {
  auto *dest = reinterpret_cast<float *>(work.dest), *source = reinterpret_cast<float *>(work.source);
  timed(work, [&](u64) { reduce(ctx, team, dest, source, work.bytes / 4, Sum{}, Block{}); });
}
