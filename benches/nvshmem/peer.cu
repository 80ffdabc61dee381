// Runs the kernels of `oxshmem bench --heap gpu` and of two examples on NVSHMEM, and checks their data.
// It prints a line for each case: name, bytes, a tab and the value. Each value is the median of several runs, with
// the best of several launch shapes. Its arguments name the groups to run.
#include <mpi.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <string>
#include <vector>

#include "../../examples/experts/kernels/experts.hip"
#include "../../examples/jacobi/kernels/jacobi.hip"
#include "../../launcher/kernels/bench.hip"

namespace {

using Kernel = void (*)(Context, Team, Work);
constexpr size_t MiB = 1 << 20, longest = 64 * MiB, slots = 4, flag_bytes = 8 * flag_gap * flag_places;
const Team world{NVSHMEM_TEAM_WORLD};
Context ctx;
Work base;

void require(bool holds, const char *what) {
  if (holds) return;
  fprintf(stderr, "peer: PE %d: %s (CUDA: %s)\n", ctx.pe, what, cudaGetErrorString(cudaGetLastError()));
  MPI_Abort(MPI_COMM_WORLD, 1);
}

void settle() {
  require(cudaDeviceSynchronize() == cudaSuccess, "a kernel failed");
  MPI_Barrier(MPI_COMM_WORLD);
}

template <class T> T *symmetric(size_t count) {
  T *at = static_cast<T *>(nvshmem_calloc(count, sizeof(T)));
  return require(at, "the heap is too small"), at;
}
template <class T> T *upload(T *to, const std::vector<T> &from) {
  return cudaMemcpy(to, from.data(), from.size() * sizeof(T), cudaMemcpyHostToDevice), to;
}
template <class T> T *upload(const std::vector<T> &from) {
  T *to;
  return cudaMalloc(&to, from.size() * sizeof(T)), upload(to, from);
}
template <class T> std::vector<T> download(const T *from, size_t count) {
  std::vector<T> to(count);
  return cudaMemcpy(to.data(), from, count * sizeof(T), cudaMemcpyDeviceToHost), to;
}

template <class F> double median(F sample) {
  std::vector<double> samples(7);
  for (double &value : samples) settle(), value = sample();
  std::sort(samples.begin(), samples.end());
  return samples[samples.size() / 2];
}

// The microseconds that the GPU takes over what `queue` queues.
template <class F> double microseconds(F queue) {
  cudaEvent_t start, end;
  float milliseconds;
  cudaEventCreate(&start), cudaEventCreate(&end);
  cudaEventRecord(start), queue(), cudaEventRecord(end), cudaEventSynchronize(end);
  cudaEventElapsedTime(&milliseconds, start, end);
  return cudaEventDestroy(start), cudaEventDestroy(end), milliseconds * 1e3;
}

void report(const std::string &name, size_t bytes, double value) {
  if (ctx.pe == 0) printf("%s %zu\t%.4f\n", name.c_str(), bytes, value), fflush(stdout);
}

Work fresh(size_t bytes) {
  settle(), cudaMemset(base.dest, 0, slots * longest + MiB), cudaMemset(base.result, 0, 16), settle();
  Work work = base;
  return work.bytes = bytes, work;
}

void check(Work work, bool holder, int first, u32 parts, size_t offset) {
  settle(), work.peer = first;
  if (holder) verify<<<256, 256>>>(ctx, world, work, parts, offset);
  require(!download(work.result, 2)[1], "wrong data");
}

// The microseconds that a round takes in one block, on the first `active` PEs.
double latency(Kernel kernel, Work work, int active, std::vector<int> shapes) {
  double best = 1e30;
  work.rounds = std::clamp<size_t>(2 * MiB / (work.bytes + 1), 2, 500);
  for (int threads : shapes)
    best = std::min(best, median([&] {
      cudaMemset(work.flags, 0, flag_bytes), settle();
      if (ctx.pe < active) kernel<<<1, threads>>>(ctx, world, work);
      require(cudaGetLastError() == cudaSuccess, "a launch failed");
      return download(work.result, 1)[0] / 1e3 / work.rounds;
    }));
  return best;
}

void pairs() {
  auto sizes = [](const char *name, Kernel word, Kernel block, int active, int holder) {
    for (size_t bytes : {size_t(8), size_t(4096), MiB, longest}) {
      if (bytes == longest && block != put_block) continue;
      Work work = fresh(bytes);
      report(name, bytes, bytes == 8 ? latency(word, work, active, {1}) : latency(block, work, active, {256, 1024}));
      check(work, ctx.pe == holder, work.peer, 1, 0);
    }
  };
  sizes("put-latency", put_word, put_block, 1, 1);
  sizes("get-latency", get_word, get_block, 1, 0);
  sizes("ping-pong", ping_pong_word, ping_pong_block, 2, 1);
  std::pair<std::string, Kernel> atomics[] = {
      {"fetch-add", fetch_add}, {"add", add}, {"swap", swap}, {"compare-swap", compare_swap}};
  for (auto [name, kernel] : atomics) {
    Work work = fresh(8);
    report("atomics/" + name, 8, latency(kernel, work, 1, {1}));
    check(work, false, 0, 0, 0);
  }
}

void bandwidth() {
  for (auto [from, to] : {std::pair{0, 0}, {1, 0}, {4, 0}, {0, 1}, {3, 10}})
    for (bool puts : {true, false}) {
      Work work = fresh(longest);
      work.source += from, work.dest += to;
      double best = 1e30;
      for (int blocks : {256, 1024, 4096})
        best = std::min(best, median([&] {
          return microseconds([&] {
            for (size_t i = 0; ctx.pe == 0 && i < 2 * slots; ++i) {
              Work slot = work;
              slot.source += i % slots * longest, slot.dest += i % slots * longest;
              (puts ? put_grid : get_grid)<<<blocks, 256>>>(ctx, world, slot);
            }
          });
        }));
      std::string offsets = from || to ? "/" + std::to_string(from) + "," + std::to_string(to) : "";
      report((puts ? "put-bandwidth" : "get-bandwidth") + offsets, longest, 2 * slots * longest / best / 1e3);
      check(work, ctx.pe == puts, work.peer, 1, from);
    }
}

void collectives() {
  std::vector<int> shapes{32, 256, 1024};
  report("barrier", 0, latency(team_barrier, fresh(0), ctx.pes, shapes));
  auto sizes = [&](const char *name, Kernel kernel, u32 parts, bool scatters) {
    for (size_t bytes : {size_t(8), size_t(4096), MiB / 16, MiB}) {
      Work work = fresh(bytes);
      report(name, bytes, latency(kernel, work, ctx.pes, bytes > 4096 ? std::vector{512, 1024} : shapes));
      check(work, true, 0, parts, scatters ? ctx.pe * bytes : 0);
    }
  };
  sizes("broadcast", team_broadcast, 1, false);
  sizes("fcollect", team_fcollect, ctx.pes, false);
  sizes("alltoall", team_alltoall, ctx.pes, true);
  sizes("reduce", team_reduce, 0, false);
}

// As `examples/jacobi`, which checks against a sequential solution and prints the same checksum.
void jacobi_example() {
  constexpr u32 rows = 4, columns = 1024, sweeps = 1000, size = (rows + 2) * columns;
  std::vector<float> start(2 * size);
  for (u32 at = 0; at < 2 * size; ++at) {
    u32 row = (ctx.pe * rows + at % size / columns + ctx.pes * rows - 1) % (ctx.pes * rows);
    start[at] = (row * 31 + at % columns * 17) % 101;
  }
  float *strips = symmetric<float>(2 * size);
  u64 *arrived = symmetric<u64>(2);
  report("jacobi", 0, median([&] {
    upload(strips, start), cudaMemset(arrived, 0, 16), settle();
    return microseconds([&] { jacobi<<<1, 1024>>>(ctx, strips, arrived, rows, columns, sweeps); }) / sweeps;
  }));
  double checksum = 0;
  for (float value : download(strips + sweeps % 2 * size + columns, rows * columns)) checksum += value;
  report("jacobi/checksum", 0, checksum);
}

// As `examples/experts`.
void experts_example() {
  constexpr u32 tokens = 128, top = 8, hidden = 7168, experts = 256, rows = tokens * top, rounds = 20;
  std::vector<Choice> choices;
  std::vector<u32> counts(ctx.pes);
  std::vector<bf16> input;
  for (u32 i = 0; i < rows; ++i) {
    u32 expert = ((ctx.pe * tokens + i / top + 1) * 0x9e3779b1u / 4096 + i % top * 37) % experts;
    u32 pe = expert * ctx.pes / experts;
    choices.push_back({pe, counts[pe]++, expert});
  }
  for (u32 i = 0; i < tokens * hidden; ++i) input.push_back(bf16(float((i + i / hidden + ctx.pe) % 7)));
  Layer l{upload(choices), upload(counts), upload(input), upload(input),
          symmetric<bf16>(size_t(ctx.pes) * rows * hidden), symmetric<bf16>(rows * hidden),
          symmetric<u64>(2 * ctx.pes), symmetric<u64>(ctx.pes * rows), symmetric<u64>(rows),
          tokens, top, hidden};
  u64 round = 0;
  auto layers = [&](u32 count) {
    for (u32 i = 0; i < count; ++i) {
      dispatch_send<<<rows, 128>>>(ctx, l, ++round);
      dispatch_receive<<<rows, 128>>>(ctx, l, round);
      combine_send<<<rows, 128>>>(ctx, l, round);
      combine_receive<<<tokens, 1024>>>(ctx, l, round);
    }
  };
  report("experts", 0, median([&] {
    // These line the PEs up, should one's host start late.
    layers(rounds);
    return microseconds([&] { layers(rounds); }) / rounds;
  }));
  std::vector<bf16> output = download(l.output, tokens * hidden);
  for (u32 i = 0; i < tokens * hidden; ++i) {
    u32 factor = 0;
    for (u32 k = 0; k < top; ++k) factor += choices[i / hidden * top + k].expert % 4 + 1;
    require(float(output[i]) == float(bf16(float(input[i]) * factor / top)), "a wrong output");
  }
}

} // namespace

