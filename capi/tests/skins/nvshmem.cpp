// Every family of <nvshmem.h> and <nvshmemx.h>, at three PEs.
#include <nvshmem.h>
#include <nvshmemx.h>

#define API(name) nvshmem_##name
#define CONSTANT(name) NVSHMEM_##name
// A barrier completes every queue pair by itself.
struct Extra {
    __host__ __device__ void complete() const {}
};
#include "families.hpp"

#include "buffers.hpp"

#define PLAIN(name, ...) nvshmem_##name(__VA_ARGS__)
#define X(name, ...) nvshmemx_##name(__VA_ARGS__)
#define WARP(name, ...) nvshmemx_##name##_warp(__VA_ARGS__)
#define BLOCK(name, ...) nvshmemx_##name##_block(__VA_ARGS__)
#define STREAM(name, ...) nvshmemx_##name##_on_stream(__VA_ARGS__, t.stream)
#define QP(name, ...) nvshmemx_qp_##name(__VA_ARGS__, qps[1])
#define QP_WARP(name, ...) nvshmemx_qp_##name##_warp(__VA_ARGS__, qps[0])
#define QP_BLOCK(name, ...) nvshmemx_qp_##name##_block(__VA_ARGS__, NVSHMEMX_QP_DEFAULT)

#define STRIDED(F, NAMED, T, type) \
    CHECKED(T, NAMED(F, type, iput, , dest, source, 2, 3, N, t.to), 2 * N, i % 2 ? OLD : value(t.left, i / 2 * 3)); \
    CHECKED(T, NAMED(F, type, iget, , dest, source, 2, 3, N, t.to), 2 * N, i % 2 ? OLD : value(t.right, i / 2 * 3));

#define SIGNAL_OPS(F) \
    SIGNALLED(int, F(signal_op, word, 7, NVSHMEM_SIGNAL_SET, t.to), 0, 0, 7); \
    SIGNALLED(int, F(signal_op, word, 7, NVSHMEM_SIGNAL_ADD, t.to), 0, 0, 8);

// What the host, streams, and each scope in kernels have alike.
#define EVERYWHERE(F) \
    TRANSFERS(F, TYPED, Half, half) TRANSFERS(F, UNTYPED, uint32_t, 32) STRIDED(F, TYPED, int16_t, int16) \
    BROADCAST(F, TYPED, int16_t, int16) FCOLLECT(F, UNTYPED, char, mem) ALLTOALL(F, TYPED, int16_t, int16) \
    REDUCTIONS(F, int16_t, int16, reduce, 0) REDUCTIONS(F, int16_t, int16, reducescatter, reversed(t.me) * N) \
    REDUCTION(F, Bfloat, bfloat16, sum, reduce, 0, a + b + c) \
    MEETS(nvshmem_quiet(), F(barrier, team)); \
    MEETS(nvshmem_quiet(), F(team_sync, team));

ANYWHERE void on_host_and_thread(Test t, nvshmem_team_t team) {
    assert(nvshmem_team_my_pe(team) == reversed(t.me) && nvshmem_team_n_pes(team) == PES);
    assert(nvshmem_team_my_pe(NVSHMEM_TEAM_INVALID) == -1 && nvshmem_team_n_pes(NVSHMEM_TEAM_INVALID) == -1);
    assert(nvshmem_team_translate_pe(team, 0, NVSHMEM_TEAM_WORLD) == PES - 1);
    assert(nvshmem_team_n_pes(NVSHMEMX_TEAM_NODE) * nvshmem_team_n_pes(NVSHMEMX_TEAM_SAME_MYPE_NODE) == PES);
    assert(nvshmem_ptr(t.heap, t.me) == t.heap && !nvshmemx_mc_ptr(team, t.heap));
    assert(!nvshmem_ptr(&t, t.me) && !nvshmem_ptr(t.heap, PES));
    EVERYWHERE(PLAIN) STRIDED(PLAIN, UNTYPED, uint64_t, 64)
    CHECKED(uint64_t, nvshmem_put128(dest, source, N, t.to), 2 * N, value(t.left, i));
    REDUCTION(PLAIN, Half, half, prod, reduce, 0, a * b * c)
    ELEMENTS(PLAIN, Bfloat, bfloat16) ELEMENTS(PLAIN, double, double)
    ATOMICS(PLAIN, int64_t, int64) EXCHANGES(PLAIN, float, float)
    UPDATE(X, float, float, add, OLD + 3, 3, t.to) UPDATE(X, double, double, add, OLD + 3, 3, t.to)
    SIGNAL_OPS(X)
    GIVES(int, nvshmem_signal_fetch(word), 1, 0, 0);
    MEETS(nvshmem_fence(), nvshmem_barrier_all());
    MEETS((nvshmemx_flush(), nvshmem_quiet()), nvshmem_sync_all());
}

