/* The untyped calls: life cycle, heap, teams, contexts, active sets, waits and locks. */
#include "check.h"
#include <pthread.h>

static int initialized(void) {
    int answer = -1;
    shmem_query_initialized(&answer);
    return answer;
}

static void heap(void) {
    char *dirty = shmem_malloc(8000), *guard = shmem_malloc(8);
    memset(dirty, 1, 8000), memset(guard, 7, 8);
    shmem_free(dirty);
    char *zeros = shmem_calloc(1000, 8);
    for (int i = 0; i < 8000; i++) CHECK(zeros[i] == 0);
    CHECK(guard[0] == 7);
    zeros[7999] = 3;
    CHECK(!shmem_calloc(SIZE_MAX / 2, 4) && !shmem_malloc(SIZE_MAX - 9) && !shmem_malloc(1ul << 45));
    CHECK(!shmem_realloc(zeros, 1ul << 45));
    zeros = shmem_realloc(zeros, 1 << 22);
    CHECK(shmem_char_g(&zeros[7999], right) == 3);
    CHECK(!shmem_realloc(zeros, 0));
    if (me == 0) {
        CHECK(!shmem_malloc(0) && !shmem_calloc(0, 8) && !shmem_align(8, 0));
        shmem_free(NULL);
        shmem_putmem(NULL, NULL, 0, right);
        shmem_long_iget(NULL, NULL, 1, 1, 0, right);
    }
    char *aligned = shmem_align(1 << 20, 1);
    CHECK(aligned && (uintptr_t)aligned % (1 << 20) == 0);
    CHECK(shmem_addr_accessible(aligned, right) && shmem_addr_accessible(&me, right));
    CHECK(!shmem_addr_accessible(&aligned, right) && !shmem_addr_accessible(aligned, pes));
    CHECK(shmem_pe_accessible(right) && !shmem_pe_accessible(-1) && !shmem_pe_accessible(pes));
    CHECK(shmem_ptr(aligned, me) == aligned && !shmem_ptr(&aligned, me));
}

static void teams(void) {
    static int got, where;
    shmem_team_t reversed, none = SHMEM_TEAM_WORLD, team;
    shmem_team_config_t config = {3}, seen = {0};
    CHECK(!shmem_team_split_strided(SHMEM_TEAM_WORLD, pes - 1, -1, pes, &config, SHMEM_TEAM_NUM_CONTEXTS, &reversed));
    CHECK(shmem_team_my_pe(reversed) == pes - 1 - me && shmem_team_n_pes(reversed) == pes);
    CHECK(!shmem_team_get_config(reversed, SHMEM_TEAM_NUM_CONTEXTS, &seen) && seen.num_contexts == 3);
    CHECK(!shmem_team_get_config(reversed, 0, NULL));
    CHECK(shmem_team_translate_pe(reversed, 0, SHMEM_TEAM_WORLD) == pes - 1);
    CHECK(shmem_team_ptr(reversed, &where, pes - 1 - me) == &where);
    CHECK(shmem_team_ptr(reversed, &where, pes - 1 - right) == shmem_ptr(&where, right));
    for (int pe = 0; pe < shmem_team_n_pes(SHMEM_TEAM_SHARED); pe++) CHECK(shmem_team_ptr(SHMEM_TEAM_SHARED, &where, pe));

    shmem_ctx_t ctx;
    static uint64_t signal;
    shmem_ctx_session_config_t session = {100};
    CHECK(!shmem_team_create_ctx(reversed, 0, &ctx) && !shmem_ctx_get_team(ctx, &team) && team == reversed);
    shmem_ctx_session_start(ctx, SHMEM_CTX_SESSION_BATCH, &session, SHMEM_CTX_SESSION_TOTAL_OPS);
    shmem_ctx_int_p(ctx, &got, me, me);
    shmem_signal_set(ctx, &signal, 10, me);
    shmem_ctx_fence(ctx);
    shmem_signal_add(ctx, &signal, 1, me);
    shmem_ctx_session_stop(ctx);
    shmem_ctx_pe_quiet(ctx, &me, 1);
    shmem_pe_quiet(NULL, 0);
    shmem_sync(reversed);
    CHECK(got == pes - 1 - me && shmem_signal_fetch(&signal) == 11);
    shmem_team_destroy(reversed);

    CHECK(shmem_team_split_strided(SHMEM_TEAM_WORLD, 0, 1, pes + 1, NULL, 0, &none) && none == SHMEM_TEAM_INVALID);
    CHECK(shmem_team_split_strided(none, 0, 1, 1, NULL, 0, &team) && shmem_team_split_2d(none, 1, NULL, 0, &team, NULL, 0, &team));
    CHECK(shmem_team_my_pe(none) == -1 && shmem_team_n_pes(none) == -1 && !shmem_team_ptr(none, &where, 0));
    CHECK(shmem_team_create_ctx(none, 0, &ctx) && ctx == SHMEM_CTX_INVALID && shmem_ctx_get_team(ctx, &team));
    shmem_ctx_quiet(ctx), shmem_ctx_fence(ctx), shmem_ctx_session_start(ctx, 0, NULL, 0), shmem_ctx_destroy(ctx);
    shmem_team_destroy(none);

    shmem_team_t row, column;
    CHECK(!shmem_team_split_2d(SHMEM_TEAM_WORLD, 2, NULL, 0, &row, NULL, 0, &column));
    CHECK(shmem_team_my_pe(row) == me % 2 && shmem_team_my_pe(column) == me / 2);
}

