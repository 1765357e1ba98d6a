// The Euclidean RBF output: minus the squared distance to each fixed centre.
#pragma once

#include "cuda/block.cuh"

namespace pylenet::cuda {

PYLENET_DEVICE void rbf_forward(const Group& g, const Placed& p) {
  const Stage& s = p.stage;
  const int centres = s.mid.size();
  for_each_sum<1>(
      g.images * centres, 1,
      [&](int item, int lane, int lanes, float (&sum)[1]) {
        const float* const centre = g.params + s.weights + next(item, centres) * s.pitch;
        for (int i = lane; i < s.in.size(); i += lanes) {
          const float difference = g.at(item, p.in)[i] - centre[i];
          sum[0] -= difference * difference;
        }
      },
      [&](int item, float (&sum)[1]) { g.at(item / centres, p.z)[item % centres] = sum[0]; });
}

PYLENET_DEVICE void rbf_input_gradient(const Group& g, const Placed& p) {
  const Stage& s = p.stage;
  for_each_value(g, s.in.size(), [&](int image, int i) {
    float& x = g.at(image, p.in)[i];
    float sum = 0;
    for (int centre = 0; centre < s.mid.size(); ++centre) {
      sum += g.at(image, p.z)[centre] * (x - g.params[s.weights + centre * s.pitch + i]);
    }
    x = -2 * sum;
  });
}

}  // namespace pylenet::cuda
