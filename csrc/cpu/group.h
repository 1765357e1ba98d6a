// Cuts a batch into groups, and takes one group through the network while it is in a core's cache.
#pragma once

#include <array>
#include <numeric>
#include <vector>

#include "common/random.h"
#include "cpu/buffer.h"
#include "cpu/kernels.h"

namespace pylenet::cpu {

// Less work than this is done before a second thread could be told of it.
constexpr double kParallelCost = 1.5e6;

inline std::array<int, kMaxLanes> counting_from(int first) {
  std::array<int, kMaxLanes> indices;
  std::iota(indices.begin(), indices.end(), first);
  return indices;
}

// Images [first, first + count) of a batch: one packed group, or single images one after another.
struct Task {
  int first, count, width;
};

// The cut depends on the batch alone, never on the threads, so neither do the results.
class Tasks {
 public:
  Tasks(const Plan& plan, const Kernels& kernels, int images)
      : lanes_(kernels.lanes), images_(images) {
    // Packing pays where there are weights to share, and while a group's maps are not huge.
    Index values = 0;
    for (int i = 0; i < plan.count; ++i) {
      values += plan.stages[i].padded_inputs() + plan.stages[i].mid.size();
    }
    const bool pack = plan.parameters > 0 && values <= kMostPackedValues;
    packed_ = pack ? (images + (lanes_ - 1) / 2) / lanes_ : 0;
    const int singles = greater(images - packed_ * lanes_, 0);
    singles_each_ = greater(ceil_div(singles, kMostSingleTasks), 1);
    count_ = packed_ + ceil_div(singles, singles_each_);
  }

  int count() const { return count_; }

  Task operator[](int i) const {
    if (i < packed_) return {i * lanes_, lesser(lanes_, images_ - i * lanes_), lanes_};
    const int first = packed_ * lanes_ + (i - packed_) * singles_each_;
    return {first, lesser(singles_each_, images_ - first), 1};
  }

 private:
  static constexpr Index kMostPackedValues = 1 << 18;
  static constexpr int kMostSingleTasks = 16;
  int lanes_, images_, packed_, singles_each_, count_;
};

// Where a group's activations, slopes and gradients lie in a thread's workspace.
struct Workspace {
  struct Place {
    Index in, slopes;
  };
  std::vector<Place> stages;  // and one more, whose input is the network's output
  Index gradients[2] = {}, scratch = 0, floats = 0;

  // Empty if the width is zero.
  Workspace(const Plan& plan, const Kernels& kernels, const Warp& warp, int width, bool training) {
    if (!width) return;
    stages.resize(plan.count + 1);
    Offsets offsets;
    Index largest = Index(plan.outputs()) * width;
    Index most_scratch =
        warp.active() ? Index(plan.inputs()) * width + warp.source.size() + kMaxLanes : 0;
    for (int i = 0; i < plan.count; ++i) {
      const Needs needs = kernels.needs(plan.stages[i], width, training);
      const Index in = Index(plan.stages[i].in.size()) * width;
      stages[i] = {offsets.take(in), offsets.take(needs.slopes)};
      largest = greater(largest, in);
      most_scratch = greater(most_scratch, needs.scratch);
    }
    stages[plan.count] = {offsets.take(Index(plan.outputs()) * width), 0};
    for (Index& gradient : gradients) gradient = offsets.take(training ? largest : 0);
    scratch = offsets.take(most_scratch);
    floats = offsets.end;
  }
};

// What all the groups of one call have in common.
struct Network {
  const Plan& plan;
  const Kernels& kernels;
  const float* params;
  const Images& images;
  bool training;
  Noise noise = {};
  const float* squared_params = nullptr;  // if given, the backward pass takes second derivatives
  Workspace single{plan, kernels, images.warp, 1, training};
  Workspace packed{plan, kernels, images.warp, 2 * images.count > kernels.lanes ? kernels.lanes : 0,
                   training};
};

// This thread's working memory. It holds nothing from one task to the next.
inline float* thread_memory(Index floats) {
  static thread_local Buffer buffer;
  return buffer.reserve(floats);
}

class Group {
 public:
  // Gathers images `indices[0 .. count)`, which begin at place `first` of their batch.
  Group(const Network& net, const int* indices, int first, int count, int width,
        Lookahead* lookahead = nullptr)
      : net_(net),
        lookahead_(lookahead),
        at_(width > 1 ? net.packed : net.single),
        memory_(thread_memory(at_.floats)),
        first_(first),
        count_(count),
        width_(width) {
    float* const group = memory_ + at_.stages[0].in;
    const int size = net.plan.inputs();
    if (net.images.warp.active()) {
      float* const rows = memory_ + at_.scratch;
      for (int i = 0; i < count; ++i) {
        net.kernels.warp(net.images, indices[i], net.noise, first + i, rows + Index(size) * width,
                         rows + Index(size) * i);
      }
      net.kernels.gather({rows, false, net.images.scale, net.images.offset, count}, size,
                         counting_from(0).data(), count, width, group);
      input_ = group;
    } else {
      input_ = bring(net.images, size, indices, group);
    }
  }

