// The two ends of learning: the loss of a group, and the update of a run of parameters.
#pragma once

#include "cpu/kernels.h"
#include "cpu/vec.h"

namespace pylenet::cpu {
namespace {

Totals score_group(const Loss& loss, const float* logits, int classes, const int* labels, int count,
                   int width, float weight, float* gradient) {
  if (width == 1) {
    const Scored<float> one = score(loss, logits, classes, float(*labels), weight, gradient);
    return {one.loss, one.correct};
  }
  Vec label = {}, weights = {};  // empty lanes get no gradient
  for (int i = 0; i < count; ++i) label[i] = float(labels[i]), weights[i] = weight;
  const Scored<Vec> each = score(loss, reinterpret_cast<const Vec*>(logits), classes, label,
                                 weights, reinterpret_cast<Vec*>(gradient));
  Totals totals = {};
  for (int i = 0; i < count; ++i) totals.loss += each.loss[i], totals.correct += each.correct[i];
  return totals;
}

void sum_rows(Block in, float* out, bool add) {
  for (int i = 0; i < in.cols; i += kLanes) {
    Vec total = add ? load(out + i) : Vec{};
    for (int row = 0; row < in.rows; ++row) total += load(in.data + row * in.pitch + i);
    store(out + i, total);
  }
}

// Parameters and state are aligned to a vector.
void update_run(const Optimizer& optimizer, const Rates& rates, const float* gradient,
                const float* mask, float* params, float* state, Index stride, Index count) {
  with_rule(optimizer.rule, [=](auto R) {
    const Optimizer o = optimizer;  // copies that no store can alias
    const Rates r = rates;
    const auto at = [](float* p) { return reinterpret_cast<Vec*>(p); };
    with_flag(mask != nullptr, [&](auto Masked) {
      constexpr Rule kRule = decltype(R)::value;
      for (Index i = 0; i < count; i += kLanes) {
        Vec w = load(params + i), *first = at(state + i), *second = at(state + stride + i);
        if constexpr (Masked) {
          update_masked<kRule>(o, r, load(gradient + i), load(mask + i), w, first, second);
        } else {
          update<kRule>(o, r, load(gradient + i), w, first, second);
        }
        store(params + i, w);
      }
    });
  });
}

}  // namespace
}  // namespace pylenet::cpu
