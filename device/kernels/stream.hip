// Operations that the host queues on a stream. All that changes from call to call lives in device
// memory, so a captured graph can be replayed.
#include "combine.hpp"

using namespace oxshmem;
using namespace oxshmem::detail;

// One block's sum of four `f16` or `bf16`, or its reduction of any other word.
template <> struct oxshmem::detail::Total<RuntimeOp> {
  Pair held; // four sums as `float` if the sum is wide, or else the word

  OXSHMEM_INLINE static bool widens(RuntimeOp op) { return op.wide && op.element <= Element::Bf16; }
  OXSHMEM_INLINE void add(RuntimeOp op, u64 word, bool first) {
    if (!widens(op)) {
      held.low = first ? word : op(held.low, word);
      return;
    }
    auto one = [&](u32 bits) { return to_bits(op.element == Element::F16 ? widened<f16>(bits) : widened<bf16>(bits)); };
    Pair next{one(word) | one(word >> 16) << 32, one(word >> 32) | one(word >> 48) << 32};
    Packed<float, Sum> plus{};
    held = first ? next : Pair{plus(held.low, next.low), plus(held.high, next.high)};
  }
  OXSHMEM_INLINE u64 get(RuntimeOp op) const {
    auto two = [&](u64 sums) -> u64 {
      float low = from_bits<float>(sums), high = from_bits<float>(sums >> 32);
      return op.element == Element::F16 ? narrowed<f16>(low, high) : narrowed<bf16>(low, high);
    };
    return widens(op) ? two(held.low) | two(held.high) << 32 : held.low;
  }
};

namespace {

// The stream's earlier kernels may have used any context.
OXSHMEM_INLINE void quiet_every_context(const Context &ctx) {
  if (ctx.remote_ && Block{}.rank() < ring_count) quiet(ctx.context(Block{}.rank()));
}

// Moves the words of strided blocks whose far ends are mapped, one to a thread.
template <class W>
OXSHMEM_INLINE void copy_strided(char *to, const char *from, StridedBlocks blocks) {
  size_t each = blocks.bytes / sizeof(W);
  OXSHMEM_NO_UNROLL
  for (size_t i = Grid{}.rank(); i < blocks.count * each; i += Grid{}.size()) {
    i64 block = each == 1 ? i : i / each, at = (i - block * each) * sizeof(W);
    *reinterpret_cast<Alias<W> *>(to + block * blocks.dest_stride + at) =
        *reinterpret_cast<const Alias<W> *>(from + block * blocks.source_stride + at);
  }
}

// The words of a wait, and what they are compared with: `values[i]`, or `value` if that is null.
struct Words {
  const void *words, *values;
  const int *skip;
  size_t count;
  u64 value;
  Element element;
  Cmp cmp;
};

template <class T> OXSHMEM_INLINE void await_words(const Context &ctx, Words all) {
  auto *words = static_cast<const T *>(all.words), *values = static_cast<const T *>(all.values);
  T seen;
  OXSHMEM_NO_UNROLL
  for (size_t i = Block{}.rank(); i < all.count; i += Block{}.size())
    if (!all.skip || !all.skip[i]) await(ctx, Call::Wait, words + i, all.cmp, values ? values[i] : T(all.value), seen);
}

} // namespace

// A put or a get; then, if `word` is not null, a signal, for which the grid has one block at most.
extern "C" __global__ void __launch_bounds__(512)
oxshmem_transfer(Context ctx, char *remote, char *local, size_t bytes, int pe, bool puts,
                 u64 *word, u64 value, Signal how) {
  if (bytes) {
    Route to = route(ctx, puts ? Call::Put : Call::Get, remote, bytes, pe, 1, Block{});
    if (to.mapped()) {
      char *dest = puts ? to.pointer<char>() : local, *source = puts ? local : to.pointer<char>();
      if (overlap(dest, bytes, source, bytes))
        copy_overlapping(dest, source, bytes, Grid{});
      else
        copy(dest, source, bytes, Grid{});
    } else {
      // The copy engine takes heap memory as one piece; other memory is staged by all blocks.
      bool whole = find(ctx.state_, u64(local), bytes) != no_address;
      auto send = [&](auto scope) {
        if (puts)
          offload<blocking_put>(ctx, to, local, bytes, pe, scope);
        else
          offload<blocking_get>(ctx, to, local, bytes, pe, scope);
      };
      if (!whole)
        send(Grid{});
      else if (Grid{}.block() == 0)
        send(Block{});
    }
  }
  if (word) signal(ctx, word, value, how, pe, Block{});
}

