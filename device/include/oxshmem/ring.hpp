// The kernels' side of the rings, and of the cells in which the proxy answers.
#ifndef OXSHMEM_RING_HPP
#define OXSHMEM_RING_HPP

#include "spin.hpp"

namespace oxshmem::detail {

struct Command {
  u64 first, second, a, b;

  OXSHMEM_INLINE Command(Kind kind, u64 address, u32 pe, u32 detail = 0, u64 a = 0, u64 b = 0)
      : first(address | u64(kind) << 56), second(pe | u64(detail) << 21), a(a), b(b) {}
  OXSHMEM_INLINE void fence_first(bool fence) { first |= u64(fence) << 62; }
  OXSHMEM_INLINE void use_cell(u32 use) { second |= (u64(use) << 1 | 1) << 29; }
};

template <class Ready> OXSHMEM_INLINE void await_proxy(State *state, Ready ready) {
  spin_until(state, 3, {Call::Proxy, nullptr, Cmp::Eq, 0}, [&](u64 &) { return ready(); });
}

// Consecutive numbers from `counter` for `lanes`, with one atomic. `meanwhile` runs while that travels.
template <class F> OXSHMEM_INLINE u64 take(u64 *counter, Wave lanes, F meanwhile) {
  u64 first = lanes.rank() ? 0 : port::fetch_add(counter, u64(lanes.size()));
  meanwhile();
  return lanes.from_lane(first, port::first_lane(lanes.lanes())) + lanes.rank();
}

// Waits until the slot of `ticket` is free. Only the first in line reads the proxy's position, since
// reads of one line of host memory take turns; the others doze, the longer the further back they are.
OXSHMEM_OUTLINE void await_slot(State *state, u32 ring, u64 ticket) {
  u64 *known = &state->rings[ring].consumed.word;
  await_proxy(state, [&] {
    i64 ahead = ticket - ring_slots - port::load_acquire(known);
    if (ahead == 0) port::raise(known, port::load_acquire(&state->pinned->consumed[ring].word));
    for (i64 n = least<i64>(ahead / 512, 128); n > 0; --n) port::doze();
    return ahead < 0;
  });
}

// Takes tickets for `lanes`, which share a ring, and writes their commands.
OXSHMEM_INLINE u64 write_slot(State *state, u32 ring, Command command, Wave lanes) {
  constexpr u64 top = u64(1) << 63;
  RingState *counts = &state->rings[ring];
  Ring *slots = &state->pinned->rings[ring];
  u64 consumed;
  u64 ticket = take(&counts->tickets.word, lanes, [&] { consumed = port::load_acquire(&counts->consumed.word); });
  if (ticket >= consumed + ring_slots) port::far(await_slot)(state, ring, ticket);
  u64 lap = ticket & ring_slots ? 0 : top;
  u64 tops = (command.a >> 63) << 60 | (command.b >> 63) << 61;
  u32 slot = ticket % ring_slots;
  port::store_pair(&slots->tails[slot], {(command.a & ~top) | lap, (command.b & ~top) | lap});
  port::store_pair(&slots->heads[slot], {command.first | tops | lap, command.second | lap});
  return ticket;
}

// Puts a command in a ring, and gives its ticket. It does not order the caller's earlier stores.
OXSHMEM_OUTLINE u64 send(State *state, u32 ring, Command command) {
  Wave all = Wave::active();
  auto shares_ring = [&](port::Mask with_first_of) {
    return ring == port::shuffle(all.lanes(), ring, port::first_lane(with_first_of));
  };
  if constexpr (!port::lockstep) {
    bool one_ring = all.where(shares_ring(all.lanes())).lanes() == all.lanes();
    return write_slot(state, ring, command, one_ring ? all : Wave(port::Mask(1) << port::lane()));
  }
  // One ring at a time, so that a wave never waits on one ring while it holds tickets of another.
  u64 ticket = 0;
  for (port::Mask left = all.lanes(); left;) {
    bool mine = shares_ring(left);
    Wave lanes = all.where(mine);
    left &= ~lanes.lanes();
    if (mine) ticket = write_slot(state, ring, command, lanes);
  }
  return ticket;
}

OXSHMEM_OUTLINE void await_lap(State *state, const u32 *lap, u32 stamp) {
  await_proxy(state, [&] { return port::load_acquire(lap) == stamp; });
}

// One use of a cell. The proxy answers it by writing the use's stamp.
template <u32 Cells> struct Cell {
  u32 use;

  OXSHMEM_INLINE u32 index() const { return use % Cells; }
  OXSHMEM_INLINE u32 stamp_before() const { return use - index(); }
  OXSHMEM_INLINE u32 stamp() const { return stamp_before() + Cells; }

  static OXSHMEM_INLINE Cell claim(State *state, Pool<Cells> *pool) {
    Cell cell{u32(take(&pool->next.word, Wave::active(), [] {}))};
    const u32 *lap = &pool->laps[cell.index()];
    if (port::load_acquire(lap) != cell.stamp_before())
      port::far(await_lap)(state, lap, cell.stamp_before());
    return cell;
  }
  OXSHMEM_INLINE void pass_on(Pool<Cells> *pool) const { port::store(&pool->laps[index()], stamp()); }
};

// Waits for the answer stamped `stamp`, and gives its value.
OXSHMEM_OUTLINE u64 await_answer(State *state, const Pair *at, u32 stamp) {
  u64 low = 0, high = 0;
  await_proxy(state, [&] {
    Pair answer = port::load_pair(at);
    low = answer.low, high = answer.high;
    return low >> 32 == stamp && high >> 32 == stamp;
  });
  port::acquire();
  return u32(low) | high << 32;
}

// Sends a command, and waits for its answer. A quiet of every PE is remembered, to spare the next.
OXSHMEM_OUTLINE u64 ask(State *state, u32 ring, Command command) {
  auto cell = Cell<reply_cells>::claim(state, &state->replies);
  bool quiets_all = Kind(command.first >> 56 & 15) == Kind::Quiet && command.second == every_pe;
  command.use_cell(cell.use);
  u64 ticket = port::far(send)(state, ring, command);
  u64 value = port::far(await_answer)(state, &state->pinned->replies[cell.index()], cell.stamp());
  cell.pass_on(&state->replies);
  if (quiets_all) port::raise(&state->rings[ring].quieted.word, ticket + 1);
  return value;
}

// Whether the ring may hold commands that are not complete.
OXSHMEM_INLINE bool unsettled(State *state, u32 ring) {
  RingState *counts = &state->rings[ring];
  u64 tickets = port::load(&counts->tickets.word);
  return port::load(&counts->quieted.word) < tickets;
}

} // namespace oxshmem::detail

#endif
