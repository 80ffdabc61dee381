//! Who is in a group, and how its members fall into nodes.

use std::ops::Range;
use std::sync::Arc;

/// The PEs of a group, by rank.
#[derive(Clone, Debug)]
pub struct Members {
    pes: Arc<[u32]>,
    /// The ranks in the order of their PEs. Empty if the PEs ascend, as they do in most groups.
    by_pe: Box<[u32]>,
}

impl Members {
    pub(super) fn new(pes: impl IntoIterator<Item = usize>) -> Self {
        let pes: Arc<[u32]> = pes.into_iter().map(|pe| pe as u32).collect();
        let mut by_pe: Box<[u32]> =
            (0..if pes.is_sorted() { 0 } else { pes.len() as u32 }).collect();
        by_pe.sort_unstable_by_key(|rank| pes[*rank as usize]);
        Self { pes, by_pe }
    }

    /// The list of PEs, for what may outlive the group.
    pub(crate) fn share(&self) -> Arc<[u32]> {
        Arc::clone(&self.pes)
    }

    /// Each member's number in the job, by rank.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = usize> + Clone {
        self.pes.iter().map(|pe| *pe as usize)
    }

    /// The first PE and the step, if the members are evenly spaced.
    pub fn strided(&self) -> Option<(usize, isize)> {
        let step = |pair: &[u32]| pair[1] as isize - pair[0] as isize;
        let stride = self.pes.windows(2).next().map_or(1, step);
        self.pes
            .windows(2)
            .all(|pair| step(pair) == stride)
            .then_some((self.pes[0] as usize, stride))
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.pes.len()
    }

    #[inline]
    pub(super) fn get(&self, rank: usize) -> Option<usize> {
        self.pes.get(rank).map(|pe| *pe as usize)
    }

    pub(super) fn rank_of(&self, pe: usize) -> Option<usize> {
        let pe = u32::try_from(pe).ok()?;
        if self.by_pe.is_empty() {
            return self.pes.binary_search(&pe).ok();
        }
        let found = self.by_pe.binary_search_by_key(&pe, |rank| self.pes[*rank as usize]);
        found.ok().map(|index| self.by_pe[index] as usize)
    }
}

/// One step of a leader's exchange with another node's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct LeaderStep {
    /// The other leader's rank.
    pub partner: usize,
    /// Which inbox the messages use, at both ends.
    pub inbox: usize,
}

/// What a leader does in each round: recursive doubling among a power of two of leaders. Each leader
/// beyond that number hands its part to the next one first, and gets the outcome from it last.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Plan {
    Delegate(LeaderStep),
    Doubling { delegator: Option<LeaderStep>, steps: Vec<LeaderStep> },
}

impl Plan {
    /// Every step. The partner's plan has the same step, with this leader as its partner.
    pub fn steps(&self) -> impl Iterator<Item = LeaderStep> {
        let (first, rest) = match self {
            Self::Delegate(step) => (Some(*step), &[][..]),
            Self::Doubling { delegator, steps } => (*delegator, &steps[..]),
        };
        first.into_iter().chain(rest.iter().copied())
    }
}

/// One member's view of the group's nodes. A node is a run of consecutive ranks that share memory,
/// so whatever is merged node by node stays in the order of ranks.
#[derive(Clone, Debug)]
pub(super) struct Levels {
    /// The ranks of this member's node. The first is its leader.
    pub node: Range<usize>,
    /// The leader's plan, if there are other nodes.
    pub plan: Option<Plan>,
}

impl Levels {
    pub fn new(members: &Members, rank: usize, node_of: impl Fn(usize) -> u32) -> Self {
        let node_at = |rank: usize| node_of(members.pes[rank] as usize);
        let leaders: Vec<usize> =
            (0..members.len()).filter(|&r| r == 0 || node_at(r) != node_at(r - 1)).collect();
        let index = leaders.partition_point(|leader| *leader <= rank) - 1;
        let node = leaders[index]..leaders.get(index + 1).copied().unwrap_or(members.len());
        Self { node, plan: (leaders.len() > 1).then(|| plan(&leaders, index)) }
    }
}

/// How many inboxes a group on at most `nodes` nodes needs.
pub(super) fn inboxes(nodes: usize) -> usize {
    nodes.ilog2() as usize + 1
}

fn plan(leaders: &[usize], index: usize) -> Plan {
    let levels = leaders.len().ilog2() as usize;
    let pairs = leaders.len() - (1 << levels);
    let pair = (index < 2 * pairs).then(|| LeaderStep { partner: leaders[index ^ 1], inbox: 0 });
    if let (Some(step), 0) = (pair, index % 2) {
        return Plan::Delegate(step);
    }
    let place = if pair.is_some() { index / 2 } else { index - pairs };
    let leader_at =
        |place: usize| leaders[if place < pairs { 2 * place + 1 } else { place + pairs }];
    let steps = (0..levels)
        .map(|level| LeaderStep { partner: leader_at(place ^ 1 << level), inbox: level + 1 });
    Plan::Doubling { delegator: pair, steps: steps.collect() }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn steps(plan: Plan) -> Vec<LeaderStep> {
        plan.steps().collect()
    }

    #[test]
    fn leaders_pair_up_in_a_logarithmic_number_of_steps() {
        for nodes in 2..70 {
            let leaders: Vec<usize> = (0..nodes).collect();
            for index in 0..nodes {
                let mine = steps(plan(&leaders, index));
                assert!(mine.len() <= inboxes(nodes));
                for LeaderStep { partner, inbox } in mine {
                    assert!(inbox < inboxes(nodes));
                    assert!(
                        steps(plan(&leaders, partner))
                            .contains(&LeaderStep { partner: index, inbox })
                    );
                }
            }
        }
    }

    #[test]
    fn ranks_are_found_in_any_order() {
        let members = Members::new([9, 6, 3]);
        assert_eq!([3, 4, 9].map(|pe| members.rank_of(pe)), [Some(2), None, Some(0)]);
        assert_eq!(members.strided(), Some((9, -3)));
        assert_eq!(Members::new([0, 1, 3]).strided(), None);
        let members = Members::new([5, 0, 7, 2]);
        assert_eq!([0, 2, 3, 5].map(|pe| members.rank_of(pe)), [Some(1), Some(3), None, Some(0)]);
    }
}
