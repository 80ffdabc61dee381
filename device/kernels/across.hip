// Collectives on a stream, for a team that spans nodes. `src/gpu/queue/across.rs` picks the method.
//
// The members' parts are cut into windows, which take turns at the channels, so the copies of one overlap the
// sends of another. For each window, a node has one *message* for each node. That is a series of rows, each a
// window of some part. The node's lanes *assemble* a span of it each, reducing if the call does, and send that.
// The lanes that receive it *deliver* it. A member touches no `dest` or `source` but its own.
#include "channel.hpp"
#include "combine.hpp"

using namespace oxshmem;
using namespace oxshmem::detail;

namespace {

// As in `across.rs`.
enum class Method : u8 { Exchange, Halves, Doubling, Chain, Tree };

struct Plan {
  char *dest;
  const char *source;
  size_t bytes;
  u32 window, lanes, channels, root_node, root_lane, fan, tag;
  Method method;
  // Whether nodes are combined from the left, and not as a tree.
  bool from_left;
  // Whether a scan leaves out the member's own values.
  bool excludes;

  OXSHMEM_INLINE Call call() const { return Call(u8(tag)); }
  OXSHMEM_INLINE bool scans() const { return call() == Call::Scan; }
  OXSHMEM_INLINE bool reduces() const { return call() == Call::Reduce || call() == Call::ReduceScatter || scans(); }
};

// Rows and spans start at multiples of this.
constexpr u32 unit = sizeof(Vector);
OXSHMEM_INLINE u32 whole(u32 bytes) { return (bytes + unit - 1) / unit * unit; }

struct Span {
  u32 start, bytes;

  // At most `most` of its bytes, after the first `skipped`.
  OXSHMEM_INLINE Span part(u32 skipped, u32 most) const {
    return {start + skipped, skipped < bytes ? least(most, bytes - skipped) : 0};
  }
};

// Where a fold reads or writes. A wide sum's partial results are floats, and take twice the bytes.
struct Operand {
  char *at;
  bool is_partial;
};

// A unit of elements, or in a wide sum their floats.
struct Value { u64 words[4]; };

// The arithmetic, on units at any alignment, of which the last may be short.
struct Folder {
  RuntimeOp op;

  OXSHMEM_INLINE bool is_wide() const {
    return op.wide && (op.element == Element::F16 || op.element == Element::Bf16);
  }
  OXSHMEM_INLINE Value read(Operand from, u32 at, u32 left) const {
    if (is_wide() && from.is_partial) return bit_cast<Value>(Vectors::read(from.at + 2 * at, unit));
    const char *start = from.at + at;
    Pair pair = left >= unit && u64(start) % unit == 0 ? bit_cast<Pair>(*reinterpret_cast<const Vector *>(start))
                                                       : read_bytes(start, left);
    if (!is_wide()) return {{pair.low, pair.high, 0, 0}};
    return {{widen(pair.low), widen(pair.low >> 32), widen(pair.high), widen(pair.high >> 32)}};
  }
  OXSHMEM_INLINE void write(Operand to, u32 at, u32 left, Value value) const {
    if (is_wide() && to.is_partial) return bit_cast<Vectors>(value).write(to.at + 2 * at, unit);
    u64 *words = value.words;
    Pair pair = is_wide() ? Pair{narrow(words[0]) | narrow(words[1]) << 32, narrow(words[2]) | narrow(words[3]) << 32}
                          : Pair{words[0], words[1]};
    if (left >= unit && u64(to.at + at) % unit == 0)
      *reinterpret_cast<Vector *>(to.at + at) = bit_cast<Vector>(pair);
    else
      write_bytes(to.at + at, left, pair);
  }
  OXSHMEM_INLINE Value join(Value a, Value b) const {
    if (!is_wide()) return {{op(a.words[0], b.words[0]), op(a.words[1], b.words[1]), 0, 0}};
    OXSHMEM_UNROLL
    for (u32 i = 0; i < 4; ++i) a.words[i] = Packed<float, Sum>{}(a.words[i], b.words[i]);
    return a;
  }

private:
  static OXSHMEM_OUTLINE Pair read_bytes(const char *at, u32 left) {
    return {read_word<1>(at, left), left > 8 ? read_word<1>(at + 8, left - 8) : 0};
  }
  static OXSHMEM_OUTLINE void write_bytes(char *at, u32 left, Pair pair) {
    write_word<1>(at, left, pair.low);
    if (left > 8) write_word<1>(at + 8, left - 8, pair.high);
  }
  // Between two elements and their two floats.
  OXSHMEM_INLINE u64 widen(u32 two) const {
    auto one = [&](u16 bits) { return to_bits(op.element == Element::F16 ? widened<f16>(bits) : widened<bf16>(bits)); };
    return one(two) | one(two >> 16) << 32;
  }
  OXSHMEM_INLINE u64 narrow(u64 two) const {
    float low = from_bits<float>(two), high = from_bits<float>(two >> 32);
    return op.element == Element::F16 ? narrowed<f16>(low, high) : narrowed<bf16>(low, high);
  }
};

// The most levels of the tree over nodes.
constexpr u32 most_levels = 12;

OXSHMEM_INLINE u32 power_of_two_within(u32 count) {
  while (count & (count - 1)) count &= count - 1;
  return count;
}

// One window, on its channel. Every thread of the block calls each method.
struct Window : Channel {
  Plan plan;
  Folder folder;
  // Where it lies in each part.
  size_t offset;
  u32 bytes;

