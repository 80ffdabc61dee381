// Collectives that push their data into the other members' eager buffers, with no sync before or after. Only its own
// PE touches a source or a destination, so those may be any memory.
//
// The data is its own flag: a buffer holds zeros, and a receiver waits until the low half of each 8-byte word differs
// from that, reads the word and clears it. So every byte on a link is payload, and nothing wider than 8 bytes has to
// arrive at once. Those halves travel XORed with `scramble`. A vector in which one is then zero is followed by a mark.
//
// A call makes passes, which alternate between the halves of the buffer. In a pass, one thread owns each slot: it sends
// a vector in that slot to every other member, and receives one from each. A member that has sent in this pass has
// cleared the slot of the one before, so that half is free for the next. All members have the same grid,
// so a block waits only for those of its own number.
#ifndef OXSHMEM_KERNELS_EAGER_HPP
#define OXSHMEM_KERNELS_EAGER_HPP

#include "node.hpp"

namespace oxshmem::detail {

// A NaN in every type of float, but not one that arithmetic gives.
constexpr u32 scramble = 0xffa7ffd3;
// Each block adds a share of this to `eager_passes`, so the bit flips only when all have read it.
constexpr u32 odd_pass = 1 << 16;

enum class Method : u8 {
  Gather,  // each member's part goes to its place in `dest`
  OneShot, // the parts are combined
  TwoShot, // each member combines one slice, and sends the result to all; there are at least three
};

// As in `src/gpu/queue/eager.rs`.
struct Eager {
  char *dest, *source;
  i64 bytes;                         // of a part, or of all slices together
  i64 given;                         // the same, or 0 if this member gives zeros
  size_t dest_stride, source_stride; // from one member's part to the next
  size_t slice;                      // both strides in a two-shot, and else 0
  Pair *buffer;                      // two halves, and then a mark for each of their vectors
  u64 signature;                     // of the arguments that all members give alike
  u32 half, slots, passes;
  u32 blocks; // that move data; one more may follow them
  u32 inputs; // how many members are combined
  Call call;
  Method method;
};

OXSHMEM_INLINE Vector scrambled(Vector v) { return {v.x ^ scramble, v.y, v.z ^ scramble, v.w}; }
OXSHMEM_INLINE bool shows(Vector v) { return (v.x != 0) & (v.z != 0); }
OXSHMEM_INLINE Vector load_vector(const Pair *at) { return bit_cast<Vector>(port::load_pair(at)); }
OXSHMEM_INLINE u8 *marks(Pair *buffer, u32 half) { return port::global(reinterpret_cast<u8 *>(buffer + 2 * half)); }

// Waits until a vector shows or is marked, and clears its mark.
OXSHMEM_OUTLINE void await_vector(State *state, u32 ring, Call call, const Pair *at, u8 *mark) {
  // A whole grid waits here, so each thread seldom takes its turn at the inbox.
  constexpr u32 polls = 255;
  bool marked = false;
  spin_until(state, polls, {call, at, Cmp::Ne, 0, ring},
             [&](u64 &) { return (marked = port::load(mark)) || shows(load_vector(at)); });
  if (marked) port::acquire(), port::store(mark, u8(0));
}

// The team's round for this call. It carries no data, and only finds a member that is in another call.
OXSHMEM_INLINE void compare_calls(const Context &ctx, const Team &team, const Eager &job) {
  Round<Block> round(ctx, team, job.call, Block{});
  announce(round, job.signature);
  await_signatures(ctx, team, round, job.call, job.signature);
  round.end();
}

// Where a call's first half starts, given `eager_passes` from `before` it.
OXSHMEM_INLINE u32 first_half(const Eager &job, u32 before) { return before / odd_pass % 2 * job.half; }

// Runs `move(before)` on the blocks that move data.
template <class Move> OXSHMEM_INLINE void run_eager(const Context &ctx, const Team &team, const Eager &job, Move move) {
  u32 block = port::block_index(0);
  if (block == port::grid_extent(0) - 1) compare_calls(ctx, team, job);
  if (block >= job.blocks) return;
  move(port::load(eager_passes(team)));
  Block{}.sync();
  if (job.passes % 2 && Block{}.rank() == 0) port::fetch_add(eager_passes(team), block ? 1 : odd_pass + 1 - job.blocks);
}

} // namespace oxshmem::detail

#endif
