// Kernels that go value by value: dropout, and activations on plain arrays. Dropout's mask is a
// function of the key, so the backward pass draws it again.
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

// Stores f(offset, floats) over [begin, end), in vectors that do not straddle out's cache lines.
template <class F>
PYLENET_INLINE void fill(float* out, Index begin, Index end, F f) {
  const Index past = reinterpret_cast<uintptr_t>(out + begin) / sizeof(float) % kLanes;
  const int head = int(lesser(end - begin, kLanes - past));
  store(out + begin, f(begin, head), head);
  Index i = begin + head;
  _Pragma("GCC unroll 2") for (; i + kLanes <= end; i += kLanes) store(out + i, f(i, kLanes));
  if (i < end) store(out + i, f(i, int(end - i)), int(end - i));
}

void elementwise(const Stage& s, uint64_t key, const float* in, const float* dout, float* out,
                 Index begin, Index end) {
  if (s.op == Op::dropout) {
    const float* const values = dout ? dout : in;
    Words next = Words(lane_numbers()) + uint32_t(begin);
    return fill(out, begin, end, [=, drop = s.drop, &next](Index i, int n) PYLENET_LAMBDA {
      const Vec factor = dropout_factor<Vec>(key, next, drop);
      next += uint32_t(n);
      return load(values + i, n) * factor;
    });
  }
  with_activation(s.activation, [=, curve = s.curve](auto activation) {
    constexpr Activation A = decltype(activation)::value;
    const auto at = [=](Index i, int n)
                        PYLENET_LAMBDA { return activate<A>(load(in + i, n), curve); };
    if (!dout)
      return fill(out, begin, end, [=](Index i, int n) PYLENET_LAMBDA { return at(i, n).value; });
    fill(out, begin, end, [=](Index i, int n) PYLENET_LAMBDA {
      const Vec gradient = load(dout + i, n);
      if constexpr (A == Activation::relu) return load(in + i, n) > 0.0f ? gradient : Vec{};
      return at(i, n).slope * gradient;
    });
  });
}

}  // namespace
}  // namespace pylenet::cpu
