//! How a group's members fall into nodes, and the tree by which nodes exchange what they have.

use std::ops::Range;

/// One step of a node's exchange with another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct LeaderStep {
    /// The other node.
    pub partner: usize,
    /// Which inbox the messages use, at both ends.
    pub inbox: usize,
}

/// What a node does in each round: recursive doubling among a power of two of nodes. Each node
/// beyond that number hands its part to the next one first, and gets the outcome from it last.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Plan {
    Delegate(LeaderStep),
    Doubling { delegator: Option<LeaderStep>, steps: Vec<LeaderStep> },
}

/// The most nodes that send to each other directly.
pub(super) const MOST_DIRECT: usize = 8;

impl Plan {
    /// Every step. The partner's plan has the same step, with this node as its partner.
    pub fn steps(&self) -> impl Iterator<Item = LeaderStep> {
        let (first, rest) = match self {
            Self::Delegate(step) => (Some(*step), &[][..]),
            Self::Doubling { delegator, steps } => (*delegator, &steps[..]),
        };
        first.into_iter().chain(rest.iter().copied())
    }
}

/// One member's view of the group's nodes, which are numbered in the order of their lowest ranks.
///
/// A member's *seat* is its index when all are listed node by node. That is its rank unless the
/// ranks mix the nodes, as round-robin placement does.
#[derive(Clone, Debug)]
pub(super) struct Levels {
    /// The seats of this member's node. The first is its leader's.
    pub node: Range<usize>,
    /// This member's seat.
    pub seat: usize,
    /// The address of the area of each seat in `node`.
    pub areas: Box<[usize]>,
    /// This node's plan, if there are others.
    pub plan: Option<Plan>,
    /// Whether a round takes one step in place of the plan's, in which each node sends to every other.
    /// That is for a few nodes whose lanes can share those sends, two at most for each.
    pub is_direct: bool,
    /// This node's number.
    pub index: usize,
    /// The fewest members that a node has.
    pub narrowest: usize,
    /// And the most.
    pub widest: usize,
    /// Each node's first seat, and then the number of members.
    starts: Box<[u32]>,
    /// The rank in each seat. Empty if the two are the same.
    ranks: Box<[u32]>,
}

impl Levels {
    /// The view of `rank`. `nodes` names each rank's node, and `area` finds the area of one on this node.
    pub fn new(nodes: &[u32], rank: usize, area: impl Fn(usize) -> usize) -> Self {
        let mut lowest = std::collections::HashMap::new();
        let leaders = (0u32..).zip(nodes).map(|(rank, node)| *lowest.entry(node).or_insert(rank));
        let leaders = Vec::from_iter(leaders);
        let mut ranks = Vec::from_iter(0..nodes.len() as u32);
        ranks.sort_by_key(|rank| leaders[*rank as usize]);
        let firsts = (0u32..).zip(&ranks).filter(|(_, rank)| leaders[**rank as usize] == **rank);
        let starts: Box<[u32]> = firsts.map(|(seat, _)| seat).chain([nodes.len() as u32]).collect();
        let seat = ranks.iter().position(|other| *other as usize == rank).expect("it is a member");
        let index = starts.partition_point(|start| *start as usize <= seat) - 1;
        let node = starts[index] as usize..starts[index + 1] as usize;
        let widths = starts.windows(2).map(|pair| (pair[1] - pair[0]) as usize);
        let (count, narrowest) = (starts.len() - 1, widths.clone().min().unwrap_or(1));
        Self {
            is_direct: (3..=MOST_DIRECT.min(2 * narrowest)).contains(&count),
            areas: ranks[node.clone()].iter().map(|rank| area(*rank as usize)).collect(),
            plan: (starts.len() > 2).then(|| plan(starts.len() - 1, index)),
            narrowest,
            widest: widths.max().unwrap_or(1),
            ranks: if ranks.is_sorted() { Box::default() } else { ranks.into() },
            node,
            seat,
            index,
            starts,
        }
    }

    /// The view in which each run of consecutive ranks on a node counts as a node, so that whatever
    /// is merged node by node stays in the order of ranks.
    pub fn of_runs(nodes: &[u32], rank: usize, area: impl Fn(usize) -> usize) -> Self {
        let runs = (0..).zip(nodes.chunk_by(|a, b| a == b));
        let runs = runs.flat_map(|(index, run)| std::iter::repeat_n(index, run.len()));
        Self::new(&Vec::from_iter(runs), rank, area)
    }

    /// Whether every seat is its member's rank.
    #[inline]
    pub fn is_by_rank(&self) -> bool {
        self.ranks.is_empty()
    }

