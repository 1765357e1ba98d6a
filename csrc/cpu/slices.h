// The second phase of a round. Each slice of the parameters gets its gradient, summed in a fixed
// order, and is updated while that is in the cache.
#pragma once

#include <vector>

#include "cpu/network.h"
#include "cpu/wide.h"

namespace pylenet::cpu {

// What is done with the gradient.
struct Destination {
  float* gradient;
  bool add;                      // it holds the sum of earlier rounds
  const Epoch* epoch = nullptr;  // if given, the batch is complete: update the parameters
  const Rates* rates = nullptr;
};

// What the first phase left for a stage: a dense layer's inputs and output gradients, a row for
// each image, or any other's partial gradients, a row for each task. All are padded with zeros.
struct Leavings {
  Block inputs, deltas, partials;
};

class Slices {
 public:
  Slices(const Network& net, int images) : plan_(net.plan) {
    for (int i = 0; i < plan_.count; ++i) {
      if (plan_.stages[i].learns()) cut(i, images, net.ends_segment(i));
    }
    end_share();
  }

  // Runs of slices that are shared out in turn. A wide layer's weights are a run of their own, so
  // that each core gets the part that it multiplied by.
  const std::vector<Run>& shares() const { return shares_; }

  int count() const { return int(slices_.size()); }
  int stage(int i) const { return slices_[i].stage; }

  // Where slice i begins in the parameters; past the last, where they end.
  Index start(int i) const {
    if (i == count()) return plan_.parameters;
    const Stage& s = plan_.stages[stage(i)];
    return s.weights + Index(slices_[i].rows.begin) * s.pitch + slices_[i].cols.begin;
  }

  void reduce(const Kernels& k, int i, const Leavings& left, const Destination& to) const {
    const Stage& s = plan_.stages[stage(i)];
    const Run rows = slices_[i].rows, cols = slices_[i].cols, images = {0, left.deltas.rows};
    const Index at = start(i);
    Block out = {to.gradient + at, s.pitch, rows.size(), cols.size()};
    if (to.epoch && !to.add) out.data = thread_memory(out.rows * out.cols), out.pitch = out.cols;

    const float* factors = nullptr;
    if (s.op != Op::dense) {
      k.sum_rows(left.partials.window({0, left.partials.rows}, cols), out.data, to.add);
    } else if (const int first = int(at - s.biases); first >= 0) {
      k.sum_rows(left.deltas.window(images, {first, first + out.cols}), out.data, to.add);
    } else if (images.end == 1 && to.epoch && !to.add) {
      // The update forms the outer product.
      out.data = left.inputs.data + cols.begin, out.pitch = 0;
      factors = left.deltas.data + rows.begin;
    } else {
      k.dense_gradient(left.deltas.window(images, rows), left.inputs.window(images, cols), out,
                       to.add);
    }

    if (!to.epoch) return;
    const Epoch& e = *to.epoch;
    const bool masked = s.weights < e.mask_end && s.end > e.mask_begin;
    k.update(e.optimizer, *to.rates,
             {out, factors, masked ? e.mask + at : nullptr, e.params + at, e.state + at, s.pitch,
              plan_.parameters});
  }

 private:
  static constexpr int kFloats = 4800;  // of a slice that stays in the L1 cache

  // A window of a dense layer's weights, or a run of other parameters (one row, from `weights`).
  struct Slice {
    int stage;
    Run rows, cols;
  };

  void end_share() {
    const int begin = shares_.empty() ? 0 : shares_.back().end;
    if (begin < count()) shares_.push_back({begin, count()});
  }

  // A wide layer's slices are tall, so that many rows use each piece of the inputs. They come in
  // the order in which wide.h shares the weights out: long rows go down their columns.
  void cut(int stage, int images, bool wide) {
    const Stage& s = plan_.stages[stage];
    int run = 0;
    if (s.op == Op::dense) {
      if (wide) end_share();
      const int most = wide ? 800 : images > 128 ? 320 : images > 64 ? 512 : 1024;
      const Cut across = Cut::of(s.pitch, most, kRowAlign);
      const int widest = ceil_div(s.pitch / kRowAlign, across.pieces) * kRowAlign;
      const Cut down = wide ? Cut::of(s.mid.size(), 64, 1)
                            : Cut::fewest(s.mid.size(), round_up(kFloats / widest, 6), 6);
      const bool by_column = s.in.size() >= kLongRow;
      for (int i = 0; i < down.pieces * across.pieces; ++i) {
        slices_.push_back({stage, down[by_column ? i % down.pieces : i / across.pieces],
                           across[by_column ? i / down.pieces : i % across.pieces]});
      }
      if (wide) end_share();
      run = s.biases - s.weights;
    }
    for (; run < s.parameters(); run += kFloats) {
      slices_.push_back({stage, {0, 1}, {run, lesser(run + kFloats, s.parameters())}});
    }
  }

  const Plan& plan_;
  std::vector<Slice> slices_;
  std::vector<Run> shares_;
};

}  // namespace pylenet::cpu
