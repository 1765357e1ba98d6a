// The Euclidean RBF output: minus the squared distance to each fixed centre. Differences are taken
// first, since expanding the square would cancel near a centre.
#pragma once

#include "cpu/kernels.h"
#include "cpu/vec.h"

namespace pylenet::cpu {
namespace {

constexpr int kRbfTile = kRegisters == 32 ? 8 : 6;  // sums in registers

// The part of a centre that faces the input's vector v. A centre's row is padded with zeros.
template <bool Packed>
PYLENET_INLINE Vec facing(const float* centre, int v) {
  return Packed ? splat<Vec>(centre[v]) : load(centre + v * kLanes);
}

// A tile is several centres, and past the last it repeats that one.
template <bool Packed>
void rbf_forward(const Pass& pass, float* out) {
  const View centres = weights_of(pass.stage, pass.params);
  const int floats = centres.cols * pass.width;
  for_each_run(centres.rows, kRbfTile, [&](Run tile) PYLENET_LAMBDA {
    Vec sum[kRbfTile] = {};
    for (int v = 0; v < ceil_div(floats, kLanes); ++v) {
      const Vec x = load(pass.in + v * kLanes, Packed ? kLanes : floats - v * kLanes);
      PYLENET_UNROLL for (int j = 0; j < kRbfTile; ++j) {
        const Vec difference =
            x - facing<Packed>(centres.row(lesser(tile.begin + j, tile.end - 1)), v);
        sum[j] -= difference * difference;
      }
    }
    PYLENET_UNROLL for (int j = 0; j < kRbfTile; ++j) {
      const Index centre = tile.begin + j;
      if (centre >= tile.end) break;
      Packed ? store(out + centre * kLanes, sum[j]) : void(out[centre] = sum_lanes(sum[j]));
    }
  });
}

// A tile is several of the input's vectors, and past the last it repeats that one.
template <bool Packed>
void rbf_backward(const Pass& pass, const float* dout, float* din) {
  const View centres = weights_of(pass.stage, pass.params);
  const int floats = centres.cols * pass.width;
  for_each_run(ceil_div(floats, kLanes), kRbfTile, [&](Run tile) PYLENET_LAMBDA {
    Vec x[kRbfTile], sum[kRbfTile] = {};
    int v[kRbfTile];
    PYLENET_UNROLL for (int j = 0; j < kRbfTile; ++j) {
      v[j] = lesser(tile.begin + j, tile.end - 1);
      x[j] = load(pass.in + v[j] * kLanes, floats - v[j] * kLanes);
    }
    for (Index centre = 0; centre < centres.rows; ++centre) {
      const Vec gradient = Packed ? load(dout + centre * kLanes) : splat<Vec>(dout[centre]);
      PYLENET_UNROLL for (int j = 0; j < kRbfTile; ++j) {
        sum[j] += gradient * (x[j] - facing<Packed>(centres.row(centre), v[j]));
      }
    }
    PYLENET_UNROLL for (int j = 0; j < kRbfTile; ++j) {
      store(din + v[j] * kLanes, -2.0f * sum[j], floats - v[j] * kLanes);
    }
  });
}

}  // namespace
}  // namespace pylenet::cpu
