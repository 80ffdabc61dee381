/* Threads in collectives at once, the limits on teams and contexts, and handles that are stale. */
#include "check.h"
#include <pthread.h>
#include <shmemx.h>

enum { THREADS = 3, MOST_PES = 4 };

/* The first two threads have an active set each, and the last has a team. */
static struct lane {
    long sync[2][SHMEM_SYNC_SIZE], work[SHMEM_REDUCE_MIN_WRKDATA_SIZE], from[2 * MOST_PES], to[2 * MOST_PES];
    int calls;
    shmem_team_t team;
} lanes[THREADS];

static shmem_team_t split(int first, int stride, int size) {
    shmem_team_t team;
    CHECK(!shmem_team_split_strided(SHMEM_TEAM_WORLD, first, stride, size, NULL, 0, &team));
    return team;
}

static long value(const struct lane *lane, int pe, int index) { return (lane - lanes + 1) * 1000 + pe * 10 + index; }

/* Each collective over the `size` PEs from `first`, with a barrier after it. */
static void every_collective(struct lane *lane, int first, int size) {
    long *to = lane->to, *from = lane->from, sum = 0;
    int rank = me - first;
    shmem_team_t team = lane->team;
#define SET first, 0, size
#define SYNC lane->sync[lane->calls++ % 2]
#define STEP(by_team, by_set, each) \
    memset(to, 0, sizeof lane->to); \
    if (team) CHECK(!by_team); else by_set; \
    for (int i = 0; i < size; i++) CHECK(each); \
    if (team) shmem_team_sync(team); else shmem_barrier(SET, SYNC);
    for (int i = 0; i < 2 * size; i++) from[i] = value(lane, me, i);
    for (int i = 0; i < size; i++) sum += value(lane, first + i, 0);
    STEP(shmem_team_sync(team), shmem_sync(SET, SYNC), !to[i])
    STEP(shmem_long_sum_reduce(team, to, from, 1), shmem_long_sum_to_all(to, from, 1, SET, lane->work, SYNC), *to == sum)
    STEP(shmem_long_broadcast(team, to, from, 1, 0), shmem_broadcast64(to, from, 1, 0, SET, SYNC),
         !rank || *to == value(lane, first, 0))
    STEP(shmem_long_collect(team, to, from, 1), shmem_collect64(to, from, 1, SET, SYNC), to[i] == value(lane, first + i, 0))
    STEP(shmem_long_fcollect(team, to, from, 1), shmem_fcollect64(to, from, 1, SET, SYNC), to[i] == value(lane, first + i, 0))
    STEP(shmem_long_alltoall(team, to, from, 1), shmem_alltoall64(to, from, 1, SET, SYNC),
         to[i] == value(lane, first + i, rank))
    STEP(shmem_long_alltoalls(team, to, from, 2, 2, 1), shmem_alltoalls64(to, from, 2, 2, 1, SET, SYNC),
         to[2 * i] == value(lane, first + i, 2 * rank))
    if (team) {
        CHECK(!shmem_long_sum_inscan(team, to, from, 1) && !shmem_long_sum_exscan(team, to + 1, from, 1));
        CHECK(to[0] - to[1] == *from && (rank < size - 1 || to[0] == sum));
    }
}

static void *all_then_some(void *argument) {
    struct lane *lane = argument;
    for (int round = 0; round < 5; round++) every_collective(lane, 0, pes);
    for (int round = 0; round < 5 && me > 0 && !lane->team; round++) every_collective(lane, 1, pes - 1);
    return NULL;
}

/* Meanwhile the main thread is in the world's collectives. */
static void threads(void) {
    pthread_t running[THREADS];
    start();
    CHECK(pes <= MOST_PES);
    lanes[THREADS - 1].team = split(0, 1, pes);
    for (int i = 0; i < THREADS; i++) CHECK(!pthread_create(&running[i], NULL, all_then_some, &lanes[(i + me) % THREADS]));
    for (int round = 0; round < 10; round++) shmem_free(shmem_malloc(8)), shmem_team_destroy(split(0, 1, pes));
    for (int i = 0; i < THREADS; i++) pthread_join(running[i], NULL);
    for (int i = 0; i < SHMEM_SYNC_SIZE; i++) CHECK(lanes[0].sync[0][i] == SHMEM_SYNC_VALUE);
    shmem_finalize();
}

static void *meet(void *sync) {
    shmem_barrier(0, 0, pes, sync);
    return NULL;
}

