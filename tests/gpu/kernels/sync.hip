// Atomics, signals, waits and locks. The kernels check themselves.
#include "expect.hpp"

template <class T, class Scope>
OXSHMEM_INLINE void every_atomic(Context ctx, T *word, Scope scope, u32 *failure) {
  int pe = right_of(ctx);
  auto is = [&](T value) { return fence(ctx, scope), atomic_fetch(ctx, word, pe, scope) == value; };
  atomic_set(ctx, word, -5, pe, scope);
  EXPECT(is(-5));
  EXPECT(atomic_swap(ctx, word, -2, pe, scope) == T(-5));
  EXPECT(atomic_compare_swap(ctx, word, -3, 9, pe, scope) == T(-2));
  EXPECT(atomic_compare_swap(ctx, word, -2, 9, pe, scope) == T(-2));
  EXPECT(atomic_fetch_add(ctx, word, 2, pe, scope) == 9);
  atomic_inc(ctx, word, pe, scope);
  EXPECT(is(12));
  T old = 0;
  atomic_fetch_inc_nbi(ctx, &old, word, pe, scope);
  quiet(ctx, scope);
  EXPECT(old == 12);
  if constexpr (!detail::is_float<T>) {
    EXPECT(atomic_fetch_and(ctx, word, 6, pe, scope) == 13);
    EXPECT(atomic_fetch_or(ctx, word, 5, pe, scope) == 4);
    EXPECT(atomic_fetch_xor(ctx, word, 3, pe, scope) == 5);
    atomic_or(ctx, word, ~T(7), pe, scope);
    EXPECT(is(-2));
  }
}

// `words` has 8 for each thread and 8 more.
extern "C" __global__ void atomics(Context ctx, u64 *words, u32 *failure) {
  u64 *own = words + 8 * Block{}.rank(), *shared = words + 8 * Block{}.size();
  every_atomic(ctx, own, Thread{}, failure);
  every_atomic(ctx, reinterpret_cast<float *>(own + 1) + 1, Thread{}, failure);
  every_atomic(ctx, reinterpret_cast<int *>(words + 8 * (Block{}.rank() / wave_size) + 2), Wave{}, failure);
  every_atomic(ctx, reinterpret_cast<double *>(shared), Block{}, failure);
}

extern "C" __global__ void count(Context ctx, u64 *word, u32 rounds) {
  for (u32 i = 0; i < rounds; ++i) {
    if (i % 2) atomic_add(ctx, word, 1, 0);
    else atomic_fetch_inc(ctx, word, 0);
  }
}

// Each PE passes data to the right, and answers to the left once it has checked what came.
extern "C" __global__ void __launch_bounds__(256)
relay(Context ctx, u32 *data, u32 *outbox, u64 *signals, u32 rounds, u32 *failure) {
  Block block;
  for (u32 round = 1; round <= rounds; ++round) {
    u32 count = round % 3 ? round % 5 : round * 977 % 20000;
    for (u32 i = block.rank(); i < count; i += block.size()) outbox[i] = round * 100000 + i;
    Signal how = round % 2 ? Signal::Add : Signal::Set;
    put_signal(ctx, data, outbox, count, signals, round % 2 ? 1 : round, how, right_of(ctx), block);
    EXPECT(signal_wait_until(ctx, signals, Cmp::Ge, round, block) == round);
    get(ctx, outbox, data, count, ctx.my_pe(), block);
    for (u32 i = block.rank(); i < count; i += block.size()) EXPECT(outbox[i] == round * 100000 + i);
    signal_add(ctx, signals + 1, 1, left_of(ctx), block);
    while (signal_fetch(ctx, signals + 1, block) != round) {}
  }
}

// Every block puts on one context. The last to finish fences and sets a flag with a plain put.
extern "C" __global__ void shared_context(Context ctx, u64 *data, u64 *flag, u32 *finished, u64 round,
                                          u32 *failure) {
  Grid grid;
  constexpr u64 each = 8;
  for (u64 i = 0; i < each; ++i) p(ctx, data + grid.rank() + i * grid.size(), round, right_of(ctx));
  bool last = Block{}.once([&] {
    port::release();
    return (port::fetch_add(finished, 1u) + 1) % grid.blocks() == 0;
  });
  if (!last) return;
  fence(ctx, Block{});
  if (Block{}.rank() == 0) p(ctx, flag, round, right_of(ctx));
  wait_until(ctx, flag, Cmp::Eq, round, Block{});
  for (u64 i = Block{}.rank(); i < each * grid.size(); i += Block{}.size())
    EXPECT(port::load(data + each * grid.size() - 1 - i) == round);
}

