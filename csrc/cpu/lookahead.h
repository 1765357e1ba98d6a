// Memory that a thread will soon need and that another core has touched. The tile loops fetch a few
// lines of it for each tile, so that the transfer between cores hides behind the arithmetic.
#pragma once

#include "common/plan.h"

namespace pylenet::cpu {

class Lookahead {
 public:
  // The last span added is fetched first. Spans past the capacity are dropped.
  PYLENET_INLINE void add(const float* start, Index floats, bool to_write) {
    if (count_ < kCapacity) spans_[count_++] = {start, start + floats, to_write};
  }

  PYLENET_INLINE void step() {
    if (!count_) return;
    Span& span = spans_[count_ - 1];
    const float* const end = span.next + lesser<Index>(kLinesAStep * kLine, span.end - span.next);
    for (const float* p = span.next; p < end; p += kLine) {
      span.to_write ? __builtin_prefetch(p, 1) : __builtin_prefetch(p, 0, 2);
    }
    span.next = end;
    count_ -= end == span.end;
  }

 private:
  static constexpr int kCapacity = 16, kLine = 16;
  static constexpr int kLinesAStep = 8;  // the core drops what it cannot queue
  struct Span {
    const float *next, *end;
    bool to_write;
  };
  Span spans_[kCapacity];
  int count_ = 0;
};

}  // namespace pylenet::cpu
