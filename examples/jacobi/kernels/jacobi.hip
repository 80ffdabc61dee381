// Jacobi sweeps in one persistent block. Each PE has a strip of `rows` rows between two halo rows, in
// two copies that take turns. The strips form a ring, and the first and last columns are fixed.
#include <oxshmem.hpp>

using namespace oxshmem;

extern "C" __global__ void __launch_bounds__(1024)
jacobi(Context ctx, float *strips, u64 *arrived, u32 rows, u32 columns, u32 sweeps) {
  Block block;
  // Wave 0 sends the top row up, and at the same time wave 1 sends the bottom row down.
  u32 size = (rows + 2) * columns, wave = block.rank() / wave_size;
  u32 edge = (wave ? rows : 1) * columns, halo = wave ? 0 : size - columns;
  int neighbour = (ctx.my_pe() + (wave ? 1 : ctx.n_pes() - 1)) % ctx.n_pes();
  for (u32 sweep = 1; sweep <= sweeps; ++sweep) {
    const float *__restrict__ old = strips + (sweep + 1) % 2 * size;
    float *__restrict__ next = strips + sweep % 2 * size;
    for (u32 x = 1 + block.rank(); x + 1 < columns; x += block.size())
      for (u32 at = columns + x; at < size - columns; at += columns)
        next[at] = ((old[at - 1] + old[at + 1]) + (old[at - columns] + old[at + columns])) / 4;
    block.sync();

    if (wave < 2) {
      // The neighbour has read this halo, since its own row of the last sweep has come.
      put_signal(ctx, next + halo, next + edge, columns, arrived + wave, sweep, Signal::Set, neighbour, Wave{});
      signal_wait_until(ctx, arrived + wave, Cmp::Ge, sweep, Wave{});
    }
    block.sync();
  }
}
