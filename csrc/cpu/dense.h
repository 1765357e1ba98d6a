// Dense layers. Weights stay [output][input] for all three passes: a packed group broadcasts them,
// and images that are rows stream them as vectors. The weight gradient waits for the whole batch.
#pragma once

#include "cpu/activation.h"
#include "cpu/gather.h"
#include "cpu/tiles.h"

namespace pylenet::cpu {
namespace {

// c (+)= a b, where a is stored as L says. The depth goes in pieces: short enough for a panel of b
// to stay in the L1 cache or, where b's rows are long, for the prefetcher to follow each of them.
template <Layout L>
void multiply(View a, View b, Block c, bool add) {
  const int step = b.pitch > 2048 && c.rows <= 32 ? 32 : ceil_div(b.rows, ceil_div(b.rows, 128));
  for (int k = 0; k < b.rows; k += step) {
    Product p = {L == Layout::by_row ? a.data + k : a.row(k),
                 a.pitch,
                 b.row(k),
                 b.pitch,
                 c.data,
                 c.pitch,
                 c.rows,
                 c.cols / kLanes,
                 lesser(step, b.rows - k),
                 add || k > 0};
    if (p.cols) product<L>(p);
    if (c.cols % kLanes) product_tail<L>(p, c.cols % kLanes);
  }
}

// Few images take dot products with the weights where they are. For many, it pays to transpose a
// panel of the weights, and so be spared the sums across lanes.
void dense_outputs(View x, View w, const float* biases, Block y) {
  for (int row = 0; row < y.rows; ++row) {
    biases ? copy(biases, y.row(row), y.cols) : clear(y.row(row), y.cols);
  }
  if (x.rows < (x.cols < 256 ? 12 : 48)) {
    int starts[48];
    for (int row = 0; row < x.rows; ++row) starts[row] = int(row * x.pitch);
    constexpr int kDepth = 1024;
    for (int k = 0; k < x.cols; k += kDepth) {
      const int depth = x.rows > 1 ? lesser(kDepth, x.cols - k) : x.cols;
      dots({x.data + k, starts, x.rows, w.data + k, w.pitch, w.rows, depth / kLanes, y.data,
            y.pitch, nullptr, depth % kLanes});
      if (x.rows == 1) return;
    }
    return;
  }
  constexpr int kDepth = 128, kOutputs = 64;
  alignas(64) float panel[kDepth * kOutputs];
  for (int first = 0; first < w.rows; first += kOutputs) {
    const Run outputs = {first, lesser(first + kOutputs, w.rows)};
    for (int k = 0; k < x.cols; k += kDepth) {
      const Run inputs = {k, lesser(k + kDepth, x.cols)};
      const Block transposed = {panel, kOutputs, inputs.size(), outputs.size()};
      transpose(w.window(outputs, inputs), transposed);
      multiply<Layout::by_row>(x.window({0, x.rows}, inputs), transposed,
                               y.window({0, y.rows}, outputs), true);
    }
  }
}

void dense_inputs(View dy, View w, Block dx) { multiply<Layout::by_row>(dy, w, dx, false); }

void dense_gradient(View dy, View x, Block dw, bool add) {
  multiply<Layout::by_depth>(dy, x, dw, add);
}

// Scratch holds the outputs before activation, or their gradient.
Index dense_scratch(const Stage& s, int width) { return Index(s.padded_outputs()) * width; }

void dense_forward(const Pass& pass, float* out) {
  const View w = weights_of(pass.stage, pass.params);
  const float* const biases = pass.params + pass.stage.biases;
  float* const z = pass.scratch;
  if (pass.width == 1) {
    dense_outputs({pass.in, 0, 1, w.cols}, w, biases, {z, 0, 1, w.rows});
  } else {
    constexpr int kDepth = 512;  // inputs that stay in the L1 cache
    for (Index i = 0; i < w.rows; ++i) store(z + i * kLanes, splat<Vec>(biases[i]));
    for (int k = 0; k < w.cols; k += kDepth) {
      product<Layout::by_row>({w.data + k, w.pitch, pass.in + Index(k) * kLanes, kLanes, z, kLanes,
                               w.rows, 1, lesser(kDepth, w.cols - k), true});
    }
  }
  activate_maps(pass, z, out);
}

void dense_backward(const Pass& pass, const float* dout, float* din, const Traces& traces) {
  const Stage& s = pass.stage;
  const View w = weights_of(s, pass.params);
  float* const dz = pass.scratch;
  deactivate_maps(pass, dout, dz);
  scatter(pass.in, w.cols, traces.images, pass.width, traces.inputs, s.pitch);
  scatter(dz, w.rows, traces.images, pass.width, traces.deltas, s.padded_outputs());
  if (!din) return;
  if (pass.width == 1) return dense_inputs({dz, 0, 1, w.rows}, w, {din, 0, 1, w.cols});
  product<Layout::by_depth>({w.data, w.pitch, dz, kLanes, din, kLanes, w.cols, 1, w.rows, false});
}

}  // namespace
}  // namespace pylenet::cpu