  // Runs the first `stages` stages and returns their output. A single image's goes to `row`, if
  // given.
  const float* forward(int stages, float* row = nullptr) const {
    float* out = nullptr;
    for (int i = 0; i < stages; ++i) {
      out = i + 1 == stages && row && width_ == 1 ? row : memory_ + at_.stages[i + 1].in;
      net_.kernels.forward(pass(i), out);
    }
    return out;
  }

  // Where the gradient of the output goes before `backward`.
  float* output_gradient() const { return memory_ + at_.gradients[net_.plan.count % 2]; }

  // Runs back as far as the first parameters, or into `rows` for the input's gradient.
  template <class F>
  void backward(const float* dout, float* rows, F traces_of) const {
    const Plan& plan = net_.plan;
    int last = 0;
    while (!rows && last < plan.count && !plan.stages[last].learns()) ++last;
    for (int i = plan.count - 1; i >= last; --i) {
      float* din = memory_ + at_.gradients[i % 2];
      if (i == last && (!rows || width_ == 1)) din = rows;
      net_.kernels.backward(net_.squared_params ? squared_pass(i) : pass(i), dout, din,
                            traces_of(i));
      dout = din;
    }
    if (rows) deliver(dout, plan.inputs(), rows);
  }

  // The images in this group's layout: gathered into `group`, unless they already are.
  const float* bring(const Images& images, int size, const int* indices, float* group) const {
    if (width_ == 1 && !images.bytes && images.scale == 1 && images.offset == 0) {
      return static_cast<const float*>(images.pixels) + Index(*indices) * size;
    }
    net_.kernels.gather(images, size, indices, count_, width_, group);
    return group;
  }

  void deliver(const float* group, int size, float* rows) const {
    if (group != rows) net_.kernels.scatter(group, size, count_, width_, rows, size);
  }

 private:
  Pass pass(int i) const {
    const Stage& s = net_.plan.stages[i];
    return {s,
            net_.params,
            width_,
            i ? memory_ + at_.stages[i].in : input_,
            net_.training ? memory_ + at_.stages[i].slopes : nullptr,
            memory_ + at_.scratch,
            s.op == Op::dropout ? stream_key(net_.noise.seed, net_.noise.step, s.layer) : 0,
            first_,
            lookahead_,
            false};
  }

  // Squares what the stage's backward pass multiplies by. No earlier stage needs it any more.
  Pass squared_pass(int i) const {
    Pass p = pass(i);
    const auto square = [](const float* from, float* to, Index n) {
      for (Index j = 0; j < n; ++j) to[j] = from[j] * from[j];
      return to;
    };
    if (p.stage.learns())
      p.in = square(p.in, memory_ + at_.stages[i].in, Index(p.stage.in.size()) * width_);
    const Needs needs = net_.kernels.needs(p.stage, width_, true);
    if (needs.float_slopes) square(p.slopes, p.slopes, needs.slopes);
    p.params = net_.squared_params, p.squared = true;
    return p;
  }

  const Network& net_;
  Lookahead* lookahead_;
  const Workspace& at_;
  float* memory_;
  const float* input_;
  int first_, count_, width_;
};

// Calls f(first, count) for each group of a task.
template <class F>
void for_each_group(const Task& task, F f) {
  for (int i = 0; i < task.count; i += task.width)
    f(task.first + i, lesser(task.width, task.count - i));
}

}  // namespace pylenet::cpu
