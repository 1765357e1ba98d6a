// Takes a convolution's weights, inputs and outputs to and from a band's points (conv_layout.h).
// Each transform holds one vector of every point in registers.
#pragma once

#include "cpu/activation.h"
#include "cpu/conv_layout.h"
#include "cpu/winograd.h"

namespace pylenet::cpu {
namespace {

// K is the height of a Winograd kernel and P its points. Both are 0 for a direct one, whose
// transforms only copy.
template <bool Packed, int K, int P>
class Strips {
 public:
  explicit Strips(const ConvLayout& at) : s_(at.s), at_(at) {}

  void transform_weights(const float* from) const {
    if constexpr (K > 0) {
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

  // The weight gradient reads past a single image's strips, where there must then be zeros.
  void clear_input_tails(const Band& b) const {
    for (int plane = 0; plane < at_.planes; ++plane) {
      clear_tail(at_.inputs + plane * b.in_plane, b.in_plane, at_.points, b.in_point);
    }
  }

  void transform_inputs(const Band b, const float* source) const {
    const int length = at_.source_length(), points = at_.points;
    for_each_input_strip(b, [&](Index start, int rows, float* to) PYLENET_LAMBDA {
      const float* const from = source + start;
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

 private:
  using Transform = Winograd<P>;
  static constexpr int kRows = P + 1 - K;  // in a strip
  static constexpr int kWidth = Packed ? kLanes : 1;

  static PYLENET_INLINE int left(int floats) { return Packed ? kLanes : floats; }

  // A single image's strips are stored as whole vectors, each running over into the next.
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

  const Stage& s_;
  const ConvLayout& at_;
};

}  // namespace
}  // namespace pylenet::cpu
