// Launches, streams and their memory for programs that run on an NVIDIA card, or on the CPU in its place.
#ifdef OXSHMEM_EMULATED
#include <tuple>

#include "mock/cuda_runtime.h"

// A launch runs in the calling thread.
template <class... Params, class... Args> void run(void (*kernel)(Params...), unsigned threads, Args... args) {
    std::pair call(kernel, std::tuple<Params...>(args...));
    unsigned grid[3] = {1, 1, 1}, block[3] = {threads, 1, 1};
    void *params = &call;
    emulation::run(grid, block, EMULATED_WAVE, [](void **params) {
        std::apply(static_cast<decltype(call) *>(*params)->first, static_cast<decltype(call) *>(*params)->second);
    }, &params);
}

inline void *new_stream() {
    void *stream = nullptr;
    driver(on_amd() ? "hipStreamCreateWithPriority" : "cuStreamCreateWithPriority", &stream, 1u, 0);
    return stream;
}

inline int synchronize(void *stream) { return driver(on_amd() ? "hipStreamSynchronize" : "cuStreamSynchronize", stream); }
#else
#include <shmemx_launch.h>

#include <cstdlib>
#include <tuple>

inline int synchronize(void *stream) { return cudaStreamSynchronize(cudaStream_t(stream)); }

template <class... Params, class... Args> void run(void (*kernel)(Params...), unsigned threads, Args... args) {
    auto launch = [&](Params... params) {
        void *list[] = {&params..., nullptr};
        return shmemx_gpu_launch(reinterpret_cast<void *>(kernel), 1, threads, list, 0, nullptr);
    };
    if (launch(args...) || synchronize(nullptr)) abort();
}

inline void *new_stream() {
    cudaStream_t stream = nullptr;
    cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
    return stream;
}
#endif
