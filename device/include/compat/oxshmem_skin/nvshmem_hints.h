/* NVSHMEM's hints, which change nothing here. */
#ifndef OXSHMEM_SKIN_NVSHMEM_HINTS_H
#define OXSHMEM_SKIN_NVSHMEM_HINTS_H

/* No call uses shared memory that a kernel lends it. */
typedef enum { NVSHMEMX_SMEM_RECOMMENDED, NVSHMEMX_SMEM_MINIMUM, NVSHMEMX_SMEM_BARRIERS_ONLY } nvshmemx_smem_amount_t;
OXSHMEM_PLAIN_ int nvshmemx_ask_smem(nvshmemx_smem_amount_t amount) { return (void)amount, 0; }
OXSHMEM_PLAIN_ void nvshmemx_give_smem(void *smem, size_t size) { (void)smem, (void)size; }
OXSHMEM_PLAIN_ void nvshmemx_release_smem(void) {}

/* The proxy batches what it can in any case, so no region is ever active. */
typedef uint64_t nvshmemx_region_handle_t;
typedef enum { NVSHMEMX_REGION_HINT_NONE, NVSHMEMX_REGION_HINT_BATCH_RMA } nvshmemx_region_hint_t;
typedef struct nvshmemx_region_attrs {
    uint32_t hints;
} nvshmemx_region_attrs_t;
#define NVSHMEMX_REGION_ATTRS_INITIALIZER {NVSHMEMX_REGION_HINT_NONE}

OXSHMEM_PLAIN_ int nvshmemx_region_start(nvshmemx_region_handle_t *handle, const nvshmemx_region_attrs_t *attrs) {
    if (!handle || (attrs && attrs->hints > NVSHMEMX_REGION_HINT_BATCH_RMA)) return NVSHMEMX_ERROR_INVALID_VALUE;
    return *handle = 1, NVSHMEMX_SUCCESS;
}
OXSHMEM_PLAIN_ int nvshmemx_region_stop(nvshmemx_region_handle_t handle) {
    return handle ? NVSHMEMX_SUCCESS : NVSHMEMX_ERROR_INVALID_VALUE;
}
OXSHMEM_PLAIN_ int nvshmemx_region_is_active(uint32_t hints, int *active) {
    if (!active || hints > NVSHMEMX_REGION_HINT_BATCH_RMA) return NVSHMEMX_ERROR_INVALID_VALUE;
    return *active = 0, NVSHMEMX_SUCCESS;
}

#ifdef OXSHMEM_HAS_KERNELS_
/* As in NVSHMEM, these synchronize the block. */
OXSHMEM_FOR_KERNELS_ int nvshmemx_region_start_block(nvshmemx_region_handle_t *handle, const nvshmemx_region_attrs_t *attrs) {
    int status = nvshmemx_region_start(handle, attrs);
    return oxshmem::Block{}.sync(), status;
}
OXSHMEM_FOR_KERNELS_ int nvshmemx_region_stop_block(nvshmemx_region_handle_t handle) {
    return oxshmem::Block{}.sync(), nvshmemx_region_stop(handle);
}
#endif

#endif
