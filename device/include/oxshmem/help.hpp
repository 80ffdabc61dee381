// One block's long copy. A multiprocessor stores only a small part of what the GPU's memory takes, so
// the block offers the copy as a chore, and the proxy launches helpers on the others.
//
// The block and the helpers claim pieces from the end, with one counter. The block waits only for pieces
// that a running helper holds, so it finishes alone if the GPU is full or the proxy asleep.
#ifndef OXSHMEM_HELP_HPP
#define OXSHMEM_HELP_HPP

#include "copy.hpp"
#include "ring.hpp"

namespace oxshmem::detail {

constexpr size_t piece_bytes = 32 << 10;
// What a block copies in about the time that helpers take to start.
constexpr i64 least_share = 8;
constexpr u64 chore_held = 1;

// Offers the first `pieces` of a copy, unless another block has the chore. Gives the chore's `turn`.
OXSHMEM_INLINE u64 offer(Chore *chore, char *to, const char *from, u64 pieces) {
  u64 turn = port::swap(&chore->turn.word, chore_held);
  if (turn == chore_held) return turn;
  port::acquire();
  port::store_pair(&chore->ends, {u64(to), u64(from)});
  port::store_release(&chore->left.word, pieces);
  return turn;
}

// Gives how many pieces were left before the last `count` of them, or all, were taken.
OXSHMEM_INLINE i64 claim(Chore *chore, i64 count) { return port::fetch_add(&chore->left.word, u64(-count)); }

// Waits until helpers have copied `done` pieces since the job began, and passes the chore on.
OXSHMEM_OUTLINE void finish_chore(State *state, u64 done) {
  await_proxy(state, [&] { return port::load_acquire(&state->chore.done.word) == done; });
  port::store_release(&state->chore.turn.word, 2 * done);
}

OXSHMEM_INLINE void copy_share(char *to, const char *from, size_t bytes) {
  Block block;
  if (block.size() >= large_block)
    copy_vectors<4, tile_lanes>(to, from, bytes, block.rank(), block.size());
  else
    port::far(copy_long)(to, from, bytes, block.rank(), block.size());
}

OXSHMEM_OUTLINE void copy_with_help(State *state, char *to, const char *from, size_t bytes) {
  Block block;
  // Until the copy is offered, `chore_held`; then what `turn` will be if helpers copy all that is left.
  u64 turn = chore_held;
  i64 last = bytes / piece_bytes, share = state->helpers ? least_share : last;
  u32 tail = bytes % piece_bytes;
  OXSHMEM_NO_UNROLL
  while (last > 0) {
    i64 first = last - least(last, share);
    if (turn != chore_held) {
      turn -= 2 * (last - first);
    } else if (first >= least_share) {
      turn = block.once([&] { return offer(&state->chore, to, from, first); });
      if (turn != chore_held) turn += 2 * first;
    }
    // Asked anew for each share, since helpers come and go.
    if (turn != chore_held && first >= least_share && block.rank() == 0)
      port::store(&state->pinned->help_wanted.word, port::nanoseconds());
    size_t at = first * piece_bytes;
    copy_share(port::global(to + at), port::global(from + at), (last - first) * piece_bytes + tail);
    // A block that is alone pays for few claims, and one that is not leaves most to the helpers.
    tail = 0, share = least_share + first / 64;
    last = turn != chore_held && first ? block.once([&] { return claim(&state->chore, share); }) : first;
  }
  if (turn != chore_held) lead(block, [&] { port::far(finish_chore)(state, turn / 2); });
}

// A copy in global memory, or a short one. The more blocks a kernel has, the less it has to gain.
template <size_t Align, class Scope>
OXSHMEM_INLINE void copy(const Context &ctx, char *to, const char *from, size_t bytes, Scope scope) {
  constexpr size_t worth_help = 2 * least_share * piece_bytes;
  if constexpr (is_block<Scope>)
    if (__builtin_expect(bytes >= worth_help, 0) && bytes / worth_help >= Grid{}.blocks())
      return port::far(copy_with_help)(ctx.state_, to, from, bytes);
  copy<Align>(to, from, bytes, scope);
}

} // namespace oxshmem::detail

#endif
