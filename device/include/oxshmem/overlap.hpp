// Calls whose destination overlaps their source. A contiguous copy gives the result of `memmove`. A strided
// one would need memory for all of its source, so it is refused.
#ifndef OXSHMEM_OVERLAP_HPP
#define OXSHMEM_OVERLAP_HPP

#include "copy.hpp"
#include "refusal.hpp"

namespace oxshmem::detail {

// Whether two ranges, neither of them empty, have a byte in common.
OXSHMEM_INLINE bool overlap(const void *a, size_t a_bytes, const void *b, size_t b_bytes) {
  return __builtin_expect((u64(a) - u64(b) < b_bytes) | (u64(b) - u64(a) < a_bytes), 0);
}

// Moves a word a thread in each step, from the end at which a step overwrites only what has been read.
template <class W, class Scope>
OXSHMEM_INLINE void shift_words(char *to, const char *from, size_t bytes, Scope scope) {
  OXSHMEM_NO_UNROLL
  for (size_t done = 0; done < bytes; done += scope.size() * sizeof(W)) {
    size_t next = done + scope.rank() * sizeof(W), at = to < from ? next : bytes - sizeof(W) - next;
    Alias<W> word = {};
    if (next < bytes) word = *reinterpret_cast<const Alias<W> *>(from + at);
    scope.sync();
    if (next < bytes) *reinterpret_cast<Alias<W> *>(to + at) = word;
  }
}

template <class Scope> OXSHMEM_OUTLINE void shift(char *to, const char *from, size_t bytes, Scope scope) {
  // Three widths are as many as 32 registers allow. A thread or a wave copies single words here too.
  using Widest = typename Either<is_block<Scope>, Vector, u64>::type;
  if ((u64(to) | u64(from) | bytes) % 4)
    shift_words<u8>(to, from, bytes, scope);
  else if ((u64(to) | u64(from) | bytes) % sizeof(Widest))
    shift_words<u32>(to, from, bytes, scope);
  else
    shift_words<Widest>(to, from, bytes, scope);
}

// Copies between ranges that overlap. The blocks of a grid cannot wait for each other, so the first does it all.
template <class Scope> OXSHMEM_INLINE void copy_overlapping(char *to, const char *from, size_t bytes, Scope scope) {
  if (to == from || (is_grid<Scope> && Grid{}.block() != 0)) return;
  port::outlined(shift<decltype(sync_scope(scope))>)(to, from, bytes, sync_scope(scope));
}

// `count` blocks of `bytes` on each side of a strided copy. All else is in bytes too.
struct StridedBlocks {
  i64 gap; // from the source's first block to the destination's
  i64 dest_stride, source_stride;
  size_t bytes, count;
};

OXSHMEM_INLINE u64 magnitude(i64 value) { return value < 0 ? -u64(value) : value; }

// `value % divisor`, for which the compiler's own function takes too many registers.
OXSHMEM_INLINE u64 remainder_of(u64 value, u64 divisor) {
  if (!((value | divisor) >> 32)) return u32(value) % u32(divisor);
  u64 multiple = divisor;
  OXSHMEM_NO_UNROLL
  while (multiple <= value / 2) multiple *= 2;
  OXSHMEM_NO_UNROLL
  for (; multiple >= divisor; multiple /= 2) value -= value >= multiple ? multiple : 0;
  return value;
}

// Whether the destination's block `i` meets a block of the source. With `in_place`, it may be its own source.
OXSHMEM_OUTLINE bool block_overlaps(const StridedBlocks &blocks, size_t i, bool in_place) {
  u64 stride = magnitude(blocks.source_stride), last = (blocks.count - 1) * stride;
  i64 start = blocks.gap + i64(i) * blocks.dest_stride;
  if (in_place && start == i64(i) * blocks.source_stride) return false;
  // This block's last byte, counted from the lowest block of the source, and then from the nearest below it.
  i64 end = start + blocks.bytes - 1 + (blocks.source_stride < 0 ? last : 0);
  return end >= 0 && (u64(end) >= last ? end - last : remainder_of(end, stride)) < 2 * blocks.bytes - 1;
}

// The same for any of the blocks `first`, `first + step` and so on.
OXSHMEM_OUTLINE bool blocks_overlap(const StridedBlocks &blocks, bool in_place, u32 first, u32 step) {
  OXSHMEM_NO_UNROLL
  for (size_t i = first; i < blocks.count; i += step)
    if (port::outlined(block_overlaps)(blocks, i, in_place)) return true;
  return false;
}

// Ends the job if the blocks overlap. Blocks that lie in each other's gaps do not.
template <class Scope>
OXSHMEM_INLINE void require_apart(const Context &ctx, Call call, StridedBlocks blocks, bool in_place, Scope scope) {
  u64 reach = (blocks.count - 1) * (magnitude(blocks.dest_stride) + magnitude(blocks.source_stride)) + blocks.bytes;
  if (__builtin_expect(magnitude(blocks.gap) < reach, 0) && blocks.bytes &&
      port::outlined(blocks_overlap)(StridedBlocks(blocks), in_place, scope.rank(), scope.size()))
    refuse(ctx.state_, ctx.ring_, call, Refusal::StridedOverlap, blocks.gap, 0, 0);
}

} // namespace oxshmem::detail

#endif
