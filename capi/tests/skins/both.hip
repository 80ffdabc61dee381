// Both headers in one file, with calls on the host and in a kernel. It is only compiled.
#include <nvshmem.h>
#include <rocshmem/rocshmem.hpp>

using namespace rocshmem;

__global__ void ring(__half *box, int *sum) {
    __shared__ rocshmem_ctx_t ctx;
    rocshmem_wg_team_create_ctx(ROCSHMEM_TEAM_WORLD, 0, &ctx);
    nvshmem_half_p(box, box[1], (nvshmem_my_pe() + 1) % nvshmem_n_pes());
    rocshmem_ctx_int_atomic_add(ctx, sum, 1, 0);
    rocshmem_wg_ctx_destroy(&ctx);
}

int main() {
    rocshmem_init();
    __half *box = static_cast<__half *>(nvshmem_calloc(2, sizeof(__half)));
    int *sum = static_cast<int *>(rocshmem_calloc(1, sizeof(int)));
    void *args[] = {&box, &sum};
    nvshmemx_collective_launch(reinterpret_cast<const void *>(ring), 1, 64, args, 0, nullptr);
    nvshmemx_barrier_all_on_stream(nullptr);
    rocshmem_int_p(sum, 0, rocshmem_my_pe());
    rocshmem_finalize();
}
