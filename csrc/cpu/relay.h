// Takes a round of images from segment to segment, through the wide layers between them.
#pragma once

#include <vector>

#include "cpu/group.h"
#include "cpu/team.h"
#include "cpu/wide.h"

namespace pylenet::cpu {

// The images of one round.
struct Batch {
  const int* order;  // null if they are in order
  int start;         // in the order
  int place;         // of the first, in the whole batch
  int images;
};

class Relay {
 public:
  // A round is small enough for Ctrl-C to be noticed, and for memory not to grow with the batch.
  Relay(const Network& net, int batch) : net_(net), size_(batch), links_(net.last()) {
    if (!net.training && links_.empty()) return;  // groups are independent
    constexpr double kMostCost = 1e10, kMostFloats = 1 << 24;
    const int lanes = net.kernels.lanes;
    double floats = 1, carried = 1;  // for each image: its leavings, and what links hold
    bool packs = false;
    for (int s = 0; s <= net.last(); ++s) {
      const Segment& segment = net.segments[s];
      packs |= segment.packs;
      for (int i = 0; net.training && i < segment.plan.count; ++i) {
        const Stage& stage = segment.plan.stages[i];
        if (stage.op == Op::conv) floats += double(stage.parameters()) / lanes;
        if (stage.op == Op::dense) floats += stage.pitch;
      }
      if (s == net.last()) break;
      const Index kept = greater(segment.single.kept, ceil_div<Index>(segment.packed.kept, lanes));
      links_[s].kept_each = net.training ? round_up<Index>(kept, kRowAlign) : 0;
      carried += double(links_[s].kept_each) + 2.0 * wide(s).pitch + wide(s).mid.size();
    }
    const double fits =
        lesser(kMostCost / net.plan.image_cost(), greater(kMostFloats / floats, 8.0));
    const double carries = greater((kMostFloats + 2.0 * net.plan.parameters) / carried, 2.0);
    const int affordable = int(lesser(greater(lesser(fits, 256.0), packs ? 32.0 : 2.0), carries));
    size_ = lesser(batch, affordable >= 32 ? affordable / 32 * 32 : affordable / 2 * 2);

    Offsets offsets;
    for (int s = 0; s < net.last(); ++s) {
      Link& link = links_[s];
      const Index rows = Index(size_) * wide(s).pitch;
      link.kept = offsets.take(link.kept_each * round_up(size_, net.segments[s].packs ? lanes : 1));
      link.inputs = offsets.take(rows), link.dinputs = offsets.take(net.training ? rows : 0);
      link.outputs = offsets.take(Index(size_) * wide(s).padded_outputs());
    }
    static thread_local Buffer buffer;
    memory_ = buffer.reserve(offsets.end);
  }

  // The most images in a round.
  int size() const { return size_; }

  // A row for each image, of the wide layer that follows segment s. The backward pass replaces the
  // outputs with their gradient.
  Block inputs(int s, int images) const {
    return {memory_ + links_[s].inputs, wide(s).pitch, images, wide(s).in.size()};
  }
  Block outputs(int s, int images) const {
    return {memory_ + links_[s].outputs, wide(s).padded_outputs(), images, wide(s).mid.size()};
  }

  Tasks tasks(int s, int images) const { return {net_.segments[s], net_.kernels.lanes, images}; }

  bool parallel(int s, int images) const {
    return tasks(s, images).count() > 1 && images * net_.segments[s].image_cost > kParallelCost;
  }

  // Calls f(task number, task, group) for each group of segment s.
  template <class F>
  void for_each_group(int s, const Batch& batch, F f) const {
    const Tasks all = tasks(s, batch.images);
    for_each_task(all.count(), parallel(s, batch.images), [&](int t) {
      const Task task = all[t];
      for (int first = task.first, end = first + task.count; first < end; first += task.width) {
        const Task one = {first, lesser(task.width, end - first), task.width};
        const bool lasts = s < net_.last() && net_.training;
        float* const kept =
            lasts ? memory_ + links_[s].kept + first * links_[s].kept_each : nullptr;
        f(t, task,
          Group(net_, net_.segments[s], one, batch.place + first, source(s, batch, one), kept));
      }
    });
  }

  // Runs forward up to the last segment's input.
  void forward(const Batch& batch) const {
    for (int s = 0; s < net_.last(); ++s) {
      const Block x = inputs(s, batch.images);
      for_each_group(s, batch, [&](int, const Task&, const Group& group) { group.forward(x); });
      layer(s, batch).forward(x, net_.params + wide(s).biases, outputs(s, batch.images));
    }
  }

  // Where segment s leaves its input's gradient, if the network's goes to `din`.
  Block input_gradient(int s, const Batch& batch, Block din) const {
    return s ? outputs(s - 1, batch.images) : din;
  }

  // Runs back from the last segment's input. traces_for(task number, task, group) gives what
  // Group::backward asks for.
  template <class F>
  void backward(const Batch& batch, Block din, F traces_for) const {
    for (int s = net_.last() - 1; s >= 0; --s) {
      const Segment& segment = net_.segments[s];
      if (s == 0 && !din.data && segment.first_learner() == segment.plan.count) return;
      Block dx = inputs(s, batch.images);
      dx.data = memory_ + links_[s].dinputs;
      layer(s, batch).backward(outputs(s, batch.images), dx);
      for_each_group(s, batch, [&](int t, const Task& task, const Group& group) {
        group.backward(group.output_gradient(dx), input_gradient(s, batch, din),
                       traces_for(t, task, group));
      });
    }
  }

 private:
  struct Link {
    Index kept_each, kept, inputs, dinputs, outputs;
  };

  const Stage& wide(int s) const { return net_.plan.stages[net_.wide_after(s)]; }

  WideLayer layer(int s, const Batch& batch) const {
    return {net_.kernels, weights_of(wide(s), net_.params), batch.images, net_.profile,
            net_.wide_after(s)};
  }

  Source source(int s, const Batch& batch, const Task& group) const {
    if (s) return Source::rows(outputs(s - 1, batch.images), group.first);
    Source from = {net_.images, net_.plan.inputs(), counting_from(batch.start + group.first)};
    for (int i = 0; batch.order && i < group.count; ++i) {
      from.indices[i] = batch.order[from.indices[i]];
    }
    return from;
  }

  const Network& net_;
  int size_;
  std::vector<Link> links_;
  float* memory_ = nullptr;
};

}  // namespace pylenet::cpu
