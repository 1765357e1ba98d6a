// Convolution, fused with its activation and pooling, one band at a time (see conv_layout.h).
// Kernels 3, 5 or 7 rows high use Winograd down the columns; all others are direct.
#pragma once

#include "cpu/activation.h"
#include "cpu/conv_layout.h"
#include "cpu/tiles.h"

namespace pylenet::cpu {
namespace {

// K is the height of a Winograd kernel, or 0 for a direct one.
template <bool Packed, int K>
class Convolution {
 public:
  Convolution(const Pass& pass, bool backward)
      : pass_(pass), s_(pass.stage), at_(s_, pass.width, K > 0, backward, pass.scratch) {
    if (at_.padded) pad_input();
    source_ = at_.padded ? at_.source : pass.in;
    weights_ = K ? at_.weights : pass.params + s_.weights;
  }

  void forward(float* out) {
    const Activate activate = choose_activate(pass_);
    transform_weights();
    at_.for_each_band([&](const Band& b) {
      transform_inputs(b);
      for (int first = 0; first < s_.mid.maps; first += at_.maps_at_once) {
        const int maps = lesser(at_.maps_at_once, s_.mid.maps - first);
        product<Layout::by_depth, Taps::b>({weights_ + first, s_.mid.maps, at_.inputs, 0, at_.sums,
                                            b.sum_plane, maps, b.cols, at_.tap_count, false,
                                            at_.taps, pass_.lookahead, at_.points, s_.pitch,
                                            b.in_point, b.sum_point});
        for (int i = 0; i < maps; ++i) {
          const float* const biases = pass_.params + s_.biases;
          sums_to_rows(b, at_.sums + i * b.sum_plane, s_.unit_biases ? 0 : biases[first + i]);
          if (s_.unit_biases) {
            for_each_unit(b, first + i, [&](float* z, Index unit, int n) {
              store(z, load(z) + (Packed ? splat<Vec>(biases[unit]) : load(biases + unit, n)));
            });
          }
          activate(pass_, {at_.z, at_.z_pitch, first + i, b.row, b.rows}, out);
        }
      }
    });
  }

  void backward(const float* dout, float* din, const Traces& traces) {
    const Deactivate deactivate = choose_deactivate(pass_);
    float* const dsource = at_.padded ? at_.source + at_.source_floats() : din;
    float* const dbias = traces.partial + (s_.biases - s_.weights);
    float* const dweights = K ? at_.weight_gradient : traces.partial;
    if (!traces.add) clear(traces.partial, s_.parameters());
    if (K) clear(dweights, Index(kPoints) * s_.pitch);
    if (din) transform_weights(), clear(dsource, at_.source_floats());
    at_.for_each_band([&](const Band& b) {
      for (int map = 0; map < s_.mid.maps; ++map) {
        deactivate(pass_, dout, {at_.z, at_.z_pitch, map, b.row, b.rows});
        const float total = rows_to_sums(b, at_.sums + map * b.sum_plane);
        if (s_.unit_biases) {
          for_each_unit(b, map, [&](const float* dz, Index unit, int n) {
            const Vec gradient = Packed ? splat<Vec>(sum_lanes(load(dz))) : load(dz, n);
            store(dbias + unit, load(dbias + unit, n) + gradient, n);
          });
        } else {
          dbias[map] += total;
        }
      }
      transform_inputs(b);
      for (Index point = 0; point < at_.points; ++point) {
        float* const inputs = at_.inputs + point * b.in_point;
        const float* const sums = at_.sums + point * b.sum_point;
        dots({inputs, at_.taps, at_.tap_count, sums, b.sum_plane, s_.mid.maps, b.cols,
              dweights + point * s_.pitch, s_.mid.maps, traces.lookahead});
        if (!din) continue;
        clear(inputs, at_.planes * b.in_plane);  // their gradient takes their place
        product<Layout::by_row, Taps::c>({weights_ + point * s_.pitch, s_.mid.maps, sums,
                                          b.sum_plane, inputs, 0, at_.tap_count, b.cols,
                                          s_.mid.maps, true, at_.taps, traces.lookahead});
      }
      if (din) untransform_inputs(b, dsource);
    });
    untransform_weights(traces.partial);
    if (din && at_.padded) crop_gradient(dsource, din);
  }

