// Pooling windows of any size. (Plain 2x2 pooling is fused into the stage before: activation.h.)
#pragma once

#include "cpu/activation.h"

namespace pylenet::cpu {
namespace {

// On plain maps. A vector holds as many whole windows' rows as fit, or a part of one. It is reduced
// down the rows lane by lane, and then across each window's lanes by permuting them.
// Side is the window's, or 0 for any.
template <bool Max, int Side>
class MapPooling {
 public:
  PYLENET_INLINE explicit MapPooling(const Stage& s)
      : in_(s.in), out_(s.mid), side_(s.kernel.y), window_(lane_numbers() / span()) {}

  PYLENET_INLINE void forward(const float* in, float* out, Index maps) const {
    const float share = 1.0f / float(side() * side());
    for_each_vector(
        maps, [](Index, Index) {},
        [&](Index from, Index to, int windows) PYLENET_LAMBDA {
          const Vec result = reduce<false>(in + from, windows);
          store(out + to, Max ? result : result * share, windows);
        });
  }

  // Of equal maxima, the first in reading order takes the gradient.
  PYLENET_INLINE void backward(const float* in, const float* dout, float* din, Index maps,
                               float share) const {
    const Ints none = Ints{} + side() * side();
    const auto begin = [&](Index from, Index floats) PYLENET_LAMBDA {
      if (in_.rows % side() || in_.cols % side()) clear(din + from, floats);
    };
    for_each_vector(maps, begin, [&](Index from, Index to, int windows) PYLENET_LAMBDA {
      const Vec gradient = permute(load(dout + to, windows), window_) * share;
      Ints winner = none;
      if constexpr (Max) {
        const Vec top = reduce<true>(in + from, windows);
        for_each_part(windows, [&](Index at, int n, Ints places) PYLENET_LAMBDA {
          const auto wins = load(in + from + at, n) == top;
          winner = lesser((side() > kLanes ? wins & (lane_numbers() < n) : wins) ? places : none,
                          winner);
        });
        winner = across<true>(winner, [](Ints a, Ints b) PYLENET_LAMBDA { return lesser(a, b); });
      }
      for_each_part(windows, [&](Index at, int n, Ints places) PYLENET_LAMBDA {
        store(din + from + at, Max ? places == winner ? gradient : Vec{} : gradient, n);
        __builtin_prefetch(din + from + at + kBlock, 1);
      });
    });
  }

 private:
  static constexpr int kBlock = 2048;  // floats

  PYLENET_INLINE int side() const { return Side ? Side : side_; }
  PYLENET_INLINE int span() const { return lesser(side(), kLanes); }  // lanes for one window

  // Calls begin(input offset, floats) for each block of rows, and then f(input offset, output
  // offset, windows) down each of its columns of vectors. Maps with no rows left over count as one
  // tall map.
  template <class Begin, class F>
  PYLENET_INLINE void for_each_vector(Index maps, Begin begin, F f) const {
    const int most = kLanes / span();
    const bool joined = in_.rows % side() == 0;
    const Index rows = joined ? maps * out_.rows : out_.rows, step = Index(side()) * in_.cols;
    const Index block = ceil_div<Index>(kBlock, step);
    for (Index map = 0; map < (joined ? 1 : maps); ++map) {
      for (Index first = 0; first < rows; first += block) {
        const Index from = map * in_.rows * in_.cols + first * step,
                    count = lesser(block, rows - first);
        const Index to = (map * rows + first) * out_.cols;
        begin(from, count * step + (first + count == rows ? in_.rows % side() * in_.cols : 0));
        for (int x = 0; x < out_.cols; x += most) {
          const int windows = lesser(most, out_.cols - x);
          for (Index y = 0; y < count; ++y)
            f(from + y * step + x * side(), to + y * out_.cols + x, windows);
        }
      }
    }
  }

  // Calls f(offset, floats, each lane's place in its window) for each vector of some windows.
  template <class F>
  PYLENET_INLINE void for_each_part(int windows, F f) const {
    const Ints column = lane_numbers() - window_ * span();
    for (int y = 0; y < side(); ++y) {
      for (int x = 0; x < side(); x += kLanes) {
        f(Index(y) * in_.cols + x, windows * side() - x, column + (y * side() + x));
      }
    }
  }

