// A channel: what one block of a collective across nodes uses to reach the same channel of other members.
//
// Members of a node hand each other data through their staging areas in the GPU heap, and then `meet`. Each has
// a *link* to the member with its lane in every other node: two slots of pinned memory in each direction, which
// the proxy carries over. Both ends of a link send one message, if only an empty one, and receive one, before
// they go on to the next `turn`. So nobody is two turns ahead, and no slot needs an acknowledgement.
#ifndef OXSHMEM_KERNELS_CHANNEL_HPP
#define OXSHMEM_KERNELS_CHANNEL_HPP

#include <oxshmem.hpp>

namespace oxshmem::detail {

// How a team's members fall into nodes, and its memory for them, as `topology.rs` describes.
struct Topology {
  const u32 *ranks, *starts;
  const i64 *distances;
  u32 *counts;
  u64 *flags;
  char *staging, *pinned;
  u64 address;
  u32 set_bytes, slot_bytes, slots_at, nodes, node, lane, narrowest, widest;

  OXSHMEM_INLINE u32 width(u32 of) const { return starts[of + 1] - starts[of]; }
  OXSHMEM_INLINE u32 rank(u32 of, u32 in_lane) const { return ranks[starts[of] + in_lane]; }
};

// Every thread of the block calls it. The caller synchronizes.
OXSHMEM_OUTLINE void move_bytes(char *to, const char *from, u32 bytes) {
  if (to != from) copy(to, from, bytes, Block{});
}

// What a wait needs in order to tell that a member is in another call.
struct Watch {
  State *state;
  // The first cell of each member in the team's current round, or null. Only a call that is made of
  // rounds writes there.
  const Pair *cells;
  u32 ring, round;
  // The call in the low byte, and a hash of its arguments.
  u32 tag;
};

// A flag holds the tag of its writer's call, and the low byte of a count.
OXSHMEM_INLINE u64 flag_of(u32 tag, u32 count) { return u64(tag) << 8 | u8(count + 1); }

// Waits for the flag that `member` writes for this `count`.
OXSHMEM_OUTLINE void await_flag(const Watch &watch, const Team &team, const u64 *at, u32 count, u32 member) {
  constexpr u32 polls_between_cells = 64;
  Call call = Call(u8(watch.tag));
  auto differs = [&](Refusal why, u64 theirs, u32 other) {
    port::outlined(refuse)(watch.state, watch.ring, call, why, 0, theirs, team.world_pe(other));
  };
  u64 wanted = flag_of(watch.tag, count), flag = 0;
  u32 polls = 0;
  spin_until(watch.state, 15, {call, at, Cmp::Eq, wanted, watch.ring}, [&](u64 &seen) {
    if (watch.cells && ++polls % polls_between_cells == 0) {
      u32 other = polls / polls_between_cells % u32(team.size_);
      u32 stamp = port::load_pair(watch.cells + other * team.cells_each_).low >> 32;
      if (stamp >> call_bits == (watch.round << call_bits | 1u << 31) >> call_bits)
        differs(Refusal::OtherCall, stamp % (1 << call_bits), other);
    }
    return u8(flag = seen = port::load(at)) == u8(wanted);
  });
  if (flag != wanted)
    differs(u8(flag >> 8) == u8(call) ? Refusal::OtherArguments : Refusal::OtherCall, u8(flag >> 8), member);
}

// Every thread of the block calls each method.
struct Channel {
  Team team;
  Topology topology;
  Watch watch;
  u32 index;

  OXSHMEM_INLINE u32 width() const { return topology.width(topology.node); }

  // Where to write for the node's next meeting, and to read after it, in the memory of the member in `lane`.
  OXSHMEM_INLINE char *set(u32 lane, u32 meeting) const {
    return topology.staging + topology.distances[lane] + (2 * index + meeting % 2) * topology.set_bytes;
  }
  OXSHMEM_INLINE u32 next_meeting() const { return count(topology.nodes); }

  // Waits for the node's other members, and sees what they have written.
  OXSHMEM_OUTLINE void meet() const {
    in_leader(Block{}, [&] {
      u32 meeting = count(topology.nodes)++;
      u64 *flags = topology.flags + (2 * index + meeting % 2) * topology.widest;
      port::release();
      OXSHMEM_NO_UNROLL
      for (u32 lane = 0; lane < width(); ++lane)
        port::store(flags + topology.lane + topology.distances[lane] / i64(sizeof(u64)), flag_of(watch.tag, meeting));
      OXSHMEM_NO_UNROLL
      for (u32 lane = 0; lane < width(); ++lane)
        if (lane != topology.lane) await_flag(watch, team, flags + lane, meeting, topology.rank(topology.node, lane));
      port::acquire();
    });
  }

  // The slot for this turn's message to `node`, or for one that is so many turns `ahead`. A member keeps its
  // own node's data in the slots of that node.
  OXSHMEM_INLINE char *outbox(u32 node, u32 ahead = 0) const {
    return topology.pinned + slot(count(node) + ahead, 0, node);
  }
  OXSHMEM_INLINE char *inbox(u32 node) const { return topology.pinned + slot(count(node), 1, node); }

  // Sends the first `bytes` of the outbox. Each channel has a ring, so that their transfers overlap.
  OXSHMEM_OUTLINE void post(u32 node, u32 bytes) const {
    in_leader(Block{}, [&] {
      u32 turn = count(node), to = slot(turn, 1, topology.node);
      Command command{Kind::PutFlagged, topology.address + to, u32(team.world_pe(topology.rank(node, topology.lane))),
                      u8(turn + 1), topology.address + slot(turn, 0, node),
                      bytes | u64(to - flag(turn, topology.node)) << 32};
      command.second |= u64(watch.tag) << 30;
      port::release();
      port::outlined(send)(watch.state, ring_count - 1 - index, command);
    });
  }

  // Waits until the inbox is filled.
  OXSHMEM_OUTLINE void await(u32 node) const {
    in_leader(Block{}, [&] {
      auto *at = reinterpret_cast<const u64 *>(topology.pinned + flag(count(node), node));
      await_flag(watch, team, at, count(node), topology.rank(node, topology.lane));
      port::acquire();
    });
  }

  // Ends a turn of the link to `node`, once the inbox has been read.
  OXSHMEM_OUTLINE void turn(u32 node) const {
    in_leader(Block{}, [&] { ++count(node); });
  }

private:
  // The turns of each link, and then the node's meetings.
  OXSHMEM_INLINE u32 &count(u32 node) const { return topology.counts[index * (topology.nodes + 1) + node]; }
  OXSHMEM_INLINE u32 flag(u32 turn, u32 node) const {
    return ((2 * index + turn % 2) * topology.nodes + node) * sizeof(u64);
  }
  OXSHMEM_INLINE u32 slot(u32 turn, u32 inward, u32 node) const {
    return topology.slots_at + (((2 * index + turn % 2) * 2 + inward) * topology.nodes + node) * topology.slot_bytes;
  }
};

} // namespace oxshmem::detail

#endif
