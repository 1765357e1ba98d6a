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

// [0, length) in near-equal pieces of whole units.
struct Cut {
  int length, pieces, unit;

  // The fewest of at most `most`, if that is whole units.
  static PYLENET_INLINE Cut fewest(int length, int most, int unit) {
    return {length, ceil_div(length, most), unit};
  }

  // The same, but an even number, if not one, since cores come in pairs.
  static PYLENET_INLINE Cut of(int length, int most, int unit) {
    const int pieces = ceil_div(length, most);
    return {length, lesser(pieces > 1 ? round_up(pieces, 2) : 1, ceil_div(length, unit)), unit};
  }

  PYLENET_INLINE Run operator[](int i) const { return {edge(i), edge(i + 1)}; }
  PYLENET_INLINE int edge(Index i) const {
    return lesser(int(ceil_div(length, unit) * i / pieces) * unit, length);
  }
};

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
