// Eager collectives of one pass and plain parts, on up to eight members, with a thread for each slot. Such a call lasts
// as long as one thread's instructions, so this has no tables and no loops over members. It sends the same as `eager.hip`.
#include "eager.hpp"

using namespace oxshmem;
using namespace oxshmem::detail;

namespace {

// Where a thread sends and receives. An entry for a member that does not exist repeats one for a member that does, and
// so does this PE's own in `in`. That leaves no branch between the loads.
struct Rows {
  Pair *out[7];  // where this PE's slots start in the first half of each other member's buffer
  u32 member[7]; // those members
  u32 in[8];     // where each member's slots start in a half of this PE's
};

// A thread's exchange with at most `Most` members.
template <u32 Most> struct Slot {
  const Context &ctx;
  const Eager &job;
  const Rows &rows;
  u32 me, size, slot;

  template <u32 Count, class F> static OXSHMEM_INLINE void times(F f) {
    OXSHMEM_UNROLL
    for (u32 i = 0; i < Count; ++i) f(i);
  }

  // A pass is far shorter than 4 GiB.
  OXSHMEM_INLINE bool exists(u32 member, i64 bytes) const { return slot * 16 + member * u32(job.slice) < u32(bytes); }
  OXSHMEM_INLINE Vector *in_part(char *start, u32 member, u32 stride) const {
    return port::global(reinterpret_cast<Vector *>(start)) + (slot + member * (stride / 16));
  }
  OXSHMEM_INLINE Vector read(u32 member) const {
    return exists(member, job.given) ? *in_part(job.source, member, job.source_stride) : Vector{};
  }
  OXSHMEM_INLINE void write(u32 member, Vector value) const {
    if (exists(member, job.bytes)) *in_part(job.dest, member, job.dest_stride) = value;
  }

  template <class Value> OXSHMEM_INLINE void send(u32 place, Value value) const {
    bool all_show = true;
    times<Most - 1>([&](u32 i) {
      if (i < Most / 2 || i < size - 1) port::store_pair(port::global(rows.out[i]) + place, bit_cast<Pair>(scrambled(value(i))));
      all_show &= shows(scrambled(value(i)));
    });
    if (__builtin_expect(all_show, 1)) return;
    port::release();
    times<Most - 1>([&](u32 i) {
      u32 row = (me - (me > rows.member[i])) * job.slots;
      if (i < size - 1 && !shows(scrambled(value(i)))) port::store(marks(rows.out[i] - row, job.half) + row + place, u8(1));
    });
  }

  OXSHMEM_INLINE void receive(Vector (&values)[Most], u32 place, Vector own) const {
    Pair *buffer = port::global(job.buffer);
    auto poll = [&] {
      bool complete = true;
      times<Most>([&](u32 i) { values[i] = Most == 2 && i ? values[0] : load_vector(buffer + (place + rows.in[i])); });
      times<Most>([&](u32 i) { complete &= shows(values[i]); });
      return complete;
    };
    u32 polls = many_polls;
    OXSHMEM_NO_UNROLL
    while (!poll() && --polls) port::spin();
    if (__builtin_expect(!polls, 0)) {
      OXSHMEM_NO_UNROLL
      for (u32 at = place; at < place + (size - 1) * job.slots; at += job.slots)
        port::outlined(await_vector)(ctx.state_, ctx.ring_, job.call, buffer + at, marks(buffer, job.half) + at);
      poll();
    }
    times<Most - 1>([&](u32 row) {
      if (row < Most / 2 || row < size - 1) port::store_pair(buffer + (place + row * job.slots), {0, 0});
    });
    times<Most>([&](u32 i) { values[i] = i == me ? own : scrambled(values[i]); });
  }

  OXSHMEM_INLINE void exchange(RuntimeOp op, u32 before) const {
    Vector values[Most], own = read(me);
    // Each branch uses `before` only after its loads, so that they need not wait for that one.
    auto place = [&] { return first_half(job, before) + slot; };
    if (job.source_stride) {
      times<Most - 1>([&](u32 i) { values[i] = read(rows.member[i]); });
      send(place(), [&](u32 i) { return values[i]; });
    } else {
      send(place(), [&](u32) { return own; });
    }
    receive(values, place(), own);
    if (job.method != Method::Gather) {
      Partial<true> result;
      result.add(op, values, Most == 2 ? 2 : size, true);
      own = result.rounded(op);
      if (Most == 2 || __builtin_expect(job.method == Method::OneShot, 1)) return write(me, own);
      u32 second = place() + (size - 1) * job.slots;
      send(second, [&](u32) { return own; });
      receive(values, second, own);
    }
    times<Most>([&](u32 i) {
      if (i <= Most / 2 || i < size) write(i, values[i]);
    });
  }
};

} // namespace

// For teams of more than half of `most` members.
#define OXSHMEM_SHORT(most, threads)                                                               \
  extern "C" __global__ void OXSHMEM_THREADS(threads)                                              \
  oxshmem_eager_short_##most(Context ctx, Team team, Eager job, RuntimeOp op, Rows rows) {         \
    run_eager(ctx, team, job, [&](u32 before) {                                                    \
      u32 slot = port::block_index(0) * port::block_extent(0) + Block{}.rank();                    \
      Slot<most> own{ctx, job, rows, u32(team.rank_), u32(team.size_), slot};                      \
      if (slot < job.slots) own.exchange(op, before);                                              \
    });                                                                                            \
  }
OXSHMEM_SHORT(2, 1024)
OXSHMEM_SHORT(4, 1024)
OXSHMEM_SHORT(8, 768)
