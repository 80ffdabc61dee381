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
  u32 ring = 0; // for the call's name
};

// How many polls a wait makes between visits to the slow path, which may read host memory. Each is a mask
// too.
constexpr u32 few_polls = 1, many_polls = 63;
OXSHMEM_INLINE u32 fast_polls(const Context &ctx) { return ctx.remote_ ? few_polls : many_polls; }

// A wait's slow path keeps one word: the time it began, with 1 + its record's number in the low byte.
constexpr u64 record_mask = 0xff;

OXSHMEM_OUTLINE void clear_wait_record(State *state, u32 record) {
  port::store(&state->pinned->waits[record].what, u64(0));
  port::store_release(&state->waits[record], 0u);
}

// A wait's slow path: ends the thread if the job has failed, sleeps once the wait is long, and later records
// it for stall reports. Gives the new value of `began`.
OXSHMEM_OUTLINE u64 track_wait(State *state, u64 began, u32 what, const void *address, u64 wanted,
                               u64 seen) {
  constexpr u64 sleep_after = 100'000, record_after = 20'000'000;
  if (port::load(&state->failed.word)) port::end_thread();
  u64 now = port::nanoseconds();
  if (!began) return now & ~record_mask;
  u64 waited = now - (began & ~record_mask);
  if (waited > sleep_after) port::short_sleep();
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
OXSHMEM_INLINE bool spin_until(State *state, u32 fast_polls, Awaited awaited, Ready ready,
                               u64 limit = forever) {
  u64 seen = 0, began = 0;
  bool arrived;
  OXSHMEM_NO_UNROLL
  for (u32 polls = 1; !(arrived = ready(seen)); ++polls) {
    port::spin();
    if (__builtin_expect(polls & fast_polls, 1)) continue;
    u32 what = u32(awaited.call) | u32(awaited.cmp) << 8 | awaited.ring >> ring_bits << 12;
    began = port::outlined(track_wait)(state, began, what, awaited.address, awaited.wanted, seen);
    port::outlined(serve_inbox)(state);
    if (limit != forever && port::nanoseconds() - (began & ~record_mask) >= limit) break;
  }
  if (__builtin_expect(began & record_mask, 0)) port::outlined(clear_wait_record)(state, (began & record_mask) - 1);
  return arrived;
}

// A number whose high bits change from one call to the next. NVIDIA promises no rate for its timer's updates, so
// this counts cycles there. A product alone would hardly change in a loop whose period is just so.
OXSHMEM_INLINE u32 clock_hash() {
  constexpr u32 golden = 0x9e3779b1u;
#ifdef OXSHMEM_HAS_CYCLES
  u32 mixed = port::cycles() * golden;
#else
  u32 mixed = u32(port::nanoseconds()) * golden;
#endif
  return (mixed ^ mixed >> 16) * golden;
}

// For a test, which the caller may repeat in a loop of its own: serves the inbox now and then, and ends the
// thread if the job has failed. It has no count of polls, so a hash of the clock picks when.
OXSHMEM_INLINE void make_progress(const Context &ctx) {
  port::spin();
  if (clock_hash() >> 24 & fast_polls(ctx)) return;
  port::outlined(track_wait)(ctx.state_, 0, 0, nullptr, 0, 0);
  port::outlined(serve_inbox)(ctx.state_);
}

} // namespace detail
} // namespace oxshmem

#endif
