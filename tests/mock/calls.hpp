// The calls that CUDA and HIP define alike, for the mocks of both: `NAME(cuda, hip)` picks the spelling.
// A hardware queue is a thread, and kernels are those compiled for the CPU in MOCK_KERNELS.
#pragma once

#include <dlfcn.h>
#include <link.h>
#include <sys/uio.h>

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <deque>
#include <functional>
#include <memory>
#include <string>
#include <thread>

#include "machine.hpp"

constexpr Status GPU_VALUE = 1, GPU_MEMORY = 2, GPU_NOT_FOUND = 500, GPU_NOT_READY = 600, GPU_UNKNOWN = 999;
// What `hipGetLastError` gives. Since ROCm 7, a later call that succeeds leaves it there.
inline thread_local Status last_error = 0;
#define GPU_CALL MAY_FAIL(last_error = GPU_UNKNOWN)
// Ends a call that releases, which it has done even if it is made to fail.
#define RELEASED(kind)                                                                             \
  tally(kind, -1);                                                                                 \
  GPU_CALL;                                                                                        \
  return 0

using Work = std::function<void()>;
using Graph = std::vector<Work>;

struct Queue {
  std::mutex mutex;
  std::condition_variable changed;
  // The work in progress stays at the front.
  std::deque<Work> work;
  u64 queued = 0, done = 0;
  // How many streams have it. The machine's lock guards this.
  int streams = 0;

  u64 push(Work next) {
    std::lock_guard<std::mutex> lock(mutex);
    return work.push_back(std::move(next)), changed.notify_all(), ++queued;
  }
  u64 end() {
    std::lock_guard<std::mutex> lock(mutex);
    return queued;
  }
  bool passed(u64 mark, bool wait) {
    std::unique_lock<std::mutex> lock(mutex);
    while (wait && done < mark) changed.wait(lock);
    if (done >= mark) return true;
    // The caller is polling, perhaps on the core that this stream needs.
    return lock.unlock(), sched_yield(), false;
  }
  void serve() {
    std::unique_lock<std::mutex> lock(mutex);
    for (;; work.pop_front(), done++, changed.notify_all()) {
      while (work.empty()) changed.wait(lock);
      Work &next = work.front();
      lock.unlock(), next(), lock.lock();
    }
  }
};

// Queues are never freed, so events and device-wide waits may name those of destroyed streams.
inline std::vector<Queue *> &queues = *new std::vector<Queue *>;
// A thread starts with no context in CUDA.
inline thread_local int current_device = NAME(-1, 0);
inline std::atomic<int> frees_waiting;
inline int current_gpu() { return machine().gpus.at(current_device); }

// HIP has four hardware queues for each priority, which further streams share.
inline Queue *queue_for(int priority) {
  constexpr size_t most = NAME(~size_t(0), 4);
  static auto &pools = *new std::map<std::pair<int, int>, std::vector<Queue *>>;
  LOCK;
  std::vector<Queue *> &pool = pools[{current_device, priority}];
  auto fewer = [](Queue *a, Queue *b) { return a->streams < b->streams; };
  if (pool.size() < most) {
    queues.push_back(pool.emplace_back(new Queue));
    std::thread(&Queue::serve, pool.back()).detach();
  }
  Queue *queue = *std::min_element(pool.rbegin(), pool.rend(), fewer);
  return queue->streams++, queue;
}

struct Stream {
  Queue *queue;
  // The queue's mark after this stream's last work.
  std::atomic<u64> end{0};
  Graph *capture = nullptr;
  int device = current_device;

  explicit Stream(int priority = 0) : queue(queue_for(priority)) {}
  ~Stream() {
    LOCK;
    queue->streams--;
  }
  u64 push(Work work) {
    LOCK;
    return end = queue->push(std::move(work));
  }
};

inline Stream &stream_of(Stream *stream) {
  if (stream) return *stream;
  static Stream *standard = new Stream;
  return *standard;
}

inline Status enqueue(Stream *stream, Work work) {
  RULE(!stream || stream->device == current_device, "the stream's device is current");
  Stream &on = stream_of(stream);
  return on.capture ? on.capture->push_back(std::move(work)) : void(on.push(std::move(work))), 0;
}

// Whether all that was queued so far has run.
inline bool device_passed(bool wait) {
  std::vector<Queue *> all = [] {
    LOCK;
    return queues;
  }();
  return std::all_of(all.begin(), all.end(), [&](Queue *queue) { return queue->passed(queue->end(), wait); });
}
inline void wait_for_device() { device_passed(true); }

API Status NAME(cuDeviceGetName, hipDeviceGetName)(char *name, int room, int) { GPU_CALL; return snprintf(name, room, "Mock"), 0; }
API Status NAME(cuDeviceTotalMem_v2, hipDeviceTotalMem)(size_t *bytes, int) { GPU_CALL; return *bytes = MEMORY, 0; }
API Status NAME(cuMemGetInfo_v2, hipMemGetInfo)(size_t *free, size_t *total) { GPU_CALL; return *free = *total = MEMORY, 0; }
API Status NAME(cuCtxSynchronize, hipDeviceSynchronize)() { wait_for_device(); GPU_CALL; return 0; }
API Status NAME(cuCtxGetStreamPriorityRange, hipDeviceGetStreamPriorityRange)(int *least, int *most) { GPU_CALL; return *least = 1, *most = -1, 0; }
API Status NAME(cuThreadExchangeStreamCaptureMode, hipThreadExchangeStreamCaptureMode)(int *mode) { GPU_CALL; return *mode = 0; }

