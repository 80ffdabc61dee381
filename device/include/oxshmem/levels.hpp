// Hierarchical rounds, for a team that spans nodes: within each node, between nodes, and back. They follow
// the plan that `levels.rs` makes for this PE. That lists the members in the order in which their cells reach
// it, itself first; then the number of steps; then the steps.
#ifndef OXSHMEM_LEVELS_HPP
#define OXSHMEM_LEVELS_HPP

#include "round.hpp"

namespace oxshmem::detail {

// In a step, this PE sends each member in `to` the cells of the first `forwarded` members of its list. From
// the members in `from` it then receives the cells of those from `first_new` up to `end_new`.
struct Step {
  const u32 *words;

  OXSHMEM_INLINE u32 sends() const { return words[0]; }
  OXSHMEM_INLINE u32 receives() const { return words[1]; }
  OXSHMEM_INLINE u32 forwarded() const { return words[2]; }
  OXSHMEM_INLINE u32 first_new() const { return words[3]; }
  OXSHMEM_INLINE u32 end_new() const { return words[4]; }
  OXSHMEM_INLINE const u32 *to() const { return words + 5; }
  OXSHMEM_INLINE const u32 *from() const { return to() + sends(); }
  OXSHMEM_INLINE Step next() const { return {from() + receives()}; }
  // The member that sends this PE the cells of `member`. Where several send, each sends only its own.
  OXSHMEM_INLINE u32 sender_of(u32 member) const { return receives() == 1 ? *from() : member; }
};

OXSHMEM_OUTLINE void send_flags(const SavedRound &round, Step step, u32 rank, u32 size) {
  OXSHMEM_NO_UNROLL
  for (u32 i = rank; i < step.sends(); i += size) round.send(step.to()[i], 0, 0);
}

// Waits for the first cell of each member in `from`.
OXSHMEM_OUTLINE void await_senders(const SavedRound &round, Step step, u32 rank, u32 size) {
  OXSHMEM_NO_UNROLL
  for (u32 i = rank; i < step.receives(); i += size) round.receive(step.from()[i], 0);
}

// In each step, runs `give(step)`, which sends this PE's first cell at least; waits for the senders; and runs
// `take(step)`. A thread that `orders` has released already.
template <class Scope, class Give, class Take>
OXSHMEM_INLINE void run_steps(const SavedRound &round, bool orders, Scope scope, Give give, Take take) {
  Step step{round.team.levels_ + round.team.size_ + 1};
  u32 left = step.words[-1];
  port::keep_on_stack(step), port::keep_on_stack(left);
  OXSHMEM_NO_UNROLL
  for (; left; --left, step = step.next()) {
    give(step);
    port::outlined(await_senders)(round, step, scope.rank(), scope.size());
    if (orders) port::acquire();
    scope.sync();
    take(step);
    if (orders && left > 1) port::release();
  }
}

// The same with cells that are only flags.
template <class Scope, class Take>
OXSHMEM_INLINE void run_steps(const SavedRound &round, bool orders, Scope scope, Take take) {
  auto flags = [&](Step step) { port::outlined(send_flags)(round, step, scope.rank(), scope.size()); };
  run_steps(round, orders, scope, flags, take);
}

// The `bytes` that each member gives in its first cells, or only `root` if that is not negative. This PE's
// lie at `own`.
struct Forwarding {
  SavedRound round;
  const char *own;
  u32 bytes;
  int root;

  OXSHMEM_INLINE u32 cells() const { return bytes ? (bytes + 7) / 8 : 1; }
  OXSHMEM_INLINE bool gives(u32 member) const { return root < 0 || member == u32(root); }
};

// Sends a cell of `origin` to the `count` members at `to`.
OXSHMEM_OUTLINE void pass_cell(const SavedRound &round, u32 origin, u32 cell, u64 word, const u32 *to, u32 count) {
  port::keep_on_stack(word);
  OXSHMEM_NO_UNROLL
  for (; count; --count, ++to)
    if (*to != origin) round.send_as(origin, *to, cell, word);
}

// Waits for the cells of the members from `first` up to `end` in this PE's list, and passes each on.
OXSHMEM_OUTLINE void pass_cells(const Forwarding &job, u32 first, u32 end, const u32 *to, u32 count, u32 rank,
                                u32 size) {
  struct { const u32 *to; u32 count, at, end, step; }
      kept{to, count, first * job.cells() + rank, end * job.cells(), size};
  port::keep_on_stack(kept);
  OXSHMEM_NO_UNROLL
  for (; kept.at < kept.end; kept.at += kept.step) {
    u32 origin = job.round.team.levels_[kept.at / job.cells()], cell = kept.at % job.cells();
    if (kept.at != 0 && !job.gives(origin)) continue;
    u64 word = 0;
    if (origin != u32(job.round.team.rank_))
      word = job.round.receive(origin, cell);
    else if (job.gives(origin))
      word = read_word<1>(job.own + cell * 8, job.bytes - cell * 8);
    if (kept.count) port::outlined(pass_cell)(job.round, origin, cell, word, kept.to, kept.count);
  }
}

// Brings every member those cells, as if each giver had sent them itself.
template <class Scope> OXSHMEM_OUTLINE void forward_cells(const Forwarding &job, Scope scope) {
  auto give = [&](Step step) {
    port::outlined(pass_cells)(job, 0, step.forwarded(), step.to(), step.sends(), scope.rank(), scope.size());
  };
  // All that is to be passed on arrives first, so that no lane waits for a cell while another sends.
  run_steps(job.round, false, scope, give, [&](Step step) {
    port::outlined(pass_cells)(job, step.first_new(), step.end_new(), nullptr, 0, scope.rank(), scope.size());
    scope.sync();
  });
}

} // namespace oxshmem::detail

#endif
