// Convolution, fused with its activation and pooling, one band at a time (see conv_layout.h).
// Kernels 3, 5 or 7 rows high use Winograd down the columns; all others are direct.
#pragma once

#include "cpu/activation.h"
#include "cpu/conv_layout.h"
#include "cpu/gather.h"
#include "cpu/tiles.h"
#include "cpu/winograd.h"

namespace pylenet::cpu {
namespace {

// K is the height of a Winograd kernel and P its points. Both are 0 for a direct one.
template <bool Packed, int K, int P>
class Convolution {
 public:
  Convolution(const Pass& pass, Purpose purpose)
      : pass_(pass), s_(pass.stage), at_(s_, pass.width, P, purpose, pass.scratch) {
    activate_ = choose_activate(pass, Packed || at_.across);
    if (at_.padded) pad_input();
    source_ = at_.padded ? at_.source : pass.in;
    weights_ = K ? at_.weights : pass.params + s_.weights;
  }

  void forward(float* out) const {
    transform_weights();
    at_.for_each_band([&](const Band& b) {
      transform_inputs(b);
      for_each_run(s_.mid.maps, at_.maps_at_once, [&](Run maps) {
        !Packed&& at_.across ? finish_across(b, maps, out) : finish(b, maps, out);
      });
    });
  }

