//! `oxshmem bench --heap gpu`, which checks the data of every row.

use oxshmem_gpu_tests::{Card, gpu_tests};
use oxshmem_harness::Launch;

use crate::{OXSHMEM, finish, oxshmem};

gpu_tests!(every_benchmark_runs_by_every_route, long_collectives_and_odd_offsets_run);

const KERNELS: [&str; 2] = ["launcher/kernels/bench.hip", "launcher/kernels/bare.hip"];

fn bench(card: Card, launches: Vec<Launch>, arguments: &str, last_words: &str) {
    let line = format!("bench {arguments} --heap gpu --samples 1 --sample-time 0.00001");
    card.assert_prints(launches, &KERNELS, OXSHMEM, &Vec::from_iter(line.split(' ')), last_words);
}

fn every_benchmark_runs_by_every_route(card: Card) {
    bench(card, vec![Launch::mapped(3)], "all --max-size 24", "alltoall: 3 PEs, GPU heap, mapped");
    if cfg!(feature = "mpi") {
        bench(
            card,
            vec![Launch::nodes(2, 1)],
            "all --max-size 8",
            "alltoall: 2 PEs, GPU heap, through",
        );
    }
}

fn long_collectives_and_odd_offsets_run(card: Card) {
    let two = || vec![Launch::mapped(2)];
    bench(card, two(), "broadcast reduce fcollect alltoall --min-size 1025k", "\n1049600 ");
    // The longest that one block does, with helpers.
    let helped = vec![Launch::mapped(2).env("OXSHMEM_GPU_HELPERS", "all")];
    bench(card, helped, "broadcast alltoall --min-size 1M --max-size 1M", "\n1048576 ");
    bench(
        card,
        two(),
        "put-bandwidth get-bandwidth --min-size 4k --max-size 4k --offsets 3,10",
        "\n4096 ",
    );
}

#[test]
fn offsets_are_refused_where_they_would_be_ignored() {
    finish(oxshmem("bench barrier --heap gpu --offsets 1,0"))
        .assert_failed_with(&["put-bandwidth"]);
    finish(oxshmem("bench put-bandwidth --heap gpu --offsets 1"))
        .assert_failed_with(&["such as 1,0"]);
}
