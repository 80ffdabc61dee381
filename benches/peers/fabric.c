/* The work of benches/network in bare libfabric, over its TCP provider on loopback. MPI only starts the
 * two ranks and exchanges their addresses. Rank 1 polls, and answers each message with eight bytes.
 * A write is timed until its data is visible at the target, as a put and a quiet are. */
#include <mpi.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { MEDIUM = 64 << 10, BULK = 4 << 20, KEY = 1, SAMPLES = 1 << 16 };

static struct fid_ep *ep;
static struct fid_cq *cq;
static fi_addr_t peer;
static char *source, *inbox, *exposed;

static void require(int holds, const char *what) {
  if (!holds) fprintf(stderr, "fabric: failed: %s\n", what), exit(1);
}
#define CHECK(call) require((call) == 0, #call)
/* Reading no entries lets the provider make progress. */
#define POST(call) \
  for (ssize_t status; (status = (call)); fi_cq_read(cq, NULL, 0)) require(status == -FI_EAGAIN, #call)

/* Waits for `count` completions, and gives the length of the message received among them. */
static size_t complete(int count) {
  size_t received = 0;
  while (count > 0) {
    struct fi_cq_msg_entry entry;
    ssize_t status = fi_cq_read(cq, &entry, 1);
    require(status == 1 || status == -FI_EAGAIN, "fi_cq_read");
    if (status == 1 && entry.flags & FI_RECV) received = entry.len;
    count -= status == 1;
  }
  return received;
}

static void receive(void) { POST(fi_trecv(ep, inbox, BULK, NULL, FI_ADDR_UNSPEC, 0, 0, NULL)); }

static void ask(size_t bytes) {
  POST(bytes <= 8 ? fi_tinject(ep, source, bytes, peer, 0) : fi_tsend(ep, source, bytes, NULL, peer, 0, NULL));
  receive();
  require(complete(bytes <= 8 ? 1 : 2) == 8, "the answer");
}

static void put(size_t bytes) {
  struct iovec local = {source, bytes};
  struct fi_rma_iov remote = {0, bytes, KEY};
  struct fi_msg_rma message = {&local, NULL, 1, peer, &remote, 1};
  POST(fi_writemsg(ep, &message, FI_COMPLETION | FI_DELIVERY_COMPLETE));
  complete(1);
}

static void get(size_t bytes) {
  POST(fi_read(ep, exposed, bytes, NULL, peer, 0, KEY, NULL));
  complete(1);
}

static int ascending(const void *a, const void *b) {
  return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

/* The median time in microseconds, over about a tenth of a second and five runs at least. */
static double micros(void (*work)(size_t), size_t bytes) {
  static double times[SAMPLES];
  int count = 0;
  work(bytes);
  for (double end = MPI_Wtime() + 0.1; count < 5 || (count < SAMPLES && MPI_Wtime() < end);) {
    double start = MPI_Wtime();
    work(bytes);
    times[count++] = 1e6 * (MPI_Wtime() - start);
  }
  qsort(times, count, sizeof *times, ascending);
  return times[count / 2];
}

/* The median time of a round trip after a pause, as long as those of benches/network. */
static double micros_after_pauses(void) {
  double times[120];
  int count = sizeof times / sizeof *times;
  for (int step = 0; step < count; step++) {
    usleep(5000 + step * 37 % 1000);
    double start = MPI_Wtime();
    ask(8);
    times[step] = 1e6 * (MPI_Wtime() - start);
  }
  qsort(times, count, sizeof *times, ascending);
  return times[count / 2];
}

static void open_endpoint(int rank) {
  struct fi_info *hints = fi_allocinfo(), *info;
  hints->caps = FI_TAGGED | FI_RMA;
  hints->addr_format = FI_SOCKADDR_IN;
  hints->ep_attr->type = FI_EP_RDM;
  hints->domain_attr->name = strdup("lo");
  hints->domain_attr->threading = FI_THREAD_DOMAIN;
  hints->domain_attr->data_progress = FI_PROGRESS_MANUAL;
  const char *provider = fi_version() < FI_VERSION(1, 18) ? "net" : "tcp";
  hints->fabric_attr->prov_name = strdup(provider);
  CHECK(fi_getinfo(FI_VERSION(1, 16), NULL, NULL, 0, hints, &info));
  /* The name also finds RxM over that provider, which is slower. */
  while (info && strcmp(info->fabric_attr->prov_name, provider)) info = info->next;
  require(info != NULL, provider);

  struct fid_fabric *fabric;
  struct fid_domain *domain;
  struct fid_av *av;
  struct fid_mr *region;
  CHECK(fi_fabric(info->fabric_attr, &fabric, NULL));
  CHECK(fi_domain(fabric, info, &domain, NULL));
  CHECK(fi_cq_open(domain, &(struct fi_cq_attr){.format = FI_CQ_FORMAT_MSG}, &cq, NULL));
  CHECK(fi_av_open(domain, &(struct fi_av_attr){.count = 2}, &av, NULL));
  CHECK(fi_endpoint(domain, info, &ep, NULL));
  CHECK(fi_ep_bind(ep, &av->fid, 0));
  CHECK(fi_ep_bind(ep, &cq->fid, FI_SEND | FI_RECV));
  CHECK(fi_enable(ep));
  CHECK(fi_mr_reg(domain, exposed, BULK, FI_REMOTE_READ | FI_REMOTE_WRITE, 0, KEY, 0, &region, NULL));

  uint64_t mine[16] = {0}, all[2][16];
  CHECK(fi_getname(&ep->fid, mine, &(size_t){sizeof mine}));
  MPI_Allgather(mine, 16, MPI_UINT64_T, all, 16, MPI_UINT64_T, MPI_COMM_WORLD);
  require(fi_av_insert(av, all[1 - rank], 1, &peer, 0, NULL) == 1, "fi_av_insert");
}

int main(int argc, char **argv) {
  int rank;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  source = malloc(BULK), inbox = calloc(BULK, 1), exposed = calloc(BULK, 1);
  for (size_t word = 0; word < BULK / 8; word++) ((uint64_t *)source)[word] = word;
  open_endpoint(rank);
  if (rank == 1) {
    /* An empty message is the last. */
    for (size_t bytes = 1; bytes > 0;) {
      receive();
      bytes = complete(1);
      POST(fi_tinject(ep, source, 8, peer, 0));
    }
    require(!memcmp(inbox, source, BULK), "the messages' data");
  } else {
    printf("libfabric round trip\t%f\n", micros(ask, 8));
    printf("libfabric round trip after a pause\t%f\n", micros_after_pauses());
    printf("fi_tsend 64 KiB\t%f\n", MEDIUM / micros(ask, MEDIUM) / 1e3);
    printf("fi_tsend 4 MiB\t%f\n", BULK / micros(ask, BULK) / 1e3);
    printf("fi_write 64 KiB\t%f\n", MEDIUM / micros(put, MEDIUM) / 1e3);
    printf("fi_write 4 MiB\t%f\n", BULK / micros(put, BULK) / 1e3);
    printf("fi_read 4 MiB\t%f\n", BULK / micros(get, BULK) / 1e3);
    ask(0);
  }
  require(!memcmp(exposed, source, BULK), "the data of the writes and the reads");
  MPI_Finalize();
}
