// Copies pieces of the chores that `help.hpp` offers.
#include <oxshmem.hpp>

using namespace oxshmem;
using namespace oxshmem::detail;

// A block waits for nobody. It stays a moment for the next chore, but never keeps other kernels out for long.
extern "C" __global__ void __launch_bounds__(256) oxshmem_help(State *state, u64 launch) {
  constexpr u64 idle_limit = 25'000, life_limit = 1'000'000;
  Block block;
  Chore *chore = &state->chore;
  u64 start = port::nanoseconds(), busy = start, copied = 0;
  if (block.rank() == 0) port::fetch_add(&chore->crew.word, u64(1));
  // A chore lasts until its pieces are reported, so all that are `copied` belong to one.
  auto next = [&]() -> u32 {
    for (;; port::spin()) {
      u64 now = port::nanoseconds();
      bool stays = now - start < life_limit;
      if (stays && (copied || i64(port::load(&chore->left.word)) > 0))
        if (u32 left = claim(chore, 1)) return port::acquire(), ++copied, left;
      if (!copied && (!stays || now - busy > idle_limit)) return 0;
      if (!copied) continue;
      port::release();
      port::fetch_add(&chore->done.word, copied);
      copied = 0, busy = now;
    }
  };
  while (u32 left = block.once(next)) {
    Pair ends = port::load_pair(&chore->ends);
    size_t at = (left - 1) * piece_bytes;
    auto piece = [&](u64 end) { return port::global(reinterpret_cast<char *>(end + at)); };
    copy_vectors<8, tile_lanes>(piece(ends.low), piece(ends.high), piece_bytes, block.rank(), block.size());
  }
  if (block.rank() == 0) port::fetch_add(&chore->crew.word, ~u64(0));
  if (Grid{}.rank() == 0) port::store(&state->pinned->helps_ended.word, launch);
}
