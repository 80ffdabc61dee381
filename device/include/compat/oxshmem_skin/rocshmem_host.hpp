// rocSHMEM's functions for the host that take more than one step, and those that no table row fits.
// rocshmem.hpp includes this inside its namespace.

constexpr unsigned int ROCSHMEM_INIT_WITH_MPI_COMM = 0, ROCSHMEM_INIT_WITH_UNIQUEID = 1;
using rocshmem_uniqueid_t = std::array<uint8_t, ROCSHMEM_UNIQUE_ID_BYTES>;
struct rocshmem_init_attr_t {
  int32_t rank, nranks;
  rocshmem_uniqueid_t uid;
  void *mpi_comm;
};

static inline int oxshmem_init_(const void *comm, const void *id, int rank, int size, oxshmem_call_t_ call) {
  shmemx_entry_read_variables_of("ROCSHMEM", call);
  if (oxshmem_start_(comm, id, rank, size, call)) return ROCSHMEM_ERROR;
  shmemx_entry_gpu_open(SHMEMX_GPU_CPU_ACCESS, call);
  return ROCSHMEM_SUCCESS;
}

// Programs call MPI afterwards without having started it.
static inline void oxshmem_init_or_exit_(const void *comm, oxshmem_call_t_ call) {
  shmemx_entry_start_linked_mpi(call);
  if (oxshmem_init_(comm, nullptr, 0, 0, call)) exit(1);
}

static inline int oxshmem_init_attr_(unsigned flags, const rocshmem_init_attr_t *attr, oxshmem_call_t_ call) {
  if (attr && flags == ROCSHMEM_INIT_WITH_UNIQUEID) return oxshmem_init_(nullptr, &attr->uid, attr->rank, attr->nranks, call);
  if (attr && flags == ROCSHMEM_INIT_WITH_MPI_COMM && attr->mpi_comm) return oxshmem_init_(attr->mpi_comm, nullptr, 0, 0, call);
  fprintf(stderr, "oxshmem: %s: attr has neither the communicator nor the unique id that flags ask for\n", call->name_);
  return ROCSHMEM_ERROR;
}

#ifdef MPI_VERSION
static inline void rocshmem_init(MPI_Comm comm) {
  OXSHMEM_NAME_CALL_(rocshmem_init, 1, UNSIGNED);
  // The world needs no MPI, so it works under any launcher.
  oxshmem_init_or_exit_(comm == MPI_COMM_NULL || comm == MPI_COMM_WORLD ? nullptr : &comm, call);
}

static inline int rocshmem_init_thread(int, int *provided, MPI_Comm comm = MPI_COMM_WORLD) {
  return rocshmem_init(comm), rocshmem_query_thread(provided), ROCSHMEM_SUCCESS;
}
#endif

static inline int rocshmem_set_attr_uniqueid_args(int rank, int nranks, const rocshmem_uniqueid_t *uid,
                                                  rocshmem_init_attr_t *attr) {
  if (!uid || !attr) return ROCSHMEM_ERROR;
  *attr = {rank, nranks, *uid, nullptr};
  return ROCSHMEM_SUCCESS;
}

// Unlike in OpenSHMEM, PEs may ask for different teams in one call, if those do not overlap.
static inline int oxshmem_split_strided_(int parent_number, int start, int stride, int size, rocshmem_team_t *made,
                                         oxshmem_call_t_ call) {
  shmem_team_t parent = shmemx_entry_team_of(parent_number, call), team;
  long pes = shmemx_entry_team_n_pes(parent, call), last = start + (size - 1L) * stride;
  long from_start = long(shmemx_entry_team_my_pe(parent, call)) - start, rank = stride ? from_start / stride : 0;
  bool valid = size > 0 && (stride || size == 1) && start >= 0 && start < pes && last >= 0 && last < pes;
  bool member = valid && rank * stride == from_start && rank >= 0 && rank < size;
  int number = -1;
  bool failed = !parent || shmemx_entry_team_split_color(parent, member ? start : -1, int(rank), &team, call) ||
                oxshmem_number_team_(team, &number, call);
  *made = oxshmem_team_(number);
  return failed || !valid;
}

static inline int oxshmem_split_2d_(int parent, int xrange, rocshmem_team_t *x_made, rocshmem_team_t *y_made,
                                    oxshmem_call_t_ call) {
  shmem_team_t x, y;
  int x_number, y_number;
  int failed = shmemx_entry_team_split_2d(shmemx_entry_team_of(parent, call), xrange, nullptr, 0, &x, nullptr, 0, &y, call);
  failed |= oxshmem_number_axes_(x, &x_number, y, &y_number, call);
  *x_made = oxshmem_team_(x_number), *y_made = oxshmem_team_(y_number);
  return failed;
}

static inline int oxshmem_create_ctx_(rocshmem_ctx_t *ctx, oxshmem_call_t_ call) {
  shmem_ctx_t made;
  int failed = shmemx_entry_ctx_create(0, &made, call);
  *ctx = failed ? ROCSHMEM_CTX_INVALID : oxshmem_ctx_(size_t(made), 0);
  return failed;
}

// OXSHMEM_STATS=1 prints the statistics, when the job ends.
static inline void rocshmem_dump_stats() {}
static inline void rocshmem_reset_stats() {}
