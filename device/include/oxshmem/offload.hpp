// Operations that miss the fast route, most of which go through the proxy. All of this is out of line.
#ifndef OXSHMEM_OFFLOAD_HPP
#define OXSHMEM_OFFLOAD_HPP

#include "copy.hpp"
#include "route.hpp"

namespace oxshmem::detail {

// Sends a command that has no reply.
OXSHMEM_INLINE void post(State *state, u32 ring, Route route, u32 pe, Command command) {
  bool blocking = route.is_blocking();
  port::outlined(send)(state, ring, command);
  if (blocking) port::outlined(request)(state, ring, {Kind::Quiet, 0, pe});
}

OXSHMEM_OUTLINE void offload_store(State *state, u32 ring, SlowWord word, u32 pe, u64 value) {
  Route to = word.route(state, ring, pe);
  if (!to.mapped()) return post(state, ring, to, pe, {Kind::PutInline, to.address(), pe, word.bytes(), value});
  switch (word.bytes()) {
  case 1: return port::store(to.pointer<u8>(), u8(value));
  case 2: return port::store(to.pointer<u16>(), u16(value));
  case 4: return port::store(to.pointer<u32>(), u32(value));
  default: return port::store(to.pointer<u64>(), value);
  }
}

// Later reads are ordered after it.
OXSHMEM_OUTLINE u64 offload_load(State *state, u32 ring, SlowWord word, u32 pe) {
  Route from = word.route(state, ring, pe);
  if (!from.mapped()) return port::outlined(request)(state, ring, {Kind::GetInline, from.address(), pe, word.bytes()});
  switch (word.bytes()) {
  case 1: return port::load_acquire(from.pointer<u8>());
  case 2: return port::load_acquire(from.pointer<u16>());
  case 4: return port::load_acquire(from.pointer<u32>());
  default: return port::load_acquire(from.pointer<u64>());
  }
}

// Added to an atomic's number: its word has 8 bytes; its old value is wanted; it follows a fence.
constexpr u32 amo_wide = 16, amo_fetches = 256, amo_fenced = 512;

// The rest of `offload_atomic`, in which `word` holds a route.
OXSHMEM_OUTLINE u64 routed_atomic(State *state, u32 ring, SlowWord word, u32 pe, u64 operand, u64 comparand) {
  Route at = Route::of(word.pointer());
  Amo op = Amo(u8(word.how()));
  if (at.mapped() && word.bytes() == 4) return apply<u32>(op, at.pointer<u32>(), operand, comparand);
  if (at.mapped()) return apply<u64>(op, at.pointer<u64>(), operand, comparand);
  Command command{Kind::Atomic, at.address(), pe, u32(op) | (word.bytes() == 8 ? amo_wide : 0), operand, comparand};
  command.fence_first(word.how() & amo_fenced);
  if (word.how() & amo_fetches) return port::outlined(request)(state, ring, command);
  post(state, ring, at, pe, command);
  return 0;
}

OXSHMEM_OUTLINE u64 offload_atomic(State *state, u32 ring, SlowWord word, u32 pe, u64 operand, u64 comparand) {
  struct { State *state; u64 operand, comparand; SlowWord word; u32 ring, pe; }
      kept{state, operand, comparand, word, ring, pe};
  port::keep_on_stack(kept);
  Route at = word.route(state, ring, pe);
  Amo op = Amo(u8(kept.word.how()));
  if (at.mapped() && op != Amo::Fetch && op != Amo::Set && lacks_atomics(kept.state, kept.pe))
    at = Route::of(find(kept.state, kept.word.pointer(), kept.word.bytes()) | Route::proxied | Route::blocking);
  word = SlowWord(at, kept.word.bytes()).with(kept.word.how());
  return port::outlined(routed_atomic)(kept.state, kept.ring, word, kept.pe, kept.operand, kept.comparand);
}

// The waves among which a transfer is divided, as one of them sees it. The transfer's flags travel with it, which
// keeps a call's arguments in registers.
struct WaveGroup {
  port::Mask lanes;
  u32 how : 8, wave : 8, waves : 16;

  OXSHMEM_INLINE WaveGroup(Thread scope, u32 how) : WaveGroup(first_wave(scope), how) {}
  OXSHMEM_INLINE WaveGroup(Wave scope, u32 how) : lanes(scope.lanes()), how(how), wave(0), waves(1) {}
  OXSHMEM_INLINE WaveGroup(Block scope, u32 how)
      : lanes(Wave{}.lanes()), how(how), wave(scope.rank() / wave_size),
        waves((scope.size() + wave_size - 1) / wave_size) {}
};

using Staging = Cell<staging_cells>;

constexpr u64 no_cell = ~u64(0);

// Gives a `Cell::use`, or `no_cell` if the next cell is not free.
OXSHMEM_OUTLINE u64 claim_staging(State *state) {
  Staging cell;
  if (!cell.claim(&state->staging)) return no_cell;
  // A put frees its cell before the proxy has read the data, so check that the last use has had its reply.
  if (!has_stamp(port::load_pair(&state->pinned->staged[cell.index()]), cell.stamp_before()))
    return cell.cancel_use(&state->staging), no_cell;
  port::acquire();
  return cell.use;
}

OXSHMEM_INLINE void copy_out_of_line(char *to, const char *from, u32 bytes, Wave lanes) {
  if (bytes < 64)
    copy_words<u8>(to, from, bytes, lanes.rank(), lanes.size());
  else
    port::outlined(copy_long)(to, from, bytes, lanes.rank(), lanes.size());
}

constexpr u32 transfer_puts = 1, transfer_blocks = 2;

// What a wave has `left` of a transfer, from its next piece on.
struct Offloaded {
  State *state;
  u64 route;
  char *local;
  i64 left;
  u32 step, ring, pe;
  Wave lanes;
  bool puts, blocks;
  Staging cell;

