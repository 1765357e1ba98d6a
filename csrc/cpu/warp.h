// Crops, resizes, pads and distorts one image, a vector of columns at a time.
#pragma once

#include "common/warp.h"
#include "cpu/vec.h"

namespace pylenet::cpu {
namespace {

// Cropping and padding alone move whole rows.
template <class Pixel>
void move_rows(const Warp& w, const Pixel* image, float* out) {
  const Shape to = w.target();
  clear(out, to.size());
  for (int map = 0; map < to.maps; ++map) {
    const Pixel* from = image + (map * w.source.rows + w.crop) * w.source.cols + w.crop;
    float* row = out + (map * to.rows + w.pad) * to.cols + w.pad;
    for (int y = 0; y < w.resized.y; ++y, from += w.source.cols, row += to.cols) {
      for (int x = 0, n = w.resized.x; x < n; x += kLanes)
        store(row + x, load(from + x, n - x), n - x);
    }
  }
}

// `quads` has room for the source image and a vector more.
void warp_image(const Images& images, int index, Noise noise, int place, float* quads, float* out) {
  const Warp w = images.warp;
  const Shape from = w.source, to = w.target();
  const int size = from.size(), from_plane = from.rows * from.cols, to_plane = to.rows * to.cols;
  const uint8_t* const bytes = static_cast<const uint8_t*>(images.pixels) + Index(index) * size;
  const float* const floats = static_cast<const float*>(images.pixels) + Index(index) * size;
  const bool resizes =
      w.resized.y != from.rows - 2 * w.crop || w.resized.x != from.cols - 2 * w.crop;
  if (!resizes && !w.distorts())
    return images.bytes ? move_rows(w, bytes, out) : move_rows(w, floats, out);

  const Motion motion = draw_motion(w, noise, place);
  const auto run = [&](auto read) PYLENET_LAMBDA {
    for (int x = 0; x < to.cols; x += kLanes) {
      const Vec columns = __builtin_convertvector(lane_numbers() + x, Vec);
      warp_column(w, motion, columns, 0, to.rows, [&](int y, const Sample<Vec>& s) PYLENET_LAMBDA {
        for (int map = 0; map < to.maps; ++map) {
          store(out + map * to_plane + y * to.cols + x, read(map * from_plane, s), to.cols - x);
        }
      });
    }
  };

  if (images.bytes) {
    // Gathers are slow, so each pixel is first packed into one word with its three neighbours.
    const auto at = [&](int i) PYLENET_LAMBDA { return Words(widen(bytes + i, size - i)); };
    for (int i = 0; i < size; i += kLanes) {
      store(quads + i,
            Vec(at(i) | at(i + 1) << 8 | at(i + from.cols) << 16 | at(i + from.cols + 1) << 24));
    }
    run([&](int start, const Sample<Vec>& s) PYLENET_LAMBDA {
      const Words quad = Words(gather_lanes(quads + start, s.corner));
      const auto byte = [&](int shift)
                            PYLENET_LAMBDA { return Math<Vec>::real(quad >> shift & 255); };
      return s.blend(byte(0), byte(8), byte(16), byte(24));
    });
  } else {
    run([&](int start, const Sample<Vec>& s) PYLENET_LAMBDA {
      const Words right = Words(s.right > 0.0f) & 1,
                  down = Words(s.down > 0.0f) & uint32_t(from.cols);
      const auto at = [&](Words step)
                          PYLENET_LAMBDA { return gather_lanes(floats + start, s.corner + step); };
      return s.blend(at(Words{}), at(right), at(down), at(down + right));
    });
  }
}

}  // namespace
}  // namespace pylenet::cpu
