// Checks inside test kernels. The host reads the line of the first that failed.
#include <oxshmem.hpp>

using namespace oxshmem;

#define EXPECT(condition)                                                                          \
  ((condition) ? void() : void(port::compare_swap(failure, 0u, u32(__LINE__))))

OXSHMEM_INLINE int right_of(const Context &ctx) { return (ctx.my_pe() + 1) % ctx.n_pes(); }
OXSHMEM_INLINE int left_of(const Context &ctx) {
  return (ctx.my_pe() + ctx.n_pes() - 1) % ctx.n_pes();
}
