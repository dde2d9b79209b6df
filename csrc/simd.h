// Vectors at the native width of the instruction set that this copy of the library is compiled for.
//
// Arithmetic is the compiler's vector extension. Only what that cannot say is written per instruction
// set. A vector of doubles has as many lanes as one of floats, so one kernel serves both.
#pragma once

#include <array>
#include <cstdint>
#include <cstring>
#include <type_traits>

#if defined(__AVX2__)
#include <immintrin.h>
#endif

#define GRAPHUQ_INLINE inline __attribute__((always_inline))

namespace graphuq {

#if defined(__AVX512F__)
constexpr int kLanes = 16, kRegisters = 32;
#elif defined(__AVX2__)
constexpr int kLanes = 8, kRegisters = 16;
#else
constexpr int kLanes = 4, kRegisters = 16;
#endif

constexpr int kLineBytes = 64;  // of the caches

template <class T>
struct VectorOf {
  typedef T type __attribute__((vector_size(kLanes * sizeof(T))));
};
template <class T>
using Vec = typename VectorOf<T>::type;
using Ints = Vec<int32_t>;
using Words = Vec<uint32_t>;

template <class V>
using Lane = std::decay_t<decltype(V{}[0])>;

constexpr int64_t ceil_div(int64_t count, int64_t size) { return (count + size - 1) / size; }
constexpr int64_t round_up(int64_t count, int64_t size) { return ceil_div(count, size) * size; }

// How many of `remaining` elements the next vector holds.
GRAPHUQ_INLINE int lanes_for(int64_t remaining) { return remaining < kLanes ? int(remaining) : kLanes; }

template <class T>
GRAPHUQ_INLINE Vec<T> splat(T value) {
  return value - Vec<T>{};
}

template <class T, class V>
GRAPHUQ_INLINE Vec<T> convert(V lanes) {
  return __builtin_convertvector(lanes, Vec<T>);
}

GRAPHUQ_INLINE Ints lane_index() {
  Ints index;
  for (int lane = 0; lane < kLanes; ++lane) index[lane] = lane;
  return index;
}

// `condition` compares 32-bit lanes, whatever the lanes chosen are.
template <class V>
GRAPHUQ_INLINE V select(Ints condition, V yes, V no) {
  if constexpr (sizeof(V) == sizeof(Ints)) {
    return condition ? yes : no;
  } else {
    return convert<int64_t>(condition) ? yes : no;
  }
}

// a · b + c, fused where the instruction set can. Fusing is never left to the compiler: it decides anew
// for each inlined copy of a loop, and the copy that one thread runs is not the one that several run.
template <class V>
GRAPHUQ_INLINE V multiply_add(V a, V b, V c) {
#if defined(__AVX512F__)
  if constexpr (std::is_same_v<V, Vec<float>>) return _mm512_fmadd_ps(a, b, c);
#elif defined(__AVX2__)
  if constexpr (std::is_same_v<V, Vec<float>>) return _mm256_fmadd_ps(a, b, c);
#endif
  return a * b + c;
}

// The same where level ≥ threshold, and c in the other lanes, whatever b holds there.
template <class V>
GRAPHUQ_INLINE V multiply_add_if_at_least(Ints level, Ints threshold, V a, V b, V c) {
#if defined(__AVX512F__)
  if constexpr (std::is_same_v<V, Vec<float>>)
    return _mm512_mask3_fmadd_ps(a, b, c, _mm512_cmpge_epi32_mask(__m512i(level), __m512i(threshold)));
#endif
  return multiply_add(a, select(threshold > level, V{}, b), c);
}

// Both return `b` where either is NaN.
template <class V>
GRAPHUQ_INLINE V min(V a, V b) {
  return a < b ? a : b;
}
template <class V>
GRAPHUQ_INLINE V max(V a, V b) {
  return a > b ? a : b;
}

// NaN where either is. The hardware's maximum keeps a NaN in its second place, so only `a` needs a look.
template <class V>
GRAPHUQ_INLINE V max_or_nan(V a, V b) {
#if defined(__AVX512F__)
  if constexpr (std::is_same_v<V, Vec<float>>)
    return _mm512_mask_max_ps(a, _mm512_cmp_ps_mask(a, a, _CMP_ORD_Q), a, b);
#endif
  using Bits = decltype(a != a);
  return V(Bits(max(a, b)) | (a != a));
}

template <class V>
GRAPHUQ_INLINE Lane<V> sum_lanes(V lanes) {
#if defined(__AVX512F__)
  if constexpr (std::is_same_v<V, Vec<float>>) return _mm512_reduce_add_ps(lanes);
#endif
  Lane<V> sum = 0;
  for (int lane = 0; lane < kLanes; ++lane) sum += lanes[lane];
  return sum;
}

template <class T>
GRAPHUQ_INLINE Vec<T> load(const T* from) {
  Vec<T> lanes;
  std::memcpy(&lanes, from, sizeof lanes);
  return lanes;
}

template <class T>
GRAPHUQ_INLINE void store(T* to, Vec<T> lanes) {
  std::memcpy(to, &lanes, sizeof lanes);
}

// The first `count` ≤ kLanes elements, and zeros. Memory past them is not touched.
template <class T>
GRAPHUQ_INLINE Vec<T> load(const T* from, int count) {
#if defined(__AVX512F__)
  if constexpr (sizeof(T) == 4) return Vec<T>(_mm512_maskz_loadu_epi32(__mmask16((1u << count) - 1), from));
#elif defined(__AVX2__)
  if constexpr (sizeof(T) == 4) {
    return Vec<T>(_mm256_maskload_epi32(reinterpret_cast<const int*>(from), __m256i(lane_index() < count)));
  }
#endif
  if (count == kLanes) return load(from);
  Vec<T> lanes{};
  for (int lane = 0; lane < kLanes - 1; ++lane) {
    if (lane < count) lanes[lane] = from[lane];
  }
  return lanes;
}

// The upper half of a float32. It is only ever stored: loads widen it.
struct Bfloat16 {
  uint16_t bits;
};

GRAPHUQ_INLINE Vec<float> load(const Bfloat16* from, int count = kLanes) {
#if defined(__AVX512F__)
  const __m256i halves = _mm256_maskz_loadu_epi16(__mmask16((1u << count) - 1), from);
  return Vec<float>(Words(_mm512_cvtepu16_epi32(halves)) << 16);
#else
  return Vec<float>(convert<uint32_t>(load(&from->bits, count)) << 16);
#endif
}

// For a count of at most half the lanes. A masked load pays for each cache line that the whole vector meets.
template <class T>
GRAPHUQ_INLINE auto load_half(const T* from, int count) {
#if defined(__AVX512F__)
  if constexpr (std::is_same_v<T, float>)
    return Vec<float>(_mm512_zextps256_ps512(_mm256_maskz_loadu_ps(__mmask8((1u << count) - 1), from)));
#endif
  return load(from, count);
}

template <class T>
GRAPHUQ_INLINE void store(T* to, Vec<T> lanes, int count) {
#if defined(__AVX512F__)
  if constexpr (sizeof(T) == 4)
    return _mm512_mask_storeu_epi32(to, __mmask16((1u << count) - 1), __m512i(lanes));
#endif
  if (count == kLanes) return store(to, lanes);
  for (int lane = 0; lane < kLanes - 1; ++lane) {
    if (lane < count) to[lane] = lanes[lane];
  }
}

// from[0], from[stride], ... for `count` lanes, and zeros. Faster than the hardware's gather on AMD.
template <class T>
GRAPHUQ_INLINE Vec<T> load_strided(const T* from, int64_t stride, int count) {
  Vec<T> lanes{};
  if (count == kLanes) {
    for (int lane = 0; lane < kLanes; ++lane) lanes[lane] = from[lane * stride];
  } else {
    for (int lane = 0; lane < count; ++lane) lanes[lane] = from[lane * stride];
  }
  return lanes;
}

template <class T>
GRAPHUQ_INLINE void store_strided(T* to, int64_t stride, Vec<T> lanes, int count) {
  for (int lane = 0; lane < count; ++lane) to[lane * stride] = lanes[lane];
}

// lanes[index[0]], lanes[index[1]], ...
template <class V>
GRAPHUQ_INLINE V permute(V lanes, Ints index) {
#if defined(__AVX512F__)
  if constexpr (sizeof(V) == 64) return V(_mm512_permutexvar_epi32(__m512i(index), __m512i(lanes)));
#elif defined(__AVX2__)
  if constexpr (sizeof(V) == 32) return V(_mm256_permutevar8x32_epi32(__m256i(lanes), __m256i(index)));
#endif
  V picked;
  for (int lane = 0; lane < kLanes; ++lane) picked[lane] = lanes[index[lane]];
  return picked;
}

// The same from 2 · kLanes lanes, of which `low` holds the first half.
template <class V>
GRAPHUQ_INLINE V permute(V low, V high, Ints index) {
#if defined(__AVX512F__)
  if constexpr (std::is_same_v<V, Vec<float>>) return _mm512_permutex2var_ps(low, __m512i(index), high);
#endif
  const Ints within = index & (kLanes - 1);
  return select(index >= kLanes, permute(high, within), permute(low, within));
}

// Lane j of vector i changes places with lane i of vector j, in log₂ kLanes rounds of interleaving.
template <class V>
GRAPHUQ_INLINE void transpose(V (&square)[kLanes]) {
  const auto interleave = [](V a, V b, int from) __attribute__((always_inline)) {
    return permute(a, b, (lane_index() >> 1) + from + (lane_index() & 1) * kLanes);
  };
#pragma GCC unroll 4
  for (int round = 1; round < kLanes; round *= 2) {
    V mixed[kLanes];
#pragma GCC unroll 16
    for (int i = 0; i < kLanes; ++i)
      mixed[i] = interleave(square[i / 2], square[(i + kLanes) / 2], i % 2 * kLanes / 2);
#pragma GCC unroll 16
    for (int i = 0; i < kLanes; ++i) square[i] = mixed[i];
  }
}

// Lane i is the sum of vector i's lanes. Each round adds neighbouring lanes, and so fits two vectors into
// one.
template <class V>
GRAPHUQ_INLINE V sum_each(V (&vectors)[kLanes]) {
#pragma GCC unroll 4
  for (int count = kLanes / 2; count > 0; count /= 2) {
#pragma GCC unroll 8
    for (int i = 0; i < count; ++i) {
      const V low = vectors[2 * i], high = vectors[2 * i + 1];
      vectors[i] = permute(low, high, 2 * lane_index()) + permute(low, high, 2 * lane_index() + 1);
    }
  }
  return vectors[0];
}

// Column k of the `rows` ≤ kLanes rows at `from` becomes vector k, which ends in zeros. It may write up to
// kLanes − 1 vectors past the last.
template <class T>
inline void load_columns(const T* from, int64_t stride, int rows, int64_t columns, Vec<T>* to) {
  for (int64_t first = 0; first < columns; first += kLanes) {
    const int lanes = lanes_for(columns - first);
    Vec<T> square[kLanes];
#pragma GCC unroll 16
    for (int row = 0; row < kLanes; ++row)
      square[row] = load(from + row * stride + first, row < rows ? lanes : 0);
    transpose(square);
#pragma GCC unroll 16
    for (int column = 0; column < kLanes; ++column) to[first + column] = square[column];
  }
}

// Bit i is set where a[i] ≥ b[i].
GRAPHUQ_INLINE uint32_t bits_at_least(Ints a, Ints b) {
#if defined(__AVX512F__)
  return _mm512_cmpge_epi32_mask(__m512i(a), __m512i(b));
#elif defined(__AVX2__)
  return _mm256_movemask_ps(__m256(a >= b));
#else
  return sum_lanes((a >= b) & (splat(1) << lane_index()));
#endif
}

#if defined(__AVX2__) && !defined(__AVX512F__)
// For each set of lanes, their indices in order, a byte each.
inline constexpr auto kCompactions = [] {
  std::array<uint64_t, 256> table{};
  for (int bits = 0; bits < 256; ++bits) {
    for (int lane = 7; lane >= 0; --lane) {
      if (bits >> lane & 1) table[bits] = table[bits] << 8 | lane;
    }
  }
  return table;
}();
#endif

// Stores the lanes named by `bits` side by side. It may write a whole vector.
template <class T>
GRAPHUQ_INLINE void store_compacted(T* to, Vec<T> lanes, uint32_t bits) {
#if defined(__AVX512F__)
  // Through a register: compressing straight to memory is microcoded on Zen 4.
  if constexpr (sizeof(T) == 4) return store(to, Vec<T>(_mm512_maskz_compress_epi32(bits, __m512i(lanes))));
#elif defined(__AVX2__)
  if constexpr (sizeof(T) == 4) {
    return store(to, permute(lanes, Ints(_mm256_cvtepu8_epi32(_mm_cvtsi64_si128(kCompactions[bits])))));
  }
#endif
  for (int lane = 0; lane < kLanes; ++lane) {
    *to = lanes[lane];
    to += bits >> lane & 1;
  }
}

GRAPHUQ_INLINE int count_bits(uint32_t bits) {
  if constexpr (kLanes == 4) return 0x4332322132212110 >> 4 * bits & 7;  // baseline x86 has no popcnt
  return __builtin_popcount(bits);
}

template <auto Value>
constexpr std::integral_constant<decltype(Value), Value> constant;

// Calls body(std::integral_constant<int, count>) for a count in [1, Most], so that it can size registers.
template <int Most, class Body>
GRAPHUQ_INLINE void with_constant(int count, Body&& body) {
  if constexpr (Most > 1) {
    if (count < Most) return with_constant<Most - 1>(count, body);
  }
  body(std::integral_constant<int, Most>{});
}

// Covers the columns [begin, end) with tiles of up to `Most` vectors, which is what registers hold:
// body(vectors as a constant, first column, lanes in the last vector). float64 takes one at a time.
template <class T, int Most, class Body>
GRAPHUQ_INLINE void for_each_tile(int64_t begin, int64_t end, Body&& body) {
  constexpr int kMost = sizeof(T) == 8 ? 1 : Most;
  for (int64_t first = begin; first < end; first += kMost * kLanes) {
    const int width = end - first < kMost * kLanes ? int(end - first) : kMost * kLanes;
    with_constant<kMost>(ceil_div(width, kLanes), [&](auto vectors) __attribute__((always_inline)) {
      body(vectors, first, width - (vectors() - 1) * kLanes);
    });
  }
}

}  // namespace graphuq
