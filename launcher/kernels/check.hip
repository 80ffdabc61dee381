// The kernels of `oxshmem check`. Each does what the host does in `check/ordering.rs` and
// `check/atomics.rs`, so that a kernel and a host can be the two ends of one test.
#include <oxshmem.hpp>

using namespace oxshmem;

// The enums, structs and constants here repeat those of `plan.rs`, `gpu.rs` and `stress.rs` in `check/`.
enum class Order : u32 { Fence, Signal, Quiet, ThirdPe, ManyBlocks };
enum class Update : u32 { Add, FetchAdd, CompareSwap, Swap, AndOr, Xor, FloatAdd };
constexpr u32 line_words = 16, burst = 4;

// What one end of an ordering test saw. It is in the GPU heap, and zero at the start.
struct Outcome {
  u64 wrong, expected, seen; // how many words were wrong, and one of them
  u64 timed_out;             // the round whose flag or acknowledgement never came
  u64 finished;              // the last round, once the first thread has done it
  u64 blocks_done;           // for `Order::ManyBlocks`
};

// Rounds of messages between two PEs. Each thread has a link if a message is one word; else each block.
struct Exchange {
  u64 *data, *flags, *acks;
  u64 *buffer; // this PE's own side of puts and gets
  Outcome *outcome;
  u64 first_round, rounds, timeout;
  Order order;
  u32 words;
  int peer, holder; // the other end, and the PE that the data is put to
};

// Where a link's data and its flag are. One of the two is scattered and the other packed, so that
// they take different paths through the caches.
struct Link {
  u32 data, flag;
  OXSHMEM_INLINE Link(const Exchange &, Thread) : data(Grid{}.rank() * line_words), flag(Grid{}.rank()) {}
  OXSHMEM_INLINE Link(const Exchange &e, Block)
      : data(Grid{}.block() * e.words), flag(Grid{}.block() * line_words) {}
};

OXSHMEM_INLINE u64 stamp(u64 round, u32 index) { return round << 24 | index; }

template <class Scope>
OXSHMEM_INLINE bool arrives(const Context &ctx, const Exchange &e, const u64 *word, u64 value, u64 round,
                            Scope scope) {
  bool arrived = wait_until_for(ctx, word, Cmp::Ge, value, Timeout{e.timeout}, scope);
  if (!arrived) e.outcome->timed_out = round;
  return arrived;
}

// The first block waits until all have put their data, and then raises all their flags.
OXSHMEM_INLINE bool flag_for_all_blocks(const Context &ctx, const Exchange &e, u64 round) {
  signal_add(ctx, &e.outcome->blocks_done, 1, ctx.my_pe(), Block{});
  if (Grid{}.block() != 0) return true;
  u64 all = (round - e.first_round + 1) * Grid{}.blocks();
  if (!arrives(ctx, e, &e.outcome->blocks_done, all, round, Block{})) return false;
  fence(ctx, Block{});
  for (u32 block = Block{}.rank(); block < Grid{}.blocks(); block += Block{}.size())
    p(ctx, e.flags + block * line_words, round, e.peer);
  return true;
}

template <class Scope> OXSHMEM_INLINE void send(const Context &job, const Exchange &e, Scope scope) {
  Link at(e, scope);
  u32 own = e.order == Order::ManyBlocks ? 0 : Grid{}.block();
  Context ctx = job.context(own);
  u64 *data = e.data + at.data, *source = e.buffer + at.data, *flag = e.flags + at.flag;
  for (u64 round = e.first_round; round < e.first_round + e.rounds; ++round) {
    for (u32 i = scope.rank(); i < e.words; i += scope.size()) source[i] = stamp(round, at.data + i);
    if (e.order == Order::Signal) {
      bool adds = (round - e.first_round) % 2;
      put_signal(ctx, data, source, e.words, flag, adds ? 1 : round, adds ? Signal::Add : Signal::Set, e.peer, scope);
    } else {
      put_nbi(ctx, data, source, e.words, e.holder, scope);
      if (e.order == Order::ManyBlocks) {
        if (!flag_for_all_blocks(ctx, e, round)) return;
      } else {
        if (e.order == Order::Fence) fence(ctx, scope);
        else quiet(ctx, scope);
        // After a quiet the flag goes by another context, so that nothing else orders it.
        if (scope.rank() == 0) p(job.context(own + (e.order != Order::Fence)), flag, round, e.peer);
      }
    }
    if (!arrives(ctx, e, e.acks + at.flag, round, round, scope)) return;
  }
  if (Grid{}.rank() == 0) e.outcome->finished = e.first_round + e.rounds - 1;
}

