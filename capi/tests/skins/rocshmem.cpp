// Every family of <rocshmem/rocshmem.hpp>, at three PEs.
#include <rocshmem/rocshmem.hpp>

using namespace rocshmem;

#define API(name) rocshmem_##name
#define CONSTANT(name) ROCSHMEM_##name
struct Extra {
    rocshmem_ctx_t ctx = ROCSHMEM_CTX_DEFAULT;
    __host__ __device__ void complete() const { rocshmem_ctx_quiet(ctx); }
};
#include "families.hpp"

#include "buffers.hpp"

#define PLAIN(name, ...) rocshmem_##name(__VA_ARGS__)
#define WAVE(name, ...) rocshmem_##name##_wave(__VA_ARGS__)
#define WG(name, ...) rocshmem_##name##_wg(__VA_ARGS__)
#define STREAM(name, ...) rocshmem_##name##_on_stream(__VA_ARGS__, t.stream)
#define CTX(name, ...) rocshmem_ctx_##name(t.extra.ctx, __VA_ARGS__)
#define CTX_WAVE(name, ...) rocshmem_ctx_##name##_wave(t.extra.ctx, __VA_ARGS__)
#define CTX_WG(name, ...) rocshmem_ctx_##name##_wg(t.extra.ctx, __VA_ARGS__)
#define CTX_STREAM(name, ...) rocshmem_ctx_##name##_on_stream(t.extra.ctx, __VA_ARGS__, t.stream)

#define FOLDS(F) REDUCTIONS(F, short, short, reduce, 0) REDUCTIONS(F, short, short, reduce_scatter, reversed(t.me) * N)

ANYWHERE void on_host_and_thread(Test t, rocshmem_team_t team) {
    assert(rocshmem_team_my_pe(team) == reversed(t.me) && rocshmem_team_n_pes(team) == PES);
    assert(rocshmem_team_my_pe(ROCSHMEM_TEAM_INVALID) == -1 && rocshmem_team_n_pes(ROCSHMEM_TEAM_INVALID) == -1);
    assert(rocshmem_team_translate_pe(team, 0, rocshmem::ROCSHMEM_TEAM_WORLD) == PES - 1);
    assert(rocshmem_team_n_pes(ROCSHMEM_TEAM_SHARED) > 0 && rocshmem_ptr(t.heap, t.me) == t.heap);
    TRANSFERS(PLAIN, TYPED, double, double) TRANSFERS(PLAIN, UNTYPED, char, mem)
    ELEMENTS(PLAIN, Bfloat, bfloat16) ELEMENTS(PLAIN, int8_t, schar)
    ATOMICS(PLAIN, int32_t, int32) EXCHANGES(PLAIN, double, double)
    WAITS(PLAIN, long, long)
    MEETS(rocshmem_fence(), rocshmem_barrier_all());
    MEETS(rocshmem_quiet(), rocshmem_sync_all());
}

ANYWHERE void on_a_context(Test t) {
    TRANSFERS(CTX, TYPED, short, short) ELEMENTS(CTX, long, long) ATOMICS(CTX, int64_t, int64)
    MEETS(rocshmem_ctx_fence(t.extra.ctx), rocshmem_barrier_all());
}

template <class T> struct Matrix {
    using element_type = T;
    static constexpr int ndim = 2;
    T *first;
    int strides[2];
    __device__ T *data_handle() const { return first; }
    __device__ int stride(int axis) const { return strides[axis]; }
};
__device__ Matrix<int> rows(int *first) { return {first, {3, 1}}; }
struct Point {
    int at[2];
    __device__ int get(int axis) const { return at[axis]; }
};

// The tile is the last two columns of a matrix of two rows and three columns. A put transposes it.
#define IN_TILE(i) (i % 3 > 0)
#define TILE_REDUCTION(F, op, expected) CHECKED(int, F(tile_##op##_reduce, team, rows(dest), rows(source), start, end, 0, 0), 6, \
                                                t.me == reversed(0) && IN_TILE(i) ? FOLDED(i, expected) : OLD);
