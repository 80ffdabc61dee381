//! The secret that the PEs of a job share, and the hash by which names are made from it.

use std::hash::{DefaultHasher, Hash, Hasher};

use oxshmem_core::{Result, error};

/// A fresh token that nobody can guess.
pub fn random_token() -> Result<String> {
    Ok(format!("{:032x}", u128::from_ne_bytes(random_bytes()?)))
}

/// At most 256 bytes that nobody can guess.
pub(super) fn random_bytes<const N: usize>() -> Result<[u8; N]> {
    let mut bytes = [0; N];
    rustix::rand::getrandom(&mut bytes, rustix::rand::GetRandomFlags::empty())
        .map_err(|errno| error!(System, "cannot make a random token: {errno}"))?;
    Ok(bytes)
}

/// A hash that is the same in every process of one build.
pub(crate) fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}
