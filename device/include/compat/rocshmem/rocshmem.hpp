// The API of rocSHMEM 3.5 on oxshmem. It serves hipcc, nvcc, and a plain C++ compiler for the host's part.
// rocSHMEM's manual documents the names, and docs/porting.md says what differs.
#ifndef OXSHMEM_ROCSHMEM_HPP
#define OXSHMEM_ROCSHMEM_HPP

#include "../oxshmem_skin/base.h"

#ifdef OXSHMEM_HAS_HOST_
#include <array>
// Programs count on getting MPI's header from rocSHMEM's. Its C++ bindings would need a library of their own.
#if !defined(MPI_VERSION) && __has_include(<mpi.h>)
#ifndef OMPI_SKIP_MPICXX
#define OMPI_SKIP_MPICXX 1
#endif
#ifndef MPICH_SKIP_MPICXX
#define MPICH_SKIP_MPICXX 1
#endif
#include <mpi.h>
#endif
#endif

#define ROCSHMEM_MAJOR_VERSION 1
#define ROCSHMEM_MINOR_VERSION 4
#define ROCSHMEM_VENDOR_MAJOR_VERSION 3
#define ROCSHMEM_VENDOR_MINOR_VERSION 5
#define ROCSHMEM_VENDOR_PATCH_VERSION 0
#define ROCSHMEM_VERSION "3.5.0"
#define ROCSHMEM_VENDOR_STRING "oxshmem, as rocSHMEM " ROCSHMEM_VERSION
#define ROCSHMEM_MAX_NAME_LEN 64
#define ROCSHMEM_UNIQUE_ID_BYTES 128

namespace rocshmem {

constexpr char VERSION[] = ROCSHMEM_VERSION;

enum ROCSHMEM_STATUS { ROCSHMEM_SUCCESS, ROCSHMEM_ERROR };
enum ROCSHMEM_OP {
  ROCSHMEM_SUM, ROCSHMEM_MAX, ROCSHMEM_MIN, ROCSHMEM_PROD, ROCSHMEM_AND, ROCSHMEM_OR, ROCSHMEM_XOR, ROCSHMEM_REPLACE
};
enum ROCSHMEM_SIGNAL_OPS { ROCSHMEM_SIGNAL_SET, ROCSHMEM_SIGNAL_ADD };
enum rocshmem_cmps {
  ROCSHMEM_CMP_EQ, ROCSHMEM_CMP_NE, ROCSHMEM_CMP_GT, ROCSHMEM_CMP_GE, ROCSHMEM_CMP_LT, ROCSHMEM_CMP_LE
};
enum rocshmem_thread_ops {
  ROCSHMEM_THREAD_SINGLE, ROCSHMEM_THREAD_FUNNELED, ROCSHMEM_THREAD_WG_FUNNELED, ROCSHMEM_THREAD_SERIALIZED,
  ROCSHMEM_THREAD_MULTIPLE
};
enum class BackendType { GDA_BACKEND, RO_BACKEND, IPC_BACKEND };

// A `p_sync` only tells collectives apart, so these sizes are generous.
constexpr size_t ROCSHMEM_SYNC_VALUE = 0, ROCSHMEM_REDUCE_MIN_WRKDATA_SIZE = 1, ROCSHMEM_BARRIER_SYNC_SIZE = 32,
                 ROCSHMEM_REDUCE_SYNC_SIZE = 32, ROCSHMEM_BCAST_SYNC_SIZE = 32, ROCSHMEM_ALLTOALL_SYNC_SIZE = 32,
                 ROCSHMEM_FCOLLECT_SYNC_SIZE = 32;

// Teams. A handle is the team's number plus one, so that null is no team.
using rocshmem_team_t = uint64_t *;
enum rocshmem_team_configs { ROCSHMEM_TEAM_DEFAULT_CONFIGS, ROCSHMEM_TEAM_NUM_CONTEXTS };
struct rocshmem_team_config_t { int num_contexts; };

OXSHMEM_PLAIN_ rocshmem_team_t oxshmem_team_(int number) { return rocshmem_team_t(size_t(number + 1)); }
OXSHMEM_PLAIN_ int oxshmem_number_(const void *team) { return int(size_t(team)) - 1; }

// No constant pointer but null serves both the host and kernels, so the others are calls. A program may
// qualify them by the namespace.
constexpr rocshmem_team_t ROCSHMEM_TEAM_INVALID = nullptr;
#define ROCSHMEM_TEAM_WORLD oxshmem_team_(0)
#define ROCSHMEM_TEAM_SHARED oxshmem_team_(1)

// Contexts. `ctx_opaque` is a shmem_ctx_t on the host, and a context's index plus one in kernels. So 1 is the
// default context in both. The options change nothing.
constexpr int ROCSHMEM_CTX_ZERO = 0, ROCSHMEM_CTX_NOSTORE = 1, ROCSHMEM_CTX_SERIALIZED = 2,
              ROCSHMEM_CTX_WG_PRIVATE = 4, ROCSHMEM_CTX_SHARED = 8;
struct rocshmem_ctx { void *ctx_opaque, *team_opaque; };
using rocshmem_ctx_t = rocshmem_ctx;

OXSHMEM_PLAIN_ bool operator==(const rocshmem_ctx_t &a, const rocshmem_ctx_t &b) {
  return a.ctx_opaque == b.ctx_opaque && a.team_opaque == b.team_opaque;
}
OXSHMEM_PLAIN_ bool operator!=(const rocshmem_ctx_t &a, const rocshmem_ctx_t &b) { return !(a == b); }
OXSHMEM_PLAIN_ rocshmem_ctx_t oxshmem_ctx_(size_t handle, int team) { return {(void *)handle, oxshmem_team_(team)}; }
#define ROCSHMEM_CTX_DEFAULT oxshmem_ctx_(1, 0)
#define ROCSHMEM_CTX_INVALID oxshmem_ctx_(0, -1)

OXSHMEM_PLAIN_ void rocshmem_query_thread(int *provided) { *provided = ROCSHMEM_THREAD_MULTIPLE; }
OXSHMEM_PLAIN_ void rocshmem_info_get_version(int *major, int *minor) {
  *major = ROCSHMEM_MAJOR_VERSION, *minor = ROCSHMEM_MINOR_VERSION;
}
OXSHMEM_PLAIN_ void rocshmem_vendor_get_version_info(int *major, int *minor, int *patch) {
  *major = ROCSHMEM_VENDOR_MAJOR_VERSION, *minor = ROCSHMEM_VENDOR_MINOR_VERSION, *patch = ROCSHMEM_VENDOR_PATCH_VERSION;
}
OXSHMEM_PLAIN_ void rocshmem_info_get_name(char *name) { OXSHMEM_COPY_TEXT_(name, ROCSHMEM_VENDOR_STRING); }

#ifdef OXSHMEM_HAS_HOST_
#include "../oxshmem_skin/rocshmem_host.hpp"
#endif
#ifdef OXSHMEM_HAS_KERNELS_
#include "../oxshmem_skin/rocshmem_kernels.hpp"
#endif
#include "../oxshmem_skin/rocshmem_calls.h"

} // namespace rocshmem

#endif
