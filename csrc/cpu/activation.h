// Activation and 2x2 pooling, applied to a few rows of a few maps while they are in the L1 cache.
//
// The forward pass saves the slope of each output with respect to each input, so the backward pass
// is one multiplication whatever the activation. Slopes that are only ever 0 or 1 take a bit each.
#pragma once

#include "cpu/kernels.h"
#include "cpu/vec.h"

namespace pylenet::cpu {
namespace {

enum class Saved { nothing, bits, floats };  // slopes are all 1, or 0 and 1, or anything

constexpr Saved saved_slopes(Activation a, Pool p) {
  if (a == Activation::none) return p == Pool::max ? Saved::bits : Saved::nothing;
  return a == Activation::relu ? Saved::bits : Saved::floats;
}

template <Saved S>
struct Slopes {
  float* data;

  PYLENET_INLINE void save(Index i, Vec slope) const {
    if constexpr (S == Saved::bits) reinterpret_cast<uint16_t*>(data)[i] = positive_bits(slope);
    if constexpr (S == Saved::floats) store(data + i * kLanes, slope);
  }

  PYLENET_INLINE Vec times(Index i, Vec gradient) const {
    if constexpr (S == Saved::bits) return keep(reinterpret_cast<uint16_t*>(data)[i], gradient);
    if constexpr (S == Saved::floats) return load(data + i * kLanes) * gradient;
    return gradient;
  }
};

// Some rows of some maps, before activation. With pooling, the first row is even.
template <class T>
struct Rows {
  T* data;
  Index pitch, plane;
  Run maps, rows;
};

// The rows of the stage's output that some Rows become.
template <bool Packed, bool Pooled>
struct OutputRows {
  static constexpr int kSide = Pooled ? 2 : 1;  // inputs for each output, each way
  static constexpr int kWidth = Packed ? kLanes : 1;
  int length, count;  // floats in a row, and rows in each map
  Index first, map_rows;

  template <class T>
  PYLENET_INLINE OutputRows(const Stage& s, const Rows<T>& z)
      : length(s.out.cols * kWidth),
        count(z.rows.size() / kSide),
        first(Index(z.maps.begin) * s.out.rows + z.rows.begin / kSide),
        map_rows(s.out.rows) {}

  // Where a row, and its slopes, begin.
  PYLENET_INLINE Index start(int map, int row) const {
    return (first + map * map_rows + row) * length;
  }
  PYLENET_INLINE Index slope(int map, int row) const {
    return (first + map * map_rows + row) * ceil_div(length, kLanes) * kSide * kSide;
  }

