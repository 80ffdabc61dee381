// The work of benches/irregular.rs, batched by hand: each rank sorts a round of items into a bucket for
// each rank, in one pass, and MPI_Alltoallv exchanges the buckets. It prints the rates of the best size of round.
//
//   mpirun -n RANKS irregular [ITEMS_PER_RANK [TABLE_PER_RANK]]
#include <mpi.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { SAMPLES = 7 };

typedef struct {
  uint32_t index, rank;
} Item;

static int me, ranks;
static long count, table_size;
static Item *items;
static uint64_t *table, *got;

// Buckets of `room` indices: those to send with their places in `got`, and those received.
static int room, *starts, *sent_counts, *received_counts;
static uint32_t *sent, *places, *received;
static uint64_t *answers, *replies;

static uint64_t element(long index, int rank) { return rank * table_size + index + 1; }

// Sorts `round` items from `first` on, and exchanges them.
static inline void exchange(long first, long round, int keeps_places) {
  int *restrict ends = sent_counts;
  memcpy(ends, starts, ranks * sizeof(int));
  for (long i = first, last = first + round < count ? first + round : count; i < last; i++) {
    int at = ends[items[i].rank]++;
    sent[at] = items[i].index;
    if (keeps_places) places[at] = i;
  }
  for (int rank = 0; rank < ranks; rank++)
    if ((ends[rank] -= starts[rank]) > room) MPI_Abort(MPI_COMM_WORLD, 2);
  MPI_Alltoall(sent_counts, 1, MPI_INT, received_counts, 1, MPI_INT, MPI_COMM_WORLD);
  MPI_Alltoallv(sent, sent_counts, starts, MPI_UINT32_T, received, received_counts, starts, MPI_UINT32_T,
                MPI_COMM_WORLD);
}

static void histogram(long round) {
  for (long first = 0; first < count; first += round) {
    exchange(first, round, 0);
    for (int rank = 0; rank < ranks; rank++)
      for (int at = starts[rank], end = at + received_counts[rank]; at < end; at++) table[received[at]]++;
  }
}

static void index_gather(long round) {
  for (long first = 0; first < count; first += round) {
    exchange(first, round, 1);
    for (int rank = 0; rank < ranks; rank++)
      for (int at = starts[rank], end = at + received_counts[rank]; at < end; at++)
        answers[at] = table[received[at]];
    MPI_Alltoallv(answers, received_counts, starts, MPI_UINT64_T, replies, sent_counts, starts, MPI_UINT64_T,
                  MPI_COMM_WORLD);
    for (int rank = 0; rank < ranks; rank++)
      for (int at = starts[rank], end = at + sent_counts[rank]; at < end; at++) got[places[at]] = replies[at];
  }
}

static int ascending(const void *a, const void *b) {
  return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

// Raises `best` to the median rate of `pass`.
static void measure(double *best, void (*pass)(long), long round) {
  double seconds[SAMPLES];
  for (int sample = 0; sample < SAMPLES; sample++) {
    MPI_Barrier(MPI_COMM_WORLD);
    double started = MPI_Wtime();
    pass(round);
    MPI_Barrier(MPI_COMM_WORLD);
    seconds[sample] = MPI_Wtime() - started;
  }
  qsort(seconds, SAMPLES, sizeof(double), ascending);
  double rate = ranks * count / seconds[SAMPLES / 2] / 1e6;
  if (rate > *best) *best = rate;
}

int main(int argc, char **argv) {
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &me);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  count = argc > 1 ? atol(argv[1]) : 2000000;
  table_size = argc > 2 ? atol(argv[2]) : 10000;
  items = malloc(count * sizeof(Item));
  table = malloc(table_size * 8);
  got = malloc(count * 8);
  starts = malloc(3 * ranks * sizeof(int));
  sent_counts = starts + ranks;
  received_counts = sent_counts + ranks;
  srandom(me + 1);
  for (long i = 0; i < count; i++) items[i] = (Item){random() % table_size, random() % ranks};

  double best[2] = {0, 0};
  for (long each = 4000; each <= 256000; each *= 4) {
    room = each + each / 4;
    for (int rank = 0; rank < ranks; rank++) starts[rank] = rank * room;
    size_t all = (size_t)ranks * room;
    answers = malloc(all * (2 * 8 + 3 * 4));
    replies = answers + all;
    sent = (uint32_t *)(replies + all);
    places = sent + all;
    received = places + all;

    memset(table, 0, table_size * 8);
    measure(&best[0], histogram, each * ranks);
    uint64_t wrong = 0;
    for (long i = 0; i < count; i++) wrong += SAMPLES * element(items[i].index, items[i].rank);
    for (long i = 0; i < table_size; i++) wrong -= table[i] * element(i, me);

    for (long i = 0; i < table_size; i++) table[i] = element(i, me);
    memset(got, 0, count * 8);
    measure(&best[1], index_gather, each * ranks);
    for (long i = 0; i < count; i++) wrong += got[i] != element(items[i].index, items[i].rank);
    MPI_Allreduce(MPI_IN_PLACE, &wrong, 1, MPI_UINT64_T, MPI_SUM, MPI_COMM_WORLD);
    if (wrong) MPI_Abort(MPI_COMM_WORLD, 1);
    free(answers);
  }
  if (me == 0) printf("histogram\t%.1f\nindex gather\t%.1f\n", best[0], best[1]);
  MPI_Finalize();
}
