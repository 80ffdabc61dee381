// As much of CUDA's runtime as choosing a GPU needs, over the mock of either vendor.
#pragma once
#include <dlfcn.h>

#include <cstdint>
#include <cstdlib>
#include <cstring>

// The emulation makes these weak, which a static variable cannot be.
#undef __constant__
#define __constant__

inline bool on_amd() { return !strcmp(getenv("OXSHMEM_GPU_VENDOR"), "amd"); }

template <class... Arguments> int driver(const char *name, Arguments... arguments) {
    void *library = dlopen(on_amd() ? "libamdhip64.so.7" : "libcuda.so.1", RTLD_NOW);
    return reinterpret_cast<int (*)(Arguments...)>(dlsym(library, name))(arguments...);
}

inline int cudaSetDevice(int device) {
    if (on_amd()) return driver("hipSetDevice", device);
    uint64_t context;
    return driver("cuInit", 0) || driver("cuDevicePrimaryCtxRetain", &context, device) ||
           driver("cuCtxSetCurrent", context);
}

// Like an allocation, it settles on GPU 0 if the thread has no context.
inline int cudaGetDevice(int *device) {
    if (on_amd()) return driver("hipGetDevice", device);
    return driver("cuCtxGetDevice", device) && cudaSetDevice(*device = 0);
}

template <class T> int cudaGetSymbolAddress(void **address, T &symbol) { return *address = &symbol, 0; }
