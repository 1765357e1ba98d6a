// The Euclidean RBF output: minus the squared distance to each fixed centre.
#pragma once

#include "cpu/kernels.h"
#include "cpu/vec.h"

namespace pylenet::cpu {
namespace {

// The input's vector at float i, less the centre.
PYLENET_INLINE Vec from_centre(const Pass& pass, int centre, int i, int floats) {
  const float* const row = pass.params + pass.stage.weights + Index(centre) * pass.stage.pitch;
  return load(pass.in + i, floats - i) -
         (pass.width > 1 ? splat<Vec>(row[i / kLanes]) : load(row + i));
}

void rbf_forward(const Pass& pass, float* out) {
  const int floats = pass.stage.in.size() * pass.width;
  for (int centre = 0; centre < pass.stage.out.size(); ++centre) {
    Vec sum = {};
    for (int i = 0; i < floats; i += kLanes) {
      const Vec difference = from_centre(pass, centre, i, floats);
      sum -= difference * difference;
    }
    store(out + Index(centre) * pass.width, pass.width > 1 ? sum : splat<Vec>(sum_lanes(sum)),
          pass.width);
  }
}

void rbf_backward(const Pass& pass, const float* dout, float* din) {
  const int floats = pass.stage.in.size() * pass.width;
  for (int i = 0; i < floats; i += kLanes) {
    Vec sum = {};
    for (int centre = 0; centre < pass.stage.out.size(); ++centre) {
      const Vec gradient =
          pass.width > 1 ? load(dout + Index(centre) * kLanes) : splat<Vec>(dout[centre]);
      sum += gradient * from_centre(pass, centre, i, floats);
    }
    store(din + i, -2.0f * sum, floats - i);
  }
}

}  // namespace
}  // namespace pylenet::cpu
