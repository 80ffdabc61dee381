// Waits and tests on words in this PE's own symmetric memory. What was put before a word changed, and
// fenced, is visible to the whole scope afterwards.
//
// The forms over several words take `skip`, which is null or has a non-zero entry for each word to
// leave out, and `value`: one value, or (the vector forms) a pointer to one for each word.
#ifndef OXSHMEM_WAIT_HPP
#define OXSHMEM_WAIT_HPP

#include "rma.hpp"

namespace oxshmem {

/// What `wait_until_any` and `test_any` give for no word.
constexpr size_t no_index = ~size_t(0);

namespace detail {

template <class T> OXSHMEM_INLINE bool holds(T word, Cmp cmp, T value) {
  switch (cmp) {
  case Cmp::Eq: return word == value;
  case Cmp::Ne: return word != value;
  case Cmp::Gt: return word > value;
  case Cmp::Ge: return word >= value;
  case Cmp::Lt: return word < value;
  default: return word <= value;
  }
}

// Waits in one thread until the word at `at` compares so, and leaves what it last saw in `word`.
template <class T>
OXSHMEM_INLINE bool await(const Context &ctx, Call call, const T *at, Cmp cmp, T value, T &word,
                          u64 limit = forever) {
  // Poll in a tight loop first, for the lowest latency.
  if (is_fast(ctx, at, ctx.pe_)) {
    const Bits<T> *own = port::global(reinterpret_cast<const Bits<T> *>(at));
    OXSHMEM_NO_UNROLL
    for (u32 polls = fast_polls(ctx); polls; --polls, port::spin())
      if (__builtin_expect(holds(word = bit_cast<T>(port::load_acquire(own)), cmp, value), 1)) return true;
  }
  Route from = route(ctx, call, at, sizeof(T), ctx.pe_, sizeof(T));
  auto ready = [&](u64 &seen) {
    word = read<T>(ctx, from, ctx.pe_);
    seen = to_bits(word);
    return holds(word, cmp, value);
  };
  return spin_until(ctx.state_, fast_polls(ctx), {call, at, cmp, to_bits(value), ctx.ring_}, ready, limit);
}

template <class T> OXSHMEM_INLINE T value_for(Exactly<T> value, size_t) { return value; }
template <class T, class V> OXSHMEM_INLINE T value_for(const V *values, size_t i) { return values[i]; }

enum class Want { All, Any, Some };

// Looks once, or until there is an answer. Gives for `All` whether there is, for `Any` an index, and
// for `Some` the number of indices that it has stored.
template <Want want, class T, class V, class Scope>
OXSHMEM_INLINE size_t check_words(const Context &ctx, Call call, const T *words, size_t count,
                                  size_t *indices, const int *skip, Cmp cmp, V value, Scope scope) {
  return scope.once([&]() -> size_t {
    size_t first = 0, answer = want == Want::Any ? no_index : want == Want::All;
    while (first < count && skip && skip[first]) ++first;
    if (first == count) return answer;
    Route from = route(ctx, call, words, bytes_of<T>(count), ctx.pe_, sizeof(T));
    // The search for any word starts at one that the clock picks, so that repeated calls find each that compares so.
    size_t turn = want == Want::Any ? u64(clock_hash()) * u32(least<size_t>(count - first, ~0u)) >> 32 : 0;
    auto look = [&](u64 &seen) {
      size_t found = 0;
      OXSHMEM_NO_UNROLL
      for (size_t step = first; step < count; ++step) {
        size_t at = step + turn < count ? step + turn : step + turn - (count - first);
        if (skip && skip[at]) continue;
        T word = read<T>(ctx, from.after(at * sizeof(T)), ctx.pe_);
        if (at == first) seen = to_bits(word);
        bool met = holds(word, cmp, value_for<T>(value, at));
        if (want == Want::All && !met) return answer = 0, false;
        if (want == Want::Any && met) return answer = at, true;
        if (want == Want::Some && met) indices[found++] = at;
      }
      if (want != Want::Any) answer = want == Want::All ? 1 : found;
      return want != Want::Any && answer != 0;
    };
    u64 seen;
    Awaited awaited{call, words + first, cmp, to_bits(value_for<T>(value, first)), ctx.ring_};
    if (call == Call::Wait)
      spin_until(ctx.state_, fast_polls(ctx), awaited, look);
    else if (!look(seen))
      make_progress(ctx);
    return answer;
  });
}

} // namespace detail

/// Waits until `*word cmp value`.
template <class T, class Scope = Thread>
OXSHMEM_INLINE void wait_until(const Context &ctx, const T *word, Cmp cmp, detail::Exactly<T> value,
                               Scope scope = {}) {
  T seen;
  detail::in_leader(scope, [&] { detail::await(ctx, detail::Call::Wait, word, cmp, value, seen); });
}

/// Waits until `*word cmp value` or the time is up, and gives whether it was the former.
template <class T, class Scope = Thread>
[[nodiscard]] OXSHMEM_INLINE bool wait_until_for(const Context &ctx, const T *word, Cmp cmp,
                                                 detail::Exactly<T> value, Timeout timeout,
                                                 Scope scope = {}) {
  T seen;
  return scope.once([&] {
    return detail::await(ctx, detail::Call::Wait, word, cmp, value, seen, timeout.nanoseconds);
  });
}

/// Waits until every word has compared so.
template <class T, class V, class Scope = Thread>
OXSHMEM_INLINE void wait_until_all(const Context &ctx, const T *words, size_t count, const int *skip,
                                   Cmp cmp, V value, Scope scope = {}) {
  using namespace detail;
  scope.sync();
  T seen;
  for (size_t i = scope.rank(); i < count; i += scope.size())
    if (!skip || !skip[i]) await(ctx, Call::Wait, words + i, cmp, value_for<T>(value, i), seen);
  scope.sync();
}

/// Waits until some word compares so, and gives its index; `no_index` if all are left out.
template <class T, class V, class Scope = Thread>
OXSHMEM_INLINE size_t wait_until_any(const Context &ctx, const T *words, size_t count,
                                     const int *skip, Cmp cmp, V value, Scope scope = {}) {
  using namespace detail;
  return check_words<Want::Any>(ctx, Call::Wait, words, count, nullptr, skip, cmp, value, scope);
}

/// Waits until some words compare so, stores their indices, and gives how many; 0 if all are left out.
template <class T, class V, class Scope = Thread>
OXSHMEM_INLINE size_t wait_until_some(const Context &ctx, const T *words, size_t count,
                                      size_t *indices, const int *skip, Cmp cmp, V value,
                                      Scope scope = {}) {
  using namespace detail;
  return check_words<Want::Some>(ctx, Call::Wait, words, count, indices, skip, cmp, value, scope);
}

/// Whether every word compares so.
template <class T, class V, class Scope = Thread>
OXSHMEM_INLINE bool test_all(const Context &ctx, const T *words, size_t count, const int *skip,
                             Cmp cmp, V value, Scope scope = {}) {
  using namespace detail;
  return check_words<Want::All>(ctx, Call::Test, words, count, nullptr, skip, cmp, value, scope);
}

/// The index of a word that compares so, or `no_index`.
template <class T, class V, class Scope = Thread>
OXSHMEM_INLINE size_t test_any(const Context &ctx, const T *words, size_t count, const int *skip,
                               Cmp cmp, V value, Scope scope = {}) {
  using namespace detail;
  return check_words<Want::Any>(ctx, Call::Test, words, count, nullptr, skip, cmp, value, scope);
}

/// Stores the indices of the words that compare so, and gives how many.
template <class T, class V, class Scope = Thread>
OXSHMEM_INLINE size_t test_some(const Context &ctx, const T *words, size_t count, size_t *indices,
                                const int *skip, Cmp cmp, V value, Scope scope = {}) {
  using namespace detail;
  return check_words<Want::Some>(ctx, Call::Test, words, count, indices, skip, cmp, value, scope);
}

/// Whether `*word cmp value`.
template <class T, class Scope = Thread>
OXSHMEM_INLINE bool test(const Context &ctx, const T *word, Cmp cmp, detail::Exactly<T> value,
                         Scope scope = {}) {
  return test_all(ctx, word, 1, nullptr, cmp, value, scope);
}

} // namespace oxshmem

#endif
