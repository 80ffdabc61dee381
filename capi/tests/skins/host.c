/* The host's part of NVSHMEM's header, from C. */
#include <nvshmem.h>
#include <nvshmemx.h>

int main(void) {
    nvshmem_init();
    int me = nvshmem_my_pe(), pes = nvshmem_n_pes(), *box = (int *)nvshmem_calloc(1, sizeof *box);
    nvshmem_int_p(box, me + 1, (me + 1) % pes);
    nvshmem_barrier_all();
    if (nvshmem_int_g(box, me) == (me + pes - 1) % pes + 1) puts("passed");
#ifdef ABSENT
    nvshmemx_signal_counted_reset(0);
#endif
    nvshmem_finalize();
    return 0;
}
