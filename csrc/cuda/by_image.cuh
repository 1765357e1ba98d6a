// The kernels in which a block takes a group of images through every stage: predicting, and the
// first phase of a training step. Between stages there is only a block barrier. The loss also has a
// kernel of its own.
#pragma once

#include "common/warp.h"
#include "cuda/activation.cuh"
#include "cuda/conv.cuh"
#include "cuda/dense.cuh"
#include "cuda/rbf.cuh"
#include "cuda/subsample.cuh"

namespace pylenet::cuda {

// Addresses in global memory take more registers, so that variant runs fewer threads at once.
constexpr int kPredictThreads = 256;
PYLENET_INLINE constexpr int learn_threads(bool shared) { return shared ? 512 : 256; }

struct Network {
  const Placed* stages;
  int count;
  const float* params;
  int group;  // images
  Index arena;
  float* spill;  // global memory for the arenas, where shared memory is too small
};

// What both phases of a training step need. With `dout`, there is no loss and no update.
struct Learning {
  Epoch epoch;
  int round;  // the most images in a pair of launches
  const float* dout;
  float* din;
  const float* squared_params;        // if given, second derivatives go back, through squares
  float *partials, *traces, *scores;  // for each group, each image and each image
  Index partials_pitch, traces_pitch;
  Progress* progress;  // read by the first phase and advanced by the second
  int* done;           // the first phase's copy of progress->images for the second; -1 to stop
};

extern __shared__ __align__(16) float shared_arenas[];

template <bool Shared>
PYLENET_DEVICE Group make_group(const Network& net, int images) {
  float* const arenas = Shared ? shared_arenas : net.spill + blockIdx.x * net.arena * net.group;
  return {arenas, net.arena, lesser(net.group, images), net.params};
}

PYLENET_DEVICE float pixel(const Images& images, Index at) {
  return images.bytes ? static_cast<const uint8_t*>(images.pixels)[at]
                      : static_cast<const float*>(images.pixels)[at];
}

// Brings in images `order[first ...]`, or `first ...` where there is no order. `place` is the first
// one's in its batch.
PYLENET_DEVICE void gather(const Group& g, Index to, int size, const Images& from, const int* order,
                           int first, Noise noise = {}, int place = 0) {
  const auto index = [&](int image) { return Index(order ? order[first + image] : first + image); };
  if (from.warp.active()) {
    constexpr int kRows = 4;  // a thread takes these many of one column
    const Shape source = from.warp.source, target = from.warp.target();
    const int runs = ceil_div(target.rows, kRows);
    for_each(g.images * runs * target.cols, [&](int image) {
      const int x = next(image, target.cols), top = kRows * next(image, runs);
      const Motion motion = draw_motion(from.warp, noise, place + image);
      warp_column(from.warp, motion, float(x), top, lesser(top + kRows, target.rows),
                  [&](int y, const Sample<float>& s) {
                    const int right = s.right > 0, down = s.down > 0 ? source.cols : 0;
                    for (int map = 0; map < source.maps; ++map) {
                      const Index at =
                          (index(image) * source.maps + map) * source.rows * source.cols + s.corner;
                      const float value =
                          s.blend(pixel(from, at), pixel(from, at + right), pixel(from, at + down),
                                  pixel(from, at + down + right));
                      g.at(image, to)[(map * target.rows + y) * target.cols + x] =
                          value * from.scale + from.offset;
                    }
                  });
    });
  } else {
    for_each_value(g, size, [&](int image, int i) {
      g.at(image, to)[i] = pixel(from, index(image) * size + i) * from.scale + from.offset;
    });
  }
  __syncthreads();
}

PYLENET_DEVICE void deliver(const Group& g, Index from, int size, float* rows, int first) {
  for_each_value(g, size, [&](int image, int i) {
    rows[Index(first + image) * size + i] = g.at(image, from)[i];
  });
}

// Dropout is on if `noisy`.
PYLENET_DEVICE void forward(const Network& net, const Group& g, bool training, bool noisy,
                            Noise noise, int first) {
  for (int i = 0; i < net.count; ++i) {
    const Placed& p = net.stages[i];
    if (p.stage.op == Op::conv) conv_forward(g, p);
    if (p.stage.op == Op::dense)
      g.images == 1 ? dense_forward<1>(g, p) : dense_forward<kMostImages>(g, p);
    if (p.stage.op == Op::dropout && noisy) dropout(g, p, noise, first, false);
    if (p.stage.has_windows()) subsample_forward(g, p);
    if (p.stage.op == Op::rbf) rbf_forward(g, p);
    __syncthreads();
    if (has_activation(p.stage)) {
      activate_maps(g, p, training);
      __syncthreads();
    }
  }
}

// Runs back as far as the first parameters, or to the input if its gradient is wanted.
PYLENET_DEVICE void backward(const Network& net, Group g, const Learning& job, Noise noise,
                             int first, float* partials, float* traces) {
  const bool squared = job.squared_params;
  if (squared) g.params = job.squared_params;
  int last = 0;
  while (!job.din && last < net.count && !net.stages[last].stage.learns()) ++last;
  for (int i = net.count - 1; i >= last; --i) {
    const Placed& p = net.stages[i];
    if (squared && p.stage.learns()) {
      for_each_value(g, p.stage.in.size(),
                     [&](int image, int j) { g.at(image, p.in)[j] *= g.at(image, p.in)[j]; });
    }
    if (has_activation(p.stage)) deactivate_maps(g, p, squared);
    __syncthreads();
    if (p.stage.op == Op::conv) conv_traces(g, p, squared, partials + p.trace);
    if (p.stage.op == Op::subsample) subsample_traces(g, p, partials + p.trace);
    if (p.stage.op == Op::dense) dense_traces(g, p, traces + p.trace, job.traces_pitch);
    if (i == last && !job.din) break;
    __syncthreads();  // the input has been read, and its gradient may replace it
    if (p.stage.op == Op::conv) conv_input_gradient(g, p);
    if (p.stage.op == Op::dense) {
      g.images == 1 ? dense_input_gradient<1>(g, p) : dense_input_gradient<kMostImages>(g, p);
    }
    if (p.stage.op == Op::dropout) dropout(g, p, noise, first, squared);
    if (p.stage.has_windows()) subsample_input_gradient(g, p, squared);
    if (p.stage.op == Op::rbf) rbf_input_gradient(g, p);
    __syncthreads();
  }
}

template <bool Shared>
__global__ void __launch_bounds__(kPredictThreads, Shared ? 2 : 1)
    predict_kernel(Network net, Images images, bool noisy, Noise noise, float* out) {
  const Placed &head = net.stages[0], &tail = net.stages[net.count - 1];
  for (Index first = Index(blockIdx.x) * net.group; first < images.count;
       first += gridDim.x * net.group) {
    const Group g = make_group<Shared>(net, images.count - int(first));
    gather(g, head.in, head.stage.in.size(), images, nullptr, int(first), noise, int(first));
    forward(net, g, false, noisy, noise, int(first));
    deliver(g, tail.out, tail.stage.out.size(), out, int(first));
    __syncthreads();
  }
}

template <bool Shared>
__global__ void __launch_bounds__(learn_threads(Shared), 1)
    learn_by_image_kernel(Network net, Learning job) {
  const Epoch& epoch = job.epoch;
  const int done = int(job.progress->images);
  const bool over = done >= epoch.images.count || !isfinite(job.progress->loss);
  if (blockIdx.x == 0 && threadIdx.x == 0) *job.done = over ? -1 : done;
  if (over) return;

  const Placed &head = net.stages[0], &tail = net.stages[net.count - 1];
  const int outputs = tail.stage.out.size();
  const Span span = epoch.span(done, job.round);
  const Noise noise = {epoch.seed, epoch.first_step + span.step};
  for (int group = blockIdx.x; group * net.group < span.images; group += gridDim.x) {
    const int first = group * net.group;
    const Group g = make_group<Shared>(net, span.images - first);
    gather(g, head.in, head.stage.in.size(), epoch.images, epoch.order, done + first, noise,
           span.earlier + first);
    forward(net, g, true, true, noise, span.earlier + first);
    if (job.dout) {
      gather(g, tail.out, outputs, {job.dout, false, 1, 0, 0}, nullptr, done + first);
    } else {
      for_each(g.images, [&](int image) {
        float* const logits = g.at(image, tail.out);
        const float label = float(epoch.labels[epoch.order[done + first + image]]);
        const Scored<float> one =
            score(epoch.loss, logits, outputs, label, 1.0f / float(span.batch), logits);
        job.scores[2 * (first + image)] = one.loss;
        job.scores[2 * (first + image) + 1] = one.correct;
      });
      __syncthreads();
    }
    backward(net, g, job, noise, span.earlier + first, job.partials + group * job.partials_pitch,
             job.traces + first * job.traces_pitch);
    if (job.din) deliver(g, head.in, head.stage.in.size(), job.din, done + first);
    __syncthreads();
  }
}

// A thread for each row. `scores` gets its loss and whether it is right.
__global__ void score_kernel(Loss loss, const float* logits, int rows, int classes,
                             const int* labels, float weight, float* dlogits, float* scores) {
  const Index row = Index(blockIdx.x) * blockDim.x + threadIdx.x;
  if (row >= rows) return;
  const Scored<float> one = score(loss, logits + row * classes, classes, float(labels[row]), weight,
                                  dlogits + row * classes);
  scores[2 * row] = one.loss;
  scores[2 * row + 1] = one.correct;
}

}  // namespace pylenet::cuda
