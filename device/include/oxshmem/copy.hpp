// Copies by a set of threads, at any alignment, touching no byte outside either range.
#ifndef OXSHMEM_COPY_HPP
#define OXSHMEM_COPY_HPP

#include "scope.hpp"

namespace oxshmem::detail {

// Whether a long copy may hold many vectors, out of line. If not, it is inline, and must leave room for the kernel's
// own values in the 64 registers that a block of 1,024 threads has.
#ifdef OXSHMEM_FEW_REGISTERS_OUTLINED
constexpr bool outlines_tiles = false;
#else
constexpr bool outlines_tiles = true;
#endif

template <class W> struct __attribute__((may_alias)) Alias { W word; };

template <class W>
OXSHMEM_INLINE void copy_words(char *to, const char *from, u32 bytes, u32 rank, u32 size) {
  OXSHMEM_NO_UNROLL
  for (u32 at = rank * sizeof(W); at < bytes; at += size * sizeof(W))
    *reinterpret_cast<Alias<W> *>(to + at) = *reinterpret_cast<const Alias<W> *>(from + at);
}

// The 16 bytes that start `skew` bytes into `a`, which `b` follows.
OXSHMEM_INLINE Vector shifted(Vector a, Vector b, u32 skew) {
  if (skew & 8) a = {a.z, a.w, b.x, b.y}, b = {b.z, b.w, 0, 0};
  if (skew & 4) a = {a.y, a.z, a.w, b.x}, b.x = b.y;
  u32 shift = skew % 4 * 8;
  return {port::funnel(a.x, a.y, shift), port::funnel(a.y, a.z, shift),
          port::funnel(a.z, a.w, shift), port::funnel(a.w, b.x, shift)};
}

// Copies `count` vectors that start `skew` bytes into `from`, `Depth` at a time in each thread. Each
// `Lanes` threads take a tile, so that a thread's addresses differ by constants and need no registers.
template <u32 Depth, u32 Lanes, bool Skewed>
OXSHMEM_INLINE void copy_tiles(Vector *to, const Vector *from, u32 skew, size_t count, u32 rank, u32 size) {
  size = size / Lanes * Lanes;
  if (rank >= size) return;
  size_t first = size_t(rank / Lanes) * Lanes * Depth + rank % Lanes, step = size_t(size) * Depth;
  to += first, from += first;
  OXSHMEM_NO_UNROLL
  for (i64 left = count - first; left > 0; left -= step, to += step, from += step) {
    Vector held[Depth] = {}, next[Depth] = {};
    OXSHMEM_UNROLL
    for (u32 i = 0; i < Depth; ++i) {
      // A skewed copy reads each vector twice.
      if (i * Lanes < left) held[i] = Skewed ? from[i * Lanes] : port::load_once(from + i * Lanes);
      if (Skewed && i * Lanes < left) next[i] = from[i * Lanes + 1];
    }
    OXSHMEM_UNROLL
    for (u32 i = 0; i < Depth; ++i)
      if (i * Lanes < left) to[i * Lanes] = Skewed ? shifted(held[i], next[i], skew) : held[i];
  }
}

// At least 64 bytes: aligned vectors in the middle, and single bytes at the ends.
template <u32 Depth, u32 Lanes>
OXSHMEM_INLINE void copy_vectors(char *to, const char *from, size_t bytes, u32 rank, u32 size) {
  // Tiles that start on a cache line write no line in parts.
  u32 unit = Lanes > 1 && bytes > 64 << 10 ? 128 : 16, head = 0, skew = 0;
  size_t count = bytes / 16;
  if (u64(to) & (unit - 1) || (u64(from) | bytes) % 16) {
    head = -u64(to) & (unit - 1), skew = (u64(from) + head) % 16;
    // A skewed read reaches back by `skew` and on by `16 - skew`, and must stay inside the source.
    if (head < skew) head += unit;
    count = (bytes - head - (skew ? 16 - skew : 0)) / 16;
    size_t done = head + count * 16;
    copy_words<u8>(to, from, head, rank, size);
    copy_words<u8>(to + done, from + done, bytes - done, rank, size);
  }
  auto *out = reinterpret_cast<Vector *>(to + head);
  auto *in = reinterpret_cast<const Vector *>(from + head - skew);
  if (skew)
    copy_tiles<outlines_tiles ? 3 : 2, Lanes, true>(out, in, skew, count, rank, size);
  else
    copy_tiles<Depth, Lanes, false>(out, in, 0, count, rank, size);
}

constexpr u32 tile_lanes = 32;

// For a thread or a few, and for a long copy by a wave or a block, which needs more in flight.
OXSHMEM_OUTLINE void copy_long(char *to, const char *from, size_t bytes, u32 rank, u32 size) {
  if (size < tile_lanes || !outlines_tiles)
    copy_vectors<4, 1>(to, from, bytes, rank, size);
  else
    copy_vectors<6, tile_lanes>(to, from, bytes, rank, size);
}

// Both pointers and `bytes` are multiples of `Align`. What takes only a few steps stays inline.
template <size_t Align = 1, class Scope>
OXSHMEM_INLINE void copy(void *to_, const void *from_, size_t bytes, Scope scope) {
  using Word = typename Unsigned<(Align < 8 ? Align : 8)>::type;
  // Further threads have nothing to add, and would overflow the arithmetic.
  constexpr size_t most_threads = 1 << 24;
  // A grid hides latency by its size, and would pay for a call in every thread.
  constexpr bool grid = is_grid<Scope>;
  char *to = static_cast<char *>(to_);
  const char *from = static_cast<const char *>(from_);
  if (grid && scope.rank() >= most_threads) return;
  u32 rank = scope.rank(), size = grid ? least<size_t>(scope.size(), most_threads) : scope.size();
  // A call saves registers in every thread, which a large block has enough in flight to do without.
  constexpr u32 large = 512;
  if ((bytes < 64 || bytes <= size * 16) && (u64(to) | u64(from) | bytes) % 16 == 0)
    copy_words<Vector>(to, from, bytes, rank, size);
  else if (bytes < 64 || bytes <= size * sizeof(Word))
    copy_words<Word>(to, from, bytes, rank, size);
  else if (size >= tile_lanes && (grid || !outlines_tiles || size >= large || bytes <= size * 256))
    copy_vectors<is_wave<Scope> ? 8 : 4, tile_lanes>(to, from, bytes, rank, size);
  else
    port::outlined(copy_long)(to, from, bytes, rank, size);
}

} // namespace oxshmem::detail

#endif
