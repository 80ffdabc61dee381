// The device header, and the few calls in kernels that have no exact twin in it.
#ifndef OXSHMEM_SKIN_KERNELS_HPP
#define OXSHMEM_SKIN_KERNELS_HPP

#include "../../../include/oxshmem/linked.hpp"

#include "../../../include/oxshmem.hpp"
#include "../../../include/oxshmem/displaced.hpp"
#include "../../../include/oxshmem/tile.hpp"

namespace oxshmem::skin {

struct Bits128 { u64 low, high; };

// Both are -1 for an invalid team.
OXSHMEM_INLINE int my_pe(const Team &team) { return team.n_pes() > 0 ? team.my_pe() : -1; }
OXSHMEM_INLINE int n_pes(const Team &team) { return team.n_pes() > 0 ? team.n_pes() : -1; }

// Unlike `signal`, NVSHMEM's is ordered after nothing.
OXSHMEM_INLINE void signal_op(const Context &ctx, u64 *word, u64 value, Signal how, int pe) {
  how == Signal::Set ? atomic_set(ctx, word, value, pe) : atomic_add(ctx, word, value, pe);
}

// NVSHMEM's is an ordinary get: another PE's store is seen only once a wait, a barrier or the like has ordered it.
template <class T> OXSHMEM_INLINE T cached_g(const Context &ctx, const T *source, int pe) {
  if constexpr (detail::is_word<T>)
    return detail::get_word<true>(ctx, source, pe);
  else
    return g(ctx, source, pe);
}

// No atomic has two bytes, so it replaces the word that holds them.
OXSHMEM_INLINE f16 fetch_add_half(const Context &ctx, f16 *dest, f16 value, int pe) {
  u32 *word = reinterpret_cast<u32 *>(u64(dest) & ~u64(2)), shift = u64(dest) % 4 * 8;
  for (u32 seen = atomic_fetch(ctx, word, pe);;) {
    f16 old = detail::bit_cast<f16>(u16(seen >> shift)), sum = old + value;
    u32 expected = seen;
    seen = atomic_compare_swap(ctx, word, expected, expected ^ u32(old.bits ^ sum.bits) << shift, pe);
    if (seen == expected) return old;
  }
}

// A mapped operation belongs to no context, so only those that went to the proxy need more than a barrier.
template <class Scope> OXSHMEM_INLINE void barrier_of_all_contexts(const Context &ctx, const Team &team, Scope scope) {
  if (ctx.remote_) quiet_all(ctx, scope);
  detail::sync_team(ctx, team, detail::Call::Barrier, true, scope);
}

// Null for an address that is not symmetric or a PE that does not exist, where `ptr` ends the job.
OXSHMEM_INLINE void *ptr_or_null(const Context &ctx, const void *at, int pe) {
  bool valid = detail::is_fast(ctx, at, pe) ||
               (u32(pe) < u32(ctx.n_pes()) && detail::find(ctx.state_, u64(at), 1) != detail::no_address);
  return valid ? ptr(ctx, static_cast<char *>(const_cast<void *>(at)), pe) : nullptr;
}

// Of pairs of doubles, the one whose first is the greatest. Among equals it is the one whose second has the
// greatest bits.
template <class Pair, class Scope>
OXSHMEM_INLINE void max_with_location(const Context &ctx, const Team &team, Pair *dest, const Pair *source, size_t count,
                                      Scope scope) {
  for (size_t i = 0; i < count; ++i) {
    scope.sync();
    double value = source[i].x, location = source[i].y;
    reduce(ctx, team, &dest[i].x, &source[i].x, 1, Max{}, scope);
    if (scope.rank() == 0) dest[i].y = value == dest[i].x ? location : 0.0;
    u64 *bits = reinterpret_cast<u64 *>(&dest[i].y);
    reduce(ctx, team, bits, bits, 1, Max{}, scope);
  }
}

// rocSHMEM's programs may give a `source` that is not symmetric, and then do so on every member.
template <class T, class Scope>
OXSHMEM_INLINE void alltoall(const Context &ctx, const Team &team, T *dest, const T *source, size_t count, Scope scope) {
  if (!count || detail::is_fast(ctx, source, ctx.pe_) || detail::find(ctx.state_, u64(source), 1) != detail::no_address)
    oxshmem::alltoall(ctx, team, dest, source, count, scope);
  else
    alltoall_by_puts(ctx, team, dest, source, count, scope);
}

template <class T, class Scope>
OXSHMEM_INLINE void broadcast_to_others(const Context &ctx, const Team &team, T *dest, const T *source, size_t count,
                                        int root, Scope scope) {
  broadcast_tile<T>(ctx, team, {dest, i64(count), 1}, {const_cast<T *>(source), i64(count), 1}, {1, count}, root, scope);
}

// NVSHMEMX_QP_DEFAULT, and the value that both NVSHMEMX_QP_ANY and NVSHMEMX_QP_ALL have.
constexpr int default_queue_pair = 1, all_queue_pairs = 0x7fffffff;

// The context of a queue pair.
OXSHMEM_INLINE u32 index_of(int qp, u32 pes) {
  return qp > default_queue_pair && qp != all_queue_pairs ? u32(qp - default_queue_pair - 1) / pes + 1 : 0;
}

#define OXSHMEM_FOR_QUEUE_PAIRS(order)                                                             \
  template <class Scope>                                                                           \
  OXSHMEM_INLINE void order##_queue_pairs(const Context &ctx, const int *qps, int count, Scope scope) { \
    bool all = !ctx.remote_ || !qps || count == all_queue_pairs;                                   \
    for (int i = 0; !all && i < count; ++i) all = qps[i] == all_queue_pairs;                       \
    if (all) return order##_all(ctx, scope);                                                       \
    for (int i = 0; i < count; ++i) order(ctx.context(index_of(qps[i], ctx.n_pes())), scope);      \
  }
OXSHMEM_FOR_QUEUE_PAIRS(fence)
OXSHMEM_FOR_QUEUE_PAIRS(quiet)
#undef OXSHMEM_FOR_QUEUE_PAIRS

} // namespace oxshmem::skin

#endif
