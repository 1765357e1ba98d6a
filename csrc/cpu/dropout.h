// Dropout. The mask is a function of the key, so the backward pass draws it again.
#pragma once

#include "common/random.h"
#include "cpu/kernels.h"
#include "cpu/vec.h"

namespace pylenet::cpu {
namespace {

void dropout(const Pass& pass, const float* in, float* out) {
  const uint32_t size = pass.stage.in.size();
  const int floats = int(size) * pass.width;
  if (!pass.slopes) return copy(in, out, floats);

  const bool packed = pass.width > 1;
  const uint64_t key = pass.dropout_key;
  const float drop = pass.stage.drop;
  Words index = Words(lane_numbers()) * (packed ? size : 1) + uint32_t(pass.first) * size;
  for (int i = 0; i < floats; i += kLanes, index += packed ? 1 : kLanes) {
    const Vec factor = dropout_factor<Vec>(key, index, drop);
    store(out + i, load(in + i, floats - i) * (pass.squared ? factor * factor : factor),
          floats - i);
  }
}

}  // namespace
}  // namespace pylenet::cpu
