/* The heap grows between bulk transfers, some of which the program leaves to the library's threads. */
#include "check.h"
#include <unistd.h>

/* PE 1 makes its first transfer while a long put of PE 0 is half received. */
static void cross_a_long_put(void) {
    size_t bytes = 8 << 20;
    char *heap = shmem_calloc(bytes, 1), *sent = memset(malloc(bytes), 1, bytes);
    while (me == 1 && !((volatile char *)heap)[4096]) {}
    shmem_putmem(heap, sent, bytes, right);
    shmem_barrier_all();
    CHECK(!memcmp(heap, sent, bytes));
    free(sent);
}

static void between_transfers(void) {
    static uint64_t arrived;
    start();
    cross_a_long_put();
    for (int round = 1; round <= 4; round++) {
        size_t bytes = (size_t)3 << (19 + round);
        char *heap = shmem_malloc(bytes), *sent = malloc(bytes), *back = malloc(bytes);
        memset(sent, me * 16 + round, bytes);
        shmem_putmem_nbi(heap, sent, bytes, right);
        if (round % 2 == 0) usleep(50000);
        shmem_fence();
        shmem_signal_set(&arrived, round, right);
        shmem_signal_wait_until(&arrived, SHMEM_CMP_GE, round);
        CHECK(heap[0] == left * 16 + round && heap[bytes - 1] == heap[0]);
        shmem_getmem_nbi(back, heap, bytes, right);
        if (round > 2) usleep(50000);
        shmem_quiet();
        CHECK(!memcmp(back, sent, bytes));
        free(sent), free(back);
    }
    shmem_finalize();
}

#define CASES(X) X(between_transfers)
MAIN(CASES)
