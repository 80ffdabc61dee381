// Put and get. The remote side is a pointer into either heap; the local side is any memory that the
// caller can address. Counts and strides are in elements. The two sides of a contiguous transfer may overlap.
#ifndef OXSHMEM_RMA_HPP
#define OXSHMEM_RMA_HPP

#include "help.hpp"
#include "offload.hpp"
#include "overlap.hpp"

namespace oxshmem {
namespace detail {

template <u32 How, class Scope>
OXSHMEM_INLINE void offload(const Context &ctx, Route remote, char *local, size_t bytes, int pe,
                            Scope scope) {
  port::outlined(offload_transfer)(ctx.state_, ctx.ring_, remote.bits, pe, local, bytes, {scope, How});
}

// Each block takes a slice, of whole staging cells.
template <u32 How>
OXSHMEM_INLINE void offload(const Context &ctx, Route remote, char *local, size_t bytes, int pe,
                            Grid grid) {
  size_t slice = (u32((bytes - 1) / staging_bytes) / grid.blocks() + size_t(1)) * staging_bytes;
  size_t at = grid.block() * slice;
  if (at < bytes) offload<How>(ctx, remote.after(at), local + at, least(slice, bytes - at), pe, Block{});
}

// A transfer, on the stack while its route is looked up.
struct Move {
  State *state;
  const void *remote;
  char *local;
  size_t bytes;
  u32 ring;
  int pe;
  u8 how;