// `words` is 4 zeros, of which the left neighbour sets number 2 to -7.
extern "C" __global__ void waits(Context ctx, int *words, u32 *failure) {
  Block block;
  __shared__ size_t found[4];
  const int none[4] = {1, 1, 1, 1}, not_two[4] = {0, 0, 1, 0}, values[4] = {0, 1, -7, 0};
  EXPECT(!wait_until_for(ctx, words, Cmp::Ne, 0, Timeout{200'000}, block));
  EXPECT(wait_until_any(ctx, words, 4, none, Cmp::Ne, 0) == no_index);
  EXPECT(wait_until_some(ctx, words, 0, found, nullptr, Cmp::Ne, 0, block) == 0);
  EXPECT(test_all(ctx, words, 4, none, Cmp::Ne, 0));
  if (block.rank() == 0) p(ctx, words + 2, -7, right_of(ctx));
  EXPECT(wait_until_any(ctx, words, 4, nullptr, Cmp::Lt, 0, Wave{}) == 2);
  EXPECT(wait_until_for(ctx, words + 2, Cmp::Le, -7, Timeout{0}));
  wait_until_all(ctx, words, 4, not_two, Cmp::Eq, 0, block);
  wait_until_all(ctx, words + 2, 2, nullptr, Cmp::Eq, values + 2);
  EXPECT(wait_until_some(ctx, words, 4, found, nullptr, Cmp::Eq, values, block) == 3);
  EXPECT(found[0] == 0 && found[1] == 2 && found[2] == 3);
  EXPECT(test_some(ctx, words, 4, found, not_two, Cmp::Gt, 0, block) == 0);
  EXPECT(test_any(ctx, words, 4, nullptr, Cmp::Lt, values, block) == 1);
  EXPECT(test_any(ctx, words, 4, not_two, Cmp::Ne, 0) == no_index);
  u32 seen = 0;
  for (int i = 0; i < 2000 && seen != 0b1011; ++i) seen |= 1 << test_any(ctx, words, 4, nullptr, Cmp::Eq, 0, block);
  EXPECT((seen & ~0b1011) == 0);
  EXPECT(block.once([&] { return seen; }) == seen);
  EXPECT(seen == 0b1011);
  EXPECT(!test_all(ctx, words, 4, nullptr, Cmp::Ge, 0) && test(ctx, words + 2, Cmp::Gt, -8));
}

// Adds 3 for each block to `total` on the last PE, with no atomic.
extern "C" __global__ void locks(Context all, u64 *lock, u64 *total, u32 *failure) {
  Context ctx = all.context(Grid{}.block());
  int home = ctx.n_pes() - 1;
  auto add = [&] { p(ctx, total, g(ctx, total, home) + 1, home); };
  if (Block{}.rank() < 2) with_lock(ctx, lock, add);
  set_lock(ctx, lock, Block{});
  EXPECT(!try_lock(ctx, lock, Block{}));
  if (Block{}.rank() == Block{}.size() - 1) add();
  clear_lock(ctx, lock, Block{});
}

// Every block tells the right neighbour that it has started, and stays until all have been answered.
extern "C" __global__ void FEWEST_REGISTERS crowd(Context ctx, u64 *started, u64 *arrived) {
  atomic_fetch_inc(ctx, started, right_of(ctx), Block{});
  wait_until(ctx, arrived, Cmp::Ge, Grid{}.blocks(), Block{});
}

// The first ticket that finds its ring full belongs to a lane that is stalled until the next has a slot.
extern "C" __global__ void behind_a_stalled_lane(Context ctx, u64 *word) {
  using namespace detail;
  RingState *counts = &ctx.state_->rings[ctx.ring_];
  while (port::load(&counts->tickets.word) < port::load(&counts->consumed.word) + ring_slots)
    p(ctx, word, 1, right_of(ctx));
  u64 stalled = port::fetch_add(&counts->tickets.word, u64(1));
  p(ctx, word, 2, right_of(ctx));
  write_slot(&ctx.state_->pinned->rings[ctx.ring_], stalled, {Kind::Fence, 0, 0});
  quiet(ctx);
}

// Waits to be told of an address, which may be newer than its context, and puts there.
extern "C" __global__ void put_when_told(Context ctx, u64 *told) {
  u64 address = signal_wait_until(ctx, told, Cmp::Ne, 0);
  p(ctx, reinterpret_cast<u64 *>(address), 100 + ctx.my_pe(), right_of(ctx));
}

// The leader ends as it does when the job fails, and so has no result for the others.
extern "C" __global__ void leader_ends(u32 in_waves, u32 *failure) {
  auto end = [] { return port::end_thread(), 0u; };
  in_waves ? Wave{}.once(end) : Block{}.once(end);
  EXPECT(false);
}

extern "C" __global__ void misuse(Context ctx, u32 call, u8 *at, u64 count, int pe) {
  if (call == 0) put(ctx, at, at, count, pe, Grid{});
  if (call == 1) atomic_add(ctx, reinterpret_cast<u64 *>(at), 1, pe);
  if (call == 2) get(ctx, reinterpret_cast<u64 *>(at), reinterpret_cast<u64 *>(at), count, pe);
  if (call == 3) pe_quiet(ctx, &pe, 1);
}
