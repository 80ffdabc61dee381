// What shmemx.h gives GPU programs: a late choice of GPU, teams by number, and calls on streams.
#include <dlfcn.h>
#include <oxshmem.hpp>
#include <oxshmem/linked.hpp>
#include <shmemx.h>

#include <cstdlib>
#include <vector>

#include "check.h"
#include "gpu_port.hpp"

using Longs = std::vector<long>;

extern "C" void greet_from_source(long *box);

static long *on_gpu(Longs values) {
    long *array = static_cast<long *>(shmemx_gpu_malloc(values.size() * sizeof(long)));
    shmem_long_put(array, values.data(), values.size(), me);
    shmem_barrier_all();
    return array;
}

static Longs read(const long *array, size_t count) {
    Longs values(count);
    shmem_long_get(values.data(), array, count, me);
    return values;
}

static void open_gpu(int flags = 0) {
    start();
    CHECK(shmemx_gpu_open(flags) == 1);
}

// Leaves this PE's place in the team, the team's size, and the sum of its members' numbers in the job.
__global__ void describe(int number, long *out) {
    using namespace oxshmem;
    const Context &ctx = default_context();
    Team team = team_at(ctx, number);
    out[0] = team.my_pe(), out[1] = team.n_pes(), out[2] = ctx.my_pe();
    if (team.n_pes()) reduce(ctx, team, out + 2, out + 2, 1, Sum{});
}

static Longs described(int number, long *out) { return run(describe, 1, number, out), read(out, 3); }

static void opens_late() {
    CHECK(!shmemx_was_initialized());
    start();
    int node = shmemx_team_number(SHMEM_TEAM_SHARED, 2), near = shmem_team_n_pes(SHMEM_TEAM_SHARED), device;
    CHECK(node == 2 && !shmemx_gpu_open(SHMEMX_GPU_IF_CHOSEN | SHMEMX_GPU_SYNC_MEMOPS) && !shmemx_gpu_is_open());
#ifdef OXSHMEM_EMULATED
    int chosen = 5 - me / 2, users = me < 2 ? 2 : 1;
#else
    int chosen = 0, users = pes;
#endif
    CHECK(!cudaSetDevice(chosen) && shmemx_gpu_open(SHMEMX_GPU_IF_CHOSEN) && shmemx_gpu_is_open());
    CHECK(!cudaGetDevice(&device) && device == chosen && shmemx_gpu_users() == users && near == pes);
    unsigned flags = 0, sync_memops = 0x80;
    void *cuda = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
    auto get_flags = reinterpret_cast<int (*)(unsigned *)>(cuda ? dlsym(cuda, "cuCtxGetFlags") : nullptr);
    CHECK(!get_flags || (!get_flags(&flags) && flags & sync_memops));
    CHECK((described(node, on_gpu({0, 0, 0})) == Longs{me, pes, pes * (pes - 1) / 2}));
    shmem_finalize();
    CHECK(shmemx_was_initialized() && !shmemx_gpu_users());
}

static void greets(void (*greet)(long *), long *box) {
    shmem_long_p(box, 0, me);
    shmem_barrier_all();
    greet(box);
    shmem_barrier_all();
    CHECK(read(box, 1)[0] == 100 + left);
}

// The heap grows in between, and the job starts twice.
static void kernels_find_their_state() {
    for (int job = 0; job < 2; ++job) {
        open_gpu();
        greets(greet_from_source, on_gpu({0}));
        void *library = dlopen(getenv("LIBRARY"), RTLD_NOW);
        CHECK(library);
        auto greet = reinterpret_cast<void (*)(long *)>(dlsym(library, "greet_from_library"));
        greets(greet, on_gpu({0}));
        long *far = static_cast<long *>(shmemx_gpu_align(4096, 64 << 20));
        CHECK(size_t(far) % 4096 == 0);
        greets(greet, far + (8 << 20) - 1);
        dlclose(library);
        greets(greet_from_source, static_cast<long *>(shmemx_gpu_malloc(64 << 20)));
        shmem_finalize();
    }
}