API Status NAME(cuDeviceGetPCIBusId, hipDeviceGetPCIBusId)(char *text, int room, int device) {
  GPU_CALL;
  int gpu = machine().gpus.at(device);
  return snprintf(text, room, "%04x:%02X:00.0", pci_domain(gpu), pci_bus(gpu)), 0;
}

inline Status allocate(void **base, size_t bytes, Grain grain) {
  LOCK;
  int fd = new_memory(bytes, current_gpu(), grain);
  return fd < 0 ? GPU_MEMORY : (map_block(base, fd, bytes, Origin::Malloc), 0);
}
API Status NAME(cuMemAlloc_v2, hipMalloc)(void **base, size_t bytes) { MAY_FAIL(GPU_MEMORY); return allocate(base, bytes, COARSE); }
API Status NAME(cuMemFree_v2, hipFree)(void *base) {
  frees_waiting++, wait_for_device(), frees_waiting--;
  LOCK;
  unmap_block(base, Origin::Malloc);
  GPU_CALL;
  return 0;
}

API Status NAME(cuStreamCreateWithPriority, hipStreamCreateWithPriority)(Stream **stream, unsigned flags, int priority) {
  GPU_CALL;
  RULE(flags == 1, "streams do not block on the default stream");
  return *stream = new Stream(priority), tally("stream", 1), 0;
}
API Status NAME(cuStreamDestroy_v2, hipStreamDestroy)(Stream *stream) {
  delete stream;
  RELEASED("stream");
}
API Status NAME(cuStreamQuery, hipStreamQuery)(Stream *stream) {
  GPU_CALL;
  Stream &on = stream_of(stream);
  return on.queue->passed(on.end, false) ? 0 : GPU_NOT_READY;
}
API Status NAME(cuStreamSynchronize, hipStreamSynchronize)(Stream *stream) {
  RULE(!stream_of(stream).capture, "a capturing stream is not waited for");
  stream_of(stream).queue->passed(stream_of(stream).end, true);
  GPU_CALL;
  return 0;
}

struct Event {
  using Time = std::chrono::steady_clock::time_point;
  bool timed;
  Queue *queue = nullptr;
  u64 mark = 0;
  std::shared_ptr<Time> time = std::make_shared<Time>();
  bool passed(bool wait) const { return !queue || queue->passed(mark, wait); }
};

API Status NAME(cuEventCreate, hipEventCreateWithFlags)(Event **event, unsigned flags) {
  GPU_CALL;
  return *event = new Event{!(flags & 2)}, tally("event", 1), 0;
}
API Status NAME(cuEventDestroy_v2, hipEventDestroy)(Event *event) { delete event; RELEASED("event"); }
API Status NAME(cuEventQuery, hipEventQuery)(Event *event) { GPU_CALL; return event->passed(false) && !getenv("MOCK_STUCK_EVENTS") ? 0 : GPU_NOT_READY; }
API Status NAME(cuEventSynchronize, hipEventSynchronize)(Event *event) { event->passed(true); GPU_CALL; return 0; }
API Status NAME(cuEventRecord, hipEventRecord)(Event *event, Stream *stream) {
  GPU_CALL;
  if (stream_of(stream).capture) return 0;
  event->queue = stream_of(stream).queue;
  return event->mark = stream_of(stream).push([time = event->time] { *time = Event::Time::clock::now(); }), 0;
}
API Status NAME(cuStreamWaitEvent, hipStreamWaitEvent)(Stream *stream, Event *event, unsigned) {
  GPU_CALL;
  return enqueue(stream, [recorded = *event] { recorded.passed(true); });
}
API Status NAME(cuEventElapsedTime, hipEventElapsedTime)(float *milliseconds, Event *start, Event *end) {
  GPU_CALL;
  if (!start->timed || !end->timed) return GPU_VALUE;
  if (!start->passed(false) || !end->passed(false)) return GPU_NOT_READY;
  return *milliseconds = std::chrono::duration<float, std::milli>(*end->time - *start->time).count(), 0;
}