  OXSHMEM_INLINE void run() const {
    switch (plan.method) {
    case Method::Exchange:
    case Method::Halves: return plan.reduces() ? reduce() : exchange();
    case Method::Doubling: return reduce_by_doubling();
    case Method::Chain: return reduce_in_chain();
    default:
      if (own() == plan.root_node) assemble(own(), outbox(own()), nullptr);
      return spread(own_message());
    }
  }

private:
  OXSHMEM_INLINE u32 own() const { return topology.node; }
  OXSHMEM_INLINE u32 nodes() const { return topology.nodes; }
  // The node `step` places after this one, so that nodes do not all start with the same.
  OXSHMEM_INLINE u32 after(u32 step) const { return (own() + step) % nodes(); }
  OXSHMEM_INLINE u32 sent_bytes(Span span, bool is_partial) const {
    return is_partial && folder.is_wide() ? 2 * whole(span.bytes) : span.bytes;
  }

  // The lane that carries span `number` between this node and `other`. If the lanes are more than the spans
  // and no reduction ties them to one, they take the other nodes in turn.
  OXSHMEM_INLINE u32 first_lane(u32 other) const {
    bool rotates = plan.method == Method::Exchange && !plan.reduces() && plan.lanes < topology.narrowest;
    return rotates ? (own() + other) % topology.narrowest : 0;
  }
  OXSHMEM_INLINE u32 carrier(u32 other, u32 number) const { return (first_lane(other) + number) % topology.narrowest; }
  // The number of the span that this member carries, if that is below `plan.lanes`.
  OXSHMEM_INLINE u32 carried(u32 other) const {
    if (topology.lane >= topology.narrowest) return plan.lanes;
    return (topology.lane + topology.narrowest - first_lane(other)) % topology.narrowest;
  }
  OXSHMEM_INLINE bool carries(u32 other) const { return carried(other) < plan.lanes; }

  // A span of the message `from` one node `to` another. In halves, each node reduces a share of each span.
  OXSHMEM_OUTLINE Span span(u32 from, u32 to, u32 number) const {
    Call call = plan.call();
    u32 rows = call == Call::Collect || call == Call::Alltoall ? topology.width(from) : 1;
    if (call == Call::ReduceScatter || call == Call::Alltoall) rows *= topology.width(to);
    u32 all = (rows - 1) * whole(bytes) + bytes, shares = plan.method == Method::Halves ? nodes() : 1;
    u32 each = whole((all - 1) / (plan.lanes * shares) + 1);
    return Span{0, all}.part((number * shares + to % shares) * each, each);
  }

