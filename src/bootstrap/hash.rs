//! The hash by which names are made from a job's secret.

use std::hash::{DefaultHasher, Hash, Hasher};

/// A hash that is the same in every process of one build.
pub(crate) fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}
