// One block's long copy. A multiprocessor has only a small part of the GPU's memory bandwidth, so the block
// publishes the copy in `State::shared_copy`, and the proxy launches helper blocks on the others.
//
// The block and the helpers claim pieces from the end, with one counter. The block waits only for pieces that
// a running helper holds, so it finishes alone if the GPU is full or the proxy asleep.
#ifndef OXSHMEM_HELP_HPP
#define OXSHMEM_HELP_HPP

#include "copy.hpp"
#include "ring.hpp"

namespace oxshmem::detail {

constexpr size_t piece_bytes = 32 << 10;
// The pieces that a block copies in about the time that helpers take to start.
constexpr u32 startup_pieces = 8;
constexpr u64 locked = 1;

// Gives how many pieces were left before the last `count` of them, or all, were taken.
OXSHMEM_INLINE u32 claim_pieces(SharedCopy *shared, u32 count) {
  i64 left = port::fetch_add(&shared->left.word, -u64(count));
  return left > 0 ? left : 0;
}

// A block's copy, and the `bytes` at offset `at` that it copies next.
struct OwnRange {
  char *to;
  const char *from;
  size_t at, bytes;
  // `locked` until the copy is shared. Then the value to unlock with, which is twice what `SharedCopy::done`
  // will be once helpers have copied all that the block has not claimed.
  u64 lock;
};

// Waits for the pieces that helpers hold, and unlocks.
OXSHMEM_OUTLINE void await_helpers(State *state, u64 lock) {
  port::keep_on_stack(lock);
  await_proxy(state, [&] { return port::load_acquire(&state->shared_copy.done.word) == lock / 2; });
  port::store_release(&state->shared_copy.lock.word, lock);
}

// Claims the block's next range, in one thread. If that is empty, the whole copy is complete.
OXSHMEM_OUTLINE void next_range(State *state, OwnRange *range) {
  SharedCopy *shared = &state->shared_copy;
  u32 helpers = port::load(&shared->helpers.word), last = range->at / piece_bytes;
  bool offered = range->lock != locked;
  u64 lock = offered || last <= 2 * startup_pieces ? range->lock : port::swap(&shared->lock.word, locked);
  bool holds = lock != locked;
  // Alone, a block claims much at once, to save atomics. With helpers it claims little, and leaves them the
  // rest.
  u32 count = (startup_pieces + last / 64) / (holds ? 1 + helpers / 4 : 1) + 1;
  if (offered && last) last = claim_pieces(shared, count);
  u32 first = last - least(last, count);
  if (offered) {
    lock -= 2 * u64(last - first);
  } else if (holds) {
    port::acquire();
    port::store_pair(&shared->pointers, {u64(range->to), u64(range->from)});
    port::store_release(&shared->left.word, u64(first));
    lock += 2 * u64(first);
  }
  // The request is repeated for each range, since helpers end when they are idle.
  if (holds && !helpers && first >= startup_pieces) port::store(&state->pinned->help_wanted.word, port::nanoseconds());
  range->bytes = (last - first) * piece_bytes + range->at % piece_bytes;
  range->at = first * piece_bytes, range->lock = lock;
  if (!last && holds) port::outlined(await_helpers)(state, lock);
}

OXSHMEM_INLINE void copy_with_help(State *state, char *to, const char *from, size_t bytes) {
  __shared__ OwnRange range;
  Block block;
  if (block.rank() == 0) range = {to, from, bytes, 0, locked};
  OXSHMEM_NO_UNROLL
  while (in_leader(block, [&] { port::outlined(next_range)(state, &range); }), range.bytes)
    port::outlined(copy_long)(range.to + range.at, range.from + range.at, range.bytes, block.rank(), block.size());
  block.sync();
}

// A `copy` that a block shares with helpers if it is long, and so in global memory. The more blocks the
// kernel has, the longer it must be.
template <size_t Align, class Scope>
OXSHMEM_INLINE void copy(const Context &ctx, char *to, const char *from, size_t bytes, Scope scope) {
  constexpr size_t min_shared_bytes = 1 << 20;
  if constexpr (is_block<Scope>)
    if (__builtin_expect(bytes >= min_shared_bytes, 0) && port::compute_now(ctx.helped_) &&
        scope.size() >= tile_lanes && bytes / min_shared_bytes >= Grid{}.blocks())
      return copy_with_help(ctx.state_, to, from, bytes);
  copy<Align>(to, from, bytes, scope);
}

} // namespace oxshmem::detail

#endif