template <class Scope> OXSHMEM_INLINE void receive(const Context &job, const Exchange &e, Scope scope) {
  Link at(e, scope);
  Context ctx = job.context(Grid{}.block());
  bool is_here = e.holder == ctx.my_pe();
  u64 *words = (is_here ? e.data : e.buffer) + at.data, wrong = 0, expected = 0, seen = 0;
  u64 round = e.first_round;
  for (; round < e.first_round + e.rounds && arrives(ctx, e, e.flags + at.flag, round, round, scope); ++round) {
    if (!is_here) get(ctx, words, e.data + at.data, e.words, e.holder, scope);
    // Plain loads, of which the caches hold the last round's. What was written last is read first.
    for (u32 done = scope.rank(); done < e.words; done += scope.size()) {
      u32 i = e.words - 1 - done;
      u64 word = words[i];
      if (word != stamp(round, at.data + i)) ++wrong, expected = stamp(round, at.data + i), seen = word;
    }
    signal_set(ctx, e.acks + at.flag, round, e.peer, scope);
  }
  if (wrong && atomic_fetch_add(ctx, &e.outcome->wrong, wrong, ctx.my_pe()) == 0)
    e.outcome->expected = expected, e.outcome->seen = seen;
  if (Grid{}.rank() == 0) e.outcome->finished = round - 1;
}

extern "C" __global__ void __launch_bounds__(256) check_send(Context ctx, Exchange e) {
  if (e.words == 1) send(ctx, e, Thread{});
  else send(ctx, e, Block{});
}

extern "C" __global__ void __launch_bounds__(256) check_receive(Context ctx, Exchange e) {
  if (e.words == 1) receive(ctx, e, Thread{});
  else receive(ctx, e, Block{});
}

OXSHMEM_INLINE u64 hash(u64 value) {
  value = (value ^ value >> 31) * 0x9e3779b97f4a7c15;
  value = (value ^ value >> 29) * 0xbf58476d1ce4e5b9;
  return value ^ value >> 32;
}

// What `check_stress` does to the memory.
enum class Load : u32 {
  Swaps,      // every thread swaps one of a few words, which fills the queues of their cache banks
  Stores,     // the same with stores, which nothing waits for
  Sequential, // stores through more memory than the caches hold
  Scattered,  // the same at random places
};

// Loads the memory system until the test's kernel has written `outcome`, and for 0.1 s at most.
extern "C" __global__ void __launch_bounds__(256)
    check_stress(Load load, u64 *memory, size_t words, u64 seed, const Outcome *outcome) {
  u64 start = port::nanoseconds(), value = 0, rank = Grid{}.rank(), size = Grid{}.size();
  u64 *contended = memory + hash(seed + (Grid{}.block() & ((1u << seed % 4) - 1))) % words / 32 * 32;
  u64 at = (seed % words / 32 * 32 + rank) % words;
  do {
    for (u32 step = 0; step < 32; ++step) {
      switch (load) {
      case Load::Swaps: value = port::swap(contended, value + 1); break;
      case Load::Stores: port::store(contended + rank % 16, ++value); break;
      case Load::Sequential:
        port::store(memory + at, ++value);
        if ((at += size) >= words) at -= words;
        break;
      case Load::Scattered: port::store(memory + (u32(hash(++value << 32 ^ seed ^ rank)) * words >> 32), rank); break;
      }
    }
    port::spin();
  } while (!port::load(&outcome->finished) && !port::load(&outcome->timed_out) &&
           port::nanoseconds() - start < 100'000'000);
}

struct Tally { u64 operations, increments, chain; };

// Every thread updates `word` on `target` until this PE's `stop` reaches `run`.
extern "C" __global__ void __launch_bounds__(256)
    check_update(Context job, Update update, u64 *word, int target, const u64 *stop, u64 run, Tally *tallies) {
  Context ctx = job.context(Grid{}.block());
  u64 seed = u64(ctx.my_pe()) << 48 | u64(Grid{}.rank() + 1) << 32, guess = 0;
  Tally tally{};
  do {
    for (u32 step = 0; step < burst; ++step, ++tally.operations) {
      u64 value = hash(seed + tally.operations), before = 0, after = 0;
      switch (update) {
      case Update::Add:
        atomic_add(ctx, word, 1, target);
        ++tally.increments;
        break;
      case Update::FetchAdd:
        before = atomic_fetch_add(ctx, word, 1, target), after = before + 1;
        ++tally.increments;
        break;
      case Update::CompareSwap:
        before = atomic_compare_swap(ctx, word, guess, guess + 1, target);
        guess = after = before + (before == guess);
        tally.increments += after - before;
        break;
      case Update::Swap: before = atomic_swap(ctx, word, value, target), after = value; break;
      case Update::AndOr:
        if (step % 2) before = atomic_fetch_and(ctx, word, value, target), after = before & value;
        else before = atomic_fetch_or(ctx, word, value, target), after = before | value;
        break;
      case Update::Xor: before = atomic_fetch_xor(ctx, word, value, target), after = before ^ value; break;
      case Update::FloatAdd:
        before = u64(atomic_fetch_add(ctx, reinterpret_cast<double *>(word), 1, target)), after = before + 1;
        ++tally.increments;
        break;
      }
      tally.chain += hash(after) - hash(before);
    }
    quiet(ctx);
  } while (!test(ctx, stop, Cmp::Ge, run));
  tallies[Grid{}.rank()] = tally;
}
