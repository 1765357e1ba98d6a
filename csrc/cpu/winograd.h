// Winograd's minimal filtering along one axis, at the points 0, 1, -1, 2, -2, 1/2, -1/2, infinity.
//
// Eight inputs and K taps give 9 - K outputs for 8 multiplications:
//   outputs = combine(scale * evaluate(taps) * mix(inputs))
// `evaluate` and `combine` are each other's transpose, as are `mix` and `unmix`, so the same four
// functions also give both gradients.
#pragma once

#include "cpu/vec.h"

namespace pylenet::cpu {
namespace {
namespace winograd {

constexpr int kPoints = 8;
constexpr int kPointOne = 1;  // `combine` adds it to every output, and `evaluate` puts the sum here
constexpr float kScale[kPoints] = {-1.0f,     -2.0f / 9,  -2.0f / 9,  1.0f / 90,
                                   1.0f / 90, 32.0f / 45, 32.0f / 45, 1.0f};

// The polynomial with coefficients c, at each point.
template <int N>
PYLENET_INLINE void evaluate(const Vec (&c)[N], Vec (&v)[kPoints]) {
  v[0] = c[0];
  v[7] = c[N - 1];
  PYLENET_UNROLL for (int pair = 0; pair < 3; ++pair) {
    const float x = pair == 0 ? 1.0f : pair == 1 ? 2.0f : 0.5f;
    Vec even = c[0], odd = c[1];
    float power = 1.0f;
    PYLENET_UNROLL for (int i = 2; i < N; ++i) {
      if (i % 2 == 0) power *= x * x;
      (i % 2 ? odd : even) += power * c[i];
    }
    v[2 * pair + 1] = even + x * odd;
    v[2 * pair + 2] = even - x * odd;
  }
}

// c[i] = the sum over the points of point^i * v.
template <int N>
PYLENET_INLINE void combine(const Vec (&v)[kPoints], Vec (&c)[N]) {
  const Vec pairs[2][3] = {{v[1] + v[2], v[3] + v[4], v[5] + v[6]},
                           {v[1] - v[2], v[3] - v[4], v[5] - v[6]}};
  PYLENET_UNROLL for (int i = 0; i < N; ++i) {
    const float power = float(1 << i);
    c[i] = pairs[i % 2][0] + power * pairs[i % 2][1] + (1.0f / power) * pairs[i % 2][2];
  }
  c[0] += v[0];
  c[N - 1] += v[7];
}

// v[p] = d weighted by the coefficients of the polynomial that is zero at every finite point but p.
PYLENET_INLINE void mix(const Vec (&d)[kPoints], Vec (&v)[kPoints]) {
  const Vec even1 = d[2] + d[6] - 4.25f * d[4], odd1 = d[1] + d[5] - 4.25f * d[3];
  const Vec even2 = d[6] + 0.25f * d[2] - 1.25f * d[4], odd2 = d[1] - 5.0f * d[3] + 4.0f * d[5];
  const Vec even3 = d[6] + 4.0f * d[2] - 5.0f * d[4], odd3 = d[5] - 5.0f * d[3] + 4.0f * d[1];
  v[0] = d[6] - d[0] + 5.25f * (d[2] - d[4]);
  v[1] = even1 + odd1;
  v[2] = even1 - odd1;
  v[3] = even2 + 0.5f * odd2;
  v[4] = even2 - 0.5f * odd2;
  v[5] = even3 + 0.5f * odd3;
  v[6] = even3 - 0.5f * odd3;
  v[7] = d[7] - d[1] + 5.25f * (d[3] - d[5]);
}

PYLENET_INLINE void unmix(const Vec (&v)[kPoints], Vec (&d)[kPoints]) {
  const Vec even1 = v[1] + v[2], even2 = v[3] + v[4], even3 = v[5] + v[6];
  const Vec odd1 = v[1] - v[2], odd2 = v[3] - v[4], odd3 = v[5] - v[6];
  d[0] = -v[0];
  d[1] = odd1 - v[7] + 0.5f * odd2 + 2.0f * odd3;
  d[2] = even1 + 5.25f * v[0] + 0.25f * even2 + 4.0f * even3;
  d[3] = 5.25f * v[7] - 4.25f * odd1 - 2.5f * (odd2 + odd3);
  d[4] = -5.25f * v[0] - 4.25f * even1 - 1.25f * even2 - 5.0f * even3;
  d[5] = odd1 - 5.25f * v[7] + 2.0f * odd2 + 0.5f * odd3;
  d[6] = v[0] + even1 + even2 + even3;
  d[7] = v[7];
}

}  // namespace winograd
}  // namespace
}  // namespace pylenet::cpu
