// LeNet's trainable subsampling.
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

}  // namespace
}  // namespace pylenet::cpu
