// Runs of indices, and windows on row-major matrices.
#pragma once

#include "common/plan.h"

namespace pylenet::cpu {

struct Run {
  int begin, end;

  PYLENET_INLINE int size() const { return end - begin; }
};

// Calls f on [0, length), `most` at a time.
template <class F>
PYLENET_INLINE void for_each_run(int length, int most, F f) {
  for (int begin = 0; begin < length; begin += most) f(Run{begin, lesser(begin + most, length)});
}

template <class T>
struct Window {
  T* data;
  Index pitch;
  int rows, cols;

  PYLENET_INLINE T* row(Index i) const { return data + i * pitch; }
  PYLENET_INLINE Window window(Run down, Run across) const {
    return {row(down.begin) + across.begin, pitch, down.size(), across.size()};
  }
  PYLENET_INLINE operator Window<const T>() const { return {data, pitch, rows, cols}; }
};

using Block = Window<float>;
using View = Window<const float>;

// A dense layer's weights.
PYLENET_INLINE View weights_of(const Stage& s, const float* params) {
  return {params + s.weights, s.pitch, s.mid.size(), s.in.size()};
}

}  // namespace pylenet::cpu