  OXSHMEM_INLINE Route remote() const { return {route, false}; }
  OXSHMEM_INLINE void skip(u32 bytes) { route += bytes, local += bytes, left -= bytes; }
  OXSHMEM_INLINE u32 bytes() const { return least<i64>(left, staging_bytes); }
  OXSHMEM_INLINE char *staging() const { return reinterpret_cast<char *>(state->pinned->staging[cell.index()]); }
};

// Moves one piece through pinned memory, unless no cell is free. The lanes do the copy, so `local` can be any memory.
OXSHMEM_OUTLINE bool try_stage(Offloaded &job) {
  u64 use = Wave(job.lanes).once([&] { return port::outlined(claim_staging)(job.state); });
  if (use == no_cell) return false;
  job.cell = {u32(use)};
  if (job.puts) copy_out_of_line(job.staging(), job.local, job.bytes(), job.lanes);
  in_leader(job.lanes, [&] {
    if (job.puts) port::release();
    Command command{job.puts ? Kind::PutStaged : Kind::GetStaged, job.remote().address(), job.pe, 0, 0, job.bytes()};
    port::outlined(send)(job.state, job.ring, command.with_cell(job.cell.use));
    if (!job.puts)
      port::outlined(await_reply)(job.state, &job.state->pinned->staged[job.cell.index()], job.cell.stamp());
  });
  if (!job.puts) copy_out_of_line(job.local, job.staging(), job.bytes(), job.lanes);
  in_leader(job.lanes, [&] {
    if (!job.puts) port::release();
    job.cell.finish_use(&job.state->staging);
  });
  return true;
}

// Moves every piece that starts a multiple of `job.step` bytes on.
OXSHMEM_OUTLINE void stage(Offloaded &job) {
  OXSHMEM_NO_UNROLL
  for (; job.left > 0; job.skip(job.step)) retry(job.state, [&] { return port::outlined(try_stage)(job); });
}

// A put of at most 16 bytes travels in its command, and a get of at most 8 in its reply.
OXSHMEM_OUTLINE void put_bytes(const Offloaded &job) {
  u64 low = 0, high = 0;
  OXSHMEM_NO_UNROLL
  for (u32 i = 0; i < job.bytes(); ++i) {
    u64 byte = u64(u8(job.local[i])) << i % 8 * 8;
    low |= i < 8 ? byte : 0, high |= i < 8 ? 0 : byte;
  }
  port::outlined(send)(job.state, job.ring, {Kind::PutInline, job.remote().address(), job.pe, job.bytes(), low, high});
}
OXSHMEM_OUTLINE void get_bytes(const Offloaded &job) {
  Command command{Kind::GetInline, job.remote().address(), job.pe, job.bytes()};
  u64 value = port::outlined(request)(job.state, job.ring, command);
  OXSHMEM_NO_UNROLL
  for (u32 i = 0; i < job.bytes(); ++i) job.local[i] = char(value >> i * 8);
}

// The symmetric address of the local side, if that is in the GPU heap; else `no_address`.
OXSHMEM_OUTLINE u64 find_local(const Offloaded &job) {
  u64 own = find(job.state, u64(job.local), job.left);
  return own != no_address && bases_of(job.state, own) ? own : no_address;
}

// The command by which the copy engine moves it all, from or to that address.
OXSHMEM_INLINE Command for_engine(const Offloaded &job, u64 own) {
  return {job.puts ? Kind::PutHeap : Kind::GetHeap, job.remote().address(), job.pe, 0, own, u64(job.left)};
}
OXSHMEM_OUTLINE void start_engine(const Offloaded &job, u64 own) {
  port::outlined(send)(job.state, job.ring, for_engine(job, own));
}

OXSHMEM_OUTLINE void offload_transfer(State *state, u32 ring, u64 route, u32 pe, char *local, size_t bytes,
                                      WaveGroup group) {
  // Above this for each lane, the copy engine is faster than the lanes.
  constexpr size_t lane_bytes = 4096;
  bool puts = group.how & transfer_puts, blocks = group.how & transfer_blocks;
  Wave lanes(group.lanes);
  Offloaded job{state, route, local, i64(bytes), group.waves * staging_bytes, ring, pe, lanes, puts, blocks, {}};
  port::keep_on_stack(job);
  bool leader = group.wave == 0 && lanes.rank() == 0;
  // A get into the heap can finish without the caller, whatever its size.
  u32 width = group.waves > 1 ? wave_size : lanes.size();
  bool by_engine = bytes >= lane_bytes * width || (!puts && !blocks);
  u64 own = by_engine ? port::outlined(find_local)(job) : no_address;
  if (own != no_address) {
    if (!leader) return;
    port::release();
    if (job.blocks && !(job.puts && job.remote().is_blocking()))
      return void(port::outlined(request)(job.state, job.ring, for_engine(job, own)));
    port::outlined(start_engine)(job, own);
  } else if (job.left <= (job.puts ? 16 : 8)) {
    if (!leader) return;
    if (!job.puts) return port::outlined(get_bytes)(job);
    port::outlined(put_bytes)(job);
  } else {
    job.skip(group.wave * staging_bytes);
    if (job.left <= 0) return;
    port::outlined(stage)(job);
    if (!job.puts || job.lanes.rank() != 0) return;
  }
  if (job.remote().is_blocking()) port::outlined(request)(job.state, job.ring, {Kind::Quiet, 0, job.pe});
}

} // namespace oxshmem::detail

#endif