// With three PEs, and three numbers.
static void teams_have_numbers() {
    open_gpu();
    long *out = on_gpu({0, 0, 0});
    uint64_t *id = static_cast<uint64_t *>(shmem_calloc(1, sizeof(uint64_t)));
    if (me == 1) *id = shmemx_team_unique_id();
    shmem_barrier_all();
    shmem_team_t ends = SHMEM_TEAM_INVALID, mixed;
    if (me != 1) CHECK(!shmemx_team_join(shmem_uint64_g(id, 1), 2, me == 0, &ends));
    int of_ends = shmemx_team_number(ends, -1);
    CHECK(of_ends == (me == 1 ? -1 : 16) && shmemx_team_of(16) == ends);
    CHECK((described(of_ends, out) == (me == 1 ? Longs{0, 0, 1} : Longs{me == 0, 2, 2})));

    int places[] = {1, 0, 2};
    CHECK(!shmemx_team_split_color(SHMEM_TEAM_WORLD, 7, places[me], &mixed));
    CHECK(shmemx_team_number(mixed, -1) == 17 && shmemx_team_number(mixed, -1) == 18);
    CHECK(shmemx_team_number(mixed, -1) == -1);
    CHECK((described(18, out) == Longs{places[me], 3, 3}));
    shmem_team_destroy(mixed);
    CHECK(shmemx_team_of(18) == SHMEM_TEAM_INVALID && described(18, out)[1] == 0);
    CHECK(shmemx_team_number(SHMEM_TEAM_WORLD, -1) == 17 && shmemx_team_number(SHMEM_TEAM_WORLD, -1) == 18);
    CHECK((described(18, out) == Longs{me, 3, 3} && described(0, out) == Longs{me, 3, 3}));
    shmem_finalize();
}

static void streams_transfer() {
    open_gpu();
    void *stream = new_stream();
    long *own = on_gpu({me * 10 + 1, me * 10 + 2, me * 10 + 3}), *box = on_gpu(Longs(12, -1)), value = me + 50;
    long *flags = on_gpu({0, 0, -9}), *wanted = on_gpu({left + 50, 5, 0}), from = left * 10, next = right * 10;
    int *status = reinterpret_cast<int *>(on_gpu({0, 1}));
    shmemx_put_on_stream(box, own, 16, right, stream);
    shmemx_iput_on_stream(box + 6, own, -2, 1, sizeof(long), 3, right, stream);
    shmemx_iget_on_stream(box + 8, own, 1, 2, sizeof(long), 2, right, stream);
    shmemx_get_on_stream(box + 10, own + 1, 8, right, stream);
    shmemx_put_signal_on_stream(box + 11, own, 8, reinterpret_cast<uint64_t *>(flags + 1), 5, SHMEM_SIGNAL_ADD, right, stream);
    shmemx_quiet_on_stream(stream);
    shmemx_p_on_stream(flags, &value, sizeof value, right, stream);
    shmemx_wait_on_stream(flags, SHMEMX_INT64, 3, status, SHMEM_CMP_EQ, 0, wanted, stream);
    shmemx_wait_on_stream(flags + 2, SHMEMX_INT32, 2, nullptr, SHMEM_CMP_LT, 0, nullptr, stream);
    shmemx_g_on_stream(&value, box + 11, sizeof value, me, stream);
    CHECK(value == from + 1);
    CHECK((read(box, 11) == Longs{from + 1, from + 2, from + 3, -1, from + 2, -1, from + 1, -1, next + 1, next + 3, next + 2}));

    static long pinned[512];
    CHECK(!shmemx_gpu_buffer_register(pinned, sizeof pinned) && shmemx_gpu_buffer_register(pinned + 1, 8));
    shmemx_get_on_stream(pinned + 1, own, 16, right, SHMEMX_STREAM_BLOCKING);
    shmemx_get_on_stream(&value, own + 2, 8, me, SHMEMX_STREAM_BLOCKING);
    CHECK(pinned[1] == next + 1 && pinned[2] == next + 2 && value == me * 10 + 3);
    CHECK(!shmemx_gpu_buffer_unregister(pinned) && shmemx_gpu_buffer_unregister(pinned));
    shmem_finalize();
}