#define TILES(F) { \
    const Point start{{0, 1}}, end{{2, 3}}; \
    CHECKED(int, F(tile_put, Matrix<int>{dest, {1, 2}}, rows(source), start, end, t.to, 0), 6, \
            i < 2 ? OLD : value(t.left, i % 2 * 3 + i / 2)); \
    CHECKED(int, F(tile_get, rows(dest), rows(source), start, end, t.to, 0), 6, IN_TILE(i) ? value(t.right, i) : OLD); \
    CHECKED(int, F(tile_broadcast, team, rows(dest), rows(source), start, end, 0, 0), 6, \
            t.me != reversed(0) && IN_TILE(i) ? value(reversed(0), i) : OLD); \
    CHECKED(int, F(tile_allgather, team, rows(dest), rows(source), start, end, 0), 6 * PES, \
            IN_TILE(i) ? value(reversed(i / 6), i % 6) : OLD); \
    TILE_REDUCTION(F, sum, a + b + c) TILE_REDUCTION(F, min, LEAST) TILE_REDUCTION(F, max, MOST) \
}

#define SIGNAL_OPS(F) \
    SIGNALLED(int, F(signal_set, word, 7, t.to), 0, 0, 7); \
    SIGNALLED(int, F(signal_add, word, 7, t.to), 0, 0, 8);

#define COLLECTIVES(F) BROADCAST(F, TYPED, int, int) FCOLLECT(F, UNTYPED, char, mem) ALLTOALL(F, TYPED, int, int) FOLDS(F)

// The names of rocSHMEM 2.
#define INFIX(F, type, verb, rest, ...) F(type##_wg_##verb, __VA_ARGS__)
#define OLD_COLLECTIVES(F) \
    CHECKED(int, F(int_wg_broadcast, team, dest, source, N, 0), t.me == reversed(0) ? 0 : N, value(reversed(0), i)); \
    FCOLLECT(F, INFIX, int, int) ALLTOALL(F, INFIX, int, int) REDUCTIONS(F, short, short, wg_reduce, 0) \
    MEETS(rocshmem_quiet(), F(wg_team_sync, team));

