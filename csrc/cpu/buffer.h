// Aligned working memory that is reused from call to call, unless it is far too large.
#pragma once

#include <memory>
#include <new>

#include "common/plan.h"

namespace pylenet::cpu {

class Buffer {
 public:
  // The contents are unspecified.
  float* reserve(Index floats) {
    const bool oversized = capacity_ > (kExact ? floats : greater<Index>(32 * floats, 1 << 24));
    if (floats > capacity_ || !data_ || oversized) {
      data_.reset();
      data_.reset(static_cast<float*>(::operator new(floats * sizeof(float), kAlignment)));
      capacity_ = floats;
    }
    if (kExact) __builtin_memset(data_.get(), 0xff, floats * sizeof(float));
    return data_.get();
  }

 private:
  // Under AddressSanitizer there is no slack to hide an overrun, and stale contents are NaN.
#ifdef __SANITIZE_ADDRESS__
  static constexpr bool kExact = true;
#else
  static constexpr bool kExact = false;
#endif
  static constexpr std::align_val_t kAlignment{64};

  struct Free {
    void operator()(float* p) const { ::operator delete(p, kAlignment); }
  };

  std::unique_ptr<float, Free> data_;
  Index capacity_ = 0;
};

// This thread's working memory. It holds nothing from one task to the next.
inline float* thread_memory(Index floats) {
  static thread_local Buffer buffer;
  return buffer.reserve(floats);
}

}  // namespace pylenet::cpu
