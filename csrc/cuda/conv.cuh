// Direct convolution. A thread keeps two maps by five columns in registers, and slides a window of
// inputs under Width taps, so 50 multiply-adds cost 14 loads. Neighbouring threads take
// neighbouring maps: they read the same inputs, and adjacent weights.
#pragma once

#include "cuda/block.cuh"

namespace pylenet::cuda {

constexpr int kCols = 5;

// The forward pass, and also the input's gradient: that is the output's gradient, spread out by
// the stride, correlated with the kernel turned round.
struct Correlation {
  Index from, to;
  Shape in, out;
  Pair kernel, stride, spread, padding;
  const float* weights;
  int y_step, x_step, in_step, out_step;  // in the weights
  const float* biases;                    // may be null
  bool unit_biases;
  float fill;
};

// The input under a position of the spread-out input, or -1.
PYLENET_DEVICE int source_of(int position, int spread, int size) {
  if (spread > 1) position = position % spread ? -1 : position / spread;
  return position < size ? position : -1;
}

// Width > 1 needs adjacent taps to read adjacent inputs. Paired reads two maps' weights at once.
template <int Width, bool Paired>
PYLENET_DEVICE void correlate(const Group& g, const Correlation& c) {
  constexpr int kWindow = kCols + Width - 1;
  const int pairs = ceil_div(c.out.maps, 2), runs = ceil_div(c.out.cols, kCols);
  const int plane = c.in.rows * c.in.cols;
  for_each(g.images * runs * c.out.rows * pairs, [&](int item) {
    const int map = 2 * next(item, pairs), y = next(item, c.out.rows), x = kCols * next(item, runs);
    const int second = map + 1 < c.out.maps;
    const float* const in = g.at(item, c.from);
    float sum[2][kCols] = {};
    for (int tap = 0; tap < c.kernel.x; tap += Width) {
      const int left = (Width > 1 ? x : x * c.stride.x) + tap - c.padding.x;
      int cols[kWindow];
#pragma unroll
      for (int i = 0; i < kWindow; ++i) {
        cols[i] = Width > 1 ? source_of(left + i, 1, c.in.cols)
                            : source_of(left + i * c.stride.x, c.spread.x, c.in.cols);
      }
      for (int ky = 0; ky < c.kernel.y; ++ky) {
        const int row = source_of(y * c.stride.y + ky - c.padding.y, c.spread.y, c.in.rows);
        if (row < 0 && c.fill == 0) continue;
        const float* line = in + row * c.in.cols;
        const float* w = c.weights + ky * c.y_step + tap * c.x_step + map * c.out_step;
        for (int channel = 0; channel < c.in.maps; ++channel, line += plane, w += c.in_step) {
          float window[kWindow];
#pragma unroll
          for (int i = 0; i < kWindow; ++i) {
            window[i] = (cols[i] | row) < 0 ? c.fill : line[Width > 1 ? left + i : cols[i]];
          }
#pragma unroll
          for (int t = 0; t < Width; ++t) {
            const float* const p = w + t * c.x_step;
            const float2 two = Paired ? __ldg(reinterpret_cast<const float2*>(p))
                                      : float2{__ldg(p), __ldg(p + second * c.out_step)};
#pragma unroll
            for (int i = 0; i < kCols; ++i) {
              sum[0][i] += two.x * window[i + t];
              sum[1][i] += two.y * window[i + t];
            }
          }
        }
      }
    }
#pragma unroll
    for (int m = 0; m < 2; ++m) {
      if (m > second) break;
      const int unit = ((map + m) * c.out.rows + y) * c.out.cols + x;
      const float bias = c.biases && !c.unit_biases ? c.biases[map + m] : 0.0f;
      float* const out = g.at(item, c.to) + unit;
#pragma unroll
      for (int i = 0; i < kCols; ++i) {
        if (x + i < c.out.cols) out[i] = sum[m][i] + (c.unit_biases ? c.biases[unit + i] : bias);
      }
    }
  });
}

// Calls f with how many taps a thread takes at once, as a compile-time constant.
template <class F>
PYLENET_DEVICE void with_width(const Stage& s, F f) {
  if (s.stride.x == 1 && s.kernel.x % 5 == 0) return f(std::integral_constant<int, 5>{});
  if (s.stride.x == 1 && s.kernel.x % 3 == 0) return f(std::integral_constant<int, 3>{});
  f(std::integral_constant<int, 1>{});
}

PYLENET_DEVICE void conv_forward(const Group& g, const Placed& p) {
  const Stage& s = p.stage;
  const int maps = s.mid.maps;
  const Correlation c = {p.in,
                         p.z,
                         s.in,
                         s.mid,
                         s.kernel,
                         s.stride,
                         {1, 1},
                         s.padding,
                         g.params + s.weights,
                         s.pitch,
                         s.in.maps * maps,
                         maps,
                         1,
                         g.params + s.biases,
                         s.unit_biases,
                         s.fill};
  with_width(s, [&](auto width) {
    constexpr int kWidth = decltype(width)::value;
    maps % 2 ? correlate<kWidth, false>(g, c) : correlate<kWidth, true>(g, c);
  });
}

PYLENET_DEVICE void conv_input_gradient(const Group& g, const Placed& p) {
  const Stage& s = p.stage;
  const int x_step = s.in.maps * s.mid.maps;
  const Pair last = {s.kernel.y - 1, s.kernel.x - 1};
  const Correlation c = {p.z,
                         p.in,
                         s.mid,
                         s.in,
                         s.kernel,
                         {1, 1},
                         s.stride,
                         {last.y - s.padding.y, last.x - s.padding.x},
                         g.params + s.weights + last.y * s.pitch + last.x * x_step,
                         -s.pitch,
                         -x_step,
                         1,
                         s.mid.maps,
                         nullptr,
                         false,
                         0};
  with_width(s, [&](auto width) { correlate<decltype(width)::value, false>(g, c); });
}

// The same tile turned round: two maps by Width taps accumulate, and threads share the rows.
template <int Width>
PYLENET_DEVICE void conv_weight_gradient(const Group& g, const Placed& p, float fill,
                                         float* partial) {
  constexpr int kWindow = kCols + Width - 1;
  const Stage& s = p.stage;
  const Shape in = s.in, mid = s.mid;
  const Pair stride = s.stride, padding = s.padding;
  const int pairs = ceil_div(mid.maps, 2), runs = s.kernel.x / Width;
  struct Item {
    int map, channel, tap, ky;
  };
  const auto decode = [&](int item) {
    const int map = 2 * next(item, pairs), channel = next(item, in.maps), run = next(item, runs);
    return Item{map, channel, Width * run, item};
  };
  for_each_sum<2 * Width>(
      s.kernel.y * runs * in.maps * pairs, 1,
      [&](int item, int lane, int lanes, float (&sum)[2 * Width]) {
        const Item at = decode(item);
        const int second = at.map + 1 < mid.maps ? mid.rows * mid.cols : 0;
        for (int i = lane; i < g.images * mid.rows; i += lanes) {
          int image = i;
          const int y = next(image, mid.rows),
                    row = source_of(y * stride.y + at.ky - padding.y, 1, in.rows);
          if (row < 0 && fill == 0) continue;
          const float* const line = g.at(image, p.in) + (at.channel * in.rows + row) * in.cols;
          const float* const dz = g.at(image, p.z) + (at.map * mid.rows + y) * mid.cols;
          for (int x = 0; x < mid.cols; x += kCols) {
            float window[kWindow];
#pragma unroll
            for (int j = 0; j < kWindow; ++j) {
              const int col = (Width > 1 ? x + j : (x + j) * stride.x) + at.tap - padding.x;
              window[j] = (source_of(col, 1, in.cols) | row) < 0 ? fill : line[col];
            }
#pragma unroll
            for (int j = 0; j < kCols; ++j) {
              if (x + j >= mid.cols) break;
              const float d0 = dz[x + j], d1 = dz[second + x + j];
#pragma unroll
              for (int t = 0; t < Width; ++t) {
                sum[t] += d0 * window[j + t];
                sum[Width + t] += d1 * window[j + t];
              }
            }
          }
        }
      },
      [&](int item, float (&sum)[2 * Width]) {
        const Item at = decode(item);
#pragma unroll
        for (int t = 0; t < Width; ++t) {
          float* const out =
              partial + at.ky * s.pitch + ((at.tap + t) * in.maps + at.channel) * mid.maps + at.map;
          out[0] = sum[t];
          if (at.map + 1 < mid.maps) out[1] = sum[Width + t];
        }
      });
}

// Leaves the group's gradient in `partial`, laid out like the stage's parameters.
PYLENET_DEVICE void conv_traces(const Group& g, const Placed& p, bool squared, float* partial) {
  const Stage& s = p.stage;
  const float fill = squared ? s.fill * s.fill : s.fill;
  with_width(
      s, [&](auto width) { conv_weight_gradient<decltype(width)::value>(g, p, fill, partial); });
  const int plane = s.unit_biases ? 1 : s.mid.rows * s.mid.cols;  // the units that share a bias
  for_each_sum<1>(
      s.mid.size() / plane, 1,
      [&](int map, int lane, int lanes, float (&sum)[1]) {
        for (int image = 0; image < g.images; ++image) {
          const float* const dz = g.at(image, p.z) + map * plane;
          for (int i = lane; i < plane; i += lanes) sum[0] += dz[i];
        }
      },
      [&](int map, float (&sum)[1]) { partial[s.biases - s.weights + map] = sum[0]; });
}

}  // namespace pylenet::cuda
