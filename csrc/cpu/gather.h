// Moves images between the user's rows and a group's layout, and finds the range of their values.
#pragma once

#include "cpu/kernels.h"
#include "cpu/vec.h"

namespace pylenet::cpu {
namespace {

template <class Pixel>
void gather_pixels(const Images& images, int size, Index pitch, const int* indices, int count,
                   int width, float* group) {
  const float scale = images.scale, offset = images.offset;
  const Pixel* rows[kLanes];
  for (int i = 0; i < count; ++i) {
    rows[i] = static_cast<const Pixel*>(images.pixels) + indices[i] * pitch;
  }
  for (int i = 0; i < size; i += kLanes) {
    const int n = size - i;
    if (width == 1) {
      store(group + i, load(rows[0] + i, n) * scale + offset, n);
      continue;
    }
    Vec block[kLanes];
    PYLENET_UNROLL for (int j = 0; j < kLanes; ++j) {
      block[j] = j < count ? load(rows[j] + i, n) * scale + offset : Vec{};
    }
    transpose(block);
    PYLENET_UNROLL for (int j = 0; j < kLanes; ++j) {
      if (j < n) store(group + Index(i + j) * kLanes, block[j]);
    }
  }
}

void gather(const Images& images, int size, Index pitch, const int* indices, int count, int width,
            float* group) {
  (images.bytes ? gather_pixels<uint8_t> : gather_pixels<float>)(images, size, pitch, indices,
                                                                 count, width, group);
}

// Fills each row up to `pitch` with zeros.
void scatter(const float* group, int size, int count, int width, float* rows, Index pitch) {
  for (int i = 0; i < pitch; i += kLanes) {
    const int n = size - i, room = int(pitch - i);
    if (width == 1) {
      store(rows + i, load(group + i, n), room);
      continue;
    }
    Vec block[kLanes];
    PYLENET_UNROLL for (int j = 0; j < kLanes; ++j) {
      block[j] = j < n ? load(group + Index(i + j) * kLanes) : Vec{};
    }
    transpose(block);
    PYLENET_UNROLL for (int j = 0; j < kLanes; ++j) {
      if (j < count) store(rows + j * pitch + i, block[j], room);
    }
  }
}

void transpose(View from, Block to) {
  for (int row = 0; row < from.rows; row += kLanes) {
    for (int col = 0; col < from.cols; col += kLanes) {
      Vec block[kLanes];
      PYLENET_UNROLL for (int j = 0; j < kLanes; ++j) {
        block[j] = row + j < from.rows ? load(from.row(row + j) + col, from.cols - col) : Vec{};
      }
      transpose(block);
      PYLENET_UNROLL for (int j = 0; j < kLanes; ++j) {
        if (col + j < to.rows) store(to.row(col + j) + row, block[j], to.cols - row);
      }
    }
  }
}

Extent extent(const Images& images, Index begin, Index end) {
  if (images.bytes) {
    const uint8_t* const p = static_cast<const uint8_t*>(images.pixels);
    uint8_t low = 255, high = 0;
    for (Index i = begin; i < end; ++i) low = lesser(low, p[i]), high = greater(high, p[i]);
    return {float(low), float(high)};
  }
  const float* const p = static_cast<const float*>(images.pixels);
  const Vec any = splat<Vec>(p[begin]);
  Vec low = any, high = any, poison = {};  // x - x is NaN unless x is finite
  for (Index i = begin; i < end; i += kLanes) {
    const int n = int(lesser<Index>(end - i, kLanes));
    const Vec x = n == kLanes ? load(p + i) : lane_numbers() < n ? load(p + i, n) : any;
    low = lesser(low, x), high = greater(high, x), poison += x - x;
  }
  Extent all = {low[0], high[0]};
  for (int i = 1; i < kLanes; ++i) all = {lesser(all.low, low[i]), greater(all.high, high[i])};
  return {all.low + sum_lanes(poison), all.high + sum_lanes(poison)};
}

}  // namespace
}  // namespace pylenet::cpu
