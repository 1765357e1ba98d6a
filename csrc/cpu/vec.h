// Vec: PYLENET_LANES floats with arithmetic operators, and the few operations that depend on the
// instruction set. Everything else in the kernels is written against this file.
#pragma once

#include <utility>

#include "common/formulas.h"

#if defined(__SSE2__)
#include <immintrin.h>
#endif

#define PYLENET_AVX512 (PYLENET_LANES == 16 && __AVX512F__)
#define PYLENET_AVX2 (PYLENET_LANES == 8 && __AVX2__)
#define PYLENET_SSE (PYLENET_LANES == 4 && __SSE2__)
#define PYLENET_UNROLL _Pragma("GCC unroll 32")
#define PYLENET_LAMBDA __attribute__((always_inline))

namespace pylenet::cpu {
namespace {

constexpr int kLanes = PYLENET_LANES;
constexpr int kRegisters = kLanes == 16 ? 32 : 16;

typedef float Vec __attribute__((vector_size(4 * kLanes)));
typedef int32_t Ints __attribute__((vector_size(4 * kLanes)));
typedef uint32_t Words __attribute__((vector_size(4 * kLanes)));
typedef float Quad __attribute__((vector_size(16)));
typedef float UnalignedVec __attribute__((vector_size(4 * kLanes), aligned(4)));
typedef float UnalignedQuad __attribute__((vector_size(16), aligned(4)));

using Lanes = std::make_integer_sequence<int, kLanes>;

template <int... I>
PYLENET_INLINE Ints lane_numbers(std::integer_sequence<int, I...>) {
  return Ints{I...};
}

PYLENET_INLINE Ints lane_numbers() { return lane_numbers(Lanes{}); }
PYLENET_INLINE Vec load(const float* p) { return *reinterpret_cast<const UnalignedVec*>(p); }
PYLENET_INLINE void store(float* p, Vec v) { *reinterpret_cast<UnalignedVec*>(p) = v; }

// Stops the compiler from reloading v for each multiply-add that uses it.
PYLENET_INLINE Vec in_register(Vec v) {
#if PYLENET_AVX512 || PYLENET_AVX2
  asm("" : "+v"(v));
#endif
  return v;
}

#if PYLENET_AVX512
PYLENET_INLINE __mmask16 first_lanes(int n) { return __mmask16((1u << greater(n, 0)) - 1); }
#endif

// Loads up to n floats, and zeros after them. n may be anything, negative too.
PYLENET_INLINE Vec load(const float* p, int n) {
  if (n >= kLanes) return load(p);
#if PYLENET_AVX512
  return _mm512_maskz_loadu_ps(first_lanes(n), p);
#elif PYLENET_AVX2
  return _mm256_maskload_ps(p, __m256i(lane_numbers() < n));
#else
  Vec v = {};
  for (int i = 0; i < kLanes; ++i) v[i] = i < n ? p[i] : 0.0f;
  return v;
#endif
}

PYLENET_INLINE void store(float* p, Vec v, int n) {
  if (n >= kLanes) return store(p, v);
#if PYLENET_AVX512
  _mm512_mask_storeu_ps(p, first_lanes(n), v);
#elif PYLENET_AVX2
  // In pieces, since a masked store takes some twenty cycles on Zen 2 and 3.
  if (n <= 0) return;
  __m128 rest = _mm256_castps256_ps128(v);
  if (n & 4) _mm_storeu_ps(p, rest), rest = _mm256_extractf128_ps(v, 1);
  if (n & 2) _mm_storel_pi((__m64*)(p + (n & 4)), rest), rest = _mm_movehl_ps(rest, rest);
  if (n & 1) _mm_store_ss(p + (n & 6), rest);
#else
  for (int i = 0; i < kLanes; ++i) {
    if (i < n) p[i] = v[i];
  }
#endif
}

// p + step. The compiler would otherwise work out every multiple of `step` before a loop, run out
// of registers for them, and spend a load on each.
template <class T>
PYLENET_INLINE T* advance(T* p, Index step) {
  asm("" : "+r"(p));
  return p + step;
}

// Vectors that lie `step` floats apart.
template <int N>
PYLENET_INLINE void load_spaced(const float* p, Index step, Vec (&v)[N]) {
  PYLENET_UNROLL for (int i = 0; i < N; ++i, p = advance(p, step)) v[i] = in_register(load(p));
}

template <int N>
PYLENET_INLINE void store_spaced(float* p, Index step, const Vec (&v)[N]) {
  PYLENET_UNROLL for (int i = 0; i < N; ++i, p = advance(p, step)) store(p, v[i]);
}

PYLENET_INLINE Ints widen(const uint8_t* p, int n) {
  Ints wide = {};
  if (n < kLanes) {
#if PYLENET_AVX512
    wide = Ints(_mm512_maskz_cvtepu8_epi32(0xffff, _mm_maskz_loadu_epi8(first_lanes(n), p)));
#else
    for (int i = 0; i < n; ++i) wide[i] = p[i];
#endif
  } else {
#if PYLENET_AVX512
    wide = Ints(_mm512_maskz_cvtepu8_epi32(0xffff, _mm_loadu_si128((const __m128i*)p)));
#elif PYLENET_AVX2
    wide = Ints(_mm256_cvtepu8_epi32(_mm_loadl_epi64((const __m128i*)p)));
#else
    for (int i = 0; i < kLanes; ++i) wide[i] = p[i];
#endif
  }
  return wide;
}

PYLENET_INLINE Vec load(const uint8_t* p, int n) {
  return __builtin_convertvector(widen(p, n), Vec);
}

// Lane i of the result is lane from[i] of v, counted round and round.
PYLENET_INLINE Vec permute(Vec v, Ints from) {
#if PYLENET_AVX512
  return _mm512_maskz_permutexvar_ps(0xffff, __m512i(from), v);
#elif PYLENET_AVX2
  return _mm256_permutevar8x32_ps(v, __m256i(from));
#else
  Vec result;
  PYLENET_UNROLL for (int i = 0; i < kLanes; ++i) result[i] = v[from[i] & (kLanes - 1)];
  return result;
#endif
}

// A bit for each lane above zero.
PYLENET_INLINE uint16_t positive_bits(Vec v) {
#if PYLENET_AVX512
  return _mm512_cmp_ps_mask(v, Vec{}, _CMP_GT_OQ);
#elif PYLENET_AVX2
  return uint16_t(_mm256_movemask_ps(Vec(v > 0.0f)));
#elif PYLENET_SSE
  return uint16_t(_mm_movemask_ps(Vec(v > 0.0f)));
#else
  unsigned bits = 0;
  for (int i = 0; i < kLanes; ++i) bits |= unsigned(v[i] > 0.0f) << i;
  return uint16_t(bits);
#endif
}

// Reads the word after `bits` too, since 32 bits are broadcast straight from memory.
PYLENET_INLINE Vec choose(const uint16_t* bits, Vec if_set, Vec if_clear) {
#if PYLENET_AVX512
  return _mm512_mask_mov_ps(if_clear, *bits, if_set);
#else
  int32_t both;
  __builtin_memcpy(&both, bits, sizeof both);
  const Ints own = (Ints{} + 1) << lane_numbers();
  return (own & both) == own ? if_set : if_clear;
#endif
}

// Lane i of the result is lane From(i) of a and b laid end to end.
template <auto From, int... I>
PYLENET_INLINE Vec pick(Vec a, Vec b, std::integer_sequence<int, I...>) {
#ifdef __clang__
  return __builtin_shufflevector(a, b, From(I)...);
#else
  return __builtin_shuffle(a, b, Ints{From(I)...});
#endif
}

template <auto From>
PYLENET_INLINE Vec pick(Vec a, Vec b) {
  return pick<From>(a, b, Lanes{});
}

// Within each four lanes: the first (or last) two of a and b, in turn.
template <int Half>
constexpr int interleaved_in_quad(int i) {
  return i / 4 * 4 + Half * 2 + i % 4 / 2 + i % 2 * kLanes;
}

// Within each four lanes: the even (or odd) two of a, then those of b.
template <int Parity>
constexpr int alternate_in_quad(int i) {
  return i / 4 * 4 + i % 2 * 2 + Parity + i % 4 / 2 * kLanes;
}

// The even (or odd) blocks of Size lanes, from a and b in turn.
template <int Size, int Parity>
constexpr int alternate_blocks(int i) {
  return (i & ~Size) + Parity * Size + (i & Size ? kLanes : 0);
}

// Splits a, b into their even and odd lanes. Moves between fours of lanes are slow on some CPUs, so
// both come out in an order of their own, which `ordered` undoes.
PYLENET_INLINE void unzip(Vec& a, Vec& b) {
  const Vec even = pick<alternate_in_quad<0>>(a, b);
  b = pick<alternate_in_quad<1>>(a, b);
  a = even;
}

PYLENET_INLINE void zip(Vec& a, Vec& b) {
  const Vec low = pick<interleaved_in_quad<0>>(a, b);
  b = pick<interleaved_in_quad<1>>(a, b);
  a = low;
}

constexpr int unzipped_lane(int i) {
  return i % (kLanes / 2) / 2 * 4 + i / (kLanes / 2) * 2 + i % 2;
}
constexpr int ordered_lane(int i) { return i / 4 * 2 + i % 4 / 2 * (kLanes / 2) + i % 2; }
PYLENET_INLINE Vec ordered(Vec v) { return pick<unzipped_lane>(v, v); }
PYLENET_INLINE Vec as_unzipped(Vec v) { return pick<ordered_lane>(v, v); }

template <int Size = kLanes / 2>
PYLENET_INLINE void transpose(Vec (&v)[kLanes]) {
  PYLENET_UNROLL for (int i = 0; i < kLanes; ++i) {
    if (i & Size) continue;
    if constexpr (Size < 4) {
      zip(v[i], v[i + Size]);
    } else {
      const Vec low = pick<alternate_blocks<Size, 0>>(v[i], v[i + Size]);
      v[i + Size] = pick<alternate_blocks<Size, 1>>(v[i], v[i + Size]);
      v[i] = low;
    }
  }
  if constexpr (Size > 1) transpose<Size / 2>(v);
}

PYLENET_INLINE Vec add_neighbours(Vec a, Vec b) {
  unzip(a, b);
  return a + b;
}

// The sums of four vectors' lanes.
PYLENET_INLINE Quad sum_lanes(Vec a, Vec b, Vec c, Vec d) {
  const Vec quads = add_neighbours(add_neighbours(a, b), add_neighbours(c, d));
#if PYLENET_AVX512
  const __m256 half =
      _mm512_maskz_extractf32x8_ps(0xff, quads, 0) + _mm512_maskz_extractf32x8_ps(0xff, quads, 1);
  return _mm256_castps256_ps128(half) + _mm256_extractf128_ps(half, 1);
#elif PYLENET_AVX2
  return _mm256_castps256_ps128(quads) + _mm256_extractf128_ps(quads, 1);
#else
  Quad total = {};
  for (int i = 0; i < kLanes; i += 4)
    total += Quad{quads[i], quads[i + 1], quads[i + 2], quads[i + 3]};
  return total;
#endif
}

PYLENET_INLINE float sum_lanes(Vec v) { return sum_lanes(v, v, v, v)[0]; }

PYLENET_INLINE void clear(float* p, Index n) { __builtin_memset(p, 0, n * sizeof(float)); }

PYLENET_INLINE void copy(const float* from, float* to, Index n) {
  __builtin_memcpy(to, from, n * sizeof(float));
}

// Calls f with n, which is 1 to Max, as a compile-time constant.
template <int Max, class F>
PYLENET_INLINE void with_size(int n, F f) {
  if constexpr (Max > 1) {
    if (n < Max) return with_size<Max - 1>(n, f);
  }
  f(std::integral_constant<int, Max>{});
}

template <class F>
PYLENET_INLINE void with_flag(bool flag, F f) {
  flag ? f(std::true_type{}) : f(std::false_type{});
}

}  // namespace
}  // namespace pylenet::cpu

