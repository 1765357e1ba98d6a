// Dense layers. The weights do not fit in shared memory, so they stream from L2, 16 bytes a thread,
// and each serves N images. A group of fewer than N repeats its last image and drops the result.
#pragma once

#include "cuda/block.cuh"

namespace pylenet::cuda {

// At least eight threads share an output, so that a warp reads whole cache lines.
template <int N>
PYLENET_DEVICE void dense_forward(const Group& g, const Placed& p) {
  const Stage& s = p.stage;
  const int inputs = s.in.size(), whole = inputs / 4 * 4;
  for_each_sum<N>(
      s.mid.size(), 8,
      [&](int output, int lane, int lanes, float (&sum)[N]) {
        const float* const row = g.params + s.weights + output * s.pitch;
        const auto in = [&](int n) { return g.at(lesser(n, g.images - 1), p.in); };
#pragma unroll 4
        for (int i = 4 * lane; i < whole; i += 4 * lanes) {
          const float4 w = __ldg(reinterpret_cast<const float4*>(row + i));
#pragma unroll
          for (int n = 0; n < N; ++n) {
            const float4 x = load4(in(n) + i);
            sum[n] += w.x * x.x + w.y * x.y + w.z * x.z + w.w * x.w;
          }
        }
        if (const int i = whole + lane; i < inputs) {
#pragma unroll
          for (int n = 0; n < N; ++n) sum[n] += row[i] * in(n)[i];
        }
      },
      [&](int output, float (&sum)[N]) {
#pragma unroll
        for (int n = 0; n < N; ++n) {
          if (n < g.images) g.at(n, p.z)[output] = sum[n] + g.params[s.biases + output];
        }
      });
}

// Threads own four inputs each. Buffers and weight rows are padded to that.
template <int N>
PYLENET_DEVICE void dense_input_gradient(const Group& g, const Placed& p) {
  const Stage& s = p.stage;
  const int outputs = s.mid.size(), pitch = s.pitch;
  for_each_sum<4 * N>(
      ceil_div(s.in.size(), 4), 1,
      [&](int quad, int lane, int lanes, float (&sum)[4 * N]) {
        const float* const column = g.params + s.weights + 4 * quad;
#pragma unroll 4
        for (int output = lane; output < outputs; output += lanes) {
          const float4 w = __ldg(reinterpret_cast<const float4*>(column + output * pitch));
#pragma unroll
          for (int n = 0; n < N; ++n) {
            const float dz = g.at(lesser(n, g.images - 1), p.z)[output];
            sum[4 * n] += dz * w.x, sum[4 * n + 1] += dz * w.y;
            sum[4 * n + 2] += dz * w.z, sum[4 * n + 3] += dz * w.w;
          }
        }
      },
      [&](int quad, float (&sum)[4 * N]) {
#pragma unroll
        for (int i = 0; i < 4 * N; ++i) {
          if (i / 4 < g.images) g.at(i / 4, p.in)[4 * quad + i % 4] = sum[i];
        }
      });
}

// Leaves each image's inputs and output gradients in its row of `traces`.
PYLENET_DEVICE void dense_traces(const Group& g, const Placed& p, float* traces, Index pitch) {
  const Stage& s = p.stage;
  for_each_value(g, s.in.size(), [&](int n, int i) { traces[n * pitch + i] = g.at(n, p.in)[i]; });
  for_each_value(g, s.mid.size(),
                 [&](int n, int i) { traces[n * pitch + s.pitch + i] = g.at(n, p.z)[i]; });
}

}  // namespace pylenet::cuda
