// The sets of threads that make a call together. Each has `rank()` and `size()`; all but `Grid` also
// have `sync()` and `once(f)`, which runs `f` in one thread, after what the others did before, and
// gives all of them its result of at most 8 bytes.
#ifndef OXSHMEM_SCOPE_HPP
#define OXSHMEM_SCOPE_HPP

#include "port.hpp"

namespace oxshmem {

using port::wave_size;

struct Thread;
struct Block;
class Wave;

namespace detail {

// A `sync` that gives whether the scope's first thread took part.
OXSHMEM_INLINE bool sync_with_leader(Thread);
template <class Scope> OXSHMEM_INLINE bool sync_with_leader(Scope);
OXSHMEM_INLINE bool sync_with_leader(Wave);

template <class To, class From> OXSHMEM_INLINE To bit_cast(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
#ifdef __CUDACC_RTC__
  memcpy(&to, &from, sizeof to);
#else
  __builtin_memcpy(&to, &from, sizeof to);
#endif
  return to;
}
template <class T> OXSHMEM_INLINE u64 to_bits(T value) { return bit_cast<Bits<T>>(value); }
template <class T> OXSHMEM_INLINE T from_bits(u64 bits) { return bit_cast<T>(Bits<T>(bits)); }
template <class T> OXSHMEM_INLINE T least(T a, T b) { return a < b ? a : b; }

// Runs `f` in the first thread of `scope`, its leader, after what the others did before. They wait for it. If
// the job fails and the leader ends in `f`, they end too, since they would have no result to go on with.
template <class Scope, class F> OXSHMEM_INLINE void in_leader(Scope scope, F f) {
  scope.sync();
  if (scope.rank() == 0) f();
  if (__builtin_expect(!sync_with_leader(scope), 0)) port::end_thread();
}

} // namespace detail

/// The calling thread alone.
struct Thread {
  OXSHMEM_INLINE u32 rank() const { return 0; }
  OXSHMEM_INLINE u32 size() const { return 1; }
  OXSHMEM_INLINE void sync() const {}
  template <class F> OXSHMEM_INLINE auto once(F f) const { return f(); }
};

/// Every thread of the block, numbered with x fastest.
struct Block {
  OXSHMEM_INLINE u32 rank() const { return port::thread_rank(); }
  OXSHMEM_INLINE u32 size() const {
    return port::block_extent(0) * port::block_extent(1) * port::block_extent(2);
  }
  OXSHMEM_INLINE void sync() const { port::sync_block(); }
  template <class F> OXSHMEM_INLINE auto once(F f) const {
    __shared__ u64 result;
    detail::in_leader(*this, [&] { result = detail::to_bits(f()); });
    return detail::from_bits<decltype(f())>(result);
  }
};

/// Every thread of the kernel. A call does not synchronize the blocks: each does its own share.
struct Grid {
  /// This block's number, with x fastest.
  OXSHMEM_INLINE u32 block() const {
    using namespace port;
    return block_index(0) + grid_extent(0) * (block_index(1) + grid_extent(1) * block_index(2));
  }
  /// How many blocks there are.
  OXSHMEM_INLINE u32 blocks() const {
    return port::grid_extent(0) * port::grid_extent(1) * port::grid_extent(2);
  }
  OXSHMEM_INLINE size_t rank() const { return size_t(block()) * Block{}.size() + Block{}.rank(); }
  OXSHMEM_INLINE size_t size() const { return size_t(blocks()) * Block{}.size(); }
};

/// Some or all lanes of one wave (warp).
class Wave {
public:
  /// Every lane that the block has in this wave.
  OXSHMEM_INLINE Wave() {
    u32 left = Block{}.size() - Block{}.rank() / wave_size * wave_size;
    lanes_ = ~port::Mask(0) >> (8 * sizeof(port::Mask) - detail::least(left, wave_size));
  }
  /// The lanes whose bits are set.
  OXSHMEM_INLINE explicit Wave(port::Mask lanes) : lanes_(lanes) {}
  /// The lanes that are executing this call together. NVIDIA may split a branch's lanes in several
  /// such groups, so use `where` for an operation that must happen once.
  static OXSHMEM_INLINE __attribute__((always_inline)) Wave active() { return Wave(port::active_lanes()); }
  /// Those of these lanes that give `true`. All of these must call it.
  OXSHMEM_INLINE Wave where(bool member) const { return Wave(port::ballot(lanes_, member)); }

