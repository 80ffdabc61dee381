// The arithmetic of reductions on a stream, whose type and operation are chosen at run time.
#ifndef OXSHMEM_KERNELS_COMBINE_HPP
#define OXSHMEM_KERNELS_COMBINE_HPP

#include <oxshmem.hpp>

namespace oxshmem::detail {

// Numbered as in `src/gpu/queue`.
enum class Element : u8 { I8, U8, I16, U16, I32, U32, I64, U64, F16, Bf16, F32, F64 };

template <class T> OXSHMEM_INLINE u64 pick(Operation operation, u64 a, u64 b) {
  return operation == Operation::Min ? Packed<T, Min>{}(a, b) : Packed<T, Max>{}(a, b);
}

// Signed integers add and multiply as the unsigned type `Plain` does.
template <class T, class Plain = T> OXSHMEM_INLINE u64 arithmetic(Operation operation, u64 a, u64 b) {
  if (operation == Operation::Sum) return Packed<Plain, Sum>{}(a, b);
  return operation == Operation::Prod ? Packed<Plain, Prod>{}(a, b) : pick<T>(operation, a, b);
}

OXSHMEM_OUTLINE u64 combine_words(Element element, Operation operation, u64 a, u64 b) {
  if (operation == Operation::And) return a & b;
  if (operation == Operation::Or) return a | b;
  if (operation == Operation::Xor) return a ^ b;
  switch (element) {
  case Element::I8: return arithmetic<signed char, u8>(operation, a, b);
  case Element::U8: return arithmetic<u8>(operation, a, b);
  case Element::I16: return arithmetic<short, u16>(operation, a, b);
  case Element::U16: return arithmetic<u16>(operation, a, b);
  case Element::I32: return arithmetic<int, u32>(operation, a, b);
  case Element::U32: return arithmetic<u32>(operation, a, b);
  case Element::I64: return arithmetic<i64, u64>(operation, a, b);
  case Element::U64: return arithmetic<u64>(operation, a, b);
  case Element::F16: return arithmetic<f16>(operation, a, b);
  case Element::Bf16: return arithmetic<bf16>(operation, a, b);
  case Element::F32: return arithmetic<float>(operation, a, b);
  default: return arithmetic<double>(operation, a, b);
  }
}

// As `Combining` in Rust.
struct RuntimeOp {
  static constexpr size_t align = 1;
  u64 identity;
  Element element;
  Operation operation;
  bool wide; // whether a sum of `f16` or `bf16` is rounded only at its end

  OXSHMEM_INLINE u64 form() const { return u64(wide) << 16 | u64(operation) << 8 | u8(element); }
  // The form tells every type from every other.
  OXSHMEM_INLINE u8 type() const { return 0; }
  OXSHMEM_INLINE u64 identities() const { return identity; }
  OXSHMEM_INLINE bool sums(Element type) const { return operation == Operation::Sum && element == type; }
  OXSHMEM_INLINE u64 operator()(u64 a, u64 b) const {
    if (sums(Element::F32)) return Packed<float, Sum>{}(a, b);
    return combine_words(element, operation, a, b);
  }
};

template <class Half> OXSHMEM_INLINE float widened(u32 bits) { return float(from_bits<Half>(bits)); }

// Rounds two sums to the nearest. Processors differ in the NaN that an addition gives, so each becomes 0x7fff.
template <class Half> OXSHMEM_INLINE u32 narrowed(float low, float high) {
#if __CUDA_ARCH__ >= 800
  u32 both;
  if constexpr (number_type<Half> == number_type<bf16>)
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(both) : "f"(high), "f"(low));
  else
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(both) : "f"(high), "f"(low));
  return both;
#else
  auto one = [](float sum) { return sum != sum ? 0x7fffu : Half(sum).bits; };
  return one(low) | one(high) << 16;
#endif
}

// The reduction of 16 bytes over the members so far. A `Common` one makes no call, and knows only `Or` and the sums of
// `f16`, `bf16` and `float`.
template <bool Common> class Partial {
public:
  // Combines the first `count` of `values`, from the left. If they are the `first`, what it held is dropped.
  template <u32 N> OXSHMEM_INLINE void add(RuntimeOp op, const Vector (&values)[N], u32 count, bool first) {
    // The usual case has a copy without a branch for each member.
    if (Common && __builtin_expect(op.sums(Element::Bf16) && op.wide, 1)) return add_halves<bf16>(true, values, count, first);
    if (op.sums(Element::Bf16)) return add_halves<bf16>(!Common && op.wide, values, count, first);
    if (op.sums(Element::F16)) return add_halves<f16>(op.wide, values, count, first);
    OXSHMEM_UNROLL
    for (u32 i = 0; i < N; ++i) {
      if (i >= count) continue;
      Vector a = bits(), b = values[i];
      if (first && i == 0)
        a = b;
      else if (op.operation == Operation::Or)
        a = {a.x | b.x, a.y | b.y, a.z | b.z, a.w | b.w};
      else if (Common || op.sums(Element::F32))
        a = {plus(a.x, b.x), plus(a.y, b.y), plus(a.z, b.z), plus(a.w, b.w)};
      else
        a = by_words(op, bit_cast<Pair>(a), bit_cast<Pair>(b));
      held_[0] = a.x, held_[1] = a.y, held_[2] = a.z, held_[3] = a.w;
    }
  }

  OXSHMEM_INLINE Vector rounded(RuntimeOp op) const {
    return op.sums(Element::Bf16) ? narrow<bf16>() : op.sums(Element::F16) ? narrow<f16>() : bits();
  }

private:
  OXSHMEM_INLINE Vector bits() const { return {held_[0], held_[1], held_[2], held_[3]}; }
  static OXSHMEM_INLINE u32 plus(u32 a, u32 b) { return bit_cast<u32>(bit_cast<float>(a) + bit_cast<float>(b)); }
  static OXSHMEM_INLINE Vector by_words(RuntimeOp op, Pair a, Pair b) {
    auto *combine = port::outlined(combine_words);
    return bit_cast<Vector>(
        Pair{combine(op.element, op.operation, a.low, b.low), combine(op.element, op.operation, a.high, b.high)});
  }

  template <class Half> static OXSHMEM_INLINE Partial widen(Vector v) {
    Partial wide;
    const u32 words[] = {v.x, v.y, v.z, v.w};
    OXSHMEM_UNROLL
    for (u32 i = 0; i < 8; ++i) wide.held_[i] = bit_cast<u32>(widened<Half>(words[i / 2] >> i % 2 * 16));
    return wide;
  }
  template <class Half> OXSHMEM_INLINE Vector narrow() const {
    auto two = [&](u32 i) { return narrowed<Half>(bit_cast<float>(held_[i]), bit_cast<float>(held_[i + 1])); };
    return {two(0), two(2), two(4), two(6)};
  }
  template <class Half, u32 N>
  OXSHMEM_INLINE void add_halves(bool wide, const Vector (&values)[N], u32 count, bool first) {
    OXSHMEM_UNROLL
    for (u32 i = 0; i < N; ++i) {
      if (i >= count) continue;
      Partial next = widen<Half>(values[i]);
      if (i > 0 || !first) {
        if (!wide) *this = widen<Half>(narrow<Half>());
        OXSHMEM_UNROLL
        for (u32 j = 0; j < 8; ++j) next.held_[j] = plus(held_[j], next.held_[j]);
      }
      *this = next;
    }
  }

  u32 held_[8] = {}; // eight sums as `float`, or else the 16 bytes themselves
};

} // namespace oxshmem::detail

#endif
