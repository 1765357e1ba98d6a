// Where the time goes: seconds for each stage's forward pass, backward pass and update.
#pragma once

#include "common/plan.h"
#include "common/stopwatch.h"
#include "cpu/team.h"

namespace pylenet::cpu {

enum class Part { forward, backward, update };

// Sums laid out [thread][row][part], or nowhere if `seconds` is null. A row is a stage of the plan;
// two more follow, for the input and the loss.
struct Profile {
  static constexpr int kInput = -2, kLoss = -1;
  double* seconds = nullptr;
  int stages = 0;

  template <class F>
  PYLENET_INLINE void time(int row, Part part, F work) const {
    if (!seconds) return work();
    const Stopwatch stopwatch;
    work();
    const int rows = stages + 2;
    seconds[(thread_number() * rows + (row + rows) % rows) * 3 + int(part)] += stopwatch.seconds();
  }
};

}  // namespace pylenet::cpu
