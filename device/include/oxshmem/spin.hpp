// The one wait primitive. Off its fast path it drains the inbox, ends the thread if the job has
// failed, and records what it waits for where the host can read it.
#ifndef OXSHMEM_SPIN_HPP
#define OXSHMEM_SPIN_HPP

#include "context.hpp"
#include "inbox.hpp"

namespace oxshmem {

/// How a word is compared with a value.
enum class Cmp : u8 { Eq, Ne, Gt, Ge, Lt, Le };

/// How long a wait may last.
struct Timeout { u64 nanoseconds; };

namespace detail {

constexpr u64 forever = ~u64(0);

// What a wait is for, as a stall report shows it.
struct Awaited {
  Call call;
  const void *address;
  Cmp cmp;
  u64 wanted;
};

// Masks for the number of polls between visits to the slow path, which may read host memory.
constexpr u32 eager = 1, patient = 63;
OXSHMEM_INLINE u32 patience(const Context &ctx) { return ctx.remote_ ? eager : patient; }

// A wait's slow path keeps one word: the time it began, with 1 + its record's number in the low byte.
constexpr u64 record_mask = 0xff;

OXSHMEM_OUTLINE void forget_wait(State *state, u32 record) {
  port::store(&state->pinned->waits[record].what, u64(0));
  port::store_release(&state->waits[record], 0u);
}

// Keeps the wait's books, and gives their new word.
OXSHMEM_OUTLINE u64 linger(State *state, u64 began, u32 what, const void *address, u64 wanted,
                           u64 seen) {
  constexpr u64 doze_after = 100'000, record_after = 20'000'000;
  if (port::load(&state->failed.word)) port::end_thread();
  u64 now = port::nanoseconds();
  if (!began) return now & ~record_mask;
  u64 waited = now - (began & ~record_mask);
  if (waited > doze_after) port::doze();
  if (waited < record_after) return began;
  if (!(began & record_mask)) {
    u32 record = (Grid{}.block() + Block{}.rank() / wave_size * 7 + (now >> 20)) % wait_records;
    u32 *taken = &state->waits[record];
    if (Wave::active().rank() != 0 || port::load(taken) || port::swap(taken, 1u)) return began;
    began |= record + 1;
  }
  WaitRecord *record = &state->pinned->waits[(began & record_mask) - 1];
  port::store(&record->address, u64(address));
  port::store(&record->wanted, wanted);
  port::store(&record->seen, seen);
  port::store(&record->block, u64(Grid{}.block()));
  port::store(&record->thread, u64(Block{}.rank()));
  port::store(&record->nanoseconds, waited);
  port::store_release(&record->what, u64(what));
  return began;
}

// Polls `ready(seen)`, which leaves what it saw in `seen`, until it gives true. Gives false if `limit`
// nanoseconds pass first.
template <class Ready>
OXSHMEM_INLINE bool spin_until(State *state, u32 patience, Awaited awaited, Ready ready,
                               u64 limit = forever) {
  u64 seen = 0, began = 0;
  bool arrived;
  OXSHMEM_NO_UNROLL
  for (u32 polls = 1; !(arrived = ready(seen)); ++polls) {
    port::spin();
    if (__builtin_expect(polls & patience, 1)) continue;
    u32 what = u32(awaited.call) | u32(awaited.cmp) << 8;
    began = port::far(linger)(state, began, what, awaited.address, awaited.wanted, seen);
    port::far(serve_inbox)(state);
    if (limit != forever && port::nanoseconds() - (began & ~record_mask) >= limit) break;
  }
  if (__builtin_expect(began & record_mask, 0)) port::far(forget_wait)(state, (began & record_mask) - 1);
  return arrived;
}

// For a call that looks once and may be in the caller's own loop: keeps that loop from starving the
// inbox or outliving the job. It has no count of polls, so the clock picks the turns.
OXSHMEM_INLINE void glance(const Context &ctx) {
  port::spin();
  u32 random = u32(port::nanoseconds()) * 0x9e3779b1u >> 24;
  if (random & patience(ctx)) return;
  port::far(linger)(ctx.state_, 0, 0, nullptr, 0, 0);
  port::far(serve_inbox)(ctx.state_);
}

} // namespace detail
} // namespace oxshmem

#endif
