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

// A wait, as its slow path keeps it on the stack.
struct Waiter {
  State *state;
  u64 began; // a time, with 1 + its record's number in the low byte; at first 0
  u32 what;  // as in a `WaitRecord`
  u16 polls, fast_polls;
};
// The same with a word to report. Waits for the proxy, which nest, do without.
struct WordWaiter : Waiter {
  const void *address;
  u64 wanted, seen;
};
constexpr u64 record_mask = 0xff;

OXSHMEM_OUTLINE void clear_wait_record(const Waiter &waiter) {
  u32 record = (waiter.began & record_mask) - 1;
  port::store(&waiter.state->pinned->waits[record].what, u64(0));
  port::store_release(&waiter.state->waits[record], 0u);
}

// Ends the thread if the job has failed.
OXSHMEM_INLINE void require_job(State *state) {
  if (port::load(&state->failed.word)) port::end_thread();
}

// Does that, sleeps once the wait is long, and later records it for stall reports.
OXSHMEM_OUTLINE void track_wait(Waiter &waiter) {
  constexpr u64 sleep_after = 100'000, record_after = 20'000'000;
  State *state = waiter.state;
  require_job(state);
  u64 now = port::nanoseconds();
  if (!waiter.began) waiter.began = now & ~record_mask;
  u64 waited = now - (waiter.began & ~record_mask);
  if (waited > sleep_after) port::short_sleep();
  if (waited < record_after) return;
  if (!(waiter.began & record_mask)) {
    u32 record = (Grid{}.block() + Block{}.rank() / wave_size * 7 + (now >> 20)) % wait_records;
    u32 *taken = &state->waits[record];
    if (Wave::active().rank() != 0 || port::load(taken) || port::swap(taken, 1u)) return;
    waiter.began |= record + 1;
  }
  WaitRecord *record = &state->pinned->waits[(waiter.began & record_mask) - 1];
  auto *word = Call(u8(waiter.what)) == Call::Proxy ? nullptr : static_cast<WordWaiter *>(&waiter);
  port::store(&record->address, word ? u64(word->address) : 0);
  port::store(&record->wanted, word ? word->wanted : 0);
  port::store(&record->seen, word ? word->seen : 0);
  port::store(&record->block, u64(Grid{}.block()));
  port::store(&record->thread, u64(Block{}.rank()));
  port::store(&record->nanoseconds, waited);
  port::store_release(&record->what, u64(waiter.what));
}

// Polls `ready()` until it gives true. Gives false if `limit` nanoseconds pass first.
template <class Ready> OXSHMEM_INLINE bool spin_as(Waiter &waiter, Ready ready, u64 limit = forever) {
  port::keep_on_stack(waiter);
  bool arrived;
  OXSHMEM_NO_UNROLL
  for (;;) {
    arrived = ready();
    if (arrived) break;
    port::spin();
    if (__builtin_expect(++waiter.polls & waiter.fast_polls, 1)) continue;
    port::outlined(track_wait)(waiter);
    port::outlined(serve_inbox)(waiter.state);
    if (limit != forever && port::nanoseconds() - (waiter.began & ~record_mask) >= limit) break;
  }
  if (__builtin_expect(waiter.began & record_mask, 0)) port::outlined(clear_wait_record)(waiter);
  return arrived;
}

// The same for `ready(seen)`, which leaves what it saw of a word in `seen`.
template <class Ready>
OXSHMEM_INLINE bool spin_until(State *state, u32 fast_polls, Awaited awaited, Ready ready,
                               u64 limit = forever) {
  u32 what = u32(awaited.call) | u32(awaited.cmp) << 8 | awaited.ring >> ring_bits << 12;
  WordWaiter waiter{{state, 0, what, 0, u16(fast_polls)}, awaited.address, awaited.wanted, 0};
  return spin_as(waiter, [&] { return ready(waiter.seen); }, limit);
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
  require_job(ctx.state_);
  port::outlined(serve_inbox)(ctx.state_);
}

} // namespace detail
} // namespace oxshmem

#endif
