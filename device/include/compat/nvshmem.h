/* The API of NVSHMEM 3.9, with its extensions, on oxshmem. It serves C, C++, nvcc, hipcc and NVRTC.
   NVSHMEM's manual documents the names, and docs/porting.md says what differs. */
#ifndef OXSHMEM_NVSHMEM_H
#define OXSHMEM_NVSHMEM_H

#include "oxshmem_skin/base.h"

#define NVSHMEM_MAJOR_VERSION 1
#define NVSHMEM_MINOR_VERSION 3
#define NVSHMEM_VENDOR_MAJOR_VERSION 3
#define NVSHMEM_VENDOR_MINOR_VERSION 9
#define NVSHMEM_VENDOR_PATCH_VERSION 1
#define NVSHMEM_VENDOR_VERSION 30901
#define NVSHMEM_VENDOR_STRING "oxshmem, as NVSHMEM v3.9.1"
#define NVSHMEM_MAX_NAME_LEN 256

/* The values of these two are OpenSHMEM's here. */
typedef enum {
    NVSHMEM_CMP_EQ, NVSHMEM_CMP_NE, NVSHMEM_CMP_GT, NVSHMEM_CMP_GE, NVSHMEM_CMP_LT, NVSHMEM_CMP_LE
} nvshmemx_cmp_type_t;
typedef enum { NVSHMEM_SIGNAL_SET, NVSHMEM_SIGNAL_ADD } nvshmemx_signal_op_t;

typedef enum {
    NVSHMEM_THREAD_SINGLE, NVSHMEM_THREAD_FUNNELED, NVSHMEM_THREAD_SERIALIZED, NVSHMEM_THREAD_MULTIPLE
} nvshmemx_thread_support_t;
typedef enum {
    NVSHMEM_STATUS_NOT_INITIALIZED, NVSHMEM_STATUS_IS_BOOTSTRAPPED, NVSHMEM_STATUS_IS_INITIALIZED,
    NVSHMEM_STATUS_LIMITED_MPG, NVSHMEM_STATUS_FULL_MPG, NVSHMEM_STATUS_INVALID = 0x7fffffff
} nvshmemx_init_status_t;

#define OXSHMEM_NV_STATUSES_(X) \
    X(SUCCESS) X(ERROR_INVALID_VALUE) X(ERROR_OUT_OF_MEMORY) X(ERROR_NOT_SUPPORTED) X(ERROR_SYMMETRY) \
    X(ERROR_GPU_NOT_SELECTED) X(ERROR_COLLECTIVE_LAUNCH_FAILED) X(ERROR_INTERNAL)
#define OXSHMEM_NV_STATUS_(name) NVSHMEMX_##name,
#define OXSHMEM_NV_STATUS_TEXT_(name) status == NVSHMEMX_##name ? "NVSHMEMX_" #name :
enum nvshmemx_status { OXSHMEM_NV_STATUSES_(OXSHMEM_NV_STATUS_) NVSHMEMX_ERROR_SENTINEL = 0x7fffffff };
OXSHMEM_PLAIN_ const char *nvshmemx_status_string(int status) {
    return OXSHMEM_NV_STATUSES_(OXSHMEM_NV_STATUS_TEXT_) "an unknown status";
}

/* Starting */
enum { NVSHMEMX_INIT_WITH_MPI_COMM = 2, NVSHMEMX_INIT_WITH_SHMEM = 4, NVSHMEMX_INIT_WITH_UNIQUEID = 8 };
typedef struct {
    int version;
    char internal[124];
} nvshmemx_uniqueid_t;
typedef struct {
    int version;
    const nvshmemx_uniqueid_t *id;
    int myrank, nranks;
} nvshmemx_uniqueid_args_t;
typedef struct {
    int version;
    nvshmemx_uniqueid_args_t uid_args;
    int cuda_device_id;
} nvshmemx_init_args_t;
typedef struct {
    int version;
    void *mpi_comm;
    nvshmemx_init_args_t args;
} nvshmemx_init_attr_t;
#define NVSHMEMX_UNIQUEID_INITIALIZER {0, {0}}
#define NVSHMEMX_UNIQUEID_ARGS_INITIALIZER {0, 0, -1, -1}
/* Older programs leave the structure uninitialized, so `cuda_device_id` counts only beside this version. */
#define OXSHMEM_NV_ARGS_VERSION_ 0x6f787332
#define NVSHMEMX_INIT_ARGS_INITIALIZER {OXSHMEM_NV_ARGS_VERSION_, NVSHMEMX_UNIQUEID_ARGS_INITIALIZER, -1}
#define NVSHMEMX_INIT_ATTR_INITIALIZER {0, 0, NVSHMEMX_INIT_ARGS_INITIALIZER}

/* Teams. A handle is the team's number. */
typedef int32_t nvshmem_team_t, nvshmemx_team_t;
typedef enum {
    NVSHMEM_TEAM_INVALID = -1, NVSHMEM_TEAM_WORLD, NVSHMEM_TEAM_SHARED, NVSHMEMX_TEAM_NODE,
    NVSHMEMX_TEAM_SAME_MYPE_NODE
} nvshmem_team_id_t;
typedef uint64_t nvshmemx_team_uniqueid_t;
typedef struct {
    int version, num_contexts;
    nvshmemx_team_uniqueid_t uniqueid;
} nvshmem_team_config_t;
#define NVSHMEM_TEAM_CONFIG_INITIALIZER {0, -1, 0}
#define NVSHMEM_TEAM_CONFIG_MASK_NUM_CONTEXTS 1
#define NVSHMEM_TEAM_CONFIG_MASK_UNIQUEID 2

/* Queue pairs, each of which is a context */
typedef int nvshmemx_qp_handle_t;
enum { NVSHMEMX_QP_HOST, NVSHMEMX_QP_DEFAULT, NVSHMEMX_QP_ANY = 0x7fffffff, NVSHMEMX_QP_ALL = NVSHMEMX_QP_ANY };
enum { NVSHMEM_PE_INVALID = -1, NVSHMEMX_PE_ANY = 1 << 15, NVSHMEMX_PE_ALL = NVSHMEMX_PE_ANY };

#ifdef OXSHMEM_HAS_HOST_
#include "oxshmem_skin/nvshmem_host.h"
#endif
#include "oxshmem_skin/nvshmem_calls.h"
#include "oxshmem_skin/nvshmem_hints.h"

#define nvshmem_sync nvshmem_team_sync

OXSHMEM_PLAIN_ void nvshmem_info_get_version(int *major, int *minor) {
    *major = NVSHMEM_MAJOR_VERSION, *minor = NVSHMEM_MINOR_VERSION;
}
OXSHMEM_PLAIN_ void nvshmemx_vendor_get_version_info(int *major, int *minor, int *patch) {
    *major = NVSHMEM_VENDOR_MAJOR_VERSION, *minor = NVSHMEM_VENDOR_MINOR_VERSION, *patch = NVSHMEM_VENDOR_PATCH_VERSION;
}
OXSHMEM_PLAIN_ void nvshmem_info_get_name(char *name) { OXSHMEM_COPY_TEXT_(name, NVSHMEM_VENDOR_STRING); }

/* Null says that there is no multicast. */
OXSHMEM_PLAIN_ void *nvshmemx_mc_ptr(nvshmem_team_t team, const void *ptr) { return (void)team, (void)ptr, (void *)0; }

/* The host functions that are absent. A C compiler might let an undeclared one pass. */
#if defined(OXSHMEM_HAS_HOST_) && !defined(__cplusplus)
#pragma GCC poison nvshmemx_signal_counted_reset
#endif

#endif
