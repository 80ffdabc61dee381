// The kernels' side of the rings, and of the cells in which the proxy replies. A command's ticket is its
// sequence number in its ring.
//
// A lane can be stalled for as long as another of its wave waits, on NVIDIA too. So no lane may wait for a
// slot or a cell while another holds one. They loop together, and each does its work in the iteration in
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
  Waiter waiter{state, 0, u32(Call::Proxy), 0, 3};
  spin_as(waiter, ready);
}

OXSHMEM_OUTLINE void write_slot(Ring *slots, u64 ticket, const Command &command) {
  constexpr u64 top = u64(1) << 63;
  u64 lap = ticket & ring_slots ? 0 : top;
  u64 tops = (command.a >> 63) << 60 | (command.b >> 63) << 61;
  u32 slot = ticket % ring_slots;
  port::store_pair(&slots->tails[slot], {(command.a & ~top) | lap, (command.b & ~top) | lap});
  port::store_pair(&slots->heads[slot], {command.first | tops | lap, command.second | lap});
}

// A lane's ticket, while it `waits` for that slot to be free.
struct Ticket {
  State *state;
  u64 number;
  u16 polls;
  u8 ring;
  bool waits;
};

// The rest of a `send` in which some of the `lanes` have found the ring full. Reads of one line of host memory are
// serialized, so only the lane with the oldest ticket reads the proxy's position there. The others sleep, the longer
// the newer their tickets are. They read it too after many polls, since that lane may be stalled by one of them.
OXSHMEM_OUTLINE void send_when_free(Ticket &ticket, const Command &command, Wave lanes) {
  constexpr u32 polls_between_reads = 1024;
  await_proxy(ticket.state, [&] {
    u64 *known = &ticket.state->rings[ticket.ring].consumed.word;
    int ahead = ticket.number - ring_slots - port::load_acquire(known);
    bool waits = ticket.waits, reads = ++ticket.polls % polls_between_reads == 0 || ahead == 0;
    auto any_within = [&](int places) { return lanes.where(waits && ahead < places).lanes() != 0; };
    if (waits && reads) port::store_max(known, port::load_acquire(&ticket.state->pinned->consumed[ticket.ring].word));
    OXSHMEM_NO_UNROLL
    for (int places = 512; places <= 65536 && !any_within(places); places += 512) port::short_sleep();
    if (waits && ahead < 0) {
      ticket.waits = false;
      port::outlined(write_slot)(&ticket.state->pinned->rings[ticket.ring], ticket.number, command);
    }
    return !lanes.where(ticket.waits).lanes();
  });
}

// Puts a command in a ring, and gives its ticket. It does not order the caller's earlier stores.
OXSHMEM_OUTLINE u64 send(State *state, u32 ring, const Command &command) {
  ring %= ring_count;
  Wave lanes = Wave::active();
  RingState *counts = &state->rings[ring];
  Ring *slots = &state->pinned->rings[ring];
  // Lanes on one ring take their tickets with one atomic, and load the proxy's position while it is in
  // flight.
  u32 leader = port::first_lane(lanes.lanes());
  bool as_one = !lanes.where(ring != port::shuffle(lanes.lanes(), ring, leader)).lanes();
  u64 number = as_one && lanes.rank() ? 0 : port::fetch_add(&counts->tickets.word, u64(as_one ? lanes.size() : 1));
  u64 consumed = port::load_acquire(&counts->consumed.word);
  if (as_one) number = lanes.from_lane(number, leader) + lanes.rank();
  bool waits = number >= consumed + ring_slots;
  Ticket ticket{state, number, 0, u8(ring), waits};
  port::keep_on_stack(ticket);
  if (!waits) port::outlined(write_slot)(slots, number, command);
  if (lanes.where(ticket.waits).lanes()) port::outlined(send_when_free)(ticket, command, lanes);
  return ticket.number;
}

// One use of a cell: `use` is the cell's index plus its earlier uses times `Cells`. The proxy replies by
// writing a stamp that is unique to the use.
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
  OXSHMEM_INLINE void cancel_use(Pool<Cells> *pool) const { port::store(&pool->laps[index()], stamp_before()); }
  OXSHMEM_INLINE void finish_use(Pool<Cells> *pool) const { port::store(&pool->laps[index()], stamp()); }
};

// Repeats `attempt()` until it has given true in every lane that is here. It may wait for the proxy, and
// for nothing else.
template <class F> OXSHMEM_INLINE void retry(State *state, F attempt) {
  Wave lanes = Wave::active();
  bool done = false;
  await_proxy(state, [&] {
    if (!done) done = attempt();
    return !lanes.where(!done).lanes();
  });
}

OXSHMEM_INLINE bool has_stamp(Pair reply, u32 stamp) { return reply.low >> 32 == stamp && reply.high >> 32 == stamp; }
OXSHMEM_INLINE u64 data_of(Pair reply) { return u32(reply.low) | reply.high << 32; }

// Waits for the reply that has `stamp`, and gives its value.
OXSHMEM_OUTLINE u64 await_reply(State *state, const Pair *at, u32 stamp) {
  u64 value = 0;
  port::keep_on_stack(value);
  retry(state, [&] {
    Pair reply = port::load_pair(at);
    value = data_of(reply);
    return has_stamp(reply, stamp);
  });
  port::acquire();
  return value;
}

struct Request {
  Command command; // its `a` is replaced with the reply
  State *state;
  u32 ring;
};

// Sends the command and waits for its reply, unless no cell is free. A quiet of every PE is recorded, so that
// the next can be skipped if nothing was sent since.
OXSHMEM_OUTLINE bool try_request(Request &job) {
  Cell<reply_cells> cell;
  if (!cell.claim(&job.state->replies)) return false;
  bool quiets_all = Kind(job.command.first >> 56 & 15) == Kind::Quiet && job.command.second == every_pe;
  job.command = job.command.with_cell(cell.use);
  u64 ticket = port::outlined(send)(job.state, job.ring, job.command);
  job.command.a = port::outlined(await_reply)(job.state, &job.state->pinned->replies[cell.index()], cell.stamp());
  cell.finish_use(&job.state->replies);
  if (quiets_all) port::store_max(&job.state->rings[job.ring % ring_count].quieted.word, ticket + 1);
  return true;
}

OXSHMEM_INLINE void await_request(Request &job) {
  retry(job.state, [&] { return port::outlined(try_request)(job); });
}

OXSHMEM_OUTLINE u64 request(State *state, u32 ring, Command command) {
  Request job{command, state, ring};
  await_request(job);
  return job.command.a;
}

// Whether the ring may hold commands that are not complete.
OXSHMEM_INLINE bool has_pending(State *state, u32 ring) {
  RingState *counts = &state->rings[ring % ring_count];
  u64 tickets = port::load(&counts->tickets.word);
  return port::load(&counts->quieted.word) < tickets;
}

} // namespace oxshmem::detail

#endif
