// Activation and 2x2 pooling, applied to a few rows of a few maps while they are in the L1 cache.
#pragma once

#include "cpu/slopes.h"

namespace pylenet::cpu {
namespace {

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

  // Where a row begins, in floats and in vectors.
  PYLENET_INLINE Index start(int map, int row) const {
    return (first + map * map_rows + row) * length;
  }
  PYLENET_INLINE Index vector(int map, int row) const {
    return (first + map * map_rows + row) * ceil_div(length, kLanes);
  }

  // Calls f(offset, floats) for each vector of a row. The last has its own copy of f, whose masks
  // are then the same from row to row.
  template <class F>
  PYLENET_INLINE void for_each_vector(F f) const {
    const int tail = Packed ? 0 : length & (kLanes - 1), whole = length - tail;
    for (int i = 0; i < whole; i += kLanes) f(i, kLanes);
    if (tail) f(whole, tail);
  }
};

template <bool Packed, Activation A, Pool P, bool Training>
void activate_rows(const Pass& pass, const Rows<const float>& window, float* maps) {
  constexpr int kInputs = P == Pool::none ? 1 : 4;
  const Rows<const float> z = window;  // a copy that no store can alias
  const OutputRows<Packed, P != Pool::none> rows(pass.stage, z);
  const Slopes<Training ? saved_slopes(A, P) : Saved::nothing, kInputs> saved(pass);
  const Curve curve = pass.stage.curve;
  for (int map = 0; map < z.maps.size(); ++map) {
    const float* in = z.data + map * z.plane;
    float* out = maps + rows.start(map, 0);
    Index vector = rows.vector(map, 0);
    for (int row = 0; row < rows.count; ++row, in += rows.kSide * z.pitch, out += rows.length) {
      rows.for_each_vector([&](int i, int n) PYLENET_LAMBDA {
        Vec x[kInputs], slopes[kInputs];
        PYLENET_UNROLL for (int q = 0; q < kInputs; ++q) {
          x[q] = load(in + q / 2 * z.pitch + rows.kSide * i + q % 2 * kLanes,
                      rows.kSide * n - q % 2 * kLanes);
        }
        if constexpr (P == Pool::none) {
          const Activated<Vec> a = activate<A>(x[0], curve);
          store(out + i, a.value, n), slopes[0] = a.slope;
        } else {
          if constexpr (!Packed) unzip(x[0], x[1]), unzip(x[2], x[3]);
          PYLENET_UNROLL for (int q = 0; q < 4; ++q) slopes[q] = x[q];
          const Vec pooled = activate_and_pool<A, P>(slopes, curve);
          store(out + i, Packed ? pooled : ordered(pooled), n);
        }
        saved.save(vector++, slopes, P == Pool::max ? slopes : x);
      });
    }
  }
}

template <bool Packed, bool Pooled, Saved S>
void deactivate_rows(const Pass& pass, const float* maps, const Rows<float>& window) {
  constexpr int kInputs = Pooled ? 4 : 1;
  const Stage& s = pass.stage;
  const Rows<float> dz = window;
  const OutputRows<Packed, Pooled> rows(s, dz);
  const Slopes<S, kInputs> saved(pass);
  const int cols = s.mid.cols;
  const float share = s.pool != Pool::average ? 1.0f : pass.squared ? 0.0625f : 0.25f;
  for (int map = 0; map < dz.maps.size(); ++map) {
    const float* dout = maps + rows.start(map, 0);
    float* out = dz.data + map * dz.plane;
    Index vector = rows.vector(map, 0);
    for (int row = 0; row < rows.count; ++row, dout += rows.length, out += rows.kSide * dz.pitch) {
      rows.for_each_vector([&](int i, int n) PYLENET_LAMBDA {
        Vec block[kInputs];
        const Vec gradient = Pooled ? share * load(dout + i, n) : load(dout + i, n);
        saved.spread(vector++, Pooled && !Packed ? as_unzipped(gradient) : gradient, block);
        if constexpr (Pooled && !Packed) zip(block[0], block[1]), zip(block[2], block[3]);
        PYLENET_UNROLL for (int q = 0; q < kInputs; ++q) {
          store(out + q / 2 * dz.pitch + rows.kSide * i + q % 2 * kLanes, block[q],
                rows.kSide * n - q % 2 * kLanes);
        }
      });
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

Activate choose_activate(const Pass& pass, bool packed) {
  Activate chosen = nullptr;
  with_activation(pass.stage.activation, [&](auto A) {
    with_size<3>(int(pass.stage.pool) + 1, [&](auto P) {
      with_flag(packed, [&](auto Packed) {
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
      with_size<5>(int(saved_slopes(pass.stage.activation, pass.stage.pool)) + 1, [&](auto S) {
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
  choose_activate(pass, pass.width > 1)(pass, whole_maps(pass, z), out);
}

void deactivate_maps(const Pass& pass, const float* dout, float* dz) {
  choose_deactivate(pass)(pass, dout, whole_maps(pass, dz));
}

}  // namespace
}  // namespace pylenet::cpu
