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

// Where the pixels of a few rows of one vector of columns come from. Their values are then fetched
// by a scalar loop, which is quicker than the gather instructions.
struct Samples {
  static constexpr int kRows = 32;
  alignas(64) uint32_t corners[kRows * kLanes];
  Sample<Vec> rows[kRows];

  // Each of the first `lanes` gets the bytes of a T from its corner of the map. Pairs of floats are
  // placed so that `unzip` leaves them in order.
  template <class T>
  PYLENET_INLINE void fetch(const float* map, int count, int lanes, float* values) const {
    constexpr bool kPairs = sizeof(T) > sizeof(float);
    for (int row = 0; row < count; ++row) {
      for (int half = 0; half < lanes; half += kLanes / 2) {
        PYLENET_UNROLL for (int lane = 0; lane < kLanes / 2; ++lane) {
          const int slot = kPairs ? ordered_lane(half) + ordered_lane(lane) : half + lane;
          T value;
          __builtin_memcpy(&value, map + corners[row * kLanes + half + lane], sizeof value);
          asm("" : "+r"(value));  // or the compiler would build vectors, a lane at a time
          __builtin_memcpy(values + (row * kLanes + slot) * (1 + kPairs), &value, sizeof value);
        }
      }
    }
  }
};

void warp_image(const Images& images, int index, Noise noise, int place, float* spare, float* out) {
  const Warp w = images.warp;
  const Shape from = w.source, to = w.target();
  const int size = from.size(), from_plane = from.rows * from.cols, to_plane = to.rows * to.cols;
  const uint8_t* const bytes = static_cast<const uint8_t*>(images.pixels) + Index(index) * size;
  const float* const floats = static_cast<const float*>(images.pixels) + Index(index) * size;
  const bool resizes =
      w.resized.y != from.rows - 2 * w.crop || w.resized.x != from.cols - 2 * w.crop;
  if (!resizes && !w.distorts())
    return images.bytes ? move_rows(w, bytes, out) : move_rows(w, floats, out);

  // A byte is packed into one word with its three neighbours. Floats are fetched in pairs.
  if (images.bytes) {
    const auto at = [&](int i) PYLENET_LAMBDA { return Words(widen(bytes + i, size - i)); };
    for (int i = 0; i < size; i += kLanes) {
      store(spare + i,
            Vec(at(i) | at(i + 1) << 8 | at(i + from.cols) << 16 | at(i + from.cols + 1) << 24));
    }
  }
  // A pair may reach a little into the next image, if there is one.
  const bool in_place = !images.bytes && Index(images.count - 1 - index) * size > from.cols;
  if (!images.bytes && !in_place) copy(floats, spare, size);

  const Motion motion = draw_motion(w, noise, place);
  Samples samples;
  alignas(64) float upper[2 * Samples::kRows * kLanes], lower[2 * Samples::kRows * kLanes];
  for (int x = 0; x < to.cols; x += kLanes) {
    const Vec columns = __builtin_convertvector(lane_numbers() + x, Vec);
    const int lanes = lesser(kLanes, to.cols - x);
    for_each_run(to.rows, Samples::kRows, [&](Run rows) PYLENET_LAMBDA {
      warp_column(w, motion, columns, rows.begin, rows.end,
                  [&](int y, const Sample<Vec>& s) PYLENET_LAMBDA {
                    samples.rows[y - rows.begin] = s;
                    __builtin_memcpy(samples.corners + (y - rows.begin) * kLanes, &s.corner,
                                     sizeof s.corner);
                  });
      for (int map = 0; map < to.maps; ++map) {
        const float* const source = (in_place ? floats : spare) + map * from_plane;
        float* const target = out + map * to_plane + rows.begin * to.cols + x;
        if (images.bytes) {
          samples.fetch<uint32_t>(source, rows.size(), lanes, upper);
          for (int y = 0; y < rows.size(); ++y) {
            const Words quad = Words(load(upper + y * kLanes));
            const auto byte = [&](int shift)
                                  PYLENET_LAMBDA { return Math<Vec>::real(quad >> shift & 255); };
            store(target + y * to.cols, samples.rows[y].blend(byte(0), byte(8), byte(16), byte(24)),
                  lanes);
          }
          continue;
        }
        samples.fetch<uint64_t>(source, rows.size(), lanes, upper);
        samples.fetch<uint64_t>(source + from.cols, rows.size(), lanes, lower);
        for (int y = 0; y < rows.size(); ++y) {
          const Sample<Vec>& s = samples.rows[y];
          Vec a = load(upper + 2 * y * kLanes), b = load(upper + (2 * y + 1) * kLanes);
          Vec c = load(lower + 2 * y * kLanes), d = load(lower + (2 * y + 1) * kLanes);
          unzip(a, b), unzip(c, d);
          // A neighbour with no weight may lie outside the image, and be anything.
          c = s.down > 0.0f ? c : a, d = s.down > 0.0f ? d : b;
          b = s.right > 0.0f ? b : a, d = s.right > 0.0f ? d : c;
          store(target + y * to.cols, s.blend(a, b, c, d), lanes);
        }
      }
    });
  }
}

}  // namespace
}  // namespace pylenet::cpu