  // Where this member's source has a row of the message `to` a node, or null if another member has it.
  OXSHMEM_OUTLINE char *source_of(u32 row, u32 to) const {
    char *first = const_cast<char *>(plan.source) + offset;
    switch (plan.call()) {
    case Call::Reduce:
    case Call::Scan: return first;
    case Call::ReduceScatter: return first + topology.rank(to, row) * plan.bytes;
    case Call::Collect: return row == topology.lane ? first : nullptr;
    case Call::Broadcast: return topology.lane == plan.root_lane ? first : nullptr;
    default:
      u32 width = topology.width(to);
      return row / width == topology.lane ? first + topology.rank(to, row % width) * plan.bytes : nullptr;
    }
  }
  // The same for its destination, and the message `from` a node.
  OXSHMEM_OUTLINE char *dest_of(u32 row, u32 from) const {
    char *first = plan.dest + offset;
    switch (plan.call()) {
    case Call::ReduceScatter: return row == topology.lane ? first : nullptr;
    case Call::Collect: return first + topology.rank(from, row) * plan.bytes;
    case Call::Alltoall:
      return row % width() == topology.lane ? first + topology.rank(from, row / width()) * plan.bytes : nullptr;
    default: return first;
    }
  }

  // Copies this member's rows between its buffers and a `span` that lies at `held`: from its source if that is
  // `outward` to the node `other`, and else to its destination.
  OXSHMEM_OUTLINE void move_rows(Span span, char *held, u32 other, bool outward) const {
    u32 pitch = whole(bytes), end = span.start + span.bytes;
    OXSHMEM_NO_UNROLL
    for (u32 row = span.start / pitch; span.bytes && row * pitch < end; ++row) {
      u32 first = row * pitch < span.start ? span.start : row * pitch, last = least(end, row * pitch + bytes);
      char *mine = outward ? source_of(row, other) : dest_of(row, other), *there = held + (first - span.start);
      if (!mine) continue;
      mine += first - row * pitch;
      move_bytes(outward ? there : mine, outward ? mine : there, last - first);
    }
  }

  // Leaves this lane's span of the message for `node` at `out`. A reduction goes on from `carry`, unless that
  // is null, and a scan also gives the members their results. A lone member sends its values as they are, and
  // reads those for itself where they lie.
  OXSHMEM_OUTLINE void assemble(u32 node, char *out, const char *carry) const {
    if (width() == 1 && !carry && !plan.scans()) {
      if (node != own() || plan.method == Method::Chain) move_rows(span(own(), node, 0), out, node, true);
      return;
    }
    u32 most = plan.reduces() ? topology.set_bytes / width() / unit * unit : topology.set_bytes;
    OXSHMEM_NO_UNROLL
    for (u32 done = 0; done < span(own(), node, 0).bytes; done += most) {
      auto move_piece = [&](u32 meeting, bool outward) {
        OXSHMEM_NO_UNROLL
        for (u32 step = 0; step < plan.lanes; ++step) {
          u32 number = (topology.lane + step) % plan.lanes;
          char *held = set(carrier(node, number), meeting) + (plan.reduces() ? topology.lane * most : 0);
          move_rows(span(own(), node, number).part(done, most), held, node, outward);
        }
      };
      u32 meeting = next_meeting(), sent = sent_bytes({0, done}, true);
      u32 count = carries(node) ? span(own(), node, carried(node)).part(done, most).bytes : 0;
      move_piece(meeting, true);
      meet();
      if (plan.reduces())
        fold_members(out + sent, carry ? carry + sent : nullptr, meeting, most, count);
      else
        move_bytes(out + done, set(topology.lane, meeting), count);
      if (plan.scans()) meet(), move_piece(meeting + 1, false);
    }
    Block{}.sync();
  }
  OXSHMEM_INLINE char *own_message() const {
    return width() == 1 ? source_of(0, own()) + span(own(), own(), 0).start : outbox(own());
  }

