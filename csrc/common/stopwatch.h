// Seconds since a start, for calls that return to Python in time for Ctrl-C.
#pragma once

#include <chrono>

namespace pylenet {

class Stopwatch {
 public:
  double seconds() const { return std::chrono::duration<double>(Clock::now() - start_).count(); }

 private:
  using Clock = std::chrono::steady_clock;
  Clock::time_point start_ = Clock::now();
};

}  // namespace pylenet
