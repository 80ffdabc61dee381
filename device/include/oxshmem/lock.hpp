// Fair locks among the kernels of all PEs. A lock is a symmetric 64-bit word that starts as 0.
//
// PE 0's copy holds the next ticket in its high half, and the ticket being served in its low half.
#ifndef OXSHMEM_LOCK_HPP
#define OXSHMEM_LOCK_HPP

#include "order.hpp"
#include "signal.hpp"

namespace oxshmem {
namespace detail {

constexpr int lock_home = 0;
constexpr u64 lock_ticket = u64(1) << 32;

struct LockWord {
  const Context &ctx;
  Call call;
  u64 *at;

  template <class W>
  OXSHMEM_INLINE LockWord(const Context &ctx, Call call, W *lock) : ctx(ctx), call(call), at(signal_word(lock)) {}
  OXSHMEM_INLINE u64 operator()(Amo op, u64 operand = 0, u64 comparand = 0) const {
    return atomic_at(ctx, call, at, lock_home, op, amo_fetches, operand, comparand);
  }
};

} // namespace detail

/// Takes the lock, for the scope as a whole; those who wait get it in the order in which they came.
/// Two lanes of one wave must not contend with this: use `with_lock`.
template <class W, class Scope = Thread>
OXSHMEM_INLINE void set_lock(const Context &ctx, W *lock, Scope scope = {}) {
  using namespace detail;
  in_leader(scope, [&] {
    LockWord word(ctx, Call::Lock, lock);
    u32 ticket = word(Amo::Add, lock_ticket) >> 32;
    spin_until(ctx.state_, fast_polls(ctx), {Call::Lock, lock, Cmp::Eq, ticket, ctx.ring_},
               [&](u64 &seen) { return (seen = u32(word(Amo::Fetch))) == ticket; });
  });
}

/// Takes the lock if it is free, and gives whether it did.
template <class W, class Scope = Thread>
[[nodiscard]] OXSHMEM_INLINE bool try_lock(const Context &ctx, W *lock, Scope scope = {}) {
  using namespace detail;
  return scope.once([&] {
    LockWord word(ctx, Call::Lock, lock);
    u64 old = word(Amo::Fetch);
    if (old >> 32 == u32(old) && word(Amo::CompareSwap, old + lock_ticket, old) == old) return true;
    make_progress(ctx);
    return false;
  });
}

/// Completes the context's operations, then releases the lock.
template <class W, class Scope = Thread>
OXSHMEM_INLINE void clear_lock(const Context &ctx, W *lock, Scope scope = {}) {
  using namespace detail;
  in_leader(scope, [&] {
    LockWord word(ctx, Call::Unlock, lock);
    quiet(ctx);
    // The low half must wrap without a carry.
    word(Amo::Add, u32(word(Amo::Fetch)) == ~0u ? 1 - lock_ticket : 1);
  });
}

/// Runs `body` in the calling thread under the lock. Any threads may contend.
template <class W, class F> OXSHMEM_INLINE void with_lock(const Context &ctx, W *lock, F body) {
  Wave lanes = Wave::active();
  for (u32 turn = 0; turn < lanes.size(); ++turn) {
    if (turn == lanes.rank()) {
      set_lock(ctx, lock);
      body();
      clear_lock(ctx, lock);
    }
    lanes.sync();
  }
}

} // namespace oxshmem

#endif
