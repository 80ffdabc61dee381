// Checks inside test kernels. The host reads the line of the first that failed.
#include <oxshmem.hpp>

using namespace oxshmem;

#define EXPECT(condition)                                                                          \
  ((condition) ? void() : void(port::compare_swap(failure, 0u, u32(__LINE__))))

// Holds a kernel to 32 registers on NVIDIA, with which it can take every thread that the card has.
#ifdef __NVCC__
#define FEWEST_REGISTERS __launch_bounds__(1024, 2)
#else
#define FEWEST_REGISTERS
#endif

OXSHMEM_INLINE int right_of(const Context &ctx) { return (ctx.my_pe() + 1) % ctx.n_pes(); }
OXSHMEM_INLINE int left_of(const Context &ctx) {
  return (ctx.my_pe() + ctx.n_pes() - 1) % ctx.n_pes();
}
