/* The steps on the host that both libraries' functions are made of. Each takes the call that the program made. */
#ifndef OXSHMEM_SKIN_HOST_H
#define OXSHMEM_SKIN_HOST_H

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "../../../include/shmemx_entry.h"

typedef const struct oxshmem_call_ *oxshmem_call_t_;

/* The numbers of the teams that every job has. The world is 0. */
enum { OXSHMEM_SHARED_TEAM_ = 1, OXSHMEM_NODE_TEAM_, OXSHMEM_SAME_RANK_TEAM_ };

/* Entry points take and give an element as the low bytes of a word. */
static inline uint64_t oxshmem_bits_(const void *value, size_t size) {
    uint64_t bits = 0;
    memcpy(&bits, value, size);
    return bits;
}
#define OXSHMEM_RETURN_BITS_(T, bits) \
    uint64_t bits_ = bits; \
    T result_; \
    memcpy((void *)&result_, &bits_, sizeof result_); \
    return result_;

/* The size of `count` elements, or one too large for any heap if that overflows. */
static inline size_t oxshmem_bytes_(size_t count, size_t size) {
    return count > SIZE_MAX / size ? SIZE_MAX : count * size;
}

static inline int oxshmem_is_running_(oxshmem_call_t_ call) {
    int running;
    shmemx_entry_query_initialized(&running, call);
    return running;
}

/* Starts the job from a communicator, a unique id, or else the launcher's variables, unless it is running.
   Gives 0, or prints why not and gives 1. */
static inline int oxshmem_start_(const void *comm, const void *id, int rank, int size, oxshmem_call_t_ call) {
    int running = oxshmem_is_running_(call), failed;
    if (comm && !running)
        failed = shmemx_entry_init_comm(comm, call);
    else if (id && !running)
        failed = shmemx_entry_init_uniqueid(rank, size, (const shmemx_uniqueid_t *)id, call);
    else
        failed = shmemx_entry_init_thread(SHMEM_THREAD_MULTIPLE, NULL, call);
    if (!failed && !shmemx_entry_team_of(OXSHMEM_SHARED_TEAM_, call))
        shmemx_entry_team_number(SHMEM_TEAM_SHARED, OXSHMEM_SHARED_TEAM_, call);
    return failed;
}

static inline int oxshmem_unique_id_(void *id, oxshmem_call_t_ call) {
    return shmemx_entry_get_uniqueid((shmemx_uniqueid_t *)id, call);
}

/* A barrier in an exit handler does nothing once the job has ended. */
static inline void oxshmem_open_if_running_(oxshmem_call_t_ call) {
    if (oxshmem_is_running_(call)) shmemx_entry_gpu_open(0, call);
}

/* Gives a new team its number, or -1 if this PE is no member. Gives 1 if there is no free number. */
static inline int oxshmem_number_team_(shmem_team_t team, int *number, oxshmem_call_t_ call) {
    *number = shmemx_entry_team_number(team, -1, call);
    if (*number >= 0 || !team) return 0;
    shmemx_entry_team_destroy(team, call);
    return 1;
}

/* Both axes of a split, or neither. */
static inline int oxshmem_number_axes_(shmem_team_t x, int *x_number, shmem_team_t y, int *y_number,
                                       oxshmem_call_t_ call) {
    int x_failed = oxshmem_number_team_(x, x_number, call), y_failed = oxshmem_number_team_(y, y_number, call);
    if (x_failed == y_failed) return x_failed;
    shmemx_entry_team_destroy(x_failed ? y : x, call);
    *x_number = *y_number = -1;
    return 1;
}

static inline void oxshmem_destroy_team_(int team, oxshmem_call_t_ call) {
    if (team > OXSHMEM_SAME_RANK_TEAM_ && oxshmem_is_running_(call))
        shmemx_entry_team_destroy(shmemx_entry_team_of(team, call), call);
}

/* Completes what the host and then what kernels have issued. */
static inline int oxshmem_barrier_(int team, oxshmem_call_t_ call) {
    shmemx_entry_quiet(SHMEM_CTX_DEFAULT, call);
    return shmemx_entry_barrier_on_stream(team, SHMEMX_STREAM_BLOCKING, call);
}

static inline void oxshmem_p_on_stream_(void *dest, uint64_t bits, int pe, void *stream, oxshmem_call_t_ call) {
    shmemx_entry_p_on_stream(dest, &bits, call->size_, pe, stream, call);
}

static inline uint64_t oxshmem_g_on_stream_(const void *source, int pe, void *stream, oxshmem_call_t_ call) {
    uint64_t bits = 0;
    shmemx_entry_g_on_stream(&bits, source, call->size_, pe, stream, call);
    return bits;
}

#endif
