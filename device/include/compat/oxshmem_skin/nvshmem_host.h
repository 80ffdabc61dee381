/* NVSHMEM's functions for the host that take more than one step, and those that no table row fits. */
#ifndef OXSHMEM_SKIN_NVSHMEM_HOST_H
#define OXSHMEM_SKIN_NVSHMEM_HOST_H

/* Programs count on getting these from NVSHMEM's header. */
#include <assert.h>
#include <errno.h>
#ifdef OXSHMEM_ON_HIP_
#define OXSHMEM_NV_SET_DEVICE_ hipSetDevice
#else
#include <cuda.h>
#ifdef __CUDACC__
#include <cooperative_groups.h>
#endif
#define OXSHMEM_NV_SET_DEVICE_ cudaSetDevice
#endif

#include "../../../include/shmemx_launch.h"

/* As in NVSHMEM, a failure ends the process, and the GPU may be chosen afterwards. */
static inline void oxshmem_nv_init_(unsigned flags, const nvshmemx_init_attr_t *attr, oxshmem_call_t_ call) {
    const nvshmemx_uniqueid_args_t none = NVSHMEMX_UNIQUEID_ARGS_INITIALIZER;
    const nvshmemx_uniqueid_args_t *by = attr && flags & NVSHMEMX_INIT_WITH_UNIQUEID ? &attr->args.uid_args : &none;
    const void *comm = attr && flags & NVSHMEMX_INIT_WITH_MPI_COMM ? attr->mpi_comm : NULL;
    if (flags & (NVSHMEMX_INIT_WITH_UNIQUEID | NVSHMEMX_INIT_WITH_MPI_COMM) && !by->id && !comm) {
        fprintf(stderr, "oxshmem: %s: flags ask for a communicator or a unique id, and attr has none\n", call->name_);
        exit(1);
    }
    shmemx_entry_read_variables_of("NVSHMEM", call);
    if (oxshmem_start_(comm, by->id, by->myrank, by->nranks, call)) exit(1);
    if (!shmemx_entry_team_of(OXSHMEM_NODE_TEAM_, call)) {
        shmem_team_t same_rank;
        int rank = shmemx_entry_team_my_pe(SHMEM_TEAM_SHARED, call);
        if (shmemx_entry_team_split_color(SHMEM_TEAM_WORLD, rank, shmemx_entry_my_pe(call), &same_rank, call)) exit(1);
        shmemx_entry_team_number(SHMEM_TEAM_SHARED, OXSHMEM_NODE_TEAM_, call);
        shmemx_entry_team_number(same_rank, OXSHMEM_SAME_RANK_TEAM_, call);
    }
    shmemx_entry_gpu_open(SHMEMX_GPU_IF_CHOSEN | SHMEMX_GPU_SYNC_MEMOPS, call);
}

/* It is apart from the start, so that a program which gives no `attr` need not link the GPU's runtime. */
static inline void oxshmem_nv_choose_gpu_(const nvshmemx_init_attr_t *attr, oxshmem_call_t_ call) {
    if (attr && attr->args.version == OXSHMEM_NV_ARGS_VERSION_ && attr->args.cuda_device_id != -1 &&
        OXSHMEM_NV_SET_DEVICE_(attr->args.cuda_device_id)) {
        fprintf(stderr, "oxshmem: %s: cuda_device_id is %d, which is no usable GPU\n", call->name_, attr->args.cuda_device_id);
        exit(1);
    }
}

/* NVSHMEM counts as bootstrapped for good once it has started. */
static inline int oxshmem_nv_status_(oxshmem_call_t_ call) {
    int users = shmemx_entry_gpu_users(call);
    if (users) return users > 1 ? NVSHMEM_STATUS_FULL_MPG : NVSHMEM_STATUS_IS_INITIALIZED;
    return shmemx_entry_was_initialized(call) ? NVSHMEM_STATUS_IS_BOOTSTRAPPED : NVSHMEM_STATUS_NOT_INITIALIZED;
}

static inline int nvshmemx_set_attr_uniqueid_args(int rank, int nranks, const nvshmemx_uniqueid_t *id,
                                                  nvshmemx_init_attr_t *attr) {
    if (!id || !attr) return NVSHMEMX_ERROR_INVALID_VALUE;
    attr->args.uid_args.id = id, attr->args.uid_args.myrank = rank, attr->args.uid_args.nranks = nranks;
    return NVSHMEMX_SUCCESS;
}

static inline int nvshmemx_set_attr_mpi_comm_args(void *comm, nvshmemx_init_attr_t *attr) {
    if (!comm || !attr) return NVSHMEMX_ERROR_INVALID_VALUE;
    attr->mpi_comm = comm;
    return NVSHMEMX_SUCCESS;
}

/* OpenSHMEM's configuration, to go with the mask SHMEM_TEAM_NUM_CONTEXTS. */
static inline shmem_team_config_t oxshmem_nv_config_(const nvshmem_team_config_t *config, long mask) {
    shmem_team_config_t ours = {config && mask & NVSHMEM_TEAM_CONFIG_MASK_NUM_CONTEXTS ? config->num_contexts : 0};
    return ours;
}

static inline int oxshmem_nv_split_strided_(int parent, int start, int stride, int size,
                                            const nvshmem_team_config_t *config, long mask, int *number,
                                            oxshmem_call_t_ call) {
    shmem_team_config_t ours = oxshmem_nv_config_(config, mask);
    shmem_team_t team;
    shmemx_entry_gpu_open(0, call);
    int failed = shmemx_entry_team_split_strided(shmemx_entry_team_of(parent, call), start, stride, size, &ours,
                                                 SHMEM_TEAM_NUM_CONTEXTS, &team, call);
    return oxshmem_number_team_(team, number, call) || failed;
}