// A put on a queue pair, and then `complete` and a sync, which completes nothing.
#define COMPLETES(complete) CHECKED(int, ({ \
    if (rank() == 0) QP(int_p, dest, 20 + t.me, t.to); \
    complete; \
    if (rank() == 0) nvshmem_sync_all(), assert(nvshmem_int_g(dest, t.me) == 20 + t.left); \
}), 1, 20 + t.left);

// Two puts to one word on a queue pair, with `order` between them.
#define ORDERS(order) CHECKED(int, ({ \
    if (rank() == 0) QP(int_p, dest, 1, t.to); \
    order; \
    if (rank() == 0) QP(int_p, dest, 2, t.to); \
}), 1, 2);

#define IN_A_GROUP(F, ON_QP, suffix) \
    EVERYWHERE(F) SIGNALS(F, UNTYPED, char, mem) TRANSFERS(ON_QP, TYPED, Half, half) SIGNALS(ON_QP, TYPED, Half, half) \
    MEETS((void)0, nvshmemx_barrier_all##suffix()); \
    MEETS(nvshmem_quiet(), nvshmemx_sync_all##suffix()); \
    COMPLETES((nvshmemx_flush##suffix(), nvshmemx_quiet##suffix())) \
    COMPLETES(nvshmemx_qp_quiet##suffix(NVSHMEMX_PE_ALL, qps, 2)) \
    ORDERS(nvshmemx_fence##suffix()) \
    ORDERS(nvshmemx_qp_fence##suffix(t.to, qps + 1, 1))

// Two digits: what a test gives on three words that are OLD, and its vector form if the first differs.
#define TESTS(name, ...) ({ \
    [[maybe_unused]] int values[] = {0, OLD, OLD}, skip[] = {1, 1, 0}; \
    [[maybe_unused]] size_t found[3]; \
    nvshmem_int_##name(dest, 3, __VA_ARGS__, NVSHMEM_CMP_EQ, OLD) * 10 + \
        nvshmem_int_##name##_vector(dest, 3, __VA_ARGS__, NVSHMEM_CMP_EQ, values); \
})

__global__ __launch_bounds__(128) void in_kernels(Job *job) {
    Test t = test_on(job);
    nvshmem_team_t team = job->team;
    nvshmemx_qp_handle_t *qps = job->numbers;
    on_host_and_thread(t, team);
    if (rank() == 0) {
        // A PE's own memory need not be symmetric.
        int *own_words = (int *)malloc(3 * sizeof(int));
        nvshmem_int_p(own_words, 5, t.me), nvshmemx_qp_int_put(own_words + 1, own_words, 2, t.me, qps[0]);
        nvshmem_int_wait_until(own_words + 1, NVSHMEM_CMP_EQ, 5);
        assert(own_words[0] == 5 && nvshmem_int_atomic_fetch_add(own_words + 1, 1, t.me) == 5 && own_words[1] == 6);
        free(own_words);
    }
    SIGNALS(PLAIN, TYPED, Half, half) WAITS(PLAIN, int, int)
    GIVES(int, TESTS(test_all, nullptr), 10, 0, 0);
    GIVES(int, TESTS(test_any, skip), 22, 0, 0);
    GIVES(int, TESTS(test_some, found, nullptr), 32, 0, 0);
    SIGNALLED(int, (X(signal_op, word, 7, NVSHMEM_SIGNAL_ADD, t.to),
                    assert(nvshmem_signal_wait_until(word, NVSHMEM_CMP_NE, 1) == 8)), 0, 0, 8);
    CHECKED(Half, X(half_atomic_add, dest + 1, Half(3.f), t.to), 2, OLD + 3 * i);
    GIVES(Half, X(half_atomic_fetch_add, dest, Half(3.f), t.to), OLD, 1, OLD + 3);
    nvshmemx_region_handle_t region = 0;
    assert(!nvshmemx_region_start_block(&region, nullptr) && !nvshmemx_region_stop_block(region));
    TRANSFERS(QP, TYPED, Half, half) SIGNALS(QP, TYPED, Half, half) ELEMENTS(QP, int, int) SIGNAL_OPS(QP)
    COMPLETES(nvshmem_quiet())
    COMPLETES(nvshmemx_qp_quiet(t.to, qps + 1, 1))
    COMPLETES(nvshmemx_qp_quiet(NVSHMEMX_PE_ALL, nullptr, NVSHMEMX_QP_ALL))
    ORDERS(nvshmemx_qp_fence(t.to, qps, 2))
    t.callers = warpSize;
    IN_A_GROUP(WARP, QP_WARP, _warp)
    t.callers = blockDim.x;
    IN_A_GROUP(BLOCK, QP_BLOCK, _block)
    CHECKED(double, BLOCK(double2_maxloc_reduce, team, (double2 *)dest, (double2 *)source, 2), 4, value(PES - 1, i));
}

// Each PE sends a word, waits by `wait` for its neighbour's, and copies that.
#define HOLDS_BACK(wait) CHECKED(uint64_t, (STREAM(uint64_p, dest, 9, t.to), wait, STREAM(uint64_get, dest + 1, dest, 1, t.me)), 2, 9)

static void on_streams(Test t, nvshmem_team_t team) {
    assert(!cudaStreamCreate(&t.stream));
    EVERYWHERE(STREAM) SIGNALS(STREAM, TYPED, float, float) ELEMENTS(STREAM, Half, half) SIGNAL_OPS(STREAM)
    uint64_t *nine = (uint64_t *)nvshmem_malloc(8);
    nvshmem_uint64_p(nine, 9, t.me);
    HOLDS_BACK(STREAM(signal_wait_until, dest, NVSHMEM_CMP_EQ, 9));
    HOLDS_BACK(STREAM(uint64_wait_until, dest, NVSHMEM_CMP_GT, OLD));
    HOLDS_BACK(STREAM(uint64_wait_until_all, dest, 1, nullptr, NVSHMEM_CMP_GE, 9));
    HOLDS_BACK(STREAM(uint64_wait_until_all_vector, dest, 1, nullptr, NVSHMEM_CMP_EQ, nine));
    nvshmem_free(nine);
    CHECKED(int, (STREAM(int_put_nbi, dest, source, 1, t.to), nvshmemx_flush_on_stream(t.stream),
                  nvshmemx_quiet_on_stream(t.stream)), 1, value(t.left, 0));
    MEETS(nvshmem_quiet(), nvshmemx_barrier_all_on_stream(t.stream));
    MEETS(nvshmem_quiet(), nvshmemx_sync_all_on_stream(t.stream));
}

// The world in reverse, made from an id.
static nvshmem_team_t join_team(Job *job, int me) {
    nvshmem_team_config_t config = NVSHMEM_TEAM_CONFIG_INITIALIZER;
    assert(!nvshmemx_team_get_uniqueid(&config.uniqueid));
    nvshmem_uint64_p(&job->signal, config.uniqueid, me);
    nvshmem_barrier_all();
    config.uniqueid = nvshmem_uint64_g(&job->signal, 0);
    nvshmem_team_t team;
    assert(!nvshmemx_team_init(&team, &config, NVSHMEM_TEAM_CONFIG_MASK_UNIQUEID, PES, reversed(me)));
    return team;
}

static void teams_and_memory(int me) {
    nvshmem_team_t even, row, column;
    nvshmem_team_config_t asked = NVSHMEM_TEAM_CONFIG_INITIALIZER, got = asked;
    asked.num_contexts = 5;
    assert(!nvshmem_team_split_strided(NVSHMEM_TEAM_WORLD, 0, 2, 2, &asked, NVSHMEM_TEAM_CONFIG_MASK_NUM_CONTEXTS, &even));
    nvshmem_team_get_config(even, &got);
    assert(me % 2 ? even == NVSHMEM_TEAM_INVALID : nvshmem_team_my_pe(even) == me / 2 && got.num_contexts == 5);
    assert(!nvshmem_team_split_2d(NVSHMEM_TEAM_WORLD, 2, nullptr, 0, &row, nullptr, 0, &column));
    assert(nvshmem_team_my_pe(row) == me % 2 && nvshmem_team_my_pe(column) == me / 2);
    nvshmem_team_destroy(even), nvshmem_team_destroy(row), nvshmem_team_destroy(column);
    assert(nvshmem_team_n_pes(row) == -1);

    assert(size_t(nvshmem_align(1 << 16, 1)) % (1 << 16) == 0);
    void *own = aligned_alloc(4096, 4096);
    assert(!nvshmemx_buffer_register(own, 4096) && !nvshmemx_buffer_unregister(own) && nvshmemx_buffer_unregister(own));
    assert(!nvshmemx_buffer_register(own, 4096));
    nvshmemx_buffer_unregister_all();
    assert(nvshmemx_buffer_unregister(own));
}

__global__ void counts_blocks(Job *job) { nvshmem_uint64_atomic_inc(&job->signal, nvshmem_my_pe()); }
__global__ void names_no_pe(Job *job) { nvshmemx_putmem_nbi_warp(job->dest, job->source, 8, PES); }
__global__ void exits(Job *) { nvshmem_global_exit(7); }

static void launches_together(Job *job, int me) {
    void *args[] = {&job};
    int blocks = 0;
    nvshmem_uint64_p(&job->signal, 0, me), nvshmem_quiet();
    assert(!nvshmemx_collective_launch_query_gridsize((const void *)counts_blocks, 1, args, 0, &blocks) && blocks > 0);
    assert(!nvshmemx_collective_launch((const void *)counts_blocks, 2, 1, args, 0, nullptr) && !cudaStreamSynchronize(nullptr));
    assert(nvshmem_uint64_g(&job->signal, me) == 2);
#ifdef CUDART_VERSION
    nvshmemx_collective_launch_attr_t attr = {{3, 1}};
    assert(!nvshmemx_collective_launch_attr(&attr, (const void *)counts_blocks, args) && !cudaStreamSynchronize(nullptr));
    assert(nvshmem_uint64_g(&job->signal, me) == 5);
#endif
}

int main(int, char **argv) {
    auto is = [&](const char *name) { return !strcmp(argv[1], name); };
    assert(nvshmemx_init_status() == NVSHMEM_STATUS_NOT_INITIALIZED && nvshmem_n_pes() == 0);
    nvshmemx_init_attr_t attr = NVSHMEMX_INIT_ATTR_INITIALIZER;
    if (is("by_id")) {
        int rank = shmemx_launch_rank();
        auto id = share_id<nvshmemx_uniqueid_t>(argv[2], rank, nvshmemx_get_uniqueid);
        assert(!nvshmemx_set_attr_uniqueid_args(reversed(rank), PES, &id, &attr));
        attr.args.cuda_device_id = 0;
        assert(!nvshmemx_init_attr(NVSHMEMX_INIT_WITH_UNIQUEID, &attr) && nvshmem_my_pe() == reversed(rank));
        assert(nvshmemx_init_status() == NVSHMEM_STATUS_FULL_MPG);
    } else {
        nvshmem_init();
        assert(nvshmemx_init_status() == NVSHMEM_STATUS_IS_BOOTSTRAPPED);
        choose_gpu(nvshmem_team_my_pe(NVSHMEMX_TEAM_NODE));
    }
    int me = nvshmem_my_pe(), level = 0;
    Job *job = (Job *)nvshmem_calloc(1, sizeof(Job));
    assert(nvshmemx_init_status() == (shmemx_gpu_users() > 1 ? NVSHMEM_STATUS_FULL_MPG : NVSHMEM_STATUS_IS_INITIALIZED));
#ifdef OXSHMEM_EMULATED
    unsigned flags = 0, sync_memops = 0x80;
    assert(!mock_driver("cuCtxGetFlags", &flags) && flags & sync_memops);
#endif

    if (is("all")) {
        assert(!nvshmem_init_thread(NVSHMEM_THREAD_SERIALIZED, &level) && !nvshmemx_hostlib_init_attr(0, nullptr));
        assert(level == NVSHMEM_THREAD_SERIALIZED);
        nvshmemx_hostlib_finalize(), nvshmem_finalize(), nvshmem_query_thread(&level);
        assert(level == NVSHMEM_THREAD_MULTIPLE);
        nvshmem_team_t team = join_team(job, me);
        nvshmemx_qp_handle_t *qps;
        assert(!nvshmemx_qp_create(2, &qps) && qps[1] - qps[0] == PES);
        nvshmem_int_p(&job->team, team, me), nvshmem_int_put(job->numbers, qps, 2, me);
        free(qps);
        on_host_and_thread(test_on(job), team), on_streams(test_on(job), team), teams_and_memory(me);
        auto add = [](void *buffer, size_t bytes, void *wish) {
            return wish ? nvshmemx_buffer_register_symmetric_at_preferred_address(buffer, bytes, wish, 0)
                        : nvshmemx_buffer_register_symmetric(buffer, bytes, 0);
        };
        buffers_become_symmetric(test_on(job), add,
                                 [](void *at, size_t bytes) { return nvshmemx_buffer_unregister_symmetric(at, bytes); });
        launch(in_kernels, job), launches_together(job, me);
    }
    if (is("large")) assert(nvshmem_malloc(8 << 20));
    if (is("no_pe_on_host")) nvshmem_float_p((float *)job, 1, PES);
    if (is("no_pe_in_kernel")) launch(names_no_pe, job);
    if (is("exit") && me == 0) launch(exits, job);
    if (is("no_module"))
        return nvshmemx_cumodule_init(nullptr) + nvshmemx_cumodule_finalize(nullptr) + nvshmemx_culibrary_init(nullptr) +
               nvshmemx_culibrary_finalize(nullptr);
    nvshmem_finalize();
    assert(nvshmemx_init_status() == NVSHMEM_STATUS_IS_BOOTSTRAPPED);
    puts("passed");
}
