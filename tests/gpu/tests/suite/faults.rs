//! Kernels that are wrong, that wait too long, or whose job fails.

use oxshmem::gpu::Grid;
use oxshmem::{Error, ErrorKind};
use oxshmem_gpu_tests::{Card, gpu_tests};
use oxshmem_harness::Launch;

use crate::{SYNC, body, prepared};

gpu_tests! {
    "needs a GPU, and ends with kernels running":
    a_bad_pe_or_address_is_reported_with_its_call,
    checked_mode_knows_each_allocation,
    a_long_wait_is_reported,
    a_failure_ends_kernels_that_wait,
}

gpu_tests!(a_scope_ends_with_its_leader);

const PUT: u32 = 0;
const ATOMIC: u32 = 1;
const GET: u32 = 2;
const QUIET: u32 = 3;

/// Where a call is aimed.
#[derive(Clone, Copy)]
enum At {
    /// This far into an allocation of 100 bytes.
    Offset(usize),
    Freed,
    OrdinaryMemory,
}

/// PE 0 makes a call, and the job must fail with `words`.
fn refused(launch: &Launch, (call, at, count, target): (u32, At, u64, i32), words: &[&str]) {
    let misuse = body(&SYNC, |pe| {
        let (array, freed) = (pe.gpu.alloc::<u8>(100)?, pe.gpu.alloc::<u8>(100)?);
        let pointer = match at {
            At::Offset(offset) => array.as_ptr().wrapping_add(offset),
            At::Freed => freed.as_ptr(),
            At::OrdinaryMemory => pe.failure.as_ptr().cast(),
        };
        pe.gpu.free(freed)?;
        let count = if pe.me == 0 { count } else { 0 };
        let (call, target) = if pe.me == 0 { (call, target) } else { (PUT, 0) };
        pe.run("misuse", Grid::new(2, 40), (pe.gpu.context(), call, pointer, count, target))
    });
    launch.inspect(misuse, |outcome| outcome.assert_failed_with(words));
}

fn a_bad_pe_or_address_is_reported_with_its_call(card: Card) {
    let (launch, start) = (prepared(card, Launch::mapped(2)), At::Offset(0));
    refused(&launch, (PUT, start, 8, 2), &["put in a kernel of PE 0", "no PE 2 in a job of 2"]);
    refused(&launch, (QUIET, start, 0, -1), &["quiet in a kernel", "no PE -1"]);
    refused(&launch, (ATOMIC, At::OrdinaryMemory, 1, 1), &["atomic in", "symmetric memory"]);
    refused(&launch, (PUT, start, 1 << 33, 1), &["put in", "past the end of the GPU heap"]);
    refused(&launch, (GET, start, 1 << 61 | 1, 1), &["get in", "past the end of the GPU heap"]);
}

fn checked_mode_knows_each_allocation(card: Card) {
    let launch = prepared(card, Launch::mapped(2)).env("OXSHMEM_CHECK", "1");
    refused(&launch, (PUT, At::Offset(90), 11, 1), &["put in", "allocation of 100 bytes"]);
    refused(&launch, (GET, At::Freed, 1, 1), &["get in", "freed"]);
    refused(&launch, (ATOMIC, At::Offset(4), 1, 1), &["atomic in", "not aligned"]);
    launch.run(body(&SYNC, |pe| {
        let words = pe.gpu.alloc::<u64>(8 * 4)?;
        pe.run("atomics", Grid::new(1, 3), (pe.gpu.context(), &words, &pe.failure))
    }));
}

fn a_scope_ends_with_its_leader(card: Card) {
    prepared(card, Launch::mapped(1)).run(body(&SYNC, |pe| {
        (0..2u32).try_for_each(|in_waves| {
            pe.run("leader_ends", Grid::new(2, 70), (in_waves, &pe.failure))
        })
    }));
}

fn a_long_wait_is_reported(card: Card) {
    let launch = prepared(card, Launch::mapped(1)).env("OXSHMEM_STALL_SECONDS", "2");
    let waits = body(&SYNC, |pe| {
        let word = pe.gpu.atomic(0u64)?;
        pe.run("put_when_told", Grid::new(1, 1), (pe.gpu.context(), &word))
    });
    let line = "in signal_wait_until for the word at";
    launch.supervise(waits, |mut job| {
        job.wait_for(|job| job.stderr().contains(line) && job.stderr().contains("!= 0; it is 0"));
    });
}

/// Each kernel waits for a word that never changes, and its arguments are dropped while it does.
fn a_failure_ends_kernels_that_wait(card: Card) {
    let gives_up = body(&SYNC, |pe| {
        let word = pe.gpu.atomic(0u64)?;
        pe.start("put_when_told", Grid::new(3, 70), (pe.gpu.context(), &word))?;
        match pe.me {
            0 => Err(Error::new(ErrorKind::Other, "the program gave up")),
            _ => pe.stream.synchronize(),
        }
    });
    prepared(card, Launch::mapped(2))
        .inspect(gives_up, |outcome| outcome.assert_failed_with(&["the program gave up"]));
}