static inline int oxshmem_nv_split_2d_(int parent, int xrange, const nvshmem_team_config_t *x_config, long x_mask,
                                       int *x_number, const nvshmem_team_config_t *y_config, long y_mask,
                                       int *y_number, oxshmem_call_t_ call) {
    shmem_team_config_t x_ours = oxshmem_nv_config_(x_config, x_mask), y_ours = oxshmem_nv_config_(y_config, y_mask);
    shmem_team_t x, y;
    shmemx_entry_gpu_open(0, call);
    int failed = shmemx_entry_team_split_2d(shmemx_entry_team_of(parent, call), xrange, &x_ours, SHMEM_TEAM_NUM_CONTEXTS,
                                            &x, &y_ours, SHMEM_TEAM_NUM_CONTEXTS, &y, call);
    return oxshmem_number_axes_(x, x_number, y, y_number, call) || failed;
}

static inline int oxshmem_nv_team_init_(int *number, const nvshmem_team_config_t *config, long mask, int size,
                                        int rank, oxshmem_call_t_ call) {
    shmem_team_t team;
    *number = NVSHMEM_TEAM_INVALID;
    if (!config || !(mask & NVSHMEM_TEAM_CONFIG_MASK_UNIQUEID)) return NVSHMEMX_ERROR_INVALID_VALUE;
    return shmemx_entry_team_join(config->uniqueid, size, rank, &team, call) || oxshmem_number_team_(team, number, call);
}

static inline void oxshmem_nv_get_config_(int team, nvshmem_team_config_t *config, oxshmem_call_t_ call) {
    shmem_team_config_t ours;
    if (!shmemx_entry_team_get_config(shmemx_entry_team_of(team, call), SHMEM_TEAM_NUM_CONTEXTS, &ours, call))
        config->num_contexts = ours.num_contexts;
}

/* Any number names a context, so there is nothing to set up. As in NVSHMEM, the handles lie as far apart as there
   are PEs. The caller frees the array. */
static inline int oxshmem_nv_qp_create_(int count, nvshmemx_qp_handle_t **qps, oxshmem_call_t_ call) {
    static unsigned made;
    unsigned pes = shmemx_entry_n_pes(call);
    if (count <= 0 || !qps) return NVSHMEMX_ERROR_INVALID_VALUE;
    if (!(*qps = (nvshmemx_qp_handle_t *)calloc(count, sizeof **qps))) return NVSHMEMX_ERROR_OUT_OF_MEMORY;
    for (int i = 0; i < count; ++i)
        (*qps)[i] = NVSHMEMX_QP_DEFAULT + 1 + __atomic_fetch_add(&made, 1, __ATOMIC_RELAXED) % ((1 << 30) / pes) * pes;
    return NVSHMEMX_SUCCESS;
}

static inline int nvshmemx_collective_launch(const void *kernel, dim3 grid, dim3 block, void **args, size_t shared,
                                             oxshmem_stream_t_ stream) {
    return shmemx_gpu_launch(kernel, grid, block, args, shared, stream) ? NVSHMEMX_ERROR_COLLECTIVE_LAUNCH_FAILED : 0;
}

#if defined(CUDART_VERSION) && CUDART_VERSION >= 11080
typedef struct nvshmemx_collective_launch_attr {
    cudaLaunchConfig_t cuda_config;
} nvshmemx_collective_launch_attr_t;

/* The program's attributes, with a cooperative launch after them. */
static inline int nvshmemx_collective_launch_attr(const nvshmemx_collective_launch_attr_t *attr, const void *kernel,
                                                  void **args) {
    if (!attr) return NVSHMEMX_ERROR_INVALID_VALUE;
    cudaLaunchConfig_t config = attr->cuda_config;
    const cudaLaunchAttribute *given = config.attrs;
    int most = 0, failed = shmemx_gpu_launch_grid(kernel, config.blockDim, config.dynamicSmemBytes, &most);
    if (!config.gridDim.x || !config.gridDim.y || !config.gridDim.z)
        config.gridDim.x = (unsigned)most, config.gridDim.y = config.gridDim.z = 1;
    if (!(config.attrs = (cudaLaunchAttribute *)calloc(config.numAttrs + 1, sizeof *given))) return NVSHMEMX_ERROR_OUT_OF_MEMORY;
    config.numAttrs = 0;
    for (unsigned i = 0; i < attr->cuda_config.numAttrs; ++i)
        if (given[i].id != cudaLaunchAttributeCooperative) config.attrs[config.numAttrs++] = given[i];
    config.attrs[config.numAttrs].id = cudaLaunchAttributeCooperative;
    config.attrs[config.numAttrs++].val.cooperative = 1;
    failed = failed || cudaLaunchKernelExC(&config, kernel, args);
    free(config.attrs);
    return failed ? NVSHMEMX_ERROR_COLLECTIVE_LAUNCH_FAILED : NVSHMEMX_SUCCESS;
}
#endif

static inline int nvshmemx_collective_launch_query_gridsize(const void *kernel, dim3 block, void **args,
                                                            size_t shared, int *blocks) {
    return (void)args, shmemx_gpu_launch_grid(kernel, block, shared, blocks) ? NVSHMEMX_ERROR_INTERNAL : 0;
}

#endif
