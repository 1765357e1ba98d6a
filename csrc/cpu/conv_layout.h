// How a convolution cuts its work into bands, and where each band's buffers lie in scratch memory.
//
// A strip is the output rows that one transform yields: P + 1 - K for P Winograd points and a
// kernel K rows high, and one for a direct kernel. A band is a few strips, side by side in one long
// row, so that the products see a plain matrix whatever the image's size:
//
//   packed group   [column][strip][image]     every vector is full
//   single image   [strip][column]            strips are as wide as the input, with a surplus
//
// Each point (a Winograd point, or a direct kernel's row) is then a one-row convolution:
//   sums[point][map][:] = sum over taps of weights[point][tap][map] * inputs[point][taps[tap] + :]
//
// A single image with narrow maps would leave many lanes idle. To predict, its sums then lie
// [point][strip][column][map], with the maps across the lanes.
#pragma once

#include "cpu/vec.h"

namespace pylenet::cpu {
namespace {

// How many Winograd points to use, or 0 for none. Ten round twice as coarsely as eight, so they
// must save a good share of the multiplications.
int winograd_points(const Stage& s, bool allow_ten) {
  const int k = s.kernel.y;
  if (s.stride.y > 1 || (k != 3 && k != 5 && k != 7) || s.mid.rows == 1) return 0;
  const auto products = [&](int points) { return points * ceil_div(s.mid.rows, points + 1 - k); };
  return allow_ten && products(10) <= 0.85 * products(8) ? 10 : 8;
}

enum class Purpose { predict, train, backward };

struct Band {
  int first, strips;           // in strips
  int row, rows;               // in output rows
  int cols;                    // vectors in a row of the products
  Index strip_step, vec_step;  // floats from strip to strip, and between a strip's vectors
  Index in_plane, sum_plane;   // floats from map to map
  Index in_point, sum_point;   // floats from point to point
};

struct ConvLayout {
  const Stage& s;
  int width;
  bool winograd;
  int points, strip_rows, strips, band_strips;
  int phases;  // a stride splits each input map into this many, by column, so taps are adjacent
  int planes;  // input maps times phases
  int source_rows;  // of the padded input
  int source_cols;  // of the padded input, in one phase
  int tap_count;
  int maps_at_once;     // the forward pass finishes this many maps while their sums are in cache
  int z_maps;           // `z` has room for this many, which activation takes in one call
  bool padded;          // whether the input is copied before use
  bool across = false;  // whether the lanes hold maps
  Index z_pitch, z_plane;

  float *source, *weights, *weight_gradient, *inputs, *sums, *z;
  int* taps;
  Index floats = 0;

  ConvLayout(const Stage& stage, int width, int winograd_points, Purpose purpose, float* scratch)
      : s(stage), width(width), winograd(winograd_points > 0) {
    const bool backward = purpose == Purpose::backward;
    points = winograd ? winograd_points : s.kernel.y;
    strip_rows = points + 1 - s.kernel.y;
    strips = ceil_div(s.mid.rows, strip_rows);
    phases = lesser(s.stride.x, s.kernel.x);
    planes = s.in.maps * phases;
    source_rows = s.in.rows + 2 * s.padding.y;
    source_cols = s.mid.cols + (s.kernel.x - 1) / s.stride.x;
    tap_count = s.kernel.x * s.in.maps;
    padded = s.padding.y > 0 || s.padding.x > 0 || s.stride.x > 1;

    // Weight gradients want long rows, to pay for the sum across lanes that ends each of them.
    const int wanted = (backward ? 24 : width > 1 ? 8 : 12) * kLanes;
    band_strips = ceil_div(wanted, s.mid.cols * width);
    band_strips = ceil_div(strips, ceil_div(strips, band_strips));
    if (!winograd) band_strips = round_up(band_strips, 2);  // pooling needs rows in pairs

    if (width == 1 && purpose == Purpose::predict && !s.unit_biases) {
      const Index map_vectors = ceil_div((band_strips - 1) * source_cols + s.mid.cols, kLanes);
      const Index unit_vectors = ceil_div(s.mid.maps, kLanes);
      across = 8 * unit_vectors * band_strips * s.mid.cols <= 7 * map_vectors * s.mid.maps;
    }
    maps_at_once = backward ? s.mid.maps
                   : across ? lesser(round_up(s.mid.maps, kLanes), 2 * kLanes)
                            : ceil_div(s.mid.maps, ceil_div(s.mid.maps, 128 / kLanes));
    z_pitch = across ? s.mid.cols * kLanes : round_up(s.mid.cols * width, kLanes);
    z_plane = band_strips * strip_rows * z_pitch;
    z_maps =
        across ? 2 : int(greater<Index>(lesser<Index>(128 * kLanes / z_plane, maps_at_once), 1));
    const Band most = band(0);
    const auto take = [&](Index n) {
      float* const start = scratch ? scratch + floats : nullptr;
      floats += round_up<Index>(n, kRowAlign);
      return start;
    };
    const Index transformed = Index(points) * s.pitch;
    taps = reinterpret_cast<int*>(take(tap_count));
    z = take(z_plane * z_maps);
    inputs = take(points * most.in_point);
    sums = take(winograd ? points * most.sum_point : maps_at_once * most.sum_plane);
    weights = take(winograd ? transformed + kLanes : 0);  // a vector of maps may pass the last
    weight_gradient = take(winograd && backward ? transformed : 0);
    source = take(padded ? source_floats() * (backward ? 2 : 1) : 0);  // then its gradient
  }

  int source_length() const { return source_cols * width; }
  Index source_floats() const { return Index(planes) * source_rows * source_length(); }

  Band band(int first) const {
    Band b;
    b.first = first;
    b.strips = lesser(band_strips, strips - first);
    b.row = first * strip_rows;
    b.rows = lesser(b.strips * strip_rows, s.mid.rows - b.row);
    if (width > 1) {
      b.cols = s.mid.cols * b.strips;
      b.strip_step = kLanes;
      b.vec_step = b.strips * kLanes;
      b.in_plane = source_cols * b.vec_step;
      b.sum_plane = s.mid.cols * b.vec_step;
    } else {
      b.cols = ceil_div((b.strips - 1) * source_cols + s.mid.cols, kLanes);
      b.strip_step = source_cols;
      b.vec_step = kLanes;
      b.in_plane = b.sum_plane = round_up(b.strips * source_cols, kLanes) + kLanes;
    }
    // An odd number of vectors, so that the points fall in different cache sets.
    b.in_point = (planes * b.in_plane) | kLanes;
    b.sum_point = winograd ? (maps_at_once * b.sum_plane) | kLanes : 0;
    return b;
  }

  // Calls f(band) for each band, with `taps` filled for it.
  template <class F>
  void for_each_band(F f) const {
    for (int first = 0; first < strips; first += band_strips) {
      const Band b = band(first);
      if (first == 0 || b.strips < band_strips) {
        for (int x = 0; x < s.kernel.x; ++x) {
          const Index start =
              x % s.stride.x * b.in_plane + x / s.stride.x * (width > 1 ? b.vec_step : 1);
          for (int map = 0; map < s.in.maps; ++map) {
            taps[x * s.in.maps + map] = int(start + map * phases * b.in_plane);
          }
        }
      }
      f(b);
    }
  }
};

}  // namespace
}  // namespace pylenet::cpu
