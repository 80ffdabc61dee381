//! How a team that spans nodes meets in kernels: each node's members report to the first of them, those
//! exchange words in a logarithmic number of steps, and each then releases its node.

/// Up to so many members, one step with all is sooner done.
const FEW: usize = 4;

/// The most words that [`steps`] gives in a job of `pes`.
pub fn most_words(pes: usize) -> usize {
    5 + 2 * pes + 4 * pes.next_power_of_two().ilog2() as usize
}

/// Member `me`'s part, given each member's node: the number of steps, and then for each the counts and
/// the lists of whom it sends to and hears from. It is empty if all meet in one step.
pub fn steps(nodes: &[u32], me: usize) -> Vec<u32> {
    let mut seen = std::collections::HashSet::new();
    let heads = Vec::from_iter((0..nodes.len()).filter(|member| seen.insert(nodes[*member])));
    if nodes.len() <= FEW || heads.len() == 1 {
        return Vec::new();
    }
    let node = Vec::from_iter((0..nodes.len()).filter(|member| nodes[*member] == nodes[me]));
    let mut words = vec![0];
    let mut step = |to: &[usize], from: &[usize]| {
        words[0] += 1;
        words.extend([to.len(), from.len()].iter().chain(to).chain(from).map(|word| *word as u32));
    };
    match heads.binary_search(&me) {
        Err(_) => step(&node[..1], &node[..1]),
        Ok(place) => {
            let head = |distance: usize| [heads[(place + distance) % heads.len()]];
            step(&[], &node[1..]);
            for distance in (0..).map(|power| 1 << power).take_while(|far| *far < heads.len()) {
                step(&head(distance), &head(heads.len() - distance));
            }
            step(&node[1..], &[]);
        }
    }
    words
}

#[cfg(test)]
mod tests {
    use std::collections::{BTreeSet, HashMap};

    use super::*;

    /// Plays a meeting in which each word carries all that its sender has heard of.
    #[test]
    fn everyone_hears_of_everyone_by_few_words_between_nodes() {
        let mut random = fastrand::Rng::with_seed(3);
        for size in FEW + 1..40 {
            let count = random.usize(2..=size);
            let mut nodes = Vec::from_iter((0..size).map(|member| (member % count) as u32));
            random.shuffle(&mut nodes);
            let plans = Vec::from_iter((0..size).map(|me| steps(&nodes, me)));
            assert!(plans.iter().all(|plan| plan.len() <= most_words(size)));
            let mut left = Vec::from_iter(plans.iter().map(|plan| &plan[1..]));
            let mut heard = Vec::from_iter((0..size).map(|me| BTreeSet::from([me])));
            let mut sent = HashMap::new();
            for me in (0..size).cycle().take(20 * size) {
                let [sends, receives, rest @ ..] = left[me] else { continue };
                let (to, rest) = rest.split_at(*sends as usize);
                let (from, rest) = rest.split_at(*receives as usize);
                for to in to {
                    sent.entry((me, *to as usize)).or_insert(heard[me].clone());
                }
                let words = from.iter().map(|from| sent.get(&(*from as usize, me)));
                if let Some(words) = words.collect::<Option<Vec<_>>>() {
                    heard[me].extend(words.into_iter().flatten());
                    left[me] = rest;
                }
            }
            assert!(left.iter().all(|rest| rest.is_empty()), "{nodes:?} never ends");
            assert!(heard.iter().all(|heard| heard.len() == size), "{nodes:?}");
            let far = sent.keys().filter(|(from, to)| nodes[*from] != nodes[*to]).count();
            assert_eq!(far, count * count.next_power_of_two().ilog2() as usize);
        }
    }
}
