// Subsampling that is a stage's own operation: LeNet's trainable kind, and pooling windows of any
// size. (Plain 2x2 pooling is fused into the stage before; see activation.h.)
#pragma once

#include "cpu/activation.h"

namespace pylenet::cpu {
namespace {

// Scratch holds the maps before activation (or their gradient), and then the blocks' means.
Index subsampled_floats(const Stage& s, int width) {
  return round_up<Index>(Index(s.mid.size()) * width, kRowAlign);
}

// Calls f with a pass that only takes the mean of each 2x2 block.
template <class F>
void with_block_means(const Pass& pass, F f) {
  Stage means = pass.stage;
  means.activation = Activation::none, means.pool = Pool::average;
  means.out = means.mid, means.mid = means.in;
  f(Pass{means, nullptr, pass.width, nullptr, nullptr, nullptr, 0, 0, nullptr, false});
}

// z = coefficient * the block's sum + bias.
void subsample_forward(const Pass& pass, float* out) {
  const Stage& s = pass.stage;
  const int plane = s.mid.rows * s.mid.cols * pass.width;
  with_block_means(pass, [&](const Pass& means) { activate_maps(means, pass.in, pass.scratch); });
  for (int map = 0; map < s.mid.maps; ++map) {
    const float factor = 4 * pass.params[s.weights + map], bias = pass.params[s.biases + map];
    float* const z = pass.scratch + Index(map) * plane;
    for (int i = 0; i < plane; i += kLanes)
      store(z + i, load(z + i, plane - i) * factor + bias, plane - i);
  }
  activate_maps(pass, pass.scratch, out);
}

void subsample_backward(const Pass& pass, const float* dout, float* din, const Traces& traces) {
  const Stage& s = pass.stage;
  const int plane = s.mid.rows * s.mid.cols * pass.width;
  float* const mean = pass.scratch + subsampled_floats(s, pass.width);
  deactivate_maps(pass, dout, pass.scratch);
  with_block_means(pass, [&](const Pass& means) { activate_maps(means, pass.in, mean); });
  if (!traces.add) clear(traces.partial, s.parameters());
  for (int map = 0; map < s.mid.maps; ++map) {
    const float factor = 4 * pass.params[s.weights + map];
    const float* const dz = pass.scratch + Index(map) * plane;
    float* const values = mean + Index(map) * plane;  // their gradient takes their place
    Vec weighted = {}, total = {};
    for (int i = 0; i < plane; i += kLanes) {
      const Vec gradient = load(dz + i, plane - i);
      weighted += gradient * load(values + i, plane - i), total += gradient;
      store(values + i, gradient * factor, plane - i);
    }
    traces.partial[map] += 4 * sum_lanes(weighted);
    traces.partial[s.pitch + map] += sum_lanes(total);
  }
  if (din) with_block_means(pass, [&](const Pass& means) { deactivate_maps(means, mean, din); });
}

// Calls f(input offset, lane offsets, output offset, floats) for each vector of windows.
template <class F>
PYLENET_INLINE void for_each_window(const Pass& pass, F f) {
  const Stage& s = pass.stage;
  const int side = s.kernel.y, width = pass.width, length = s.mid.cols * width;
  for (Index row = 0; row < Index(s.mid.maps) * s.mid.rows; ++row) {
    const Index in = (row / s.mid.rows * s.in.rows + row % s.mid.rows * side) * s.in.cols * width;
    for (int i = 0; i < length; i += kLanes) {
      const Ints lanes = lesser(lane_numbers(), Ints{} + (length - i - 1));
      f(in + Index(i) * side, Words(width > 1 ? lanes : lanes * side), row * length + i,
        length - i);
    }
  }
}

PYLENET_INLINE Vec load_windows(const float* p, Words lanes, int width) {
  return width > 1 ? load(p) : gather_lanes(p, lanes);
}

void pool_forward(const Pass& pass, float* out) {
  const Stage& s = pass.stage;
  for_each_window(pass, [&](Index in, Words lanes, Index at, int n) PYLENET_LAMBDA {
    const auto read = [&](int i) PYLENET_LAMBDA {
      return load_windows(pass.in + in + Index(i) * pass.width, lanes, pass.width);
    };
    store(pass.scratch + at, pool_window<Vec>(s, read), n);
  });
  activate_maps(pass, pass.scratch, out);
}

void pool_backward(const Pass& pass, const float* dout, float* din) {
  const Stage& s = pass.stage;
  const int width = pass.width;
  deactivate_maps(pass, dout, pass.scratch);
  clear(din, Index(s.in.size()) * width);
  for_each_window(pass, [&](Index in, Words lanes, Index at, int n) PYLENET_LAMBDA {
    const auto read = [&](int i) PYLENET_LAMBDA {
      return load_windows(pass.in + in + Index(i) * width, lanes, width);
    };
    unpool_window(s, load(pass.scratch + at, n), pass.squared, read,
                  [&](int i, Vec gradient) PYLENET_LAMBDA {
                    float* const to = din + in + Index(i) * width;
                    if (width > 1) return store(to, gradient);
                    for (int lane = 0; lane < lesser(n, kLanes); ++lane)
                      to[lanes[lane]] = gradient[lane];
                  });
  });
}

}  // namespace
}  // namespace pylenet::cpu
