// Activation, 2x2 pooling and dropout. Training leaves each value's slope in its place in `z`, so
// the backward pass is one multiplication whatever the activation.
#pragma once

#include "common/random.h"
#include "cuda/block.cuh"

namespace pylenet::cuda {

PYLENET_DEVICE bool has_activation(const Stage& s) {
  return s.activation != Activation::none || s.pool != Pool::none;
}

template <Activation A, Pool P>
PYLENET_DEVICE void activate_maps(const Group& g, const Placed& p, bool training) {
  const Shape mid = p.stage.mid, out = p.stage.out;
  const Curve curve = p.stage.curve;
  if constexpr (P == Pool::none) {
    for_each_value(g, out.size(), [&](int image, int i) {
      const Activated<float> a = activate<A>(g.at(image, p.z)[i], curve);
      g.at(image, p.out)[i] = a.value;
      if (training) g.at(image, p.z)[i] = a.slope;
    });
  } else {
    for_each(out.size(), [&](int i) {
      int map = i;
      const int x = next(map, out.cols), y = next(map, out.rows);
      for (int image = 0; image < g.images; ++image) {
        float* const top = g.at(image, p.z) + (map * mid.rows + 2 * y) * mid.cols + 2 * x;
        float* const bottom = top + mid.cols;
        float z[4] = {top[0], top[1], bottom[0], bottom[1]};
        g.at(image, p.out)[i] = activate_and_pool<A, P>(z, curve);
        if (training) top[0] = z[0], top[1] = z[1], bottom[0] = z[2], bottom[1] = z[3];
      }
    });
  }
}

PYLENET_DEVICE void activate_maps(const Group& g, const Placed& p, bool training) {
  with_activation(p.stage.activation, [&](auto activation) {
    constexpr Activation kActivation = decltype(activation)::value;
    if (p.stage.pool == Pool::average)
      return activate_maps<kActivation, Pool::average>(g, p, training);
    if (p.stage.pool == Pool::max) return activate_maps<kActivation, Pool::max>(g, p, training);
    activate_maps<kActivation, Pool::none>(g, p, training);
  });
}

// Turns the slopes in `z` into its gradient, from the gradient in `out`.
PYLENET_DEVICE void deactivate_maps(const Group& g, const Placed& p, bool squared) {
  const Shape mid = p.stage.mid, out = p.stage.out;
  const Pool pool = p.stage.pool;
  for_each(mid.size(), [&](int i) {
    int source = i;
    if (pool != Pool::none) {
      int map = i;
      const int x = next(map, mid.cols) / 2, y = next(map, mid.rows) / 2;
      source = x < out.cols && y < out.rows ? (map * out.rows + y) * out.cols + x : -1;
    }
    const float share = pool == Pool::average ? 0.25f : 1.0f;
    for (int image = 0; image < g.images; ++image) {
      float& z = g.at(image, p.z)[i];
      const float slope = z * share;
      z = source < 0 ? 0.0f : (squared ? slope * slope : slope) * g.at(image, p.out)[source];
    }
  });
}

// In place, for values or their gradient. `first` is the place in the batch of the first image.
PYLENET_DEVICE void dropout(const Group& g, const Placed& p, Noise noise, int first, bool squared) {
  const uint64_t key = stream_key(noise.seed, noise.step, p.stage.layer);
  const int size = p.stage.in.size();
  for_each_value(g, size, [&](int image, int i) {
    const uint32_t index = uint32_t(first + image) * uint32_t(size) + uint32_t(i);
    const float factor = dropout_factor<float>(key, index, p.stage.drop);
    g.at(image, p.in)[i] *= squared ? factor * factor : factor;
  });
}

}  // namespace pylenet::cuda
