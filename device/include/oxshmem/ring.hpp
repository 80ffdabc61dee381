// The kernels' side of the rings, and of the cells in which the proxy answers.
//
// A lane may be held up for as long as another of its wave waits, on NVIDIA too. So none ever waits for
// a slot or a cell while another holds one: they loop together, and each does its work in the turn in
// which it can. The vote that ends such a loop keeps the compiler from moving the work out of it.
#ifndef OXSHMEM_RING_HPP
#define OXSHMEM_RING_HPP

#include "spin.hpp"

namespace oxshmem::detail {

struct Command {
  u64 first, second, a, b;

  OXSHMEM_INLINE Command(Kind kind, u64 address, u32 pe, u32 detail = 0, u64 a = 0, u64 b = 0)
      : first(address | u64(kind) << 56), second(pe | u64(detail) << 21), a(a), b(b) {}
  OXSHMEM_INLINE void fence_first(bool fence) { first |= u64(fence) << 62; }
  OXSHMEM_INLINE Command with_cell(u32 use) const {
    Command command = *this;
    command.second |= (u64(use) << 1 | 1) << 29;
    return command;
  }
};

template <class Ready> OXSHMEM_INLINE void await_proxy(State *state, Ready ready) {
  spin_until(state, 3, {Call::Proxy, nullptr, Cmp::Eq, 0}, [&](u64 &) { return ready(); });
}

// Waits until a lane that `waits` finds its ticket's slot free, and gives the proxy's position. Only the
// first in line reads that from host memory, where reads of one line take turns; the others doze, the
// longer the further back they are.
OXSHMEM_OUTLINE u64 await_slot(State *state, u32 ring, u64 ticket, bool waits, Wave lanes) {
  u64 *known = &state->rings[ring].consumed.word, consumed;
  await_proxy(state, [&] {
    consumed = port::load_acquire(known);
    int ahead = ticket - ring_slots - consumed;
    auto any_within = [&](int places) { return lanes.where(waits && ahead < places).lanes() != 0; };
    if (waits && ahead == 0) port::raise(known, port::load_acquire(&state->pinned->consumed[ring].word));
    OXSHMEM_NO_UNROLL
    for (int places = 512; places <= 65536 && !any_within(places); places += 512) port::doze();
    return any_within(0);
  });
  return consumed;
}

OXSHMEM_INLINE void write_slot(Ring *slots, u64 ticket, Command command) {
  constexpr u64 top = u64(1) << 63;
  u64 lap = ticket & ring_slots ? 0 : top;
  u64 tops = (command.a >> 63) << 60 | (command.b >> 63) << 61;
  u32 slot = ticket % ring_slots;
  port::store_pair(&slots->tails[slot], {(command.a & ~top) | lap, (command.b & ~top) | lap});
  port::store_pair(&slots->heads[slot], {command.first | tops | lap, command.second | lap});
}

// Puts a command in a ring, and gives its ticket. It does not order the caller's earlier stores.
OXSHMEM_OUTLINE u64 send(State *state, u32 ring, Command command) {
  Wave lanes = Wave::active();
  RingState *counts = &state->rings[ring];
  Ring *slots = &state->pinned->rings[ring];
  // Lanes on one ring take their tickets with one atomic, and read the position while it travels.
  u32 leader = port::first_lane(lanes.lanes());
  bool as_one = !lanes.where(ring != port::shuffle(lanes.lanes(), ring, leader)).lanes();
  u64 ticket = as_one && lanes.rank() ? 0 : port::fetch_add(&counts->tickets.word, u64(as_one ? lanes.size() : 1));
  u64 consumed = port::load_acquire(&counts->consumed.word);
  if (as_one) ticket = lanes.from_lane(ticket, leader) + lanes.rank();
  for (bool waits = true;; consumed = port::far(await_slot)(state, ring, ticket, waits, lanes)) {
    if (waits && ticket < consumed + ring_slots) write_slot(slots, ticket, command), waits = false;
    if (!lanes.where(waits).lanes()) return ticket;
  }
}

// One use of a cell. The proxy answers it by writing the use's stamp.
template <u32 Cells> struct Cell {
  // In place of a lap, marks a cell that is in use.
  static constexpr u32 held = 1;
  u32 use;

  OXSHMEM_INLINE u32 index() const { return use % Cells; }
  OXSHMEM_INLINE u32 stamp_before() const { return use - index(); }
  OXSHMEM_INLINE u32 stamp() const { return stamp_before() + Cells; }

  // Tries for the next cell in turn, with one atomic on the counter for all lanes that are here.
  OXSHMEM_INLINE bool claim(Pool<Cells> *pool) {
    Wave lanes = Wave::active();
    u32 first = lanes.once([&] { return u32(port::fetch_add(&pool->next.word, u64(lanes.size()))); });
    u32 index = (first + lanes.rank()) % Cells, lap = port::swap(&pool->laps[index], held);
    use = lap + index;
    return lap != held;
  }
  OXSHMEM_INLINE void put_back(Pool<Cells> *pool) const { port::store(&pool->laps[index()], stamp_before()); }
  OXSHMEM_INLINE void pass_on(Pool<Cells> *pool) const { port::store(&pool->laps[index()], stamp()); }
};

// Repeats `attempt()` until it has given true in every lane that is here. It may wait for the proxy, and
// for nothing else.
template <class F> OXSHMEM_INLINE void persist(State *state, F attempt) {
  Wave lanes = Wave::active();
  bool done = false;
  await_proxy(state, [&] {
    if (!done) done = attempt();
    return !lanes.where(!done).lanes();
  });
}

OXSHMEM_INLINE bool has_stamp(Pair answer, u32 stamp) { return answer.low >> 32 == stamp && answer.high >> 32 == stamp; }
OXSHMEM_INLINE u64 data_of(Pair answer) { return u32(answer.low) | answer.high << 32; }

// Waits for the answer stamped `stamp`, and gives its value.
OXSHMEM_OUTLINE u64 await_answer(State *state, const Pair *at, u32 stamp) {
  u64 value = 0;
  persist(state, [&] {
    Pair answer = port::load_pair(at);
    value = data_of(answer);
    return has_stamp(answer, stamp);
  });
  port::acquire();
  return value;
}

struct Answer {
  u64 value;
  bool came;
};

// Sends a command and waits for its answer, unless no cell is free. A quiet of every PE is remembered,
// to spare the next.
OXSHMEM_OUTLINE Answer try_ask(State *state, u32 ring, Command command) {
  Cell<reply_cells> cell;
  if (!cell.claim(&state->replies)) return {};
  bool quiets_all = Kind(command.first >> 56 & 15) == Kind::Quiet && command.second == every_pe;
  u64 ticket = port::far(send)(state, ring, command.with_cell(cell.use));
  u64 value = port::far(await_answer)(state, &state->pinned->replies[cell.index()], cell.stamp());
  cell.pass_on(&state->replies);
  if (quiets_all) port::raise(&state->rings[ring].quieted.word, ticket + 1);
  return {value, true};
}

OXSHMEM_OUTLINE u64 ask(State *state, u32 ring, Command command) {
  Answer answer = {};
  persist(state, [&] { return (answer = port::far(try_ask)(state, ring, command)).came; });
  return answer.value;
}

// Whether the ring may hold commands that are not complete.
OXSHMEM_INLINE bool unsettled(State *state, u32 ring) {
  RingState *counts = &state->rings[ring];
  u64 tickets = port::load(&counts->tickets.word);
  return port::load(&counts->quieted.word) < tickets;
}

} // namespace oxshmem::detail

#endif
