// One round of learning, on up to a few hundred images, in two phases with no atomics:
//
// 1. By image. Each task takes its images forward and backward. It leaves a partial gradient for
//    each convolution, and each dense layer's inputs and output gradients.
// 2. By parameter. Each slice of the parameters gets its gradient, summed in a fixed order, and is
//    updated while that is in the L1 cache.
//
// An ordinary batch is one round. A larger one is several, so memory does not grow with it.
#pragma once

#include <utility>
#include <vector>

#include "cpu/group.h"
#include "cpu/team.h"

namespace pylenet::cpu {

// What the second phase does with the gradient.
struct Destination {
  float* gradient;
  bool add;                      // it holds the sum of earlier rounds
  const Epoch* epoch = nullptr;  // if given, the batch is complete: update the parameters
  const Rates* rates = nullptr;
};

class Round {
 public:
  Round(const Network& net, int batch)
      : net_(net), cost_(3 * net.plan.image_cost()), places_(net.plan.count) {
    constexpr double kMostCost = 4e9;          // keeps a round short enough for Ctrl-C
    constexpr double kMostPartials = 1 << 24;  // floats
    double partials = 1;
    for (int i = 0; i < net.plan.count; ++i) {
      if (net.plan.stages[i].op == Op::conv) partials += net.plan.stages[i].parameters();
    }
    const double roomy = greater(kMostPartials / partials * net.kernels.lanes, 32.0);
    const int affordable = int(lesser(lesser(kMostCost / cost_, roomy), 256.0));
    size_ = lesser(batch, affordable >= 32 ? affordable / 32 * 32 : greater(affordable, 2));
    int most_tasks = 0;
    for (int n = 1; n <= size_; ++n) {
      most_tasks = greater(most_tasks, Tasks(net.plan, net.kernels, n).count());
    }
    Offsets offsets;
    for (int i = 0; i < net.plan.count; ++i) {
      const Stage& s = net.plan.stages[i];
      if (s.op == Op::dense) {
        places_[i].inputs = offsets.take(Index(size_) * s.pitch);
        places_[i].deltas = offsets.take(Index(size_) * (s.end - s.biases));
      } else {
        places_[i].partials = offsets.take(Index(most_tasks) * s.parameters());
      }
      if (s.learns()) add_slices(i);
    }
    static thread_local Buffer buffer;
    memory_ = buffer.reserve(offsets.end);
  }

  // The most images that `run` takes.
  int size() const { return size_; }

  // Calls group_pass(task, first, count, width, lookahead, traces_of) for each group of `images`
  // images, then reduces what they left. Returns the number of tasks.
  template <class F>
  int run(int images, const Destination& to, F group_pass) const {
    const Tasks tasks(net_.plan, net_.kernels, images);
    const bool parallel = tasks.count() > 1 && images * cost_ > 3 * kParallelCost;
    const bool shared = parallel && thread_count() > 1;
    for_each_task(tasks.count(), parallel, [&](int t) {
      const Task task = tasks[t];
      for_each_group(task, [&](int first, int count) {
        Lookahead before, after;
        const auto traces_of = [&](int i) {
          const Stage& s = net_.plan.stages[i];
          return Traces{memory_ + places_[i].partials + Index(t) * s.parameters(),
                        first > task.first,
                        inputs(i, images).data + Index(first) * s.pitch,
                        deltas(i, images).data + Index(first) * (s.end - s.biases),
                        count,
                        shared ? &after : nullptr};
        };
        if (shared) {
          fetch_for_group(before, traces_of);
          const bool last =
              t + 1 == own_tasks(tasks.count()).end && first + count == task.first + task.count;
          if (last && to.epoch) fetch_for_update(after);
        }
        group_pass(t, first, count, task.width, shared ? &before : nullptr, traces_of);
      });
    });
    // Parameters that fit one core's cache are better left there than shared out.
    for_each_task(int(slices_.size()), parallel || net_.plan.parameters > kCachedParameters,
                  [&](int i) { reduce(slices_[i], images, tasks.count(), to); });
    return tasks.count();
  }

 private:
  static constexpr int kCachedParameters = 1 << 18;
  static constexpr int kSliceFloats = 4800, kSliceCols = 512, kSliceRows = 12;

  struct Place {
    Index partials = 0, inputs = 0, deltas = 0;
  };

  // A window of a dense layer's weights, or a run of other parameters (one row, from `weights`).
  struct Slice {
    int stage, row, rows, col, cols;
  };

