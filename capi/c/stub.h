/* How stubs hand floating-point values to entry points that take integers. */
_Static_assert(sizeof(long) == 8 && sizeof(long double) == 16, "build/types.rs is for LP64");

#define INLINE static inline __attribute__((always_inline))
#define BITS(real, word) \
    union real##_word { real value; word bits; }; \
    INLINE word real##_bits(real value) { return (union real##_word){.value = value}.bits; } \
    INLINE real bits_##real(word bits) { return (union real##_word){.bits = bits}.value; }

BITS(float, uint32_t)
BITS(double, uint64_t)

static void oxs_p16(void *dest, long double value, int pe, shmem_ctx_t ctx, const struct oxshmem_call_ *call) {
    oxs_put(dest, &value, 1, pe, ctx, call);
}

static long double oxs_g16(const void *source, int pe, shmem_ctx_t ctx, const struct oxshmem_call_ *call) {
    long double value;
    oxs_get(&value, source, 1, pe, ctx, call);
    return value;
}