  void backward(const float* dout, float* din, const Traces& traces) const {
    const Deactivate deactivate = choose_deactivate(pass_);
    float* const dsource = at_.padded ? at_.source + at_.source_floats() : din;
    float* const dbias = traces.partial + (s_.biases - s_.weights);
    float* const dweights = K ? at_.weight_gradient : traces.partial;
    if (!traces.add) clear(traces.partial, s_.parameters());
    if (K) clear(dweights, Index(P) * s_.pitch);
    if (din) transform_weights(), clear(dsource, at_.source_floats());
    at_.for_each_band([&](const Band& b) {
      for_each_run(s_.mid.maps, at_.z_maps, [&](Run maps) {
        const Rows<float> dz = rows(b, maps);
        deactivate(pass_, dout, dz);
        rows_to_sums(b, dz, at_.sums + maps.begin * b.sum_plane, s_.unit_biases ? nullptr : dbias);
        if (s_.unit_biases) add_unit_gradients(dz, dbias);
      });
      for (int plane = 0; plane < at_.planes; ++plane) {
        clear_tail(at_.inputs + plane * b.in_plane, b.in_plane, at_.points, b.in_point);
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
  using Transform = Winograd<P>;
  static constexpr int kRows = P + 1 - K;  // in a strip
  static constexpr int kWidth = Packed ? kLanes : 1;

  static PYLENET_INLINE int left(int floats) { return Packed ? kLanes : floats; }

  Rows<float> rows(const Band& b, Run maps) const {
    return {at_.z, at_.z_pitch, at_.z_plane, maps, {b.row, b.row + b.rows}};
  }

  // Multiplies, transforms back, activates and pools some maps of a band.
  void finish(const Band& b, Run maps, float* out) const {
    product<Layout::by_depth, Taps::b>({weights_ + maps.begin, s_.mid.maps, at_.inputs, 0, at_.sums,
                                        b.sum_plane, maps.size(), b.cols, at_.tap_count, false,
                                        at_.taps, pass_.lookahead, at_.points, s_.pitch, b.in_point,
                                        b.sum_point});
    for_each_run(maps.size(), at_.z_maps, [&](Run few) {
      const Rows<float> z = rows(b, {maps.begin + few.begin, maps.begin + few.end});
      for (int i = 0; i < few.size(); ++i) {
        const float bias = s_.unit_biases ? 0.0f : pass_.params[s_.biases + z.maps.begin + i];
        sums_to_rows(b, at_.sums + (few.begin + i) * b.sum_plane, splat<Vec>(bias),
                     z.data + i * z.plane);
      }
      if (s_.unit_biases) add_unit_biases(z);
      activate_(pass_, {z.data, z.pitch, z.plane, z.maps, z.rows}, out);
    });
  }

  // The same with maps across the lanes, where a vector of them is activated as a packed map is.
  void finish_across(Band b, Run maps, float* out) const {
    const int vectors = ceil_div(maps.size(), kLanes);
    const Index input_step = b.strip_step;
    b.vec_step = vectors * kLanes, b.strip_step = s_.mid.cols * b.vec_step;
    for (int strip = 0; strip < b.strips; ++strip) {
      product<Layout::by_depth, Taps::a>({at_.inputs + strip * input_step, 0, weights_ + maps.begin,
                                          s_.mid.maps, at_.sums + strip * b.strip_step, b.vec_step,
                                          s_.mid.cols, vectors, at_.tap_count, false, at_.taps,
                                          nullptr, at_.points, b.in_point, s_.pitch, b.sum_point});
    }
    const int side = s_.pool == Pool::none ? 1 : 2, values = b.rows / side * s_.out.cols;
    const Index plane = Index(s_.out.rows) * s_.out.cols;
    float* const activated = at_.z + at_.z_plane;
    for_each_run(maps.size(), kLanes, [&](Run lanes) {
      const int first = maps.begin + lanes.begin;
      sums_to_rows(b, at_.sums + lanes.begin, load(pass_.params + s_.biases + first), at_.z);
      activate_(pass_, {at_.z, at_.z_pitch, 0, {0, 1}, {0, b.rows}}, activated);
      transpose({activated, kLanes, values, kLanes},
                {out + first * plane + b.row / side * s_.out.cols, plane, lanes.size(), values});
    });
  }

  // Calls f(place in `z`, first unit, units left in the row) for each vector.
  template <class F>
  void for_each_unit(const Rows<float>& z, F f) const {
    for (int map = 0; map < z.maps.size(); ++map) {
      for (int y = 0; y < z.rows.size(); ++y) {
        const Index row = Index(z.maps.begin + map) * s_.mid.rows + z.rows.begin + y;
        for (int x = 0; x < s_.mid.cols; x += kLanes / kWidth) {
          f(z.data + map * z.plane + y * z.pitch + x * kWidth, row * s_.mid.cols + x,
            Packed ? 1 : s_.mid.cols - x);
        }
      }
    }
  }

  void add_unit_biases(const Rows<float>& z) const {
    const float* const biases = pass_.params + s_.biases;
    for_each_unit(z, [&](float* at, Index unit, int n) {
      store(at, load(at) + (Packed ? splat<Vec>(biases[unit]) : load(biases + unit, n)));
    });
  }

  void add_unit_gradients(const Rows<float>& dz, float* dbias) const {
    for_each_unit(dz, [&](const float* at, Index unit, int n) {
      if (Packed) return void(dbias[unit] += sum_lanes(load(at)));
      store(dbias + unit, load(dbias + unit, n) + load(at, n), n);
    });
  }

  // Calls f(input offset, source offset, floats) for each run that the two have in common.
  template <class F>
  void for_each_overlap(F f) const {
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
    for_each_overlap([=](Index i, Index j, int n) { move(in + i, source + j, n); });
  }

  void crop_gradient(const float* dsource, float* din) const {
    if (s_.stride.x > 1) clear(din, Index(s_.in.size()) * kWidth);  // some columns may be unread
    for_each_overlap([=](Index i, Index j, int n) { move(dsource + j, din + i, n); });
  }

  void transform_weights() const {
    if constexpr (K > 0) {
      const float* const from = pass_.params + s_.weights;
      float* const to = at_.weights;
      for (Index i = 0, pitch = s_.pitch; i < pitch; i += kLanes) {
        Vec w[K], v[P];
        PYLENET_UNROLL for (int y = 0; y < K; ++y) w[y] = load(from + y * pitch + i);
        Transform::evaluate(w, v);
        PYLENET_UNROLL for (int p = 0; p < P; ++p) {
          store(to + p * pitch + i, v[p] * Transform::k.scale[p]);
        }
      }
    }
  }

  void untransform_weights(float* to) const {
    if constexpr (K > 0) {
      const float* const from = at_.weight_gradient;
      for (Index i = 0, pitch = s_.pitch; i < pitch; i += kLanes) {
        Vec w[K], v[P];
        PYLENET_UNROLL for (int p = 0; p < P; ++p) {
          v[p] = load(from + p * pitch + i) * Transform::k.scale[p];
        }
        Transform::combine(v, w);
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
    const int length = at_.source_length(), points = at_.points;
    for_each_input_strip(b, [&](Index start, int rows, float* to) PYLENET_LAMBDA {
      const float* const from = source_ + start;
      for (int i = 0; i < length; i += kLanes, to += b.vec_step) {
        const int n = left(length - i);
        if constexpr (K > 0) {
          Vec d[P], v[P];
          const float* row = from + i;
          PYLENET_UNROLL for (int y = 0; y < P; ++y, row = advance(row, length)) {
            d[y] = y < K || y < rows ? load(row, n) : Vec{};
          }
          Transform::mix(d, v);
          store_spaced(to, b.in_point, v);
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
        float* to = dsource + start + i;
        const auto add = [&](Vec gradient) PYLENET_LAMBDA {
          store(to, load(to, left(length - i)) + gradient, left(length - i));
          to = advance(to, length);
        };
        if constexpr (K > 0) {
          Vec d[P], v[P];
          load_spaced(from, b.in_point, v);
          Transform::unmix(v, d);
          PYLENET_UNROLL for (int y = 0; y < P; ++y) {
            if (y < K || y < rows) add(d[y]);
          }
        } else {
          for (int y = 0; y < points; ++y) add(load(from + y * b.in_point));
        }
      }
    });
  }

  // Turns one map's sums into its rows.
  PYLENET_INLINE void sums_to_rows(const Band b, const float* sums, Vec bias, float* z) const {
    const Index pitch = at_.z_pitch;
    for (int strip = 0; strip < b.strips; ++strip, z += kRows * pitch) {
      const float* from = sums + strip * b.strip_step;
      for (Index i = 0; i < pitch; i += kLanes, from += b.vec_step) {
        Vec y[kRows];
        if constexpr (K > 0) {
          Vec v[P];
          load_spaced(from, b.sum_point, v);
          Transform::combine(v, y);
        } else {
          y[0] = load(from);
        }
        PYLENET_UNROLL for (int r = 0; r < kRows; ++r) y[r] += bias;
        store_spaced(z + i, pitch, y);
      }
    }
  }

  // The transpose of sums_to_rows. Adds to the maps' biases' gradient, unless that is null.
  void rows_to_sums(const Band b, const Rows<float> z, float* sums, float* dbias) const {
    const int length = s_.mid.cols * kWidth, covered = Packed ? length : at_.source_cols;
    for (int map = 0; map < z.maps.size(); ++map, sums += b.sum_plane) {
      Vec total = {};
      clear_tail(sums, b.sum_plane, K ? P : 1, b.sum_point);
      for (int strip = 0; strip < b.strips; ++strip) {
        const int rows = b.rows - strip * kRows;
        const float* const from = z.data + map * z.plane + strip * kRows * z.pitch;
        float* to = sums + strip * b.strip_step;
        for (int i = 0; i < covered; i += kLanes, to += b.vec_step) {
          Vec y[kRows], column = {};
          const float* row = from + i;
          PYLENET_UNROLL for (int r = 0; r < kRows; ++r, row = advance(row, z.pitch)) {
            y[r] = r == 0 || r < rows ? load(row, left(length - i)) : Vec{};
            column = r ? column + y[r] : y[r];
          }
          total += column;
          if constexpr (K > 0) {
            Vec v[P];
            Transform::evaluate(y, v);
            store_spaced(to, b.sum_point, v);
          } else {
            store(to, y[0]);
          }
        }
      }
      if (dbias) dbias[z.maps.begin + map] += sum_lanes(total);
    }
  }

  const Pass& pass_;
  const Stage& s_;
  const ConvLayout at_;
  Activate activate_;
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

// In training, rounding decides which way a value near a kink, or near a tie, sends the gradient.
int forward_points(const Stage& s, bool training) {
  const bool kinks = s.activation == Activation::relu || s.activation == Activation::leaky_relu ||
                     s.pool == Pool::max;
  return winograd_points(s, !(training && kinks));
}

template <class F>
void with_convolution(const Pass& pass, int points, Purpose purpose, F f) {
  with_flag(pass.width > 1, [&](auto packed) {
    constexpr bool kPacked = decltype(packed)::value;
    if (!points) return f(Convolution<kPacked, 0, 0>(pass, purpose));
    with_size<3>(pass.stage.kernel.y / 2, [&](auto half) {
      constexpr int kHeight = 2 * decltype(half)::value + 1;
      points == 8 ? f(Convolution<kPacked, kHeight, 8>(pass, purpose))
                  : f(Convolution<kPacked, kHeight, 10>(pass, purpose));
    });
  });
}

void conv_forward(const Pass& pass, float* out) {
  const int points = needs_exact_zeros(pass) ? 0 : forward_points(pass.stage, pass.slopes);
  with_convolution(pass, points, pass.slopes ? Purpose::train : Purpose::predict,
                   [&](const auto& convolution) { convolution.forward(out); });
}

void conv_backward(const Pass& pass, const float* dout, float* din, const Traces& traces) {
  with_convolution(pass, winograd_points(pass.stage, true), Purpose::backward,
                   [&](const auto& convolution) { convolution.backward(dout, din, traces); });
}

Index conv_scratch(const Stage& s, int width, bool training) {
  const auto floats = [&](int points, Purpose purpose) {
    return ConvLayout(s, width, points, purpose, nullptr).floats;
  };
  if (!training) return floats(forward_points(s, false), Purpose::predict);
  return greater(
      floats(winograd_points(s, true), Purpose::backward),
      greater(floats(forward_points(s, true), Purpose::train), floats(0, Purpose::train)));
}

}  // namespace
}  // namespace pylenet::cpu
