// Passes an array to the PE on the right, and waits for the one from the left.
#include <oxshmem.hpp>

using namespace oxshmem;

extern "C" __global__ void ring(Context ctx, float *inbox, const float *outbox, size_t count,
                                u64 *arrived) {
  int right = (ctx.my_pe() + 1) % ctx.n_pes();
  put_signal(ctx, inbox, outbox, count, arrived, 1, Signal::Set, right, Block{});
  signal_wait_until(ctx, arrived, Cmp::Eq, 1, Block{});
}
