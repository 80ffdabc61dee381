// Copies by a set of threads, at any alignment, touching no byte outside either range.
#ifndef OXSHMEM_COPY_HPP
#define OXSHMEM_COPY_HPP

#include "scope.hpp"

namespace oxshmem::detail {

template <class W> struct __attribute__((may_alias)) Alias { W word; };
struct __attribute__((aligned(16), may_alias)) Vector { u32 x, y, z, w; };

template <class W>
OXSHMEM_INLINE void copy_words(char *to, const char *from, u32 bytes, u32 rank, u32 size) {
  OXSHMEM_NO_UNROLL
  for (u32 at = rank * sizeof(W); at < bytes; at += size * sizeof(W))
    *reinterpret_cast<Alias<W> *>(to + at) = *reinterpret_cast<const Alias<W> *>(from + at);
}

// Stores `read(i)` to each `to[i]`, with `Depth` reads in flight in each thread.
template <u32 Depth, class Read>
OXSHMEM_INLINE void stream(Vector *to, const Vector *from, size_t count, u32 rank, u32 size, Read read) {
  const Vector *end = from + count;
  from += rank, to += rank;
  OXSHMEM_NO_UNROLL
  for (; from + (Depth - 1) * size < end; from += Depth * size, to += Depth * size) {
    Vector held[Depth];
    OXSHMEM_UNROLL
    for (u32 i = 0; i < Depth; ++i) held[i] = read(from + i * size);
    OXSHMEM_UNROLL
    for (u32 i = 0; i < Depth; ++i) to[i * size] = held[i];
  }
  OXSHMEM_NO_UNROLL
  for (; from < end; from += size, to += size) *to = read(from);
}

// The 16 bytes that start `skew` bytes into `at[0]`.
OXSHMEM_INLINE Vector read_skewed(const Vector *at, u32 skew) {
  Vector a = at[0], b = at[1];
  if (skew & 8) a = {a.z, a.w, b.x, b.y}, b = {b.z, b.w, 0, 0};
  if (skew & 4) a = {a.y, a.z, a.w, b.x}, b.x = b.y;
  u32 shift = skew % 4 * 8;
  return {port::funnel(a.x, a.y, shift), port::funnel(a.y, a.z, shift),
          port::funnel(a.z, a.w, shift), port::funnel(a.w, b.x, shift)};
}

// At least 64 bytes: aligned vectors in the middle, and single bytes at the ends.
OXSHMEM_OUTLINE void copy_long(char *to, const char *from, size_t bytes, u32 rank, u32 size) {
  u32 head = -u64(to) % 16, skew = (u64(from) + head) % 16;
  // A skewed read reaches back by `skew` and on by `16 - skew`, and must stay inside the source.
  if (head < skew) head += 16;
  size_t count = (bytes - head - (skew ? 16 - skew : 0)) / 16, done = head + count * 16;
  copy_words<u8>(to, from, head, rank, size);
  copy_words<u8>(to + done, from + done, bytes - done, rank, size);
  auto *out = reinterpret_cast<Vector *>(to + head);
  auto *in = reinterpret_cast<const Vector *>(from + head - skew);
  if (skew)
    stream<2>(out, in, count, rank, size, [&](const Vector *at) { return read_skewed(at, skew); });
  else
    stream<4>(out, in, count, rank, size, [](const Vector *at) { return *at; });
}

// Both pointers and `bytes` are multiples of `Align`. What takes only a few steps stays inline.
template <size_t Align = 1, class Scope>
OXSHMEM_INLINE void copy(void *to_, const void *from_, size_t bytes, Scope scope) {
  using Word = typename Unsigned<(Align < 8 ? Align : 8)>::type;
  char *to = static_cast<char *>(to_);
  const char *from = static_cast<const char *>(from_);
  u32 rank = scope.rank(), size = scope.size();
  if (bytes < 64 || bytes <= size * sizeof(Word))
    copy_words<Word>(to, from, bytes, rank, size);
  else if (bytes <= size * 16 && (u64(to) | u64(from) | bytes) % 16 == 0)
    copy_words<Vector>(to, from, bytes, rank, size);
  else
    port::far(copy_long)(to, from, bytes, rank, size);
}

} // namespace oxshmem::detail

#endif
