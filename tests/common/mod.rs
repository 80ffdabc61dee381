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
    oxshmem::sys::test((**launch).clone()).run(body);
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

/// Put, fence, put, to the next PE. Between nodes a short put overtakes a long one unless the fence
/// holds it back. An atomic or a get in the second place would show nothing: the proxy keeps
/// operations of different kinds in order anyway.
pub fn assert_a_fence_orders_two_puts(world: &World<'_>) -> Result<()> {
    // More fragments than the proxy has under way at once. A shorter put can land as soon as its
    // receive is posted, and then nothing overtakes it.
    const LEN: usize = 1 << 19;
    let (data, flag) = (world.alloc::<u64>(LEN)?, world.alloc::<u64>(1)?);
    let (ctx, next, last) = (world.ctx()?, world.ring(1), LEN - 1);
    for round in 1..=4u64 {
        let long = vec![round; LEN];
        // The target sees a flag only after the data before it.
        ctx.nbi(|scope| {
            scope.put(&data, &long, next)?;
            ctx.fence()?;
            ctx.put_value(&flag, 0, round, next)?;
            while flag.view(..).load(0) != round {
                std::thread::yield_now();
            }
            std::sync::atomic::fence(std::sync::atomic::Ordering::Acquire);
            assert_eq!(data.view(..).load(last), round, "the flag overtook its data");
            Ok(())
        })?;
        world.barrier()?;
        // Of two puts to one word, the later stays.
        ctx.nbi(|scope| {
            scope.put(&data, &long, next)?;
            ctx.fence()?;
            ctx.put_value(&data, last, 0, next)
        })?;
        world.barrier()?;
        assert_eq!(data.view(..).load(last), 0, "the earlier put overwrote the later");
        world.barrier()?;
    }
    Ok(())
}
