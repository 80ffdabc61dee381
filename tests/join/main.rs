//! Every way of joining a job, and the ways in which that fails.

#[path = "../common/mod.rs"]
mod common;
mod hosts;
mod ids;
mod launchers;

use common::{Launch, assert_error};
use oxshmem::{Array, Cmp, Error, ErrorKind, Job, Result, World};

/// Checks that the job has `pes` that all reach each other.
fn assert_whole(world: &World<'_>, pes: usize) -> Result<()> {
    assert_eq!(world.pes(), pes);
    let (seen, ctx) = (world.atomic(0u64)?, world.ctx()?);
    (0..pes).try_for_each(|pe| ctx.atomic_or(&seen, 1 << world.pe(), pe))?;
    seen.wait_until(Cmp::Eq, (1 << pes) - 1).map(drop)
}

/// Starts `pes` processes from a shell, each with `$i` as its rank in `variables`.
fn by_shell(pes: usize, variables: &str) -> Launch {
    let start = format!(
        "for i in $(seq 0 {}); do env {variables} \"$@\" & pids=\"$pids $!\"; done",
        pes - 1
    );
    let script =
        format!("{start}; for pid in $pids; do wait $pid || failed=1; done; exit ${{failed:-0}}");
    Launch::through(pes, ["sh", "-c", &script, "sh"])
}

fn rank() -> usize {
    std::env::var("RANK").unwrap().parse().unwrap()
}

#[test]
#[cfg(feature = "mpi")]
fn a_programs_own_communicator_becomes_a_job_and_stays_its_own() {
    use mpi::traits::{Communicator, CommunicatorCollectives};
    for launch in [Launch::mpirun(4), Launch::nodes(4, 1)] {
        launch.run(|| {
            let (universe, _) = mpi::initialize_with_threading(mpi::Threading::Multiple).unwrap();
            let all = universe.world();
            let half =
                all.split_by_color(mpi::topology::Color::with_value(all.rank() % 2)).unwrap();
            let job = Job::from_communicator(&half).unwrap();
            assert_eq!(job.pe(), half.rank() as usize);
            assert_whole(&job, 2).unwrap();
            job.finish().unwrap();
            all.barrier();
        });
    }
}

#[test]
#[cfg(feature = "mpi")]
fn a_thread_that_may_not_call_mpi_is_refused() {
    Launch::mpirun(1).run(|| {
        let (_universe, level) = mpi::initialize_with_threading(mpi::Threading::Funneled).unwrap();
        assert_eq!(level, mpi::Threading::Funneled);
        let join = || Job::from_communicator(&mpi::topology::SimpleCommunicator::world()).map(drop);
        let elsewhere = std::thread::spawn(join).join().unwrap();
        assert_error(elsewhere, ErrorKind::Launch, &["the thread that started MPI"]);
    });
}

#[test]
fn a_token_joins_processes_that_no_launcher_knows() {
    by_shell(3, "RANK=$i").env("TOKEN", Job::new_token().unwrap()).run(|| {
        let token = std::env::var("TOKEN").unwrap();
        assert_error(Job::from_token(3, 3, &token), ErrorKind::InvalidPe, &["rank 3"]);
        let job = Job::from_token(rank(), 3, &token).unwrap();
        assert_eq!(job.pe(), rank());
        assert_whole(&job, 3).unwrap();
    });
}

#[test]
fn absent_and_doubled_ranks_are_named() {
    let launch = by_shell(1, "").env("OXSHMEM_JOIN_SECONDS", "0.2");
    launch.run(|| {
        let token = Job::new_token().unwrap();
        assert_error(
            Job::from_token(0, 3, &token),
            ErrorKind::Launch,
            &["PEs [1, 2] did not join"],
        );
        assert_error(Job::from_token(1, 3, &token), ErrorKind::Launch, &["PEs [0] did not join"]);
    });
    by_shell(3, "RANK=$i").env("TOKEN", Job::new_token().unwrap()).run(|| {
        let joined = Job::from_token(rank().min(1), 3, &std::env::var("TOKEN").unwrap());
        let words = if rank() == 0 { "two processes joined as PE 1" } else { "PE 0 gave up" };
        assert_error(joined, ErrorKind::Launch, &[words]);
    });
}

#[test]
fn a_malformed_variable_is_named() {
    for (name, value) in [
        ("OXSHMEM_HEAP_SIZE", "abc"),
        ("OXSHMEM_HEAP_SIZE", "99999999999t"),
        ("OXSHMEM_PES_PER_NODE", "0"),
        ("OXSHMEM_STALL_SECONDS", "-1"),
        ("OXSHMEM_CHECK", "maybe"),
        ("OXSHMEM_RANK", "first"),
        ("OXSHMEM_ADDRESS", "host0:http"),
    ] {
        by_shell(1, "")
            .env(name, value)
            .run(|| assert_error(Job::join(), ErrorKind::Setting, &[name, value]));
    }
}

