// A double of HIP. A stream is a thread, and kernels are those compiled for the CPU in DOUBLE_KERNELS.
#pragma once

#include <dlfcn.h>
#include <link.h>
#include <sys/uio.h>

#include <chrono>
#include <condition_variable>
#include <deque>
#include <functional>
#include <memory>
#include <string>
#include <thread>

#include "machine.hpp"

constexpr Status HIP_VALUE = 1, HIP_MEMORY = 2, HIP_NOT_FOUND = 500, HIP_NOT_READY = 600, HIP_UNKNOWN = 999;
#define HIP_CALL MAY_FAIL(HIP_UNKNOWN)
// Ends a call that releases, which it has done even if it is made to fail.
#define RELEASED(kind)                                                                             \
  tally(kind, -1);                                                                                 \
  HIP_CALL;                                                                                        \
  return 0

using Work = std::function<void()>;
using Graph = std::vector<Work>;

struct Queue {
  std::mutex mutex;
  std::condition_variable changed;
  // The work in progress stays at the front.
  std::deque<Work> work;
  u64 queued = 0, done = 0;
  bool closed = false;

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
      while (work.empty() && !closed) changed.wait(lock);
      if (work.empty()) return;
      Work &next = work.front();
      lock.unlock(), next(), lock.lock();
    }
  }
};

// Queues are never freed, so events and device-wide waits may name those of destroyed streams.
inline std::vector<Queue *> &queues = *new std::vector<Queue *>;
inline thread_local int current_device = 0;
inline int current_gpu() { return machine().gpus.at(current_device); }

struct Stream {
  Queue *queue = new Queue;
  Graph *capture = nullptr;
  int device = current_device;