  // Floats left in a row, as far as a vector access has to know.
  PYLENET_INLINE int left(int i) const { return Packed ? kLanes : length - i; }
  PYLENET_INLINE int left_of_input(int i, int half) const {
    return Packed ? kLanes : 2 * (length - i) - half * kLanes;
  }
};

Index slope_floats(const Stage& s, int width) {
  const Index vectors = Index(s.out.maps) * s.out.rows * ceil_div(s.out.cols * width, kLanes) *
                        (s.pool == Pool::none ? 1 : 4);
  const Saved saved = saved_slopes(s.activation, s.pool);
  return saved == Saved::floats ? vectors * kLanes : saved == Saved::bits ? vectors / 2 + 1 : 0;
}

template <bool Packed, Activation A, Pool P, bool Training>
void activate_rows(const Pass& pass, const Rows<const float>& window, float* maps) {
  const Rows<const float> z = window;  // a copy that no store can alias
  const OutputRows<Packed, P != Pool::none> rows(pass.stage, z);
  const Slopes<Training ? saved_slopes(A, P) : Saved::nothing> slopes{pass.slopes};
  const Curve curve = pass.stage.curve;
  constexpr bool kSigns = A == Activation::relu && P != Pool::max;  // are the slopes' bits
  for (int map = 0; map < z.maps.size(); ++map) {
    for (int row = 0; row < rows.count; ++row) {
      const float* const in = z.data + map * z.plane + row * rows.kSide * z.pitch;
      float* const out = maps + rows.start(map, row);
      Index slope = rows.slope(map, row);
      for (int i = 0; i < rows.length; i += kLanes) {
        if constexpr (P == Pool::none) {
          const Vec x = load(in + i, rows.left(i));
          const Activated<Vec> a = activate<A>(x, curve);
          store(out + i, a.value, rows.left(i));
          slopes.save(slope++, kSigns ? x : a.slope);
        } else {
          Vec block[4];
          PYLENET_UNROLL for (int q = 0; q < 4; ++q) {
            block[q] =
                load(in + q / 2 * z.pitch + 2 * i + q % 2 * kLanes, rows.left_of_input(i, q % 2));
          }
          if constexpr (!Packed) unzip(block[0], block[1]), unzip(block[2], block[3]);
          const Vec x[4] = {block[0], block[1], block[2], block[3]};
          store(out + i, activate_and_pool<A, P>(block, curve), rows.left(i));
          PYLENET_UNROLL for (int q = 0; q < 4; ++q) slopes.save(slope++, kSigns ? x[q] : block[q]);
        }
      }
    }
  }
}

template <bool Packed, bool Pooled, Saved S>
void deactivate_rows(const Pass& pass, const float* maps, const Rows<float>& window) {
  const Stage& s = pass.stage;
  const Rows<float> dz = window;
  const OutputRows<Packed, Pooled> rows(s, dz);
  const Slopes<S> slopes{pass.slopes};
  const int cols = s.mid.cols;
  const float share = s.pool != Pool::average ? 1.0f : pass.squared ? 0.0625f : 0.25f;
  for (int map = 0; map < dz.maps.size(); ++map) {
    float* out = dz.data + map * dz.plane;
    for (int row = 0; row < rows.count; ++row, out += rows.kSide * dz.pitch) {
      const float* const dout = maps + rows.start(map, row);
      Index slope = rows.slope(map, row);
      for (int i = 0; i < rows.length; i += kLanes) {
        const Vec gradient = load(dout + i, rows.left(i));
        if constexpr (Pooled) {
          Vec block[4];
          PYLENET_UNROLL for (int q = 0; q < 4; ++q) {
            block[q] = slopes.times(slope++, share * gradient);
          }
          if constexpr (!Packed) zip(block[0], block[1]), zip(block[2], block[3]);
          PYLENET_UNROLL for (int q = 0; q < 4; ++q) {
            store(out + q / 2 * dz.pitch + 2 * i + q % 2 * kLanes, block[q],
                  rows.left_of_input(i, q % 2));
          }
        } else {
          store(out + i, slopes.times(slope++, gradient), rows.left(i));
        }
      }
      // Pooling ignores an odd last column or row.
      if (Pooled && cols % 2) {
        for (int y = 0; y < 2; ++y) store(out + y * dz.pitch + 2 * rows.length, Vec{}, rows.kWidth);
      }
    }
    if (Pooled && dz.rows.size() % 2) clear(out, cols * rows.kWidth);
  }
}

using Activate = void (*)(const Pass&, const Rows<const float>&, float* out);
using Deactivate = void (*)(const Pass&, const float* dout, const Rows<float>&);

Activate choose_activate(const Pass& pass) {
  Activate chosen = nullptr;
  with_activation(pass.stage.activation, [&](auto A) {
    with_size<3>(int(pass.stage.pool) + 1, [&](auto P) {
      with_flag(pass.width > 1, [&](auto Packed) {
        with_flag(pass.slopes != nullptr, [&](auto Training) {
          chosen = activate_rows<decltype(Packed)::value, decltype(A)::value,
                                 Pool(decltype(P)::value - 1), Training>;
        });
      });
    });
  });
  return chosen;
}

Deactivate choose_deactivate(const Pass& pass) {
  Deactivate chosen = nullptr;
  with_flag(pass.width > 1, [&](auto Packed) {
    with_flag(pass.stage.pool != Pool::none, [&](auto Pooled) {
      with_size<3>(int(saved_slopes(pass.stage.activation, pass.stage.pool)) + 1, [&](auto S) {
        chosen = deactivate_rows<decltype(Packed)::value, decltype(Pooled)::value, Saved(S - 1)>;
      });
    });
  });
  return chosen;
}

template <class T>
Rows<T> whole_maps(const Pass& pass, T* z) {
  const Shape mid = pass.stage.mid;
  const Index pitch = Index(mid.cols) * pass.width;
  return {z, pitch, mid.rows * pitch, {0, mid.maps}, {0, mid.rows}};
}

void activate_maps(const Pass& pass, const float* z, float* out) {
  choose_activate(pass)(pass, whole_maps(pass, z), out);
}

void deactivate_maps(const Pass& pass, const float* dout, float* dz) {
  choose_deactivate(pass)(pass, dout, whole_maps(pass, dz));
}

}  // namespace
}  // namespace pylenet::cpu
