// The two classes of a back end for PyTorch's symmetric memory. They are outside its stable ABI, so `_symmetric.py`
// compiles this against the installed version. The work is done in `python/src/symmetric`.
#include <c10/core/impl/DeviceGuardImplInterface.h>
#include <torch/csrc/distributed/c10d/symm_mem/SymmetricMemory.hpp>

#include <algorithm>
#include <map>
#include <memory>
#include <mutex>

namespace {

using namespace c10d::symmetric_memory;

struct View {
  uint32_t rank, ranks;
  void **table, **table_on_gpu;
};
struct Handshake {
  uint32_t channel, first_peer, peers, sends, waits, timeout_ms;
};
// Null, or the text of an error.
using Failure = const char *;
struct Calls {
  Failure (*allocate)(int gpu, size_t bytes, void **block, char **address);
  void (*release)(void *block);
  Failure (*handshake)(const View *, const Handshake *, void *stream);
};
using Share = Failure (*)(void *block, size_t offset, size_t pad_bytes, const char *group, const View **);

Calls calls;
Share share;

void check(Failure failure) { TORCH_CHECK(!failure, "oxshmem: ", failure); }

// Its buffers start where the tensor's storage does, since few kernels add `get_offset`.
class Handle : public SymmetricMemory {
  std::shared_ptr<void> block;
  const View &view;
  c10::Device device;
  size_t bytes, channels;

  std::vector<void *> row(size_t index) {
    return std::vector<void *>(view.table + index * view.ranks, view.table + (index + 1) * view.ranks);
  }

  void queue(int channel, int first_peer, int peers, bool sends, bool waits, size_t timeout_ms) {
    TORCH_CHECK_VALUE(size_t(channel) < channels, "oxshmem: channel is ", channel, ", but a signal pad has ", channels);
    TORCH_CHECK_VALUE(uint32_t(first_peer) < view.ranks, "oxshmem: there is no rank ", first_peer, " in a group of ",
                      view.ranks);
    Handshake call{uint32_t(channel), uint32_t(first_peer), uint32_t(peers), sends, waits,
                   uint32_t(std::min<size_t>(timeout_ms, UINT32_MAX))};
    check(calls.handshake(&view, &call, c10::impl::getDeviceGuardImpl(device.type())->getStream(device).native_handle()));
  }

public:
  Handle(std::shared_ptr<void> block, const View &view, c10::Device device, size_t bytes, size_t pad_bytes)
      : block(std::move(block)), view(view), device(device), bytes(bytes),
        channels(pad_bytes / sizeof(uint32_t) / view.ranks) {}

  std::vector<void *> get_buffer_ptrs() override { return row(0); }
  std::vector<void *> get_signal_pad_ptrs() override { return row(1); }
  void **get_buffer_ptrs_dev() override { return view.table_on_gpu; }
  void **get_signal_pad_ptrs_dev() override { return view.table_on_gpu + view.ranks; }
  size_t get_buffer_size() override { return bytes; }
  size_t get_offset() override { return 0; }
  bool has_multicast_support() override { return false; }
  void *get_multicast_ptr() override { return nullptr; }
  int get_rank() override { return view.rank; }
  int get_world_size() override { return view.ranks; }
  c10::Device get_device() override { return device; }
  bool world_within_direct_access() override { return true; }

  void barrier(int channel, size_t timeout_ms) override { queue(channel, 0, view.ranks, true, true, timeout_ms); }
  void put_signal(int to, int channel, size_t timeout_ms) override { queue(channel, to, 1, true, false, timeout_ms); }
  void wait_signal(int from, int channel, size_t timeout_ms) override {
    queue(channel, from, 1, false, true, timeout_ms);
  }
};

struct Allocation {
  std::shared_ptr<void> block;
  char *start;
  size_t bytes;
  c10::Device device;
  std::optional<std::string> group;
  std::map<std::pair<void *, std::string>, c10::intrusive_ptr<SymmetricMemory>> handles;
};

class Allocator : public SymmetricMemoryAllocator {
  // It is never held while anything waits.
  std::mutex lock;
  std::map<char *, std::shared_ptr<Allocation>> allocations;

  std::shared_ptr<Allocation> find(void *pointer) {
    std::lock_guard held(lock);
    auto after = allocations.upper_bound(static_cast<char *>(pointer));
    if (after == allocations.begin()) return nullptr;
    auto &found = std::prev(after)->second;
    return pointer < found->start + std::max<size_t>(found->bytes, 1) ? found : nullptr;
  }

public:
  void *alloc(size_t bytes, int gpu, const std::optional<std::string> &group) override {
    c10::Device device(c10::kCUDA, gpu < 0 ? c10::impl::getDeviceGuardImpl(c10::kCUDA)->getDevice().index() : gpu);
    void *block;
    char *start;
    check(calls.allocate(device.index(), bytes, &block, &start));
    auto made = std::make_shared<Allocation>(Allocation{{block, calls.release}, start, bytes, device, group, {}});
    std::lock_guard held(lock);
    allocations[start] = made;
    return start;
  }

  void free(void *pointer) override {
    auto released_after_the_lock = find(pointer);
    std::lock_guard held(lock);
    allocations.erase(static_cast<char *>(pointer));
  }

  size_t get_alloc_size(void *pointer) override {
    auto found = find(pointer);
    TORCH_CHECK_VALUE(found, "oxshmem: the tensor is not from symm_mem.empty");
    return found->bytes;
  }

  // PyTorch's operators call this each time, and only the first is collective.
  c10::intrusive_ptr<SymmetricMemory> rendezvous(void *pointer, const std::optional<std::string> &given) override {
    auto found = find(pointer);
    if (!found) return nullptr;
    auto &group = given && !given->empty() ? given : found->group;
    TORCH_CHECK_VALUE(group, "oxshmem: give rendezvous a group, since the tensor was allocated with none");
    std::unique_lock held(lock);
    if (auto known = found->handles.find({pointer, *group}); known != found->handles.end()) return known->second;
    held.unlock();
    size_t offset = static_cast<char *>(pointer) - found->start, pad_bytes = get_signal_pad_size();
    const View *view = nullptr;
    check(share(found->block.get(), offset, pad_bytes, group->c_str(), &view));
    TORCH_CHECK(view, "oxshmem: the rendezvous was interrupted");
    held.lock();
    return found->handles[{pointer, *group}] =
               c10::make_intrusive<Handle>(found->block, *view, found->device, found->bytes - offset, pad_bytes);
  }

  // It overrides a method of later versions than 2.11.
  bool has_allocation(void *pointer) { return find(pointer) != nullptr; }
  bool has_multicast_support(int) override { return false; }
  c10::DeviceType supported_device_type() override { return c10::kCUDA; }
  std::string name() override { return "OXSHMEM"; }
};

} // namespace

extern "C" void oxshmem_register(const Calls *given_calls, Share given_share) {
  calls = *given_calls, share = given_share;
  // It is never destroyed, since the GPU's driver may end first.
  auto *allocator = new c10::intrusive_ptr<Allocator>(c10::make_intrusive<Allocator>());
  register_availability("OXSHMEM", *allocator);
}
