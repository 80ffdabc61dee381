//! Which links a PE has, and where they lie in a channel's memory.
//!
//! The memory is the same size on every PE: some words, a ring for each PE of the largest node, and a
//! ring for each PE that sends to this one from another node. Rings shrink as their number grows.

use std::collections::BTreeMap;

use super::ring::Ring;

/// The first words, each on its own cache line. `pressure.rs` and `waves.rs` describe them.
pub const CONGESTED_WORD: usize = 0;
pub const HELD_WORD: usize = 8;
pub const REPORTS_WORD: usize = 16;
pub const VERDICT_WORD: usize = 24;
const POSITION_WORDS: usize = 32;

/// For each kind of buffer: what all of a PE's should take together, and the least and the most for one.
type Budget = (usize, usize, usize);
const BUCKETS: Budget = (512 << 10, 256, 16 << 10);
const NEAR_RINGS: Budget = (1 << 20, 16 << 10, 128 << 10);
const FAR_RINGS: Budget = (3 << 20, 64 << 10, 512 << 10);
/// The most that goes to another node at once. It fits one message of the proxy.
const BATCH: usize = 48 << 10;
/// How many nodes report to one in a wave.
const FAN_IN: usize = 8;

fn share((all, least, most): Budget, count: usize) -> usize {
    1 << (all / count.max(1)).clamp(least, most).ilog2()
}

/// One PE's part in a channel.
pub struct Plan {
    /// The size of the channel's symmetric memory.
    pub bytes: usize,
    /// The most bytes of items in one piece, and so the size of a bucket.
    pub payload: usize,
    /// How much a link to another node collects before it sends.
    pub(super) batch: usize,
    /// How many PEs this node has. Their links come first in `outgoing` and `incoming`.
    pub(super) near: usize,
    pub(super) outgoing: Vec<Ring>,
    pub(super) incoming: Vec<Ring>,
    /// By PE, the index in `outgoing` of the link that leads to it.
    pub(super) routes: Box<[u32]>,
    /// This PE's neighbours in the tree of the waves.
    pub(super) parent: Option<usize>,
    pub(super) children: Vec<usize>,
}

impl Plan {
    /// `leaders` gives the lowest PE of each PE's node.
    pub fn new(me: usize, leaders: &[u32]) -> Self {
        // Each node's PEs, and each PE's node and rank in it.
        let (mut nodes, mut places) = (Vec::<Vec<usize>>::new(), Vec::<(usize, usize)>::new());
        for (pe, &leader) in leaders.iter().enumerate() {
            let node = places.get(leader as usize).map_or(nodes.len(), |(node, _)| *node);
            nodes.resize(nodes.len().max(node + 1), Vec::new());
            places.push((node, nodes[node].len()));
            nodes[node].push(pe);
        }
        let ((home, rank), pes) = (places[me], leaders.len());
        let near = nodes[home].len();

        // A PE enters a node through the PE there of its own rank, modulo the node's size. By that size:
        // how many PEs enter through rank 0, which is the most, and how many lower PEs enter where this does.
        let entering = |size: usize, rank: usize, below: usize| {
            places[..below].iter().filter(|place| place.1 % size == rank % size).count()
        };
        let mut sizes = BTreeMap::new();
        for size in nodes.iter().map(Vec::len) {
            sizes.entry(size).or_insert_with(|| (entering(size, 0, pes), entering(size, rank, me)));
        }
        let most_near = sizes.keys().copied().max().unwrap_or(1);
        let most_far = sizes.values().map(|(most, _)| most - 1).max().unwrap_or(0);

        let piece = share(BUCKETS, pes);
        let near_ring = share(NEAR_RINGS, most_near).max(4 * piece);
        let far_ring = share(FAR_RINGS, most_far);
        let credit_words = (POSITION_WORDS + most_near + most_far).next_multiple_of(8);
        let near_start = 8 * (credit_words + most_near + nodes.len()).next_multiple_of(8);
        let far_start = near_start + most_near * near_ring;
        let near_link = |peer, from: usize, to: usize| Ring {
            peer,
            start: near_start + from * near_ring,
            bytes: near_ring,
            piece,
            position_word: POSITION_WORDS + from,
            credit_word: credit_words + to,
        };
        let far_link = |peer, index: usize, to_node: usize| Ring {
            peer,
            start: far_start + index * far_ring,
            bytes: far_ring,
            piece,
            position_word: POSITION_WORDS + most_near + index,
            credit_word: credit_words + most_near + to_node,
        };

        let neighbours = || nodes[home].iter().copied().enumerate();
        let entries = nodes.iter().enumerate().filter(|(node, _)| *node != home);
        let entries = entries.map(|(node, members)| {
            let entry = members[rank % members.len()];
            far_link(entry, sizes[&members.len()].1 - usize::from(entry < me), node)
        });
        let visitors = (0..pes).filter(|pe| places[*pe].0 != home && places[*pe].1 % near == rank);
        let route = |&(node, rank): &(usize, usize)| {
            (if node == home { rank } else { near + node - usize::from(node > home) }) as u32
        };
        let (parent, children) = tree(&nodes, home, rank);
        Self {
            bytes: far_start + most_far * far_ring,
            // Buckets that lay a power of two apart would share their sets of the cache.
            payload: piece - 64,
            batch: BATCH.min(far_ring / 4),
            near,
            outgoing: neighbours().map(|(to, pe)| near_link(pe, rank, to)).chain(entries).collect(),
            incoming: neighbours()
                .map(|(from, pe)| near_link(pe, from, rank))
                .chain(visitors.enumerate().map(|(index, pe)| far_link(pe, index, home)))
                .collect(),
            routes: places.iter().map(route).collect(),
            parent,
            children,
        }
    }
}

