// Barriers and signals on the signal pads of PyTorch's symmetric memory. A pad has a word for each channel and
// sender, which the sender raises from 0 to 1 and the pad's owner lowers again.
#include <oxshmem.hpp>

using namespace oxshmem;

// As in `python/src/symmetric/shared.rs`.
struct Handshake {
  u32 channel, first_peer, peers, sends, waits, timeout_ms;
};

static OXSHMEM_INLINE void flip(u32 *word, u32 from, const Handshake &call, u32 rank, u32 peer) {
  u64 start = port::nanoseconds();
  for (; port::compare_swap(word, from, 1 - from) != from; port::spin()) {
    if (call.timeout_ms == 0 || port::nanoseconds() - start < call.timeout_ms * u64(1'000'000)) continue;
#ifdef __NVCC__
    printf("oxshmem: rank %u has waited %u ms for rank %u on channel %u of a signal pad\n", rank, call.timeout_ms,
           peer, call.channel);
#endif
    port::trap();
  }
}

extern "C" __global__ void oxshmem_handshake(u32 *const *pads, u32 rank, u32 ranks, Handshake call) {
  Block block;
  u32 first = call.first_peer + block.rank(), end = call.first_peer + call.peers;
  auto channel = [&](u32 owner) { return port::global(pads[owner]) + size_t(call.channel) * ranks; };
  port::release();
  for (u32 peer = first; call.sends && peer < end; peer += block.size())
    flip(channel(peer) + rank, 0, call, rank, peer);
  for (u32 peer = first; call.waits && peer < end; peer += block.size())
    flip(channel(rank) + peer, 1, call, rank, peer);
  port::acquire();
}