    /// How many nodes there are.
    pub fn nodes(&self) -> usize {
        self.starts.len() - 1
    }

    /// Every other node, from the next on, so that nodes do not all send to one at once.
    pub fn others(&self) -> impl Iterator<Item = usize> + Clone + use<> {
        (self.index + 1..self.nodes()).chain(0..self.index)
    }

    pub fn seats(&self, node: usize) -> Range<usize> {
        self.starts[node] as usize..self.starts[node + 1] as usize
    }

    #[inline]
    pub fn rank_in(&self, seat: usize) -> usize {
        self.ranks.get(seat).map_or(seat, |rank| *rank as usize)
    }

    /// The rank of the member of `node` that has this `lane`. Lanes wrap around a node's members.
    pub fn member(&self, node: usize, lane: usize) -> usize {
        let seats = self.seats(node);
        self.rank_in(seats.start + lane % seats.len())
    }

    /// This member's index in its node.
    #[inline(always)]
    pub fn lane(&self) -> usize {
        self.seat - self.node.start
    }

    /// In a [direct](Self::is_direct) round, the lane that exchanges with another node, and its step. Both
    /// nodes use the same lane.
    pub fn direct_step(&self, partner: usize) -> (usize, LeaderStep) {
        let turn = (self.index + partner) % self.nodes();
        (turn % self.narrowest, LeaderStep { partner, inbox: turn / self.narrowest })
    }

    /// The steps that this member takes in a round.
    pub fn own_steps(&self) -> impl Iterator<Item = LeaderStep> {
        let direct =
            self.others().take_while(|_| self.is_direct).map(|node| self.direct_step(node));
        let plan = self.plan.iter().filter(|_| !self.is_direct).flat_map(Plan::steps);
        let steps = direct.chain(plan.map(|step| (0, step)));
        steps.filter(|(lane, _)| *lane == self.lane()).map(|(_, step)| step)
    }

    /// The node of `rank`.
    pub fn node_of(&self, rank: usize) -> usize {
        let seat = self.ranks.iter().position(|other| *other as usize == rank).unwrap_or(rank);
        self.starts.partition_point(|start| *start as usize <= seat) - 1
    }
}

/// How many inboxes a group on at most `nodes` nodes needs.
pub(super) const fn inboxes(nodes: usize) -> usize {
    nodes.ilog2() as usize + 1
}

/// How many pairs of nodes merge first, to leave a power of two.
pub(super) fn pairs(nodes: usize) -> usize {
    nodes - (1 << nodes.ilog2())
}

fn plan(nodes: usize, index: usize) -> Plan {
    let pairs = pairs(nodes);
    let pair = (index < 2 * pairs).then_some(LeaderStep { partner: index ^ 1, inbox: 0 });
    if let (Some(step), 0) = (pair, index % 2) {
        return Plan::Delegate(step);
    }
    let place = if pair.is_some() { index / 2 } else { index - pairs };
    let node_at = |place: usize| if place < pairs { 2 * place + 1 } else { place + pairs };
    let steps = (0..nodes.ilog2() as usize)
        .map(|level| LeaderStep { partner: node_at(place ^ 1 << level), inbox: level + 1 });
    Plan::Doubling { delegator: pair, steps: steps.collect() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn leaders_pair_up_in_a_logarithmic_number_of_steps() {
        for nodes in 2..70 {
            for index in 0..nodes {
                assert!(plan(nodes, index).steps().count() <= inboxes(nodes));
                for LeaderStep { partner, inbox } in plan(nodes, index).steps() {
                    assert!(inbox < inboxes(nodes));
                    let back = LeaderStep { partner: index, inbox };
                    assert!(plan(nodes, partner).steps().any(|step| step == back));
                }
            }
        }
    }

    #[test]
    fn ranks_that_mix_the_nodes_keep_their_levels() {
        let nodes = [7, 2, 2, 7, 4, 2];
        let levels = Levels::new(&nodes, 5, |rank| rank);
        assert_eq!((levels.nodes(), levels.index, levels.lane()), (3, 1, 2));
        assert_eq!((&*levels.areas, levels.narrowest, levels.widest), (&[1, 2, 5][..], 1, 3));
        assert_eq!([0, 1, 2].map(|node| levels.member(node, 1)), [3, 2, 4]);
        assert_eq!([3, 4].map(|rank| levels.node_of(rank)), [0, 2]);
        let runs = Levels::of_runs(&nodes, 2, |rank| rank);
        assert_eq!((runs.nodes(), runs.is_by_rank(), runs.node), (5, true, 1..3));
    }
}