API Status NAME(cuStreamIsCapturing, hipStreamIsCapturing)(Stream *stream, int *status) { GPU_CALL; return *status = !!stream_of(stream).capture, 0; }
API Status NAME(cuStreamBeginCapture_v2, hipStreamBeginCapture)(Stream *stream, int) {
  GPU_CALL;
  return !stream || stream->capture ? GPU_VALUE : (stream->capture = new Graph, 0);
}
API Status NAME(cuStreamEndCapture, hipStreamEndCapture)(Stream *stream, Graph **graph) {
  std::unique_ptr<Graph> captured(stream->capture);
  stream->capture = nullptr;
  GPU_CALL;
  return *graph = captured.release(), tally("graph", 1), 0;
}
API Status NAME(cuGraphInstantiateWithFlags, hipGraphInstantiateWithFlags)(Graph **ready, Graph *graph, u64) {
  GPU_CALL;
  return *ready = new Graph(*graph), tally("executable graph", 1), 0;
}
API Status NAME(cuGraphDestroy, hipGraphDestroy)(Graph *graph) { delete graph; RELEASED("graph"); }
API Status NAME(cuGraphExecDestroy, hipGraphExecDestroy)(Graph *graph) { delete graph; RELEASED("executable graph"); }
API Status NAME(cuGraphLaunch, hipGraphLaunch)(Graph *graph, Stream *stream) {
  GPU_CALL;
  for (Work &work : *graph) enqueue(stream, work);
  return 0;
}

inline void *kernel_symbol(const std::string &name) {
  std::string paths = std::string(setting("MOCK_KERNELS", "")) + ":";
  for (size_t start = 0, end; (end = paths.find(':', start)) != paths.npos; start = end + 1) {
    if (end == start) continue;
    void *library = dlopen(paths.substr(start, end - start).c_str(), RTLD_NOW);
    RULE(library, dlerror());
    if (void *symbol = dlsym(library, name.c_str())) return symbol;
  }
  return nullptr;
}

// Has kernels show each word that they read, modify and write, if some GPUs lack atomics. A process
// launches on one GPU.
inline void watch_atomics() {
  static std::atomic<int> gpu;
  if (!getenv("MOCK_NO_ATOMICS")) return;
  gpu = current_gpu();
  auto *observer = (void (**)(const void *))kernel_symbol("cpu_atomic_observer");
  RULE(observer, "the kernels report their atomics");
  *observer = [](const void *word) {
    LOCK;
    auto *found = block_at(word);
    RULE(!found || has_atomics(gpu, found->second.owner), "no atomic crosses a link that has none");
  };
}

using Kernel = void (*)(const unsigned *, const unsigned *, unsigned, void **);

API Status NAME(cuModuleLoadData, hipModuleLoadData)(char **module, const void *) { GPU_CALL; return *module = new char, tally("module", 1), 0; }
API Status NAME(cuModuleUnload, hipModuleUnload)(char *module) { wait_for_device(), delete module; RELEASED("module"); }
API Status NAME(cuOccupancyMaxActiveBlocksPerMultiprocessor, hipModuleOccupancyMaxActiveBlocksPerMultiprocessor)(int *blocks, Kernel, int, size_t) { GPU_CALL; return *blocks = 4, 0; }
API Status NAME(cuModuleGetFunction, hipModuleGetFunction)(void **kernel, char *, const char *name) {
  GPU_CALL;
  return (*kernel = kernel_symbol(std::string("cpu_launch_") + name)) ? 0 : last_error = GPU_NOT_FOUND;
}
API Status NAME(cuModuleGetGlobal_v2, hipModuleGetGlobal)(void **address, size_t *bytes, char *, const char *name) {
  GPU_CALL;
  Dl_info info;
  ElfW(Sym) *symbol;
  if (!(*address = kernel_symbol(name)) || !dladdr1(*address, &info, (void **)&symbol, RTLD_DL_SYMENT)) return last_error = GPU_NOT_FOUND;
  return *bytes = symbol->st_size, 0;
}

// A runtime reads the arguments' number and sizes from the code object. With none here, this relies on
// the null pointer that oxshmem puts after the last, and keeps all that each could hold.
API Status NAME(cuLaunchKernel, hipModuleLaunchKernel)(
    Kernel kernel, unsigned bx, unsigned by, unsigned bz, unsigned tx, unsigned ty, unsigned tz,
    unsigned shared, Stream *stream, char **arguments, void **) {
  GPU_CALL;
  watch_atomics();
  if (const char *most = getenv("MOCK_MOST_BLOCKS")) {
    Dl_info symbol;
    bool is_helpers = dladdr((void *)kernel, &symbol) && strstr(symbol.dli_sname, "oxshmem_help");
    RULE(is_helpers || bx <= unsigned(atoi(most)), "a launch has at most MOCK_MOST_BLOCKS blocks");
  }
  constexpr size_t MOST = 4096; // read in two pieces, as the second may lie in an unmapped page
  struct alignas(64) Argument { char bytes[MOST]; };
  std::vector<Argument> kept;
  for (; *arguments; arguments++) {
    size_t first = MOST - uintptr_t(*arguments) % MOST;
    iovec to{kept.emplace_back().bytes, MOST}, from[]{{*arguments, first}, {*arguments + first, MOST - first}};
    RULE(process_vm_readv(getpid(), &to, 1, from, 2, 0) > 0, "arguments are readable");
  }
  return enqueue(stream, [=]() mutable {
    std::vector<void *> pointers;
    for (Argument &argument : kept) pointers.push_back(argument.bytes);
    unsigned grid[]{bx, by, bz}, block[]{tx, ty, tz};
    kernel(grid, block, shared, pointers.data());
  });
}