int main(int count, char **groups) {
  MPI_Init(&count, &groups);
  MPI_Comm_rank(MPI_COMM_WORLD, &ctx.pe), MPI_Comm_size(MPI_COMM_WORLD, &ctx.pes);
  int gpus = 0;
  require(cudaGetDeviceCount(&gpus) == cudaSuccess && gpus, "there is no GPU");
  cudaSetDevice(ctx.pe % gpus);
  nvshmemx_uniqueid_t id = NVSHMEMX_UNIQUEID_INITIALIZER;
  nvshmemx_init_attr_t attributes = NVSHMEMX_INIT_ATTR_INITIALIZER;
  if (ctx.pe == 0) nvshmemx_get_uniqueid(&id);
  MPI_Bcast(&id, sizeof id, MPI_BYTE, 0, MPI_COMM_WORLD);
  nvshmemx_set_attr_uniqueid_args(ctx.pe, ctx.pes, &id, &attributes);
  require(!nvshmemx_init_attr(NVSHMEMX_INIT_WITH_UNIQUEID, &attributes), "NVSHMEM did not start");

  size_t room = slots * longest + MiB;
  base = {symmetric<char>(room), symmetric<char>(room), symmetric<u64>(flag_bytes / 8), symmetric<u64>(2)};
  base.peer = ctx.pe ^ 1;
  fill<<<256, 256>>>(ctx, reinterpret_cast<float *>(base.source), room / 4);
  for (int i = 1; i < count; ++i) {
    std::string group = groups[i];
    require(group == "pairs" || group == "collectives" || group == "examples",
            "the groups are pairs, collectives and examples");
    if (group == "pairs") pairs(), bandwidth();
    if (group == "collectives") collectives();
    if (group == "examples") jacobi_example(), experts_example();
  }
  settle();
  nvshmem_finalize();
  MPI_Finalize();
}
