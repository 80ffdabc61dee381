//! What the multi-process tests share.

#![allow(dead_code, reason = "each test program uses its own part")]

use oxshmem::{Error, ErrorKind, Result, World};
pub use oxshmem_harness::Launch;

/// Runs `body` as a job of `pes`, once by each route that this build has.
#[track_caller]
pub fn by_every_route(pes: usize, body: impl Fn(&World<'_>) -> Result<()>) {
    for launch in Launch::routes(pes, cfg!(feature = "mpi")) {
        in_job(&launch, &body);
    }
}

/// Runs `body` on every PE of one job.
#[track_caller]
pub fn in_job(launch: &Launch, body: impl FnOnce(&World<'_>) -> Result<()>) {
    launch.run(|| oxshmem::run(body).unwrap());
}

/// Asserts an error of this kind whose message holds each of `words`.
#[track_caller]
pub fn assert_error<T: std::fmt::Debug>(result: Result<T>, kind: ErrorKind, words: &[&str]) {
    let error: Error = result.unwrap_err();
    assert_eq!(error.kind(), kind, "{error}");
    for word in words {
        assert!(error.to_string().contains(word), "no {word:?} in: {error}");
    }
}

/// Bytes that differ by position and by seed.
pub fn pattern(seed: usize, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(seed as u64).fill(&mut bytes);
    bytes
}