  OXSHMEM_INLINE port::Mask lanes() const { return lanes_; }
  OXSHMEM_INLINE u32 rank() const {
    return port::count_lanes(lanes_ & ((port::Mask(1) << port::lane()) - 1));
  }
  OXSHMEM_INLINE u32 size() const { return port::count_lanes(lanes_); }
  OXSHMEM_INLINE void sync() const { port::sync_lanes(lanes_); }
  /// The `value` of the lane numbered `lane` in the whole wave, which is one of these.
  OXSHMEM_INLINE u64 from_lane(u64 value, u32 lane) const {
    u64 low = port::shuffle(lanes_, u32(value), lane);
    return low | u64(port::shuffle(lanes_, u32(value >> 32), lane)) << 32;
  }
  template <class F> OXSHMEM_INLINE auto once(F f) const {
    u64 result = 0;
    detail::in_leader(*this, [&] { result = detail::to_bits(f()); });
    return detail::from_bits<decltype(f())>(from_lane(result, port::first_lane(lanes_)));
  }

private:
  port::Mask lanes_;
};

namespace detail {

// A block whose rank takes one register. The compiler would hold each of the thread's three indices instead.
struct RankedBlock : Block {
  u32 rank_;

  OXSHMEM_INLINE u32 rank() const { return rank_; }
};
template <class Scope> OXSHMEM_INLINE Scope ranked(Scope scope) { return scope; }
OXSHMEM_INLINE RankedBlock ranked(Block block) { return {block, block.rank()}; }

template <class Scope> constexpr bool is_thread = false;
template <> inline constexpr bool is_thread<Thread> = true;
template <class Scope> constexpr bool is_wave = false;
template <> inline constexpr bool is_wave<Wave> = true;
template <class Scope> constexpr bool is_block = false;
template <> inline constexpr bool is_block<Block> = true;
template <> inline constexpr bool is_block<RankedBlock> = true;
template <class Scope> constexpr bool is_grid = false;
template <> inline constexpr bool is_grid<Grid> = true;

OXSHMEM_INLINE bool sync_with_leader(Thread) { return true; }
template <class AnyBlock> OXSHMEM_INLINE bool sync_with_leader(AnyBlock block) {
#ifdef OXSHMEM_HAS_BLOCK_VOTE
  return port::sync_block_any(block.rank() == 0);
#else
  // `in_leader` has a `sync` between two of these, so nobody still reads the last answer.
  __shared__ u32 present;
  present = 0;
  block.sync();
  if (block.rank() == 0) present = 1;
  block.sync();
  return present;
#endif
}
OXSHMEM_INLINE bool sync_with_leader(Wave lanes) { return lanes.sync(), lanes.where(lanes.rank() == 0).lanes(); }

// The threads of a scope that can wait for each other.
template <class Scope> OXSHMEM_INLINE Scope sync_scope(Scope scope) { return scope; }
OXSHMEM_INLINE Block sync_scope(Grid) { return {}; }

OXSHMEM_INLINE Wave first_wave(Thread) { return Wave(port::Mask(1) << port::lane()); }
OXSHMEM_INLINE Wave first_wave(Wave scope) { return scope; }
OXSHMEM_INLINE Wave first_wave(Block block) {
  return Wave(~port::Mask(0) >> (8 * sizeof(port::Mask) - least(block.size(), wave_size)));
}

// Runs `f(lanes)` in the scope's first wave, as `in_leader` does in its first thread.
template <class Scope, class F> OXSHMEM_INLINE void in_first_wave(Scope scope, F f) {
  scope.sync();
  if (!is_block<Scope> || scope.rank() < wave_size) f(first_wave(scope));
  if (__builtin_expect(!sync_with_leader(scope), 0)) port::end_thread();
}

// The `value` of the one thread that gives `owner`.
OXSHMEM_INLINE u32 value_from(Wave scope, bool owner, u32 value) {
  return port::shuffle(scope.lanes(), value, port::first_lane(scope.where(owner).lanes()));
}
OXSHMEM_INLINE u32 value_from(Block scope, bool owner, u32 value) {
  __shared__ u32 shared;
  scope.sync();
  if (owner) shared = value;
  scope.sync();
  return shared;
}

} // namespace detail
} // namespace oxshmem

#endif