// GCC would make a comparison and a blend of these when one side is a constant.
#if PYLENET_AVX512 || PYLENET_AVX2
template <>
PYLENET_INLINE pylenet::cpu::Vec pylenet::lesser(cpu::Vec a, cpu::Vec b) {
#if PYLENET_AVX512
  return _mm512_maskz_min_ps(0xffff, a, b);
#else
  return _mm256_min_ps(a, b);
#endif
}

template <>
PYLENET_INLINE pylenet::cpu::Vec pylenet::greater(cpu::Vec a, cpu::Vec b) {
#if PYLENET_AVX512
  return _mm512_maskz_max_ps(0xffff, a, b);
#else
  return _mm256_max_ps(a, b);
#endif
}
#endif

template <>
struct pylenet::Math<pylenet::cpu::Vec> {
  using Vec = cpu::Vec;
  using Word = cpu::Words;

  static PYLENET_INLINE Word whole(Vec x) { return Word(__builtin_convertvector(x, cpu::Ints)); }
  static PYLENET_INLINE Vec real(Word x) { return __builtin_convertvector(cpu::Ints(x), Vec); }

  static PYLENET_INLINE Vec sqrt(Vec x) {
#if PYLENET_AVX512
    return _mm512_maskz_sqrt_ps(0xffff, x);
#elif PYLENET_AVX2
    return _mm256_sqrt_ps(x);
#else
    for (int i = 0; i < cpu::kLanes; ++i) x[i] = sqrtf(x[i]);
    return x;
#endif
  }

  static PYLENET_INLINE Vec log(Vec x) {
    for (int i = 0; i < cpu::kLanes; ++i) x[i] = logf(x[i]);
    return x;
  }

  static PYLENET_INLINE Vec mantissa_to_exponent(Vec x) { return Vec(cpu::Words(x) << 23); }
};