  // Gives the node's members what its lanes hold `at` their addresses: the message of `node`, or in halves
  // that node's share of the result.
  OXSHMEM_OUTLINE void deliver(u32 node, char *at) const {
    auto of = [&](u32 number) { return span(node, plan.method == Method::Halves ? node : own(), number); };
    if (width() == 1) return move_rows(of(0), at, node, false);
    u32 most = topology.set_bytes;
    OXSHMEM_NO_UNROLL
    for (u32 done = 0; done < of(0).bytes; done += most) {
      u32 meeting = next_meeting();
      if (carries(node)) move_bytes(set(topology.lane, meeting), at + done, of(carried(node)).part(done, most).bytes);
      meet();
      OXSHMEM_NO_UNROLL
      for (u32 step = 0; step < plan.lanes; ++step) {
        u32 number = (topology.lane + step) % plan.lanes;
        move_rows(of(number).part(done, most), set(carrier(node, number), meeting), node, false);
      }
    }
  }

  // Combines the `count` bytes that each member has given for a `meeting`, `pitch` apart, from the left. A scan
  // leaves their results likewise for the next.
  OXSHMEM_OUTLINE void fold_members(char *out, const char *carry, u32 meeting, u32 pitch, u32 count) const {
    Folder with = folder;
    char *given = set(topology.lane, meeting), *results = set(topology.lane, meeting + 1);
    OXSHMEM_NO_UNROLL
    for (u32 at = Block{}.rank() * unit, members = width(); at < count; at += Block{}.size() * unit) {
      Value sum = carry ? with.read({const_cast<char *>(carry), true}, at, unit)
                        : Value{{with.op.identities(), with.op.identities(), 0, 0}};
      OXSHMEM_NO_UNROLL
      for (u32 lane = 0; lane < members; ++lane) {
        Value before = sum, next = with.read({given + lane * pitch, false}, at, unit);
        sum = carry || lane ? with.join(sum, next) : next;
        if (plan.scans()) with.write({results + lane * pitch, false}, at, unit, plan.excludes ? before : sum);
      }
      with.write({out, true}, at, unit, sum);
    }
  }

  // Combines the nodes' messages in the order of `docs/collectives.md`, or from the left. In halves the result
  // also goes to every outbox of the next turn.
  OXSHMEM_OUTLINE void fold_nodes(char *out, u32 count) const {
    Folder with = folder;
    char *mine = own_message();
    u32 places = power_of_two_within(nodes()), pairs = nodes() - places;
    OXSHMEM_NO_UNROLL
    for (u32 at = Block{}.rank() * unit; at < count; at += Block{}.size() * unit) {
      Value sum = {}, lower[most_levels];
      OXSHMEM_NO_UNROLL
      for (u32 node = 0; node < nodes(); ++node) {
        Value next = with.read({node == own() ? mine : inbox(node), topology.width(node) > 1}, at, count - at);
        bool ends_pair = node < 2 * pairs && node % 2 == 1;
        sum = (plan.from_left ? node > 0 : ends_pair) ? with.join(sum, next) : next;
        if (plan.from_left || (node < 2 * pairs && !ends_pair)) continue;
        u32 place = ends_pair ? node / 2 : node - pairs, level = 0;
        OXSHMEM_NO_UNROLL
        for (; place >> level & 1; ++level) sum = with.join(lower[level], sum);
        if (place + 1 < places) lower[level] = sum;
      }
      with.write({out, false}, at, count - at, sum);
      OXSHMEM_NO_UNROLL
      for (u32 step = 1; step < nodes() && plan.method == Method::Halves; ++step)
        with.write({outbox(after(step), 1), false}, at, unit, sum);
    }
  }

  // Converts `a`, or combines it with `b`.
  OXSHMEM_OUTLINE void fold_two(Operand out, Operand a, Operand b, u32 count) const {
    OXSHMEM_NO_UNROLL
    for (u32 at = Block{}.rank() * unit; at < count; at += Block{}.size() * unit) {
      Value sum = folder.read(a, at, count - at);
      folder.write(out, at, unit, b.at ? folder.join(sum, folder.read(b, at, unit)) : sum);
    }
    Block{}.sync();
  }

  // Sends every other node its message, and assembles this node's own.
  OXSHMEM_INLINE void send_messages() const {
    OXSHMEM_NO_UNROLL
    for (u32 step = 1; step <= nodes(); ++step) {
      u32 node = after(step);
      assemble(node, outbox(node), nullptr);
      if (node != own() && carries(node))
        post(node, sent_bytes(span(own(), node, carried(node)), plan.reduces() && width() > 1));
    }
  }

