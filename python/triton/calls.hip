// The device header's calls for Triton, which links them as LLVM bitcode. `oxshmem/triton.py` is the
// other side: it passes every argument in 64 bits, and the choices among them as constants.
//
// A Triton program is a block, and all its threads make a call on scalars.
#define OXSHMEM_STATIC_CONTEXT
#ifndef __HIP__
#include "nvptx.hpp"
#endif
#include <oxshmem.hpp>

using namespace oxshmem;

#define CALL(name, ...)                                                                            \
  extern "C" __device__ __attribute__((always_inline)) u64 oxshmem_##name(u64 context, ##__VA_ARGS__)

template <class T> static OXSHMEM_INLINE T *at(u64 address) { return port::global(reinterpret_cast<T *>(address)); }
static OXSHMEM_INLINE Context load(u64 context) { return *at<const Context>(context); }

CALL(my_pe) { return load(context).my_pe(); }
CALL(n_pes) { return load(context).n_pes(); }
CALL(fence) { return fence(load(context), Block{}), 0; }
CALL(quiet) { return quiet(load(context), Block{}), 0; }
CALL(barrier) { return barrier_all(load(context), Block{}), 0; }

CALL(put, u64 dest, u64 source, u64 bytes, u64 pe) {
  return put(load(context), at<char>(dest), at<const char>(source), bytes, pe, Block{}), 0;
}
CALL(get, u64 dest, u64 source, u64 bytes, u64 pe) {
  return get(load(context), at<char>(dest), at<const char>(source), bytes, pe, Block{}), 0;
}
CALL(signal, u64 word, u64 value, u64 how, u64 pe) {
  return signal(load(context), at<u64>(word), value, Signal(how), pe, Block{}), 0;
}
CALL(wait, u64 word, u64 cmp, u64 value, u64 is_signed) {
  if (is_signed) wait_until(load(context), at<const i64>(word), Cmp(cmp), value, Block{});
  else wait_until(load(context), at<const u64>(word), Cmp(cmp), value, Block{});
  return 0;
}

enum class Update : u64 { Add, Set, And, Or, Xor, Fetch, CompareSwap };

template <class T>
static OXSHMEM_INLINE u64 update(const Context &ctx, T *word, Update op, bool fetches, u64 bits, u64 expected, int pe) {
  using detail::from_bits, detail::to_bits;
  T value = from_bits<T>(bits);
#define EITHER(which, plain, fetching)                                                             \
  if (op == Update::which)                                                                         \
    return fetches ? to_bits(fetching(ctx, word, value, pe, Block{})) : (plain(ctx, word, value, pe, Block{}), 0);
  EITHER(Add, atomic_add, atomic_fetch_add)
  if constexpr (!detail::is_float<T>) {
    EITHER(Set, atomic_set, atomic_swap)
    EITHER(And, atomic_and, atomic_fetch_and)
    EITHER(Or, atomic_or, atomic_fetch_or)
    EITHER(Xor, atomic_xor, atomic_fetch_xor)
    if (op == Update::Fetch) return atomic_fetch(ctx, word, pe, Block{});
    return atomic_compare_swap(ctx, word, from_bits<T>(expected), value, pe, Block{});
  }
  return 0;
}

// Only an addition needs to know that its word is a float.
#define ATOMIC(T)                                                                                  \
  CALL(atomic_##T, u64 word, u64 op, u64 fetches, u64 value, u64 expected, u64 pe) {               \
    return update(load(context), at<T>(word), Update(op), fetches, value, expected, pe);           \
  }
ATOMIC(u32)
ATOMIC(u64)
ATOMIC(float)
ATOMIC(double)
