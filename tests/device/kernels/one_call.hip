// Kernels that each make one call, without launch bounds. `registers.rs` counts what they cost.
#include <oxshmem.hpp>

using namespace oxshmem;

#define KERNEL(name, ...)                                                                          \
  extern "C" __global__ void name(Context ctx, float *dest, const float *source, size_t count,     \
                                  u64 *word, int pe) {                                             \
    __VA_ARGS__;                                                                                   \
  }

KERNEL(put_by_thread, put(ctx, dest, source, count, pe))
KERNEL(put_by_wave, put(ctx, dest, source, count, pe, Wave{}))
KERNEL(put_by_block, put(ctx, dest, source, count, pe, Block{}))
KERNEL(put_by_grid, put_nbi(ctx, dest, source, count, pe, Grid{}))
KERNEL(get_by_block, get(ctx, dest, source, count, pe, Block{}))
KERNEL(one_element, p(ctx, dest, g(ctx, source, pe), pe))
KERNEL(fetch_and_add, *word = atomic_fetch_add(ctx, word, 1, pe))
KERNEL(put_with_signal, put_signal(ctx, dest, source, count, word, 1, Signal::Add, pe, Block{}))
KERNEL(wait_for_signal, signal_wait_until(ctx, word, Cmp::Ge, count, Block{}))
KERNEL(fence_and_quiet, fence(ctx), quiet_all(ctx))
KERNEL(barrier_by_block, barrier_all(ctx, Block{}))