  OXSHMEM_INLINE Call call() const { return how & transfer_puts ? Call::Put : Call::Get; }
  template <class Scope> OXSHMEM_INLINE Route route(Scope scope) const {
    port::keep_on_stack(*this);
    auto look = [&] { return port::outlined(look_up)(state, ring, call(), u64(remote), bytes, pe, 1); };
    Route found = Route::of(scope.once(look));
    // The host heap is a local side too if the program has registered it.
    if (!found.mapped() && remote != local && overlap(remote, bytes, local, bytes) && pe == state->pe)
      refuse(state, ring, call(), Refusal::HostOverlap, 0, 0, 0);
    return found;
  }
};

// All of a thread's or a wave's transfer that misses the fast route or overlaps. A block's needs shared memory, which
// an out-of-line function would take in every kernel.
template <class Scope>
OXSHMEM_OUTLINE void move_slowly(State *state, const void *at, char *local, size_t bytes, u32 ring, int pe, u8 how,
                                 Scope scope) {
  Move job{state, at, local, bytes, ring, pe, how};
  port::keep_on_stack(scope);
  Route remote = job.route(scope);
  if (!remote.mapped())
    return port::outlined(offload_transfer)(job.state, job.ring, remote.bits, job.pe, job.local, job.bytes,
                                            {scope, job.how});
  char *there = remote.pointer<char>();
  char *to = job.how & transfer_puts ? there : job.local, *from = job.how & transfer_puts ? job.local : there;
  if (job.bytes < 64 || overlap(to, job.bytes, from, job.bytes))
    copy_overlapping(to, from, job.bytes, scope);
  else
    port::outlined(copy_long)(to, from, job.bytes, scope.rank(), scope.size());
}

// One transfer, with no synchronization of the scope around it.
template <u32 How, size_t Align, class Scope>
OXSHMEM_INLINE void move(const Context &ctx, const void *remote, const void *local_, size_t bytes,
                         int pe, Scope scope) {
  constexpr bool put = How & transfer_puts, by_blocks = is_block<Scope> || is_grid<Scope>;
  char *local = const_cast<char *>(static_cast<const char *>(local_));
  u64 bits = fast_route(ctx, remote, pe).bits;
  if (!is_fast(ctx, remote, bytes, pe) ||
      (!by_blocks && overlap(reinterpret_cast<char *>(bits), bytes, local, bytes))) {
    if (!bytes) return;
    if constexpr (!by_blocks)
      return port::outlined(move_slowly<Scope>)(ctx.state_, remote, local, bytes, ctx.ring_, pe, How, scope);
    Move job{ctx.state_, remote, local, bytes, ctx.ring_, pe, How};
    Route slow = job.route(sync_scope(scope));
    bits = slow.bits, local = job.local, bytes = job.bytes;
    if (!slow.mapped()) return offload<How>(ctx, slow, local, bytes, job.pe, scope);
  }
  char *there = port::global(reinterpret_cast<char *>(bits));
  char *to = put ? there : local, *from = put ? local : there;
  if (by_blocks && overlap(to, bytes, from, bytes))
    copy_overlapping(to, from, bytes, scope);
  else
    copy<Align>(ctx, to, from, bytes, scope);
}

// Reads one word by a route that is known. Later reads are ordered after it.
template <class T> OXSHMEM_INLINE T read(const Context &ctx, Route from, int pe) {
  if (from.mapped()) return bit_cast<T>(port::load_acquire(from.pointer<Bits<T>>()));
  return from_bits<T>(port::outlined(offload_load)(ctx.state_, ctx.ring_, {from, sizeof(T)}, pe));
}

// A `Cached` word is read as a longer get reads: it sees other PEs' stores only after a wait, a fence or the like.
template <bool Cached = false, class T>
OXSHMEM_INLINE T get_word(const Context &ctx, const T *source, int pe, Call call = Call::Get) {
  Route fast = fast_route(ctx, source, pe);
  if (is_fast(ctx, source, pe))
    return bit_cast<T>(Cached ? fast.pointer<Alias<Bits<T>>>()->word : port::load(fast.pointer<Bits<T>>()));
  return from_bits<T>(port::outlined(offload_load)(ctx.state_, ctx.ring_, {ctx, call, source, sizeof(T), pe}, pe));
}

template <class T>
OXSHMEM_INLINE void put_word(const Context &ctx, const T *dest, T value, int pe, Call call = Call::Put) {
  Route fast = fast_route(ctx, dest, pe);
  if (is_fast(ctx, dest, pe))
    port::store(fast.pointer<Bits<T>>(), bit_cast<Bits<T>>(value));
  else
    port::outlined(offload_store)(ctx.state_, ctx.ring_, {ctx, call, dest, sizeof(T), pe}, pe, to_bits(value));
}

template <u32 How, class T, class Scope>
OXSHMEM_INLINE void transfer(const Context &ctx, const T *remote, const T *local, size_t count,
                             int pe, Scope scope) {
  // A word goes by value, so that a local variable whose address is given can stay in a register.
  if constexpr (is_word<T> && is_thread<Scope> && How != 0) {
    if (count == 1 && How & transfer_puts) return put_word(ctx, remote, *local, pe);
    if (count == 1) return void(*const_cast<T *>(local) = get_word(ctx, remote, pe));
  }
  sync_scope(scope).sync();
  move<How, alignof(T)>(ctx, remote, local, bytes_of<T>(count), pe, scope);
  sync_scope(scope).sync();
}

// Short blocks go one to a thread, long ones each by the whole scope.
template <u32 How, class T, class Scope>
OXSHMEM_INLINE void strided(const Context &ctx, const T *remote, const T *local, i64 remote_stride,
                            i64 local_stride, size_t block, size_t blocks, int pe, Scope scope) {
  size_t bytes = bytes_of<T>(block);
  auto each = [&](size_t first, size_t step, auto by) {
    OXSHMEM_NO_UNROLL
    for (size_t i = first; i < blocks; i += step)
      move<How, alignof(T)>(ctx, remote + i64(i) * remote_stride, local + i64(i) * local_stride,
                            bytes, pe, by);
  };
  if (blocks > 1 && (pe == ctx.pe_ || is_fast(ctx, remote, pe))) {
    constexpr bool put = How & transfer_puts;
    constexpr i64 size = sizeof(T);
    i64 gap = fast_route(ctx, remote, pe).bits - u64(local), there = remote_stride * size, here = local_stride * size;
    require_apart(ctx, put ? Call::Put : Call::Get,
                  {put ? gap : -gap, put ? there : here, put ? here : there, bytes, blocks}, true, scope);
  }
  scope.sync();
  if (bytes < 64)
    each(scope.rank(), scope.size(), Thread{});
  else
    each(0, 1, scope);
  scope.sync();
}

constexpr u32 blocking_put = transfer_puts | transfer_blocks, blocking_get = transfer_blocks;

} // namespace detail

/// Copies `count` elements to `dest` on `pe`. On return, `source` may be reused.
template <class T, class Scope = Thread>
OXSHMEM_INLINE void put(const Context &ctx, T *dest, const T *source, size_t count, int pe,
                        Scope scope = {}) {
  detail::transfer<detail::blocking_put>(ctx, dest, source, count, pe, scope);
}

/// Starts a put. `source` may be reused after a `quiet`. It completes even if the kernel ends first.
template <class T, class Scope = Thread>
OXSHMEM_INLINE void put_nbi(const Context &ctx, T *dest, const T *source, size_t count, int pe,
                            Scope scope = {}) {
  detail::transfer<detail::transfer_puts>(ctx, dest, source, count, pe, scope);
}

/// Copies `count` elements from `source` on `pe`.
template <class T, class Scope = Thread>
OXSHMEM_INLINE void get(const Context &ctx, T *dest, const T *source, size_t count, int pe,
                        Scope scope = {}) {
  detail::transfer<detail::blocking_get>(ctx, source, dest, count, pe, scope);
}

/// Starts a get. `dest` holds the data after a `quiet`.
template <class T, class Scope = Thread>
OXSHMEM_INLINE void get_nbi(const Context &ctx, T *dest, const T *source, size_t count, int pe,
                            Scope scope = {}) {
  detail::transfer<0>(ctx, source, dest, count, pe, scope);
}

/// Puts one element.
template <class T>
OXSHMEM_INLINE void p(const Context &ctx, T *dest, detail::Exactly<T> value, int pe) {
  if constexpr (detail::is_word<T>)
    detail::put_word(ctx, dest, value, pe);
  else
    put(ctx, dest, &value, 1, pe);
}

/// Gets one element.
template <class T> OXSHMEM_INLINE T g(const Context &ctx, const T *source, int pe) {
  if constexpr (detail::is_word<T>) {
    return detail::get_word(ctx, source, pe);
  } else {
    T value;
    get(ctx, &value, source, 1, pe);
    return value;
  }
}

/// Puts `blocks` blocks of `block` elements, whose starts lie the given strides apart.
template <class T, class Scope = Thread>
OXSHMEM_INLINE void ibput(const Context &ctx, T *dest, const T *source, i64 dest_stride,
                          i64 source_stride, size_t block, size_t blocks, int pe, Scope scope = {}) {
  detail::strided<detail::blocking_put>(ctx, dest, source, dest_stride, source_stride, block, blocks,
                                        pe, scope);
}

/// Gets `blocks` blocks of `block` elements, whose starts lie the given strides apart.
template <class T, class Scope = Thread>
OXSHMEM_INLINE void ibget(const Context &ctx, T *dest, const T *source, i64 dest_stride,
                          i64 source_stride, size_t block, size_t blocks, int pe, Scope scope = {}) {
  detail::strided<detail::blocking_get>(ctx, source, dest, source_stride, dest_stride, block, blocks,
                                        pe, scope);
}

/// Puts `count` elements that lie the given strides apart.
template <class T, class Scope = Thread>
OXSHMEM_INLINE void iput(const Context &ctx, T *dest, const T *source, i64 dest_stride,
                         i64 source_stride, size_t count, int pe, Scope scope = {}) {
  ibput(ctx, dest, source, dest_stride, source_stride, 1, count, pe, scope);
}

/// Gets `count` elements that lie the given strides apart.
template <class T, class Scope = Thread>
OXSHMEM_INLINE void iget(const Context &ctx, T *dest, const T *source, i64 dest_stride,
                         i64 source_stride, size_t count, int pe, Scope scope = {}) {
  ibget(ctx, dest, source, dest_stride, source_stride, 1, count, pe, scope);
}

/// A pointer to `pe`'s copy of `*at` that this kernel can load and store through, or null.
template <class T> OXSHMEM_INLINE T *ptr(const Context &ctx, T *at, int pe) {
  detail::Route to = detail::route(ctx, detail::Call::Pointer, at, 1, pe);
  return to.mapped() ? to.pointer<T>() : nullptr;
}

} // namespace oxshmem

#endif