  // Delivers what this node has `at` hand, and then what each other sends.
  OXSHMEM_OUTLINE void deliver_messages(char *at) const {
    deliver(own(), at);
    OXSHMEM_NO_UNROLL
    for (u32 step = nodes() - 1; step > 0; --step) {
      u32 node = after(step);
      if (carries(node)) await(node);
      deliver(node, inbox(node));
      if (carries(node)) turn(node);
    }
  }

  OXSHMEM_OUTLINE void exchange() const {
    send_messages();
    deliver_messages(own_message());
  }

  // Each node reduces what the others send it. In halves that is its share, which it then sends to all.
  OXSHMEM_OUTLINE void reduce() const {
    send_messages();
    Span mine = span(own(), own(), carried(own()));
    char *result = width() == 1 ? dest_of(0, own()) + mine.start : inbox(own());
    if (carries(own())) {
      OXSHMEM_NO_UNROLL
      for (u32 step = 1; step < nodes(); ++step) await(after(step));
      fold_nodes(result, mine.bytes);
      OXSHMEM_NO_UNROLL
      for (u32 step = 1; step < nodes(); ++step) {
        turn(after(step));
        if (plan.method == Method::Halves) post(after(step), mine.bytes);
      }
    }
    plan.method == Method::Halves ? deliver_messages(result) : deliver(own(), result);
  }

  // Starts a turn in which `node` gets a copy of `count` bytes.
  OXSHMEM_OUTLINE void forward(u32 node, const char *from, u32 count) const {
    move_bytes(outbox(node), from, count);
    post(node, count);
  }
  // Starts a turn in which only `node` has something to send, and waits for that.
  OXSHMEM_INLINE char *fetch(u32 node) const {
    post(node, 0), await(node);
    return inbox(node);
  }
  OXSHMEM_INLINE void end_turn(u32 node) const { await(node), turn(node); }

  // Recursive doubling, as the host's leaders do it.
  OXSHMEM_OUTLINE void reduce_by_doubling() const {
    assemble(own(), outbox(own()), nullptr);
    u32 places = power_of_two_within(nodes()), pairs = nodes() - places, neighbour = own() ^ 1;
    Span mine = span(own(), own(), carried(own()));
    Operand sum{inbox(own()), true}, result{outbox(own()), false};
    bool is_paired = own() < 2 * pairs;
    if (!carries(own())) return deliver(own(), nullptr);
    fold_two(sum, {own_message(), width() > 1}, {}, mine.bytes);
    if (is_paired && own() % 2 == 0) {
      forward(neighbour, sum.at, sent_bytes(mine, true)), await(neighbour);
      return deliver(own(), inbox(neighbour)), turn(neighbour);
    }
    if (is_paired) await(neighbour), fold_two(sum, {inbox(neighbour), true}, sum, mine.bytes);
    u32 place = is_paired ? own() / 2 : own() - pairs;
    OXSHMEM_NO_UNROLL
    for (u32 bit = 1; bit < places; bit *= 2) {
      u32 other = place ^ bit, node = other < pairs ? 2 * other + 1 : other + pairs;
      forward(node, sum.at, sent_bytes(mine, true)), await(node);
      Operand theirs{inbox(node), true};
      fold_two(sum, other < place ? theirs : sum, other < place ? sum : theirs, mine.bytes);
      turn(node);
    }
    fold_two(result, sum, {}, mine.bytes);
    if (is_paired) forward(neighbour, result.at, mine.bytes), turn(neighbour);
    deliver(own(), result.at);
  }

