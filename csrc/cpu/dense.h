// Dense layers. Weights stay [output][input] for all three passes: a packed group broadcasts them,
// and images that are rows stream them as vectors. The weight gradient waits for the whole batch.
#pragma once

#include "cpu/activation.h"
#include "cpu/gather.h"
#include "cpu/sparse.h"
#include "cpu/tiles.h"

namespace pylenet::cpu {
namespace {

// c (+)= a b, where a is stored as L says. The depth goes in pieces: short enough for a panel of b
// to stay in the L1 cache or, where b's rows are long, for the prefetcher to follow each of them.
template <Layout L>
void multiply(View a, View b, Block c, bool add) {
  if (pays_to_skip_zeros(a, c)) {
    return multiply_sparse<L, Layout::by_depth>(a, b, c, add);
  }
  const int step = b.pitch > 2048 && c.rows <= 32 ? 32 : ceil_div(b.rows, ceil_div(b.rows, 128));
  for (int k = 0; k < b.rows; k += step) {
    const float* const from = L == Layout::by_row ? a.data + k : a.row(k);
    const int cols = c.cols / kLanes, depth = lesser(step, b.rows - k);
    const bool adds = add || k > 0;
    Product p = {from, a.pitch, b.row(k), b.pitch, c.data, c.pitch, c.rows, cols, depth, adds};
    if (p.cols) product<L>(p);
    if (c.cols % kLanes) product_tail<L>(p, c.cols % kLanes);
  }
}

// y += w x. Each quarter of the weights is one long stream, which the prefetcher follows best.
void add_matrix_vector(const float* x, const View w, float* y) {
  const int quarter = ceil_div(w.rows, 4), whole = w.cols / kLanes * kLanes;
  for (int first = 0; first < quarter; ++first) {
    const float* rows[4];
    Vec sum[4] = {};
    PYLENET_UNROLL for (int r = 0; r < 4; ++r) {
      rows[r] = w.row(lesser(first + r * quarter, w.rows - 1));
    }
    const auto step = [&](int i, int n) PYLENET_LAMBDA {
      const Vec inputs = load(x + i, n);
      PYLENET_UNROLL for (int r = 0; r < 4; ++r) sum[r] += inputs * load(rows[r] + i, n);
    };
    for (int i = 0; i < whole; i += kLanes) step(i, kLanes);
    if (whole < w.cols) step(whole, w.cols % kLanes);
    const Quad totals = sum_lanes(sum[0], sum[1], sum[2], sum[3]);
    PYLENET_UNROLL for (int r = 0; r < 4; ++r) {
      if (first + r * quarter < w.rows) y[first + r * quarter] += totals[r];
    }
  }
}

// Few images take dot products with the weights where they are. For many, it pays to transpose a
// panel of the weights, and so be spared the sums across lanes.
void dense_outputs(View x, View w, const float* biases, Block y) {
  constexpr int kFew = 48, kDepth = 128, kOutputs = 64;
  for (int row = 0; row < y.rows; ++row) {
    biases ? copy(biases, y.row(row), y.cols) : clear(y.row(row), y.cols);
  }
  if (x.rows == 1) return add_matrix_vector(x.data, w, y.data);
  if (pays_to_skip_zeros(x, y)) {
    return multiply_sparse<Layout::by_row, Layout::by_row>(x, w, y, true);
  }
  if (x.rows < (x.cols < 256 ? kFew / 4 : kFew)) {
    int starts[kFew];
    for (int row = 0; row < x.rows; ++row) starts[row] = int(row * x.pitch);
    return for_each_run(x.cols, 8 * kDepth, [&](Run in) {
      dots({x.data + in.begin, starts, x.rows, w.data + in.begin, w.pitch, w.rows,
            in.size() / kLanes, y.data, y.pitch, nullptr, in.size() % kLanes});
    });
  }
  alignas(64) float panel[kDepth * kOutputs];
  for_each_run(w.rows, kOutputs, [&](Run outputs) {
    for_each_run(w.cols, kDepth, [&](Run inputs) {
      const Block transposed = {panel, kOutputs, inputs.size(), outputs.size()};
      transpose(w.window(outputs, inputs), transposed);
      multiply<Layout::by_row>(x.window({0, x.rows}, inputs), transposed,
                               y.window({0, y.rows}, outputs), true);
    });
  });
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