#define IN_A_GROUP(F, suffix) \
    TRANSFERS(F, TYPED, int, int) SIGNALS(F, TYPED, int, int) COLLECTIVES(F) TILES(F) \
    GIVES(int, F(signal_fetch, word), 1, 0, 0); \
    MEETS(rocshmem_fence(t.right), rocshmem_barrier_all##suffix()); \
    MEETS(rocshmem_threadfence_system(), rocshmem_barrier##suffix()); \
    MEETS(rocshmem_pe_quiet(&t.right, 1), rocshmem_sync_all##suffix());

__global__ __launch_bounds__(128) void on_the_default_context(Job *job) {
    Test t = test_on(job);
    rocshmem_team_t team = job->team;
    on_host_and_thread(t, team);
    SIGNALS(PLAIN, TYPED, float, float) WAITS(PLAIN, Half, half) TILES(PLAIN) SIGNAL_OPS(PLAIN)
    SIGNALLED(int, (PLAIN(signal_add, word, 7, t.to), assert(PLAIN(signal_wait_until, word, ROCSHMEM_CMP_NE, 1) == 8)), 0, 0, 8);
    GIVES(int, rocshmem_signal_fetch(word), 1, 0, 0);
    MEETS((void)0, rocshmem_barrier());
    t.callers = warpSize;
    IN_A_GROUP(WAVE, _wave)
    t.callers = blockDim.x;
    IN_A_GROUP(WG, _wg) OLD_COLLECTIVES(PLAIN)
    MEETS((void)0, rocshmem_wg_barrier_all());
    MEETS(rocshmem_quiet(), rocshmem_wg_sync_all());

    __shared__ int own[SLOTS];
    if (rank() < SLOTS) own[rank()] = value(t.me, rank());
    CHECKED(int, rocshmem_int_alltoall_wg(team, dest, own, N), N * PES, value(reversed(i / N), reversed(t.me) * N + i % N));

    // Member j is given j + 1 elements from element 2 j, and keeps the parts 5 apart.
    size_t mine = reversed(t.me) + 1, counts[] = {mine, mine, mine}, starts[] = {0, 5, 10}, sent[] = {1, 2, 3}, from[] = {0, 2, 4};
    CHECKED(int, rocshmem_int_alltoallv_wg(team, dest, counts, starts, source, sent, from), 15,
            i % 5 < int(mine) ? value(reversed(i / 5), 2 * reversed(t.me) + i % 5) : OLD);
}

#define ON_A_TEAMS_CONTEXT(F) \
    TRANSFERS(F, TYPED, int, int) SIGNALS(F, TYPED, int, int) TILES(F) \
    CHECKED(int, ({ \
        if (rank() == 0) rocshmem_ctx_int_p(ctx, dest, 20 + t.me, t.to); \
        F(barrier, team); \
        assert(*(volatile int *)dest == 20 + t.left); \
    }), 1, 20 + t.left); \
    MEETS(rocshmem_quiet(), F(sync, team));

__global__ __launch_bounds__(128) void on_a_blocks_context(Job *job) {
    __shared__ rocshmem_ctx_t ctx;
    rocshmem_wg_init();
    Test t = test_on(job);
    rocshmem_team_t team = job->team;
    assert(!rocshmem_wg_ctx_create(ROCSHMEM_CTX_WG_PRIVATE, &ctx) && ctx != ROCSHMEM_CTX_DEFAULT && ctx != ROCSHMEM_CTX_INVALID);
    assert(rocshmem_ctx_my_pe(ctx) == t.me);
    __syncthreads();
    rocshmem_wg_ctx_destroy(&ctx);
    __syncthreads();
    assert(!rocshmem_wg_team_create_ctx(team, 0, &ctx));
    assert(rocshmem_ctx_my_pe(ctx) == reversed(t.me) && rocshmem_ctx_n_pes(ctx) == PES);
    t.extra.ctx = ctx, t.to = reversed(t.right);
    on_a_context(t);
    ON_A_TEAMS_CONTEXT(CTX) SIGNAL_OPS(CTX)
    CHECKED(int, (CTX(int_p, dest, 1, t.to), CTX(fence, t.to), CTX(int_p, dest, 2, t.to), CTX(pe_quiet, &t.to, 1),
                  rocshmem_ctx_threadfence_system(ctx)), 1, 2);
    t.callers = warpSize;
    ON_A_TEAMS_CONTEXT(CTX_WAVE) COLLECTIVES(CTX_WAVE)
    t.callers = blockDim.x;
    ON_A_TEAMS_CONTEXT(CTX_WG) COLLECTIVES(CTX_WG) OLD_COLLECTIVES(CTX)
    MEETS(rocshmem_quiet(), rocshmem_ctx_wg_barrier_all(ctx));
    MEETS(rocshmem_quiet(), rocshmem_ctx_wg_sync_all(ctx));
    rocshmem_wg_ctx_destroy(&ctx);
    rocshmem_wg_finalize();
}

static void on_streams(Test t, rocshmem_team_t team) {
    assert(!cudaStreamCreate(&t.stream));
    TRANSFERS(STREAM, UNTYPED, char, mem) SIGNALS(STREAM, UNTYPED, char, mem)
    BROADCAST(STREAM, UNTYPED, char, mem) FCOLLECT(STREAM, UNTYPED, char, mem) ALLTOALL(STREAM, UNTYPED, char, mem)
    REDUCTIONS(STREAM, int, int, reduce, 0) REDUCTIONS(CTX_STREAM, long, long, reduce, 0)
    // The get can see the neighbour's data only if the wait has held it back.
    SIGNALLED(char, (STREAM(putmem_signal, dest, source, 1, word, 7, ROCSHMEM_SIGNAL_SET, t.right),
                     STREAM(signal_wait_until, word, ROCSHMEM_CMP_EQ, 7), STREAM(getmem, dest + 1, dest, 1, t.me),
                     rocshmem_quiet_on_stream(t.stream)), 2, value(t.left, 0), 7);
    MEETS(rocshmem_quiet(), rocshmem_barrier_all_on_stream(t.stream));
    MEETS(rocshmem_quiet(), rocshmem_sync_all_on_stream(t.stream));
    MEETS(rocshmem_quiet(), STREAM(barrier, team));
    MEETS(rocshmem_quiet(), STREAM(team_sync, team));
}

static void on_the_host(Test t, rocshmem_team_t team) {
    on_host_and_thread(t, team);
    BROADCAST(PLAIN, TYPED, int, int) FOLDS(PLAIN)
    MEETS((void)0, rocshmem_barrier(team));
    MEETS(rocshmem_quiet(), rocshmem_team_sync(team));
    assert(!rocshmem_ctx_create(0, &t.extra.ctx));
    on_a_context(t);
    BROADCAST(CTX, TYPED, float, float) FOLDS(CTX)
    long *p_sync = (long *)rocshmem_calloc(ROCSHMEM_BCAST_SYNC_SIZE, sizeof(long));
    CHECKED(short, CTX(short_broadcast, dest, source, N, 1, 0, 0, PES, p_sync), t.me == 1 ? 0 : N, value(1, i));
    rocshmem_free(p_sync);
    rocshmem_ctx_destroy(t.extra.ctx);
}

static void teams_and_memory(int me) {
    rocshmem_team_t half, row, column;
    assert(!rocshmem_team_split_strided(ROCSHMEM_TEAM_WORLD, me % 2, 2, 2 - me % 2, nullptr, 0, &half));
    assert(rocshmem_team_my_pe(half) == me / 2 && rocshmem_team_n_pes(half) == 2 - me % 2);
    rocshmem_team_destroy(half);
    assert(rocshmem_team_split_strided(ROCSHMEM_TEAM_WORLD, 1, 1, PES, nullptr, 0, &half) && half == ROCSHMEM_TEAM_INVALID);
    assert(!rocshmem_team_split_2d(ROCSHMEM_TEAM_WORLD, 2, nullptr, 0, &row, nullptr, 0, &column));
    assert(rocshmem_team_my_pe(row) == me % 2 && rocshmem_team_my_pe(column) == me / 2);
    for (rocshmem_team_t team : {row, column, ROCSHMEM_TEAM_INVALID, ROCSHMEM_TEAM_WORLD}) rocshmem_team_destroy(team);
    bool one_node = rocshmem_team_n_pes(ROCSHMEM_TEAM_SHARED) == PES;
    assert((rocshmem_query_backend_type() == BackendType::IPC_BACKEND) == one_node);

    for (void *small : {rocshmem_malloc(1), rocshmem_malloc(1)}) assert(size_t(small) % 128 == 0);
    assert(size_t(rocshmem_align(1 << 16, 1)) % (1 << 16) == 0);
    void *own = aligned_alloc(4096, 4096);
    assert(!rocshmem_buffer_register(own, 4096) && !rocshmem_buffer_unregister(own) && rocshmem_buffer_unregister(own));
    assert(!rocshmem_buffer_register(own, 4096));
    rocshmem_buffer_unregister_all();
    assert(rocshmem_buffer_unregister(own));
}

__global__ void waits_forever(Job *job) {
    if (threadIdx.x == 0) rocshmem_uint64_wait_until(&job->signal, ROCSHMEM_CMP_EQ, 9);
}

int main(int, char **argv) {
    auto is = [&](const char *name) { return !strcmp(argv[1], name); };
    int me = rocshmem_my_pe(), pes = rocshmem_n_pes();
    choose_gpu(me);
    rocshmem_init_attr_t attr;
    if (is("by_id")) {
        auto id = share_id<rocshmem_uniqueid_t>(argv[2], me, rocshmem_get_uniqueid);
        assert(!rocshmem_set_attr_uniqueid_args(me = reversed(me), pes, &id, &attr));
        assert(!rocshmem_init_attr(ROCSHMEM_INIT_WITH_UNIQUEID, &attr));
    } else {
        rocshmem_init();
    }
    assert(rocshmem_my_pe() == me && rocshmem_n_pes() == pes);

    Job *job = (Job *)rocshmem_calloc(1, sizeof(Job));
    if (is("all")) {
        rocshmem_team_t team;
        assert(!rocshmem_team_split_strided(ROCSHMEM_TEAM_WORLD, PES - 1, -1, PES, nullptr, 0, &team));
        rocshmem_putmem(&job->team, &team, sizeof team, me);
        on_the_host(test_on(job), team), on_streams(test_on(job), team), teams_and_memory(me);
        buffers_become_symmetric(
            test_on(job), [](void *buffer, size_t bytes, void *) { return rocshmem_buffer_register_symmetric(buffer, bytes); },
            [](void *at, size_t) { return rocshmem_buffer_unregister_symmetric(at); });
        launch(on_the_default_context, job), launch(on_a_blocks_context, job);
    }
#ifdef MPI_VERSION
    if (is("calls_mpi")) assert(!MPI_Allreduce(MPI_IN_PLACE, &me, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD) && me == 3);
    if (is("fails_in_mpi")) return me ? MPI_Barrier(MPI_COMM_WORLD) : 7;
#endif
    if (is("teams")) {
        int made = 0;
        for (rocshmem_team_t team; !rocshmem_team_split_strided(ROCSHMEM_TEAM_WORLD, 0, 1, PES, nullptr, 0, &team);) ++made;
        assert(made == atoi(argv[2]));
    }
    if (is("large")) assert(!rocshmem_malloc(64 << 20));
    if (is("stall")) me ? rocshmem_barrier_all() : launch(waits_forever, job);
    if (is("exit")) rocshmem_global_exit(7);
    if (is("no_module")) return rocshmem_hipmodule_init(nullptr);
    rocshmem_finalize();
    puts("passed");
}