 private:
  static constexpr int kPoints = winograd::kPoints;
  static constexpr int kRows = K ? kPoints + 1 - K : 1;  // in a strip
  static constexpr int kWidth = Packed ? kLanes : 1;

  static PYLENET_INLINE int left(int floats) { return Packed ? kLanes : floats; }

  // Calls f(place in `z`, first unit, units left in the row) for each vector of a map's band.
  template <class F>
  void for_each_unit(const Band& b, int map, F f) const {
    for (int y = 0; y < b.rows; ++y) {
      const Index row = (Index(map) * s_.mid.rows + b.row + y) * s_.mid.cols;
      for (int x = 0; x < s_.mid.cols; x += kLanes / kWidth) {
        f(at_.z + y * at_.z_pitch + x * kWidth, row + x, Packed ? 1 : s_.mid.cols - x);
      }
    }
  }

  // Calls f(input offset, source offset, floats) for each run that the two have in common.
  template <class F>
  void for_each_run(F f) const {
    const int stride = s_.stride.x;
    for (int plane = 0; plane < at_.planes; ++plane) {
      const int shift = plane % at_.phases - s_.padding.x;  // column = x * stride + shift
      const int begin = ceil_div(greater(-shift, 0), stride);
      const int end = lesser(at_.source_cols, ceil_div(greater(s_.in.cols - shift, 0), stride));
      Index in = Index(plane / at_.phases) * s_.in.rows * s_.in.cols + shift;
      Index source = (Index(plane) * at_.source_rows + s_.padding.y) * at_.source_cols;
      for (int y = 0; y < s_.in.rows; ++y, in += s_.in.cols, source += at_.source_cols) {
        if (Packed || stride > 1) {
          for (int x = begin; x < end; ++x)
            f((in + x * stride) * kWidth, (source + x) * kWidth, kWidth);
        } else {
          for (int x = begin; x < end; x += kLanes) f(in + x, source + x, end - x);
        }
      }
    }
  }

  static PYLENET_INLINE void move(const float* from, float* to, int n) {
    if (n == 1) {
      *to = *from;
    } else {
      store(to, load(from, n), n);
    }
  }

  void pad_input() const {
    const float* const in = pass_.in;
    float* const source = at_.source;
    const Vec fill = splat<Vec>(pass_.squared ? s_.fill * s_.fill : s_.fill);
    for (Index i = 0, end = at_.source_floats(); i < end; i += kLanes) store(source + i, fill);
    for_each_run([=](Index i, Index j, int n) { move(in + i, source + j, n); });
  }

  void crop_gradient(const float* dsource, float* din) const {
    if (s_.stride.x > 1) clear(din, Index(s_.in.size()) * kWidth);  // some columns may be unread
    for_each_run([=](Index i, Index j, int n) { move(dsource + j, din + i, n); });
  }

  void transform_weights() const {
    if constexpr (K > 0) {
      const float* const from = pass_.params + s_.weights;
      float* const to = at_.weights;
      for (Index i = 0, pitch = s_.pitch; i < pitch; i += kLanes) {
        Vec w[K], v[kPoints];
        PYLENET_UNROLL for (int y = 0; y < K; ++y) w[y] = load(from + y * pitch + i);
        winograd::evaluate(w, v);
        PYLENET_UNROLL for (int p = 0; p < kPoints; ++p) {
          store(to + p * pitch + i, v[p] * winograd::kScale[p]);
        }
      }
    }
  }

