// From a symmetric address and a PE to a pointer, or to what the proxy needs.
#ifndef OXSHMEM_ROUTE_HPP
#define OXSHMEM_ROUTE_HPP

#include "ring.hpp"

namespace oxshmem::detail {

// A pointer, or a segment and an offset under the bit `proxied`.
struct Route {
  static constexpr u64 proxied = u64(1) << 63;
  // The PE also has a mapped route, which could overtake: complete the operation before returning.
  static constexpr u64 settle = u64(1) << 62;
  u64 bits;
  // Repeats the top bit as a constant that the compiler can follow from the fast route.
  bool direct;

  static OXSHMEM_INLINE Route of(u64 bits) { return {bits, !(bits & proxied)}; }
  OXSHMEM_INLINE bool mapped() const { return __builtin_expect(direct, 1); }
  OXSHMEM_INLINE bool must_settle() const { return bits & settle; }
  OXSHMEM_INLINE u64 address() const { return bits & ~(proxied | settle); }
  OXSHMEM_INLINE Route after(i64 bytes) const { return {bits + bytes, direct}; }
  template <class T> OXSHMEM_INLINE T *pointer() const {
    return port::global(reinterpret_cast<T *>(bits));
  }
};

// The symmetric address of `bytes` at `pointer` in this PE's own copy, or `nowhere`.
constexpr u64 nowhere = ~u64(0);
OXSHMEM_INLINE u64 find(State *state, u64 pointer, size_t bytes) {
  u32 count = port::load_acquire(&state->segment_count);
  OXSHMEM_NO_UNROLL
  for (u32 id = 0; id < count; ++id) {
    u64 offset = pointer - port::load(&state->segments[id].local);
    u64 backed = port::load(&state->segments[id].backed);
    if (offset < backed && bytes <= backed - offset) return u64(id) << offset_bits | offset;
  }
  return nowhere;
}
OXSHMEM_INLINE u64 *bases_of(State *state, u64 address) {
  u64 *bases = reinterpret_cast<u64 *>(&state->segments[address >> offset_bits].bases);
  return reinterpret_cast<u64 *>(port::load(bases));
}

// The bits of the route to a symmetric address on `pe`, which exists.
OXSHMEM_INLINE u64 resolve(State *state, u64 address, int pe) {
  int place = state->places[pe];
  const u64 *bases = bases_of(state, address);
  if (place < 0) return address | Route::proxied;
  if (!bases) return address | Route::proxied | Route::settle;
  return port::load(&bases[place]) + (address & ((u64(1) << offset_bits) - 1));
}

// Has the proxy judge an access. It answers only if the access is right, after bringing the segment
// table up to date; otherwise it ends the job with a message, and this thread with it.
OXSHMEM_INLINE void check(State *state, u32 ring, Call call, u64 pointer, size_t bytes, int pe,
                          u32 align = 1) {
  u64 who = u64(Grid{}.block() & 0xffffff) << 32 | u32(pe);
  port::far(ask)(state, ring, {Kind::Check, who, align << 16 | Block{}.rank(), u32(call), pointer, bytes});
}

// Gives a route's bits. `align` is a power of two that must divide the pointer.
OXSHMEM_OUTLINE u64 look_up(State *state, u32 ring, Call call, u64 pointer, size_t bytes, int pe,
                            u32 align) {
  // A default context that was never set, or a header from another release: nothing can be reported.
  if (!state || state->version != abi_version) port::trap();
  u64 address = find(state, pointer, bytes);
  bool wrong = address == nowhere || u32(pe) >= u32(state->pes) || pointer & (align - 1);
  if (wrong || state->checked) {
    check(state, ring, call, pointer, bytes, pe, align);
    address = find(state, pointer, bytes);
  }
  return resolve(state, address, pe);
}

OXSHMEM_INLINE bool in_heap(const Context &ctx, const void *at, size_t bytes) {
  u64 offset = u64(at) - ctx.heap_;
  return (offset < ctx.backed_) & (bytes <= ctx.backed_ - offset);
}
OXSHMEM_INLINE bool is_neighbour(const Context &ctx, int pe) { return u32(pe - ctx.first_) < ctx.near_; }

// Whether the fast route holds `bytes` at `at` on `pe`, or the aligned word there, and if so where.
OXSHMEM_INLINE bool is_near(const Context &ctx, const void *at, size_t bytes, int pe) {
  return __builtin_expect(in_heap(ctx, at, bytes) & is_neighbour(ctx, pe), 1);
}
OXSHMEM_INLINE bool is_near(const Context &ctx, const void *word, int pe) {
  return __builtin_expect((u64(word) - ctx.heap_ < ctx.backed_) & is_neighbour(ctx, pe), 1);
}
OXSHMEM_INLINE Route near_route(const Context &ctx, const void *at, int pe) {
  return {u64(at) + i64(pe - ctx.pe_) * ctx.stride_, true};
}

// Whether the context alone shows that what is not near goes through the proxy, and if so how.
OXSHMEM_INLINE bool is_far(const Context &ctx, const void *at, size_t bytes, int pe) {
  return ctx.segment_ && in_heap(ctx, at, bytes) && u32(pe) < u32(ctx.pes_);
}
OXSHMEM_INLINE Route far_route(const Context &ctx, const void *at) {
  return {Route::proxied | u64(ctx.segment_) << offset_bits | (u64(at) - ctx.heap_), false};
}

// The route to `bytes` at the symmetric address `at` on `pe`. `bytes` is not 0.
template <class Scope = Thread>
OXSHMEM_INLINE Route route(const Context &ctx, Call call, const void *at, size_t bytes, int pe,
                           u32 align = 1, Scope scope = {}) {
  Route near = near_route(ctx, at, pe);
  if (is_near(ctx, at, bytes, pe)) return near;
  if (is_far(ctx, at, bytes, pe)) return far_route(ctx, at);
  return Route::of(together(scope).once(
      [&] { return port::far(look_up)(ctx.state_, ctx.ring_, call, u64(at), bytes, pe, align); }));
}

// A word that the fast route misses, as a function out of line takes it. That finishes the routing, so
// a word's inline code has one branch and one call.
struct __attribute__((packed, aligned(4))) Beyond {
  u64 bits; // a route's; or, if there is a `call` to name in errors, the caller's pointer
  Call call;
  u8 bytes;
  u16 how; // for an atomic

  OXSHMEM_INLINE Beyond(Route route, u32 bytes) : bits(route.bits), call(), bytes(bytes), how(0) {}
  OXSHMEM_INLINE Beyond(const Context &ctx, Call call, const void *at, u32 bytes, int pe)
      : bits(u64(at)), call(call), bytes(bytes), how(0) {
    if (is_far(ctx, at, bytes, pe)) *this = {far_route(ctx, at), bytes};
  }
  OXSHMEM_INLINE Route route(State *state, u32 ring, int pe) const {
    return Route::of(call == Call() ? bits : port::far(look_up)(state, ring, call, bits, bytes, pe, bytes));
  }
};

// The size of `count` elements, or one too large for any heap if that overflows.
template <class T> OXSHMEM_INLINE size_t bytes_of(size_t count) {
  return count > ~size_t(0) / sizeof(T) ? ~size_t(0) : count * sizeof(T);
}

} // namespace oxshmem::detail

#endif