  static constexpr int partner(int lane) { return lane ^ 1; }

  // Joins each window's lanes. The results are either in the first lanes, or Spread over their own.
  template <bool Spread, class T, class F>
  PYLENET_INLINE T across(T v, F join) const {
    const Ints starts = (Spread ? window_ : lane_numbers()) * span();
    if constexpr (Side == 2) {
      const T both = join(T(pick<partner>(Vec(v), Vec(v))), v);
      return Spread ? both : T(permute(Vec(both), starts));
    }
    T result = T(permute(Vec(v), starts));
    for (int x = 1; x < span(); ++x) result = join(T(permute(Vec(v), starts + x)), result);
    return result;
  }

  template <bool Spread>
  PYLENET_INLINE Vec reduce(const float* in, int windows) const {
    const auto join = [](Vec a, Vec b)
                          PYLENET_LAMBDA { return Max ? greater_or_nan(a, b) : a + b; };
    Vec result = {};
    for_each_part(windows, [&](Index at, int n, Ints) PYLENET_LAMBDA {
      Vec v = load(in + at, n);
      __builtin_prefetch(in + at + kBlock);
      if (Max && side() > kLanes) v = lane_numbers() < n ? v : result;
      result = at ? join(v, result) : v;
    });
    return across<Spread>(result, join);
  }

  const Shape in_, out_;
  const int side_;
  const Ints window_;  // of each lane
};

template <class F>
void with_map_pooling(const Stage& s, F f) {
  with_flag(s.op == Op::max_pool, [&](auto max) {
    constexpr bool kMax = decltype(max)::value;
    if (s.kernel.y == 2) return f(MapPooling<kMax, 2>(s));
    s.kernel.y == 3 ? f(MapPooling<kMax, 3>(s)) : f(MapPooling<kMax, 0>(s));
  });
}

void pool_maps(const Stage& s, const float* in, float* out, Index maps) {
  with_map_pooling(s, [=](auto pooling) { pooling.forward(in, out, maps); });
}

void unpool_maps(const Stage& s, const float* in, const float* dout, float* din, Index maps,
                 bool squared) {
  const float share = s.op == Op::max_pool ? 1.0f : 1.0f / float(s.kernel.y * s.kernel.y);
  with_map_pooling(s, [=](auto pooling) {
    pooling.backward(in, dout, din, maps, squared ? share * share : share);
  });
}

// Calls f(input offset, output offset) for each window of a packed group, in vectors.
template <class F>
PYLENET_INLINE void for_each_window(const Stage& s, F f) {
  const int side = s.kernel.y;
  for (Index row = 0; row < Index(s.mid.maps) * s.mid.rows; ++row) {
    const Index in = (row / s.mid.rows * s.in.rows + row % s.mid.rows * side) * s.in.cols;
    for (Index x = 0; x < s.mid.cols; ++x) f(in + x * side, row * s.mid.cols + x);
  }
}

// Scratch holds the pooled maps before activation, or their gradient.
void pool_forward(const Pass& pass, float* out) {
  const Stage& s = pass.stage;
  if (pass.width == 1) {
    pool_maps(s, pass.in, pass.scratch, s.in.maps);
  } else {
    for_each_window(s, [&](Index in, Index at) PYLENET_LAMBDA {
      const auto read = [&](int i) PYLENET_LAMBDA { return load(pass.in + (in + i) * kLanes); };
      store(pass.scratch + at * kLanes, pool_window<Vec>(s, read));
    });
  }
  activate_maps(pass, pass.scratch, out);
}

void pool_backward(const Pass& pass, const float* dout, float* din) {
  const Stage& s = pass.stage;
  deactivate_maps(pass, dout, pass.scratch);
  if (pass.width == 1) return unpool_maps(s, pass.in, pass.scratch, din, s.in.maps, pass.squared);
  clear(din, Index(s.in.size()) * kLanes);
  for_each_window(s, [&](Index in, Index at) PYLENET_LAMBDA {
    unpool_window(
        s, load(pass.scratch + at * kLanes), pass.squared,
        [&](int i) PYLENET_LAMBDA { return load(pass.in + (in + i) * kLanes); },
        [&](int i, Vec gradient) PYLENET_LAMBDA { store(din + (in + i) * kLanes, gradient); });
  });
}

}  // namespace
}  // namespace pylenet::cpu