  void untransform_weights(float* to) const {
    if constexpr (K > 0) {
      const float* const from = at_.weight_gradient;
      for (Index i = 0, pitch = s_.pitch; i < pitch; i += kLanes) {
        Vec w[K], v[kPoints];
        PYLENET_UNROLL for (int p = 0; p < kPoints; ++p) {
          v[p] = load(from + p * pitch + i) * winograd::kScale[p];
        }
        winograd::combine(v, w);
        PYLENET_UNROLL for (int y = 0; y < K; ++y) {
          store(to + y * pitch + i, load(to + y * pitch + i) + w[y]);
        }
      }
    }
  }

  // A single image's strips are stored as whole vectors, each running over into the next, and what
  // follows the last must be zero for the dot products.
  static PYLENET_INLINE void clear_tail(float* plane, Index floats, int points, Index point_step) {
    if (Packed) return;
    for (int p = 0; p < points; ++p) {
      store(plane + p * point_step + floats - 2 * kLanes, Vec{});
      store(plane + p * point_step + floats - kLanes, Vec{});
    }
  }

  // Calls f(source offset, rows of source left from there, place in `inputs`) for each strip of
  // each plane.
  template <class F>
  PYLENET_INLINE void for_each_input_strip(const Band& b, F f) const {
    for (Index plane = 0; plane < at_.planes; ++plane) {
      for (int strip = 0; strip < b.strips; ++strip) {
        const int row = (b.first + strip) * kRows * s_.stride.y;
        f((plane * at_.source_rows + row) * at_.source_length(), at_.source_rows - row,
          at_.inputs + plane * b.in_plane + strip * b.strip_step);
      }
    }
  }

  void transform_inputs(const Band b) const {
    const int length = at_.source_length(), points = K ? kPoints : at_.points;
    for (int plane = 0; plane < at_.planes; ++plane) {
      clear_tail(at_.inputs + plane * b.in_plane, b.in_plane, points, b.in_point);
    }
    for_each_input_strip(b, [&](Index start, int rows, float* to) PYLENET_LAMBDA {
      const float* const from = source_ + start;
      for (int i = 0; i < length; i += kLanes, to += b.vec_step) {
        const int n = left(length - i);
        if constexpr (K > 0) {
          Vec d[kPoints], v[kPoints];
          PYLENET_UNROLL for (int y = 0; y < kPoints; ++y) {
            d[y] = y < K || y < rows ? load(from + Index(y) * length + i, n) : Vec{};
          }
          winograd::mix(d, v);
          PYLENET_UNROLL for (int p = 0; p < kPoints; ++p) store(to + p * b.in_point, v[p]);
        } else {
          for (Index y = 0; y < points; ++y)
            store(to + y * b.in_point, load(from + y * length + i, n));
        }
      }
    });
  }

  void untransform_inputs(const Band b, float* dsource) const {
    const int length = at_.source_length(), points = at_.points;
    for_each_input_strip(b, [&](Index start, int rows, const float* from) PYLENET_LAMBDA {
      for (int i = 0; i < length; i += kLanes, from += b.vec_step) {
        const auto add = [&](Index y, Vec gradient) PYLENET_LAMBDA {
          float* const to = dsource + start + y * length + i;
          store(to, load(to, left(length - i)) + gradient, left(length - i));
        };
        if constexpr (K > 0) {
          Vec d[kPoints], v[kPoints];
          PYLENET_UNROLL for (int p = 0; p < kPoints; ++p) v[p] = load(from + p * b.in_point);
          winograd::unmix(v, d);
          PYLENET_UNROLL for (int y = 0; y < kPoints; ++y) {
            if (y < K || y < rows) add(y, d[y]);
          }
        } else {
          for (int y = 0; y < points; ++y) add(y, load(from + y * b.in_point));
        }
      }
    });
  }

