// What a thread block works on, and the two ways in which its threads share a loop.
#pragma once

#include <cuda_runtime.h>

#include "common/formulas.h"
#include "cuda/layout.h"

#define PYLENET_DEVICE __device__ __forceinline__

namespace pylenet::cuda {

constexpr int kWarp = 32;
constexpr int kMostImages = 4;  // in a group; each dense weight that is fetched serves them all

// A few images on their way through the network.
struct Group {
  float* arenas;
  Index arena;  // floats from one image's to the next
  int images;
  const float* __restrict__ params;

  PYLENET_DEVICE float* at(int image, Index place) const { return arenas + image * arena + place; }
};

PYLENET_DEVICE float4 load4(const float* p) { return *reinterpret_cast<const float4*>(p); }

template <class F>
PYLENET_DEVICE void for_each(int items, F f) {
  for (int item = threadIdx.x; item < items; item += blockDim.x) f(item);
}

// Calls f(image, i) for each of the `size` values of each image.
template <class F>
PYLENET_DEVICE void for_each_value(const Group& g, int size, F f) {
  for_each(size, [&](int i) {
    for (int image = 0; image < g.images; ++image) f(image, i);
  });
}

// Adds up `lanes` neighbouring threads' sums, in a fixed order. The whole warp must call it.
template <int N>
PYLENET_DEVICE void sum_across(float (&sum)[N], int lanes) {
  for (int distance = lanes / 2; distance > 0; distance /= 2) {
#pragma unroll
    for (int i = 0; i < N; ++i) sum[i] += __shfl_xor_sync(0xffffffff, sum[i], distance);
  }
}

// N sums for each item. Where there are threads to spare, several share an item:
// each calls part(item, lane, lanes, sum), and then the first calls done(item, sum) with the total.
template <int N, class Part, class Done>
PYLENET_DEVICE void for_each_sum(int items, int least_lanes, Part part, Done done) {
  int lanes = least_lanes;
  while (lanes < kWarp && items <= int(blockDim.x) / (2 * lanes)) lanes *= 2;
  const int lane = threadIdx.x & (lanes - 1);
  for_each(round_up(items * lanes, kWarp), [&](int thread) {
    const int item = thread / lanes;
    float sum[N] = {};
    if (item < items) part(item, lane, lanes, sum);
    sum_across(sum, lanes);
    if (item < items && lane == 0) done(item, sum);
  });
}

// Takes the next digit, in base `size`, off a flat index.
PYLENET_DEVICE int next(int& index, int size) {
  const unsigned rest = unsigned(index) / unsigned(size);
  const int digit = index - int(rest) * size;
  index = int(rest);
  return digit;
}

}  // namespace pylenet::cuda
