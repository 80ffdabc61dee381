// From a symmetric address and a PE to a pointer, or to what the proxy needs.
#ifndef OXSHMEM_ROUTE_HPP
#define OXSHMEM_ROUTE_HPP

#include "ring.hpp"

namespace oxshmem::detail {

// A pointer, or a segment and an offset under the bit `proxied`.
struct Route {
  static constexpr u64 proxied = u64(1) << 63;
  // The PE also has a mapped route, which could overtake this one: complete the operation before returning.
  static constexpr u64 blocking = u64(1) << 62;
  u64 bits;
  // Repeats the top bit as a constant that the compiler can follow from the fast route.
  bool direct;

  static OXSHMEM_INLINE Route of(u64 bits) { return {bits, !(bits & proxied)}; }
  OXSHMEM_INLINE bool mapped() const { return __builtin_expect(direct, 1); }
  OXSHMEM_INLINE bool is_blocking() const { return bits & blocking; }
  OXSHMEM_INLINE u64 address() const { return bits & ~(proxied | blocking); }
  OXSHMEM_INLINE Route after(i64 bytes) const { return {bits + bytes, direct}; }
  template <class T> OXSHMEM_INLINE T *pointer() const {
    return port::global(reinterpret_cast<T *>(bits));
  }
};

// The symmetric address of `bytes` at `pointer` in this PE's own copy, or `no_address`.
constexpr u64 no_address = ~u64(0);
OXSHMEM_INLINE u64 find(State *state, u64 pointer, size_t bytes) {
  u32 count = port::load_acquire(&state->segment_count);
  OXSHMEM_NO_UNROLL
  for (u32 id = 0; id < count; ++id) {
    u64 offset = pointer - port::load(&state->segments[id].local);
    u64 backed = port::load(&state->segments[id].backed);
    if (offset < backed && bytes <= backed - offset) return u64(id) << offset_bits | offset;
  }
  return no_address;
}
OXSHMEM_INLINE u64 *bases_of(State *state, u64 address) {
  u64 *bases = reinterpret_cast<u64 *>(&state->segments[address >> offset_bits].bases);
  return reinterpret_cast<u64 *>(port::load(bases));
}

// The bits of the route to a symmetric address on `pe`, which exists.
OXSHMEM_INLINE u64 resolve(State *state, u64 address, int pe) {
  int place = state->places[pe];
  const u64 *bases = bases_of(state, address);
  if (place == -1) return address | Route::proxied;
  if (!bases) return address | Route::proxied | Route::blocking;
  return port::load(&bases[place < 0 ? -2 - place : place]) + (address & ((u64(1) << offset_bits) - 1));
}

// Whether a read-modify-write on the mapped GPU heap of `pe` would not be atomic, as across PCIe.
OXSHMEM_INLINE bool lacks_atomics(State *state, int pe) { return state->places[pe] < -1; }

// `bytes` at `pointer` on `pe`. `align` is a power of two that must divide the pointer.
struct Access {
  State *state;
  u64 pointer;
  size_t bytes;
  u32 ring, align;
  int pe;
  Call call;
};

// The command that asks the proxy about an access.
OXSHMEM_INLINE Command question(const Access &access) {
  u64 who = u64(Grid{}.block() & 0xffffff) << 32 | u32(access.pe);
  return {Kind::Check, who, access.align << 16 | Block{}.rank(), u32(access.call), access.pointer, access.bytes};
}

// Tells the proxy the name, if there is one, of the call that this thread asks about next.
OXSHMEM_INLINE void send_name(State *state, u32 ring) {
  if (u32 name = ring >> ring_bits)
    port::outlined(send)(state, ring, {Kind::Name, u64(Grid{}.block() & 0xffffff) << 32, Block{}.rank(), 0, name});
}

// Has the proxy check an access. If it is valid, the proxy brings the segment table up to date and replies.
// Otherwise it ends the job with a message, and this thread with it.
OXSHMEM_OUTLINE void check(const Access &access) {
  send_name(access.state, access.ring);
  Request job{question(access), access.state, access.ring};
  await_request(job);
}

// Gives a route's bits.
OXSHMEM_OUTLINE u64 look_up(State *state, u32 ring, Call call, u64 pointer, size_t bytes, int pe,
                            u32 align) {
  // A default context that was never set, or a header from another release: nothing can be reported.
  if (!state || state->version != abi_version) port::trap();
  Access access{state, pointer, bytes, ring, align, pe, call};
  port::keep_on_stack(access);
  u64 address = find(state, pointer, bytes);
  // In the libraries whose calls have names, a PE reaches any memory of its own by its number. Programs use that to
  // run one kernel with and without the heap.
  if (address == no_address && access.ring >> ring_bits && access.pe == state->pe && pointer && !state->checked)
    return pointer;
  bool wrong = address == no_address || u32(access.pe) >= u32(state->pes) || pointer & (access.align - 1);
  if (wrong || state->checked) {
    port::outlined(check)(access);
    address = find(access.state, access.pointer, access.bytes);
  }
  return resolve(access.state, address, access.pe);
}

OXSHMEM_INLINE bool is_fast_pe(const Context &ctx, int pe) { return u32(pe - ctx.first_fast_) < ctx.fast_pes_; }

// Whether the fast route holds `bytes` at `at` on `pe`, or the aligned word there, and if so where.
OXSHMEM_INLINE bool is_fast(const Context &ctx, const void *at, size_t bytes, int pe) {
  u64 offset = u64(at) - ctx.heap_;
  bool inside = (offset < ctx.backed_) & (bytes <= ctx.backed_ - offset);
  return __builtin_expect(inside & is_fast_pe(ctx, pe), 1);
}
OXSHMEM_INLINE bool is_fast(const Context &ctx, const void *word, int pe) {
  return __builtin_expect((u64(word) - ctx.heap_ < ctx.backed_) & is_fast_pe(ctx, pe), 1);
}
OXSHMEM_INLINE Route fast_route(const Context &ctx, const void *at, int pe) {
  return {port::compute_now(u64(at) + i64(pe - ctx.pe_) * ctx.stride_), true};
}

// The route to `bytes` at the symmetric address `at` on `pe`. `bytes` is not 0.
template <class Scope = Thread>
OXSHMEM_INLINE Route route(const Context &ctx, Call call, const void *at, size_t bytes, int pe,
                           u32 align = 1, Scope scope = {}) {
  Route fast = fast_route(ctx, at, pe);
  if (is_fast(ctx, at, bytes, pe)) return fast;
  return Route::of(sync_scope(scope).once(
      [&] { return port::outlined(look_up)(ctx.state_, ctx.ring_, call, u64(at), bytes, pe, align); }));
}

// A word that is not on the fast route, as the argument of an out-of-line function. That function finishes
// the routing, so the inline code for a word has one branch and one call.
class SlowWord {
public:
  OXSHMEM_INLINE SlowWord(Route route, u32 bytes) : SlowWord(route.bits, bytes) {}
  // Where the context alone shows the way through the proxy, nothing need be looked up.
  OXSHMEM_INLINE SlowWord(const Context &ctx, Call call, const void *at, u32 bytes, int pe)
      : SlowWord(u64(at), bytes | u32(call) << 8) {
    u64 offset = u64(at) - ctx.heap_;
    if (ctx.segment_ && offset < ctx.backed_ && u32(pe) < u32(ctx.pes_))
      *this = SlowWord(Route::proxied | u64(ctx.segment_) << offset_bits | offset, bytes);
  }
  OXSHMEM_INLINE Route route(State *state, u32 ring, int pe) const {
    u64 bits = low_ | u64(high_) << 32;
    Call call = Call(u8(what_ >> 8));
    return Route::of(call == Call() ? bits : port::outlined(look_up)(state, ring, call, bits, bytes(), pe, bytes()));
  }
  // The caller's pointer. A word that has turned out to be mapped came with one.
  OXSHMEM_INLINE u64 pointer() const { return low_ | u64(high_) << 32; }
  OXSHMEM_INLINE u32 bytes() const { return u8(what_); }
  // An atomic's operation and flags travel with it, which keeps a call's arguments in registers.
  OXSHMEM_INLINE SlowWord with(u32 how) const { return SlowWord(low_ | u64(high_) << 32, what_ | how << 16); }
  OXSHMEM_INLINE u32 how() const { return what_ >> 16; }

private:
  OXSHMEM_INLINE SlowWord(u64 bits, u32 what) : low_(bits), high_(bits >> 32), what_(what) {}

  // A route's bits; or, if `what_` has a call to name in errors, the caller's pointer.
  u32 low_, high_, what_;
};

// The size of `count` elements, or one too large for any heap if that overflows.
template <class T> OXSHMEM_INLINE size_t bytes_of(size_t count) {
  return count > ~size_t(0) / sizeof(T) ? ~size_t(0) : count * sizeof(T);
}

} // namespace oxshmem::detail

#endif
