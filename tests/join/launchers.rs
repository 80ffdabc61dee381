//! Each launcher's ranks become one job, or stop with the cause.

use oxshmem::Job;

use crate::common::{Launch, in_job};
use crate::{assert_whole, by_shell};

#[test]
fn a_process_with_no_launcher_is_a_job_of_one() {
    in_job(&by_shell(1, ""), |world| assert_whole(world, 1));
    // A batch script's own process is no step of the four tasks that it was granted.
    in_job(&by_shell(1, "SLURM_JOB_ID=1 SLURM_PROCID=0 SLURM_NTASKS=4"), |world| {
        assert_whole(world, 1)
    });
}

#[test]
fn one_node_under_open_mpi_or_mpich_needs_no_mpi() {
    for mpirun in ["mpirun.openmpi", "mpiexec.hydra"] {
        in_job(&Launch::through(3, [mpirun, "-n", "3"]), |world| {
            assert!(!oxshmem::sys::mpi::is_initialized());
            assert_whole(world, 3)
        });
    }
}

#[test]
fn a_slurm_step_on_one_node_is_one_job() {
    let step = "SLURM_JOB_ID=$$ SLURM_STEP_ID=0 SLURM_PROCID=$i SLURM_STEP_NUM_TASKS=3 SLURM_STEP_NUM_NODES=1";
    in_job(&by_shell(3, step), |world| assert_whole(world, 3));
}

#[test]
fn ranks_that_cannot_reach_each_other_are_refused() {
    let step = "SLURM_JOB_ID=$$ SLURM_STEP_ID=0 SLURM_PROCID=$i SLURM_STEP_NUM_TASKS=2 SLURM_STEP_NUM_NODES=2";
    let launch = by_shell(2, step).env("OMPI_MCA_ess", "singleton");
    launch.inspect(|| drop(Job::join().unwrap()), |outcome| outcome.assert_failed_with(&["srun"]));
}

#[test]
#[cfg(feature = "mpi")]
fn another_mpis_launcher_is_refused_rather_than_run_as_single_ranks() {
    let open_mpi = oxshmem::sys::mpi::library().unwrap().contains("Open MPI");
    let foreign = if open_mpi { "mpiexec.hydra" } else { "mpirun.openmpi" };
    Launch::through(2, [foreign, "-n", "2"]).env("OXSHMEM_PES_PER_NODE", "1").inspect(
        || drop(Job::join().unwrap()),
        |outcome| outcome.assert_failed_with(&["of 2", "sees rank 0 of 1", "own mpirun"]),
    );
}

/// `PROPTEST_CASES` asks for a longer run.
#[test]
fn any_launchers_variables_give_a_rank_inside_the_job_or_an_error_that_names_one() {
    let groups = [
        "OXSHMEM_RANK OXSHMEM_SIZE OXSHMEM_JOB",
        "OMPI_COMM_WORLD_RANK OMPI_COMM_WORLD_SIZE OMPI_COMM_WORLD_LOCAL_SIZE PMIX_NAMESPACE",
        "MPI_LOCALNRANKS PMI_RANK PMI_SIZE PMI_FD",
        "RANK WORLD_SIZE LOCAL_WORLD_SIZE MASTER_ADDR TORCHELASTIC_RUN_ID",
        "FLUX_TASK_RANK FLUX_JOB_SIZE FLUX_JOB_NNODES",
        "SLURM_JOB_ID SLURM_STEP_ID SLURM_PROCID SLURM_STEP_NUM_TASKS SLURM_STEP_NUM_NODES",
    ];
    let odd = ["", " ", "-1", "+1", " 2\r", "1.0", "é", "2147483648", "18446744073709551616"];
    let names = || groups.iter().flat_map(|group| group.split(' '));
    Launch::mapped(1).run(|| {
        let (mut random, mut ranks) = (fastrand::Rng::with_seed(1), 0);
        let cases = std::env::var("PROPTEST_CASES").map_or(5000, |cases| cases.parse().unwrap());
        for _ in 0..cases {
            for group in groups {
                let used = random.usize(..3) == 0;
                for name in group.split(' ') {
                    let plain = ["0", "1", "2", "2"][random.usize(..4)];
                    let value = odd.get(random.usize(..60)).unwrap_or(&plain);
                    // SAFETY: no other thread of this process reads the environment.
                    unsafe { std::env::set_var(name, if used { value } else { "" }) };
                }
            }
            match oxshmem::sys::Identity::detect().map(|found| found?.rank_and_size) {
                Ok(place) => {
                    ranks += place.inspect(|(rank, size)| assert!(rank < size)).map_or(0, |_| 1)
                }
                Err(error) => assert!(names().any(|name| error.to_string().contains(name))),
            }
        }
        assert!(ranks > cases / 20, "{ranks}");
    });
}

