// What the programs for rocSHMEM's and NVSHMEM's headers share: a check of one call's effect on the heap, and the
// lists of families that both have. They run on the host and in kernels, and compile with nvcc and hipcc too.
// A program first defines API(name) and CONSTANT(name), which add its prefixes, and
// `Extra`, whose `complete` ends what it has issued.
#undef NDEBUG
#include <assert.h>
#include <unistd.h>

#ifdef __HIP__
#define cudaGetDeviceCount hipGetDeviceCount
#define cudaLaunchKernel hipLaunchKernel
#define cudaSetDevice hipSetDevice
#define cudaStream_t hipStream_t
#define cudaStreamCreate hipStreamCreate
#define cudaStreamSynchronize hipStreamSynchronize
#endif

using Half = oxshmem_half_;
using Bfloat = oxshmem_bfloat16_;

#define ANYWHERE static __host__ __device__ __attribute__((noinline))

// A call moves N elements. Those of `dest` start as OLD, and the signal as 1.
constexpr int N = 4, SLOTS = 18, OLD = 6, PES = 3;
struct Heap {
    uint64_t source[SLOTS], dest[SLOTS], signal;
};
// The heap of a test, and what its kernels are told.
struct Job : Heap {
    API(team_t) team;
    int numbers[2];
};

struct Test {
    Heap *heap;
    int me, left, right;
    int to;      // what the calls name `right` by
    int callers; // how many of the block's first threads make them
    cudaStream_t stream;
    Extra extra;
};

ANYWHERE Test test_on(Heap *heap) {
    int me = API(my_pe)();
    assert(API(n_pes)() == PES);
    return {heap, me, (me + PES - 1) % PES, (me + 1) % PES, (me + 1) % PES, 1, nullptr, {}};
}

// Element `i` of `source` on `pe`. Products over all PEs stay exact in every type.
ANYWHERE int value(int pe, int i) { return 1 + (pe + i * i / 2) % 5; }

ANYWHERE int rank() { OXSHMEM_ON_HOST_(return 0;) OXSHMEM_IN_KERNEL_(return threadIdx.x;) }

ANYWHERE void sync_block() { OXSHMEM_ON_HOST_() OXSHMEM_IN_KERNEL_(__syncthreads();) }
ANYWHERE void finish_stream(const Test &t) {
    OXSHMEM_ON_HOST_(assert(!t.stream || !cudaStreamSynchronize(t.stream));) OXSHMEM_IN_KERNEL_()
}

// Completes all calls of all PEs.
ANYWHERE void meet(const Test &t) {
    finish_stream(t), sync_block();
    if (rank() == 0) t.extra.complete(), API(barrier_all)();
    sync_block();
}

ANYWHERE void store(const Test &t, const Heap &heap) {
    if (rank() == 0) API(putmem)(t.heap, &heap, sizeof heap, t.me);
    meet(t);
}

ANYWHERE Heap load(const Test &t) {
    Heap heap = {};
    meet(t);
    if (rank() == 0) API(getmem)(&heap, t.heap, sizeof heap, t.me);
    return heap;
}

template <class T> ANYWHERE void prepare(const Test &t) {
    Heap heap = {{}, {}, 1};
    T *source = (T *)heap.source, *dest = (T *)heap.dest;
    for (int i = 0; i < SLOTS; ++i) source[i] = T(float(value(t.me, i))), dest[i] = T(float(OLD));
    store(t, heap);
}

template <class T> ANYWHERE void verify(const Test &t, const int *wanted, uint64_t signal, const char *call) {
    Heap heap = load(t);
    const T *dest = (const T *)heap.dest;
    for (int i = 0; i < SLOTS && rank() == 0; ++i) {
        if (float(dest[i]) == wanted[i] && heap.signal == signal) continue;
        printf("%s: dest[%d] is %g, not %d, or the signal is %d\n", call, i, float(dest[i]), wanted[i], int(heap.signal));
        assert(false);
    }
}

// A GPU's compiler takes far longer over one large function than over many small ones.
#ifdef OXSHMEM_EMULATED
#define APART(...) __VA_ARGS__
#else
#define APART(...) [&]() __attribute__((noinline)) { __VA_ARGS__; }()
#endif