#[test]
fn a_library_keeps_its_job_in_a_struct_and_can_start_another() {
    struct Solver {
        grid: Array<'static, u32>,
        job: Job,
    }
    for launch in Launch::routes(2, cfg!(feature = "mpi")) {
        launch.run(|| {
            let job = Job::join().unwrap();
            let solver = Solver { grid: job.alloc(4).unwrap(), job };
            let (ctx, other) = (solver.job.ctx().unwrap(), solver.job.ring(1));
            let near = solver.job.is_on_node(other);
            ctx.put(&solver.grid, &[7; 4], other).unwrap();
            drop(solver.job);
            assert_eq!(solver.grid.to_vec().unwrap(), [7; 4]);
            if !near {
                assert_error(ctx.get_value(&solver.grid, 0, other), ErrorKind::Ended, &[]);
            }
            oxshmem::run(|world| {
                let foreign = world.ctx()?.get_value(&solver.grid, 0, other);
                assert_error(foreign, ErrorKind::InvalidArgument, &["another job"]);
                assert_whole(world, 2)
            })
            .unwrap();
        });
    }
}

/// A lone job skips the test, so memory that it had before the second must be marked too.
#[test]
fn memory_from_before_a_second_job_is_refused_by_it_and_still_works() {
    Launch::mapped(2).run(|| {
        let first = Job::join().unwrap();
        let (array, ctx) = (first.alloc::<u64>(1).unwrap(), first.ctx().unwrap());
        let second = Job::join().unwrap();
        let foreign = second.ctx().unwrap().put_value(&array, 0, 1, 0);
        assert_error(foreign, ErrorKind::InvalidArgument, &["another job"]);
        ctx.put_value(&array, 0, 7 + first.pe() as u64, first.ring(1)).unwrap();
        first.barrier().unwrap();
        assert_eq!(array.to_vec().unwrap(), [7 + first.ring(-1) as u64]);
    });
}

#[test]
fn the_handles_of_one_job_are_refused_by_another() {
    for launch in Launch::routes(2, cfg!(feature = "mpi")) {
        launch
            .run(|| refuse_foreign_handles(&Job::join().unwrap(), &Job::join().unwrap()).unwrap());
    }
}

fn refuse_foreign_handles(job: &Job, other: &Job) -> oxshmem::Result<()> {
    let (mut own, mut array) = (job.alloc::<u64>(2)?, other.alloc::<u64>(2)?);
    let (signal, words, lock) = (job.atomic(0u64)?, other.atomics::<u64>(1)?, other.alloc_lock()?);
    let (ctx, word, strides) = (job.ctx()?, words.at(0), oxshmem::Strides::new(2, 1, 1));
    let refused = |outcome| assert_error(outcome, ErrorKind::InvalidArgument, &["another job"]);
    for pe in 0..2 {
        let (mut values, mut old) = ([7; 2], 0);
        refused(ctx.put(&array, &values, pe));
        refused(ctx.get(&mut values, &array, pe));
        refused(ctx.put_value(&array, 0, 7, pe));
        refused(ctx.get_value(&array, 0, pe).map(drop));
        refused(ctx.put_strided(&array, &values, strides, pe));
        refused(ctx.get_strided(&mut values, &array, strides, pe));
        refused(ctx.put_signal(&array, &values, &signal, 1, pe));
        refused(ctx.put_signal(&own, &values, word, 1, pe));
        refused(ctx.atomic_add(word, 1, pe));
        refused(ctx.atomic_swap(word, 1, pe).map(drop));
        refused(ctx.atomic_add_each(&words, [(0, 1, pe)]));
        refused(ctx.nbi(|scope| scope.put(&array, &values, pe)));
        refused(ctx.nbi(|scope| scope.atomic_fetch_inc(&mut old, word, pe)));
    }
    refused(ctx.lock(&lock).map(drop));
    assert_eq!(job.translate(0, other), None);
    // One PE's mistake in a collective call is an error on both.
    let given = if job.pe() == 0 { &mut own } else { &mut array };
    refused(job.exclusive(&mut *given, |_| ()));
    refused(job.heap().resize(given, 3));
    assert_eq!([own.to_vec()?, array.to_vec()?].concat(), [0; 4]);
    assert_eq!((signal.load()?, word.load()?), (0, 0));

    // As the local side, another job's array is memory like any other.
    array.view(..).fill(job.pe() as u64 + 1);
    job.reduce_in_place(oxshmem::Op::Sum, &array)?;
    ctx.put(&own, &array, job.ring(1))?;
    job.barrier()?;
    assert_eq!(own.to_vec()?, [3; 2]);
    Ok(())
}

#[test]
fn one_pes_error_ends_the_others_and_is_shown() {
    for launch in Launch::routes(2, cfg!(feature = "mpi")) {
        let body = |world: &World<'_>| {
            let never = world.atomic(0u32)?;
            if world.pe() == 1 {
                return Err(Error::new(ErrorKind::Other, "no input file"));
            }
            never.wait_until(Cmp::Eq, 1).map(drop)
        };
        launch.inspect(
            || oxshmem::run(body).unwrap(),
            |outcome| outcome.assert_failed_with(&["PE 1", "no input file"]),
        );
    }
}
