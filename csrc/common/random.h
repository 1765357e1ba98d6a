// Counter-based random numbers: a value depends on the seed and its place, never on who asks first.
#pragma once

#include <cstdint>

#include "common/inline.h"

namespace pylenet {

// The SplitMix64 step.
PYLENET_INLINE uint64_t mix(uint64_t x) {
  x += 0x9e3779b97f4a7c15;
  x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
  x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
  return x ^ (x >> 31);
}

// Streams from zero up belong to the layer at that position.
constexpr int kShuffleStream = -1, kDistortStream = -2;

PYLENET_INLINE uint64_t stream_key(uint64_t seed, uint64_t step, int stream) {
  return mix(mix(mix(seed) + step) + uint64_t(stream));
}

// MurmurHash3's finaliser. U is uint32_t or a vector of them.
template <class U>
PYLENET_INLINE U scramble(U x) {
  x = (x ^ (x >> 16)) * 0x85ebca6bu;
  x = (x ^ (x >> 13)) * 0xc2b2ae35u;
  return x ^ (x >> 16);
}

// 24 random bits.
template <class U>
PYLENET_INLINE U random_bits(uint64_t key, U index) {
  return scramble(scramble(index ^ uint32_t(key)) + uint32_t(key >> 32)) >> 8;
}

// What dropout multiplies a value by. `index` is the value's place in the batch, in NCHW order.
template <class T, class U>
PYLENET_INLINE T dropout_factor(uint64_t key, U index, float drop) {
  const uint32_t threshold = uint32_t(drop * 16777216.0f);
  return random_bits(key, index) >= threshold ? T{} + 1.0f / (1.0f - drop) : T{};
}

// Fills `order` with the permutation that an epoch visits (Fisher-Yates, inside out).
PYLENET_INLINE void shuffle(int* order, int count, uint64_t seed, uint64_t epoch) {
  const uint64_t key = stream_key(seed, epoch, kShuffleStream);
  for (int i = 0; i < count; ++i) {
    const int j = int(mix(key + i) % uint64_t(i + 1));
    order[i] = order[j];
    order[j] = i;
  }
}

}  // namespace pylenet
