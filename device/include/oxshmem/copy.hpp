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

// Where a source starts within an aligned vector: at its start, elsewhere in its first word, or in its second.
enum class Skew { None, Low, High };

// The three aligned words that hold 16 bytes at any address.
struct Straddle {
  u32 parts[6];

  // With two loads. A third would halve the speed of a large block.
  template <Skew skew> OXSHMEM_INLINE static Straddle read(const char *at) {
    Vector v = *reinterpret_cast<const Vector *>(at + (skew == Skew::Low ? 0 : 8));
    u64 word = reinterpret_cast<const Alias<u64> *>(at + (skew == Skew::Low ? 16 : 0))->word;
    if (skew == Skew::Low) return {{v.x, v.y, v.z, v.w, u32(word), u32(word >> 32)}};
    return {{u32(word), u32(word >> 32), v.x, v.y, v.z, v.w}};
  }
  // The 16 that start `offset` bytes in, which is under 8.
  OXSHMEM_INLINE Vector shifted(u32 offset) const {
    auto part = [&](u32 i) { return offset & 4 ? parts[i + 1] : parts[i]; };
    auto joined = [&](u32 i) { return port::funnel(part(i), part(i + 1), offset % 4 * 8); };
    return {joined(0), joined(1), joined(2), joined(3)};
  }
};

// Runs `f(tag)`, where the tag's `value` is the skew of `from`.
template <Skew skew> struct SkewTag { static constexpr Skew value = skew; };
template <class F> OXSHMEM_INLINE void with_skew(const char *from, F f) {
  if (u64(from) % sizeof(Vector) == 0) return f(SkewTag<Skew::None>{});
  u64(from) & 8 ? f(SkewTag<Skew::High>{}) : f(SkewTag<Skew::Low>{});
}

// Aligned vectors, two at a time in each thread.
OXSHMEM_INLINE void copy_pairs(char *to, const char *from, u32 bytes, u32 rank, u32 size) {
  u32 row = size * sizeof(Vector);
  to += rank * sizeof(Vector), from += rank * sizeof(Vector);
  OXSHMEM_NO_UNROLL
  for (int left = bytes - rank * sizeof(Vector); left > 0; left -= 2 * row, to += 2 * row, from += 2 * row) {
    Vector first = port::load_once(reinterpret_cast<const Vector *>(from)), second = {};
    if (u32(left) > row) second = port::load_once(reinterpret_cast<const Vector *>(from + row));
    *reinterpret_cast<Vector *>(to) = first;
    if (u32(left) > row) *reinterpret_cast<Vector *>(to + row) = second;
  }
}

// Copies `bytes` of whole vectors, `Depth` at a time in each thread, or half as many from a skewed source. Each
// `Lanes` threads take a tile, so that a thread's addresses differ by constants and need no registers.
template <u32 Depth, u32 Lanes, Skew skew, class Signed>
OXSHMEM_INLINE void copy_tiles(char *to, const char *from, Signed bytes, u32 rank, u32 size) {
  constexpr bool skewed = skew != Skew::None;
  constexpr int row = Lanes * sizeof(Vector), rows = skewed ? Depth / 2 : Depth, tile = rows * row;
  if (rank / Lanes >= size / Lanes) return;
  u32 first = rank / Lanes * tile + rank % Lanes * sizeof(Vector), step = size / Lanes * tile;
  u32 offset = skewed ? u64(from) % 8 : 0;
  to += first, from += first, from -= offset;
  OXSHMEM_NO_UNROLL
  for (Signed left = bytes - Signed(first); left > 0; left -= Signed(step), to += step, from += step) {
    // Left to itself, the compiler keeps an address for each vector.
    to = port::opaque(to), from = port::opaque(from);
    Vector held[rows] = {};
    Straddle words[rows] = {};
    OXSHMEM_UNROLL
    for (int i = 0; i < rows; ++i) {
      if (i && i * row >= left) continue;
      if (skewed)
        words[i] = Straddle::read<skew>(from + i * row);
      else
        held[i] = port::load_once(reinterpret_cast<const Vector *>(from + i * row));
    }
    OXSHMEM_UNROLL
    for (int i = 0; i < rows; ++i) {
      if (i && i * row >= left) continue;
      if (skewed)
        port::store_whole(reinterpret_cast<Vector *>(to + i * row), words[i].shifted(offset));
      else
        *reinterpret_cast<Vector *>(to + i * row) = held[i];
    }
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
template <u32 Depth, u32 Lanes, class Signed = i64>
OXSHMEM_INLINE void copy_vectors(char *to, const char *from, size_t bytes, u32 rank, u32 size) {
  Middle middle = copy_ends(to, from, bytes, rank, size);
  with_skew(middle.from, [&](auto skew) {
    copy_tiles<Depth, Lanes, decltype(skew)::value>(middle.to, middle.from, Signed(middle.bytes), rank, size);
  });
}

// Four vectors are as many as 32 registers hold, and only with a count of 32 bits.
template <u32 Lanes, Skew skew>
OXSHMEM_OUTLINE void copy_tiles_apart(char *to, const char *from, int bytes, u32 rank, u32 size) {
  copy_tiles<4, Lanes, skew>(to, from, bytes, rank, size);
}
OXSHMEM_INLINE void copy_middle(char *to, const char *from, int bytes, u32 rank, u32 size) {
  with_skew(from, [&](auto skew) {
    if (size < tile_lanes)
      port::outlined(copy_tiles_apart<1, decltype(skew)::value>)(to, from, bytes, rank, size);
    else
      port::outlined(copy_tiles_apart<tile_lanes, decltype(skew)::value>)(to, from, bytes, rank, size);
  });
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
  // A call saves registers in every thread. That takes as long as a few steps of a wave, and as eight of a block. A
  // wave's own values leave no room for two vectors.
  constexpr u32 steps = grid || is_thread<Scope> ? 1 : 3;
  bool aligned = (u64(to) | u64(from) | bytes) % 16 == 0;
  if (aligned && (bytes < 64 || bytes <= (is_wave<Scope> ? steps : 1) * size * sizeof(Vector)))
    copy_words<Vector>(to, from, bytes, rank, size);
  else if (is_block<Scope> && aligned && bytes <= 8 * size * 2 * sizeof(Vector))
    copy_pairs(to, from, bytes, rank, size);
  else if (bytes < 64 || bytes <= (steps + is_block<Scope>) * size * sizeof(Word))
    copy_words<Word>(to, from, bytes, rank, size);
  else if (grid && size >= tile_lanes && bytes <= longest_middle)
    copy_vectors<4, tile_lanes, int>(to, from, bytes, rank, size);
  else
    port::outlined(copy_long)(to, from, bytes, rank, size);
}

} // namespace oxshmem::detail

#endif