  void add_slices(int stage) {
    const Stage& s = net_.plan.stages[stage];
    int run = 0;
    if (s.op == Op::dense) {
      const int outputs = s.mid.size();
      const int cols = round_up(ceil_div(s.pitch, ceil_div(s.pitch, kSliceCols)), kRowAlign);
      const int rows = round_up(kSliceFloats / cols, kSliceRows);
      for (int row = 0; row < outputs; row += rows) {
        for (int col = 0; col < s.pitch; col += cols) {
          slices_.push_back(
              {stage, row, lesser(rows, outputs - row), col, lesser(cols, s.pitch - col)});
        }
      }
      run = s.biases - s.weights;
    }
    for (; run < s.parameters(); run += kSliceFloats) {
      slices_.push_back({stage, 0, 1, run, lesser(kSliceFloats, s.parameters() - run)});
    }
  }

  Block inputs(int stage, int images) const {
    const Stage& s = net_.plan.stages[stage];
    return {memory_ + places_[stage].inputs, s.pitch, images, s.pitch};
  }

  Block deltas(int stage, int images) const {
    const Stage& s = net_.plan.stages[stage];
    return {memory_ + places_[stage].deltas, s.end - s.biases, images, s.end - s.biases};
  }

  static Block columns(Block block, Index first, int count) {
    return {block.data + first, block.pitch, block.rows, count};
  }

  // While a group is in the convolutions, it fetches the dense weights that other cores have
  // updated, and takes back the lines that it will leave its traces in.
  template <class F>
  void fetch_for_group(Lookahead& lookahead, F traces_of) const {
    static thread_local uint64_t fetched_step = 0;
    const bool stale = std::exchange(fetched_step, net_.noise.step) != net_.noise.step;
    for (int i = net_.plan.count - 1; i >= 0; --i) {
      const Stage& s = net_.plan.stages[i];
      const Traces traces = traces_of(i);
      if (s.op != Op::dense && s.learns()) lookahead.add(traces.partial, s.parameters(), true);
      if (s.op != Op::dense) continue;
      lookahead.add(traces.deltas, Index(traces.images) * (s.end - s.biases), true);
      lookahead.add(traces.inputs, Index(traces.images) * s.pitch, true);
      if (stale && s.parameters() < kCachedParameters) {
        lookahead.add(net_.params + s.weights, s.parameters(), false);
      }
    }
  }

  // On its last way back through them, a thread takes back the weights that it is about to update.
  void fetch_for_update(Lookahead& lookahead) const {
    const Run run = own_tasks(int(slices_.size()));
    if (run.begin == run.end || net_.plan.parameters > kCachedParameters) return;
    const Index begin = start_of(slices_[run.begin]);
    const Index end =
        run.end < int(slices_.size()) ? start_of(slices_[run.end]) : net_.plan.parameters;
    lookahead.add(net_.params + begin, end - begin, true);
  }

  Index start_of(const Slice& slice) const {
    const Stage& s = net_.plan.stages[slice.stage];
    return s.weights + Index(slice.row) * s.pitch + slice.col;
  }

  void reduce(const Slice& slice, int images, int tasks, const Destination& to) const {
    const Kernels& k = net_.kernels;
    const Stage& s = net_.plan.stages[slice.stage];
    const Index start = start_of(slice);
    Block out = {to.gradient + start, s.pitch, slice.rows, slice.cols};
    alignas(64) float in_cache[kSliceFloats + kSliceRows * kSliceCols];
    if (to.epoch && !to.add) out = {in_cache, slice.cols, slice.rows, slice.cols};

    const float* factors = nullptr;
    if (s.op != Op::dense) {
      const Block partials = {memory_ + places_[slice.stage].partials, s.parameters(), tasks, 0};
      k.sum_rows(columns(partials, slice.col, slice.cols), out.data, to.add);
    } else if (start >= s.biases) {
      k.sum_rows(columns(deltas(slice.stage, images), start - s.biases, slice.cols), out.data,
                 to.add);
    } else if (images == 1 && to.epoch &&
               !to.add) {  // an outer product, which the update forms itself
      out = {inputs(slice.stage, 1).data + slice.col, 0, slice.rows, slice.cols};
      factors = deltas(slice.stage, 1).data + slice.row;
    } else {
      k.dense_gradient(columns(deltas(slice.stage, images), slice.row, slice.rows),
                       columns(inputs(slice.stage, images), slice.col, slice.cols), out, to.add);
    }

    if (!to.epoch) return;
    const Epoch& e = *to.epoch;
    const bool masked = s.weights < e.mask_end && s.end > e.mask_begin;
    k.update(e.optimizer, *to.rates,
             {out, factors, masked ? e.mask + start : nullptr, e.params + start, e.state + start,
              s.pitch, net_.plan.parameters});
  }

  const Network& net_;
  double cost_;
  int size_;
  std::vector<Place> places_;
  std::vector<Slice> slices_;
  float* memory_;
};

}  // namespace pylenet::cpu
