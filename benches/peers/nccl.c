// Times NCCL's sum of bf16 as benches/collectives/on_stream.rs times ours. Each rank counts as a host, so
// that all can share one GPU and their data goes over TCP on loopback.
#include <cuda_runtime_api.h>
#include <mpi.h>
#include <nccl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { SAMPLES = 5, PERIOD = 7 };

#define MUST(call) ((call) ? (fprintf(stderr, "%s failed\n", #call), exit(1)) : (void)0)

static unsigned short bf16(float value) {
  unsigned bits;
  memcpy(&bits, &value, sizeof bits);
  return bits >> 16;
}

static int ascending(const void *a, const void *b) {
  return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

int main(int argc, char **argv) {
  static const int sizes[] = {1 << 10, 16 << 10, 128 << 10, 1 << 20, 8 << 20, 64 << 20};
  int me, pes, gpus, most_calls = argc > 2 ? atoi(argv[2]) : 100;
  char host[32];
  MPI_Init(NULL, NULL);
  MPI_Comm_rank(MPI_COMM_WORLD, &me);
  MPI_Comm_size(MPI_COMM_WORLD, &pes);
  snprintf(host, sizeof host, "rank%d", me);
  setenv("NCCL_HOSTID", host, 1), setenv("NCCL_NET", "Socket", 1), setenv("NCCL_SOCKET_IFNAME", "lo", 1);
  setenv("NCCL_NET_PLUGIN", "none", 1), setenv("NCCL_IB_DISABLE", "1", 1);
  ncclUniqueId id;
  ncclComm_t comm;
  cudaStream_t stream;
  MUST(cudaGetDeviceCount(&gpus) || cudaSetDevice(me % gpus) || cudaStreamCreate(&stream));
  if (me == 0) MUST(ncclGetUniqueId(&id));
  MPI_Bcast(&id, sizeof id, MPI_BYTE, 0, MPI_COMM_WORLD);
  MUST(ncclCommInitRank(&comm, pes, id, me));
  for (size_t size = 0; size < sizeof sizes / sizeof *sizes; ++size) {
    int bytes = sizes[size], len = bytes / 2, calls = (32 << 20) / bytes;
    calls = calls < 1 ? 1 : calls > most_calls ? most_calls : calls;
    unsigned short *values = malloc(bytes);
    void *source, *dest;
    for (int i = 0; i < len; ++i) values[i] = bf16(i % PERIOD + me % 2);
    MUST(cudaMalloc(&source, bytes) || cudaMalloc(&dest, bytes));
    MUST(cudaMemcpy(source, values, bytes, cudaMemcpyDefault) || cudaDeviceSynchronize());
    double samples[1 + SAMPLES];
    for (int sample = 0; sample <= SAMPLES; ++sample) {
      MPI_Barrier(MPI_COMM_WORLD);
      double start = MPI_Wtime();
      for (int i = 0; i < calls; ++i) MUST(ncclAllReduce(source, dest, len, ncclBfloat16, ncclSum, comm, stream));
      MUST(cudaStreamSynchronize(stream));
      double each = (MPI_Wtime() - start) * 1e6 / calls;
      MPI_Allreduce(&each, samples + sample, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    }
    MUST(cudaMemcpy(values, dest, bytes, cudaMemcpyDefault));
    for (int i = 0; i < len; ++i) MUST(values[i] != bf16(i % PERIOD * pes + pes / 2));
    qsort(samples + 1, SAMPLES, sizeof(double), ascending);
    if (me == 0) printf("sum %d\t%.3f\n", bytes, samples[1 + SAMPLES / 2]), fflush(stdout);
    MUST(cudaFree(source) || cudaFree(dest));
    free(values);
  }
  MUST(ncclCommDestroy(comm));
  MPI_Finalize();
}
