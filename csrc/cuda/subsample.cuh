// Subsampling that is a stage's own operation: LeNet's trainable kind, and pooling windows of any
// size. A thread owns a window.
#pragma once

#include "cuda/block.cuh"

namespace pylenet::cuda {

// The place in the input of window i's upper left value.
PYLENET_DEVICE int window_start(const Stage& s, int i) {
  const int x = next(i, s.mid.cols), y = next(i, s.mid.rows);
  return (i * s.in.rows + y * s.kernel.y) * s.in.cols + x * s.kernel.y;
}

PYLENET_DEVICE float block_sum(const Stage& s, const float* block) {
  return (block[0] + block[1]) + (block[s.in.cols] + block[s.in.cols + 1]);
}

PYLENET_DEVICE void subsample_forward(const Group& g, const Placed& p) {
  const Stage& s = p.stage;
  for_each_value(g, s.mid.size(), [&](int image, int i) {
    const float* const window = g.at(image, p.in) + window_start(s, i);
    const int map = i / (s.mid.rows * s.mid.cols);
    g.at(image, p.z)[i] =
        s.op == Op::subsample
            ? g.params[s.weights + map] * block_sum(s, window) + g.params[s.biases + map]
            : pool_window<float>(s, [&](int j) { return window[j]; });
  });
}

PYLENET_DEVICE void subsample_traces(const Group& g, const Placed& p, float* partial) {
  const Stage& s = p.stage;
  const int plane = s.mid.rows * s.mid.cols;
  for_each_sum<2>(
      s.mid.maps, 1,
      [&](int map, int lane, int lanes, float (&sum)[2]) {
        for (int i = map * plane + lane; i < (map + 1) * plane; i += lanes) {
          for (int image = 0; image < g.images; ++image) {
            const float dz = g.at(image, p.z)[i];
            sum[0] += dz * block_sum(s, g.at(image, p.in) + window_start(s, i)), sum[1] += dz;
          }
        }
      },
      [&](int map, float (&sum)[2]) { partial[map] = sum[0], partial[s.pitch + map] = sum[1]; });
}

PYLENET_DEVICE void subsample_input_gradient(const Group& g, const Placed& p, bool squared) {
  const Stage& s = p.stage;
  for_each_value(g, s.mid.size(), [&](int image, int i) {
    float* const window = g.at(image, p.in) + window_start(s, i);
    const float dz = g.at(image, p.z)[i];
    if (s.op == Op::subsample) {
      const float gradient = dz * g.params[s.weights + i / (s.mid.rows * s.mid.cols)];
      window[0] = window[1] = window[s.in.cols] = window[s.in.cols + 1] = gradient;
    } else {
      unpool_window(
          s, dz, squared, [&](int j) { return window[j]; },
          [&](int j, float gradient) { window[j] = gradient; });
    }
  });
  // The rows and columns that no window covers.
  if (s.in.rows % s.kernel.y == 0 && s.in.cols % s.kernel.y == 0) return;
  for_each_value(g, s.in.size(), [&](int image, int i) {
    int rest = i;
    const int x = next(rest, s.in.cols), y = next(rest, s.in.rows);
    if (x >= s.mid.cols * s.kernel.y || y >= s.mid.rows * s.kernel.y) g.at(image, p.in)[i] = 0;
  });
}

}  // namespace pylenet::cuda
