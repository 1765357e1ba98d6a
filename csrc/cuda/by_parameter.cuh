// The second phase of a training step. Four threads own four parameters: they share the sum over
// the batch, add their parts in a fixed order, and then update one parameter each. The update also
// has a kernel of its own.
#pragma once

#include "cuda/by_image.cuh"

namespace pylenet::cuda {

constexpr int kUpdateThreads = 256;

PYLENET_DEVICE void update_one(const Optimizer& optimizer, const Rates& rates, float gradient,
                               float mask, float* params, float* state, Index stride, Index i) {
  with_rule(optimizer.rule, [&](auto rule) {
    update_masked<decltype(rule)::value>(optimizer, rates, gradient, mask, params[i], state + i,
                                         state + stride + i);
  });
}

// This thread's part of the gradient of parameters [quad, quad + 4). False if they are constants.
PYLENET_DEVICE bool sum_traces(const Network& net, const Learning& job, int images, int quad,
                               int lane, float (&sum)[4]) {
  const Placed* p = net.stages;
  while (quad >= p->stage.end) ++p;
  const Stage& s = p->stage;
  if (!s.learns()) return false;
  const bool dense = s.op == Op::dense;
  const float* values = (dense ? job.traces : job.partials) + p->trace;
  const float* factors = nullptr;
  if (!dense) {
    values += quad - s.weights;
  } else if (quad >= s.biases) {
    values += s.pitch + quad - s.biases;
  } else {
    int row = quad - s.weights;
    const int col = next(row, s.pitch);
    factors = values + s.pitch + row;
    values += col;
  }
  const Index pitch = dense ? job.traces_pitch : job.partials_pitch;
  const int terms = dense ? images : ceil_div(images, net.group);
#pragma unroll 8
  for (int n = lane; n < terms; n += 4) {
    const float4 v = load4(values + n * pitch);
    const float factor = factors ? factors[n * pitch] : 1.0f;
    sum[0] += factor * v.x, sum[1] += factor * v.y, sum[2] += factor * v.z, sum[3] += factor * v.w;
  }
  return true;
}

// The last block only keeps the score and moves the epoch on.
__global__ void __launch_bounds__(kUpdateThreads)
    learn_by_parameter_kernel(Network net, Learning job, int parameters) {
  const Epoch& epoch = job.epoch;
  const int done = *job.done;
  if (done < 0) return;
  const Span span = epoch.span(done, job.round);

  if (blockIdx.x == gridDim.x - 1) {
    if (threadIdx.x >= kWarp) return;
    float sum[2] = {};
    for (int n = threadIdx.x; n < span.images && !job.dout; n += kWarp) {
      sum[0] += job.scores[2 * n], sum[1] += job.scores[2 * n + 1];
    }
    sum_across(sum, kWarp);
    if (threadIdx.x == 0) {
      const Progress before = *job.progress;
      *job.progress = {double(done + span.images), before.loss + sum[0], before.correct + sum[1]};
    }
    return;
  }

  const int i = blockIdx.x * blockDim.x + threadIdx.x, lane = i % 4;
  float sum[4] = {};
  const bool learns = i < parameters && sum_traces(net, job, span.images, i - lane, lane, sum);
  sum_across(sum, 4);
  if (!learns) return;
  float gradient = lane == 0 ? sum[0] : lane == 1 ? sum[1] : lane == 2 ? sum[2] : sum[3];
  if (span.earlier) gradient += epoch.gradient[i];
  if (span.completes && !job.dout) {
    const float mask = i >= epoch.mask_begin && i < epoch.mask_end ? epoch.mask[i] : 1.0f;
    update_one(epoch.optimizer, epoch.rates[span.step], gradient, mask, epoch.params, epoch.state,
               parameters, i);
  } else {
    epoch.gradient[i] = gradient;
  }
}

__global__ void update_kernel(Optimizer optimizer, const Rates* rates, const float* gradient,
                              float* params, float* state, Index count) {
  const Index i = Index(blockIdx.x) * blockDim.x + threadIdx.x;
  if (i < count) update_one(optimizer, *rates, gradient[i], 1.0f, params, state, count, i);
}

}  // namespace pylenet::cuda
