// The memory that kernels share with the proxy, which declares the same in `layout.rs`.
//
// Every word has one writing side, since a GPU's atomics on host memory are not atomic against the
// CPU's. A change to the layout here, or to `Context`, needs a new `abi_version`.
#ifndef OXSHMEM_LAYOUT_HPP
#define OXSHMEM_LAYOUT_HPP

#include "types.hpp"

namespace oxshmem::detail {

constexpr u32 abi_version = 1;
constexpr u32 ring_count = 16;
constexpr u32 ring_slots = 4096;
constexpr u32 reply_cells = 2048;
constexpr u32 staging_cells = 256;
constexpr u32 staging_bytes = 32 << 10;
constexpr u32 inbox_slots = 16384;
constexpr u32 wait_records = 64;
constexpr u32 max_segments = 256;
constexpr u32 offset_bits = 48;
constexpr u32 every_pe = 1 << 20;
constexpr u32 team_numbers = 4096;

// A `ring` argument has the ring's index in its low bits, and above them the number of `Context::named`.
constexpr u32 ring_bits = 4;
static_assert(ring_count == 1 << ring_bits);

// Names a call in errors and stall reports.
enum class Call : u8 {
  Put = 1, Get, Atomic, Signal, SignalWait, Wait, Test, Fence, Quiet, Pointer, Lock, Unlock,
  Sync, Barrier, Broadcast, Collect, Alltoall, Reduce, ReduceScatter, Scan, Proxy, CollectInPlace,
};

// Numbered as `AtomicOp` in Rust.
enum class Amo : u8 { Fetch, Set, Swap, CompareSwap, Add, And, Or, Xor, FloatAdd,
                      Min, Max, SignedMin, SignedMax, FloatMin, FloatMax };

// What a command asks for, and what its operands `a` and `b` hold.
enum class Kind : u8 {
  PutInline, // up to 16 bytes; the detail is their number
  GetInline, // nothing; up to 8 bytes come back in the reply
  PutStaged, // nothing, and the length; the cell is a staging cell
  GetStaged,
  PutHeap,   // a symmetric address in this PE's GPU heap, and the length
  GetHeap,
  Atomic,    // operand and comparand; the detail is the operation, plus 16 for 8 bytes
  Fence,
  Quiet,
  Check,     // a pointer and a length; `check` packs the rest
  Name,      // the call's number, for the same thread's next `Check`
  Exit,      // the job's exit status
  // A symmetric address in this PE's host memory; the length, and above it (32) how far before the data a word
  // lies that is then set. That gets the cell's use, and below it the detail.
  PutFlagged,
};

// Commands of four words. The top bit of each alternates with every lap of the ring, so the proxy can tell
// of each word whether it is new, and the stores need no order. Fields from the lowest bit, with widths:
//   head.low:  address (56), kind (4), top of a, top of b, fence first, lap
//   head.high: PE (21), detail (8), has a cell, the cell's use (32), unused, lap
//   tail:      a (63), lap; b (63), lap
// The halves lie apart, so that a wave's stores are contiguous.
struct Ring {
  Pair heads[ring_slots];
  Pair tails[ring_slots];
};

struct alignas(128) Line { u64 word; };

// A wait that has lasted. `what` is 0 in a free record; else call (8), comparison (4), name (20).
struct WaitRecord { u64 what, address, wanted, seen, block, thread, nanoseconds, unused; };

// In pinned host memory.
struct Pinned {
  // Written by the proxy.
  alignas(128) Pair status; // inbox entries posted; whether the job has failed
  Line consumed[ring_count];
  Pair replies[reply_cells]; // each word: half of the value, and the use's stamp above it
  Pair staged[staging_cells];
  // The inbox: stores and atomics that this GPU is to execute for the host or another PE. An entry is:
  // address (48), operation (4), log2 of bytes (2), fetches, opens a phase, phase (8); operand. A fence
  // separates phases. The slot after the last one posted is zero.
  Pair inbox[inbox_slots];
  u64 comparands[inbox_slots];
  // Written by kernels.
  Line drained;       // inbox entries executed, times 2, plus 1 if by a waiting kernel
  Line drains_ended;  // launches of the drain kernel that are over
  Line help_wanted;   // changes while a shared copy has pieces left and no helpers run
  Line helpers_ended; // launches of helpers that are over
  WaitRecord waits[wait_records];
  u64 fetched[inbox_slots];
  Ring rings[ring_count];
  // Written by whichever side holds the cell.
  u8 staging[staging_cells][staging_bytes];
};

struct Segment {
  u64 local;  // this PE's copy
  u64 backed; // only grows
  u64 *bases; // by `State::places`; null for host memory
};

// Hands out the cells of `Pinned::replies` or `Pinned::staging`, round robin. `laps` has for each cell the
// number of its uses so far times `Cells`, or `Cell::held`.
template <u32 Cells> struct Pool {
  Line next;
  u32 laps[Cells];
};

struct RingState {
  Line tickets;
  Line consumed; // the most that any thread has read from the proxy
  Line quieted;  // every command before this ticket is complete
};

// A long copy that a block shares with helper blocks, as `help.hpp` describes. There is one at a time.
struct SharedCopy {
  Line lock;     // `locked`, or twice `done` while no block holds it
  Line left;     // pieces that nobody has claimed, if positive
  Line done;     // pieces that helpers have ever copied
  Line helpers;  // blocks of helpers that are running
  Pair pointers; // destination and source
};

// In device memory.
struct State {
  // Written by the host.
  u32 version;
  u32 checked;
  int pe, pes;
  Pinned *pinned;
  // For each PE its index in `Segment::bases`; -1 if its GPU is not mapped; or -2 less the index if it is
  // mapped without atomics, which kernels that know only the first two take for not mapped.
  const int *places;
  void *teams;
  u64 segment_count;
  Segment segments[max_segments];
  // Written by kernels.
  Line failed;
  Line inbox; // entries executed, times 4, plus the bits `inbox_held` and `inbox_wanted`
  SharedCopy shared_copy;
  RingState rings[ring_count];
  Pool<reply_cells> replies;
  Pool<staging_cells> staging;
  u32 waits[wait_records];
  // Written by the host: the `Team` of each number, or zeros. The last is always zeros.
  Pair team_table[team_numbers + 1][4];
};

} // namespace oxshmem::detail

#endif
