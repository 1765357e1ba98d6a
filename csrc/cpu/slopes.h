// What the forward pass saves of activation and pooling: the slope of each output with respect to
// each input, so that the backward pass is one multiplication whatever the activation. Large maps
// are bound by memory, so slopes are kept as small as they can be.
#pragma once

#include "cpu/kernels.h"
#include "cpu/vec.h"

namespace pylenet::cpu {
namespace {

enum class Saved {
  nothing,  // all are 1
  bits,     // 1 or 0
  leaks,    // a bit each, for 1 or a leaky ReLU's slope
  winners,  // a float for each pooled block, and a bit for the input that it belongs to
  floats,
};

constexpr Saved saved_slopes(Activation a, Pool p) {
  if (a == Activation::relu) return Saved::bits;
  if (p == Pool::max) return a == Activation::none ? Saved::bits : Saved::winners;
  if (a == Activation::leaky_relu) return Saved::leaks;
  return a == Activation::none ? Saved::nothing : Saved::floats;
}

// The floats come first, and then the bits.
struct SlopeSizes {
  Index floats, all;

  PYLENET_INLINE SlopeSizes(const Stage& s, int width) {
    const Index outputs = Index(s.out.maps) * s.out.rows * ceil_div(s.out.cols * width, kLanes);
    const Index inputs = outputs * (s.pool == Pool::none ? 1 : 4);  // both in vectors
    const Saved saved = saved_slopes(s.activation, s.pool);
    floats = (saved == Saved::floats ? inputs : saved == Saved::winners ? outputs : 0) * kLanes;
    all = floats + (saved == Saved::floats || saved == Saved::nothing ? 0 : inputs / 2 + 1);
  }
};

// Each vector of outputs, counted by i, has N vectors of inputs.
template <Saved S, int N>
class Slopes {
 public:
  PYLENET_INLINE explicit Slopes(const Pass& pass)
      : floats_(pass.slopes),
        bits_(reinterpret_cast<uint16_t*>(
            floats_ + (S == Saved::winners ? SlopeSizes(pass.stage, pass.width).floats : 0))),
        leak_(pass.stage.curve.slope * (pass.squared ? pass.stage.curve.slope : 1.0f)) {}

  // A bit is set where `signs` is above zero.
  PYLENET_INLINE void save(Index i, const Vec (&slopes)[N], const Vec (&signs)[N]) const {
    Vec sum = slopes[0];
    PYLENET_UNROLL for (int q = 0; q < N; ++q) {
      if constexpr (S == Saved::floats) {
        store(floats_ + (i * N + q) * kLanes, slopes[q]);
      } else if constexpr (S != Saved::nothing) {
        bits_[i * N + q] = positive_bits(signs[q]);
      }
      if (q) sum += slopes[q];
    }
    if constexpr (S == Saved::winners) store(floats_ + i * kLanes, sum);
  }

  PYLENET_INLINE void spread(Index i, Vec gradient, Vec (&inputs)[N]) const {
    if constexpr (S == Saved::winners) gradient *= load(floats_ + i * kLanes);
    PYLENET_UNROLL for (int q = 0; q < N; ++q) {
      if constexpr (S == Saved::nothing) {
        inputs[q] = gradient;
      } else if constexpr (S == Saved::floats) {
        inputs[q] = load(floats_ + (i * N + q) * kLanes) * gradient;
      } else {
        inputs[q] =
            choose(bits_ + i * N + q, gradient, S == Saved::leaks ? leak_ * gradient : Vec{});
      }
    }
  }

 private:
  float* floats_;
  uint16_t* bits_;
  float leak_;
};

}  // namespace
}  // namespace pylenet::cpu
