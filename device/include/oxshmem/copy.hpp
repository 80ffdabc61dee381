// Copies by a set of threads, at any alignment, touching no byte outside either range.
#ifndef OXSHMEM_COPY_HPP
#define OXSHMEM_COPY_HPP

#include "scope.hpp"

namespace oxshmem::detail {

template <class W> struct __attribute__((may_alias)) Alias { W word; };

template <class W>
OXSHMEM_INLINE void copy_words(char *to, const char *from, u32 bytes, u32 rank, u32 size) {
  OXSHMEM_NO_UNROLL
  for (u32 at = rank * sizeof(W); at < bytes; at += size * sizeof(W))
    *reinterpret_cast<Alias<W> *>(to + at) = *reinterpret_cast<const Alias<W> *>(from + at);
}

// The aligned words that hold 16 bytes at any address.
struct __attribute__((aligned(8), may_alias)) Straddle {
  u64 a, b, c;

  // The 16 that start `skew` bytes in, which is under 8.
  OXSHMEM_INLINE Vector shifted(u32 skew) const {
    u32 words[] = {u32(a), u32(a >> 32), u32(b), u32(b >> 32), u32(c), u32(c >> 32)};
    OXSHMEM_UNROLL
    for (u32 i = 0; i < 5; ++i) words[i] = skew & 4 ? words[i + 1] : words[i];
    auto word = [&](u32 i) { return port::funnel(words[i], words[i + 1], skew % 4 * 8); };
    return {word(0), word(1), word(2), word(3)};
  }
};

// Aligned vectors, two at a time in each thread.
OXSHMEM_INLINE void copy_pairs(char *to, const char *from, u32 bytes, u32 rank, u32 size) {
  u32 row = size * sizeof(Vector);
  to += rank * sizeof(Vector), from += rank * sizeof(Vector);
  OXSHMEM_NO_UNROLL
  for (int left = bytes - rank * sizeof(Vector); left > 0; left -= 2 * row, to += 2 * row, from += 2 * row) {
    Vector first = *reinterpret_cast<const Vector *>(from), second = {};
    if (u32(left) > row) second = *reinterpret_cast<const Vector *>(from + row);
    *reinterpret_cast<Vector *>(to) = first;
    if (u32(left) > row) *reinterpret_cast<Vector *>(to + row) = second;
  }
}

// Copies `bytes` of whole vectors, `Depth` at a time in each thread. A `Skewed` source is not aligned. Each
// `Lanes` threads take a tile, so that a thread's addresses differ by constants and need no registers.
template <u32 Depth, u32 Lanes, bool Skewed, class Signed>
OXSHMEM_INLINE void copy_tiles(char *to, const char *from, Signed bytes, u32 rank, u32 size) {
  constexpr int row = Lanes * sizeof(Vector);
  if (rank / Lanes >= size / Lanes) return;
  u32 first = rank / Lanes * Depth * row + rank % Lanes * sizeof(Vector), step = size / Lanes * Depth * row;
  u32 skew = Skewed ? u64(from) % 8 : 0;
  to += first, from += first, from -= skew;
  OXSHMEM_NO_UNROLL
  for (Signed left = bytes - Signed(first); left > 0; left -= Signed(step), to += step, from += step) {
    // Left to itself, the compiler keeps an address for each vector.
    to = port::opaque(to), from = port::opaque(from);
    Vector held[Depth] = {};
    Straddle words[Depth] = {};
    OXSHMEM_UNROLL
    for (int i = 0; i < int(Depth); ++i) {
      if (i && i * row >= left) continue;
      if (Skewed)
        words[i] = *reinterpret_cast<const Straddle *>(from + i * row);
      else
        held[i] = port::load_once(reinterpret_cast<const Vector *>(from + i * row));
    }
    OXSHMEM_UNROLL
    for (int i = 0; i < int(Depth); ++i)
      if (!i || i * row < left) *reinterpret_cast<Vector *>(to + i * row) = Skewed ? words[i].shifted(skew) : held[i];
  }
}

constexpr u32 tile_lanes = 32;

// What `copy_ends` leaves: whole vectors at `to`.
struct Middle {
  char *to;
  const char *from;
  size_t bytes;
};

// Of at least 64 bytes, copies those that lie before and after the aligned vectors.
OXSHMEM_INLINE Middle copy_ends(char *to, const char *from, size_t bytes, u32 rank, u32 size) {
  // Tiles that start on a cache line write no line in parts.
  u32 unit = bytes > 64 << 10 ? 128 : 16;
  if (!(u64(to) & (unit - 1)) && (u64(from) | bytes) % 16 == 0) return {to, from, bytes};
  u32 head = -u64(to) & (unit - 1), skew = (u64(from) + head) % 16;
  // A skewed read reaches back to an aligned word and on by up to 8 bytes, and must stay inside the source.
  if (head < skew % 8) head += unit;
  size_t middle = (bytes - head - (skew ? 8 - skew % 8 : 0)) / 16 * 16;
  OXSHMEM_NO_UNROLL
  for (u32 i = rank; i < u32(bytes - middle); i += size) {
    size_t at = i < head ? i : middle + i;
    to[at] = from[at];
  }
  return {to + head, from + head, middle};
}

// At least 64 bytes, by at least `Lanes` threads.
template <u32 Depth, u32 Lanes>
OXSHMEM_INLINE void copy_vectors(char *to, const char *from, size_t bytes, u32 rank, u32 size) {
  Middle middle = copy_ends(to, from, bytes, rank, size);
  if (u64(middle.from) % sizeof(Vector))
    copy_tiles<Depth / 2, Lanes, true>(middle.to, middle.from, i64(middle.bytes), rank, size);
  else
    copy_tiles<Depth, Lanes, false>(middle.to, middle.from, i64(middle.bytes), rank, size);
}

// Four vectors are as many as 32 registers hold, and only with a count of 32 bits.
template <u32 Lanes, bool Skewed>
OXSHMEM_OUTLINE void copy_tiles_apart(char *to, const char *from, int bytes, u32 rank, u32 size) {
  copy_tiles<Skewed ? 2 : 4, Lanes, Skewed>(to, from, bytes, rank, size);
}
OXSHMEM_INLINE void copy_middle(char *to, const char *from, int bytes, u32 rank, u32 size) {
  bool skewed = u64(from) % sizeof(Vector);
  auto by = [&](auto *function) { port::outlined(function)(to, from, bytes, rank, size); };
  if (size < tile_lanes)
    skewed ? by(copy_tiles_apart<1, true>) : by(copy_tiles_apart<1, false>);
  else
    skewed ? by(copy_tiles_apart<tile_lanes, true>) : by(copy_tiles_apart<tile_lanes, false>);
}

constexpr size_t longest_middle = 1 << 30;

OXSHMEM_OUTLINE void copy_in_parts(Middle rest, u32 rank, u32 size) {
  port::keep_on_stack(rest);
  OXSHMEM_NO_UNROLL
  for (; i64(rest.bytes) > 0; rest.bytes -= longest_middle, rest.to += longest_middle, rest.from += longest_middle)
    copy_middle(rest.to, rest.from, least(rest.bytes, longest_middle), rank, size);
}

// At least 64 bytes, by a thread, a wave or a block. Out of line, what it has in flight takes no registers from the
// kernel's own values.
OXSHMEM_OUTLINE void copy_long(char *to, const char *from, size_t bytes, u32 rank, u32 size) {
  Middle middle = copy_ends(to, from, bytes, rank, size);
  if (middle.bytes > longest_middle)
    port::outlined(copy_in_parts)(middle, rank, size);
  else
    copy_middle(middle.to, middle.from, middle.bytes, rank, size);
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
  constexpr u32 large = 768;
  // A wave's own values leave the fewest registers.
  u32 vectors = is_wave<Scope> || grid ? 1 : size >= large ? 16 : 2;
  if ((bytes < 64 || bytes <= vectors * size * sizeof(Vector)) && (u64(to) | u64(from) | bytes) % 16 == 0)
    is_wave<Scope> || grid ? copy_words<Vector>(to, from, bytes, rank, size) : copy_pairs(to, from, bytes, rank, size);
  else if (bytes < 64 || bytes <= size * sizeof(Word))
    copy_words<Word>(to, from, bytes, rank, size);
  else if (grid && size >= tile_lanes)
    copy_vectors<4, tile_lanes>(to, from, bytes, rank, size);
  else
    port::outlined(copy_long)(to, from, bytes, rank, size);
}

} // namespace oxshmem::detail

#endif
