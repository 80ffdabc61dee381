//! Jobs of up to 64 PEs as 16 nodes: right results, and how messages and memory grow.
//!
//! `cargo test --features mpi --test scale -- --ignored --nocapture` prints the figures.
#![cfg(feature = "mpi")]

use std::alloc::{GlobalAlloc, Layout, System};
use std::collections::BTreeMap;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use mpi::ffi;
use oxshmem::{Op, Result, Team, World, bf16};
use oxshmem_harness::Launch;

#[path = "../proxy/tests/rig/sends.rs"]
mod sends;

const PER_NODE: usize = 4;
const REPEATS: usize = 4;
/// These take a number of steps that grows with the logarithm of the number of nodes.
const LOGARITHMIC: [&str; 4] = ["barrier", "broadcast", "reduce", "fcollect"];

static ALLOCATED: AtomicUsize = AtomicUsize::new(0);

struct Counting;

// SAFETY: the system's allocator does the work.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATED.fetch_add(layout.size(), SeqCst);
        // SAFETY: the caller's own argument.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        ALLOCATED.fetch_sub(layout.size(), SeqCst);
        // SAFETY: the caller's own arguments.
        unsafe { System.dealloc(memory, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// A barrier that sends nothing that is counted, and leaves the cores to others.
fn sleeping_barrier() {
    // SAFETY: the job has started MPI, and the request is tested until it is done.
    unsafe {
        let (mut request, mut done) = (ffi::RSMPI_REQUEST_NULL, 0);
        ffi::MPI_Ibarrier(ffi::RSMPI_COMM_WORLD, &mut request);
        while done == 0 {
            std::thread::sleep(Duration::from_millis(1));
            ffi::MPI_Test(&mut request, &mut done, ffi::RSMPI_STATUS_IGNORE);
        }
    }
}

fn resident_kib() -> usize {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("RssAnon:")).unwrap();
    line.trim_end_matches("kB").trim().parse().unwrap()
}

/// PE 0 prints the largest value of each measure among the PEs.
fn measure(world: &World<'_>) -> Result<()> {
    let (me, pes) = (world.pe() as u64, world.pes() as u64);
    let mut figures = Vec::new();
    let mut count = |name, call: &dyn Fn() -> Result<()>| -> Result<()> {
        call()?;
        sleeping_barrier();
        let before = sends::count();
        sleeping_barrier();
        (0..REPEATS).try_for_each(|_| call())?;
        sleeping_barrier();
        figures.push((name, (sends::count() - before).div_ceil(REPEATS)));
        Ok(())
    };
    count("barrier", &|| world.barrier())?;
    count("broadcast", &|| world.broadcast_value(me + 7, 1).map(|got| assert_eq!(got, 8)))?;
    count("reduce", &|| world.reduce(Op::Sum, me).map(|sum| assert_eq!(sum, pes * (pes - 1) / 2)))?;
    count("fcollect", &|| world.fcollect_value(me).map(|all| assert!(all.into_iter().eq(0..pes))))?;
    count("alltoall", &|| {
        let sent: Vec<_> = (0..pes).map(|to| me * pes + to).collect();
        let mut received = vec![0; sent.len()];
        world.alltoall(&mut received[..], &sent[..])?;
        assert!(received.into_iter().eq((0..pes).map(|from| from * pes + me)));
        Ok(())
    })?;

    let (inbox, total, ctx) = (world.alloc::<u64>(world.pes())?, world.atomic(0)?, world.ctx()?);
    figures.push(("KiB allocated, after collectives", ALLOCATED.load(SeqCst) >> 10));
    figures.push(("KiB private with MPI's, after collectives", resident_kib()));
    for pe in 0..world.pes() {
        ctx.put_value(&inbox, world.pe(), me + 1, pe)?;
        ctx.atomic_add(&total, me, pe)?;
    }
    world.barrier()?;
    assert!(inbox.view(..).iter().eq(1..=pes) && total.load()? == pes * (pes - 1) / 2);
    figures.push(("KiB allocated, after puts to all", ALLOCATED.load(SeqCst) >> 10));
    figures.push(("KiB private with MPI's, after puts to all", resident_kib()));

    for (name, value) in figures {
        let most = world.reduce(Op::Max, value as u64)?;
        if me == 0 {
            println!("\nfigure\t{name}\t{most}\t");
        }
    }
    Ok(())
}

/// Asserts that long collectives send little more than the fewest bytes that can do their work.
fn assert_fewest_bytes(world: &World<'_>, team: &Team<'_>, nodes: usize) -> Result<()> {
    const BYTES: usize = 192 << 10;
    let (pes, len) = (team.pes(), BYTES / 4);
    let (dest, source) = (world.alloc::<u32>(len)?, world.alloc::<u32>(len)?);
    let (block, halves) = (source.view(..len / pes), world.alloc::<bf16>(2 * len)?);
    let check = |name: &str, fewest: usize, call: &dyn Fn() -> Result<()>| -> Result<()> {
        sleeping_barrier();
        let before = sends::BYTES.load(SeqCst);
        call()?;
        sleeping_barrier();
        let sent = world.reduce(Op::Sum, sends::BYTES.load(SeqCst) - before)?;
        assert!(
            (fewest..fewest * 21 / 20).contains(&sent),
            "{name} sent {sent} bytes for {fewest}"
        );
        Ok(())
    };
    let once = (nodes - 1) * BYTES;
    check("broadcast", once, &|| team.broadcast(&dest, &source, 1))?;
    check("fcollect", once, &|| team.fcollect(&dest, block))?;
    check("reduce-scatter", once, &|| {
        team.reduce_scatter(Op::Sum, dest.view(..len / pes), &source)
    })?;
    check("sum", 2 * once, &|| team.reduce_into(Op::Sum, &dest, &source))?;
    check("alltoall", once * pes / nodes, &|| team.alltoall(&dest, &source))?;
    // Partial sums are twice as long as the values.
    check("wide sum", 3 * once, &|| team.reduce_in_place(Op::WideSum, &halves))
}

#[test]
fn long_collectives_send_the_fewest_bytes_and_short_alltoalls_go_by_node() {
    let job = |world: &World<'_>| {
        let round_robin = world.split(0, world.pe() % 2)?;
        for team in [&**world, &round_robin] {
            assert_fewest_bytes(world, team, 3)?;
            let (sent, mut received) = (vec![0u8; 6 * 600], vec![0u8; 6 * 600]);
            sleeping_barrier();
            let before = sends::count();
            (0..REPEATS).try_for_each(|_| team.alltoall(&mut received[..], &sent[..]))?;
            sleeping_barrier();
            // The first round takes 4, and each node sends each other 1. A few are acknowledged.
            let messages = world.reduce(Op::Sum, sends::count() - before)? / REPEATS;
            assert!((10..14).contains(&messages), "{messages} messages");
        }
        Ok(())
    };
    Launch::nodes(6, 2).env("OXSHMEM_TRANSPORT", "messages").run(|| oxshmem::run(job).unwrap());
}

#[test]
#[ignore = "starts 64 processes"]
fn sixty_four_pes_on_sixteen_nodes() {
    for nodes in [2, 4, 8, 16] {
        let launch = Launch::nodes(nodes * PER_NODE, PER_NODE).timeout(Duration::from_secs(600));
        launch.inspect(
            || oxshmem::run(measure).unwrap(),
            |outcome| {
                assert!(outcome.succeeded(), "{outcome}");
                let figures = outcome.stdout.split("figure\t").skip(1).map(|text| {
                    let mut fields = text.split('\t');
                    (fields.next().unwrap(), fields.next().unwrap().parse::<u32>().unwrap())
                });
                let figures: BTreeMap<_, _> = figures.collect();
                println!("{nodes} nodes: {figures:?}");
                for name in LOGARITHMIC {
                    assert!((1..=2 * nodes.ilog2() + 2).contains(&figures[name]), "{name}");
                }
            },
        );
    }
}
