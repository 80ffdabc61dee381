//! Jobs that span nodes: simulated ones, or under `scripts/test-hosts` real ones.
#![cfg(feature = "mpi")]

mod common;
mod fabric;

use std::ffi::{c_int, c_void};
use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use mpi::traits::{Communicator, CommunicatorCollectives};
use mpi::{Threading, ffi};
use oxshmem::{Cmp, Job, Op, Result, World};
use oxshmem_harness::{Launch, on_test_hosts};

/// Words in a transfer of several fragments and an odd end.
const BULK: usize = (3 << 20) / 8 + 1;

/// Debian's Open MPI 4 makes windows over shared memory only.
fn has_windows() -> bool {
    !on_test_hosts() || !oxshmem::sys::mpi::library().unwrap().starts_with("Open MPI v4")
}

/// Runs `body` with bulk data in MPI's messages, in its windows if it has them, and by libfabric.
fn by_each_transport(launch: &Launch, body: impl Fn(&World<'_>) -> Result<()>) {
    let names = [
        ("fabric", "libfabric"),
        ("messages", "MPI messages"),
        ("windows", "MPI messages and windows"),
    ];
    for (setting, name) in names.into_iter().take(2 + usize::from(has_windows())) {
        launch.clone().env("OXSHMEM_TRANSPORT", setting).run(|| {
            let job = Job::join().unwrap();
            assert!((0..job.pes()).any(|pe| !job.is_on_node(pe)));
            // SAFETY: it only reads the name.
            let found = unsafe { oxshmem::sys::runtime(&job) }.proxy.transport();
            assert!(found == name || setting == "fabric" && found.starts_with(name), "{found}");
            job.run(&body).unwrap();
        });
    }
}

fn pattern(seed: usize, len: usize) -> Vec<u64> {
    let mut words: Vec<u64> = (0..1021).map(|index| (seed << 32 | index) as u64).collect();
    words = words.repeat(len.div_ceil(words.len()));
    words.truncate(len);
    words
}

#[test]
fn a_target_that_never_calls_the_library_is_served() {
    by_each_transport(&Launch::across(2), |world| {
        let (data, flags) = (world.alloc::<u64>(BULK)?, world.alloc::<u64>(2)?);
        let (counter, ctx) = (world.atomic(7u64)?, world.ctx()?);
        let pauses = [|| std::thread::sleep(Duration::from_millis(2)), std::hint::spin_loop];
        for (round, pause) in pauses.into_iter().enumerate() {
            if world.pe() == 0 {
                let (sent, mut back) = (pattern(round, BULK), vec![0; BULK]);
                assert_eq!(ctx.atomic_fetch_add(&counter, 1, 1)?, 7 + round as u64);
                ctx.put(&data, &sent[..], 1)?;
                ctx.quiet()?;
                ctx.get(&mut back[..], &data, 1)?;
                assert!(back == sent && ctx.get_value(&data, BULK - 1, 1)? == sent[BULK - 1]);
                // These stay in a batch that no later call sends.
                (0..10).try_for_each(|_| ctx.put_value(&data, 0, 0, 1))?;
                ctx.put_value(&flags, round, 1, 1)?;
            }
            while flags.view(..).load(round) == 0 {
                pause();
            }
            if world.pe() == 1 {
                ctx.put_value(&flags, round, 1, 0)?;
            }
        }
        Ok(())
    });
}

#[test]
fn one_word_stays_exact_under_its_owner_a_neighbour_and_other_nodes() {
    const TICKETS: u64 = 100;
    Launch::across(4).run(|| {
        oxshmem::run(|world| {
            let accompanied = if world.shared().pes() > 1 { world.pe() } else { 0 };
            let (owner, ctx) = (world.reduce(Op::Max, accompanied)?, world.ctx()?);
            let (word, claimed) = (world.atomic(0u64)?, world.atomic(0u64)?);
            let (finished, mut added) = (world.atomic(0u64)?, 0);
            let near = world.is_on_node(owner);
            assert!((2..4).contains(&world.reduce(Op::Sum, u32::from(near))?));
            // Those on the node keep adding for as long as any other PE does.
            let mut last = None;
            for _ in 0..TICKETS {
                let ticket = Some(ctx.atomic_fetch_inc(&word, owner)?);
                assert!(ticket > std::mem::replace(&mut last, ticket));
                (0..200).try_for_each(|_| ctx.atomic_inc(&word, owner))?;
                added += 201;
            }
            ctx.quiet()?;
            ctx.atomic_inc(&finished, owner)?;
            while near && ctx.atomic_fetch(&finished, owner)? < 4 {
                (0..100).try_for_each(|_| ctx.atomic_inc(&word, owner))?;
                added += 100;
                std::thread::yield_now();
            }
            ctx.atomic_add(&claimed, added, owner)?;
            world.barrier()?;
            assert_eq!(word.load()?, claimed.load()?);
            assert!(world.pe() != owner || word.load()? >= 4 * 201 * TICKETS);
            Ok(())
        })
        .unwrap();
    });
}

#[test]
fn a_fence_orders_two_puts() {
    by_each_transport(&Launch::across(2), common::assert_a_fence_orders_two_puts);
}

#[test]
fn data_is_visible_before_a_signal_or_a_fenced_flag() {
    by_each_transport(&Launch::across(4), |world| {
        let (data, ctx) = (world.alloc::<u64>(BULK)?, world.ctx()?);
        let (arrived, checked) = (world.atomic(0u64)?, world.atomic(0u64)?);
        let lengths = [1, 1024, 1025, 20_000, BULK].into_iter().flat_map(|len| [len; 2]);
        for (round, len) in (1..).zip(lengths) {
            let words = |pe: usize| pattern(100 * round as usize + pe, len);
            let (mine, right) = (words(world.pe()), world.ring(1));
            // With nothing outstanding, a bulk put is free to take a window.
            ctx.quiet()?;
            ctx.nbi(|scope| {
                if round % 2 == 0 {
                    return scope.put_signal(data.view(..len), &mine[..], &arrived, round, right);
                }
                scope.put(data.view(..len), &mine[..], right)?;
                ctx.fence()?;
                ctx.atomic_set(&arrived, round, right)
            })?;
            arrived.wait_until(Cmp::Eq, round)?;
            assert!(data.view(..len).to_vec()? == words(world.ring(-1)), "round {round}");
            ctx.atomic_set(&checked, round, world.ring(-1))?;
            checked.wait_until(Cmp::Eq, round)?;
        }
        Ok(())
    });
}

#[test]
fn one_contexts_bulk_does_not_hold_up_anothers_atomic() {
    by_each_transport(&Launch::across(2), |world| {
        let (data, landed) = (world.alloc::<u8>(48 << 20)?, world.atomic(0u64)?);
        let (bulk, small) = (world.ctx()?, world.ctx()?);
        if world.pe() == 0 {
            bulk.nbi(|scope| {
                scope.put_signal(&data, data.view(..), &landed, 1, 1)?;
                assert_eq!(small.atomic_fetch(&landed, 1)?, 0);
                Ok(())
            })?;
            assert_eq!(small.atomic_fetch(&landed, 1)?, 1);
        }
        world.barrier()
    });
}

/// The memory of each window that this process has made.
static WINDOWS: Mutex<Vec<Range<usize>>> = Mutex::new(Vec::new());

#[unsafe(no_mangle)]
unsafe extern "C" fn MPI_Win_create(
    base: *mut c_void,
    len: ffi::MPI_Aint,
    unit: c_int,
    info: ffi::MPI_Info,
    comm: ffi::MPI_Comm,
    window: *mut ffi::MPI_Win,
) -> c_int {
    WINDOWS.lock().unwrap().push(base.addr()..base.addr() + len as usize);
    // SAFETY: the caller's own arguments.
    unsafe { ffi::PMPI_Win_create(base, len, unit, info, comm, window) }
}

#[test]
fn no_memory_is_in_two_windows_and_a_transfer_may_span_several() {
    if !has_windows() {
        return;
    }
    Launch::across(2).env("OXSHMEM_TRANSPORT", "windows").run(|| {
        oxshmem::run(|world| {
            // Each array starts where the last was freed, and ends in memory that the heap has gained.
            for len in [BULK / 4, BULK, 3 * BULK] {
                let (data, ctx) = (world.alloc::<u64>(len)?, world.ctx()?);
                let (sent, mut back) = (pattern(len + world.pe(), len - 3), vec![0; len - 3]);
                ctx.put(data.view(3..), &sent[..], world.ring(1))?;
                ctx.quiet()?;
                ctx.get(&mut back[..], data.view(3..), world.ring(1))?;
                world.barrier()?;
                assert!(back == sent);
                assert!(data.view(3..).to_vec()? == pattern(len + world.ring(1), len - 3));
                world.heap().free(data)?;
            }
            // The first is the transport's own.
            let windows = WINDOWS.lock().unwrap().split_off(1);
            let adjoin = windows.windows(2).all(|pair| pair[0].end == pair[1].start);
            assert!(windows.len() >= 3 && adjoin, "{windows:x?}");
            Ok(())
        })
        .unwrap();
    });
}

#[test]
fn the_heap_grows_while_another_thread_transfers() {
    by_each_transport(&Launch::across(3), |world| {
        let (first, right, stop) =
            (world.alloc::<u64>(20_000)?, world.ring(1), AtomicBool::new(false));
        let (ctx, background, view) = (world.ctx()?, world.ctx()?, first.view(..));
        std::thread::scope(|threads| {
            let stop = &stop;
            threads.spawn(move || {
                for round in (0..).take_while(|_| !stop.load(SeqCst)) {
                    let (sent, mut back) = (pattern(round, view.len()), vec![0; view.len()]);
                    background.put(view, &sent[..], right).unwrap();
                    background.fence().unwrap();
                    background.get(&mut back[..], view, right).unwrap();
                    assert!(back == sent);
                }
            });
            let mut kept = Vec::new();
            for len in [1 << 18, 1 << 20, 1 << 22] {
                let (grown, signal) = (world.alloc::<u64>(len)?, world.atomic(0u64)?);
                let end = grown.view(len - 5000..);
                ctx.put(end, &pattern(world.pe(), 5000)[..], right)?;
                ctx.fence()?;
                ctx.atomic_set(&signal, 1, right)?;
                signal.wait_until(Cmp::Eq, 1)?;
                assert!(end.to_vec()? == pattern(world.ring(-1), 5000));
                kept.push((grown, signal));
            }
            stop.store(true, SeqCst);
            Ok(())
        })
    });
}

#[test]
#[ignore = "takes 9 GiB of memory"]
fn transfers_above_2_gib_reach_offsets_above_4_gib() {
    const LEN: usize = (2 << 30) + 4097;
    by_each_transport(&Launch::across(2), |world| {
        let (heap, ctx) = (world.alloc::<u8>(2 * LEN + 1)?, world.ctx()?);
        let (low, high) = (heap.view(..LEN), heap.view(LEN..2 * LEN));
        // One mark in every fragment, each at its own place there, and one on the last byte.
        let marks =
            || (0..LEN).step_by((1 << 19) + 1).chain([LEN - 1]).map(|at| (at, at as u8 | 1));
        if world.pe() == 0 {
            marks().for_each(|(at, mark)| low.store(at, mark));
            ctx.put(high, low, 1)?;
            ctx.quiet()?;
            ctx.get(high, high, 1)?;
            assert_eq!(ctx.get_value(high, LEN - 1, 1)?, low.load(LEN - 1));
        }
        world.barrier()?;
        assert!(marks().all(|(at, mark)| high.load(at) == mark));
        assert_eq!(heap.view(..).load(2 * LEN), 0);
        Ok(())
    });
}

fn pass_round(world: &World<'_>) -> Result<()> {
    let (word, ctx) = (world.atomic(0u64)?, world.ctx()?);
    ctx.atomic_set(&word, world.pe() as u64 + 1, world.ring(1))?;
    assert_eq!(word.wait_until(Cmp::Ne, 0)?, world.ring(-1) as u64 + 1);
    Ok(())
}

#[test]
fn the_programs_own_mpi_calls_work_on_heap_memory() {
    Launch::across(4).run(|| {
        let (universe, _) = mpi::initialize_with_threading(Threading::Multiple).unwrap();
        let all = universe.world();
        let job = Job::from_communicator(&all).unwrap();
        job.run(|world| {
            let (mut mine, mut every) = (world.alloc::<u64>(5000)?, world.alloc::<u64>(20_000)?);
            let ctx = world.ctx()?;
            ctx.put(&mine, &pattern(world.ring(1), 5000)[..], world.ring(1))?;
            world.barrier()?;
            // SAFETY: no PE addresses either array between the two barriers.
            unsafe { all.all_gather_into(&*mine.as_mut_slice(), every.as_mut_slice()) };
            world.barrier()?;
            // The others sit in a blocking call of MPI meanwhile.
            if world.pe() == 0 {
                let mut theirs = vec![0; 20_000];
                ctx.get(&mut theirs[..], &every, 3)?;
                assert!(theirs == (0..4).flat_map(|pe| pattern(pe, 5000)).collect::<Vec<_>>());
            }
            all.barrier();
            Ok(()) as Result<()>
        })
        .unwrap();
        // A second job, over half of the ranks.
        let half = all.split_by_color(mpi::topology::Color::with_value(all.rank() % 2)).unwrap();
        Job::from_communicator(&half).unwrap().run(pass_round).unwrap();
    });
}

#[test]
fn plain_mpi_init_works_on_one_node_and_names_the_fix_across_nodes() {
    let body = || {
        let _universe = mpi::initialize().unwrap();
        if let Err(error) = oxshmem::run(pass_round) {
            eprintln!("{error}");
            std::process::exit(1);
        }
    };
    if !on_test_hosts() {
        Launch::mpirun(2).run(body);
    }
    Launch::across(2).inspect(body, |outcome| outcome.assert_failed_with(&["MPI_Init_thread"]));
}

#[test]
fn finalizing_mpi_under_a_running_job_is_reported() {
    let body = || {
        let universe = mpi::initialize_with_threading(Threading::Multiple).unwrap();
        let job = Job::join().unwrap();
        drop(universe);
        pass_round(&job).unwrap();
    };
    for setting in ["messages", "fabric"] {
        let launch = Launch::across(2).env("OXSHMEM_TRANSPORT", setting);
        launch.inspect(body, |outcome| outcome.assert_failed_with(&["end the job first"]));
    }
}

#[test]
fn a_transport_that_cannot_be_had_is_refused_by_name() {
    let body = || oxshmem::run(pass_round).unwrap();
    for setting in ["pigeons"].into_iter().chain((!has_windows()).then_some("windows")) {
        let launch = Launch::across(2).env("OXSHMEM_TRANSPORT", setting);
        launch.inspect(body, |outcome| outcome.assert_failed_with(&["OXSHMEM_TRANSPORT", setting]));
    }
}

#[test]
fn a_pe_killed_on_one_node_ends_the_job_on_all() {
    let body = || {
        oxshmem::run(|world| -> Result<()> {
            let (word, ctx) = (world.atomic(0u64)?, world.ctx()?);
            println!("process {} ", std::process::id());
            world.barrier()?;
            if world.pe() == 3 {
                word.wait_until(Cmp::Gt, 20)?;
                // SAFETY: it signals only itself.
                unsafe { libc::raise(libc::SIGKILL) };
            }
            while world.pe() == 0 {
                ctx.atomic_fetch_inc(&word, 3)?;
            }
            world.barrier()
        })
        .unwrap();
    };
    Launch::across(4).timeout(Duration::from_secs(60)).inspect(body, |outcome| {
        assert!(!outcome.succeeded(), "{outcome}");
        let pids =
            outcome.stdout.split("process ").skip(1).filter_map(|rest| rest.split(' ').next());
        let pids: Vec<_> = pids.filter(|pid| pid.parse::<u32>().is_ok()).collect();
        assert!(pids.len() >= 3, "{outcome}");
        // One that has ended has no program, even if nobody has reaped it.
        let ended =
            || pids.iter().all(|pid| std::fs::read_link(format!("/proc/{pid}/exe")).is_err());
        let pause = |_| std::thread::sleep(Duration::from_millis(10));
        assert!((0..500).map(pause).any(|()| ended()), "{outcome}");
    });
}
