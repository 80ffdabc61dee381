// Teams, and how collectives find and read their members' buffers.
#ifndef OXSHMEM_TEAM_HPP
#define OXSHMEM_TEAM_HPP

#include "rma.hpp"

namespace oxshmem {

/// PEs that run collectives together, one at a time. The host makes it; pass it to a kernel by value.
/// Its fields are not public.
struct Team {
  u64 *rounds_;         // how many rounds (`round.hpp`) this PE has finished
  detail::Pair *cells_; // by parity of the round, sender and number
  char *staging_;       // `piece_` bytes for each member
  const int *members_;  // null if they are evenly spaced
  const u32 *levels_;   // this PE's plan from `levels.rs`; null if it sends to all members in one step
  int start_, stride_, size_, rank_;
  u32 cells_each_, piece_;

  /// This PE's number in the team.
  OXSHMEM_INLINE int my_pe() const { return rank_; }
  /// How many PEs the team has.
  OXSHMEM_INLINE int n_pes() const { return size_; }
  /// The number in the job of the team's PE `member`, which exists.
  OXSHMEM_INLINE int world_pe(int member) const {
    return members_ ? members_[member] : start_ + member * stride_;
  }
};

/// The team that the host has given this number. If there is none, it has no PEs, and a collective on it ends
/// the job.
OXSHMEM_INLINE Team team_at(const Context &ctx, int number) {
  using namespace detail;
  static_assert(sizeof(Team) == sizeof ctx.state_->team_table[0]);
  void *entry = port::global(ctx.state_)->team_table[least(u32(number), team_numbers)];
  return *static_cast<Team *>(__builtin_assume_aligned(entry, sizeof(Pair)));
}

/// The team of all PEs, whose number is 0.
OXSHMEM_INLINE Team team_world(const Context &ctx) { return team_at(ctx, 0); }

/// The number in `to` of PE `pe` of `from`, or -1 if either team lacks it.
OXSHMEM_INLINE int translate_pe(const Team &from, int pe, const Team &to) {
  if (u32(pe) >= u32(from.size_)) return -1;
  for (int member = 0; member < to.size_; ++member)
    if (to.world_pe(member) == from.world_pe(pe)) return member;
  return -1;
}

namespace detail {

// The symmetric address of a range. In checked mode, a thread that `reports` also has the proxy check it.
OXSHMEM_OUTLINE u64 locate(State *state, u32 ring, Call call, u64 pointer, size_t bytes, bool reports) {
  u64 address = find(state, pointer, bytes);
  if (address != no_address && !(state->checked && reports)) return address;
  Access access{state, pointer, bytes, ring, 1, state->pe, call};
  port::outlined(check)(access);
  return find(access.state, access.pointer, access.bytes);
}

// Every PE's copy of a symmetric range.
class Copies {
public:
  OXSHMEM_INLINE Copies(const Context &ctx, Call call, const void *at, size_t bytes, bool reports)
      : own(static_cast<char *>(const_cast<void *>(at))), address(no_address) {
    if (bytes && !(is_fast(ctx, at, bytes, ctx.pe_) && ctx.fast_pes_ == u32(ctx.pes_)))
      address = port::outlined(locate)(ctx.state_, ctx.ring_, call, u64(at), bytes, reports);
  }
  OXSHMEM_INLINE Route on(const Context &ctx, int pe) const {
    if (__builtin_expect(address == no_address, 1)) return fast_route(ctx, own, pe);
    return Route::of(resolve(ctx.state_, address, pe));
  }
  // Whether it lies in the host heap, where even `own` is reached only through the proxy.
  OXSHMEM_INLINE bool on_host(const Context &ctx) const {
    return __builtin_expect(address != no_address, 0) && !bases_of(ctx.state_, address);
  }

  char *own;
  u64 address; // `no_address` for an empty range, and for one that the fast route holds on every PE
};

// The first 8 bytes at `at`, or all that are `left`. Both are multiples of `Align`.
template <size_t Align> OXSHMEM_INLINE u64 read_word(const char *at, size_t left) {
  using Piece = typename Unsigned<Align>::type;
  if ((Align == 8 && left) || (left >= 8 && u64(at) % 8 == 0)) return reinterpret_cast<const Alias<u64> *>(at)->word;
  u64 word = 0;
  OXSHMEM_UNROLL
  for (u32 i = 0; i < 8; i += Align)
    if (i < left) word |= u64(reinterpret_cast<const Alias<Piece> *>(at + i)->word) << i * 8;
  return word;
}

template <size_t Align> OXSHMEM_INLINE void write_word(char *at, size_t left, u64 word) {
  using Piece = typename Unsigned<Align>::type;
  if ((Align == 8 && left) || (left >= 8 && u64(at) % 8 == 0)) {
    reinterpret_cast<Alias<u64> *>(at)->word = word;
    return;
  }
  OXSHMEM_UNROLL
  for (u32 i = 0; i < 8; i += Align)
    if (i < left) reinterpret_cast<Alias<Piece> *>(at + i)->word = Piece(word >> i * 8);
}

// The size of `count` things of `each` bytes, or one too large for any heap if that overflows.
OXSHMEM_INLINE size_t times(size_t count, size_t each) { return count >> offset_bits ? ~size_t(0) : count * each; }

// The size of one part for each member.
OXSHMEM_INLINE size_t for_all(const Team &team, size_t bytes) { return times(bytes, u32(team.size_)); }

template <class T> constexpr size_t align_of = alignof(T) < 8 ? alignof(T) : 8;

// The member `step` places after this PE, so that the members do not all start at the same one.
OXSHMEM_INLINE u32 after_me(const Team &team, u32 step) {
  u32 member = team.rank_ + step;
  return member < u32(team.size_) ? member : member - team.size_;
}

} // namespace detail
} // namespace oxshmem

#endif