// Makes `call`, after which the first `count` elements `i` of `dest` are `expected`, and the rest untouched.
#define SIGNALLED(T, call, count, expected, signalled) do { \
    [[maybe_unused]] T *dest = (T *)t.heap->dest, *source = (T *)t.heap->source; \
    [[maybe_unused]] uint64_t *word = &t.heap->signal; \
    prepare<T>(t); \
    if (rank() < t.callers) APART(call); \
    int wanted[SLOTS]; \
    for (int i = 0; i < SLOTS; ++i) wanted[i] = i < (count) ? (expected) : OLD; \
    verify<T>(t, wanted, signalled, #call); \
} while (0)
#define CHECKED(T, call, count, expected) SIGNALLED(T, call, count, expected, 1)
#define GIVES(T, call, result, count, expected) CHECKED(T, assert(float(call) == float(result)), count, expected)

// In the lists, F(name, arguments...) calls one form of a function, and NAMED is one of these two.
#define TYPED(F, type, verb, rest, ...) F(type##_##verb##rest, __VA_ARGS__)
#define UNTYPED(F, type, verb, rest, ...) F(verb##type##rest, __VA_ARGS__)

#define TRANSFERS(F, NAMED, T, type) \
    CHECKED(T, NAMED(F, type, put, , dest, source, N, t.to), N, value(t.left, i)); \
    CHECKED(T, NAMED(F, type, put, _nbi, dest, source, N, t.to), N, value(t.left, i)); \
    CHECKED(T, NAMED(F, type, get, , dest, source, N, t.to), N, value(t.right, i)); \
    CHECKED(T, NAMED(F, type, get, _nbi, dest, source, N, t.to), N, value(t.right, i));

#define SIGNALS(F, NAMED, T, type) \
    SIGNALLED(T, NAMED(F, type, put, _signal, dest, source, N, word, 7, CONSTANT(SIGNAL_SET), t.to), N, value(t.left, i), 7); \
    SIGNALLED(T, NAMED(F, type, put, _signal_nbi, dest, source, N, word, 7, CONSTANT(SIGNAL_ADD), t.to), N, value(t.left, i), 8);

