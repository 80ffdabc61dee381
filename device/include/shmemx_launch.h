/* The launch of a kernel whose blocks wait for each other or for another PE's, from C or C++. It goes
   through the program's own CUDA or HIP runtime, which alone knows a kernel by its address. */
#ifndef OXSHMEM_SHMEMX_LAUNCH_H
#define OXSHMEM_SHMEMX_LAUNCH_H

#include <stdio.h>

#if defined(__HIP__) || defined(__HIP_PLATFORM_AMD__)
#include <hip/hip_runtime_api.h>
#define OXSHMEM_RUNTIME_(name) hip##name
#define OXSHMEM_MULTIPROCESSORS_ hipDeviceAttributeMultiprocessorCount
#else
#include <cuda_runtime_api.h>
#define OXSHMEM_RUNTIME_(name) cuda##name
#define OXSHMEM_MULTIPROCESSORS_ cudaDevAttrMultiProcessorCount
#endif

#ifdef __cplusplus
extern "C"
#endif
void shmemx_gpu_prepare_launch(void);

/* Stores how many blocks of `kernel` can run at once. Returns 0, or the runtime's error. Like the launch, it
   opens the GPU heap if that is not open, which is collective. */
static inline int shmemx_gpu_launch_grid(const void *kernel, dim3 block, size_t shared, int *blocks) {
    int device = 0, each = 0, multiprocessors = 0, threads = (int)(block.x * block.y * block.z), error;
    shmemx_gpu_prepare_launch();
    error = OXSHMEM_RUNTIME_(GetDevice)(&device);
    if (!error) error = OXSHMEM_RUNTIME_(DeviceGetAttribute)(&multiprocessors, OXSHMEM_MULTIPROCESSORS_, device);
    if (!error) error = OXSHMEM_RUNTIME_(OccupancyMaxActiveBlocksPerMultiprocessor)(&each, kernel, threads, shared);
    *blocks = each * multiprocessors;
    return error;
}

/* Queues `kernel` so that all its blocks run at once; a grid of no blocks stands for the most that can.
   Returns 0, or prints why not and returns the runtime's error. */
static inline int shmemx_gpu_launch(const void *kernel, dim3 grid, dim3 block, void **args, size_t shared,
                                    void *stream) {
    int most = 0;
    OXSHMEM_RUNTIME_(Error_t) error;
    shmemx_gpu_prepare_launch();
    if (!grid.x || !grid.y || !grid.z) {
        (void)shmemx_gpu_launch_grid(kernel, block, shared, &most);
        grid.x = (unsigned)most, grid.y = grid.z = 1;
    }
    error = OXSHMEM_RUNTIME_(LaunchCooperativeKernel)(kernel, grid, block, args, (unsigned)shared,
                                                      (OXSHMEM_RUNTIME_(Stream_t))stream);
    if (error) {
        (void)shmemx_gpu_launch_grid(kernel, block, shared, &most);
        fprintf(stderr, "oxshmem: a collective launch of %lu blocks failed: %s; %d of them can run at once\n",
                (unsigned long)grid.x * grid.y * grid.z, OXSHMEM_RUNTIME_(GetErrorString)(error), most);
    }
    return error;
}

#undef OXSHMEM_RUNTIME_
#undef OXSHMEM_MULTIPROCESSORS_

#endif