  // Turns one map's sums into its rows in `z`.
  void sums_to_rows(const Band b, const float* sums, float bias) const {
    const Index pitch = at_.z_pitch;
    float* z = at_.z;
    for (int strip = 0; strip < b.strips; ++strip, z += kRows * pitch) {
      const float* from = sums + strip * b.strip_step;
      for (Index i = 0; i < pitch; i += kLanes, from += b.vec_step) {
        if constexpr (K > 0) {
          Vec v[kPoints], y[kRows];
          PYLENET_UNROLL for (int p = 0; p < kPoints; ++p) v[p] =
              in_register(load(from + p * b.sum_point));
          v[winograd::kPointOne] += bias;
          winograd::combine(v, y);
          PYLENET_UNROLL for (int r = 0; r < kRows; ++r) store(z + r * pitch + i, y[r]);
        } else {
          store(z + i, load(from) + bias);
        }
      }
    }
  }

  // The transpose of sums_to_rows. Returns the bias's gradient.
  float rows_to_sums(const Band b, float* sums) const {
    const Index pitch = at_.z_pitch;
    const int length = s_.mid.cols * kWidth, covered = Packed ? length : at_.source_cols;
    const float* z = at_.z;
    Vec total = {};
    clear_tail(sums, b.sum_plane, K ? kPoints : 1, b.sum_point);
    for (int strip = 0; strip < b.strips; ++strip, z += kRows * pitch) {
      const int rows = b.rows - strip * kRows;
      float* to = sums + strip * b.strip_step;
      for (int i = 0; i < covered; i += kLanes, to += b.vec_step) {
        Vec y[kRows];
        PYLENET_UNROLL for (int r = 0; r < kRows; ++r) {
          y[r] = r == 0 || r < rows ? load(z + r * pitch + i, left(length - i)) : Vec{};
        }
        if constexpr (K > 0) {
          Vec v[kPoints];
          winograd::evaluate(y, v);
          PYLENET_UNROLL for (int p = 0; p < kPoints; ++p) store(to + p * b.sum_point, v[p]);
          total += v[winograd::kPointOne];
        } else {
          store(to, y[0]);
          total += y[0];
        }
      }
    }
    return sum_lanes(total);
  }

  const Pass& pass_;
  const Stage& s_;
  const ConvLayout at_;
  const float* source_;
  const float* weights_;
};

// Winograd leaves rounding noise where a direct sum over blank input is exactly zero. That matters
// only to training, while the biases are still zero: the noise would open ReLUs that are shut.
bool needs_exact_zeros(const Pass& pass) {
  const Stage& s = pass.stage;
  if (!pass.slopes) return false;
  for (int i = s.biases; i < s.end; ++i) {
    if (pass.params[i] != 0.0f) return false;
  }
  return true;
}

template <class F>
void with_convolution(const Pass& pass, bool winograd, bool backward, F f) {
  with_flag(pass.width > 1, [&](auto Packed) {
    with_size<4>(winograd ? pass.stage.kernel.y / 2 + 1 : 1, [&](auto Half) {
      constexpr int kHeight = Half == 1 ? 0 : 2 * Half - 1;
      Convolution<decltype(Packed)::value, kHeight> convolution(pass, backward);
      f(convolution);
    });
  });
}

void conv_forward(const Pass& pass, float* out) {
  with_convolution(pass, suits_winograd(pass.stage) && !needs_exact_zeros(pass), false,
                   [&](auto& convolution) { convolution.forward(out); });
}

void conv_backward(const Pass& pass, const float* dout, float* din, const Traces& traces) {
  with_convolution(pass, suits_winograd(pass.stage), true,
                   [&](auto& convolution) { convolution.backward(dout, din, traces); });
}

Index conv_scratch(const Stage& s, int width, bool training) {
  const auto floats = [&](bool winograd, bool backward) {
    return ConvLayout(s, width, winograd, backward, nullptr).floats;
  };
  const bool winograd = suits_winograd(s);
  if (!training) return floats(winograd, false);
  return greater(floats(winograd, true), greater(floats(winograd, false), floats(false, false)));
}

}  // namespace
}  // namespace pylenet::cpu