#define ELEMENTS(F, T, type) \
    CHECKED(T, F(type##_p, dest, T(float(20 + t.me)), t.to), 1, 20 + t.left); \
    GIVES(T, F(type##_g, source + 2, t.to), value(t.right, 2), 0, 0);

#define EXCHANGES(F, T, type) \
    GIVES(T, F(type##_atomic_fetch, source, t.to), value(t.right, 0), 0, 0); \
    CHECKED(T, F(type##_atomic_set, dest, 20 + t.me, t.to), 1, 20 + t.left); \
    GIVES(T, F(type##_atomic_swap, dest, 20 + t.me, t.to), OLD, 1, 20 + t.left);

#define UPDATE(F, T, type, op, expected, ...) \
    CHECKED(T, F(type##_atomic_##op, dest, __VA_ARGS__), 1, expected); \
    GIVES(T, F(type##_atomic_fetch_##op, dest, __VA_ARGS__), OLD, 1, expected);

#define ATOMICS(F, T, type) \
    EXCHANGES(F, T, type) \
    GIVES(T, F(type##_atomic_compare_swap, dest, OLD, 20 + t.me, t.to), OLD, 1, 20 + t.left); \
    GIVES(T, F(type##_atomic_compare_swap, dest, 9, OLD + 1, t.to), OLD, 0, 0); \
    UPDATE(F, T, type, inc, OLD + 1, t.to) \
    UPDATE(F, T, type, add, OLD - 10 + t.left, t.me - 10, t.to) \
    UPDATE(F, T, type, and, OLD & (3 + t.left), 3 + t.me, t.to) \
    UPDATE(F, T, type, or, OLD | (3 + t.left), 3 + t.me, t.to) \
    UPDATE(F, T, type, xor, OLD ^ (3 + t.left), 3 + t.me, t.to)

// Each PE sends its right neighbour a 9 for `dest[2]`, and makes `call`. The words become
// OLD, OLD and 9, so each wait ends only by the new value, and only if it obeys `skip` and `values`.
#define AWAITS(T, type, call) CHECKED(T, ({ \
    [[maybe_unused]] int skip[] = {1, 0, 0}, last[] = {1, 1, 0}; \
    [[maybe_unused]] T old = float(OLD), nine = 9.f, values[] = {old, nine, nine}, now[] = {old, old, nine}; \
    [[maybe_unused]] size_t found[3] = {}; \
    API(type##_p)(dest + 2, nine, t.right), API(quiet)(); \
    call; \
    assert(float(API(type##_g)(dest + 2, t.me)) == 9); \
}), 3, i == 2 ? 9 : OLD)

#define WAITS(F, T, type) \
    AWAITS(T, type, F(type##_wait_until, dest + 2, CONSTANT(CMP_GT), old)); \
    AWAITS(T, type, while (!F(type##_test, dest + 2, CONSTANT(CMP_GE), nine))); \
    GIVES(T, F(type##_test, dest, CONSTANT(CMP_LT), T(float(OLD))), 0, 0, 0); \
    GIVES(T, F(type##_test, dest, CONSTANT(CMP_LE), T(float(OLD))) && F(type##_test, dest, CONSTANT(CMP_LE), T(9.f)), 1, 0, 0); \
    AWAITS(T, type, F(type##_wait_until_all, dest, 3, last, CONSTANT(CMP_NE), old)); \
    AWAITS(T, type, F(type##_wait_until_all_vector, dest, 3, nullptr, CONSTANT(CMP_EQ), now)); \
    AWAITS(T, type, assert(F(type##_wait_until_any, dest, 3, nullptr, CONSTANT(CMP_EQ), nine) == 2)); \
    AWAITS(T, type, assert(F(type##_wait_until_any_vector, dest, 3, skip, CONSTANT(CMP_EQ), values) == 2)); \
    AWAITS(T, type, assert(F(type##_wait_until_some, dest, 3, found, nullptr, CONSTANT(CMP_EQ), nine) == 1 && *found == 2)); \
    AWAITS(T, type, assert(F(type##_wait_until_some_vector, dest, 3, found, skip, CONSTANT(CMP_EQ), values) == 1 && *found == 2));

// After `call`, this PE must see what its left neighbour stored before it.
#define MEETS(complete, call) CHECKED(int, ({ \
    if (rank() == 0) API(int_p)(dest, 20 + t.me, t.right), complete; \
    call; \
    finish_stream(t); \
    assert(rank() || API(int_g)(dest, t.me) == 20 + t.left); \
}), 1, 20 + t.left)

// A job's `team` is the world in reverse, so that a call which took the world in its place would be noticed.
ANYWHERE int reversed(int pe) { return PES - 1 - pe; }

#define BROADCAST(F, NAMED, T, type) CHECKED(T, NAMED(F, type, broadcast, , team, dest, source, N, 0), N, value(reversed(0), i));
#define FCOLLECT(F, NAMED, T, type) \
    CHECKED(T, NAMED(F, type, fcollect, , team, dest, source, N), N * PES, value(reversed(i / N), i % N));
#define ALLTOALL(F, NAMED, T, type) \
    CHECKED(T, NAMED(F, type, alltoall, , team, dest, source, N), N * PES, value(reversed(i / N), reversed(t.me) * N + i % N));

// `expected` is an expression of the three PEs' elements `i`.
#define FOLDED(i, expected) ({ int a = value(0, i), b = value(1, i), c = value(2, i); expected; })
#define LEAST a < b && a < c ? a : b < c ? b : c
#define MOST a > b && a > c ? a : b > c ? b : c
#define REDUCTION(F, T, type, op, rest, first, expected) \
    CHECKED(T, F(type##_##op##_##rest, team, dest, source, N), N, FOLDED(first + i, expected));
#define REDUCTIONS(F, T, type, rest, first) \
    REDUCTION(F, T, type, sum, rest, first, a + b + c) \
    REDUCTION(F, T, type, prod, rest, first, a * b * c) \
    REDUCTION(F, T, type, min, rest, first, LEAST) \
    REDUCTION(F, T, type, max, rest, first, MOST) \
    REDUCTION(F, T, type, and, rest, first, a & b & c) \
    REDUCTION(F, T, type, or, rest, first, a | b | c) \
    REDUCTION(F, T, type, xor, rest, first, a ^ b ^ c)

// Runs one block of two waves.
static void launch(void (*kernel)(Job *), Job *job) {
    void *args[] = {&job};
    assert(!cudaLaunchKernel((const void *)kernel, 1, 128, args, 0, nullptr) && !cudaStreamSynchronize(nullptr));
}

static void choose_gpu(int rank) {
    int gpus;
    assert(!cudaGetDeviceCount(&gpus) && !cudaSetDevice(rank % gpus));
}

// Process 0 leaves its unique id in a file for the others.
template <class Id, class Make> static Id share_id(const char *path, int rank, Make make) {
    Id id;
    char unfinished[4096];
    snprintf(unfinished, sizeof unfinished, "%s.part", path);
    if (rank == 0) {
        FILE *file = fopen(unfinished, "w");
        assert(!make(&id) && fwrite(&id, sizeof id, 1, file) && !fclose(file) && !rename(unfinished, path));
    }
    FILE *file;
    while (!(file = fopen(path, "r"))) usleep(1000);
    assert(fread(&id, sizeof id, 1, file) && !fclose(file));
    return id;
}
