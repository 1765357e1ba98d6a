// Where a group's activations, slopes and gradients lie. The first `kept` floats last from the
// forward pass to the backward pass; the rest are offsets into memory that any stage may reuse.
#pragma once

#include <vector>

#include "cpu/kernels.h"

namespace pylenet::cpu {

struct Workspace {
  struct Place {
    Index in, slopes;
  };
  std::vector<Place> stages;  // and one more, whose input is the segment's output
  Index kept = 0, gradients[2] = {}, scratch = 0, passing = 0;

  // Empty if the width is zero.
  Workspace(const Plan& plan, const Kernels& kernels, const Warp& warp, int width, bool training) {
    if (!width) return;
    stages.resize(plan.count + 1);
    Offsets lasting, reused;
    Index largest = Index(plan.outputs()) * width;
    Index most_scratch = warp.active() ? Index(plan.inputs()) * width + warp_spare(warp) : 0;
    for (int i = 0; i < plan.count; ++i) {
      const Needs needs = kernels.needs(plan.stages[i], width, training);
      const Index in = Index(plan.stages[i].in.size()) * width;
      stages[i] = {lasting.take(in), lasting.take(needs.slopes)};
      largest = greater(largest, in);
      most_scratch = greater(most_scratch, needs.scratch);
    }
    stages[plan.count] = {reused.take(Index(plan.outputs()) * width), 0};
    for (Index& gradient : gradients) gradient = reused.take(training ? largest : 0);
    scratch = reused.take(most_scratch);
    kept = lasting.end, passing = reused.end;
  }
};

}  // namespace pylenet::cpu
