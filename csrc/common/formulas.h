// Activations, the loss and the update rules, each written once. T is float or a vector of floats.
// NaN always passes through, so that a diverging run is seen.
#pragma once

#include <cmath>
#include <cstring>
#include <type_traits>

#include "common/plan.h"

namespace pylenet {

// The operations that have no operator. cpu/vec.h specialises them for its vector.
template <class T>
struct Math;

template <>
struct Math<float> {
  using Word = uint32_t;
  // Between floats and whole numbers, from 0 to 2^31.
  static PYLENET_INLINE Word whole(float x) { return Word(int(x)); }
  static PYLENET_INLINE float real(Word x) { return float(int(x)); }
  static PYLENET_INLINE float sqrt(float x) { return sqrtf(x); }
  static PYLENET_INLINE float log(float x) { return logf(x); }
  // The float whose exponent field holds the low bits of x's mantissa.
  static PYLENET_INLINE float mantissa_to_exponent(float x) {
    uint32_t bits;
    memcpy(&bits, &x, sizeof bits);
    bits <<= 23;
    memcpy(&x, &bits, sizeof bits);
    return x;
  }
};

template <class T>
PYLENET_INLINE T splat(float x) {
  return x - T{};
}

template <class T>
PYLENET_INLINE T clamp(T x, float low, float high) {
  return lesser(splat<T>(high), greater(splat<T>(low), x));
}

// e^x = 2^n e^r with |r| <= ln(2) / 2; the polynomial is a minimax fit, good to 1e-7.
template <class T>
PYLENET_INLINE T exponential(T x) {
  constexpr float kRound = 12582912.0f + 127;  // adding it leaves n + 127 in the low mantissa bits
  x = clamp(x, -88.0f, 88.0f);                 // at -88, n + 127 is 0 and so is the result
  const T shifted = x * 1.44269504f + kRound;
  const T n = shifted - kRound;
  const T r = x - n * 0.693359375f + n * 2.12194440e-4f;
  const T tail =
      ((8.290314762e-3f * r + 4.189793109e-2f) * r + 1.666763621e-1f) * r + 0.4999914952f;
  return ((tail * r + 0.9999997072f) * r + 1.0f) * Math<T>::mantissa_to_exponent(shifted);
}

// A rational minimax fit on [-8.3, 8.3], good to 2e-7 relative.
template <class T>
PYLENET_INLINE T hyperbolic_tangent(T x) {
  const T u = lesser(splat<T>(8.3f * 8.3f), x * x);
  const T p = ((1.116961537e-5f * u + 2.927613871e-3f) * u + 1.290417345e-1f) * u + 1.0f;
  const T q =
      (((2.375584203e-7f * u + 2.353235453e-4f) * u + 2.372061660e-2f) * u + 0.4623740152f) * u +
      1.0f;
  return clamp(x * p / q, -1.0f, 1.0f);
}

template <class T>
struct Activated {
  T value, slope;
};

// Every activation rises with x, so it commutes with max pooling.
template <Activation A, class T>
PYLENET_INLINE Activated<T> activate(T x, Curve curve) {
  const T one = splat<T>(1.0f);
  if constexpr (A == Activation::relu) {
    return {greater(T{}, x), x > 0.0f ? one : T{}};
  } else if constexpr (A == Activation::leaky_relu) {
    const T slope = x > 0.0f ? one : splat<T>(curve.slope);
    return {x * slope, slope};
  } else if constexpr (A == Activation::tanh) {
    const T y = hyperbolic_tangent(x);
    return {y, 1.0f - y * y};
  } else if constexpr (A == Activation::scaled_tanh) {
    const T y = hyperbolic_tangent(x * curve.slope);
    return {y * curve.amplitude, (1.0f - y * y) * (curve.amplitude * curve.slope)};
  } else if constexpr (A == Activation::sigmoid) {
    const T e = exponential(-x), y = 1.0f / (1.0f + e);
    return {y, e * y * y};
  } else {
    return {x, one};
  }
}

// Calls f with the activation as a compile-time constant.
template <class F>
PYLENET_INLINE void with_activation(Activation a, F f) {
  using enum Activation;
  if (a == relu) return f(std::integral_constant<Activation, relu>{});
  if (a == leaky_relu) return f(std::integral_constant<Activation, leaky_relu>{});
  if (a == tanh) return f(std::integral_constant<Activation, tanh>{});
  if (a == scaled_tanh) return f(std::integral_constant<Activation, scaled_tanh>{});
  if (a == sigmoid) return f(std::integral_constant<Activation, sigmoid>{});
  f(std::integral_constant<Activation, none>{});
}

template <class T>
PYLENET_INLINE T greater_or_nan(T a, T b) {
  return a != a ? a : greater(a, b);
}

// Activates and pools one 2x2 block, given in reading order. Leaves each input's slope in its place
// (average pooling's quarter is not included). Of equal maxima the first takes the gradient.
template <Activation A, Pool P, class T>
PYLENET_INLINE T activate_and_pool(T (&z)[4], Curve curve) {
  if constexpr (P == Pool::average) {
    T y[4];
    for (int i = 0; i < 4; ++i) {
      const Activated<T> a = activate<A>(z[i], curve);
      y[i] = a.value;
      z[i] = a.slope;
    }
    return ((y[0] + y[1]) + (y[2] + y[3])) * 0.25f;
  } else {
    T top = z[0];
    for (int i = 1; i < 4; ++i) top = greater_or_nan(z[i], top);
    const Activated<T> a = activate<A>(top, curve);
    T unclaimed = a.slope;
    for (int i = 0; i < 4; ++i) {
      z[i] = z[i] == top ? unclaimed : T{};
      unclaimed -= z[i];
    }
    return a.value;
  }
}

// Pools a window of any size. read(i) gives the value i places on from its upper left corner.
template <class T, class Read>
PYLENET_INLINE T pool_window(const Stage& s, Read read) {
  const int side = s.kernel.y;
  T result = s.op == Op::max_pool ? read(0) : T{};
  for (int y = 0; y < side; ++y) {
    for (int x = 0; x < side; ++x) {
      const T value = read(y * s.in.cols + x);
      result = s.op == Op::max_pool ? greater_or_nan(value, result) : result + value;
    }
  }
  return s.op == Op::max_pool ? result : result * (1.0f / float(side * side));
}

// Shares a window's gradient out through write(i, gradient), which may overwrite value i.
template <class T, class Read, class Write>
PYLENET_INLINE void unpool_window(const Stage& s, T gradient, bool squared, Read read,
                                  Write write) {
  const int side = s.kernel.y;
  const float share = 1.0f / float(side * side);
  const T top = s.op == Op::max_pool ? pool_window<T>(s, read) : T{};
  for (int y = 0; y < side; ++y) {
    for (int x = 0; x < side; ++x) {
      const int i = y * s.in.cols + x;
      if (s.op == Op::max_pool) {
        const auto wins = read(i) == top;
        write(i, wins ? gradient : T{});
        gradient = wins ? T{} : gradient;
      } else {
        write(i, gradient * (squared ? share * share : share));
      }
    }
  }
}

template <class T>
struct Scored {
  T loss, correct;
};

// Scores one image's logits against its label, and leaves the loss's gradient times `weight` in
// `gradient`, which may be the same array. Of equal logits the first is the prediction.
template <class T>
PYLENET_INLINE Scored<T> score(const Loss& loss, const T* logits, int classes, T label, T weight,
                               T* gradient) {
  T top = logits[0], predicted = {};
  for (int i = 1; i < classes; ++i) {
    predicted = logits[i] > top ? splat<T>(float(i)) : predicted;
    top = greater(logits[i], top);
  }
  const T correct = predicted == label ? splat<T>(1.0f) : T{};
  if (loss.criterion != Criterion::cross_entropy) {
    T sum = {};
    for (int i = 0; i < classes; ++i) {
      const auto own = label == float(i);
      if (loss.criterion == Criterion::penalty) {  // an RBF unit's logit is minus its penalty
        sum -= own ? logits[i] : T{};
        gradient[i] = own ? -weight : T{};
      } else {
        const T error = logits[i] - (own ? splat<T>(loss.on) : splat<T>(loss.off));
        sum += error * error;
        gradient[i] = 2.0f * weight * error;
      }
    }
    return {sum, correct};
  }

  top = greater(splat<T>(loss.rubbish), top);
  const T other = splat<T>(loss.smoothing / float(classes));
  const T own = other + (1.0f - loss.smoothing);
  T total = exponential(loss.rubbish - top), expected = {};
  for (int start = 0; start < classes; start += 256) {  // one long float sum would drift
    T part = {}, expected_part = {};
    for (int i = start; i < lesser(start + 256, classes); ++i) {
      const T shifted = logits[i] - top;
      const T target = label == float(i) ? own : other;
      expected_part += target > 0.0f ? target * shifted : T{};
      gradient[i] = exponential(shifted);
      part += gradient[i];
    }
    total += part, expected += expected_part;
  }
  const T share = 1.0f / total;
  for (int i = 0; i < classes; ++i) {
    gradient[i] = (gradient[i] * share - (label == float(i) ? own : other)) * weight;
  }
  return {Math<T>::log(total) - expected, correct};
}

// The update rules, which are PyTorch's where it has them. `first` and `second` are the optimiser's
// state for this weight; a rule that has no use for one never touches it.
template <Rule R, class T>
PYLENET_INLINE void update(const Optimizer& o, const Rates& r, T g, T& w, T* first, T* second) {
  if constexpr (R == Rule::adamw) {
    w *= 1.0f - r.rate * o.weight_decay;
  } else {
    g += o.weight_decay * w;
  }
  if constexpr (R == Rule::sgd) {
    w -= r.rate * g;
  } else if constexpr (R == Rule::levenberg_marquardt) {
    w -= r.rate * *first * g;  // the state is 1 / (mu + curvature)
  } else if constexpr (R == Rule::momentum || R == Rule::nesterov) {
    const T velocity = *first = o.beta1 * *first + g;
    w -= r.rate * (R == Rule::nesterov ? g + o.beta1 * velocity : velocity);
  } else {
    const T mean = *first = o.beta1 * *first + o.rest1 * g;
    const T square = *second = o.beta2 * *second + o.rest2 * g * g;
    w -= r.rate * r.correction1 * mean / (Math<T>::sqrt(square) * r.correction2 + o.epsilon);
  }
}

// The same, except that where `mask` is zero the weight stays and its state sees no gradient.
template <Rule R, class T>
PYLENET_INLINE void update_masked(const Optimizer& o, const Rates& r, T g, T mask, T& w, T* first,
                                  T* second) {
  T moved = w * mask;
  update<R>(o, r, g * mask, moved, first, second);
  w = mask > 0.0f ? moved : w;
}

// Calls f with the rule as a compile-time constant.
template <class F>
PYLENET_INLINE void with_rule(Rule rule, F f) {
  using enum Rule;
  if (rule == momentum) return f(std::integral_constant<Rule, momentum>{});
  if (rule == nesterov) return f(std::integral_constant<Rule, nesterov>{});
  if (rule == adam) return f(std::integral_constant<Rule, adam>{});
  if (rule == levenberg_marquardt) return f(std::integral_constant<Rule, levenberg_marquardt>{});
  if (rule == adamw) return f(std::integral_constant<Rule, adamw>{});
  f(std::integral_constant<Rule, sgd>{});
}

}  // namespace pylenet
