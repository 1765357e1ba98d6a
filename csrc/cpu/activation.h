// Activation and 2x2 pooling, applied to a few rows of one map while they are in the L1 cache.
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

// Rows [first, first + count) of one map before activation. With pooling, `first` is even.
template <class T>
struct Rows {
  T* data;
  Index pitch;
  int map, first, count;
};

// The rows of the stage's output that some Rows become.
template <bool Packed, bool Pooled>
struct OutputRows {
  static constexpr int kSide = Pooled ? 2 : 1;  // inputs for each output, each way
  int length, count;                            // floats in a row, and rows
  Index start, slope;                           // where the first row and its slopes begin

  template <class T>
  PYLENET_INLINE OutputRows(const Stage& s, const Rows<T>& z) {
    const Index row = Index(z.map) * s.out.rows + z.first / kSide;
    length = s.out.cols * (Packed ? kLanes : 1);
    count = z.count / kSide;
    start = row * length;
    slope = row * ceil_div(length, kLanes) * kSide * kSide;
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
void activate_rows(const Pass& pass, const Rows<const float>& z, float* out) {
  const OutputRows<Packed, P != Pool::none> rows(pass.stage, z);
  const Slopes<Training ? saved_slopes(A, P) : Saved::nothing> slopes{pass.slopes};
  const Curve curve = pass.stage.curve;
  const Index pitch = z.pitch;
  const float* in = z.data;
  Index slope = rows.slope;
  out += rows.start;
  for (int row = 0; row < rows.count; ++row, in += rows.kSide * pitch, out += rows.length) {
    for (int i = 0; i < rows.length; i += kLanes) {
      if constexpr (P == Pool::none) {
        const Activated<Vec> a = activate<A>(load(in + i, rows.left(i)), curve);
        store(out + i, a.value, rows.left(i));
        slopes.save(slope++, a.slope);
      } else {
        Vec block[4];
        PYLENET_UNROLL for (int q = 0; q < 4; ++q) {
          block[q] =
              load(in + q / 2 * pitch + 2 * i + q % 2 * kLanes, rows.left_of_input(i, q % 2));
        }
        if constexpr (!Packed) unzip(block[0], block[1]), unzip(block[2], block[3]);
        store(out + i, activate_and_pool<A, P>(block, curve), rows.left(i));
        PYLENET_UNROLL for (int q = 0; q < 4; ++q) slopes.save(slope++, block[q]);
      }
    }
  }
}

template <bool Packed, bool Pooled, Saved S>
void deactivate_rows(const Pass& pass, const float* dout, const Rows<float>& dz) {
  const Stage& s = pass.stage;
  const OutputRows<Packed, Pooled> rows(s, dz);
  const Slopes<S> slopes{pass.slopes};
  const float share = s.pool != Pool::average ? 1.0f : pass.squared ? 0.0625f : 0.25f;
  const int width = Packed ? kLanes : 1;
  const bool odd_column = s.mid.cols % 2;
  const Index pitch = dz.pitch;
  float* out = dz.data;
  Index slope = rows.slope;
  dout += rows.start;
  for (int row = 0; row < rows.count; ++row, out += rows.kSide * pitch, dout += rows.length) {
    for (int i = 0; i < rows.length; i += kLanes) {
      const Vec gradient = load(dout + i, rows.left(i));
      if constexpr (Pooled) {
        Vec block[4];
        PYLENET_UNROLL for (int q = 0; q < 4; ++q) {
          block[q] = slopes.times(slope++, share * gradient);
        }
        if constexpr (!Packed) zip(block[0], block[1]), zip(block[2], block[3]);
        PYLENET_UNROLL for (int q = 0; q < 4; ++q) {
          store(out + q / 2 * pitch + 2 * i + q % 2 * kLanes, block[q],
                rows.left_of_input(i, q % 2));
        }
      } else {
        store(out + i, slopes.times(slope++, gradient), rows.left(i));
      }
    }
    // Pooling ignores an odd last column or row.
    if (Pooled && odd_column) {
      for (int y = 0; y < 2; ++y) store(out + y * pitch + 2 * rows.length, Vec{}, width);
    }
  }
  if (Pooled && dz.count % 2) clear(out, s.mid.cols * width);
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

// Activates and pools whole maps.
void activate_maps(const Pass& pass, const float* z, float* out) {
  const Shape mid = pass.stage.mid;
  const Index pitch = Index(mid.cols) * pass.width;
  const Activate run = choose_activate(pass);
  for (int map = 0; map < mid.maps; ++map) {
    run(pass, {z + map * mid.rows * pitch, pitch, map, 0, mid.rows}, out);
  }
}

void deactivate_maps(const Pass& pass, const float* dout, float* dz) {
  const Shape mid = pass.stage.mid;
  const Index pitch = Index(mid.cols) * pass.width;
  const Deactivate run = choose_deactivate(pass);
  for (int map = 0; map < mid.maps; ++map) {
    run(pass, dout, {dz + map * mid.rows * pitch, pitch, map, 0, mid.rows});
  }
}

}  // namespace
}  // namespace pylenet::cpu
