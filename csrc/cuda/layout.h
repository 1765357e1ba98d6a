// Where each stage's values lie in an image's arena, and where it leaves its traces.
//
// An arena is one image's working memory: shared memory if it fits, else global. Maps are NCHW.
// Training needs no buffers for gradients, because each takes the place of what is no longer
// needed: slopes and then their gradient replace `z`, and the input's gradient replaces `in`.
#pragma once

#include <vector>

#include "common/plan.h"

namespace pylenet::cuda {

struct Placed {
  Stage stage;
  Index in, z, out;  // z is the value before activation; neighbours may be the same place
  Index trace;       // in a group's partials; or if dense: inputs, then deltas, in an image's row
};

struct Layout {
  std::vector<Placed> stages;
  Index arena = 0, partials = 0, traces = 0;  // floats for an image, a group and an image

  Layout(const Plan& plan, bool training) {
    // Predicting alternates between two regions. Training keeps every buffer.
    std::vector<Index> sizes;
    Index region = -1;
    const auto take = [&](Shape shape) {
      region = training ? region + 1 : (region + 1) % 2;
      sizes.resize(greater<Index>(sizes.size(), region + 1));
      sizes[region] = greater(sizes[region], round_up<Index>(shape.size(), 4));
      return region;
    };
    Index in = take(plan.stages[0].in);
    for (int i = 0; i < plan.count; ++i) {
      const Stage& s = plan.stages[i];
      const Index z = s.op == Op::none || s.op == Op::dropout ? in : take(s.mid);
      const bool apart = s.pool != Pool::none || (training && s.activation != Activation::none);
      stages.push_back({s, in, z, apart ? take(s.out) : z, s.op == Op::dense ? traces : partials});
      in = stages.back().out;
      if (s.op == Op::dense) {
        traces += s.pitch + s.padded_outputs();
      } else if (s.learns()) {
        partials += s.parameters();
      }
    }
    std::vector<Index> starts;
    for (const Index size : sizes) starts.push_back(arena), arena += size;
    for (Placed& p : stages) p.in = starts[p.in], p.z = starts[p.z], p.out = starts[p.out];
  }
};

}  // namespace pylenet::cuda