  // Passes what the root's node has `at` hand down a tree of nodes, each of which delivers it.
  OXSHMEM_OUTLINE void spread(char *at) const {
    u32 depth = (own() + nodes() - plan.root_node) % nodes(), count = span(own(), own(), carried(own())).bytes;
    auto node_at = [&](u32 depth) { return (plan.root_node + depth) % nodes(); };
    u32 parent = depth ? node_at((depth - 1) / plan.fan) : 0;
    u32 first = plan.fan * depth + 1, end = carries(own()) ? least(first + plan.fan, nodes()) : 0;
    if (depth && carries(own())) at = fetch(parent);
    OXSHMEM_NO_UNROLL
    for (u32 child = first; child < end; ++child) forward(node_at(child), at, count);
    deliver(own(), at);
    if (depth && carries(own())) turn(parent);
    OXSHMEM_NO_UNROLL
    for (u32 child = first; child < end; ++child) end_turn(node_at(child));
  }

  // Each node adds its members to what the nodes before it have, which is the order of the ranks. That is all
  // of a scan. Otherwise the last spreads the result, or in a reduce-scatter sends each node its own.
  OXSHMEM_OUTLINE void reduce_in_chain() const {
    u32 last = nodes() - 1, before = own() - 1, next = own() + 1;
    bool scatters = plan.call() == Call::ReduceScatter, sends = carries(own());
    OXSHMEM_NO_UNROLL
    for (u32 owner = 0; owner < (scatters ? nodes() : 1); ++owner) {
      Span mine = span(own(), owner, carried(own()));
      char *sum = outbox(own() == last ? last : next);
      assemble(owner, sum, own() > 0 && sends ? fetch(before) : nullptr);
      if (own() > 0 && sends) turn(before);
      if (own() < last && sends) post(next, sent_bytes(mine, true)), end_turn(next);
      if (plan.scans()) return;
      if (!scatters) return spread(sum);
      if (own() == owner) deliver(own(), own() < last && sends ? fetch(last) : sum);
      if (own() == owner && own() < last && sends) turn(last);
      if (own() == last && owner < last && sends) forward(owner, sum, mine.bytes), end_turn(owner);
    }
  }
};

} // namespace

// A block takes the windows of one channel, or of several if the grid is smaller. It waits only for the blocks
// that have the same window, so they need not all be resident.
extern "C" __global__ void __launch_bounds__(1024)
oxshmem_across(Context ctx, Team team, Topology topology, Plan plan, RuntimeOp op) {
  __shared__ Window window;
  // The first block skips two of the team's rounds, unless one of those clears the cells. A cell of the first
  // then shows a member in another call, and not one that has ended this.
  u64 round = Grid{}.block() == 0 ? *team.rounds_ : 0;
  bool skips = Grid{}.block() == 0 && (round < 2 || (round + 1) % wipe_period > 2);
  const Pair *cells = skips ? team.cells_ + round % 2 * team.size_ * team.cells_each_ : nullptr;
  in_leader(Block{}, [&] {
    window = {{team, topology, {ctx.state_, cells, ctx.ring_, u32(round), plan.tag}, 0}, plan, {op}, 0, 0};
  });
  u32 channel = 0;
  OXSHMEM_NO_UNROLL
  for (size_t offset = 0; offset < plan.bytes; offset += plan.window, channel = (channel + 1) % plan.channels) {
    if (channel % Grid{}.blocks() != Grid{}.block()) continue;
    in_leader(Block{}, [&] {
      window.index = channel, window.offset = offset, window.bytes = least<size_t>(plan.window, plan.bytes - offset);
    });
    window.run();
    // The team's scratch may be freed once the kernel ends, so the node must have read the staging area.
    if (window.width() > 1 && plan.bytes - offset <= size_t(plan.window) * plan.channels) window.meet();
  }
  if (skips && Block{}.rank() == 0) *team.rounds_ = round + 2;
}

// Comes before the collective in checked mode. A buffer outside the symmetric heap has no address to compare.
extern "C" __global__ void __launch_bounds__(32)
oxshmem_across_check(Context ctx, Team team, Call call, size_t bytes, RuntimeOp op, u8 type, u64 root, Pair dest,
                     Pair source) {
  auto address = [&](Pair range) {
    if (find(ctx.state_, range.low, 1) == no_address) return u64(0);
    return Copies(ctx, call, reinterpret_cast<char *>(range.low), range.high, Block{}.rank() == 0).address;
  };
  compare_arguments(ctx, team, call, {bytes, typed_form(op.form(), type), root, address(dest), address(source)}, Block{});
}