static void active_sets(void) {
    static long sync[SHMEM_SYNC_SIZE], from[8], to[8], work[SHMEM_REDUCE_MIN_WRKDATA_SIZE];
    int evens = (pes + 1) / 2;
    from[0] = me + 1, to[0] = -1;
    if (me % 2 == 0) {
        shmem_broadcast64(to, from, 1, 0, 0, 1, evens, sync);
        CHECK(to[0] == (me ? 1 : -1));
        shmem_barrier(0, 1, evens, sync);
        shmem_long_sum_to_all(to, from, 1, 0, 1, evens, work, sync);
        CHECK(to[0] == evens * evens);
    }
    shmem_barrier_all();
    shmem_fcollect64(to, from, 1, 0, 0, pes, sync);
    CHECK(to[right] == right + 1);
    shmem_sync(0, 0, pes, sync);
}

static void waits(void) {
    static int words[3];
    int skip[3] = {0, 1, 0}, none[3] = {1, 1, 1};
    const int values[3] = {1, 2, 3};
    size_t found[3];
    CHECK(shmem_test_all(words, 3, none, SHMEM_CMP_EQ, 9) && shmem_int_test_all(NULL, 0, NULL, SHMEM_CMP_EQ, 9));
    CHECK(shmem_wait_until_any(words, 3, none, SHMEM_CMP_EQ, 9) == SIZE_MAX);
    CHECK(shmem_test_any(words, 3, NULL, SHMEM_CMP_NE, 0) == SIZE_MAX);
    shmem_sync_all();
    shmem_atomic_set(&words[2], 3, right);
    CHECK(shmem_wait_until_some_vector(words, 3, found, NULL, SHMEM_CMP_EQ, values) == 1 && found[0] == 2);
    CHECK(!shmem_test_all_vector(words, 3, skip, SHMEM_CMP_EQ, values));
    shmem_sync_all();
    shmem_atomic_set(&words[0], 1, right);
    shmem_wait_until_all_vector(words, 3, skip, SHMEM_CMP_EQ, values);
    CHECK(shmem_test_some(words, 3, found, skip, SHMEM_CMP_GE, 0) == 2);
}

static long lock, locked_count, thread_count;

static void *churn(void *unused) {
    for (int i = 0; i < 50; i++) {
        shmem_ctx_t ctx;
        CHECK(!shmem_ctx_create(0, &ctx));
        shmem_atomic_inc(ctx, &thread_count, 0);
        shmem_ctx_destroy(ctx);
    }
    return unused;
}

static void locks_and_threads(void) {
    pthread_t threads[2];
    for (size_t i = 0; i < COUNT(threads); i++) CHECK(!pthread_create(&threads[i], NULL, churn, NULL));
    for (int i = 0; i < 10; i++) {
        shmem_set_lock(&lock);
        shmem_p(&locked_count, shmem_g(&locked_count, 0) + 1, 0);
        shmem_clear_lock(&lock);
        shmem_barrier_all();
    }
    for (size_t i = 0; i < COUNT(threads); i++) pthread_join(threads[i], NULL);
    if (me == 0) CHECK(shmem_test_lock(&lock) == 0);
    shmem_barrier_all();
    if (me != 0) CHECK(shmem_test_lock(&lock) == 1);
    CHECK(shmem_g(&locked_count, 0) == 10 * pes && shmem_g(&thread_count, 0) == 100 * pes);
}

static void calls(void) {
    int level = -1, major, minor;
    char name[SHMEM_MAX_NAME_LEN];
    CHECK(!initialized());
    CHECK(!shmem_init_thread(SHMEM_THREAD_MULTIPLE, &level) && level == SHMEM_THREAD_MULTIPLE);
    start();
    shmem_info_get_version(&major, &minor), shmem_info_get_name(name);
    CHECK(major == 1 && minor == 6 && !strcmp(name, SHMEM_VENDOR_STRING));
    shmem_finalize();
    CHECK(initialized());
    heap(), teams(), active_sets(), waits(), locks_and_threads();
    shmem_finalize();
    CHECK(!initialized());

    start();
    CHECK(shmem_g(&me, right) == right);
    heap();
    shmem_finalize();
}

static void never_finalized(void) {
    static int word;
    start_pes(0), start_pes(0);
    locate();
    CHECK(_my_pe() == me && _num_pes() == pes);
    /* The others are in their exit handlers by now, and must still answer. */
    for (int i = 0; me == 0 && i < 1000; i++) CHECK(shmem_int_finc(&word, right) == i);
}

static void limited_to_a_mebibyte(void) {
    start();
    CHECK(!shmem_malloc((1 << 20) + 1) && shmem_malloc(1 << 20));
    shmem_finalize();
}

static void exit_with(int status) {
    start();
    if (me == pes - 1) {
        printf("not yet flushed");
        shmem_global_exit(status);
    }
    shmem_barrier_all();
    CHECK(!"the barrier ends");
}

static void exit_0(void) { exit_with(0); }
static void exit_7(void) { exit_with(7); }

#define CASES(X) X(calls) X(never_finalized) X(limited_to_a_mebibyte) X(exit_0) X(exit_7)
MAIN(CASES)
