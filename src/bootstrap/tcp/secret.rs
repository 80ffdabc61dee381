//! A job's secret, and the keys that come from it.

use blake2::{Blake2s256, Digest};
use oxshmem_core::Result;
use oxshmem_core::system::random_bytes;
use serde::{Deserialize, Serialize};

/// What a connection must know to be admitted.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Secret {
    /// Never leaves a process in the clear.
    pub(super) key: [u8; 32],
    /// Public. A listener greets with it, so that a caller passes over other jobs' listeners.
    pub(super) label: [u8; 8],
}

impl Secret {
    /// The secret of those who know `hidden`, among the jobs that are called `name`.
    pub fn new(name: &str, hidden: &[u8]) -> Self {
        let label = digest(&[name.as_bytes()]);
        let key = digest(&[name.as_bytes(), hidden]);
        Self { key, label: *label.first_chunk().expect("a digest has 32 bytes") }
    }

    pub fn random() -> Result<Self> {
        Ok(Self { key: random_bytes()?, label: random_bytes()? })
    }
}

/// A cryptographic hash of `parts`, the same in every build.
pub fn digest(parts: &[&[u8]]) -> [u8; 32] {
    let mut hasher = Blake2s256::new();
    for part in parts {
        hasher.update((part.len() as u64).to_le_bytes());
        hasher.update(part);
    }
    hasher.finalize().into()
}