// With three PEs, in reverse order.
static void streams_run_collectives() {
    open_gpu();
    shmem_team_t reversed;
    CHECK(!shmem_team_split_strided(SHMEM_TEAM_WORLD, 2, -1, 3, nullptr, 0, &reversed));
    void *stream = new_stream();
    long *own = on_gpu({me * 10 + 1, me * 10 + 2, me * 10 + 3}), *box = on_gpu(Longs(10, -1)), part = 3 - me;
    int team = shmemx_team_number(reversed, -1);
    CHECK(!shmemx_barrier_on_stream(0, stream) && !shmemx_sync_on_stream(team, stream) && shmemx_sync_on_stream(-1, stream));
    CHECK(!shmemx_broadcast_on_stream(team, box, own + 1, 8, 0, stream));
    CHECK(!shmemx_fcollect_on_stream(team, box + 1, own, 8, stream));
    CHECK(!shmemx_alltoall_on_stream(team, box + 4, own, 8, stream));
    CHECK(!shmemx_reduce_scatter_on_stream(team, box + 7, own, 1, SHMEMX_INT64, SHMEMX_SUM, stream));
    CHECK(!synchronize(stream));
    CHECK(!shmemx_reduce_on_stream(0, box + 8, own, 2, SHMEMX_UINT64, SHMEMX_MAX, SHMEMX_STREAM_BLOCKING));
    CHECK((read(box, 10) == Longs{22, 21, 11, 1, 20 + part, 10 + part, part, 30 + 3 * part, 21, 22}));
    // 256 and two ones in bf16. Within a node, the memory need not be symmetric.
    if (shmem_team_n_pes(SHMEM_TEAM_SHARED) == pes) {
        auto *halves = static_cast<uint16_t *>(aligned_alloc(4096, 4096));
        halves[1] = me ? 0x3f80 : 0x4380;
        CHECK(!shmemx_gpu_buffer_register(halves, 4096));
        CHECK(!shmemx_reduce_on_stream(0, halves, halves + 1, 1, SHMEMX_BFLOAT16, SHMEMX_WIDE_SUM, SHMEMX_STREAM_BLOCKING));
        CHECK(halves[0] == 0x4381 && !shmemx_gpu_buffer_unregister(halves));
    }
    shmem_finalize();
}

__global__ void count_and_greet(long *words) {
    using namespace oxshmem;
    const Context &ctx = default_context();
    atomic_add(ctx, words, words[1], 0);
    barrier_all(ctx, Block{});
}

static void the_cpu_uses_the_heap() {
    open_gpu(SHMEMX_GPU_CPU_ACCESS);
    long *words = static_cast<long *>(shmemx_gpu_calloc(2, sizeof(long)));
    words[1] = me + 1;
    run(count_and_greet, 8, words);
    shmem_barrier_all();
    CHECK(words[0] == (me ? 0 : 4 * pes * (pes + 1)) && shmem_long_g(words + 1, right) == right + 1);
    shmem_finalize();
}

__global__ void end_all(int status) { oxshmem::global_exit(oxshmem::default_context(), status); }

static void exits_in_a_kernel() {
    open_gpu();
    printf("PE %d was here\n", me);
    shmem_barrier_all();
    if (me == 1) run(end_all, 40, 7), puts("it went on");
    shmem_barrier_all();
}

static void waits_on_a_stream() {
    open_gpu();
    shmemx_wait_on_stream(on_gpu({4}), SHMEMX_INT64, 1, nullptr, SHMEM_CMP_GT, 6, nullptr, nullptr);
    synchronize(nullptr);
}

// The host cannot know that these overlap.
static void overlaps_on_a_stream() {
    open_gpu();
    long *array = on_gpu(Longs(8));
    shmemx_iput_on_stream(array + 2, array, 2, 2, sizeof(long), 3, me, SHMEMX_STREAM_BLOCKING);
}

static void uses_a_destroyed_team() {
    open_gpu();
    shmemx_barrier_on_stream(16, nullptr);
}

#define CASES(X) \
    X(opens_late) X(kernels_find_their_state) X(teams_have_numbers) X(streams_transfer) X(streams_run_collectives) \
    X(the_cpu_uses_the_heap) X(exits_in_a_kernel) X(waits_on_a_stream) X(overlaps_on_a_stream) X(uses_a_destroyed_team)
MAIN(CASES)
