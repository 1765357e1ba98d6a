// The marker for code that every instruction set and the GPU compile for themselves.
#pragma once

// Always inlined, so the linker never sees an AVX copy that it could hand to a baseline caller.
#ifdef __CUDACC__
#define PYLENET_INLINE __host__ __device__ __forceinline__
#else
#define PYLENET_INLINE inline __attribute__((always_inline))
#endif

namespace pylenet {

template <class T>
PYLENET_INLINE constexpr T lesser(T a, T b) {
  return a < b ? a : b;  // b if either is NaN
}

template <class T>
PYLENET_INLINE constexpr T greater(T a, T b) {
  return a > b ? a : b;  // b if either is NaN
}

template <class T>
PYLENET_INLINE constexpr T ceil_div(T a, T b) {
  return (a + b - 1) / b;
}

template <class T>
PYLENET_INLINE constexpr T round_up(T a, T b) {
  return ceil_div(a, b) * b;
}

}  // namespace pylenet
