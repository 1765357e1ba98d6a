// Dense layers. Weights stay [output][input] for all three passes: a packed group broadcasts them,
// and a single image streams them as vectors. The weight gradient waits for the whole batch.
#pragma once

#include "cpu/activation.h"
#include "cpu/gather.h"
#include "cpu/tiles.h"

namespace pylenet::cpu {
namespace {

// Scratch holds the outputs before activation (or their gradient), then a single image's padded
// row.
Index padded_outputs(const Stage& s) { return s.end - s.biases; }

Index dense_scratch(const Stage& s, int width) { return padded_outputs(s) * width + s.pitch; }

void dense_forward(const Pass& pass, float* out) {
  const Stage& s = pass.stage;
  const int inputs = s.in.size(), outputs = s.mid.size();
  const float* const weights = pass.params + s.weights;
  const float* const biases = pass.params + s.biases;
  float* const z = pass.scratch;
  if (pass.width == 1) {
    float* const row = z + padded_outputs(s);
    const int whole_row = 0;
    scatter(pass.in, inputs, 1, 1, row, s.pitch);
    copy(biases, z, outputs);
    dots({row, &whole_row, 1, weights, s.pitch, outputs, ceil_div(inputs, kLanes), z, 0});
  } else {
    constexpr int kDepth = 512;  // inputs that stay in the L1 cache
    for (Index i = 0; i < outputs; ++i) store(z + i * kLanes, splat<Vec>(biases[i]));
    for (int k = 0; k < inputs; k += kDepth) {
      product<Layout::by_row>({weights + k, s.pitch, pass.in + Index(k) * kLanes, kLanes, z, kLanes,
                               outputs, 1, lesser(kDepth, inputs - k), true});
    }
  }
  activate_maps(pass, z, out);
}

void dense_backward(const Pass& pass, const float* dout, float* din, const Traces& traces) {
  const Stage& s = pass.stage;
  const int inputs = s.in.size(), outputs = s.mid.size();
  float* const dz = pass.scratch;
  deactivate_maps(pass, dout, dz);
  scatter(pass.in, inputs, traces.images, pass.width, traces.inputs, s.pitch);
  scatter(dz, outputs, traces.images, pass.width, traces.deltas, padded_outputs(s));
  if (!din) return;

  const float* const weights = pass.params + s.weights;
  if (pass.width == 1) {
    // Long rows are read a few at a time, so that the prefetcher can follow each of them.
    const int step = inputs > 1024 ? 16 : outputs;
    float* const row = dz + padded_outputs(s);
    for (int k = 0; k < outputs; k += step) {
      product<Layout::by_depth>({dz + k, 1, weights + Index(k) * s.pitch, s.pitch, row, 0, 1,
                                 ceil_div(inputs, kLanes), lesser(step, outputs - k), k > 0});
    }
    return copy(row, din, inputs);
  }
  product<Layout::by_depth>({weights, s.pitch, dz, kLanes, din, kLanes, inputs, 1, outputs, false});
}

void dense_gradient(Block deltas, Block inputs, Block out, bool add) {
  product<Layout::by_depth>({deltas.data, deltas.pitch, inputs.data, inputs.pitch, out.data,
                             out.pitch, out.rows, out.cols / kLanes, inputs.rows, add});
}

}  // namespace
}  // namespace pylenet::cpu
