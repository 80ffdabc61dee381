// Kernels that the program's own runtime launches, with both kinds of context and a team.
#include <shmemx_gpu.hpp>

#include "check.h"

__global__ void pass(long *box, uint64_t *arrived, int to) {
    const oxshmem::Context &ctx = oxshmem::default_context();
    oxshmem::put_signal(ctx, &box[1], &box[0], 1, arrived, 1, oxshmem::Signal::Set, to);
    oxshmem::wait_until(ctx, arrived, oxshmem::Cmp::Eq, 1);
}

__global__ void add(oxshmem::Context ctx, oxshmem::Team team, long *box) {
    oxshmem::reduce(ctx, team, &box[2], &box[1], 1, oxshmem::Sum{}, oxshmem::Block{});
}

static void all() {
    start();
    shmemx_gpu_register();
    long *box = static_cast<long *>(shmemx_gpu_calloc(3, sizeof(long))), got[3];
    uint64_t *arrived = static_cast<uint64_t *>(shmemx_gpu_calloc(1, sizeof(uint64_t)));
    oxshmem::Team team = shmemx_gpu_team(SHMEM_TEAM_WORLD);
    shmem_long_p(box, me + 1, me);
    shmem_quiet();
    pass<<<1, 1>>>(box, arrived, right);
    add<<<1, 64>>>(shmemx_gpu_context(), team, box);
#ifdef __HIP__
    CHECK(hipDeviceSynchronize() == hipSuccess);
#else
    CHECK(cudaDeviceSynchronize() == cudaSuccess);
#endif
    shmem_long_get(got, box, 3, me);
    CHECK(got[1] == left + 1 && got[2] == pes * (pes + 1) / 2);
    shmem_finalize();
}

#define CASES(X) X(all)
MAIN(CASES)
