// Copies a convolution's input into its padded source, split by the stride's phases, and takes the
// source's gradient back.
#pragma once

#include "cpu/conv_layout.h"

namespace pylenet::cpu {
namespace {

template <bool Packed>
class Padding {
 public:
  explicit Padding(const ConvLayout& at) : s_(at.s), at_(at) {}

  void pad(const float* in, float value) const {
    float* const source = at_.source;
    const Vec fill = splat<Vec>(value);
    for (Index i = 0, end = at_.source_floats(); i < end; i += kLanes) store(source + i, fill);
    for_each_overlap([=](Index i, Index j, int n) { move(in + i, source + j, n); });
  }

  void crop(const float* dsource, float* din) const {
    if (s_.stride.x > 1) clear(din, Index(s_.in.size()) * kWidth);  // some columns may be unread
    for_each_overlap([=](Index i, Index j, int n) { move(dsource + j, din + i, n); });
  }

 private:
  static constexpr int kWidth = Packed ? kLanes : 1;

  // Calls f(input offset, source offset, floats) for each run that the two have in common.
  template <class F>
  void for_each_overlap(F f) const {
    const int stride = s_.stride.x;
    for (int plane = 0; plane < at_.planes; ++plane) {
      const int shift = plane % at_.phases - s_.padding.x;  // column = x * stride + shift
      const int begin = ceil_div(greater(-shift, 0), stride);
      const int end = lesser(at_.source_cols, ceil_div(greater(s_.in.cols - shift, 0), stride));
      Index in = Index(plane / at_.phases) * s_.in.rows * s_.in.cols + shift;
      Index source = (Index(plane) * at_.source_rows + s_.padding.y) * at_.source_cols;
      for (int y = 0; y < s_.in.rows; ++y, in += s_.in.cols, source += at_.source_cols) {
        if (Packed || stride > 1) {
          for (int x = begin; x < end; ++x)
            f((in + x * stride) * kWidth, (source + x) * kWidth, kWidth);
        } else {
          for (int x = begin; x < end; x += kLanes) f(in + x, source + x, end - x);
        }
      }
    }
  }

  static PYLENET_INLINE void move(const float* from, float* to, int n) {
    if (n == 1) {
      *to = *from;
    } else {
      store(to, load(from, n), n);
    }
  }

  const Stage& s_;
  const ConvLayout& at_;
};

}  // namespace
}  // namespace pylenet::cpu
