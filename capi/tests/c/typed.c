/* Every typed family, through the C11 macros, on globals and on the heap. */
#include "check.h"
#include <complex.h>

#define MOST_PES 8
#define BITWISE_AMO(X) X(unsigned) X(unsigned long) X(unsigned long long) X(int32_t) X(int64_t)
#define AMO(X) BITWISE_AMO(X) X(long long)
#define BITWISE(X) BITWISE_AMO(X) X(unsigned char) X(unsigned short) X(int8_t) X(int16_t)
#define RMA(X) BITWISE(X) X(long long) X(char) X(float) X(double) X(long double)

static shmem_ctx_t ctx;
static const shmem_team_t world = SHMEM_TEAM_WORLD;

#define TRANSFERS(T) { \
    static T box[12]; \
    static uint64_t signal; \
    T out[6] = {me + 1, 2, 3, 4, 5, 6}, in[8] = {0}; \
    shmem_put(box, out, 2, right); \
    shmem_p(ctx, &box[2], 7, right); \
    shmem_iput(ctx, &box[3], out, 2, 3, 2, right); \
    shmem_ibput(&box[6], out, 3, 4, 2, 2, right); \
    shmem_ctx_pe_quiet(ctx, &right, 1); \
    shmem_fence(); \
    shmem_put_signal(&box[11], &out[2], 1, &signal, 5, SHMEM_SIGNAL_ADD, right); \
    CHECK(shmem_signal_wait_until(&signal, SHMEM_CMP_GT, 0) == 5); \
    T expected[] = {left + 1, 2, 7, left + 1, 0, 4, left + 1, 2, 0, 5, 6, 3}; \
    for (int i = 0; i < 12; i++) CHECK(box[i] == expected[i]); \
    shmem_barrier_all(); \
    CHECK(shmem_g((const T *)box, right) == (T)(me + 1)); \
    shmem_ibget(ctx, in, &box[6], 4, 3, 2, 2, right); \
    shmem_get_nbi(&in[7], &box[2], 1, right); \
    shmem_quiet(); \
    CHECK(in[0] == (T)(me + 1) && in[1] == 2 && in[2] == 0 && in[4] == 5 && in[5] == 6 && in[7] == 7); \
}

#define ARITHMETIC(T) { \
    T *word = shmem_calloc(2, sizeof(T)), old = 0; \
    shmem_atomic_add(word, 2, 0); \
    shmem_atomic_inc(ctx, word, 0); \
    shmem_ctx_quiet(ctx); \
    shmem_atomic_set(&word[1], (T)-2, right); \
    shmem_barrier_all(); \
    CHECK(shmem_atomic_fetch(word, 0) == (T)(3 * pes)); \
    CHECK(shmem_atomic_compare_swap(&word[1], 1, 9, right) == (T)-2); \
    CHECK(shmem_atomic_compare_swap(&word[1], (T)-2, 9, right) == (T)-2); \
    shmem_atomic_fetch_inc_nbi(&old, &word[1], right); \
    shmem_quiet(); \
    CHECK(old == 9 && shmem_atomic_fetch_add(&word[1], 5, right) == 10); \
    CHECK(shmem_fadd(&word[1], 1, right) == 15); /* deprecated, yet programs use it on every type */ \
    shmem_wait_until(&word[1], SHMEM_CMP_EQ, 16); \
    word[1] = (T)-1; \
    CHECK(shmem_test(&word[1], SHMEM_CMP_LT, 1) == ((T)-1 < 1)); \
    shmem_free(word); \
}

#define BITS(T) { \
    static T word = 12; \
    CHECK(shmem_atomic_fetch_and(&word, 6, right) == 12); \
    CHECK(shmem_atomic_fetch_or(&word, 5, right) == 4); \
    CHECK(shmem_atomic_fetch_xor(&word, 3, right) == 5); \
    CHECK(shmem_atomic_fetch(&word, right) == 6); \
}

#define SWAPS(T) { \
    static T word = -1.5; \
    CHECK(shmem_atomic_swap(&word, 0.25, right) == -1.5); \
    CHECK(shmem_fetch(&word, right) == 0.25); \
}

#define SUMS(T) { \
    static T mine, result; \
    mine = me + 1; \
    CHECK(!shmem_sum_inscan(world, &result, &mine, 1) && result == (T)((me + 1) * (me + 2) / 2)); \
    CHECK(!shmem_sum_exscan(world, &result, &mine, 1) && result == (T)(me * (me + 1) / 2)); \
    CHECK(!shmem_sum_reduce(world, &mine, &mine, 1) && mine == (T)(pes * (pes + 1) / 2)); \
    mine = 2; \
    CHECK(!shmem_prod_reduce(world, &result, &mine, 1) && result == (T)(1 << pes)); \
}

#define COLLECTIVES(T) { \
    static T from[3 * MOST_PES], to[3 * MOST_PES]; \
    SUMS(T) \
    from[0] = me ? 1 : (T)-1; \
    CHECK(!shmem_max_reduce(world, to, from, 1) && to[0] == ((T)-1 > 1 ? (T)-1 : 1)); \
    CHECK(!shmem_min_reduce(world, to, from, 1) && to[0] == ((T)-1 < 1 ? (T)-1 : 1)); \
    for (int i = 0; i < 3 * pes; i++) from[i] = 10 * me + i; \
    CHECK(!shmem_alltoalls(world, to, from, 2, 3, 1)); \
    for (int pe = 0; pe < pes; pe++) CHECK(to[2 * pe] == (T)(10 * pe + 3 * me) && to[2 * pe + 1] == 0); \
    CHECK(!shmem_broadcast(world, to, from, 2, 1) && to[0] == 10 && to[1] == 11); \
    CHECK(!shmem_fcollect(world, to, from, 2) && to[3] == 11); \
    CHECK(!shmem_collect(world, to, from, me + 1) && to[1] == 10); \
    CHECK(!shmem_alltoall(world, to, from, 1) && to[1] == (T)(10 + me)); \
}

#define BIT_REDUCTIONS(T) { \
    static T mine, result; \
    mine = 1 << me | 64; \
    CHECK(!shmem_and_reduce(world, &result, &mine, 1) && result == 64); \
    CHECK(!shmem_or_reduce(world, &result, &mine, 1) && result == (T)(63 + (1 << pes))); \
    CHECK(!shmem_xor_reduce(world, &result, &mine, 1) && result == (T)((1 << pes) - 1 + pes % 2 * 64)); \
}

static void all(void) {
    start();
    CHECK(shmem_ctx_create(SHMEM_CTX_PRIVATE, &ctx) == 0);
    RMA(TRANSFERS) AMO(ARITHMETIC) BITWISE_AMO(BITS) SWAPS(float) SWAPS(double)
    RMA(COLLECTIVES) SUMS(float complex) SUMS(double complex) BITWISE(BIT_REDUCTIONS)

    static double complex turn, product;
    turn = me < 2 ? I : 1;
    CHECK(!shmem_prod_reduce(world, &product, &turn, 1) && product == -1);
    static long double fine, total;
    fine = me ? 0x1p-60L : 1;
    CHECK(!shmem_sum_reduce(world, &total, &fine, 1) && total == 1 + (pes - 1) * 0x1p-60L);
    shmem_ctx_destroy(ctx);
    shmem_finalize();
}

#define CASES(X) X(all)
MAIN(CASES)
