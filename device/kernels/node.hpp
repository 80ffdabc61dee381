// What `eager.hip` and `direct.hip` share. Their collectives take one launch, on a team whose members all map each
// other's GPU heaps.
#ifndef OXSHMEM_KERNELS_NODE_HPP
#define OXSHMEM_KERNELS_NODE_HPP

#include "combine.hpp"

// Without the second bound, nvcc spills registers to make room for two such blocks.
#ifdef __CUDACC__
#define OXSHMEM_THREADS(most) __launch_bounds__(most, 1)
#else
#define OXSHMEM_THREADS(most) __launch_bounds__(most)
#endif

namespace oxshmem::detail {

// As `MAX_MAPPED_MEMBERS` in Rust.
constexpr u32 most_members = 128;

// Words that follow a team's count of rounds in its scratch.
OXSHMEM_INLINE u32 *eager_passes(const Team &team) { return port::global(reinterpret_cast<u32 *>(team.rounds_ + 4)); }
OXSHMEM_INLINE u32 *started_blocks(const Team &team) { return port::global(reinterpret_cast<u32 *>(team.rounds_ + 8)); }

// Whether what earlier kernels stored here needs a release before other GPUs read it. On NVIDIA they read through this
// GPU's L2 cache, which it has reached by the end of its kernel.
#ifdef __CUDACC__
constexpr bool kernels_need_release = false;
#else
constexpr bool kernels_need_release = true;
#endif

// A call's first round carries a hash of the arguments that all members give alike.
OXSHMEM_INLINE void announce(const Round<Block> &round, u64 signature) {
  round.for_others([&](u32 member) { round.send(member, 0, signature); });
}
OXSHMEM_INLINE void await_signatures(const Context &ctx, const Team &team, const Round<Block> &round, Call call,
                                     u64 signature) {
  round.for_others([&](u32 member) {
    if (round.receive(member, 0) == signature) return;
    // It returns once the job has failed. Ending the thread here, as `refuse` does, crashes the compiler of ROCm 5.
    port::outlined(report_refusal)(ctx.state_, ctx.ring_, call, Refusal::OtherArguments, 0, 0, team.world_pe(member));
  });
}

// A member's copy of a symmetric range.
OXSHMEM_INLINE char *copy_of(const Context &ctx, const Team &team, u32 member, Call call, const void *own, size_t bytes) {
  return reinterpret_cast<char *>(route(ctx, call, own, bytes, team.world_pe(member)).bits);
}

// A store of data that the caches may drop first. With loads of that kind, it keeps the eager buffers in the cache.
OXSHMEM_INLINE void store_once(Vector *at, Vector v) {
#ifdef __CUDACC__
  asm volatile("st.global.cs.v4.u32 [%0], {%1, %2, %3, %4};" ::"l"(at), "r"(v.x), "r"(v.y), "r"(v.z), "r"(v.w) : "memory");
#else
  *at = v;
#endif
}

// Memory that is read and written 16 bytes at a time. Beyond its end it reads as zeros, and is not written. If it is
// `Plain`, it has only whole, aligned vectors.
template <bool Plain> struct alignas(16) Part {
  char *start;
  i64 bytes;

  OXSHMEM_INLINE Vector read(i64 at) const {
    const char *from = port::global(start) + at;
    if (at >= bytes) return {};
    i64 left = bytes - at;
    if (Plain || (left >= 16 && u64(from) % 16 == 0)) return port::load_once(reinterpret_cast<const Vector *>(from));
    return bit_cast<Vector>(Pair{read_word<1>(from, left), left > 8 ? read_word<1>(from + 8, left - 8) : 0});
  }

  OXSHMEM_INLINE void write(i64 at, Vector value) const {
    char *to = port::global(start) + at;
    if (at >= bytes) return;
    i64 left = bytes - at;
    if (Plain || (left >= 16 && u64(to) % 16 == 0)) return store_once(reinterpret_cast<Vector *>(to), value);
    write_word<1>(to, left, bit_cast<Pair>(value).low);
    if (left > 8) write_word<1>(to + 8, left - 8, bit_cast<Pair>(value).high);
  }
};

// The vectors that a thread has in flight: `Rows` from each of `Members`. With more than one, the call's parts are
// plain, its operation is common, and it is no scan.
template <u32 Members, u32 Rows> struct Batch {
  static constexpr u32 members = Members, rows = Rows;
  static constexpr bool plain = Members * Rows > 1;
  Vector values[Rows][Members] = {};

  // Calls `f(vector, row, column)` for the first `row_count` and `column_count`, neither of them 0.
  template <class F> OXSHMEM_INLINE void each(u32 row_count, u32 column_count, F f) {
    OXSHMEM_UNROLL
    for (u32 column = 0; column < Members; ++column) {
      OXSHMEM_UNROLL
      for (u32 row = 0; row < Rows; ++row)
        if ((row == 0 || row < row_count) && (column == 0 || column < column_count)) f(values[row][column], row, column);
    }
  }
};

} // namespace oxshmem::detail

#endif
