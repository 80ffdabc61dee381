// Jacobi sweeps in one persistent block. Each PE has a strip of `rows` rows between two halo rows, in
// two copies that take turns. The strips form a ring, and the first and last columns are fixed.
#include <oxshmem.hpp>

using namespace oxshmem;

extern "C" __global__ void __launch_bounds__(1024)
jacobi(Context ctx, float *strips, u64 *arrived, u32 rows, u32 columns, u32 sweeps) {
  Block block;
  int up = (ctx.my_pe() + ctx.n_pes() - 1) % ctx.n_pes(), down = (ctx.my_pe() + 1) % ctx.n_pes();
  u32 size = (rows + 2) * columns;
  for (u32 sweep = 1; sweep <= sweeps; ++sweep) {
    const float *__restrict__ old = strips + (sweep + 1) % 2 * size;
    float *__restrict__ next = strips + sweep % 2 * size;
    for (u32 x = 1 + block.rank(); x + 1 < columns; x += block.size())
      for (u32 at = columns + x; at < size - columns; at += columns)
        next[at] = ((old[at - 1] + old[at + 1]) + (old[at - columns] + old[at + columns])) / 4;
    block.sync();

    // A neighbour has read these halos, since its own rows of the last sweep have come.
    put_signal(ctx, next + (rows + 1) * columns, next + columns, columns, arrived, sweep, Signal::Set, up, block);
    put_signal(ctx, next, next + rows * columns, columns, arrived + 1, sweep, Signal::Set, down, block);
    signal_wait_until(ctx, arrived, Cmp::Ge, sweep, block);
    signal_wait_until(ctx, arrived + 1, Cmp::Ge, sweep, block);
  }
}
