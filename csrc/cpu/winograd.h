// Winograd's minimal filtering along one axis, at P points: 0, opposite pairs, and infinity.
//
// P inputs and K taps give P + 1 - K outputs for P multiplications:
//   outputs = combine(scale * evaluate(taps) * mix(inputs))
// `evaluate` and `combine` are each other's transpose, as are `mix` and `unmix`, so the same four
// functions also give both gradients.
#pragma once

#include "cpu/vec.h"

namespace pylenet::cpu {
namespace {

// The points are those that amplify rounding least, of the fractions that keep every coefficient
// exact. The relative error is near 6e-7 with eight, and 1.4e-6 with ten.
template <int P>
struct Coefficients {
  static constexpr int kPairs = P / 2 - 1;
  float powers[kPairs][P] = {};
  // Polynomials in x^2 that are zero at every pair but one, and at every pair.
  float others[kPairs][kPairs + 1] = {}, all[kPairs + 1] = {};
  float scale[P] = {};

  constexpr Coefficients() {
    constexpr double kPoints[2][4] = {{1, 2, 0.5}, {0.75, 1.25, 0.4375, 2.25}};
    const double* const x = kPoints[kPairs - 3];
    for (int skipped = 0; skipped <= kPairs; ++skipped) {
      float* const polynomial = skipped < kPairs ? others[skipped] : all;
      const double at = skipped < kPairs ? x[skipped] : 0;
      double value = skipped < kPairs ? 2 * at * at : 1;
      polynomial[0] = 1;
      for (int j = 0; j < kPairs; ++j) {
        if (j == skipped) continue;
        for (int i = kPairs; i >= 0; --i) {
          polynomial[i] = float((i ? polynomial[i - 1] : 0) - x[j] * x[j] * polynomial[i]);
        }
        value *= at * at - x[j] * x[j];
      }
      if (skipped == kPairs) {
        scale[0] = float(1 / value), scale[P - 1] = 1;
      } else {
        scale[2 * skipped + 1] = scale[2 * skipped + 2] = float(1 / value);
        for (int i = 0; i < P; ++i) powers[skipped][i] = i ? float(powers[skipped][i - 1] * at) : 1;
      }
    }
  }
};

template <int P>
struct Winograd {
  static constexpr Coefficients<P> k = {};
  static constexpr int kPairs = k.kPairs;

  // The polynomial with coefficients c, at each point.
  template <int N>
  static PYLENET_INLINE void evaluate(const Vec (&c)[N], Vec (&v)[P]) {
    v[0] = c[0], v[P - 1] = c[N - 1];
    PYLENET_UNROLL for (int j = 0; j < kPairs; ++j) {
      Vec even = c[0], odd = c[1];
      PYLENET_UNROLL for (int i = 2; i < N; ++i) {
        (i % 2 ? odd : even) += k.powers[j][i & ~1] * c[i];
      }
      opposites(j, even, odd, v);
    }
  }

  // c[i] = the sum over the points of point^i * v.
  template <int N>
  static PYLENET_INLINE void combine(const Vec (&v)[P], Vec (&c)[N]) {
    PYLENET_UNROLL for (int j = 0; j < kPairs; ++j) {
      const Vec even = v[2 * j + 1] + v[2 * j + 2], odd = v[2 * j + 1] - v[2 * j + 2];
      PYLENET_UNROLL for (int i = 0; i < N; ++i) {
        const Vec term = k.powers[j][i] * (i % 2 ? odd : even);
        c[i] = j ? c[i] + term : term;
      }
    }
    c[0] += v[0], c[N - 1] += v[P - 1];
  }

  // v[p] = d weighted by the polynomial that is zero at every finite point but p.
  static PYLENET_INLINE void mix(const Vec (&d)[P], Vec (&v)[P]) {
    const auto weighted = [&](const float* polynomial, int degree, int first) PYLENET_LAMBDA {
      Vec sum = d[first + 2 * degree];
      PYLENET_UNROLL for (int i = 0; i < degree; ++i) sum += polynomial[i] * d[first + 2 * i];
      return sum;
    };
    v[0] = weighted(k.all, kPairs, 0), v[P - 1] = weighted(k.all, kPairs, 1);
    PYLENET_UNROLL for (int j = 0; j < kPairs; ++j) {
      opposites(j, weighted(k.others[j], kPairs - 1, 2), weighted(k.others[j], kPairs - 1, 1), v);
    }
  }

  static PYLENET_INLINE void unmix(const Vec (&v)[P], Vec (&d)[P]) {
    PYLENET_UNROLL for (int i = 0; i < P; ++i) d[i] = k.all[i / 2] * v[i % 2 ? P - 1 : 0];
    PYLENET_UNROLL for (int j = 0; j < kPairs; ++j) {
      const Vec even = v[2 * j + 1] + v[2 * j + 2], odd = v[2 * j + 1] - v[2 * j + 2];
      PYLENET_UNROLL for (int i = 0; i < kPairs; ++i) {
        d[2 * i + 1] += (k.others[j][i] * k.powers[j][1]) * odd;
        d[2 * i + 2] += k.others[j][i] * even;
      }
    }
  }

 private:
  static PYLENET_INLINE void opposites(int pair, Vec even, Vec odd, Vec (&v)[P]) {
    v[2 * pair + 1] = even + k.powers[pair][1] * odd;
    v[2 * pair + 2] = even - k.powers[pair][1] * odd;
  }
};

}  // namespace
}  // namespace pylenet::cpu
