// Where each pixel of a prepared, distorted image comes from. T is float or a vector of columns.
//
// A pixel of the target is first moved by the distortion, then mapped back through the padding, the
// resizing and the cropping, and read bilinearly. Beyond the image is background, which is zero.
#pragma once

#include "common/formulas.h"
#include "common/random.h"

namespace pylenet {

// One image's draw from a Distortion.
struct Motion {
  float xx, xy, x0, yx, yy, y0;  // the affine part
  float reach, density;          // the elastic part: a knot's largest pull, and knots to a pixel
  uint64_t key;
};

// `place` is the image's place in its batch.
PYLENET_INLINE Motion draw_motion(const Warp& w, Noise noise, int place) {
  const Distortion& d = w.distortion;
  const uint64_t key = mix(stream_key(noise.seed, noise.step, kDistortStream) + uint64_t(place));
  const auto draw = [&](uint32_t i, float most) {
    return (float(random_bits(key, 0x80000000u + i)) * 0x1p-23f - 1.0f) * most;
  };
  const float scale = 1 + draw(0, d.scale), squeeze = 1 + draw(1, d.squeeze);
  const float wide = scale * squeeze, tall = scale / squeeze, shear = draw(2, d.shear);
  const float angle = draw(3, d.rotation * 0.017453293f), c = cosf(angle), s = sinf(angle);
  const float cx = float(w.target().cols - 1) / 2, cy = float(w.target().rows - 1) / 2;
  Motion m;
  m.xx = c * wide, m.xy = (c * shear - s) * tall;
  m.yx = s * wide, m.yy = (s * shear + c) * tall;
  m.x0 = cx - m.xx * cx - m.xy * cy + draw(4, d.shift);
  m.y0 = cy - m.yx * cx - m.yy * cy + draw(5, d.shift);
  // A cubic B-spline through uniform knots stands in for noise blurred by a Gaussian. Its deviation
  // is its spacing / sqrt(3), and its root mean square is 151 / 315 of the knots'.
  m.reach = d.elastic * 1.7320508f * (315.0f / 151), m.density = 1 / (1.7320508f * d.smoothness);
  m.key = key;
  return m;
}

template <class T>
PYLENET_INLINE void spline_weights(T f, T (&w)[4]) {
  const T g = 1.0f - f;
  w[0] = g * g * g * (1.0f / 6), w[1] = (0.5f * f - 1.0f) * f * f + 2.0f / 3;
  w[3] = f * f * f * (1.0f / 6), w[2] = (0.5f * g - 1.0f) * g * g + 2.0f / 3;
}

// A bilinear read: the upper left pixel's place in a map, how far right and down of it, and how
// much of the result is image and not background.
template <class T>
struct Sample {
  typename Math<T>::Word corner;
  T right, down, share;

  PYLENET_INLINE T blend(T a, T b, T c, T d) const {
    const T top = a + right * (b - a), bottom = c + right * (d - c);
    return (top + down * (bottom - top)) * share;
  }
};

// Calls emit(y, sample) for rows [begin, end) of the target's column x.
template <class T, class F>
PYLENET_INLINE void warp_column(const Warp& w, const Motion& m, T x, int begin, int end, F emit) {
  using M = Math<T>;
  using Word = typename M::Word;
  const Word first_knot = M::whole(x * m.density);
  T across[4], pull_x[4] = {}, pull_y[4] = {};  // four rows of knots, each blended for this column
  spline_weights(x * m.density - M::real(first_knot), across);
  int next_knots = int(float(begin) * m.density);

  const float ratio_x = float(w.source.cols - 2 * w.crop) / float(w.resized.x);
  const float ratio_y = float(w.source.rows - 2 * w.crop) / float(w.resized.y);
  const auto to_source = [&](T at, int resized, int size, float ratio, T& share) {
    const T inside = clamp(at, 0.0f, float(resized - 1)),
            beyond = greater(at - inside, inside - at);
    share *= greater(T{}, 1.0f - beyond);
    return clamp(inside * ratio + (0.5f * ratio - 0.5f + float(w.crop)), float(w.crop),
                 float(size - 1 - w.crop));
  };

  for (int y = begin; y < end; ++y) {
    T u = m.xx * x + (m.xy * float(y) + m.x0 - float(w.pad));
    T v = m.yx * x + (m.yy * float(y) + m.y0 - float(w.pad));
    if (m.reach > 0) {
      const int row = int(float(y) * m.density);
      for (; next_knots < row + 4; ++next_knots) {
        for (int i = 0; i < 3; ++i) pull_x[i] = pull_x[i + 1], pull_y[i] = pull_y[i + 1];
        pull_x[3] = pull_y[3] = splat<T>(-m.reach);
        for (int i = 0; i < 4; ++i) {
          const Word bits = random_bits(m.key, first_knot + (uint32_t(next_knots) * 65536u + i));
          const T weight = across[i] * (m.reach * (2.0f / 4095));
          pull_x[3] += weight * M::real(bits & 4095u), pull_y[3] += weight * M::real(bits >> 12);
        }
      }
      float down[4];
      spline_weights(float(y) * m.density - float(row), down);
      for (int i = 0; i < 4; ++i) u += down[i] * pull_x[i], v += down[i] * pull_y[i];
    }
    T share = splat<T>(1.0f);
    u = to_source(u, w.resized.x, w.source.cols, ratio_x, share);
    v = to_source(v, w.resized.y, w.source.rows, ratio_y, share);
    const Word left = M::whole(u), top = M::whole(v);
    emit(y, Sample<T>{top * uint32_t(w.source.cols) + left, u - M::real(left), v - M::real(top),
                      share});
  }
}

}  // namespace pylenet