// A put of the low `bytes` of `value`, which are 1, 2, 4 or 8, to an aligned word.
extern "C" __global__ void __launch_bounds__(32)
oxshmem_store(Context ctx, char *remote, u64 value, u32 bytes, int pe) {
  if (Block{}.rank() != 0) return;
  if (bytes == 8) put_word(ctx, reinterpret_cast<u64 *>(remote), value, pe);
  if (bytes == 4) put_word(ctx, reinterpret_cast<u32 *>(remote), u32(value), pe);
  if (bytes == 2) put_word(ctx, reinterpret_cast<u16 *>(remote), u16(value), pe);
  if (bytes == 1) put_word(ctx, reinterpret_cast<u8 *>(remote), u8(value), pe);
}

// A put or a get of `count` blocks of `bytes`, neither of them 0. The strides are in bytes.
extern "C" __global__ void __launch_bounds__(256)
oxshmem_strided(Context ctx, char *remote, char *local, i64 remote_stride, i64 local_stride, size_t bytes,
                size_t count, int pe, bool puts) {
  char *there = fast_route(ctx, remote, pe).pointer<char>(), *to = puts ? there : local, *from = puts ? local : there;
  StridedBlocks blocks{to - from, puts ? remote_stride : local_stride, puts ? local_stride : remote_stride, bytes, count};
  bool fast = is_fast(ctx, remote, bytes, pe) && is_fast(ctx, remote + i64(count - 1) * remote_stride, bytes, pe);
  if (fast || pe == ctx.pe_) require_apart(ctx, puts ? Call::Put : Call::Get, blocks, true, Grid{});
  if (fast) {
    u64 bits = u64(to) | u64(from) | remote_stride | local_stride | bytes;
    if (bits % 16 == 0) return copy_strided<Vector>(to, from, blocks);
    if (bits % 8 == 0) return copy_strided<u64>(to, from, blocks);
    return bits % 4 == 0 ? copy_strided<u32>(to, from, blocks) : copy_strided<u8>(to, from, blocks);
  }
  size_t slice = (count - 1) / Grid{}.blocks() + 1, first = Grid{}.block() * slice;
  if (first >= count) return;
  remote += i64(first) * remote_stride, local += i64(first) * local_stride, count = least(slice, count - first);
  if (puts)
    ibput(ctx, remote, local, remote_stride, local_stride, bytes, count, pe, Block{});
  else
    ibget(ctx, local, remote, local_stride, remote_stride, bytes, count, pe, Block{});
}

extern "C" __global__ void __launch_bounds__(256)
oxshmem_wait_all(Context ctx, Words all) {
  switch (all.element) {
  case Element::I16: return await_words<short>(ctx, all);
  case Element::U16: return await_words<u16>(ctx, all);
  case Element::I32: return await_words<int>(ctx, all);
  case Element::U32: return await_words<u32>(ctx, all);
  case Element::I64: return await_words<i64>(ctx, all);
  default: return await_words<u64>(ctx, all);
  }
}

extern "C" __global__ void __launch_bounds__(32)
oxshmem_wait(Context ctx, const u64 *word, Cmp cmp, u64 value) {
  signal_wait_until(ctx, word, cmp, value, Block{});
}

extern "C" __global__ void __launch_bounds__(32)
oxshmem_quiet(Context ctx) {
  quiet_every_context(ctx);
  quiet(ctx, Block{});
}

extern "C" __global__ void __launch_bounds__(32)
oxshmem_sync(Context ctx, Team team, Call call, bool publish) {
  if (call == Call::Barrier) quiet_every_context(ctx);
  sync_team(ctx, team, call, publish, Block{});
}

extern "C" __global__ void __launch_bounds__(1024)
oxshmem_gather(Context ctx, Team team, Gather job) { gather<1>(ctx, team, job, Block{}); }

extern "C" __global__ void __launch_bounds__(1024)
oxshmem_reduce(Context ctx, Team team, Reduction job, RuntimeOp op) {
  reduce(ctx, team, job, op, Block{});
}

// `total`, unless null, gets the number of elements that came.
extern "C" __global__ void __launch_bounds__(1024)
oxshmem_gather_varying(Context ctx, Team team, Varying job, size_t *total) {
  size_t count = gather_varying<1>(ctx, team, job, Block{});
  if (total && Block{}.rank() == 0) *total = count;
}

extern "C" __global__ void __launch_bounds__(1024)
oxshmem_gather_strided(Context ctx, Team team, Strided job) {
  if ((u64(job.dest) | u64(job.source) | job.element) % 4)
    gather_strided<1>(ctx, team, job, Block{});
  else
    gather_strided<4>(ctx, team, job, Block{});
}
