/* What the headers of rocSHMEM and NVSHMEM share: the GPU runtime's types, and how one inline function serves
   the host and kernels. Nothing in this folder is public. */
#ifndef OXSHMEM_SKIN_BASE_H
#define OXSHMEM_SKIN_BASE_H

/* A compiler that runs inside a program, such as NVRTC, makes only kernels and has no C library. */
#if !defined(__CUDACC_RTC__) && !defined(__HIPCC_RTC__)
#define OXSHMEM_HAS_HOST_
#endif
#if defined(__CUDACC__) || defined(__HIP__) || defined(OXSHMEM_EMULATED)
#define OXSHMEM_HAS_KERNELS_
#endif
#if defined(__HIP__) || defined(__HIP_PLATFORM_AMD__)
#define OXSHMEM_ON_HIP_
#elif !defined(__CUDACC__) && !__has_include(<cuda_runtime.h>)
#define OXSHMEM_ON_HIP_
#define __HIP_PLATFORM_AMD__
#endif

#ifdef OXSHMEM_HAS_HOST_
#ifdef OXSHMEM_ON_HIP_
#include <hip/hip_runtime.h>
typedef hipStream_t oxshmem_stream_t_;
#else
#include <cuda_runtime.h>
typedef cudaStream_t oxshmem_stream_t_;
#endif
#include "host.h"
#else
typedef signed char int8_t;
typedef short int16_t;
typedef int int32_t;
typedef long int64_t;
typedef unsigned char uint8_t;
typedef unsigned short uint16_t;
typedef unsigned int uint32_t;
typedef unsigned long uint64_t;
typedef long ptrdiff_t;
#endif

#if defined(OXSHMEM_ON_HIP_) && !defined(__cplusplus)
/* HIP has these types in C++ only. */
typedef struct { unsigned short x; } oxshmem_half_, oxshmem_bfloat16_;
#elif defined(OXSHMEM_ON_HIP_)
#include <hip/hip_fp16.h>
/* That of ROCm 5 defines its functions in every file that includes it. */
#if HIP_VERSION_MAJOR >= 6
#include <hip/hip_bf16.h>
typedef __hip_bfloat16 oxshmem_bfloat16_;
#else
#include <hip/hip_bfloat16.h>
typedef hip_bfloat16 oxshmem_bfloat16_;
#endif
typedef __half oxshmem_half_;
#else
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#ifdef __cplusplus
typedef __nv_bfloat16 oxshmem_bfloat16_;
typedef __half oxshmem_half_;
#else
typedef __nv_bfloat16_raw oxshmem_bfloat16_, __nv_bfloat16;
typedef __half_raw oxshmem_half_, half;
#endif
#endif

#ifdef OXSHMEM_HAS_KERNELS_
#include "kernels.hpp"
/* As templates, the thousands of functions cost little to compile until one is called. They are static
   because each source file has its own default context. */
#define OXSHMEM_FOR_KERNELS_ template <int = 0> static __device__ inline __attribute__((always_inline))
#define OXSHMEM_FOR_BOTH_ template <int = 0> static __host__ __device__ inline __attribute__((always_inline))
#define OXSHMEM_PLAIN_ static __host__ __device__ inline
#define OXSHMEM_CONTEXT_(name) [[maybe_unused]] const ::oxshmem::Context context = ::oxshmem::default_context().named(name)
#else
#define OXSHMEM_FOR_BOTH_ static inline
#define OXSHMEM_PLAIN_ static inline
#endif

/* nvcc cannot overload a name by where it is called, so each of the compiler's passes sees one body. */
#if defined(__CUDA_ARCH__) || defined(__HIP_DEVICE_COMPILE__)
#define OXSHMEM_ON_HOST_(...)
#define OXSHMEM_IN_KERNEL_(...) __VA_ARGS__
#elif !defined(OXSHMEM_ON_HOST_)
#define OXSHMEM_ON_HOST_(...) __VA_ARGS__
#define OXSHMEM_IN_KERNEL_(...)
#endif

/* Copies a string literal, in a kernel too. */
#define OXSHMEM_COPY_TEXT_(to, text) for (unsigned i = 0; i < sizeof text; ++i) to[i] = text[i]

#endif
