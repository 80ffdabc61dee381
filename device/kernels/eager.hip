// Eager collectives of any length, on any number of members.
#include "eager.hpp"

using namespace oxshmem;
using namespace oxshmem::detail;

namespace {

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

template <class Inputs, class Others>
OXSHMEM_INLINE void make_passes(const Context &ctx, const Team &team, const Eager &job, RuntimeOp op, u32 size, u32 before) {
  __shared__ Member<Inputs::plain> members[most_members];
  u32 me = team.rank_;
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
  u32 start = first_half(job, before);
  OXSHMEM_NO_UNROLL
  for (u32 number = 0; number < job.passes; ++number, start = job.half - start) {
    // The last pass's slots must be clear before a member hears from this one.
    if (number) in_leader(Block{}, [] { port::fence(); });
    Pass<Inputs, Others> pass{ctx, team, job, members, size, start, i64(number) * job.slots * 16};
    pass.send_parts();
    if (job.method == Method::Gather)
      pass.keep_own_part();
    else
      pass.combine_parts(op);
    if (job.method != Method::OneShot) pass.gather_parts(job.method == Method::Gather ? start : pass.second_shot());
  }
}

template <class Inputs, class Others>
OXSHMEM_INLINE void exchange(const Context &ctx, const Team &team, const Eager &job, RuntimeOp op, u32 size) {
  run_eager(ctx, team, job, [&](u32 before) { make_passes<Inputs, Others>(ctx, team, job, op, size, before); });
}

} // namespace

extern "C" __global__ void OXSHMEM_THREADS(1024)
oxshmem_eager(Context ctx, Team team, Eager job, RuntimeOp op) {
  exchange<Batch<1, 1>, Batch<1, 1>>(ctx, team, job, op, team.size_);
}

extern "C" __global__ void OXSHMEM_THREADS(1024)
oxshmem_eager_two(Context ctx, Team team, Eager job, RuntimeOp op) {
  exchange<Batch<2, 2>, Batch<1, 4>>(ctx, team, job, op, 2);
}

extern "C" __global__ void OXSHMEM_THREADS(1024)
oxshmem_eager_many(Context ctx, Team team, Eager job, RuntimeOp op) {
  exchange<Batch<4, 1>, Batch<4, 1>>(ctx, team, job, op, team.size_);
}
