// Convolution, fused with its activation and pooling, one band at a time (see conv_layout.h).
// Kernels 3, 5 or 7 rows high use Winograd down the columns; all others are direct.
#pragma once

#include "cpu/activation.h"
#include "cpu/conv_padding.h"
#include "cpu/conv_strips.h"
#include "cpu/gather.h"
#include "cpu/tiles.h"

namespace pylenet::cpu {
namespace {

// K and P are as for Strips.
template <bool Packed, int K, int P>
class Convolution {
 public:
  Convolution(const Pass& pass, Purpose purpose)
      : pass_(pass), s_(pass.stage), at_(s_, pass.width, P, purpose, pass.scratch) {
    activate_ = choose_activate(pass, Packed || at_.across);
    if (at_.padded) Padding<Packed>(at_).pad(pass.in, pass.squared ? s_.fill * s_.fill : s_.fill);
    source_ = at_.padded ? at_.source : pass.in;
    weights_ = K ? at_.weights : pass.params + s_.weights;
  }

  Convolution(const Convolution&) = delete;

  void forward(float* out) const {
    strips_.transform_weights(pass_.params + s_.weights);
    at_.for_each_band([&](const Band& b) {
      strips_.transform_inputs(b, source_);
      for_each_run(s_.mid.maps, at_.maps_at_once, [&](Run maps) {
        if (Packed || !at_.across) return finish(b, maps, out);
        finish_across(b, maps, out);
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
    if (din)
      strips_.transform_weights(pass_.params + s_.weights), clear(dsource, at_.source_floats());
    at_.for_each_band([&](const Band& b) {
      for_each_run(s_.mid.maps, at_.z_maps, [&](Run maps) {
        const Rows<float> dz = rows(b, maps);
        deactivate(pass_, dout, dz);
        strips_.rows_to_sums(b, dz, at_.sums + maps.begin * b.sum_plane,
                             s_.unit_biases ? nullptr : dbias);
        if (s_.unit_biases) add_unit_gradients(dz, dbias);
      });
      strips_.clear_input_tails(b);
      strips_.transform_inputs(b, source_);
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
      if (din) strips_.untransform_inputs(b, dsource);
    });
    strips_.untransform_weights(traces.partial);
    if (din && at_.padded) Padding<Packed>(at_).crop(dsource, din);
  }

 private:
  static constexpr int kWidth = Packed ? kLanes : 1;

  Rows<float> rows(const Band& b, Run maps) const {
    return {at_.z, at_.z_pitch, at_.z_plane, maps, {b.row, b.row + b.rows}};
  }

  // Multiplies, transforms back, activates and pools some maps of a band.
  void finish(const Band& b, Run maps, float* out) const {
    product_of_taps({weights_ + maps.begin, s_.mid.maps, at_.inputs, 0, at_.sums, b.sum_plane,
                     maps.size(), b.cols, at_.tap_count, false, at_.taps, pass_.lookahead,
                     at_.points, s_.pitch, b.in_point, b.sum_point});
    for_each_run(maps.size(), at_.z_maps, [&](Run few) {
      const Rows<float> z = rows(b, {maps.begin + few.begin, maps.begin + few.end});
      for (int i = 0; i < few.size(); ++i) {
        const float bias = s_.unit_biases ? 0.0f : pass_.params[s_.biases + z.maps.begin + i];
        strips_.sums_to_rows(b, at_.sums + (few.begin + i) * b.sum_plane, splat<Vec>(bias),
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
      strips_.sums_to_rows(b, at_.sums + lanes.begin, load(pass_.params + s_.biases + first),
                           at_.z);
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

  const Pass& pass_;
  const Stage& s_;
  const ConvLayout at_;
  const Strips<Packed, K, P> strips_{at_};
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
