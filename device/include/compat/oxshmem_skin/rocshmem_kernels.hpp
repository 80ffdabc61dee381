// rocSHMEM's contexts and tiles in kernels. rocshmem.hpp includes this inside its namespace.

OXSHMEM_INLINE ::oxshmem::u32 oxshmem_index_(rocshmem_ctx_t ctx) { return size_t(ctx.ctx_opaque) - 1; }

// The job's number for `pe` of the context's team, or -1, which the call then reports.
OXSHMEM_INLINE int oxshmem_job_pe_(const ::oxshmem::Context &context, rocshmem_ctx_t ctx, int pe) {
  int number = oxshmem_number_(ctx.team_opaque);
  if (number == 0) return pe;
  ::oxshmem::Team team = ::oxshmem::team_at(context, number);
  return pe >= 0 && pe < team.n_pes() ? team.world_pe(pe) : -1;
}

// Every thread stores the same value, so `ctx` may be shared or each thread's own.
OXSHMEM_FOR_KERNELS_ int oxshmem_create_block_ctx_(rocshmem_team_t team, rocshmem_ctx_t *ctx) {
  *ctx = team ? oxshmem_ctx_(size_t(::oxshmem::Grid{}.block()) + 2, oxshmem_number_(team)) : ROCSHMEM_CTX_INVALID;
  ::oxshmem::Block{}.sync();
  return team ? ROCSHMEM_SUCCESS : ROCSHMEM_ERROR;
}

// As in rocSHMEM, the threads do not wait for each other here.
OXSHMEM_FOR_KERNELS_ void oxshmem_destroy_block_ctx_(const ::oxshmem::Context &context, rocshmem_ctx_t ctx) {
  if (ctx.ctx_opaque && ::oxshmem::Block{}.rank() == 0) ::oxshmem::quiet(context.context(oxshmem_index_(ctx)));
}

// Kernels need no set-up.
OXSHMEM_INLINE void rocshmem_wg_init() {}
OXSHMEM_INLINE void rocshmem_wg_init_thread(int, int *provided) { *provided = ROCSHMEM_THREAD_MULTIPLE; }
OXSHMEM_INLINE void rocshmem_wg_finalize() {}

// The part of a tensor of one or two dimensions that begins at `start`.
template <class T, class Tensor, class Tuple>
OXSHMEM_INLINE ::oxshmem::Tile<T> oxshmem_tile_(const Tensor &tensor, const Tuple &start) {
  static_assert(Tensor::ndim == 1 || Tensor::ndim == 2, "a tile has one or two dimensions");
  static_assert(sizeof(typename Tensor::element_type) == sizeof(T), "the tensors' elements differ in size");
  ::oxshmem::Tile<T> tile{(T *)tensor.data_handle(), ::oxshmem::i64(tensor.stride(0)), 1};
  tile.first += start.get(0) * tile.row_stride;
  if constexpr (Tensor::ndim == 2) tile.column_stride = tensor.stride(1), tile.first += start.get(1) * tile.column_stride;
  return tile;
}

template <int Dimensions, class Tuple> OXSHMEM_INLINE ::oxshmem::Extent oxshmem_extent_(const Tuple &start, const Tuple &end) {
  auto along = [&](int axis) { return end.get(axis) > start.get(axis) ? size_t(end.get(axis) - start.get(axis)) : 0; };
  return {along(0), Dimensions == 2 ? along(1) : 1};
}

#define OXSHMEM_FOR_TILES_ template <class Dest, class Source, class Tuple> static OXSHMEM_INLINE
#define OXSHMEM_TILES_(dest, source, start, end)                                                   \
  oxshmem_tile_<typename Dest::element_type>(dest, start), oxshmem_tile_<typename Dest::element_type>(source, start), \
      oxshmem_extent_<Dest::ndim>(start, end)
