/* Calls that must end the job. PE 0 makes each, while the others wait. */
#include "check.h"

static long word[2], sync[SHMEM_SYNC_SIZE], *block, *peer;
static const long constant = 1;
static shmem_ctx_t destroyed;

#define MISUSE(name, call) \
    static void name(void) { \
        long stack = 0; \
        start(); \
        block = shmem_malloc(8), peer = shmem_ptr(block, 1); \
        CHECK(!shmem_ctx_create(0, &destroyed)); \
        shmem_ctx_destroy(destroyed); \
        if (me == 0) call; \
        shmem_long_wait_until(word, SHMEM_CMP_NE, stack); \
    }

MISUSE(stack_address, shmem_long_p(&stack, 1, 1))
MISUSE(peers_address, shmem_long_g(peer, 1))
MISUSE(to_a_constant, shmem_long_p((long *)&constant, 2, 1))
MISUSE(past_the_end, shmem_putmem(block, word, 1ul << 40, 1))
MISUSE(overflow, shmem_long_get(word, block, SIZE_MAX / 8 + 2, 1))
MISUSE(long_stride, shmem_long_iput(block, word, 1l << 40, 1, 2, 1))
MISUSE(null_source, shmem_long_put(block, NULL, 1, 1))
MISUSE(pe_too_high, shmem_long_put(block, word, 1, 2))
MISUSE(pe_negative, shmem_long_atomic_inc(block, -1))
MISUSE(misaligned, shmem_int_atomic_add((int *)((char *)word + 1), 1, 1))
MISUSE(bad_signal, shmem_long_put_signal(word, word, 1, (uint64_t *)&stack, 1, SHMEM_SIGNAL_SET, 1))
MISUSE(bad_signal_op, shmem_long_put_signal(word, word, 1, (uint64_t *)block, 1, 77, 1))
MISUSE(bad_comparison, shmem_long_test(word, 77, 0))
MISUSE(dead_context, shmem_ctx_long_p(destroyed, word, 1, 1))
MISUSE(bad_team, shmem_team_sync((shmem_team_t)&stack))
MISUSE(bad_free, shmem_free(word))
MISUSE(bad_root, shmem_long_broadcast(SHMEM_TEAM_WORLD, word, word, 1, 2))
MISUSE(bad_set, shmem_barrier(0, 0, 3, sync))
MISUSE(deadlock, shmem_barrier_all())
MISUSE(past_the_block, shmem_long_put(block, word, 2, 1))

static void before_init(void) { shmem_long_p(word, 1, 0); }

static void after_finalize(void) {
    start();
    shmem_finalize();
    shmem_long_p(word, 1, 0);
}

#define CASES(X) \
    X(stack_address) X(peers_address) X(to_a_constant) X(past_the_end) X(overflow) X(long_stride) \
    X(null_source) X(pe_too_high) X(pe_negative) X(misaligned) X(bad_signal) X(bad_signal_op) \
    X(bad_comparison) X(dead_context) X(bad_team) X(bad_free) X(bad_root) X(bad_set) \
    X(deadlock) X(past_the_block) X(before_init) X(after_finalize)
MAIN(CASES)
