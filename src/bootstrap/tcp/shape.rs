//! The tree in which the PEs are connected.
//!
//! A PE's subtree is a range of ranks that starts with its own, and the rest of the range is split
//! evenly among its children. So an all-gather concatenates, and a route is a comparison.

use std::ops::Range;

/// The most children that a PE has. A million PEs are then four links deep.
const FAN_OUT: usize = 32;

/// One PE's place in the tree.
pub struct Shape {
    /// From PE 0 down to its parent.
    pub ancestors: Vec<usize>,
    pub subtree: Range<usize>,
}

impl Shape {
    pub fn of(rank: usize, size: usize) -> Self {
        let mut shape = Self { ancestors: Vec::new(), subtree: 0..size };
        while shape.subtree.start != rank {
            let below = shape.children().find(|child| child.contains(&rank));
            shape.ancestors.push(shape.subtree.start);
            shape.subtree = below.expect("a rank is below the size");
        }
        shape
    }

    pub fn parent(&self) -> Option<usize> {
        self.ancestors.last().copied()
    }

    /// The subtrees of its children, ascending.
    pub fn children(&self) -> impl Iterator<Item = Range<usize>> + use<> {
        let Range { start, end } = self.subtree;
        let each = (end - start - 1).div_ceil(FAN_OUT).max(1);
        (start + 1..end).step_by(each).map(move |child| child..end.min(child + each))
    }
}

/// The PEs that pass a message on, from `from` to `to`.
pub fn relays(from: usize, to: usize, size: usize) -> Vec<usize> {
    let line = |pe| [Shape::of(pe, size).ancestors, vec![pe]].concat();
    let (up, down) = (line(from), line(to));
    let shared = up.iter().zip(&down).take_while(|(a, b)| a == b).count();
    let path = up[shared - 1..].iter().rev().chain(&down[shared..]);
    path.copied().filter(|pe| ![from, to].contains(pe)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_pe_is_a_child_of_its_parent_and_the_tree_is_shallow() {
        for size in [1, 2, 33, 34, 35, 1057, 1058, 5000] {
            let mut links = 0;
            for rank in 0..size {
                let shape = Shape::of(rank, size);
                assert!(shape.children().count() <= FAN_OUT && shape.ancestors.len() <= 3);
                for child in shape.children() {
                    assert_eq!(Shape::of(child.start, size).parent(), Some(rank));
                    links += 1;
                }
            }
            assert_eq!(links, size - 1);
        }
        assert_eq!(Shape::of((1 << 20) - 1, 1 << 20).ancestors.len(), 4);
        assert_eq!(relays(2, 4, 65), [1, 0, 3]);
        assert_eq!(relays(0, 2, 65), [1]);
        assert!(relays(2, 1, 65).is_empty());
    }
}