static void one_psync(void) {
    pthread_t other;
    start();
    if (me == 0) CHECK(!pthread_create(&other, NULL, meet, lanes->sync)), meet(lanes->sync);
    shmem_finalize();
}

static void limits(void) {
    shmem_team_t team, last = SHMEM_TEAM_INVALID;
    shmem_ctx_t ctx, newest = SHMEM_CTX_INVALID;
    int teams = 0, contexts = 0;
    start();
    while (!shmem_team_split_strided(SHMEM_TEAM_WORLD, 0, 1, pes, NULL, 0, &team)) teams++, last = team;
    CHECK(teams == 4064 && team == SHMEM_TEAM_INVALID && !shmem_team_sync(last));
    /* There is room for the rows but not for the columns, and the rows' slot comes back. */
    shmem_team_destroy(last);
    CHECK(shmem_team_split_2d(SHMEM_TEAM_WORLD, 1, NULL, 0, &team, NULL, 0, &last));
    CHECK(!shmem_team_sync(split(0, 1, pes)));
    /* The default context is one of the 3967. */
    while (!shmem_ctx_create(0, &ctx)) contexts++, newest = ctx;
    CHECK(contexts == 3966 && ctx == SHMEM_CTX_INVALID && shmem_ctx_int_g(newest, &me, right) == right);
    shmem_ctx_destroy(newest);
    CHECK(!shmem_ctx_create(0, &ctx));
    shmem_finalize();
}

static void old_team(void) {
    start();
    shmem_team_t old = split(0, 1, pes);
    shmem_team_destroy(old);
    split(pes - 1, -1, pes);
    shmem_team_sync(old);
    shmem_finalize();
}

static void team_of_an_earlier_job(void) {
    start();
    shmem_team_t old = split(0, 1, pes);
    shmem_finalize();
    start();
    split(pes - 1, -1, pes);
    shmem_team_sync(old);
    shmem_finalize();
}

static void context_of_an_old_team(void) {
    shmem_ctx_t old, new;
    start();
    shmem_team_t team = split(0, 1, pes);
    CHECK(!shmem_team_create_ctx(team, 0, &old));
    shmem_team_destroy(team);
    CHECK(!shmem_team_create_ctx(split(pes - 1, -1, pes), 0, &new));
    shmem_ctx_long_p(old, lanes->to, 1, 0);
    shmem_finalize();
}

static void use_after(int newer) {
    shmem_ctx_t old, new;
    start();
    CHECK(!shmem_ctx_create(0, &old));
    shmem_ctx_destroy(old);
    while (newer--) CHECK(!shmem_ctx_create(0, &new));
    shmem_ctx_long_p(old, lanes->to, 1, 0);
    shmem_finalize();
}

static void old_context(void) { use_after(253); }
static void very_old_context(void) { use_after(1000); }

static void destroyed_on_one_pe(void) {
    start();
    shmem_team_t team = split(0, 1, pes);
    if (me == 0) shmem_team_destroy(team); else shmem_team_sync(team);
    shmem_finalize();
}

/* As bfloat16, 256 and two ones make 258 only if they are rounded once. As halves, 2048 does the same. */
static void wide_sum(void) {
    static uint16_t values[2], sums[2];
    static double real;
    start();
    values[0] = me ? 0x3f80 : 0x4380, values[1] = me ? 0x3c00 : 0x6800, real = me;
    CHECK(!shmemx_wide_sum_reduce(SHMEM_TEAM_WORLD, sums, values, 1, SHMEMX_BFLOAT16));
    CHECK(!shmemx_wide_sum_reduce(SHMEM_TEAM_WORLD, sums + 1, values + 1, 1, SHMEMX_HALF));
    CHECK(!shmemx_wide_sum_reduce(SHMEM_TEAM_WORLD, &real, &real, 1, SHMEMX_DOUBLE));
    CHECK(pes == 3 && sums[0] == 0x4381 && sums[1] == 0x6801 && real == 3);
    CHECK(shmemx_wide_sum_reduce(SHMEM_TEAM_INVALID, sums, values, 1, SHMEMX_HALF));
    shmem_finalize();
}

static void wide_sum_of_integers(void) {
    start();
    shmemx_wide_sum_reduce(SHMEM_TEAM_WORLD, lanes->to, lanes->from, 1, SHMEMX_INT64);
    shmem_finalize();
}

#define CASES(X) \
    X(threads) X(one_psync) X(limits) X(old_team) X(team_of_an_earlier_job) X(context_of_an_old_team) \
    X(old_context) X(very_old_context) X(destroyed_on_one_pe) X(wide_sum) X(wide_sum_of_integers)
MAIN(CASES)
