// What helper blocks cost a matrix product that runs beside a block's long puts. Run it with and without them:
//   nvcc -std=c++17 -O3 -arch=native helpers.cu -IPREFIX/include -LPREFIX/lib -lshmem -lcublas -o helpers
//   for n in 0 all; do OXSHMEM_GPU_HELPERS=$n CUDA_MODULE_LOADING=LAZY oxshmem run -n 1 ./helpers; done
// Each line has the median microseconds of a product in bf16, and what the block moved meanwhile.
#include <cublas_v2.h>
#include <shmemx_gpu.hpp>

#include <algorithm>
#include <chrono>
#include <vector>

using namespace oxshmem;

constexpr size_t put_bytes = 16 << 20;

struct Progress { volatile u64 stop, puts; };

// Starts a put every `period` nanoseconds, or as soon as it can, until it is told to stop.
__global__ void put_repeatedly(Context ctx, char *dest, const char *source, u64 period, Progress *progress) {
  constexpr u64 longest = 5'000'000'000;
  u64 start = port::nanoseconds(), puts = 0;
  auto goes_on = [&] {
    while (port::nanoseconds() - start < puts * period) __nanosleep(1000);
    progress->puts = puts++;
    return !progress->stop && port::nanoseconds() - start < longest;
  };
  while (Block{}.once(goes_on)) put(ctx, dest, source, put_bytes, ctx.my_pe(), Block{});
}

void require(bool holds, const char *what) {
  if (!holds) fprintf(stderr, "helpers: %s\n", what), shmem_global_exit(1);
}

int main() {
  constexpr size_t widest = 8192, matrix_bytes = 2 * widest * widest;
  shmem_init();
  char *source = static_cast<char *>(shmemx_gpu_malloc(2 * put_bytes)), *dest = source + put_bytes, *matrices;
  std::vector<char> data(matrix_bytes), arrived(put_bytes);
  for (size_t i = 0; i < data.size(); ++i) data[i] = i % 2 ? 0x3c : u32(i) * 0x9e3779b1u >> 24;
  Progress *progress;
  cudaStream_t products, puts;
  cublasHandle_t blas;
  require(!cudaMalloc(&matrices, 2 * matrix_bytes) && !cudaMallocHost(&progress, sizeof *progress), "no memory");
  cudaMemcpy(matrices, data.data(), matrix_bytes, cudaMemcpyDefault);
  cudaMemcpy(source, data.data(), put_bytes, cudaMemcpyDefault);
  cudaStreamCreate(&products), cudaStreamCreate(&puts);
  require(!cublasCreate(&blas) && !cublasSetStream(blas, products), "cuBLAS did not start");

  for (int n : {2048, 8192}) {
    // The microseconds of a product, and the gigabytes a second that are put meanwhile.
    auto measure = [&] {
      std::vector<std::pair<double, double>> samples(7);
      for (auto &sample : samples) {
        float one = 1, zero = 0;
        int count = n == widest ? 8 : 400;
        u64 before = progress->puts;
        auto start = std::chrono::steady_clock::now();
        for (int i = 0; i < count; ++i)
          require(!cublasGemmEx(blas, CUBLAS_OP_T, CUBLAS_OP_N, n, n, n, &one, matrices, CUDA_R_16BF, n, matrices,
                                CUDA_R_16BF, n, &zero, matrices + matrix_bytes, CUDA_R_16BF, n, CUBLAS_COMPUTE_32F,
                                CUBLAS_GEMM_DEFAULT), "a product failed");
        require(!cudaStreamSynchronize(products), "a product failed");
        double took = std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count();
        sample = {took / count, (progress->puts - before) * put_bytes / took / 1e3};
      }
      std::sort(samples.begin(), samples.end());
      return samples[samples.size() / 2];
    };
    printf("product of %d, alone: %.1f us\n", n, measure().first);
    for (u64 period : {1'000'000, 0}) {
      progress->stop = progress->puts = 0;
      cudaMemsetAsync(dest, 0, put_bytes, puts);
      put_repeatedly<<<1, 1024, 0, puts>>>(shmemx_gpu_context(), dest, source, period, progress);
      while (!progress->puts) require(cudaStreamQuery(puts) == cudaErrorNotReady, "the puts did not start");
      auto [microseconds, rate] = measure();
      progress->stop = 1;
      require(!cudaMemcpy(arrived.data(), dest, put_bytes, cudaMemcpyDefault), "the puts failed");
      require(std::equal(arrived.begin(), arrived.end(), data.begin()), "wrong data");
      printf("product of %d, beside %s: %.1f us; %.1f GB/s\n", n, period ? "a put each ms" : "puts without a pause",
             microseconds, rate);
    }
  }
  shmem_finalize();
}