/// The variables that each sets for three ranks of one node.
#[test]
fn other_launchers_on_one_node_need_no_network() {
    for variables in [
        "RANK=$i WORLD_SIZE=3 LOCAL_WORLD_SIZE=3 MASTER_ADDR=host.invalid MASTER_PORT=$$ TORCHELASTIC_RUN_ID=none",
        "RANK=$i WORLD_SIZE=3 MASTER_ADDR=127.0.0.1 MASTER_PORT=$$",
        "FLUX_TASK_RANK=$i FLUX_JOB_SIZE=3 FLUX_JOB_NNODES=1 FLUX_JOB_ID=f$$ FLUX_URI=local:///a",
        "PALS_RANKID=$i PMI_SIZE=3 PALS_LOCAL_SIZE=3 PALS_APID=$$",
        "JSM_NAMESPACE_RANK=$i JSM_NAMESPACE_SIZE=3 JSM_NAMESPACE_LOCAL_SIZE=3 LSB_JOBID=$$ PMIX_NAMESPACE=1",
    ] {
        // Each runs inside a step of one task, and could not listen.
        let outer = "SLURM_JOB_ID=1 SLURM_STEP_ID=0 SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=1";
        let launch = by_shell(3, &format!("{outer} OXSHMEM_INTERFACE=none {variables}"));
        in_job(&launch, |world| assert_whole(world, 3));
    }
}

#[test]
fn hydras_port_joins_its_ranks_for_one_job_after_another() {
    let hydra = ["mpiexec.hydra", "-pmi-port", "-localhost", "127.0.0.1", "-n", "3"];
    Launch::through(3, hydra).run(|| {
        (0..2).for_each(|_| oxshmem::run(|world| assert_whole(world, 3)).unwrap());
    });
}

#[test]
fn variables_that_show_other_ranks_never_give_a_job_of_one() {
    for (variables, words) in [
        ("RANK=0 WORLD_SIZE=2 MASTER_ADDR=host.invalid", ["rank 0 of 2", "OXSHMEM_JOB"]),
        ("RANK=0 WORLD_SIZE=2", ["RANK and WORLD_SIZE", "OXSHMEM_ADDRESS"]),
        ("WORLD_SIZE=2 MASTER_ADDR=host.invalid", ["WORLD_SIZE is set", "RANK is not"]),
        ("OMPI_MCA_ess=singleton PALS_RANKID=0 PALS_LOCAL_SIZE=2", ["PALS", "several"]),
        ("OMPI_MCA_ess=singleton ALPS_APP_PE=1", ["aprun", "several"]),
    ] {
        by_shell(1, variables)
            .inspect(|| drop(Job::join().unwrap()), |outcome| outcome.assert_failed_with(&words));
    }
}

#[test]
fn a_secret_and_an_address_join_any_launchers_ranks() {
    for variables in [
        "RANK=$i WORLD_SIZE=3 MASTER_ADDR=localhost MASTER_PORT=$$",
        "SLURM_JOB_ID=$$ SLURM_STEP_ID=0 SLURM_PROCID=$i SLURM_STEP_NUM_TASKS=3 SLURM_STEP_NODELIST=127.0.0.[1-2]",
        "MV2_COMM_WORLD_RANK=$i MV2_COMM_WORLD_SIZE=3 OXSHMEM_ADDRESS=127.0.0.1",
    ] {
        by_shell(3, variables).env("OXSHMEM_JOB", Job::new_token().unwrap()).run(|| {
            (0..2).for_each(|_| oxshmem::run(|world| assert_whole(world, 3)).unwrap());
        });
    }
}
