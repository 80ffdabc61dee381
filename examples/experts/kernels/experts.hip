// A mixture-of-experts layer: tokens go to their experts' PEs, and the answers come back to be averaged.
// Sending and receiving are separate kernels, so that other work can go between them.
#include <oxshmem.hpp>

using namespace oxshmem;

// The layer is bound by memory, so on a GPU that holds 2,048 threads in each multiprocessor it asks for all of them.
#if __CUDA_ARCH__ == 800 || __CUDA_ARCH__ == 900 || __CUDA_ARCH__ == 1000
#define BLOCKS_OF(threads) __launch_bounds__(threads, 2048 / threads)
#else
#define BLOCKS_OF(threads) __launch_bounds__(threads)
#endif

// Where one choice of one token goes. `slot` counts this PE's rows for that PE.
struct Choice { u32 pe, slot, expert; };

// Its twin is in `main.rs`. A signal holds its round in the upper half.
struct Layer {
  const Choice *choices; // `top` for each token
  const u32 *counts;     // for each PE, how many choices are its own
  const bf16 *tokens;
  bf16 *output;
  bf16 *inbox;           // symmetric, as is the rest; by sender and slot
  bf16 *answers;         // by token and choice
  u64 *announced;        // by parity of the round and sender: how many rows come
  u64 *arrived;          // for each row of the inbox: its expert and its choice
  u64 *answered;         // for each answer
  u32 token_count, top, hidden, unused;
};

struct alignas(16) Eight { bf16 values[8]; };

extern "C" __global__ void BLOCKS_OF(128) dispatch_send(Context ctx, Layer l, u64 round) {
  u32 rows = l.token_count * l.top, me = ctx.my_pe();
  for (u32 pe = Grid{}.rank(); pe < u32(ctx.n_pes()); pe += Grid{}.size())
    signal_set(ctx, l.announced + round % 2 * ctx.n_pes() + me, round << 32 | l.counts[pe], pe);
  for (u32 i = Grid{}.block(); i < rows; i += Grid{}.blocks()) {
    Choice to = l.choices[i];
    size_t row = me * rows + to.slot;
    put_signal(ctx, l.inbox + row * l.hidden, l.tokens + size_t(i / l.top) * l.hidden, l.hidden,
               l.arrived + row, round << 32 | to.expert << 16 | i, Signal::Set, to.pe, Block{});
  }
}

// Runs `f(sender, row, expert, choice)` for this block's share of the inbox, as the rows arrive.
template <class F> OXSHMEM_INLINE void each_row(const Context &ctx, const Layer &l, u64 round, F f) {
  u64 *announced = l.announced + round % 2 * ctx.n_pes();
  wait_until_all(ctx, announced, ctx.n_pes(), nullptr, Cmp::Ge, round << 32, Block{});
  u32 skip = Grid{}.block();
  for (int pe = 0; pe < ctx.n_pes(); ++pe) {
    u32 count = announced[pe];
    for (; skip < count; skip += Grid{}.blocks()) {
      size_t row = pe * l.token_count * l.top + skip;
      u32 label = signal_wait_until(ctx, l.arrived + row, Cmp::Ge, round << 32, Block{});
      f(pe, l.inbox + row * l.hidden, label >> 16, label & 0xffff);
    }
    skip -= count;
  }
}

// An expert here multiplies by a number of its own.
extern "C" __global__ void BLOCKS_OF(128) dispatch_receive(Context ctx, Layer l, u64 round) {
  each_row(ctx, l, round, [&](int, bf16 *row, u32 expert, u32) {
    for (u32 i = Block{}.rank(); i < l.hidden / 8; i += Block{}.size()) {
      Eight eight = reinterpret_cast<Eight *>(row)[i];
      for (bf16 &value : eight.values) value = bf16(float(value) * (expert % 4 + 1));
      reinterpret_cast<Eight *>(row)[i] = eight;
    }
  });
}

extern "C" __global__ void BLOCKS_OF(128) combine_send(Context ctx, Layer l, u64 round) {
  each_row(ctx, l, round, [&](int pe, bf16 *row, u32, u32 choice) {
    put_signal(ctx, l.answers + size_t(choice) * l.hidden, row, l.hidden, l.answered + choice, round,
               Signal::Set, pe, Block{});
  });
}

extern "C" __global__ void BLOCKS_OF(1024) combine_receive(Context ctx, Layer l, u64 round) {
  for (size_t token = Grid{}.block(); token < l.token_count; token += Grid{}.blocks()) {
    for (u32 k = Block{}.rank(); k < l.top; k += Block{}.size())
      signal_wait_until(ctx, l.answered + token * l.top + k, Cmp::Ge, round);
    Block{}.sync();
    for (u32 i = Block{}.rank(); i < l.hidden / 8; i += Block{}.size()) {
      float sums[8] = {};
      Eight eight;
      for (u32 k = 0; k < l.top; ++k) {
        eight = reinterpret_cast<Eight *>(l.answers + (token * l.top + k) * l.hidden)[i];
        for (u32 j = 0; j < 8; ++j) sums[j] += float(eight.values[j]);
      }
      for (u32 j = 0; j < 8; ++j) eight.values[j] = bf16(sums[j] / l.top);
      reinterpret_cast<Eight *>(l.output + token * l.hidden)[i] = eight;
    }
  }
}
