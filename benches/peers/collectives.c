// Times a peer's host collectives as benches/collectives/main.rs times ours. It uses OpenSHMEM 1.4,
// or MPI when built with -DUSE_MPI. The mode `short` times only barriers and 8-byte sums, back to back.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum Call { BROADCAST, FCOLLECT, ALLTOALL, SUM, MAX, BARRIERS, SUMS };
enum { LONGEST_BUFFER = 32 << 20, SAMPLES = 5, BARRIERS_A_CALL = 20 };
static int me, pes, most_calls;
static size_t room;

#ifdef USE_MPI
#include <mpi.h>

static void start(void) {
  MPI_Init(NULL, NULL);
  MPI_Comm_rank(MPI_COMM_WORLD, &me);
  MPI_Comm_size(MPI_COMM_WORLD, &pes);
}
static void finish(void) {
  // MPICH over TCP can hang in its finalize while another rank still polls.
  nanosleep(&(struct timespec){.tv_nsec = 50000000}, NULL);
  MPI_Finalize();
}
static double *allocate(size_t len) { return aligned_alloc(64, len * sizeof(double)); }
static void barrier(void) { MPI_Barrier(MPI_COMM_WORLD); }
static void collective(enum Call call, double *to, double *from, int len) {
  if (call == BROADCAST) MPI_Bcast(me ? to : from, len, MPI_DOUBLE, 0, MPI_COMM_WORLD);
  if (call == FCOLLECT) MPI_Allgather(from, len, MPI_DOUBLE, to, len, MPI_DOUBLE, MPI_COMM_WORLD);
  if (call == ALLTOALL) MPI_Alltoall(from, len, MPI_DOUBLE, to, len, MPI_DOUBLE, MPI_COMM_WORLD);
  if (call == SUM) MPI_Allreduce(from, to, len, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
  if (call == MAX) MPI_Allreduce(from, to, len, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
}
#else
#include <shmem.h>

// Calls that follow each other with no barrier take turns at these.
static long *psyncs[2];
static double *works[2];

static double *allocate(size_t len) { return shmem_align(64, len * sizeof(double)); }
static void start(void) {
  shmem_init();
  me = shmem_my_pe();
  pes = shmem_n_pes();
  for (int turn = 0; turn < 2; ++turn) {
    psyncs[turn] = shmem_malloc(SHMEM_SYNC_SIZE * sizeof(long));
    for (int i = 0; i < SHMEM_SYNC_SIZE; ++i) psyncs[turn][i] = SHMEM_SYNC_VALUE;
    works[turn] = allocate((1 << 20) / sizeof(double));
  }
}
static void finish(void) { shmem_finalize(); }
static void barrier(void) { shmem_barrier_all(); }
static void collective(enum Call call, double *to, double *from, int len) {
  static int turn;
  long *psync = psyncs[turn ^= 1];
  double *work = works[turn];
  if (call == BROADCAST) shmem_broadcast64(to, from, len, 0, 0, 0, pes, psync);
  if (call == FCOLLECT) shmem_fcollect64(to, from, len, 0, 0, pes, psync);
  if (call == ALLTOALL) shmem_alltoall64(to, from, len, 0, 0, pes, psync);
  if (call == SUM) shmem_double_sum_to_all(to, from, len, 0, 0, pes, work, psync);
  if (call == MAX) shmem_double_max_to_all(to, from, len, 0, 0, pes, work, psync);
}
#endif

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec * 1e6 + time.tv_nsec * 1e-3;
}

static void fill(double *values, int len, double value) {
  for (int i = 0; i < len; ++i) values[i] = value;
}

static int ascending(const void *a, const void *b) {
  return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double *source, *dest, *spent;

// Microseconds a call. The first `rewritten` elements of the source are written before each.
static double measure(enum Call call, int len, int calls, int rewritten) {
  double samples[1 + SAMPLES];
  for (int sample = 0; sample <= SAMPLES; ++sample) {
    spent[0] = 0;
    for (int i = 0; i < calls; ++i) {
      fill(source, rewritten, me + calls - i);
      barrier();
      double start = now();
      if (call < BARRIERS) collective(call, dest, source, len);
      for (int j = 0; call == BARRIERS && j < BARRIERS_A_CALL * most_calls; ++j) barrier();
      for (int j = 0; call == SUMS && j < BARRIERS_A_CALL * most_calls; ++j) {
        collective(SUM, dest + j % 2 * 8, source, 1);
      }
      spent[0] += now() - start;
      barrier();
    }
    collective(MAX, spent + 1, spent, 1);
    samples[sample] = spent[1] / calls;
    barrier();
  }
  qsort(samples + 1, SAMPLES, sizeof(double), ascending);
  return samples[1 + SAMPLES / 2];
}

static void sized(enum Call call, int bytes) {
  static const char *names[] = {"broadcast", "fcollect", "alltoall", "sum"};
  int len = bytes / sizeof(double), calls = (4 << 20) / (bytes * pes);
  int given = call == ALLTOALL ? len * pes : len;
  int taken = call == ALLTOALL || call == FCOLLECT ? len * pes : len;
  int fewest = taken * sizeof(double) < 16 << 20 ? 8 : 2;
  if (taken * sizeof(double) > room) return;
  fill(dest, taken, 0);
  calls = calls < fewest ? fewest : calls;
  double micros = measure(call, len, calls < most_calls ? calls : most_calls, given);
  for (int i = 0; i < taken; ++i) {
    if (dest[i] != (call == BROADCAST ? me > 0 : call == SUM ? pes * (pes + 1) / 2 : i / len + 1)) {
      fprintf(stderr, "%s of %d bytes gave a wrong result\n", names[call], bytes);
      exit(1);
    }
  }
  barrier();
  if (me == 0) printf("%s %d\t%.3f\n", names[call], bytes, micros);
}

int main(int argc, char **argv) {
  static const int sizes[] = {8, 1 << 10, 16 << 10, 128 << 10, 1 << 20, 16 << 20};
  const char *mode = argc > 1 ? argv[1] : "all";
  most_calls = argc > 2 ? atoi(argv[2]) : 100;
  setvbuf(stdout, NULL, _IOLBF, 0);
  start();
  int is_long = !strcmp(mode, "long"), is_sized = is_long || !strcmp(mode, "all");
  room = (size_t)pes << 20;
  if (is_long && room < LONGEST_BUFFER) room = LONGEST_BUFFER;
  source = allocate(room / sizeof(double)), dest = allocate(room / sizeof(double)), spent = allocate(8);
  barrier();
  double each = measure(BARRIERS, 0, 1, 0) / (BARRIERS_A_CALL * most_calls);
  if (me == 0) printf("barrier\t%.3f\n", each);
  if (!strcmp(mode, "short")) {
    each = measure(SUMS, 1, 1, 1) / (BARRIERS_A_CALL * most_calls);
    if (dest[0] != pes * (pes + 1) / 2) fputs("the sums gave a wrong result\n", stderr), exit(1);
    if (me == 0) printf("sum 8\t%.3f\n", each);
  }
  for (enum Call call = BROADCAST; call <= SUM && is_sized; ++call) {
    for (size_t i = 0; i < sizeof sizes / sizeof *sizes - !is_long; ++i) sized(call, sizes[i]);
  }
  finish();
}
