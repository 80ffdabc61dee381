// As much of CUDA's runtime as the programs beside this folder need, over the mock of the driver. Their kernels
// run on the CPU stand-in, and have ended when their launch returns. Each takes one pointer.
#pragma once
#include <dlfcn.h>

#include <cstddef>

struct dim3 {
    unsigned x, y, z;
    dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
};
struct double2 { double x, y; };
typedef struct Stream *cudaStream_t;
typedef int cudaError_t;
enum { cudaSuccess, cudaDevAttrMultiProcessorCount = 16 };
constexpr int warpSize = EMULATED_WAVE;

// The host and kernels are compiled in one pass here, so a function for both asks where it runs.
inline thread_local bool mock_in_kernel;
#define OXSHMEM_ON_HOST_(...) if (!mock_in_kernel) { __VA_ARGS__ }
#define OXSHMEM_IN_KERNEL_(...) else { __VA_ARGS__ }

template <class... Arguments> int mock_driver(const char *name, Arguments... arguments) {
    return reinterpret_cast<int (*)(Arguments...)>(dlsym(dlopen("libcuda.so.1", RTLD_NOW), name))(arguments...);
}

inline int cudaSetDevice(int device) {
    void *context;
    return mock_driver("cuInit", 0) || mock_driver("cuDevicePrimaryCtxRetain", &context, device) ||
           mock_driver("cuCtxSetCurrent", context);
}
inline int cudaGetDevice(int *device) { return mock_driver("cuCtxGetDevice", device); }
inline int cudaGetDeviceCount(int *count) { return mock_driver("cuInit", 0) || mock_driver("cuDeviceGetCount", count); }
inline int cudaDeviceGetAttribute(int *value, int which, int device) {
    return mock_driver("cuDeviceGetAttribute", value, which, device);
}
inline int cudaStreamCreate(cudaStream_t *stream) { return mock_driver("cuStreamCreateWithPriority", stream, 1u, 0); }
inline int cudaStreamSynchronize(cudaStream_t stream) { return mock_driver("cuStreamSynchronize", stream); }
inline int cudaStreamDestroy(cudaStream_t stream) { return mock_driver("cuStreamDestroy_v2", stream); }
inline int cudaGetLastError() { return 0; }
inline const char *cudaGetErrorString(int) { return "the mock refuses"; }
inline int cudaOccupancyMaxActiveBlocksPerMultiprocessor(int *blocks, const void *, int, size_t) { return *blocks = 1, 0; }

inline int cudaLaunchKernel(const void *kernel, dim3 grid, dim3 block, void **args, size_t, cudaStream_t) {
    void *params[] = {const_cast<void *>(kernel), *static_cast<void **>(args[0])};
    auto run = [](void **params) { mock_in_kernel = true, reinterpret_cast<void (*)(void *)>(params[0])(params[1]); };
    emulation::run(&grid.x, &block.x, EMULATED_WAVE, run, params);
    return mock_in_kernel = false;
}
#define cudaLaunchCooperativeKernel cudaLaunchKernel