  Stream() {
    LOCK;
    queues.push_back(queue);
    std::thread(&Queue::serve, queue).detach();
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
  return on.capture ? on.capture->push_back(std::move(work)) : void(on.queue->push(std::move(work))), 0;
}

inline void wait_for_device() {
  std::vector<Queue *> all = [] {
    LOCK;
    return queues;
  }();
  for (Queue *queue : all) queue->passed(queue->end(), true);
}

API const char *hipGetErrorName(Status status) {
  return status == HIP_MEMORY ? "hipErrorOutOfMemory" : status == HIP_NOT_FOUND ? "hipErrorNotFound" : "hipErrorUnknown";
}
API Status hipInit(unsigned) { HIP_CALL; return 0; }
API Status hipRuntimeGetVersion(int *version) { HIP_CALL; return *version = ROCM * 10000000 + 200000, 0; }
API Status hipGetDeviceCount(int *count) { HIP_CALL; return *count = machine().gpus.size(), 0; }
API Status hipGetDevice(int *device) { HIP_CALL; return *device = current_device, 0; }
API Status hipDevicePrimaryCtxGetState(int, unsigned *flags, int *active) { return *flags = *active = 0; }
API Status hipDeviceGetName(char *name, int room, int) { HIP_CALL; return snprintf(name, room, "Double"), 0; }
API Status hipDeviceTotalMem(size_t *bytes, int) { HIP_CALL; return *bytes = MEMORY, 0; }
API Status hipMemGetInfo(size_t *free, size_t *total) { HIP_CALL; return *free = *total = MEMORY, 0; }
API Status hipDeviceSynchronize() { wait_for_device(); HIP_CALL; return 0; }
API Status hipDeviceGetStreamPriorityRange(int *least, int *most) { HIP_CALL; return *least = 1, *most = -1, 0; }
API Status hipThreadExchangeStreamCaptureMode(int *mode) { HIP_CALL; return *mode = 0; }

API Status hipSetDevice(int device) {
  HIP_CALL;
  return size_t(device) < machine().gpus.size() ? (current_device = device, 0) : HIP_VALUE;
}

API Status hipDeviceGetPCIBusId(char *text, int room, int device) {
  HIP_CALL;
  int gpu = machine().gpus.at(device);
  return snprintf(text, room, "%04x:%02X:00.0", pci_domain(gpu), pci_bus(gpu)), 0;
}

API Status hipDeviceGetAttribute(int *value, int which, int) {
  HIP_CALL;
  switch (which) {
  case 63: return *value = 8, 0;
  case 74: return *value = 64 << 10, 0;
  case 87: return *value = atoi(setting("DOUBLE_WAVE", "64")), 0;
  default: return HIP_VALUE;
  }
}

inline Status allocate(void **base, size_t bytes, Grain grain) {
  LOCK;
  int fd = new_memory(bytes, current_gpu(), grain);
  return fd < 0 ? HIP_MEMORY : (map_block(base, fd, bytes, Origin::Hip), 0);
}
API Status hipMalloc(void **base, size_t bytes) { MAY_FAIL(HIP_MEMORY); return allocate(base, bytes, COARSE); }
API Status hipExtMallocWithFlags(void **base, size_t bytes, unsigned flags) {
  MAY_FAIL(HIP_MEMORY);
  return allocate(base, bytes, flags == 1 ? FINE : COARSE);
}
API Status hipFree(void *base) {
  wait_for_device();
  LOCK;
  unmap_block(base, Origin::Hip);
  HIP_CALL;
  return 0;
}

inline Block *known_to_hip(const void *pointer, size_t bytes) {
  LOCK;
  Block *block = copy_end(pointer, bytes, current_gpu());
  RULE(!block || block->origin != Origin::Virtual, "HIP does not know HSA's virtual memory");
  return block;
}
API Status hipMemcpyAsync(void *to, const void *from, size_t bytes, int kind, Stream *stream) {
  HIP_CALL;
  RULE(kind == 4, "the direction is inferred");
  known_to_hip(to, bytes), known_to_hip(from, bytes);
  return enqueue(stream, [=] { memcpy(to, from, bytes); });
}
API Status hipMemsetD8Async(void *to, unsigned char byte, size_t bytes, Stream *stream) {
  HIP_CALL;
  return known_to_hip(to, bytes) ? enqueue(stream, [=] { memset(to, byte, bytes); }) : HIP_VALUE;
}

API Status hipStreamCreateWithPriority(Stream **stream, unsigned flags, int) {
  HIP_CALL;
  RULE(flags == 1, "streams do not block on the default stream");
  return *stream = new Stream, tally("stream", 1), 0;
}
API Status hipStreamDestroy(Stream *stream) {
  Queue *queue = stream->queue;
  queue->push([queue] { queue->closed = true; });
  delete stream;
  RELEASED("stream");
}
API Status hipStreamQuery(Stream *stream) {
  HIP_CALL;
  Queue *queue = stream_of(stream).queue;
  return queue->passed(queue->end(), false) ? 0 : HIP_NOT_READY;
}
API Status hipStreamSynchronize(Stream *stream) {
  RULE(!stream_of(stream).capture, "a capturing stream is not waited for");
  Queue *queue = stream_of(stream).queue;
  queue->passed(queue->end(), true);
  HIP_CALL;
  return 0;
}
API Status hipStreamAddCallback(Stream *stream, void (*call)(Stream *, Status, void *), void *data, unsigned) {
  HIP_CALL;
  RULE(!stream_of(stream).capture, "a callback cannot be captured");
  return enqueue(stream, [=] { call(stream, 0, data); });
}

struct Event {
  using Time = std::chrono::steady_clock::time_point;
  bool timed;
  Queue *queue = nullptr;
  u64 mark = 0;
  std::shared_ptr<Time> time = std::make_shared<Time>();
  bool passed(bool wait) const { return !queue || queue->passed(mark, wait); }
};

API Status hipEventCreateWithFlags(Event **event, unsigned flags) {
  HIP_CALL;
  return *event = new Event{!(flags & 2)}, tally("event", 1), 0;
}
API Status hipEventDestroy(Event *event) { delete event; RELEASED("event"); }
API Status hipEventQuery(Event *event) { HIP_CALL; return event->passed(false) && !getenv("DOUBLE_STUCK_EVENTS") ? 0 : HIP_NOT_READY; }
API Status hipEventSynchronize(Event *event) { event->passed(true); HIP_CALL; return 0; }
API Status hipEventRecord(Event *event, Stream *stream) {
  HIP_CALL;
  if (stream_of(stream).capture) return 0;
  event->queue = stream_of(stream).queue;
  return event->mark = event->queue->push([time = event->time] { *time = Event::Time::clock::now(); }), 0;
}
API Status hipStreamWaitEvent(Stream *stream, Event *event, unsigned) {
  HIP_CALL;
  return enqueue(stream, [recorded = *event] { recorded.passed(true); });
}
API Status hipEventElapsedTime(float *milliseconds, Event *start, Event *end) {
  HIP_CALL;
  if (!start->timed || !end->timed) return HIP_VALUE;
  if (!start->passed(false) || !end->passed(false)) return HIP_NOT_READY;
  return *milliseconds = std::chrono::duration<float, std::milli>(*end->time - *start->time).count(), 0;
}

API Status hipStreamIsCapturing(Stream *stream, int *status) { HIP_CALL; return *status = !!stream_of(stream).capture, 0; }
API Status hipStreamBeginCapture(Stream *stream, int) {
  HIP_CALL;
  return !stream || stream->capture ? HIP_VALUE : (stream->capture = new Graph, 0);
}
API Status hipStreamEndCapture(Stream *stream, Graph **graph) {
  std::unique_ptr<Graph> captured(stream->capture);
  stream->capture = nullptr;
  HIP_CALL;
  return *graph = captured.release(), tally("graph", 1), 0;
}
API Status hipGraphInstantiateWithFlags(Graph **ready, Graph *graph, u64) {
  HIP_CALL;
  return *ready = new Graph(*graph), tally("executable graph", 1), 0;
}
API Status hipGraphDestroy(Graph *graph) { delete graph; RELEASED("graph"); }
API Status hipGraphExecDestroy(Graph *graph) { delete graph; RELEASED("executable graph"); }
API Status hipGraphLaunch(Graph *graph, Stream *stream) {
  HIP_CALL;
  for (Work &work : *graph) enqueue(stream, work);
  return 0;
}

inline void *kernel_symbol(const std::string &name) {
  std::string paths = std::string(setting("DOUBLE_KERNELS", "")) + ":";
  for (size_t start = 0, end; (end = paths.find(':', start)) != paths.npos; start = end + 1) {
    if (end == start) continue;
    void *library = dlopen(paths.substr(start, end - start).c_str(), RTLD_NOW);
    RULE(library, dlerror());
    if (void *symbol = dlsym(library, name.c_str())) return symbol;
  }
  return nullptr;
}

using Kernel = void (*)(const unsigned *, const unsigned *, unsigned, void **);

API Status hipModuleLoadData(char **module, const void *) { HIP_CALL; return *module = new char, tally("module", 1), 0; }
API Status hipModuleUnload(char *module) { wait_for_device(), delete module; RELEASED("module"); }
API Status hipModuleOccupancyMaxActiveBlocksPerMultiprocessor(int *blocks, Kernel, int, size_t) { HIP_CALL; return *blocks = 4, 0; }
API Status hipModuleGetFunction(void **kernel, char *, const char *name) {
  HIP_CALL;
  return (*kernel = kernel_symbol(std::string("cpu_launch_") + name)) ? 0 : HIP_NOT_FOUND;
}
API Status hipModuleGetGlobal(void **address, size_t *bytes, char *, const char *name) {
  HIP_CALL;
  Dl_info info;
  ElfW(Sym) *symbol;
  if (!(*address = kernel_symbol(name)) || !dladdr1(*address, &info, (void **)&symbol, RTLD_DL_SYMENT)) return HIP_NOT_FOUND;
  return *bytes = symbol->st_size, 0;
}

// HIP reads the arguments' number and sizes from the code object. With none here, this relies on
// the null pointer that oxshmem puts after the last, and keeps all that each could hold.
API Status hipModuleLaunchKernel(Kernel kernel, unsigned bx, unsigned by, unsigned bz, unsigned tx, unsigned ty,
                                 unsigned tz, unsigned shared, Stream *stream, char **arguments, void **) {
  HIP_CALL;
  struct alignas(64) Argument { char bytes[PAGE]; };
  std::vector<Argument> kept;
  for (; *arguments; arguments++) {
    size_t first = PAGE - uintptr_t(*arguments) % PAGE;
    iovec to{kept.emplace_back().bytes, PAGE}, from[]{{*arguments, first}, {*arguments + first, PAGE - first}};
    RULE(process_vm_readv(getpid(), &to, 1, from, 2, 0) > 0, "arguments are readable");
  }
  return enqueue(stream, [=]() mutable {
    std::vector<void *> pointers;
    for (Argument &argument : kept) pointers.push_back(argument.bytes);
    unsigned grid[]{bx, by, bz}, block[]{tx, ty, tz};
    kernel(grid, block, shared, pointers.data());
  });
}
