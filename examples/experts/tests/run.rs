//! Runs the example, which checks its own result, by every route.

use oxshmem_gpu_tests::{Card, gpu_tests};
use oxshmem_harness::Launch;

gpu_tests!(the_result_is_right);

fn the_result_is_right(card: Card) {
    let launches = Launch::routes(3, cfg!(feature = "mpi"));
    card.assert_prints(
        launches,
        &["examples/experts/kernels/experts.hip"],
        env!("CARGO_BIN_EXE_experts"),
        &["2", "1"],
        "right",
    );
}
