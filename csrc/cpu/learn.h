// The two ends of learning: the loss of a group, and the update of a run of parameters.
#pragma once

#include "cpu/elementwise.h"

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

void sum_rows(View in, float* out, bool add) {
  for (int i = 0; i < in.cols; i += kLanes) {
    const int n = in.cols - i;
    Vec total = add ? load(out + i, n) : Vec{};
    for_each_run(in.rows, 128, [&](Run rows) PYLENET_LAMBDA {  // one long float sum would drift
      Vec part = {};
      for (int row = rows.begin; row < rows.end; ++row) part += load(in.row(row) + i, n);
      total += part;
    });
    store(out + i, total, n);
  }
}

// Parameters and state are aligned to a vector.
void update_rows(const Optimizer& optimizer, const Rates& rates, const Update& rows) {
  with_rule(optimizer.rule, [&](auto R) {
    with_flag(rows.mask != nullptr, [&](auto Masked) {
      constexpr Rule kRule = decltype(R)::value;
      constexpr bool kTwoStates = kRule == Rule::adam || kRule == Rule::adamw;
      const Optimizer o = optimizer;  // copies that no store can alias
      const Rates r = rates;
      const Update u = rows;
      // The prefetcher would be slow to pick up each row of a window.
      const bool window = u.gradient.cols < u.pitch;
      for (Index row = 0; row < u.gradient.rows; ++row) {
        const float* const gradient = u.gradient.data + row * u.gradient.pitch;
        const float factor = u.factors ? u.factors[row] : 1.0f;
        for (Index i = 0, at = row * u.pitch; i < u.gradient.cols; i += kLanes, at += kLanes) {
          Vec* const first = reinterpret_cast<Vec*>(u.state + at);
          Vec* const second = reinterpret_cast<Vec*>(u.state + u.stride + at);
          if (window) {
            __builtin_prefetch(u.params + at + u.pitch, 1);
            if (kRule != Rule::sgd) __builtin_prefetch(first + u.pitch / kLanes, 1);
            if (kTwoStates) __builtin_prefetch(second + u.pitch / kLanes, 1);
          }
          const Vec g = factor * load(gradient + i);
          Vec w = load(u.params + at);
          if constexpr (Masked) {
            update_masked<kRule>(o, r, g, load(u.mask + at), w, first, second);
          } else {
            update<kRule>(o, r, g, w, first, second);
          }
          store(u.params + at, w);
        }
      }
    });
  });
}

void update_copy(const Optimizer& optimizer, const Rates& rates, const float* gradient,
                 const float* const* from, float* const* to, Index begin, Index end) {
  const float *const weights = from[0], *const old_first = from[1], *const old_second = from[2];
  float *const new_first = to[1], *const new_second = to[2];
  with_rule(optimizer.rule, [=, o = optimizer, r = rates](auto rule) {
    fill(to[0], begin, end, [=](Index i, int n) PYLENET_LAMBDA {
      Vec w = load(weights + i, n);
      Vec first = old_first ? load(old_first + i, n) : Vec{};
      Vec second = old_second ? load(old_second + i, n) : Vec{};
      update<decltype(rule)::value>(o, r, load(gradient + i, n), w, &first, &second);
      if (old_first) store(new_first + i, first, n);
      if (old_second) store(new_second + i, second, n);
      return w;
    });
  });
}

}  // namespace
}  // namespace pylenet::cpu
