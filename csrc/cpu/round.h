// One round of learning, on up to a few hundred images, in two phases with no atomics:
//
// 1. By image (relay.h). Each task takes its images forward and backward. It leaves a partial
//    gradient for each convolution, and each dense layer's inputs and output gradients.
// 2. By parameter (slices.h).
//
// An ordinary batch is one round. A larger one is several, so memory does not grow with it.
#pragma once

#include <utility>
#include <vector>

#include "cpu/relay.h"
#include "cpu/slices.h"

namespace pylenet::cpu {

class Round {
 public:
  Round(const Network& net, int batch)
      : net_(net), relay_(net, batch), slices_(net, size()), places_(net.plan.count) {
    Offsets offsets;
    for (int i = 0, segment = 0; i < net.plan.count; ++i) {
      const Stage& s = net.plan.stages[i];
      Place& place = places_[i];
      place.wide = net.ends_segment(i);
      place.segment = segment += place.wide;
      if (s.op != Op::dense) {
        int most_tasks = 0;
        for (int n = 1; n <= size(); ++n) {
          most_tasks = greater(most_tasks, relay_.tasks(segment, n).count());
        }
        place.partials = offsets.take(Index(most_tasks) * s.parameters());
      } else if (!place.wide) {
        place.inputs = offsets.take(Index(size()) * s.pitch);
        place.deltas = offsets.take(Index(size()) * s.padded_outputs());
      }
    }
    static thread_local Buffer buffer;
    memory_ = buffer.reserve(offsets.end);
  }

  // The most images that `run` takes.
  int size() const { return relay_.size(); }

  // turn(task number, group, lookahead) takes a group of the last segment forward, and returns its
  // output's gradient. The input's goes to `din`, unless that is null. Returns the number of tasks.
  template <class F>
  int run(const Batch& batch, Block din, const Destination& to, F turn) const {
    const int last = net_.last(), images = batch.images;
    const bool parallel = relay_.parallel(last, images);
    const bool shared = parallel && thread_count() > 1 && last == 0;
    const auto traces_for = [&](int t, const Task& task, const Group& group,
                                Lookahead* lookahead = nullptr) {
      return [=, this, &group](int stage) {
        const Leavings left = leavings(stage, images);
        return Traces{left.partials.row(t),
                      group.first > task.first,
                      left.inputs.row(group.first),
                      left.deltas.row(group.first),
                      group.count,
                      lookahead};
      };
    };

    relay_.forward(batch);
    relay_.for_each_group(last, batch, [&](int t, const Task& task, const Group& group) {
      Lookahead before, after;
      const auto traces_of = traces_for(t, task, group, shared ? &after : nullptr);
      if (shared) {
        fetch_for_group(before, traces_of);
        const bool ends = t + 1 == own_tasks(relay_.tasks(last, images).count()).end &&
                          group.first + group.count == task.first + task.count;
        if (ends && to.epoch) fetch_for_update(after);
      }
      group.backward(turn(t, group, shared ? &before : nullptr),
                     relay_.input_gradient(last, batch, din), traces_of);
    });
    relay_.backward(batch, din, traces_for);

    // Parameters that fit one core's cache are better left there, unless others have read them.
    const bool large = last > 0 || net_.plan.parameters > kCachedFloats;
    for (const Run share : slices_.shares()) {
      for_each_task(share.size(), parallel || large, [&](int t) {
        const int i = share.begin + t, stage = slices_.stage(i);
        net_.profile.time(stage, Part::update,
                          [&] { slices_.reduce(net_.kernels, i, leavings(stage, images), to); });
      });
    }
    return relay_.tasks(last, images).count();
  }

 private:
  struct Place {
    int segment = 0;
    bool wide = false;
    Index partials = 0, inputs = 0, deltas = 0;
  };

  Leavings leavings(int stage, int images) const {
    const Stage& s = net_.plan.stages[stage];
    const Place& at = places_[stage];
    if (at.wide) {
      return {relay_.inputs(at.segment - 1, images), relay_.outputs(at.segment - 1, images), {}};
    }
    if (s.op != Op::dense) {
      const int tasks = relay_.tasks(at.segment, images).count();
      return {{}, {}, {memory_ + at.partials, s.parameters(), tasks, s.parameters()}};
    }
    return {{memory_ + at.inputs, s.pitch, images, s.in.size()},
            {memory_ + at.deltas, s.padded_outputs(), images, s.mid.size()},
            {}};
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
      lookahead.add(traces.deltas, Index(traces.images) * s.padded_outputs(), true);
      lookahead.add(traces.inputs, Index(traces.images) * s.pitch, true);
      if (stale) lookahead.add(net_.params + s.weights, s.parameters(), false);
    }
  }

  // On its last way back through them, a thread takes back the weights that it is about to update.
  void fetch_for_update(Lookahead& lookahead) const {
    const Run run = own_tasks(slices_.count());
    const Index begin = slices_.start(run.begin), end = slices_.start(run.end);
    if (begin < end && net_.plan.parameters <= kCachedFloats) {
      lookahead.add(net_.params + begin, end - begin, true);
    }
  }

  const Network& net_;
  Relay relay_;
  Slices slices_;
  std::vector<Place> places_;
  float* memory_;
};

}  // namespace pylenet::cpu
