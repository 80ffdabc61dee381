//! Runs the example by every route.

use oxshmem_gpu_tests::{Card, gpu_tests};
use oxshmem_harness::Launch;

gpu_tests!(every_pe_gets_its_array);

fn every_pe_gets_its_array(card: Card) {
    for launch in Launch::routes(2, cfg!(feature = "mpi")) {
        let launch = card.prepare(launch, &["examples/kernel/kernels/ring.hip"]);
        let outcome = launch.start(env!("CARGO_BIN_EXE_kernel"), [""; 0]).finish();
        assert!(outcome.succeeded(), "{outcome}");
        assert_eq!(outcome.stdout.matches("has the array").count(), 2, "{outcome}");
    }
}
