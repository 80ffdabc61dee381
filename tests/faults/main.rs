//! Jobs that fail, stall, are intruded on or lack room, and the instruments that show what they do.

#[path = "../common/mod.rs"]
mod common;
mod deaths;
mod isolation;
mod leaving;
mod limits;
mod runner;
mod soak;
mod stalls;
mod traffic;

use std::time::Duration;

use common::Launch;
use rustix::process::{Pid, Signal, kill_process};

/// A job of `pes` by each route, and one that `mpirun` starts on one node.
fn launches(pes: usize) -> Vec<Launch> {
    let mut launches = Launch::routes(pes, cfg!(feature = "mpi"));
    launches.extend(cfg!(feature = "mpi").then(|| Launch::mpirun(pes)));
    launches.into_iter().map(|launch| launch.timeout(Duration::from_secs(60))).collect()
}

/// This process's rank, before it has joined.
fn rank() -> usize {
    oxshmem::sys::Identity::detect().unwrap().unwrap().rank_and_size.unwrap().0
}

/// Stays out of the library until the process is ended.
fn compute_for_ever() -> ! {
    loop {
        std::thread::park();
    }
}

fn send(pid: u32, signal: Signal) {
    kill_process(Pid::from_raw(pid.cast_signed()).unwrap(), signal).unwrap();
}

/// The library's own messages.
fn messages(stderr: &str) -> Vec<&str> {
    stderr.lines().filter(|line| line.starts_with("oxshmem: ")).collect()
}

/// Tests the ring of `world`, to show that a job works.
fn exchange(world: &oxshmem::World<'_>) -> oxshmem::Result<()> {
    let inbox = world.atomic(usize::MAX)?;
    world.ctx()?.atomic_set(&inbox, world.pe(), world.ring(1))?;
    assert_eq!(inbox.wait_until(oxshmem::Cmp::Ne, usize::MAX)?, world.ring(-1));
    Ok(())
}