/// The parent and the children of a node's PE `rank`. A node's PEs are children of its first.
fn tree(nodes: &[Vec<usize>], node: usize, rank: usize) -> (Option<usize>, Vec<usize>) {
    if rank > 0 {
        return (Some(nodes[node][0]), Vec::new());
    }
    let below = nodes.iter().skip(FAN_IN * node + 1).take(FAN_IN).map(|members| members[0]);
    let parent = node.checked_sub(1).map(|node| nodes[node / FAN_IN][0]);
    (parent, below.chain(nodes[node][1..].iter().copied()).collect())
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    fn in_blocks(pes: u32, per_node: u32) -> Vec<u32> {
        (0..pes).map(|pe| pe - pe % per_node).collect()
    }

    #[test]
    fn both_ends_agree_on_every_link_however_pes_are_placed() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..100 {
            let kinds = rng.u32(1..14);
            let nodes: Vec<_> = (0..rng.usize(1..40)).map(|_| rng.u32(..kinds)).collect();
            let first = |node| nodes.iter().position(|other| other == node).unwrap() as u32;
            let leaders: Vec<_> = nodes.iter().map(first).collect();
            let plans: Vec<_> = (0..nodes.len()).map(|me| Plan::new(me, &leaders)).collect();
            for (me, plan) in plans.iter().enumerate() {
                assert_eq!(plan.bytes, plans[0].bytes);
                for (to, link) in plan.routes.iter().enumerate() {
                    let ring = plan.outgoing[*link as usize];
                    assert!(plans[ring.peer].incoming.contains(&Ring { peer: me, ..ring }));
                    let onward = &plans[ring.peer];
                    assert_eq!(onward.outgoing[onward.routes[to] as usize].peer, to);
                }
                let ends = plan.incoming.iter().map(|ring| ring.start + ring.bytes);
                let starts = plan.incoming.iter().map(|ring| ring.start).skip(1);
                assert!(ends.zip(starts.chain([plan.bytes])).all(|(end, next)| end <= next));
                let words = plan.incoming.iter().map(|ring| ring.position_word);
                let words: BTreeSet<_> =
                    words.chain(plan.outgoing.iter().map(|ring| ring.credit_word)).collect();
                assert_eq!(words.len(), plan.incoming.len() + plan.outgoing.len());
                assert!(8 * words.last().unwrap() < plan.incoming[0].start);
                assert!(plan.children.iter().all(|child| plans[*child].parent == Some(me)));
            }
            assert_eq!(
                plans.iter().map(|plan| plan.children.len()).sum::<usize>(),
                nodes.len() - 1
            );
        }
    }

    /// The figures of `docs/channels.md`.
    #[test]
    fn memory_grows_slower_than_the_number_of_pes() {
        let mib = |pes: u32, per_node: u32| {
            let plan = Plan::new(0, &in_blocks(pes, per_node));
            // One sender's buckets, the handler's, and what each link holds back.
            let buckets = 2 * pes as usize * plan.payload;
            let held =
                plan.outgoing.len() * plan.payload + (plan.outgoing.len() - plan.near) * plan.batch;
            format!("{:.1}", (plan.bytes + buckets + held) as f64 / f64::from(1 << 20))
        };
        let shapes = [(16, 16), (64, 64), (64, 8), (64, 1), (512, 64), (4096, 64), (4096, 8)];
        assert_eq!(
            shapes.map(|(pes, per_node)| mib(pes, per_node)),
            ["1.7", "3.5", "4.2", "6.5", "4.1", "7.4", "42.5"]
        );
    }
}
