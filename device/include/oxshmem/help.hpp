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
// The pieces that a block copies in about the time that helpers take to start.
constexpr u32 head_start = 8;
constexpr u64 chore_held = 1;

// Gives how many pieces were left before the last `count` of them, or all, were taken.
OXSHMEM_INLINE u32 claim(Chore *chore, u32 count) {
  i64 left = port::fetch_add(&chore->left.word, -u64(count));
  return left > 0 ? left : 0;
}

// Where a block stands in its copy.
struct Share {
  char *to;
  const char *from;
  size_t at, bytes;
  // Until the copy is offered, `chore_held`; then the chore's `turn` once helpers have copied all the rest.
  u64 turn;
};

// Moves on to the block's next share, in one thread. If that is empty, the whole copy is complete.
OXSHMEM_OUTLINE void next_share(State *state, Share *share) {
  Chore *chore = &state->chore;
  u32 crew = port::load(&chore->crew.word), last = share->at / piece_bytes;
  bool offered = share->turn != chore_held;
  u64 turn = offered || last <= 2 * head_start ? share->turn : port::swap(&chore->turn.word, chore_held);
  bool holds = turn != chore_held;
  // A block that is alone pays for few claims, and one that is not leaves most to the helpers.
  u32 count = (head_start + last / 64) / (holds ? 1 + crew / 4 : 1) + 1;
  if (offered && last) last = claim(chore, count);
  u32 first = last - least(last, count);
  if (offered) {
    turn -= 2 * u64(last - first);
  } else if (holds) {
    port::acquire();
    port::store_pair(&chore->ends, {u64(share->to), u64(share->from)});
    port::store_release(&chore->left.word, u64(first));
    turn += 2 * u64(first);
  }
  // Asked anew for each share, since helpers come and go.
  if (holds && !crew && first >= head_start) port::store(&state->pinned->help_wanted.word, port::nanoseconds());
  share->bytes = (last - first) * piece_bytes + share->at % piece_bytes;
  share->at = first * piece_bytes, share->turn = turn;
  if (last || !holds) return;
  await_proxy(state, [&] { return port::load_acquire(&chore->done.word) == turn / 2; });
  port::store_release(&chore->turn.word, turn);
}

// Only the leader makes calls, which would save registers in every thread.
OXSHMEM_INLINE void copy_with_help(State *state, char *to, const char *from, size_t bytes) {
  __shared__ Share share;
  Block block;
  if (block.rank() == 0) share = {to, from, bytes, 0, chore_held};
  OXSHMEM_NO_UNROLL
  while (lead(block, [&] { port::far(next_share)(state, &share); }), share.bytes)
    copy_vectors<4, tile_lanes>(port::global(share.to + share.at), port::global(share.from + share.at), share.bytes,
                                block.rank(), block.size());
  block.sync();
}

// A copy in global memory, or a short one. The more blocks a kernel has, the less it has to gain.
template <size_t Align, class Scope>
OXSHMEM_INLINE void copy(const Context &ctx, char *to, const char *from, size_t bytes, Scope scope) {
  constexpr size_t worth_help = 1 << 20;
  if constexpr (is_block<Scope>)
    if (__builtin_expect(bytes >= worth_help, 0) && ctx.helped_ && scope.size() >= tile_lanes &&
        bytes / worth_help >= Grid{}.blocks())
      return copy_with_help(ctx.state_, to, from, bytes);
  copy<Align>(to, from, bytes, scope);
}

} // namespace oxshmem::detail

#endif
