// Integer types and the few traits that the header needs, since it includes no standard library.
#ifndef OXSHMEM_TYPES_HPP
#define OXSHMEM_TYPES_HPP

namespace oxshmem {

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned int;
using u64 = unsigned long;
using i64 = long;
using size_t = unsigned long;
static_assert(sizeof(u64) == 8 && sizeof(void *) == 8, "oxshmem needs a 64-bit Linux target");

namespace detail {

// Keeps an argument out of template deduction, so that `p(ctx, doubles, 1, pe)` converts.
template <class T> struct Identity { using type = T; };
template <class T> using Exactly = typename Identity<T>::type;

template <bool First, class A, class B> struct Either { using type = A; };
template <class A, class B> struct Either<false, A, B> { using type = B; };

template <size_t Bytes> struct Unsigned;
template <> struct Unsigned<1> { using type = u8; };
template <> struct Unsigned<2> { using type = u16; };
template <> struct Unsigned<4> { using type = u32; };
template <> struct Unsigned<8> { using type = u64; };
template <class T> using Bits = typename Unsigned<sizeof(T)>::type;

// Whether one load or store moves a `T`.
template <class T> constexpr bool is_word = sizeof(T) <= 8 && alignof(T) == sizeof(T);

template <class T> constexpr bool is_float = false;
template <> inline constexpr bool is_float<float> = true;
template <> inline constexpr bool is_float<double> = true;

struct alignas(16) Pair { u64 low, high; };
struct __attribute__((aligned(16), may_alias)) Vector { u32 x, y, z, w; };

} // namespace detail
} // namespace oxshmem

#endif
