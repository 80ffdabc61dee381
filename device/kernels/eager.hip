// Collectives that push their data into the other members' eager buffers, with no sync before or after. Only its own
// PE touches a source or a destination, so those may be any memory.
//
// The data is its own flag: a buffer holds zeros, and a receiver waits until the low half of each 8-byte word differs
// from that, reads the word and clears it. So every byte on a link is payload, and nothing wider than 8 bytes has to
// arrive at once. Those halves travel XORed with `scramble`. A vector in which one is then zero is followed by a mark.
//
// A call makes passes, which alternate between the halves of the buffer. In a pass, one thread owns each slot: it sends
// a vector in that slot to every other member, and receives one from each. A member that has sent in this pass has
// cleared the slot of the one before, so that half is free for the next. No thread waits for another of its own PE,
// and the members' grids may differ.
#include "node.hpp"

using namespace oxshmem;
using namespace oxshmem::detail;

namespace {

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

// What a block knows of one member.
template <bool Plain> struct Member {
  Part<Plain> source, dest; // the parts of this PE's that go to it and come from it
  Pair *buffer;
  u32 out, in; // where this PE's slots start in its half, and its own in this PE's
};

// One thread's part in one pass. `Inputs` is the batch in which it combines, and `Others` that in which it only moves.
template <class Inputs, class Others> struct Pass {
  static constexpr bool plain = Inputs::plain;
  const Context &ctx;
  const Team &team;
  const Eager &job;
  const Member<plain> *members; // from this PE on
  u32 size;
  u32 start;  // of this pass's half
  i64 offset; // of its first slot within a part

  OXSHMEM_INLINE u32 threads() const { return job.blocks * port::block_extent(0); }
  OXSHMEM_INLINE i64 at(u32 slot) const { return offset + slot * i64(16); }
  OXSHMEM_INLINE u32 second_shot() const { return start + (size - 1) * job.slots; }

  // Calls `f(slot, rows)` for each of this thread's batches, whose slots lie `threads()` apart.
  template <class B, class F> OXSHMEM_INLINE void for_slots(F f) const {
    u32 rank = port::block_index(0) * port::block_extent(0) + Block{}.rank();
    OXSHMEM_NO_UNROLL
    for (u32 slot = rank; slot < job.slots; slot += B::rows * threads()) {
      u32 rows = 1;
      OXSHMEM_UNROLL
      for (u32 row = 1; row < B::rows; ++row) rows += slot + row * threads() < job.slots;
      f(slot, rows);
    }
  }

  // Gives whether the vector shows.
  OXSHMEM_INLINE bool send(u32 step, u32 place, Vector value) const {
    port::store_pair(port::global(members[step].buffer) + (members[step].out + place), bit_cast<Pair>(scrambled(value)));
    return shows(scrambled(value));
  }
  OXSHMEM_INLINE void mark(u32 step, u32 place) const {
    port::store_release(marks(members[step].buffer, job.half) + (members[step].out + place), u8(1));
  }

  // Waits for the vectors at `place(row, column)`, and clears them. The column `own` is this PE's part of the source.
  template <class B, class Place>
  OXSHMEM_INLINE B receive(u32 slot, u32 rows, u32 columns, u32 own, Place place) const {
    Pair *buffer = port::global(job.buffer);
    OXSHMEM_NO_UNROLL
    for (u32 polls = 0;; ++polls, port::spin()) {
      B batch;
      bool complete = true;
      batch.each(rows, columns, [&](Vector &value, u32 row, u32 column) {
        if (column != own)
          value = load_vector(buffer + place(row, column));
        else
          value = members[0].source.read(at(slot + row * threads()));
      });
      batch.each(rows, columns, [&](Vector &value, u32, u32 column) { complete &= column == own || shows(value); });
      if (__builtin_expect(complete || polls > many_polls, 1)) {
        batch.each(rows, columns, [&](Vector &value, u32 row, u32 column) {
          if (column != own) port::store_pair(buffer + place(row, column), {0, 0}), value = scrambled(value);
        });
        return batch;
      }
      if (polls < many_polls) continue;
      OXSHMEM_NO_UNROLL
      for (u32 i = 0; i < rows * B::members; ++i)
        if (u32 row = i / B::members, column = i % B::members; column < columns && column != own)
          port::outlined(await_vector)(ctx.state_, ctx.ring_, job.call, buffer + place(row, column),
                                       marks(buffer, job.half) + place(row, column));
    }
  }

  OXSHMEM_INLINE void send_parts() const {
    for_slots<Others>([&](u32 slot, u32 rows) {
      auto read = [&](u32 step, u32 row) { return members[step].source.read(at(slot + row * threads())); };
      bool all_show = true;
      OXSHMEM_NO_UNROLL
      for (u32 step = 1; step < size; step += Others::members) {
        Others batch;
        batch.each(rows, size - step, [&](Vector &value, u32 row, u32 column) { value = read(step + column, row); });
        batch.each(rows, size - step, [&](Vector &value, u32 row, u32 column) {
          all_show &= send(step + column, start + slot + row * threads(), value);
        });
      }
      if (__builtin_expect(all_show, 1)) return;
      OXSHMEM_NO_UNROLL
      for (u32 row = 0; row < rows; ++row) {
        OXSHMEM_NO_UNROLL
        for (u32 step = 1; step < size; ++step)
          if (!shows(scrambled(read(step, row)))) mark(step, start + slot + row * threads());
      }
    });
  }

  OXSHMEM_INLINE void combine_parts(RuntimeOp op) const {
    for_slots<Inputs>([&](u32 slot, u32 rows) {
      Partial<plain> results[Inputs::rows];
      OXSHMEM_NO_UNROLL
      for (u32 first = 0; first < size; first += Inputs::members) {
        u32 own = team.rank_ - first;
        Inputs batch = receive<Inputs>(slot, rows, size - first, own, [&](u32 row, u32 column) {
          u32 member = first + column;
          return start + (member - (member > u32(team.rank_))) * job.slots + slot + row * threads();
        });
        if (!plain && first >= job.inputs) continue;
        OXSHMEM_UNROLL
        for (u32 row = 0; row < Inputs::rows; ++row)
          if (row == 0 || row < rows) results[row].add(op, batch.values[row], size - first, !first);
      }
      OXSHMEM_UNROLL
      for (u32 row = 0; row < Inputs::rows; ++row)
        if (row == 0 || row < rows) deliver(slot + row * threads(), results[row], op);
    });
  }

  OXSHMEM_INLINE void deliver(u32 slot, const Partial<plain> &result, RuntimeOp op) const {
    Vector value = plain || job.inputs ? result.rounded(op) : bit_cast<Vector>(Pair{op.identity, op.identity});
    OXSHMEM_NO_UNROLL
    for (u32 step = 1; size > 2 && job.method == Method::TwoShot && step < size; ++step)
      if (__builtin_expect(!send(step, second_shot() + slot, value), 0)) mark(step, second_shot() + slot);
    members[0].dest.write(at(slot), value);
  }

  OXSHMEM_INLINE void keep_own_part() const {
    if (members[0].dest.start == members[0].source.start) return;
    using Rows = Batch<1, Others::members * Others::rows>;
    for_slots<Rows>([&](u32 slot, u32 rows) {
      Rows batch;
      batch.each(rows, 1, [&](Vector &value, u32 row, u32) { value = members[0].source.read(at(slot + row * threads())); });
      batch.each(rows, 1, [&](Vector &value, u32 row, u32) { members[0].dest.write(at(slot + row * threads()), value); });
    });
  }

  OXSHMEM_INLINE void gather_parts(u32 from) const {
    for_slots<Others>([&](u32 slot, u32 rows) {
      OXSHMEM_NO_UNROLL
      for (u32 step = 1; step < size; step += Others::members) {
        Others batch = receive<Others>(slot, rows, size - step, Others::members, [&](u32 row, u32 column) {
          return from + members[step + column].in + slot + row * threads();
        });
        batch.each(rows, size - step, [&](Vector &value, u32 row, u32 column) {
          members[step + column].dest.write(at(slot + row * threads()), value);
        });
      }
    });
  }
};

// The team's round for this call. It carries no data, and only finds a member that is in another call.
OXSHMEM_INLINE void compare_calls(const Context &ctx, const Team &team, const Eager &job) {
  Round<Block> round(ctx, team, job.call, Block{});
  round.for_others([&](u32 member) { round.send(member, 0, job.signature); });
  round.for_others([&](u32 member) {
    if (round.receive(member, 0) != job.signature)
      refuse(ctx.state_, ctx.ring_, job.call, Refusal::OtherArguments, 0, 0, team.world_pe(member));
  });
  round.end();
}

template <class Inputs, class Others>
OXSHMEM_INLINE void exchange(const Context &ctx, const Team &team, const Eager &job, RuntimeOp op, u32 size) {
  __shared__ Member<Inputs::plain> members[most_members];
  u32 block = port::block_index(0), me = team.rank_;
  if (block == port::grid_extent(0) - 1) compare_calls(ctx, team, job);
  if (block >= job.blocks) return;
  u32 before = port::load(eager_passes(team));
  OXSHMEM_NO_UNROLL
  for (u32 step = Block{}.rank(); step < size; step += port::block_extent(0)) {
    u32 member = after_me(team, step);
    i64 earlier = member * job.slice;
    members[step] = {{job.source + member * job.source_stride, job.given - earlier},
                     {job.dest + member * job.dest_stride, job.bytes - earlier},
                     reinterpret_cast<Pair *>(copy_of(ctx, team, member, job.call, job.buffer, sizeof(Pair))),
                     (me - (me > member)) * job.slots,
                     (member - (member > me)) * job.slots};
  }
  Block{}.sync();
  OXSHMEM_NO_UNROLL
  for (u32 number = 0; number < job.passes; ++number) {
    // The last pass's slots must be clear before a member hears from this one.
    if (number) port::fence();
    u32 start = (before / odd_pass + number) % 2 * job.half;
    Pass<Inputs, Others> pass{ctx, team, job, members, size, start, i64(number) * job.slots * 16};
    pass.send_parts();
    if (job.method == Method::Gather)
      pass.keep_own_part();
    else
      pass.combine_parts(op);
    if (job.method != Method::OneShot) pass.gather_parts(job.method == Method::Gather ? start : pass.second_shot());
  }
  Block{}.sync();
  if (job.passes % 2 && Block{}.rank() == 0) port::fetch_add(eager_passes(team), block ? 1 : odd_pass + 1 - job.blocks);
}

} // namespace

extern "C" __global__ void __launch_bounds__(1024)
oxshmem_eager(Context ctx, Team team, Eager job, RuntimeOp op) {
  exchange<Batch<1, 1>, Batch<1, 1>>(ctx, team, job, op, team.size_);
}

extern "C" __global__ void __launch_bounds__(1024)
oxshmem_eager_two(Context ctx, Team team, Eager job, RuntimeOp op) {
  exchange<Batch<2, 2>, Batch<1, 4>>(ctx, team, job, op, 2);
}

extern "C" __global__ void __launch_bounds__(1024)
oxshmem_eager_many(Context ctx, Team team, Eager job, RuntimeOp op) {
  exchange<Batch<4, 1>, Batch<4, 1>>(ctx, team, job, op, team.size_);
}
