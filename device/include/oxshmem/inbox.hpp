// Executes the stores and atomics that arrive for this GPU's memory from the host and other nodes.
#ifndef OXSHMEM_INBOX_HPP
#define OXSHMEM_INBOX_HPP

#include "layout.hpp"
#include "scope.hpp"

namespace oxshmem::detail {

template <class W> struct FloatOf { using type = float; };
template <> struct FloatOf<u64> { using type = double; };

template <class W, class F> OXSHMEM_INLINE W update(W *at, F change) {
  W old = port::load(at);
  for (W seen; (seen = port::compare_swap(at, old, change(old))) != old;) old = seen;
  return old;
}

// Executes an atomic on GPU memory that is mapped here, and gives the old value.
template <class W> OXSHMEM_INLINE W apply(Amo op, W *at, W operand, W comparand) {
  using F = typename FloatOf<W>::type;
  switch (op) {
  case Amo::Fetch: return port::load_acquire(at);
  case Amo::Set: port::store(at, operand); return 0;
  case Amo::Swap: return port::swap(at, operand);
  case Amo::CompareSwap: return port::compare_swap(at, comparand, operand);
  case Amo::Add: return port::fetch_add(at, operand);
  default: break;
  }
#if OXSHMEM_HAS_ALL_ATOMICS
  switch (op) {
  case Amo::And: return port::fetch_and(at, operand);
  case Amo::Or: return port::fetch_or(at, operand);
  case Amo::Xor: return port::fetch_xor(at, operand);
  default: return bit_cast<W>(port::fetch_add(reinterpret_cast<F *>(at), bit_cast<F>(operand)));
  }
#else
  return update(at, [&](W old) -> W {
    switch (op) {
    case Amo::And: return old & operand;
    case Amo::Or: return old | operand;
    case Amo::Xor: return old ^ operand;
    default: return bit_cast<W>(bit_cast<F>(old) + bit_cast<F>(operand));
    }
  });
#endif
}

// The same, with the minima and maxima, which only hosts ask for. A NaN loses to any number.
template <class W> OXSHMEM_INLINE W apply_posted(Amo op, W *at, W operand, W comparand) {
  using F = typename FloatOf<W>::type;
  if (op < Amo::Min) return apply(op, at, operand, comparand);
  bool lowers = op == Amo::Min || op == Amo::SignedMin || op == Amo::FloatMin;
  W sign = W(op >= Amo::SignedMin) << (8 * sizeof(W) - 1);
  return update(at, [&](W old) {
    W less = lowers ? operand : old, more = lowers ? old : operand;
    bool wins = op < Amo::FloatMin ? (less ^ sign) < (more ^ sign)
                                   : bit_cast<F>(less) < bit_cast<F>(more) || bit_cast<F>(old) != bit_cast<F>(old);
    return wins ? operand : old;
  });
}

constexpr u64 inbox_held = 1;   // someone is draining, or looking for entries
constexpr u64 inbox_wanted = 2; // the drain kernel, which is faster than a waiter, is next

struct InboxEntry {
  u64 low, high;
  Pinned *pinned;
  u32 slot;
};

OXSHMEM_INLINE void execute_entry(const InboxEntry &entry) {
  u64 address = entry.low << 16 >> 16, operand = entry.high, old = 0;
  u32 how = entry.low >> 48;
  Amo op = Amo(how & 15);
  u64 comparand = op == Amo::CompareSwap ? port::load(&entry.pinned->comparands[entry.slot]) : 0;
  switch (how >> 4 & 3) {
  case 0: port::store(reinterpret_cast<u8 *>(address), u8(operand)); break;
  case 1: port::store(reinterpret_cast<u16 *>(address), u16(operand)); break;
  case 2: old = apply_posted<u32>(op, reinterpret_cast<u32 *>(address), operand, comparand); break;
  default: old = apply_posted<u64>(op, reinterpret_cast<u64 *>(address), operand, comparand);
  }
  if (how & 64) port::store(&entry.pinned->fetched[entry.slot], old);
}

OXSHMEM_OUTLINE void execute_for_waiter(const InboxEntry &entry) { execute_entry(entry); }

// How many entries the proxy has posted. It copies the job's failure flag to device memory, so that only the
// holder of the inbox reads host memory. It reads the `next` slot at the same time, which saves a lone entry
// a second read across the bus: that slot was zero, so each word that is not has its new value.
OXSHMEM_INLINE u64 posted(State *state, u64 drained, Pair &next) {
  const Pinned *pinned = state->pinned;
  Pair status = port::load_pair(&pinned->status);
  next = port::load_pair(&pinned->inbox[drained % inbox_slots]);
  if (status.high) port::store(&state->failed.word, u64(1));
  if (status.low != drained) port::acquire();
  return status.low;
}

// Executes `count` entries from number `from`, one a thread and 256 at most. Those of one phase run in
// parallel. `fenced` says that all earlier ones are visible already. `entry` is this thread's, if it has read
// it, and else zero.
template <class Scope>
OXSHMEM_INLINE void execute(Pinned *pinned, u32 from, u32 count, bool fenced, Pair entry, Scope scope) {
  // Reads of one line of host memory are serialized, at a microsecond each, so no two threads read the same
  // entry.
  u32 rank = scope.rank(), slot = (from + rank) % inbox_slots;
  if (rank < count && !(entry.low && entry.high)) entry = port::load_pair(&pinned->inbox[slot]);
  InboxEntry own{entry.low, entry.high, pinned, slot};
  if constexpr (is_wave<Scope>) port::keep_on_stack(own);
  u32 mine = own.low >> 55, own_phase = rank < count ? mine >> 1 : ~0u;
  u32 first = value_from(scope, rank == 0, mine), last = value_from(scope, rank == count - 1, mine);
  if (first & 1 && !fenced) in_leader(scope, [] { port::fence(); });
  OXSHMEM_NO_UNROLL
  for (u8 phase = first >> 1;; ++phase) {
    if constexpr (is_wave<Scope>) {
      if (phase == own_phase) port::outlined(execute_for_waiter)(own);
    } else if (phase == own_phase) {
      execute_entry(own);
    }
    if (phase == last >> 1) break;
    in_leader(scope, [] { port::fence(); });
  }
}

template <class Scope> OXSHMEM_INLINE void publish(Pinned *pinned, u64 drained, bool waiter, Scope scope) {
  in_leader(scope, [&] {
    port::store_release(&pinned->drained.word, drained << 1 | waiter);
    // The next drainer's count must not be overtaken by this one.
    if (waiter) port::release();
  });
}

OXSHMEM_OUTLINE void execute_in_wave(Pinned *pinned, u32 from, u32 count, bool fenced, u64 low, u64 high, Wave lanes) {
  execute(pinned, from, count, fenced, {low, high}, lanes);
}

// Executes a few entries with the lanes that are waiting together, unless another wave holds the inbox.
OXSHMEM_OUTLINE void serve_inbox(State *state) {
  constexpr u64 busy = ~u64(0);
  constexpr u32 rounds = 8;
  u64 *claim = &state->inbox.word;
  Wave lanes = Wave::active();
  u64 from = lanes.once([&] {
    u64 word = port::load_acquire(claim);
    bool free = !(word & (inbox_held | inbox_wanted));
    return free && port::compare_swap(claim, word, word | inbox_held) == word ? word >> 2 : busy;
  });
  if (from == busy) return;
  Pair next = {};
  u32 count = least(lanes.once([&] { return u32(posted(state, from, next) - from); }), rounds * lanes.size());
  OXSHMEM_NO_UNROLL
  for (u32 done = 0; done < count; done += lanes.size(), next = {})
    port::outlined(execute_in_wave)(state->pinned, from + done, least(count - done, lanes.size()),
                               !done, next.low, next.high, lanes);
  if (count) publish(state->pinned, from + count, true, lanes);
  if (lanes.rank() == 0) port::fetch_add(claim, (u64(count) << 2) - inbox_held);
}

} // namespace oxshmem::detail

#endif
